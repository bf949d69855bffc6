"""Array operations within runs of equal group codes, so that nothing loops over subjects."""

from __future__ import annotations

import numpy as np
import pandas as pd
import polars as pl


def opens(group: np.ndarray) -> np.ndarray:
    """True on the first element of each run."""
    first = np.ones(len(group), bool)
    first[1:] = group[1:] != group[:-1]
    return first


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


def spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For counts [2, 1]: the owner of each new element, [0, 0, 1], and its position, [0, 1, 0]."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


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
