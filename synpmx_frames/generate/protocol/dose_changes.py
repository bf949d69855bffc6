"""Doses after the first: planned changes, and changes, pauses and stops that are not planned."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate import reactions
from synpmx_frames.generate.distribution import Distribution, constant, fit_distribution
from synpmx_frames.generate.precision import stored
from synpmx_frames.generate.protocol.amounts import DoseRule
from synpmx_frames.generate.protocol.timing import WHOLE
from synpmx_frames.generate.ranges import Count, Share
from synpmx_frames.generate.reactions import Threshold
from synpmx_frames.generate.sharing import commonest
from synpmx_frames.generate.timeline import Conditions
from synpmx_frames.simulate.course import in_step
from synpmx_frames.table import ragged

DESIGN = ("dose number", "dose step", "steps from the plan", "arm", "planned row")
NUMBER, STEP, DRIFT, ARM, ROW = DESIGN
GIVEN, PAUSED, STOPPED = range(3)
PlannedChange = tuple[int, int, int]  # an arm, a planned row, and the change in steps there
PLANNED = 0.8  # a change that this share of an arm makes at one dose is the protocol's
LARGE_CHANGE = 0.7  # on the log scale: about twofold, as after a loading dose


@dataclass(frozen=True)
class DoseChange:
    """What happens at a dose where the conditions hold."""

    conditions: tuple[Threshold, ...]
    people: Count
    steps: Distribution
    pause: Share = 0.0
    stop: Share = 0.0
    # If set, `steps` says only whether the dose changes, and the new one is drawn from this.
    new_steps: Distribution | None = None


@dataclass(frozen=True)
class DueDoses(ragged.Aligned):
    """One line's doses that were due, by subject and time."""

    subject: np.ndarray
    after: np.ndarray  # the timeline's row before it, or -1
    planned: (
        np.ndarray
    )  # its planned row, numbered through all protocols; -1 if dosing is individual
    step: np.ndarray  # NaN if it was not given


def fit_dose_changes(
    rule: DoseRule, due: DueDoses, conditions: Conditions, person: np.ndarray, floor: int
) -> tuple[tuple[DoseChange, ...], list[PlannedChange]]:
    """The rules for what is not planned, and the changes that are."""
    is_given = ~np.isnan(due.step)
    due = due[ragged.latest(is_given, due.subject) >= 0]
    is_given, arm, who = (
        ~np.isnan(due.step),
        conditions.timeline.arm[due.subject],
        person[due.subject],
    )
    is_first, is_over = ragged.opens(due.subject), ragged.upcoming(is_given, due.subject) < 0
    if is_first.all():
        return (), []
    before = ragged.previous(due.step[ragged.latest(is_given, due.subject)])
    change = np.where(is_first | ~is_given, 0, np.round(due.step - before, 6))

    plan, by_plan = [], np.zeros(len(change))
    if rule.levels and change.any():
        place = ragged.codes_of(arm, due.planned)
        usual, people = commonest(place, place.max() + 1, ragged.codes_of(change), who)
        is_planned = (
            (people >= np.maximum(PLANNED * np.bincount(place, is_given), floor))
            & (change[usual] != 0)
            & (due.planned[usual] >= 0)
        )
        by_plan = (change[usual] * is_planned)[place]
        plan = [
            (int(arm[row]), int(due.planned[row]), int(change[row])) for row in usual[is_planned]
        ]
    change = (change - by_plan) * is_given
    fate = np.where(is_given, GIVEN, np.where(is_over, STOPPED, PAUSED))
    rows = np.flatnonzero(~is_first & ~(is_over & ragged.previous(is_over)))
    outcome = np.where(
        is_given,
        5 + np.sign(change) * (1 + (np.abs(change) > LARGE_CHANGE) * (not rule.levels)),
        fate,
    ).astype(int)
    if len(np.unique(who[rows[outcome[rows] != 5]])) < floor:
        return (), plan

    design = {
        NUMBER: ragged.position_in_run(due.subject) + 1,
        STEP: before,
        DRIFT: ragged.running_sum(change, due.subject) - change,
        ARM: arm,
        ROW: due.planned,
    }
    variables = reactions.readings_of(conditions, due.after, due.subject, design)
    at_decisions = {
        name: variables[name][rows] for name in (*DESIGN, *reactions.reading_names(conditions))
    }
    changes = []
    for path, own in reactions.find_rules(
        outcome[rows], who[rows], at_decisions, DESIGN, reactions.reading_names(conditions)
    ):
        own = rows[own]
        given = own[is_given[own]]
        steps, new_steps = _fit_steps(rule, change[given], due.step[given], who[given], floor)
        rates = stored(np.bincount(fate[own], minlength=3)[1:] / len(own), 2)
        changes.append(
            DoseChange(path, len(np.unique(who[own])), steps, rates[0], rates[1], new_steps)
        )
    return tuple(changes), plan


