"""The ways in which a column is made. Each rule gives its values from the columns before it."""

import re
from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from pydantic import Field, field_validator, model_validator

from synpmx_frames.errors import listing
from synpmx_frames.generate.columns.history import HISTORIES, OF_ANY, OF_DV, Rows, history
from synpmx_frames.generate.columns.spelling import DAY
from synpmx_frames.generate.columns.stored import Cell, Stored, as_series
from synpmx_frames.generate.precision import MAX_DECIMALS, Precision
from synpmx_frames.generate.ranges import Share
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import as_text, finite_floats, finite_numbers
from synpmx_frames.table.roles import SQL_WORD

# Polars' SQL can open files, but only from a query of its own.
QUERY = re.compile(r"\b(select|table|with|read_\w+)\b|\(\s*from\b", re.IGNORECASE)
type Owner = Literal["subject", "person", "row"]
MAX_EXPRESSION = 2000  # characters; Polars' parser recurses, and a far longer one can crash it


class ColumnRule(Stored):
    @property
    def inputs(self) -> tuple[str, ...]:
        return ()

    def values(self, rows: Rows, name: str) -> pl.Series:
        raise NotImplementedError

    def words(self) -> str:
        raise NotImplementedError

    def n_stored(self) -> int:
        """How many labels and numbers the rule has from the source."""
        return 0


class Drawn(ColumnRule):
    kind: Literal["drawn"] = "drawn"

    def values(self, rows: Rows, name: str) -> pl.Series:
        return rows[name]

    def words(self) -> str:
        return "drawn by the generator"


class Constant(ColumnRule):
    kind: Literal["constant"] = "constant"
    value: Cell

    def values(self, rows: Rows, name: str) -> pl.Series:
        return as_series([self.value]).new_from_index(0, rows.height)

    def words(self) -> str:
        return "empty" if self.value is None else "the same in every row"

    def n_stored(self) -> int:
        return int(self.value is not None)


class Copy(ColumnRule):
    kind: Literal["copy"] = "copy"
    of: str

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.of,)

    def values(self, rows: Rows, name: str) -> pl.Series:
        return plain(rows[self.of])

    def words(self) -> str:
        return f"equal to {self.of}"


class FromRows(ColumnRule):
    kind: Literal["history"] = "history"
    what: str
    of: str | None = None

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.what not in HISTORIES or (self.what in OF_ANY | OF_DV) != bool(self.of):
            raise ValueError(f"{self.what!r} is not a known history")
        return self

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.of,) if self.of else ()

    def values(self, rows: Rows, name: str) -> pl.Series:
        return history(rows, self.what, self.of)

    def words(self) -> str:
        return f"{self.what} in {self.of}" if self.of else self.what


class Lookup(ColumnRule):
    """A key that the table lacks takes the nearest number's entry, or else the first entry."""

    kind: Literal["look-up"] = "look-up"
    keys: tuple[str, ...] = Field(min_length=1)
    entries: tuple[tuple[Cell, ...], ...] = Field(min_length=1)  # the keys, then the value

    @model_validator(mode="after")
    def _is_rectangular(self) -> Self:
        if any(len(entry) != len(self.keys) + 1 for entry in self.entries):
            raise ValueError("each entry of a look-up needs its keys and one value")
        return self

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.keys

    def values(self, rows: Rows, name: str) -> pl.Series:
        *known, results = map(as_series, zip(*self.entries, strict=True))
        keys = [_nearest(rows[key], levels) for key, levels in zip(self.keys, known, strict=True)]
        return results[entry_of(keys, known).clip(0)]

    def words(self) -> str:
        return f"looked up from {' and '.join(self.keys)}"

    def n_stored(self) -> int:
        return len(self.entries)


class Cuts(Stored):
    group: Cell = None
    thresholds: tuple[float, ...]
    is_exclusive: tuple[bool, ...]  # whether a value on the threshold belongs to the band below
    labels: tuple[Cell, ...]  # of each band, then of a gap

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not len(self.thresholds) == len(self.is_exclusive) == len(self.labels) - 2:
            raise ValueError("each band needs a label, and so does a gap")
        return self

    def bands(self, values: np.ndarray) -> np.ndarray:
        edges = np.where(self.is_exclusive, np.nextafter(self.thresholds, np.inf), self.thresholds)
        return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values, "right"))


