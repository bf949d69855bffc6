"""Pairs of variables: whether they go together as in the source, and whether a pair is possible.

Each variable is tested with its closest partners only, so the work grows in step with the columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synpmx_frames.evaluate.contrasts import (
    REVIEW_ALPHA,
    Test,
    compare,
    excess_p_value,
    quantile_bins,
    ranks,
    standardised,
)
from synpmx_frames.evaluate.stack import LABEL, Stack, StackedColumn
from synpmx_frames.table import ragged

PARTNERS = 3
DUPLICATE = 0.999  # a correlation at which one variable is the other in new units
MAX_LEVELS = 8
MIN_HOLDERS = 5
MIN_DISTINCT = 10  # fewer values make a code or a score, which has no range to leave
# A subject is compared with this many patients who are like them in the other variable, or in a
# large study with those in three of this many bins.
NEIGHBOURS, MAX_BINS = 15, 24
# In widths of those patients' range: how far out a subject counts, and how far one alone suffices.
OUTSIDE, FAR_OUTSIDE = 0.3, 1.5
# The same two in ranks, since the range is next to nothing where two variables move as one.
OUTSIDE_RANKS, FAR_OUTSIDE_RANKS = 0.03, 0.5


class Trait(NamedTuple):
    """A numeric column, or one level of a label as 0 and 1."""

    column: str
    name: str
    values: np.ndarray


class ImpossiblePair(NamedTuple):
    given: Trait
    other: Trait
    subjects: np.ndarray  # positions in the stack, the furthest out first


def traits_of(column: StackedColumn, values: np.ndarray, is_real: np.ndarray) -> list[Trait]:
    """A label gives a trait for each of its commonest levels that both tables have."""
    if column.kind != LABEL:
        return [Trait(column.name, column.name, values)]
    is_known = ~np.isnan(values)
    real, made = (
        np.bincount(values[is_known & side].astype(int), minlength=len(column.levels))
        for side in (is_real, ~is_real)
    )
    counts = (real + made) * (np.minimum(real, made) > 0)
    commonest = np.argsort(-counts, kind="stable")[: 1 if len(counts) == 2 else MAX_LEVELS]
    return [
        Trait(
            column.name,
            f"{column.name} = {column.levels[int(code)]}",
            np.where(is_known, values == code, np.nan),
        )
        for code in commonest[counts[commonest] >= MIN_HOLDERS]
    ]


def correlation_tests(stack: Stack, subject: np.ndarray, traits: Sequence[Trait]) -> list[Test]:
    """Rank correlations of each trait with its closest partners, in the two tables."""
    scores = [ranks(trait.values) for trait in traits]
    pairs = sorted({(min(pair), max(pair)) for pair in _partners(traits, scores, scores)})
    return [
        correlation_test(stack, subject, scores[a], scores[b], _both(traits[a], traits[b]))
        for a, b in pairs
    ]


def correlation_test(
    stack: Stack, subject: np.ndarray, first: np.ndarray, second: np.ndarray, name: str
) -> Test:
    is_known = ~np.isnan(first + second)
    subject = subject[is_known]
    n_real = np.searchsorted(subject, stack.n_real)
    sides = [list(map(standardised, np.split(v[is_known], [n_real]))) for v in (first, second)]
    if any(len(side) < MIN_HOLDERS or side.std() < 0.5 for both in sides for side in both):
        return []  # one of them does not vary in one of the tables
    x, y = map(np.concatenate, sides)
    # A row's influence on the correlation varies less than the product itself does.
    influence = x * y - (x * y).mean() * ((x**2 + y**2) / 2 - 1)
    return compare(stack, subject, influence, name, "correlation", sd=1)


def serial_test(stack: Stack, subject: np.ndarray, values: np.ndarray, name: str) -> Test:
    """The correlation of each of a subject's values with the one before."""
    subject, values = subject[~np.isnan(values)], values[~np.isnan(values)]
    before = np.where(ragged.opens(subject), np.nan, ragged.previous(values))
    return correlation_test(stack, subject, values, before, name)


