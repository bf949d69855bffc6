"""Find look-ups, bands and nested labels."""

import re
from collections.abc import Sequence
from functools import lru_cache
from math import isnan, lgamma
from typing import NamedTuple

import numpy as np

from synpmx_frames.generate.columns.rules import Band, ColumnRule, Cuts, Lookup, Nested
from synpmx_frames.generate.columns.sheet import (
    MAX_CODES,
    MAX_KEYS,
    SHARED_NUMBERS,
    Column,
    needed,
    surprise,
)
from synpmx_frames.generate.columns.stored import Cell
from synpmx_frames.generate.precision import significant
from synpmx_frames.generate.sharing import holders
from synpmx_frames.table import ragged

SCREENED = 2000  # rows on which a candidate is tried first
MAX_WRONG = 0.1  # of those rows
MAX_BANDS = 12
SMALLEST_BAND = 5  # in size: three labels, and a threshold, which counts twice
THRESHOLD = significant(3)  # a threshold of more digits would be one person's value


class Found(NamedTuple):
    evidence: float  # beyond what is needed
    exceptions: int
    size: float
    rule: ColumnRule


def best(found: Sequence[Found | None]) -> ColumnRule | None:
    """Of the rules with enough evidence: the one with fewest exceptions, and then the shortest."""
    adopted = [one for one in found if one and one.evidence > 0]
    return min(adopted, key=lambda one: (one.exceptions, one.size)).rule if adopted else None


def _is_beaten(least_size: int | np.integer, rivals: Sequence[Found | None]) -> bool:
    """Whether `best` would prefer one of these to any rule of this size or more."""
    return any(
        one and one.evidence > 0 and not one.exceptions and one.size <= least_size for one in rivals
    )


def cells(variable: Column, rows: np.ndarray) -> list[Cell]:
    if variable.is_text:
        return [variable.series[row] for row in rows.tolist()]
    return [None if isnan(value) else value for value in variable.x[rows].tolist()]


def thinned(rows: np.ndarray, most: int = SCREENED) -> np.ndarray:
    """At most so many, picked so that no regular layout of rows lines up with the picks."""
    return rows if len(rows) <= most else rows[_picks(len(rows), most)]


@lru_cache(maxsize=64)
def _picks(n: int, most: int) -> np.ndarray:
    return np.unique((np.arange(most) * (5**0.5 - 1) / 2 % 1 * n).astype(int))


def _most_wrong(level: np.ndarray) -> float:
    """The errors past which a candidate is dropped: also half of those of the commonest level."""
    return min(MAX_WRONG * len(level), (len(level) - np.bincount(level).max()) / 2)


def find_lookup(
    y: Column,
    keys: Sequence[Column],
    rows: np.ndarray,
    n_tried: int,
    rivals: Sequence[Found | None] = (),
) -> Found | None:
    sheet, some = y.sheet, thinned(rows)
    key = _codes(keys, some)
    if _is_beaten(np.count_nonzero(np.bincount(key)) * len(keys), rivals):
        return None
    level = y.codes[some]
    if np.count_nonzero(commonest(key, level) != level) > _most_wrong(level):
        return None
    key = _codes(keys, rows)
    unit = sheet.units(rows, key, y.codes[rows])
    rows, key, level = rows[unit], key[unit], y.codes[rows[unit]]
    is_wrong = level != commonest(key, level)
    # Any label nearly follows a finely graded measurement, so that must hold exactly.
    is_exact = not is_wrong.any() or all(
        x.is_label or not x.is_free or x.name in sheet.structural for x in keys
    )
    if not (is_exact and _holds(y, rows, is_wrong)):
        return None
    # Each key's first unit only sets its entry; the others are predictions.
    cost = surprise(level)
    right = np.flatnonzero(~is_wrong)
    first = right[ragged.first_of_each(key[right])]
    evidence = cost[right].sum() - cost[first].sum() - is_wrong.sum() * np.log(len(rows))
    people = np.bincount(key[right])[key[first]]
    stored = first[np.argsort(-people, kind="stable")][: np.sum(people >= sheet.floor)]
    if not len(stored) or (len(keys) > 1 and np.isin(key, key[stored]).mean() < SHARED_NUMBERS):
        return None
    entries = zip(*(cells(x, rows[stored]) for x in (*keys, y)), strict=True)
    rule = Lookup(keys=tuple(x.name for x in keys), entries=tuple(entries))
    evidence -= needed(n_tried, y, *keys[: len(keys) == 1])
    return Found(evidence, sheet.n_people(rows[is_wrong]), len(first) * len(keys), rule)


