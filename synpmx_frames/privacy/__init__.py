"""Differentially private engines, their planning and their accounting."""

__all__: list[str] = []
