"""The ways to measure how far apart rows are: Euclidean, Gower and by counting mismatches.

A geometry gives exact distances for chosen pairs, and cheap bounds for all pairs, block by block.
Searches use the bounds to find the few pairs that are worth measuring exactly.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from synpmx_frames.errors import LimitError
from synpmx_frames.evaluate.metrics.inputs import Tables
from synpmx_frames.progress import progress
from synpmx_frames.threads import in_parallel

BLOCK_CELLS = 1_000_000  # with smaller blocks, threads spend their time waiting for each other
MAX_PAIRS = 10**12
MAX_ONE_HOT_LEVELS = 100
ROUNDING = 1e-12
MISSING = -1e30  # in Gower space: equal to itself, and over one range away from any value
type Bounds = Callable[[slice], np.ndarray]  # for these queries, by every reference row


def row_blocks(n_rows: int, n_columns: int, cells: int = BLOCK_CELLS) -> list[slice]:
    step = max(1, cells // max(1, n_columns))
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def by_block[Done](work: Callable[[slice], Done], n_rows: int, n_columns: int) -> Iterable[Done]:
    """`work` on each block of the rows of a matrix that is too large to hold."""
    if n_rows * n_columns > MAX_PAIRS:
        raise LimitError(
            f"Comparing {n_rows:,} rows with {n_columns:,} is over the limit of {MAX_PAIRS:.0e} "
            "pairs, and would take hours. Compare one study or arm at a time."
        )
    blocks = row_blocks(n_rows, n_columns)
    return progress(in_parallel(work, blocks), "Comparing rows", len(blocks))


class Euclidean:
    FAR: ClassVar[float] = np.inf

    def between(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        gap = left - right
        return np.sqrt(np.einsum("ij,ij->i", gap, gap))

    def bounds(self, query: np.ndarray, reference: np.ndarray, *, upper: bool = False) -> Bounds:
        """Squared distances from one matrix product, moved just past its rounding error."""
        slack = 1 + ROUNDING if upper else 1 - ROUNDING
        left = np.column_stack([-2 * query, slack * (query**2).sum(1), np.ones(len(query))])
        right = np.vstack([reference.T, np.ones(len(reference)), slack * (reference**2).sum(1)])
        return lambda rows: left[rows] @ right

    def bound_at(self, distance: np.ndarray) -> np.ndarray:
        """No pair within `distance` has a bound above this."""
        return distance**2


@dataclass(frozen=True)
class Gower:
    """The weighted sum of gaps capped at 1. Level codes are whole, so a mismatch counts 1."""

    FAR: ClassVar[int] = 2**15 - 1
    # Bounds are 16-bit sums, which NumPy works through many times faster than floats.
    COLUMN_STEPS: ClassVar[int] = 1_000
    TOTAL_STEPS: ClassVar[int] = 30_000
    CODES_APART: ClassVar[int] = 28

    weights: np.ndarray
    is_code: np.ndarray

    def between(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.minimum(np.abs(left - right), 1) @ self.weights

    def bounds(self, query: np.ndarray, reference: np.ndarray) -> Bounds:
        steps = np.floor(self.weights * self._scale)
        left, right = self._rounded(query, steps), self._rounded(reference, steps)
        # A scalar cap would put np.minimum on its slow path.
        caps = np.repeat(steps.astype(np.int16)[:, None], len(reference), axis=1)

        def block(rows: slice) -> np.ndarray:
            total = np.zeros((rows.stop - rows.start, len(reference)), np.int16)
            gap = np.empty_like(total)
            for ours, theirs, cap in zip(left[:, rows], right, caps, strict=True):
                np.subtract(ours[:, None], theirs, out=gap)
                total += np.minimum(np.abs(gap, out=gap), cap, out=gap)
            return total

        return block

    def bound_at(self, distance: np.ndarray) -> np.ndarray:
        """Rounding adds at most one step for each column."""
        bound = distance * self._scale + 1 + (~self.is_code).sum()
        return np.minimum(bound, self.FAR - 1).astype(np.int16)

    def projected(self, points: np.ndarray, n_axes: int) -> np.ndarray:
        """Signed sums of the columns. On none of them are two rows further apart than they are."""
        is_missing = points == MISSING
        # From the middle of the range, half a gap is the most to any value; a flag adds the rest.
        parts = np.hstack([np.where(is_missing, 0.5, points.clip(0, 1)), is_missing / 2])
        signs = np.random.default_rng(0).choice([-1, 1], (parts.shape[1], n_axes))
        return parts @ (signs * np.tile(self.weights, 2)[:, None])

    @property
    def _scale(self) -> float:
        return min(self.COLUMN_STEPS / self.weights.max(), self.TOTAL_STEPS / self.weights.sum())

    def _rounded(self, points: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Clipping numbers and wrapping codes can only shrink a gap, so the bound holds."""
        near = np.where(self.is_code, points % self.CODES_APART, points.clip(-2, self.CODES_APART))
        near[points == MISSING] = -3
        return np.ascontiguousarray(np.rint(near * steps).astype(np.int16).T)


