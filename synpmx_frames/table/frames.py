"""The boundary: everything that differs between pandas and Polars is in this file."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
lazy import pyarrow

from synpmx_frames.errors import OptionError, ValidationError, listing
from synpmx_frames.options import require_choice
from synpmx_frames.table.cells import as_text, numbers
from synpmx_frames.table.marked_pandas import mark_pandas
from synpmx_frames.table.marked_polars import mark_polars
from synpmx_frames.table.metadata import METADATA_KEY, OPEN_RESULT, Metadata
from synpmx_frames.table.ragged import codes_of, is_new

# A pandas DataFrame, a Polars DataFrame or, as input only, a Polars LazyFrame.
type Frame = Any
TALL = 100_000
# Polars has nothing like these dtypes of pandas. `pd.cut()` makes intervals.
READ_AS_TEXT = (pd.IntervalDtype, pd.PeriodDtype)


def library_of(frame: Frame) -> str:
    if isinstance(frame, pd.DataFrame):
        return "pandas"
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return "polars"
    raise OptionError(f"Expected a pandas or Polars frame, not {type(frame).__name__}.")


def require_library(library: str) -> None:
    require_choice("library", library, ("pandas", "polars"))


def collected(frame: Frame) -> Frame:
    library_of(frame)
    return frame.collect() if isinstance(frame, pl.LazyFrame) else frame


def metadata_of(frame: Frame) -> Metadata:
    if library_of(frame) == "pandas":
        text = frame.attrs.get(METADATA_KEY)
    else:
        text = getattr(frame, "pmx_metadata", None)
    return Metadata.from_json(text) if text else Metadata()


def marked(frame: Frame, metadata: Metadata) -> Frame:
    """A copy of the frame that carries `metadata`."""
    mark = mark_pandas if library_of(frame) == "pandas" else mark_polars
    return mark(frame, metadata.to_json())


def open_result(table: pl.DataFrame, library: str) -> Frame:
    """A table of results that rests on no real data, as a frame that prints whole."""
    mark = mark_pandas if library == "pandas" else mark_polars
    return mark(to_library(table, library), OPEN_RESULT)


def repeated_names(frame: Frame) -> list[str]:
    return [name for name, count in Counter(map(str, frame.columns)).items() if count > 1]


def column_names(frame: Frame) -> list[str]:
    if repeated := repeated_names(frame):
        raise ValidationError(
            f"More than one column is called {listing(map(repr, repeated))}. Rename or drop one."
        )
    return [str(name) for name in frame.columns]


def index_names(frame: Frame) -> list[Any]:
    return list(frame.index.names) if library_of(frame) == "pandas" else []


def read_column(frame: Frame, name: str) -> pl.Series:
    """One column in the core's dtypes: Int64, Float64 without NaN, String, Boolean or temporal."""
    if library_of(frame) == "pandas":
        return _in_core_dtype(_from_pandas(_pandas_column(frame, name)).alias(name))
    return _in_core_dtype(frame.get_column(name))


def without_attrs(frame: Frame) -> Frame:
    """The same columns, which are quicker to read: pandas copies `attrs` for each."""
    return pd.DataFrame(frame) if library_of(frame) == "pandas" else frame


def _in_core_dtype(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Int64 | pl.String):
        return column
    if column.dtype in (pl.Categorical, pl.Enum):
        return column.cast(pl.String)
    if column.dtype == pl.Float32:  # through text, so that 0.1 stays 0.1
        column = column.cast(pl.String).cast(pl.Float64)
    if column.dtype.is_integer():
        return column if column.dtype in (pl.Int64, pl.UInt64) else column.cast(pl.Int64)
    if column.dtype.is_numeric() or column.dtype == pl.Null:
        return numbers(column)
    return column


def to_polars(frame: Frame, columns: Iterable[str] | None = None) -> pl.DataFrame:
    """Any frame as a plain Polars frame in the core's dtypes, without metadata or index."""
    frame = without_attrs(collected(frame))
    names = column_names(frame) if columns is None else columns
    return pl.DataFrame({name: read_column(frame, name) for name in names})


def text_columns(frame: Frame, names: Iterable[str]) -> list[pl.Series]:
    """Those of these columns that the core holds as text."""
    frame = without_attrs(collected(frame))
    dtypes = dict(zip(column_names(frame), frame.dtypes, strict=True))
    columns = (read_column(frame, name) for name in names if not _is_numpy_number(dtypes[name]))
    return [column for column in columns if column.dtype == pl.String]


def _is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def to_library(table: pl.DataFrame, library: str) -> Frame:
    """A table of ours as a plain frame of the caller's library."""
    require_library(library)
    if library == "polars":
        return table
    if table.height < TALL:
        return table.to_pandas()
    # Column by column, which spares pandas a second copy into blocks.
    columns = {
        column.name: column.to_numpy(writable=True)
        if column.dtype.is_integer() or column.dtype.is_float()
        else column.to_pandas()
        for column in table
    }
    return pd.DataFrame(columns, copy=False)


def to_arrow(frame: pd.DataFrame) -> Any:
    """A pandas frame as an Arrow table with its dtypes, and without its index or `attrs`."""
    columns = {name: _pandas_column(frame, name) for name in column_names(frame)}
    arrays = {name: _unmixed(column).array for name, column in columns.items()}
    return pyarrow.Table.from_pandas(pd.DataFrame(arrays, copy=False), preserve_index=False)


def declared_categories(frame: Frame) -> frozenset[str]:
    """The columns that have a categorical dtype."""
    kinds = pd.CategoricalDtype, pl.Categorical, pl.Enum
    pairs = zip(frame.columns, frame.dtypes, strict=True)
    return frozenset(str(name) for name, dtype in pairs if isinstance(dtype, kinds))