def _fit_steps(
    rule: DoseRule, change: np.ndarray, step: np.ndarray, who: np.ndarray, floor: int
) -> tuple[Distribution, Distribution | None]:
    """A change is by so much or, as from any loading dose to one maintenance dose, to so much."""
    is_change = change != 0
    if len(np.unique(who[is_change])) < floor:
        return constant(0), None
    most_levels, coverage = (12, 0) if rule.levels else (1, 1)
    if step[is_change].std() >= change[is_change].std():
        return fit_distribution(change, who, floor, most_levels, coverage), None
    new_steps = fit_distribution(
        step[is_change].round(6), who[is_change], floor, most_levels, coverage
    )
    return fit_distribution(is_change * 1.0, who, floor, coverage=0), new_steps


def reacts(changes: Sequence[DoseChange]) -> bool:
    return any(reactions.reads_values(change.conditions, DESIGN) for change in changes)


def draw_steps(
    rule: DoseRule,
    changes: Sequence[DoseChange],
    due: DueDoses,
    can_miss: np.ndarray,
    conditions: Conditions | None,
    arm: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each dose's step, or NaN if it is not given. `due.step` holds the planned ones.

    Without `conditions`, no value is known yet, and the plan is followed.
    """
    n, step = len(due.subject), due.step.clip(*rule.bounds)
    if not changes or not n or (conditions is None and reacts(changes)):
        return step
    design = {
        NUMBER: ragged.position_in_run(due.subject) + 1,
        ARM: arm[due.subject],
        ROW: due.planned,
    }
    variables = (
        reactions.readings_of(conditions, due.after, due.subject, design)
        if conditions is not None
        else design
    )
    # What does not depend on the doses before is worked out once, for every rule and dose.
    applies = np.array(
        [
            reactions.holds(
                [c for c in own.conditions if c.variable not in (STEP, DRIFT)], variables, n
            )
            for own in changes
        ]
    )
    scores, uniform = rng.standard_normal(n), rng.random(n)
    moves = np.array([own.steps.at(scores, WHOLE if rule.levels else None) for own in changes])
    nowhere = np.full(n, np.nan)
    targets = np.array(
        [
            own.new_steps.draw(n, rng, WHOLE if rule.levels else None) if own.new_steps else nowhere
            for own in changes
        ]
    )
    pause, stop = np.array([(own.pause, own.stop) for own in changes]).T
    is_stopped, is_missed = (uniform < share[:, None] for share in (stop, stop + pause))
    # By rule and dose, since the loop below runs once for each dose of the longest record.
    fates = np.where(is_stopped, STOPPED, PAUSED * is_missed).astype(np.int8) * can_miss
    targets[moves == 0] = np.nan
    (least_step, most_step), (least_drift, most_drift) = (_range(changes, v) for v in (STEP, DRIFT))
    drift, fate, by_plan = np.zeros(n), np.zeros(n, int), due.step - ragged.previous(due.step)
    low, high = rule.bounds
    for now in list(in_step(due.subject))[1:]:
        last, drifted = step[now - 1], drift[now - 1]
        matches = (least_step < last) & (last <= most_step)
        matches &= (least_drift < drifted) & (drifted <= most_drift)
        chosen = (applies[:, now] & matches).argmax(axis=0), now
        fate[now] = outcome = np.where(
            (fate[now - 1] == STOPPED) & can_miss[now], STOPPED, fates[chosen]
        )
        planned, target = last + by_plan[now], targets[chosen]
        moved = np.where(np.isnan(target), planned + moves[chosen], target)
        step[now] = new = np.minimum(
            np.maximum(np.where(outcome == GIVEN, moved, planned), low), high
        )
        drift[now] = drifted + new - planned
    return np.where(fate == GIVEN, step, np.nan)


def _range(changes: Sequence[DoseChange], variable: str) -> np.ndarray:
    """Two columns: what the variable must be above, and at most, for each rule to hold."""
    ends = np.array([[-np.inf], [np.inf]]).repeat(len(changes), axis=1)
    for code, change in enumerate(changes):
        for name, is_above, threshold in change.conditions:
            if name == variable:
                side, tighter = (0, max) if is_above else (1, min)
                ends[side, code] = tighter(ends[side, code], threshold)
    return ends[..., None]
