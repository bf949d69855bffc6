"""Turn the text of cells into numbers, gaps and labels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from synpmx_frames.errors import listing
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.layout import NEEDS_GUARD
from synpmx_frames.table.cells import MISSING_TOKENS, numbers
from synpmx_frames.table.roles import NUMERIC_ROLES

EXACT_INTEGERS = 2**53
NUMBER_GAPS = [*MISSING_TOKENS, "#N/A", "NULL", "null", "NAN", "<NA>"]
STAND_INS = (-99, -999)
OTHER_MARK = {".": ",", ",": "."}
PADDED = r"^0\d+$"
SIGNED_EXPONENT = r"^([-+]?(?:\d+\.?\d*|\.\d+))([-+]\d{1,2})$"  # Fortran: 2-1 is 0.2


def parse_columns(
    draft: Draft,
    held: Mapping[str, Sequence[str]],
    decimal: str | None,
    missing: Iterable[object],
    na_is_label: bool,
) -> str:
    """Parse every column of a text file, given the roles `held`. Returns the decimal mark."""
    gaps = [str(token) for token in missing]
    # Cells are parsed once per distinct value, and most columns repeat theirs in long runs.
    runs = {c.name: c.rle().struct.unnest() for c in draft.table if c.dtype == pl.String}
    written = {name: run["value"].drop_nulls().unique() for name, run in runs.items()}
    levels = {name: cells.str.strip_chars() for name, cells in written.items()}
    roles = {name: held.get(name, [""])[0] for name in draft.table.columns}
    amounts = [cells for name, cells in levels.items() if roles[name] not in ("id", "person")]
    has_floats = any(c.dtype.is_float() and not _is_whole(c) for c in draft.table) if amounts else 0
    mark = decimal or ("." if has_floats else _decimal_mark(amounts))
    for name, cells in levels.items():
        column, is_amount = draft.table[name], roles[name] in NUMERIC_ROLES
        if roles[name] in ("id", "person"):
            parsed = _identifiers(cells.set(cells.is_in(["", ".", *gaps]), None))
        else:
            own = _own_mark(draft, column, cells, is_amount, decimal, mark)
            parsed = _amounts(draft, column, cells.set(cells.is_in(gaps), None), is_amount, own)
        if parsed is None or parsed.dtype == pl.String:
            label_gaps = ["", ".", *gaps, *([] if na_is_label else ["NA"])]
            parsed = cells if parsed is None else parsed
            parsed = parsed.set(cells.is_in(label_gaps), None)
            parsed = parsed.str.replace(f"^'({NEEDS_GUARD})", "${1}").str.normalize("NFC")
            if roles[name] and not is_amount:
                _note_spellings(draft, name, parsed.drop_nulls().unique())
        if parsed.dtype != pl.String or not parsed.equals(written[name]):
            by_run = runs[name]["value"].replace_strict(written[name], parsed, default=None)
            run = np.repeat(np.arange(len(by_run), dtype=np.uint32), runs[name]["len"])
            draft.put(by_run.cast(parsed.dtype).gather(run).alias(name))
    return mark or "."


def tidy_numbers(draft: Draft, missing: Iterable[object]) -> None:
    """Make gaps of the `missing` numbers, and integers of whole ones."""
    gaps = numbers(pl.Series(list(map(str, missing)), dtype=pl.String)).drop_nulls()
    suspect, tidied = [], []
    for column in draft.table.select(pl.selectors.numeric()):
        if len(gaps):
            column = column.set(column.cast(pl.Float64).is_in(gaps.implode()), None)
        if column.dtype.is_float():
            column = column.fill_nan(None) if column.is_nan().any() else column
            column = column.cast(pl.Int64) if column.count() and _is_whole(column) else column
        if column.min() in STAND_INS:
            suspect.append(f"{column.name!r} holds {column.min():g}")  # type: ignore[str-bytes-safe]
        tidied.append(column)
    draft.put(*tidied)
    if suspect:
        draft.notes.append(
            f"Column {listing(suspect)}, kept as a number. If it means missing, pass "
            "missing=[-99, -999]."
        )


def to_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Numbers as people type them: with either decimal mark, grouped thousands or Fortran's D."""
    cells = cells.str.normalize("NFKC").str.replace("\u2212", "-").str.strip_chars()
    groups = f"[{OTHER_MARK[mark]} ']"
    is_grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({groups}\d{{3}})+([{mark}]\d*)?$")
    cells = cells.str.replace_all(groups, "").zip_with(is_grouped.fill_null(False), cells)
    cells = cells.str.replace(mark, ".", literal=True)
    return numbers(cells.str.replace(r"([\d.])[dD]([-+]?\d+)$", "${1}e${2}"))


