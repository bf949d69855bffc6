"""The model of a study. `docs/model.md` states it with its equations.

A subject belongs to an *arm*, which follows a *protocol*. Their *covariates* depend on the arm, and
their *random effects* on both. Each *series* of measurements follows from those and from the doses.
Values can change doses and end a record (*reactions*), and set the hazard of an *outcome*.

It holds no row of any patient. `fitting.py` makes one, `drawing.py` draws from it, and `summary/`
stores it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from synpmx_frames.generate.covariates import Covariates
from synpmx_frames.generate.drift import Drift
from synpmx_frames.generate.effects import RandomEffects
from synpmx_frames.generate.encode import Encoding
from synpmx_frames.generate.endpoints.events import FollowUp, Outcome
from synpmx_frames.generate.endpoints.series import Series
from synpmx_frames.generate.precision import Precision
from synpmx_frames.generate.protocol.amounts import DoseRule
from synpmx_frames.generate.protocol.dose_changes import DoseChange
from synpmx_frames.generate.protocol.plan import Fields, Protocol
from synpmx_frames.generate.ranges import Count
from synpmx_frames.generate.reactions import DropOut
from synpmx_frames.table.cells import Cell
from synpmx_frames.table.roles import Roles

Kind = Literal["number", "text", "boolean"]
DTYPES: dict[Kind, Any] = {"number": pl.Float64, "text": pl.String, "boolean": pl.Boolean}


@dataclass(frozen=True)
class Arm:
    subjects: Count
    protocol: Count
    strata: dict[str, Cell]
    first_steps: tuple[int | None, ...]  # by line of dosing; None if it is drawn like a covariate
    planned_changes: tuple[tuple[int, int], ...] = ()  # a planned row, and its change in steps


@dataclass(frozen=True)
class Line:
    """One drug by one route."""

    rule: DoseRule
    changes: tuple[DoseChange, ...] = ()


@dataclass(frozen=True)
class StudyModel:
    people: Count
    roles: dict[str, Any]
    columns: dict[str, Kind]
    design_labels: tuple[str, ...]  # columns that planned rows carry, such as a visit's name
    time_precision: Precision
    arms: tuple[Arm, ...]
    protocols: tuple[Protocol, ...]
    lines: tuple[Line, ...]
    covariates: Covariates
    drifts: tuple[Drift, ...]
    random_effects: RandomEffects
    series: tuple[Series, ...]
    drop_out: tuple[DropOut, ...]
    outcomes: tuple[Outcome, ...]
    follow_up: FollowUp | None
    encoding: Encoding

    @cached_property
    def role(self) -> Roles:
        return Roles(**self.roles)

    @property
    def endpoint_models(self) -> dict[str, str]:
        return {own.name: own.kind for own in self.series} | {
            own.name: "hazard" for own in self.outcomes
        }

    @cached_property
    def planned(self) -> Fields:
        """The planned rows of all protocols, numbered through."""
        return Fields(tuple(row for protocol in self.protocols for row in protocol.rows))

    @cached_property
    def first_planned(self) -> np.ndarray:
        """Per protocol, the number of its first planned row; and then the number of them all."""
        return np.cumsum([0, *(len(protocol.rows) for protocol in self.protocols)])

    @cached_property
    def cells(self) -> pl.DataFrame:
        """A row for each planned row, and then one for each outcome."""
        cells = [row.cells for protocol in self.protocols for row in protocol.rows]
        cells += [outcome.cells for outcome in self.outcomes]
        return pl.DataFrame(
            [self.column(name, [own.get(name) for own in cells]) for name in self.columns]
        )

    def column(self, name: str, values: Any) -> pl.Series:
        return pl.Series(name, values, strict=False).cast(DTYPES[self.columns[name]])


def dose_traits(
    rules: Sequence[DoseRule], first_steps: Sequence[tuple[int | None, ...]], arm: np.ndarray
) -> dict[str, np.ndarray]:
    """Each subject's log dose, where `first_steps` gives the arms three levels or more.

    One term can then state a trend over the dose groups, such as a clearance that falls with dose.
    """
    traits = {}
    for line, (rule, steps) in enumerate(zip(rules, zip(*first_steps, strict=True), strict=True)):
        if None not in steps and len(set(steps)) > 2:
            # PLACEBO is the last position, and counts as half of the lowest level.
            logs = np.log([*rule.levels, rule.levels[0] / 2]) - np.log(rule.levels[0])
            for kind in ("score", "value"):
                traits[f"{kind} of {first_dose_name(line)}"] = logs[list(steps)][arm]
    return traits


def first_dose_name(line: int) -> str:
    """The covariate that holds a subject's own first dose."""
    return f"(first dose of line {line + 1})"


def measured_name(column: str) -> str:
    """The covariate that says whether a subject has any value in a column."""
    return f"({column} is measured)"
