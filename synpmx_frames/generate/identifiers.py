"""Fresh subject IDs."""

from dataclasses import dataclass

import polars as pl

PREFIX = "SYN-"
LARGEST = 1e15  # no run of fresh numbers reaches this far


@dataclass(frozen=True)
class Numbering:
    first: int
    is_text: bool

    def ids(self, n: int) -> pl.Series:
        ids = pl.int_range(self.first, self.first + n, eager=True)
        return PREFIX + ids.cast(pl.String).str.zfill(len(str(ids[-1]))) if self.is_text else ids


def first_above(taken: pl.Series, least: int = 100) -> int:
    """101, 501, 901, 1001, ...: the first such start above all the numbers, however many follow."""
    largest = taken.filter(taken < LARGEST).max() or 0
    starts = (digit * 10**power for power in range(16) for digit in (1, 5, 9))
    return next(start for start in starts if start >= max(least, largest)) + 1