def _note_spellings(draft: Draft, name: str, labels: pl.Series) -> None:
    """Male beside male is probably one level, but only the file's owner can say."""
    folded = labels.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if len(alike := labels.filter(folded.str.replace_all(r"\s+", " ").is_duplicated())):
        draft.notes.append(
            f"Column {name!r} has labels that differ only in how they are typed, and are kept "
            f"apart: {listing(map(repr, alike.sort()))}."
        )


def _is_whole(column: pl.Series) -> bool:
    def whole(part: pl.Series) -> bool:
        values = part.drop_nulls().to_numpy()
        return bool((values == np.trunc(values)).all() and (abs(values) < EXACT_INTEGERS).all())

    return whole(column.head(1000)) and whole(column)


def _votes(cells: pl.Series, mark: str) -> int:
    """How many cells can only be read with this decimal mark."""
    number = rf"^[<>]?\s*[-+\u2212]?(\d*|\d{{1,3}}([{OTHER_MARK[mark]}\s]\d{{3}})+)[{mark}]\d+"
    is_number = cells.str.contains(number + r"([eEdD][-+]?\d+)?$")
    return int((is_number & ~_could_be_thousands(cells, mark)).sum())


def _could_be_thousands(cells: pl.Series, mark: str) -> pl.Series:
    return cells.str.contains(rf"^[<>]?\s*[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")


def _decimal_mark(columns: Sequence[pl.Series]) -> str | None:
    points, commas = (sum(_votes(cells, mark) for cells in columns) for mark in ".,")
    return "," if commas > points else "." if points else None


def _own_mark(
    draft: Draft,
    column: pl.Series,
    cells: pl.Series,
    is_amount: bool,
    decimal: str | None,
    mark: str | None,
) -> str:
    """The column's decimal mark: the caller's, else what its own cells show, else the file's."""
    if decimal:
        return decimal
    own = _decimal_mark([cells])
    if own == "." or (own and is_amount):
        return own
    if not mark and _could_be_thousands(cells, ",").any():
        draft.refuse(
            column,
            _could_be_thousands(column, ","),
            "has a comma that may mark decimals or thousands",
            "Pass decimal=',' if it marks decimals, or decimal='.' if it marks thousands.",
        )
    return mark or "."


def _identifiers(cells: pl.Series) -> pl.Series | None:
    """IDs as numbers, unless that would change how one is written or make two the same."""
    values = numbers(cells)
    if values.null_count() > cells.null_count() or cells.str.contains(PADDED).any():
        return None
    if (exact := cells.cast(pl.Int64, strict=False)).null_count() == cells.null_count():
        return exact
    is_distinct = values.n_unique() == cells.n_unique() and not cells.str.contains(r"\d{16}").any()
    return values if _is_whole(values) or is_distinct else None


def _amounts(
    draft: Draft, column: pl.Series, cells: pl.Series, is_amount: bool, mark: str
) -> pl.Series | None:
    """The cells as numbers; None if they are labels; as tidied text if a role's cells are mixed."""
    is_gap = cells.is_in(NUMBER_GAPS).fill_null(True)
    values = to_numbers(cells, mark)
    if is_amount and (is_short := cells.str.contains(SIGNED_EXPONENT).fill_null(False)).any():
        values = numbers(cells.str.replace(SIGNED_EXPONENT, "${1}e${2}")).zip_with(is_short, values)
        where = draft.where(column.str.contains(SIGNED_EXPONENT))
        draft.notes.append(
            f"Column {column.name!r} has {cells.filter(is_short)[0]!r}, read as NONMEM reads it, "
            f"as {values.filter(is_short)[0]:g} ({where})."
        )
    is_text = values.is_null() & ~is_gap
    if not is_text.any():
        is_label = cells.str.contains(rf"{PADDED}|^\d{{16,}}$").any() or not values.count()
        return None if is_label and not is_amount else values
    if is_amount:
        return cells.zip_with(is_text, values.cast(pl.String))
    strays = column.is_in(cells.filter(is_text).implode())
    if values.count() > 2 * is_text.sum() and strays.sum() < column.count() / 5:
        draft.notes.append(
            f"Column {column.name!r} is kept as text, because among its numbers it has "
            f"{listing(map(repr, cells.filter(is_text).sort()))} ({draft.where(strays)})."
        )
    return None
