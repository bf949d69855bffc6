"""A standard table with nothing that NM-TRAN refuses: no text, no durations, no dose of 0."""

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import polars as pl

from synpmx_frames.errors import FileError, OptionError, counted, listing
from synpmx_frames.options import require_choice
from synpmx_frames.table.cells import as_text, blanks, label_of, numbers, unreadable
from synpmx_frames.table.codes import label_codes

# Per column, the number of each label.
type Keys = Mapping[str, Mapping[Any, int]]
# Library models and most others have their compartments in this order.
COMPARTMENTS = ("depot|gut|abs|oral|^(po|sc|im|gi)$", "^cent|plasma|blood|serum|^iv$", "^peri")
LONGEST_LABEL = 24  # in $INPUT


def text_columns(table: pl.DataFrame) -> list[pl.Series]:
    """Those that NONMEM cannot read, or would read with two labels as one number."""

    def is_text(column: pl.Series) -> bool:
        levels = column.drop_nulls().unique()
        codes = levels.filter(levels.str.contains(r"^0\d|^\d+[eE]\d+$"))
        is_merged = len(codes) and numbers(levels).drop_nulls().is_duplicated().any()
        return bool(
            unreadable(levels).any() or is_merged or (len(levels) and not numbers(levels).count())
        )

    return [c for c in table if c.dtype.is_temporal() or (c.dtype == pl.String and is_text(c))]


def coded(
    table: pl.DataFrame, roles: Mapping[str, str], stored: Keys, given: Keys, notes: list[str]
) -> pl.DataFrame:
    """`stored` are the numbers that a synthetic frame has from its source; `given`, the user's."""
    ids, textual = table[roles["id"]], [column.name for column in text_columns(table)]
    for name in given:
        require_choice("codes", name, table.columns)
    for name in dict.fromkeys([*textual, *given]):
        column = as_text(table[name]).set(blanks(table[name]), None)
        if name in given:
            key = _checked(column, given[name])
        elif name == ids.name:
            key = _numbered(column.drop_nulls().unique(maintain_order=True))
        elif name == roles.get("cmt"):
            key = _compartments(column, table["EVID"].is_in([1.0, 4.0]))
        elif table[name].dtype.is_temporal():
            key = _numbered(as_text(table[name].drop_nulls().unique().sort()))
        else:
            key = dict(stored.get(name, {}))
            others = (label for label in label_codes(column, ids) if label not in key)
            key |= _numbered(others, max(key.values(), default=0) + 1)
        if name == ids.name and name not in given:
            notes.append("IDs are numbered in their order.")
        else:
            pairs = (f"{key[label]}={label!r}" for label in sorted(key, key=key.__getitem__))
            notes.append(f"{name} is coded as {listing(pairs, 20)}.")
        table = table.with_columns(column.replace_strict(key, default=None, return_dtype=pl.Int64))
    return _with_input_labels(_with_plain_doses(table, roles, notes), notes)


def _numbered(labels: Any, first: int = 1) -> dict[str, int]:
    return {label: code for code, label in enumerate(labels, first)}


def _checked(column: pl.Series, key: Any) -> dict[str, int]:
    if not isinstance(key, Mapping) or not all(isinstance(n, Integral) for n in key.values()):
        raise OptionError("codes gives whole numbers by column, as in {'CMT': {'depot': 1}}.")
    key = {label_of(label): int(code) for label, code in key.items()}
    if lacking := [label for label in column.drop_nulls().unique().sort() if label not in key]:
        raise OptionError(
            f"codes has no number for {listing(map(repr, lacking))} in {column.name}."
        )
    return key


