"""A study's design, as found in its rows: its protocols, dose rules and arms."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError
from synpmx_frames.generate.disclosure.screen import strata_of
from synpmx_frames.generate.kinetics import routes
from synpmx_frames.generate.protocol.amounts import DoseRule, fit_amounts
from synpmx_frames.generate.protocol.arms import arms_of, dose_groups
from synpmx_frames.generate.protocol.cells import coding_columns, follows_the_design, shared_cells
from synpmx_frames.generate.protocol.finding import FoundProtocol, find_layouts
from synpmx_frames.generate.protocol.grid import are_as_planned, declared_times, found_times
from synpmx_frames.generate.protocol.records import Records, records_of
from synpmx_frames.generate.sharing import MIN_PEOPLE, commonest, holders
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

LEAST_PLANNED = 1 / 3  # of the observations; with fewer, the output would not be like the study


@dataclass(frozen=True)
class Design:
    records: Records
    layouts: list[FoundProtocol]
    labels: list[str]  # the changing columns that planned rows carry
    cells: pl.DataFrame  # per row of the source, those that a planned row may copy
    is_nominal: bool  # whether the planned times are the declared ones
    rules: list[DoseRule]  # by line of dosing
    steps: np.ndarray  # per record
    first_steps: np.ndarray  # subjects by lines
    is_set: list[bool]  # per line: whether the arm sets its first step
    arm: np.ndarray  # per subject
    protocol: np.ndarray  # per arm
    typical: np.ndarray  # per arm: one of its subjects


def find_design(
    study: Study,
    is_scheduled: np.ndarray,
    is_measurement: np.ndarray,
    changing: list[str],
    floors: tuple[int, int],
    arms_known: np.ndarray | None,
) -> Design:
    """`is_scheduled` leaves out the rows whose times events set."""
    floor, sparse_floor = floors
    roles, person, stratum, least = (
        study.roles,
        study.people,
        strata_of(study),
        max(floor, MIN_PEOPLE),
    )
    records = records_of(study, is_scheduled)
    declared = declared_times(study, records)
    time = found_times(records) if declared is None else declared
    labels = [name for name in changing if follows_the_design(study, name, records, time, stratum)]
    cells = shared_cells(
        study, [*labels, *filter(None, [roles.occasion, roles.nominal_time])], is_measurement, floor
    )
    rules, steps = fit_amounts(study, records, routes(study)[records.row], floor)
    group, first_steps, is_set = dose_groups(records, steps, rules, stratum, person)
    if arms_known is not None:  # a first dose that differs within such an arm is drawn
        group = ragged.codes_of(stratum, arms_known)
        is_set = [
            own and ragged.codes_of(group, first).max() == group.max()
            for own, first in zip(is_set, first_steps.T, strict=True)
        ]
    layouts = []
    if len(records.row):
        detail, is_firm = (
            _detail(study, cells, records, labels),
            declared is not None or are_as_planned(records, time),
        )
        layouts = find_layouts(
            records, detail, time, is_firm, group, (least, sparse_floor), arms_known is not None
        )
    _require_planned(study, records, layouts, least)
    arms = arms_of(layouts, group, stratum, person)
    return Design(
        records,
        layouts,
        labels,
        cells,
        declared is not None,
        rules,
        steps,
        first_steps,
        is_set,
        *arms,
    )


def _detail(
    study: Study, cells: pl.DataFrame, records: Records, design_labels: list[str]
) -> np.ndarray:
    """Equal for rows that are coded and labelled alike and, if many share that, repeat as often."""
    repeats, names = study.events.repeats[records.row], coding_columns(study.roles)
    is_usual = holders(records.who, repeats) >= max(MIN_PEOPLE, 0.3 * study.events.n_subjects)
    # A course that is cut short is still the usual one.
    usual = commonest(records.kind, records.kind.max(initial=0) + 1, repeats, records.who)[0][
        records.kind
    ]
    repeats = np.where(
        is_usual,
        repeats,
        np.where(is_usual[usual] & (repeats[usual] > repeats), repeats[usual], -1),
    )
    coding = ragged.codes_of(repeats, *(cells[name].gather(records.row) for name in names))
    return ragged.codes_of(
        np.where(records.opens_cycle, coding, -1),
        *(cells[name].gather(records.row) for name in design_labels),
    )


def _require_planned(
    study: Study, records: Records, layouts: list[FoundProtocol], least: int
) -> None:
    kept = np.concatenate([np.zeros(0, int), *(layout.records.row for layout in layouts)])
    is_observation = study.events.is_observation
    observed, planned = (is_observation[rows].sum() for rows in (records.row, kept))
    if planned < LEAST_PLANNED * observed or (len(records.row) and not len(kept)):
        raise GenerationError(
            f"Only {planned} of the {observed} observations in column {study.roles.dv!r} have a "
            f"place in the design that {least} subjects share. Pool more subjects, or simulate "
            "from a public model with spx.prior()."
        )
