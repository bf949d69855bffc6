"""How a table's rows are arranged: in visits, each with a row for each of some parameters.

A visit here is any group of rows that share their dates and labels: a clinic visit, a sampling
time or a period of exposure. In a table of events none is planned, and an event has a row for each
time that it was recorded.
"""

import re
from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.columns import names
from synpmx_frames.generate.columns.sheet import MAX_KEYS, Column, Sheet, needed
from synpmx_frames.generate.linked import cdisc
from synpmx_frames.generate.linked.cells import LENGTH_OF
from synpmx_frames.generate.sharing import holders
from synpmx_frames.table import ragged

REGULAR = 0.7  # of the rows, which must be their subject's only one with labels that many have
MIN_PLANNED = 0.5  # of the rows, which must lie at visits that enough people share
MAX_PLANNED = 3000  # rows, since the time to order them grows with the square


@dataclass(frozen=True)
class TableLayout:
    """The arrays are per row. `visit` and `planned` are -1 where few people have such a row."""

    start: Column | None
    end: Column | None
    is_planned: bool
    parameter: np.ndarray
    block: np.ndarray  # the subject's own visit or event
    visit: np.ndarray  # numbered in the order in which visits take place
    planned: np.ndarray
    once: np.ndarray  # from 1, which of the events that nobody has twice it is; otherwise 0


def find_layout(sheet: Sheet, changing: list[Column], kind: str | None) -> TableLayout:
    """`changing` are the columns that differ between a subject's rows, without counters."""
    subject, n = sheet.rows.subject, sheet.rows.height
    dated = [v for v in changing if v.spelling and v.spelling.holds == "date"]
    start, end = _main_dates([v for v in dated if not names.suggests(cdisc.RESULT, v.name)])
    labels = [v for v in changing if not v.is_date and v.n_levels <= MAX_KEYS]
    labels = [v for v in labels if v.share_held_by(sheet.floor) >= MIN_PLANNED]

    def named(*patterns: re.Pattern[str]) -> list[Column]:
        return [v for v in labels if any(names.suggests(p, v.name) for p in patterns)]

    parameters, visits = named(cdisc.PARAMETER), named(cdisc.VISIT, cdisc.TIME_POINT)
    is_finding = bool(cdisc.named(cdisc.PARAMETER, sheet.variables))
    if is_finding:
        parameters += named(cdisc.SPECIMEN)
        days = named(cdisc.STUDY_DAY) * (not named(cdisc.VISIT))
        if _regularity(subject, [*parameters, *visits, *days], _many(sheet)) >= REGULAR:
            visits += days  # animal studies name their visits by the day
    elif kind != "events" and (kind or not cdisc.named(cdisc.TERM, sheet.variables)):
        if _regularity(subject, visits, sheet.floor) < 0.9:
            visits = _design_labels(sheet, labels)
        parameters = [v for v in visits if _tells_quantities(v, changing)]
        visits = [v for v in visits if v not in parameters]
    else:
        visits = []
    if kind == "events" or not (is_finding or parameters or visits or kind):
        nothing = np.zeros(n, int)
        terms = [v for v in changing if names.suggests(cdisc.WORDING, v.name)]
        event = ragged.codes_of(subject, _codes([*terms, *filter(None, (start, end))], n))
        block = event if terms and start else np.arange(n)
        once = _single_events(sheet, labels, block)
        return TableLayout(start, end, False, nothing, block, nothing, nothing, once)

    parameter, label = _codes(parameters, n), _codes(visits, n)
    if not visits and start and _regularity(subject, parameters, 0) == 1:
        parameter, label = np.zeros(n, int), parameter  # times to event, each with its own dates
    row = ragged.codes_of(parameter, _codes(named(cdisc.VARIANT) if is_finding else [], n))
    dates = [v.codes for v in (start, end) if v]
    block = ragged.codes_of(subject, label, *dates, ragged.nth_of_each(subject, label, row, *dates))
    heads = ragged.first_of_each(block)
    time = np.nan_to_num(start.x, nan=np.inf) if start else np.zeros(n)
    heads = heads[np.lexsort((time[heads], subject[heads]))]

    for own in (label, np.zeros(n, int)):  # or else a subject's first visit, second visit, ...
        visit = np.zeros(len(heads), int)
        visit[block[heads]] = ragged.codes_of(
            own[heads], ragged.nth_of_each(subject[heads], own[heads])
        )
        planned = ragged.codes_of(visit[block], row)
        is_shared = holders(subject, planned) >= sheet.floor
        if is_shared.mean() >= MIN_PLANNED:
            break
    # Findings in words that few subjects each have, such as lesions, are listed as they are seen.
    is_sparse = np.mean(holders(subject, planned) >= _many(sheet)) < MIN_PLANNED
    is_seen = is_sparse and is_finding and not kind and _is_in_words(changing)
    if is_seen or not is_shared.any() or len(np.unique(planned[is_shared])) > MAX_PLANNED:
        return find_layout(sheet, changing, "events")
    heads = heads[np.isin(block[heads], block[is_shared])]
    order = usual_order(visit[block[heads]], subject[heads], visit.max() + 1)
    planned[is_shared] = ragged.codes_of(planned[is_shared])
    visit, planned = (np.where(is_shared, codes, -1) for codes in (order[visit[block]], planned))
    return TableLayout(start, end, True, parameter, block, visit, planned, np.zeros(n, int))


