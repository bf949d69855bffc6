"""Times of rows and cycles, infusion lengths and ADDL courses: fitted, and drawn."""

from collections.abc import Sequence

import numpy as np

from synpmx_frames.generate.disclosure.extremes import evened
from synpmx_frames.generate.distribution import (
    Distribution,
    constant,
    correlation_within,
    fit_distribution,
    normal_scores,
)
from synpmx_frames.generate.precision import ROUGH, Precision, stored
from synpmx_frames.generate.protocol.plan import (
    ANCHORS,
    REACHES,
    AddlRule,
    Anchor,
    Infusion,
    Timing,
)
from synpmx_frames.generate.sharing import MIN_PEOPLE, people_in
from synpmx_frames.table import ragged
from synpmx_frames.table.events import TIME_DECIMALS

PREFERENCE = 0.8  # another anchor must leave less than this share of the scatter that the dose does
# Widely spread times may be the planned ones of a sparse design. Narrow ones are scatter.
WIDE, MOST_WIDE_LEVELS, MOST_NARROW_LEVELS = 0.3, 30, 4
UNLIKE = 1.36  # Kolmogorov and Smirnov's statistic at 5%
WHOLE = Precision(0, 1.0)


def fit_timings(
    group: np.ndarray,
    n_groups: int,
    offsets: np.ndarray,
    interval: np.ndarray,
    who: np.ndarray,
    floor: int,
    together: np.ndarray,
) -> tuple[list[Timing | None], float]:
    """A timing for each group of times, and the correlation of offsets that go `together`.

    `offsets` has a row for each of the anchors, with NaN where a subject lacks it. `interval` is
    that of the ADDL course which a group lies in, or 0. A group under `floor` people gets none.
    """
    offsets, sizes = np.round(offsets, TIME_DECIMALS), np.bincount(group, minlength=n_groups)
    needed = people_in(group, n_groups, who).clip(1, max(floor, MIN_PEOPLE))
    scatter = np.full((len(offsets), n_groups), np.inf)
    for anchor, own in enumerate(offsets):
        rows = np.flatnonzero(~np.isnan(own))
        deviation = np.abs(
            own[rows] - ragged.group_mean(own[rows], group[rows], n_groups)[group[rows]]
        )
        known = np.bincount(group[rows], minlength=n_groups)
        is_usable = (known >= 0.6 * sizes) & (people_in(group[rows], n_groups, who[rows]) >= needed)
        scatter[anchor, is_usable] = ragged.group_mean(deviation, group[rows], n_groups)[
            is_usable
        ].round(7)
    scatter[0] *= PREFERENCE
    best = scatter.argmin(axis=0)
    values, scores = offsets[best[group], np.arange(len(group))], np.full(len(group), np.nan)
    rows, least = np.flatnonzero(~np.isnan(values)), scatter.min(axis=0)
    is_timed = people_in(group[rows], n_groups, who[rows]) >= floor
    rows = rows[is_timed[group[rows]]]
    pool = _pools(ragged.group_median(values[rows], group[rows], n_groups), least, best, interval)
    timings: dict[int, Timing] = {}
    for own in filter(len, ragged.members(pool[group[rows]], pool.max(initial=-1) + 1)):
        own, code = rows[own], group[rows[own[0]]]
        anchor = ANCHORS[best[code]]
        timings[pool[code]] = timing = (
            _fit_timing(values[own], who[own], anchor, interval[code], floor)
            if least[code]
            else Timing(constant(values[own[0]]), anchor, float(interval[code]))
        )
        if not timing.offset.is_constant:
            scores[own] = normal_scores(values[own])
    is_scored = ~np.isnan(scores)
    return (
        [timings[code] if timed else None for code, timed in zip(pool, is_timed, strict=True)],
        correlation_within(scores[is_scored], together[is_scored]),
    )


def _pools(
    usual: np.ndarray, scatter: np.ndarray, anchor: np.ndarray, interval: np.ndarray
) -> np.ndarray:
    """Groups that share one timing, as the gaps between daily doses do.

    Their scatter is within twofold, and their usual offsets agree to two digits and to within it.
    """
    has_scatter = (scatter > 0) & np.isfinite(scatter)
    unit, usual = 2 ** np.rint(np.log2(np.where(has_scatter, scatter, 1))), np.nan_to_num(usual)
    return ragged.codes_of(
        np.where(has_scatter, -1, np.arange(len(usual))),
        *(anchor, interval, unit, ROUGH.round(usual), np.rint(usual / unit)),
    )


