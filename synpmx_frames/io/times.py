"""Clock times, turned into hours since each subject's first row or latest reset."""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from synpmx_frames.io.dates import changes, day_numbers, since_first
from synpmx_frames.io.draft import Clock, Draft
from synpmx_frames.io.settings import Settings
from synpmx_frames.io.values import MILITARY_TIME
from synpmx_frames.table.cells import as_text, numbers
from synpmx_frames.table.recognise import bare_name

DECIMALS = 6
DATE = r"\d+[-/. ]\d+[-/. ]\d+|\d*\W*[a-z]{3,}\W*(?:\d\d?\W+)?\d+"
STAMP = (
    rf"(?i)^(?P<date>{DATE})?(?P<joint>[ T:,]*)"
    r"(?:(?P<sign>-)?(?P<h>\d+):(?P<m>[0-5]?\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))?\s*(?P<half>[AP]M)?"
    r"\s*(?P<zoned>Z|UTC|(?P<zone>[-+]\d\d)(?::?(?P<zone_m>\d\d))?)?)?$"
)
CALENDAR_DATE = r"(?i)^(\d+([-/.])\d+[-/.]\d\d+|\d\d?\W?[a-z]{3}\W?\d\d(\d\d)?)($|[ T:])"
DATE_NAMES = (r"DAT[E123](_?DROP)?", "DAY")  # in order of preference
# Columns that are not taken for the date, but whose change may mean another day.
DAY_LIKE = r"DAT[EU123]|DAY|DY$|DTC?$|DTM$|VISIT|WEEK|CYCLE|PERIOD|^OCC|^(D|TAG|JOUR|DIA|FECHA)$"


def convert_times(draft: Draft, roles: Mapping[str, Any], settings: Settings) -> None:
    if roles.get("ii") and _is_clock(interval := draft.table[roles["ii"]]).any():
        draft.put(_stamps(draft, interval)["hours"].alias(interval.name))
    time, ids = draft.table[roles["time"]], draft.table[roles["id"]]
    if isinstance(time.dtype, pl.Duration):  # elapsed already
        draft.put(time := time.dt.total_microseconds() / 3.6e9)
        draft.notes.append(f"Converted the durations of {time.name!r} to hours.")
    _refuse_military_times(draft, time, settings)
    is_named, is_clock = isinstance(settings.date, str), _is_clock(time)
    dates = _date_column(draft, settings)
    # Elapsed time beside a study day is so common that it needs no second look.
    is_plain = dates is None or (not is_named and bare_name(dates.name) == "DAY")
    if not is_clock.any() and is_plain:
        return
    subject = ids.rle_id() if settings.ids == "split" else ids
    segment = segments(draft.table, roles, subject)
    if not is_clock.any() and not is_named:
        _require_elapsed(draft, time, segment, dates)
        return

    stamps = _stamps(draft, time)
    if has_own_dates := bool(stamps["date"].count()):
        _require_whole_stamps(draft, time, stamps, segment)
        dates = stamps["date"].alias(time.name)
    elif settings.date is None:
        _require_known_days(draft, time, stamps["hours"], segment, dates)
    hours, is_calendar = stamps["hours"], False
    if dates is not None:
        if not has_own_dates and not draft.is_nonmem_input:
            _require_times_of_day(draft, time, hours, is_clock if is_named else None, dates)
        if not dates.dtype.is_numeric():
            written = dates.cast(pl.String)
            dates = written.str.extract(STAMP, 1).fill_null(written)
        days, is_calendar = day_numbers(draft, dates, segment, settings.date_order, is_named)
        hours = hours + 24 * days
    elapsed = since_first(hours, segment).round(DECIMALS)
    if settings.by_subject and not is_named:  # NM-TRAN lets one colon make every time a clock time
        own = pl.DataFrame({"is_clock": is_clock, "subject": subject})
        has_clock = own.select(pl.col("is_clock").any().over("subject")).to_series()
        elapsed = elapsed.zip_with(has_clock, numbers(time))
    draft.put(elapsed.alias(time.name))
    draft.clock = Clock(None if dates is None else dates.name, hours, is_calendar)
    used = f" and {dates.name!r}" if dates is not None and not has_own_dates else ""
    resets = " or latest reset" * (segment.n_unique() > subject.n_unique())
    draft.notes.append(
        f"Converted {time.name!r}{used} to hours since each subject's first row{resets}."
    )


def segments(table: pl.DataFrame, roles: Mapping[str, Any], subject: pl.Series) -> pl.Series:
    """A number for each subject's rows between resets. NM-TRAN starts the clock again at each."""
    is_reset = numbers(table[roles["evid"]]).is_in([3.0, 4.0]) if roles.get("evid") else False
    rows = pl.DataFrame({"subject": subject}).with_row_index().with_columns(is_reset=is_reset)
    rows = rows.with_columns(pl.col("is_reset").fill_null(False))
    rows = rows.with_columns(resets=pl.col("is_reset").cum_sum().over("subject"))
    return rows.select(pl.col("index").first().over("subject", "resets")).to_series()


