"""Read a confidential frame so that no cell can raise, warn, or change how another is read.

The ordinary reader judges whole columns. Here roles come from declarations and column names, and
the only errors are about the names and types of columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from synpmx_frames.errors import OptionError, RoleError, ValidationError, suggestion
from synpmx_frames.simulate.covariates import Covariate
from synpmx_frames.table import cells, frames
from synpmx_frames.table.cells import label_of
from synpmx_frames.table.conventions import DOSE_PARAMETERS, PMETRICS_MISSING
from synpmx_frames.table.digest import digest
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.recognise import is_pmetrics, recognise, require_core_roles
from synpmx_frames.table.roles import Roles
from synpmx_frames.table.study import roles_from

LARGEST = 1e12
# The ordinary reader recognises these by name alone, so they may follow a renamed column. Whether
# it adopts any other role depends on everybody's values.
ROLES_BY_NAME = ("id", "time", "dv", "evid", "cmt", "dvid", "occasion")


@dataclass(frozen=True)
class Confidential:
    frame: Frame
    roles: Roles

    def numbers(self, column: str) -> pl.Series:
        """Null where a cell is no number, or one too large to compute with."""
        values = _numbers(self._cells(column))
        return values.set(~(values.abs() <= LARGEST).fill_null(False), None)

    def identifiers(self, column: str) -> pl.Series:
        """Null where the cell is blank or marked missing."""
        text = self._text(column)
        return text.set(text.is_in(cells.MISSING_TOKENS).fill_null(False), None)

    def excluded(self) -> pl.Series:
        """Per row, whether a flag, or Pmetrics' mark for missing, says that DV is no result."""
        rows = (self.numbers(self.roles.dv) == PMETRICS_MISSING) & is_pmetrics(vars(self.roles))
        rows = rows.fill_null(False)
        return rows | cells.flags(self._cells(self.roles.ignored)) if self.roles.ignored else rows

    def parameter_doses(self) -> pl.Series:
        """Per row, whether it is one of ADPC's doses, whose amount is in the DV column."""
        labels = pl.DataFrame([self._text(name) for name in self.roles.dvid if not self.roles.amt])
        if not labels.width:
            return pl.zeros(len(self.frame), pl.Boolean, eager=True)
        return labels.select(pl.any_horizontal(pl.all().is_in(DOSE_PARAMETERS))).to_series()

    def labels(self, columns: Sequence[str]) -> pl.Series:
        """Each row's label. Columns are joined by "/"."""
        return pl.select(pl.concat_str(map(self._text, columns), separator="/")).to_series()

    def positions(self, columns: Sequence[str], levels: Sequence[Any]) -> pl.Series:
        """Each row's position among the declared levels, or null."""
        declared = _comparable(_labels(levels))
        if declared.n_unique() < len(declared):
            raise OptionError(f"The labels {list(levels)} are not distinct, ignoring letter case.")
        lookup = dict(zip(declared, range(len(declared)), strict=True))
        written = self.labels(columns)
        distinct = written.drop_nulls().unique()
        place = _comparable(distinct).replace_strict(lookup, default=None, return_dtype=pl.Int64)
        return written.replace_strict(distinct, place, default=None).cast(pl.Int64)

    def require_comparable(self, columns: Sequence[str], labels: Sequence[Any], hint: str) -> None:
        """Refuse words for a column of numbers. Its type shows that nobody could match."""
        is_numeric = len(columns) == 1 and self._cells(columns[0]).dtype != pl.String
        if is_numeric and not _numbers(_labels(labels)).count():
            raise OptionError(
                f"Column {columns[0]!r} holds numbers, so no row can be "
                f"{' or '.join(map(repr, labels))}. {hint}"
            )

    def covariate(self, column: str, declared: Covariate) -> pl.Series:
        """Per row, the value clipped to its public range, or the position of its level."""
        if declared.range:
            return self.numbers(column).clip(*declared.range)
        levels = declared.levels or ()
        self.require_comparable([column], levels, "Declare its codes, as in levels=[0, 1].")
        return self.positions([column], levels)

    def endpoint_columns(self, is_declared: bool) -> Sequence[str]:
        """CMT stands in for DVID only where the caller has said what its values mean."""
        return self.roles.dvid or ([self.roles.cmt] if is_declared and self.roles.cmt else [])

    @cached_property
    def keys(self) -> pl.DataFrame:
        """Whose each row is. A row with no ID or no person is nobody's, and is left out."""
        subject = self.identifiers(self.roles.id)
        person = self.identifiers(self.roles.person) if self.roles.person else subject
        return pl.DataFrame({"person": person, "id": subject}).with_row_index("row").drop_nulls()

    def fingerprint(self) -> str:
        """For the ledger alone."""
        values = {role: self.numbers(getattr(self.roles, role)) for role in ("time", "dv")}
        return digest(pl.DataFrame({"id": self.identifiers(self.roles.id), **values}))

    def _text(self, column: str) -> pl.Series:
        """Text in which 7, 7.0 and " 7" are alike."""
        return self._cells(column).cast(pl.String).str.strip_chars().str.strip_suffix(".0")

    def _cells(self, name: str) -> pl.Series:
        if frames.library_of(self.frame) == "pandas":
            position = frames.column_names(self.frame).index(name)
            column = _from_pandas(self.frame.iloc[:, position])
        else:
            column = self.frame.get_column(name)
        if column.dtype in (pl.Categorical, pl.Enum, pl.Null):
            return column.cast(pl.String)
        if not (column.dtype.is_numeric() or column.dtype in (pl.String, pl.Boolean)):
            raise ValidationError(
                f"Column {name!r} must hold numbers or text. Convert dates and clock times to "
                "elapsed time as a number, such as hours since each subject's first dose."
            )
        return column


