"""Endpoints, each by the kind of model that fits it."""
