"""Like places in the design: a small tree that splits where the values' distribution changes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.precision import ROUGH
from synpmx_frames.generate.values.places import Places
from synpmx_frames.generate.values.restraint import Restraint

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
    import sklearn
    from sklearn.tree import DecisionTreeRegressor

    min_people = restraint.cell_people
    times = [np.abs(t[t != 0]) for t in (places.clock, places.tad)]
    grain = np.array([spread, *(np.quantile(t, 0.05) if len(t) else 1 for t in times)])
    grain = ROUGH.round(grain) + 1e-12
    features = _features(places, typical, grain)
    with sklearn.config_context(skip_parameter_validation=True):
        model = DecisionTreeRegressor(
            min_samples_leaf=max(MIN_VALUES, min_people),
            max_leaf_nodes=MAX_CELLS,
            min_impurity_decrease=EVIDENCE * restraint.caution / target.size,
            random_state=0,
        ).fit(features, target, check_input=False)
    tree = model.tree_
    children = np.column_stack([tree.children_left, tree.children_right])

    # Undo each split that leaves a side with too few people, however many rows they have.
    visits = tree.decision_path(features).tocoo()
    n_people = int(who.max()) + 1
    pairs = np.unique(visits.col.astype(int) * n_people + who[visits.row])
    people = np.bincount(pairs // n_people, minlength=len(children))
    splits = (children[:, 0] >= 0) & (people[children].min(axis=1) >= min_people)
    is_reached = np.arange(len(children)) == 0
    for node in np.flatnonzero(splits):  # parents come before their children
        is_reached[children[node]] = is_reached[node]
    is_leaf = is_reached & ~splits
    cell = np.where(is_leaf, np.cumsum(is_leaf) - 1, -1)
    return Cells(
        tree.feature.clip(0), tree.threshold.copy(), children, cell, grain, people[is_leaf].min()
    )


def _features(places: Places, typical: np.ndarray, grain: np.ndarray) -> np.ndarray:
    """Rounded, or the tree would sort subjects by the scatter in their times and amounts."""
    times = np.arcsinh(np.column_stack([places.clock, places.tad]) / grain[1:]) / TIME_GRAIN
    return np.rint(np.column_stack([typical / grain[0], times])).astype(np.float32)


def _standardised(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    centre, spread = values[counted].mean(), values[counted].std()
    return np.where(counted, (values - centre) / (spread or 1), 0)
