"""How a column is written, apart from what it holds.

Relations are found and rebuilt on plain values: text, or Float64 for numbers, flags, dates (days
since 1970) and clock times (fractions of a day). Every kind of gap is null.
"""

import re
from functools import cache
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import Field, field_validator

from synpmx_frames.errors import ValidationError, listing
from synpmx_frames.generate.columns import names
from synpmx_frames.generate.columns.stored import Stored
from synpmx_frames.generate.precision import LARGEST, MAX_DECIMALS, is_tiny, precision_of
from synpmx_frames.generate.ranges import Share
from synpmx_frames.table.cells import (
    LOOKS_LIKE_NUMBER,
    as_text,
    blanks,
    distinct,
    finite_numbers,
    floats,
    is_numeric_text,
)

DAY = 86_400  # seconds
YEAR = 31_557_600  # of 365.25 days
FIRST_YEAR, LAST_YEAR = 1900, 2100
CODES = (99, 999, 9999)  # for a missing year, as are 0 and negative numbers
MISTYPED = 0.1  # for each year, so many cells may hold another number, such as 201.937
AMOUNT = re.compile("(?:A|ACT|EX|EC)?DOSE[AP]?|AMT")  # 2062.3 mg is no year
ISO_START = "0000-01-01T00:00:00"  # completes a partial date, such as 2013-07
ISO_LENGTHS = (4, 7, 10, 13, 16, 19)
ISO = r"^(?:1[89]|2[01])\d\d(?:-\d\d(?:-\d\d(?:[T ]\d\d(?::\d\d(?::\d\d.*|Z)?)?)?)?)?$"
DATE_FORMATS = (
    *("%m/%d/%y", "%d/%m/%y", "%m/%d/%Y", "%d/%m/%Y", "%Y/%m/%d", "%d.%m.%y", "%d.%m.%Y"),
    *("%d-%m-%Y", "%m-%d-%Y", "%d%b%y", "%d%b%Y", "%d-%b-%y", "%d-%b-%Y", "%Y%m%d"),
    *("%d %b %Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"),
)
CLOCK_FORMATS = ("%H:%M", "%H:%M:%S")
ISO_FORMATS = tuple(f"%Y-%m-%d{joint}%H:%M:%S{zone}" for joint in "T " for zone in ("", "Z"))
FORMATS = (
    *DATE_FORMATS,
    *(day + joint + clock for day in DATE_FORMATS for joint in " :" for clock in CLOCK_FORMATS),
)
LIKE_A_DATE = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?[- ]?[A-Za-z]{3,9}[- ]?\d\d|[A-Za-z]{3} \d\d?, \d{4}"
)
BELOW = r"^(?:[<≤] ?[\d.]{1,6}|<? ?(?:BLQ|BQL|BLOQ|L?LOQ|LOD|ND|NQ))$"
MAY_BE_READ = re.compile(r"(?i)\s*(?:$|[-+.\d]|inf|nan|\w+\s+\d+,)")
MAX_WORDS = 500
MIN_NUMBERS = 8  # distinct, for text to be numbers with some words among them
MIN_READ = 0.8  # of a column's distinct cells; the others, such as UNK, count as gaps


