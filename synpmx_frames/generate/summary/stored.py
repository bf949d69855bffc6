"""Nested dataclasses of arrays as strict JSON, and back."""

from __future__ import annotations

import json
import re
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

DIGITS = 5
EXACT_FIELDS = ("levels",)


def to_plain(value: Any, name: str = "") -> Any:
    """Arrays are rounded, non-finite numbers become text, and private fields are left out."""
    if is_dataclass(value):
        public = (field.name for field in fields(value) if not field.name.startswith("_"))
        return {field: to_plain(getattr(value, field), field) for field in public}
    if isinstance(value, np.ndarray | np.generic):
        return _plain_numbers(value.tolist(), None if name in EXACT_FIELDS else DIGITS)
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item, name) for item in value]
    return _plain_numbers(value, None)


def from_plain(kind: Any, value: Any) -> Any:
    """The object of type `kind` that `to_plain` made `value` from."""
    origin, parts = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if origin is UnionType:
        return from_plain(parts[0], value)
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{name: from_plain(hints[name], item) for name, item in value.items()})
    if kind is np.ndarray:
        array = np.array(value)
        return array.astype(float) if array.dtype.kind == "U" else array
    if origin is dict:
        return {key: from_plain(parts[1], item) for key, item in value.items()}
    if origin in (list, tuple):
        return origin(from_plain(parts[0], item) for item in value)
    return float(value) if kind is float else value


def to_json(plain: Any) -> str:
    """Indented for reading, with each list of numbers on one line."""
    text = json.dumps(plain, indent=1, ensure_ascii=False, allow_nan=False)
    return re.sub(r"(?<=[\[,])\n +(?=-?\d)|(?<=\d)\n +(?=\])", " ", text)


def _plain_numbers(value: Any, digits: int | None) -> Any:
    if isinstance(value, list):
        return [_plain_numbers(item, digits) for item in value]
    if not isinstance(value, float):
        return value
    if not np.isfinite(value):
        return str(value)
    return float(f"{value:.{digits}g}") if digits else value
