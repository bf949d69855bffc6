"""Values as normal scores, and back through smoothed quantiles.

A margin sorts values into ordered classes. All but one are atoms: a category, a score, an assay
limit, a value that many share. The remaining class holds the ordinary, continuous values. Each
cell, a like place in the design, has its own class shares and its own quantiles.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.table import ragged

GRID = np.linspace(-4, 4, 97)
EDGE = 1e-9
MIN_ATOM_SHARE = 0.03
SMOOTHING = 1.3
MANY = 200  # from here on smoothing is slight, and matching moments would only blur sharp bounds
DENSITY = np.exp(-0.5 * GRID**2) / np.exp(-0.5 * GRID**2).sum()


@dataclass(frozen=True)
class Margin:
    bounds: np.ndarray  # cells by classes + 1: cumulative shares
    ordinary: int  # the class of continuous values, or -1
    quantiles: np.ndarray  # cells by GRID

    def at(self, cell: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The class of each score, and the value that it has if that class is the ordinary one."""
        from scipy.special import ndtr, ndtri

        share = ndtr(score).clip(EDGE, 1 - EDGE)
        n_cells, n_bounds = self.bounds.shape
        stacked = (self.bounds + 2 * np.arange(n_cells)[:, None]).ravel()
        kind = np.searchsorted(stacked, share + 2 * cell) - 1 - cell * n_bounds
        if self.ordinary < 0:
            return kind, np.zeros(len(score))
        low, high = self.bounds[cell, self.ordinary], self.bounds[cell, self.ordinary + 1]
        within = ndtri(((share - low) / (high - low).clip(EDGE)).clip(EDGE, 1 - EDGE))
        place = ((within - GRID[0]) / (GRID[1] - GRID[0])).clip(0, len(GRID) - 1 - EDGE)
        left, part = place.astype(int), place % 1
        return kind, self.quantiles[cell, left] * (1 - part) + self.quantiles[cell, left + 1] * part


@dataclass(frozen=True)
class Ranks:
    """The stretch of its cell's distribution that each value, with its ties, takes up."""

    low: np.ndarray
    high: np.ndarray

    def scores(self) -> np.ndarray:
        """The mean normal score over each stretch."""
        from scipy.special import ndtri

        low, high = (np.exp(-0.5 * ndtri(share) ** 2) for share in (self.low, self.high))
        return (low - high) / (self.high - self.low) / np.sqrt(2 * np.pi)


def fit_margin(
    cell: np.ndarray, kind: np.ndarray, n_kinds: int, ordinary: int, values: np.ndarray
) -> tuple[Margin, Ranks]:
    """`values` matter only in the ordinary class. Every cell from 0 up must be occupied."""
    n_cells = int(cell.max()) + 1
    values, slot = np.where(kind == ordinary, values, 0), cell * n_kinds + kind
    order = np.lexsort((values, slot))
    counts = np.bincount(slot, minlength=n_cells * n_kinds)
    ends = np.cumsum(counts)
    sizes = counts.reshape(n_cells, n_kinds).sum(axis=1)
    shares = np.cumsum(counts.reshape(n_cells, n_kinds), axis=1) / sizes[:, None]

    ordered = values[order]
    quantiles = np.zeros((n_cells, len(GRID) if ordinary >= 0 else 0))
    if ordinary >= 0:
        for index, own in enumerate(range(ordinary, len(counts), n_kinds)):
            if counts[own]:
                quantiles[index] = _smoothed_quantiles(ordered[ends[own] - counts[own] : ends[own]])

    tie = np.cumsum(ragged.opens(slot[order]) | ragged.opens(ordered)) - 1
    tie_ends = np.cumsum(tie_sizes := np.bincount(tie))
    high, width = np.empty(len(cell)), np.empty(len(cell))
    high[order], width[order] = tie_ends[tie], tie_sizes[tie]
    high -= (np.cumsum(sizes) - sizes)[cell]
    margin = Margin(np.column_stack([np.zeros(n_cells), shares]), ordinary, quantiles)
    return margin, Ranks((high - width) / sizes[cell], high / sizes[cell])


