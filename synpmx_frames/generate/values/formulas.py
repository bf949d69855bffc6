"""Columns that are worked out from others, such as BMI from weight and height, stay that way."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.precision import Precision, precision_of
from synpmx_frames.generate.values.margins import folded, natural_bounds

UNEXPLAINED = 0.04  # of its variance, at most
ROWS_PER_COLUMN = 4
MAX_ROWS = 5000


@dataclass(frozen=True)
class Formula:
    """A linear function of the inputs or, with `is_log`, a product of their powers."""

    inputs: list[str]
    coefficients: np.ndarray  # the first is the constant
    is_log: bool
    precision: Precision
    bounds: tuple[float, float]

    def residual(self, values: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
        return (np.log(values) if self.is_log else values) - self._fitted(columns)

    def values(self, residual: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
        values = self._fitted(columns) + residual
        return self.precision.round(folded(np.exp(values) if self.is_log else values, *self.bounds))

    def _fitted(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        inputs = np.array([columns[name] for name in self.inputs])
        inputs = np.log(inputs) if self.is_log else inputs
        return self.coefficients[0] + self.coefficients[1:] @ inputs


def find_formulas(columns: dict[str, np.ndarray]) -> dict[str, Formula]:
    """Among complete, continuous columns. No formula has an earlier one's column as an input."""
    free, formulas = dict(columns), {}
    while len(free) > 1 and len(next(iter(free.values()))) >= ROWS_PER_COLUMN * len(free):
        fits = [_best_fit(free, is_log) for is_log in (False, True)]
        unexplained, name, inputs, coefficients, is_log = min(fits, key=lambda fit: fit[0])
        if unexplained > UNEXPLAINED:
            break
        values = free.pop(name)
        precision = precision_of(values)
        bounds = natural_bounds(values, np.zeros(0), precision.step)
        formulas[name] = Formula(inputs, coefficients, is_log, precision, bounds)
    return formulas


def _best_fit(
    columns: dict[str, np.ndarray], is_log: bool
) -> tuple[float, str, list[str], np.ndarray, bool]:
    """The column that the others explain best, by the diagonal of the inverse correlation."""
    names = [name for name, values in columns.items() if not is_log or values.min() > 0]
    if len(names) < 2:
        return np.inf, "", [], np.zeros(0), is_log
    table = np.array([columns[name][:: len(columns[name]) // MAX_ROWS + 1] for name in names])
    table = np.log(table) if is_log else table
    centre, scale = table.mean(axis=1), table.std(axis=1).clip(1e-300)
    standard = (table - centre[:, None]) / scale[:, None]
    inverse = np.linalg.inv(standard @ standard.T / table.shape[1] + 1e-9 * np.eye(len(names)))
    # Of the columns in one relation, the derived one is usually listed last.
    explained = np.diag(inverse)
    enough = max(explained.max() / 4, min(explained.max(), 1 / UNEXPLAINED))
    best = np.flatnonzero(explained >= enough)[-1]
    slopes = np.delete(-inverse[best] / explained[best] * scale[best] / scale, best)
    coefficients = np.append(centre[best] - slopes @ np.delete(centre, best), slopes)
    return 1 / explained[best], names[best], names[:best] + names[best + 1 :], coefficients, is_log
