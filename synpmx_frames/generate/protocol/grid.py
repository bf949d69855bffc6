"""Planned times: the declared nominal times, or the clusters that recorded times fall into."""

import numpy as np

from synpmx_frames.generate.protocol.records import Records, records_of
from synpmx_frames.generate.sharing import MIN_PEOPLE, commonest, fingerprints, holders
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

TROUGH = 0.1  # a sample this near the next dose, as a share of the time since the last, precedes it
UNSCHEDULED = 0.15  # the share of a cluster's subjects who may be in it twice
EXACT = 0.95  # the share of rows that a rule about times must hold for
BY_PLACE = 0.7  # the share of rows that must be in shared sequences, for their order to count
CLEAR_GAP = 2.0  # times the width of both sides, for two clusters that no subject connects


def declared_times(study: Study, records: Records) -> np.ndarray | None:
    """The nominal times, if they run with the clock and most are shared. Gaps get the nearest."""
    roles = study.roles
    if not roles.nominal_time or roles.nominal_time == roles.time:
        return None
    nominal = study.values("nominal_time")[records.row]
    is_known = np.isfinite(nominal) & (holders(records.who, nominal) > 1)
    if not is_known.any() or is_known.mean() < 0.8:
        return None
    elapsed = records.time - records.start
    known = records[is_known]
    # A nominal time after dose goes back at every dose, and so names no visit.
    back = ragged.previous(nominal[is_known]) - nominal[is_known]
    if ((back > 0) & ~ragged.opens(known.run) & known.opens_cycle).sum() > 0.2 * len(
        np.unique(known.run)
    ):
        return None
    levels = np.unique(nominal[is_known])
    shift = ragged.group_median(
        (nominal - elapsed)[is_known], known.period, records.period.max() + 1
    )
    return np.where(
        is_known,
        nominal,
        levels[nearest_of(elapsed + np.nan_to_num(shift)[records.period], levels)],
    )


def found_times(records: Records) -> np.ndarray:
    """Per row, the middle of its cluster of times since the first dose.

    A late dose delays the samples that hang on it, so its delay is taken off them first.
    """
    elapsed, run = np.round(records.time - records.start, 6), records.run
    planned = elapsed.copy()

    def cluster(is_wanted: np.ndarray, times: np.ndarray, by: np.ndarray) -> None:
        rows = np.flatnonzero(is_wanted)
        group = ragged.codes_of(records.period[rows], by[rows])
        for own in ragged.members(group, group.max(initial=-1) + 1):
            planned[rows[own]] = _cluster_middles(times[rows[own]], run[rows[own]])

    cluster(records.opens_cycle, elapsed, np.zeros(len(run), int))
    last, following = (find(records.opens_cycle, run) for find in (ragged.latest, ragged.upcoming))
    since, until = (
        elapsed - ragged.pick(elapsed, last, -np.inf),
        ragged.pick(elapsed, following, np.inf) - elapsed,
    )
    dose = np.where((until < TROUGH * since) & (following >= 0), following, last)
    corrected = np.round(elapsed - ragged.pick(elapsed - planned, dose, 0), 6)
    is_better = len(np.unique(corrected)) <= 1.5 * len(np.unique(elapsed))
    cluster(~records.opens_cycle, corrected if is_better else elapsed, records.kind)
    is_exact = (planned == elapsed).sum() >= EXACT * len(planned)
    return planned if is_exact else _by_place(records, elapsed, planned)


def _by_place(records: Records, elapsed: np.ndarray, planned: np.ndarray) -> np.ndarray:
    """Where most subjects have the same numbers of rows, a row's place among them names its visit.

    That holds however much the times of neighbouring visits overlap.
    """
    subject = ragged.codes_of(records.subject)
    turn = ragged.nth_of_each(records.run, records.kind)
    sequence = ragged.codes_of(
        fingerprints(subject, subject[-1] + 1, records.kind, records.period, turn)
    )[subject]
    place = ragged.codes_of(sequence, records.period, records.kind, turn)
    first, n = ragged.first_of_each(place), place.max() + 1
    middle = ragged.lower_median(elapsed, place, n)
    # Each place's distance from the nearest other of its kind. Unlike designs lie further apart.
    like = ragged.codes_of(sequence[first], records.period[first], records.kind[first])
    order, room = np.lexsort((middle, like)), np.empty(n)
    room[order] = np.minimum(*ragged.gaps(middle[order], like[order]))
    is_near = np.abs(elapsed - middle[place]) <= np.minimum(
        room[place], np.abs(middle[place]) / 2 + 1e-9
    )
    is_design = (holders(records.who, sequence) >= 2 * MIN_PEOPLE) & (
        ragged.group_mean(is_near, sequence, sequence.max() + 1) >= EXACT
    )[sequence]
    usual = planned[commonest(place, n, ragged.codes_of(planned), records.who)[0]]
    if is_design.mean() < BY_PLACE or (
        (planned == usual[place])[is_design].all()
        and not _has_twins(like, usual, middle)[place][is_design].any()
    ):
        return planned
    is_merged = np.bincount(sequence[first], _has_twins(like, usual, middle)) > 0
    times = np.where(is_design, np.where(is_merged[sequence], middle[place], usual[place]), planned)
    for own in ragged.members(
        code := ragged.codes_of(records.period, records.kind), code.max() + 1
    ):
        others, levels = own[~is_design[own]], np.unique(times[own[is_design[own]]])
        if len(levels) and is_merged.any():
            times[others] = levels[nearest_of(planned[others], levels)]
    return times


