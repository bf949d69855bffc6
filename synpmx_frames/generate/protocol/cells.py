"""The cells that a planned row copies from the source, which must all be shared ones."""

import numpy as np
import polars as pl

from synpmx_frames.generate.protocol.records import Records
from synpmx_frames.generate.sharing import MIN_PEOPLE, commonest, fingerprints, holders
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import Cell
from synpmx_frames.table.roles import Roles
from synpmx_frames.table.study import Study

DRAWN = 1  # stands for a number that is drawn
MAX_ORDERS = 12  # of treatments: a Williams design for four has 4, and all orders of three are 6
FILLER_SHARE = 0.1  # a DV that so many rows without a measurement hold is a filler, such as 0


def coding_columns(roles: Roles) -> list[str]:
    """The columns that together say what a row does."""
    names = [roles.evid, roles.cmt, roles.adm, *roles.dvid, roles.ss, roles.ii]
    return list(dict.fromkeys(filter(None, [*names, roles.amt, roles.rate, roles.dur, roles.addl])))


def amount_column(study: Study) -> str | None:
    """AMT or, where doses are a parameter of their own as in ADPC, the column of values."""
    return study.roles.amt or (study.roles.dv if (study.events.amount > 0).any() else None)


def measurement_rows(study: Study) -> np.ndarray:
    """Per row: an observation, or a value on another row that is no filler."""
    events = study.events
    is_amount = events.is_dose & (amount_column(study) == study.roles.dv)
    others = np.flatnonzero(~events.is_observation & ~np.isnan(events.dv) & ~is_amount)
    _, level, counts = np.unique(events.dv[others], return_inverse=True, return_counts=True)
    is_shared = holders(study.people[events.subject[others]], level) > 1
    is_filler = is_shared & (
        (counts[level] >= FILLER_SHARE * len(others)) | (events.cens[others] != 0)
    )
    result = events.is_observation.copy()
    result[others] = ~is_filler & (events.dv[others] != 0)
    return result


def shared_cells(study: Study, labels: list[str], is_drawn: np.ndarray, floor: int) -> pl.DataFrame:
    """The copied columns, with numbers that are drawn, and whatever few people have, taken out."""
    events, roles = study.events, study.roles
    drawn = {name for name in (amount_column(study), roles.rate, roles.dur, roles.addl) if name}
    names = [
        *coding_columns(roles),
        roles.dv,
        roles.mdv,
        roles.cens,
        roles.limit,
        roles.tad,
        *labels,
    ]
    who, columns = study.people[events.subject], []
    kind = ragged.codes_of(events.is_dose, events.endpoint)
    for name in dict.fromkeys(name for name in names if name and name != roles.time):
        column = study.data[name]
        if name in drawn:
            column = column.clone().scatter(
                np.flatnonzero(events.is_dose & (study.floats(name) > 0)), DRAWN
            )
        if name == roles.dv:
            column = column.set(pl.Series(is_drawn), None)
        codes = ragged.codes_of(column)
        is_mark = events.is_dose & (name in drawn)
        if (is_rare := (holders(who, codes) < floor) & ~is_mark).any():
            usual, people = commonest(kind, kind.max() + 1, codes, who)
            column = column.gather(np.where(is_rare, usual[kind], np.arange(len(kind))))
            column = column.set(pl.Series(is_rare & (people[kind] < floor)), None)
        columns.append(column)
    return pl.DataFrame(columns)


def usual_cells(
    cells: pl.DataFrame, roles: Roles, rows: np.ndarray, group: np.ndarray, who: np.ndarray
) -> list[dict[str, Cell]]:
    """Per group of rows, the cells that most people have; empty ones are left out."""
    n, coding = int(group.max(initial=-1)) + 1, coding_columns(roles)
    cells, columns = cells[rows], []
    for names in [coding] * bool(coding) + [[name] for name in cells.columns if name not in coding]:
        codes = ragged.codes_of(*(cells[name] for name in names))
        example = commonest(group, n, codes, who)[0] if codes.any() else np.zeros(n, int)
        columns += [cells[name].gather(example) for name in names]
    return [
        {k: v for k, v in row.items() if v is not None} for row in pl.DataFrame(columns).to_dicts()
    ]


def follows_the_design(
    study: Study, name: str, records: Records, planned_time: np.ndarray, stratum: np.ndarray
) -> bool:
    """Whether a column that changes within subjects is a label of planned rows, like a visit name.

    It is if the planned row and the stratum settle it, or if it changes only between doses or
    occasions, in a few orders that nearly everyone shares, like the treatment in a crossover.
    """
    codes, who = ragged.codes_of(study.data[name].gather(records.row)), records.who
    if not len(codes) or (holders(who, codes) > 1).mean() < 0.9:
        return False
    turn = ragged.running_sum(records.opens_cycle.astype(int), records.subject)
    for place in (
        planned_time,
        ragged.nth_of_each(records.subject, turn, records.kind) + turn * 1j,
    ):
        group = ragged.codes_of(records.period, records.kind, place, stratum[records.subject])
        usual, people = commonest(group, group.max() + 1, codes, who)
        departs = (codes != codes[usual][group]) & (people[group] > 1)
        if (people[group] > 1).mean() >= 0.9 and len(np.unique(who[departs])) <= 0.1 * len(
            np.unique(who)
        ):
            return True
    changes = np.flatnonzero(ragged.opens(codes) | ragged.opens(records.subject))
    subject = ragged.codes_of(records.subject[changes])
    order = ragged.codes_of(
        fingerprints(
            subject,
            subject.max() + 1,
            codes[changes],
            records.period[changes],
            np.round(planned_time[changes], 1) * ~ragged.opens(subject),
        )
    )
    is_shared = holders(who[changes][ragged.opens(subject)], order) >= MIN_PEOPLE
    has_change = np.bincount(subject) > 1
    return bool(
        is_shared.mean() >= 0.85
        and has_change.mean() > 0.3
        and len(np.unique(order[is_shared])) <= MAX_ORDERS
    )
