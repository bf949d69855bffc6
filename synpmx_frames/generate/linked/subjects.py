"""The subject table, which every other table is drawn from."""

from collections.abc import Callable

import numpy as np
import polars as pl

from synpmx_frames.generate.columns import names
from synpmx_frames.generate.columns.dates import MAX_SHIFT, is_near
from synpmx_frames.generate.columns.spelling import spelling_of
from synpmx_frames.generate.covariates import ARM, Traits
from synpmx_frames.generate.linked import cdisc
from synpmx_frames.generate.linked.dates import draw_dates
from synpmx_frames.generate.linked.parts import DrawnColumns, draw_part
from synpmx_frames.generate.linked.schedule import FOLLOW_UP
from synpmx_frames.generate.linked.sides import (
    ORIGIN,
    KnownRows,
    Roster,
    Run,
    as_stamps,
    days_of,
    gathered,
    joint_codes,
    written,
)
from synpmx_frames.generate.release import source_secret
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table.cells import as_text

RANK = "(rank of the time on study)"
HAS_FIRST = "(has a first dose)"
USED_DAYS = 1 / 3  # of those on which nobody started
BAND_PEOPLE, MAX_BANDS = 20, 8  # of the length of follow-up


def draw_subjects(
    table: pl.DataFrame, find_spans: Callable[[], pl.DataFrame], n: int, run: Run
) -> tuple[Roster, Roster]:
    """The real subjects and n synthetic ones. Spans are each one's first and last date elsewhere.

    The arm and the first and last dose come first, so that the time on study keeps its distribution
    in each arm and the other columns can depend on it.
    """
    real, made = (Roster(Traits(np.zeros(size, int))) for size in (table.height, n))
    dates = {
        column.name: days
        for column in table.drop(run.key, *run.declared.hide, strict=False)
        if not names.suggests(cdisc.BIRTH, column.name) and (days := days_of(column)) is not None
    }
    dates = {name: days for name, days in dates.items() if np.sum(~np.isnan(days)) >= run.floor}
    if len({np.floor(days).tobytes() for days in dates.values()}) < 2:
        spans = find_spans()
        table = table.hstack([as_stamps(c.to_numpy()).alias(c.name) for c in spans if c.count()])
        dates |= {column.name: column.to_numpy() for column in spans if column.count()}
    main = _first_and_last(dates)
    arms = [name for name in cdisc.named(names.ARM, table.columns) if table[name].n_unique() > 1]
    first = table.select(n for n in arms[::-1] if n not in (run.key, *run.declared.derived))
    if main:
        origin = _origin(dates, main[0])
        has_first = pl.Series(~np.isnan(dates[main[0]]))
        first = pl.DataFrame({ORIGIN: as_stamps(origin), HAS_FIRST: has_first} | first.to_dict())
    last = main[1] if len(main) > 1 and main[1] not in run.declared.derived else None
    if last:
        lengths = pl.Series(dates[last] - origin, nan_to_null=True)
        ranks = lengths.rank("random", seed=int(run.rng.integers(2**31)))
        first = first.with_columns(((ranks - 0.5) / lengths.count()).alias(RANK))

    everyone = real.rows(np.arange(len(real))), made.rows(np.arange(n))
    if first.width:
        part = add_columns(first, *everyone, run)
        codes = [list(traits.codes.values()) for traits in part.traits]
        if set(first.columns) <= set(part.comparable):  # as written, where labels mean the same
            labels = [name for name in first.columns if name not in (ORIGIN, RANK)]
            codes = [
                [as_text(side.columns[n]).fill_null("").to_numpy().astype(str) for n in labels]
                for side in (real, made)
            ]
        for side, traits, arm in zip((real, made), part.traits, joint_codes(*codes), strict=True):
            side.traits = traits
            traits.codes[ARM] = arm
    if main:
        _move_origins(real, made, spelling_of(table[main[0]]).days_apart, run)
        is_dosed = made.columns[HAS_FIRST].fill_null(True).to_numpy()
        _add_date(table[main[0]], np.where(is_dosed, made.dates[ORIGIN], np.nan), real, made, run)
    if last:
        _draw_last_date(table[last], *everyone, run)
    part = add_columns(table.drop(*real.columns, strict=False), *everyone, run)
    real.traits, made.traits = part.traits
    return real, made


