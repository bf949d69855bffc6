"""Everything about a cohort's values: covariates, endpoints and how they go together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.generate.cohort import MIN_PEOPLE, Cohort
from synpmx_frames.generate.sharing import holders
from synpmx_frames.generate.skeletons.amounts import Amounts
from synpmx_frames.generate.values.blend import Copula, fit_copula
from synpmx_frames.generate.values.changes import is_trajectory
from synpmx_frames.generate.values.columns import Column, Scored
from synpmx_frames.generate.values.places import Places, decay_rates, exposure_at
from synpmx_frames.generate.values.restraint import Restraint
from synpmx_frames.generate.values.scoring import score_columns
from synpmx_frames.generate.values.series import Series, fit_series
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import numbers
from synpmx_frames.table.study import Study

DOSE_SCALE = "(dose scale)"  # drawn with the covariates
MAX_ARMS = 12
MAX_SETTINGS = 5


@dataclass(frozen=True)
class Design:
    """What a table's skeleton fixes before any value is drawn."""

    arm: np.ndarray  # per subject
    setting: np.ndarray  # per row


@dataclass(frozen=True)
class Population:
    columns: list[Column]
    endpoints: dict[str, Series]
    trajectories: dict[str, Series]  # covariates that move like measurements
    rates: np.ndarray
    n_arms: int
    given_moments: np.ndarray  # the centre of each regimen feature, and its scale or infinity
    copula: Copula

    def given(self, study: Study, arm: np.ndarray) -> np.ndarray:
        centre, scale = self.given_moments
        return ((_regimens(study, arm, self.n_arms) - centre) / scale).clip(-5, 5)

    def split(self, scores: np.ndarray) -> list[np.ndarray]:
        """The scores of the columns, then of each endpoint and each trajectory."""
        series = [*self.endpoints.values(), *self.trajectories.values()]
        widths = [len(self.columns), *(one.variation.n_blended for one in series)]
        return np.split(scores, np.cumsum(widths)[:-1], axis=1)


@dataclass(frozen=True)
class Fit:
    population: Population
    design: Design
    scored: Scored
    given: np.ndarray  # per source subject, as are `scores`
    scores: np.ndarray


def fit_population(
    cohort: Cohort, amounts: Amounts, restraint: Restraint, rng: np.random.Generator
) -> Fit:
    study, floor, person = cohort.study, cohort.floor, cohort.person
    design, rates = _design(cohort, amounts), decay_rates(study.events)
    may_move = (name for name in cohort.drawn if name in cohort.varying)
    moving = [
        name for name in may_move if name != amounts.covariate and is_trajectory(cohort, name)
    ]
    columns = [study.baseline[name] for name in cohort.drawn if name not in moving]
    if amounts.scale is not None:
        columns.append(pl.Series(DOSE_SCALE, amounts.scale))
    categorical = list(filter(study.is_categorical, cohort.drawn))
    scored = score_columns(pl.DataFrame(columns), categorical, design.arm, person, floor)

    places = places_of(study, design, rates, amounts.basis)
    events, scores = study.events, [scored.scores]

    def series_of(
        is_own: np.ndarray, values: np.ndarray, cens: np.ndarray, is_discrete: bool
    ) -> Series:
        rows = events.in_order(is_own)
        series, own_scores = fit_series(
            places[rows], values[rows], cens[rows], is_discrete, person, restraint, rng
        )
        scores.append(own_scores)
        return series

    endpoints, trajectories = {}, {}
    for name, kind in study.endpoint_types.items():
        is_own = events.is_observation & events.is_endpoint(name)
        endpoints[name] = series_of(is_own, events.dv, events.cens, bool(kind.levels))
    for name in moving:
        values = study.floats(name)
        is_own = first_of_moment(study, np.isfinite(values))
        trajectories[name] = series_of(is_own, values, np.zeros_like(events.cens), False)

    n_arms = int(design.arm.max()) + 1
    regimens = _regimens(study, design.arm, n_arms)
    centre, scale = regimens.mean(axis=0), regimens.std(axis=0)
    scale[scale < 1e-9] = np.inf
    if amounts.scale is not None or amounts.covariate:
        scale[-1] = np.inf  # the dose follows from the drawn scores, so it cannot condition them
    given = ((regimens - centre) / scale).clip(-5, 5)
    all_scores = np.hstack(scores)
    population = Population(
        columns=scored.columns,
        endpoints=endpoints,
        trajectories=trajectories,
        rates=rates,
        n_arms=n_arms,
        given_moments=np.array([centre, scale]),
        copula=fit_copula(given, all_scores),
    )
    return Fit(population, design, scored, given, all_scores)


