"""A study in linked tables: its subjects are drawn first, and then each table's rows given them."""

from synpmx_frames.generate.linked.study import synthesize_study

__all__ = ["synthesize_study"]
