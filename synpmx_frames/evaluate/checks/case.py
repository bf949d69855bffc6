"""The tables under judgement, and what several checks need of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from synpmx_frames.errors import PmxError, counted, listing
from synpmx_frames.evaluate import groups
from synpmx_frames.evaluate.curves import BEFORE_DOSING, StackedEndpoint
from synpmx_frames.evaluate.features import SubjectTables, subject_tables
from synpmx_frames.evaluate.pairs import Trait, traits_of
from synpmx_frames.evaluate.rare_levels import DEFAULT_FLOOR, level_census, recorded_floor
from synpmx_frames.evaluate.relations import endpoint_name, structural_columns
from synpmx_frames.evaluate.stack import Stack, StackedColumn, study_side, table_side
from synpmx_frames.evaluate.survival import event_endpoints
from synpmx_frames.evaluate.timeline import elapsed
from synpmx_frames.generate.columns import Reduction
from synpmx_frames.schema.findings import broken_rules
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Provenance
from synpmx_frames.table.provenance import provenance_of
from synpmx_frames.table.study import Study

PASS, REVIEW, FAIL, UNAVAILABLE = "pass", "review", "FAIL", "unavailable"
NOT_COMPUTABLE = "not computable"
TOO_FEW_TO_KEEP = 3  # generators leave out an endpoint, arm or level that fewer people hold


class Judgement(NamedTuple):
    verdict: str
    result: str


def worst_of(failures: list[str], doubts: list[str], otherwise: str, shown: int = 3) -> Judgement:
    """The findings in one line, under the verdict of the gravest."""
    if not (found := list(dict.fromkeys(failures + doubts))):
        return Judgement(PASS, otherwise)
    more = f"; and {len(found) - shown:,} more" * (len(found) > shown)
    return Judgement(FAIL if failures else REVIEW, "; ".join(found[:shown]) + more)


@dataclass(frozen=True)
class TableCase:
    """Two tables of any kind, which is enough for the checks on columns."""

    real: Frame
    made: Frame
    key: str | None  # the column that says whose a row is; without it, each row is a person
    seed: int
    reduction: Reduction | PmxError  # how the source's columns follow from each other, or why not

    @property
    def frames(self) -> list[Frame]:
        return [self.real, self.made]

    @cached_property
    def provenance(self) -> Provenance:
        return provenance_of(self.made)

    @property
    def floor(self) -> int:
        """A run that masked nothing does not get to lower the bar that it is judged by."""
        return max(recorded_floor(self.provenance), DEFAULT_FLOOR)

    @property
    def run(self) -> Mapping[str, Any]:
        """The generator's counts, if they still describe the table."""
        return (self.provenance.run or {}) if self.provenance.unchanged else {}

    @cached_property
    def stack(self) -> Stack:
        return Stack((table_side(self.real, self.key), table_side(self.made, self.key)))

    @cached_property
    def structural(self) -> set[str]:
        """The columns that make up the records, as against those that describe a subject."""
        return {self.key} if self.key else set()

    @cached_property
    def comparable(self) -> list[StackedColumn]:
        """The columns whose values mean the same in both tables: no IDs, counts or stand-ins."""
        stack, replaced = self.stack, self._planned("labels", "stand-ins", "fresh", "placeholder")

        def is_made_up(column: StackedColumn) -> bool:
            real, made = column.values[stack.is_real], column.values[~stack.is_real]
            return column.name in replaced and not np.isin(made, real).any()

        columns = (c for c in stack.columns.values() if c.name != self.key and not c.is_counter)
        return [column for column in columns if not is_made_up(column)]

    @cached_property
    def described(self) -> list[StackedColumn]:
        """Those that describe a subject. One that restates a changing column would only repeat
        that column's findings."""
        restated = self._planned("kind", "copy", "formula", "look-up", "band", "history", "date")
        columns = (c for c in self.comparable if c.name not in self.structural)
        return [c for c in columns if c.is_fixed or c.name not in restated]

    def _planned(self, field: str, *values: str) -> set[str]:
        header = () if isinstance(self.reduction, PmxError) else self.reduction.plan.header
        return {heading.name for heading in header if getattr(heading, field) in values}

    @cached_property
    def baseline(self) -> list[Trait]:
        """One value of each of those columns for each subject."""
        is_real = np.arange(self.stack.n_subjects) < self.stack.n_real
        found = (traits_of(c, self.stack.typical(c), is_real) for c in self.described)
        return [trait for traits in found for trait in traits]

    def named(self, subjects: np.ndarray) -> str:
        """Synthetic subjects, given by position, as a reader would look them up."""
        side = self.stack.sides[1]
        rows = ragged.first_of_each(side.subject)[subjects]
        if self.key is None or self.key not in frames.column_names(self.made):
            return f"{counted(len(rows), 'row')} (position {listing(rows)})"
        ids = frames.read_column(self.made, self.key).gather(rows)
        return f"{counted(len(ids), 'subject')} (ID {listing(ids)})"


