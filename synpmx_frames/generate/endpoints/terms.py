"""The terms that an endpoint's typical value may have. Evidence chooses among them."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from synpmx_frames.generate.precision import stored
from synpmx_frames.generate.regression import (
    Product,
    Ramp,
    Variables,
    at_rows,
    knots_of,
    ramps_over,
)
from synpmx_frames.generate.sharing import MIN_PEOPLE, people_in
from synpmx_frames.generate.timeline import AFTER_DOSE, DOSE_ROW, DOSED, LOG_DOSE, TIME, Conditions
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import labels

KNOTS, RUN_IN_KNOTS = 12, 6
HALF_LIVES = 4  # spanning a study's time scales; mixed, they can mimic most kinetics
MAX_PERIODS = 6  # more occasions than a crossover has are better told by time
MAX_ROUTES = 3
MAX_LEVELS = 8  # of the arm, and of each label


def candidate_terms(
    conditions: Conditions,
    rows: np.ndarray,
    who: np.ndarray,
    others: Sequence[str],
    *,
    with_exposure: bool,
) -> list[Product]:
    """`others` are the series that this one may depend on."""
    variables, line = at_rows(conditions, rows), conditions.timeline

    def ramps(name: str, count: int, steps: bool = False) -> list[Ramp]:
        return over(variables, name, who, count, steps)

    time, tad = ramps(TIME, KNOTS, True), ramps(AFTER_DOSE, KNOTS, True)
    is_dosed, is_before = variables[DOSED], variables[TIME] < 0
    # A profile on a baseline day has no time after dose to give it knots of its own.
    if len(np.unique(variables[TIME][is_before])) > RUN_IN_KNOTS and is_before.mean() > 1 / KNOTS:
        before = knots_of(variables[TIME][is_before], who[is_before], RUN_IN_KNOTS)
        time += ramps_over(TIME, before)
    if (
        is_dosed.any()
        and np.allclose(variables[AFTER_DOSE][is_dosed], variables[TIME][is_dosed])
        and is_dosed.all()
    ):
        tad = []
    coarse_time, coarse_tad = ramps(TIME, 5), ramps(AFTER_DOSE, 5) * bool(tad)
    dose = [Ramp(DOSED), *ramps(LOG_DOSE, 2)] * bool(is_dosed.any())
    periods = _levels("period", line.stage[rows], who) if line.stage.max() < MAX_PERIODS else []
    settings = periods + _levels(
        "route", ragged.pick(line.doses.route, line.last_dose[rows], -1), who
    )
    for column in line.labels:
        text = labels(column.gather(rows))
        codes = ragged.codes_of(text)
        names = text.gather(ragged.first_of_each(codes)).to_list()
        settings += _levels(f"label {column.name}", codes, who, names)
    arms = _levels("arm", line.arm[line.subject[rows]], who)
    single = [Ramp(DOSE_ROW), *time, *tad, *dose, *settings, *arms]
    pairs = [
        *product(settings, coarse_tad or coarse_time),
        *product(dose + arms, coarse_time),
        *product(dose[1:], coarse_tad),
    ]
    pairs += [*product(coarse_time[:2], coarse_tad), *product(arms, periods)]
    for name in _exposures(conditions, rows) if with_exposure else ():
        single += [*ramps(f"log {name}", 4), *ramps(name, 2)]
    for series in others:
        single += [*ramps(f"log latest {series}", 3), *ramps(f"latest {series}", 2)]
    return [(), *((ramp,) for ramp in single), *pairs]


def over(
    variables: Variables, name: str, who: np.ndarray, count: int, steps: bool = False
) -> list[Ramp]:
    """Ramps between up to `count` knots of a variable."""
    values = variables[name]
    is_known = np.isfinite(values)
    return ramps_over(name, knots_of(values[is_known], who[is_known], count), steps=steps)


def _levels(
    name: str, codes: np.ndarray, who: np.ndarray, names: Sequence[str] | None = None
) -> list[Ramp]:
    people = people_in(codes[codes >= 0], codes.max(initial=0) + 1, who[codes >= 0])
    common = np.argsort(-people, kind="stable")[:MAX_LEVELS]
    common = common[people[common] >= MIN_PEOPLE]
    return [
        Ramp(f"{name} = {names[code] if names else code}")
        for code in (common if len(common) > 2 else common[1:])
    ]


def _exposures(conditions: Conditions, rows: np.ndarray) -> list[str]:
    line, tad = conditions.timeline, conditions[AFTER_DOSE][rows]
    if not len(tad := np.sort(tad[tad > 0])):
        return []
    shortest, longest = tad[int(0.15 * len(tad))], tad[int(0.9 * len(tad))]
    longest = max(longest, np.sort(line.clock[rows])[int(0.75 * len(rows))])
    # One digit, so that endpoints with like times share the work.
    half_lives = dict.fromkeys(
        stored(np.geomspace(min(shortest, longest / 10), 2 * longest, HALF_LIVES), 1)
    )
    counts = np.bincount(line.doses.route[line.doses.amount > 0])
    routes = [route for route in np.argsort(-counts, kind="stable")[:MAX_ROUTES] if counts[route]]
    return [
        f"exposure by route {route}, half-life {half_life:g}"
        for route in routes
        for half_life in half_lives
    ]
