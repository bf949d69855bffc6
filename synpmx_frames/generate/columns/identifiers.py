"""Find the columns that identify subjects, people or samples, and the pattern of each."""

import re

import numpy as np
import polars as pl

from synpmx_frames.generate.columns import names
from synpmx_frames.generate.columns.rules import Identifier, Owner, Part
from synpmx_frames.generate.columns.sheet import MAX_CODES, Column, Sheet, needed
from synpmx_frames.generate.identifiers import PREFIX, first_above
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import as_text, is_filled, numbers

MOSTLY = 0.9
MIN_PEOPLE = 6  # fewer labels are more likely to be groups
MAX_PARTS = 16
MAX_LETTERS = 3  # a longer word in an identifier could be a name, unless it is one of these
PLAIN_WORDS = ("SUBJ", "SUBJECT", "PATIENT", "STUDY", "SITE", "SAMPLE", "CASE", "TRIAL")
TOKEN = r"^(\d+|\p{L}+|[^\d\p{L}]+)"
GROUP = re.compile(r"..(?:GRPID|LNKID|LNKGRP|SPID)|RELID")  # SDTM's numbers for related rows
EXPECTED_TIES = 8  # whole numbers that would tie so often by chance, and never do, are assigned


def find_identifiers(sheet: Sheet, ids: pl.Series | None, hidden: tuple[str, ...]) -> None:
    """`ids` is the ID column as the source has it; the sheet holds codes for it."""
    roles = sheet.rows.roles
    found = {v.name: of for v in sheet.others if (of := _identifies(v))}
    found |= {roles.person: "person"} if roles.person else {}
    found |= {roles.id: "subject"} if roles.id else {}
    for name, of in found.items():
        variable = sheet[name]
        real = ids if ids is not None and name == roles.id else variable.series
        # Rows that the source ignores hold real identifiers too.
        rows = ragged.first_of_each(np.arange(len(real)) if of == "row" else sheet.rows.subject)
        labels = [
            x
            for x in sheet.columns
            if x.name not in found and not x.is_date and (x.is_fixed or of == "row")
        ]
        variable.make(_pattern(real, rows, of, labels, name in hidden))
        variable.labels, variable.is_input = "fresh", False


def _identifies(variable: Column) -> Owner | None:
    sheet, rows, name = variable.sheet, variable.filled_rows, variable.name
    if variable.is_date or not (variable.is_text or variable.is_whole):
        return None
    if sheet.n_people(rows) < sheet.floor:  # the pattern of one person's labels would name them
        return None
    if variable.spelling and variable.spelling.dtype in ("Duration", "Boolean"):
        return None
    is_named = names.suggests(names.IDENTIFIER, name) or names.suggests(names.PERSON, name)
    n_distinct = np.count_nonzero(np.bincount(variable.codes[rows]))
    if variable.is_fixed and n_distinct >= MOSTLY * sheet.n_people(rows):
        of: Owner = "subject" if n_distinct > sheet.n_people(rows) else "person"
    elif n_distinct >= MOSTLY * len(rows):
        of = "row"
    else:
        return None
    if variable.share_held_by(2) > 1 - MOSTLY:
        return None
    if is_named:
        return of
    if variable.is_text:
        is_prose = variable.series.str.count_matches(" ").gather(rows).to_numpy().mean() > 2
        is_sparse = len(rows) < len(variable.rows) / 2
        return None if is_prose or is_sparse or names.is_verbatim(name) else of
    values = np.sort(variable.x[rows])
    ties = len(rows) ** 2 / 4 / max(np.subtract(*np.quantile(values, [0.75, 0.25])), 1)
    is_assigned = n_distinct == len(rows) and ties > EXPECTED_TIES
    is_counter = (np.diff(variable.x[sheet.used]) > 0).all()
    return of if is_assigned and not is_counter else None


def is_sample_number(v: Column) -> bool:
    """As an identifier that the tests of one sample share, and no other subject has."""
    is_named = any(names.suggests(own, v.name) for own in (names.IDENTIFIER, GROUP))
    return is_named and v.is_whole and not v.is_date and v.share_held_by(2) < 0.5


