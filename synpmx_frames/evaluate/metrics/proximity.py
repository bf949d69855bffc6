"""Who is nearest to whom among principal components: adversarial accuracy and local cloaking."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from synpmx_frames.errors import OptionError
from synpmx_frames.evaluate.metrics.base import DRAWS_IF_LARGE, Metric, central, generator
from synpmx_frames.evaluate.metrics.geometry import (
    EUCLIDEAN,
    ROUNDING,
    by_block,
    euclidean_space,
    principal_axes,
)
from synpmx_frames.evaluate.metrics.inputs import ColumnOptions, Tables, read_tables
from synpmx_frames.evaluate.metrics.neighbours import nearest, with_ties
from synpmx_frames.options import require_between, require_whole
from synpmx_frames.progress import shows_progress
from synpmx_frames.table.frames import Frame

MIN_SIDE = 3
NULL_SPLITS = 50
MAX_DRAWS = 20
# Past this many rows a side, the null is scaled from this size and fewer draws are averaged.
SMALL_SIDE = 150
# Enough rows to know a share within a point. Each is still compared with every row drawn.
MAX_JUDGED = 5_000
NO_SPREAD = "The real rows are all alike, so they have no principal components."


@dataclass(frozen=True, repr=False, kw_only=True)
class AdversarialAccuracy(Metric):
    TITLE = "Nearest-neighbour adversarial accuracy"
    MEANING = "accuracy"

    # 5th percentiles of the distance to the nearest real row
    synthetic_distance_p05: float | None = None
    real_distance_p05: float | None = None


@dataclass(frozen=True, repr=False, kw_only=True)
class LocalCloaking(Metric):
    TITLE = "Local cloaking and hidden rate"
    MEANING = "median_cloaking"

    hidden_rate: float | None = None
    expected_hidden_rate: float | None = None
    n_anchors: int | None = None


@shows_progress
def adversarial_accuracy(
    real: Frame,
    synthetic: Frame,
    *,
    variance: float = 0.9,
    size: int | None = None,
    seed: int = 0,
    **options: Unpack[ColumnOptions],
) -> AdversarialAccuracy:
    """How often a row's nearest neighbour is in its own table (Yale et al., 2020).

    Parameters
    ----------
    real, synthetic : DataFrame
        The two tables.
    variance : float, default 0.9
        Distances are taken on the principal components that hold this share of the variance.
    size : int, optional
        Rows to draw from each table. By default, half the real table.
    seed : int, default 0
        For the random draws.
    **options
        `columns`, `categorical` and `weights`, which `help(spx.metrics)` explains.

    Returns
    -------
    Metric
        A `value` near 0.5 is ideal. Below `interval`, which comes from halving the real table, the
        generator has memorised rows, and the result is flagged. Above it, the tables are easy to
        tell apart.

    Examples
    --------
    >>> study = spx.example(24)
    >>> found = study.pmx.adversarial_accuracy(study)  # a copy
    >>> found.value < 0.5
    True
    """
    rng = generator(seed)
    if size is not None:
        require_whole("size", size, least=MIN_SIDE)
    tables = read_tables(real, synthetic, **options)
    tables = tables.recording(variance=variance, size=size, seed=seed)
    reason = tables.shortfall(real=max(2 * MIN_SIDE, size or 0), synthetic=size or MIN_SIDE)
    ours, theirs = _components(tables, variance)
    if reason or not ours.size:
        return tables.result(AdversarialAccuracy, reason=reason or NO_SPREAD)

    size = size or min(len(ours) // 2, len(theirs))
    n_draws = int(np.clip(MAX_DRAWS * (SMALL_SIDE / size) ** 2, 1, MAX_DRAWS))
    draws = [
        _contest(rng.choice(ours, size, replace=False), rng.choice(theirs, size, replace=False))
        for _ in range(n_draws)
    ]
    accuracies, distances = zip(*draws, strict=True)
    accuracy = float(np.mean(accuracies))
    synthetic_distance, real_distance = np.quantile(distances, 0.05, axis=2).mean(axis=0).tolist()

    half = min(size, len(ours) // 2, SMALL_SIDE)
    splits = (np.split(rng.choice(ours, 2 * half, replace=False), 2) for _ in range(NULL_SPLITS))
    null = np.array([_contest(*halves)[0] for halves in splits])
    interval = central(0.5 + (null - 0.5) * np.sqrt(half / min(size, MAX_JUDGED)))
    return tables.result(
        AdversarialAccuracy,
        value=accuracy,
        expected=0.5,
        interval=interval,
        flagged=accuracy < interval[0] - ROUNDING,
        synthetic_distance_p05=synthetic_distance,
        real_distance_p05=real_distance,
    )


def _contest(real: np.ndarray, synthetic: np.ndarray) -> tuple[float, np.ndarray]:
    """The accuracy; and the distances to the nearest real row, from each table."""
    judged = np.vstack([real[:MAX_JUDGED], synthetic[:MAX_JUDGED]])  # the rows are in random order
    to_real, to_synthetic = (nearest(judged, table, k=2).distance for table in (real, synthetic))
    n = len(judged) // 2  # in its own table, the nearest row is the row itself
    own = np.append(to_real[:n, 1], to_synthetic[n:, 1])
    other = np.append(to_synthetic[:n, 0], to_real[n:, 0])
    wins, losses = with_ties(own) < other, with_ties(other) < own
    return 0.5 + (wins.mean() - losses.mean()) / 2, np.array([other[n:], own[:n]])


@shows_progress
def local_cloaking(
    real: Frame,
    synthetic: Frame,
    anchors: Sequence[int] | np.ndarray,
    *,
    variance: float = 0.9,
    seed: int = 0,
    **options: Unpack[ColumnOptions],
) -> LocalCloaking:
    """How many synthetic rows are nearer a real row than its own avatar (Guillaudeux, 2023).

    Parameters
    ----------
    real, synthetic : DataFrame
        The two tables.
    anchors : list of int
        For each synthetic row, the position of the real row that it was built on.
    variance : float, default 0.9
        Distances are taken on the principal components that hold this share of the variance.
    seed : int, default 0
        For the random draws.
    **options
        `columns`, `categorical` and `weights`, which `help(spx.metrics)` explains.

    Returns
    -------
    Metric
        `value` is the median count, and `hidden_rate` the share of anchors with at least one such
        row. The expected figures are those of avatars that owe nothing to their anchors.

    Examples
    --------
    >>> table = pd.DataFrame({"WT": [61.0, 70.5, 82.0, 95.0], "AGE": [34, 58, 41, 66]})
    >>> spx.metrics.local_cloaking(table, table, anchors=[0, 1, 2, 3]).hidden_rate  # a copy
    0.0
    """
    rng = generator(seed)
    tables = read_tables(real, synthetic, **options).recording(variance=variance, seed=seed)
    anchors = _checked_anchors(anchors, *tables.sizes.values())
    reason = tables.shortfall(real=2, synthetic=2)
    ours, theirs = _components(tables, variance)
    if reason or not ours.size:
        return tables.result(LocalCloaking, reason=reason or NO_SPREAD)

    used, owner, n_avatars = np.unique(anchors, return_inverse=True, return_counts=True)
    to_avatar = np.full(len(used), np.inf)
    np.minimum.at(to_avatar, owner, EUCLIDEAN.between(ours[anchors], theirs))
    squared = EUCLIDEAN.bounds(ours[used], theirs, upper=True)

    def nearer(rows: slice) -> np.ndarray:
        return (squared(rows) < to_avatar[rows, None] ** 2).view(np.uint8).sum(1, dtype=np.uint32)

    cloaking = np.concatenate(list(by_block(nearer, len(used), len(theirs))))

    # Were its avatars random rows, each other row would be nearer with a beta-distributed chance.
    others = len(theirs) - n_avatars
    null = [np.median(rng.binomial(others, rng.beta(1, n_avatars))) for _ in range(DRAWS_IF_LARGE)]
    return tables.result(
        LocalCloaking,
        value=float(np.median(cloaking)),
        expected=float(np.median(null)),
        interval=central(np.array(null)),
        hidden_rate=float((cloaking > 0).mean()),
        expected_hidden_rate=float(others.mean() / len(theirs)),
        n_anchors=len(used),
    )


def _checked_anchors(anchors: Sequence[int] | np.ndarray, n: int, m: int) -> np.ndarray:
    positions = np.asarray(anchors)
    is_whole = positions.dtype.kind in "iu" or not positions.size
    if positions.shape != (m,) or not is_whole or ((positions < 0) | (positions >= n)).any():
        raise OptionError(
            f"anchors must hold, for each of the {m:,} synthetic rows, the position of its real "
            f"row: a whole number from 0 to {n - 1:,}."
        )
    return positions


def _components(tables: Tables, variance: float) -> list[np.ndarray]:
    require_between("variance", variance, 0.01, 1)
    real, synthetic = euclidean_space(tables)
    axes = principal_axes(real, variance) if len(real) else np.empty((real.shape[1], 0))
    return [real @ axes, synthetic @ axes]
