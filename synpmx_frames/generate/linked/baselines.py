"""ADaM's baseline columns repeat the value on a parameter's row that is flagged as its baseline."""

import re

import numpy as np
import polars as pl

from synpmx_frames.generate.columns.sheet import Sheet
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import as_text

FLAG, TYPE = "ABLFL", "BASETYPE"
SOURCES = {"BASE": "AVAL", "BASEC": "AVALC", "BNRIND": "ANRIND", "BTOXGR": "ATOXGR"}
FROM_BASELINE = re.compile(r"P?CHG.*|R2BASE|BASECA.*|SHIFT\d.*")


def find_baselines(sheet: Sheet, table: pl.DataFrame, parameter: np.ndarray) -> list[str]:
    """The columns of `SOURCES` that keep the rule wherever they are filled."""
    if FLAG not in table.columns:
        return []
    found, subject = [], sheet.rows.subject
    for name in (name for name, of in SOURCES.items() if {name, of} <= set(table.columns)):
        rows, values = sheet[name].is_filled.nonzero()[0], sheet[SOURCES[name]].series
        expected = at_baseline(values, table.to_dict(), subject, parameter)
        is_wrong = as_text(expected).ne_missing(as_text(sheet[name].series)).to_numpy()
        found += [name] * bool(len(rows) and sheet.holds(rows, is_wrong[rows]))
    return found


def at_baseline(
    values: pl.Series, columns: dict[str, pl.Series], subject: np.ndarray, parameter: np.ndarray
) -> pl.Series:
    group = ragged.codes_of(subject, parameter, *([columns[TYPE]] if TYPE in columns else []))
    is_flagged = (as_text(columns[FLAG]) == "Y").fill_null(False).to_numpy()
    row = ragged.first_rows(is_flagged, group, group.max() + 1)[group]
    return values.gather(pl.Series(row).replace(-1, None))
