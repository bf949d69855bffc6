"""What a NONMEM control stream says of its data, in `$INPUT` and `$DATA`."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from synpmx_frames.errors import FileError, listing
from synpmx_frames.io.dates import NONMEM_ORDERS
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.settings import Settings
from synpmx_frames.io.values import SIGNED_EXPONENT, to_numbers
from synpmx_frames.table.cells import as_text, numbers, unreadable
from synpmx_frames.table.recognise import bare_name

CONTROL_SUFFIXES = (".mod", ".ctl", ".nmctl")
# Of two synonyms, the one that comes first here names the column.
RESERVED = (
    *("ID", "L1", "TIME", "DV", "EVID", "AMT", "CMT", "MDV", "RATE", "SS", "ADDL", "II"),
    *NONMEM_ORDERS,
)
DROPS = ("DROP", "SKIP")
# NM-TRAN compares text for equality, and numbers otherwise.
ON_TEXT = {
    **dict.fromkeys((".EQ.", "==", "=", ""), operator.eq),
    **dict.fromkeys((".NE.", "/="), operator.ne),
}
ON_NUMBERS = {
    ".EQN.": operator.eq,
    ".NEN.": operator.ne,
    **dict.fromkeys((".GE.", ">="), operator.ge),
    **dict.fromkeys((".LE.", "<="), operator.le),
    **dict.fromkeys((".GT.", ">"), operator.gt),
    **dict.fromkeys((".LT.", "<"), operator.lt),
}
SIGNS = "|".join(re.escape(sign) for sign in (*ON_NUMBERS, *ON_TEXT) if sign)
QUOTED = r""""[^"\n]*"|'[^'\n]*'"""
CONDITION = rf"(?i)\s*(\w+)(?:\s*({SIGNS})\s*|\s+)({QUOTED}|[^\s'\"]+)\s*"
LIST = rf"\((?:{QUOTED}|[^)])*\)"
OPTION = rf"(\w+)(?:\s*=?\s*({LIST})|(?:\s*=\s*|\s*(?=[^\w\s,]))({QUOTED}|[^\s,]+))?|({LIST})"
APPLIED = ("IGN", "ACC", "REC", "TRA", "NUL", "MIS")
WITHOUT_EFFECT = ("WID", "NOW", "CHE", "REW", "NOR", "NOO", "LRE", "LAS", "BLA")


@dataclass(frozen=True)
class Condition:
    """One comparison in an IGNORE or ACCEPT list."""

    text: str
    column: str
    sign: str
    value: str


@dataclass(frozen=True)
class Control:
    names: list[str]
    aliases: dict[str, str]  # every label of $INPUT, in upper case, and the column that it means
    dropped: list[str]
    data: str | None
    options: dict[str, list[str]]  # of $DATA, by the first three letters of their names

    @property
    def reads_spellings(self) -> bool:
        return bool(self.conditions("IGN", "ACC") or "NUL" in self.options)

    def data_path(self, control: Path) -> Path:
        if not self.data:
            raise FileError("The control stream has no $DATA. Open the data file, with control=.")
        return control.parent / self.data.replace("\\", "/")

    def settings(self, given: Settings) -> Settings:
        """The caller's options, with the control stream's where the caller gave none."""
        marks = [_unquoted(mark) for mark in self.options.get("IGN", ()) if not _is_list(mark)]
        comment = "@" if "@" in marks else next(reversed(marks), None)
        missing = (*given.missing, *self.options.get("MIS", ()))
        given = replace(given, names=self.names, comment=given.comment or comment, missing=missing)
        date = next((name for name in self.names if name.upper() in NONMEM_ORDERS), None)
        if date and given.date is None:
            order = given.date_order or NONMEM_ORDERS[date.upper()]
            return replace(given, date=date, date_order=order)
        return given

    def conditions(self, *options: str) -> list[Condition]:
        lists = (value for name in options for value in self.options.get(name, ()))
        texts = (text for value in lists if _is_list(value) for text in value[1:-1].split(","))
        return [self._condition(text.strip()) for text in texts if text.strip()]

    def _condition(self, text: str) -> Condition:
        match = re.fullmatch(CONDITION, text)
        if (
            not match
            or match[1].upper() not in self.aliases
            or re.search(r"(?i)\.(AND|OR)\.", text)
        ):
            raise FileError(
                f"The condition {text!r} of $DATA is not of the form LABEL.EQ.value, with a label "
                "of $INPUT."
            )
        column, sign = self.aliases[match[1].upper()], (match[2] or "").upper()
        return Condition(text, column, sign, _unquoted(match[3]))


