"""Roles, provenance, the pandas/Polars boundary and the event model."""
