"""Excel and OpenDocument workbooks."""

import html
import re
import zipfile
from pathlib import Path
from typing import Any

import polars as pl
lazy import fastexcel

from synpmx_frames.errors import FileError, listing, suggestion
from synpmx_frames.io import layout as layouts
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.layout import HEAD_ROWS, Layout
from synpmx_frames.io.settings import Settings
from synpmx_frames.table.cells import as_text, numbers

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# Excel keeps times and durations as days from 1900, or from 1904 on a Mac, so they come as dates.
NEAR_EPOCH = r"^(1899|190[0-7])-\d\d-\d\d "
FORMULA = re.compile(rb'<c r="(\w+)"([^>/]*)><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v>([^<]*))?')


def read_excel(path: Path, settings: Settings, whole: bool) -> tuple[Draft, Layout]:
    sheet = settings.sheet
    try:
        book = fastexcel.read_excel(path)
        if sheet is not None and sheet not in book.sheet_names:
            raise FileError(f"There is no sheet {sheet!r}. {suggestion(sheet, book.sheet_names)}")
        sheet = sheet or _data_sheet(book)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            _require_results(path, sheet)
        draft = Draft.of(_cells(book, sheet))
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise FileError("The file is damaged, or is not a workbook. Save it again.") from error
    if whole:
        draft.keep_ignored_rows()
    layout = layouts.find_layout(draft.table.head(HEAD_ROWS).rows(), settings)
    layouts.apply_layout(draft, layout, settings, can_pad=True)
    return draft, layout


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


def _require_results(path: Path, sheet: str) -> None:
    """A program that writes a formula stores no result, or 0, and readers take that at its word."""
    with zipfile.ZipFile(path) as archive:
        parts = set(archive.namelist())
        if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= parts:
            return
        book, links = archive.read("xl/workbook.xml"), archive.read("xl/_rels/workbook.xml.rels")
        ids = {tag.get("name"): tag.get("id") for tag in _tags(book, "sheet")}
        targets = {tag.get("Id"): tag.get("Target", "") for tag in _tags(links, "Relationship")}
        part = "xl/" + targets.get(ids.get(sheet), "").removeprefix("/xl/")
        formulas = FORMULA.findall(archive.read(part)) if part in parts else []
    is_stale = b'fullCalcOnLoad="1"' in book and all(value == b"0" for *_, value in formulas)
    # A formula whose result is empty text has the type "str".
    if cells := [at for at, kind, value in formulas if is_stale or not (value or b'"str"' in kind)]:
        raise FileError(
            f"On sheet {sheet!r}, no result is stored for the formula in cell "
            f"{listing(map(bytes.decode, cells))}. Open the workbook in a spreadsheet program, "
            "let it calculate, and save it."
        )


def _tags(xml: bytes, name: str) -> list[dict[str, str]]:
    """The attributes of each such element, without their namespaces."""
    found = re.findall(rf'<(?:\w+:)?{name} ((?:[^>"]|"[^"]*")*)>', xml.decode(errors="replace"))
    pairs = (re.findall(r'(\w+)="([^"]*)"', attributes) for attributes in found)
    return [{key: html.unescape(value) for key, value in each} for each in pairs]


def _cells(book: Any, sheet: str) -> pl.DataFrame:
    """Every cell as text. Numbers are read a second time, since as text they lose digits."""

    def load(dtype: str) -> Any:
        return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype)

    batch, failures = load("string").to_arrow_with_errors()
    text, floats = pl.DataFrame(batch), load("float")
    for failure in failures.errors if failures else ():  # a failed formula is not a gap
        text[failure.offset_position] = "#N/A" if "(NA)" in failure.detail else "#ERROR"
    columns = [
        exact.cast(pl.String).zip_with((numbers(shown) != exact).fill_null(False), shown)
        for shown, exact in zip(text, floats.to_polars(), strict=True)
    ]
    if any(column.str.contains(NEAR_EPOCH).any() for column in columns):
        # Only the reason why a cell is no float tells a duration, [h]:mm, from a time of day.
        reasons = floats.to_arrow_with_errors()[1].errors
        durations = [reason.offset_position for reason in reasons if "TimeDelta" in reason.detail]
        for i, span in enumerate(load("duration").to_polars()):
            rows = [row for row, column in durations if column == i]
            columns[i] = _with_times(columns[i], span, rows)
    return pl.DataFrame({str(i): c.str.strip_chars().fill_null("") for i, c in enumerate(columns)})


def _with_times(cells: pl.Series, span: pl.Series, durations: list[int]) -> pl.Series:
    """Times of day as h:mm:ss, with the hours of any whole days; durations as hours."""
    seconds = (span.dt.total_milliseconds() / 1000).round().cast(pl.Int64)
    minutes, rest = (
        part.cast(pl.String).str.zfill(2) for part in (seconds // 60 % 60, seconds % 60)
    )
    clock = (seconds // 3600).cast(pl.String) + ":" + minutes + ":" + rest
    is_time = cells.str.contains(NEAR_EPOCH) & (span.dt.total_days() < 366)
    cells = clock.zip_with(is_time.fill_null(False), cells)
    is_duration = pl.int_range(len(cells), eager=True).is_in(durations)
    return as_text(seconds / 3600).zip_with(is_duration, cells)
