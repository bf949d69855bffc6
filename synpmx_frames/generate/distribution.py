"""The distribution of one quantity, in a few numbers that each rest on several people."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
lazy from scipy.special import ndtr, ndtri

from synpmx_frames.generate.disclosure.extremes import drawn_in, evened, plausible_range
from synpmx_frames.generate.disclosure.few import ENOUGH_PEOPLE, plotting_scores, rough
from synpmx_frames.generate.precision import UNROUNDED, Precision, origin_of, stored
from synpmx_frames.generate.ranges import Share
from synpmx_frames.generate.sharing import MIN_PEOPLE, holders
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table import ragged

OUTERMOST = 2.5  # the normal score of the first and last quantile
GRID = np.linspace(-5, 5, 101)  # normal scores
GRID_SHARES = np.exp(-(GRID**2) / 2) / np.exp(-(GRID**2) / 2).sum()
QUANTILE_COUNTS = (2, 3, 5, 9, 17, 33)  # each halves the spacing of the one before
PEOPLE_PER_QUANTILE = 4
# Quantiles are added until the misfit is under this many standard errors of the mean. A normal
# sample misfits its own straight line by about 1, so more would describe these people only.
MISFIT = 1.15
LEVEL_COVERAGE = 0.9  # a quantity is discrete if shared values make up this much of it


@dataclass(frozen=True)
class Distribution:
    """`levels` come back exactly, with their `shares`. Other values come from `quantiles`.

    The quantiles stand at evenly spaced normal scores, so two of them state a normal distribution,
    or a log-normal one if `is_log`. They and `bounds` count from `origin`.
    """

    levels: tuple[float, ...] = ()
    shares: tuple[Share, ...] = ()
    quantiles: tuple[float, ...] = ()
    is_log: bool = False
    bounds: tuple[float, ...] = ()
    origin: float = 0.0

    def __post_init__(self) -> None:
        if len(self.levels) != len(self.shares) or min(self.shares, default=1) <= 0:
            raise ValueError("each level needs a share above 0")
        if not self.levels and not self.quantiles:
            raise ValueError("a distribution needs levels or quantiles")
        if self.quantiles and (len(self.bounds) != 2 or (self.is_log and min(self.quantiles) <= 0)):
            raise ValueError("quantiles need two bounds, and must be positive on a log scale")

    @property
    def is_constant(self) -> bool:
        return len(self.levels) == 1 and not self.quantiles

    @property
    def range(self) -> tuple[float, float]:
        ends = [*self.levels, *(self.origin + bound for bound in self.bounds)]
        return min(ends), max(ends)

    def at(self, scores: np.ndarray, precision: Precision | None = None) -> np.ndarray:
        """The value at each standard normal score."""
        if self.is_constant:
            return np.full(len(scores), self.levels[0])
        if not self.levels:
            return self._continuous(scores, precision)
        share, shares, starts = ndtr(scores), np.array(self.shares), self._starts
        level = (np.searchsorted(starts, share, "right") - 1).clip(0)
        if not self.quantiles:
            return np.array(self.levels)[level]
        taken = (share[:, None] - starts).clip(0, shares).sum(axis=1)
        within = ndtri(((share - taken) / max(1 - shares.sum(), 1e-9)).clip(1e-9, 1 - 1e-9))
        is_level = (share >= starts[level]) & (share < starts[level] + shares[level])
        return np.where(is_level, np.array(self.levels)[level], self._continuous(within, precision))

    def score_of(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `at`."""
        grid = np.linspace(-7, 7, 561)
        own = self.at(grid)
        rising = slice(own[:281].argmin(), 281 + own[280:].argmax())  # beyond, values fold back
        return np.interp(values, own[rising], grid[rising])

    def draw(
        self, n: int, rng: np.random.Generator, precision: Precision | None = None
    ) -> np.ndarray:
        return self.at(rng.standard_normal(n), precision)

    def with_drawn_error(self, error: float, rng: np.random.Generator) -> Distribution:
        """Moved by a draw from its uncertainty. `error` is the standard error of a mean, in SDs."""
        shares, quantiles = np.array(self.shares), np.array(self.quantiles)
        if len(shares) + bool(self.quantiles) > 1 and self.levels:
            weights = np.append(shares, (1 - shares.sum()) * bool(self.quantiles)).clip(1e-9)
            weights *= np.exp(
                (error / np.sqrt(weights)).clip(max=1) * rng.normal(size=len(weights))
            )
            shares = weights[:-1] / weights.sum()
        if len(quantiles) > 1:
            knots = np.log(quantiles) if self.is_log else quantiles
            place = np.arange(len(knots)) + error * rng.normal() * (len(knots) - 1) / 2 / OUTERMOST
            quantiles = np.exp(_between(knots, place)) if self.is_log else _between(knots, place)
        return replace(self, shares=tuple(shares.tolist()), quantiles=tuple(quantiles.tolist()))

    @cached_property
    def _starts(self) -> np.ndarray:
        """The cumulative share at which each level begins."""
        shares = np.array(self.shares)
        before = np.cumsum(shares) - shares
        if not self.quantiles:
            return before / shares.sum()
        below = (self._continuous(GRID, None) < np.array(self.levels)[:, None]) @ GRID_SHARES
        return before + below * (1 - shares.sum())

    def _continuous(self, scores: np.ndarray, precision: Precision | None) -> np.ndarray:
        knots = np.log(self.quantiles) if self.is_log else np.array(self.quantiles)
        place = (scores + OUTERMOST) / (2 * OUTERMOST) * (len(knots) - 1)
        values = _between(knots, place)
        values = self.origin + folded(np.exp(values) if self.is_log else values, *self.bounds)
        return precision.round(values) if precision else values


