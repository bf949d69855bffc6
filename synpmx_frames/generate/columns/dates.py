"""Dates become a drawn origin for each subject, and the time elapsed since it."""

import numpy as np
import polars as pl

from synpmx_frames.generate.columns.formulas import plus
from synpmx_frames.generate.columns.order import order_of
from synpmx_frames.generate.columns.rules import Constant, Elapsed, Formula
from synpmx_frames.generate.columns.sheet import Column, Sheet
from synpmx_frames.generate.columns.spelling import DAY, YEAR, Spelling, spelling_of, year_decimals
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.cells import finite_numbers
from synpmx_frames.table.events import TIME_DECIMALS
from synpmx_frames.table.roles import sql_name
from synpmx_frames.table.study import Study

# A second, minute, hour, day, week, month and year: the units that TIME may be in.
UNITS = np.array([1, 60, 3600, DAY, 7 * DAY, 30.4375 * DAY, YEAR])
MIN_COVER = 0.97  # of a date's rows, on which the date that it is counted from must be filled
# Each day that is drawn is first moved by up to this many days, if possible to one that nobody
# has. The generator repeats values that many share, and a cohort's dosing day must not be one.
MAX_SHIFT = 21
# A study's days lie in this range whether they count from 1900, 1960 or 1970. Days, hours, minutes
# and seconds then give ranges that do not overlap, so that the size of TIME tells its unit.
EARLIEST_DAY, LATEST_DAY = 5000, 100_000
NEAR_DAYS = 90  # screening and follow-up lie this close to a record, and no measurement does


def moved_calendar(
    study: Study, columns: dict[str, pl.Series], rng: np.random.Generator
) -> dict[str, pl.Series]:
    """Where TIME counts from an epoch it is a date, so each record is moved by whole days.

    The result has TIME and those of `columns` that are on its calendar, as a day of consent is.
    """
    time, subject, n = study.events.time, study.events.subject, study.events.n_subjects
    entry, end = ragged.group_min(time, subject, n), ragged.group_max(time, subject, n)
    if year_decimals(pl.Series(time)):
        return _moved_years(study, columns, entry, rng)
    days = np.median(entry) * UNITS[:4] / DAY
    is_unit = (days >= EARLIEST_DAY) & (days < LATEST_DAY)
    # A late part of a long study starts far from 0 too, but not by much more than it lasts.
    if not is_unit.any() or np.median(entry) < 2 * np.median(end - entry):
        return {}
    per_day = DAY / UNITS[is_unit.argmax()]
    first_day = np.floor(entry / per_day)
    shift = ((_moved_days(first_day, rng) - first_day) * per_day).astype(int)[subject]
    earliest, latest = (entry - NEAR_DAYS * per_day)[subject], (end + NEAR_DAYS * per_day)[subject]
    moved = {}
    for name, column in columns.items():
        values = column.cast(pl.Float64).to_numpy()
        is_day = (values >= earliest) & (values <= latest) & ~np.isin(values, study.events.amount)
        if name == study.roles.time or is_day.sum() > 0.9 * column.count():
            moved[name] = (column + pl.Series(shift)).round(TIME_DECIMALS)
    return moved


def _moved_years(
    study: Study, columns: dict[str, pl.Series], entry: np.ndarray, rng: np.random.Generator
) -> dict[str, pl.Series]:
    """All columns in decimal years. Those that are not among `columns` are dates, held in days."""
    skipped = {study.roles.id, *frames.declared_categories(study.frame)} - {study.roles.time}
    every = (n for n in frames.column_names(study.frame) if n and n not in skipped)
    read = {n: columns[n] if n in columns else frames.read_column(study.frame, n) for n in every}
    spellings = {name: own for name in read if (own := spelling_of(read[name])).decimals}
    coarsest = min(spellings.values(), key=lambda own: own.decimals or 0)
    first_day = np.floor(entry * YEAR / DAY)
    days = _moved_days(first_day, rng, coarsest.days_apart) - first_day
    shift = pl.Series(np.round(days * DAY / YEAR, coarsest.decimals or 0)[study.events.subject])
    moved = {}
    for name, spelling in spellings.items():
        is_code = spelling.read(read[name]).is_null()
        years = (finite_numbers(read[name]) + shift.set(is_code, 0)).round(TIME_DECIMALS)
        moved[name] = years if name in columns else (years - 1970) * YEAR / DAY
    return moved


