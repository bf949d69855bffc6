"""The ledger: what this process has spent, and on which table."""

import threading
from collections import defaultdict
from typing import Any

import polars as pl

from synpmx_frames.errors import warn
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame

COLUMNS = {
    **dict.fromkeys(("release_id", "time", "engine"), pl.String),
    **dict.fromkeys(("epsilon", "running_total"), pl.Float64),
}
_entries: list[tuple[Any, ...]] = []
_spent: dict[str, float] = defaultdict(float)  # by fingerprint, which never leaves this module
_lock = threading.Lock()


def ledger(library: str = "pandas") -> Frame:
    """Every private release that this process has begun, oldest first.

    Other processes, and edited or filtered copies of a table, are counted apart, although their
    epsilons add up just the same.

    Parameters
    ----------
    library : {"pandas", "polars"}, default "pandas"
        The kind of frame to return.

    Returns
    -------
    DataFrame
        `release_id`, `time`, `engine`, `epsilon` and `running_total`, which is the epsilon spent
        so far on the same IDs, times and values, in any row order and by either engine.

    Examples
    --------
    >>> spent = spx.ledger()["epsilon"].sum()
    """
    return frames.to_library(pl.DataFrame(_entries, COLUMNS, orient="row"), library)


def record(release_id: str, time: str, engine: str, epsilon: float, fingerprint: str) -> None:
    """Enter a release before its first draw, so that it counts whatever happens next."""
    with _lock:
        earlier = _spent[fingerprint]
        total = _spent[fingerprint] = earlier + epsilon
        _entries.append((release_id, time, engine, epsilon, total))
    if earlier:
        warn(
            f"This table was released before. Epsilons add up: the running total is now {total:g}. "
            "For more datasets at no cost, use n_datasets= or .pmx.regenerate()."
        )