class Mismatches:
    """The number of columns whose codes differ. Bounds are bytes, so they stop at `FAR`."""

    FAR: ClassVar[int] = 255

    def between(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left != right).sum(axis=1)

    def bounds(self, query: np.ndarray, reference: np.ndarray) -> Bounds:
        """Leaving out columns and wrapping codes can only hide a difference."""
        left, right = (
            np.ascontiguousarray((side[:, : self.FAR - 1] % 256).T, np.uint8)
            for side in (query, reference)
        )

        def block(rows: slice) -> np.ndarray:
            total = np.zeros((rows.stop - rows.start, len(reference)), np.uint8)
            differs = np.empty(total.shape, bool)
            for ours, theirs in zip(left[:, rows], right, strict=True):
                total += np.not_equal(ours[:, None], theirs, out=differs).view(np.uint8)
            return total

        return block

    def bound_at(self, distance: np.ndarray) -> np.ndarray:
        return np.minimum(distance, self.FAR - 1).astype(np.uint8)


type Geometry = Euclidean | Gower | Mismatches
EUCLIDEAN, MISMATCHES = Euclidean(), Mismatches()


def gower_space(tables: Tables) -> tuple[Gower, list[np.ndarray]]:
    """The geometry and each side's points. Numbers are in units of the real table's range."""
    low, high = _extremes(tables.values[0])
    is_code = tables.is_category | ~(high > low)
    origin, span = np.where(is_code, 0, low), np.where(is_code, 1, high - low)
    points = (np.vstack(tables.values) - origin) / span
    is_missing = np.isnan(points)
    for column in np.flatnonzero(is_code & ~tables.is_category):  # no range: compare exactly
        points[:, column] = np.unique(points[:, column], return_inverse=True)[1]
    points[is_missing] = MISSING
    return Gower(tables.weights / tables.weights.sum(), is_code), tables.split(points)


def euclidean_space(tables: Tables, fit: np.ndarray | None = None) -> list[np.ndarray]:
    """Each side's points: numbers standardised on `fit` (the real table), then levels as 0/1."""
    fit = tables.values[0] if fit is None else fit
    values, is_category = np.vstack(tables.values), tables.is_category
    is_number = ~is_category & varies(fit)
    scale = np.sqrt(tables.weights)
    parts = [standardised(values[:, is_number], fit[:, is_number]) * scale[is_number]]
    for column in np.flatnonzero(is_category):
        parts.append(one_hot(values[:, column], MAX_ONE_HOT_LEVELS) * scale[column])
    return tables.split(np.hstack(parts))


def varies(values: np.ndarray) -> np.ndarray:
    low, high = _extremes(values)
    return high > low


def standardised(values: np.ndarray, fit: np.ndarray) -> np.ndarray:
    """Gaps filled with the median of `fit`, in its sample SDs. Each column must vary there."""
    if np.isnan(values).any() or np.isnan(fit).any():
        ordered, count = np.sort(fit, axis=0), (~np.isnan(fit)).sum(0)
        middle = np.take_along_axis(ordered, np.array([(count - 1) // 2, count // 2]), 0).mean(0)
        values, fit = (np.where(np.isnan(part), middle, part) for part in (values, fit))
    return (values - fit.mean(0)) / fit.std(0, ddof=1) if fit.size else values


def one_hot(codes: np.ndarray, max_levels: int) -> np.ndarray:
    """One column for each level in use, missing included. The rarest levels share a column."""
    codes = np.nan_to_num(np.minimum(codes, max_levels - 1), nan=max_levels)
    return codes[:, None] == np.unique(codes)


def principal_axes(fit: np.ndarray, keep: float = 1.0) -> np.ndarray:
    """The leading axes as columns: as many as hold the share `keep` of the variance."""
    centred = fit - fit.mean(0)
    variance, axes = np.linalg.eigh(centred.T @ centred)
    variance, axes = variance[::-1], axes[:, ::-1]
    is_needed = np.cumsum(variance) - variance < keep * variance.sum()
    return axes[:, is_needed & (variance > 1e-11 * variance.max(initial=0))]


def _extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)
