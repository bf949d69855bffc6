"""Accessor methods: statistics."""

from synpmx_frames.accessor.base import Bound, FrameT, method
from synpmx_frames.evaluate import calibration, subject_metrics


class StatisticsMethods(Bound[FrameT]):
    adversarial_accuracy = method(subject_metrics.adversarial_accuracy)
    calibrate_closeness = method(calibration.calibrate_study)
    cap = method(subject_metrics.cap)
    dcr = method(subject_metrics.dcr)
    dcr_ratio = method(subject_metrics.dcr_ratio)
    discriminator_auc = method(subject_metrics.discriminator_auc)
    domias = method(subject_metrics.domias)
    hamming = method(subject_metrics.hamming)
    local_cloaking = method(subject_metrics.local_cloaking)
    marginal = method(subject_metrics.marginal)
    near_copies = method(subject_metrics.near_copies)
    pmse = method(subject_metrics.pmse)
    prdc = method(subject_metrics.prdc)
    regression = method(subject_metrics.regression)
