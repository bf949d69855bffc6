"""Arms: the subjects who share a stratum, a protocol and their dose levels."""

from collections.abc import Sequence

import numpy as np

from synpmx_frames.generate.protocol.amounts import PLACEBO, DoseRule
from synpmx_frames.generate.protocol.dose_changes import DueDoses
from synpmx_frames.generate.protocol.finding import FoundProtocol
from synpmx_frames.generate.protocol.fitting import last_planned
from synpmx_frames.generate.protocol.records import Records
from synpmx_frames.generate.sharing import MIN_PEOPLE, commonest, fingerprints, holders
from synpmx_frames.table import ragged

SHARED = 0.8  # dose levels make arms if this share of subjects then have an arm of three or more


def dose_groups(
    records: Records,
    steps: np.ndarray,
    rules: Sequence[DoseRule],
    stratum: np.ndarray,
    person: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, list[bool]]:
    """Each subject's group, their first step on each line, and which of those the group sets."""
    n, group, is_set = len(person), stratum, []
    first = np.full((n, len(rules)), np.nan)
    for line, rule in enumerate(rules):
        own = np.flatnonzero((records.line == line) & ~np.isnan(steps))
        subject, step = records.subject[own], steps[own]
        first[subject[ragged.opens(subject)], line] = step[ragged.opens(subject)]
        finer = ragged.codes_of(group, first[:, line])
        is_set.append(len(rule.levels) == 1 or (bool(rule.levels) and _are_arms(finer, person)))
        group = finer if is_set[-1] else group
        # In a crossover of dose levels everyone changes, and the order belongs to the arm.
        is_change = ragged.opens(step) & ~ragged.opens(subject)
        if is_set[-1] and len(np.unique(subject[is_change])) > 0.9 * len(np.unique(subject)):
            turn = ragged.position_in_run(subject)
            finer = ragged.codes_of(
                group, fingerprints(subject[is_change], n, step[is_change], turn[is_change])
            )
            group = finer if _are_arms(finer, person) else group
    return group, first, is_set


def arms_of(
    layouts: Sequence[FoundProtocol], group: np.ndarray, stratum: np.ndarray, person: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each subject's arm, and each arm's protocol and a typical subject.

    Whoever has too few like them counts toward the largest arm of their stratum, if possible one
    with their protocol.
    """
    protocol = np.full(len(person), -1)
    for code, layout in enumerate(layouts):
        protocol[layout.subjects] = code
    arm = ragged.codes_of(group, protocol)
    people = holders(person, arm) * (protocol >= 0)
    lender = np.where(people >= MIN_PEOPLE, np.arange(len(arm)), -1)
    order = np.argsort(-people, kind="stable")
    cell = ragged.codes_of(stratum, protocol)
    is_shared = (holders(person, cell) >= MIN_PEOPLE) & (protocol >= 0)
    for like, can_lend in (
        (cell, is_shared),
        (group, people >= MIN_PEOPLE),
        (stratum, people >= 0),
    ):
        largest = ragged.pick(
            order, ragged.first_rows(can_lend[order], like[order], like.max() + 1), -1
        )
        lender = np.where(lender < 0, largest[like], lender)
    arm = ragged.codes_of(arm[lender])
    typical = lender[ragged.first_of_each(arm)]
    usual = commonest(np.zeros(len(arm), int), 1, protocol, np.where(protocol >= 0, person, 0))[0][
        0
    ]
    return arm, np.where(protocol[typical] < 0, max(protocol[usual], 0), protocol[typical]), typical


def steps_of(
    typical: np.ndarray, members: np.ndarray, is_set: Sequence[bool]
) -> tuple[int | None, ...]:
    """An arm's first step on each line, from its typical subject's and all its members'."""
    steps = np.nan_to_num(typical, nan=PLACEBO).astype(int).tolist()
    is_drawn = ~np.array(is_set, bool) & ~np.isnan(members).all(axis=0)
    return tuple(None if drawn else step for step, drawn in zip(steps, is_drawn, strict=True))


def planned_rows(
    layouts: Sequence[FoundProtocol], position: np.ndarray, n_records: int
) -> np.ndarray:
    """Per record, its planned row numbered through all protocols; -1 unless their order is fixed.

    `position` gives each row of the source its record.
    """
    planned, offset = np.full(n_records, -1), 0
    for layout in layouts:
        if not layout.stages:
            planned[position[layout.records.row]] = offset + layout.planned
        offset += len(layout.cycle)
    return planned


def due_doses(
    line: int,
    records: Records,
    steps: np.ndarray,
    planned: np.ndarray,
    layouts: Sequence[FoundProtocol],
    position: np.ndarray,
) -> DueDoses:
    """The line's doses that were given, and those that were due on a grid but were not."""
    own = np.flatnonzero(records.line == line)
    after = np.where(ragged.opens(records.subject)[own], -1, own - 1)
    parts, offset = [DueDoses(records.subject[own], after, planned[own], steps[own])], 0
    for layout in layouts:
        is_own = layout.records.line == line
        if layout.on_grid and len(rows := np.unique(layout.planned[is_own])):
            is_missed = rows < last_planned(layout)[:, None]
            is_missed[
                np.searchsorted(layout.subjects, layout.records.subject[is_own]),
                np.searchsorted(rows, layout.planned[is_own]),
            ] = False
            subject, row = (
                values[index]
                for values, index in zip(
                    (layout.subjects, rows), np.nonzero(is_missed), strict=True
                )
            )
            order = np.lexsort((layout.planned, layout.records.subject))
            before = ragged.last_before(
                layout.records.subject[order], layout.planned[order], subject, row
            )
            after = ragged.pick(position[layout.records.row[order]], before, -1)
            parts.append(DueDoses(subject, after, offset + row, np.full(len(row), np.nan)))
        offset += len(layout.cycle)
    due = DueDoses.stacked(parts)
    return due[np.lexsort((due.planned, due.after, due.subject))]


def _are_arms(group: np.ndarray, person: np.ndarray) -> bool:
    return bool((holders(person, group) >= MIN_PEOPLE).mean() >= SHARED)
