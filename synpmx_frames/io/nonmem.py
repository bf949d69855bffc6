"""NONMEM's own files: what a control stream says of its data, and `$TABLE` output."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import FileError
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.times import NONMEM_ORDERS
from synpmx_frames.io.values import to_numbers
from synpmx_frames.table.cells import as_text, numbers
from synpmx_frames.table.recognise import bare_name

CONTROL_SUFFIXES = (".mod", ".ctl")
RESERVED = {"ID", "L1", "TIME", "DV", "EVID", "AMT", "CMT", "MDV", "RATE", "SS", "ADDL", "II"}
ROW_COUNTERS = ("ROW", "NUM", "REC", "RECNO", "RECSEQ", "ROWID", "REF", "SEQ")
OPERATORS = {
    operator.eq: (".EQN.", ".EQ.", "==", "="),
    operator.ne: (".NEN.", ".NE.", "/="),
    operator.ge: (".GE.", ">="),
    operator.le: (".LE.", "<="),
    operator.gt: (".GT.", ">"),
    operator.lt: (".LT.", "<"),
}
COMPARISONS = {sign: compare for compare, signs in OPERATORS.items() for sign in signs}
CONDITION = rf"(?i)\s*(\w+)\s*({'|'.join(map(re.escape, COMPARISONS))}|\s)\s*['\"]?(.+?)['\"]?\s*"
FILTER = r"(?i)\b(IGN\w*|ACC\w*)\s*=?\s*\(([^)]*)\)"


@dataclass(frozen=True)
class Control:
    names: list[str]
    aliases: dict[str, str]  # every label of $INPUT, in upper case, and the column that it means
    dropped: list[str]
    data: str | None
    comment: str | None
    filters: list[tuple[str, str]]  # IGNORE or ACCEPT, and its conditions

    @property
    def date(self) -> str | None:
        return next((name for name in self.names if name.upper() in NONMEM_ORDERS), None)

    def data_path(self, control: Path) -> Path:
        if not self.data:
            raise FileError("The control stream has no $DATA. Open the data file, with control=.")
        return control.parent / self.data.replace("\\", "/")


def parse_control(text: str) -> Control:
    problems = re.split(r"(?im)^(?=[ \t]*\$PROB)", re.sub(r";.*", "", text))
    records = re.split(r"(?m)^[ \t]*\$", "".join(problems[:2]))[1:]  # of the first problem

    def body(pattern: str) -> str:
        found = (re.match(rf"(?is){pattern}\w*(.*)", record) for record in records)
        return " ".join(match[1] for match in found if match)

    names, dropped = [], []
    aliases: dict[str, str] = {}
    for position, item in enumerate(re.findall(r"\w+(?:\s*=\s*\w+)?", body("INP")), 1):
        words = re.split(r"\s*=\s*", item)
        labels = [word for word in words if word.upper() not in ("DROP", "SKIP")]
        name = next((w for w in labels if w.upper() in RESERVED), labels[0] if labels else "")
        if len(labels) < len(words) and name.upper() not in NONMEM_ORDERS:
            dropped.append(name := f"dropped_{position}")
        names.append(name)
        aliases |= {label.upper(): name for label in labels}
    if not names:
        raise FileError("The control stream has no $INPUT record to name the columns.")
    options = body("DAT")
    path = re.match(r"""\s*(?:"([^"]+)"|'([^']+)'|([^\s,]+))""", options)
    options = options[path.end() :] if path else options
    rest = re.sub(FILTER, "", options)
    comment = re.search(r"""(?i)\bIGN(?:ORE?)?\s*=?\s*['"]?([^\s'"=])""", rest)
    data = path and next(filter(None, path.groups()))
    return Control(
        names, aliases, dropped, data, comment and comment[1], re.findall(FILTER, options)
    )