def _holds(y: Column, rows: np.ndarray, is_wrong: np.ndarray) -> bool:
    """The exceptions are few, and are not most of some level: that is a rare event, and no slip."""
    if not y.sheet.holds(rows, is_wrong):
        return False
    level = y.codes[rows]
    is_lost = np.bincount(level, is_wrong) > np.bincount(level) / 2
    return not (is_lost[level] & (y.holders[rows] >= y.sheet.floor)).any()


def find_empty_levels(y: Column, x: Column, rows: np.ndarray, n_tried: int) -> Found | None:
    """The levels of x at which a column, filled where y is 1, never has a value."""
    sheet, key, is_filled = y.sheet, x.codes[rows], y.x[rows] == 1
    is_empty = (np.bincount(key, is_filled)[key] == 0) & (x.holders[rows] >= sheet.floor)
    if not is_empty.any():
        return None
    unit = sheet.units(rows, key, is_filled)
    evidence = -is_empty[unit].sum() * np.log1p(-is_filled[unit].mean()) - x.n_levels * np.log(2)
    first = ragged.first_of_each(key)
    first = first[np.argsort(is_empty[first], kind="stable")]
    first = first[x.holders[rows[first]] >= sheet.floor]
    if is_empty[first].all():
        return None
    entries = zip(cells(x, rows[first]), (~is_empty[first]).astype(float).tolist(), strict=True)
    rule = Lookup(keys=(x.name,), entries=tuple(entries))
    return Found(evidence - needed(n_tried), 0, -int(is_empty.sum()), rule)


def _codes(keys: Sequence[Column], rows: np.ndarray) -> np.ndarray:
    return (
        keys[0].codes[rows] if len(keys) == 1 else ragged.codes_of(*(x.codes[rows] for x in keys))
    )