def _as_years(sheet: Sheet) -> None:
    """Years that were moved with TIME are plain numbers, which keeps their relations with it."""
    for v in sheet.others:
        if v.spelling and v.spelling.decimals:
            years = (1970 + v.series * DAY / YEAR).round(TIME_DECIMALS)
            spelling = Spelling(holds="number", dtype=v.spelling.dtype, gap=v.spelling.gap)
            sheet.add(v.name, years, spelling=spelling, labels=v.labels)


def reduce_dates(sheet: Sheet) -> None:
    if (time := sheet.rows.roles.time) and year_decimals(sheet[time].series):
        _as_years(sheet)
    dates = [v for v in sheet.others if v.is_date and len(v.filled_rows)]
    clocks = [v for v in dates if v.spelling and v.spelling.holds == "clock"]
    given = [sheet[name] for name in sheet.given if sheet[name].is_date]
    changing = [v for v in dates if not v.is_fixed or (given and not _is_of_a_group(v))]
    changing = [v for v in changing if v not in clocks]
    changing.sort(key=lambda v: (-len(v.filled_rows), _resolution(v)))
    for clock in clocks:
        _reduce_clock(clock, [v for v in changing if v.is_free])
    own = [v for v in dates if v not in changing and v not in clocks]
    for index, y in enumerate(changing):
        if y.is_free:
            earlier = [x for x in given + changing[:index] if x.is_fixed or not y.is_fixed]
            _reduce_changing(y, earlier, own)
    fixed = [v for v in sheet.variables.values() if v.is_date and v.is_free and v.is_fixed]
    _reduce_fixed([v for v in fixed if len(v.filled_rows) and v not in given])


def _resolution(y: Column) -> int:
    seconds = np.round(y.x[y.filled_rows] * DAY)
    return next(step for step in (DAY, 60, 1) if (seconds % step == 0).all())


def _covers(x: Column, y: Column) -> bool:
    return x.is_filled[y.filled_rows].mean() >= MIN_COVER


