"""How much is given: each line of dosing has its own rule, flat or by a covariate.

    amount = unit · covariate

Units are set levels, such as 100 and 200 mg or 3 mg/kg, or else each subject's own.
"""

from dataclasses import dataclass

import numpy as np

from synpmx_frames.errors import RoleError
from synpmx_frames.generate.covariates import MAX_CODES
from synpmx_frames.generate.disclosure.few import with_bounds
from synpmx_frames.generate.precision import UNROUNDED, Precision, precision_of, significant, stored
from synpmx_frames.generate.protocol.records import Records
from synpmx_frames.generate.ranges import Positive
from synpmx_frames.generate.sharing import MIN_PEOPLE, holders
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

SAME_RATIO = 0.03  # amounts per kilogram this close differ only by rounding
EVIDENT = 0.4  # a covariate is the basis if dividing by it shrinks the doses' spacing this much
MAX_LEVELS = 30
PLACEBO = -1  # the first step of an arm that gets none of the drug


@dataclass(frozen=True)
class DoseRule:
    """A dose's *step* is its position among the `levels` or, without levels, its log unit."""

    route: int
    precision: Precision
    levels: tuple[Positive, ...] = ()
    bounds: tuple[float, float] = (0.0, 0.0)  # of the step
    covariate: str | None = None
    usual_covariate: Positive = 1.0  # for a subject who lacks it
    follows_covariate: bool = False  # as it changes; otherwise its first value counts
    is_rate: bool = False  # the rule gives the rate, and the amount follows from the duration

    @property
    def middle_step(self) -> float:
        return sum(self.bounds) // 2 if self.levels else sum(self.bounds) / 2

    def first_dose(self, step: np.ndarray) -> np.ndarray:
        """What stands for a first dose among the covariates: its level's position, or its unit."""
        return step if self.levels else np.exp(step)

    def step_of(self, first_dose: np.ndarray) -> np.ndarray:
        return np.rint(first_dose) if self.levels else np.log(first_dose.clip(1e-300))

    def sizes(self, step: np.ndarray, covariate: np.ndarray) -> np.ndarray:
        unit = np.array(self.levels)[step.astype(int)] if self.levels else np.exp(step)
        if self.levels and not self.covariate:
            return unit
        size = unit * np.where(covariate > 0, covariate, self.usual_covariate)
        return self.precision.positive(size)


