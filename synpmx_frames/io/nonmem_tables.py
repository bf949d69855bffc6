"""NONMEM's `$TABLE` output: what printing lost, and simulation replicates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.io.draft import Draft
from synpmx_frames.table.cells import numbers
from synpmx_frames.table.recognise import bare_name

ROW_COUNTERS = ("ROW", "NUM", "REC", "RECNO", "RECSEQ", "ROWID", "REF", "SEQ")


def note_rounded_identifiers(draft: Draft, id_column: str | None) -> None:
    """Printed as 1.2346E+05, neighbouring IDs or row numbers become one."""
    for column in draft.table.select(pl.col(pl.String)):
        is_identifier = column.name == id_column or bare_name(column.name) in ROW_COUNTERS
        if is_identifier and column.str.contains("+", literal=True).any():
            parts = column.str.extract_groups(r"^\d[.,]?(\d*)[eE]\+(\d{1,3})$").struct.unnest()
            if (is_rounded := parts[:, 1].cast(int) > parts[:, 0].str.len_chars()).any():
                draft.notes.append(
                    f"Column {column.name!r} has more digits than were printed "
                    f"({draft.where(is_rounded)}), so different values may have become one. Save "
                    "it with more digits, as with FORMAT=s1PE16.9 in $TABLE."
                )


def interpret_output(draft: Draft, roles: Mapping[str, Any]) -> None:
    """Number simulation replicates, which repeat the subjects; a mere page break does not."""
    ids, time = draft.table[roles["id"]], numbers(draft.table[roles["time"]])
    follows_header = draft.places.diff() > 1
    starts_over = (ids != ids.shift()) | (follows_header & (time < time.shift()))
    for size in (starts_over & (ids == ids[0]) & (follows_header | (time == time[0]))).arg_true():
        if not len(ids) % size and ids[size:].equals(ids[:-size]):
            draft.put(pl.Series("REPLICATE", np.arange(len(ids)) // size + 1))
            draft.notes.append(
                f"The table holds {len(ids) // size} simulation replicates, numbered in "
                "'REPLICATE'. Keep one, or pass ids='split' to count each as new subjects."
            )
            break
    if roles.get("dv") and not roles.get("mdv"):
        is_zero = numbers(draft.table[roles["dv"]]) == 0
        if event := roles.get("evid") or roles.get("amt"):
            is_zero &= numbers(draft.table[event]) == 0
        if is_zero.any():
            draft.notes.append(
                f"$TABLE prints a missing value as 0, and without MDV the zeros of {roles['dv']!r} "
                f"on {draft.where(is_zero)} count as measured. Add MDV to $TABLE."
            )
