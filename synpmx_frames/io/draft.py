"""A table on its way in from a file."""

from dataclasses import dataclass, field

import polars as pl

from synpmx_frames.errors import FileError, counted, listing, suggestion


@dataclass(frozen=True)
class TextForm:
    """How a text file is laid out, apart from its cells."""

    separator: str = ","
    encoding: str = "utf-8"
    header: tuple[str, ...] = ()  # its cells, with any quotes; none if there is no header line


@dataclass(frozen=True)
class Clock:
    """What clock times said before they became elapsed time."""

    date: str | None  # the column that gave the days, which may be TIME itself
    hours: pl.Series  # from midnight of day 0, which for calendar dates is 1 January 1970
    is_calendar: bool


@dataclass
class Draft:
    table: pl.DataFrame
    places: pl.Series  # where each row stands in the file, from 1; named "line" or "row"
    notes: list[str] = field(default_factory=list)
    quotes: list[str] = field(default_factory=list)  # the parts of notes that show cells
    is_nonmem_output: bool = False
    is_nonmem_input: bool = False
    decimal: str = "."
    # The rest serves to write another file like this one.
    ignored_by: pl.Series | None = None  # if ignored rows are kept: the column that marks each
    written: pl.DataFrame | None = None  # the cells before they were parsed
    positions: list[str | None] = field(default_factory=list)  # each file column's name, if kept
    form: TextForm | None = None
    clock: Clock | None = None

    @classmethod
    def of(cls, table: pl.DataFrame, unit: str = "row", first: int = 1) -> Draft:
        return cls(table, pl.int_range(first, first + table.height, eager=True).alias(unit))

    def where(self, rows: pl.Series) -> str:
        return _listed(self.places.filter(rows))

    def quote(self, cells: str) -> str:
        self.quotes.append(cells)
        return cells

    def leave_out(self, rows: pl.Series, what: str) -> None:
        if (rows := rows.fill_null(False)).any():
            self.note_left_out(self.places.filter(rows), what)
            self.keep(~rows)

    def note_left_out(self, places: pl.Series, what: str) -> None:
        if count := len(places):
            self.notes.append(f"Left out {counted(count, what)} ({_listed(places)}).")

    def keep(self, rows: pl.Series) -> None:
        self.table, self.places = self.table.filter(rows), self.places.filter(rows)
        if self.ignored_by is not None:
            self.ignored_by = self.ignored_by.filter(rows)

    def keep_ignored_rows(self) -> None:
        self.ignored_by = pl.repeat(None, self.table.height, dtype=pl.String, eager=True)

    def ignore(self, rows: pl.Series, what: str, column: str) -> None:
        """Leave out rows that the analysis does not use, or mark them if such rows are kept."""
        if self.ignored_by is None:
            self.leave_out(rows, what)
        else:
            self.ignored_by = self.ignored_by.set(rows.fill_null(False) & self.is_used, column)

    @property
    def is_used(self) -> pl.Series:
        return self.places > 0 if self.ignored_by is None else self.ignored_by.is_null()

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
