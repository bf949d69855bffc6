"""From elapsed time back to dates and clock times, spelled as a source file spells them."""

import re
from collections.abc import Mapping
from itertools import permutations, product
from typing import Any

import polars as pl

from synpmx_frames.io.draft import Draft
from synpmx_frames.io.spelling import commonest
from synpmx_frames.io.times import STAMP, segments
from synpmx_frames.table.cells import as_text, numbers

# The column that a generator draws in place of the file's date and clock time.
MOMENT = "(date and time)"
FIELDS = {"y": ("%Y", "%y"), "m": ("%m", "%-m", "%b", "%B"), "d": ("%d", "%-d")}
HOUR = 3_600_000_000  # microseconds
# For a subject who was given no start: eight in the morning of 6 January 2020, or of day 1.
USUAL_START = {True: 24 * 18_267 + 8, False: 24 + 8}


def with_moments(draft: Draft, table: pl.DataFrame, time: str) -> pl.DataFrame:
    """Calendar dates as one date-time; day numbers as the hour at which each clock started."""
    assert draft.clock is not None
    hours, date = draft.clock.hours, draft.clock.date
    moment = _as_datetime(hours) if draft.clock.is_calendar else (hours - table[time]).round(4)
    return table.drop([date] if date and date != time else []).with_columns(moment.alias(MOMENT))


def with_clock_times(draft: Draft, table: pl.DataFrame, roles: Mapping[str, Any]) -> pl.DataFrame:
    """The inverse: only each clock's start is read from the table, so that times stay exact."""
    assert draft.clock is not None and draft.written is not None
    clock, elapsed = draft.clock, numbers(table[roles["time"]])
    start = table.get_column(MOMENT, default=pl.Series([None] * table.height, dtype=pl.Float64))
    start = start.dt.epoch("us") / HOUR - elapsed if start.dtype.is_temporal() else numbers(start)
    rows = pl.DataFrame({"start": start, "segment": segments(table, roles, table[roles["id"]])})
    start = rows.select(pl.col("start").first(ignore_nulls=True).over("segment")).to_series()
    start = start.fill_null(USUAL_START[clock.is_calendar] if clock.date else 8)

    written = draft.written[roles["time"]]
    parts = written.cast(pl.String).str.extract_groups(STAMP).struct.unnest()
    step = 1 if (parts["s"].str.contains("[1-9]")).any() else 60
    seconds = ((start * 3600 / step).round() + (elapsed * 3600 / step).round()).cast(
        pl.Int64
    ) * step
    days = seconds // 86_400
    of_day = seconds % 86_400 if clock.date else seconds
    columns = {roles["time"]: _clock_times(of_day, parts)}
    if clock.date and not clock.is_calendar:
        is_study_day = clock.date.upper().endswith("DY")  # CDISC has no day 0
        columns[clock.date] = days - (days <= 0).cast(pl.Int64) * int(is_study_day)
    elif clock.date:
        dates = _dates(days, draft.written[clock.date], clock.hours // 24)
        if clock.date == roles["time"] and parts["h"].count():
            zone = "Z" if parts["zoned"].count() else ""
            dates = dates + (commonest(parts["joint"]) or " ") + columns[clock.date] + zone
        columns[clock.date] = dates
    for name in columns:
        if (dtype := draft.written[name].dtype) in (pl.Date, pl.Datetime, pl.Time):
            columns[name] = _as_datetime(seconds / 3600).cast(dtype)
    return table.with_columns(**columns)


def _as_datetime(hours: pl.Series) -> pl.Series:
    return ((hours * 3600).round().cast(pl.Int64) * 1_000_000).cast(pl.Datetime("us"))


def _clock_times(seconds: pl.Series, parts: pl.DataFrame) -> pl.Series:
    def two_digits(values: pl.Series) -> pl.Series:
        return values.cast(pl.String).str.zfill(2)

    if not parts["h"].count():  # the time of day as a number of hours
        return (seconds / 3600).round(4)
    sign, seconds = (seconds < 0).replace_strict({True: "-", False: ""}), seconds.abs()
    hour, half = seconds // 3600, None
    if parts["half"].count():
        hour, half = (
            (hour + 11) % 12 + 1,
            (hour % 24 >= 12).replace_strict({True: " PM", False: " AM"}),
        )
    is_padded = (parts["h"].str.len_chars() > 1).all()
    text = sign + (two_digits(hour) if is_padded else hour.cast(pl.String))
    text = text + ":" + two_digits(seconds // 60 % 60)
    text = text + ":" + two_digits(seconds % 60) if parts["s"].count() else text
    return text if half is None else text + half


def _dates(days: pl.Series, written: pl.Series, known: pl.Series) -> pl.Series:
    """In the format that gives back most of the written dates from their `known` days."""
    cells = as_text(written)
    cells = cells.str.extract(STAMP, 1).fill_null(cells)
    sample = pl.DataFrame({"cell": cells, "day": known.cast(pl.Int32).cast(pl.Date)}).drop_nulls()
    sample = sample.unique(maintain_order=True).head(200)
    joints = [*re.findall(r"[^\w%]+", commonest(cells) or ""), "", ""]
    forms = ["%Y-%m-%d"] + [
        "".join(
            field + joint for field, joint in zip(fields, [*joints[: size - 1], ""], strict=True)
        )
        for size, letters in ((3, "ymd"), (2, "md"))
        for order in permutations(letters)
        for fields in product(*map(FIELDS.__getitem__, order))
    ]
    is_same = (
        (pl.col("day").dt.strftime(form).str.to_uppercase() == pl.col("cell").str.to_uppercase())
        for form in forms
    )
    hits = sample.select(match.sum().alias(str(i)) for i, match in enumerate(is_same)).row(0)
    text = days.cast(pl.Int32).cast(pl.Date).dt.strftime(forms[hits.index(max(hits))])
    return text if cells.str.contains("[a-z]").any() else text.str.to_uppercase()
