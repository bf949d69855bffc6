"""Fresh subject IDs."""

from __future__ import annotations

import polars as pl

from synpmx_frames.table.cells import numbers


def fresh_ids(n: int, *taken: pl.Series) -> pl.Series:
    """Consecutive IDs from 1, 101, 1001, ...: the first block that holds no source ID.

    They show no more of the source's IDs than their order of magnitude.
    """
    known = [column.unique().drop_nulls() for column in taken]
    is_text = numbers(known[0].cast(pl.String)).has_nulls()
    known = [
        column.cast(pl.String) if is_text else numbers(column.cast(pl.String)) for column in known
    ]
    start = 0
    while True:
        ids = pl.int_range(start + 1, start + n + 1, eager=True)
        if is_text:
            ids = "SYN-" + ids.cast(pl.String).str.zfill(len(str(start + n)))
        if not any(column.is_in(ids.cast(column.dtype).implode()).any() for column in known):
            return ids
        start = max(10 * start, 100)
