"""A pandas frame that keeps its metadata where `attrs` alone would lose it."""

from __future__ import annotations

from typing import Any

import pandas as pd

from synpmx_frames.table.metadata import METADATA_KEY, after_rename


class PandasFrame(pd.DataFrame):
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

    def rename(self, *args: Any, **kwargs: Any) -> Any:
        before = list(self.columns)
        result = super().rename(*args, **kwargs)
        renamed = self if result is None else result
        if text := renamed.attrs.get(METADATA_KEY):
            renamed.attrs[METADATA_KEY] = after_rename(text, before, renamed.columns)
        return result

    def _inherit(self, first: pd.DataFrame) -> None:
        if METADATA_KEY in first.attrs:
            self.attrs[METADATA_KEY] = first.attrs[METADATA_KEY]


def mark_pandas(frame: pd.DataFrame, text: str) -> PandasFrame:
    # Before copy-on-write (pandas 3), a shallow copy would let edits reach the caller's frame.
    marked = PandasFrame(frame.copy(deep=pd.__version__.startswith("2.")))
    marked.attrs = {**frame.attrs, METADATA_KEY: text}
    return marked
