"""Which of a source's relations another table breaks, whatever generator made it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.generate.columns.formulas import misfits
from synpmx_frames.generate.columns.history import Rows
from synpmx_frames.generate.columns.lookups import commonest
from synpmx_frames.generate.columns.plan import BELOW_LIMIT, ColumnPlan, Step
from synpmx_frames.generate.columns.rules import (
    ColumnRule,
    Elapsed,
    Formula,
    FromRows,
    Identifier,
    Lookup,
    Nested,
    entry_of,
)
from synpmx_frames.generate.columns.sheet import Column, Sheet
from synpmx_frames.generate.columns.spelling import DAY
from synpmx_frames.generate.columns.stored import Cell, as_series
from synpmx_frames.generate.sharing import holders
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.cells import as_text
from synpmx_frames.table.frames import Frame

SCHEMA: dict[str, Any] = {
    "column": pl.String,
    "kind": pl.String,
    "inputs": pl.List(pl.String),
    "rule": pl.String,
    "subjects": pl.Int64,
    "breaking": pl.Int64,
    "share": pl.Float64,
}
# Its kind, inputs and words, the rows that it applies to, and which of those break it.
Relation = tuple[str, tuple[str, ...], str, np.ndarray, np.ndarray]


def broken_relations(plan: ColumnPlan, frame: Frame) -> pl.DataFrame:
    """A row for each relation, with how many subjects it applies to and how many break it.

    A relation whose column the table lacks is left out. So are the rows that it marks as ignored.
    """
    if not (sheet := _opened(plan, frames.collected(frame))):
        return pl.DataFrame(schema=SCHEMA)
    found = []
    for step in plan.steps:
        if isinstance(step.rule, FromRows) and step.name not in sheet.variables:
            if all(name in sheet.variables for name in step.inputs):
                sheet.add(step.name, step.rule.values(sheet.rows, step.name))
        elif step.name in sheet.variables and step.name != plan.structure.id:
            for kind, inputs, words, rows, is_wrong in _relations(sheet[step.name], step):
                n, breaking = sheet.n_people(rows), sheet.n_people(rows[is_wrong])
                found.append((step.name, kind, inputs, words, n, breaking, breaking / max(n, 1)))
    return pl.DataFrame(found, SCHEMA, orient="row")


def _opened(plan: ColumnPlan, frame: Frame) -> Sheet | None:
    roles, present = plan.structure, frames.column_names(frame)
    if not len(frame) or not set(roles.columns()) <= set(present):
        return None
    header = [heading for heading in plan.header if heading.written in present]
    columns = {
        h.name: h.spelling.read(frames.read_column(frame, h.written).alias(h.name)) for h in header
    }
    rows = Rows(columns, roles, len(frame), np.random.default_rng(0))

    def holds(name: str, cell: Cell) -> np.ndarray:
        return entry_of([columns[name]], [as_series([cell])]) == 0

    is_ignored = np.zeros(len(frame), bool)
    for ignored in plan.ignored:
        if marks := [holds(name, cell) for name, cell in ignored.cells if name in columns]:
            is_ignored |= np.all(marks, axis=0)
    sheet = Sheet(rows, rows.subject, np.flatnonzero(~is_ignored), plan.floor)
    for h in header:
        is_date = h.spelling.holds in ("date", "clock")
        sheet.add(h.name, columns[h.name], spelling=h.spelling, is_date=is_date, labels=h.labels)
    if plan.censoring and plan.censoring.flag in columns:
        is_flagged = holds(plan.censoring.flag, plan.censoring.label)
        sheet.add(BELOW_LIMIT, (is_flagged & columns[roles.dv].is_null().to_numpy()).astype(float))
    return sheet if len(sheet.used) else None


def _relations(y: Column, step: Step) -> Iterator[Relation]:
    sheet, rule = y.sheet, step.rule
    used, known = sheet.used, sheet.variables.keys()
    has_value = y.is_filled & (y.x != step.filler if step.filler is not None else True)
    rows = used[has_value[used]]
    if isinstance(rule, Elapsed):
        yield "date", (rule.time,), rule.words(), rows, _off_pace(y, rule, rows)
    elif isinstance(rule, Identifier):
        owner = rows if rule.of == "row" else sheet.rows.subject[rows]
        is_wrong = holders(owner, y.codes[rows]) > 1 if rule.of != "person" else False
        is_wrong |= commonest(owner, y.codes[rows]) != y.codes[rows] if len(rows) else False
        yield rule.kind, (), f"one for each {rule.of}", rows, is_wrong | np.zeros(len(rows), bool)
    elif rule.kind not in ("drawn", "sporadic") and set(rule.inputs) <= known and len(rows):
        yield rule.kind, rule.inputs, rule.words(), *_disagreeing(y, rule, rows)
    if (
        (filled := step.filled)
        and filled.kind in ("look-up", "band")
        and set(filled.inputs) <= known
    ):
        marks = Column(y.name, pl.Series(has_value.astype(float)), sheet)
        words = f"filled only where {' and '.join(filled.inputs)} says so"
        yield "presence", filled.inputs, words, *_disagreeing(marks, filled, rows)
    for others, sign, words in ((step.not_below, 1, "below"), (step.not_above, -1, "above")):
        for name in (name for name in others if name in known):
            excess = sign * (y.x - sheet[name].x)[rows]
            # A date that is cut short can seem earlier than it is.
            slack = 1 - 1e-6 if y.spelling and len(y.spelling.lengths) > 1 else 1e-9
            is_known = ~np.isnan(excess)
            yield (
                "bounded",
                (name,),
                f"never {words} {name}",
                rows[is_known],
                excess[is_known] < -slack,
            )


def _disagreeing(y: Column, rule: ColumnRule, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sheet = y.sheet
    if not len(rows):
        return rows, np.zeros(0, bool)
    if isinstance(rule, Formula) and not y.is_text:
        if y.spelling and len(y.spelling.lengths) > 1:
            return rows[:0], np.zeros(0, bool)
        return misfits(y, rule, rows, is_loose=True)[:2]
    # Another generator has other stand-ins, or the real labels: they need only be consistent.
    has_stand_ins = any(sheet[name].labels == "stand-ins" for name in rule.inputs)
    if has_stand_ins and isinstance(rule, Lookup):
        key = ragged.codes_of(*(sheet[name].codes[rows] for name in rule.inputs))
        return rows, commonest(key, y.codes[rows]) != y.codes[rows]
    is_replaced = has_stand_ins or y.labels in ("stand-ins", "placeholder")
    if is_replaced and (isinstance(rule, Nested) or y.labels == "placeholder"):
        return rows[:0], np.zeros(0, bool)
    if isinstance(rule, Lookup):  # a key that few people hold has no entry
        known = list(map(as_series, zip(*rule.entries, strict=True)))[:-1]
        rows = rows[entry_of([sheet[name].series for name in rule.keys], known)[rows] >= 0]
    made = rule.values(sheet.rows, y.name)[rows]
    rows, made = rows[made.is_not_null().to_numpy()], made.drop_nulls()
    if is_replaced and len(rows):
        return rows, commonest(ragged.codes_of(made), y.codes[rows]) != y.codes[rows]
    values = y.series[rows]
    if pl.String in (made.dtype, values.dtype):
        return rows, (as_text(made) != as_text(values)).to_numpy()
    return rows, ~np.isclose(made.to_numpy(), values.to_numpy(), rtol=1e-9, atol=1e-8)


def _off_pace(y: Column, rule: Elapsed, rows: np.ndarray) -> np.ndarray:
    time, subject = y.sheet[rule.time], y.sheet.rows.subject[rows]
    start, n = (y.x * DAY - time.x * rule.seconds)[rows], y.sheet.rows.subject.max() + 1
    spread = ragged.group_max(start, subject, n) - ragged.group_min(start, subject, n)
    rounding = min(time.precision.finest().step * rule.seconds, 3600)
    return spread[subject] > rule.resolution + rounding
