"""Sort subjects into protocols, and their rows into planned rows.

Three descriptions are tried in turn, and each subject gets the first that fits their like:

1. On a grid: rows are known by their planned time.
2. In a fixed order: rows are known by their place, such as the second sample after the third dose.
3. Individual: a few kinds of cycle follow each other in any order and number.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.protocol.plan import ANY_LATER_STAGE, Cycle
from synpmx_frames.generate.protocol.records import Records
from synpmx_frames.generate.sharing import MIN_PEOPLE, commonest, fingerprints, holders, people_in
from synpmx_frames.table import ragged

COVERED = 0.85  # the share of doses, and of other rows, that a description must find planned
STRICT, LOOSE_PEOPLE = 0.97, 10  # a grid that covers less must be followed by this many
MISMATCH = 0.25  # two records that differ in more of their rows follow different protocols
MAX_PROTOCOLS = 40
MAX_MATRIX = 20_000_000  # subjects by planned rows; past this, the times are no grid
MAX_FIXED_CYCLES = 60
PEOPLE_PER_STAGE, PEOPLE_PER_KIND = 10, 6  # with fewer, too few of them share its samples
MAX_STAGES = 6


@dataclass(frozen=True)
class FoundProtocol:
    """One protocol's source rows, each with its planned row and the cycle that it happened in."""

    subjects: np.ndarray
    records: Records
    planned: np.ndarray  # per record; planned rows are numbered in order
    visit: np.ndarray  # per planned row
    cycle: np.ndarray  # per planned row
    cycles: list[Cycle]
    taken: Taken
    took_place: np.ndarray  # per record: its position in `taken`
    on_grid: bool = False
    stages: tuple[int, ...] = ()


@dataclass(frozen=True)
class Taken(ragged.Aligned):
    """Cycles as subjects went through them, in order. A missed one has no time."""

    cycle: np.ndarray  # -1 if too few people have its like
    subject: np.ndarray
    run: np.ndarray
    time: np.ndarray


def find_layouts(
    records: Records,
    detail: np.ndarray,
    planned_time: np.ndarray,
    is_declared: bool,
    group: np.ndarray,
    floors: tuple[int, int],
    is_one_a_group: bool = False,
) -> list[FoundProtocol]:
    """`detail` tells apart rows of one kind, by their II or formulation, say.

    `group` is each subject's stratum and dose level. `floors` are the people that a planned row
    needs, and that will do in a sparse design.
    """
    least = floors[0]
    replicate = ragged.nth_of_each(records.run, planned_time, records.kind)
    slot = _in_order_of(
        ragged.codes_of(records.period, planned_time, records.kind, replicate, detail),
        records.period,
        planned_time,
    )
    found, n = [], len(np.unique(records.subject))
    if (records.subject.max() + 1) * (slot.max() + 1) <= MAX_MATRIX:
        by_group = ragged.members(ragged.codes_of(group[records.subject]), group.max() + 1)
        for rows in (
            filter(len, by_group) if is_one_a_group else _like_records(records, slot, group, least)
        ):
            found.append(
                _on_grid(records[rows], planned_time[rows], replicate[rows], is_declared, floors)
            )
    layouts = _credible(
        [(layout, fit) for layout, fit in found if layout], is_declared, group, least
    )
    is_placed = np.isin(
        records.subject, np.concatenate([[], *(layout.subjects for layout in layouts)])
    )
    rest = np.flatnonzero(~is_placed)
    # A few odd records go with the others of their group, rather than be a protocol of their own.
    has_own_group = not np.isin(
        group[records.subject[rest]], group[records.subject[is_placed]]
    ).all()
    if len(np.unique(records.who[rest])) >= (
        least if has_own_group else max(least, min(LOOSE_PEOPLE, n / 10))
    ):
        for rows in _like_routes(records[rest], group, least):
            layouts.append(_in_sequence(records[rest[rows]], detail[rest[rows]], least))
    return [layout for layout in layouts if len(layout.planned)]


