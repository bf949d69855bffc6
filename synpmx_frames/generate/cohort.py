"""The part of a study that a generator may use: whoever and whatever has others to hide among."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError, listing
from synpmx_frames.generate import copied
from synpmx_frames.generate.sharing import fingerprints, holders
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

MIN_PEOPLE = 3  # an anchor and two donors
MAX_OFF_GRID = 0.2  # with more of its rows held by few, a nominal time is not a grid


@dataclass(frozen=True)
class Cohort:
    study: Study
    floor: int
    person: np.ndarray  # per subject, as are `stratum` and `route`
    stratum: np.ndarray
    route: np.ndarray
    row_route: np.ndarray  # of the latest dose, per row; -1 before the first
    carried: list[str]  # columns that are part of the design, and go with the skeleton's rows
    varying: list[str]  # columns that change within a subject
    left_out: dict[str, int]

    @cached_property
    def who(self) -> np.ndarray:
        """The person behind each row."""
        return self.person[self.study.events.subject]

    @property
    def drawn(self) -> list[str]:
        """The covariates that are generated, and not carried."""
        roles = self.study.roles
        names = dict.fromkeys(roles.covariates + roles.time_varying)
        return [name for name in names if name not in self.carried]


def screen(study: Study, floor: int, min_stratum: int) -> Cohort:
    """Leave out small routes, strata and endpoints, and mask the labels that few people hold."""
    study, left_out = _without_the_rare(_without_infinities(study), floor, min_stratum)
    events, person, stratum = study.events, study.people, _strata(study)
    route, dose_route = _routes(study)
    row_route = ragged.pick(dose_route[events.doses.row], events.last_dose, -1)
    roles, who = study.roles, person[events.subject]
    described = [*roles.covariates, *roles.time_varying, *roles.strata, *roles.keep]
    changing = {name: _share_changing(study, name) for name in described}
    # A category that changes in most subjects, such as fed or fasted, is part of the design.
    designed = [n for n in described if changing[n] > 0.5 and _is_label(study, n, who, floor)]
    carried = list(dict.fromkeys([*roles.strata, *roles.keep, *designed]))
    names = dict.fromkeys([roles.cmt, roles.adm, roles.occasion, *roles.dvid, *carried])
    labels = [copied.masked_label(study, name, who, floor) for name in names if name]
    study = study.with_columns([column for column in labels if column is not None])
    study = study.with_columns(copied.masked_fillers(study, who, floor))
    fixed = [name for name in roles.keep if not changing[name]]
    study = study.with_columns(copied.masked_combinations(study, fixed, stratum, person, floor))
    if roles.ii:
        intervals = copied.shared_intervals(study, who, floor)
        if (is_moved := intervals != study.events.interval).any():
            intervals = np.where(is_moved, intervals, study.values("ii"))
            study = study.with_columns([pl.Series(roles.ii, intervals, nan_to_null=True)])
    varying = [name for name, share in changing.items() if share]
    return Cohort(study, floor, person, stratum, route, row_route, carried, varying, dict(left_out))


def _without_the_rare(study: Study, floor: int, min_stratum: int) -> tuple[Study, Counter[str]]:
    """One reason at a time, since leaving some out can make others rare."""
    left_out: Counter[str] = Counter()
    while True:
        person, events = study.people, study.events
        if (n_people := int(person.max(initial=-1)) + 1) < max(floor, MIN_PEOPLE):
            raise GenerationError(_too_few(n_people, max(floor, MIN_PEOPLE), left_out, study))
        is_odd = copied.rare_codes(study, person[events.subject], floor)
        bears_on_others = events.is_dose | events.is_reset | events.is_stop
        doses_oddly = np.bincount(events.subject, is_odd & bears_on_others) > 0
        subjects = {
            "subjects in a small stratum": holders(person, _strata(study)) < min_stratum,
            "subjects on a rare route": holders(person, _routes(study)[0]) < max(floor, MIN_PEOPLE),
            "subjects dosed in a rare way": doses_oddly,
        }
        rows = _rare_rows(study, person[events.subject], floor) | {"rows with a rare code": is_odd}
        reasons = {reason: is_out for reason, is_out in (subjects | rows).items() if is_out.any()}
        if not reasons:
            return study, left_out
        reason, is_out = next(iter(reasons.items()))
        left_out[reason] += int(is_out.sum())
        is_out = is_out[events.subject] if reason in subjects else is_out
        study = replace(study, data=study.data.filter(~is_out))


def _strata(study: Study) -> np.ndarray:
    first = study.events.first_rows
    columns = (study.data[name].gather(first) for name in study.roles.strata)
    return ragged.codes_of(np.zeros(len(first)), *columns)


def _without_infinities(study: Study) -> Study:
    """An infinite covariate counts as missing."""
    columns = (study.data[name] for name in {*study.roles.covariates, *study.roles.time_varying})
    floats = (column for column in columns if column.dtype.is_float())
    return study.with_columns(
        [c.set(c.is_infinite(), None) for c in floats if c.is_infinite().any()]
    )


def _too_few(n_people: int, needed: int, left_out: Counter[str], study: Study) -> str:
    if not left_out:
        return (
            f"Column {study.roles.id!r} has {n_people} subject(s), and blending needs at least "
            f"{needed}. Pool more subjects, or simulate from a public model with spx.prior()."
        )
    reasons = listing(f"{count} {reason}" for reason, count in left_out.items())
    return (
        f"Too few subjects are left to hide among after leaving out {reasons}. Declare coarser "
        "strata, pool more subjects, or simulate from a public model with spx.prior()."
    )


def _routes(study: Study) -> tuple[np.ndarray, np.ndarray]:
    """Per subject, a code for all their doses' routes; per row, its compartment and if infused."""
    events, roles = study.events, study.roles
    is_infused = events.duration > 0
    is_infused |= np.abs(study.values("rate", 0)) > 0
    columns = (study.data[name] for name in (roles.cmt, roles.adm) if name)
    code = ragged.codes_of(is_infused, *columns)
    doses = np.flatnonzero(events.is_dose)
    doses = doses[ragged.first_of_each(events.subject[doses], code[doses])]
    route = ragged.codes_of(fingerprints(events.subject[doses], events.n_subjects, code[doses]))
    return route, code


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


def _share_changing(study: Study, name: str) -> float:
    column = study.data[name]
    subject, known = study.events.subject[column.is_not_null().to_numpy()], column.drop_nulls()
    changes = (known[1:] != known[:-1]).to_numpy() & (subject[1:] == subject[:-1])
    return len(np.unique(subject[1:][changes])) / study.events.n_subjects


def _is_label(study: Study, name: str, who: np.ndarray, floor: int) -> bool:
    column = study.data[name]
    has_levels = study.is_categorical(name) or column.n_unique() <= 6
    return has_levels and bool(copied.is_rare_in(column, who, floor).mean() <= 0.5)
