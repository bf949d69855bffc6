"""The base of everything that a column plan holds."""

from collections.abc import Sequence

import polars as pl
from pydantic import BaseModel, ConfigDict

type Cell = float | str | None


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def as_series(cells: Sequence[Cell]) -> pl.Series:
    """Text if any cell is text, and otherwise numbers."""
    is_text = any(isinstance(cell, str) for cell in cells)
    return pl.Series(values=cells, dtype=pl.String if is_text else pl.Float64, strict=False)
