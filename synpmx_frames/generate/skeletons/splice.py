"""Build a new record from pieces of several subjects', joined where their situations agree."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.cohort import Cohort
from synpmx_frames.generate.skeletons.amounts import Amounts
from synpmx_frames.generate.skeletons.schedules import Moments
from synpmx_frames.table import ragged

JOINS = 2
LENGTH_JITTER = 0.35


@dataclass(frozen=True)
class Course(ragged.Aligned):
    """New records as copies of source moments, in avatar and time order."""

    avatar: np.ndarray
    source: np.ndarray
    time: np.ndarray
    repeats: np.ndarray


@dataclass(frozen=True)
class Joints:
    """Moments at one stage can follow the same past, so a record may go on from any of them."""

    stage: np.ndarray  # per moment
    remaining: np.ndarray  # per moment: the doses and samples from it to the record's end
    offers: np.ndarray  # the moments that may be taken, by stage and then `remaining`
    keyed: np.ndarray  # of the offers, by `ragged.ordering`
    starts: np.ndarray  # per subject, and one more: where their moments start
    has_partner: np.ndarray  # per subject


def find_joints(
    cohort: Cohort,
    moments: Moments,
    amounts: Amounts,
    lends: np.ndarray,
    on_grid: bool,
    rng: np.random.Generator,
) -> Joints:
    """`lends` says, per subject, whether others may take pieces of their record."""
    study, events, subject = cohort.study, cohort.study.events, moments.subject
    lead, last = (moments.rows[i] for i in (moments.first, moments.first + moments.count - 1))
    base = moments.time - moments.offset

    # A join inside an ADDL course or an infusion needs as much of it left on both sides.
    lasts = np.maximum.reduceat(events.duration[moments.rows], moments.first)
    reach = moments.time + moments.repeats * moments.interval + (0 if amounts.is_sliced else lasts)
    shift = moments.run * (np.ptp(reach) + np.ptp(moments.time) + 1)
    reach = ragged.previous(np.maximum.accumulate(reach + shift)) - shift
    is_opening = ragged.opens(moments.run)
    pending = np.where((reach > moments.time + 1e-6) & ~is_opening, np.round(reach - base, 1), 0)

    dose_time = moments.grid[moments.pivot]
    place = np.round(moments.grid - dose_time, 6), dose_time * on_grid
    level = ragged.pick(amounts.level[events.doses.row], events.last_dose[last], -1)
    labels = [name for name in cohort.carried if name in cohort.varying]
    labels += [study.roles.occasion] if study.roles.occasion else []
    stage = ragged.codes_of(
        *(cohort.stratum[subject], cohort.route[subject], cohort.row_route[last], level),
        *(moments.period, is_opening, moments.is_pivot, *place, pending, np.isinf(moments.since)),
        *(study.data[name].gather(lead) for name in labels),
    )

    weight = moments.count + moments.repeats
    remaining = ragged.running_sum(weight[::-1], subject[::-1])[::-1]
    offers = np.flatnonzero(lends[subject])
    keyed = ragged.ordering(stage[offers], remaining[offers] + rng.random(len(offers)))
    order = np.lexsort((keyed.imag, keyed.real))
    starts = np.searchsorted(subject, np.arange(events.n_subjects + 1))

    lowest, highest = np.full(stage.max() + 1, len(starts)), np.full(stage.max() + 1, -1)
    np.minimum.at(lowest, stage[offers], subject[offers])
    np.maximum.at(highest, stage[offers], subject[offers])
    is_offered = (lowest[stage] < subject) | (highest[stage] > subject)
    has_partner = np.bincount(subject, is_offered & ~ragged.opens(subject)) > 0
    return Joints(stage, remaining, offers[order], keyed[order], starts, has_partner)


def spliced(
    moments: Moments,
    joints: Joints,
    anchors: np.ndarray,
    is_joined: np.ndarray,
    rng: np.random.Generator,
) -> Course:
    """Each anchor's record, going over to other subjects' on the way where `is_joined`."""
    time, period, base = moments.time, moments.period, moments.time - moments.offset
    start, shift = joints.starts[anchors], np.zeros(len(anchors))
    pieces = []
    for join in range(JOINS if is_joined.any() else 0):
        end = joints.starts[moments.subject[start] + 1]
        share = rng.random(len(start)) ** (JOINS - join)
        cut = np.minimum(start + 1 + (share * (end - start - 1)).astype(int), end - 1)
        pieces.append((start, cut, shift))
        shift = np.where(period[cut] == period[start], shift, 0)
        donor = _donor(joints, moments, cut, rng)
        is_running = period[cut - 1] == period[cut]
        moved = np.where(is_running, shift + base[cut] - base[donor], 0)
        is_in_order = ~is_running | (time[donor] + moved > time[cut - 1] + shift + 1e-6)
        goes_over = is_joined & (cut > start) & is_in_order
        start, shift = np.where(goes_over, donor, cut), np.where(goes_over, moved, shift)
    pieces.append((start, joints.starts[moments.subject[start] + 1], shift))

    first, stop, shift = (np.column_stack(part).ravel() for part in zip(*pieces, strict=True))
    piece, step = ragged.spread(stop - first)
    source = first[piece] + step
    shift = np.where(period[source] == period[first[piece]], shift[piece], 0)
    return Course(piece // len(pieces), source, time[source] + shift, moments.repeats[source])


def _donor(
    joints: Joints, moments: Moments, cut: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Someone else's moment at the same stage with about as much to come, or else `cut` itself."""
    stage = joints.stage[cut]

    def offer_with(remaining: np.ndarray | float) -> np.ndarray:
        return np.searchsorted(joints.keyed, ragged.ordering(stage, remaining))

    low, high = offer_with(0), offer_with(np.inf)
    jitter = LENGTH_JITTER * rng.standard_normal(len(cut)) - LENGTH_JITTER**2 / 2
    wanted = joints.remaining[cut] * np.exp(jitter) + rng.random(len(cut))
    # Wishes beyond what the stage offers turn back, so that its two ends are not overdrawn.
    nearest = offer_with(wanted)
    own = offer_with(joints.remaining[cut] + rng.random(len(cut)))
    is_beyond = (nearest <= low) | (nearest >= high)
    nearest = np.where(is_beyond, own, nearest)
    donor = cut
    for _ in range(2):
        place = nearest + rng.integers(-3, 3, len(cut))
        place = np.where(place < low, 2 * low - 1 - place, place)
        place = np.where(place >= high, 2 * high - 1 - place, place).clip(low, high - 1)
        offered = joints.offers[place.clip(0)]
        is_other = (high > low) & (moments.subject[offered] != moments.subject[cut])
        donor = np.where(is_other, offered, donor)
    return donor
