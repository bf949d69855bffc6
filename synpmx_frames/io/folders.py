"""A folder of a study's tables, and another that is written to take its place."""

import os
import secrets
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from synpmx_frames.errors import FileError, OptionError, listing, warn
from synpmx_frames.io import values, writer
from synpmx_frames.io.datasets import R_SUFFIXES, SAS_SUFFIXES
from synpmx_frames.io.delimited import read_plain
from synpmx_frames.io.parquet import PARQUET_SUFFIXES, read_parquet
from synpmx_frames.io.reader import locate
from synpmx_frames.io.settings import Settings
from synpmx_frames.io.source_file import SourceFile
from synpmx_frames.io.whole_files import expanded, require_apart
from synpmx_frames.io.workbooks import EXCEL_SUFFIXES
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata

READING_OPTIONS = ("separator", "decimal", "encoding", "missing")
# What each kind of file is written as.
WRITTEN_AS = (
    dict.fromkeys(SAS_SUFFIXES, ".xpt")
    | dict.fromkeys((*R_SUFFIXES, *EXCEL_SUFFIXES), ".csv")
    | {suffix: suffix for suffix in writer.SUFFIXES}
)


@dataclass(frozen=True)
class SourceFolder:
    """Each table is named after its file, and read with its cells as they stand."""

    files: dict[str, SourceFile]
    output: Path

    @classmethod
    def open(
        cls,
        path: Path,
        output: Path,
        *,
        other_outputs: Sequence[Path] = (),
        skipped: Collection[str] = (),
        **settings: Any,
    ) -> SourceFolder:
        """`skipped` are the names, in capitals, of tables to leave out."""
        if wrong := [name for name in settings if name not in READING_OPTIONS]:
            raise OptionError(f"A folder of tables takes no setting {listing(wrong)}.")
        try:
            entries = sorted(p for p in expanded(path).iterdir() if not p.name.startswith("."))
            _require_free(path, output, other_outputs)
        except OSError as error:
            raise FileError(f"Cannot read {error.filename!r}: {error.strerror}.") from error
        require_apart([path, *entries], [output, *other_outputs])
        files, left_out, renamed = dict[str, SourceFile](), [], []
        for entry in entries:
            suffix = next((s for s in WRITTEN_AS if entry.name.lower().endswith(s)), "")
            name = entry.name[: -len(suffix)]
            if not (suffix and entry.is_file()) or name.upper() in skipped:
                left_out.append(entry.name)
                continue
            if name in files:
                raise FileError(
                    f"{files[name].source.file.name} and {entry.name} would both be the table "
                    f"{name!r}. Move one out of the folder."
                )
            target = entry.name if WRITTEN_AS[suffix] == suffix else name + WRITTEN_AS[suffix]
            renamed += [target] * (target != entry.name)
            files[name] = _opened(entry, output / target, settings)
        if not files:
            raise FileError(f"There is no table in {path}: no {listing(WRITTEN_AS, 20)} file.")
        if left_out:
            warn(
                f"These hold no table of subjects' rows, and are left out: {listing(left_out, 30)}."
            )
        if renamed:
            warn(f"Their own formats cannot be written, so these change: {listing(renamed, 30)}.")
        return cls(files, output)

    @property
    def tables(self) -> dict[str, Frame]:
        return {name: file.frame for name, file in self.files.items()}

    def write(self, synthetic: Mapping[str, Frame]) -> None:
        """The folder appears only when every file in it is whole."""
        target = Path(os.path.realpath(expanded(self.output)))
        temporary = target.parent / f".{secrets.token_hex(8)}.tmp"
        try:
            temporary.mkdir()
            if target.is_dir():
                shutil.copymode(target, temporary)
            for name, file in self.files.items():
                try:
                    replace(file, output=temporary / file.output.name).write(synthetic[name])
                except FileError as error:
                    raise FileError(f"{file.output.name}: {error}") from error.__cause__
            if target.is_dir():
                target.rmdir()
            temporary.rename(target)
        except OSError as error:
            raise FileError(f"Cannot write {str(self.output)!r}: {error.strerror}.") from error
        finally:
            shutil.rmtree(temporary, ignore_errors=True)


def _require_free(source: Path, output: Path, others: Sequence[Path]) -> None:
    """Nothing real may lie in a folder that is to be sent out."""
    real, target = (Path(os.path.realpath(expanded(path))) for path in (source, output))
    if target == real:
        raise FileError(f"Writing {output} would overwrite the source. Choose another folder.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise FileError(f"{output} exists, and is not an empty folder. Choose a new name.")
    for other in others:
        if Path(os.path.realpath(expanded(other))).is_relative_to(target):
            raise FileError(f"{other} shows real data, so it must lie outside {output}.")


def _opened(path: Path, output: Path, settings: dict[str, Any]) -> SourceFile:
    source = locate(path, Settings.of(**settings))
    with source.named_errors():
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return SourceFile(read_parquet(source.file, "polars"), source, output, None, {})
        if source.is_text:
            draft, labels = read_plain(source.file, source.settings), Metadata().labels
            # Beside empty cells, NA is a label, such as North America's.
            has_empty = any(column.has_nulls() for column in draft.table)
            if draft.table.height:
                values.parse_columns(draft, {}, source.settings, na_is_label=has_empty)
        else:
            draft, stored = source.cells(whole=True)
            labels = stored.labels
    return SourceFile(
        frames.marked(draft.table, Metadata(labels=labels)), source, output, draft, {}
    )
