"""Parameters that sum up others: a total dose, an average daily dose or a dose intensity.

Such a parameter has one row a subject. Its value is the sum of another parameter's values between
the row's start and end, or a multiple of the ratio of two such sums.
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np
import polars as pl

from synpmx_frames.generate.columns.sheet import EXCEPTIONS
from synpmx_frames.generate.linked import cdisc
from synpmx_frames.generate.linked.sides import KnownRows, Run
from synpmx_frames.generate.precision import precision_of
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import finite_floats

FACTORS = (1, 100)  # a ratio, or a percentage
MIN_VALUES = 5  # different ones, which a sum would not all match by chance
MAX_SUMMED = 12  # parameters tried as a divisor, since the pairs grow with the square


class Total(NamedTuple):
    of: int
    over: int | None = None
    factor: int = 1


class Totals:
    """`members` has each parameter's positions in the real `table`, and in the synthetic one."""

    def __init__(
        self,
        table: pl.DataFrame,
        members: list[list[np.ndarray]],
        sides: list[KnownRows],
        dates: list[str],
        run: Run,
    ) -> None:
        self.members, self.sides, self.found = members, sides, dict[int, Total]()
        self.periods = [
            [side.given[name].dt.epoch("d").to_numpy() for name in dates] for side in sides
        ]
        names = [n for n in cdisc.named(cdisc.VALUE, table.columns) if n not in run.declared.hide]
        self.name = next(iter(names), "")
        if self.name:
            self.values = finite_floats(table[self.name]), np.full(len(sides[1]), np.nan)
            self._find()
        self.order = sorted(range(len(members[0])), key=self.found.__contains__)

    def known(self, parameter: int) -> list[KnownRows]:
        """The parameter's rows. They know its total, from which the column plan makes the value."""
        sides = [
            side.of(own[parameter]) for side, own in zip(self.sides, self.members, strict=True)
        ]
        if total := self.found.get(parameter):
            for at, side in enumerate(sides):
                sums = {of: self._sums(at, parameter, of) for of in total[:2] if of is not None}
                values = pl.Series(_value(total, sums), nan_to_null=True)
                sides[at] = side.knowing({"(total)": values})
        return sides

    def remember(self, parameter: int, drawn: dict[str, pl.Series]) -> None:
        if self.name:
            self.values[1][self.members[1][parameter]] = finite_floats(drawn[self.name])

    def _find(self) -> None:
        values, subject = self.values[0], self.sides[0].subject
        single, repeated = list[int](), list[int]()
        for parameter, rows in enumerate(self.members[0]):
            if len(np.unique(values[rows][~np.isnan(values[rows])])) >= MIN_VALUES:
                (single if ragged.opens(subject[rows]).all() else repeated).append(parameter)
        pairs = list(permutations(repeated[:MAX_SUMMED], 2))
        tried = [*map(Total, repeated), *(Total(*pair, f) for f in FACTORS for pair in pairs)]
        for parameter in single:
            y = values[self.members[0][parameter]]
            sums = {of: self._sums(0, parameter, of) for of in repeated}
            slack = precision_of(y).step_at(np.nan_to_num(y)) / 2 + 1e-9 * np.abs(y)
            for total in tried:
                if (
                    np.mean((np.abs(_value(total, sums) - y) <= slack)[~np.isnan(y)])
                    >= 1 - EXCEPTIONS
                ):
                    self.found[parameter] = total
                    break

    def _sums(self, side: int, parameter: int, of: int) -> np.ndarray:
        """Per row of `parameter`; empty where `of` has no value in its period."""
        rows, parts = self.members[side][parameter], self.members[side][of]
        subject, values = self.sides[side].subject, self.values[side][parts]
        at = ragged.first_rows(np.ones(len(rows), bool), subject[rows], subject.max() + 1)
        at = at[subject[parts]]
        is_in = (at >= 0) & ~np.isnan(values)
        if len(self.periods[side]) == 2:
            start, end = self.periods[side]
            is_in &= ~(start[parts] < start[rows[at]]) & ~(start[parts] > end[rows[at]])
        sums = np.bincount(at[is_in], values[is_in], len(rows))
        return np.where(np.bincount(at[is_in], minlength=len(rows)) > 0, sums, np.nan)


def _value(total: Total, sums: dict[int, np.ndarray]) -> np.ndarray:
    if total.over is None:
        return sums[total.of]
    return total.factor * sums[total.of] / np.where(sums[total.over] == 0, np.nan, sums[total.over])
