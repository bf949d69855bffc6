"""Like places in the design: a small tree that splits where the values' distribution changes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from synpmx_frames.generate.precision import ROUGH
from synpmx_frames.generate.values.places import Places
from synpmx_frames.generate.values.restraint import Restraint
from synpmx_frames.table import ragged

MAX_CELLS = 32
MIN_VALUES = 8
MAX_THRESHOLDS = 6
TIME_GRAIN = 0.2  # on the log scale
EVIDENCE = 4.5  # the drop in standardised squared error that a split must bring


@dataclass(frozen=True)
class Cells:
    """Arrays are per node of the tree; `cell` is -1 on all but the leaves."""

    feature: np.ndarray  # 0 the typical value, 1 the clock, 2 time after dose
    threshold: np.ndarray
    children: np.ndarray  # nodes by 2
    cell: np.ndarray
    grain: np.ndarray  # per feature: smaller differences than this never part two values
    people: int  # the fewest behind any cell

    def of(self, places: Places, typical: np.ndarray) -> np.ndarray:
        features, rows = _features(places, typical, self.grain), np.arange(len(typical))
        node = np.zeros(len(typical), int)
        while len(rows := rows[self.cell[node[rows]] < 0]):
            here = node[rows]
            goes_right = features[rows, self.feature[here]] > self.threshold[here]
            node[rows] = self.children[here, goes_right.astype(int)]
        return self.cell[node]


class Split(NamedTuple):
    gain: float  # the drop in squared error
    feature: int
    threshold: float


def cell_targets(kind: np.ndarray, ordinary: int, residual: np.ndarray) -> np.ndarray:
    """What a split should tell apart: class shares, and the residuals' centre and spread."""
    is_ordinary = kind == ordinary
    steps = np.unique(np.linspace(0, kind.max(), MAX_THRESHOLDS + 1).astype(int))[:-1]
    targets = [_standardised(kind > step, np.ones(len(kind), bool)) for step in steps]
    if is_ordinary.any():
        usual = np.abs(residual[is_ordinary]).mean() + 1e-300
        targets.append(_standardised(np.arcsinh(residual / usual), is_ordinary))
        targets.append(_standardised(np.sqrt(np.abs(residual)), is_ordinary))
    return np.column_stack(targets or [np.zeros(len(kind))])


def fit_cells(
    places: Places,
    typical: np.ndarray,
    spread: float,
    target: np.ndarray,
    who: np.ndarray,
    restraint: Restraint,
) -> Cells:
    """A regression tree, grown best split first, whose leaves each hold enough people."""
    times = [np.abs(t[t != 0]) for t in (places.clock, places.tad)]
    grain = np.array([spread, *(np.quantile(t, 0.05) if len(t) else 1 for t in times)])
    grain = ROUGH.round(grain).clip(ROUGH.step)
    features = _features(places, typical, grain)
    best_split = _splitter(features, target, max(MIN_VALUES, restraint.cell_people))

    def n_people(rows: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(who[rows])))

    members = [np.arange(len(typical))]
    splits, children = [best_split(members[0])], [(-1, -1)]
    waiting = {0}
    while waiting and len(members) < 2 * MAX_CELLS - 1:
        waiting.remove(node := max(waiting, key=lambda node: splits[node].gain))
        gain, feature, threshold = splits[node]
        if gain < EVIDENCE * restraint.caution:
            break
        goes_right = features[members[node], feature] > threshold
        sides = members[node][~goes_right], members[node][goes_right]
        if min(map(n_people, sides)) >= restraint.cell_people:
            children[node] = len(members), len(members) + 1
            waiting.update(children[node])
            members += sides
            splits += map(best_split, sides)
            children += [(-1, -1)] * 2

    is_leaf = np.array(children)[:, 0] < 0
    # A split that was not made may rest on few people, so it is not kept.
    return Cells(
        feature=np.where(is_leaf, 0, [split.feature for split in splits]),
        threshold=np.where(is_leaf, 0, [split.threshold for split in splits]),
        children=np.array(children),
        cell=np.where(is_leaf, np.cumsum(is_leaf) - 1, -1),
        grain=grain,
        people=min(n_people(members[node]) for node in np.flatnonzero(is_leaf)),
    )


def _splitter(
    features: np.ndarray, target: np.ndarray, fewest: int
) -> Callable[[np.ndarray], Split]:
    """A function from rows to their best split that leaves `fewest` of them on each side.

    scikit-learn's trees take longer to import than a study takes to generate.
    """
    keys = ragged.ordering(np.arange(features.shape[1]), features)
    levels, codes = np.unique(keys.ravel(), return_inverse=True)
    codes, feature, value = codes.reshape(features.shape), levels.real.astype(int), levels.imag
    counted = np.vstack([np.ones(len(target)), target.T])

    def best_split(rows: np.ndarray) -> Split:
        own, weights = codes[rows].ravel(), counted[:, rows].repeat(features.shape[1], axis=1)
        sums = np.array([np.bincount(own, weight, len(levels)) for weight in weights])
        present, total = np.flatnonzero(sums[0]), counted[:, rows].sum(axis=1, keepdims=True)
        # Every feature's levels add up to the total, so the running sum restarts by taking it off.
        left = sums[:, present].cumsum(axis=1) - total * feature[present]
        if not len(cuts := np.flatnonzero((left[0] >= fewest) & (len(rows) - left[0] >= fewest))):
            return Split(0.0, 0, 0.0)
        count, excess = left[0, cuts], left[1:, cuts] - left[0, cuts] * total[1:] / len(rows)
        gains = (excess**2).sum(axis=0) * len(rows) / (count * (len(rows) - count))
        best = int(gains.round(6).argmax())  # so that rounding errors settle no tie
        below, above = present[cuts[best] : cuts[best] + 2]
        return Split(gains[best], feature[below], (value[below] + value[above]) / 2)

    return best_split


def _features(places: Places, typical: np.ndarray, grain: np.ndarray) -> np.ndarray:
    """Rounded, or the tree would sort subjects by the scatter in their times and amounts."""
    times = np.arcsinh(np.column_stack([places.clock, places.tad]) / grain[1:]) / TIME_GRAIN
    return np.rint(np.column_stack([typical / grain[0], times]))


def _standardised(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    centre, spread = values[counted].mean(), values[counted].std()
    return np.where(counted, (values - centre) / (spread or 1), 0)