class Spelling(Stored):
    holds: Literal["text", "number", "date", "clock"]
    dtype: Literal["String", "Int64", "Float64", "Boolean", "Date", "Datetime", "Time", "Duration"]
    gap: Literal[".", "", None] = None  # what stands in an empty cell of text
    zero: str | None = Field(default=None, pattern=BELOW)  # a mark such as <BLQ, which counts as 0
    format: str | None = None
    counts: int | None = Field(default=None, ge=1)  # seconds in a unit, where dates are numbers
    decimals: int | None = Field(default=None, ge=1, le=MAX_DECIMALS)  # of years, as in 2019.37
    is_upper: bool = False  # 04MAR2024
    is_padded: bool = True  # 03/04/2024, and not 3/4/2024
    resolution: int = Field(default=DAY, ge=1, le=DAY)  # in seconds
    lengths: tuple[tuple[int, Share], ...] = ()  # of ISO dates, which may be cut short

    @field_validator("format")
    @classmethod
    def _is_known(cls, given: str | None) -> str | None:
        if given not in (None, *FORMATS, *ISO_FORMATS, *CLOCK_FORMATS):
            raise ValueError(f"{given!r} is not a known format of dates")
        return given

    @property
    def days_apart(self) -> int:
        """Dates that are this many days apart are never written alike."""
        return int(np.ceil(YEAR / DAY / 10**self.decimals)) if self.decimals else 1

    def read(self, column: pl.Series) -> pl.Series:
        """The column's plain values."""
        if self.holds == "text":
            column = as_text(column)
            return column if _is_words(column) else column.set(blanks(column), None)
        if column.dtype == pl.Duration:
            return column.dt.total_microseconds() / 1e6
        if self.holds == "number":
            column = as_text(column).replace(self.zero, "0") if self.zero else column
            return _within_range(finite_numbers(column))
        if self.decimals:
            years = finite_numbers(column)
            return ((years.set(~_is_year(years), None) - 1970) * YEAR / DAY).round()
        if self.counts:
            return finite_numbers(column) * self.counts / DAY
        if not column.dtype.is_temporal():
            column = _parsed(as_text(column), self.format or ISO_FORMATS[0])
        if column.dtype == pl.Time:
            return column.to_physical() / (1e9 * DAY)
        return column.dt.epoch("ms") / (1e3 * DAY)

    def write(self, values: pl.Series, lots: np.ndarray) -> pl.Series:
        """Plain values as the source writes them. `lots` decide which dates are cut short."""
        if self.holds in ("date", "clock"):
            values = self._as_stamps(values.cast(pl.Float64), lots)
        if self.dtype == "String":
            values = as_text(values).replace("0", self.zero) if self.zero else as_text(values)
            return values if self.gap is None else values.fill_null(self.gap)
        if self.dtype == "Duration":
            return (values * 1e6).cast(pl.Int64, strict=False).cast(pl.Duration("us"))
        if self.dtype == "Int64" and values.dtype.is_float():
            values = values.round()
        return values.cast(getattr(pl, self.dtype), strict=False)

    def _as_stamps(self, days: pl.Series, lots: np.ndarray) -> pl.Series:
        ticks = days * (DAY / self.resolution)
        # A date is the day on which a moment falls; a time is the nearest that can be written.
        ticks = (ticks + (1e-6 if self.resolution == DAY else 0.5)).floor()
        if self.decimals:
            return (1970 + ticks * DAY / YEAR).round(self.decimals)
        if self.counts:
            return ticks * self.resolution / self.counts
        milliseconds = (ticks * self.resolution * 1e3).clip(-6e13, 2e14)
        stamps = milliseconds.cast(pl.Int64).cast(pl.Datetime("ms"))
        if not self.format:
            return stamps
        text = stamps.dt.to_string(self.format if self.is_padded else _unpadded(self.format))
        if self.lengths:
            lengths, shares = zip(*self.lengths, strict=True)
            chosen = np.searchsorted(np.cumsum(shares)[:-1], lots * sum(shares))
            text = text.str.head(pl.Series(lengths).gather(chosen))
        return text.str.to_uppercase() if self.is_upper else text


def _within_range(column: pl.Series) -> pl.Series:
    """The squares and ratios of what is left cannot overflow."""
    size = np.abs(column.to_numpy())
    if len(rows := np.flatnonzero(size > LARGEST)):
        raise ValidationError(
            f"Column {column.name!r} holds numbers past {LARGEST:g} (rows {listing(rows)}). "
            "If they are a code for a missing value, replace them with gaps."
        )
    return column.set(pl.Series(tiny), 0.0) if (tiny := is_tiny(size)).any() else column


def spelling_of(column: pl.Series, is_category: bool = False) -> Spelling:
    """Of a column in the core's dtypes."""
    dtype = column.dtype
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        raise ValidationError(
            f"Column {column.name!r} holds {dtype} values. Convert it to numbers or text, "
            "or drop it."
        )
    name = "Int64" if dtype.is_integer() else dtype.base_type().__name__
    plain: dict[str, Any] = {"holds": "number", "dtype": name}
    if dtype.is_temporal() and dtype != pl.Duration:
        plain["holds"] = "clock" if dtype == pl.Time else "date"
    elif dtype == pl.String and _is_words(column):
        plain["holds"] = "text"
    elif dtype == pl.String:
        stripped = (levels := distinct(column)).str.strip_chars()
        gaps = stripped.filter(is_blank := blanks(stripped))
        plain["gap"] = gaps.max() if len(gaps) else None
        if dates := _date_format(stripped.filter(~is_blank).sort(), column):
            plain |= dates
        elif is_category or not is_numeric_text(levels):
            plain |= {"holds": "text"} if is_category else _among_words(levels, column)
    elif dtype.is_numeric() and column.count() and _is_between(column, 19e6, 21.1e6):
        plain |= _date_format(as_text(column.drop_nulls().unique()), column)
    elif dtype.is_numeric() and column.count() and names.suggests(names.DATE, column.name):
        # SAS and spreadsheets keep days or seconds since an epoch of their own.
        for counts, low, high in ((DAY, 3_000, 60_000), (1, 3e8, 4e9)):
            if low < np.median(column.drop_nulls()) < high:
                plain |= {"holds": "date", "counts": counts}
    may_be_years = plain["holds"] == "number" and name in ("Float64", "String")
    if may_be_years and (decimals := year_decimals(column)):
        plain |= {"holds": "date", "decimals": decimals}
    spelling = Spelling(**plain)
    if spelling.holds in ("date", "clock"):
        seconds = np.nan_to_num(np.round(spelling.read(column).to_numpy() * DAY))
        resolution = next(step for step in (DAY, 60, 1) if not (seconds % step).any())
        return spelling.model_copy(update={"resolution": resolution})
    return spelling


