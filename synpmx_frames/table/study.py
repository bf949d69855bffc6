"""An event table opened for work: its role columns in Polars, its roles and its event model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import LimitError, ValidationError
from synpmx_frames.options import require_whole
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.cells import floats, is_numeric_text, numbers, require_numbers
from synpmx_frames.table.endpoints import EndpointType, classify_endpoints, require_known_endpoints
from synpmx_frames.table.events import UNREAD_ROLES, Events, build_events
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.recognise import recognise, require_core_roles
from synpmx_frames.table.roles import NUMERIC_ROLES, Roles, limited_to, normalised, roles_by_column

MAX_ROWS = 20_000_000


@dataclass(frozen=True)
class Study:
    frame: Frame  # the caller's own frame, collected
    data: pl.DataFrame  # the role columns, in the frame's order, with numeric text parsed
    roles: Roles
    metadata: Metadata
    categories: frozenset[str] = frozenset()  # the columns with a categorical dtype

    @property
    def library(self) -> str:
        return frames.library_of(self.frame)

    @cached_property
    def events(self) -> Events:
        return build_events(self.data, self.roles)

    @cached_property
    def endpoint_types(self) -> dict[str, EndpointType]:
        return classify_endpoints(self.events, self.roles)

    @cached_property
    def baseline(self) -> pl.DataFrame:
        """Per subject, in `events.subject` order: the ID and each covariate's first value."""
        roles = self.roles
        names = dict.fromkeys([*roles.covariates, *roles.time_varying, *roles.strata])
        first = self.data.group_by(roles.id, maintain_order=True)
        return first.agg(pl.col(list(names)).first(ignore_nulls=True))

    @cached_property
    def people(self) -> np.ndarray:
        """Per subject, a code for the person; several IDs can be one person."""
        subject, n = self.events.subject, self.events.n_subjects
        if not self.roles.person or not n:
            return np.arange(n)
        column = self.data[self.roles.person]
        first = ragged.first_rows(column.is_not_null().to_numpy(), subject, n)
        alone = np.where(first < 0, np.arange(n), -1)
        return ragged.codes_of(ragged.pick(ragged.codes_of(column), first, -1), alone)

    def floats(self, column: str) -> np.ndarray:
        """With NaN in the column's gaps."""
        return floats(self.data[column])

    def values(self, role: str, absent: float = np.nan) -> np.ndarray:
        """A role's column as `floats`, or `absent` throughout if the table lacks it."""
        if column := getattr(self.roles, role):
            return self.floats(column)
        return np.full(self.data.height, float(absent))

    def zero_filled(self, role: str) -> np.ndarray:
        """A role's values, with 0 for gaps and for an absent column."""
        values = self.values(role, 0)
        return np.where(np.isnan(values), 0, values)

    def with_columns(self, columns: Sequence[pl.Series]) -> Study:
        """The study with these columns replaced. The event model is kept unless it reads one."""
        if not columns:
            return self
        changed = replace(self, data=self.data.with_columns(columns))
        self.share_events(changed, changed.data.to_dict(), self.roles)
        return changed

    def share_events(self, table: Any, columns: Mapping[str, pl.Series], roles: Roles) -> None:
        """Fill another table's cached `events`, if its columns and roles would give the same."""
        unread = dict.fromkeys([*UNREAD_ROLES, "person", "hide", "derived", "endpoint_types"])
        read = vars(roles) | unread
        if (
            read == vars(self.roles) | unread
            and all(columns[n].equals(self.data[n]) for n in roles_by_column(read | {"id": None}))
            and np.array_equal(ragged.codes_of(columns[roles.id]), self.events.subject)
        ):
            vars(table)["events"] = self.events

    def is_categorical(self, column: str) -> bool:
        """Strata, text, booleans and categorical dtypes; not numbers, however few."""
        return (
            column in self.roles.strata
            or not self.data[column].dtype.is_numeric()
            or column in self.categories
        )


