"""Cells that go from a source row to the output as they are, so that none may be rare."""

from __future__ import annotations

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError, listing
from synpmx_frames.generate.precision import ROUGH
from synpmx_frames.generate.sharing import holders
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import numbers
from synpmx_frames.table.study import Study

SAME_INTERVAL = 1.3  # fold


def is_rare_in(column: pl.Series, who: np.ndarray, floor: int) -> np.ndarray:
    return holders(who, ragged.codes_of(column)) < floor


def masked_label(study: Study, name: str, who: np.ndarray, floor: int) -> pl.Series | None:
    """The column with rare values replaced by shared ones, or None if it has no rare value."""
    column = study.data[name]
    if not (is_rare := is_rare_in(column, who, floor)).any():
        return None
    if is_rare.mean() > 0.5:
        raise GenerationError(
            f"Column {name!r} would be copied as it is, but most of its values belong to fewer "
            f"than {floor} subjects and would single them out (rows "
            f"{listing(np.flatnonzero(is_rare))}). Declare it as a covariate, so that it is "
            "generated, or switch its role off."
        )
    earlier = ragged.latest(~is_rare, study.events.subject)
    keeps_earlier = ~is_rare | ((earlier >= 0) & (name == study.roles.occasion))
    return column.gather(np.where(keeps_earlier, earlier, _stand_ins(column, is_rare)))


def masked_combinations(
    study: Study, names: list[str], stratum: np.ndarray, person: np.ndarray, floor: int
) -> list[pl.Series]:
    """Columns with one value a subject, changed where few people have that value with the rest."""
    subject, group, masked = study.events.subject, stratum, []
    for name in names:
        column = study.data[name]
        own = ragged.first_rows(column.is_not_null().to_numpy(), subject, len(person))
        own = np.where(own >= 0, own, column.is_null().arg_max() or 0)
        codes = ragged.codes_of(column)[own]
        if (is_rare := (held := holders(person, group, codes)) < floor).any():
            # The group's usual value or, if it has none, the cohort's, which says nothing of it.
            order = np.argsort(-held, kind="stable")
            usual = ragged.first_rows(~is_rare[order], group[order], len(person))[group]
            lender = ragged.pick(order, usual, int(holders(person, codes).argmax()))
            rows = np.where(is_rare[subject], own[lender][subject], np.arange(len(subject)))
            masked.append(column.gather(rows))
            codes = np.where(is_rare, codes[lender], codes)
        group = ragged.codes_of(group, codes)
    return masked


def masked_fillers(study: Study, who: np.ndarray, floor: int) -> list[pl.Series]:
    """Dose items on rows that are no dose, and the like: nothing draws them anew."""
    events, roles, masked = study.events, study.roles, []
    idle = [(name, ~events.is_dose) for name in (roles.dur, roles.ii, roles.addl, roles.ss)]
    idle += [(name, ~events.is_observation) for name in (roles.cens, roles.limit)]
    for name, is_idle in idle:
        if not name or not np.nan_to_num(study.floats(name)[is_idle]).any():
            continue
        rows, column = np.flatnonzero(is_idle), study.data[name]
        if (is_rare := is_rare_in(cells := column.gather(rows), who[rows], floor)).any():
            new = 0 if is_rare.all() else cells.gather(_stand_ins(cells, is_rare)[is_rare])
            masked.append(column.clone().scatter(rows[is_rare], new))
    return masked


def rare_codes(study: Study, who: np.ndarray, floor: int) -> np.ndarray:
    """Per row: whether few people have its EVID, its MDV beyond 1, or its way of dosing."""
    events = study.events
    evid, mdv, ss, rate = (study.values(role, 0) for role in ("evid", "mdv", "ss", "rate"))
    is_rare = np.isnan(shared_intervals(study, who, floor))
    for code, counts in (
        (evid, evid > 1),
        (mdv, mdv > 1),
        (ss, events.is_dose & (ss > 0)),
        (rate, events.is_dose & (rate < 0)),
    ):
        is_rare[counts] |= holders(who[counts], code[counts]) < floor
    return is_rare


def shared_intervals(study: Study, who: np.ndarray, floor: int) -> np.ndarray:
    """Per row, II with each dose's moved to the nearest that is shared; NaN if none is near."""
    intervals = study.events.interval.copy()
    if not (rows := np.flatnonzero(study.events.is_dose & (intervals > 0))).size:
        return intervals
    own = intervals[rows]
    if not len(shared := np.unique(own[holders(who[rows], own) >= floor])):
        shared = ROUGH.round(np.median(own, keepdims=True))
    nearest = shared[nearest_of(np.log(own), np.log(shared))]
    is_near = np.abs(np.log(own / nearest)) < np.log(SAME_INTERVAL)
    is_near &= holders(who[rows], nearest, is_near) >= floor
    intervals[rows] = np.where(is_near, nearest, np.nan)
    return intervals


def _stand_ins(column: pl.Series, is_rare: np.ndarray) -> np.ndarray:
    """Per row, a row with a shared value: the nearest number, or else the commonest value."""
    shared, codes = np.flatnonzero(~is_rare), ragged.codes_of(column)
    if column.dtype.is_numeric():
        values = numbers(column).to_numpy()
        if len(known := shared[~np.isnan(values[shared])]):
            levels, first = np.unique(values[known], return_index=True)
            return known[first[nearest_of(values, levels)]]
    return np.full(len(codes), shared[np.bincount(codes[shared])[codes[shared]].argmax()])
