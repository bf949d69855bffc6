"""The progress bar for long runs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
QUIET_SECONDS = 2


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Yield `items`, with a bar on a terminal or in a notebook once the run proves slow."""
    return _bar(items, label, total)


@contextmanager
def steps(label: str, total: int) -> Iterator[Callable[[], Any]]:
    """The same bar for a fixed number of stages; call the result after each."""
    with _bar(None, label, total) as bar:
        yield bar.update


def _bar(items: Iterable[Any] | None, label: str, total: int | None) -> Any:
    from tqdm import tqdm

    watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    return tqdm(items, label, total, leave=False, delay=QUIET_SECONDS, disable=not watched)
