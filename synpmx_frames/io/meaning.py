"""From parsed cells to an event table: times, censoring, IDs and roles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from synpmx_frames.errors import FileError, RoleError
from synpmx_frames.io import nonmem, values
from synpmx_frames.io.censoring import Limit, convert_censoring, note_unused_flags
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.standard import split_shared_rows
from synpmx_frames.io.times import convert_times
from synpmx_frames.table import frames
from synpmx_frames.table.cells import numbers, unreadable
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.recognise import AmbiguousRoleError, recognise
from synpmx_frames.table.roles import NUMERIC_ROLES, REQUIRED_ROLES
from synpmx_frames.table.study import open_study, with_roles
from synpmx_frames.wrangle.rows import resolve_ids

SHARED_ROW_CHOICES = ("split", "dose", "observation", "both")


@dataclass(frozen=True)
class Meaning:
    """The options that say what a file's cells mean, whatever its format."""

    missing: Sequence[object] = ()
    date: str | bool | None = None
    date_order: str | None = None
    limits: Mapping[int, Limit] = field(default_factory=lambda: {1: None, -1: None})
    blq: str | None = None
    ids: str | None = None
    dose_with_dv: str | None = None

    @property
    def censors(self) -> bool:
        return bool(self.blq) or any(limit is not None for limit in self.limits.values())


def roles_by_name(columns: Sequence[str], declared: Mapping[str, Any]) -> dict[str, Any]:
    """Roles before the cells are parsed. One with two candidates is left for the caller."""
    try:
        return {**recognise(columns, declared, {}, None), **declared}
    except AmbiguousRoleError as error:
        return roles_by_name(columns, {**declared, error.role: None})


def interpret(draft: Draft, metadata: Metadata, meaning: Meaning, mark: str) -> Metadata:
    """Bring parsed cells into the conventions of an event table, and settle their roles."""
    values.tidy_numbers(draft, meaning.missing)
    roles = roles_by_name(draft.table.columns, metadata.declared)
    if roles.get("id") and roles.get("time"):
        subject = draft.table[roles["id"]]
        subject = subject.rle_id() if meaning.ids == "split" else subject
        convert_times(draft, roles, subject, meaning.date, meaning.date_order)
        if draft.is_nonmem_output:
            nonmem.interpret_output(draft, roles)
    try:
        metadata = frames.metadata_of(
            with_roles(frames.marked(draft.table, metadata), **metadata.declared)
        )
    except AmbiguousRoleError as error:
        if meaning != Meaning():
            raise
        draft.notes.append(str(error))
        return metadata
    roles = {**metadata.found, **metadata.declared}
    if lacking := [role for role in REQUIRED_ROLES if not roles.get(role)]:
        if meaning.ids or meaning.censors:
            raise RoleError(f"No column has the role {lacking[0]!r}. Name it with {lacking[0]}=.")
        return metadata

    if meaning.censors or draft.table[roles["dv"]].dtype == pl.String:
        study = open_study(frames.marked(draft.table, metadata), strict=False)
        if cens := convert_censoring(draft, study, meaning.limits, meaning.blq, mark):
            metadata = replace(metadata, declared={**metadata.declared, "cens": cens})
            roles["cens"] = cens
    if not roles.get("cens") and not meaning.blq:
        note_unused_flags(draft)
    for role in filter(roles.get, NUMERIC_ROLES):
        if (column := draft.table[roles[role]]).dtype == pl.String:
            remedy = "Correct those cells, or list marks that mean missing in missing=."
            draft.refuse(column, unreadable(column), f"({role}) has text among its numbers", remedy)
            draft.put(numbers(column))
    if roles.get("amt") and not roles.get("evid"):
        _settle_shared_rows(draft, roles, meaning.dose_with_dv)
    if meaning.ids:
        draft.table = frames.to_polars(
            resolve_ids(frames.marked(draft.table, metadata), meaning.ids)
        )
    return metadata


def _settle_shared_rows(draft: Draft, roles: Mapping[str, Any], choice: str | None) -> None:
    amt, dv = draft.table[roles["amt"]], draft.table[roles["dv"]]
    is_shared = (amt != 0) & (dv != 0)
    if roles.get("mdv"):
        is_shared &= draft.table[roles["mdv"]].ne_missing(1)
    if not (is_shared := is_shared.fill_null(False)).any() or choice == "both":
        return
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
        draft.table = split_shared_rows(draft.table, roles, is_shared.to_numpy())
    else:
        draft.put((dv if choice == "dose" else amt).set(is_shared, None))
