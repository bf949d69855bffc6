"""Synthetic subjects who carry one real person's sequence of values, more often than chance would.

Four pain scores often coincide between strangers, and eight visit dates never do. So matches are
weighed in two ways, and either can show copying:

- By how unlikely the matched sequences are, given the other patients' sequences. This finds a
  single copy of a rich sequence.
- By their number, beside how often real patients match each other. This finds wholesale copying
  of a coarse one.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
lazy from scipy.special import bdtrc, pdtrc

from synpmx_frames.evaluate.skeletons import vector_keys
from synpmx_frames.evaluate.stack import DATE, LABEL, NUMBER, Stack
from synpmx_frames.generate.sharing import holders
from synpmx_frames.table import ragged

ABOUT = 10  # the factor by which estimated chances are taken to be alike
MANY_VALUES = 30  # with fewer, as on a scale of scores, no one value singles anybody out
SURPRISE = 0.2  # pairs of patients; if fewer were expected to share a sequence, one is a surprise
# Totals and ratios of a patient's doses look like further coincidences. In the CDISC pilot's ADEX
# they lower an estimated chance to between its square and its cube.
OVERSTATED = 3


class Copies(NamedTuple):
    subjects: np.ndarray  # positions among the synthetic table's subjects
    p_value: float
    expected: float  # matches that a second real cohort would have, judged by the source's own


NO_COPIES = Copies(np.zeros(0, int), 1.0, 0.0)


def copied_sequences(
    stack: Stack, subject: np.ndarray, values: np.ndarray, floor: int, kind: str = NUMBER
) -> Copies:
    """Matches with a sequence that under `floor` people hold. `subject` must be sorted."""
    is_known = np.isfinite(values)
    subject, values = subject[is_known], values[is_known]
    keys = vector_keys(subject, stack.n_subjects, ragged.position_in_run(subject), values)
    copies, rare, is_matched, shared = _matches(stack, keys, floor)
    if not len(copies.subjects):
        return copies
    is_real = subject < stack.n_real
    chance = _chances(subject[is_real], values[is_real], keys, kind, stack.n_real)
    n_made = stack.n_subjects - stack.n_real
    power = 1 if kind == DATE else OVERSTATED  # dates have no totals
    p_value = _surprise(chance[rare], is_matched, chance[shared], n_made, stack.n_real, power)
    return copies._replace(p_value=min(copies.p_value, p_value))


def copied_records(stack: Stack, columns: list[np.ndarray], floor: int) -> Copies:
    """The same for values given per subject, such as all covariates together.

    Only the number of matches counts here, since columns that follow from each other would make
    a chance match look far less likely than it is.
    """
    keys = vector_keys(np.arange(stack.n_subjects), stack.n_subjects, *columns)
    return _matches(stack, keys * ~np.isnan(columns).all(axis=0), floor)[0]


def _matches(
    stack: Stack, keys: np.ndarray, floor: int
) -> tuple[Copies, np.ndarray, np.ndarray, np.ndarray]:
    """Also a real subject for each rare key, whether it is matched, and one for each shared key."""
    real, made = np.split(keys, [stack.n_real])
    held = holders(stack.people[: stack.n_real], real)
    examples = ragged.first_of_each(real)
    examples = examples[real[examples] != 0]
    rare, shared = examples[held[examples] < floor], examples[held[examples] > 1]
    is_matched = np.isin(real[rare], made)
    if not is_matched.any():
        return NO_COPIES, rare, is_matched, shared
    # Either of two patients who share a sequence would have matched the other by chance. So each
    # such pair in the source stands for two chance matches of a sequence that one person has, each
    # group of three for three matches of one that two have, and so on (Good, 1953).
    p_value, expected = 1.0, 0.0
    for size in range(2, floor + 1):
        odds, groups = size * len(made) / len(real), int((held[examples] == size).sum())
        count = int(is_matched[held[rare] == size - 1].sum())
        tail = bdtrc(count - 1, count + groups, odds / (1 + odds)) if count else 1.0
        p_value, expected = min(p_value, (size - 1) * tail), expected + odds * groups
    copies = Copies(np.flatnonzero(np.isin(made, real[rare])), float(p_value), expected)
    return copies, rare, is_matched, shared


def _chances(
    subject: np.ndarray, values: np.ndarray, keys: np.ndarray, kind: str, n_real: int
) -> np.ndarray:
    """Per real subject, a generous estimate of the chance that a stranger has their sequence.

    Each value gets the largest share of other people who, in the same situation, make the same
    move. So what a protocol fixes costs nothing, and dates that follow from a first date count
    as one date.
    """
    is_first, own = ragged.opens(subject), ragged.codes_of(keys[subject])
    before = np.where(is_first, np.nan, ragged.previous(values))
    last_three = ragged.codes_of(
        before, earlier := ragged.previous(before), ragged.previous(earlier)
    )
    from_end = ragged.position_in_run(subject[::-1])[::-1]
    situations = [ragged.position_in_run(subject), from_end, before, last_three]
    moves = [values]
    if kind != LABEL:
        moves.append(step := np.round(values - before, 6))
        situations.append(ragged.previous(step))
    if kind not in (LABEL, DATE):
        # Beside the last value that is not 0, so that a dose is compared with the dose before.
        last = ragged.pick(before, ragged.latest(before != 0, subject))
        moves.append(pl.Series(values / last - 1).round_sig_figs(2).to_numpy())

    if len(np.unique(values)) >= MANY_VALUES:
        # A laboratory table repeats each visit's day for every test, and only new days say much.
        is_return = ~ragged.is_new(ragged.codes_of(subject, values))
        situations.append(ragged.previous(is_return) & ~is_first)
        moves.append(np.where(is_return, 1, np.nan))

    def others(codes: np.ndarray) -> np.ndarray:
        same = ragged.codes_of(codes, own)
        return np.bincount(codes)[codes] - np.bincount(same)[same]

    chance = np.full(len(values), 1 / (len(np.unique(values)) + 1))
    # A value of one's own, such as a dose, is unlikely only the first time.
    chance[
        (others(ragged.codes_of(values)) == 0) & ~ragged.is_new(ragged.codes_of(own, values))
    ] = 1
    for situation in map(ragged.codes_of, situations):
        faced = others(situation).clip(1)
        for move in moves:
            share = others(ragged.codes_of(situation, move)) / faced
            chance = np.maximum(chance, np.where(np.isfinite(move), share, 0))
    return np.exp(np.bincount(subject, np.log(chance), n_real))


def _surprise(
    chance: np.ndarray,
    is_matched: np.ndarray,
    shared_chance: np.ndarray,
    n_made: int,
    n_real: int,
    power: int,
) -> float:
    """The smallest Poisson tail for the matches among the k least likely sequences, over all k."""
    order = np.argsort(chance)
    chance, matched = chance[order], np.cumsum(is_matched[order])
    last = np.searchsorted(chance, chance[is_matched[order]] * (1 + 1e-9), side="right") - 1
    expected = np.cumsum(np.minimum(n_made * chance, 1))[last]
    # Each sequence that real patients share stands for more chance matches of those that are about
    # as unlikely. If it was not expected (a variant of the protocol, say), the estimates are too
    # low, and it stands for far less likely ones too.
    every = np.sort(np.append(chance, shared_chance))
    at = np.searchsorted(every, shared_chance * (1 + 1e-9), side="right") - 1
    is_surprise = np.cumsum(every)[at] * n_real / 2 < SURPRISE
    least = np.minimum(shared_chance / ABOUT, shared_chance ** np.where(is_surprise, power, 1))
    # If even that does not explain it, it is one record under two IDs, and says nothing of chance.
    is_repeat = np.cumsum(every ** (1 / power))[at] * n_real / 2 < SURPRISE
    surprises = np.searchsorted(np.sort(least[~is_repeat]), chance[last], side="right")
    return float(pdtrc(matched[last] - 1, expected + 2 * surprises * n_made / n_real).min())
