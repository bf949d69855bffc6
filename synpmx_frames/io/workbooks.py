"""Excel workbooks and SAS data sets."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from synpmx_frames.errors import FileError, listing, suggestion
from synpmx_frames.io import layout as layouts
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.layout import HEAD_ROWS, Layout
from synpmx_frames.table.cells import numbers
from synpmx_frames.table.frames import to_polars

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SAS_SUFFIXES = (".xpt", ".sas7bdat")


def read_excel(
    path: Path, names: Sequence[str] | None, sheet: str | None, comment: str | None
) -> tuple[Draft, Layout]:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        if sheet is not None and sheet not in book.sheet_names:
            raise FileError(f"There is no sheet {sheet!r}. {suggestion(sheet, book.sheet_names)}")
        sheet = sheet or _data_sheet(book)
        draft = Draft.of(_cells(book, sheet))
    except fastexcel.FastExcelError as error:
        raise FileError("The file is damaged, or is not a workbook. Save it again.") from error
    layout = layouts.find_layout(draft.table.head(HEAD_ROWS).rows(), names)
    layouts.apply_layout(draft, layout, comment, can_pad=True)
    return draft, layout


def read_sas(path: Path, encoding: str | None) -> Draft:
    import pyreadstat

    # pandas' own reader turns the zeros of a transport file into 5.4e-79.
    read = pyreadstat.read_xport if path.suffix.lower() == ".xpt" else pyreadstat.read_sas7bdat
    try:
        table = read(path, encoding=encoding, output_format="polars")[0]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise FileError(
            f"The file cannot be read as SAS data: {error}. If its text is not UTF-8, pass "
            "encoding=, such as 'latin1'."
        ) from error
    return Draft.of(to_polars(table).with_columns(pl.col(pl.String).replace("", None)))


def _data_sheet(book: Any) -> str:
    """The one sheet that looks most like an event table."""

    def merit(name: str) -> tuple[bool, bool]:
        sheet = book.load_sheet(name, header_row=None, n_rows=50, dtypes="string")
        rows = sheet.to_polars().fill_null("").rows()
        return any(map(layouts.is_data, rows)), any(layouts.headings(row) >= 3 for row in rows)

    merits = {name: merit(name) for name in book.sheet_names}
    best = [name for name in merits if merits[name] == max(merits.values())]
    if len(best) > 1 and merits[best[0]][0]:
        raise FileError(
            f"Sheets {listing(map(repr, best))} each hold a table. Choose one with sheet=."
        )
    return best[0]


def _cells(book: Any, sheet: str) -> pl.DataFrame:
    """Every cell as text. Numbers are read a second time, since as text they lose digits."""
    as_text, as_floats = (
        book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype)
        for dtype in ("string", "float")
    )
    batch, failures = as_text.to_arrow_with_errors()
    text, floats = pl.DataFrame(batch), as_floats.to_polars()
    for failure in failures.errors if failures else ():  # a failed formula is not a gap
        text[failure.offset_position] = "#N/A" if "(NA)" in failure.detail else "#ERROR"
    columns = {}
    for i, (shown, exact) in enumerate(zip(text, floats, strict=True)):
        is_rounded = (numbers(shown) != exact).fill_null(False)
        cells = exact.cast(pl.String).zip_with(is_rounded, shown)
        columns[str(i)] = cells.str.strip_chars().fill_null("")
    return pl.DataFrame(columns)