def impossible_pairs(stack: Stack, traits: Sequence[Trait]) -> list[ImpossiblePair]:
    """Subjects far outside the range of one variable among the patients like them in another.

    Real patients are held against the synthetic table in the same way, which shows how often
    that happens by chance.
    """
    scores = [ranks(trait.values) for trait in traits]
    bends = [np.abs(score - 0.5) for score in scores]  # finds U shapes, which have no correlation
    has_range = [len(np.unique(s[~np.isnan(s)])) >= MIN_DISTINCT for s in scores]
    pairs = {*_partners(traits, scores, scores), *_partners(traits, scores, bends, count=1)}
    tried = sorted(pair for pair in pairs if has_range[pair[0]])
    found = []
    for other, given in tried:
        subject = np.flatnonzero(~np.isnan(scores[given] + scores[other]))
        is_real = subject < stack.n_real
        n, m = int(is_real.sum()), int((~is_real).sum())
        if n < NEIGHBOURS or not m:
            continue
        x, y = scores[given][subject], scores[other][subject]
        (beyond, width), (control, control_width) = (
            _beyond_range(x, y, side) for side in (is_real, ~is_real)
        )
        is_out = beyond > OUTSIDE * width + OUTSIDE_RANKS
        is_far = beyond > np.maximum(FAR_OUTSIDE * width, FAR_OUTSIDE_RANKS)
        n_control = int((control > OUTSIDE * control_width + OUTSIDE_RANKS).sum())
        is_many = excess_p_value(int(is_out.sum()), m, n_control, n) * len(tried) < 5 * REVIEW_ALPHA
        if is_many or (is_far.any() and not n_control):
            order = np.argsort(-beyond[is_out] / (width[is_out] + OUTSIDE_RANKS), kind="stable")
            found.append(
                ImpossiblePair(traits[given], traits[other], subject[~is_real][is_out][order])
            )
    return sorted(found, key=lambda pair: -len(pair.subjects))


def _beyond_range(
    x: np.ndarray, y: np.ndarray, is_reference: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Per other subject: how far y is outside the range of the reference subjects with a like x,
    and the width of that range."""
    own_x, own_y = x[is_reference], y[is_reference]
    n_bins = int(np.clip(3 * len(own_x) // NEIGHBOURS, 1, MAX_BINS))
    bins = quantile_bins(own_x, n_bins)
    n_bins = int(bins.max()) + 1
    low, high = ragged.group_min(own_y, bins, n_bins), ragged.group_max(own_y, bins, n_bins)
    # Three bins make a neighbourhood. A level that many hold, such as a sex, is one by itself.
    starts, ends = ragged.group_min(own_x, bins, n_bins), ragged.group_max(own_x, bins, n_bins)
    is_level = (starts == ends) & (np.bincount(bins) >= NEIGHBOURS)
    own = np.arange(n_bins)[:, None]
    near = np.where(is_level[:, None], own, (own + np.arange(-1, 2)).clip(0, n_bins - 1))
    at = np.searchsorted((ends[:-1] + starts[1:]) / 2, x[~is_reference])
    low, high = low[near].min(axis=1)[at], high[near].max(axis=1)[at]
    # Past the reference's own values of x, nothing is known of y.
    past = np.maximum(own_x.min() - x, x - own_x.max()).clip(0)[~is_reference]
    return np.maximum(low - y[~is_reference], y[~is_reference] - high) - past, high - low


def _partners(
    traits: Sequence[Trait],
    scores: list[np.ndarray],
    candidates: list[np.ndarray],
    count: int = PARTNERS,
) -> list[tuple[int, int]]:
    """Each trait with the candidates from other columns that go most with it, over both tables."""
    if len(traits) < 2:
        return []
    first, second = (np.nan_to_num(list(map(standardised, side))) for side in (scores, candidates))
    strength = np.abs(first @ second.T) / first.shape[1]
    column = ragged.codes_of(np.array([trait.column for trait in traits], object))
    strength[(column[:, None] == column) | (strength > DUPLICATE)] = 0
    best = np.argsort(-np.round(strength, 9), axis=1, kind="stable")[:, :count]
    return [(at, int(b)) for at, row in enumerate(best) for b in row if strength[at, b] > 1e-9]


def _both(first: Trait, second: Trait) -> str:
    return f"{first.name} and {second.name}"