def _credible(
    found: list[tuple[FoundProtocol, float]], is_declared: bool, group: np.ndarray, least: int
) -> list[FoundProtocol]:
    """The grids that are protocols. Among many irregular records, some are alike by chance.

    A grid needs few people if its times are declared or exact, and more the more loosely it holds.
    """
    n, covers = len(group), sum(len(layout.subjects) for layout, _ in found) >= COVERED * len(group)
    kept = []
    for layout, fit in found:
        records = layout.records
        shared = holders(records.who, layout.planned, np.round(records.time - records.start, 6))
        is_exact = (shared >= least).mean() >= COVERED and len(layout.cycle) > 2 * least
        if is_exact or (covers and (is_declared or fit >= STRICT)):
            needed = float(least)
        elif is_declared or fit >= STRICT:
            needed = min(LOOSE_PEOPLE, max(n / 10, 2 * least))
        else:
            needed = LOOSE_PEOPLE if covers else np.inf
        kept += [layout] * (len(layout.subjects) >= needed)
    # A handful who differ from the rest of their arm deviate from its protocol, and have none.
    is_large = [len(layout.subjects) >= min(LOOSE_PEOPLE, n / 20) for layout in kept]
    arms = np.concatenate(
        [[], *(group[own.subjects] for own, large in zip(kept, is_large, strict=True) if large)]
    )
    return [
        own
        for own, large in zip(kept, is_large, strict=True)
        if large or not np.isin(group[own.subjects], arms).all()
    ]


