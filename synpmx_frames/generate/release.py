"""What every generator that reads real data does first and last."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import listing, warn
from synpmx_frames.options import require_between
from synpmx_frames.table import frames
from synpmx_frames.table.digest import digest
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.roles import limited_to


def source_secret(data: pl.DataFrame) -> int:
    """Mixed into every seed and never stored, so that a known seed reveals no draw.

    Single precision hides the last-digit differences between CSV parsers.
    """
    return int(digest(data.with_columns(pl.selectors.numeric().cast(pl.Float32))), 16)


def streams(n: int, *entropy: int) -> list[np.random.Generator]:
    """Independent generators, so that one step's draws do not shift another's."""
    return np.random.default_rng(entropy).spawn(n)


def blur_of(closeness: float) -> float:
    require_between("closeness", closeness, 0, 1)
    return 1 - float(closeness)


def warn_of_omissions(
    emptied: Sequence[str], left_out: Mapping[str, int], notes: Sequence[str]
) -> None:
    """One warning for all that the output lacks."""
    parts = list(notes)
    if emptied:
        parts.append(f"Columns whose every value is rare are left empty: {listing(emptied, 60)}.")
    if left_out:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        parts.append(f"Left out, with too few others to hide among: {counts}.")
    if parts:
        warn(" ".join(parts))


def released_roles(metadata: Metadata, frame: Frame, endpoints: Sequence[str]) -> Metadata:
    """The source's roles, without the name of any column or endpoint that the output lacks."""
    columns = frames.column_names(frame)
    declared: dict[str, Any] = limited_to(metadata.declared, columns)
    if types := declared.get("endpoint_types"):
        declared["endpoint_types"] = {k: v for k, v in types.items() if k in (*endpoints, *columns)}
    return replace(metadata, declared=declared, found=limited_to(metadata.found, columns))
