"""How a file writes its gaps, numbers and censored values, so that another can do the same.

Only a column's habits are taken over, such as its number of decimals. No cell is copied.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from synpmx_frames.io.draft import Draft
from synpmx_frames.table.cells import as_text, numbers


def commonest(cells: pl.Series) -> str | None:
    return cells.drop_nulls().mode().min()  # type: ignore[return-value]


def written_numbers(values: pl.Series, written: pl.Series, decimal: str) -> pl.Series:
    """With the decimals or exponent that all of the written ones have, else without padding."""
    cells = written.drop_nulls().unique().str.replace(decimal, ".", literal=True)
    parts = cells.str.extract_groups(r"^[-+]?\d*(?:\.(\d*))?(?:([eE])[-+]\d+)?$").struct.unnest()
    parts = parts.filter(numbers(cells).is_not_null())
    decimals, exponent = parts[:, 0].str.len_chars(), parts[:, 1]
    floats = values.cast(pl.Float64) + 0.0  # adding zero turns -0.0 into 0
    text = as_text(floats if values.dtype.is_float() else values)
    if parts.height and not decimals.has_nulls():
        text = floats.cast(pl.String)  # every number has a point, as in 12.0
        if decimals.n_unique() == 1 and exponent.n_unique() == 1 and decimals[0]:
            levels = floats.drop_nulls().unique()
            form = f"%.{decimals[0]}{exponent[0] or 'f'}"
            fixed = pl.Series(np.char.mod(form, levels.to_numpy()).tolist(), dtype=pl.String)
            padded = floats.replace_strict(levels, fixed, default=None, return_dtype=pl.String)
            is_exact = (numbers(padded) == floats).fill_null(False) | bool(exponent[0])
            text = padded.zip_with(is_exact, text)
    return text.str.replace(".", decimal, literal=True)


def gap_marks(
    draft: Draft, name: str, known: Sequence[str], is_dose: pl.Series
) -> list[str | None]:
    """A column's usual mark for missing on samples and on doses, if it has any."""
    assert draft.written is not None
    cells = draft.written[name].cast(pl.String).fill_null("")
    is_gap = cells.is_in(known) | numbers(cells).is_in(numbers(pl.Series(known)).implode())
    is_gap = is_gap.fill_null(False) & draft.table[name].is_null()
    marks = (commonest(cells.filter(is_gap & rows)) for rows in (~is_dose, is_dose))
    return [commonest(cells.filter(is_gap)) if mark is None else mark for mark in marks]


def written_censored(
    limits: pl.Series, text: pl.Series, written: pl.Series, known: pl.Series, side: int
) -> pl.Series:
    """How values beyond `limits` are shown, given those of the source and their `known` limits."""
    cells = written.cast(pl.String).fill_null("")
    signs, values = cells.str.extract(r"^([<>≤≥]=?\s*)[-+]?[\d.,]"), numbers(cells)
    if signs.count() * 2 >= len(cells):
        return (commonest(signs) or "") + text
    words = cells.filter(
        signs.is_null() & (values.fill_null(0) == 0) & ~cells.str.contains("[1-9]")
    )
    if len(words) * 2 >= len(cells):  # BLQ, 0, or a gap beside a flag
        return pl.repeat(commonest(words), len(text), dtype=pl.String, eager=True)
    if (values == known).sum() * 2 >= len(cells):
        return text
    return as_text(limits * 2.0**-side)  # the source has measured values there
