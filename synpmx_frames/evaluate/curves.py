"""Whether each endpoint follows the same curves over time and by dose in both tables.

Values are ranked over both tables, so units and outliers do not matter. The typical curve is the
mean rank in each dose group and bin of time, and a residual is a value's distance from its like.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.ndimage import median_filter

from synpmx_frames.evaluate.contrasts import (
    Test,
    bin_ranges,
    compare,
    quantile_bins,
    ranks,
    standardised,
)
from synpmx_frames.evaluate.pairs import serial_test
from synpmx_frames.evaluate.stack import Stack
from synpmx_frames.table import ragged

MAX_TIME_BINS = 12
VALUES_PER_CELL = 12
WINDOW = 13  # values in the running median
SHAPE, CONTINUITY, SCATTER = "shape", "correlation", "scatter"
BEFORE_DOSING = -1  # stands for the time after dose


@dataclass(frozen=True)
class StackedEndpoint:
    """One endpoint's observations in both tables, in order of subject and time."""

    name: str
    stack: Stack
    subject: np.ndarray
    values: np.ndarray
    clocks: dict[str, np.ndarray]  # "time", and "time after dose" where that is another thing
    group: np.ndarray  # per observation
    group_names: list[str]

    @cached_property
    def score(self) -> np.ndarray:
        return standardised(ranks(self.values))

    @cached_property
    def bins(self) -> dict[str, np.ndarray]:
        per_group = len(self.values) // len(np.unique(self.group))
        n_bins = int(np.clip(per_group // VALUES_PER_CELL, 1, MAX_TIME_BINS))
        return {name: quantile_bins(time, n_bins) for name, time in self.clocks.items()}

    @cached_property
    def residual(self) -> np.ndarray:
        """The score less the running median of its dose group, and less any swing between doses."""
        # Ties in time are mixed, or a value's neighbours would all be from its own table.
        lots = np.random.default_rng(0).random(len(self.score))
        order = np.lexsort((lots, self.clocks["time"], self.group))
        residual = self.score.copy()
        residual[order] -= median_filter(self.score[order], WINDOW, mode="mirror")
        for bins in list(self.bins.values())[1:]:
            residual -= _cell_means(residual, ragged.codes_of(self.group, bins))
        return residual

    def tests(self) -> list[Test]:
        names = [f"for {name}" for name in self.group_names]
        is_real, tests, shapes = self.subject < self.stack.n_real, [], []
        # Where time and dose explain most of the values, a small part of their SD is a wide gap.
        scale = float(np.clip(2 * self.residual.std(), 0.4, 1))
        for clock, bins in self.bins.items():
            cell = ragged.codes_of(self.group, bins)
            typical, real_share = _cell_means(self.score, cell), _cell_means(is_real, cell)
            rows = (real_share > 0) & (real_share < 1)
            residual = (self.score - typical)[rows]
            spans = [f"at {clock} {span}" for span in bin_ranges(self.clocks[clock], bins)]
            spans[0] = spans[0].replace(f"at time after dose {BEFORE_DOSING}", "from before dosing")
            cuts: list[tuple[list[str], np.ndarray | None]] = [(spans, bins[rows])]
            if clock == "time":
                cuts += [(["throughout"], None), *[(names, self.group[rows])] * (len(names) > 1)]
            subject = self.subject[rows]
            tests += [
                compare(self.stack, subject, residual, self.name, aspects, cells, scale)
                for aspects, cells in cuts
            ]
            shapes.append((subject, self.score[rows], typical[rows]))
        tests.append(self._shape_test(*map(np.concatenate, zip(*shapes, strict=True))))
        scatter = ranks(np.abs(self.residual))
        scatter -= _cell_means(scatter, ragged.codes_of(self.group, self.bins["time"]))
        tests.append(compare(self.stack, self.subject, scatter, self.name, SCATTER))
        return [*tests, serial_test(self.stack, self.subject, self.score, self.name)]

    def _shape_test(self, subject: np.ndarray, score: np.ndarray, typical: np.ndarray) -> Test:
        """How strongly each table follows the ups and downs of the typical curves.

        One number for the whole curve finds, in a dozen subjects, what no single bin could show.
        `real` and `made` are the two slopes on the typical curve.
        """
        if not len(score) or not (spread := typical.std()) > 1e-9:
            return []
        rise = (typical - typical.mean()) / spread
        test = compare(self.stack, subject, rise * (score - typical), self.name, SHAPE, sd=1)
        return [d._replace(real=1 + d.real / spread, made=1 + d.made / spread) for d in test]


def _cell_means(values: np.ndarray, cell: np.ndarray) -> np.ndarray:
    return ragged.group_mean(values, cell, int(cell.max()) + 1)[cell]