def _is_clock(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column.is_not_null() & column.dtype.is_temporal()
    return column.str.contains(rf"\d:\d|{CALENDAR_DATE}").fill_null(False)


def _date_column(draft: Draft, settings: Settings) -> pl.Series | None:
    """The one that the caller or `$INPUT` names, or else one with a usual name."""
    if isinstance(settings.date, str):
        return draft.column(settings.date, "date")
    names = DATE_NAMES if settings.date is None and not draft.is_nonmem_input else ()
    found = (c for name in names for c in draft.table if re.fullmatch(name, bare_name(c.name)))
    return next(found, None)


def _refuse_military_times(draft: Draft, time: pl.Series, settings: Settings) -> None:
    if time.dtype == pl.String and settings.date is not False:
        draft.refuse(
            time,
            time.str.contains(MILITARY_TIME),
            "may hold clock times without a colon",
            "Write them as hh:mm, or pass date=False if they are elapsed times.",
        )


def _require_elapsed(draft: Draft, time: pl.Series, segment: pl.Series, dates: Any) -> None:
    """To NONMEM a number beside a date is a time of day; to most people it is elapsed time."""
    hours = numbers(time)
    in_hours = hours.is_between(0, 24).all()
    if not in_hours and not (hours.is_between(0, 2400) & (hours % 100 < 60)).all():
        return
    is_new_day = changes(dates, segment)
    is_doubtful = is_new_day & (hours <= hours.shift())
    if in_hours and (hours > 0).all():  # nobody starts at time 0
        is_doubtful = is_new_day
    draft.refuse(
        time,
        is_doubtful,
        f"may be the time of day beside {dates.name!r}, or elapsed time",
        f"Pass date={dates.name!r} to count the days in, or date=False to leave it as it is.",
    )


def _require_times_of_day(
    draft: Draft, time: pl.Series, hours: pl.Series, is_allowed: pl.Series | None, dates: pl.Series
) -> None:
    """Past 24, a time may have its days in it already, or be 830 for half past eight."""
    draft.refuse(
        time,
        (hours > 24) & (True if is_allowed is None else ~is_allowed),
        f"has times beside {dates.name!r} that are no time of day",
        "Write them as hh:mm, or pass date=False if they count the days already.",
    )


def _require_known_days(
    draft: Draft, time: pl.Series, hours: pl.Series, segment: pl.Series, dates: pl.Series | None
) -> None:
    """Clock times are on one day only if nothing in the file says otherwise."""
    if dates is not None and changes(dates, segment).any():
        return
    remedy = "Name the date or day column with date=, or pass date=False if no day is to be added."
    for column in draft.table.drop(time.name):
        cells = column.drop_nulls().head(20)
        is_date = cells.dtype in (pl.Date, pl.Datetime) or (
            cells.dtype == pl.String and cells.str.contains(CALENDAR_DATE).any()
        )
        if not is_date and not re.search(DAY_LIKE, bare_name(column.name)):
            continue
        is_new_day = changes(as_text(column).str.replace(r"[ T]\d+:.*", ""), segment)
        problem = f"changes beside the clock times of {time.name!r}"
        if not draft.is_nonmem_input:
            draft.refuse(column, is_new_day, f"{problem}, and may give their day", remedy)
        elif is_new_day.any():
            draft.notes.append(f"Column {column.name!r} {problem}. NONMEM adds no days for it.")
    goes_back = (hours < hours.shift()) & (segment == segment.shift())
    if dates is None:
        problem = "has clock times that go back, and no date to tell the days apart"
        draft.refuse(time, goes_back, problem, remedy)


def _require_whole_stamps(
    draft: Draft, time: pl.Series, stamps: pl.DataFrame, segment: pl.Series
) -> None:
    """Where TIME holds the date, no part of it is filled in."""
    is_filled, has_time = stamps["hours"].is_not_null(), stamps["has_time"]
    remedy = "Write every cell in full, as in 2024-03-04T08:00."
    lacks_date = is_filled & stamps["date"].is_null()
    draft.refuse(time, lacks_date, "has times without a date among its dates", remedy)
    if has_time.any():
        draft.refuse(time, is_filled & ~has_time, "has dates without a time of day", remedy)
    else:
        draft.notes.append(f"{time.name!r} has no times of day, so all are taken to be the same.")
    zones = stamps["has_zone"].set(~is_filled, None)
    draft.refuse(time, changes(zones, segment), "gives a time zone for only some times", remedy)


def _stamps(draft: Draft, column: pl.Series) -> pl.DataFrame:
    """Each cell's `date`, as text, and its `hours`. A plain number is hours."""
    if isinstance(column.dtype, pl.Duration):
        column = column.dt.total_microseconds() / 3.6e9
    text = column.cast(pl.String)
    parts = text.str.extract_groups(STAMP).struct.unnest()
    h, m, s, zone, zone_m = (
        pl.col(name).cast(pl.Float64).fill_null(0) for name in ("h", "m", "s", "zone", "zone_m")
    )
    half, has_time = pl.col("half").str.to_uppercase(), pl.col("h").is_not_null()
    h = pl.when(half.is_null()).then(h).otherwise(h % 12 + 12 * (half == "PM"))
    offset = zone + zone_m / 60 * pl.when(zone < 0).then(-1).otherwise(1)
    hours = (h + m / 60 + s / 3600) * (1 - 2 * pl.col("sign").is_not_null()) - offset
    stamps = parts.select(
        "date",
        hours=pl.when(has_time | pl.col("date").is_not_null()).then(hours).otherwise(numbers(text)),
        has_time=has_time,
        has_zone=pl.col("zoned").is_not_null(),
    )
    # After a date, a hyphen is no minus sign.
    is_unclear = stamps["hours"].is_null() | (parts["sign"] + parts["date"]).is_not_null()
    draft.refuse(
        text,
        text.is_not_null() & is_unclear,
        "has cells that are neither clock times nor numbers",
        "Write them as hh:mm, or as a date with hh:mm.",
    )
    return stamps
