"""Write drawn doses and values into cells as the source writes them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.generate.precision import Precision, precision_of
from synpmx_frames.generate.protocol.cells import amount_column
from synpmx_frames.generate.sharing import commonest, holders
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import numbers
from synpmx_frames.table.event_codes import is_classic_infusion
from synpmx_frames.table.events import TIME_DECIMALS, Events
from synpmx_frames.table.roles import Roles
from synpmx_frames.table.study import Study

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Encoding:
    amount_column: str | None
    amount_precision: Precision
    rate_precision: Precision
    measured: dict[str, float | None]  # MDV and CENS beside a value
    blank: dict[
        str, float | None
    ]  # DV, MDV, CENS and LIMIT of a sample without; DV may be left out
    limits: dict[str, tuple[float | None, ...]]  # by series: LIMIT where CENS is -1, 0 and 1
    # For rows that are on no grid, the nominal times to choose from; () if they follow the time.
    nominal_times: tuple[float, ...] | None = None
    occasions: tuple[bool | int | float | str, ...] = ()


def fit_encoding(
    study: Study,
    is_blank: np.ndarray,
    is_measurement: np.ndarray,
    is_nominal_clock: bool,
    floor: int,
) -> Encoding:
    events, roles = study.events, study.roles
    who = study.people[events.subject]

    def usual(name: str, rows: np.ndarray, otherwise: float | None) -> float | None:
        values = study.floats(name)[rows]
        (row,), (people,) = commonest(
            np.zeros(len(values), int), 1, ragged.codes_of(values), who[rows]
        )
        return (
            otherwise if people < floor else None if np.isnan(values[row]) else float(values[row])
        )

    def shared(name: str) -> pl.Series:
        column = study.data[name]
        return column.filter(holders(who, ragged.codes_of(column)) >= floor).drop_nulls()

    is_plain = events.is_observation & (events.cens == 0)
    measured = {name: usual(name, is_plain, 0.0) for name in (roles.mdv, roles.cens) if name}
    empty = {roles.dv: None, roles.mdv: 1.0, roles.cens: 0.0, roles.limit: None}
    blank = {name: usual(name, is_blank, otherwise) for name, otherwise in empty.items() if name}
    if (
        roles.mdv
        and is_blank.any()
        and is_measurement[is_blank].mean() > 0.5
        and blank[roles.mdv] == 1
    ):
        del blank[roles.dv]
    limits = {}
    for name in study.endpoint_types if roles.limit else ():
        own = events.is_observation & events.is_endpoint(name)
        limits[name] = tuple(
            usual(roles.limit or "", own & (events.cens == side), None) for side in (-1, 0, 1)
        )
    nominal: tuple[float, ...] | None = None
    if roles.nominal_time and roles.nominal_time != roles.time:
        levels = shared(roles.nominal_time)
        is_own = len(levels) < 0.8 * study.data[roles.nominal_time].count()
        nominal = (
            () if is_own else tuple(numbers(levels).unique().sort()) if is_nominal_clock else None
        )
    amounts, rates = (precision_of(study.values(role, 0)).finest() for role in ("amt", "rate"))
    occasions = tuple(shared(roles.occasion).unique().sort()) if roles.occasion else ()
    return Encoding(
        amount_column(study), amounts, rates, measured, blank, limits, nominal, occasions
    )


def dose_cells(
    encoding: Encoding,
    made: Study,
    rows: np.ndarray,
    amount: np.ndarray,
    duration: np.ndarray,
    is_rate: np.ndarray,
) -> Columns:
    """AMT, RATE and DUR at the dose `rows`. Only cells that the planned row marks are filled."""
    roles, columns = made.roles, {}
    rate = np.where(is_rate, amount, amount / np.where(duration > 0, duration, np.inf))
    rate = np.where(is_rate, rate, encoding.rate_precision.positive(rate))
    given = np.where(
        is_rate,
        encoding.amount_precision.positive(rate * duration),
        amount,
    )
    if (is_classic := is_classic_infusion(made.values("evid", 0)[rows])).any():
        given = np.where(
            is_classic,
            encoding.amount_precision.positive(amount / np.where(is_rate, 1, duration.clip(1e-9))),
            given,
        )
    for name, values in (
        (encoding.amount_column, given),
        (roles.rate, np.where(is_classic, given, rate)),
        (roles.dur, duration),
    ):
        if name:
            columns[name] = made.floats(name).copy()
            columns[name][rows] = np.where(columns[name][rows] > 0, values, columns[name][rows])
    return columns


def sample_cells(
    encoding: Encoding,
    made: Study,
    dv: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    cens: np.ndarray,
    is_blank: np.ndarray,
    limits: np.ndarray,
) -> Columns:
    """DV, MDV, CENS and LIMIT at `rows`. A LIMIT on the wrong side of DV is left out."""
    roles, is_sample = made.roles, made.events.is_sample[rows]
    is_blank = is_blank | np.isnan(values)
    new = {
        name: np.full(len(rows), np.nan if cell is None else cell)
        for name, cell in encoding.measured.items()
    }
    if roles.cens:
        new[roles.cens] = np.where(cens == 0, new[roles.cens], cens)
    if roles.limit:
        new[roles.limit] = np.where((cens != 0) & (cens * (values - limits) <= 0), np.nan, limits)
    columns = {roles.dv: dv.copy()}
    columns[roles.dv][rows] = np.where(is_blank & ~is_sample, dv[rows], values)
    for name, own in new.items():
        columns[name] = made.floats(name).copy()
        columns[name][rows[is_sample]] = own[is_sample]
    for name, cell in encoding.blank.items():
        columns[name][rows[is_blank & is_sample]] = np.nan if cell is None else cell
    return columns


def nominal_cells(encoding: Encoding, clock: np.ndarray, precision: Precision) -> np.ndarray:
    levels = np.array(encoding.nominal_times)
    return levels[nearest_of(clock, levels)] if len(levels) else precision.round(clock)


def stop_rows(
    table: pl.DataFrame, roles: Roles, duration: np.ndarray
) -> tuple[pl.DataFrame, np.ndarray]:
    """The rows that end classic rxode2 infusions, and the rows that start them."""
    evid = numbers(table[roles.evid]).to_numpy() if roles.evid else np.zeros(len(duration))
    starts = np.flatnonzero(is_classic_infusion(evid) & (duration > 0))
    time = np.round(table[roles.time].to_numpy()[starts] + duration[starts], TIME_DECIMALS)
    negated = (-pl.col(name) + 0.0 for name in (roles.amt, roles.rate) if name)
    return table[starts].with_columns(*negated, pl.Series(roles.time, time)), starts


def position_of(events: Events) -> np.ndarray:
    """The time after dose or, before any, the time from the first dose or the start."""
    opening = ragged.latest(ragged.opens(events.segment), events.segment)
    before_dose = np.where(events.period == 0, events.clock, events.time - events.time[opening])
    return np.where(np.isnan(events.tad), before_dose, events.tad)
