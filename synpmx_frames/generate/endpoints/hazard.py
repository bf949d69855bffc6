"""Events: single, competing or repeated.

    log hazard(t) = Σ terms

The terms read time, the arm, covariates, and the first and latest value of each measured series.
The hazard is constant between visits and within short stretches of time, so that it is fitted as a
Poisson regression. Repeated events also have a gamma frailty.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import ndtr
lazy from sklearn.linear_model import PoissonRegressor

from synpmx_frames.generate.covariates import Traits
from synpmx_frames.generate.disclosure.extremes import drawn_in
from synpmx_frames.generate.disclosure.uncertainty import even_scores
from synpmx_frames.generate.endpoints.terms import over
from synpmx_frames.generate.precision import stored
from synpmx_frames.generate.ranges import Count, NonNegative
from synpmx_frames.generate.regression import (
    Lazy,
    Product,
    Ramp,
    Term,
    design_of,
    evidence_among,
    forward_selection,
    knots_of,
    predicted,
    ramps_over,
    rests_on_several,
    terms_of,
)
from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.generate.timeline import SUMMARY, TIME, Conditions
from synpmx_frames.table import ragged

STRETCHES = 12
EVENTS_PER_TERM = 6
ARM_EVIDENCE = 2.0  # AIC's: the arm is what a trial is about, so it needs no more
MAX_SERIES = 8
FEW_ZEROS = 0.1  # with more, 0 is a level of a score or a count


@dataclass(frozen=True)
class Hazard:
    value: float  # the DV of its events
    events: Count
    edges: tuple[float, ...]  # of the stretches of time
    terms: tuple[Term, ...]
    frailty: NonNegative = 0.0  # the variance of a subject's own factor

    def draw(
        self,
        conditions: Conditions,
        traits: Traits,
        end: np.ndarray,
        repeats: bool,
        is_certain: bool,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The subject and time of each event up to `end`. If `is_certain`, everyone has one."""
        spells, n = _spells(conditions, end, self.edges, self.terms), len(end)
        rate = np.exp(
            predicted(self.terms, _variables(spells, conditions, traits), len(spells.start)).clip(
                -60, 60
            )
        )
        amount = (rate * (spells.stop - spells.start)).clip(1e-12, MAX_EVENTS)
        total, before = (
            np.bincount(spells.subject, amount, n),
            ragged.running_sum(amount, spells.subject) - amount,
        )
        if repeats:
            frailty = rng.gamma(1 / self.frailty, self.frailty, n) if self.frailty else 1
            subject = np.repeat(np.arange(n), rng.poisson((total * frailty).clip(max=MAX_EVENTS)))
            reached = rng.random(len(subject)) * total[subject]
        else:
            reached = -np.log1p(
                -ndtr(even_scores(n, 1, rng)[:, 0]) * (-np.expm1(-total) if is_certain else 1)
            )
            subject = np.flatnonzero(reached < total)
            reached = reached[subject]
        spell = ragged.last_before(spells.subject, before, subject, reached + 1e-300)
        return subject, np.minimum(
            spells.start[spell] + (reached - before[spell]) / rate[spell], spells.stop[spell]
        )


MAX_EVENTS = 1000  # a subject


@dataclass(frozen=True)
class _Spells:
    """Stretches of each subject's time at risk in which nothing that the hazard reads changes."""

    subject: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    stretch: np.ndarray  # the middle of the stretch of time that it lies in
    row: np.ndarray  # the timeline's latest row, or -1


