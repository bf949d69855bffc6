"""Evidence on synthetic tables: features, metrics, diagnostics and the scorecard."""

__all__: list[str] = []
