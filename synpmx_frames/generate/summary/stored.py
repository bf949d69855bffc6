"""The file of a trial summary, format 2.

`format2.schema.json` is the format's definition, for other tools too. A test holds the model's
classes to it, so that none of them can change the file unnoticed.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from synpmx_frames.generate.columns import ColumnPlan
from synpmx_frames.generate.model import StudyModel

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FORMAT_VERSION = 2
KIND = "trial summary"
LINE_WIDTH = 160


@dataclass(frozen=True)
class Contents:
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    subjects: int
    library: Literal["pandas", "polars"]
    roles: dict[str, Any]  # of the table that comes out
    integers: tuple[str, ...]  # the columns that have an integer dtype
    model: StudyModel
    columns: ColumnPlan


@cache
def adapter() -> TypeAdapter[Contents]:
    from pydantic import TypeAdapter

    return TypeAdapter(Contents)


def to_plain(contents: Contents) -> dict[str, Any]:
    """What has its default value is left out."""
    plain = adapter().dump_python(contents, mode="json", exclude_defaults=True, warnings=False)
    return {
        "format": FORMAT_VERSION,
        "kind": KIND,
        **plain,
        "columns": contents.columns.model_dump(mode="json"),
    }


def from_plain(saved: dict[str, Any]) -> Contents:
    if saved["kind"] != KIND:
        raise ValueError("its kind is not that of a trial summary")
    return adapter().validate_python(
        {key: value for key, value in saved.items() if key not in ("format", "kind")}
    )


def to_json(plain: Any, indent: str = "") -> str:
    """Indented for reading, with whatever fits on one line kept there."""
    text = json.dumps(plain, ensure_ascii=False, allow_nan=False)
    if (
        len(text) + len(indent) <= LINE_WIDTH
        or not isinstance(plain, dict | list)
        or not re.search(r"[\[{]", text[1:])
    ):
        return text
    inner = indent + " "
    if isinstance(plain, dict):
        lines = (
            f"{json.dumps(key, ensure_ascii=False)}: {to_json(value, inner)}"
            for key, value in plain.items()
        )
    else:
        lines = (to_json(value, inner) for value in plain)
    return f"{text[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{text[-1]}"
