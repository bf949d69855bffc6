"""`spx.read`: open a file as pharmacometricians keep it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from synpmx_frames.errors import FileError, LimitError, OptionError, warn
from synpmx_frames.io import control as controls
from synpmx_frames.io import values
from synpmx_frames.io.datasets import R_SUFFIXES, SAS_SUFFIXES, read_r, read_sas
from synpmx_frames.io.decoding import decoded
from synpmx_frames.io.delimited import MAX_BYTES, read_delimited
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.ignored_rows import tidy_ignored_rows
from synpmx_frames.io.layout import name_columns
from synpmx_frames.io.meaning import arranged, interpret, roles_by_name
from synpmx_frames.io.nonmem_tables import note_rounded_identifiers
from synpmx_frames.io.parquet import PARQUET_SUFFIXES, read_parquet
from synpmx_frames.io.settings import Limit, PathLike, Settings
from synpmx_frames.io.whole_files import expanded
from synpmx_frames.io.workbooks import EXCEL_SUFFIXES, read_excel
from synpmx_frames.progress import shows_progress
from synpmx_frames.table import frames
from synpmx_frames.table.cells import unreadable
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.recognise import is_pmetrics
from synpmx_frames.table.roles import roles_by_column
from synpmx_frames.table.study import with_roles


@shows_progress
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
    """Read an event table from a file, with its roles recognised.

    Clock times become elapsed hours, and entries such as `<0.1` become censored values. One warning
    tells what was left out or converted. Where a file is ambiguous, a `FileError` names the lines
    and the option that settles it.

    Parameters
    ----------
    path : str or path
        Delimited text, `$TABLE` output, a NONMEM control stream (.mod, .ctl), a workbook, a SAS or
        R data set, or Parquet.
    library : {"pandas", "polars"}
        The kind of frame to return.
    names : str or list of str, optional
        Column names, for a file without a header or in place of one.
    control : str or path, optional
        A control stream whose `$INPUT` and `$DATA` describe the file.
    separator : str, optional
        One character, with " " for runs of spaces. By default it is found.
    decimal : {".", ","}, optional
        The decimal mark. With it, each subject's cells are read without regard to the others',
        as the private engines need.
    encoding : str, optional
        Needed for text other than UTF-8, UTF-16 and Windows-1252.
    comment : str, optional
        The first character of rows to leave out. "@" means any letter, as in NONMEM.
    sheet : str, optional
        The worksheet, or the data frame of an .rda file, where there are several.
    missing : value or list, optional
        Further marks for missing, such as `[-99, "ND"]`.
    date : str or False, optional
        The column with the date or day of each clock time, or False for none.
    date_order : {"dmy", "mdy", "ymd", "ydm"}, optional
        The order of day, month and year.
    lloq, uloq : float, dict or str, optional
        A limit of quantification: a number, a number for each endpoint, or a column's name.
    blq : str, optional
        The column that flags values below the limit.
    ids : {"merge", "split"}, optional
        Whether an ID that comes back after other subjects is the same person or a new one.
    dose_with_dv : {"split", "both", "dose", "observation"}, optional
        What a row with both AMT and DV is, in a file without EVID.
    **roles
        Roles, as in `df.pmx.with_roles`.

    Returns
    -------
    DataFrame
        The table, carrying its roles.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("pk.csv").write_text("ID,TIME,AMT,DV\\n1,08:00,100,.\\n1,10:30,.,<0.1\\n")
    >>> study = spx.read("pk.csv")
    >>> study["TIME"].tolist(), study["CENS"].tolist()
    ([0.0, 2.5], [0, 1])
    """
    options = {name: value for name, value in locals().items() if name in Settings.__annotations__}
    frames.require_library(library)
    source = locate(path, Settings.of(**options, **roles))
    with source.named_errors():
        if source.file.suffix.lower() in PARQUET_SUFFIXES:
            frame = read_parquet(source.file, library)
            declared = source.settings.declared
            frame = with_roles(frame, **declared) if declared else frame
            if not source.settings.converts and not _needs_conversion(frame):
                return frame
        return source.finish(*source.open(whole=False), library)


@dataclass(frozen=True)
class Located:
    """A data file, with the control stream that describes it if there is one."""

    file: Path
    settings: Settings
    control: controls.Control | None = None

    def open(self, whole: bool) -> tuple[Draft, Metadata]:
        """If `whole`, no column or data row is left out, and the cells as written are kept too."""
        draft, metadata = self.cells(whole)
        metadata = interpret(draft, metadata, self.settings)
        if self.control and not whole:
            controls.translate(draft, self.control, {**metadata.found, **metadata.declared})
        return draft, metadata

    def cells(self, whole: bool) -> tuple[Draft, Metadata]:
        """The table as the file has it, before it is read as an event table."""
        metadata, suffix = Metadata(self.settings.declared), self.file.suffix.lower()
        if suffix in PARQUET_SUFFIXES:
            frame = read_parquet(self.file, "polars")
            draft, stored = Draft.of(frames.to_polars(frame)), frames.metadata_of(frame)
            metadata = replace(stored, declared={**stored.declared, **metadata.declared})
        elif suffix in SAS_SUFFIXES:
            draft, labels = read_sas(self.file, self.settings.encoding)
            metadata = replace(metadata, labels=labels)
        elif suffix in R_SUFFIXES:
            draft = read_r(self.file, self.settings)
        else:
            draft = self._parsed(whole)
        if whole and draft.written is None:
            draft.written, draft.positions = draft.table, [*draft.table.columns]
        return draft, metadata

    @property
    def is_text(self) -> bool:
        binary = (*PARQUET_SUFFIXES, *SAS_SUFFIXES, *R_SUFFIXES, *EXCEL_SUFFIXES)
        return self.file.suffix.lower() not in binary

    def rows_used(self) -> int:
        return self._parsed(whole=False).table.height

    def finish(self, draft: Draft, metadata: Metadata, library: str) -> Frame:
        table = arranged(draft, metadata, self.settings)
        if draft.notes:
            warn(f"{self.file.name}: {' '.join(draft.notes)}")
        return frames.marked(frames.to_library(table, library), metadata)

    @contextmanager
    def named_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FileError(
                f"Cannot read {str(self.file)!r}: {error.strerror or error}."
            ) from error
        except FileError as error:
            raise FileError(f"{self.file.name}: {error}") from error.__cause__

    def _parsed(self, whole: bool) -> Draft:
        if self.file.suffix.lower() in EXCEL_SUFFIXES:
            draft, layout = read_excel(self.file, self.settings, whole)
        else:
            as_text = whole or bool(self.control and self.control.reads_spellings)
            draft, layout = read_delimited(self.file, self.settings, whole, as_text)
        name_columns(draft, layout)
        if self.control:
            controls.select_records(draft, self.control)
            if whole and (draft.form is None or draft.form.header):
                controls.name_dropped_columns(draft, layout.written)
        roles = roles_by_name(draft.table.columns, self.settings.declared)
        if whole:
            tidy_ignored_rows(draft, roles)
            draft.written = draft.table
        note_rounded_identifiers(draft, roles.get("id"))
        values.parse_columns(draft, roles_by_column(roles), self.settings, layout.na_is_label)
        return draft


def locate(path: PathLike, settings: Settings) -> Located:
    file = _existing(path)
    if not settings.control and file.suffix.lower() not in controls.CONTROL_SUFFIXES:
        return Located(file, settings)
    stream = _existing(settings.control or file)
    with Located(stream, settings).named_errors():
        control = controls.parse_control(decoded(stream.read_bytes())[0])
        data = file if settings.control else _existing(control.data_path(file))
    return Located(data, control.settings(replace(settings, control=stream)), control)


def _needs_conversion(frame: Frame) -> bool:
    """Whether TIME or DV holds something other than plain numbers, such as dates or '<0.1'."""
    roles = roles_by_name(frames.column_names(frame), frames.metadata_of(frame).declared)
    columns = (roles[role] for role in ("time", "dv") if roles.get(role))
    is_text = (unreadable(frames.read_column(frame, name)).any() for name in columns)
    return any(is_text) or (is_pmetrics(roles) and not frames.metadata_of(frame).found)


def _existing(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"Expected the path of a file, not {type(path).__name__}.")
    file = expanded(path)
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
