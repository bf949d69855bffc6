"""Protocols: when subjects are dosed and sampled, and with how much."""