def take(frame: Frame, rows: np.ndarray) -> Frame:
    """The rows at these positions, with every column, dtype and the metadata as they were."""
    return frame.iloc[rows] if library_of(frame) == "pandas" else frame[rows]


def with_columns(frame: Frame, table: pl.DataFrame, *, fresh_index: bool = False) -> Frame:
    """`frame` with the columns of `table` added, or replaced in the dtype that they had."""
    known = [name for name in table.columns if name in column_names(frame)]
    parts = [like(table.select(known), frame), to_library(table.drop(known), library_of(frame))]
    if library_of(frame) == "polars":
        return frame.with_columns(*(column for part in parts for column in part))
    frame = frame.reset_index(drop=True) if fresh_index else frame
    frame, labels = frame.copy(deep=False), {str(label): label for label in frame.columns}
    for name, column in (item for part in parts for item in part.items()):
        frame[labels.get(name, name)] = column.set_axis(frame.index)
    return frame


def stacked(frames: Sequence[Frame]) -> Frame:
    """Frames of one library, one under the other, with the union of their columns."""
    if len(set(map(library_of, frames))) > 1:
        raise OptionError("The frames mix pandas and Polars. Convert them to one library first.")
    if library_of(frames[0]) == "pandas":
        return pd.concat(frames, ignore_index=True)
    return pl.concat([collected(frame) for frame in frames], how="diagonal_relaxed")


def like(table: pl.DataFrame, template: Frame) -> Frame:
    """`table` as a new, plain frame with the library and dtypes of `template`.

    Nothing of the template's cells comes along: categorical dtypes keep only the levels in use.
    """
    if library_of(template) == "polars":
        return pl.DataFrame({column.name: _like_polars(column, template) for column in table})
    template = without_attrs(template)
    return pd.DataFrame(
        {column.name: _like_pandas(column, template) for column in table}, copy=False
    )


def _like_polars(column: pl.Series, template: pl.DataFrame) -> pl.Series:
    column = _like_core(column, read_column(template, column.name))
    dtype = template.get_column(column.name).dtype
    if isinstance(dtype, pl.Enum):
        dtype = pl.Enum(_levels_in_use(dtype.categories.to_list(), column))
    return column.cast(dtype) if _fits(column, dtype) else column


def _like_pandas(column: pl.Series, template: pd.DataFrame) -> Any:
    source = _pandas_column(template, column.name)
    dtype, cells = source.dtype, _in_core_dtype(_from_pandas(source))
    column = _like_core(column, cells)
    if isinstance(dtype, pd.CategoricalDtype):
        known = _from_pandas(dtype.categories.to_series()).to_list()
        result = pd.Categorical(column.to_pandas(), _levels_in_use(known, column), dtype.ordered)
        if isinstance(dtype.categories.dtype, READ_AS_TEXT):
            return result.rename_categories(dict(zip(known, dtype.categories, strict=True)))
        return result
    if isinstance(dtype, pd.IntervalDtype):
        return column.to_pandas().map(dict(zip(cells, source, strict=True)))
    is_numpy = _is_numpy_number(dtype)
    result = column.to_numpy(writable=True) if is_numpy else column.to_pandas()
    if dtype.kind in "biu":
        core = pl.Series(np.empty(0, getattr(dtype, "numpy_dtype", dtype))).dtype
        if not _fits(column, core) or (is_numpy and column.has_nulls()):
            return result
    return result if result.dtype == dtype else result.astype(dtype)


def _like_core(column: pl.Series, source: pl.Series) -> pl.Series:
    if source.dtype != pl.String:
        return column.cast(source.dtype) if _fits(column, source.dtype) else column
    if column.dtype != pl.String:
        column = as_text(column)
        column = column.fill_null(".") if (source == ".").any() else column
    # A gathered string column still holds the bytes of the rows that it left out.
    codes = codes_of(column)
    return pl.Series(column.name, column[np.flatnonzero(is_new(codes))].to_list(), pl.String)[codes]


def _fits(column: pl.Series, dtype: Any) -> bool:
    """Whether the cast loses nothing; where it would, the wider dtype stays."""
    if column.dtype == dtype:
        return True
    cast = column.cast(dtype, strict=False)
    if cast.null_count() > column.null_count():
        return False
    return not (column.dtype.is_float() and dtype.is_integer()) or bool((cast == column).all())


def _levels_in_use(levels: list[Any], column: pl.Series) -> list[Any]:
    used = dict.fromkeys(column.drop_nulls().unique(maintain_order=True).to_list())
    known = set(levels)
    return [level for level in levels if level in used] + [v for v in used if v not in known]


def _pandas_column(frame: pd.DataFrame, name: str) -> pd.Series:
    return frame[name if name in frame.columns else frame.columns[column_names(frame).index(name)]]


def _from_pandas(column: pd.Series) -> pl.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = pl.Series(column.cat.codes.to_numpy(np.int64)).replace(-1, None)
        return _from_pandas(column.cat.categories.to_series()).gather(codes)
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, READ_AS_TEXT) or column.dtype.kind == "c":
        column = column.astype(object).astype("string")
    if _is_numpy_number(column.dtype):
        return pl.Series(column.to_numpy(), nan_to_null=True)
    return pl.Series(pl.from_pandas(_unmixed(column)))


def _unmixed(column: pd.Series) -> pd.Series:
    """Numbers mixed with text, such as NONMEM's ".", all as text."""
    if column.dtype == object and pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer"):
        return column.astype("string")
    return column
