"""Delimited text. Polars splits a regular file, and Python's `csv` module any other."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import FileError, LimitError
from synpmx_frames.io import layout as layouts
from synpmx_frames.io.decoding import decoded
from synpmx_frames.io.draft import Draft, TextForm
from synpmx_frames.io.layout import HEAD_ROWS, Layout
from synpmx_frames.io.settings import Settings
from synpmx_frames.io.values import EXACT_INTEGERS
from synpmx_frames.table import ragged
from synpmx_frames.table.recognise import STANDARD_NAMES, bare_name

MAX_BYTES = 4 << 30
MIXED = ", "  # as NM-TRAN splits a row: at each comma or tab, and at runs of blanks
# In order of preference, since the later ones also turn up inside cells. A space is any run of
# spaces and tabs.
SEPARATORS = ("\t", ";", "|", ",", " ", MIXED)
HEAD_BYTES = 1 << 20
NEXT_LINE = re.compile(rb"\n([^\r\n]{1,65536})\r?\n")
IDS = " ".join(STANDARD_NAMES["id"]).split()
PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*)?(e[-+]\d+)?")
GAPS = [".", "", "NA"]


def read_delimited(
    file: Path, settings: Settings, whole: bool, as_text: bool
) -> tuple[Draft, Layout]:
    """If `whole`, rows that are commented out are kept. Unless `as_text`, numbers may be parsed."""
    source, data, encoding = _as_utf8(file, settings.encoding)
    start = io.TextIOWrapper(io.BytesIO(data[:HEAD_BYTES].tobytes()), "utf-8", "ignore")
    head = list(islice(start, HEAD_ROWS))
    if "\0" in "".join(head[:1]):
        raise FileError(
            "The file is not text. If it is UTF-16 or UTF-32, pass encoding=, such as 'utf-16-le'."
        )
    separator = settings.separator or _separator("".join(head), settings)
    records = list(_records("".join(head), separator, settings))
    rows, lines = [[cell.strip() for cell in row] for row, _ in records], [n for _, n in records]
    layout = layouts.find_layout(rows, settings)

    table = None
    if _is_regular(head, rows, separator, layout, settings) and ord("\n") in data[:HEAD_BYTES]:
        # With decimal commas, 1.250 is not the number that it seems.
        has_commas = separator != "," and re.search(r"\d,\d", "".join(head))
        as_text = bool(as_text or has_commas or settings.decimal == ",")
        sample = [] if as_text else rows[layout.first :] + _scattered_rows(data, separator)
        table = _split_regular(source, separator, lines[layout.first], layout, sample, settings)
    if table is not None and not _has_short_rows(table, data, separator, rows[: layout.first]):
        draft = Draft.of(table, "line", lines[layout.first])
        titles = [
            i for i in range(layout.header if layout.written else layout.first) if any(rows[i])
        ]
        draft.note_left_out(pl.Series("line", [lines[i] for i in titles]), "title row")
        draft.is_nonmem_output = any(rows[i][0].startswith("TABLE NO.") for i in titles)
        if whole:
            draft.table = draft.table.fill_null("")
            draft.keep_ignored_rows()
        layouts.leave_out_non_data(draft, layout, settings)
    else:
        draft = _split_any(data.tobytes().decode(), separator, len(layout.names), settings)
        if whole:
            draft.keep_ignored_rows()
        can_pad = separator not in (" ", MIXED) or settings.names is not None
        layouts.apply_layout(draft, layout, settings, can_pad=can_pad)
    header = _header(rows, head[lines[layout.header] - 1], separator, layout)
    draft.form = TextForm(separator[0], encoding, header)
    return draft, layout


def read_plain(file: Path, settings: Settings) -> Draft:
    """A header and then only rows, all as text. Unlike an event table, it need hold no number."""
    source, data, encoding = _as_utf8(file, settings.encoding)
    line = data[:HEAD_BYTES].tobytes().decode("utf-8-sig", "ignore").splitlines()[0]
    separator = settings.separator or max(",\t;", key=line.count)
    names = next(csv.reader([line], delimiter=separator))
    if repeated := [name for name in dict.fromkeys(names) if names.count(name) > 1]:
        raise FileError(f"Two columns are called {repeated[0]!r}. Rename one.")
    try:
        table = pl.read_csv(source, separator=separator, infer_schema=False, glob=False)
    except pl.exceptions.PolarsError as error:
        raise FileError(f"It is not a plain table: {str(error).splitlines()[0]}.") from error
    draft = Draft.of(table.filter(pl.any_horizontal(pl.all().is_not_null())), "line", 2)
    draft.written, draft.positions = draft.table, [*table.columns]
    cells = line.split(separator)
    draft.form = TextForm(
        separator, encoding, tuple(cells) if len(cells) == len(names) else (line,)
    )
    return draft


def _as_utf8(file: Path, encoding: str | None) -> tuple[Path | bytes, np.ndarray, str]:
    """What to hand to Polars, its bytes, and the file's own encoding."""
    if not file.stat().st_size:
        raise FileError("The file is empty: it has no rows.")
    if file.suffix.lower() == ".gz":
        try:
            with gzip.open(file) as stream:
                raw = b"".join(islice(iter(lambda: stream.read(1 << 20), b""), MAX_BYTES >> 20))
                if stream.read(1):
                    raise LimitError(f"{file.name} unpacks to over {MAX_BYTES >> 30} GiB.")
        except (EOFError, zlib.error) as error:
            raise FileError("The compressed file is damaged or cut short.") from error
    else:
        # Mapped, so that an ASCII file goes to Polars without first being copied into memory.
        data = np.memmap(file, np.uint8, "r")
        if not encoding and data.max() < 128:
            return file, data, "utf-8"
        raw = data.tobytes()
    text, encoding = decoded(raw, encoding)
    raw = text.encode(errors="replace")
    return raw, np.frombuffer(raw, np.uint8), encoding


