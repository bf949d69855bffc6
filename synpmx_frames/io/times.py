"""Clock times and dates, turned into hours since each subject's first row."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd
import polars as pl

from synpmx_frames.io.draft import Draft
from synpmx_frames.table.cells import as_text, numbers
from synpmx_frames.table.recognise import bare_name

DATE_ORDERS = ("dmy", "mdy", "ymd", "ydm")
NONMEM_ORDERS = {"DATE": "mdy", "DAT1": "dmy", "DAT2": "ymd", "DAT3": "ydm"}
DECIMALS = 6
STAMP = (
    r"(?i)^(?P<date>\d+[-/. ]\d+[-/. ]\d+|\d*\W*[a-z]{3,}\W*(?:\d\d?\W+)?\d+)?[ T:,]*"
    r"(?:(?P<h>\d+):(?P<m>[0-5]?\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))?\s*(?P<half>[AP]M)?"
    r"\s*(?:Z|UTC|(?P<zone>[-+]\d\d)(?::?(?P<zone_m>\d\d))?)?)?$"
)
EXCEL_NO_DATE = "1899-12-31"  # what a cell that holds only a time of day is dated


def convert_times(
    draft: Draft,
    roles: Mapping[str, Any],
    subject: pl.Series,
    date: str | bool | None,
    order: str | None,
) -> None:
    """`date` is the date column, False for none, or None to look for one by name."""
    if roles.get("ii") and _has_clock(interval := draft.table[roles["ii"]]):
        draft.put(_stamps(draft, interval)["hours"].alias(interval.name))
    time = draft.table[roles["time"]]
    dates = draft.column(date, "date") if isinstance(date, str) else _date_column(draft, date)
    has_clock = _has_clock(time)
    if not has_clock and (dates is None or not isinstance(date, str)):
        if dates is not None:
            _require_elapsed(draft, time, subject, dates)
        return
    stamps = _stamps(draft, time)
    if stamps["date"].count():
        dates = stamps["date"].alias(time.name)
    elif dates is not None and not dates.dtype.is_numeric():
        written = dates.cast(pl.String)
        dates = written.str.extract(STAMP, 1).fill_null(written)
    hours = stamps["hours"]
    if dates is not None:
        hours = hours + 24 * _days(draft, dates, subject, order)
    elif date is None:
        is_reset = numbers(draft.table[roles["evid"]]).is_in([3.0, 4.0]) if roles.get("evid") else 0
        draft.refuse(
            time,
            _falls(hours, subject) & (is_reset == 0),
            "has clock times that go back, and no date to tell the days apart",
            "Name the date or day column with date=, or pass date=False if all are on one day.",
        )
    draft.put(_since_first(hours, subject).round(DECIMALS).alias(time.name))
    used = f" and {dates.name!r}" if dates is not None and dates.name != time.name else ""
    draft.notes.append(f"Converted {time.name!r}{used} to hours since each subject's first row.")


def _has_clock(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype.is_temporal()
    return bool(column.str.contains(r"\d:\d|^\d+[-/]\w+[-/]\d+$").any())


def _date_column(draft: Draft, date: bool | None) -> pl.Series | None:
    named = [c for c in draft.table if re.fullmatch(r"DAT[E123](_?DROP)?", bare_name(c.name))]
    return named[0] if named and date is None else None


def _falls(values: pl.Series, subject: pl.Series) -> pl.Series:
    return (values < values.shift()) & (subject == subject.shift())


def _since_first(values: pl.Series, subject: pl.Series) -> pl.Series:
    value = pl.col("value")
    table = pl.DataFrame({"value": values, "subject": subject})
    return table.select(value - value.first(ignore_nulls=True).over("subject")).to_series()


def _require_elapsed(draft: Draft, time: pl.Series, subject: pl.Series, dates: pl.Series) -> None:
    """To NONMEM a number beside a date is a time of day; to most people it is elapsed time."""
    hours = numbers(time)
    if hours.is_between(0, 24).all():
        is_new_day = (dates != dates.shift()) & (subject == subject.shift())
        draft.refuse(
            time,
            is_new_day & (hours <= hours.shift()),
            f"does not rise with {dates.name!r}, so it may be the time of day",
            f"Pass date={dates.name!r} to count the days in, or date=False to leave it as it is.",
        )


def _stamps(draft: Draft, column: pl.Series) -> pl.DataFrame:
    """Each cell's `date`, as text, and its `hours`. A plain number is hours."""
    if isinstance(column.dtype, pl.Duration):
        column = column.dt.total_microseconds() / 3.6e9
    text = column.cast(pl.String)
    parts = text.str.extract_groups(STAMP).struct.unnest()
    h, m, s, zone, zone_m = (
        pl.col(name).cast(pl.Float64).fill_null(0) for name in ("h", "m", "s", "zone", "zone_m")
    )
    half = pl.col("half").str.to_uppercase()
    h = pl.when(half.is_null()).then(h).otherwise(h % 12 + 12 * (half == "PM"))
    offset = zone + zone_m / 60 * pl.when(zone < 0).then(-1).otherwise(1)
    is_stamp = pl.col("h").is_not_null() | pl.col("date").is_not_null()
    stamps = parts.select(
        date=pl.col("date").replace(EXCEL_NO_DATE, None),
        hours=pl.when(is_stamp).then(h + m / 60 + s / 3600 - offset).otherwise(numbers(text)),
    )
    draft.refuse(
        text,
        text.is_not_null() & stamps["hours"].is_null(),
        "has cells that are neither clock times nor numbers",
        "Write them as hh:mm, or as a date with hh:mm.",
    )
    return stamps


def _days(draft: Draft, dates: pl.Series, subject: pl.Series, order: str | None) -> pl.Series:
    """Day numbers. The order of day and month is the one given, or the only one that can be."""
    if (days := numbers(dates)).count() == dates.count():
        if not days.is_between(19_000_101, 22_000_101).all():
            return days
        dates = as_text(dates).str.replace(r"^(\d{4})(\d\d)", "${1}-${2}-")
    label = bare_name(dates.name)[:4]
    if dates.str.contains("[A-Za-z]").any():
        stamps = pd.to_datetime(dates.to_pandas(), format="mixed", errors="coerce", dayfirst=True)
        readings = [pl.Series(stamps).cast(pl.Date).cast(pl.Int64)]
    elif order or (label != "DATE" and label in NONMEM_ORDERS):
        readings = [_read_as(dates, order or NONMEM_ORDERS[label])]
    else:
        readings = [_read_as(dates, possible) for possible in ("ymd", "dmy", "mdy")]
    best = max(readings, key=pl.Series.count)
    remedy = "Give the order of day, month and year with date_order='dmy', 'mdy' or 'ymd'."
    draft.refuse(dates, best.is_null() & dates.is_not_null(), "has cells that are no date", remedy)
    for other in readings:
        if other is not best and other.count() == best.count():
            differs = _since_first(other, subject) != _since_first(best, subject)
            draft.refuse(dates, differs, "does not show whether day or month comes first", remedy)
    return best


def _read_as(dates: pl.Series, order: str) -> pl.Series:
    fields = (r"(\d{4}|\d\d)" if part == "y" else r"(\d\d?)" for part in order)
    parts = dates.str.extract_groups(f"^{'[-/. ]'.join(fields)}$").struct.unnest()
    year, month, day = (parts[:, order.index(part)] for part in "ymd")
    years = year.cast(pl.Int64)
    years = years.zip_with(years >= 100, (years + 49) % 100 + 1951)  # as NONMEM: 1951 to 2050
    iso = years.cast(pl.String) + "-" + month + "-" + day
    return iso.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int64)
