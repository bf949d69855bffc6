"""Accessor methods: statistics."""

from synpmx_frames.accessor.base import Bound, FrameT


class StatisticsMethods(Bound[FrameT]):
    pass
