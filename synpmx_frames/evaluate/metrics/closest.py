"""Distance to the closest real record: the holdout share, the ratio, and near-copies."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from synpmx_frames.evaluate.metrics.base import (
    ALPHA,
    Metric,
    central,
    generator,
    permuted_sums,
    upper_tail,
    verdict,
)
from synpmx_frames.evaluate.metrics.geometry import ROUNDING, Gower, gower_space, varies
from synpmx_frames.evaluate.metrics.inputs import ColumnOptions, read_tables, require_holdout
from synpmx_frames.evaluate.metrics.neighbours import (
    distinct,
    nearest,
    nearest_others,
    nearest_pairs,
)
from synpmx_frames.options import require_between, require_whole
from synpmx_frames.table.frames import Frame

CLOSE_QUANTILE = 0.05
MIN_ROWS_FOR_RATIO = 6
MEDIAN_ERROR = 1.2533  # the standard error of a median, over that of a mean
WIDEST_LOG_MARGIN = 10.0
# Chance alone gives some near-copies in a table of few columns, but hardly any this much closer.
STRICTER = 0.01


@dataclass(frozen=True, repr=False, kw_only=True)
class Dcr(Metric):
    TITLE = "Distance to closest record, against a holdout"
    MEANING = "closer_to_train"

    closer_to_train: float | None = None
    closer_to_test: float | None = None
    score: float | None = None


@dataclass(frozen=True, repr=False, kw_only=True)
class DcrRatio(Metric):
    TITLE = "Distance to closest record, against the real rows' own"
    MEANING = "ratio"

    exact_match_rate: float | None = None
    real_exact_match_rate: float | None = None
    close_share: float | None = None


@dataclass(frozen=True, repr=False, kw_only=True)
class NearCopies(Metric):
    TITLE = "Near-copies of real rows"
    MEANING = "count"

    rows: tuple[int, ...] = ()
    real_rows: tuple[int, ...] = ()


def dcr(
    real: Frame,
    synthetic: Frame,
    holdout: Frame | None = None,
    *,
    subsample_test_size: bool = False,
    max_rows: int | None = None,
    seed: int = 0,
    **options: Unpack[ColumnOptions],
) -> Dcr:
    """The share of synthetic rows that are nearer a training row than any holdout row.

    With no leak it is the training table's share of all real rows (`expected`). `score` is 1 there
    and 0 if every row is nearer training. Nothing is subsampled unless you ask, since that dilutes
    a leak: `max_rows` caps each table, and `subsample_test_size` averages over holdout-sized parts
    of the training table.
    """
    require_holdout(holdout)
    rng = generator(seed)
    tables = read_tables(real, synthetic, holdout, **options)
    tables = tables.recording(subsample_test_size=subsample_test_size, max_rows=max_rows, seed=seed)
    if max_rows is not None:
        require_whole("max_rows", max_rows)
        tables = replace(tables, values=[rng.permutation(v)[:max_rows] for v in tables.values])
    if reason := tables.shortfall(real=2, synthetic=1, holdout=2):
        return tables.result(Dcr, reason=reason)

    geometry, (train, voters, test) = gower_space(tables)
    parts = [train]
    if subsample_test_size and len(train) > len(test):
        n_parts = -(-len(train) // len(test))
        parts = [rng.choice(train, len(test), replace=False) for _ in range(n_parts)]
    shares, nulls = zip(*(train_share(p, voters, test, geometry, rng) for p in parts), strict=True)
    share, null = float(np.mean(shares)), np.concatenate(nulls)
    expected = len(parts[0]) / (len(parts[0]) + len(test))
    return tables.result(
        Dcr,
        value=share,
        expected=expected,
        interval=central(null),
        **verdict(upper_tail(share, null)),
        closer_to_train=share,
        closer_to_test=1 - share,
        score=min(1.0, (1 - share) / (1 - expected)),
    )


def train_share(
    train: np.ndarray,
    voters: np.ndarray,
    test: np.ndarray,
    geometry: Gower,
    rng: np.random.Generator,
) -> tuple[float, np.ndarray]:
    """Each voter splits one vote among its nearest rows. Gives train's share, and its null."""
    candidates = np.vstack([train, test])
    kind, first, copies = distinct(candidates)
    votes = np.zeros(len(first))
    for voter, chosen, _ in nearest_pairs(voters, candidates[first], geometry):
        tied = np.bincount(voter - voter[0], copies[chosen])[voter - voter[0]]
        votes += np.bincount(chosen, 1 / tied, len(votes))
    shares = votes[kind] / len(voters)
    return min(1.0, float(shares[: len(train)].sum())), permuted_sums(shares, len(train), rng)