def _between(knots: np.ndarray, place: np.ndarray) -> np.ndarray:
    """The knots interpolated at fractional positions, and extended in a line past their ends."""
    left = np.maximum(np.minimum(place.astype(int), len(knots) - 2), 0)
    return knots[left] + (place - left) * (knots.take(left + 1, mode="clip") - knots[left])


def constant(value: float) -> Distribution:
    return Distribution((float(value),), (1.0,))


def fit_distribution(
    values: np.ndarray,
    who: np.ndarray,
    floor: int = MIN_PEOPLE,
    most_levels: int = 12,
    coverage: float = LEVEL_COVERAGE,
) -> Distribution:
    """`who` is the person behind each value, and a level needs `floor` people.

    If up to `most_levels` make up `coverage` of the values, the others join the nearest of them.
    """
    values = UNROUNDED.round(values + 0.0)
    levels, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    people = np.zeros(len(levels), int)
    if counts.max() >= floor:
        people[level] = holders(who, level)
    is_shared = people >= floor
    if not 0 < is_shared.sum() <= most_levels or counts[is_shared].sum() < coverage * len(values):
        is_shared &= stands_out(levels, counts) & (people >= MIN_PEOPLE)
        is_other = ~is_shared[level]
        if not is_shared.any() or len(np.unique(who[is_other])) >= MIN_PEOPLE:
            continuous = _fit_quantiles(*evened(values[is_other], who[is_other], floor))
            shares = stored(counts[is_shared] / len(values))
            return Distribution(tuple(levels[is_shared].tolist()), shares, *continuous)
    shared = levels[is_shared]
    nearest = np.where(is_shared, np.cumsum(is_shared) - 1, nearest_of(levels, shared))
    shares = stored(np.bincount(nearest, counts) / len(values))
    return Distribution(tuple(shared.tolist()), shares)


def fit_shape(residuals: np.ndarray, who: np.ndarray) -> Distribution:
    """The skew and tails of residuals, scaled to a mean of 0 and an SD of 1."""
    residuals = drawn_in(residuals - residuals.mean(), who)
    return Distribution((), (), *_fit_quantiles(residuals / max(residuals.std(), 1e-300), who))


def normal_scores(values: np.ndarray) -> np.ndarray:
    """By rank, so that how extreme a value is plays no part. Ties get their mean score."""
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    density = np.exp(-0.5 * ndtri(np.append(0, np.cumsum(counts)) / max(len(values), 1)) ** 2)
    return (-np.diff(density) * len(values) / counts / np.sqrt(2 * np.pi))[level]


def correlation_within(scores: np.ndarray, group: np.ndarray) -> float:
    """Between two scores of one group, or 0 if chance would explain it."""
    sums, squares, sizes = (np.bincount(group, w) for w in (scores, scores**2, None))
    pairs = (sizes * (sizes - 1)).sum()
    if not pairs or not scores.any():
        return 0.0
    correlation = (sums**2 - squares).sum() / max(((sizes - 1) * squares).sum(), 1e-300)
    return round(min(float(correlation), 1), 2) if correlation > 3 * np.sqrt(2 / pairs) else 0.0


