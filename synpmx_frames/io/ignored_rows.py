"""Rows that an analysis ignores, made fit to stay in the table that a generator reads."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from synpmx_frames.io.draft import Draft
from synpmx_frames.io.layout import COMMENT, NUMBER
from synpmx_frames.io.values import NUMBER_GAPS

STARTS_AS_NUMBER = r"^[-+]?[.,]?\d"


def tidy_ignored_rows(draft: Draft, roles: Mapping[str, Any]) -> None:
    """Nobody keeps an ignored row valid, and none may change how the others are read."""
    if draft.ignored_by is None or draft.is_used.all():
        return
    _separate_marks(draft, draft.ignored_by)
    marking = set(draft.ignored_by.drop_nulls())
    for column in draft.table.select(pl.col(pl.String)):
        used = column.filter(draft.is_used).drop_nulls().unique()
        used = used.filter(~used.is_in(NUMBER_GAPS))
        # Text that marks a row, as in IGNORE=(FLAG.EQ.X), stays unless the column has a role.
        if not len(used) or (column.name in marking and column.name not in roles.values()):
            continue
        for pattern in (NUMBER, STARTS_AS_NUMBER):
            if used.str.contains(pattern).all():
                is_text = ~column.str.contains(pattern) & ~column.is_in(NUMBER_GAPS)
                draft.put(column.set(is_text.fill_null(False), None))
                break
    for name in filter(None, map(roles.get, ("id", "time", "evid"))):
        is_empty = draft.table[name].is_null() | draft.table[name].is_in(NUMBER_GAPS)
        if name != roles.get("evid") or not (is_empty & draft.is_used).any():
            draft.leave_out(is_empty & ~draft.is_used, "comment row")
    if name := roles.get("id"):
        draft.leave_out(_is_astray(draft.table[name], draft.is_used), "comment row")


def _is_astray(ids: pl.Series, is_used: pl.Series) -> pl.Series:
    """Ignored rows that would make an ID come back: apart from their subject, or inside another."""
    own, used = pl.col("id"), pl.when("is_used").then("id")
    before, after = used.forward_fill(), used.backward_fill()
    is_apart = own.is_in(ids.filter(is_used).implode()) | (pl.col("run") > pl.min("run").over("id"))
    is_astray = own.ne_missing(before) & own.ne_missing(after) & (is_apart | (before == after))
    rows = pl.DataFrame({"id": ids, "is_used": is_used}).with_columns(run=own.rle_id())
    return rows.select(is_astray).to_series()


def _separate_marks(draft: Draft, ignored_by: pl.Series) -> None:
    """A comment character has the first column to itself, or is put before a value, as in #12."""
    first = draft.table.to_series()
    if not (is_comment := (ignored_by == COMMENT).fill_null(False)).any():
        return
    marks = first.str.head(1).set(~is_comment, None)
    if first.filter(~is_comment).drop_nulls().is_in([*NUMBER_GAPS, "0"]).all():
        draft.put(marks.fill_null(first))
        draft.ignored_by = ignored_by.set(is_comment, first.name)
    else:
        draft.put(first.str.slice(1).str.strip_chars().zip_with(is_comment, first))
        draft.put(marks.alias(COMMENT))
