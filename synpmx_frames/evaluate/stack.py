"""The source's rows and the synthetic table's in one stack, with every shared column as numbers.

Ranks, bins and typical values worked out on the stack favour neither table, so the two can then
be compared as two samples of people.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from synpmx_frames.generate.columns.spelling import spelling_of
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.cells import as_text, blanks, finite_numbers
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.study import Study

NUMBER, DATE, LABEL = "number", "date", "label"
KINDS = {"number": NUMBER, "clock": NUMBER, "date": DATE, "text": LABEL}
NEARLY_ALL = 0.9  # leaves room for gaps in a count


class Side(NamedTuple):
    """One table, and who its rows belong to."""

    frame: Frame
    rows: np.ndarray  # positions in the frame, by subject and then time
    subject: np.ndarray  # per row of the frame
    people: np.ndarray  # per subject


@dataclass(frozen=True)
class StackedColumn:
    name: str
    kind: str
    values: np.ndarray  # per row: the number, the date in days, or the label's code; NaN if empty
    levels: pl.Series  # of a label, by code
    is_fixed: bool  # within each subject of the source
    is_counter: bool  # a row number, or an ID that only counts up


@dataclass(frozen=True)
class Stack:
    """Rows are in order of subject and time. The source's subjects and people come first."""

    sides: tuple[Side, Side]

    def of(self, real: np.ndarray, made: np.ndarray) -> np.ndarray:
        """Values given per row of each frame, in the order of the stack."""
        return np.concatenate([real[self.sides[0].rows], made[self.sides[1].rows]])

    @cached_property
    def n_real(self) -> int:
        """The source's subjects."""
        return len(self.sides[0].people)

    @cached_property
    def n_real_people(self) -> int:
        return int(self.sides[0].people.max()) + 1

    @cached_property
    def subject(self) -> np.ndarray:
        return self.of(self.sides[0].subject, self.sides[1].subject + self.n_real)

    @cached_property
    def people(self) -> np.ndarray:
        """Per subject."""
        return np.concatenate([self.sides[0].people, self.sides[1].people + self.n_real_people])

    @property
    def n_subjects(self) -> int:
        return len(self.people)

    @cached_property
    def is_real(self) -> np.ndarray:
        """Per row."""
        return self.subject < self.n_real

    @cached_property
    def columns(self) -> dict[str, StackedColumn]:
        """Those that both tables have."""
        real, made = (frames.column_names(side.frame) for side in self.sides)
        shared = set(made)
        return {name: self._column(name) for name in real if name in shared}

    def first(self, values: np.ndarray) -> np.ndarray:
        """Per subject, the first value that is not missing."""
        rows = ragged.first_rows(~np.isnan(values), self.subject, self.n_subjects)
        return ragged.pick(values, rows)

    def typical(self, column: StackedColumn) -> np.ndarray:
        """The same, or the mean of a number that changes."""
        if column.is_fixed or column.kind != NUMBER:
            return self.first(column.values)
        is_known = ~np.isnan(column.values)
        return ragged.group_mean(column.values[is_known], self.subject[is_known], self.n_subjects)

    def _column(self, name: str) -> StackedColumn:
        cells = [frames.read_column(side.frame, name)[side.rows] for side in self.sides]
        kind, levels = kind_of(cells[0]), pl.Series(dtype=pl.String)
        if kind == LABEL:
            text = pl.concat([_text(column) for column in cells])
            levels = text.drop_nulls().unique(maintain_order=True)
            values = text.cast(pl.Enum(levels)).to_physical().cast(pl.Float64).to_numpy()
        else:
            values = np.concatenate([_numbers(column, like=cells[0]) for column in cells])
        is_known = self.is_real & ~np.isnan(values)
        own, subject = values[is_known], self.subject[is_known]
        steps = np.diff(own)[~ragged.opens(subject)[1:]]
        is_fixed = not steps.any()
        if kind == LABEL:
            is_counter = serial_stems(levels[np.unique(own).astype(int)]) == 1
        elif is_fixed:
            is_counter = _are_serial(own[ragged.opens(subject)])
        else:
            # A pointer to row numbers, as IDVARVAL is, counts on from one subject to the next.
            counts_on = np.isin(np.diff(own), (0, 1)).all() and len(np.unique(own)) > subject.max()
            is_counter = bool((steps == 1).mean() >= NEARLY_ALL or counts_on)
        return StackedColumn(name, kind, values, levels, is_fixed, is_counter and kind != DATE)


def study_side(study: Study) -> Side:
    return Side(study.frame, study.events.order, study.events.subject, study.people)


def table_side(frame: Frame, key: str | None) -> Side:
    """For a table with no times or values. Without a `key`, each row is a subject."""
    subject = np.arange(len(frame))
    if key is not None and key in frames.column_names(frame):
        subject = ragged.codes_of(frames.read_column(frame, key))
    return Side(frame, np.argsort(subject, kind="stable"), subject, np.arange(subject.max() + 1))


def kind_of(column: pl.Series) -> str:
    """Numbers and dates count as such when they are kept as text, too."""
    return LABEL if _is_odd(column) else KINDS[spelling_of(column).holds]


def _numbers(column: pl.Series, like: pl.Series) -> np.ndarray:
    """Dates are days since 1970. Text is read as the source spells it, since 03/04 is ambiguous."""
    if _is_odd(column):
        return np.full(len(column), np.nan)
    spelling = spelling_of(like if column.dtype == like.dtype else column)
    return finite_numbers(spelling.read(column)).to_numpy()


def _is_odd(column: pl.Series) -> bool:
    return column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary)


def _text(column: pl.Series) -> pl.Series:
    if _is_odd(column) or column.dtype == pl.Duration:
        column = pl.Series(
            [None if cell is None else repr(cell) for cell in column], dtype=pl.String
        )
    text = as_text(column)
    return text.set(blanks(text), None)


def _are_serial(values: np.ndarray) -> bool:
    """Distinct whole numbers that fill most of their range, as 1, 2, 4, 5 do."""
    is_whole = len(values) > 2 and (values == np.rint(values)).all()
    return bool(is_whole and len(np.unique(values)) == len(values) > np.ptp(values) / 3)


def serial_stems(levels: pl.Series) -> int:
    """For labels that end in a running count, such as S01-001, S01-002 and S02-001, how many
    different beginnings they have. For other labels, 0."""
    stem = ragged.codes_of(levels.str.replace(r"\d+$", ""))
    counts = finite_numbers(levels.str.extract(r"(\d+)$")).to_numpy()
    if len(levels) < 3 or np.isnan(counts).any():
        return 0
    n_stems = int(stem.max()) + 1
    starts_again = ragged.group_max(counts, stem, n_stems).sum() < 3 * len(levels)
    return n_stems if starts_again or _are_serial(counts) else 0
