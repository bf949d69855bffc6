"""Find the table in a grid of cells: its header, its rows, and what is only around them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import polars as pl

from synpmx_frames.errors import FileError, listing
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.settings import Settings
from synpmx_frames.table.recognise import STANDARD_NAMES, bare_name

HEAD_ROWS = 500
SAMPLE_ROWS = 60
NUMBER = r"^[-+−]?[.,]?\d[\d.,:]*([eEdD][-+]?\d+)?$"  # noqa: RUF001
FIGURES = rf"{NUMBER}|^\d+[-/]\d+[-/]\d[\d:T ]*$"  # a number or a date
ROLE_HEADINGS = {name for tiers in STANDARD_NAMES.values() for name in " ".join(tiers).split()}
TOTALS = r"(?i)^(grand )?(totals?|sum|mean|average|median|count|min|max|sd):?$"
# The writer's apostrophe, which keeps a spreadsheet from running text as a formula.
NEEDS_GUARD = r"'*[-=+@#\t\r]"
COMMENT = "(comment)"  # what marks a row whose first cell starts with a comment character
Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Layout:
    names: list[str]  # "" where a column has none
    header: int  # its position among the rows, or -1
    written: list[str]  # the file's own header, which it may repeat
    first: int  # position of the first data row
    na_is_label: bool  # the file marks gaps in another way, so NA may be a region or initials


def is_data(row: Sequence[str]) -> bool:
    numeric = sum(cell == "." or _is_number(cell) for cell in map(str.strip, row))
    return numeric >= 2 and numeric > headings(row) and list(row[:2]) != ["TABLE", "NO."]


def first_data_rows(rows: Rows) -> dict[int, Sequence[str]]:
    return dict(islice(((i, row) for i, row in enumerate(rows) if is_data(row)), SAMPLE_ROWS))


def usual_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    widths = Counter(map(len, rows))
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def find_layout(rows: Rows, settings: Settings) -> Layout:
    """The layout that the first rows of a file show. Given names replace those of a header."""
    names = settings.names
    if not (sample := first_data_rows(rows)):
        raise FileError("The file has no rows of numbers, so it is not an event table.")
    width = usual_width(sample.values())[0]
    named = [i for i in range(max(sample)) if i not in sample and headings(rows[i]) >= 2]
    data = [
        i
        for i, row in sample.items()
        if named or len(row) == width or (names and _is_number(row[0]))
    ]
    first = next((i for i in data if not named or i > named[0]), data[0])
    if above := [i for i in named if i < first]:
        header = max(above, key=lambda i: (len(_cells(rows[i])) == width, headings(rows[i]), i))
    else:
        header = max(range(first), key=lambda i: (_words(rows[i]), i), default=-1)
        header = header if header >= 0 and _words(rows[header]) > width / 2 else -1
    body = [row for i, row in sample.items() if i >= first]
    written = _cells(rows[header]) if header >= 0 else []
    if names is not None:
        if len(names) > max(map(len, body)) and not settings.control:  # NM-TRAN pads the rows
            raise FileError(f"{len(names)} names were given, but the file has {width} columns.")
        further = (written + [""] * (width - len(written)))[len(names) :]
        given = [*names, *(f"{name}_" if name in names else name for name in further)]
    elif header >= 0:
        given = written
        if len(given) == width - 1 and _numbers_its_rows(body):  # as R's write.table does
            given = ["", *given]
        elif all(len(row) == width and row[0] for row in body):
            given = given + [""] * (width - len(given))
    else:
        raise FileError(
            f"The file has {width} columns and no header. Name them with names=['ID', 'TIME', "
            "...], or give the control stream whose $INPUT does, with control='run1.mod'."
        )
    return Layout(given, header, written, first, _na_is_label(body))


def apply_layout(draft: Draft, layout: Layout, settings: Settings, *, can_pad: bool) -> None:
    """Turn a whole grid into a table. In the grid, null is a cell that its row does not reach."""
    position = pl.int_range(draft.table.height, eager=True)
    is_filled = draft.table.select(pl.any_horizontal(pl.all() != "").fill_null(False)).to_series()
    is_title = is_filled & (position < (layout.header if layout.header >= 0 else layout.first))
    draft.is_nonmem_output = bool(_is_table_title(draft.table.head(layout.first)).any())
    is_body = (position > layout.header) & (position <= is_filled.arg_true()[-1])
    is_body &= (position >= layout.first) | is_filled
    draft.keep(is_title | is_body)
    draft.leave_out(is_title.filter(is_title | is_body), "title row")
    leave_out_non_data(draft, layout, settings)

    width, grid = len(layout.names), draft.table
    extra = grid.select(pl.any_horizontal(False, pl.nth(range(width, grid.width)) != ""))
    if (is_long := extra.to_series().fill_null(False)).any() and not draft.is_nonmem_input:
        raise FileError(
            f"There are more cells than the {width} column names on {draft.where(is_long)}. Put "
            "quotes round any cell that holds the separator, or name the columns with names=."
        )
    last = max(i for i, name in enumerate(layout.names) if name or i == 0)
    is_short = grid[:, last].is_null() if last < grid.width else draft.places > 0
    if is_short.any():
        problem = f"There are fewer cells than the {width} column names on {draft.where(is_short)}"
        if not can_pad:
            raise FileError(
                f"{problem}. Between spaces, write '.' for each missing value. If only the last "
                "values of a row are left off, say so by passing names= or control=."
            )
        draft.notes.append(f"{problem}; the last are taken as missing.")
    absent = [pl.lit(None, pl.String).alias(str(i)) for i in range(grid.width, width)]
    draft.table = grid[:, :width].with_columns(absent)


def leave_out_non_data(draft: Draft, layout: Layout, settings: Settings) -> None:
    """Comments, empty rows, repeated headers, units, notes and totals."""
    draft.ignore(_is_comment(draft, layout, settings), "comment row", COMMENT)
    if draft.ignored_by is not None:  # of the comments, only rows that were commented out can stay
        filled = draft.table.select(pl.sum_horizontal(pl.all().is_not_null())).to_series()
        width = filled.filter(draft.is_used).mode().max()
        draft.leave_out(~draft.is_used & filled.ne_missing(width), "comment row")
    if draft.is_nonmem_output:
        draft.leave_out(_is_table_title(draft.table), "repeated title")
    rows = pl.int_range(draft.table.height, eager=True)
    for column in sorted(draft.table, key=lambda column: column.dtype == pl.String):
        cells = column if len(rows) == len(column) else column.gather(rows)
        is_number = cells.str.contains(FIGURES) if cells.dtype == pl.String else cells.is_not_null()
        if not len(rows := rows.filter(~is_number.fill_null(False))):
            break
    else:
        _leave_out_words(draft, rows, layout)
    draft.leave_out(_is_total(draft.table.to_series(), settings), "summary row")
    if not draft.is_used.any():
        raise FileError("Every row of the file is a comment or a title.")


def name_columns(draft: Draft, layout: Layout) -> None:
    named: dict[str, pl.Series] = {}
    for position, (name, column) in enumerate(zip(layout.names, draft.table, strict=True), 1):
        if not name and not (column.cast(pl.String) != "").any():
            draft.positions.append(None)
            continue
        if not name and layout.written and position > len(layout.written) and layout.names[0]:
            draft.notes.append(
                f"Column {position} lies past the header, and is 'column_{position}'."
            )
        name = re.sub(f"^'({NEEDS_GUARD})", r"\1", name) or f"column_{position}"
        if name not in named:
            named[name] = column
        elif column.equals(named[name]):
            draft.notes.append(f"Left out a second, identical column {name!r}.")
        elif bare_name(name) in ROLE_HEADINGS and not draft.is_nonmem_output:
            raise FileError(
                f"Two different columns are called {name!r}. Rename one, or name all with names=."
            )
        else:
            draft.notes.append(f"A second column {name!r} is now '{name}_{position}'.")
            named[name := f"{name}_{position}"] = column
        draft.positions.append(name)
    draft.table = pl.DataFrame(named)


def headings(row: Sequence[str]) -> int:
    return len({bare_name(cell) for cell in _cells(row)} & ROLE_HEADINGS)


def _is_number(cell: str) -> bool:
    return cell.isdecimal() or re.match(NUMBER, cell) is not None


def _words(row: Sequence[str]) -> int:
    if " ".join(row).startswith("TABLE NO."):
        return 0
    return sum(bool(cell) and not _is_number(cell) for cell in row)


def _cells(header: Sequence[str]) -> list[str]:
    """A header's names. NONMEM users hide it behind # or @, and may separate it by spaces."""
    names = header[0].split() if len(header) == 1 else list(header)
    names = [name.strip('"') for name in names]
    if names and names[0] in ("#", "@") and len(names) > 1 and bare_name(names[1]) == "ID":
        return names[1:]
    return [name.lstrip("#@ ") or name if i == 0 else name for i, name in enumerate(names)]


