"""The columns that rule expressions read, each built only when a rule asks for it.

A role's name gives its column as numbers, or nulls if the table lacks it, and a field of `Events`
gives that field (`time` too, as it is free of floating-point noise). `value:X` is the table's own
column X, and `text:X` its cells that are no number.
"""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from synpmx_frames.numeric import is_among
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.cells import blanks, unreadable
from synpmx_frames.table.event_codes import is_classic_infusion
from synpmx_frames.table.roles import NUMERIC_ROLES
from synpmx_frames.table.study import Study


def terms(study: Study, names: Iterable[str]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(name, _term(study, name), nan_to_null=True) for name in names])


def stray_text(study: Study, column: str) -> pl.Series:
    """The cells of a numeric role that hold text, and null elsewhere.

    A date or a duration is given as the name of its dtype, since the cell is a patient's.
    """
    if not study.data[column].has_nulls():  # text would have been parsed to null
        return pl.Series([None], dtype=pl.String).new_from_index(0, study.data.height)
    cells = frames.read_column(study.frame, column)
    shown = cells if cells.dtype == pl.String else pl.lit(str(cells.dtype.base_type()))
    return pl.select(pl.when(unreadable(cells)).then(shown)).to_series()


def _term(study: Study, name: str) -> pl.Series | np.ndarray:
    kind, _, column = name.partition(":")
    if kind == "value":
        cells = study.data[column]
        return cells.set(blanks(cells), None) if cells.dtype == pl.String else cells
    if kind == "text":
        return stray_text(study, column)
    if name not in ("time", "dv") and name in (*NUMERIC_ROLES, "cmt"):
        return study.values(name)
    return DERIVED[name](study) if name in DERIVED else getattr(study.events, name)


def _codes(study: Study, *columns: str | None) -> np.ndarray:
    present = [study.data[column] for column in columns if column]
    return ragged.codes_of(*present) if present else np.zeros(study.data.height, int)


def _before_first_dose(study: Study) -> np.ndarray:
    events, before = study.events, np.empty(study.data.height, bool)
    rows = events.order
    before[rows] = ragged.latest(events.is_dose[rows], events.subject[rows]) < 0
    return before


DERIVED: dict[str, Callable[[Study], pl.Series | np.ndarray]] = {
    "lacks_id": lambda study: blanks(study.data[study.roles.id]),
    "has_amt": lambda study: np.full(study.data.height, bool(study.roles.amt)),
    "has_mdv": lambda study: np.full(study.data.height, bool(study.roles.mdv)),
    "place": lambda study: _codes(study, study.roles.cmt, study.roles.adm),
    "opens_occasion": lambda study: ragged.is_new(
        _codes(study, study.roles.id, study.roles.occasion)
    ),
    "is_classic_infusion": lambda study: is_classic_infusion(study.values("evid")),
    "at_dose": lambda study: is_among(study.events.key, study.events.nearby_doses.key),
    "before_first_dose": _before_first_dose,
    "true_tad": lambda study: study.events.tad,
}
