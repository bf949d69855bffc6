"""Public models and trial designs."""
