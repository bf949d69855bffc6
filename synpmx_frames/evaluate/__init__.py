"""Evidence on synthetic tables: features, metrics, diagnostics and the scorecard."""

from synpmx_frames.evaluate import metrics
from synpmx_frames.evaluate.calibration import calibrate_closeness
from synpmx_frames.evaluate.sweep import sweep

__all__ = ["calibrate_closeness", "metrics", "sweep"]
