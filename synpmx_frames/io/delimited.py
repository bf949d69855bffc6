"""Delimited text. A regular file takes one typed pass; any other is laid out cell by cell."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import FileError, OptionError
from synpmx_frames.io import layout as layouts
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.layout import HEAD_ROWS, Layout
from synpmx_frames.io.values import EXACT_INTEGERS
from synpmx_frames.table import ragged
from synpmx_frames.table.recognise import STANDARD_NAMES, bare_name

# In order of preference, since the later ones also turn up inside cells. A space is any run of
# spaces and tabs.
SEPARATORS = ("\t", ";", "|", ",", " ")
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
HEAD_BYTES = 1 << 20
NEXT_LINE = re.compile(rb"\n([^\r\n]{1,65536})\r?\n")
IDS = " ".join(STANDARD_NAMES["id"]).split()
PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*)?(e[-+]?\d+)?")
GAPS = [".", "", "NA"]


def as_utf8(raw: bytes, encoding: str | None = None) -> bytes:
    from charset_normalizer import from_bytes

    match = from_bytes(raw, threshold=1e6, cp_isolation=[encoding] if encoding else ENCODINGS)
    if (best := match.best()) is None:
        raise FileError(
            f"The file is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Name its "
            "encoding with encoding=, or give it the extension of its format, such as .xlsx."
        )
    return str(best).removeprefix("\ufeff").encode()


def read_delimited(
    file: Path,
    encoding: str | None,
    names: Sequence[str] | None,
    separator: str | None,
    comment: str | None,
    id_columns: Sequence[str],
    decimal: str | None,
) -> tuple[Draft, Layout]:
    if separator is not None and len(separator) != 1:
        raise OptionError(f"separator must be one character, not {separator!r}.")
    if not file.stat().st_size:
        raise FileError("The file is empty: it has no rows.")
    # Mapped, so that a plain file goes to Polars without first being copied into memory.
    data: np.ndarray = np.memmap(file, np.uint8, "r")
    source: Path | bytes = file
    if encoding or data.max() > 127:
        source = as_utf8(data.tobytes(), encoding)
        data = np.frombuffer(source, np.uint8)
    start = io.TextIOWrapper(io.BytesIO(data[:HEAD_BYTES].tobytes()), "utf-8", "ignore")
    head = "".join(islice(start, HEAD_ROWS))
    if "\0" in head.partition("\n")[0]:
        raise FileError("The file is not text. If it is UTF-16, pass encoding='utf-16-le'.")
    if separator is None:
        present = [mark for mark in SEPARATORS if mark in head or mark == " "]
        separator = max(present, key=lambda mark: _fit(_rows(head, mark)[0]))
    rows, lines = _rows(head, separator)
    rows = [[cell.strip() for cell in row] for row in rows]
    layout = layouts.find_layout(rows, names)
    # With decimal commas, 1.250 is not the number that it seems.
    has_commas = decimal == "," or (separator != "," and re.search(r"\d,\d", head))
    is_plain = len(rows) > HEAD_ROWS / 2 and not has_commas
    if is_plain and (draft := _typed(source, data, separator, layout, rows, lines, id_columns)):
        layouts.leave_out_non_data(draft, layout, comment)
    else:
        draft = _grid(data.tobytes().decode(), separator, len(layout.names))
        layouts.apply_layout(draft, layout, comment, can_pad=separator != " " or names is not None)
    return draft, layout


def _rows(text: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """Each row's cells, and the line on which it starts."""
    text = text.removesuffix("\x1a")  # DOS ends a file with Ctrl-Z
    lines = io.StringIO(text.replace("\t", " ") if separator == " " else text, newline=None)
    reader = csv.reader(
        map(str.strip, lines) if separator == " " else lines,
        delimiter=separator,
        skipinitialspace=True,
    )
    rows, ends = [], [0]
    try:
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error as error:
        raise _open_quote(ends[-1] + 1) from error
    return rows, [end + 1 for end in ends[:-1]]


def _open_quote(line: int) -> FileError:
    return FileError(f"A quote opens on line {line} and is not closed. Close or remove it.")


def _fit(rows: list[list[str]]) -> float:
    """How well a separator suits: the data rows of one width, and a header to match."""
    data = layouts.first_data_rows(rows)
    width, count = layouts.usual_width(data.values())
    return count + 0.5 * any(len(row) == width for row in rows[: min(data, default=0)])


def _split_plain(text: str, separator: str) -> tuple[pl.Series, np.ndarray, Sequence[int]]:
    """All cells in one series, with each row's length and line, for text without quotes."""
    import pyarrow
    from pyarrow import compute

    text = text.removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    lines = compute.split_pattern(pyarrow.array([text], pyarrow.large_string()), "\n").flatten()
    if separator == " ":
        rows = compute.ascii_split_whitespace(compute.ascii_trim_whitespace(lines))
    else:
        rows = compute.split_pattern(lines, separator)
    lengths = rows.value_lengths().to_numpy().astype(int)
    return pl.Series(rows.flatten()), lengths, range(1, len(rows) + 1)