def _is_in_words(changing: list[Column]) -> bool:
    results = [v for v in changing if names.suggests(cdisc.RESULT, v.name)]
    is_measured = any(names.suggests(cdisc.VALUE, v.name) for v in changing)
    return bool(results) and all(v.is_text for v in results) and not is_measured


def _single_events(sheet: Sheet, labels: list[Column], event: np.ndarray) -> np.ndarray:
    """The levels that many subjects have once and none twice, as a primary diagnosis is.

    They are those of one column: the one with the level that the most subjects have.
    """
    heads, found = ragged.first_of_each(event), np.zeros(len(event), int)
    subject, merit = sheet.rows.subject[heads], (0, 0)
    counts = np.bincount(subject)
    pairs, allowed = (counts * (counts - 1) / 2).sum(), sheet.allowed(heads)
    # That a date is only partly known is drawn with the date, and so is its flag.
    of_dates = {v.signature for v in labels if v.name.startswith(LENGTH_OF)}
    for v in (v for v in labels if v.is_label and v.signature not in of_dates):
        level = v.codes[heads]
        events, people = np.bincount(level)[level], holders(subject, level)
        # So many pairs of one subject's events would have the level by chance.
        by_chance = pairs * (events / len(heads)) ** 2
        is_once = (people >= _many(sheet)) & (events - people <= np.fmin(allowed, by_chance / 20))
        is_once &= by_chance > needed(len(labels))
        if is_once.any() and (own := (people[is_once].max(), is_once.sum())) > merit:
            merit, rows = own, np.isin(v.codes, level[is_once])
            found = np.zeros(len(event), int)
            found[rows] = 1 + ragged.codes_of(v.codes[rows])
    return found


def usual_order(item: np.ndarray, subject: np.ndarray, n_items: int) -> np.ndarray:
    """Each item's rank, so that it comes after those that it mostly follows within subjects."""
    present, item = np.unique(item, return_inverse=True)
    n, follows = len(present), np.flatnonzero(~ragged.opens(subject))
    counts = np.bincount(item[follows - 1] * n + item[follows], minlength=n * n).reshape(n, n)
    counts = (counts - counts.T).clip(0)
    # Ties go to the item that tends to come early.
    position = ragged.group_mean(ragged.position_in_run(subject), item, n)
    waiting, sizes = counts.sum(axis=0).astype(float), np.bincount(item)
    rank = np.full(n_items, -1)
    for turn in range(n):
        first = int(np.argmin(waiting / sizes + 1e-9 * position))
        rank[present[first]], waiting[first] = turn, np.inf
        waiting -= counts[first]
    return rank


def _codes(columns: list[Column], n: int) -> np.ndarray:
    return ragged.codes_of(np.zeros(n, int), *(v.codes for v in columns))


def _main_dates(dates: list[Column]) -> tuple[Column | None, Column | None]:
    """The start and the end of a row. Of several spellings, the fullest and finest stands."""

    def best(columns: list[Column]) -> Column | None:
        def merit(v: Column) -> tuple:
            assert v.spelling
            is_partial = any(length < 10 for length, _ in v.spelling.lengths)
            return round(v.is_filled.mean(), 2), not is_partial, v.n_levels

        return max(columns, key=merit, default=None)

    def named(pattern: re.Pattern[str]) -> list[Column]:
        return [v for v in dates if names.suggests(pattern, v.name)]

    dates = [v for v in dates if v.sheet.n_people(v.filled_rows) >= v.sheet.floor]
    usual = [v for v in named(cdisc.START) if v.is_filled.mean() > 0.5 or named(cdisc.TERM)]
    start = best(usual) or best(named(cdisc.COLLECTED)) or best(dates)
    if not start:
        return None, None
    later = [
        v
        for v in dates
        if (np.floor(v.x) > start.x).any() and np.mean(v.x < np.floor(start.x)) < 0.02
    ]
    end = best([v for v in later if v in named(cdisc.END)])
    return start, end or best([v for v in later if v.name.upper() == "ADT"])


def _regularity(subject: np.ndarray, columns: list[Column], people: float) -> float:
    """The share of rows that are their subject's first with labels that so many people have."""
    cell = _codes(columns, len(subject))
    is_first = ragged.nth_of_each(subject, cell) == 0
    return float(np.mean(is_first & (holders(subject, cell) >= people)))


def _many(sheet: Sheet) -> float:
    return max(sheet.floor, (sheet.rows.subject.max() + 1) / 3)


def _design_labels(sheet: Sheet, labels: list[Column]) -> list[Column]:
    """The fewest columns that name planned rows, which many of the subjects have once each."""
    subject, chosen = sheet.rows.subject, list[Column]()
    people = _many(sheet)
    reached = _regularity(subject, [], people)
    while labels and reached < 1:
        gains = [_regularity(subject, [*chosen, v], people) for v in labels]
        if max(gains) < reached + 0.05:
            break
        chosen.append(labels[int(np.argmax(gains))])
        reached = max(gains)
    return chosen if reached >= REGULAR else []


def _tells_quantities(label: Column, changing: list[Column]) -> bool:
    """Whether its levels are different tests, and not times: they come on the same dates."""
    dates = [v for v in changing if v.is_date]
    if not dates:
        return names.suggests(names.ENDPOINT, label.name)
    subject = label.sheet.rows.subject
    occasions = ragged.codes_of(subject, dates[0].codes).max() + 1
    return ragged.codes_of(subject, dates[0].codes, label.codes).max() + 1 > 1.5 * occasions