def open_confidential(frame: Frame, covariates: Sequence[str] = ()) -> Confidential:
    frame = frames.collected(frame)
    columns, metadata = frames.column_names(frame), frames.metadata_of(frame)
    earlier = {role: metadata.found[role] for role in ROLES_BY_NAME if role in metadata.found}
    found = recognise(columns, metadata.declared, earlier, read=None)
    roles = roles_from(replace(metadata, found=found))
    require_core_roles(vars(roles), columns, frames.index_names(frame))
    for name in covariates:
        if name not in columns:
            raise RoleError(f"The covariate {name!r} is not a column. {suggestion(name, columns)}")
    return Confidential(frame, roles)


def _numbers(column: pl.Series) -> pl.Series:
    """True and False stay 1 and 0 when somebody's blank has turned their column into text."""
    values = cells.numbers(column)
    if column.dtype != pl.String:
        return values
    words = column.str.strip_chars().str.to_lowercase()
    return values.fill_null(words.replace_strict({"true": 1.0, "false": 0.0}, default=None))


def _labels(levels: Sequence[Any]) -> pl.Series:
    return pl.Series([label_of(level) for level in levels], dtype=pl.String)


def _comparable(labels: pl.Series) -> pl.Series:
    """Labels in one spelling, whatever their letter case or way of writing a number."""
    as_number = _numbers(labels).cast(pl.String)
    return as_number.fill_null(labels.str.strip_chars().str.to_lowercase())


def _from_pandas(column: pd.Series) -> pl.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = pl.Series(column.cat.codes.to_numpy(np.int64)).replace(-1, None)
        return _as_text(column.cat.categories).gather(codes)
    if column.dtype == object or getattr(column.dtype, "storage", None) == "python":
        return _as_text(column)
    return pl.Series(pl.from_pandas(column))


def _as_text(objects: Any) -> pl.Series:
    """Python objects one at a time, since converting them together infers a type from them all."""
    return pl.Series([_cell_text(cell) for cell in objects], dtype=pl.String)


def _cell_text(cell: Any) -> str | None:
    if isinstance(cell, str):
        return cell.encode(errors="replace").decode()
    if isinstance(cell, int) and cell.bit_length() > 256:  # too long for Python to write out
        return None
    return str(cell) if isinstance(cell, Number | np.bool_) else None
