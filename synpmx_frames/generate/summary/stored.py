"""The file of a trial summary, format 2.

`format2.schema.json` is the format's definition, for other tools too. A test holds the model's
classes to it, so that none of them can change the file unnoticed.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, cast

from synpmx_frames.generate.columns import ColumnPlan
from synpmx_frames.generate.model import StudyModel
from synpmx_frames.generate.source import FittedSource
from synpmx_frames.table import frames
from synpmx_frames.table.results import plain

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FORMAT_VERSION = 2
KIND = "trial summary"
LINE_WIDTH = 160
Library = Literal["pandas", "polars"]


@dataclass(frozen=True)
class Contents:
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    subjects: int
    library: Library
    roles: dict[str, Any]  # of the table that comes out
    integers: tuple[str, ...]  # the columns that have an integer dtype
    model: StudyModel
    columns: ColumnPlan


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
    from pydantic import TypeAdapter

    return TypeAdapter(Contents)


def to_plain(contents: Contents) -> dict[str, Any]:
    """What has its default value is left out."""
    dumped = adapter().dump_python(contents, mode="json", exclude_defaults=True, warnings=False)
    return {
        "format": FORMAT_VERSION,
        "kind": KIND,
        **dumped,
        "columns": contents.columns.model_dump(mode="json"),
    }


def from_plain(saved: dict[str, Any]) -> Contents:
    if saved["kind"] != KIND:
        raise ValueError("its kind is not that of a trial summary")
    return adapter().validate_python(
        {key: value for key, value in saved.items() if key not in ("format", "kind")}
    )


def to_json(part: Any, indent: str = "") -> str:
    """Indented for reading, with whatever fits on one line kept there."""
    text = json.dumps(part, ensure_ascii=False, allow_nan=False)
    if (
        len(text) + len(indent) <= LINE_WIDTH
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
