"""One measured quantity: which model it gets, and how it is drawn whichever that is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from synpmx_frames.generate.endpoints.assay import Assay, Limit, LimitRow, fit_assay
from synpmx_frames.generate.endpoints.compartment import Compartments, fit_compartments
from synpmx_frames.generate.endpoints.curve import Curve, Measured, fit_curve
from synpmx_frames.generate.endpoints.mixed import NO_EFFECTS, Posterior
from synpmx_frames.generate.endpoints.terms import candidate_terms
from synpmx_frames.generate.endpoints.transitions import Transitions, fit_transitions
from synpmx_frames.generate.precision import Precision, precision_of
from synpmx_frames.generate.ranges import Count
from synpmx_frames.generate.regression import at_rows, with_drawn_errors
from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.generate.timeline import DOSED, Conditions
from synpmx_frames.table import ragged

MAX_LEVELS = 12
FEWEST_FOR_CONCENTRATION = 7  # distinct values; whole concentrations can look like a score
MAX_OTHERS = 4  # earlier series that one may depend on
WELL_FITTED = 0.35  # with a smaller residual SD on the log scale, no curve is tried instead
# A compartment model is kept unless a curve's deviance is lower by this much a sample: its shapes
# stay right at doses and times that the source does not have. A later series gets no such start,
# since it may follow an earlier one rather than the doses.
KINETICS_ALLOWANCE = 0.3
BLUR_SPREADS = 4.0  # how far a closeness of 0 shifts a subject
LARGEST_LOG = 25.0


@dataclass(frozen=True)
class Series:
    """An endpoint or, with `column`, a further column that is measured over time."""

    name: str
    people: Count
    column: str | None = None
    by_row: bool = False  # in such a column, rows at one time have values of their own
    compartments: Compartments | None = None
    curve: Curve | None = None
    transitions: Transitions | None = None
    labels: tuple[str, ...] = ()  # what the levels stand for, in a column of text
    assay: Assay | None = None
    is_logged: bool = False  # the table holds the log of the concentration
    total: Precision | None = None  # set for a running total, whose increments are modelled

    def __post_init__(self) -> None:
        if not (self.transitions or self.assay):
            raise ValueError("a series needs transitions or an assay")

    @property
    def kind(self) -> str:
        if self.compartments:
            return self.compartments.structure.label
        return (
            "transitions"
            if self.transitions
            else "running total"
            if self.total
            else "curve"
            if self.curve
            else "constant"
        )

    @property
    def effects(self) -> tuple[str, ...]:
        if self.compartments:
            return self.compartments.structure.names
        if self.curve:
            return tuple(
                f"{p[0].variable} to {p[0].high:g}" if p else "level" for p in self.curve.basis
            )
        return ("tendency",) * bool(self.transitions)

    def with_drawn_errors(self, scale: float, rng: np.random.Generator) -> Series:
        def drawn[WithTerms: (Curve, Transitions)](model: WithTerms) -> WithTerms:
            return replace(model, terms=with_drawn_errors(model.terms, scale, rng))

        kinetics = self.compartments and replace(
            self.compartments, misfit=drawn(self.compartments.misfit)
        )
        curve, transitions = (
            self.curve and drawn(self.curve),
            self.transitions and drawn(self.transitions),
        )
        return replace(self, compartments=kinetics, curve=curve, transitions=transitions)

    def draw(
        self,
        conditions: Conditions,
        rows: np.ndarray,
        effects: np.ndarray,
        shift: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At `rows`: the values, CENS, and which rows the endpoint has ended before.

        `effects` and `shift` are per subject.
        """
        line, none = conditions.timeline, np.zeros(len(rows), int)
        subject, variables = line.subject[rows], at_rows(conditions, rows)
        if self.transitions:
            values, has_ended = self.transitions.draw(
                variables, subject, (effects[:, 0] + BLUR_SPREADS * shift)[subject], rng
            )
            return values, none, has_ended
        values = np.zeros(len(rows))
        if self.compartments:
            values = self.compartments.draw(conditions, rows, effects, BLUR_SPREADS * shift, rng)
            values = np.log(values.clip(np.exp(-LARGEST_LOG))) if self.is_logged else values
        elif self.curve:
            values = self.curve.draw(
                variables, values, effects[subject], BLUR_SPREADS * shift[subject], rng
            )
        assert self.assay
        values, cens = self.assay.reported(
            values, line.arm[subject], ~variables[DOSED], line.first_samples(rows)
        )
        if self.total:
            values = self.total.round(ragged.running_sum(np.nan_to_num(values), line.segment[rows]))
        return values, cens, none > 0


def is_discrete(values: np.ndarray) -> bool:
    levels = np.unique(values)
    return len(levels) <= MAX_LEVELS and len(values) >= 4 * len(levels)


