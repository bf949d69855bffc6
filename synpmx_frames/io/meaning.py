"""From parsed cells to an event table: times, censoring, IDs and roles."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from synpmx_frames.errors import FileError
from synpmx_frames.io import values
from synpmx_frames.io.censoring import convert_censoring, note_unused_flags
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.nonmem_tables import interpret_output
from synpmx_frames.io.settings import Settings
from synpmx_frames.io.standard import split_shared_rows
from synpmx_frames.io.times import convert_times
from synpmx_frames.table import frames
from synpmx_frames.table.cells import numbers, unreadable
from synpmx_frames.table.conventions import PMETRICS_MISSING
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.recognise import (
    AmbiguousRoleError,
    is_pmetrics,
    recognise,
    require_core_roles,
)
from synpmx_frames.table.roles import NUMERIC_ROLES, REQUIRED_ROLES
from synpmx_frames.table.study import open_study, with_roles
from synpmx_frames.wrangle.rows import resolve_ids

PMETRICS_STEADY_STATE = -1  # in ADDL


def roles_by_name(columns: Sequence[str], declared: Mapping[str, Any]) -> dict[str, Any]:
    """Roles before the cells are parsed. One with two candidates is left for the caller."""
    try:
        return {**recognise(columns, declared, {}, None), **declared}
    except AmbiguousRoleError as error:
        return roles_by_name(columns, {**declared, error.role: None})


def interpret(draft: Draft, metadata: Metadata, settings: Settings) -> Metadata:
    """Bring parsed cells into the conventions of an event table, and settle their roles."""
    by_name = roles_by_name(draft.table.columns, metadata.declared)
    if is_pmetrics(by_name):
        _convert_pmetrics(draft, by_name)
    values.tidy_numbers(draft, settings.missing)
    if by_name.get("id") and by_name.get("time"):
        convert_times(draft, by_name, settings)
        if draft.is_nonmem_output:
            interpret_output(draft, by_name)
    try:
        metadata = frames.metadata_of(
            with_roles(frames.marked(draft.table, metadata), **metadata.declared)
        )
    except AmbiguousRoleError as error:
        if settings.converts:
            raise
        draft.notes.append(str(error))
        return replace(metadata, found={})
    roles = _working_roles(draft, metadata, settings)
    if settings.ids or settings.censors:
        require_core_roles(roles, draft.table.columns)
    if not all(map(roles.get, REQUIRED_ROLES)):
        return metadata

    if settings.censors or draft.table[roles["dv"]].dtype == pl.String:
        opened = replace(metadata, declared=roles) if settings.by_subject else metadata
        study = open_study(frames.marked(draft.table, opened), strict=False)
        if cens := convert_censoring(draft, study, settings):
            metadata = replace(metadata, declared={**metadata.declared, "cens": cens})
            roles["cens"] = cens
    if not roles.get("cens") and not settings.blq and draft.written is None:
        note_unused_flags(draft)
    adopted = {**metadata.found, **metadata.declared}
    for role in filter(adopted.get, NUMERIC_ROLES):
        if (column := draft.table[adopted[role]]).dtype == pl.String:
            remedy = "Correct those cells, or list marks that mean missing in missing=."
            draft.refuse(column, unreadable(column), f"({role}) has text among its numbers", remedy)
            draft.put(numbers(column))
    _fill_codes(draft, roles)
    return metadata


def arranged(draft: Draft, metadata: Metadata, settings: Settings) -> pl.DataFrame:
    """The table after the options that add or move rows."""
    table = draft.table
    if not metadata.found and not all(map(metadata.declared.get, REQUIRED_ROLES)):
        return table
    roles = _working_roles(draft, metadata, settings)
    if all(map(roles.get, (*REQUIRED_ROLES, "amt"))) and not roles.get("evid"):
        table = _without_shared_rows(draft, roles, settings.dose_with_dv)
    if settings.ids:
        table = frames.to_polars(resolve_ids(frames.marked(table, metadata), settings.ids))
    return table


def _working_roles(draft: Draft, metadata: Metadata, settings: Settings) -> dict[str, Any]:
    """Whether a column is adopted for a role can depend on everybody's values; its name cannot."""
    if settings.by_subject:
        return roles_by_name(draft.table.columns, metadata.declared)
    return {**metadata.found, **metadata.declared}


def _convert_pmetrics(draft: Draft, roles: Mapping[str, Any]) -> None:
    out = draft.table[roles["dv"]]
    if (is_lost := (numbers(out) == PMETRICS_MISSING).fill_null(False)).any():
        draft.put(out.set(is_lost, None))
        draft.notes.append(f"As in Pmetrics, -99 in {out.name!r} is missing.")
    if roles.get("addl") and not roles.get("ss"):
        addl = draft.table[roles["addl"]]
        if (is_steady := (numbers(addl) == PMETRICS_STEADY_STATE).fill_null(False)).any():
            draft.put(addl.set(is_steady, None), is_steady.cast(pl.Int64).alias("SS"))
            draft.notes.append(f"As in Pmetrics, -1 in {addl.name!r} is steady state, now in 'SS'.")


def _fill_codes(draft: Draft, roles: Mapping[str, Any]) -> None:
    """NONMEM reads a gap as 0, and its users leave MDV or EVID empty on observations."""
    for role in ("mdv", "evid") if draft.is_nonmem_input else ("mdv",):
        if not roles.get(role) or not (column := draft.table[roles[role]]).has_nulls():
            continue
        # Elsewhere a gap beside an empty DV stays, since it cannot mean that DV is measured.
        has_value = draft.table[roles["dv"]].is_not_null() | draft.is_nonmem_input
        codes = numbers(column).set(column.is_null() & has_value, 0)
        if not unreadable(column).any():
            draft.put(codes.cast(pl.Int64) if values.is_whole(codes) else codes)


def _without_shared_rows(
    draft: Draft, roles: Mapping[str, Any], choice: str | None
) -> pl.DataFrame:
    amt, dv = draft.table[roles["amt"]], draft.table[roles["dv"]]
    is_shared = (numbers(amt) != 0) & (numbers(dv) != 0)
    if roles.get("mdv"):
        is_shared &= numbers(draft.table[roles["mdv"]]).ne_missing(1)
    if not (is_shared := is_shared.fill_null(False)).any() or choice == "both":
        return draft.table
    if choice is None and (draft.is_nonmem_input or draft.is_nonmem_output):
        choice = "dose"
        where = draft.where(is_shared)
        draft.notes.append(f"Cleared {dv.name!r} on doses, where NONMEM ignores it ({where}).")
    if choice is None:
        raise FileError(
            f"With no EVID, {amt.name!r} and {dv.name!r} are both filled on "
            f"{draft.where(is_shared)}, and tools disagree on what that means. Pass dose_with_dv= "
            "'split' (a sample, then a dose), 'both' (the same, on one row), 'dose' or "
            f"'observation'. If {amt.name!r} is no dose, pass amt=None."
        )
    if choice == "split":
        return split_shared_rows(draft.table, roles, is_shared.to_numpy())
    return draft.table.with_columns((dv if choice == "dose" else amt).set(is_shared, None))
