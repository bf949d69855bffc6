"""Decisions that may follow a patient's values: changing, pausing or ending doses, and leaving.

Each is a small table of rules, such as "if the latest count is under 1, cut the dose in 8 cases of
10". The rules are the leaves of a classification tree, in which a split is kept only on clear
evidence. Without any, one rule gives everyone the same rates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.special import xlogy
lazy from sklearn.tree import DecisionTreeClassifier

from synpmx_frames.generate.precision import stored
from synpmx_frames.generate.ranges import Count, Share
from synpmx_frames.generate.regression import Lazy, Variables
from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.generate.timeline import Conditions
from synpmx_frames.table import ragged

# In log likelihood. The best of some twenty useless splits gains 9 about once in a hundred trials.
SPLIT_EVIDENCE = 9.0
CLEAR_Z = 6.0  # higher than usual, since the rules were chosen on the same rows
MAX_DEPTH = 5
PEOPLE_PER_RULE = 5
MAX_SERIES = 6
MAX_DECISIONS = 20_000
READINGS = (
    "latest",
    "ratio to first",
    "ratio to lowest",
    "rise from first",
    "rise from lowest",
    "new",
)
UNMEASURED = -1e30  # below any threshold


class Threshold(NamedTuple):
    variable: str
    is_above: bool
    threshold: float


@dataclass(frozen=True)
class DropOut:
    """The chance that a record ends at a row where the conditions hold."""

    conditions: tuple[Threshold, ...]
    people: Count
    chance: Share


def holds(conditions: Sequence[Threshold], variables: Variables, n: int) -> np.ndarray:
    result = np.ones(n, bool)
    for variable, is_above, threshold in conditions:
        result &= (variables[variable] > threshold) == is_above
    return result


def readings_of(
    conditions: Conditions, after: np.ndarray, group: np.ndarray, others: Variables
) -> Lazy:
    """What is known at each decision, which comes `after` a row of the timeline.

    "new X" says whether X was measured since the `group`'s previous decision.
    """
    by_row, subject = (
        Conditions(conditions.timeline, conditions.series, by_time=False),
        conditions.timeline.subject,
    )

    def reading(name: str) -> np.ndarray:
        if name in others:
            return others[name]
        if name.startswith("new "):
            measured = ragged.pick(
                ragged.latest(~np.isnan(conditions.series[name[4:]]), subject), after, -1
            )
            return (measured > np.where(ragged.opens(group), -1, ragged.previous(after))) * 1.0
        return np.nan_to_num(ragged.pick(by_row[name], after), nan=UNMEASURED)

    return Lazy(reading)


def reading_names(conditions: Conditions) -> list[str]:
    return [
        f"{reading} {name}" for name in list(conditions.series)[:MAX_SERIES] for reading in READINGS
    ]


def reads_values(conditions: Sequence[Threshold], others: Sequence[str]) -> bool:
    return any(condition.variable not in others for condition in conditions)


def find_rules(
    outcome: np.ndarray,
    who: np.ndarray,
    variables: Variables,
    design: Sequence[str],
    readings: Sequence[str],
) -> list[tuple[tuple[Threshold, ...], np.ndarray]]:
    """Each rule's conditions and decisions. Values are read only if the design does worse."""
    plain_gain, plain = _tree(outcome, who, variables, design)
    if (
        not readings
        or len(np.unique(who[outcome != np.bincount(outcome).argmax()])) < PEOPLE_PER_RULE
    ):
        return plain
    gain, rules = _tree(outcome, who, variables, [*design, *readings])
    return rules if gain > plain_gain + SPLIT_EVIDENCE / 2 else plain


