"""A table on its way in from a file."""

from __future__ import annotations

from dataclasses import dataclass, field

import polars as pl

from synpmx_frames.errors import FileError, counted, listing, suggestion


@dataclass
class Draft:
    table: pl.DataFrame
    places: pl.Series  # where each row stands in the file, from 1; named "line" or "row"
    notes: list[str] = field(default_factory=list)
    is_nonmem_output: bool = False
    is_nonmem_input: bool = False

    @classmethod
    def of(cls, table: pl.DataFrame, unit: str = "row", first: int = 1) -> Draft:
        return cls(table, pl.int_range(first, first + table.height, eager=True).alias(unit))

    def where(self, rows: pl.Series) -> str:
        return _listed(self.places.filter(rows))

    def leave_out(self, rows: pl.Series, what: str) -> None:
        if (rows := rows.fill_null(False)).any():
            self.note_left_out(self.places.filter(rows), what)
            self.keep(~rows)

    def note_left_out(self, places: pl.Series, what: str) -> None:
        if count := len(places):
            self.notes.append(f"Left out {counted(count, what)} ({_listed(places)}).")

    def keep(self, rows: pl.Series) -> None:
        self.table, self.places = self.table.filter(rows), self.places.filter(rows)

    def put(self, *columns: pl.Series) -> None:
        self.table = self.table.with_columns(*columns)

    def column(self, name: str, option: str) -> pl.Series:
        """The column that an option names."""
        if name not in self.table.columns:
            hint = suggestion(name, self.table.columns)
            raise FileError(f"{option}={name!r} is not a column of the file. {hint}")
        return self.table[name]

    def refuse(self, column: pl.Series, rows: pl.Series, problem: str, remedy: str) -> None:
        """Raise if there are such rows, naming the column, its offending cells and their places."""
        if (rows := rows.fill_null(False)).any():
            cells = column.filter(rows).cast(pl.String).fill_null("").unique(maintain_order=True)
            shown = listing(map(repr, cells.str.head(30)))
            raise FileError(
                f"Column {column.name!r} {problem}: {shown} on {self.where(rows)}. {remedy}"
            )


def _listed(places: pl.Series) -> str:
    return f"{places.name}{'s' * (len(places) > 1)} {listing(places)}"