def _is_words(text: pl.Series) -> bool:
    """Whether it has a few labels, and none that could be a number, a date or a gap.

    Most text is so, and Polars takes ten times as long to find that out.
    """
    levels = text.unique()
    return len(levels) <= MAX_WORDS and not any(
        MAY_BE_READ.match(level) for level in levels.to_list() if level is not None
    )


def year_decimals(column: pl.Series) -> int | None:
    """How many decimals it has, if it holds calendar years such as 2019.37.

    Hours in the 13th week of a study are as large, but are mostly whole, halves or quarters.
    """
    values = floats(column)
    if not (is_year := _is_year(values)).any():
        return None
    is_mistyped = ~is_year & (values > 0) & ~np.isin(values, CODES)
    if is_mistyped.sum() > MISTYPED * is_year.sum():
        return None
    if names.suggests(AMOUNT, column.name) or np.mean(values[is_year] % 0.25 > 0) < 0.5:
        return None
    return min(max(precision_of(values[is_year]).decimals, 1), 12)


def _is_year(values: Any) -> Any:
    return (values > FIRST_YEAR) & (values < LAST_YEAR)


def _is_between(column: pl.Series, low: float, high: float) -> bool:
    values = floats(column)
    return not ((values < low) | (values > high)).any()


def _among_words(levels: pl.Series, column: pl.Series) -> dict[str, Any]:
    """Laboratory results are numbers, although some cells say <0.1 or "not done"."""
    is_mostly_numbers = finite_numbers(levels).count() >= max(MIN_READ * len(levels), MIN_NUMBERS)
    if not is_mostly_numbers or levels.str.contains(LOOKS_LIKE_NUMBER).any():
        return {"holds": "text"}
    marks = column.filter(column.str.contains(BELOW))
    return {"zero": marks.mode().min()} if len(marks) else {}


def _date_format(levels: pl.Series, column: pl.Series) -> dict[str, Any]:
    """The fields of a `Spelling` if the text is dates or clock times, and otherwise none."""

    def mostly(matches: pl.Series) -> bool:
        return matches.sum() >= max(MIN_READ * len(levels), 1)

    if not mostly(levels.str.contains(r"\d\d")):
        return {}
    if mostly(levels.str.contains(ISO)) and levels.str.contains(r"^\d{4}-\d\d-").any():
        zone = "Z" if mostly(levels.str.ends_with("Z")) else ""
        joint = " " if levels.str.contains(r"^.{10} \d").any() else "T"
        format_ = f"%Y-%m-%d{joint}%H:%M:%S{zone}"
        lengths = column.filter(column.str.contains(ISO)).str.len_chars().clip(0, 19).to_numpy()
        shares = [(n, round(float(np.mean(lengths == n)), 2)) for n in ISO_LENGTHS]
        shares = [(n, share) for n, share in shares if share == 1 or np.sum(lengths == n) >= 3]
        if mostly(_parsed(levels, format_).is_not_null()):
            cut = () if zone else tuple(pair for pair in shares if pair[1])
            return {"holds": "date", "format": format_, "lengths": cut}
    is_clock = mostly(levels.str.contains(r"^\d\d?:\d\d(:\d\d)?$"))
    if not (is_clock or mostly(levels.str.contains(LIKE_A_DATE + r"|^(19|20)\d{6}$"))):
        return {}
    some = levels.gather_every(len(levels) // 200 + 1)
    format_ = max(CLOCK_FORMATS if is_clock else FORMATS, key=lambda f: _parsed(some, f).count())
    if not mostly(_parsed(levels, format_).is_not_null()):
        return {}
    return {
        "holds": "clock" if is_clock else "date",
        "format": format_,
        "is_upper": not levels.str.contains("[a-z]").any(),
        "is_padded": not levels.str.contains(r"^\d\D|/\d/").any(),
    }


def _parsed(text: pl.Series, format_: str) -> pl.Series:
    return text.to_frame().select(_parser(format_)).to_series()


@cache
def _parser(format_: str) -> pl.Expr:
    text = pl.first().str.strip_chars()
    if format_ in CLOCK_FORMATS:
        return text.str.to_time(format_, strict=False)
    if format_ in ISO_FORMATS:
        text, format_ = text.str.strip_suffix("Z").str.head(19), ISO_FORMATS[0]
        rest = pl.lit(pl.Series([ISO_START[n:] for n in range(20)])).gather(text.str.len_chars())
        text = (text + rest).str.replace(" ", "T", literal=True)
    return text.str.to_datetime(format_, time_unit="ms", strict=False)


def _unpadded(format_: str) -> str:
    if format_ in CLOCK_FORMATS:
        return format_.replace("%H", "%-H")
    return format_.replace("%d", "%-d").replace("%m", "%-m")