def _numbers_its_rows(body: Rows) -> bool:
    first = [row[0] for row in body]
    return all(map(str.isdigit, first)) and len(set(first)) == len(first) > 1


def _na_is_label(body: Rows) -> bool:
    numeric = {i for row in body for i, cell in enumerate(row) if _is_number(cell)}
    gaps = {cell for row in body for i, cell in enumerate(row) if i in numeric}
    return "NA" not in gaps and bool(gaps & {".", ""})


def _is_table_title(grid: pl.DataFrame) -> pl.Series:
    return grid.to_series().cast(pl.String).str.contains(r"^TABLE( NO\.|$)").fill_null(False)


def _is_total(first: pl.Series, settings: Settings) -> pl.Series:
    """Rows at the foot such as "Mean". A word that opens several rows is a subject's ID."""
    suspects = first if settings.by_subject else first.tail(1)
    if first.dtype != pl.String or not suspects.str.contains(TOTALS).any():
        return pl.zeros(len(first), pl.Boolean, eager=True)
    is_total = first.str.contains(TOTALS).fill_null(False) & first.is_unique()
    return is_total if settings.by_subject else is_total.cum_min(reverse=True)


def _is_comment(draft: Draft, layout: Layout, settings: Settings) -> pl.Series:
    first = draft.table.to_series()
    if first.dtype != pl.String:
        return pl.zeros(len(first), pl.Boolean, eager=True)
    levels = first.rle().struct.field("value").drop_nulls()
    if comment := settings.comment:
        marks = ["[A-Za-z#@]" if comment == "@" else re.escape(comment)]
    elif layout.names[0].upper() == "C":
        marks = ["[A-Za-z#;]"]
    elif layout.names[0].upper() == "CID":  # ID, named so that IGNORE=C skips the header
        marks = ["[C#;]"]
    else:
        marks = _usual_marks(levels, settings)
    pattern = f"^ *({'|'.join(marks)})"
    if not marks or not levels.str.contains(pattern).any():
        return pl.zeros(len(first), pl.Boolean, eager=True)
    return first.str.contains(pattern)


