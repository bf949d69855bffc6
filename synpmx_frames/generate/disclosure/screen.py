"""Before the fit: whoever and whatever has too few others to hide among is left out."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError, listing
from synpmx_frames.generate.disclosure.extremes import drawn_in
from synpmx_frames.generate.kinetics import routes
from synpmx_frames.generate.precision import ROUGH, is_tiny
from synpmx_frames.generate.sharing import MIN_PEOPLE, fingerprints, holders
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

MAX_OFF_GRID = 0.2  # with more of its rows held by few, a nominal time is not a grid
EXTREME_DOSE = 2.0  # times the limit that the next people set
SAME_INTERVAL = 1.3  # fold: a rare II this near a shared one is taken for it


@dataclass(frozen=True)
class Cohort:
    """The part of a study that a generator may use."""

    study: Study
    subjects: np.ndarray  # each one's position in the study as it was given
    left_out: dict[str, int]
    endpoints_left_out: int


def screen(source: Study, floor: int) -> Cohort:
    """Leave out small strata, routes and endpoints, and rare ways of dosing.

    One reason is dealt with at a time, since leaving some out can make others rare.
    """
    study, rows, left_out = (
        _without_infinities(_without_tiny_values(source)),
        np.arange(source.data.height),
        Counter[str](),
    )
    while True:
        person, events = study.people, study.events
        if (n_people := int(person.max(initial=-1)) + 1) < max(floor, MIN_PEOPLE):
            raise GenerationError(_too_few(n_people, max(floor, MIN_PEOPLE), left_out, study))
        is_odd = _rare_codes(study, person[events.subject], floor)
        bears_on_others = events.is_dose | events.is_reset | events.is_stop
        subjects = {
            "subjects in a small stratum": holders(person, strata_of(study)) < floor,
            "subjects on a rare route": holders(person, route_sets(study)) < max(floor, MIN_PEOPLE),
            "subjects dosed in a rare way": np.bincount(events.subject, is_odd & bears_on_others)
            > 0,
            "subjects with an extreme dose": _has_extreme_dose(study),
        }
        rare = _rare_rows(study, person[events.subject], floor) | {"rows with a rare code": is_odd}
        reasons = {reason: is_out for reason, is_out in (subjects | rare).items() if is_out.any()}
        if not reasons:
            break
        reason, is_out = next(iter(reasons.items()))
        left_out[reason] += int(is_out.sum())
        is_out = is_out[events.subject] if reason in subjects else is_out
        study, rows = replace(study, data=study.data.filter(~is_out)), rows[~is_out]
    if study.roles.ii:
        intervals = _shared_intervals(study, person[events.subject], floor)
        if (is_moved := intervals != events.interval).any():
            intervals = np.where(is_moved, intervals, study.values("ii"))
            study = study.with_columns([pl.Series(study.roles.ii, intervals, nan_to_null=True)])
    lost = len(source.endpoint_types) - len(study.endpoint_types) if left_out else 0
    return Cohort(study, source.events.subject[rows[events.first_rows]], dict(left_out), lost)


def strata_of(study: Study) -> np.ndarray:
    """Per subject, a code for their joint stratum."""
    first = study.events.first_rows
    columns = (study.data[name][first] for name in study.roles.strata)
    return ragged.codes_of(np.zeros(len(first)), *columns)


def route_sets(study: Study) -> np.ndarray:
    """Per subject, a code for the set of routes that they are dosed by."""
    events, route = study.events, routes(study)
    doses = np.flatnonzero(events.is_dose)
    doses = doses[ragged.first_of_each(events.subject[doses], route[doses])]
    return ragged.codes_of(fingerprints(events.subject[doses], events.n_subjects, route[doses] + 1))


def _has_extreme_dose(study: Study) -> np.ndarray:
    """Per subject: whether their dosing is far from anyone else's by that route.

    That is a dose far larger or an infusion far longer, or having only far smaller doses.
    """
    events, route = study.events, routes(study)
    is_extreme, dosed = np.zeros(events.n_subjects, bool), np.flatnonzero(events.amount > 0)
    for own in ragged.members(route[dosed], route.max(initial=-1) + 1):
        amount, duration, subject = (
            values[dosed[own]] for values in (events.amount, events.duration, events.subject)
        )
        largest = ragged.group_max(amount, subject, events.n_subjects)[subject]
        for size in (amount, 1 / largest, np.nan_to_num(duration, posinf=0)):
            limit = EXTREME_DOSE * drawn_in(size, study.people[subject])
            is_extreme[subject[size > limit]] = True
    return is_extreme


def _without_tiny_values(study: Study) -> Study:
    if not (tiny := is_tiny(study.events.dv)).any():
        return study
    values = np.where(tiny, 0, study.events.dv)
    return study.with_columns([pl.Series(study.roles.dv, values, nan_to_null=True)])


def _without_infinities(study: Study) -> Study:
    """An infinite covariate counts as missing."""
    roles = study.roles
    columns = (study.data[name] for name in {*roles.covariates, *roles.time_varying, *roles.keep})
    floats = (column for column in columns if column.dtype.is_float())
    return study.with_columns(
        [c.set(c.is_infinite(), None) for c in floats if np.isinf(c.to_numpy()).any()]
    )


def _too_few(n_people: int, needed: int, left_out: Counter[str], study: Study) -> str:
    if not left_out:
        return (
            f"Column {study.roles.id!r} has {n_people} subject(s), and a model needs at least "
            f"{needed}. Pool more subjects, or simulate from a public model with spx.prior()."
        )
    reasons = listing(f"{count} {reason}" for reason, count in left_out.items())
    return (
        f"Too few subjects are left to hide among after leaving out {reasons}. Declare coarser "
        "strata, pool more subjects, or simulate from a public model with spx.prior()."
    )


def _rare_rows(study: Study, who: np.ndarray, floor: int) -> dict[str, np.ndarray]:
    events, roles = study.events, study.roles
    observed = events.is_observation
    measured = np.zeros(len(events.endpoints) + 1, int)
    measured[events.endpoint[observed]] = holders(who[observed], events.endpoint[observed])
    needed = max(floor, MIN_PEOPLE)
    is_rare = (measured > 0) & (measured < needed)
    rare = {"rows of a rarely measured endpoint": is_rare[events.endpoint]}
    if len(events.endpoints) > 1:
        rare["rows of a rarely measured endpoint"] |= holders(who, events.endpoint) < floor
    if roles.occasion and events.period.any():
        is_rare = holders(who, ragged.codes_of(study.data[roles.occasion])) < floor
        rare["rows of a rare occasion"] = is_rare & (events.period > 0) & (is_rare.mean() < 0.2)
    if roles.nominal_time and roles.nominal_time != roles.time:
        is_rare = holders(who, ragged.codes_of(study.data[roles.nominal_time])) < floor
        rare["rows at a rare nominal time"] = is_rare & (is_rare.mean() <= MAX_OFF_GRID)
    return rare


def _rare_codes(study: Study, who: np.ndarray, floor: int) -> np.ndarray:
    """Per row: whether few people have its EVID, its MDV beyond 1, or its way of dosing."""
    events = study.events
    evid, mdv, ss, rate = (study.values(role, 0) for role in ("evid", "mdv", "ss", "rate"))
    is_rare = np.isnan(_shared_intervals(study, who, floor))
    for code, counts in (
        (evid, evid > 1),
        (mdv, mdv > 1),
        (ss, events.is_dose & (ss > 0)),
        (rate, events.is_dose & (rate < 0)),
    ):
        is_rare[counts] |= holders(who[counts], code[counts]) < floor
    return is_rare


def _shared_intervals(study: Study, who: np.ndarray, floor: int) -> np.ndarray:
    """Per row, II with each dose's moved to the nearest that is shared; NaN if none is near."""
    intervals = study.events.interval.copy()
    if not (rows := np.flatnonzero(study.events.is_dose & (intervals > 0))).size:
        return intervals
    own = intervals[rows]
    if not len(shared := np.unique(own[holders(who[rows], own) >= floor])):
        shared = ROUGH.round(np.median(own, keepdims=True))
    nearest = shared[nearest_of(np.log(own), np.log(shared))]
    is_near = np.abs(np.log(own / nearest)) < np.log(SAME_INTERVAL)
    is_near &= holders(who[rows], nearest, is_near) >= floor
    intervals[rows] = np.where(is_near, nearest, np.nan)
    return intervals
