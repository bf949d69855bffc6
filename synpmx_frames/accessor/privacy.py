"""Accessor methods: privacy."""

from synpmx_frames.accessor.base import Bound, FrameT, frame_method, method
from synpmx_frames.privacy import release as releases
from synpmx_frames.privacy.calibrated import calibrated
from synpmx_frames.privacy.empirical import empirical
from synpmx_frames.privacy.planning import preflight_frame


class PrivacyMethods(Bound[FrameT]):
    preflight = method(preflight_frame)
    calibrated = frame_method(calibrated)
    empirical = frame_method(empirical)
    regenerate = frame_method(releases.regenerate)
    release = method(releases.release)
    privacy_report = method(releases.privacy_report)
    sampling_summary = frame_method(releases.sampling_summary)
    strata_summary = frame_method(releases.strata_summary)
