"""Membership inference: can the synthetic table tell who was in the training data?"""

from dataclasses import dataclass
from numbers import Integral
from typing import Unpack

import numpy as np

from synpmx_frames.evaluate.metrics.base import (
    Metric,
    central,
    generator,
    permuted_sums,
    placements,
    upper_tail,
    verdict,
)
from synpmx_frames.evaluate.metrics.geometry import (
    by_block,
    euclidean_space,
    gower_space,
    principal_axes,
)
from synpmx_frames.evaluate.metrics.inputs import ColumnOptions, read_tables, require_holdout
from synpmx_frames.evaluate.metrics.neighbours import nearest
from synpmx_frames.options import require_between, require_choice, require_whole
from synpmx_frames.progress import shows_progress
from synpmx_frames.table.frames import Frame

ATTACK_METRICS = ("roc_auc", "accuracy", "f1", "precision", "recall")
MIN_ROWS_FOR_DENSITY = 2
# Added to a covariance of standardised components, which a level that one table lacks makes flat.
RIDGE = 1e-6
# Far from every reference row the estimate is noise, and dividing by it would blunt the attack.
LEAST_REFERENCE_DENSITY = 1e-10
NEGLIGIBLE_LOG = np.float32(-60)
SCORE_DECIMALS = 4  # the densities are single precision, and identical rows must tie


@dataclass(frozen=True, repr=False, kw_only=True)
class Domias(Metric):
    TITLE = "Membership inference (DOMIAS)"
    MEANING = "attack"

    naive: float | None = None  # the same figure for calling everyone a member
    n_components: int | None = None
    nearest_auc: float | None = None
    nearest_interval: tuple[float, float] | None = None


@shows_progress
def domias(
    real: Frame,
    synthetic: Frame,
    holdout: Frame | None = None,
    *,
    ref_prop: float = 0.5,
    member_prop: float = 1.0,
    n_components: float = 0.99,
    metric: str = "roc_auc",
    predict_top: float = 0.5,
    seed: int = 0,
    **options: Unpack[ColumnOptions],
) -> Domias:
    """How well two attacks tell training rows from holdout rows.

    DOMIAS (van Breugel et al., 2023) scores a row by its density under the synthetic table, over
    its density under a reference sample. The second attack, which is simpler and often stronger,
    uses the distance to the nearest synthetic row.

    Parameters
    ----------
    real, synthetic : DataFrame
        The two tables.
    holdout : DataFrame
        Real rows that the generator never saw.
    ref_prop : float, default 0.5
        The share of the holdout that is the attacker's reference. The rest are non-members.
    member_prop : float, default 1.0
        The share of the training rows that are attacked.
    n_components : float or int, default 0.99
        The principal components to keep, as a share of the variance or a count.
    metric : {"roc_auc", "accuracy", "f1", "precision", "recall"}, default "roc_auc"
        How DOMIAS is scored.
    predict_top : float, default 0.5
        For all but "roc_auc", the share of rows that are called members.
    seed : int, default 0
        For the random draws.
    **options
        `columns`, `categorical` and `weights`, which `help(spx.metrics)` explains.

    Returns
    -------
    Metric
        `value` is the score of DOMIAS, and `nearest_auc` that of the second attack. `p_value` and
        `flagged` cover both.

    Examples
    --------
    >>> study, holdout = spx.example(40).pmx.split(0.5, seed=1)
    >>> found = study.pmx.domias(study, holdout)  # a copy
    >>> found.nearest_auc, found.flagged
    (1.0, True)
    """
    require_holdout(holdout)
    shares = {"ref_prop": ref_prop, "member_prop": member_prop, "predict_top": predict_top}
    for name, share in shares.items():
        require_between(name, share, 0.001, 1 if name == "member_prop" else 0.999)
    if is_count := isinstance(n_components, Integral):
        require_whole("n_components", n_components)
    else:
        require_between("n_components, unless it is a whole number,", n_components, 0.01, 1)
    require_choice("metric", metric, ATTACK_METRICS)
    rng = generator(seed)
    tables = read_tables(real, synthetic, holdout, **options)
    tables = tables.recording(metric=metric, n_components=n_components, **shares, seed=seed)
    least_holdout = int(np.ceil(MIN_ROWS_FOR_DENSITY / ref_prop))
    if reason := tables.shortfall(real=2, synthetic=MIN_ROWS_FOR_DENSITY, holdout=least_holdout):
        return tables.result(Domias, reason=reason)

    n, _, n_holdout = tables.sizes.values()
    reference, outsiders = np.split(rng.permutation(n_holdout), [int(ref_prop * n_holdout)])
    members = rng.permutation(n)[: max(1, int(member_prop * n))]
    # The attacker knows only the synthetic and reference rows, so only they set the scale.
    known = np.vstack([tables.values[1], tables.values[2][reference]])
    train, released, test = euclidean_space(tables, fit=known)
    known = np.vstack([released, test[reference]])
    most = min(len(released), len(reference)) - 1
    axes = principal_axes(known, 1.0 if is_count else n_components)
    axes = axes[:, : min(most, int(n_components)) if is_count else most]
    if not axes.size:
        return tables.result(Domias, reason="The synthetic and reference rows are all alike.")
    axes = axes / (known @ axes).std(0)
    candidates = np.vstack([train[members], test[outsiders]]) @ axes
    usual = _log_density(candidates, test[reference] @ axes)
    usual = np.logaddexp(usual, np.log(LEAST_REFERENCE_DENSITY))
    scores = (_log_density(candidates, released @ axes) - usual).round(SCORE_DECIMALS)

    credit, naive = _credit(scores, len(members), metric, predict_top)
    value, null = credit[: len(members)].sum(), permuted_sums(credit, len(members), rng)

    geometry, (train, released, test) = gower_space(tables)
    distance = nearest(np.vstack([train[members], test]), released, geometry).distance[:, 0]
    ranks = placements(-distance.round(12), len(members))
    nearest_auc, nearest_null = ranks[: len(members)].sum(), permuted_sums(ranks, len(members), rng)
    return tables.result(
        Domias,
        value=round(float(value), 12),
        expected=float(credit.mean() * len(members)),
        interval=central(null),
        **verdict(upper_tail(value, null), upper_tail(nearest_auc, nearest_null)),
        naive=naive,
        n_components=axes.shape[1],
        nearest_auc=round(float(nearest_auc), 12),
        nearest_interval=central(nearest_null),
    )


