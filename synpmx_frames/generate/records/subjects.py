"""What is drawn for each subject, and then for each of their rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.generate.covariates import Traits
from synpmx_frames.generate.timeline import Conditions


@dataclass(frozen=True)
class Subjects:
    arm: np.ndarray
    covariates: dict[str, pl.Series]
    traits: Traits
    effects: np.ndarray
    shifts: np.ndarray  # for each series, under a closeness below 1
    stay: np.ndarray  # the normal score of the record's length

    def of(self, chosen: np.ndarray) -> Subjects:
        covariates = {name: column[chosen] for name, column in self.covariates.items()}
        return Subjects(
            self.arm[chosen],
            covariates,
            self.traits.of(chosen),
            self.effects[chosen],
            self.shifts[chosen],
            self.stay[chosen],
        )


@dataclass(frozen=True)
class Values:
    conditions: Conditions
    drawn: dict[str, np.ndarray]  # by series and row, blank samples included
    cens: np.ndarray
    has_ended: np.ndarray
