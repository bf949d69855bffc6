"""Array operations within runs of equal group codes, so that nothing loops over subjects."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Self

import numpy as np
import pandas as pd
import polars as pl


class Aligned:
    """For a dataclass whose fields are arrays of one length: picks and stacks them together."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    @classmethod
    def stacked(cls, parts: Iterable[Self]) -> Self:
        by_field = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, by_field))


def opens(group: np.ndarray) -> np.ndarray:
    """True on the first element of each run."""
    first = np.ones(len(group), bool)
    first[1:] = group[1:] != group[:-1]
    return first


def closes(group: np.ndarray) -> np.ndarray:
    """True on the last element of each run."""
    return opens(group[::-1])[::-1]


def is_new(codes: np.ndarray) -> np.ndarray:
    """True where a code appears for the first time. The codes are numbered as by `codes_of`."""
    return opens(np.maximum.accumulate(codes))


def gaps(time: np.ndarray, run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The time since the previous element of the run and until the next; infinite at its ends."""
    before = np.where(opens(run), np.inf, time - previous(time))
    return before, np.append(before[1:], np.inf)[: len(time)]


def previous(values: np.ndarray) -> np.ndarray:
    """Each element's predecessor; the first element stands for its own."""
    return np.concatenate([values[:1], values[:-1]])


def latest(flag: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The position of the last flagged element so far in the run, or -1."""
    position = np.maximum.accumulate(np.where(flag, np.arange(len(flag)), -1))
    return np.where(group[position] == group, position, -1)


def upcoming(flag: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The position of the next flagged element in the run, this one included, or -1."""
    position = latest(flag[::-1], group[::-1])[::-1]
    return np.where(position >= 0, len(flag) - 1 - position, -1)


def running_sum(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    total = np.cumsum(values)
    return total - (total - values)[latest(opens(group), group)]


def position_in_run(group: np.ndarray) -> np.ndarray:
    return np.arange(len(group)) - latest(opens(group), group)


def nth_of_each(*columns: np.ndarray) -> np.ndarray:
    """How often each element's combination of values has appeared before it."""
    codes = codes_of(*columns)
    order, nth = np.argsort(codes, kind="stable"), np.empty(len(codes), int)
    nth[order] = position_in_run(codes[order])
    return nth


def spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For counts [2, 1]: the owner of each new element, [0, 0, 1], and its position, [0, 1, 0]."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def evenly_spread(n: int) -> np.ndarray:
    """n fractions that fill 0 to 1 evenly and fall in step with no repeating pattern."""
    return np.arange(1, n + 1) * (np.sqrt(5) - 1) / 2 % 1


def members(group: np.ndarray, n_groups: int) -> list[np.ndarray]:
    """The positions in each group. Groups need not be runs, and -1 is in none."""
    order = np.argsort(group, kind="stable")
    return np.split(order, np.searchsorted(group[order], np.arange(n_groups)))[1:]


def pick(values: np.ndarray, position: np.ndarray, missing: float = np.nan) -> np.ndarray:
    """`values[position]`, with `missing` where the position is -1."""
    if not len(values):
        return np.full(len(position), missing)
    return np.where(position >= 0, values[position], missing)


def first_rows(flag: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    """Per group, the position of its first flagged element, or -1. Groups need not be runs."""
    first = np.full(n_groups, len(flag))
    np.minimum.at(first, group[flag], np.flatnonzero(flag))
    return np.where(first < len(flag), first, -1)


def group_mean(
    values: np.ndarray, group: np.ndarray, n_groups: int, empty: float = np.nan
) -> np.ndarray:
    counts = np.bincount(group, minlength=n_groups)
    return np.where(counts > 0, np.bincount(group, values, n_groups) / counts.clip(1), empty)


def group_max(
    values: np.ndarray, group: np.ndarray, n_groups: int, empty: float = np.nan
) -> np.ndarray:
    largest = np.full(n_groups, -np.inf)
    np.fmax.at(largest, group, values)
    return np.where(np.isneginf(largest), empty, largest)


def group_min(values: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    return -group_max(-values, group, n_groups)


def group_median(values: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    return np.mean(_middles(values, group, n_groups), axis=0)


def lower_median(values: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    """A median that is one of the group's own values."""
    return _middles(values, group, n_groups)[0]


def _middles(values: np.ndarray, group: np.ndarray, n_groups: int) -> list[np.ndarray]:
    ordered, counts = values[np.lexsort((values, group))], np.bincount(group, minlength=n_groups)
    start = np.cumsum(counts) - counts
    return [pick(ordered, np.where(counts, start + n // 2, -1)) for n in (counts - 1, counts)]


def ordering(group: np.ndarray | int, values: np.ndarray | float) -> np.ndarray:
    """A key that sorts by group and then by value, without rounding: NumPy's complex order."""
    key = np.empty(np.broadcast(group, values).shape, complex)
    key.real, key.imag = group, values
    return key


def last_before(
    group: np.ndarray, time: np.ndarray, query_group: np.ndarray, query_time: np.ndarray
) -> np.ndarray:
    """Per query, the position of its group's last strictly earlier time, or -1.

    `group` and `time` are sorted.
    """
    last = np.searchsorted(ordering(group, time), ordering(query_group, query_time)) - 1
    return np.where(pick(group, last, -1) == query_group, last, -1)


def first_of_each(*columns: pl.Series | np.ndarray) -> np.ndarray:
    """The position at which each distinct combination of values first appears."""
    return np.flatnonzero(is_new(codes_of(*columns)))


def codes_of(*columns: pl.Series | np.ndarray) -> np.ndarray:
    """Number the distinct combinations of values from 0, in order of first appearance."""
    combined, size = np.zeros(len(columns[0]), int), 1
    for column in columns:
        codes, n_levels = _codes(_comparable(column) if isinstance(column, pl.Series) else column)
        if size * n_levels >= 2**62:
            combined, size = _codes(combined)
        combined, size = combined * n_levels + codes, size * n_levels
    return pd.factorize(combined)[0]


def _codes(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Codes from 0 and their number. Flags and small counts are their own codes."""
    if values.dtype.kind in "bi" and values.min(initial=0) >= -1 and values.max(initial=0) < 2**24:
        return values.astype(int) + 1, int(values.max(initial=0)) + 2
    codes, levels = pd.factorize(values)
    return codes + 1, len(levels) + 1


def _comparable(column: pl.Series) -> np.ndarray:
    if column.dtype.is_float() or (column.dtype.is_integer() and not column.has_nulls()):
        return column.to_numpy()
    if column.dtype == pl.String:
        return column.cast(pl.Enum(column.drop_nulls().unique())).to_physical().to_numpy()
    return column.rank("dense").to_numpy()
