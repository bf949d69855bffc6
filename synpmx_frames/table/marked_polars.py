"""Polars frames that hand their metadata on to the frames that their methods return.

Polars has no frame-level metadata, so these subclasses wrap each public method. Polars' own
classes are left untouched.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from synpmx_frames.table.marked_pandas import mark_pandas
from synpmx_frames.table.metadata import after_rename, footnote, is_result
from synpmx_frames.table.subclassing import LikeBase

# Their results are not the table any more, or are the caller's own function's to decide.
NOT_CARRIED = {"corr", "count", "describe", "null_count", "pipe", "transpose"}


class _Marked:
    pmx_metadata: str | None = None

    def __getstate__(self) -> Any:
        return super().__getstate__(), self.pmx_metadata

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state[0])  # type: ignore[misc]
        self.pmx_metadata = state[1]


class PolarsFrame(_Marked, pl.DataFrame, metaclass=LikeBase):
    def to_pandas(self, **kwargs: Any) -> Any:
        frame = super().to_pandas(**kwargs)
        return frame if self.pmx_metadata is None else mark_pandas(frame, self.pmx_metadata)

    def __str__(self) -> str:
        return self._shown(super().__str__, "\n{}")

    def _repr_html_(self, **options: Any) -> str:
        return self._shown(functools.partial(super()._repr_html_, **options), "<small>{}</small>")

    def _shown(self, render: Callable[[], str], footer: str) -> str:
        """A result is read whole, and Polars would cut it to 10 rows of 30 characters."""
        if not is_result(self.pmx_metadata):
            return render()
        with pl.Config(fmt_str_lengths=500, tbl_rows=60):
            return render() + footnote(self.pmx_metadata, footer)


class PolarsLazyFrame(_Marked, pl.LazyFrame, metaclass=LikeBase):
    pass


class _MarkedGroups:
    """Stands for a group-by object, and marks the frames that come out of it."""

    def __init__(self, groups: Any, text: str) -> None:
        self._groups, self._text = groups, text

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self._groups, name)
        if not callable(method):
            return method
        return functools.wraps(method)(lambda *a, **kw: _carried(method(*a, **kw), self._text))

    def __iter__(self) -> Iterator[Any]:
        return ((key, mark_polars(part, self._text)) for key, part in self._groups)


def _carried(result: Any, text: str) -> Any:
    if isinstance(result, pl.DataFrame | pl.LazyFrame):
        return mark_polars(result, text)
    return _MarkedGroups(result, text) if type(result).__name__.endswith("GroupBy") else result


def mark_polars(frame: pl.DataFrame | pl.LazyFrame, text: str | None) -> Any:
    marked: Any
    if isinstance(frame, pl.DataFrame):
        marked = pl.DataFrame.clone(frame)
        marked.__class__ = PolarsFrame
    else:
        marked = pl.LazyFrame.clone(frame)
        marked.__class__ = PolarsLazyFrame
    marked.pmx_metadata = text
    return marked


def _carrying(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def carry(self: Any, *args: Any, **kwargs: Any) -> Any:
        result, text = method(self, *args, **kwargs), self.pmx_metadata
        if result is self or text is None:
            return result
        if method.__name__ == "rename" and text:
            names = (frame.collect_schema().names() for frame in (self, result))
            text = after_rename(text, *names)
        if method.__name__ == "partition_by":
            if isinstance(result, dict):
                return {key: mark_polars(part, text) for key, part in result.items()}
            return [mark_polars(part, text) for part in result]
        return _carried(result, text)

    return carry


for _subclass, _base in ((PolarsFrame, pl.DataFrame), (PolarsLazyFrame, pl.LazyFrame)):
    for _name, _member in vars(_base).items():
        _is_public = not _name.startswith("_") or _name == "__getitem__"
        _is_open = _name not in NOT_CARRIED and _name not in vars(_subclass)
        if _is_public and _is_open and inspect.isfunction(_member):
            setattr(_subclass, _name, _carrying(_member))