def alike(group: np.ndarray, family: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Per group, a code that it shares with those of its `family` whose values may be like its own.

    The largest come first, and each joins the nearest pool by Kolmogorov and Smirnov's test.
    """
    members, code = ragged.members(group, len(family)), np.arange(len(family))
    pools: dict[int, dict[int, np.ndarray]] = {}
    for own in np.argsort([-len(rows) for rows in members], kind="stable").tolist():
        mine, known = np.sort(values[members[own]]), pools.setdefault(family[own], {})
        if len(mine):
            distances = {first: _distance(mine, pool) for first, pool in known.items()}
            distances[own] = UNLIKE
            code[own] = first = min(distances, key=distances.__getitem__)
            known[first] = np.sort(np.append(known.get(first, ()), mine))
    return code


def _distance(a: np.ndarray, b: np.ndarray) -> float:
    """Kolmogorov and Smirnov's statistic for two sorted samples."""
    both = np.append(a, b)
    gap = np.searchsorted(a, both, "right") / len(a) - np.searchsorted(b, both, "right") / len(b)
    return float(np.abs(gap).max() * np.sqrt(len(a) * len(b) / len(both)))


def nearest_repeat(dose: np.ndarray, interval: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The time of the dose of an ADDL course that is nearest to `time`; NaN outside a course."""
    interval = np.where(interval > 0, interval, np.nan)
    return dose + interval * np.rint((time - dose) / interval)


def fit_times(values: np.ndarray, who: np.ndarray, floor: int) -> Distribution:
    values, who = evened(values, who, floor)
    ordered, edge = np.sort(values), len(values) // 20
    low, high = ordered[edge], ordered[-1 - edge]
    if ordered[edge : len(values) - edge].std() > WIDE * np.abs(values).mean():
        return fit_distribution(values, who, floor, MOST_WIDE_LEVELS)
    # A time far from its plan is a protocol deviation, which a few people may be known by.
    return fit_distribution(
        values.clip(1.5 * low - high / 2, 1.5 * high - low / 2), who, floor, MOST_NARROW_LEVELS
    )


def draw_offsets(
    timings: Sequence[Timing | None],
    group: np.ndarray,
    scores: np.ndarray,
    precision: Precision,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Each element's offset, NaN if its group has no timing, and the position of its anchor."""
    usual = [np.nan if t is None else t.offset.range[0] for t in timings]
    offsets = np.array(usual)[group]
    anchors = np.array([0 if t is None else ANCHORS.index(t.anchor) for t in timings], int)[group]
    for timing, own in zip(timings, ragged.members(group, len(timings)), strict=True):
        if timing and len(own) and (timing.phase or not timing.offset.is_constant):
            offsets[own] = timing.offset.at(scores[own], WHOLE if timing.phase else precision)
            if timing.phase:
                offsets[own] = offsets[own] * timing.interval + timing.phase.draw(
                    len(own), rng, precision
                )
                offsets[own] += timing.interval * (
                    (offsets[own] < 0) & (timing.anchor not in ("next dose", "repeat"))
                )
    return offsets, anchors


def fit_infusion(
    duration: np.ndarray, rate: np.ndarray, to_next_row: np.ndarray, who: np.ndarray, floor: int
) -> Infusion:
    distribution = fit_distribution(np.round(duration, 6), who, floor, MOST_NARROW_LEVELS)
    if (
        np.abs(to_next_row - duration) < 0.02 * duration
    ).mean() > 0.7 and not distribution.is_constant:
        return Infusion(distribution, until_next_row=True)
    rates = fit_distribution(np.array(stored(rate, 6)), who, floor)
    return Infusion(
        distribution, rates.levels[0] if rates.is_constant and not distribution.is_constant else 0.0
    )


def fit_course(
    repeats: np.ndarray,
    to_next_dose: np.ndarray,
    to_last_row: np.ndarray,
    who: np.ndarray,
    floor: int,
) -> AddlRule:
    """The two spans are in repeats, as `repeats_within` gives them; the first may be NaN."""
    has_next = ~np.isnan(to_next_dose)
    may_overlap = bool(has_next.any() and (repeats > to_next_dose)[has_next].mean() > 0.2)
    excess = [
        repeats,
        repeats - np.where(has_next, to_next_dose, to_last_row),
        repeats - to_last_row,
    ]
    best = int(np.argmin([np.abs(own - np.median(own)).mean() for own in excess]))
    reaches = REACHES[best]
    return AddlRule(fit_distribution(excess[best], who, floor, most_levels=6), reaches, may_overlap)


def spans_ahead(
    time: np.ndarray, run: np.ndarray, line: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Per row, the time to the next dose of its line (NaN if none) and to its run's last row."""
    order = np.lexsort((line, run))
    to_next_dose = np.empty(len(time))
    to_next_dose[order] = ragged.gaps(time[order], ragged.codes_of(run[order], line[order]))[1]
    to_last_row = time[ragged.upcoming(ragged.closes(run), run)] - time
    return np.where(np.isinf(to_next_dose), np.nan, to_next_dose), to_last_row


def repeats_within(span: np.ndarray, interval: np.ndarray) -> np.ndarray:
    """The repeats before a dose that is due `span` later, give or take half an interval."""
    return np.rint(span / interval) - 1


def _fit_timing(
    offsets: np.ndarray, who: np.ndarray, anchor: Anchor, interval: float, floor: int
) -> Timing:
    if interval and offsets.std() > interval / 2:
        whole = np.rint(offsets / interval)
        phase = fit_times(
            np.round(offsets - whole * interval, TIME_DECIMALS), who, max(floor, MIN_PEOPLE)
        )
        intervals = fit_distribution(whole, who, max(floor, MIN_PEOPLE))
        return Timing(intervals, anchor, float(interval), phase)
    return Timing(fit_times(offsets, who, floor), anchor, float(interval))