def _compartments(column: pl.Series, is_dose: pl.Series) -> dict[str, int]:
    """Depots, then central, then peripheral ones. rxode2's "-name" switches a compartment off."""
    labels = column.drop_nulls().unique(maintain_order=True)
    if numbers(labels).count():
        raise FileError(
            f"{column.name} mixes numbers and names. Give the number of each, as in "
            f"codes={{{column.name!r}: {{'1': 1, 'central': 2}}}}."
        )
    dosed = set(column.filter(is_dose))

    def rank(name: str) -> float:
        known = (i for i, words in enumerate(COMPARTMENTS) if re.search(words, name.lower()))
        return next(known, 0.5 if name in dosed else len(COMPARTMENTS))

    names = dict.fromkeys(label.lstrip("-") for label in labels if not label.startswith("("))
    key = _numbered(sorted(names, key=rank))
    # "(default)" and "(obs)" are rxode2's names for 0, which leaves the choice to the model.
    return {n: -key[n[1:]] if n.startswith("-") else key.get(n, 0) for n in labels}


def _with_plain_doses(
    table: pl.DataFrame, roles: Mapping[str, str], notes: list[str]
) -> pl.DataFrame:
    def item(name: str) -> pl.Expr:
        return pl.col(name).fill_null(0) if name in table.columns else pl.lit(0)

    def count(rows: pl.Expr) -> int:
        return table.select(rows.sum()).item()

    def cleared(rows: pl.Expr, *names: str) -> list[pl.Expr]:
        present = (name for name in names if name in table.columns)
        return [pl.when(rows & (item(n) != 0)).then(0).otherwise(n).alias(n) for n in present]

    evid, amt, rate, ss = map(item, ("EVID", "AMT", "RATE", "SS"))
    is_dose = (evid == 1) | (evid == 4)
    if "dur" in roles:
        is_timed = is_dose & (item("DUR") > 0) & (rate == 0)
        if count(is_timed):
            notes.append(
                "NONMEM has no item for a duration, so RATE is AMT over DUR. If bioavailability "
                "is not 1, set RATE to -2 and take the duration from DUR_ in the model."
            )
            rates = pl.when(is_timed).then(amt / item("DUR")).otherwise(rate)
            table = table.with_columns(RATE=rates)
        # rxode2 refuses a dose that has both.
        table = table.rename({"DUR": free_name("DUR", table.columns)})
    is_empty = is_dose & (amt == 0) & ~((ss > 0) & (item("RATE") != 0) & (item("II") == 0))
    if "amt" in roles and (n := count(is_empty)):
        notes.append(f"NONMEM refuses a dose of 0, so {counted(n, 'row')} became EVID 2 or 3.")
        resets = (evid == 4) | (ss == 1) | (ss == 3)
        table = table.with_columns(EVID=pl.when(is_empty).then(2 + resets).otherwise("EVID"))
    # NONMEM also refuses these, which no tool acts on.
    table = table.with_columns(
        cleared(evid.is_between(0, 3) & ~is_dose, "AMT", "RATE", "SS", "ADDL", "II")
    )
    table = table.with_columns(cleared((item("ADDL") == 0) & (ss == 0), "II"))
    return table.with_columns(cleared(item("II") == 0, "ADDL"))


def free_name(name: str, taken: Any) -> str:
    """The name with underscores after it, until no other column has it in any letter case."""
    name, folded = f"{name}_", {other.upper() for other in taken}
    return free_name(name, taken) if name.upper() in folded else name


def _with_input_labels(table: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """Headings that can be pasted into $INPUT, where a blank would shift the columns after it."""
    valid = rf"[A-Za-z][A-Za-z0-9_]{{0,{LONGEST_LABEL - 1}}}"
    names: dict[str, str] = {}
    for column in (name for name in table.columns if not re.fullmatch(valid, name)):
        words = re.sub(r"^(?![A-Za-z])", "X", "_".join(re.findall("[A-Za-z0-9]+", column)))
        # The underscore at its end keeps the new name from being one that NONMEM reserves.
        names[column] = free_name(words[: LONGEST_LABEL - 4], [*table.columns, *names.values()])
    if names:
        notes.append(f"For $INPUT, {listing(f'{a!r} is now {b}' for a, b in names.items())}.")
    return table.rename(names)
