"""What can be worked out from a subject's own rows: counts, dose histories and baselines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from synpmx_frames.table import ragged
from synpmx_frames.table.events import Events, build_events
from synpmx_frames.table.roles import Roles

col = pl.col


@dataclass
class Rows:
    """A table of plain values that grows column by column, with its event model."""

    columns: dict[str, pl.Series]
    roles: Roles  # the structural ones; a flat table has none
    height: int
    rng: np.random.Generator

    def __getitem__(self, name: str) -> pl.Series:
        return self.columns[name]

    @cached_property
    def subject(self) -> np.ndarray:
        return ragged.codes_of(self[self.roles.id]) if self.roles.id else np.arange(self.height)

    @cached_property
    def events(self) -> Events:
        data = pl.DataFrame({name: self[name] for name in self.roles.columns()})
        return build_events(data, self.roles)

    @cached_property
    def kind(self) -> pl.Series:
        """Per row: a dose, a sample of some endpoint, or another event."""
        if not self.roles.time:
            return pl.repeat("row", self.height, eager=True)
        events = self.events
        names = pl.Series(["other", "dose", *(f"sample of {name}" for name in events.endpoints)])
        return names.gather(np.where(events.is_sample, events.endpoint + 2, events.is_dose))

    @cached_property
    def frame(self) -> pl.DataFrame:
        """What the expressions of `HISTORIES` read."""
        roles, table = self.roles, pl.DataFrame({"subject": self.subject, "kind": self.kind})
        if not roles.time:
            return table
        events = self.events
        read = ("is_dose", "is_sample", "is_observation", "time", "amount", "tad", "repeats")
        arrays = {name: getattr(events, name) for name in read}
        return table.with_columns(
            *(pl.Series(name, array, nan_to_null=True) for name, array in arrays.items()),
            dose_row=pl.Series(events.last_dose_row).replace(-1, None),
            nominal=self[roles.nominal_time or roles.time].cast(pl.Float64),
            occasion=self[roles.occasion] if roles.occasion else pl.Series(events.segment),
        )

    def lots(self, is_fixed: bool) -> np.ndarray:
        """A uniform draw for each row, or one for all of a subject's rows."""
        lots = self.rng.random(self.height)
        return lots[self.subject] if is_fixed else lots


def _own(expression: pl.Expr, *within: str) -> pl.Expr:
    return expression.over("subject", *within)


def _first(values: pl.Expr, *within: str) -> pl.Expr:
    return _own(values.first(ignore_nulls=True), *within)


def _on_doses(name: str) -> pl.Expr:
    return pl.when("is_dose").then(name)


def _at_dose(name: str) -> pl.Expr:
    """On the row of the latest dose or, before any, of the first."""
    return col(name).gather(col("dose_row")).fill_null(_first(_on_doses(name)))


def _counted(*within: str) -> pl.Expr:
    return _own(col("subject").cum_count(), *within)


COUNTERS: dict[str, Callable[[], pl.Expr]] = {
    "row number": lambda: col("subject").cum_count(),
    "row number within the subject": _counted,
}
EVENT_COUNTERS: dict[str, Callable[[], pl.Expr]] = {
    "row number within its kind": lambda: _counted("kind"),
    "sample number": lambda: _own(col("is_sample").cum_sum()),
    "observation number": lambda: _own(col("is_observation").cum_sum()),
    "number of the time point": lambda: _own(col("time").rle_id()) + 1,
}
DOSE_COUNTERS: dict[str, Callable[[], pl.Expr]] = {
    "dose number": lambda: _own(col("is_dose").cum_sum()),
    "time point after the dose": lambda: _own(col("time").rle_id(), "dose_row"),
    "dose number, from 1": lambda: _own(col("is_dose").cum_sum()).clip(1),
}
DOSE_HISTORIES: dict[str, Callable[[], pl.Expr]] = {
    "last dose": lambda: col("amount").gather(col("dose_row")),
    "last or first dose": lambda: _at_dose("amount"),
    "occasion's dose": lambda: _first(col("amount"), "occasion"),
    "cumulative dose": lambda: _own((col("amount") * (1 + col("repeats"))).fill_null(0).cum_sum()),
    "time after dose": lambda: col("tad"),
    "time after the last or first dose": lambda: col("tad").fill_null(
        col("time") - _at_dose("time")
    ),
    "time after the first dose": lambda: col("time") - _first(_on_doses("time")),
    "time of the last dose": lambda: col("time") - col("tad"),
    "nominal time after dose": lambda: col("nominal") - _at_dose("nominal"),
}
DOSE_TOTALS: dict[str, Callable[[], pl.Expr]] = {
    "first dose": lambda: _first(col("amount")),
    "largest dose": lambda: _own(col("amount").max()),
    "total dose": lambda: _own((col("amount") * (1 + col("repeats"))).sum()),
    "number of doses": lambda: _own((col("is_dose") + col("repeats")).sum()),
}
EVENT_TOTALS: dict[str, Callable[[], pl.Expr]] = {
    "last time": lambda: _own(col("time").max()),
    "number of observations": lambda: _own(col("is_observation").sum()),
}
# Of a column, which the expression reads as "of".
OF_ANY: dict[str, Callable[[], pl.Expr]] = {
    "gap": lambda: col("of").is_null(),
    "first value": lambda: _first(col("of")),
    "last value": lambda: _own(col("of").last(ignore_nulls=True)),
    "year": lambda: col("of").floor().cast(pl.Int32, strict=False).cast(pl.Date).dt.year(),
}
OF_DV: dict[str, Callable[[], pl.Expr]] = {
    "first observation": lambda: _first(pl.when("is_observation").then("of")),
    "endpoint's baseline": lambda: _first(pl.when("is_observation").then("of"), "kind"),
    "last value before dosing": lambda: _own(
        pl.when(col("is_observation") & (_own(col("is_dose").cum_sum()) == 0))
        .then("of")
        .last(ignore_nulls=True),
        "kind",
    ),
    "previous observation": lambda: _own(
        pl.when("is_observation").then("of").forward_fill().shift(), "kind"
    ),
}
KIND = "kind of row"
FIRST_ROW = "subject's first row"
WITHOUT_EVENTS = {KIND, FIRST_ROW, *COUNTERS, *OF_ANY}
HISTORIES = {
    KIND: lambda: col("kind"),
    FIRST_ROW: lambda: col("subject").is_first_distinct(),
    **COUNTERS,
    **EVENT_COUNTERS,
    **DOSE_COUNTERS,
    **DOSE_HISTORIES,
    **DOSE_TOTALS,
    **EVENT_TOTALS,
    **OF_ANY,
    **OF_DV,
}


def history(rows: Rows, what: str, of: str | None) -> pl.Series:
    if what == KIND:
        return rows.kind
    frame = rows.frame.with_columns(of=rows[of]) if of else rows.frame
    values = frame.select(HISTORIES[what]()).to_series()
    return values if values.dtype == pl.String else values.cast(pl.Float64).round(9)
