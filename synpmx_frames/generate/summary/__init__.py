"""The summary generator."""

from synpmx_frames.generate.summary.generator import TrialSummary, pca, trial_summary

__all__ = ["TrialSummary", "pca", "trial_summary"]
