"""`spx.read`: open a file as pharmacometricians keep it."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from synpmx_frames.errors import FileError, LimitError, OptionError, suggestion, warn
from synpmx_frames.io import nonmem, values
from synpmx_frames.io.censoring import Limit
from synpmx_frames.io.delimited import as_utf8, read_delimited
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.layout import name_columns
from synpmx_frames.io.meaning import SHARED_ROW_CHOICES, Meaning, interpret, roles_by_name
from synpmx_frames.io.parquet import PARQUET_SUFFIXES, read_parquet
from synpmx_frames.io.times import DATE_ORDERS, NONMEM_ORDERS
from synpmx_frames.io.workbooks import EXCEL_SUFFIXES, SAS_SUFFIXES, read_excel, read_sas
from synpmx_frames.options import require_choice
from synpmx_frames.table import frames
from synpmx_frames.table.cells import unreadable
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.roles import ROLE_NAMES, normalised, roles_by_column
from synpmx_frames.table.study import with_roles
from synpmx_frames.wrangle.rows import ID_CHOICES

MAX_BYTES = 4 << 30
PathLike = str | os.PathLike[str]


def read(
    path: PathLike,
    library: str = "pandas",
    *,
    names: str | Iterable[str] | None = None,
    control: PathLike | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    comment: str | None = None,
    sheet: str | None = None,
    missing: object = (),
    date: str | bool | None = None,
    date_order: str | None = None,
    lloq: Limit = None,
    uloq: Limit = None,
    blq: str | None = None,
    ids: str | None = None,
    dose_with_dv: str | None = None,
    **roles: Any,
) -> Frame:
    """Read an event table into a "pandas" or "polars" frame, with its roles recognised.

    It opens delimited text, `$TABLE` output, a control stream's data, Excel, SAS and Parquet. One
    warning tells what was left out or converted. Where a file is ambiguous, the error names the
    option that settles it; `docs/files.md` has them all. Other keywords declare roles.

        spx.read("pk.csv", lloq=0.05, covariates=["WT", "SEX"])
    """
    frames.require_library(library)
    for option, value, choices in (
        ("decimal", decimal, (".", ",")),
        ("date_order", date_order, DATE_ORDERS),
        ("ids", ids, ID_CHOICES),
        ("dose_with_dv", dose_with_dv, SHARED_ROW_CHOICES),
    ):
        if value is not None:
            require_choice(option, value, choices)
    declared, (file, stream) = _declared(roles), _located(path, control)
    gaps = tuple(missing) if isinstance(missing, list | tuple | set) else (missing,)
    meaning = Meaning(gaps, date, date_order, {1: lloq, -1: uloq}, blq, ids, dose_with_dv)
    names = names.replace(",", " ").split() if isinstance(names, str) else names
    headings = None if names is None else list(map(str, names))
    metadata, mark = Metadata(declared), "."
    try:
        if stream:
            headings, comment = stream.names, comment or stream.comment
            if stream.date and date is None:
                order = date_order or NONMEM_ORDERS[stream.date.upper()]
                meaning = replace(meaning, date=stream.date, date_order=order)
        if file.suffix.lower() in PARQUET_SUFFIXES:
            frame = read_parquet(file, library)
            frame = with_roles(frame, **declared) if declared else frame
            if meaning == Meaning() and not _needs_conversion(frame):
                return frame
            draft, metadata = Draft.of(frames.to_polars(frame)), frames.metadata_of(frame)
        elif file.suffix.lower() in SAS_SUFFIXES:
            draft = read_sas(file, encoding)
        else:
            if file.suffix.lower() in EXCEL_SUFFIXES:
                draft, layout = read_excel(file, headings, sheet, comment)
            else:
                kept = [declared[role] for role in ("id", "person") if declared.get(role)]
                draft, layout = read_delimited(
                    file, encoding, headings, separator, comment, kept, decimal
                )
            name_columns(draft, layout)
            if stream:
                nonmem.apply_control(draft, stream)
            by_name = roles_by_name(draft.table.columns, declared)
            nonmem.note_rounded_identifiers(draft, by_name.get("id"))
            held = roles_by_column(by_name)
            mark = values.parse_columns(draft, held, decimal, gaps, layout.na_is_label)
        metadata = interpret(draft, metadata, meaning, mark)
    except OSError as error:
        raise FileError(f"Cannot read {os.fspath(path)!r}: {error.strerror or error}.") from error
    except FileError as error:
        raise FileError(f"{file.name}: {error}") from error.__cause__
    if draft.notes:
        warn(f"{file.name}: {' '.join(draft.notes)}")
    return frames.marked(frames.to_library(draft.table, library), metadata)


def files_read(path: PathLike, control: PathLike | None) -> list[Path]:
    """Every file that `read` would open, the data of a control stream included."""
    return [_existing(path), _existing(control or path), _located(path, control)[0]]


def _located(path: PathLike, control: PathLike | None) -> tuple[Path, nonmem.Control | None]:
    """The data file, and the control stream that describes it if there is one."""
    file = _existing(path)
    if not control and file.suffix.lower() not in nonmem.CONTROL_SUFFIXES:
        return file, None
    stream = nonmem.parse_control(as_utf8(_existing(control or file).read_bytes()).decode())
    return file if control else _existing(stream.data_path(file)), stream


def _needs_conversion(frame: Frame) -> bool:
    """Whether TIME or DV holds something other than numbers, such as dates or '<0.1'."""
    roles = roles_by_name(frames.column_names(frame), frames.metadata_of(frame).declared)
    columns = (roles[role] for role in ("time", "dv") if roles.get(role))
    return any(unreadable(frames.read_column(frame, name)).any() for name in columns)


def _declared(roles: Mapping[str, Any]) -> dict[str, Any]:
    for name in roles:
        if name not in ROLE_NAMES:
            known = [*list(inspect.signature(read).parameters)[1:-1], *ROLE_NAMES]
            raise OptionError(f"read() has no option or role {name!r}. {suggestion(name, known)}")
    return normalised(roles)


def _existing(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"Expected the path of a file, not {type(path).__name__}.")
    file = Path(path).expanduser()
    if not os.path.isfile(file):
        raise FileError(f"There is no file {os.fspath(path)!r}. Check the name and the folder.")
    if not os.access(file, os.R_OK):
        raise FileError(f"There is no permission to read {os.fspath(path)!r}.")
    if (size := file.stat().st_size) > MAX_BYTES:
        raise LimitError(
            f"{file.name} has {size / 2**30:.1f} GiB, over the limit of {MAX_BYTES >> 30}. "
            "Split it by study or arm."
        )
    return file