def _split_quoted(
    text: str, separator: str, width: int
) -> tuple[pl.Series, np.ndarray, Sequence[int]]:
    rows, lines = _rows(text, separator)
    lengths = np.fromiter(map(len, rows), int, len(rows))
    cells = pl.Series(list(chain.from_iterable(rows)), dtype=pl.String)
    # An open quote swallows the rows after it, separators and all.
    swallowed = cells.str.contains("\n", literal=True)
    if swallowed.any():
        swallowed &= cells.str.count_matches(separator, literal=True) >= width - 1
    if swallowed.any():
        raise _open_quote(lines[ragged.spread(lengths)[0][swallowed.arg_true()[0]]])
    return cells, lengths, lines


def _grid(text: str, separator: str, width: int) -> Draft:
    cells, lengths, lines = (
        _split_quoted(text, separator, width) if '"' in text else _split_plain(text, separator)
    )
    rows = pl.DataFrame({"start": np.cumsum(lengths) - lengths, "length": lengths})
    places = (pl.when(pl.col("length") > i).then(pl.col("start") + i) for i in range(lengths.max()))
    columns = {str(i): pl.lit(cells).gather(at).str.strip_chars() for i, at in enumerate(places)}
    return Draft(rows.select(**columns), pl.Series("line", lines))


def _typed(
    source: Path | bytes,
    data: np.ndarray,
    separator: str,
    layout: Layout,
    rows: list[list[str]],
    lines: list[int],
    id_columns: Sequence[str],
) -> Draft | None:
    """The whole file in the types that a sample of rows shows, or None if it departs from them."""
    width, body = len(layout.names), rows[layout.first :]
    is_regular = all(len(row) == width for row in body[:-1]) and layout.first == layout.header + 1
    if separator == " " or not is_regular or ord("\n") not in data[:HEAD_BYTES]:
        return None
    sample = [row for row in body + _scattered_rows(data, separator) if len(row) == width]
    if not sample:
        return None
    shown = list(map(_dtype, zip(*sample, strict=True)))
    # IDs are parsed as text first, so that a late 007 does not become 7.
    ids = [i for i, name in enumerate(layout.names) if name in id_columns or bare_name(name) in IDS]
    dtypes = [pl.String if i in ids else dtype for i, dtype in enumerate(shown)]
    parse = partial(
        pl.read_csv,
        source,
        glob=False,
        has_header=False,
        separator=separator,
        skip_lines=lines[layout.first] - 1,
        null_values=GAPS[:2] if layout.na_is_label else GAPS,
    )
    for attempt in (dtypes, [pl.Float64 if dtype == pl.Int64 else dtype for dtype in dtypes]):
        with suppress(pl.exceptions.PolarsError):
            table = parse(schema={str(i): dtype for i, dtype in enumerate(attempt)})
            break
    else:
        return None
    if any(column.any() for column in table.select(pl.col(pl.Float64).max() >= EXACT_INTEGERS)):
        return None
    if table[:, -1].has_nulls():  # Polars pads a short row without a word
        found = np.count_nonzero(data == ord(separator))
        before = sum(max(len(row) - 1, 0) for row in rows[: layout.first])
        if found - before < (width - 1) * table.height:
            return None
    for column in (table[:, i] for i in ids if shown[i] == pl.Int64):
        if not column.str.starts_with("0").any():
            with suppress(pl.exceptions.InvalidOperationError):
                table = table.with_columns(column.cast(pl.Int64))
    draft = Draft.of(table, "line", lines[layout.first])
    titles = [i for i in range(layout.header) if any(rows[i])]
    draft.note_left_out(pl.Series("line", [lines[i] for i in titles]), "title row")
    draft.is_nonmem_output = any(rows[i][0].startswith("TABLE NO.") for i in titles)
    return draft


def _scattered_rows(data: np.ndarray, separator: str) -> list[list[str]]:
    """A line from each two-hundredth of the file after its first tenth."""
    starts = np.linspace(len(data) / 10, len(data), 180, endpoint=False, dtype=int)
    found = (NEXT_LINE.search(data.data, start) for start in starts)
    return [next(csv.reader([match[1].decode()], delimiter=separator)) for match in found if match]


def _dtype(cells: Sequence[str]) -> Any:
    filled = {cell.strip() for cell in set(cells)} - set(GAPS)
    if not filled or not all(map(PLAIN_NUMBER.fullmatch, filled)):
        return pl.String
    return pl.Int64 if all(cell.lstrip("-").isdigit() for cell in filled) else pl.Float64
