"""`df.pmx.write`: CSV for modelling tools, and Parquet that keeps everything."""

from __future__ import annotations

import os
import re
from pathlib import Path

import polars as pl

from synpmx_frames.errors import FileError, warn
from synpmx_frames.io.layout import NEEDS_GUARD
from synpmx_frames.io.parquet import PARQUET_SUFFIXES, write_parquet
from synpmx_frames.io.standard import standardised
from synpmx_frames.io.whole_files import replacing
from synpmx_frames.table import frames
from synpmx_frames.table.cells import as_text, is_numeric_text, numbers
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.study import open_study

SEPARATORS = {".csv": ",", ".tsv": "\t"}


def write(
    frame: Frame, path: str | os.PathLike[str], *, standard: bool = True, codes: bool = False
) -> None:
    """Write the table as .csv, .tsv or .parquet. A failed write leaves an existing file whole.

    Text files suit NONMEM, Monolix and nlmixr2: `.` for missing, whole numbers as integers and,
    if `standard`, standard column names with explicit EVID and MDV. `codes` numbers the levels of
    text columns, which NONMEM cannot read. Parquet keeps dtypes, roles and provenance.
    """
    frame, suffix = frames.collected(frame), require_writable(path)
    notes: list[str] = []
    with replacing(path) as temporary:
        if suffix in PARQUET_SUFFIXES:
            write_parquet(frame, temporary)
            return
        if standard or codes:
            table, notes = standardised(open_study(frame), codes)
        else:
            table = frames.to_polars(frame)
        pl.DataFrame(list(map(_cells, table))).write_csv(
            temporary, separator=SEPARATORS[suffix], null_value="."
        )
    if notes:
        warn(f"{Path(path).name}: {' '.join(notes)}")


def require_writable(path: str | os.PathLike[str]) -> str:
    """The extension, if it is one that we write."""
    if (suffix := Path(path).suffix.lower()) not in (*SEPARATORS, *PARQUET_SUFFIXES):
        raise FileError(
            f"Cannot write {os.fspath(path)!r}. End the name in .csv, .tsv or .parquet."
        )
    return suffix


def _cells(column: pl.Series) -> pl.Series:
    """A column ready for text. An apostrophe keeps a spreadsheet from running a label."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        raise FileError(f"Column {column.name!r} holds {column.dtype}. Drop it, or write Parquet.")
    column = column.alias(re.sub(f"^({NEEDS_GUARD})", r"'\1", column.name))
    if column.dtype.is_float():
        return as_text(column + 0.0)  # adding zero turns -0.0 into 0
    if column.dtype == pl.Boolean:
        return column.cast(pl.Int8)
    if isinstance(column.dtype, pl.Duration):
        return column.dt.to_string("iso")
    if column.dtype != pl.String:
        return column
    if is_numeric_text(column):
        return column.str.strip_chars().set(numbers(column).is_null(), None)
    return column.replace("", None).str.replace(f"^({NEEDS_GUARD})", "'${1}")
