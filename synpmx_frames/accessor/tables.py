"""Accessor methods: tables."""

from synpmx_frames.accessor.base import Bound, FrameT


class TableMethods(Bound[FrameT]):
    pass