@dataclass(frozen=True)
class Case(TableCase):
    """Two event tables, and perhaps a holdout."""

    source: Study
    synthetic: Study
    holdout: Study | None

    @property
    def frames(self) -> list[Frame]:
        return [study.frame for study in (self.source, self.synthetic, self.holdout) if study]

    @cached_property
    def stack(self) -> Stack:
        return Stack((study_side(self.source), study_side(self.synthetic)))

    @cached_property
    def structural(self) -> set[str]:
        return structural_columns(self.source)

    @cached_property
    def source_errors(self) -> set[str]:
        return broken_rules(self.source)

    @cached_property
    def features(self) -> SubjectTables:
        others = [self.synthetic, self.holdout] if self.holdout else [self.synthetic]
        return subject_tables(self.source, *others)

    @cached_property
    def levels(self) -> pl.DataFrame:
        return level_census(self.source, self.synthetic, self.floor)

    @cached_property
    def group_labels(self) -> pl.Series:
        """Per subject of both tables, the dose group within the first stratum."""
        return groups.group_labels(self.source, self.synthetic)

    @cached_property
    def merged_endpoints(self) -> list[str]:
        """Endpoints that are gone, and those that have gained about as many observations."""
        real, made = (
            {name: len(rows) / events.n_subjects for name, rows in events.observations.items()}
            for events in (self.source.events, self.synthetic.events)
        )
        if not (lost := [name for name in real if name not in made]) or len(made) >= len(real):
            return []
        missing = sum(real[name] for name in lost)
        gains = {name: count - real.get(name, 0) for name, count in made.items()}
        gains = {
            name: gain for name, gain in gains.items() if gain > max(missing / 4, made[name] / 20)
        }
        is_merged = 0.75 <= sum(gains.values()) / missing <= 1.33
        return sorted([*lost, *gains]) if is_merged else []

    @cached_property
    def shared_endpoints(self) -> list[str]:
        """Those that mean the same in both tables."""
        made = set(self.synthetic.events.observations).difference(self.merged_endpoints)
        return [name for name in self.source.events.observations if name in made]

    @cached_property
    def event_endpoints(self) -> dict[str, bool]:
        found = event_endpoints(self.source)
        return {name: found[name] for name in self.shared_endpoints if name in found}

    @cached_property
    def curves(self) -> list[StackedEndpoint]:
        """Every shared endpoint that is not an event."""
        sides = self.source.events, self.synthetic.events
        subject = np.concatenate([sides[0].subject, sides[1].subject + sides[0].n_subjects])
        time = np.concatenate([elapsed(events, sides[0]) for events in sides])
        dv, tad = np.concatenate([e.dv for e in sides]), np.concatenate([e.tad for e in sides])
        labels, curves = self.group_labels, []
        group, names = ragged.codes_of(labels), labels.unique(maintain_order=True).to_list()
        for name in (name for name in self.shared_endpoints if name not in self.event_endpoints):
            real, made = (events.observations[name] for events in sides)
            rows = np.concatenate([real, made + len(sides[0].subject)])
            clocks = {"time": time[rows]}
            if (tad[rows] < time[rows] - 1e-6).any():
                clocks["time after dose"] = np.nan_to_num(tad[rows], nan=BEFORE_DOSING)
            own, label = subject[rows], endpoint_name(self.source, name)
            curves.append(
                StackedEndpoint(label, self.stack, own, dv[rows], clocks, group[own], names)
            )
        return curves

    @cached_property
    def baseline(self) -> list[Trait]:
        """With the first dose."""
        doses = np.concatenate([groups.first_doses(s) for s in (self.source, self.synthetic)])
        amount = self.source.roles.amt
        first_dose = [Trait(amount, f"first {amount}", doses)] if amount else []
        return [*super().baseline, *first_dose]