def commonest(key: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Per element, the commonest level of its key."""
    width = level.max() + 1
    if (key.max() + 1) * width <= 20 * len(key):
        counts = np.bincount(key * width + level, minlength=(key.max() + 1) * width)
        commonest = counts.reshape(-1, width).argmax(axis=1)
    else:
        pairs, counts = np.unique(key * width + level, return_counts=True)
        pairs = pairs[np.argsort(counts, kind="stable")]
        commonest = np.zeros(key.max() + 1, int)
        commonest[pairs // width] = pairs % width
    return commonest[key]


def find_band(
    y: Column,
    x: Column,
    rows: np.ndarray,
    n_tried: int,
    within: Column | None = None,
    rivals: Sequence[Found | None] = (),
) -> Found | None:
    sheet = y.sheet
    # A threshold on a time or a dose often stands in for the kind of row, which is the safer key.
    size = MAX_BANDS * (
        x.name != sheet.rows.roles.dv and (x.is_history or x.name in sheet.structural)
    )
    if _is_beaten(size + SMALLEST_BAND, rivals):
        return None
    rows = rows[y.holders[rows] >= sheet.floor]  # a rare band joins its neighbour
    if not len(rows):
        return None
    some = thinned(rows, SCREENED // 4)
    order = np.lexsort((x.x[some], within.codes[some])) if within else np.argsort(x.x[some])
    changes = np.count_nonzero(np.diff(y.codes[some[order]]))
    if changes > _most_wrong(y.codes[some]) + y.n_levels * (within.n_levels if within else 1):
        return None
    group = within.codes[rows] if within else np.zeros(len(rows), int)
    cuts, evidence, is_wrong = [], 0.0, np.zeros(len(rows), bool)
    for code in np.flatnonzero(np.bincount(group)):
        own = rows[group == code]
        if sheet.n_people(own) < sheet.floor:
            continue
        if not (found := _cuts(y, x, own, cells(within, own[:1])[0] if within else None)):
            return None
        cuts.append(found[0])
        is_wrong[group == code] = found[1]
        unit = sheet.units(own, x.codes[own], y.codes[own])
        cost, n_rules = surprise(y.codes[own[unit]]), len(found[0].thresholds)
        evidence += cost[~found[1][unit]].sum() - n_rules * np.log(y.n_levels)
        evidence -= (max(n_rules - y.n_levels + 1, 0) + found[1][unit].sum()) * np.log(len(unit))
    if not any(one.thresholds for one in cuts) or not _holds(y, rows, is_wrong):
        return None
    rule = Band(of=x.name, within=within.name if within else None, cuts=tuple(cuts))
    size += sum(len(one.labels) + 2 * len(one.thresholds) for one in cuts)
    return Found(evidence - needed(n_tried, y, x), sheet.n_people(rows[is_wrong]), size, rule)


def _cuts(y: Column, x: Column, rows: np.ndarray, group: Cell) -> tuple[Cuts, np.ndarray] | None:
    """Runs of one label along x, and which rows they get wrong. A run of few people is no band."""
    sheet, is_gap = y.sheet, ~x.is_filled[rows]
    level = commonest(x.codes[rows], y.codes[rows])
    example = ragged.first_rows(np.ones(len(rows), bool), y.codes[rows], y.codes.max() + 1)
    order = np.argsort(x.x[rows], kind="stable")[: np.sum(~is_gap)]
    order = order[level[order] == y.codes[rows[order]]]
    order = order[
        holders(sheet.person[rows[order]], np.cumsum(ragged.opens(level[order]))) >= sheet.floor
    ]
    starts = np.flatnonzero(ragged.opens(level[order]))
    if len(starts) > MAX_BANDS:
        return None
    usual = np.bincount(y.codes[rows]).argmax()
    in_gaps = level[is_gap][0] if sheet.n_people(rows[is_gap]) >= sheet.floor else usual
    levels = np.append(level[order[starts]] if len(starts) else usual, in_gaps)
    labels, values = cells(y, rows[example[levels]]), x.x[rows[order]]
    edges = [
        _threshold(values[at - 1], values[at], f"{labels[band]} {labels[band + 1]}" * y.is_text)
        for band, at in enumerate(starts[1:])
    ]
    if is_gap.any() and not y.is_filled[rows[is_gap]].any():
        labels[-1], levels[-1] = None, level[is_gap][0]
    cuts = Cuts(
        group=group,
        thresholds=tuple(edge for edge, _ in edges),
        is_exclusive=tuple(bool(is_exclusive) for _, is_exclusive in edges),
        labels=tuple(labels),
    )
    return cuts, levels[cuts.bands(x.x[rows])] != y.codes[rows]


def _threshold(low: float, high: float, labels: str) -> tuple[float, bool]:
    """A number between two bands: one that their labels state, or else the roundest."""
    for sign, number in re.findall(r"([<>]=?|[≤≥])?\s*(\d+\.?\d*)", labels)[::-1]:
        if low <= float(number) <= high and (sign or float(number) > low):
            is_exclusive = sign in ("<=", "≤", ">") and float(number) < high
            return float(number), bool(is_exclusive or float(number) == low)
    power = 10.0 ** np.floor(np.log10(max(abs(low), abs(high))))
    for step in power * np.array([1, 0.5, 0.1, 0.05, 0.01]):
        if (edge := float(THRESHOLD.round(np.floor([high / step + 1e-9]) * step)[0])) >= low:
            break
    return edge, bool(edge <= low)


def find_nested(y: Column, x: Column, n_tried: int) -> Found | None:
    """Whether many pairs of levels never occur, although chance would have paired them."""
    sheet, rows = y.sheet, y.rows
    rows = rows[(y.holders[rows] >= sheet.floor) & (x.holders[rows] >= sheet.floor)]
    n_cells = x.n_levels * y.n_levels
    pair = x.codes[rows] * (y.codes.max() + 1) + y.codes[rows]
    if not len(rows) or n_cells > MAX_KEYS * MAX_CODES or len(np.unique(pair)) == n_cells:
        return None
    rows = rows[sheet.units(rows, pair)]
    key, level = ragged.codes_of(x.codes[rows]), ragged.codes_of(y.codes[rows])
    counts = np.zeros((key.max() + 1, level.max() + 1))
    np.add.at(counts, (key, level), 1)
    occurs = counts >= sheet.floor
    is_wrong = ~occurs[key, level]
    if is_wrong.all() or not sheet.holds(rows, is_wrong):
        return None
    n, k = occurs.size, int(occurs.sum())
    evidence = -np.log((occurs @ counts.sum(axis=0))[key[~is_wrong]] / len(rows)).sum()
    evidence -= (
        lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) + is_wrong.sum() * np.log(len(rows))
    )
    stored = rows[~is_wrong][ragged.first_of_each(key[~is_wrong], level[~is_wrong])]
    pairs = sorted(zip(cells(x, stored), cells(y, stored), strict=True), key=str)
    return Found(evidence - needed(n_tried), 0, -evidence, Nested(key=x.name, pairs=tuple(pairs)))