def dcr_ratio(real: Frame, synthetic: Frame, **options: Unpack[ColumnOptions]) -> DcrRatio:
    """The median distance to the nearest real row, over the same among the real rows.

    It needs no holdout. About 1 means no closer than real rows are to each other; copies give 0.
    `close_share` is the share of synthetic rows below the real rows' 5th percentile.
    """
    from scipy.special import stdtrit

    tables = read_tables(real, synthetic, **options)
    if reason := tables.shortfall(real=MIN_ROWS_FOR_RATIO, synthetic=1):
        return tables.result(DcrRatio, reason=reason)
    geometry, (ours, theirs) = gower_space(tables)
    own = nearest_others(ours, geometry).distance[:, 0]
    across = nearest(theirs, ours, geometry).distance[:, 0]
    figures = {
        "exact_match_rate": float((across <= ROUNDING).mean()),
        "real_exact_match_rate": float((own <= ROUNDING).mean()),
        "close_share": float((across < np.quantile(own, CLOSE_QUANTILE) - ROUNDING).mean()),
    }
    if (typical := np.median(own)) <= ROUNDING:
        reason = "Most real rows have an identical real row, so their median distance is zero."
        return tables.result(DcrRatio, reason=reason, **figures)

    # Neighbours share their distances, so in simulation three real rows count as one.
    n_distinct = len(ours) / 3
    error = MEDIAN_ERROR * own.std(ddof=1) / typical * np.sqrt(1 / len(theirs) + 1 / n_distinct)
    margin = min(stdtrit(n_distinct - 1, 1 - ALPHA / 2) * error, WIDEST_LOG_MARGIN)
    interval = (float(np.exp(-margin)), float(np.exp(margin)))
    ratio = float(np.median(across) / typical)
    return tables.result(
        DcrRatio,
        value=ratio,
        expected=1.0,
        interval=interval,
        flagged=ratio < interval[0] - ROUNDING,
        **figures,
    )


def near_copies(
    real: Frame, synthetic: Frame, *, threshold: float = 0.1, **options: Unpack[ColumnOptions]
) -> NearCopies:
    """Synthetic rows far closer to one real row than any other real row is.

    A near-copy is within `threshold` times its real row's own nearest-neighbour distance, on the
    numeric columns. `rows` and `real_rows` give the positions of each pair. With few columns some
    arise by chance, so the count is judged against how often real rows do this to each other.
    """
    from scipy.special import betaln, gammaln

    require_between("threshold", threshold, 1e-9, 0.5)
    tables = read_tables(real, synthetic, **options).recording(threshold=threshold)
    reason = tables.shortfall(real=3, synthetic=1)
    tables = tables.only(~tables.is_category & varies(tables.values[0]))
    if reason or not tables.names:
        return tables.result(
            NearCopies, reason=reason or "No numeric column varies in the real table."
        )

    geometry, (ours, theirs) = gower_space(tables)
    own, across = nearest_others(ours, geometry, k=2), nearest(theirs, ours, geometry)
    match, neighbour = across.position[:, 0], own.position[:, 0]
    closeness = _ratio(across.distance[:, 0], own.distance[match, 0])
    # Take each real row for a synthetic one: its neighbour's own distance is then to a third row.
    is_mutual = own.position[neighbour, 0] == np.arange(len(ours))
    by_chance = _ratio(own.distance[:, 0], own.distance[neighbour, is_mutual.astype(int)])

    n, m = len(ours), len(theirs)
    counts = np.arange(m + 1)

    def chance_counts(limit: float) -> np.ndarray:
        """Beta-binomial probabilities, since the real rows give the chance rate only roughly."""
        hits = (by_chance < limit).sum()
        a, b = max(hits + n * _smooth_rate(by_chance, limit), 1e-12), n - hits + 1
        ways = gammaln(m + 1) - gammaln(counts + 1) - gammaln(m - counts + 1)
        return np.exp(ways + betaln(counts + a, m - counts + b) - betaln(a, b))

    rows, chance = np.flatnonzero(closeness < threshold), chance_counts(threshold)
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
        real_rows=tuple(match[rows].tolist()),
    )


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