def fit_hazard(
    value: float,
    subject: np.ndarray,
    time: np.ndarray,
    end: np.ndarray,
    repeats: bool,
    conditions: Conditions,
    traits: Traits,
    person: np.ndarray,
) -> Hazard:
    """`subject` and `time` are those of the events; `end` is each subject's, or NaN."""
    knots = knots_of(
        np.append(time, end[end > 0]), np.append(person[subject], person[end > 0]), STRETCHES
    )
    edges = tuple(knot for knot in knots if knot > 0)
    series = list(conditions.series)[:MAX_SERIES]
    spells = _spells(
        conditions, end, edges, [Term((Ramp(f"latest {name}"),), 0) for name in series]
    )
    variables, who, n = (
        _variables(spells, conditions, traits),
        person[spells.subject],
        len(spells.start),
    )
    spell = ragged.last_before(spells.subject, spells.start, subject, np.maximum(time, 1e-9))
    counts, exposure = np.bincount(spell[spell >= 0], minlength=n), spells.stop - spells.start

    ramps = [
        *ramps_over(TIME, knots_of(spells.stretch, who, 6), steps=True),
        *traits.value_ramps(traits.ramps(person), person)[0],
    ]
    for name in series:
        # A size that now and then falls to 0 still acts on a log scale, where 0 counts as lowest.
        values = conditions.series[name]
        is_size = not (values < 0).any() and (values == 0).sum() <= FEW_ZEROS * (values > 0).sum()
        kind = "log " * bool(is_size)
        ramps += [
            ramp
            for which in ("latest", "first")
            for ramp in over(variables, f"{kind}{which} {name}", who, 2)
        ]
    products: list[Product] = [(), *((ramp,) for ramp in ramps)]
    design = design_of(products, variables, n)
    is_usable = rests_on_several(design, who)
    is_arm = np.array([bool(p) and p[0].variable.startswith("(arm)") for p in products])
    evidence = np.where(
        is_usable,
        np.where(is_arm, ARM_EVIDENCE, evidence_among(len(ramps) - len(knots)) - 2),
        np.inf,
    )

    overall = counts.sum() / exposure.sum()
    kept, coefficients = [0], np.log([overall])
    for _ in range(3):
        log_rate = design[:, kept] @ coefficients
        expected = (np.exp(log_rate) * exposure).clip(1e-9)
        table = (
            np.column_stack([design, log_rate + counts / expected - 1]) * np.sqrt(expected)[:, None]
        )
        chosen = forward_selection(
            table.T @ table, evidence, most=int(counts.sum() // EVENTS_PER_TERM) + 1
        )
        if chosen == kept or len(chosen) == 1:
            break
        # The penalty is that of a prior SD of 7 on each term, which only keeps it finite.
        regression = PoissonRegressor(alpha=0.02 / counts.sum(), solver="newton-cholesky")
        regression.fit(design[:, chosen[1:]], counts / exposure / overall, sample_weight=exposure)
        kept, coefficients = (
            chosen,
            np.append(regression.intercept_ + np.log(overall), regression.coef_),
        )

    expected = np.exp(design[:, kept] @ coefficients) * exposure
    errors = (expected @ design[:, kept] ** 2).clip(1) ** -0.5 / np.sqrt(len(kept))
    due, had = (np.bincount(spells.subject, own) for own in (expected, counts))
    had = drawn_in(had, np.arange(len(had)))
    frailty = ((had - due) ** 2 - had).sum() / (due**2).sum() if repeats else 0.0
    frailty = (
        stored(np.array([frailty]), 2)[0]
        if frailty > 0.05 and len(np.unique(person[subject])) >= MIN_PEOPLE
        else 0.0
    )
    return Hazard(
        value,
        len(np.unique(person[subject])),
        edges,
        terms_of([products[i] for i in kept], coefficients, errors),
        frailty,
    )


def _spells(
    conditions: Conditions, end: np.ndarray, edges: Sequence[float], terms: Sequence[Term]
) -> _Spells:
    line, at_risk = conditions.timeline, np.flatnonzero(end >= 0)
    names = {
        found[2]
        for term in terms
        for ramp in term.ramps
        if (found := SUMMARY.fullmatch(ramp.variable.removeprefix("log ")))
    }
    is_visit = np.zeros(len(line.time), bool)
    for name in names:
        is_visit |= ~np.isnan(conditions.series[name])
    bounds = np.array([0.0, *edges])
    subject = np.append(at_risk.repeat(len(bounds)), line.subject[is_visit])
    start = np.append(np.tile(bounds, len(at_risk)), line.clock[is_visit].clip(0))
    key = np.unique(
        ragged.ordering(subject, start)[
            (start < end[subject]) | ((start == 0) & (end[subject] == 0))
        ]
    )
    subject, start = key.real.astype(int), key.imag
    stop = np.where(
        ragged.closes(subject), np.maximum(end[subject], start + 1e-9), np.roll(start, -1)
    )
    middles = np.append((bounds[1:] + bounds[:-1]) / 2, bounds[-1])
    row = ragged.last_before(line.subject, line.clock, subject, start + 1e-9)
    return _Spells(subject, start, stop, middles[np.searchsorted(bounds, start, "right") - 1], row)


def _variables(spells: _Spells, conditions: Conditions, traits: Traits) -> Lazy:
    def variable(name: str) -> np.ndarray:
        if name == TIME:
            return spells.stretch
        if name.startswith("value of ") or ": level " in name:
            return traits[name][spells.subject]
        return ragged.pick(conditions[name], spells.row)

    return Lazy(variable)
