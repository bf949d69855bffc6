"""Draw DV, CENS and LIMIT together for a table whose doses and times are settled."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.generate.cohort import Cohort
from synpmx_frames.generate.sharing import holders
from synpmx_frames.generate.values.places import Places
from synpmx_frames.generate.values.population import Population, first_of_moment
from synpmx_frames.table.events import Events
from synpmx_frames.table.study import Study


@dataclass(frozen=True)
class Conventions:
    """What the source writes in CENS and LIMIT beside a value."""

    uncensored: float  # 0 or missing
    limits: dict[str, list[float]]  # per endpoint, for CENS of -1, 0 and 1


def conventions_of(cohort: Cohort) -> Conventions:
    study, events, who = cohort.study, cohort.study.events, cohort.who

    def usual(name: str | None, rows: np.ndarray, otherwise: float) -> float:
        if not name:
            return otherwise
        values = study.floats(name)[rows]
        levels, counts = np.unique(
            values[holders(who[rows], values) >= cohort.floor], return_counts=True
        )
        return float(levels[counts.argmax()]) if len(levels) else otherwise

    limits = {}
    for name in study.endpoint_types if study.roles.limit else ():
        own = events.is_observation & events.is_endpoint(name)
        limits[name] = [
            usual(study.roles.limit, own & (events.cens == side), np.nan) for side in (-1, 0, 1)
        ]
    return Conventions(
        usual(study.roles.cens, events.is_observation & (events.cens == 0), 0), limits
    )


def holds_a_measurement(cohort: Cohort) -> np.ndarray:
    """Per row: an observation, or a value on another row that is no shared filler such as 0."""
    events = cohort.study.events
    others = np.flatnonzero(~events.is_observation & ~np.isnan(events.dv))
    is_filler = np.zeros(len(events.dv), bool)
    if len(others):
        _, level, counts = np.unique(events.dv[others], return_inverse=True, return_counts=True)
        is_shared = holders(cohort.who[others], level) >= cohort.floor
        is_common = (counts[level] >= 0.1 * len(others)) | (events.cens[others] != 0)
        is_filler[others] = (is_shared & is_common) | (events.dv[others] == 0)
    return ~np.isnan(events.dv) & ~is_filler


def draw_measurements(
    population: Population,
    events: Events,
    places: Places,
    rows: np.ndarray,
    scores: list[np.ndarray],
    blur: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """DV and CENS at `rows`, in time order. A row that is no sample takes the first endpoint."""
    dv, cens = np.full(len(rows), np.nan), np.zeros(len(rows), int)
    endpoint = events.endpoint[rows]
    for position, (name, series) in enumerate(population.endpoints.items()):
        code = events.endpoints.index(name) if name in events.endpoints else -2
        code = 0 if len(population.endpoints) == len(events.endpoints) == 1 else code
        if (own := (endpoint == code) | ((endpoint < 0) & (position == 0))).any():
            dv[own], cens[own] = series.draw(places[rows[own]], scores[position], blur, rng)
    return dv, cens * (endpoint >= 0)


def draw_trajectories(
    population: Population,
    made: Study,
    places: Places,
    scores: list[np.ndarray],
    rng: np.random.Generator,
) -> dict[str, pl.Series]:
    """The covariates that move like measurements; rows at one time share a value."""
    if not population.trajectories:
        return {}
    order = made.events.order
    is_drawn = first_of_moment(made, np.ones(len(order), bool))[order]
    value_of_row = (np.cumsum(is_drawn) - 1)[np.argsort(order)]
    own = zip(population.trajectories.items(), scores[len(population.endpoints) :], strict=True)
    places = places[order[is_drawn]]
    return {
        name: pl.Series(name, series.draw(places, blended, 0, rng)[0][value_of_row])
        for (name, series), blended in own
    }


def measured_columns(
    conventions: Conventions, made: Study, rows: np.ndarray, dv: np.ndarray, cens: np.ndarray
) -> dict[str, np.ndarray]:
    """DV, CENS and LIMIT as the source writes them. A LIMIT on the wrong side of DV is left out."""
    events, roles, unknown = made.events, made.roles, [np.nan] * 3
    limits = [conventions.limits.get(name, unknown) for name in events.endpoints]
    limit = np.array([*limits, unknown])[events.endpoint[rows], cens + 1]
    limit[(cens != 0) & (cens * (dv - limit) <= 0)] = np.nan
    flags = np.where(cens == 0, conventions.uncensored, cens)
    columns = {roles.dv: dv, roles.cens: flags, roles.limit: limit}
    return {name: values for name, values in columns.items() if name}