def _tree(
    outcome: np.ndarray, who: np.ndarray, variables: Variables, names: Sequence[str]
) -> tuple[float, list[tuple[tuple[Threshold, ...], np.ndarray]]]:
    table = np.column_stack([variables[name] for name in names]).clip(UNMEASURED, -UNMEASURED)
    step = len(outcome) // MAX_DECISIONS + 1
    grower = DecisionTreeClassifier(
        criterion="entropy",
        max_depth=MAX_DEPTH,
        min_samples_leaf=PEOPLE_PER_RULE,
        min_impurity_decrease=4 * step / len(outcome),
        random_state=0,
    )
    tree = grower.fit(table[::step], outcome[::step]).tree_

    def likelihood(rows: np.ndarray) -> float:
        counts = np.bincount(outcome[rows])
        return float(xlogy(counts, counts / len(rows)).sum())

    def pruned(
        node: int, rows: np.ndarray, path: tuple[Threshold, ...]
    ) -> tuple[float, list[tuple[tuple[Threshold, ...], np.ndarray]]]:
        whole = likelihood(rows), [(path, rows)]
        if tree.children_left[node] < 0:
            return whole
        name, values = names[tree.feature[node]], table[rows, tree.feature[node]]
        threshold = _round_threshold(float(tree.threshold[node]), values, who[rows])
        is_above = values > threshold
        if min(len(np.unique(who[rows[side]])) for side in (is_above, ~is_above)) < PEOPLE_PER_RULE:
            return whole
        below = pruned(
            tree.children_left[node], rows[~is_above], (*path, Threshold(name, False, threshold))
        )
        above = pruned(
            tree.children_right[node], rows[is_above], (*path, Threshold(name, True, threshold))
        )
        return max(
            whole,
            (below[0] + above[0] - SPLIT_EVIDENCE, below[1] + above[1]),
            key=lambda option: option[0],
        )

    return pruned(0, np.arange(len(outcome)), ())


def _round_threshold(cut: float, values: np.ndarray, who: np.ndarray) -> float:
    """The roundest number with under three people between it and the cut.

    The tree cuts halfway between two people's values, which would all but state them both.
    """
    reach = []
    for side, distance in ((values <= cut, cut - values), (values > cut, values - cut)):
        order = np.flatnonzero(side)[np.argsort(distance[side], kind="stable")]
        nearest = order[ragged.first_of_each(who[order])][:MIN_PEOPLE]
        reach.append(values[nearest[-1]] if len(nearest) else cut)
    candidates = (stored(np.array([cut]), digits)[0] for digits in range(1, 13))
    threshold = next((own for own in candidates if reach[0] < own < reach[1]), cut)
    if threshold > cut and threshold in values:  # as in "under 100", which spares 100 itself
        threshold -= 10.0 ** (np.floor(np.log10(abs(threshold) or 1)) - 4)
    return stored(np.array([threshold]), 12)[0]


def fit_drop_out(
    conditions: Conditions,
    rows: np.ndarray,
    leaves: np.ndarray,
    planned: np.ndarray,
    who: np.ndarray,
) -> tuple[DropOut, ...]:
    """Rules for leaving at `rows`, if values bear on it; otherwise the protocols' lengths serve."""
    if len(np.unique(who[leaves])) < 2 * PEOPLE_PER_RULE or not conditions.series:
        return ()
    design = {"planned row": planned}
    variables = readings_of(conditions, rows, conditions.timeline.subject[rows], design)
    rules = find_rules(leaves.astype(int), who, variables, list(design), reading_names(conditions))
    risk = np.zeros(len(rows))
    for _, own in rules:
        risk[own] = leaves[own].mean()
    # A value can stand for a place in the protocol, so like rows are compared (Mantel-Haenszel).
    place = ragged.codes_of(planned)
    rate, usual = (ragged.group_mean(own, place, place.max() + 1)[place] for own in (leaves, risk))
    excess, variance = (
        (leaves * (risk - usual)).sum(),
        (rate * (1 - rate) * (risk - usual) ** 2).sum(),
    )
    if excess <= CLEAR_Z * np.sqrt(variance) + 1e-9:
        return ()
    return tuple(
        DropOut(path, len(np.unique(who[own])), *stored(leaves[own].mean(keepdims=True), 2))
        for path, own in rules
    )


def draw_drop_out(
    rules: Sequence[DropOut],
    conditions: Conditions,
    rows: np.ndarray,
    planned: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Per row of the timeline, whether the subject is still there."""
    subject = conditions.timeline.subject
    variables, chance = (
        readings_of(conditions, rows, subject[rows], {"planned row": planned}),
        np.zeros(len(rows)),
    )
    for rule in rules:
        chance[holds(rule.conditions, variables, len(rows))] = rule.chance
    leaves = np.zeros(len(subject), int)
    leaves[rows] = rng.random(len(rows)) < chance
    return ragged.running_sum(leaves, subject) == leaves
