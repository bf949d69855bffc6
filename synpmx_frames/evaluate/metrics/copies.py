"""Synthetic rows that are far closer to one real row than any other real row is."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np
lazy from scipy.spatial import KDTree
lazy from scipy.special import betaln, gammaln

from synpmx_frames.evaluate.metrics.base import ALPHA, Metric, verdict
from synpmx_frames.evaluate.metrics.geometry import ROUNDING, Gower, gower_space, row_blocks, varies
from synpmx_frames.evaluate.metrics.inputs import ColumnOptions, read_tables
from synpmx_frames.evaluate.metrics.neighbours import distinct, measured, nearest, nearest_others
from synpmx_frames.options import require_between
from synpmx_frames.progress import shows_progress
from synpmx_frames.table.frames import Frame

# Chance alone gives some near-copies in a table of few columns, but hardly any this much closer.
STRICTER = 0.01
# A larger table is screened first, and this many of its rows give the usual closeness.
SAMPLE_ROWS = 500
BALLS_AT_ONCE = 1_000
FULL_BALL = 0.01  # of the rows; where the tree clears fewer, comparing every pair is quicker
PROJECTIONS = 12


@dataclass(frozen=True, repr=False, kw_only=True)
class NearCopies(Metric):
    TITLE = "Near-copies of real rows"
    MEANING = "count"

    rows: tuple[int, ...] = ()
    real_rows: tuple[int, ...] = ()


@shows_progress
def near_copies(
    real: Frame, synthetic: Frame, *, threshold: float = 0.1, **options: Unpack[ColumnOptions]
) -> NearCopies:
    """Count the synthetic rows that are far closer to one real row than any other real row is.

    Only numeric columns are read. With few columns some near-copies arise by chance, so the count
    is judged against how often real rows are near-copies of each other.

    Parameters
    ----------
    real, synthetic : DataFrame
        The two tables.
    threshold : float, default 0.1
        A near-copy is within this many times its real row's distance to the nearest other real row.
    **options
        `columns`, `categorical` and `weights`, which `help(spx.metrics)` explains.

    Returns
    -------
    Metric
        `value` is the count. `rows` and `real_rows` give the positions of each pair.

    Examples
    --------
    >>> study = spx.example(24)
    >>> found = study.pmx.near_copies(study)  # a copy
    >>> found.value, found.flagged
    (24, True)
    """
    require_between("threshold", threshold, 1e-9, 0.5)
    tables = read_tables(real, synthetic, **options).recording(threshold=threshold)
    reason = tables.shortfall(real=3, synthetic=1)
    tables = tables.only(~tables.is_category & varies(tables.values[0]))
    if reason or not tables.names:
        return tables.result(
            NearCopies, reason=reason or "No numeric column varies in the real table."
        )

    geometry, (ours, theirs) = gower_space(tables)
    sample = np.random.default_rng(0).permutation(len(ours))[:SAMPLE_ROWS]
    suspects, real_suspects = _suspects(ours, theirs, geometry, threshold)
    judged = np.union1d(sample, real_suspects)
    closeness, match, by_chance = _closeness(ours, theirs[suspects], judged, geometry)
    typical = by_chance[np.isin(judged, sample)]

    n, m = len(ours), len(theirs)
    counts = np.arange(m + 1)

    def chance_counts(limit: float) -> np.ndarray:
        """Beta-binomial probabilities, since the real rows give the chance rate only roughly."""
        hits = (by_chance < limit).sum()
        a, b = max(hits + n * _smooth_rate(typical, limit), 1e-12), n - hits + 1
        ways = gammaln(m + 1) - gammaln(counts + 1) - gammaln(m - counts + 1)
        return np.exp(ways + betaln(counts + a, m - counts + b) - betaln(a, b))

    is_copy, chance = closeness < threshold, chance_counts(threshold)
    rows = suspects[is_copy]
    n_stricter = (closeness < threshold * STRICTER).sum()
    low, high = np.searchsorted(np.cumsum(chance), [ALPHA / 2, 1 - ALPHA / 2])
    return tables.result(
        NearCopies,
        value=len(rows),
        expected=round(float(chance @ counts), 2),
        interval=(int(low), int(high)),
        **verdict(
            chance[len(rows) :].sum(), chance_counts(threshold * STRICTER)[n_stricter:].sum()
        ),
        rows=tuple(rows.tolist()),
        real_rows=tuple(match[is_copy].tolist()),
    )


def _closeness(
    ours: np.ndarray, theirs: np.ndarray, judged: np.ndarray, geometry: Gower
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each synthetic row's distance to its nearest real row over that row's own, and that row.

    Last, the same ratio for the `judged` real rows, each taken for a synthetic one: its
    neighbour's own distance is then to a third row.
    """
    across = nearest(theirs, ours, geometry)
    distance, position = np.zeros((len(ours), 2)), np.zeros((len(ours), 2), int)
    distance[judged], position[judged] = nearest_others(ours, geometry, k=2, of=judged)
    match, neighbour = across.position[:, 0], position[judged, 0]
    rest = np.setdiff1d(np.append(match, neighbour), judged)
    distance[rest], position[rest] = nearest_others(ours, geometry, k=2, of=rest)
    is_mutual = position[neighbour, 0] == judged
    by_chance = _ratio(distance[judged, 0], distance[neighbour, is_mutual.astype(int)])
    return _ratio(across.distance[:, 0], distance[match, 0]), match, by_chance


