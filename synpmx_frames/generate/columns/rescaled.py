"""Columns such as WT / max(WT) or AGE - min(AGE), whose formula would state one person's value."""

from typing import NamedTuple

import numpy as np

from synpmx_frames.generate.columns import names
from synpmx_frames.generate.columns.least_squares import KNOWN
from synpmx_frames.generate.columns.sheet import Column
from synpmx_frames.generate.disclosure.extremes import extremes_of
from synpmx_frames.generate.precision import stored
from synpmx_frames.generate.sharing import MIN_PEOPLE

ENDS = (-1, 0, 1, 100)  # at which a rescaled column starts or stops


def moved_ends(y: Column) -> dict[float, float]:
    """Each of its ends that is in `ENDS`, and the value that is to take that place.

    An end that several people share stays. Any other gives way to a limit that the next people
    set. Empty if no end has to move.
    """
    rows, sheet = y.filled_rows, y.sheet
    if not y.spelling or y.name in sheet.structural or names.suggests(names.COVARIATE, y.name):
        return {}
    found = {}
    for ends in extremes_of(y.x[rows], sheet.person[rows]):
        if ends[0] in ENDS and len(rest := ends[ends != ends[0]]):
            limit = 2 * rest[:MIN_PEOPLE].mean() - rest[: 2 * MIN_PEOPLE].mean()
            is_shared = len(ends) - len(rest) >= max(sheet.floor, MIN_PEOPLE)
            found[float(ends[0])] = float(ends[0] if is_shared else limit)
    return found if any(end != limit for end, limit in found.items()) else {}


class Line(NamedTuple):
    """A formula with one input. If `is_log`, it gives log(y + `shift`)."""

    slope: float
    constant: float
    is_log: bool
    shift: float

    def is_round(self, units: np.ndarray) -> bool:
        if self.is_log:
            return _is_round(np.exp(np.clip(self.constant, -700, 700)), units)
        return _is_round(self.slope, units) and _is_round(self.constant, units)

    def ending_at(self, ends: dict[float, float], units: np.ndarray, step: float) -> Line:
        """The line that gives each end where this one gives its limit. `step` is y's rounding."""
        (end, limit), (other, other_limit) = [*sorted(ends.items())[::-1], (0.0, 0.0)][:2]
        if self.is_log:
            if (end + self.shift) * (limit + self.shift) <= 0:
                return self
            factor = np.exp(self.constant) * (end + self.shift) / (limit + self.shift)
            return self._replace(constant=np.log(_short(factor)))
        if limit == other_limit or (len(ends) == 1 and (not end or _is_round(self.slope, units))):
            is_shifted = abs(self.constant) > step  # if not, y is 0 only where its input is
            return (
                self._replace(constant=_short(self.constant + end - limit)) if is_shifted else self
            )
        factor = (end - other) / (limit - other_limit)
        constant = (self.constant - other_limit) * factor + other
        return self._replace(slope=_short(self.slope * factor), constant=_short(constant))


def _is_round(value: float, units: np.ndarray) -> bool:
    """Whether it, or its inverse, has one digit or converts between units."""
    if not value:
        return True
    sizes = np.array([abs(value), 1 / abs(value)])
    return bool(np.isclose(sizes[:, None], [*stored(sizes, 1), *units, *KNOWN], 1e-9, 0).any())


def _short(value: float) -> float:
    return stored(np.array([value]), 5)[0]