def _usual(y: Column, values: np.ndarray) -> float | None:
    """The one value that all but a rare few people have, if there is one."""
    rows = y.filled_rows[~np.isnan(values[y.filled_rows])]
    if y.sheet.n_people(rows) < y.sheet.floor:
        return None
    middle = float(np.sort(values[rows])[len(rows) // 2])
    return middle if y.sheet.holds(rows, np.abs(values[rows] - middle) > 1e-6) else None


def _reduce_clock(clock: Column, days: list[Column]) -> None:
    """A time of day moves with TIME, beside a column of days or alone; or else it is drawn."""
    sheet, roles = clock.sheet, clock.sheet.rows.roles
    if not clock.is_fixed and roles.time:
        subject, time = sheet.rows.subject, sheet[roles.time].x
        first = ragged.first_rows(clock.is_filled, subject, subject.max() + 1)[subject]
        tried: list[tuple[Column | None, np.ndarray]]
        tried = [(day, day.x) for day in days if _resolution(day) == DAY and _covers(day, clock)]
        for unit in (3600, 60, DAY):
            passed = (time - time[first]) * unit / DAY
            tried.append((None, np.round(clock.x[first] + passed - clock.x)))
        for day, whole in tried:
            moment = Column(clock.name, pl.Series(whole + clock.x, nan_to_null=True), sheet)
            if rule := _elapsed(moment):
                helper = sheet.helper(f"moment of {clock.name}", moment.series)
                helper.make(rule)
                name = sql_name(helper.name)
                clock.make(Formula(sql=f"{name} - FLOOR({name})"))
                if day:
                    day.make(Formula(sql=f"FLOOR({name})"))
                return
    seconds = sheet.helper(f"second of the day in {clock.name}", np.round(clock.x * DAY))
    clock.make(Formula(sql=f"{sql_name(seconds.name)} / {DAY}"))


def _reduce_changing(y: Column, earlier: list[Column], fixed: list[Column]) -> None:
    sheet, roles = y.sheet, y.sheet.rows.roles
    parents = [x for x in earlier if _covers(x, y)]
    for x in parents:
        forms = [(sql_name(x.name), x.x), (f"FLOOR({sql_name(x.name)})", np.floor(x.x))]
        for sql, values in forms[_resolution(y) == DAY > _resolution(x) :]:
            if (offset := _usual(y, y.x - values)) is not None:
                return y.make(Formula(sql=sql + plus(offset)))
    if rule := _elapsed(y):
        return y.make(rule)
    subject, rows = sheet.rows.subject, y.filled_rows
    unit = _unit(y, sheet[roles.time]) if roles.time else None
    if parents := parents or [x for x in fixed if _covers(x, y) and not unit]:
        _count_from(y, min(parents, key=lambda x: round(_spread(y, x, 0.5), 6)))
    else:
        # The date is the subject's origin, the part that TIME explains, and a remainder.
        start, sql = np.floor(y.x), ""
        if unit:
            start = start - np.floor(sheet[roles.time].x * unit / DAY)
            sql = f" + FLOOR({sql_name(roles.time)} * {unit} / {DAY})"
        first = rows[ragged.first_of_each(subject[rows])]
        origin = np.full(subject.max() + 1, np.nan)
        origin[subject[first]] = start[first]
        base = sheet.helper(f"origin of {y.name}", origin[subject], is_date=True)
        _make_from(y, sql_name(base.name) + sql, start - base.x, f"remaining days in {y.name}")
    distinct = {x.signature: x for x in (*fixed, *earlier)[::-1]}
    y.make(**order_of(y, list(distinct.values())[::-1]))
    rows = rows[np.argsort(subject[rows], kind="stable")]
    falls = (np.diff(y.x[rows], prepend=-np.inf) < 0) & ~ragged.opens(subject[rows])
    return y.make(rises=sheet.holds(rows, falls))


def _unit(y: Column, time: Column) -> int | None:
    """The seconds in a unit of TIME, if the date moves about as fast within subjects."""
    rows = y.filled_rows[time.is_filled[y.filled_rows]]
    subject = y.sheet.rows.subject[rows]
    same = subject[1:] == subject[:-1]
    days, passed = (np.abs(np.diff(values[rows])[same]) for values in (y.x, time.x))
    if not (days.sum() and passed.sum()):
        return None
    misfit = np.abs(np.log(np.quantile(days, 0.98) + days.mean()) - np.log(
        (np.quantile(passed, 0.98) + passed.mean()) * UNITS / DAY
    ))  # fmt: skip
    return int(UNITS[np.argmin(misfit)]) if misfit.min() < 0.7 else None


def _elapsed(y: Column) -> Elapsed | None:
    """Within each subject, the date is an origin plus the time, up to the rounding of both."""
    sheet, roles, resolution = y.sheet, y.sheet.rows.roles, _resolution(y)
    for time in (sheet[name] for name in (roles.time, roles.nominal_time) if name):
        if not (unit := _unit(y, time)):
            continue
        rows = y.filled_rows[time.is_filled[y.filled_rows]]
        subject, n = sheet.rows.subject[rows], sheet.rows.subject.max() + 1
        start = y.x[rows] * DAY - time.x[rows] * unit
        low, high = ragged.group_min(start, subject, n), ragged.group_max(start, subject, n)
        rounding = min(time.precision.finest().step_at(time.x[rows]).max() * unit, 3600)
        slack = resolution + rounding * (not time.is_whole or resolution < DAY) - 0.01
        if not sheet.holds(rows, (high - low)[subject] > slack):
            continue
        origin = ragged.group_median(start, subject, n)
        if resolution == DAY:  # each moment lies somewhere in its day
            midnight = np.ceil(high / DAY - 1e-9) * DAY
            is_possible = ~(midnight >= low + DAY)
            origin = midnight if is_possible.mean() > 0.9 else (high + low + DAY) / 2
        origin = np.round(origin / min(resolution, 60)) * min(resolution, 60) / DAY
        base = sheet.helper(f"origin of {y.name}", origin[sheet.rows.subject], is_date=True)
        return Elapsed(origin=base.name, time=time.name, seconds=unit, resolution=resolution)
    return None


def _is_of_a_group(y: Column) -> bool:
    """As a site's opening or a cohort's first day is. It is never counted from a person's date."""
    return y.n_levels <= len(y.filled_rows) / 5 and y.share_held_by(y.sheet.floor) >= 0.9


def _spread(y: Column, x: Column | None, power: float = 1) -> float:
    """How much the days between them vary, or else its own. A low power discounts outliers."""
    days = (np.floor(y.x) - (np.floor(x.x) if x else 0))[y.filled_rows]
    days = days[~np.isnan(days)]
    return float(np.mean(np.abs(days - np.median(days)) ** power))


def _reduce_fixed(dates: list[Column]) -> None:
    """Each date is counted from the one that it lies closest to, starting at the fullest."""
    placed: list[Column] = []
    nearest: dict[Column, tuple[float, Column]] = {}
    while waiting := [y for y in dates if y not in placed]:
        most = max(len(y.filled_rows) for y in waiting)
        fullest = [y for y in waiting if len(y.filled_rows) >= MIN_COVER * most]
        fullest = [y for y in waiting if _is_of_a_group(y)] or fullest
        if linked := [y for y in fullest if y in nearest]:
            y = min(linked, key=lambda y: nearest[y][0])
            _count_from(y, nearest[y][1])
        else:
            y = min(fullest, key=lambda y: round(np.std(y.x[y.filled_rows]), 6))
            _draw_day(y)
        placed.append(y)
        if not _is_drawn(y) and y.spelling and len(y.filled_rows) <= len(nearest[y][1].filled_rows):
            continue  # it is another date, or that date and a constant
        if y.spelling:
            y.make(**order_of(y, [x for x in placed[:-1] if x.spelling and _is_drawn(x)]))
        for other in (other for other in waiting if other is not y and _covers(y, other)):
            spread = _spread(other, y)
            # Counted from a day that everybody has, a date would keep its place in the calendar.
            is_apart = _is_of_a_group(other) or y.n_levels == 1
            if (
                is_apart
                and spread >= _spread(other, None) / 2
                and _usual(other, other.x - y.x) != 0
            ):
                continue
            if spread < nearest.get(other, (np.inf,))[0]:
                nearest[other] = spread, y


def _is_drawn(y: Column) -> bool:
    return any(not y.sheet[name].spelling for name in (y.step.rule.inputs if y.step else ()))


def _count_from(y: Column, x: Column) -> None:
    is_coarser = _resolution(y) == DAY > _resolution(x)
    if not is_coarser and (offset := _usual(y, y.x - x.x)) is not None:
        return y.make(Formula(sql=sql_name(x.name) + plus(offset)))
    days = np.floor(y.x) - np.floor(x.x)
    return _make_from(y, f"FLOOR({sql_name(x.name)})", days, f"days from {x.name} to {y.name}")


def _moved_days(days: np.ndarray, rng: np.random.Generator, step: int = 1) -> np.ndarray:
    """By whole steps of so many days. Equal days stay equal."""
    real, day = np.unique(days, return_inverse=True)
    reach = max(MAX_SHIFT // step, 1)
    shifts = step * np.setdiff1d(np.arange(-reach, reach + 1), 0)
    tries = real[:, None] + rng.choice(shifts, (len(real), 8))
    return tries[np.arange(len(real)), is_near(tries, real, step).argmin(axis=1)][day]


def is_near(days: np.ndarray, real: np.ndarray, step: int) -> np.ndarray:
    """Whether each is under `step` days from a real one, so that it could be written as that."""
    return np.isin(days, real[:, None] + np.arange(1 - step, step))


def _draw_day(y: Column) -> None:
    spellings = [y.spelling] if y.spelling else [v.spelling for v in y.sheet.columns]
    step = max(own.days_apart for own in spellings if own)
    moved = _moved_days(np.floor(y.x), y.sheet.rows.rng, step)
    helper = y.sheet.helper(f"day of {y.name}", moved, is_date=True)
    y.make(Formula(sql=sql_name(helper.name) + _time_of_day(y)))


def _make_from(y: Column, base: str, days: np.ndarray, words: str) -> None:
    usual = _usual(y, days)
    more = f" + {sql_name(y.sheet.helper(words, days).name)}" if usual is None else plus(usual)
    y.make(Formula(sql=base + more + _time_of_day(y)))


def _time_of_day(y: Column) -> str:
    seconds = np.round(y.x % 1 * DAY)
    if y.spelling and len(y.spelling.lengths) > 1 and np.nanmax(seconds) > 0:
        seconds[seconds == 0] = np.nan  # these are dates without a time
    if (usual := _usual(y, seconds)) is not None:
        return f" + {usual:.1f} / {DAY}" * bool(usual)
    if y.sheet.n_people(y.filled_rows[seconds[y.filled_rows] >= 0]) < y.sheet.floor:
        return ""
    helper = y.sheet.helper(f"second of the day in {y.name}", seconds)
    helper.make(filled=Constant(value=1))
    return f" + COALESCE({sql_name(helper.name)}, 0) / {DAY}"