def _records(text: str, separator: str, settings: Settings) -> Iterator[tuple[list[str], int]]:
    """Each row's cells, and the line on which it starts."""
    text = text.removesuffix("\x1a")  # DOS ends a file with Ctrl-Z
    lines: Any = io.StringIO(text.replace("\t", " ") if separator == " " else text, newline=None)
    if separator in (" ", MIXED):
        lines = (line.strip(" \n") for line in lines)
    if separator == MIXED:
        lines = (re.sub(r" *[,\t] *| +", ",", line) for line in lines)
    quoting: Any = csv.QUOTE_NONE if settings.comment == '"' else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator[0], skipinitialspace=True, quoting=quoting)
    line = 1
    try:
        for row in reader:
            yield row, line
            line = reader.line_num + 1
    except csv.Error as error:
        raise _open_quote(line) from error


def _open_quote(line: int) -> FileError:
    return FileError(f"A quote opens on line {line} and is not closed. Close or remove it.")


def _separator(head: str, settings: Settings) -> str:
    """The one that gives most data rows of one width, and a header to match."""

    def fit(separator: str) -> float:
        rows = [row for row, _ in _records(head, separator, settings)]
        data = layouts.first_data_rows(rows)
        width, count = layouts.usual_width(data.values())
        return count + 0.5 * any(len(row) == width for row in rows[: min(data, default=0)])

    if settings.control and settings.names and re.search(r"(?m)^[ \d.,+-]*\d *,", head):
        # Rows may then be of any width, so one item with a blank between numbers settles it.
        items = rf"(?m)^ *(?=[\d.,])([^,\n]*,){{0,{len(settings.names) - 1}}}"
        if re.search(items + r" *[\d.:/]+( +[-+]?[\d.][\d.:/eE+-]*)+ *(,|$)", head):
            return MIXED
    present = [mark for mark in SEPARATORS if all(sign in head for sign in mark)]
    present += [" "] * ("\t" in head and " " not in head)
    return max(present, key=fit) if present[1:] else next(iter(present), " ")


def _header(rows: list[list[str]], line: str, separator: str, layout: Layout) -> tuple[str, ...]:
    """The header as written. A line that may be a title or a comment must not be copied."""
    cells = rows[layout.header]
    known = max(layouts.headings(cells), len({*map(str.upper, cells)} & {*layout.names}))
    # Between blanks, any sentence has the cells of a header.
    names_columns = 2 * known >= len(cells) if separator == " " else known >= 2 or all(cells)
    names_columns &= len(cells) >= sum(map(bool, rows[layout.first]))
    is_used = layout.names[-len(layout.written) :] == layout.written
    spare = len(layout.names) - len(layout.written)
    if not layout.written or not (is_used or (names_columns and spare >= 0)):
        return ()
    is_quoted = line.startswith('"') and not cells[0].startswith('"')
    return tuple(
        '"{}"'.format(cell.replace('"', '""')) if is_quoted or separator[0] in cell else cell
        for cell in cells
    )


