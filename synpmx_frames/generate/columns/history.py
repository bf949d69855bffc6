"""What can be worked out from a subject's own rows: counts, dose histories and baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from synpmx_frames.table import ragged
from synpmx_frames.table.cells import floats, is_filled
from synpmx_frames.table.events import Events, build_events
from synpmx_frames.table.roles import Roles

DECIMALS = 9  # only the errors of arithmetic go


@dataclass
class Rows:
    """A table of plain values that grows column by column, with its event model."""

    columns: dict[str, pl.Series]
    roles: Roles  # the structural ones; a flat table has none
    height: int
    rng: np.random.Generator

    def __getitem__(self, name: str) -> pl.Series:
        return self.columns[name]

    @cached_property
    def subject(self) -> np.ndarray:
        return ragged.codes_of(self[self.roles.id]) if self.roles.id else np.arange(self.height)

    @cached_property
    def events(self) -> Events:
        data = pl.DataFrame({name: self[name] for name in self.roles.columns()})
        return build_events(data, self.roles)

    @cached_property
    def kind_codes(self) -> np.ndarray:
        if not self.roles.time:
            return np.zeros(self.height, int)
        return np.where(self.events.is_sample, self.events.endpoint + 2, self.events.is_dose)

    @cached_property
    def kind(self) -> pl.Series:
        """Per row: a dose, a sample of some endpoint, or another event."""
        names = ["row"]
        if self.roles.time:
            names = ["other", "dose", *(f"sample of {name}" for name in self.events.endpoints)]
        return pl.Series(names)[self.kind_codes]

    @cached_property
    def own_kind(self) -> np.ndarray:
        """Per row, a code for its subject and kind."""
        return self.own(self.kind_codes)

    def own(self, within: pl.Series | np.ndarray) -> np.ndarray:
        return ragged.keys_of(self.subject, within)[0]

    def lots(self, is_fixed: bool) -> np.ndarray:
        """A uniform draw for each row, or one for all of a subject's rows."""
        lots = self.rng.random(self.height)
        return lots[self.subject] if is_fixed else lots


def _in_order(
    along: Callable[..., np.ndarray], values: np.ndarray, group: np.ndarray
) -> np.ndarray:
    """One of the operations within runs, on groups whose rows may lie apart."""
    if (group[1:] >= group[:-1]).all():
        return along(values, group)
    order = ragged.order_of(group)
    ordered = along(values[order], group[order])
    result = np.empty_like(ordered)
    result[order] = ordered
    return result


def _count(flag: np.ndarray, group: np.ndarray) -> np.ndarray:
    return _in_order(ragged.running_sum, flag, group)


def _time_point(rows: Rows, group: np.ndarray) -> np.ndarray:
    """How often the time has changed within the group."""

    def changes(time: np.ndarray, run: np.ndarray) -> np.ndarray:
        return ragged.running_sum(ragged.opens(time) & ~ragged.opens(run), run)

    return _in_order(changes, np.nan_to_num(rows.events.time, nan=np.inf), group)


