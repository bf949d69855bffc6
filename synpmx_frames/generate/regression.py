"""Regressions with few, named terms, each kept only on evidence.

Every regression of the model is a sum of terms, and every term a product of one or two ramps. A
ramp is 0 up to `low` and 1 from `high` on, so that a coefficient is the whole effect over that
range and nothing is extrapolated. On a yes-or-no variable, the ramp from 0 to 1 is its indicator.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from operator import mul
from typing import NamedTuple

import numpy as np

from synpmx_frames.generate.precision import stored
from synpmx_frames.generate.ranges import NonNegative
from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.table import ragged

Variables = Mapping[str, np.ndarray]
MAX_TERMS = 30
NEAR_ROWS = 200  # on each side of a knot, among which its three people are sought


class Lazy(dict[str, np.ndarray]):
    """Variables that are worked out when a term first asks for them."""

    def __init__(self, make: Callable[[str], np.ndarray]) -> None:
        super().__init__()
        self._make = make

    def __missing__(self, name: str) -> np.ndarray:
        self[name] = self._make(name)
        return self[name]


def at_rows(variables: Variables, rows: np.ndarray) -> Lazy:
    return Lazy(lambda name: variables[name][rows])


class Ramp(NamedTuple):
    variable: str
    low: float = 0.0
    high: float = 1.0

    def of(self, variables: Variables) -> np.ndarray:
        """A missing value counts as a low one."""
        return np.minimum(
            np.fmax((variables[self.variable] - self.low) / (self.high - self.low), 0), 1
        )


Product = tuple[Ramp, ...]  # the empty product is the intercept


@dataclass(frozen=True)
class Term:
    ramps: Product
    coefficient: float
    error: NonNegative = 0.0  # the SD by which each run shifts the coefficient

    def __post_init__(self) -> None:
        if any(ramp.high <= ramp.low for ramp in self.ramps):
            raise ValueError("a ramp must end above its start")


def predicted(terms: Sequence[Term], variables: Variables, n: int) -> np.ndarray:
    total = np.zeros(n)
    for term in terms:
        total += term.coefficient * _product(term.ramps, variables, {})
    return total


def design_of(products: Sequence[Product], variables: Variables, n: int) -> np.ndarray:
    """A column for each product."""
    design, ramps = np.empty((n, len(products)), order="F"), dict[Ramp, np.ndarray]()
    for column, product in enumerate(products):
        design[:, column] = _product(product, variables, ramps)
    return design


def terms_of(
    products: Sequence[Product], coefficients: np.ndarray, errors: np.ndarray | None = None
) -> tuple[Term, ...]:
    errors = np.zeros(len(products)) if errors is None else errors
    return tuple(map(Term, products, stored(coefficients), stored(errors, 2), strict=False))


def with_drawn_errors(
    terms: Sequence[Term], scale: float, rng: np.random.Generator
) -> tuple[Term, ...]:
    shifts = scale * rng.standard_normal(len(terms))
    return tuple(
        replace(term, coefficient=term.coefficient + term.error * shift)
        for term, shift in zip(terms, shifts, strict=True)
    )


def knots_of(values: np.ndarray, who: np.ndarray, count: int) -> list[float]:
    """Up to `count` rounded values, evenly spaced in rank, that several people reach or pass.

    Each distinct value counts as well as each row, so that a thinly sampled phase has knots.
    """
    if not len(values):
        return []
    order = np.argsort(values)
    ordered = values[order]
    low, high = (
        end[_first_people(people)[-1]]
        for end, people in ((ordered, who[order]), (ordered[::-1], who[order][::-1]))
    )
    ordered = ordered.clip(min(low, high), max(low, high))
    distinct, places = ordered[ragged.opens(ordered)], np.arange(count) / (count - 1)
    by_rank = np.sort(np.append(ordered, distinct.repeat(len(ordered) // len(distinct))))
    knots = by_rank[(places * (len(by_rank) - 1)).astype(int)]
    real, people = values[order], who[order]
    knots = np.array([_mean_of_nearest(knot, real, people) for knot in set(knots.tolist())])
    is_narrow = np.ptp(knots) < 0.2 * np.abs(knots).max()
    return sorted(set(stored(knots, 3 if is_narrow else 2)))


def ramps_over(variable: str, knots: Sequence[float], *, steps: bool = False) -> list[Ramp]:
    """From the first knot to each later one and, with `steps`, from each knot to the next."""
    ramps = [Ramp(variable, knots[0], knot) for knot in knots[:0:-1]]
    return ramps + [Ramp(variable, *pair) for pair in pairwise(knots[1:])] * steps


def rests_on_several(design: np.ndarray, who: np.ndarray) -> np.ndarray:
    """Per column, whether several people are above its middle and several below."""
    if (np.diff(who) < 0).any():
        order = np.argsort(who, kind="stable")
        design, who = design[order], who[order]
    first_rows = np.flatnonzero(ragged.opens(who))
    highest = np.maximum.reduceat(design, first_rows)
    lowest = np.minimum.reduceat(design, first_rows)
    middle = (highest.max(axis=0) + lowest.min(axis=0)) / 2
    return np.minimum((highest > middle).sum(axis=0), (lowest < middle).sum(axis=0)) >= MIN_PEOPLE


def forward_selection(
    gram: np.ndarray, evidence: np.ndarray | float, rows: int | None = None, most: int = MAX_TERMS
) -> list[int]:
    """The columns to keep. The first column is always kept, and the last is the response.

    `gram` holds the cross-products. A column enters if it lowers the deviance by its `evidence`,
    and leaves again if later ones make it needless. Given `rows`, the residual variance is
    estimated as terms enter; otherwise it is taken to be 1.
    """
    swept, size = gram.copy(), np.diag(gram)[:-1].clip(1e-300)
    needed, is_in = np.broadcast_to(evidence, size.shape), np.zeros(len(size), bool)
    most = most if rows is None else min(most, (rows - 1) // 3 + 1)
    column = 0
    for _ in range(3 * most):
        _sweep(swept, column, bool(is_in[column]))
        is_in[column] ^= True
        pivots, left = np.abs(np.diag(swept)[:-1]), max(swept[-1, -1], 1e-9 * gram[-1, -1], 1e-300)
        gain = np.where(
            is_in | (pivots > 1e-6 * size), swept[:-1, -1] ** 2 / pivots.clip(1e-300), 0
        )
        if rows is not None:
            without = np.where(is_in, left + gain, left)
            gain = -(rows - is_in.sum() - 1) * np.log1p(-(gain / without).clip(max=1 - 1e-9))
        surplus = gain - needed
        surplus[0] = np.inf
        if surplus[is_in].min() < -1e-6:
            column = int(np.where(is_in, surplus, np.inf).argmin())
        elif is_in.sum() < most and surplus[~is_in].max(initial=0) > 0:
            column = int(np.where(is_in, -np.inf, surplus).argmax())
        else:
            break
    return np.flatnonzero(is_in).tolist()


def evidence_among(candidates: int) -> float:
    """The deviance that the best of so many useless terms passes about one time in five."""
    return 2.5 + 2 * np.log(max(candidates, 1))


def select(
    products: Sequence[Product],
    design: np.ndarray,
    response: np.ndarray,
    evidence: np.ndarray | float,
    ridge: float = 0.0,
) -> tuple[tuple[Term, ...], np.ndarray]:
    """Least squares on the terms that earn their place, and its fitted values."""
    table = np.column_stack([design, response])
    gram = with_ridge(table.T @ table, ridge)
    kept = forward_selection(gram, evidence, len(response))
    coefficients = coefficients_of(gram[np.ix_([*kept, -1], [*kept, -1])])
    return terms_of([products[i] for i in kept], coefficients), design[:, kept] @ coefficients


def select_log_sd(
    products: Sequence[Product],
    design: np.ndarray,
    residuals: np.ndarray,
    evidence: np.ndarray | float,
) -> tuple[tuple[Term, ...], np.ndarray]:
    """The same for the log of the residuals' SD, relative to their overall one.

    It is a gamma regression of their squares, in which none counts for more than 3 SDs.
    """
    squares, shape = residuals**2 / (np.mean(residuals**2) + 1e-300), np.zeros(len(residuals))
    for _ in range(3):
        working = shape + ((squares / np.exp(2 * shape)).clip(max=9) - 1) / 2
        terms, shape = select(products, design, working, evidence, ridge=1.0)
        if len(terms) == 1:
            break
    return terms, shape


def with_ridge(gram: np.ndarray, ridge: float) -> np.ndarray:
    """A weak prior on each term, against two large ones that cancel in the source alone."""
    gram, terms = gram.copy(), np.arange(1, len(gram) - 1)
    gram[terms, terms] += ridge
    return gram


def coefficients_of(gram: np.ndarray) -> np.ndarray:
    """Of the last column on the others."""
    return np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1], rcond=1e-12)[0]


def _product(
    product: Product, variables: Variables, known: dict[Ramp, np.ndarray]
) -> np.ndarray | float:
    for ramp in product:
        if ramp not in known:
            known[ramp] = ramp.of(variables)
    return reduce(mul, map(known.__getitem__, product)) if product else 1.0


def _sweep(matrix: np.ndarray, k: int, is_reversed: bool) -> None:
    """Goodnight's sweep: regress every other column on column k, or undo that."""
    pivot, column = matrix[k, k], matrix[:, k].copy()
    matrix -= np.outer(column, column / pivot)
    matrix[k, :] = matrix[:, k] = column / pivot * (-1 if is_reversed else 1)
    matrix[k, k] = -1 / pivot


def _mean_of_nearest(knot: float, ordered: np.ndarray, people: np.ndarray) -> float:
    """Of the three people nearest to it, so that a knot is a value only if they share it."""
    at = int(np.searchsorted(ordered, knot))
    near = slice(max(at - NEAR_ROWS, 0), at + NEAR_ROWS)
    order = np.argsort(np.abs(ordered[near] - knot), kind="stable")
    firsts = _first_people(people[near][order])
    return sum(ordered[near][order[firsts]].tolist()) / len(firsts)


def _first_people(people: np.ndarray) -> list[int]:
    """The positions at which the first three people appear."""
    firsts: dict[int, int] = {}
    for position, person in enumerate(people):
        firsts.setdefault(person, position)
        if len(firsts) == MIN_PEOPLE:
            break
    return list(firsts.values())
