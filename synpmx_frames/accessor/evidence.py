"""Accessor methods: evidence."""

from synpmx_frames.accessor.base import Bound, FrameT


class EvidenceMethods(Bound[FrameT]):
    pass
