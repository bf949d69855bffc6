"""Evidence on synthetic tables: features, metrics, diagnostics and the scorecard."""
