"""Numbers kept as text, and levels as labels."""

from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import ValidationError, listing
from synpmx_frames.table.results import plain

Cell = bool | int | float | str | None
MISSING_TOKENS = [".", "", "NA", "N/A", "NaN", "nan", "na", "n/a"]
MISSING_LABEL = "missing"
# Codes that a parser would take for numbers. Programs give an exponent a sign or a decimal point.
LOOKS_LIKE_NUMBER = r"^\s*(0\d|\d+[eEdD]\d+\s*$)"


def numbers(column: pl.Series) -> pl.Series:
    """The column as Float64, cell by cell; whatever is no number becomes null. Never raises."""
    if column.dtype == pl.String:
        column = column.str.strip_chars()
    elif not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return pl.Series(column.name, dtype=pl.Float64).extend_constant(None, len(column))
    return without_nan(
        column if column.dtype == pl.Float64 else column.cast(pl.Float64, strict=False)
    )


def floats(column: pl.Series) -> np.ndarray:
    """The same as an array, with NaN for null."""
    is_plain = isinstance(column.dtype, pl.Float64 | pl.Float32 | pl.Int64)
    return (column if is_plain else numbers(column)).to_numpy().astype(float, copy=False)


def finite_floats(column: pl.Series) -> np.ndarray:
    """With NaN for infinity too."""
    is_infinite = np.isinf(values := floats(column))
    return np.where(is_infinite, np.nan, values) if is_infinite.any() else values


def finite_numbers(column: pl.Series) -> pl.Series:
    return pl.Series(column.name, finite_floats(column), nan_to_null=True)


def without_nan(column: pl.Series) -> pl.Series:
    """NaN as null. Looking first is far quicker than `fill_nan`, and there is seldom any."""
    has_nan = np.count_nonzero(np.isnan(column.to_numpy())) > column.null_count()
    return column.fill_nan(None) if has_nan else column


def is_filled(column: pl.Series) -> np.ndarray:
    return column.is_not_null().to_numpy() if column.has_nulls() else np.ones(len(column), bool)


def blanks(column: pl.Series) -> pl.Series:
    """Which cells of a label column are empty. "NA" may be somebody's initials or a region."""
    if column.dtype != pl.String:
        return column.is_null()
    return column.str.strip_chars().is_in(["", "."]).fill_null(True)


def flags(column: pl.Series) -> pl.Series:
    """Which cells of a flag column are set: those that hold anything but a gap, 0 or a no."""
    if column.dtype.is_numeric():
        return pl.Series(column.name, np.abs(floats(column)) > 0)
    words = column.cast(pl.String).str.strip_chars().str.to_uppercase()
    is_unset = words.is_in([*map(str.upper, MISSING_TOKENS), "N", "NO", "F", "FALSE"])
    return (numbers(column) != 0).fill_null(~is_unset).fill_null(False)


def unreadable(column: pl.Series) -> pl.Series:
    """Which cells hold something other than a number or a mark for missing."""
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return pl.zeros(len(column), pl.Boolean, eager=True)
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column.is_not_null()
    is_blank = column.cast(pl.String).str.strip_chars().is_in(MISSING_TOKENS)
    return numbers(column).is_null() & ~is_blank.fill_null(True)


def require_numbers(column: pl.Series, role: str) -> pl.Series:
    if column.dtype.is_temporal():
        raise ValidationError(
            f"Column {column.name!r} ({role}) holds dates, clock times or durations. Convert it "
            "to elapsed time as a number, such as hours since each subject's first dose."
        )
    if not column.dtype.is_numeric() and column.dtype not in (pl.String, pl.Boolean, pl.Null):
        raise ValidationError(
            f"Column {column.name!r} ({role}) must hold one number a row, but its dtype is "
            f"{column.dtype}. Convert it to numbers."
        )
    if (bad := unreadable(column)).any():
        tokens = column.filter(bad).unique(maintain_order=True)
        raise ValidationError(
            f"Column {column.name!r} ({role}) must hold numbers, but has text "
            f"({listing(map(repr, tokens))}) in rows {listing(bad.arg_true())}. Correct those "
            "cells, or open the file with spx.read(), which converts clock times, decimal commas "
            "and, given lloq= where needed, entries such as '<0.1' and 'BLQ'."
        )
    return numbers(column)


def is_numeric_text(column: pl.Series) -> bool:
    """Whether text is really numbers. Codes such as '007' and '1E1' are labels."""
    if column.dtype != pl.String:
        return False
    if not numbers(levels := distinct(column)).count():
        return False
    return not levels.str.contains(LOOKS_LIKE_NUMBER).any() and not unreadable(levels).any()


def distinct(column: pl.Series) -> pl.Series:
    """The values that occur, in no order and without null."""
    levels = column.unique()
    return levels.drop_nulls() if levels.has_nulls() else levels


def as_text(column: pl.Series) -> pl.Series:
    """Values as text, with 1 and 1.0 alike; missing stays null."""
    text = column.dt.to_string() if column.dtype == pl.Duration else column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def labels(column: pl.Series) -> pl.Series:
    """Values as level names; missing is a level too."""
    text = as_text(column)
    return text.fill_null(MISSING_LABEL) if text.has_nulls() else text


def label_of(level: Any) -> str:
    """One declared level, written as `as_text` writes a cell."""
    return as_text(pl.Series([plain(level)]))[0]


def as_columns(columns: dict[str, np.ndarray]) -> list[pl.Series]:
    """Arrays as named columns, with null for NaN."""
    return [pl.Series(name, values, nan_to_null=True) for name, values in columns.items()]


def same_cells(first: pl.Series, second: pl.Series) -> pl.Series:
    """Per row, whether two columns read the same, whatever their dtypes and marks for a gap."""
    here, there = (text.set(blanks(text), None) for text in map(as_text, (first, second)))
    return here.eq_missing(there)
