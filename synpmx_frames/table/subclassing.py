"""Let a subclass that only carries metadata be used wherever the plain frame can."""

from typing import Any


class LikeBase(type):
    """A metaclass under which a class and its last base pass for each other.

    pandas and Polars compare the types of two frames: `assert_frame_equal(a, b)` needs
    `isinstance(a, type(b))`, and `pl.align_frames` needs a set of types to have one member.
    """

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.__bases__[-1])

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__bases__[-1]

    def __hash__(cls) -> int:
        return hash(cls.__bases__[-1])
