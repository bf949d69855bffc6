"""The linear mixed model that curves, misfit and transitions are all fitted with.

    response = design · coefficients + basis · random effects + residual

Rows come in groups, which are subjects or occasions. Residuals are independent here: the caller
scales rows by their SD and takes out serial correlation first.
"""

from dataclasses import dataclass

import numpy as np

EM_STEPS = 10
SETTLED = 0.02  # EM stops when no variance changes by more than this share in a step
NEGLIGIBLE = 1e-4  # of the residual variance; an effect that falls below it has settled at none


@dataclass(frozen=True)
class Variances:
    omega: np.ndarray  # of the random effects
    sigma2: float  # of a residual
    modes: np.ndarray  # per group: its random effects, given its rows
    covariances: np.ndarray  # and their uncertainty
    deviance: float


@dataclass(frozen=True)
class Posterior:
    """An endpoint's random effects in the source. They are real, and never stored."""

    names: tuple[str, ...]
    omega: np.ndarray
    subjects: np.ndarray  # those with data
    modes: np.ndarray
    covariances: np.ndarray
    overlaps: bool = False  # the effects are parts of one curve, and mean little apart


NO_EFFECTS = Posterior(
    (), np.zeros((0, 0)), np.zeros(0, int), np.zeros((0, 0)), np.zeros((0, 0, 0))
)


def fit_variances(
    residual: np.ndarray,
    basis: np.ndarray,
    first: np.ndarray,
    start: Variances | None = None,
    sigma2: float | None = None,
) -> Variances:
    """Maximum likelihood by parameter-expanded EM. `first` holds each group's first row."""
    n, q = basis.shape
    total = float(residual @ residual) + 1e-20  # residuals are of order 1 unless there are none
    products, sums = _sums(basis, basis, first), _sums(basis, residual[:, None], first)[..., 0]
    noise = sigma2 or (start.sigma2 if start else total / n / (2 if q else 1))
    omega = np.diag(0.3 * total / (basis**2).sum(axis=0).clip(1e-9))
    if start:
        known = min(q, len(start.omega))
        omega[:known, :known] = start.omega[:known, :known]
    tiny = 1e-8 * total / n * np.eye(q)
    is_settled = not q
    for step in range(EM_STEPS + 1):
        covariances = _inverse(products / noise + _inverse(omega + tiny))
        modes = np.einsum("gij,gj->gi", covariances, sums) / noise
        if step == EM_STEPS or is_settled:
            break
        before = np.append(omega.diagonal(), noise)
        second = covariances + modes[:, :, None] * modes[:, None, :]
        # Each effect is also rescaled to fit best, which takes EM to a small variance in few steps.
        normal, along = (products * second).sum(axis=0), (modes * sums).sum(axis=0)
        scale = (_inverse(normal + tiny) @ along).clip(0.3, 3)
        omega = second.sum(axis=0) * (scale[:, None] * scale / len(first))
        noise = sigma2 or max(
            (total - 2 * scale @ along + scale @ normal @ scale) / n, 1e-8 * total / n
        )
        change = np.abs(np.append(omega.diagonal(), noise) - before)
        is_settled = bool((change < SETTLED * before + NEGLIGIBLE * noise).all())
    noise = noise if q else sigma2 or total / n
    volume = (
        len(first) * np.linalg.slogdet(omega + tiny)[1] - np.linalg.slogdet(covariances)[1].sum()
    )
    deviance = n * np.log(noise) + volume + (total - (modes * sums).sum()) / noise
    return Variances(omega + tiny, float(noise), modes, covariances, float(deviance))


def generalised_gram(
    table: np.ndarray, basis: np.ndarray, first: np.ndarray, variances: Variances
) -> np.ndarray:
    """Cross-products of the columns, weighted so that the deviance is a plain sum of squares."""
    gram = table.T @ table
    if basis.shape[1]:
        precision = _sums(basis, basis, first) + variances.sigma2 * np.linalg.inv(variances.omega)
        explained = np.linalg.inv(np.linalg.cholesky(precision)) @ _sums(basis, table, first)
        explained = explained.reshape(-1, table.shape[1])
        gram -= explained.T @ explained
    return gram / variances.sigma2


def _inverse(matrices: np.ndarray) -> np.ndarray:
    """Of symmetric matrices. For thousands of small ones, LAPACK's overhead is most of its time."""
    if matrices.shape[-1] == 1:
        return 1 / matrices
    if matrices.shape[1:] != (2, 2):
        return np.linalg.inv(matrices)
    determinants = matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] ** 2
    return matrices[:, ::-1, ::-1] * [[1, -1], [-1, 1]] / determinants[:, None, None]


def _sums(left: np.ndarray, right: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Per group, left' right."""
    sums = np.empty((len(first), left.shape[1], right.shape[1]))
    for column in range(left.shape[1]):
        sums[:, column] = np.add.reduceat(left[:, [column]] * right, first)
    return sums
