"""Evidence on synthetic tables: features, metrics, diagnostics and the scorecard."""

from synpmx_frames.evaluate import metrics

__all__ = ["metrics"]