def _credit(
    scores: np.ndarray, n_members: int, metric: str, predict_top: float
) -> tuple[np.ndarray, float]:
    """What each row adds to `metric` if it is a member, and the naive attack's figure."""
    if metric == "roc_auc":
        return placements(scores, n_members), 0.5
    called = scores > np.quantile(scores, 1 - predict_top)
    n, n_called, share = len(scores), int(called.sum()), n_members / len(scores)
    return {
        "accuracy": ((2 * called + (n - n_members - n_called) / n_members) / n, share),
        "f1": (2 * called / (n_called + n_members), 2 * share / (1 + share)),
        "precision": (called / max(n_called, 1), share),
        "recall": (called / n_members, 1.0),
    }[metric]


def _log_density(points: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """A Gaussian kernel estimate with Scott's full-covariance bandwidth."""
    n, d = sample.shape
    covariance = np.atleast_2d(np.cov(sample.T)) + RIDGE * np.eye(d)
    whiten = np.linalg.inv(np.linalg.cholesky(covariance)).T * n ** (1 / (d + 4))
    points, sample = (points - sample.mean(0)) @ whiten, (sample - sample.mean(0)) @ whiten
    left = np.column_stack([points, np.ones(len(points))]).astype(np.float32)
    right = np.vstack([sample.T, -(sample**2).sum(1) / 2]).astype(np.float32)
    floor = np.full(n, NEGLIGIBLE_LOG)

    def log_sum(rows: slice) -> np.ndarray:
        kernel = left[rows] @ right
        peak = kernel.max(1, keepdims=True)
        kernel -= peak
        np.exp(np.maximum(kernel, floor, out=kernel), out=kernel)  # subnormals are slow
        return peak[:, 0].astype(float) + np.log(kernel.sum(1))

    density = np.concatenate(list(by_block(log_sum, len(points), n))) - (points**2).sum(1) / 2
    return density + np.log(whiten.diagonal()).sum() - np.log(n) - d * np.log(2 * np.pi) / 2
