"""Dose sizes: protocol levels are kept, and individual ones are made anew for each avatar.

A size is `unit` times the subject's dose covariate, if there is one, times their own dose scale,
if doses are individual.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.errors import RoleError
from synpmx_frames.generate.cohort import Cohort
from synpmx_frames.generate.precision import ROUGH, UNROUNDED, Precision, precision_of, significant
from synpmx_frames.generate.sharing import holders
from synpmx_frames.generate.skeletons.pools import Pool, pool_of
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import numbers
from synpmx_frames.table.study import Study

SAME_RATIO = 0.03
EVIDENT = 0.4  # a covariate is the basis if dividing by it shrinks the doses' spacing this much


@dataclass(frozen=True)
class Amounts:
    size: np.ndarray  # per row: the amount or, where `is_rate`, the rate; 0 for neither
    is_rate: np.ndarray
    unit: np.ndarray
    level: np.ndarray  # a code that is equal where units are alike
    is_sliced: bool  # one infusion is recorded as many that follow each other without a break
    covariate: str | None
    basis: np.ndarray  # per subject: the covariate, or 1
    scale: np.ndarray | None  # per subject, as a log around their stratum's; None for set levels
    units: Pool | None
    precision: Precision

    def redrawn_units(
        self, origin: np.ndarray, avatar: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Units for copies of the `origin` rows. A dose that was held steady stays steady."""
        unit = self.unit[origin]
        if self.units is None or not (rows := np.flatnonzero(unit)).size:
            return unit
        course = ragged.codes_of(avatar[rows], unit[rows])
        old = unit[rows][ragged.is_new(course)]
        unit[rows] = self.units.draw(old, 0, (0.12 * old, 0.12 * old), rng)[course]
        return unit

    def sizes(self, unit: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """`factor` is each row's basis times its dose scale."""
        if self.covariate is None and self.scale is None:
            return unit
        return np.where(unit > 0, self.precision.round(unit * factor).clip(self.precision.step), 0)


def fit_amounts(cohort: Cohort) -> Amounts:
    study, floor = cohort.study, cohort.floor
    events, amt, rate = study.events, study.zero_filled("amt"), study.zero_filled("rate")
    is_sliced = _is_sliced(study)
    is_rate = (rate > 0) & ((amt == 0) | (is_sliced & (events.stop_row < 0)))
    size = np.abs(np.where(is_rate, rate, np.where(events.stop_row >= 0, events.amount, amt)))
    size[events.is_stop] = 0
    size = np.where(np.isfinite(size), size, 0)
    rows = events.in_order(size > 0)
    subject, who = events.subject[rows], cohort.who[rows]

    covariate, basis = _basis(
        study, ragged.lower_median(np.log(size[rows]), subject, events.n_subjects)
    )
    units = _evened(size[rows] / basis[subject]) if covariate else size[rows]
    held = holders(who, UNROUNDED.round(units))
    scale, pool, level = None, None, np.zeros(len(size), int)
    if len(rows) and _are_levels(units, subject, held, floor):
        shared = np.unique(units[held >= floor])
        level[rows] = 1 + (nearest := nearest_of(np.log(units), np.log(shared)))
        units = shared[nearest]
    elif len(rows):
        scale = _dose_scale(np.log(units), subject, cohort.stratum)
        units = UNROUNDED.round(units / np.exp(scale[subject]))
        level[rows] = 1000 + np.rint(np.log(units / np.median(units)) / 0.8)
        changed = ragged.opens(units) | ragged.opens(subject)
        pool = pool_of(units[changed], 0, who[changed], floor)
    unit = np.zeros(len(size))
    unit[rows] = units
    precision = precision_of(size)
    return Amounts(size, is_rate, unit, level, is_sliced, covariate, basis, scale, pool, precision)


def _is_sliced(study: Study) -> bool:
    events = study.events
    rows = events.in_order(events.duration > 0)
    if len(rows) < 2:
        return False
    duration = events.duration[rows[:-1]]
    runs_on = np.abs(np.diff(events.time[rows]) - duration) < 0.02 * duration
    return bool(runs_on.mean() > 0.5)


def _basis(study: Study, usual: np.ndarray) -> tuple[str | None, np.ndarray]:
    """The covariate that doses are proportional to, declared or evident, and its values."""
    roles, is_dosed = study.roles, ~np.isnan(usual)

    def spacing(logs: np.ndarray) -> float:
        lag, logs = max(2, len(logs) // 8), np.sort(logs)
        return float(np.median(logs[lag:] - logs[:-lag]))

    def values_of(name: str) -> np.ndarray | None:
        values = numbers(study.baseline[name]).to_numpy()
        usable = (values > 0) & np.isfinite(values)
        return np.where(usable, values, np.median(values[usable])) if usable.mean() > 0.5 else None

    if roles.dose_covariate:
        if (values := values_of(roles.dose_covariate)) is None:
            raise RoleError(
                f"Column {roles.dose_covariate!r} (dose_covariate) must hold positive numbers, "
                "such as body weight. Correct it, or declare dose_covariate=None."
            )
        return roles.dose_covariate, values
    best: tuple[str | None, np.ndarray] = None, np.ones(len(usual))
    if is_dosed.sum() >= 6 and (tightest := EVIDENT * spacing(usual[is_dosed])):
        for name in (*roles.covariates, *roles.time_varying):
            if study.is_categorical(name) or (values := values_of(name)) is None:
                continue
            if (found := spacing((usual - np.log(values))[is_dosed])) < tightest:
                best, tightest = (name, values), found
    return best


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


def _are_levels(units: np.ndarray, subject: np.ndarray, held: np.ndarray, floor: int) -> bool:
    n_dosed = len(np.unique(subject))
    is_shared = held >= max(floor, min(3, n_dosed // 4))
    return bool(
        is_shared.mean() >= 0.8 and len(np.unique(units[is_shared])) <= 4 + 2 * n_dosed**0.5
    )


def _dose_scale(logs: np.ndarray, subject: np.ndarray, stratum: np.ndarray) -> np.ndarray:
    """How much more than others in their stratum each subject takes, loading doses allowed for."""
    place = ragged.codes_of(stratum[subject], ragged.position_in_run(subject) == 0)
    usual = np.log(ROUGH.round(np.exp(ragged.lower_median(logs, place, place.max() + 1))))
    return ragged.lower_median(logs - usual[place], subject, len(stratum))
