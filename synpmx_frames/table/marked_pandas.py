"""A pandas frame that keeps its metadata where `attrs` alone would lose it."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from synpmx_frames.table.metadata import METADATA_KEY, after_rename, footnote, is_result
from synpmx_frames.table.subclassing import LikeBase

MAX_COLUMNS = 20


class PandasFrame(pd.DataFrame, metaclass=LikeBase):
    """Metadata is one JSON string in `attrs`: cheap to copy, and written into Parquet."""

    @property
    def _constructor(self) -> type[PandasFrame]:
        return PandasFrame

    def __finalize__(self, other: Any, method: str | None = None, **kwargs: Any) -> PandasFrame:
        super().__finalize__(other, method, **kwargs)
        # pandas drops attrs from a merge or concat unless every input has the same.
        if method == "merge":
            self._inherit(other.left)
        elif method == "concat":
            self._inherit(next(iter(other.objs)))
        return self

    def compare(self, other: Any, *args: Any, **kwargs: Any) -> Any:
        """pandas compares only frames of the very same class."""
        other = pd.DataFrame(other) if isinstance(other, pd.DataFrame) else other
        return pd.DataFrame(self).compare(other, *args, **kwargs)

    def rename(self, *args: Any, **kwargs: Any) -> Any:
        before = list(self.columns)
        result = super().rename(*args, **kwargs)
        renamed = self if result is None else result
        if text := renamed.attrs.get(METADATA_KEY):
            renamed.attrs[METADATA_KEY] = after_rename(text, before, renamed.columns)
        return result

    def __repr__(self) -> str:
        return self._shown(super().__repr__, "\n{}")

    def _repr_html_(self) -> str | None:
        return self._shown(super()._repr_html_, "<p><small>{}</small></p>")

    def _shown(self, render: Callable[[], Any], footer: str) -> Any:
        """A result is read whole, and pandas would cut its sentences and hide its columns."""
        if not is_result(text := self.attrs.get(METADATA_KEY)):
            return render()
        with pd.option_context("display.max_colwidth", None, "display.max_columns", MAX_COLUMNS):
            return (shown := render()) and shown + footnote(text, footer)

    def _inherit(self, first: pd.DataFrame) -> None:
        if METADATA_KEY in first.attrs:
            self.attrs[METADATA_KEY] = first.attrs[METADATA_KEY]


def mark_pandas(frame: pd.DataFrame, text: str) -> PandasFrame:
    marked = PandasFrame(frame.copy(deep=False))
    marked.attrs = {**frame.attrs, METADATA_KEY: text}
    return marked
