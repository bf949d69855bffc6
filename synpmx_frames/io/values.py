"""Turn the text of cells into numbers, gaps and labels."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from synpmx_frames.errors import listing
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.layout import NEEDS_GUARD
from synpmx_frames.io.settings import Settings
from synpmx_frames.table.cells import MISSING_TOKENS, numbers
from synpmx_frames.table.roles import NUMERIC_ROLES

EXACT_INTEGERS = 2**53
NUMBER_GAPS = [*MISSING_TOKENS, "#N/A", "NULL", "null", "NAN", "<NA>", "-"]
GAP_WORDS = [mark for mark in NUMBER_GAPS if mark not in ("", ".")]
STAND_INS = (-99, -999)
OTHER_MARK = {".": ",", ",": "."}
PADDED = r"^0\d+$"
# Codes that a parser would take for numbers. Programs give an exponent a sign or a decimal point.
CODE = rf"{PADDED}|^\d{{16,}}$|^\d+[eEdD]\d+$"
MILITARY_TIME = r"^0\d[0-5]\d$"
SIGNED_EXPONENT = r"^([-+]?(?:\d+\.?\d*|\.\d+))([-+]\d{1,3})$"  # Fortran: 2-1 is 0.2


def parse_columns(
    draft: Draft, held: Mapping[str, Sequence[str]], settings: Settings, na_is_label: bool
) -> None:
    """Parse every column of a text file, given the roles `held`."""
    # Cells are parsed once per distinct value, and most columns repeat theirs in long runs.
    runs = {c.name: c.rle().struct.unnest() for c in draft.table if c.dtype == pl.String}
    written = {name: run["value"].drop_nulls().unique() for name, run in runs.items()}
    levels = {name: cells.str.strip_chars() for name, cells in written.items()}
    roles = {name: held.get(name, [""])[0] for name in draft.table.columns}
    amounts = [cells for name, cells in levels.items() if roles[name] not in ("id", "person")]
    has_floats = any(c.dtype.is_float() and not is_whole(c) for c in draft.table) if amounts else 0
    mark = settings.decimal or ("." if has_floats else _decimal_mark(amounts))
    has_words = settings.by_subject and any(c.is_in(GAP_WORDS).any() for c in levels.values())
    has_labels = _words_are_labels(draft.table, roles) if has_words else None
    label_gaps = ["", ".", *([] if na_is_label or settings.by_subject else ["NA"])]
    for name, cells in levels.items():
        column, role = draft.table[name], roles[name]
        cells = cells.set(cells.is_in(["", ".", *settings.missing]), None)
        if role in ("id", "person"):
            parsed = _identifiers(cells)
        elif role == "time" and cells.str.contains(MILITARY_TIME).any():
            parsed = cells  # as a number, 0830 would pass for elapsed time
        else:
            own = settings.decimal or _own_mark(draft, column, cells, role in NUMERIC_ROLES, mark)
            is_text = has_labels is not None and (column.is_in(GAP_WORDS) & has_labels).any()
            parsed = _amounts(draft, column, cells, role in NUMERIC_ROLES, own, settings, is_text)
        if parsed.dtype == pl.String:
            parsed = parsed.set(cells.is_in(label_gaps).fill_null(True), None)
            parsed = parsed.str.replace(f"^'({NEEDS_GUARD})", "${1}").str.normalize("NFC")
            if role and role not in NUMERIC_ROLES:
                _note_spellings(draft, name, parsed.drop_nulls().unique())
        if parsed.dtype != pl.String or not parsed.equals(written[name]):
            by_run = runs[name]["value"].replace_strict(written[name], parsed, default=None)
            run = np.repeat(np.arange(len(by_run), dtype=np.uint32), runs[name]["len"])
            column = by_run.cast(parsed.dtype).gather(run).alias(name)
        if has_labels is not None and column.dtype == pl.String and role not in ("id", "person"):
            is_gap = column.is_in(GAP_WORDS) & (~has_labels | (role in NUMERIC_ROLES))
            column = column.set(is_gap.fill_null(False), None)
        draft.put(column)
    draft.decimal = mark or "."


def _words_are_labels(table: pl.DataFrame, roles: Mapping[str, str]) -> pl.Series:
    """Per row, whether NA is a label, because its subject's gaps are all dots or empty cells."""
    numeric = [table[name] for name, role in roles.items() if role in NUMERIC_ROLES]
    subject = [name for name, role in roles.items() if role in ("id", "person")]
    if not subject or not numeric:
        return pl.zeros(table.height, pl.Boolean, eager=True)
    texts = [column.fill_null("") for column in numeric if column.dtype == pl.String]
    plain = pl.any_horizontal(*(c.is_null() for c in numeric), *(c.is_in(["", "."]) for c in texts))
    worded = pl.any_horizontal(False, *(column.is_in(GAP_WORDS) for column in texts))
    table = table.select(subject).with_columns(plain.alias("(plain)"), worded.alias("(worded)"))
    is_label = pl.col("(plain)").any() & ~pl.col("(worded)").any()
    return table.select(is_label.over(subject)).to_series()


