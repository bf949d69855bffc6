"""Cells that are put in another form before a table is fitted."""

import numpy as np
import polars as pl

from synpmx_frames.generate.columns.sheet import MAX_CODES
from synpmx_frames.generate.columns.spelling import ISO_START, spelling_of
from synpmx_frames.generate.linked import cdisc
from synpmx_frames.generate.linked.sides import DAY_LENGTH, Run, as_stamps, days_of
from synpmx_frames.generate.sharing import holders
from synpmx_frames.table import ragged

LENGTH_OF = "(length of "


def _length_of(name: str) -> str:
    return f"{LENGTH_OF}{name})"


def with_whole_dates(table: pl.DataFrame) -> pl.DataFrame:
    """A partial date such as 2013-07 becomes a day and a length, which its flags can follow."""
    for column in table.select(pl.col(pl.String)):
        is_partial = column.str.contains(r"^\d{4}(-\d\d)?$").fill_null(False)
        if is_partial.any() and spelling_of(column).lengths:
            length = column.str.len_chars().cast(pl.Int64).set(~is_partial, DAY_LENGTH)
            padded = column + pl.Series([ISO_START[:DAY_LENGTH]]).new_from_index(
                0, len(column)
            ).str.slice(length)
            table = table.with_columns(padded, length.alias(_length_of(column.name)))
    return table


def with_partial_dates(table: pl.DataFrame) -> pl.DataFrame:
    names = [name for name in table.columns if _length_of(name) in table.columns]
    cut = (
        pl.when(pl.col(_length_of(name)) < DAY_LENGTH)
        .then(pl.col(name).str.head(pl.col(_length_of(name)).cast(pl.Int64)))
        .otherwise(name)
        for name in names
    )
    return table.with_columns(cut).drop(map(_length_of, names))


def cut_like(table: pl.DataFrame, start: np.ndarray) -> str | None:
    """The column of lengths of a partial date that `start` completes with a first day."""
    for name in (name for name in table.columns if _length_of(name) in table.columns):
        if np.array_equal(
            np.floor(spelling_of(table[name]).read(table[name])), np.floor(start), True
        ):
            return _length_of(name)
    return None


def first_days(days: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Where a date is cut to its month or year, the first day of that."""
    stamps = as_stamps(days)
    month, year = (stamps.dt.truncate(unit).dt.epoch("d").to_numpy() for unit in ("1mo", "1y"))
    return np.select([length == len("2013"), length < DAY_LENGTH], [year, month], days)


def with_plain_results(table: pl.DataFrame) -> pl.DataFrame:
    """A result of 070.5 is a number, although its zero makes it look like a code."""
    results = cdisc.named(cdisc.RESULT, table.select(pl.col(pl.String)).columns)
    return table.with_columns(pl.col(results).str.replace(r"^0+(\d)", "${1}"))


def with_shared_terms(table: pl.DataFrame, subject: np.ndarray, run: Run) -> pl.DataFrame:
    """An event with a rare term takes one that enough people have, from its own body system."""
    if len(decoded := cdisc.named(cdisc.DECODED, table.columns)) != 1:
        return table
    term, coded = table[decoded[0]], cdisc.named(cdisc.CODED, table.columns)
    lowest = cdisc.named(cdisc.LOWEST_TERM, coded)
    is_common = holders(subject, ragged.codes_of(term)) >= run.floor
    is_common &= term.name not in run.declared.hide

    def is_shared() -> np.ndarray:
        return holders(subject, ragged.codes_of(*table.select(coded))) >= run.floor

    # A preferred term is its own lowest level term, if those under it are rare and it is not one.
    code = ragged.codes_of(term)
    stands_alone = pl.Series(is_common & (np.bincount(code, is_shared())[code] == 0))
    for name in lowest:
        if table[name].dtype == term.dtype:
            stands_alone &= ~term.is_in(table[name].implode()).fill_null(True)
    for name in lowest:
        own = None if name.upper().endswith("CD") else term
        table = table.with_columns(pl.when(stands_alone).then(own).otherwise(name).alias(name))
    return _with_terms_of(table, ~is_shared(), subject, run)


def _with_terms_of(
    table: pl.DataFrame, is_rare: np.ndarray, subject: np.ndarray, run: Run
) -> pl.DataFrame:
    """The rare rows take the terms of others, and no cell that their new term never has."""
    coded, verbatim = (cdisc.named(own, table.columns) for own in (cdisc.CODED, cdisc.VERBATIM))
    term = table[cdisc.named(cdisc.DECODED, coded)[0]]
    combination = ragged.codes_of(*table.select(coded))
    wording = holders(subject, ragged.codes_of(combination, *table.select(verbatim)))
    shared = np.flatnonzero(~is_rare & term.is_not_null().to_numpy())
    if not (len(shared) and is_rare.any()):
        return table
    donors = shared[np.argsort(-wording[shared], kind="stable")]
    donors = donors[ragged.first_of_each(combination[donors])]

    others = table.drop(*coded, *verbatim).select(pl.col(pl.String))
    optional = [c.name for c in others if c.has_nulls() and days_of(c) is None]
    is_filled = np.array([table[name].is_not_null() for name in optional], bool)
    is_filled = is_filled.reshape(-1, table.height).T
    code = ragged.codes_of(term)
    may_have = np.zeros((code.max() + 1, len(optional)), bool)
    np.logical_or.at(may_have, code[shared], is_filled[shared])
    system = ragged.codes_of(0 * code, *table.select(cdisc.named(cdisc.BODY_SYSTEM, coded)[:1]))

    # Each term that fits is as likely, so that the commonest keep their rates.
    lot = run.rng.random(table.height)[ragged.codes_of(subject, combination)]
    rare, source = np.flatnonzero(is_rare), np.arange(table.height)
    kind = ragged.codes_of(combination[rare], *is_filled[rare].T)
    for rows in (rare[own] for own in ragged.members(kind, kind.max() + 1)):
        fits = donors
        for is_alike in (
            code[donors] == code[rows[0]],
            system[donors] == system[rows[0]],
            (may_have[code[donors]] >= is_filled[rows[0]]).all(axis=1),
        ):
            fits = better if len(better := np.intersect1d(fits, donors[is_alike])) else fits
        source[rows] = fits[(lot[rows] * len(fits)).astype(int)]

    is_moved = source != np.arange(table.height)
    rest = table.drop(*coded, *verbatim)
    keys = {c.name: ragged.codes_of(c if c.n_unique() <= MAX_CODES else c.is_null()) for c in rest}
    emptied = (
        table[name].set(pl.Series(is_moved & ~may_have[code[source], index]), None)
        for index, name in enumerate(optional)
        if not _has_tied_gaps(is_filled[:, index], [keys[n] for n in keys if n != name])
    )
    table = table.with_columns(*table.select(*coded, *verbatim)[source], *emptied)
    # One patient's own words would seem to be shared, once others had them too.
    is_own = pl.Series(is_moved & (wording[source] < run.floor))
    return table.with_columns(
        table[term.name]
        .cast(table[name].dtype, strict=False)
        .zip_with(is_own, table[name])
        .alias(name)
        for name in verbatim
    )


def _has_tied_gaps(is_filled: np.ndarray, keys: list[np.ndarray]) -> bool:
    """Whether another column says where it is filled, as an end date does for its flag."""
    return any(ragged.codes_of(key, is_filled).max() == key.max() for key in keys)