def parse_control(text: str) -> Control:
    text = re.sub(rf"({QUOTED})|;.*", lambda match: match[1] or "", text)
    text = re.sub(r"&[ \t\r]*\n", " ", text)
    problems = re.split(r"(?im)^(?=[ \t]*\$PROB)", text)
    records = re.split(r"(?m)^[ \t]*\$", "".join(problems[:2]))[1:]  # of the first problem

    def body(pattern: str) -> str:
        found = (re.match(rf"(?is)(?:{pattern})\w*(.*)", record) for record in records)
        return " ".join(match[1] for match in found if match)

    items = [re.split(r"\s*=\s*", item) for item in re.findall(r"\w+(?:\s*=\s*\w+)?", body("INP"))]
    if not items:
        raise FileError("The control stream has no $INPUT record to name the columns.")
    names, dropped = [], []
    aliases: dict[str, str] = {}
    for position, words in enumerate(items, 1):
        labels = [word for word in words if word.upper() not in DROPS]
        reserved = [w for known in RESERVED for w in labels if w.upper() == known]
        name = next(iter([*reserved, *labels]), f"dropped_{position}")
        if is_dropped := len(labels) < len(words) and name.upper() not in NONMEM_ORDERS:
            is_taken = sum(name.upper() in map(str.upper, item) for item in items) > 1
            dropped.append(name := f"{name}_{position}" if reserved or is_taken else name)
        names.append(name)
        own = {label.upper(): name for label in labels}
        aliases = own | aliases if is_dropped else aliases | own

    record = body("DAT|INFI")
    path = re.match(rf"\s*({QUOTED}|[^\s,(]+)", record)
    options: dict[str, list[str]] = {}
    for name, items_given, value, layout in re.findall(OPTION, record[path.end() if path else 0 :]):
        if layout:
            raise FileError(
                f"$DATA reads its file with the Fortran format {layout}, which is not supported. "
                "Save the file with commas between its items, and remove the format."
            )
        key = re.sub("^N(?=REC)", "", name.upper())[:3]
        options.setdefault(key, []).append(items_given or value)
    if re.search(r"(?i)PRED_IGNORE_DATA", text):
        options.setdefault("PRE", [])
    return Control(names, aliases, dropped, path and _unquoted(path[1]), options)


def select_records(draft: Draft, control: Control) -> None:
    """Keep the rows and columns that NONMEM would see; or all, marked, if ignored rows are kept."""
    draft.is_nonmem_input = True
    for value in control.options.get("REC", ())[-1:]:
        draft.leave_out(_is_past_records(draft, control, value), "row past RECORDS")
    for condition in control.conditions("IGN"):
        draft.ignore(_holds(draft, condition), f"IGNORE=({condition.text}) row", condition.column)
    if accepted := control.conditions("ACC"):
        matches = pl.select(pl.any_horizontal(_holds(draft, c) for c in accepted)).to_series()
        draft.ignore(~matches, "unaccepted row", accepted[0].column)
    if not draft.is_used.any():
        raise FileError("The control stream's IGNORE and ACCEPT leave no rows.")
    if unknown := control.options.keys() - {*APPLIED, *WITHOUT_EFFECT}:
        names = (
            {"PRE": "PRED_IGNORE_DATA", "REP": "REPL"}.get(key, key) for key in sorted(unknown)
        )
        draft.notes.append(f"Not applied, of the options of $DATA: {listing(names)}.")
    if draft.ignored_by is not None:
        return
    unnamed = [name for name in draft.table.columns if name not in control.names]
    if unused := [*control.dropped, *unnamed]:
        draft.table = draft.table.drop(unused)
        draft.notes.append(f"Left out {len(unused)} of the columns, as $INPUT does.")
    for value in map(_unquoted, control.options.get("NUL", ())):
        if re.fullmatch("[1-9]", value):  # any other character gives 0, as a gap does
            draft.table = draft.table.select(pl.all().fill_null(".").replace([".", ""], value))