def _smoothed_quantiles(ordered: np.ndarray) -> np.ndarray:
    """Each quantile mixes several neighbouring values, so that none of them comes back."""
    from scipy.special import ndtri

    n = len(ordered)
    if n < 3:
        return np.full(len(GRID), ordered.mean())
    # A lone extreme value would show through any smoothing, so it is drawn in first.
    reach = (ordered[-2] - ordered[1]) / 3 if n > 3 else (ordered[-1] - ordered[0]) / 3
    ordered = ordered.clip(ordered[1] - reach, ordered[-2] + reach)
    places = ndtri((np.arange(n) + 0.5) / n)
    spread = ordered.std()
    beyond = 0.5 * spread * (GRID - GRID.clip(places[0], places[-1])).clip(-1, 1)
    raw = np.interp(GRID, places, ordered) + beyond
    width = max(SMOOTHING * n**-0.4, 0.04) / (GRID[1] - GRID[0])
    half = int(3 * width) + 1
    kernel = np.exp(-0.5 * (np.arange(-half, half + 1) / width) ** 2)
    padded = raw[np.arange(-half, len(GRID) + half).clip(0, len(GRID) - 1)]
    smooth = np.convolve(padded, kernel / kernel.sum(), "valid")
    centred = smooth - smooth @ DENSITY
    stretch = np.clip(spread / max(np.sqrt(centred**2 @ DENSITY), 1e-300), 0.8, 1.25)
    return ordered.mean() + stretch * centred if n < MANY else smooth


def point_masses(values: np.ndarray, person: np.ndarray, floor: int) -> np.ndarray:
    """Values held far more often than rounding explains, such as 0, -99 or a cap; sorted."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 2:
        return levels
    window = np.ones(9)
    around, width = (np.convolve(a, window)[4:-4] - a for a in (counts, np.ones(len(counts))))
    needed = np.r_[4, np.full(len(levels) - 2, 10), 4] * around / width  # floors and caps are usual
    stands_out = (counts >= needed) & (counts >= max(MIN_ATOM_SHARE * len(values), 5))
    # A code such as -99 lies far from all real values, however few hold it.
    is_code = np.zeros(len(levels), bool)
    if len(levels) > 4:
        gaps = np.diff(levels)[[0, -1]]
        is_code[[0, -1]] = (gaps > levels[-2] - levels[1]) & (counts[[0, -1]] > 1)
    candidates = levels[stands_out | is_code | ((levels == 0) & (levels[~is_code][0] == 0))]
    return np.array([v for v in candidates if len(np.unique(person[values == v])) >= floor])


def with_atoms(values: np.ndarray, atoms: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Each value's class, each class's value (NaN for the ordinary one) and the ordinary class."""
    is_atom = np.isin(values, atoms)
    if is_atom.all():
        return np.searchsorted(atoms, values), atoms, -1
    ordinary = int(np.searchsorted(atoms, np.median(values[~is_atom])))
    position = np.searchsorted(atoms, values)
    kind = np.where(is_atom, position + (position >= ordinary), ordinary)
    return kind, np.insert(atoms.astype(float), ordinary, np.nan), ordinary


def natural_bounds(values: np.ndarray, atoms: np.ndarray, step: float) -> tuple[float, float]:
    """The range for ordinary values: a little beyond the source's, but past no floor or cap."""
    ordered = np.sort(values)
    smallest, largest, inner = float(ordered[0]), float(ordered[-1]), min(5, len(values) - 1)
    # Where values crowd up to their extreme, as at an assay's limit, the bound is the extreme.
    low, high = 2 * smallest - ordered[inner], 2 * largest - ordered[-1 - inner]
    low = max(low, smallest / 2, min(step, smallest)) if smallest >= 0 else low
    high = min(high, largest / 2, max(-step, largest)) if largest <= 0 else high
    # Two digits, so that neither bound gives away the value that it came from.
    low, high = (side * _rounded_up(side * bound) for side, bound in ((-1, low), (1, high)))
    for cap in (1.0, 100.0):  # fractions and percentages
        if smallest >= 0 and 0.95 * cap <= largest <= cap and smallest < cap / 2:
            high = min(high, cap)
    below, above = atoms[atoms <= smallest], atoms[atoms >= largest]
    return (
        max(low, min(below.max() + step, smallest)) if len(below) else low,
        min(high, max(above.min() - step, largest)) if len(above) else high,
    )


def _rounded_up(value: float) -> float:
    unit = 10.0 ** (np.floor(np.log10(abs(value) or 1)) - 1)
    return float(np.ceil(round(value / unit, 6)) * unit)


def folded(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Values brought inside the bounds without piling up on them."""
    inside = values.clip(low, high)
    return (inside + (inside - values) / 2).clip(low, high)
