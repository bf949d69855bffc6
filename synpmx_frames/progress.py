"""The progress bar for long runs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")
QUIET_SECONDS = 2


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Yield `items`, with a bar on a terminal or in a notebook once the run proves slow."""
    import sys

    from tqdm import tqdm

    watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    return tqdm(items, label, total, leave=False, delay=QUIET_SECONDS, disable=not watched)
