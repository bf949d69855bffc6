"""Accessor methods: evidence."""

from synpmx_frames.accessor.base import Bound, FrameT, frame_method, method
from synpmx_frames.evaluate.features import features
from synpmx_frames.evaluate.rare_levels import rare_levels
from synpmx_frames.evaluate.split import split


class EvidenceMethods(Bound[FrameT]):
    features = frame_method(features)
    split = method(split)
    rare_levels = frame_method(rare_levels)
