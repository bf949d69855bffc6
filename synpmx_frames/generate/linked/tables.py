"""Opening a study's tables: the key that links them, and the table of subjects."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl

from synpmx_frames.errors import OptionError, PmxError, ValidationError, counted, listing
from synpmx_frames.generate.columns import names
from synpmx_frames.generate.linked import cdisc
from synpmx_frames.options import require_choice
from synpmx_frames.table import frames
from synpmx_frames.table.cells import as_text, blanks
from synpmx_frames.table.frames import Frame

KINDS = ("subjects", "visits", "events")


@dataclass(frozen=True, repr=False)
class Linked:
    frames: dict[str, Frame]
    tables: dict[str, pl.DataFrame]
    key: str
    main: str | None  # the table of subjects
    keys: pl.Series  # of all subjects
    unowned: list[str]  # `tables` that lack some rows of `frames`, which are no subject's

    def subject(self, name: str) -> np.ndarray:
        """The position of each row's subject."""
        return positions(self.tables[name][self.key], self.keys)


def positions(column: pl.Series, keys: pl.Series) -> np.ndarray:
    """-1 for a key that is not among `keys`. 1015, 1015.0 and "1015" are one key."""
    return _text(column).replace_strict(_text(keys), np.arange(len(keys)), default=-1).to_numpy()


def _text(keys: pl.Series) -> pl.Series:
    return as_text(keys).str.strip_chars()


def _is_blank(keys: pl.Series) -> pl.Series:
    return blanks(_text(keys)).fill_null(True)


@contextmanager
def naming(table: str) -> Iterator[None]:
    """Errors say which table is at fault."""
    try:
        yield
    except PmxError as error:
        error.args = (f"Table {table!r}: {error}", *error.args[1:])
        raise


def open_tables(
    given: Mapping[str, Frame], key: str | None = None, kinds: Mapping[str, str] | None = None
) -> Linked:
    kinds = {} if kinds is None else kinds
    if not isinstance(given, Mapping) or not given or not all(isinstance(n, str) for n in given):
        raise OptionError('Give the tables by name, as in {"dm": dm, "ex": ex}.')
    if not isinstance(kinds, Mapping) or not set(kinds) <= set(given):
        raise OptionError(
            f"kinds takes a kind for any of the tables {listing(map(repr, given), 30)}."
        )
    collected, tables = {}, {}
    for name, frame in given.items():
        with naming(name):
            if not isinstance(frame, pd.DataFrame | pl.DataFrame | pl.LazyFrame):
                raise OptionError(f"Expected a pandas or Polars frame, not {type(frame).__name__}.")
            require_choice("its kind", kinds.get(name, KINDS[0]), KINDS)
            collected[name] = frames.collected(frame)
            tables[name] = frames.to_polars(collected[name])
    filled = {name: table for name, table in tables.items() if table.height}
    if not filled:
        raise ValidationError(f"There are no rows in {listing(map(repr, tables), 30)}.")

    key = _find_key(filled) if key is None else key
    unowned = []
    for name, table in list(filled.items()):
        if key in table.columns and cdisc.among(cdisc.OTHER_OWNERS, table.columns):
            tables[name] = filled[name] = table.filter(~_is_blank(table[key]))
            unowned += [name] * (tables[name].height < table.height)
        with naming(name):
            _require_key(tables[name], key)
    filled = {name: table for name, table in filled.items() if table.height}
    if not filled:
        raise ValidationError(f"No row of {listing(map(repr, tables), 30)} is a subject's.")
    main = _find_main(filled, key, kinds)
    every = [tables[main][key]] if main else [table[key] for table in filled.values()]
    is_alike = len({column.dtype for column in every}) == 1
    keys = pl.concat(every if is_alike else map(_text, every))
    keys = keys.filter(_text(keys).is_first_distinct())
    linked = Linked(collected, tables, key, main, keys, unowned)
    for name in filled:
        if len(rows := np.flatnonzero(linked.subject(name) < 0)):
            raise ValidationError(
                f"Table {name!r} has {counted(len(rows), 'row')} whose {key} is not in {main!r} "
                f"(at {listing(rows.tolist())}). Add those subjects to it, or drop their rows."
            )
    return linked


def _find_key(tables: dict[str, pl.DataFrame]) -> str:
    """Of the columns that most tables have, one named as a key, or else one without repeats."""
    columns = [name for table in tables.values() for name in table.columns]
    if cdisc.among(cdisc.KEYS[:1], columns):
        return cdisc.among(cdisc.KEYS[:1], columns)[0]
    most = max(map(columns.count, columns))
    common = [name for name in dict.fromkeys(columns) if columns.count(name) == most]

    def distinct(name: str) -> int:
        return min(t[name].n_unique() for t in tables.values() if name in t.columns)

    def is_unique_somewhere(name: str) -> bool:
        own = (t[name] for t in tables.values() if name in t.columns)
        return any(
            c.is_unique().all() and (c.dtype == pl.String or c.dtype.is_integer()) for c in own
        )

    found = cdisc.named(names.PERSON, common) or list(filter(is_unique_somewhere, common))
    if not found or most < min(len(tables), 2):
        raise ValidationError(
            f"No column tells the subjects apart in {listing(map(repr, tables), 30)}. Give it one "
            "name in every table, and pass that as key=."
        )
    return max(found, key=distinct)


def _require_key(table: pl.DataFrame, key: str) -> None:
    if key not in table.columns:
        raise ValidationError(
            f"It has no column {key!r}, so its rows belong to no subject. Leave the table out, "
            "or name the column that links the tables with key=."
        )
    if len(rows := _is_blank(table[key]).arg_true()):
        raise ValidationError(
            f"Column {key!r} is empty in {counted(len(rows), 'row')} (at {listing(rows)}). "
            "Fill it, or drop those rows."
        )


def _find_main(tables: dict[str, pl.DataFrame], key: str, kinds: Mapping[str, str]) -> str | None:
    declared = [name for name in tables if kinds.get(name) == "subjects"]
    if len(declared) > 1:
        raise OptionError(
            f"Only one table can list the subjects, not {listing(map(repr, declared))}."
        )
    open_ = {name: table for name, table in tables.items() if name not in kinds}
    if named := declared or cdisc.among(cdisc.SUBJECT_TABLES, open_):
        main = max(named, key=lambda name: tables[name].height)
        if len(rows := _text(tables[main][key]).is_duplicated().arg_true()):
            raise ValidationError(
                f"Table {main!r} lists the subjects, but its {key} is repeated in "
                f"{counted(len(rows), 'row')} (at {listing(rows)}). Keep one row for each subject."
            )
        return main
    n = pl.concat(_text(table[key]) for table in tables.values()).n_unique()
    whole = [name for name, t in open_.items() if t.height == _text(t[key]).n_unique() == n]
    return max(whole, key=lambda name: tables[name].width, default=None)