def add_columns(
    table: pl.DataFrame,
    real: KnownRows,
    made: KnownRows,
    run: Run,
    released: list[str] | None = None,
) -> DrawnColumns:
    """Draw columns with one value a subject. Subjects keep what an earlier table gave them."""
    known = [side.knowing(gathered(side.subjects.given, side.subject)) for side in (real, made)]
    released = released or [n for n in cdisc.controlled(table) if n not in run.declared.hide]
    part = draw_part(table, known[0], known[1], run, released)
    for name in (name for name in table.columns if name not in real.subjects.columns):
        heading = part.headings[name]
        for side, column in ((real, table[name]), (made, part.columns[name])):
            position = np.full(len(side.subjects), -1)
            position[side.subject] = np.arange(len(side))
            column = column.gather(pl.Series(position).replace(-1, None))
            side.subjects.columns[name] = column
            if (name in part.comparable and table[name].n_unique() > 1) or name == ORIGIN:
                side.subjects.given[name] = column
            is_date = heading.spelling.holds == "date" and heading.labels == "none"
            if is_date and table[name].count():
                side.subjects.dates[name] = heading.spelling.read(column).to_numpy()
    return part


def _first_and_last(dates: dict[str, np.ndarray]) -> list[str]:
    """The dates of the first and the last dose or, by their values, of the start and the end."""
    if not dates:
        return []
    counts = {name: np.sum(~np.isnan(days)) for name, days in dates.items()}
    full = [name for name in dates if counts[name] >= max(counts.values()) / 2]
    full.sort(key=lambda name: np.nanmean(dates[name]))
    first = next(iter(cdisc.among(cdisc.FIRST_DOSE, full)), full[0])
    later = [name for name in full if np.sum(dates[name] >= dates[first] + 1) > counts[first] / 2]
    return [first, *(cdisc.among(cdisc.LAST_DOSE, later) or later[::-1])[:1]]


def _origin(dates: dict[str, np.ndarray], first: str) -> np.ndarray:
    """Where the first dose is missing, the date that others have closest to theirs stands in."""
    origin = dates[first]
    for days in sorted(dates.values(), key=lambda days: _distance(days, dates[first])):
        origin = np.where(np.isnan(origin), np.floor(days), origin)
    return np.where(np.isnan(origin), np.floor(np.nanmedian(origin)), origin)


def _distance(days: np.ndarray, others: np.ndarray) -> float:
    apart = np.abs(days - others)
    return float(np.nanmean(apart)) if np.isfinite(apart).any() else np.inf


def _draw_last_date(column: pl.Series, real: KnownRows, made: KnownRows, run: Run) -> None:
    """Within the band of time on study that the subject's drawn rank lies in.

    Bands keep the peak at the planned length, and let labels depend on the time on study.
    """
    sides, spelling = (real.subjects, made.subjects), spelling_of(column)
    n_bands = np.clip(column.count() // BAND_PEOPLE, 1, MAX_BANDS)
    for side in sides:
        rank = side.given.pop(RANK).cast(pl.Float64).to_numpy()
        band = 1 + (rank * n_bands).clip(0, n_bands - 1)
        side.traits.codes[FOLLOW_UP] = np.nan_to_num(band).astype(int)
    first, second = (side.traits.codes[FOLLOW_UP] for side in sides)
    others = {ORIGIN: sides[0].dates[ORIGIN]}, {ORIGIN: sides[1].dates[ORIGIN]}
    drawn, *_ = draw_dates(
        spelling.read(column).to_numpy(), (real, made), others, (first, second), run
    )
    _add_date(column, drawn, *sides, run)


def _add_date(column: pl.Series, drawn: np.ndarray, real: Roster, made: Roster, run: Run) -> None:
    spelling = spelling_of(column)
    for side, cells in ((real, column), (made, written(spelling, drawn, run))):
        side.columns[column.name] = side.given[column.name] = cells
        side.dates[column.name] = spelling.read(cells).to_numpy()


def _move_origins(real: Roster, made: Roster, step: int, run: Run) -> None:
    """To a nearby day on which no real subject started, since one start gives a whole schedule.

    Only some of those days are used, the same in every run. Otherwise the days that a large output
    avoids would be the real ones.
    """
    taken, days = np.floor(real.dates[ORIGIN]), np.floor(made.dates[ORIGIN])
    reach = max(MAX_SHIFT, step)
    calendar = np.arange(taken.min() - reach, taken.max() + reach + 1)
    secret = np.random.default_rng(source_secret(pl.DataFrame({ORIGIN: np.sort(taken)})))
    free = secret.permutation(calendar[~is_near(calendar, taken, step)])
    used = np.sort(free[: max(int(USED_DAYS * len(free)), 2)])
    moved = used[nearest_of(days, used)]
    is_kept = (np.abs(moved - days) > reach) & np.isin(days, calendar[reach:-reach])
    made.dates[ORIGIN] = np.where(is_kept, days, moved) + made.dates[ORIGIN] % 1
    made.columns[ORIGIN] = made.given[ORIGIN] = as_stamps(made.dates[ORIGIN])