def open_study(frame: Frame | Study, *, like: Study | None = None, strict: bool = True) -> Study:
    """Open a frame. With `like`, read it with that study's roles wherever it has the columns.

    Unless `strict`, an empty table is accepted and text in a numeric role becomes null.
    """
    if isinstance(frame, Study):
        return frame
    frame = frames.collected(frame)
    if len(frame) > MAX_ROWS:
        raise LimitError(
            f"The table has {len(frame):,} rows, over the limit of {MAX_ROWS:,}. "
            "Work on one study or arm at a time."
        )
    columns, metadata = frames.column_names(frame), frames.metadata_of(frame)
    read = cache(partial(frames.read_column, frames.without_attrs(frame)))
    if like:
        held_by = vars(like.roles)
        if not like.roles.dvid and len(like.events.endpoints) > 1:
            held_by = held_by | {"dvid": (like.roles.cmt,)}  # even if one compartment is left
        metadata = replace(metadata, declared=limited_to(held_by, columns), found={})
    metadata = replace(metadata, found=recognise(columns, metadata.declared, metadata.found, read))
    roles = roles_from(metadata)
    require_core_roles(vars(roles), columns, frames.index_names(frame))
    if strict and not len(frame):
        raise ValidationError("The table has no rows. Check the filter or file that it came from.")

    categories = frames.declared_categories(frame)

    def parsed(column: pl.Series, held: list[str]) -> pl.Series:
        if held[0] in NUMERIC_ROLES and not column.dtype.is_numeric():
            return require_numbers(column, held[0]) if strict else numbers(column)
        is_label = held[0] in ("id", "person") or column.name in categories
        return numbers(column) if not is_label and is_numeric_text(column) else column

    held = roles_by_column(vars(roles))
    data = pl.DataFrame([parsed(read(name), held[name]) for name in columns if name in held])
    return Study(frame, data, roles, metadata, categories)


def require_output_size(name: str, n: int, rows_each: float) -> None:
    """`n` is the option called `name`: how many subjects or rows a generator is asked for."""
    require_whole(name, n)
    if (rows := int(n) * rows_each) > MAX_ROWS:
        raise LimitError(
            f"{name}={n:,} would make about {rows:,.0f} rows, over the limit of {MAX_ROWS:,}. "
            "Generate several smaller tables with different seeds."
        )


def roles_from(metadata: Metadata) -> Roles:
    roles = Roles(**{**metadata.found, **metadata.declared})
    if roles.dose_covariate and roles.dose_covariate not in roles.covariates + roles.time_varying:
        return replace(roles, covariates=(*roles.covariates, roles.dose_covariate))
    return roles


def with_roles(frame: Frame, roles: Roles | None = None, /, **declared: Any) -> Frame:
    """Declare what columns are for, and return a copy that carries those roles.

    Standard names (ID, TIME, DV, AMT, ...) need no declaration. A declaration wins over them and
    adds to earlier ones.

    Parameters
    ----------
    roles : Roles, optional
        Another frame's `.pmx.roles`, to declare all of them again.
    **declared
        A column name, or a list of names, for each role that `help(spx.Roles)` lists. None
        switches a role off.

    Returns
    -------
    DataFrame
        The same rows and columns, with the roles. A LazyFrame stays lazy.

    Examples
    --------
    >>> table = pd.DataFrame({"ID": 1, "TIME": [1, 2], "LEVEL": [4.1, 2.5], "WT": 70})
    >>> table.pmx.with_roles(dv="LEVEL", covariates=["WT"]).pmx.roles.dv
    'LEVEL'
    """
    given = {role: value for role, value in vars(roles).items() if value} if roles else {}
    declared = normalised(given | declared)
    metadata, table = frames.metadata_of(frame), frames.collected(frame)
    columns = frames.column_names(table)
    metadata = replace(metadata, declared={**metadata.declared, **declared})
    read = cache(partial(frames.read_column, table))
    metadata = replace(metadata, found=recognise(columns, metadata.declared, metadata.found, read))
    if names := list(declared.get("endpoint_types", ())):
        study = open_study(frames.marked(table, metadata), strict=False)
        require_known_endpoints(study.events, study.roles, names)
    return frames.marked(frame, metadata)


def roles_of(frame: Frame) -> Roles:
    """The frame's roles, declared and recognised."""
    return open_study(frame, strict=False).roles
