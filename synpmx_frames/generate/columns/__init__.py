"""Reduce a table to its free columns, and rebuild the whole table from drawn ones.

`docs/columns.md` explains the kinds of column, and which labels may leave.
"""

from synpmx_frames.generate.columns.checks import broken_relations
from synpmx_frames.generate.columns.describe import column_plan
from synpmx_frames.generate.columns.plan import ColumnPlan
from synpmx_frames.generate.columns.rebuilding import rebuild
from synpmx_frames.generate.columns.reduction import Reduction, reduce_study, reduce_table

__all__ = [
    "ColumnPlan",
    "Reduction",
    "broken_relations",
    "column_plan",
    "rebuild",
    "reduce_study",
    "reduce_table",
]