def fit_amounts(
    study: Study, records: Records, routes: np.ndarray, floor: int
) -> tuple[list[DoseRule], np.ndarray]:
    """A rule for each line, and each record's step; NaN where it gives no drug."""
    events, rate = study.events, study.zero_filled("rate")[records.row]
    duration, amount = events.duration[records.row], np.nan_to_num(events.amount[records.row])
    is_slice = (
        np.abs(ragged.gaps(records.time, records.run)[1] - duration) < 0.02 * duration
    ) & np.roll(duration > 0, -1)
    rules, steps = [], np.full(len(amount), np.nan)
    for own in ragged.members(records.line, records.line.max(initial=-1) + 1):
        route, is_rate = (
            int(routes[own[0]]),
            bool(((rate[own] > 0) & (is_slice[own] | (amount[own] == 0))).mean() > 0.5),
        )
        # A classic infusion states its rate, which is what was set if it varies less than amounts.
        if (events.stop_row[records.row[own]] >= 0).all() and (amount * duration)[own].all():
            rate[own] = UNROUNDED.round(amount[own] / duration[own])
            is_rate = bool(1e-9 < np.log(rate[own]).std() < np.log(amount[own]).std() - 1e-9)
        size = (rate if is_rate else amount)[own]
        own, size = own[size > 0], size[size > 0]
        who = records.who[own]
        if len(np.unique(who)) < max(floor, 2):  # no planned row will give it
            rules.append(DoseRule(route, Precision(0, 1.0), (1.0,)))
            continue
        covariate, follows, basis = _basis(study, records[own], size)
        units = _evened(size / basis) if covariate else UNROUNDED.round(size)
        is_shared = holders(who, units) >= max(floor, min(MIN_PEOPLE, len(np.unique(who)) // 4))
        levels = np.unique(units[is_shared])
        if is_shared.mean() >= 0.8 and len(levels) <= min(
            4 + 2 * len(np.unique(who)) ** 0.5, MAX_LEVELS
        ):
            steps[own], bounds = nearest_of(np.log(units), np.log(levels)), (0.0, len(levels) - 1.0)
        else:
            units, limits = with_bounds(size / basis, who)
            low, high = np.log(limits).round(2).tolist()
            steps[own], levels, bounds = np.log(units), levels[:0], (low, high)
        usual = stored(np.mean(with_bounds(basis, who)[0], keepdims=True), 2)[0]
        rules.append(
            DoseRule(
                route,
                precision_of(size),
                tuple(levels.tolist()),
                bounds,
                covariate,
                usual,
                follows,
                is_rate,
            )
        )
    return rules, steps


def _basis(study: Study, doses: Records, size: np.ndarray) -> tuple[str | None, bool, np.ndarray]:
    """The covariate that doses are proportional to, whether as it changes, and its values."""
    roles, subject = study.roles, ragged.codes_of(doses.subject)
    n = subject.max() + 1

    def spacing(basis: np.ndarray) -> float:
        logs = np.sort(ragged.lower_median(np.log(size / basis), subject, n))
        lag = max(2, n // 8)
        return float(np.median(logs[lag:] - logs[:-lag]))

    def filled(values: np.ndarray) -> np.ndarray | None:
        usable = (values > 0) & np.isfinite(values)
        return np.where(usable, values, np.median(values[usable])) if usable.mean() > 0.5 else None

    def first_values(name: str) -> np.ndarray | None:
        values, events = study.floats(name), study.events
        return filled(
            ragged.pick(
                values, ragged.first_rows(~np.isnan(values), events.subject, events.n_subjects)
            )[doses.subject]
        )

    name, basis = roles.dose_covariate, np.ones(len(size))
    if name:
        if (values := first_values(name)) is None:
            raise RoleError(
                f"Column {name!r} (dose_covariate) must hold positive numbers, such as body "
                "weight. Correct it, or declare dose_covariate=None."
            )
        # A second drug may be given flat.
        if n >= 6 and spacing(basis) < EVIDENT * spacing(values):
            return None, False, basis
        basis = values
    elif n >= 6 and (tightest := EVIDENT * spacing(basis)):
        for other in (*roles.covariates, *roles.time_varying, *roles.keep):
            if (
                not study.is_categorical(other)
                and (values := first_values(other)) is not None
                and len(np.unique(values)) > MAX_CODES  # with fewer, it only names the dose groups
                and (found := spacing(values)) < tightest
            ):
                name, basis, tightest = other, values, found
    if name and (current := filled(study.floats(name)[doses.row])) is not None:
        changes = [
            np.abs(np.diff(np.log(size / own))[~ragged.opens(subject)[1:]]).sum()
            for own in (current, basis)
        ]
        if changes[0] < changes[1]:
            return name, True, current
    return name, False, basis


def _evened(ratios: np.ndarray) -> np.ndarray:
    """Ratios that differ only because the amounts were rounded become one ratio."""
    if not len(ratios):
        return ratios
    order = np.argsort(ratios)
    logs = np.log(ratios[order])
    starts = np.flatnonzero(np.diff(logs, prepend=-np.inf) > SAME_RATIO)
    sizes = np.diff(starts, append=len(logs))
    is_tight = logs[starts + sizes * 9 // 10] - logs[starts + sizes // 10] < 3 * SAME_RATIO
    centre = significant(3).round(ratios[order][starts + sizes // 2])
    evened = np.empty(len(ratios))
    evened[order] = np.where(is_tight.repeat(sizes), centre.repeat(sizes), ratios[order])
    return evened
