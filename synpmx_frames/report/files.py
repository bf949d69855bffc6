"""Reports on files, whose record names the file and its SHA-256."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from synpmx_frames.io.reader import locate, read
from synpmx_frames.io.settings import Settings
from synpmx_frames.io.whole_files import require_apart
from synpmx_frames.report.report import Report, report

# The source's roles are lent to the synthetic table, which may lack these columns.
DESCRIBING_ROLES = ("covariates", "time_varying", "strata", "keep", "hide", "derived", "dvid")
FORMAT_OPTIONS = ("sheet", "separator", "decimal", "encoding", "names", "control")


def report_on_files(source: Path, synthetic: Path, page: Path, **settings: Any) -> Report:
    """Judge any generator's file, read as the source is, and write the page."""
    real = locate(source, Settings.of(**settings))
    control = real.settings.control
    require_apart([source, real.file, synthetic, Path(control or source)], [page])
    is_alike = synthetic.suffix.lower() == real.file.suffix.lower()
    own = {name: value for name, value in settings.items() if name not in DESCRIBING_ROLES}
    if is_alike:
        own |= {"control": control} if control else {}
    else:
        own = {name: value for name, value in own.items() if name not in FORMAT_OPTIONS}
    found = report(read(source, "polars", **settings), read(synthetic, "polars", **own))
    return saved_for(found, synthetic, page)


def saved_for(found: Report, file: Path, page: Path) -> Report:
    """Write the page of a report on the table that `file` holds."""
    found = with_file(found, file)
    found.save(page)
    return found


def with_file(found: Report, file: Path) -> Report:
    with file.expanduser().open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    return replace(found, record={**found.record, "file": file.name, "sha256": sha256})