def _suspects(
    ours: np.ndarray, theirs: np.ndarray, geometry: Gower, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """The synthetic rows, and the real ones, that could be near-copies. None is missed.

    No projection puts two rows further apart than they are, so a tree of projections clears most
    rows without comparing every pair.
    """
    n = len(ours)
    everyone = np.arange(len(theirs)), np.arange(n)
    if n <= SAMPLE_ROWS:
        return everyone
    rows = np.vstack([ours, theirs])
    points = geometry.projected(rows, PROJECTIONS)
    kind, first, copies = distinct(ours)
    lone = first[copies == 1]
    # Of any three real rows, one is neither this row nor its copy: that bounds its own distance.
    _, fairly_near = KDTree(points[:n]).query(points[lone], k=3, eps=10)
    own = np.max([measured(ours, lone, ours, other, geometry) for other in fairly_near.T], axis=0)
    reach = threshold * own + ROUNDING

    tree, tried = KDTree(points), slice(None, None, len(lone) // SAMPLE_ROWS + 1)
    sizes = tree.query_ball_point(points[lone[tried]], reach[tried], p=np.inf, return_length=True)
    if sizes.sum() > len(sizes) * (1 + FULL_BALL * len(rows)):
        return everyone

    # A row with an identical twin has no copy but that twin, and a third one hides them both.
    is_suspect = np.append(copies[kind] == 2, np.zeros(len(theirs), bool))
    for block in row_blocks(len(lone), 1, BALLS_AT_ONCE):
        near = tree.query_ball_point(points[lone[block]], reach[block], p=np.inf, workers=-1)
        found = np.concatenate(near)
        ball = np.repeat(np.arange(block.start, block.stop), list(map(len, near)))
        is_within = measured(rows, lone[ball], rows, found, geometry) <= reach[ball]
        is_suspect[found[is_within & (found != lone[ball])]] = True
    return np.flatnonzero(is_suspect[n:]), np.flatnonzero(is_suspect[:n])


def _ratio(distance: np.ndarray, own: np.ndarray) -> np.ndarray:
    """A real row with an identical twin singles out nobody, so nothing counts as its copy."""
    return np.divide(distance, own, out=np.full(len(own), np.inf), where=own > ROUNDING)


def _smooth_rate(ratios: np.ndarray, limit: float) -> float:
    """The chance of a ratio below `limit`, where a small table shows none.

    Among points scattered in D dimensions it is about limit ** D, and the log of a ratio below 1
    is about exponential with mean -1 / D.
    """
    logs = np.log(ratios[(ratios > ROUNDING) & (ratios < 1)])
    return float(limit ** (-1 / logs.mean())) if len(logs) else 0.0