def _usual_marks(levels: pl.Series, settings: Settings) -> list[str]:
    """# and C start comments, unless the first column shows them to be part of its labels."""
    has_numbers = levels.str.contains(NUMBER).sum() > levels.str.contains("^[A-Za-z]").sum()
    has_hashes = levels.str.starts_with("#").sum() > len(levels) / 2
    is_unclear = levels.str.contains(r"^C\d+$") & has_numbers
    if settings.by_subject:  # which of the two it is would depend on everybody's labels
        is_unclear |= levels.str.contains(r"^C($|\s)") | (levels.str.starts_with("#") & has_hashes)
    if is_unclear.any():
        unclear = levels.filter(is_unclear).unique().sort()
        mark, other = ("#", ";") if unclear[0][0] == "#" else ("C", "#")
        raise FileError(
            f"The first column holds {listing(map(repr, unclear))}. Pass comment={mark!r} if "
            f"those rows are commented out, or comment={other!r} to keep them."
        )
    return ["[#;]"] * (not has_hashes) + [r"C($|\s)"] * has_numbers


def _leave_out_words(draft: Draft, rows: pl.Series, layout: Layout) -> None:
    """Of the `rows` without a number, those that cannot be a data row with slips in it."""
    words = draft.table[rows].select(pl.all().cast(pl.String).replace(["", "."], None))
    filled = words.select(pl.sum_horizontal(pl.all().is_not_null())).to_series()
    is_heading = pl.all().str.strip_chars("#@ ").is_in([*layout.written, *ROLE_HEADINGS])
    is_header = words.select(pl.sum_horizontal(is_heading) >= 2).to_series()
    rank = pl.int_range(len(rows), eager=True)
    is_outside = (rows == rank) | (draft.table.height - rows == len(rows) - rank)
    kinds = {
        "empty row": filled == 0,
        "repeated header": is_header,
        "text row": (filled == 1) | is_outside,
    }
    places = draft.places.gather(rows)
    for what, chosen in kinds.items():
        draft.leave_out(draft.places.is_in(places.filter(chosen).implode()), what)
