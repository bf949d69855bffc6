"""Public models and trial designs."""

__all__: list[str] = []
