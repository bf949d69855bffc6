"""Distance to the closest real record: the holdout share, and the ratio."""

from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
lazy from scipy.special import stdtrit

from synpmx_frames.evaluate.metrics.base import (
    ALPHA,
    Metric,
    central,
    generator,
    permuted_sums,
    upper_tail,
    verdict,
)
from synpmx_frames.evaluate.metrics.geometry import ROUNDING, Geometry, gower_space
from synpmx_frames.evaluate.metrics.inputs import ColumnOptions, read_tables, require_holdout
from synpmx_frames.evaluate.metrics.neighbours import (
    distinct,
    nearest,
    nearest_others,
    nearest_pairs,
)
from synpmx_frames.options import require_whole
from synpmx_frames.progress import shows_progress
from synpmx_frames.table.frames import Frame

CLOSE_QUANTILE = 0.05
MIN_ROWS_FOR_RATIO = 6
MEDIAN_ERROR = 1.2533  # the standard error of a median, over that of a mean
WIDEST_LOG_MARGIN = 10.0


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


@shows_progress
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

    With no leak, this is the training table's share of all real rows. Nothing is subsampled unless
    you ask, since that dilutes a leak.

    Parameters
    ----------
    real, synthetic : DataFrame
        The two tables.
    holdout : DataFrame
        Real rows that the generator never saw.
    subsample_test_size : bool, default False
        Average over parts of the training table that are the size of the holdout.
    max_rows : int, optional
        Use at most this many rows of each table.
    seed : int, default 0
        For the random draws.
    **options
        `columns`, `categorical` and `weights`, which `help(spx.metrics)` explains.

    Returns
    -------
    Metric
        `value` is the share. `score` is 1 with no leak, and 0 if every row is nearer a training
        row.

    Examples
    --------
    >>> study, holdout = spx.example(40).pmx.split(0.5, seed=1)
    >>> found = study.pmx.dcr(study, holdout)  # a copy
    >>> found.value, found.expected, found.flagged
    (1.0, 0.5, True)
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
    geometry: Geometry,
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


@shows_progress
def dcr_ratio(real: Frame, synthetic: Frame, **options: Unpack[ColumnOptions]) -> DcrRatio:
    """The median distance to the nearest real row, over the same among the real rows.

    It needs no holdout. About 1 means no closer than real rows are to each other.

    Parameters
    ----------
    real, synthetic : DataFrame
        The two tables.
    **options
        `columns`, `categorical` and `weights`, which `help(spx.metrics)` explains.

    Returns
    -------
    Metric
        `value` is the ratio. `close_share` is the share of synthetic rows that are closer than the
        real rows' 5th percentile, and `exact_match_rate` the share that equal a real row.

    Examples
    --------
    >>> study = spx.example(24)
    >>> found = study.pmx.dcr_ratio(study)  # a copy
    >>> found.value, found.exact_match_rate
    (0.0, 1.0)
    """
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