def apply_control(draft: Draft, control: Control) -> None:
    """Keep the rows and columns that NONMEM would see."""
    draft.is_nonmem_input, accepted = True, []
    for keyword, conditions in control.filters:
        for condition in conditions.split(","):
            if keyword.upper().startswith("ACC"):
                accepted.append(condition)
            else:
                rows = _holds(draft, control, condition)
                draft.leave_out(rows, f"IGNORE=({condition.strip()}) row")
    if accepted:
        matches = pl.select(pl.any_horizontal(_holds(draft, control, c) for c in accepted))
        draft.leave_out(~matches.to_series(), "unaccepted row")
    if not draft.table.height:
        raise FileError("The control stream's IGNORE and ACCEPT leave no rows.")
    unnamed = [name for name in draft.table.columns if name not in control.names]
    if unused := [*control.dropped, *unnamed]:
        draft.table = draft.table.drop(unused)
        draft.notes.append(f"Left out {len(unused)} of the columns, as $INPUT does.")


def _holds(draft: Draft, control: Control, condition: str) -> pl.Series:
    match = re.fullmatch(CONDITION, condition)
    if (
        not match
        or match[1].upper() not in control.aliases
        or re.search(r"(?i)\.(AND|OR)\.", match[3])
    ):
        raise FileError(
            f"The condition {condition.strip()!r} of $DATA is not of the form LABEL.EQ.value, with "
            "a label of $INPUT."
        )
    column = draft.table[control.aliases[match[1].upper()]]
    compare, text = COMPARISONS[match[2].strip().upper() or "="], as_text(column).fill_null(".")
    if (number := to_numbers(pl.Series([match[3]]), ".")[0]) is None:
        return compare(text, match[3])
    values = to_numbers(text.replace([".", ""], "0"), ".")  # NONMEM reads a gap as zero
    return compare(values, number).fill_null(compare is operator.ne)


def note_rounded_identifiers(draft: Draft, id_column: str | None) -> None:
    """Printed as 1.2346E+05, neighbouring IDs or row numbers become one."""
    for column in draft.table.select(pl.col(pl.String)):
        is_identifier = column.name == id_column or bare_name(column.name) in ROW_COUNTERS
        if is_identifier and column.str.contains("+", literal=True).any():
            parts = column.str.extract_groups(r"^\d[.,]?(\d*)[eE]\+(\d{1,3})$").struct.unnest()
            if (is_rounded := parts[:, 1].cast(int) > parts[:, 0].str.len_chars()).any():
                draft.notes.append(
                    f"Column {column.name!r} has more digits than were printed "
                    f"({draft.where(is_rounded)}), so different values may have become one. Save "
                    "it with more digits, as with FORMAT=s1PE16.9 in $TABLE."
                )


def interpret_output(draft: Draft, roles: Mapping[str, Any]) -> None:
    """Number simulation replicates, which repeat the subjects; a mere page break does not."""
    ids, time = draft.table[roles["id"]], numbers(draft.table[roles["time"]])
    follows_header = draft.places.diff() > 1
    starts_over = (ids != ids.shift()) | (follows_header & (time < time.shift()))
    for size in (starts_over & (ids == ids[0]) & (follows_header | (time == time[0]))).arg_true():
        if not len(ids) % size and ids[size:].equals(ids[:-size]):
            draft.put(pl.Series("REPLICATE", np.arange(len(ids)) // size + 1))
            draft.notes.append(
                f"The table holds {len(ids) // size} simulation replicates, numbered in "
                "'REPLICATE'. Keep one, or pass ids='split' to count each as new subjects."
            )
            break
    if roles.get("dv") and not roles.get("mdv"):
        is_zero = numbers(draft.table[roles["dv"]]) == 0
        if event := roles.get("evid") or roles.get("amt"):
            is_zero &= numbers(draft.table[event]) == 0
        if is_zero.any():
            draft.notes.append(
                f"$TABLE prints a missing value as 0, and without MDV the zeros of {roles['dv']!r} "
                f"on {draft.where(is_zero)} count as measured. Add MDV to $TABLE."
            )