def tidy_numbers(draft: Draft, missing: Sequence[str]) -> None:
    """Make gaps of the `missing` numbers, and integers of whole ones."""
    gaps = _numeric_gaps(missing)
    suspect, tidied = [], []
    for column in draft.table.select(pl.selectors.numeric()):
        if len(gaps):
            column = column.set(column.cast(pl.Float64).is_in(gaps.implode()), None)
        if column.dtype.is_float():
            column = column.fill_nan(None) if column.is_nan().any() else column
            column = column.cast(pl.Int64) if column.count() and is_whole(column) else column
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
    return numbers(_plain(cells, mark))


def _numeric_gaps(missing: Sequence[str]) -> pl.Series:
    return numbers(pl.Series(missing, dtype=pl.String)).drop_nulls()


def _plain(cells: pl.Series, mark: str) -> pl.Series:
    """Numbers as a parser takes them: no decimal comma, grouped thousands or Fortran's D."""
    cells = cells.str.normalize("NFKC").str.replace("\u2212", "-").str.strip_chars()
    groups = f"[{OTHER_MARK[mark]} ']"
    is_grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({groups}\d{{3}})+([{mark}]\d*)?$")
    cells = cells.str.replace_all(groups, "").zip_with(is_grouped.fill_null(False), cells)
    cells = cells.str.replace(mark, ".", literal=True)
    return cells.str.replace(r"([\d.])[dD]([-+]?\d+)$", "${1}e${2}")


def _note_spellings(draft: Draft, name: str, labels: pl.Series) -> None:
    """Male beside male is probably one level, but only the file's owner can say."""
    folded = labels.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if len(alike := labels.filter(folded.str.replace_all(r"\s+", " ").is_duplicated())):
        draft.notes.append(
            f"Column {name!r} has labels that differ only in how they are typed, and are kept "
            f"apart: {draft.quote(listing(map(repr, alike.sort())))}."
        )


def is_whole(column: pl.Series) -> bool:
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
    draft: Draft, column: pl.Series, cells: pl.Series, is_amount: bool, mark: str | None
) -> str:
    """The column's decimal mark: what its own cells show, else the file's."""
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


def _identifiers(cells: pl.Series) -> pl.Series:
    """IDs as numbers, unless that would change how one is written or make two the same."""
    values = numbers(cells)
    if values.null_count() > cells.null_count() or cells.str.contains(PADDED).any():
        return cells
    exact = cells.cast(pl.Int64, strict=False)
    if exact.null_count() == cells.null_count():
        values = exact
    elif cells.str.contains(CODE).any():
        return cells
    return values if values.n_unique() == cells.str.strip_suffix(".0").n_unique() else cells


def _amounts(
    draft: Draft,
    column: pl.Series,
    cells: pl.Series,
    is_amount: bool,
    mark: str,
    settings: Settings,
    has_labels: bool,
) -> pl.Series:
    """The cells as numbers; as text if they are labels, or if some are no number."""
    if draft.is_nonmem_input:  # NM-TRAN reads a lone sign as zero
        is_sign = cells.is_in(["-", "+"]).fill_null(False)
        if is_amount or settings.by_subject or numbers(cells).count():
            cells = cells.set(is_sign, "0")
    is_gap = cells.is_in(NUMBER_GAPS).fill_null(True)
    plain = _plain(cells, mark)
    values = numbers(plain)
    # Outside a role, 18-65 is more likely a range. Fortran itself prints 2.5000-100.
    short = SIGNED_EXPONENT if is_amount else r"^-?\d\.\d+[-+]\d{3}$"
    if (is_short := cells.str.contains(short).fill_null(False)).any():
        plain = cells.str.replace(SIGNED_EXPONENT, "${1}e${2}").zip_with(is_short, plain)
        values = numbers(plain)
        where = draft.where(column.str.contains(short))
        cell, value = cells.filter(is_short)[0], values.filter(is_short)[0]
        shown = draft.quote(f"{cell!r}, read as NONMEM reads it, as {value:g}")
        draft.notes.append(f"Column {column.name!r} has {shown} ({where}).")
    is_text, is_code = values.is_null() & ~is_gap, cells.str.contains(CODE).fill_null(False)
    if not is_text.any() and (
        is_amount or (values.count() and not is_code.any() and not has_labels)
    ):
        return values
    # Among text, numbers are spelled so that each can still be read on its own.
    is_missing = values.is_in(_numeric_gaps(settings.missing).implode()).fill_null(False)
    if is_amount:
        return cells.zip_with(is_text, values.cast(pl.String)).set(is_missing, None)
    strays = column.is_in(cells.filter(is_text).implode())
    if values.count() > 2 * is_text.sum() > 0 and strays.sum() < column.count() / 5:
        shown = draft.quote(listing(map(repr, cells.filter(is_text).sort())))
        draft.notes.append(
            f"Column {column.name!r} is kept as text, because among its numbers it has "
            f"{shown} ({draft.where(strays)})."
        )
    if settings.by_subject:
        return plain.zip_with(values.is_not_null() & ~is_code, cells).set(is_missing, None)
    return cells