def _pattern(
    real: pl.Series, rows: np.ndarray, of: Owner, labels: list[Column], is_hidden: bool
) -> Identifier:
    """Read the identifiers from the left: a column's label, a constant, or a varying part."""
    rows, is_number = rows[is_filled(real)[rows]], real.dtype.is_numeric()
    rest = as_text(real[rows]).str.strip_chars()
    cells = {
        x.name: as_text(x.series[rows])
        for x in labels
        if (x.is_text or x.is_whole) and x.share_held_by(2) > 0.5
    }
    parts, serials = list[Part](), dict[int, pl.Series]()
    while (rest != "").sum() > len(rest) / 2 and len(parts) < MAX_PARTS and not is_hidden:
        if name := _opening_column(rest, cells, is_number):
            parts.append(Part(column=name))
            rest = rest.str.strip_prefix(cells[name]).fill_null("")
            continue
        token = rest.str.extract(TOKEN).fill_null("")
        rest, usual = rest.str.strip_prefix(token), str(token.mode().max())
        is_constant = bool((token == usual).sum() >= MOSTLY * len(token))
        if usual.isdigit() and not is_constant:
            serials[len(parts)] = token
        parts.append(Part(text=_literal(usual, is_constant)))
    if not serials or (len(serials) > 2) or (is_number and len(serials) > 1):
        taken = numbers(as_text(real).str.strip_prefix(PREFIX))
        opening = () if is_number or taken.count() == real.count() > 0 else (Part(text=PREFIX),)
        return Identifier(of=of, parts=(*opening, Part()), first=first_above(taken), width=0)
    at = max(serials, key=lambda index: (serials[index].n_unique(), index))
    parts[at] = Part()
    width = int(np.median(serials[at].str.len_chars().to_numpy())) * (
        len(parts) > 1 or not is_number
    )
    every = numbers(real) if len(parts) == 1 else numbers(serials[at])
    first = first_above(every, least=100 if width in (0, 1) else 50)
    return Identifier(of=of, parts=tuple(parts), first=first, width=min(width, 100))


def _opening_column(rest: pl.Series, cells: dict[str, pl.Series], is_number: bool) -> str | None:
    """The column with the longest labels that start what is left of the identifiers."""
    found = {}
    for name, labels in cells.items():
        if rest[0].startswith(labels[0] or " ") or rest[-1].startswith(labels[-1] or " "):
            starts = ((after := rest.str.strip_prefix(labels)) != rest) & (after != "")
            if starts.sum() / len(starts) < MOSTLY:
                continue
            length = labels.str.len_chars().sum() / len(labels)
            # A lone digit or a constant number starts many identifiers by chance.
            is_chance = numbers(labels).count() and (length < 2 or labels.n_unique() == 1)
            if not (is_chance and (is_number or length < 3)):
                found[name] = length
    return max(found, key=found.__getitem__) if found else None


def _literal(token: str, is_constant: bool) -> str:
    if token.isalpha():
        is_plain = is_constant and (len(token) <= MAX_LETTERS or token.upper() in PLAIN_WORDS)
        return token if is_plain else "X" * min(len(token), 12)
    return token if is_constant and token else "9" * len(token) if token.isdigit() else "-"


def find_person(sheet: Sheet) -> Column | None:
    """A column that groups subjects, or the rows of a flat table, into people.

    It is named for a person, or else the subjects under each label share their measurements.
    """
    heads, found = sheet.heads, []
    fixed = [v for v in sheet.others if v.is_fixed and not v.is_date]
    for variable in (v for v in fixed if v.is_text or v.is_whole):
        n = len(ragged.first_of_each(people_by(variable)[heads]))
        if variable.is_filled[heads].mean() <= 0.5 or not sheet.floor <= n < len(heads):
            continue
        name = variable.name
        if names.suggests(names.PERSON, name) and (n > MAX_CODES or name.upper() != "NAME"):
            found.append((True, n, variable))
        elif _could_name_people(variable) and _agree(variable, fixed):
            found.append((False, n, variable))
    return max(found, key=lambda one: one[:2])[2] if found else None


def people_by(variable: Column) -> np.ndarray:
    """Per row, a code for the person. A subject who has no label is a person of their own."""
    alone = np.where(variable.is_filled, -1, variable.sheet.rows.subject)
    return ragged.codes_of(variable.codes, alone)


def _could_name_people(variable: Column) -> bool:
    """Text or serial numbers, unless the name says that they stand for groups or places."""
    known = (names.HARMLESS, names.COVARIATE, names.PLACE)
    if variable.n_levels < MIN_PEOPLE or any(names.suggests(k, variable.name) for k in known):
        return False
    return variable.is_text or (
        variable.is_whole and np.ptp(variable.x[variable.filled_rows]) < 1.2 * variable.n_levels
    )


def _agree(variable: Column, fixed: list[Column]) -> bool:
    """Whether a label's subjects have one body: a known covariate, or two other measurements."""
    heads = variable.sheet.heads
    codes = ragged.codes_of(people_by(variable)[heads])
    first = heads[ragged.first_of_each(codes)][codes]
    again, first = heads[heads != first], first[heads != first]
    agreeing = [
        x
        for x in fixed
        if not (x.is_text or x is variable or _could_name_people(x))
        and x.n_levels > variable.n_levels / 3
        and np.mean((x.codes[again] == x.codes[first]) & x.is_filled[again]) >= MOSTLY
    ]
    evidence = len(again) * sum(np.log(x.n_levels / 2) for x in agreeing)
    is_body = len(agreeing) > 1 or any(names.suggests(names.COVARIATE, x.name) for x in agreeing)
    return is_body and evidence > needed(len(fixed) ** 2)