class Band(ColumnRule):
    kind: Literal["band"] = "band"
    of: str
    within: str | None = None  # a column whose levels have thresholds of their own
    cuts: tuple[Cuts, ...] = Field(min_length=1)

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.of, self.within) if self.within else (self.of,)

    def values(self, rows: Rows, name: str) -> pl.Series:
        values, group = finite_floats(rows[self.of]), np.zeros(rows.height, int)
        if self.within:
            group = entry_of([rows[self.within]], [as_series([c.group for c in self.cuts])]).clip(0)
        position, labels = np.zeros(rows.height, int), list[Cell]()
        for index, cuts in enumerate(self.cuts):
            position[group == index] = len(labels) + cuts.bands(values[group == index])
            labels += cuts.labels
        return as_series(labels)[position]

    def words(self) -> str:
        thresholds = sorted({t for cuts in self.cuts for t in cuts.thresholds})
        return f"{self.of} cut at {listing((f'{t:g}' for t in thresholds), 12)}"

    def n_stored(self) -> int:
        return sum(len(cuts.thresholds) + len(cuts.labels) for cuts in self.cuts)


class Nested(ColumnRule):
    """A drawn label, moved to one that occurs with its key: a site lies in one study."""

    kind: Literal["nested"] = "nested"
    key: str
    pairs: tuple[tuple[Cell, Cell], ...] = Field(min_length=1)  # the key, then the label

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.key,)

    def values(self, rows: Rows, name: str) -> pl.Series:
        keys, labels = map(as_series, zip(*self.pairs, strict=True))
        drawn, group = plain(rows[name]), ragged.codes_of(keys)
        first = entry_of([rows[self.key]], [keys])
        is_kept = (entry_of([rows[self.key], drawn], [keys, labels]) >= 0) | (first < 0)
        sizes = np.bincount(group)
        turn = (rows.lots(is_fixed=True) * sizes[group[first]]).astype(int)
        other = np.argsort(group, kind="stable")[(np.cumsum(sizes) - sizes)[group[first]] + turn]
        return drawn.cast(labels.dtype).zip_with(pl.Series(is_kept), labels[other])

    def words(self) -> str:
        return f"drawn among the levels that occur with {self.key}"

    def n_stored(self) -> int:
        return len(self.pairs)


class Formula(ColumnRule):
    kind: Literal["formula"] = "formula"
    sql: str
    precision: Precision | None = None

    @field_validator("sql")
    @classmethod
    def _parses(cls, sql: str) -> str:
        expression_of(sql)
        return sql

    @field_validator("precision")
    @classmethod
    def _can_round(cls, given: Precision | None) -> Precision | None:
        if given and not (given.step > 0 and 0 <= given.decimals <= MAX_DECIMALS):
            raise ValueError("a precision needs a positive step")
        return given

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(expression_of(self.sql).meta.root_names()))

    def values(self, rows: Rows, name: str) -> pl.Series:
        table = pl.DataFrame({"": rows.subject} | {n: plain(rows[n]) for n in self.inputs})
        values = plain(table.with_columns(expression_of(self.sql).alias(""))[""])
        if not self.precision or values.dtype == pl.String:
            return values
        # Halves round up, as they do in SAS and in spreadsheets.
        x = values.to_numpy()
        step = self.precision.step_at(np.nan_to_num(x))
        nudge = np.clip(x * 1e-12, -step / 100, step / 100)
        return pl.Series(self.precision.round(x + nudge), nan_to_null=True)

    def words(self) -> str:
        return re.sub(r'"(\w+|\([^"]*\))"', r"\1", self.sql)

    def n_stored(self) -> int:
        return len(re.findall(r"\d[\d.e-]*", SQL_WORD.sub("", self.sql)))


class Elapsed(ColumnRule):
    """A date that moves with the subject's clock."""

    kind: Literal["elapsed"] = "elapsed"
    origin: str
    time: str
    seconds: int = Field(ge=1)  # in one unit of `time`
    resolution: int = Field(ge=1, le=DAY)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.origin, self.time

    def values(self, rows: Rows, name: str) -> pl.Series:
        ticks = (rows[self.origin] * DAY + plain(rows[self.time]) * self.seconds) / self.resolution
        return (ticks + (1e-6 if self.resolution == DAY else 0.5)).floor() * self.resolution / DAY

    def words(self) -> str:
        return f"a drawn origin for the subject, plus {self.time}"

    def n_stored(self) -> int:
        return 1


