"""The base of every result that is not a table."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import polars as pl


class Result:
    """Gives a `@dataclass(frozen=True, repr=False)` its printing and `to_dict()`.

    Subclasses override `title` and `shown` to choose what is printed. Fields whose names start
    with an underscore are neither printed nor exported. A true field `restricted` is printed as a
    notice in the heading.
    """

    def title(self) -> str:
        return type(self).__name__

    def shown(self) -> dict[str, Any]:
        filled = ((name, value) for name, value in _public(self).items() if not _is_empty(value))
        return {name: value for name, value in filled if name != "restricted"}

    def to_dict(self) -> dict[str, Any]:
        """The result as plain Python values, ready for JSON."""
        return plain(_public(self))

    def _heading(self) -> str:
        return self.title() + (" (not releasable)" if vars(self).get("restricted") else "")

    def __repr__(self) -> str:
        shown = self.shown()
        width = max(map(len, shown), default=0)
        lines = [self._heading()]
        for name, value in shown.items():
            text = _text(value)
            if "\n" in text:
                lines += [f"  {name}", *(f"    {line}" for line in text.splitlines())]
            else:
                lines.append(f"  {name:<{width}}  {text}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th style="text-align:left;vertical-align:top">{escape(name)}</th>'
            f'<td style="text-align:left;white-space:pre-wrap">{_html(value)}</td></tr>'
            for name, value in self.shown().items()
        )
        return f"<p><strong>{escape(self._heading())}</strong></p><table>{rows}</table>"


def plain(value: Any) -> Any:
    """`value` as nested dicts, lists and scalars; frames become lists of rows."""
    if isinstance(value, Result):
        return value.to_dict()
    if is_dataclass(value):
        return plain(_public(value))
    if isinstance(value, pd.DataFrame):
        return plain(value.astype(object).where(value.notna(), None).to_dict("records"))
    if isinstance(value, pl.DataFrame):
        return plain(value.to_dicts())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _public(result: Any) -> dict[str, Any]:
    return {f.name: getattr(result, f.name) for f in fields(result) if not f.name.startswith("_")}


def _is_empty(value: Any) -> bool:
    is_sized = isinstance(value, str | tuple | list | Mapping | pd.DataFrame | pl.DataFrame)
    return value is None or (is_sized and not len(value))


def _as_pandas(table: pd.DataFrame | pl.DataFrame) -> pd.DataFrame:
    return table.to_pandas() if isinstance(table, pl.DataFrame) else table


def _text(value: Any) -> str:
    if isinstance(value, pd.DataFrame | pl.DataFrame):
        return _as_pandas(value).to_string(index=False, float_format=_text, na_rep="")
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _html(value: Any) -> str:
    if isinstance(value, pd.DataFrame | pl.DataFrame):
        table = _as_pandas(value).to_html(index=False, float_format=_text, na_rep="", border=0)
        return table.replace("\n", "")
    return escape(_text(value))
