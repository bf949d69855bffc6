"""Can a logistic model tell synthetic rows from real ones? pMSE and the discriminator's AUC."""

from dataclasses import dataclass
from typing import Literal, Unpack

import numpy as np
lazy from scipy.special import chdtri, expit

from synpmx_frames.evaluate.metrics.base import ALPHA, Metric, central, generator, roc_auc
from synpmx_frames.evaluate.metrics.geometry import (
    one_hot,
    principal_axes,
    row_blocks,
    standardised,
    varies,
)
from synpmx_frames.evaluate.metrics.inputs import ColumnOptions, Tables, read_tables
from synpmx_frames.options import require_choice, require_whole
from synpmx_frames.progress import shows_progress
from synpmx_frames.table.frames import Frame
from synpmx_frames.threads import in_parallel

MAX_LEVELS = 20
MAX_QUADRATIC_COLUMNS = 20
ROWS_PER_TERM = 5
PERMUTATIONS = 40
MAX_NEWTON_STEPS = 30
Z_95 = 1.959964


@dataclass(frozen=True, repr=False, kw_only=True)
class Pmse(Metric):
    TITLE = "Propensity mean squared error"
    MEANING = "ratio"

    pmse: float | None = None
    df: int | None = None
    null: Literal["theory", "permutation"] | None = None


@dataclass(frozen=True, repr=False, kw_only=True)
class DiscriminatorAuc(Metric):
    TITLE = "Cross-validated discriminator"
    MEANING = "auc"


