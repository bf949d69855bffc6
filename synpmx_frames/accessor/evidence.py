"""Accessor methods: evidence."""

from synpmx_frames.accessor.base import Bound, FrameT, frame_method, method
from synpmx_frames.evaluate.distributions import distributions
from synpmx_frames.evaluate.features import features
from synpmx_frames.evaluate.rare_levels import rare_levels
from synpmx_frames.evaluate.remediation import remediate
from synpmx_frames.evaluate.scorecard import scorecard
from synpmx_frames.evaluate.screening import flag_identifiable
from synpmx_frames.evaluate.skeletons import skeleton_uniqueness, unmaskable_strata
from synpmx_frames.evaluate.split import split
from synpmx_frames.evaluate.strata import strata_endpoints, strata_sizes
from synpmx_frames.evaluate.structure import compare_structure, endpoint_types
from synpmx_frames.report.plot import plot
from synpmx_frames.report.report import report


class EvidenceMethods(Bound[FrameT]):
    features = frame_method(features)
    split = method(split)
    rare_levels = frame_method(rare_levels)
    distributions = frame_method(distributions)
    strata_sizes = frame_method(strata_sizes)
    strata_endpoints = frame_method(strata_endpoints)
    skeleton_uniqueness = frame_method(skeleton_uniqueness)
    plot = method(plot)
    endpoint_types = frame_method(endpoint_types)
    flag_identifiable = frame_method(flag_identifiable)
    remediate = frame_method(remediate)
    unmaskable_strata = frame_method(unmaskable_strata)
    scorecard = frame_method(scorecard)
    compare_structure = method(compare_structure)
    report = method(report)
