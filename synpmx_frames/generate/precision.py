"""The precision at which a column was recorded."""

from dataclasses import dataclass

import numpy as np

MAX_DECIMALS = 40
SMALLEST = 10.0**-MAX_DECIMALS  # anything smaller counts as zero, so that no ratio overflows
LARGEST = 1e100
EXACT_POWERS = 22  # of ten; rounding by a higher one would add noise
DECIMALS = np.arange(-4, MAX_DECIMALS + 1)
POWERS = 10.0**DECIMALS
MAX_INSPECTED = 1000
MIN_VALUES_FOR_STEP = 6


@dataclass(frozen=True)
class Precision:
    decimals: int
    step: float  # values are multiples of this
    digits: int | None = None  # set where values were rounded to significant digits

    def __post_init__(self) -> None:
        if not (
            0 <= self.decimals <= MAX_DECIMALS and self.step > 0 and 0 < (self.digits or 1) < 99
        ):
            raise ValueError("a precision needs 0 to 40 decimals and a positive step")

    def round(self, values: np.ndarray) -> np.ndarray:
        if self.digits:
            decimals = self.digits - 1 - _magnitude(values)
            up, down = 10.0 ** decimals.clip(0, MAX_DECIMALS), 10.0 ** (-decimals).clip(0)
            values = np.rint(values * up / down) * down / up
        else:
            values = np.rint(values / self.step) * self.step
        if self.decimals <= EXACT_POWERS:
            values = np.round(values, self.decimals)
        return values + 0.0  # adding zero turns -0.0 into 0.0

    def positive(self, values: np.ndarray) -> np.ndarray:
        """Rounded, but nothing above zero becomes zero."""
        return np.where(values > 0, self.round(values).clip(self.step), 0.0)

    def finest(self) -> Precision:
        """The same decimals, for a derived figure that need not keep to steps such as 25 mg."""
        return Precision(self.decimals, 10.0**-self.decimals, self.digits)

    def step_at(self, values: np.ndarray) -> np.ndarray:
        """The distance to the next value that could have been recorded."""
        if not self.digits:
            return np.full(len(values), self.step)
        return np.maximum(10.0 ** (_magnitude(values) + 1 - self.digits), self.step)


def significant(digits: int) -> Precision:
    return Precision(MAX_DECIMALS, SMALLEST, digits)


ROUGH = significant(2)  # for a figure that would otherwise be one subject's value
UNROUNDED = significant(12)  # only the errors of arithmetic go


def stored(values: np.ndarray, digits: int = 3) -> tuple[float, ...]:
    """As the model keeps its numbers: short enough to read, and too short to hold a record."""
    return tuple(float(f"{value:.{digits}g}") + 0.0 for value in values.tolist())


def is_tiny(values: np.ndarray) -> np.ndarray:
    """Too small to divide by, and so to be counted as zero."""
    return (values != 0) & (np.abs(values) < SMALLEST)


def origin_of(values: np.ndarray) -> float:
    """Zero or, where three digits would not tell the values apart, a round number just below."""
    spread, lowest = float(values.std()), float(values.min())
    if not spread or spread > 0.02 * np.abs(values).max():
        return 0.0
    unit = 10.0 ** np.ceil(np.log10(3 * spread))
    return float(f"{(np.floor(lowest / unit) - 1) * unit:.12g}")


def precision_of(values: np.ndarray) -> Precision:
    """The precision that nine in ten distinct values keep to, so one odd entry does not set it."""
    values = np.unique(np.abs(values[np.isfinite(values) & (values != 0)]))
    if not len(values):
        return Precision(0, 1.0)
    values = values[:: len(values) // MAX_INSPECTED + 1]
    scaled = values[:, None] * POWERS
    is_whole = np.abs(scaled - np.rint(scaled)) <= 1e-13 * scaled
    is_whole[:, -1] = True
    decimals = DECIMALS[is_whole.argmax(axis=1)]
    digits = decimals + _magnitude(values) + 1
    usual_decimals = int(np.sort(decimals)[int(0.9 * len(values))])
    most_digits = int(np.sort(digits)[int(0.98 * len(values))])
    if (digits == most_digits).sum() > 1.2 * (decimals == usual_decimals).sum() + 1:
        most = max(int(decimals.max()), 0)
        return Precision(most, 10.0**-most, most_digits)
    usual_decimals = max(usual_decimals, 0)
    units = np.rint(values[decimals <= usual_decimals] * 10.0**usual_decimals)
    return Precision(usual_decimals, _common_factor(units) * 10.0**-usual_decimals)


def _common_factor(units: np.ndarray) -> int:
    """The largest step, such as 24 hours or 25 mg, that nearly all the values are multiples of."""
    if len(units) < MIN_VALUES_FOR_STEP or units.max() >= 2**53:
        return 1
    units = units.astype(int)
    factors = np.unique(np.gcd(units[1:], units[:-1])).clip(1)
    fits = (units % factors[:, None] == 0).mean(axis=1) >= 0.9
    return int(factors[fits].max(initial=1))


def _magnitude(values: np.ndarray) -> np.ndarray:
    return np.floor(np.log10(np.where(values == 0, 1, np.abs(values))))