def fit_series(
    name: str,
    conditions: Conditions,
    cens: np.ndarray,
    is_blank: np.ndarray,
    person: np.ndarray,
    declared_discrete: bool | None,
    others: Sequence[str],
    floor: int,
) -> tuple[Series, Posterior, np.ndarray]:
    """The model of `conditions.series[name]`, its random effects, and its blanks that are BLQ.

    `cens` and `is_blank` are per row of the timeline, and `person` per subject.
    """
    line, all_values = conditions.timeline, conditions.series[name]
    rows = np.flatnonzero(~np.isnan(all_values))
    values, subject = all_values[rows], line.subject[rows]
    who, others, no_rows = person[subject], list(others)[-MAX_OTHERS:], rows[:0]
    starts = ragged.opens(line.segment[rows])
    people = len(np.unique(who))
    looks_discrete = (
        is_discrete(values) and not cens[rows].any()
        if declared_discrete is None
        else declared_discrete
    )

    def transitions() -> tuple[Series, Posterior, np.ndarray]:
        products = candidate_terms(conditions, rows, who, others, with_exposure=True)
        model, posterior = fit_transitions(
            values, subject, who, products, at_rows(conditions, rows), floor
        )
        return Series(name, people, transitions=model), posterior, no_rows

    if looks_discrete and (declared_discrete or len(np.unique(values)) < FEWEST_FOR_CONCENTRATION):
        return transitions()
    total = (
        precision_of(values)
        if _is_running_total(values, starts) and not cens[rows].any() and not looks_discrete
        else None
    )
    modelled = np.round(values - ragged.previous(values) * ~starts, 12).clip(0) if total else values
    is_undosed, is_first = ~conditions[DOSED][rows], line.first_samples(rows)
    assay, modelled, side = fit_assay(
        modelled,
        cens[rows],
        who,
        line.arm[subject],
        is_undosed,
        is_first,
        line.arm.max() + 1,
        max(floor, MIN_PEOPLE),
    )
    if total:
        assay = replace(assay, precision=total.finest())
    series = Series(name, people, assay=assay, total=total)
    is_free = ~assay.is_set(is_undosed, is_first)
    free, data = rows[is_free], Measured(modelled, side, subject, subject, who)[is_free]
    if (data.side != 0).all():
        return series, NO_EFFECTS, no_rows

    series, posterior = _continuous(series, conditions, free, data, others)
    if looks_discrete and not series.compartments:
        return transitions()
    if not series.compartments or series.is_logged or assay.below:
        return series, posterior, no_rows
    if len(
        blq := _blanks_below(conditions, is_blank, series.compartments, posterior, assay, person)
    ):
        series = replace(
            series, assay=replace(assay, below=(Limit(assay.bounds[0], LimitRow(None)),))
        )
    return series, posterior, blq


def _continuous(
    series: Series, conditions: Conditions, rows: np.ndarray, data: Measured, others: list[str]
) -> tuple[Series, Posterior]:
    """The series with a compartment model or a curve, whichever fits."""
    kinetics, is_logged = None if series.total else fit_compartments(conditions, rows, data), False
    if not kinetics and not series.total and _may_be_logs(data.value):
        kinetics, is_logged = (
            fit_compartments(conditions, rows, replace(data, value=np.exp(data.value))),
            True,
        )
    if kinetics:
        deviance = kinetics.deviance - 2 * data.value[data.side == 0].sum() * is_logged
        found = (
            replace(series, compartments=kinetics.model, is_logged=is_logged),
            kinetics.posterior,
        )
        if kinetics.sigma <= WELL_FITTED and not others:
            return found
    products = candidate_terms(conditions, rows, data.who, others, with_exposure=True)
    fit = fit_curve(data, products, at_rows(conditions, rows))
    if kinetics and fit.deviance > deviance - KINETICS_ALLOWANCE * len(rows) * (not others):
        return found
    series, variances = replace(series, curve=fit.curve), fit.variances
    subjects = data.subject[ragged.opens(data.subject)]
    omega = variances.omega * len(subjects) / max(len(subjects) - 1, 1)
    return series, Posterior(
        series.effects, omega, subjects, variances.modes, variances.covariances, overlaps=True
    )


def _is_running_total(values: np.ndarray, starts: np.ndarray) -> bool:
    steps = (values - ragged.previous(values))[~starts]
    return bool(
        len(steps) >= max(12, 1.5 * starts.sum())
        and values.min() >= 0
        and (steps >= 0).mean() >= 0.99
        and (steps > 0).mean() > 0.5
    )


def _may_be_logs(values: np.ndarray) -> bool:
    """The logs of concentrations are small, span several units, and are not whole."""
    return bool(np.abs(values).max() < 16 and np.ptp(values) > 2 and (values % 1).any())


def _blanks_below(
    conditions: Conditions,
    is_blank: np.ndarray,
    model: Compartments,
    posterior: Posterior,
    assay: Assay,
    person: np.ndarray,
) -> np.ndarray:
    """The empty samples that are below the limit of quantification, if nearly all of them are."""
    line = conditions.timeline
    if not len(rows := np.flatnonzero(is_blank & conditions[DOSED])):
        return rows
    parameters = np.tile(np.log(list(model.typical.values())), (len(line.arm), 1))
    parameters[posterior.subjects] += posterior.modes
    low = rows[line.concentration(model.structure, parameters, rows) < 2.5 * assay.bounds[0]]
    return (
        low
        if len(low) >= 0.8 * len(rows) and len(np.unique(person[line.subject[low]])) >= MIN_PEOPLE
        else rows[:0]
    )
