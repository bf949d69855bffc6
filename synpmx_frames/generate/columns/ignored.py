"""Rows that the source marks as ignored stay out of the fit, and are drawn at the source's rate."""

from collections.abc import Iterator

import numpy as np

from synpmx_frames.generate.columns.lookups import cells
from synpmx_frames.generate.columns.plan import IgnoredRows
from synpmx_frames.generate.columns.sheet import Column, Sheet
from synpmx_frames.generate.columns.stored import Cell
from synpmx_frames.generate.columns.structure import blq_flag
from synpmx_frames.generate.precision import ROUGH
from synpmx_frames.generate.sharing import holders
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import flags
from synpmx_frames.table.roles import IGNORED_BY

MARKS = ["C", "c", "#", "@"]
MAX_IN_PLACE = 0.2  # of a subject's samples of an endpoint


def ignored_rows(sheet: Sheet, flag: str | None) -> tuple[list[str], np.ndarray]:
    """The columns that mark ignored rows, and per row whether it is one."""
    first = sheet.columns[0]
    marks = [v for v in sheet.others if v.is_text and (v is first or v.name.upper() == "C")]
    marks = [v for v in marks if v.series.has_nulls() and v.series.drop_nulls().is_in(MARKS).all()]
    marks = list(dict.fromkeys(marks + [v for v in sheet.columns if v.name in (flag, IGNORED_BY)]))
    is_ignored = np.zeros(sheet.rows.height, bool)
    if not (marks and sheet.rows.roles.time):
        return [], is_ignored
    is_below = found[1] if (found := blq_flag(sheet)) else is_ignored.copy()
    for mark in marks:
        # Samples that are ignored for being BLQ are part of the model: they come at low levels.
        below = np.bincount(mark.codes, is_below)
        is_for_blq = (below == np.bincount(mark.codes)) & (below >= 0.9 * is_below.sum())
        is_set = mark.is_filled if mark.name == IGNORED_BY else flags(mark.series).to_numpy()
        is_ignored |= is_set & ~is_for_blq[mark.codes]
    return [mark.name for mark in marks], is_ignored


def conditions(sheet: Sheet) -> list[Column]:
    """The columns by which a control stream drops rows."""
    if IGNORED_BY not in sheet.variables:
        return []
    named = sheet[IGNORED_BY].series.unique().to_list()
    return [v for v in sheet.columns if v.name in named]


def reduce_ignored(
    sheet: Sheet, marks: list[str]
) -> tuple[tuple[IgnoredRows, ...], np.ndarray, np.ndarray]:
    """How to draw the ignored rows; the rows that the generator sees; and the DV that it sees.

    An ignored sample at a planned time keeps its place, so that it does not pass for a missed
    visit. Its value is replaced by one between its neighbours'. Other ignored rows are left out.
    """
    events, roles = sheet.rows.events, sheet.rows.roles
    is_ignored = np.ones(sheet.rows.height, bool)
    is_ignored[sheet.used] = False
    series = ragged.codes_of(events.segment, events.endpoint)
    order = events.order[np.argsort(series[events.order], kind="stable")]
    is_known = (events.is_observation & ~is_ignored)[order]
    before, after = np.empty_like(order), np.empty_like(order)
    before[order] = ragged.pick(order, ragged.latest(is_known, series[order]), -1)
    after[order] = ragged.pick(order, ragged.upcoming(is_known, series[order]), -1)
    before, after = np.where(before < 0, after, before), np.where(after < 0, before, after)

    planned = sheet[roles.nominal_time or roles.time]
    is_repeat = (planned.codes == planned.codes[before]) | (planned.codes == planned.codes[after])
    is_rare = ragged.group_mean(is_ignored.astype(float), series, series.max() + 1) <= MAX_IN_PLACE
    in_place = is_ignored & events.is_observation & (before >= 0) & is_rare[series] & ~is_repeat
    in_place &= planned.holders >= sheet.floor
    dv = sheet[roles.dv]
    with np.errstate(divide="ignore", invalid="ignore"):
        time, low, high = events.time, dv.x[before], dv.x[after]
        part = np.nan_to_num(
            (time - time[before]) / (time[after] - time[before]), posinf=0, neginf=0
        )
        between = np.where(low * high > 0, low * (high / low) ** part, low + part * (high - low))
    between = np.where(part < 0.5, low, high) if dv.is_label else dv.precision.round(between)

    is_seen = ~is_ignored | in_place
    drawn = _rates(sheet, np.flatnonzero(is_ignored), is_seen, marks)
    return tuple(drawn), np.flatnonzero(is_seen), np.where(in_place, between, dv.x)


def _rates(
    sheet: Sheet, rows: np.ndarray, is_seen: np.ndarray, marks: list[str]
) -> Iterator[IgnoredRows]:
    """An entry for each way of marking a kind of row, if enough people have such rows."""
    causes = {
        v: (sheet[IGNORED_BY].series == v.name).fill_null(False).to_numpy()
        for v in conditions(sheet)
    }
    codes = [np.where(is_cause, v.codes, -1) for v, is_cause in causes.items()]
    reason = ragged.codes_of(*(c[rows] for c in [*codes, *(sheet[name].codes for name in marks)]))
    # A kind of row that is always ignored is drawn beside the commonest kind.
    kinds = sheet.rows.kind
    kinds = kinds.set(~kinds.is_in(kinds.filter(is_seen).unique().to_list()), None)
    kinds = kinds.fill_null(kinds.filter(is_seen).mode().max())
    subject = sheet.rows.subject[rows]
    is_whole = ~np.isin(subject, sheet.rows.subject[sheet.used])
    group = np.where(is_whole, -1, ragged.codes_of(kinds.gather(rows), is_seen[rows]))
    # A subject who is ignored throughout is so for the reason of their first row.
    first = ragged.first_rows(is_whole, subject, sheet.rows.subject.max() + 1)[subject]
    is_counted = ~is_whole | (first == np.arange(len(rows)))
    rows, group = rows[is_counted], ragged.codes_of(reason, group)[is_counted]
    for code in np.unique(group[holders(sheet.person[rows], group) >= sheet.floor]):
        own = rows[group == code]
        stated = [*(sheet[name] for name in marks), *(v for v in causes if causes[v][own[0]])]
        marked = {v.name: cells(v, own[:1])[0] for v in stated if not v.is_date}
        marked |= {v.name: c for v in sheet.columns if (c := _mark(v, own, [*marked])) is not None}
        kind = None if is_whole[is_counted][group == code][0] else kinds[int(own[0])]
        among = (kinds.filter(is_seen) == kind).sum() if kind else sheet.rows.subject.max() + 1
        share, is_added = ROUGH.round(np.array([len(own) / among]))[0], not is_seen[own[0]]
        if marked:
            yield IgnoredRows(
                kind=kind, share=min(share, 100), is_added=is_added, cells=(*marked.items(),)
            )


def _mark(y: Column, rows: np.ndarray, marks: list[str]) -> Cell:
    """What another column says on these rows and on no others, such as the reason in words."""
    if y.name in (*marks, *y.sheet.structural) or y.is_date or y.labels == "fresh":
        return None
    if y.labels == "none" or np.isin(y.codes[rows], y.codes[y.sheet.used]).mean() > 0.5:
        return None
    is_one = y.is_label and (y.codes[rows] == y.codes[rows[0]]).all()
    return cells(y, rows[:1])[0] if is_one else None
