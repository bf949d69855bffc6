"""The data sets of SAS and R."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
lazy import pyreadstat
lazy import rdata

from synpmx_frames.errors import FileError, listing, suggestion
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.settings import Settings
from synpmx_frames.table.frames import to_polars

SAS_SUFFIXES = (".xpt", ".sas7bdat")
R_SUFFIXES = (".rds", ".rda", ".rdata")
SAS_NAME = r"^[A-Za-z_][A-Za-z0-9_]{0,31}$"
R_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
# The longest name, label and text of version 5, which regulators ask for, and of version 8.
XPT_LIMITS: dict[Any, tuple[int, int, int]] = {5: (8, 40, 200), 8: (32, 256, 32_767)}


def read_sas(path: Path, encoding: str | None) -> tuple[Draft, dict[str, str]]:
    """The table, and its column labels."""
    # pandas' own reader turns the zeros of a transport file into 5.4e-79.
    read = pyreadstat.read_xport if path.suffix.lower() == ".xpt" else pyreadstat.read_sas7bdat
    try:
        table, about = read(path, encoding=encoding, output_format="polars")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise FileError(
            f"The file cannot be read as SAS data: {error}. If its text is not UTF-8, pass "
            "encoding=, such as 'latin1'."
        ) from error
    labels = {name: text for name, text in about.column_names_to_labels.items() if text}
    return Draft.of(to_polars(table).with_columns(pl.col(pl.String).replace("", None))), labels


def write_xpt(table: pl.DataFrame, labels: Mapping[str, str], path: Path, name: str) -> None:
    """A transport file of version 5 if the table fits one, and otherwise of version 8."""
    folded = [column.upper() for column in table.columns]
    if wrong := [
        column
        for column in table.columns
        if not re.fullmatch(SAS_NAME, column) or folded.count(column.upper()) > 1
    ]:
        raise FileError(
            f"SAS cannot have columns named {listing(map(repr, wrong))}. Give each its own name of "
            "up to 32 letters, digits and underscores."
        )
    kept: Any = {column: labels[column] for column in table.columns if column in labels}
    table = table.with_columns(
        pl.col(pl.Duration).dt.total_microseconds() / 1e6,
        pl.col(pl.Datetime).dt.replace_time_zone(None),
        pl.col(pl.String).fill_null(""),
        pl.col(pl.Boolean).cast(pl.Float64),
    )
    sizes: Any = (
        max(map(len, table.columns), default=0),
        max((len(text.encode()) for text in kept.values()), default=0),
        max((c.str.len_bytes().max() or 0 for c in table if c.dtype == pl.String), default=0),
    )
    fitting = [v for v, most in XPT_LIMITS.items() if np.less_equal(sizes, most).all()]
    if not fitting:
        raise FileError("A column label or a text is too long for SAS. Shorten it.")
    member = re.sub(r"^(?=\d|$)|[^A-Za-z0-9_]", "_", name).upper()[:8]
    try:
        pyreadstat.write_xport(
            table, path, column_labels=kept, table_name=member, file_format_version=fitting[0]
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise OSError(str(error)) from error


def read_r(path: Path, settings: Settings) -> Draft:
    """The data frame in an .rds file, or the one in an .rda file. No R code is run."""
    constructors: Any = {
        "data.frame": lambda columns, _: pl.DataFrame(
            {str(name): _r_vector(values) for name, values in columns.items()}
        ),
        "factor": lambda codes, about: _r_vector(about["levels"]).gather(_r_vector(codes) - 1),
        "Date": lambda days, _: _r_vector(days).cast(pl.Int32).cast(pl.Date),
        "POSIXct": lambda seconds, _: _microseconds(seconds, 1).cast(pl.Datetime("us")),
        "difftime": lambda span, about: _microseconds(span, R_SECONDS[about["units"][0]]).cast(
            pl.Duration("us")
        ),
    }
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of classes, such as tbl_df, that add no cells
            found = rdata.read_rds(
                path,
                constructor_dict=constructors,
                default_encoding=settings.encoding or "utf-8",
            )
    except OSError:
        raise
    except Exception as error:  # the parser has no error class of its own
        raise FileError(
            "The file cannot be read as R data. Save the data frame alone with saveRDS()."
        ) from error
    objects = found if isinstance(found, dict) else {path.stem: found}
    tables = {str(name): item for name, item in objects.items() if isinstance(item, pl.DataFrame)}
    if not tables:
        raise FileError("The file holds no data frame.")
    if settings.sheet is None and len(tables) > 1:
        raise FileError(f"It holds the data frames {listing(tables)}. Choose one with sheet=.")
    if (name := settings.sheet or next(iter(tables))) not in tables:
        raise FileError(f"There is no data frame {name!r}. {suggestion(name, tables)}")
    return Draft.of(to_polars(tables[name]))


def _r_vector(values: Any) -> pl.Series:
    """R's NA comes as a masked entry, as None in text, or as NaN."""
    if isinstance(values, pl.Series):
        return values
    if values.dtype.kind in "OU":
        return pl.Series(values.tolist(), dtype=pl.String)
    column = pl.Series(np.ma.getdata(values), nan_to_null=True)
    return column.set(pl.Series(np.ma.getmaskarray(values)), None)


def _microseconds(values: Any, seconds_each: int) -> pl.Series:
    return (_r_vector(values) * (seconds_each * 1e6)).round().cast(pl.Int64)
