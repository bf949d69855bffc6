"""Individual dosing: which kind of cycle follows which."""

from dataclasses import replace

import numpy as np

from synpmx_frames.generate.disclosure.extremes import drawn_in
from synpmx_frames.generate.disclosure.uncertainty import even_scores
from synpmx_frames.generate.precision import stored
from synpmx_frames.generate.protocol.plan import ANY_LATER_STAGE, Protocol
from synpmx_frames.generate.protocol.timing import WHOLE
from synpmx_frames.simulate.course import in_step
from synpmx_frames.table import ragged

LEAST_LENGTH_SD = 0.3  # so that no kind is tied to the length of the few records that have it
RAKING_STEPS = 8
RAKED_CYCLES = 4000  # the commonest kinds are then counted to within about 5%


def with_weights(protocol: Protocol, cycle: np.ndarray, subject: np.ndarray) -> Protocol:
    """So that each kind of cycle is drawn as often, and in records as long, as in the source.

    `cycle` and `subject` are those of the source's cycles. The weights come in as the kinds'
    counts, and are raked since not every kind suits every turn.
    """
    lengths = np.log(drawn_in(np.bincount(subject)[subject] * 1.0, subject))[cycle >= 0]
    usual = ragged.group_mean(lengths, cycle[cycle >= 0], len(protocol.cycles), 0).round(1)
    kinds = (
        replace(own, log_length=length)
        for own, length in zip(protocol.cycles, usual.tolist(), strict=True)
    )
    spread = round(float((lengths - usual[cycle[cycle >= 0]]).std()), 1)
    protocol = replace(protocol, cycles=tuple(kinds), length_sd=max(spread, LEAST_LENGTH_SD))
    rng, counts = np.random.default_rng(0), protocol.cycle.weight
    length = protocol.length.at(even_scores(2000, 1, rng)[:, 0], WHOLE).astype(int).clip(1)
    length = length[np.cumsum(length) - length < RAKED_CYCLES]
    for _ in range(RAKING_STEPS):
        drawn = np.bincount(draw_cycles(protocol, length, rng)[1], minlength=len(counts)) + 1
        weights = stored(
            protocol.cycle.weight * (counts / counts.sum() * drawn.sum() / drawn).clip(0.25, 4), 2
        )
        cycles = (
            replace(own, weight=weight)
            for own, weight in zip(protocol.cycles, weights, strict=True)
        )
        protocol = replace(protocol, cycles=tuple(cycles))
    return protocol


def draw_cycles(
    protocol: Protocol, length: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each cycle in turn, from those that suit its stage, its record and the one before."""
    kinds = protocol.cycle
    owner, turn = ragged.spread(length if kinds.stage.any() else np.ones_like(length))
    stage, is_last = np.searchsorted(protocol.stages, turn, "right") - 1, ragged.closes(owner)
    stages = np.arange(len(protocol.stages))[:, None]
    is_pooled = kinds.stage == ANY_LATER_STAGE
    # A cycle that does not suit is taken only if none does; the smallest factor is waived last.
    by_stage = np.where(
        is_pooled, 1 / max(len(stages) - 1, 1), np.where(kinds.stage == stages, 1, 1e-3)
    )
    by_stage = by_stage * np.where((kinds.stage == 0) == (stages == 0), 1, 1e-30) * kinds.weight
    is_either = np.array([own.is_last is None for own in protocol.cycles])
    by_end = np.where(
        is_either,
        np.bincount(is_last, minlength=2)[:, None].clip(1) / len(owner),
        np.where(kinds.is_last == np.array([[False], [True]]), 1, 1e-12),
    )
    is_free = (kinds.next_kind[:, None] < 0) | (kinds.dose_kind < 0)
    by_previous = np.where(
        is_free, 0.05, np.where(kinds.next_kind[:, None] == kinds.dose_kind, 1, 1e-6)
    )
    # The last but one must lead to a kind that can end a record, and others to one that need not.
    can_follow = (by_previous == 1) & (kinds.stage != 0)
    leads_on = ((by_end > 1e-12) @ can_follow.T) | (kinds.next_kind < 0)
    by_end = np.vstack([by_end[0] * np.where(leads_on, 1, 1e-3), by_end[1]])
    ending = np.where(is_last, 2, np.roll(is_last, -1))
    distance = (np.log(length)[:, None] - kinds.log_length) / (protocol.length_sd or np.inf)
    by_length = np.exp(-0.5 * distance.clip(-3, 3) ** 2)
    cycle, uniform = np.zeros(len(owner), int), rng.random(len(owner))
    for number, now in enumerate(in_step(owner)):
        weights = by_stage[stage[now]] * by_end[ending[now]] * by_length[owner[now]]
        edges = np.cumsum(weights * by_previous[cycle[now - 1]] if number else weights, axis=1)
        cycle[now] = (edges[:, :-1] < uniform[now, None] * edges[:, -1:]).sum(axis=1)
    return owner, cycle