@shows_progress
def pmse(
    real: Frame,
    synthetic: Frame,
    *,
    model: Literal["quadratic", "linear"] = "quadratic",
    seed: int = 0,
    **options: Unpack[ColumnOptions],
) -> Pmse:
    """How far a logistic model's chance of "synthetic" strays from constant (Snoke et al., 2018).

    With fewer than five rows to a term, the terms are cut to principal components, and the null
    distribution comes from permutation.

    Parameters
    ----------
    real, synthetic : DataFrame
        The two tables.
    model : {"quadratic", "linear"}, default "quadratic"
        "quadratic" adds the squares and products of the first 20 numeric columns.
    seed : int, default 0
        For the random draws.
    **options
        `columns`, `categorical` and `weights`, which `help(spx.metrics)` explains.

    Returns
    -------
    Metric
        `value` is the propensity mean squared error over its expectation for a correct model. It is
        about 1 for such a model, `expected` for a fresh real sample, and near 0 for copies.

    Examples
    --------
    >>> study = spx.example(24)
    >>> found = study.pmx.pmse(study, blocks="covariates")  # a copy
    >>> round(found.value, 3)
    0.0
    """
    require_choice("model", model, ("quadratic", "linear"))
    rng = generator(seed)
    tables = read_tables(real, synthetic, **options).recording(model=model, seed=seed)
    if reason := tables.shortfall(real=3, synthetic=3):
        return tables.result(Pmse, reason=reason)
    is_synthetic = _labels(tables)
    n, share = len(is_synthetic), float(is_synthetic.mean())
    design = _design(tables, np.ones(n, bool), quadratic=model == "quadratic")
    axes = principal_axes(design)
    is_reduced = axes.shape[1] > n / ROWS_PER_TERM
    design = design @ axes[:, : n // ROWS_PER_TERM]
    design = with_intercept((design - design.mean(0)) / design.std(0))
    df = design.shape[1] - 1

    def error(labels: np.ndarray) -> float:
        return float(((expit(design @ fit_logistic(design, labels)) - share) ** 2).mean())

    if is_reduced:
        null = np.array([error(rng.permutation(is_synthetic)) for _ in range(PERMUTATIONS)])
        fresh, (low, high) = float(null.mean()), central(null)
    else:
        fresh = df * share * (1 - share) / n
        low, high = chdtri(df, [1 - ALPHA / 2, ALPHA / 2]) / df * fresh
    observed, unit = error(is_synthetic), fresh * (1 - share)
    return tables.result(
        Pmse,
        value=observed / unit,
        expected=1 / (1 - share),
        interval=(float(low / unit), float(high / unit)),
        flagged=bool(observed > high),
        pmse=observed,
        df=df,
        null="permutation" if is_reduced else "theory",
    )


@shows_progress
def discriminator_auc(
    real: Frame,
    synthetic: Frame,
    *,
    folds: int = 5,
    seed: int = 0,
    **options: Unpack[ColumnOptions],
) -> DiscriminatorAuc:
    """The out-of-fold ROC AUC of a quadratic ridge model that tells synthetic rows from real.

    Parameters
    ----------
    real, synthetic : DataFrame
        The two tables.
    folds : int, default 5
        For cross-validation.
    seed : int, default 0
        For the random draws.
    **options
        `columns`, `categorical` and `weights`, which `help(spx.metrics)` explains.

    Returns
    -------
    Metric
        At a `value` of 0.5 the model cannot tell. Above `interval` it can, and the result is
        flagged. Far below suggests copies, whose twins are in the training folds with the other
        label.

    Examples
    --------
    >>> study = spx.example(24)
    >>> found = study.pmx.discriminator_auc(study, blocks="covariates")  # a copy
    >>> found.value < 0.5
    True
    """
    require_whole("folds", folds, least=2)
    rng = generator(seed)
    tables = read_tables(real, synthetic, **options).recording(folds=folds, seed=seed)
    if reason := tables.shortfall(real=folds, synthetic=folds):
        return tables.result(DiscriminatorAuc, reason=reason)
    is_synthetic, (n, m) = _labels(tables), tables.sizes.values()
    fold = np.append(rng.permutation(n), rng.permutation(m)) % folds

    def scored(held_out: np.ndarray) -> np.ndarray:
        design = _design(tables, ~held_out, quadratic=True)
        if design.shape[1] > len(design):  # a ridge fit lies in the span of its training rows
            design = design @ np.linalg.qr(design[~held_out].T)[0]
        design = with_intercept(design)
        return design[held_out] @ fit_logistic(
            design[~held_out], is_synthetic[~held_out], ridge=1.0
        )

    scores = np.empty(n + m)
    by_fold = in_parallel(scored, [fold == each for each in range(folds)])
    scores[np.argsort(fold, kind="stable")] = np.concatenate(list(by_fold))
    auc = roc_auc(scores.round(9), is_synthetic)
    # Each row is scored and also trains the others' models, which doubles the usual variance.
    margin = min(0.5, Z_95 * (2 * (n + m + 1) / (12 * n * m)) ** 0.5)
    interval = (0.5 - margin, 0.5 + margin)
    return tables.result(
        DiscriminatorAuc, value=auc, expected=0.5, interval=interval, flagged=auc > interval[1]
    )


def _labels(tables: Tables) -> np.ndarray:
    return np.repeat([False, True], list(tables.sizes.values()))


def _design(tables: Tables, fit: np.ndarray, *, quadratic: bool) -> np.ndarray:
    """Terms for the stacked rows, with medians and scales learned on the rows marked `fit`."""
    values, is_category = np.vstack(tables.values), tables.is_category
    numbers = values[:, ~is_category]
    is_missing = np.isnan(numbers)
    numbers = numbers[:, varies(numbers[fit])]
    numbers = standardised(numbers, numbers[fit])
    parts = [numbers, is_missing[:, is_missing.any(0)]]
    parts += [one_hot(codes, MAX_LEVELS) for codes in values[:, is_category].T]
    if quadratic:
        leading = numbers[:, :MAX_QUADRATIC_COLUMNS]
        parts += [leading[:, [i]] * leading[:, i:] for i in range(leading.shape[1])]
    return np.hstack(parts)


def with_intercept(design: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(design)), design])


def fit_logistic(design: np.ndarray, outcome: np.ndarray, ridge: float = 1e-9) -> np.ndarray:
    """Newton's method; the first column is an unpenalised intercept.

    The default ridge only keeps the steps finite when the classes can be separated.
    """
    penalty = np.append(1e-9, np.full(design.shape[1] - 1, ridge))

    def loss_at(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ coefficients
        fit = np.logaddexp(0, np.where(outcome, -logits, logits)).sum()
        return fit + penalty @ coefficients**2 / 2, logits

    coefficients = np.zeros(design.shape[1])
    loss, logits = loss_at(coefficients)
    for _ in range(MAX_NEWTON_STEPS):
        chance = expit(logits)
        gradient = design.T @ (chance - outcome) + penalty * coefficients
        hessian, spread = np.diag(penalty), np.sqrt(chance * (1 - chance))
        for rows in row_blocks(*design.shape):
            weighted = design[rows] * spread[rows, None]
            hessian += weighted.T @ weighted
        step = np.linalg.solve(hessian + np.diag(1e-12 * hessian.diagonal()), gradient)
        if gradient @ step < 1e-8 * len(design):
            return coefficients - step
        previous = loss
        while (trial := loss_at(coefficients - step))[0] > previous:
            step /= 2
        coefficients, (loss, logits) = coefficients - step, trial
    return coefficients
