"""Marking frames as synthetic or restricted, and checking that the mark still holds."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from synpmx_frames.errors import OptionError, RoleError
from synpmx_frames.options import require_whole
from synpmx_frames.table import frames
from synpmx_frames.table.digest import digest
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata, Provenance
from synpmx_frames.table.results import plain
from synpmx_frames.version import __version__


def provenance_of(frame: Frame) -> Provenance:
    """Where the rows came from and, for a synthetic frame, whether they are still as generated."""
    provenance = frames.metadata_of(frame).provenance
    if provenance.kind != "synthetic":
        return provenance
    return replace(provenance, unchanged=digest(frames.to_polars(frame)) == provenance.digest)


def chosen_seed(seed: int | None) -> int:
    """The caller's seed, or a fresh one that can be recorded."""
    if seed is None:
        return secrets.randbits(53)
    require_whole("seed", seed, least=0)
    return int(seed)


def mark_synthetic(
    frame: Frame,
    roles: Metadata,
    method: str,
    options: Mapping[str, Any],
    seed: int | None,
    **records: Mapping[str, Any] | None,
) -> Frame:
    """A generator's last step. `records` are the `run` and `release` of `Provenance`."""
    provenance = Provenance(
        "synthetic",
        method,
        plain(options),
        seed,
        __version__,
        digest=digest(frames.to_polars(frame)),
        **plain(records),
    )
    return frames.marked(frame, replace(roles, provenance=provenance))


def derived(table: pl.DataFrame, *inputs: Frame) -> Frame:
    """A result table in the library of the first input; restricted if any input may be real."""
    library = frames.library_of(inputs[0])
    if not reads_real_data(*inputs):
        return frames.open_result(table, library)
    restricted = Metadata(provenance=Provenance("restricted"))
    return frames.marked(frames.to_library(table, library), restricted)


def reads_real_data(*inputs: Frame) -> bool:
    """False only if every input is synthetic and exactly as it was generated."""
    return not all(provenance_of(frame).unchanged for frame in inputs)


def concat(tables: Iterable[Frame]) -> Frame:
    """Stack frames and keep their roles, which `pl.concat` loses.

    Parameters
    ----------
    tables : list of DataFrame
        Frames of one library, whose declared roles agree. IDs are left as they are.

    Returns
    -------
    DataFrame
        All rows, with every column that any frame has. It is marked synthetic only if every part
        is synthetic and unchanged.

    Examples
    --------
    >>> study = spx.example(library="polars")
    >>> parts = [study.filter(SEX="F"), study.filter(SEX="M")]
    >>> spx.concat(parts).pmx.roles.strata
    ('ARM',)
    """
    parts = list(tables)
    if not parts:
        raise OptionError("concat needs at least one frame.")
    marks = [frames.metadata_of(part) for part in parts]
    declared: dict[str, Any] = {}
    for role, value in (item for mark in marks for item in mark.declared.items()):
        if declared.setdefault(role, value) != value:
            raise RoleError(
                f"The frames disagree on {role}: {declared[role]!r} and {value!r}. "
                "Declare the same roles on each."
            )
    frame, roles = frames.stacked(parts), Metadata(declared, marks[0].found)
    if not reads_real_data(*parts):
        return mark_synthetic(frame, roles, "concat", {"parts": len(parts)}, seed=None)
    is_restricted = all(mark.provenance.kind == "restricted" for mark in marks)
    provenance = Provenance("restricted" if is_restricted else "source")
    return frames.marked(frame, replace(roles, provenance=provenance))