class Sporadic(ColumnRule):
    """1 on a random share of each kind of row, and 0 elsewhere."""

    kind: Literal["sporadic"] = "sporadic"
    shares: tuple[tuple[str, Share], ...]

    def values(self, rows: Rows, name: str) -> pl.Series:
        share = rows.kind.replace_strict(dict(self.shares), default=0.0, return_dtype=pl.Float64)
        return (share > pl.Series(rows.lots(is_fixed=False))).cast(pl.Float64)

    def words(self) -> str:
        return "at random, as often as in the source"

    def n_stored(self) -> int:
        return len(self.shares)


class Part(Stored):
    """Of an identifier: some text, another column's label or, with neither, the serial number."""

    text: str | None = None
    column: str | None = None


class Identifier(ColumnRule):
    kind: Literal["identifier"] = "identifier"
    of: Owner
    parts: tuple[Part, ...] = Field(min_length=1)
    first: int = Field(ge=0, le=10**16)
    width: int = Field(ge=0, le=100)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(part.column for part in self.parts if part.column)

    def values(self, rows: Rows, name: str) -> pl.Series:
        owner = np.arange(rows.height) if self.of == "row" else rows.subject
        if self.of == "person" and rows.roles.person:
            owner = ragged.codes_of(rows[rows.roles.person])
        first = ragged.first_of_each(owner)
        made = pl.Series([""]).new_from_index(0, len(first))
        for part in self.parts:
            if part.column:
                made += as_text(rows[part.column][first]).fill_null("")
            else:
                made += part.text or as_text(pl.Series(self.first + owner[first])).str.zfill(
                    self.width
                )
        return made[owner]

    def words(self) -> str:
        parts = (p.text or (f"<{p.column}>" if p.column else "<number>") for p in self.parts)
        return f"fresh for each {self.of}: {''.join(parts)}"

    def n_stored(self) -> int:
        return 1 + sum(part.text is not None for part in self.parts)


type Rule = Annotated[
    Drawn
    | Constant
    | Copy
    | FromRows
    | Lookup
    | Band
    | Nested
    | Formula
    | Elapsed
    | Sporadic
    | Identifier,
    Field(discriminator="kind"),
]


def expression_of(sql: str) -> pl.Expr:
    if len(sql) > MAX_EXPRESSION:
        raise ValueError(f"it is over the limit of {MAX_EXPRESSION:,} characters")
    if QUERY.search(re.sub(r"""(?<!\w)'[^']*'|"[^"]*"|(--|/\*|['$`[])""", _unquoted, sql)):
        raise ValueError("it may hold no query or comment")
    try:
        return pl.sql_expr(sql)
    except pl.exceptions.PolarsError as error:
        raise ValueError(str(error).splitlines()[0]) from error


def _unquoted(match: re.Match[str]) -> str:
    """Quoted text is dropped. Comments and other kinds of quote could hide a query."""
    return " select " if match[1] else " "


def plain(column: pl.Series) -> pl.Series:
    return column if column.dtype == pl.String else finite_numbers(column)


def entry_of(keys: list[pl.Series], known: list[pl.Series]) -> np.ndarray:
    """Per row of `keys`, the position of the first equal row of `known`, or -1."""
    n = len(known[0])
    pairs = zip(known, keys, strict=True)
    codes = ragged.codes_of(*(pl.concat(_alike(plain(a), plain(b))) for a, b in pairs))
    return ragged.first_rows(np.ones(n, bool), codes[:n], codes.max() + 1)[codes[n:]]


def _alike(*columns: pl.Series) -> list[pl.Series]:
    return list(map(as_text, columns) if len({c.dtype for c in columns}) > 1 else columns)


def _nearest(key: pl.Series, known: pl.Series) -> pl.Series:
    if pl.String in (key.dtype, known.dtype) or not known.count():
        return key
    values, levels = finite_floats(key), np.unique(known.drop_nulls().to_numpy())
    nearest = np.where(np.isnan(values), np.nan, levels[nearest_of(values, levels)])
    return pl.Series(nearest, nan_to_null=True)
