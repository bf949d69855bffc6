"""How a true value is reported: limits of quantification, precision, and values that are set."""

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.disclosure.few import with_bounds
from synpmx_frames.generate.distribution import folded, stands_out
from synpmx_frames.generate.precision import Precision, origin_of, precision_of, stored
from synpmx_frames.generate.sharing import MIN_PEOPLE, commonest, holders
from synpmx_frames.table import ragged

NEARLY_ALL = 0.95


@dataclass(frozen=True)
class LimitRow:
    """What the table shows in place of a measurement. No value means an empty cell."""

    value: float | None
    cens: int = 0


@dataclass(frozen=True)
class Limit:
    threshold: float
    report: LimitRow


@dataclass(frozen=True)
class Assay:
    precision: Precision
    bounds: tuple[float, float]
    below: tuple[Limit, ...] = ()  # one, or one for each arm where pooled studies differ
    above: tuple[Limit, ...] = ()
    before_dose: LimitRow | None = None  # where nobody has any drug yet, such as 0
    first: LimitRow | None = None  # where everyone starts at one value, such as 100%

    def is_set(self, is_undosed: np.ndarray, is_first: np.ndarray) -> np.ndarray:
        return (is_undosed & bool(self.before_dose)) | (is_first & bool(self.first))

    def reported(
        self, values: np.ndarray, arm: np.ndarray, is_undosed: np.ndarray, is_first: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """DV and CENS."""
        low, high = (
            (-np.inf if self.below else self.bounds[0]),
            (np.inf if self.above else self.bounds[1]),
        )
        values, cens = self.precision.round(folded(values, low, high)), np.zeros(len(values), int)
        true, reports = values.copy(), []
        for side, limits in ((1, self.below), (-1, self.above)):
            for code, limit in enumerate(limits):
                is_past = side * (true - limit.threshold) <= 0
                reports.append((is_past & ((arm == code) | (len(limits) == 1)), limit.report))
        for rows, report in (*reports, (is_first, self.first), (is_undosed, self.before_dose)):
            if report:
                values[rows], cens[rows] = (
                    np.nan if report.value is None else report.value,
                    report.cens,
                )
        return values, cens


def fit_assay(
    values: np.ndarray,
    cens: np.ndarray,
    who: np.ndarray,
    arm: np.ndarray,
    is_undosed: np.ndarray,
    is_first: np.ndarray,
    n_arms: int,
    floor: int,
) -> tuple[Assay, np.ndarray, np.ndarray]:
    """The assay; the values, with limits in place of censored ones; and which side each is past."""
    before_dose = (
        _set_value(values[is_undosed], cens[is_undosed], who[is_undosed])
        if not is_undosed.all()
        else None
    )
    is_first = is_first & ~(is_undosed & bool(before_dose))
    first = (
        _set_value(values[is_first], cens[is_first], who[is_first]) if not is_first.all() else None
    )
    is_free = ~((is_undosed & bool(before_dose)) | (is_first & bool(first)))
    # A flag beside a value that few share is no limit of an assay.
    cens = np.where(holders(who, cens, values) >= floor, cens, 0)
    # Nor is one beside a value that much of its arm is measured beyond.
    for row in ragged.first_of_each(cens, values * (cens != 0), arm):
        is_alike, is_beyond = values == values[row], cens[row] * (values - values[row]) < 0
        in_arm = arm == arm[row]
        if (in_arm & is_beyond & (cens == 0)).sum() > max(
            0.2 * in_arm.sum(), (in_arm & is_alike).sum()
        ):
            cens = np.where(in_arm & is_alike, 0, cens)
    side = cens * is_free
    levels, counts = np.unique(values[is_free & (cens == 0)], return_counts=True)
    is_pile = stands_out(levels, counts) if len(levels) > 1 else levels > np.inf
    for direction in (1, -1) if is_pile.any() else ():
        # A pile at the end of the range, or with a stray value or two beyond it, is a limit too.
        pile = levels[is_pile][0 if direction == 1 else -1]
        beyond, at = (
            is_free & own for own in (direction * values < direction * pile, values == pile)
        )
        if not (side == direction).any() and len(np.unique(who[beyond])) < floor <= len(
            np.unique(who[at & (side == 0)])
        ):
            side[at | beyond] = direction
    is_measured = is_free & (side == 0)
    if len(np.unique(who[is_measured])) < MIN_PEOPLE:
        usual = commonest(np.zeros(len(who), int), 1, ragged.codes_of(values, cens), who)
        value = (
            values[usual[0][0]]
            if usual[1][0] >= MIN_PEOPLE
            else stored(np.median(values, keepdims=True), 1)[0]
        )
        always = Limit(value + abs(value) + 1, LimitRow(float(value), int(cens[usual[0][0]])))
        return (
            Assay(precision_of(values), (value, value), (always,), (), before_dose, first),
            values,
            np.ones(len(values), int),
        )

    values = values.copy()
    precision = precision_of(values[is_measured])
    values[is_measured], (low, high) = _screened(values[is_measured], who[is_measured])
    limits = []
    for direction, edge in ((1, low), (-1, high)):
        rows = np.flatnonzero(side == direction)
        limits.append(
            _limits(
                values[rows], cens[rows], who[rows], arm[rows], n_arms, direction, edge, precision
            )
        )
        thresholds = np.array([limit.threshold for limit in limits[-1]])
        values[rows] = thresholds[arm[rows] * (len(thresholds) > 1)]
    return Assay(precision, (low, high), limits[0], limits[1], before_dose, first), values, side


def _screened(values: np.ndarray, who: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """The values that the model is fitted to, and the bounds of those that it draws."""
    values, bounds = with_bounds(values, who)
    origin = origin_of(values)
    return values, [origin + bound for bound in stored(np.array(bounds) - origin)]


def _set_value(values: np.ndarray, cens: np.ndarray, who: np.ndarray) -> LimitRow | None:
    if not len(values):
        return None
    codes = ragged.codes_of(values, cens)
    (usual,), (people,) = commonest(np.zeros(len(codes), int), 1, codes, who)
    is_other = codes != codes[usual]
    is_set = is_other.mean() <= 1 - NEARLY_ALL or len(np.unique(who[is_other])) < min(
        MIN_PEOPLE, people / 2
    )
    return (
        LimitRow(float(values[usual]), int(cens[usual]))
        if is_set and people >= MIN_PEOPLE
        else None
    )


def _limits(
    values: np.ndarray,
    cens: np.ndarray,
    who: np.ndarray,
    arm: np.ndarray,
    n_arms: int,
    side: int,
    edge: float,
    precision: Precision,
) -> tuple[Limit, ...]:
    """The usual report in each arm. Where it is a code or half the limit, `edge` is the limit."""
    if not len(values):
        return ()
    codes = ragged.codes_of(values)
    (overall,), _ = commonest(np.zeros(len(codes), int), 1, codes, who)
    usual, people = commonest(arm, n_arms, codes, who)
    limits = []
    for row in np.where(people >= MIN_PEOPLE, usual, overall):
        step = 0 if cens[row] else side * precision.step_at(values[[row]])[0] / 2
        threshold = side * max(side * (values[row] + step), side * edge)
        limits.append(
            Limit(float(f"{threshold:.6g}"), LimitRow(float(values[row]), int(cens[row])))
        )
    return tuple(limits[:1] if len(set(limits)) == 1 else limits)