def _has_twins(like: np.ndarray, usual: np.ndarray, middle: np.ndarray) -> np.ndarray:
    """Per place, whether its cluster has taken in an earlier place at another time."""
    return ragged.nth_of_each(like, usual) != ragged.nth_of_each(like, middle)


def are_as_planned(records: Records, planned_time: np.ndarray) -> bool:
    """Whether the recorded times are themselves nominal ones: exact, and few."""
    is_exact = np.round(records.time - records.start, 6) == planned_time
    most = np.quantile(np.bincount(records.run), 0.9)
    return bool(is_exact.mean() >= EXACT and len(np.unique(planned_time)) <= 2 * most)


def nominal_times(study: Study) -> np.ndarray:
    """Per row of the table, its planned time."""
    records, times = records_of(study, np.ones(study.data.height, bool)), study.events.time.copy()
    declared = declared_times(study, records)
    times[records.row] = found_times(records) if declared is None else declared
    return times


def _cluster_middles(times: np.ndarray, run: np.ndarray) -> np.ndarray:
    """Split at the widest gaps until next to nobody has two times in one cluster."""
    levels, level = np.unique(times, return_inverse=True)
    is_new = ragged.opens(run) | ragged.opens(level)
    if _are_exact(level[is_new], run[is_new]):
        shared = np.unique(times[holders(run, level) > 1])
        return shared[nearest_of(times, shared)]
    # A subject's two successive times need a cut somewhere between them.
    later = np.flatnonzero(is_new & ~ragged.opens(run))
    lows, highs = (
        np.minimum(level[later - 1], level[later]),
        np.maximum(level[later - 1], level[later]),
    )
    rows_before = np.append(0, np.cumsum(np.bincount(level[is_new])))
    cuts, waiting = [], [(0, len(levels) - 1, lows, highs)]
    while waiting:
        first, last, lows, highs = waiting.pop()
        if first == last:
            continue
        gaps, size = np.diff(levels[first : last + 1]), rows_before[last + 1] - rows_before[first]
        if len(lows) > max(UNSCHEDULED * (size - len(lows)), 1):
            spanning = np.cumsum(
                np.bincount(lows - first, minlength=len(gaps) + 1)
                - np.bincount(highs - first, minlength=len(gaps) + 1)
            )[:-1]
            merit = gaps * spanning
            # Of equal gaps the middle one is taken, which keeps the recursion shallow.
            best = np.flatnonzero(merit >= 0.999 * merit.max())
            cut = first + int(best[len(best) // 2])
        else:
            cut = first + int(gaps.argmax())
            sides = (
                rows_before[cut + 1] - rows_before[first],
                rows_before[last + 1] - rows_before[cut + 1],
            )
            if (
                min(sides) < 2 * MIN_PEOPLE
                or gaps.max() < CLEAR_GAP * (gaps.sum() - gaps.max())
                or last - first < 3
            ):
                continue
        cuts.append(cut)
        waiting.append((first, cut, lows[highs <= cut], highs[highs <= cut]))
        waiting.append((cut + 1, last, lows[lows > cut], highs[lows > cut]))
    cluster = np.searchsorted(np.sort(cuts), level)
    return ragged.lower_median(times, cluster, len(cuts) + 1)[cluster]


def _are_exact(level: np.ndarray, run: np.ndarray) -> bool:
    """Whether times are recorded as planned, and not as they happened."""
    is_shared = holders(run, level) > 1
    if is_shared.mean() < 0.9:
        return False
    run = ragged.codes_of(run)
    prints = fingerprints(run, run.max() + 1, level)
    is_whole_shared = (holders(np.arange(len(prints)), prints) >= MIN_PEOPLE)[np.bincount(run) > 1]
    has_few = len(np.unique(level[is_shared])) <= 1.5 * np.bincount(run).max()
    return bool(has_few or (len(is_whole_shared) and is_whole_shared.mean() >= 0.8))
