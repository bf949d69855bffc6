"""Generators that read real data and give no formal guarantee."""
