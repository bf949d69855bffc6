"""Which of a study's endpoints and columns are measured over time, and the fit of each in turn."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from synpmx_frames.generate import encode
from synpmx_frames.generate.drift import changes_often
from synpmx_frames.generate.endpoints.mixed import Posterior
from synpmx_frames.generate.endpoints.series import Series, fit_series, is_discrete
from synpmx_frames.generate.protocol.records import Records
from synpmx_frames.generate.sharing import MIN_PEOPLE, holders
from synpmx_frames.generate.timeline import DOSED, Conditions, Timeline
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import labels
from synpmx_frames.table.study import Study

TAD_AGREES = 0.5  # if fewer of its values follow the doses, TAD is drawn as a measurement
BY_ROW = 0.2  # a column that differs this often between rows at one time is measured on each row


@dataclass(frozen=True)
class _Quantity:
    name: str
    values: np.ndarray  # per row of the timeline
    is_discrete: bool | None  # None leaves it to the values
    column: str | None = None
    labels: tuple[str, ...] = ()
    by_row: bool = False


def fit_all_series(
    study: Study,
    records: Records,
    conditions: Conditions,
    skipped: list[str],
    columns: list[str],
    is_blank: np.ndarray,
    floor: int,
) -> tuple[list[Series], dict[str, Posterior], np.ndarray]:
    """Each series, its random effects, and the source's blank rows that are BLQ.

    Concentrations come first and scores last, since each may depend on those before it.
    """
    events, rows = study.events, records.row
    quantities = [
        _Quantity(
            name,
            np.where(
                (events.is_observation & events.is_endpoint(name))[rows], events.dv[rows], np.nan
            ),
            bool(kind.levels) if kind.reason == "declared" else None,
        )
        for name, kind in study.endpoint_types.items()
        if name not in skipped
    ]
    quantities += [
        _in_column(study, column, records, conditions.timeline, floor) for column in columns
    ]

    def rank(quantity: _Quantity) -> tuple[bool, bool, bool]:
        values, is_known = quantity.values, ~np.isnan(quantity.values)
        before_dose = np.abs(values[is_known & ~conditions[DOSED]])
        has_baseline = (
            len(before_dose) > 0 and np.median(before_dose) > 0.2 * np.abs(values[is_known]).mean()
        )
        is_score = (
            is_discrete(values[is_known]) if quantity.is_discrete is None else quantity.is_discrete
        )
        return is_score, bool(has_baseline), quantity.column is not None

    fitted, posteriors, is_blq = [], {}, np.zeros(len(is_blank), bool)
    for own in sorted((own for own in quantities if not np.isnan(own.values).all()), key=rank):
        others, conditions.series[own.name] = list(conditions.series), own.values
        is_own = events.is_endpoint(own.name)[rows] & (own.column is None)
        series, posteriors[own.name], blq = fit_series(
            own.name,
            conditions,
            events.cens[rows] * is_own,
            is_blank[rows] & is_own,
            study.people,
            own.is_discrete,
            others,
            floor,
        )
        fitted.append(replace(series, column=own.column, labels=own.labels, by_row=own.by_row))
        is_blq[rows[blq]] = True
    return fitted, posteriors, is_blq


def _in_column(
    study: Study, column: str, records: Records, line: Timeline, floor: int
) -> _Quantity:
    cells, levels = study.data[column].gather(records.row), tuple[str, ...]()
    if not cells.dtype.is_numeric():
        text, is_shared = labels(cells), holders(records.who, ragged.codes_of(cells)) >= floor
        levels = tuple(text.filter(cells.is_not_null().to_numpy() & is_shared).unique().sort())
        cells = text.replace_strict(levels, range(len(levels)), default=None)
    values = cells.cast(pl.Float64).to_numpy().copy()
    known = np.flatnonzero(~np.isnan(values))
    is_again = ~ragged.opens(line.moment[known])
    by_row = bool(ragged.opens(values[known])[is_again].sum() > BY_ROW * is_again.sum())
    values[known[is_again & (not by_row)]] = np.nan
    name = column if column not in study.endpoint_types else f"column {column}"
    return _Quantity(name, values, study.is_categorical(column) or None, column, levels, by_row)


def changing_columns(study: Study) -> list[str]:
    """The covariates and kept columns that change within any subject."""
    roles = study.roles
    names = list(dict.fromkeys([*roles.covariates, *roles.time_varying, *roles.keep]))
    if not names:
        return []
    counts = (
        study.data.group_by(roles.id).agg(pl.col(names).drop_nulls().n_unique()).select(names).max()
    )
    return [name for name in names if counts[name][0] > 1 and name not in roles.strata]


def own_tad(study: Study) -> list[str]:
    """TAD, if it counts from doses that the table does not list."""
    name, stated = study.roles.tad, study.values("tad")
    if not name or name == study.roles.time or not (is_known := np.nan_to_num(stated) != 0).any():
        return []
    excess, who = (
        np.round(stated - encode.position_of(study.events), 1)[is_known],
        study.people[study.events.subject],
    )
    is_shared = (excess == 0) | (
        holders(who[is_known], excess) >= max(MIN_PEOPLE, study.events.n_subjects / 5)
    )
    return (
        [name]
        if is_shared.mean() < TAD_AGREES
        and np.isnan(study.events.tad[is_known]).mean() > TAD_AGREES
        else []
    )


def is_series(study: Study, name: str, line: Timeline, records: Records) -> bool:
    column, who = study.data[name].gather(records.row), records.who
    is_label = study.is_categorical(name) or column.n_unique() <= 6
    is_known = column.is_not_null().to_numpy()
    if len(np.unique(who[is_known])) < MIN_PEOPLE or (
        is_label and (holders(who, ragged.codes_of(column)) > 1).mean() < 0.5
    ):
        return False
    is_countable = column.dtype.is_numeric() or column.n_unique() <= 30
    return name == study.roles.tad or (is_countable and changes_often(column, line, is_label))