def _split_any(text: str, separator: str, width: int, settings: Settings) -> Draft:
    """All cells as text, with null where a row ends early."""
    flat, counts, lines = [], [], []
    for row, line in _records(text, separator, settings):
        flat += row
        counts.append(len(row))
        lines.append(line)
    cells, lengths = pl.Series(flat, dtype=pl.String), np.array(counts)
    # An open quote swallows the rows after it, separators and all.
    if '"' in text and (swallowed := cells.str.contains("\n", literal=True)).any():
        swallowed &= cells.str.count_matches(separator[0], literal=True) >= width - 1
        if swallowed.any():
            raise _open_quote(lines[ragged.spread(lengths)[0][swallowed.arg_true()[0]]])
    rows = pl.DataFrame({"start": np.cumsum(lengths) - lengths, "length": lengths})
    places = (pl.when(pl.col("length") > i).then(pl.col("start") + i) for i in range(lengths.max()))
    columns = {str(i): pl.lit(cells).gather(at).str.strip_chars() for i, at in enumerate(places)}
    draft = Draft(rows.select(**columns), pl.Series("line", lines))
    draft.is_nonmem_input = bool(settings.control)
    return draft


def _is_regular(
    head: list[str], rows: list[list[str]], separator: str, layout: Layout, settings: Settings
) -> bool:
    """Whether the file is long, and starts with rows of one width that Polars splits alike."""
    return (
        len(rows) > HEAD_ROWS / 2
        and separator not in (" ", MIXED)
        and separator.isascii()
        and settings.comment != '"'
        and (layout.first == layout.header + 1 or not layout.written)
        and all(len(row) == len(layout.names) for row in rows[layout.first : -1])
        and not any(f'{separator} "' in line for line in head)
    )


def _split_regular(
    source: Path | bytes,
    separator: str,
    first_line: int,
    layout: Layout,
    sample: list[list[str]],
    settings: Settings,
) -> pl.DataFrame | None:
    """The rows in the types that a sample shows, else as text, or None if they are ragged."""
    width = len(layout.names)
    shown = list(map(_dtype, zip(*(row for row in sample if len(row) == width), strict=True)))
    # IDs are parsed as text first, so that a late 007 does not become 7.
    declared = (settings.declared.get("id"), settings.declared.get("person"))
    ids = [i for i, name in enumerate(layout.names) if name in declared or bare_name(name) in IDS]
    exact = [pl.String if i in ids else dtype for i, dtype in enumerate(shown)]
    wider = [pl.Float64 if dtype == pl.Int64 else dtype for dtype in exact]
    gaps = GAPS[:2] if layout.na_is_label or settings.by_subject else GAPS
    for dtypes in (*([exact, wider] if shown else []), None):
        try:
            table = pl.read_csv(
                source,
                glob=False,
                has_header=False,
                separator=separator,
                skip_lines=first_line - 1,
                schema={str(i): dtype for i, dtype in enumerate(dtypes or [pl.String] * width)},
                null_values=gaps if dtypes else None,
            )
        except pl.exceptions.PolarsError:
            continue
        if not dtypes:
            return table.select(pl.all().str.strip_chars())
        if any(column.any() for column in table.select(pl.col(pl.Float64).max() >= EXACT_INTEGERS)):
            continue
        for column in (table[:, i] for i in ids if shown[i] == pl.Int64):
            if not column.str.starts_with("0").any():
                with suppress(pl.exceptions.InvalidOperationError):
                    table = table.with_columns(column.cast(pl.Int64))
        return table
    return None


def _has_short_rows(
    table: pl.DataFrame, data: np.ndarray, separator: str, above: list[list[str]]
) -> bool:
    """Polars pads a short row without a word, so count the separators."""
    if not table[:, -1].has_nulls():
        return False
    found = np.count_nonzero(data == ord(separator)) - sum(max(len(row) - 1, 0) for row in above)
    return int(found) < (table.width - 1) * table.height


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
