"""The trial summary: a study's model as a file that a data owner can read."""

from synpmx_frames.generate.summary.generator import TrialSummary, pca, trial_summary

__all__ = ["TrialSummary", "pca", "trial_summary"]
