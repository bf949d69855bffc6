"""Accessor methods: privacy."""

from synpmx_frames.accessor.base import Bound, FrameT


class PrivacyMethods(Bound[FrameT]):
    pass