def _first(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The group's first value that is no gap."""
    first = ragged.first_rows(~np.isnan(values), group, group.max(initial=0) + 1)
    return ragged.pick(values, first)[group]


def _last(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    return _first(values[::-1], group[::-1])[::-1]


def _before(values: np.ndarray, run: np.ndarray) -> np.ndarray:
    last = ragged.previous(ragged.latest(~np.isnan(values), run))
    return ragged.pick(values, np.where(ragged.opens(run), -1, last))


def _end(column: pl.Series, rows: Rows, end: Callable[..., np.ndarray]) -> pl.Series | np.ndarray:
    """Each subject's first or last cell that is no gap."""
    if column.dtype != pl.String:
        return end(floats(column), rows.subject)
    position = end(np.where(is_filled(column), np.arange(rows.height), np.nan), rows.subject)
    return column.gather(pl.Series(position, nan_to_null=True).cast(pl.Int64))


def _largest(values: np.ndarray, rows: Rows) -> np.ndarray:
    return ragged.group_max(values, rows.subject, rows.events.n_subjects)[rows.subject]


def _total(values: np.ndarray, rows: Rows) -> np.ndarray:
    return np.bincount(rows.subject, values)[rows.subject]


def _or(values: np.ndarray, others: np.ndarray | float) -> np.ndarray:
    return np.where(np.isnan(values), others, values)


def _at_first_dose(values: np.ndarray, rows: Rows) -> np.ndarray:
    return _first(np.where(rows.events.is_dose, values, np.nan), rows.subject)


def _at_dose(values: np.ndarray, rows: Rows) -> np.ndarray:
    """On the row of the latest dose or, before any, of the first."""
    return _or(ragged.pick(values, rows.events.last_dose_row), _at_first_dose(values, rows))


def _since_dose(time: np.ndarray, rows: Rows) -> np.ndarray:
    return time - _at_dose(time, rows)


def _given(rows: Rows) -> np.ndarray:
    return _or(rows.events.amount * (1 + rows.events.repeats), 0)


def _cumulative_dose(rows: Rows) -> np.ndarray:
    # Summed for each subject apart, so that no rounding error of another's sum comes in.
    table = pl.DataFrame({"given": _given(rows), "subject": rows.subject})
    return table.select(pl.col("given").cum_sum().over("subject")).to_series().to_numpy()


def _dose_number(rows: Rows) -> np.ndarray:
    return _count(rows.events.is_dose, rows.subject)


def _occasions(rows: Rows) -> np.ndarray:
    return rows.own(rows[rows.roles.occasion]) if rows.roles.occasion else rows.events.segment


def _observed(column: pl.Series, rows: Rows) -> np.ndarray:
    return np.where(rows.events.is_observation, floats(column), np.nan)


Histories = dict[str, Callable[..., np.ndarray | pl.Series]]
COUNTERS: Histories = {
    "row number": lambda r: np.arange(r.height) + 1,
    "row number within the subject": lambda r: _count(np.ones(r.height, int), r.subject),
}
EVENT_COUNTERS: Histories = {
    "row number within its kind": lambda r: _count(np.ones(r.height, int), r.own_kind),
    "sample number": lambda r: _count(r.events.is_sample, r.subject),
    "observation number": lambda r: _count(r.events.is_observation, r.subject),
    "number of the time point": lambda r: _time_point(r, r.subject) + 1,
}
DOSE_COUNTERS: Histories = {
    "dose number": _dose_number,
    "time point after the dose": lambda r: _time_point(r, r.own(r.events.last_dose_row)),
    "dose number, from 1": lambda r: _dose_number(r).clip(1),
}
DOSE_HISTORIES: Histories = {
    "last dose": lambda r: ragged.pick(r.events.amount, r.events.last_dose_row),
    "last or first dose": lambda r: _at_dose(r.events.amount, r),
    "occasion's dose": lambda r: _first(r.events.amount, _occasions(r)),
    "cumulative dose": _cumulative_dose,
    "time after dose": lambda r: r.events.tad,
    "time after the last or first dose": lambda r: _or(r.events.tad, _since_dose(r.events.time, r)),
    "time after the first dose": lambda r: r.events.time - _at_first_dose(r.events.time, r),
    "time of the last dose": lambda r: r.events.time - r.events.tad,
    "nominal time after dose": lambda r: _since_dose(
        floats(r[r.roles.nominal_time or r.roles.time]), r
    ),
}
DOSE_TOTALS: Histories = {
    "first dose": lambda r: _first(r.events.amount, r.subject),
    "largest dose": lambda r: _largest(r.events.amount, r),
    "total dose": lambda r: _total(_given(r), r),
    "number of doses": lambda r: r.events.n_doses[r.subject],
}
EVENT_TOTALS: Histories = {
    "last time": lambda r: _largest(r.events.time, r),
    "number of observations": lambda r: _total(r.events.is_observation, r),
}
# These read a column as well.
OF_ANY: Histories = {
    "gap": lambda r, of: ~is_filled(of),
    "first value": lambda r, of: _end(of, r, _first),
    "last value": lambda r, of: _end(of, r, _last),
    "year": lambda r, of: of.floor().cast(pl.Int32, strict=False).cast(pl.Date).dt.year(),
}
OF_DV: Histories = {
    "first observation": lambda r, of: _first(_observed(of, r), r.subject),
    "endpoint's baseline": lambda r, of: _first(_observed(of, r), r.own_kind),
    "last value before dosing": lambda r, of: _last(
        np.where(_dose_number(r) == 0, _observed(of, r), np.nan), r.own_kind
    ),
    "previous observation": lambda r, of: _in_order(_before, _observed(of, r), r.own_kind),
}
KIND = "kind of row"
FIRST_ROW = "subject's first row"
WITHOUT_EVENTS = {KIND, FIRST_ROW, *COUNTERS, *OF_ANY}
HISTORIES: Histories = {
    KIND: lambda r: r.kind,
    FIRST_ROW: lambda r: ragged.is_new(r.subject),
    **COUNTERS,
    **EVENT_COUNTERS,
    **DOSE_COUNTERS,
    **DOSE_HISTORIES,
    **DOSE_TOTALS,
    **EVENT_TOTALS,
    **OF_ANY,
    **OF_DV,
}


def history(rows: Rows, what: str, of: str | None) -> pl.Series:
    with np.errstate(invalid="ignore", over="ignore"):
        made = HISTORIES[what](rows, rows[of]) if of else HISTORIES[what](rows)
        if isinstance(made, np.ndarray):
            rounded = made.round(DECIMALS) if made.dtype == float else made.astype(float)
            return pl.Series(np.where(np.isinf(rounded), made, rounded), nan_to_null=True)
    return made if made.dtype == pl.String else made.cast(pl.Float64).round(DECIMALS)
