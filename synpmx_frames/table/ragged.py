"""Array operations within runs of equal group codes, so that nothing loops over subjects."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
import polars as pl

SHORT = 600  # elements; so few are sorted in less time than it takes to start hashing them
LONG = 2000  # elements; on fewer, a short cut costs more than it saves
DIRECT = 2**17  # keys; up to so many, a table with a place for each is quicker than hashing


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
    first = np.empty(len(group), bool)
    first[:1], first[1:] = True, group[1:] != group[:-1]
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
    total = values.cumsum()
    return total - (total - values)[_run_starts(group)]


def position_in_run(group: np.ndarray) -> np.ndarray:
    return np.arange(len(group)) - _run_starts(group)


def _run_starts(group: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(opens(group) * np.arange(len(group)))


def nth_of_each(*columns: np.ndarray) -> np.ndarray:
    """How often each element's combination of values has appeared before it."""
    codes = codes_of(*columns)
    order, nth = order_of(codes), np.empty(len(codes), int)
    nth[order] = position_in_run(codes[order])
    return nth


def spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For counts [2, 1]: the owner of each new element, [0, 0, 1], and its position, [0, 1, 0]."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def evenly_spread(n: int) -> np.ndarray:
    """n fractions that fill 0 to 1 evenly and fall in step with no repeating pattern."""
    return np.arange(1, n + 1) * (np.sqrt(5) - 1) / 2 % 1


def order_of(group: np.ndarray) -> np.ndarray:
    """The positions by group, and within a group as they were."""
    is_small = len(group) > LONG and group.min() >= -(2**15) and group.max() < 2**15
    # NumPy sorts 16-bit integers by radix, which is several times as fast.
    return (group.astype(np.int16) if is_small else group).argsort(kind="stable")


def members(group: np.ndarray, n_groups: int) -> list[np.ndarray]:
    """The positions in each group. Groups need not be runs, and -1 is in none."""
    order = order_of(group)
    starts = group[order].searchsorted(np.arange(n_groups)).tolist()
    return [order[start:end] for start, end in pairwise([*starts, None])]


def pick(values: np.ndarray, position: np.ndarray, missing: float = np.nan) -> np.ndarray:
    """`values[position]`, with `missing` where the position is -1."""
    if not len(values):
        return np.full(len(position), missing)
    return np.where(position >= 0, values[position], missing)


def first_rows(flag: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    """Per group, the position of its first flagged element, or -1. Groups need not be runs."""
    first, flagged = np.full(n_groups, len(flag)), flag.nonzero()[0]
    np.minimum.at(first, group[flagged], flagged)
    return np.where(first < len(flag), first, -1)


def group_mean(
    values: np.ndarray, group: np.ndarray, n_groups: int, empty: float = np.nan
) -> np.ndarray:
    counts = np.bincount(group, minlength=n_groups)
    return np.where(counts > 0, np.bincount(group, values, n_groups) / np.maximum(counts, 1), empty)


def group_max(
    values: np.ndarray, group: np.ndarray, n_groups: int, empty: float = np.nan
) -> np.ndarray:
    largest = np.full(n_groups, -np.inf)
    np.fmax.at(largest, group, values)
    return np.where(largest == -np.inf, empty, largest)


def group_min(values: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    return -group_max(-values, group, n_groups)


def group_median(values: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    low, high = _middles(values, group, n_groups)
    return (low + high) / 2


def lower_median(values: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    """A median that is one of the group's own values."""
    return _middles(values, group, n_groups)[0]


def _middles(values: np.ndarray, group: np.ndarray, n_groups: int) -> list[np.ndarray]:
    order, counts = values.argsort(), np.bincount(group, minlength=n_groups)
    ordered = values[order[order_of(group[order])]]  # on 20,000, a quarter of `lexsort`'s time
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
    return _firsts(*keys_of(*columns))


def codes_of(*columns: pl.Series | np.ndarray) -> np.ndarray:
    """Number the distinct combinations of values from 0, in order of first appearance."""
    arrays = list(map(_comparable, columns))
    if len(arrays) == 1 and len(arrays[0]) > SHORT and arrays[0].dtype.kind not in "bi":
        return _hashed(arrays[0])[0]
    keys, size = keys_of(*arrays)
    first, code = _firsts(keys, size), np.empty(size, int)
    code[keys[first]] = np.arange(len(first))
    return code[keys]


def keys_of(*columns: pl.Series | np.ndarray) -> tuple[np.ndarray, int]:
    """Equal numbers for equal combinations, in any order, and a size that all are below."""
    keys, size = _keys(_comparable(columns[0]))
    for column in columns[1:]:
        own, n_levels = _keys(_comparable(column))
        if size * n_levels >= 2**62:
            keys, size = _compact(keys)
        keys, size = keys * n_levels + own, size * n_levels
    return (keys, size) if size <= DIRECT + len(keys) else _compact(keys)


def _firsts(keys: np.ndarray, size: int) -> np.ndarray:
    n = len(keys)
    if size <= n:
        first = np.full(size, n)
        np.minimum.at(first, keys, np.arange(n))
        return np.sort(first[first < n])
    first, position = np.empty(size, int), np.arange(n)
    first[keys] = n
    np.minimum.at(first, keys, position)
    return (first[keys] == position).nonzero()[0]


def _keys(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Flags and small counts are their own keys."""
    if values.dtype.kind == "b":
        return values.astype(int), 2
    if values.dtype.kind == "i" and len(values):
        low, high = int(values[values.argmin()]), int(values[values.argmax()])
        if high - low < 2**24:
            values = values.astype(int, copy=False)
            return values - low if low else values, high - low + 1
    return _compact(values)


def _compact(values: np.ndarray) -> tuple[np.ndarray, int]:
    if len(values) > SHORT or values.dtype == object:
        return _hashed(values)
    return np.sort(values).searchsorted(values), len(values)


def _hashed(values: np.ndarray) -> tuple[np.ndarray, int]:
    is_long = len(values) > LONG and values.dtype != object
    if is_long and len(starts := opens(values).nonzero()[0]) < len(values) / 3:
        codes, n_levels = _hashed(values[starts])  # most columns repeat a value for many rows
        return codes.repeat(np.diff(starts, append=len(values))), n_levels
    codes, levels = pd.factorize(values, use_na_sentinel=False)
    return codes, len(levels)


def _comparable(column: pl.Series | np.ndarray) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column
    if (dtype := column.dtype).is_float() or (dtype.is_integer() and not column.has_nulls()):
        return column.to_numpy()
    # Among a million labels, two have one 64-bit hash in one table of thirty million.
    return (column.hash() if dtype == pl.String else column.rank("dense")).to_numpy()
