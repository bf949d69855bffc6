"""`df.pmx.write`: CSV for modelling tools, SAS transport, and Parquet that keeps everything."""

import gzip
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from synpmx_frames.errors import FileError, OptionError, warn
from synpmx_frames.io.datasets import write_xpt
from synpmx_frames.io.dates import NONMEM_ORDERS
from synpmx_frames.io.layout import NEEDS_GUARD
from synpmx_frames.io.parquet import PARQUET_SUFFIXES, write_parquet
from synpmx_frames.io.standard import standardised
from synpmx_frames.io.whole_files import replacing
from synpmx_frames.table import frames
from synpmx_frames.table.cells import as_text, is_numeric_text, numbers
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.study import open_study

SEPARATORS = {".csv": ",", ".tsv": "\t", ".csv.gz": ",", ".tsv.gz": "\t"}
SUFFIXES = (*SEPARATORS, ".xpt", *PARQUET_SUFFIXES)


def write(
    frame: Frame,
    path: str | os.PathLike[str],
    *,
    standard: bool = True,
    codes: bool | Mapping[str, Mapping[Any, int]] = False,
) -> None:
    """Write the table to a file. A failed write leaves an existing file whole.

    Parameters
    ----------
    path : str or path
        Its extension gives the format. Text (.csv, .tsv, with or without .gz) has `.` for missing.
        SAS transport (.xpt) has the column labels of the SAS file that the table, or its source,
        was read from. Parquet keeps dtypes, roles and provenance.
    standard : bool
        For text: use the column names that NONMEM, Monolix and nlmixr2 share, with explicit EVID
        and MDV.
    codes : bool or dict
        For text: also write only what NONMEM accepts. Labels become numbers, durations become
        rates, and doses of 0 become other events. A warning gives the numbers. To choose them,
        pass them by column, as in `{"CMT": {"gut": 1, "lung": 2}}`.

    Returns
    -------
    None

    Examples
    --------
    >>> table = pd.DataFrame({"id": 1, "time": [0, 2], "amt": [100, None], "conc": [None, 3.5]})
    >>> table.pmx.write("pk.csv")
    >>> open("pk.csv").read().split()
    ['ID,TIME,AMT,DV,EVID,MDV', '1,0,100,.,1,1', '1,2,.,3.5,0,0']
    """
    frame, suffix = frames.collected(frame), require_writable(path)
    if not isinstance(codes, bool | Mapping):
        raise OptionError("codes is True, False, or numbers by column: {'CMT': {'depot': 1}}.")
    notes: list[str] = []
    with replacing(path) as temporary:
        if suffix in PARQUET_SUFFIXES:
            write_parquet(frame, temporary)
            return
        if suffix == ".xpt":
            table = pl.DataFrame(list(map(_require_flat, frames.to_polars(frame))))
            write_xpt(table, frames.metadata_of(frame).labels, temporary, Path(path).stem)
            return
        if standard or codes is not False:
            table, notes = standardised(open_study(frame), codes)
        else:
            table = frames.to_polars(frame)
            notes = _notes_on_dates(table)
        # Through memory, since some versions of Polars do not report a disk that fills up.
        text, cells = io.BytesIO(), pl.DataFrame(list(map(text_cells, table)))
        cells.write_csv(text, separator=SEPARATORS[suffix], null_value=".")
        temporary.write_bytes(packed(text.getvalue(), Path(path)))
    if notes:
        warn(f"{Path(path).name}: {' '.join(notes)}")


def require_writable(path: str | os.PathLike[str]) -> str:
    """The extension, if it is one that we write."""
    for suffix in SUFFIXES:
        if os.fspath(path).lower().endswith(suffix):
            return suffix
    raise FileError(
        f"Cannot write {os.fspath(path)!r}. End the name in .csv, .tsv, .xpt or .parquet."
    )


def separator_of(path: Path) -> str:
    return SEPARATORS[require_writable(path)]


def packed(raw: bytes, path: Path) -> bytes:
    return gzip.compress(raw, mtime=0) if path.suffix.lower() == ".gz" else raw


def text_cells(column: pl.Series) -> pl.Series:
    """A column ready for text. An apostrophe keeps a spreadsheet from running a label."""
    column = _require_flat(column).alias(re.sub(f"^({NEEDS_GUARD})", r"'\1", column.name))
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


def _require_flat(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        raise FileError(f"Column {column.name!r} holds {column.dtype}. Drop it, or write Parquet.")
    return column


def _notes_on_dates(table: pl.DataFrame) -> list[str]:
    has_hours = any(c.name.upper() == "TIME" and c.dtype.is_numeric() for c in table)
    return [
        f"NONMEM adds the days of {name!r} to TIME. If TIME is elapsed already, give that column "
        "another name in $INPUT."
        for name in table.columns
        if has_hours and name.upper() in NONMEM_ORDERS
    ]
