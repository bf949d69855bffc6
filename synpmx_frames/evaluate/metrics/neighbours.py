"""Exact nearest neighbours in either geometry, in memory that does not grow with the pairs."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from synpmx_frames.evaluate.metrics.geometry import (
    EUCLIDEAN,
    ROUNDING,
    Geometry,
    by_block,
    row_blocks,
)
from synpmx_frames.table import ragged

# Below this, measuring every duplicate row costs less than finding the duplicates.
MIN_ROWS_TO_THIN = 400
COLUMNS_AT_ONCE = 6


class Neighbours(NamedTuple):
    """One row for each query, nearest first."""

    distance: np.ndarray
    position: np.ndarray


class Pairs(NamedTuple):
    query: np.ndarray
    reference: np.ndarray
    distance: np.ndarray


def nearest(
    query: np.ndarray, reference: np.ndarray, geometry: Geometry = EUCLIDEAN, k: int = 1
) -> Neighbours:
    """The `k` nearest reference rows of each query."""
    kept = np.arange(len(reference))
    if len(reference) >= MIN_ROWS_TO_THIN:
        kind = distinct(reference)[0]
        order = np.argsort(kind, kind="stable")
        kept = np.sort(order[ragged.position_in_run(kind[order]) < k])
    distance, position = np.empty((len(query), k)), np.empty((len(query), k), int)
    for pairs in nearest_pairs(query, reference[kept], geometry, k):
        first = np.flatnonzero(ragged.opens(pairs.query))
        rows, best = pairs.query[first], first[:, None] + np.arange(k)
        distance[rows], position[rows] = pairs.distance[best], kept[pairs.reference[best]]
    return Neighbours(distance, position)


def nearest_others(
    points: np.ndarray, geometry: Geometry = EUCLIDEAN, k: int = 1, of: np.ndarray | None = None
) -> Neighbours:
    """The `k` nearest other rows of the same table, for every row or for the positions `of`."""
    of = np.arange(len(points)) if of is None else of
    found = nearest(points[of], points, geometry, k + 1)
    is_self = found.position == of[:, None]
    is_self[:, 0] |= ~is_self.any(1)  # duplicates took its place
    return Neighbours(*(part[~is_self].reshape(-1, k) for part in found))


def nearest_pairs(
    query: np.ndarray, reference: np.ndarray, geometry: Geometry, k: int = 1
) -> Iterable[Pairs]:
    """Each query's `k` nearest rows and all that tie with them, by query and then by distance."""

    bounds = geometry.bounds(query, reference)

    def search(block: slice) -> Pairs:
        bound = bounds(block)
        local, guesses = np.arange(len(bound)), np.empty((len(bound), k), int)
        for rank in range(k):
            guesses[:, rank] = bound.argmin(1)
            bound[local, guesses[:, rank]] = geometry.FAR
        rows, columns = np.repeat(local, k), guesses.ravel()
        distance = measured(query[block], rows, reference, columns, geometry)
        reach = geometry.bound_at(with_ties(distance.reshape(-1, k).max(1)))
        rival_rows, rivals = np.divmod(np.flatnonzero(bound <= reach[:, None]), len(reference))

        rows, columns = np.append(rows, rival_rows), np.append(columns, rivals)
        distance = np.append(
            distance, measured(query[block], rival_rows, reference, rivals, geometry)
        )
        order = np.lexsort((columns, distance, rows))
        kth = distance[order][np.searchsorted(rows[order], local) + k - 1]
        order = order[distance[order] <= with_ties(kth)[rows[order]]]
        return Pairs(rows[order] + block.start, columns[order], distance[order])

    return by_block(search, len(query), len(reference))


def measured(
    left: np.ndarray,
    left_rows: np.ndarray,
    right: np.ndarray,
    right_rows: np.ndarray,
    geometry: Geometry,
) -> np.ndarray:
    """The exact distances of these pairs of rows."""
    distance = np.empty(len(left_rows))
    for part in row_blocks(len(distance), left.shape[1]):
        distance[part] = geometry.between(left[left_rows[part]], right[right_rows[part]])
    return distance


def with_ties(distance: np.ndarray) -> np.ndarray:
    """The largest distance that differs from this one by rounding only."""
    return distance * (1 + ROUNDING) + ROUNDING


def distinct(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's kind, numbered by first appearance; then each kind's first row, and its count."""
    kind = np.zeros(len(points), int)
    for start in range(0, points.shape[1], COLUMNS_AT_ONCE):
        if kind.max(initial=0) < len(points) - 1:  # often the first few tell all rows apart
            kind = ragged.codes_of(kind, *points.T[start : start + COLUMNS_AT_ONCE])
    return kind, np.flatnonzero(ragged.is_new(kind)), np.bincount(kind)