def folded(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Values reflected back inside the bounds, so that none pile up on them."""
    inside = values.clip(low, high)
    return (inside + (inside - values) / 2).clip(low, high)


def completed(
    lengths: np.ndarray, is_censored: np.ndarray, who: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each censored length replaced by a longer one, spread as Kaplan and Meier would have it.

    Then whose each length is: a borrowed one counts as its owner's, so that it is no more shared
    than before. Past the last known length, the three longest records stand for all.
    """
    if not is_censored.any():
        return lengths, who
    order = np.lexsort((is_censored, lengths))
    cut = np.flatnonzero(is_censored[order])
    survival = np.cumprod(1 - ~is_censored[order] / np.arange(len(order), 0, -1))
    wanted = survival[cut] * ragged.evenly_spread(len(cut))
    lender, source = np.searchsorted(-survival, -wanted), np.arange(len(order))
    lender = np.where(lender < len(order), lender, len(order) - 1 - cut % MIN_PEOPLE)
    source[order[cut]] = order[np.maximum(lender, cut)]
    return lengths[source], who[source]


def stands_out(levels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Values held far more often than rounding explains, such as 0, a cap, or the code -99."""
    window, total = np.ones(9), counts.sum()
    around, width = (np.convolve(a, window)[4:-4] - a for a in (counts, np.ones(len(counts))))
    # Floors and caps are usual, so the two ends need less evidence.
    times = np.where((levels == levels[0]) | (levels == levels[-1]), 3, 6)
    stands_out = (counts >= times * around / width.clip(1)) & (counts >= max(0.03 * total, 4))
    is_code = np.zeros(len(levels), bool)
    if len(levels) > 4:
        is_code[[0, -1]] = np.diff(levels)[[0, -1]] > levels[-2] - levels[1]
    stands_out |= is_code
    return (
        stands_out | (counts >= max(0.25 * total, 5)) | ((levels == 0) & (levels[~is_code][0] == 0))
    )


def _fit_quantiles(
    values: np.ndarray, who: np.ndarray
) -> tuple[tuple[float, ...], bool, tuple[float, ...], float]:
    """Least squares on the normal Q-Q plot, with as few knots as describe it."""
    if (people := len(set(who.tolist()))) < ENOUGH_PEOPLE:
        return _rough_quantiles(values, who)
    values = drawn_in(values, who)
    origin = origin_of(values)
    low, high = plausible_range(values, who)
    ordered = np.sort(values)[:: len(values) // 2000 + 1] - origin
    if ordered[0] == ordered[-1]:
        centre = stored(ordered[:1])
        return centre, False, centre * 2, origin
    scores = plotting_scores(len(ordered))
    is_log = bool(
        ordered[0] > 0 and _straightness(np.log(ordered), scores) > _straightness(ordered, scores)
    )
    plotted = np.log(ordered) if is_log else ordered
    for count in QUANTILE_COUNTS:
        basis, solver = _knot_solver(len(ordered), count)
        knots = solver @ plotted
        misfit = _sd(basis @ knots - plotted) / _sd(plotted) * np.sqrt(min(people, 2000))
        if misfit < MISFIT or (2 * count - 1) * PEOPLE_PER_QUANTILE > people + PEOPLE_PER_QUANTILE:
            break
    knots = np.maximum.accumulate(knots)
    knots, limits = np.exp(knots) if is_log else knots, np.array([low, high]) - origin
    return stored(knots), is_log, stored(limits), origin


@lru_cache(maxsize=16)
def _knot_solver(n: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrices from `count` knots to n ordered values, and back."""
    place = (plotting_scores(n) + OUTERMOST) / (2 * OUTERMOST) * (count - 1)
    basis = (1 - np.abs(place.clip(0, count - 1)[:, None] - np.arange(count))).clip(0)
    # A slight penalty on bends settles the outer knots, which few values reach.
    bends = np.diff(np.eye(count), 2, axis=0)
    return basis, np.linalg.solve(basis.T @ basis + 0.1 * bends.T @ bends, basis.T)


def _sd(values: np.ndarray) -> float:
    """As `values.std()`, which takes three times as long on a dozen values."""
    centred = values - values.sum() / len(values)
    return float(centred @ centred / len(values)) ** 0.5


def _rough_quantiles(
    values: np.ndarray, who: np.ndarray
) -> tuple[tuple[float, ...], bool, tuple[float, ...], float]:
    """The quantiles serve as bounds too."""
    own, ends = rough(values, who), np.array([-OUTERMOST, OUTERMOST])
    if not own.sd:
        centre = stored(values[:1], 1 if len(np.unique(who)) < MIN_PEOPLE else 3)
        return centre, False, centre * 2, 0.0
    origin = origin_of(own.at(ends))
    return stored(own.at(ends) - origin), own.is_log, stored(own.bounded(ends) - origin), origin


def _straightness(ordered: np.ndarray, scores: np.ndarray) -> float:
    return float(ordered @ scores / max(_sd(ordered), 1e-300))
