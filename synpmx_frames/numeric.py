"""Small numerical routines that several packages use."""

import numpy as np


def nearest_of(values: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The position, in the sorted `allowed`, of the nearest to each value."""
    return np.searchsorted((allowed[1:] + allowed[:-1]) / 2, values)


def square_root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric root of the nearest positive semidefinite matrix."""
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T


def apportion(total: int, weights: np.ndarray, lots: np.ndarray | None = None) -> np.ndarray:
    """Whole numbers in proportion to `weights` that add up to `total`, by largest remainder.

    Of equal remainders, the one with the highest of `lots` wins, or else the first.
    """
    shares, remainder = np.divmod(total * weights, weights.sum())
    order = np.lexsort((np.zeros(len(weights)) if lots is None else -lots, -remainder))
    shares[order[: total - int(shares.sum())]] += 1
    return shares.astype(int)


def is_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """`np.isin` for a set that is sorted already, which spares sorting it again."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    return ordered[np.searchsorted(ordered, values).clip(max=len(ordered) - 1)] == values


def median(values: np.ndarray) -> float:
    """`np.median` of one or more numbers, which takes several times as long on a few hundred."""
    ordered, n = np.sort(values), len(values)
    return np.nan if np.isnan(ordered[-1]) else (ordered[(n - 1) // 2] + ordered[n // 2]) / 2