def dose_factors(
    baseline: dict[str, pl.Series], covariate: str | None, usual: float, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """Per subject, their dose covariate (`usual` if they lack it) and their own dose scale."""
    basis, scale = (
        numbers(baseline[name]).fill_null(0).to_numpy() if name in baseline else np.zeros(n)
        for name in (covariate or "", DOSE_SCALE)
    )
    return np.where(basis > 0, basis, usual), np.exp(scale)


def places_of(study: Study, design: Design, rates: np.ndarray, basis: np.ndarray) -> Places:
    events = study.events
    # Without an SS column, an interval that no repeats follow stands for steady state.
    is_steady = study.zero_filled("ss") > 0 if study.roles.ss else events.repeats == 0
    is_steady = is_steady & (events.interval > 0)
    tad, exposure = exposure_at(events, rates, basis, is_steady)
    # Some tables leave doses out, and say only how long ago they were.
    stated = study.zero_filled("tad")
    tad = np.where(np.isnan(events.tad) & (stated > 0), stated, tad)
    arm = design.arm[events.subject]
    return Places(events.subject, events.clock, tad, exposure, arm, design.setting)


def first_of_moment(study: Study, is_candidate: np.ndarray) -> np.ndarray:
    events = study.events
    rows = events.in_order(is_candidate)
    is_first = np.zeros(len(is_candidate), bool)
    is_first[rows[ragged.opens(events.key[rows])]] = True
    return is_first


def _design(cohort: Cohort, amounts: Amounts) -> Design:
    study, events = cohort.study, cohort.study.events
    first_dose = ragged.first_rows(events.is_dose, events.subject, events.n_subjects)
    level = ragged.pick(amounts.level, first_dose, 0) * (amounts.scale is None)
    arm = ragged.codes_of(cohort.stratum, cohort.route, level * (not study.roles.strata))
    arm = _commonest(arm, cohort.person, MAX_ARMS)
    labels = (study.data[name] for name in cohort.carried if name in cohort.varying)
    setting = ragged.codes_of(cohort.row_route, events.period, *labels)
    # A setting matters to the curve only where it holds values, and after a dose.
    is_telling = events.is_observation & ((cohort.row_route >= 0) | bool(study.roles.tad))
    ranked = np.full(setting.max() + 1, -1)
    ranked[setting[is_telling]] = _commonest(
        setting[is_telling], cohort.who[is_telling], MAX_SETTINGS
    )
    return Design(arm, ranked[setting])


def _commonest(codes: np.ndarray, person: np.ndarray, most: int) -> np.ndarray:
    """The codes renumbered by how many people hold them; -1 beyond `most`, or if few do."""
    held = np.zeros(codes.max(initial=0) + 1, int)
    held[codes] = holders(person, codes)
    rank = np.argsort(np.argsort(-held, kind="stable"))
    return np.where((rank < most) & (held >= MIN_PEOPLE), rank, -1)[codes]


def _regimens(study: Study, arm: np.ndarray, n_arms: int) -> np.ndarray:
    """Per subject: arm, number of doses, length of dosing, follow-up and, last, usual dose."""
    events, n = study.events, study.events.n_subjects
    dosed = events.is_dose & (events.amount > 0)
    n_doses = np.bincount(events.subject[dosed], events.repeats[dosed] + 1, n)
    follow_up = ragged.group_max(events.time, events.subject, n)
    follow_up -= ragged.group_min(events.time, events.subject, n)
    dose = ragged.group_mean(np.log(events.amount[dosed]), events.subject[dosed], n)
    dose = np.nan_to_num(dose, nan=np.nanmin(dose) if dosed.any() else 0)
    ends = events.clock + events.repeats * events.interval + events.duration
    dosing = ragged.group_max(ends[dosed], events.subject[dosed], n, 0).clip(0)
    # Rounded, so that scatter around one planned length does not count as a difference.
    lengths = [np.round(np.log1p(a) / 0.15) for a in (n_doses, dosing, follow_up)]
    return np.column_stack([arm[:, None] == np.arange(n_arms), *lengths, dose])