def _in_order_of(codes: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """The codes renumbered by the keys, and then by where their rows usually stand."""
    first = ragged.first_of_each(codes)
    return np.argsort(np.lexsort([key[first] for key in keys[::-1]]))[codes]


def _like_records(
    records: Records, slot: np.ndarray, group: np.ndarray, least: int
) -> Iterator[np.ndarray]:
    """Cluster subjects around complete records. One who left early counts only until then."""
    subject, first = ragged.codes_of(records.subject), ragged.opens(records.subject)
    n, who = subject[-1] + 1, records.who[first]
    has = np.zeros((n, slot.max() + 1), bool)
    has[subject, slot] = True
    is_dose = np.zeros(has.shape[1], bool)
    is_dose[slot] = records.opens_cycle
    # Doses that differ only in their detail stand side by side, and end a record together.
    last = ragged.group_max(slot, subject, n)
    last_dose = ragged.group_max(slot[records.opens_cycle], subject[records.opens_cycle], n, -1)
    place = np.arange(has.shape[1])

    def differences(leader: int) -> tuple[np.ndarray, np.ndarray]:
        counts = []
        first_doses = np.maximum((has & is_dose).argmax(axis=1), (has[leader] & is_dose).argmax())
        for columns, until in (
            (~is_dose, np.minimum(last, last[leader])),
            (is_dose, np.maximum(np.minimum(last_dose, last_dose[leader]), first_doses)),
        ):
            own, within = has[:, columns], place[columns] <= until[:, None]
            counts.append(
                [(pair & within).sum(axis=1) for pair in (own ^ own[leader], own | own[leader])]
            )
        (samples, of_samples), (doses, of_doses) = counts
        return samples + doses, np.maximum(samples / of_samples.clip(1), doses / of_doses.clip(1))

    shared = holders(who, fingerprints(subject, n, slot))
    is_design = shared >= max(least, 0.05 * n)
    order = np.lexsort((-shared, -has.sum(axis=1), ~is_design))
    nearest, fewest, cluster = np.full(n, np.inf), np.full(n, np.inf), np.zeros(n, int)
    mismatches: list[np.ndarray] = []
    while len(mismatches) < MAX_PROTOCOLS:
        is_apart = (nearest > MISMATCH) | (is_design & (fewest > 1))
        if not is_apart.any():
            break
        count, mismatch = differences(order[is_apart[order].argmax()])
        nearest, fewest = np.minimum(nearest, mismatch), np.minimum(fewest, count)
        mismatches.append(mismatch)
    distance = np.array(mismatches).round(9)
    people = people_in(distance.argmin(axis=0), len(distance), who)
    distance[(people < least) & (np.arange(len(people)) != people.argmax())] = np.inf
    cluster = distance.argmin(axis=0)
    # Those who are like nobody are kept apart, so that they do not blur a protocol.
    is_stray = distance.min(axis=0) > 2 * MISMATCH
    if least <= len(np.unique(who[is_stray])) <= len(np.unique(who)) - least:
        cluster[is_stray] = len(distance)
    # Where each dose has two animals a time, no arm fills a cluster: it joins those dosed alike.
    own_group, dosed = group[records.subject[first]], records.opens_cycle
    is_filled = np.bincount(cluster, holders(who, cluster, own_group) >= MIN_PEOPLE) > 0
    dosing = ragged.codes_of(fingerprints(subject[dosed], n, slot[dosed]))
    largest = cluster[commonest(dosing, dosing.max() + 1, cluster, who)[0]]
    usual = dosing[commonest(cluster, cluster.max() + 1, dosing, who)[0]]
    cluster = np.where(is_filled[cluster], cluster, largest[usual[cluster]])
    cluster = _split_by_group(cluster, own_group, has, who, least)
    yield from ragged.members(cluster[subject], cluster.max() + 1)


def _like_routes(records: Records, group: np.ndarray, least: int) -> list[np.ndarray]:
    subject, first = ragged.codes_of(records.subject), ragged.opens(records.subject)
    n, who, kind = subject[-1] + 1, records.who[first], ragged.codes_of(records.kind)
    once = ragged.first_of_each(subject, records.line)
    gets_drug = np.bincount(subject, (records.line >= 0) & ~records.is_placebo) > 0
    cluster = ragged.codes_of(fingerprints(subject[once], n, records.line[once]), gets_drug)
    cluster = np.where(holders(who, cluster) >= least, cluster, np.bincount(cluster).argmax())
    counts = np.bincount(subject * (kind.max() + 1) + kind, minlength=n * (kind.max() + 1))
    cluster = _split_by_group(
        cluster,
        group[records.subject[first]],
        np.log1p(counts.reshape(n, -1)),
        who,
        max(least, PEOPLE_PER_KIND),
    )
    return ragged.members(cluster[subject], cluster.max() + 1)


def _split_by_group(
    cluster: np.ndarray, group: np.ndarray, features: np.ndarray, who: np.ndarray, least: int
) -> np.ndarray:
    """Arms share a protocol unless one clearly has rows that the other has not."""
    part, cell = np.zeros(len(cluster), int), ragged.codes_of(cluster, group)
    cells = ragged.members(cell, cell.max() + 1)
    people, pools = people_in(cell, len(cells), who), dict[int, list[np.ndarray]]()
    for code in np.argsort(-people, kind="stable")[: np.count_nonzero(people >= least)][
        : 4 * MAX_PROTOCOLS
    ]:
        own, known = cells[code], pools.setdefault(cluster[cells[code][0]], [])
        alike = (i for i, pool in enumerate(known) if not _differ(features[own], features[pool]))
        part[own] = index = next(alike, len(known))
        known[index : index + 1] = [np.append(known[index], own) if index < len(known) else own]
    return ragged.codes_of(cluster, part)


def _differ(a: np.ndarray, b: np.ndarray) -> bool:
    gap, spread = np.abs(a.mean(axis=0) - b.mean(axis=0)), np.vstack([a, b]).std(axis=0)
    is_clear = (gap > 4.5 * spread * np.sqrt(1 / len(a) + 1 / len(b))) | (
        a.std(axis=0) + b.std(axis=0) < 1e-9
    )
    return bool((is_clear & (gap >= 0.5)).any())


def _on_grid(
    records: Records,
    time: np.ndarray,
    replicate: np.ndarray,
    is_declared: bool,
    floors: tuple[int, int],
) -> tuple[FoundProtocol | None, float]:
    """The layout, if the rows are on a grid, and the share of them that are."""
    planned = ragged.codes_of(records.period, time, records.kind, replicate)
    held, subjects = holders(records.who, planned), np.unique(records.subject)
    floor = floors[1] if is_declared and (held >= floors[0]).mean() < COVERED else floors[0]
    if len(np.unique(records.who)) < floors[0]:
        return None, 0
    fit = 1.0
    planned, is_kept = _in_order_of(planned, records.period, time), held >= floor
    # Attendance among those who are still there or, for a dose, still on treatment.
    for is_wanted in (records.opens_cycle, ~records.opens_cycle):
        rows = np.flatnonzero(is_wanted)
        last = ragged.group_max(
            planned[rows], ragged.codes_of(records.subject[rows]), len(subjects), -1
        )
        at_risk = len(subjects) - np.searchsorted(np.sort(last), planned[rows])
        is_usual = held[rows] >= 0.4 * at_risk
        is_usual |= is_declared & ~records.opens_cycle[rows]
        is_usual &= is_kept[rows] & (is_declared | (replicate[rows] == records.replicate[rows]))
        if len(rows) and (fit := min(fit, is_usual.mean())) < COVERED:
            return None, fit

    records, time, planned = records[is_kept], time[is_kept], ragged.codes_of(planned[is_kept])
    first, subject = ragged.first_of_each(planned), np.searchsorted(subjects, records.subject)
    # Rows of one planned time stand in the order in which most subjects have them.
    place = (
        ragged.nth_of_each(records.run, time)
        / np.bincount(visit := ragged.codes_of(records.run, time))[visit]
    )
    planned = _in_order_of(
        planned, records.period, time, ragged.group_mean(place, planned, len(first))[planned]
    )
    first = first[np.argsort(planned[first])]
    period, at = records.period[first], time[first]
    visit = np.cumsum(ragged.opens(period) | ragged.opens(at)) - 1
    has_dose = np.bincount(visit, records.opens_cycle[first])[visit] > 0
    is_first_dose = has_dose & (
        ragged.running_sum((has_dose & ragged.opens(visit)).astype(int), period) == 1
    )
    cycle = np.cumsum(ragged.opens(period) | (has_dose & ragged.opens(visit) & ~is_first_dose)) - 1

    n_cycles, took_place = cycle[-1] + 1, subject * (cycle[-1] + 1) + cycle[planned]
    dosed, size = records.opens_cycle, len(subjects) * n_cycles
    times = ragged.group_min(records.time[dosed], took_place[dosed], size)
    own, turn = np.divmod(np.arange(size), n_cycles)
    run = own * (period.max() + 1) + period[ragged.opens(cycle)][turn]
    start = ragged.group_min(records.start, run[took_place], run.max() + 1)[run]
    taken = Taken(
        turn, subjects[own], run, np.where(np.isnan(times) & ragged.opens(run), start, times)
    )
    return FoundProtocol(
        subjects,
        records,
        planned,
        visit,
        cycle,
        [Cycle()] * n_cycles,
        taken,
        took_place,
        on_grid=True,
    ), fit


def _in_sequence(records: Records, detail: np.ndarray, least: int) -> FoundProtocol:
    run, subjects = records.run, np.unique(records.subject)
    moment = np.cumsum(ragged.opens(run) | ragged.opens(records.time)) - 1
    # Where nobody is dosed, each visit is a cycle.
    is_pivot = (np.bincount(moment, records.opens_cycle)[moment] > 0) | ~records.opens_cycle.any()
    pivots_so_far = ragged.running_sum((is_pivot & ragged.opens(moment)).astype(int), run)
    took_place = (
        np.cumsum(ragged.opens(run) | (ragged.opens(pivots_so_far) & (pivots_so_far > 1))) - 1
    )
    first, n_taken = np.flatnonzero(ragged.opens(took_place)), took_place[-1] + 1
    pivot = ragged.first_rows(is_pivot, took_place, n_taken)
    time = np.where(pivot >= 0, records.time[pivot], records.start[first])
    subject, who = records.subject[first], records.who[first]
    turn, is_last = ragged.position_in_run(subject), ragged.closes(subject)
    dosed = records.opens_cycle
    restarts = ragged.opens(run[first]) & (turn > 0)
    dose_kind = ragged.codes_of(
        fingerprints(took_place[dosed], n_taken, records.kind[dosed], detail[dosed]), restarts
    )
    side = np.sign(records.time - time[took_place])
    place = ragged.codes_of(records.kind, side, ragged.nth_of_each(took_place, records.kind, side))

    # A fixed order needs the same dose, and most of the same samples, at each turn.
    reach = people_in(turn, turn.max() + 1, who)
    is_usual = holders(records.who, turn[took_place], place) >= np.maximum(
        least, 0.4 * reach[turn[took_place]]
    )
    usual_dose = dose_kind == dose_kind[commonest(turn, len(reach), dose_kind, who)[0]][turn]
    is_fixed = min(usual_dose.mean(), is_usual[~dosed].mean() if not dosed.all() else 1) >= COVERED
    stages: tuple[int, ...] = ()
    if is_fixed and np.count_nonzero(reach >= least) <= MAX_FIXED_CYCLES:
        cycle = np.where(reach[turn] >= least, turn, -1)
        cycles = [Cycle()] * (cycle.max() + 1)
    else:
        stages = _stages(turn, reach)
        # A dose that is sampled after has a length of its own, and is often a record's last.
        is_sampled = np.bincount(took_place, ~dosed & ~records.is_blank) > 0
        dose_kind = ragged.codes_of(dose_kind, is_sampled)
        cycle, cycles = _kinds_of_cycle(
            dose_kind, restarts, np.searchsorted(stages, turn, "right") - 1, is_last, who, least
        )
        # With no plan to miss, a row without a value is there to note a change, at its own time.
        kind = ragged.codes_of(records.kind, side, records.is_blank)
        place = ragged.codes_of(kind, ragged.nth_of_each(took_place, kind))

    planned = ragged.codes_of(cycle[took_place], place)
    is_kept = (cycle[took_place] >= 0) & (holders(records.who, planned) >= least)
    offset, order = records.time - time[took_place], ragged.nth_of_each(moment)
    records, took_place, offset, order = (
        records[is_kept],
        took_place[is_kept],
        offset[is_kept],
        order[is_kept],
    )
    planned = ragged.codes_of(planned[is_kept])
    usual = (
        ragged.group_median(a, planned, planned.max(initial=-1) + 1)[planned]
        for a in (offset, order)
    )
    planned = _in_order_of(planned, cycle[took_place], *usual)
    first_rows = np.unique(planned, return_index=True)[1]
    row_cycle = cycle[took_place[first_rows]]
    taken = Taken(cycle, subject, run[first], time)
    return FoundProtocol(
        subjects, records, planned, row_cycle, row_cycle, cycles, taken, took_place, stages=stages
    )


def _stages(turn: np.ndarray, reach: np.ndarray) -> tuple[int, ...]:
    """The first cycle is a stage, as it may load. The others are parted evenly."""
    later = turn[(turn > 0) & (reach[turn] >= PEOPLE_PER_STAGE)]
    parts = int(np.clip(len(later) // 60, 1, MAX_STAGES - 1))
    edges = np.sort(later)[len(later) * np.arange(1, parts) // parts]
    return tuple(np.unique([0, 1, *edges]).tolist())


def _kinds_of_cycle(
    dose_kind: np.ndarray,
    restarts: np.ndarray,
    stage: np.ndarray,
    is_last: np.ndarray,
    who: np.ndarray,
    least: int,
) -> tuple[np.ndarray, list[Cycle]]:
    """By dose, next dose, stage and being last; what too few people have, by fewer of those.

    Cycles that start the clock again are never pooled with those that do not.
    """
    next_kind = np.where(is_last, -1, np.roll(dose_kind, -1))
    pooled, unknown = np.where(stage > 0, ANY_LATER_STAGE, 0), np.full(len(stage), -1)
    cycle, cycles = unknown.copy(), list[Cycle]()
    for keys, needed in (
        ((stage, dose_kind, next_kind, is_last), max(PEOPLE_PER_STAGE, least)),
        ((pooled, dose_kind, next_kind, is_last), max(PEOPLE_PER_KIND, least)),
        ((pooled, dose_kind, unknown, is_last), max(PEOPLE_PER_KIND, least)),
        ((pooled, dose_kind, unknown, unknown), least),
        ((pooled, unknown, unknown, unknown), least),
    ):
        left = np.flatnonzero(cycle < 0)
        code = ragged.codes_of(*(key[left] for key in (*keys, restarts)))
        is_shared = holders(who[left], code) >= needed
        left, code = left[is_shared], ragged.codes_of(code[is_shared])
        cycle[left] = len(cycles) + code
        for example, count, ends in zip(
            left[ragged.is_new(code)],
            np.bincount(code),
            np.bincount(code, is_last[left]),
            strict=True,
        ):
            own_stage, dose, following = (int(key[example]) for key in keys[:3])
            cycles.append(
                Cycle(
                    weight=float(count),
                    stage=own_stage,
                    dose_kind=dose,
                    next_kind=following,
                    is_last=None if 0 < ends < count else bool(ends),
                )
            )
    return cycle, cycles
