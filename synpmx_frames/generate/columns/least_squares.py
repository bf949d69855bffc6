"""Least squares for a formula: which inputs, and the roundest coefficients that still fit."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from synpmx_frames.numeric import median

MIN_EXPLAINED = 0.5  # of the variance; one mistyped cell can take much of the rest
# Logarithms to base 10 and 2, and pounds.
KNOWN = np.array([1 / np.log(10), np.log(10), 1 / np.log(2), 0.45359237, 1 / 0.45359237])


def without_slips(values: np.ndarray) -> np.ndarray:
    """A misplaced decimal point would hold most of the variance that inputs are to explain."""
    finite = np.sort(values[np.isfinite(values)])
    if not len(finite):
        return values
    low, high = finite[len(finite) // 20], finite[-1 - len(finite) // 20]
    return np.where(np.abs(values - (low + high) / 2) > 1.5 * (high - low) + 1e-12, np.nan, values)


def complete(target: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and varying columns without gaps. Columns with fewer gaps are taken first."""
    is_known = np.isfinite(table) & np.isfinite(target)[:, None]
    so_far = np.logical_and.accumulate(is_known[:, np.argsort(-is_known.sum(axis=0))], axis=1)
    enough = np.sum(so_far.sum(axis=0) >= max(np.isfinite(target).sum() / 3, 3))
    if not enough or np.ptp(target[kept := so_far[:, enough - 1]]) == 0:
        return np.zeros(0, bool), np.zeros(0, int)
    usable = np.flatnonzero(is_known[kept].all(axis=0))
    return kept, usable[np.ptp(table[kept][:, usable], axis=0) > 1e-12]


def selections(target: np.ndarray, table: np.ndarray, most: int) -> Iterator[list[int]]:
    """The best column, the best pair, and that pair with as many more as clearly help."""
    table, target = (standard(values) for values in (table, target))
    n, r = len(target), target @ table
    # Of columns that fit equally well, the first is taken.
    single = int(np.argmax(np.round(r**2, 9)))
    if r[single] ** 2 > MIN_EXPLAINED:
        yield [single]
    if most < 2 or len(r) < 2 or n < 5:
        return
    between = table.T @ table
    explained = (r[:, None] ** 2 + r**2 - 2 * between * r * r[:, None]) / (1 - between**2 + 1e-12)
    explained[between**2 > 1 - 1e-10] = 0
    chosen = [int(i) for i in np.unravel_index(np.argmax(np.round(explained, 9)), explained.shape)]
    if explained.max() > MIN_EXPLAINED:
        yield list(chosen)
    left = 1.0
    while len(chosen) <= min(most, n - 4):
        basis = np.linalg.qr(table[:, chosen])[0]
        rest, residual = (values - basis @ (basis.T @ values) for values in (table, target))
        left = residual @ residual
        gain = (residual @ rest) ** 2 / ((rest**2).sum(axis=0) + 1e-10)
        is_clear = gain.max() > left * min(2 * np.log(10 * len(r)) / n, 0.5)
        if left < 1e-14 or len(chosen) == most or not is_clear:
            break
        chosen.append(int(np.argmax(gain)))
    if len(chosen) > 2 and left < 1 - MIN_EXPLAINED:
        yield sorted(chosen)


def standard(values: np.ndarray) -> np.ndarray:
    values = values / np.abs(values).max(axis=0)
    values = values - values.mean(axis=0)
    return values / np.sqrt((values**2).sum(axis=0)).clip(1e-300)


class LeastSquares(NamedTuple):
    """The last column of `design` is the constant. Errors are in units of each row's slack."""

    target: np.ndarray
    design: np.ndarray
    slack: np.ndarray
    is_usual: np.ndarray  # per row; a mistyped cell leaves the fit
    weights: np.ndarray

    @property
    def error(self) -> np.ndarray:
        return np.abs(self.target - self.design @ self.weights) / self.slack

    def given(self, settled: np.ndarray) -> LeastSquares:
        """With the coefficients that are NaN fitted, and the others as they are."""
        weights = np.where(is_open := np.isnan(settled), 0, settled)
        rest = (self.target - self.design @ weights) / self.slack
        table = self.design[:, is_open] / self.slack[:, None]
        weights[is_open] = np.linalg.lstsq(table[self.is_usual], rest[self.is_usual])[0]
        return self._replace(weights=weights)


def free_fit(target: np.ndarray, design: np.ndarray, slack: np.ndarray) -> LeastSquares | None:
    """None if it is poor."""
    unknown, slack = np.full(design.shape[1], np.nan), np.maximum(slack, median(slack))
    fit = LeastSquares(target, design, slack, np.ones(len(target), bool), unknown)
    for _ in range(3):
        error = (fit := fit.given(unknown)).error
        fit = fit._replace(is_usual=error <= max(6 * median(error), 1))
        if fit.is_usual.all():
            break
    return None if median(error * slack) > 0.05 * target[fit.is_usual].std() else fit


def simplest(fit: LeastSquares, is_log: bool) -> np.ndarray:
    """The slopes and then the constant, each as round as the fit allows."""
    rows, design, settled = fit.is_usual, fit.design, np.full(len(fit.weights), np.nan)
    # As close as the free fit, allowing for the coefficients that it had to spare.
    spare = 1 + 3 * len(settled) / max(rows.sum() - len(settled), 1)
    limit = max(1.0, 1.1 * spare * fit.error[rows].max())
    for index in range(len(settled)):
        is_factor = is_log and (index == len(settled) - 1 or set(design[:, index]) <= {0, 1})
        for value in _rounder(fit.weights[index], is_factor):
            settled[index] = value
            if (tried := fit.given(settled)).error[rows].max() <= limit:
                fit = tried
                break
    return settled


def _rounder(value: float, is_log: bool) -> list[float]:
    """Zero, then ever more digits of the value or of its inverse, as in 1/24."""
    size = float(np.exp(np.clip(value, -700, 700))) if is_log else value
    near = [f(float(f"{f(size):.{n}g}")) for n in (1, 2, 3, 4, 5, 7) for f in (float, _inverse)]
    near = [*KNOWN[np.abs(KNOWN - size) < 1e-3 * KNOWN], *near]
    return [0.0, *(np.log(near) if is_log else near), value]


def _inverse(value: float) -> float:
    return 1 / value if value else 0.0
