"""The file of a trial summary, format 2.

`format2.schema.json` is the format's definition, for other tools too. A test holds the model's
classes to it, so that none of them can change the file unnoticed.
"""

import json
import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, cast

lazy from pydantic import TypeAdapter

from synpmx_frames.errors import LimitError
from synpmx_frames.generate.columns import ColumnPlan
from synpmx_frames.generate.model import StudyModel
from synpmx_frames.generate.ranges import Count
from synpmx_frames.generate.source import FittedSource
from synpmx_frames.table import frames
from synpmx_frames.table.results import plain
from synpmx_frames.table.roles import Roles, normalised

FORMAT_VERSION = 2
KIND = "trial summary"
LINE_WIDTH = 160
MAX_CYCLES = 20_000  # in a record of individual dosing; they are drawn one after another
LONG_PARTS = ("protocols", "encoding")  # of the model, which the file has after its parameters
Library = Literal["pandas", "polars"]


@dataclass(frozen=True)
class Contents:
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    subjects: Count
    library: Library
    roles: dict[str, Any]  # of the table that comes out
    integers: tuple[str, ...]  # the columns that have an integer dtype
    model: StudyModel
    columns: ColumnPlan

    def __post_init__(self) -> None:
        model, header = self.model, {heading.written for heading in self.columns.header}
        if not header.issuperset((*Roles(**normalised(self.roles)).columns(), *self.integers)):
            raise ValueError("the roles or the integers name a column that the header lacks")
        drawn, rebuilt = Roles(**normalised(model.roles)), self.columns.structure
        if any(getattr(drawn, r) != getattr(rebuilt, r) for r in self.columns.roles if r != "cens"):
            raise ValueError("the model and the columns differ in their roles")
        if not (self.subjects and model.people and any(arm.subjects for arm in model.arms)):
            raise ValueError("it has no subjects")
        for arm in model.arms:
            if arm.protocol >= len(model.protocols) or len(arm.first_steps) != len(model.lines):
                raise ValueError("an arm needs a protocol, and a first step for each line")
        for protocol in model.protocols:
            for row in protocol.rows:
                if not (
                    -1 <= row.line < len(model.lines) and -1 <= row.endpoint < len(model.series)
                ):
                    raise ValueError("a planned row names a line or a series that is not there")


def contents_of(source: FittedSource) -> Contents:
    study, model = source.study, source.fit.model
    roles = plain(study.roles)
    kept = (*model.endpoint_models, roles["dv"])
    roles["endpoint_types"] = {k: v for k, v in roles["endpoint_types"].items() if k in kept}
    schema = frames.to_polars(study.frame.head(1)).schema
    return Contents(
        subjects=study.events.n_subjects,
        library=cast(Library, study.library),
        roles={role: value for role, value in roles.items() if value},
        integers=tuple(name for name, dtype in schema.items() if dtype.is_integer()),
        model=model,
        columns=source.reduction.plan,
    )


@cache
def adapter() -> TypeAdapter[Contents]:
    return TypeAdapter(Contents)


def to_plain(contents: Contents) -> dict[str, Any]:
    """What has its default value is left out."""
    whole, short = (
        adapter().dump_python(contents, mode="json", exclude_defaults=is_short, warnings=False)
        for is_short in (False, True)
    )
    short["columns"] = _with_kinds(short["columns"], whole["columns"])
    for name in LONG_PARTS:
        short["model"][name] = short["model"].pop(name)
    return {"format": FORMAT_VERSION, "kind": KIND, **short}


def _with_kinds(short: Any, whole: Any) -> Any:
    """A column's rule is known by its `kind`, which therefore stays though it is a default."""
    if isinstance(short, dict):
        kept = (key for key in whole if key in short or key == "kind")
        return {key: _with_kinds(short.get(key, whole[key]), whole[key]) for key in kept}
    return list(map(_with_kinds, short, whole, strict=False)) if isinstance(short, list) else short


def from_plain(saved: dict[str, Any]) -> Contents:
    if saved["kind"] != KIND:
        raise ValueError("its kind is not that of a trial summary")
    json.dumps(saved, allow_nan=False)  # the schema lets NaN pass inside a named tuple
    contents = adapter().validate_python(
        {key: value for key, value in saved.items() if key not in ("format", "kind")}
    )
    cycles = max(own.length.range[1] * bool(own.stages) for own in contents.model.protocols)
    if cycles > MAX_CYCLES:
        raise LimitError(
            f"A subject has up to {cycles:,.0f} dose rows, over a trial summary's limit of "
            f"{MAX_CYCLES:,}. Write repeated doses with ADDL."
        )
    return contents


def to_json(part: Any, indent: str = "") -> str:
    """Indented for reading, with each planned row, and whatever else fits, on one line."""
    text = json.dumps(part, ensure_ascii=False, allow_nan=False)
    if (
        len(text) + len(indent) <= LINE_WIDTH
        or text.startswith('{"cycle":')
        or not isinstance(part, dict | list)
        or not re.search(r"[\[{]", text[1:])
    ):
        return text
    inner = indent + " "
    if isinstance(part, dict):
        lines = (
            f"{json.dumps(key, ensure_ascii=False)}: {to_json(value, inner)}"
            for key, value in part.items()
        )
    else:
        lines = (to_json(value, inner) for value in part)
    return f"{text[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{text[-1]}"
