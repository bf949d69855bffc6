"""Choose each avatar's skeleton among candidates, so that none is or resembles a real one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from synpmx_frames.errors import GenerationError
from synpmx_frames.generate.crowd import best_hidden
from synpmx_frames.generate.skeletons.candidates import candidates
from synpmx_frames.generate.skeletons.plan import Plan, Skeleton, outlines_of
from synpmx_frames.table import ragged

MAX_ATTEMPTS = 16
NEW_ANCHOR_FROM = 5  # the attempt
BATCH = 15_000  # rows; where there is room, an avatar gets several candidates at once
MAX_TRIES = 8
OWN_TRIES = 5
ENOUGH_COVER = 0.9
COUNT_QUANTILES = (0.1, 0.25, 0.4, 0.6, 0.75, 0.87, 0.95)
PRICING_ROUNDS = 8
PRICE_STEP = 0.05


def draw_skeletons(
    plan: Plan, anchors: np.ndarray, rng: np.random.Generator
) -> tuple[Skeleton, np.ndarray]:
    """A skeleton per anchor that repeats no rare vector, and the anchors used in the end."""
    anchors, waiting, parts = anchors.copy(), np.arange(len(anchors)), []
    is_rare = plan.rare_doses | plan.rare_visits
    for attempt in range(MAX_ATTEMPTS):
        is_changed = (is_rare | plan.rare_times)[anchors[waiting]] | (attempt > 0)
        rows = is_changed.sum() * len(plan.moments.rows) // len(is_rare)
        tries = np.clip(BATCH // (rows + 1), 1, MAX_TRIES)
        owner, turn = ragged.spread(np.where(is_changed, tries, 1))
        owner = waiting[owner]
        # A record that cannot be masked gives way to another from its stratum.
        gives_way = (is_rare[anchors[owner]] & (turn >= OWN_TRIES)) | (attempt >= NEW_ANCHOR_FROM)
        tried = np.where(gives_way, _others_like(plan, anchors[owner], rng), anchors[owner])
        skeleton, is_copy = candidates(plan, tried, attempt, rng)
        if attempt < NEW_ANCHOR_FROM:
            # Short records are the easiest to mask, so they must not replace all that are hard.
            is_copy |= np.bincount(owner, ~is_copy & ~gives_way)[owner] == 0
        merit = -0.05 * turn
        if plan.crowd and len(owner) > len(waiting):
            outlines = outlines_of(plan.cohort, plan.amounts, skeleton, len(owner))
            merit += plan.crowd.cover(outlines).clip(max=ENOUGH_COVER)
            wanted = plan.outlines[anchors[waiting], :2]
            merit = _balanced(np.where(is_copy, np.nan, merit), owner, outlines[:, :2], wanted)
        chosen = best_hidden(np.where(is_copy, np.nan, merit), owner, len(anchors), np.inf)
        anchors = np.where(chosen >= 0, tried[chosen], anchors)
        skeleton = skeleton[chosen[owner[skeleton.avatar]] == skeleton.avatar]
        parts.append(replace(skeleton, avatar=owner[skeleton.avatar]))
        if not len(waiting := waiting[chosen[waiting] < 0]):
            skeleton = Skeleton.stacked(parts)
            return skeleton[np.argsort(skeleton.avatar, kind="stable")], anchors
    raise GenerationError(
        f"{len(waiting)} avatar(s) could not be given a schedule that no real subject has. "
        "Pool more subjects, declare coarser strata, or lower min_pattern_share."
    )


def with_stand_ins(plan: Plan, anchors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Records too long to be anchors give way to some of the longest that may be."""
    return np.where(plan.may_anchor[anchors], anchors, _others_like(plan, anchors, rng, 0.15))


def _balanced(
    merit: np.ndarray, owner: np.ndarray, counts: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """Merits priced so that the winners' numbers of doses and samples are spread like `wanted`."""
    shares = (len(wanted) * np.array(COUNT_QUANTILES)).astype(int)
    edges = np.sort(wanted, axis=0)[shares] - 1e-9
    is_over = (counts[:, None] > edges).reshape(len(counts), -1).astype(float)
    target = (wanted[:, None] > edges).reshape(len(wanted), -1).sum(axis=0)
    best, least = merit, np.inf
    for turn in range(PRICING_ROUNDS):
        chosen = best_hidden(merit, owner, owner[-1] + 1, np.inf)
        winners = is_over[chosen[chosen >= 0]]
        excess = winners.sum(axis=0) - target * len(winners) / len(wanted)
        if (error := np.abs(excess).sum()) < least:
            best, least = merit, error
        if error < 1:
            break
        price = PRICE_STEP * excess / np.sqrt(target * (1 - target / len(wanted)) + 1)
        merit = merit - is_over @ price / (1 + turn / 4)
    return best


def _others_like(
    plan: Plan, anchors: np.ndarray, rng: np.random.Generator, longest: float = 1.0
) -> np.ndarray:
    """Anchors from the same strata, out of the `longest` share of their records."""
    stratum, allowed = plan.cohort.stratum, np.flatnonzero(plan.may_anchor)
    allowed = allowed[np.lexsort((-plan.outlines[allowed, :2].sum(axis=1), stratum[allowed]))]
    low, high = (np.searchsorted(stratum[allowed], stratum[anchors] + end) for end in (0, 1))
    return allowed[low + (rng.random(len(anchors)) * longest * (high - low)).astype(int)]