def name_dropped_columns(draft: Draft, header: Sequence[str]) -> None:
    """Where $INPUT says only DROP, take the header's name, which shows whether labels may leave."""
    for position, (name, heading) in enumerate(zip(draft.positions, header, strict=False)):
        taken = {*RESERVED, *map(str.upper, draft.table.columns)}
        if (
            name == f"dropped_{position + 1}"
            and heading
            and not {heading.upper(), bare_name(heading)} & taken
        ):
            draft.table, draft.positions[position] = draft.table.rename({name: heading}), heading


def translate(draft: Draft, control: Control, roles: Mapping[str, Any]) -> None:
    """TRANSLATE=(TIME/24, II/24/4): divide, and round to the decimals that NM-TRAN writes."""
    lists: Sequence[str] = control.options.get("TRA", ())
    for item in (item for value in lists for item in re.findall(r"[^(),]+", value)):
        match = re.fullmatch(r"(?i)(\w+)/(\d*\.?(\d*))(?:/(\d+)\.?\d*)?", item.replace(" ", ""))
        name = control.aliases.get(match[1].upper()) if match else None
        divisor = numbers(pl.Series([match[2]]))[0] if match else None
        if not match or not divisor or not name or name not in (roles.get("time"), roles.get("ii")):
            raise FileError(f"TRANSLATE=({item.strip()}) is not of the form TIME/24 or II/24/4.")
        decimals = min(int(match[4] or len(match[3])) or 2, 12)
        column = draft.table[name]
        draft.refuse(column, unreadable(column), "cannot be divided", "Correct those cells.")
        draft.put((numbers(column) / divisor).round(decimals, "half_away_from_zero"))
        draft.notes.append(
            f"Divided {name!r} by {divisor:g}, to {decimals} decimals, as $DATA does."
        )


def _is_list(value: str) -> bool:
    return value.startswith("(") and value.endswith(")")


def _unquoted(value: str) -> str:
    return value[1:-1] if re.fullmatch(QUOTED, value) else value


def _cells(draft: Draft, column: str) -> pl.Series:
    return as_text(draft.table[column]).replace("", None).fill_null(".")


def _is_past_records(draft: Draft, control: Control, value: str) -> pl.Series:
    """RECORDS is a count of rows without comments, or a label whose first run of values is read."""
    if value.isdecimal():
        return draft.is_used.cum_sum() > int(value)
    label = "ID" if value.upper() in ("IR", "INDREC", "INDIVIDUALRECORD") else value.upper()
    if label not in control.aliases:
        raise FileError(f"RECORDS={value} is neither a number nor a label of $INPUT.")
    cells = _cells(draft, control.aliases[label])
    return ((cells != cells.filter(draft.is_used)[0]) & draft.is_used).cum_max()


def _as_nonmem_reads(cells: pl.Series) -> pl.Series:
    cells = cells.replace([".", "-", "+"], "0").str.replace(SIGNED_EXPONENT, "${1}e${2}")
    return to_numbers(cells, ".")


def _holds(draft: Draft, condition: Condition) -> pl.Series:
    cells = _cells(draft, condition.column)
    levels = cells.unique()
    values = cells.replace_strict(levels, _as_nonmem_reads(levels))
    number = _as_nonmem_reads(pl.Series([condition.value]))[0]
    if condition.sign in ON_TEXT:
        differs = (values == number) & (cells != condition.value) if number is not None else None
        if differs is not None and (differs := differs & (cells != ".") & draft.is_used).any():
            draft.notes.append(
                f"As in NONMEM, {condition.text} compares text, so {cells.filter(differs)[0]!r} is "
                f"not {condition.value} ({draft.where(differs)}). .EQN. and .NEN. compare numbers."
            )
        return ON_TEXT[condition.sign](cells, condition.value)
    if number is None:
        raise FileError(f"The condition {condition.text!r} of $DATA needs a number.")
    problem = f"must hold numbers for {condition.text} in $DATA, but has"
    remedy = "Drop those rows by an earlier condition, with .EQ."
    draft.refuse(cells, values.is_null() & draft.is_used, problem, remedy)
    return ON_NUMBERS[condition.sign](values, number).fill_null(False)
