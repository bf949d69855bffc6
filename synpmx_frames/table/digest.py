"""Row fingerprints that agree across pandas, Polars, dtypes and files."""

from hashlib import blake2b

import numpy as np
import polars as pl

from synpmx_frames.table.cells import floats
from synpmx_frames.table.ragged import codes_of, is_new

MISSING_BITS = np.uint64(0x7FF8_0000_0000_0001)


def row_hashes(table: pl.DataFrame) -> np.ndarray:
    """One 64-bit value per row. Polars' own hash changes between its versions."""
    hashes = np.zeros(table.height, np.uint64)
    for name in sorted(table.columns):
        hashes = mix(hashes ^ _bits(table[name]))
    return hashes


def digest(table: pl.DataFrame) -> str:
    """A fingerprint of the rows, whatever their order."""
    return blake2b(np.sort(row_hashes(table)).tobytes(), digest_size=16).hexdigest()


def mix(bits: np.ndarray) -> np.ndarray:
    """The splitmix64 finaliser (Steele, Lea and Flood, 2014)."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def _bits(column: pl.Series) -> np.ndarray:
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        values = floats(column) + 0.0  # adding zero makes -0.0 and 0.0 one value
        return np.where(np.isnan(values), MISSING_BITS, values.view(np.uint64))
    if column.dtype == pl.Duration:
        column = column.dt.total_microseconds()
    elif column.dtype in (pl.Date, pl.Datetime):
        column = column.cast(pl.Datetime("us"), strict=False)
    elif column.dtype.is_nested() or column.dtype == pl.Object:
        column = pl.Series(list(map(repr, column.to_list())), dtype=pl.String)
    text = column.cast(pl.String)
    codes = codes_of(text)
    levels = text[np.flatnonzero(is_new(codes))].to_list()
    hashed = (
        MISSING_BITS.tobytes() if level is None else blake2b(level.encode(), digest_size=8).digest()
        for level in levels
    )
    return np.frombuffer(b"".join(hashed), np.uint64)[codes]
