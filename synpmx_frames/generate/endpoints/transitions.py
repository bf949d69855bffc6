"""A score, a state or a small count: each value is drawn given the last.

    P(level c | last level l)  ∝  weight[c] · move[c - l] · exp(c · (Σ terms + η))

A move that nobody makes has no weight, and so is never made.
"""

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.endpoints import mixed
from synpmx_frames.generate.endpoints.curve import TERM_EVIDENCE, some_subjects
from synpmx_frames.generate.precision import stored
from synpmx_frames.generate.regression import (
    Product,
    Term,
    Variables,
    at_rows,
    coefficients_of,
    design_of,
    forward_selection,
    predicted,
    rests_on_several,
    terms_of,
    with_ridge,
)
from synpmx_frames.generate.sharing import MIN_PEOPLE, holders, people_in
from synpmx_frames.numeric import nearest_of
from synpmx_frames.simulate.course import in_step
from synpmx_frames.table import ragged

STEPS = 7  # of the fit, a Gaussian variational one
RIDGE = 0.04  # a prior SD of 5, which keeps a term finite where it parts the levels completely
RARE_MOVES = 0.1  # if more moves than this are rare ones, only their sizes can be told
LARGEST_STEP = 3.0  # of the linear predictor in one step of the fit


@dataclass(frozen=True)
class Transitions:
    levels: tuple[float, ...]
    first: tuple[float, ...]  # the weight of each level as a subject's first
    weights: tuple[float, ...]
    moves: tuple[float, ...]  # from the largest fall to the largest rise
    never: tuple[tuple[int, int], ...]  # from, to
    final: tuple[int, ...]  # levels after which the endpoint has no further row
    terms: tuple[Term, ...]

    def __post_init__(self) -> None:
        n = len(self.levels)
        if not n or (len(self.first), len(self.weights), len(self.moves)) != (n, n, 2 * n - 1):
            raise ValueError("each level needs its weights, and each move its own")
        if min(self.first + self.weights + self.moves) < 0 or not any(self.first):
            raise ValueError("weights cannot be negative")

    def draw(
        self,
        variables: Variables,
        subject: np.ndarray,
        effects: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values, and which rows come after a final one. `effects` is per row."""
        n, table = (
            len(subject),
            _table(np.array(self.first), np.array(self.weights), np.array(self.moves), self.never),
        )
        tilt, uniform = predicted(self.terms, variables, n) + effects, rng.random(n)
        level = np.full(n + 1, -1)
        for number, now in enumerate(in_step(subject)):
            edges = np.cumsum(
                _chances(table[level[now - 1] if number else np.full(len(now), -1)], tilt[now]),
                axis=1,
            )
            level[now] = (edges[:, :-1] <= uniform[now, None]).sum(axis=1)
        is_final = np.isin(level[:-1], self.final).astype(int)
        return np.array(self.levels)[level[:-1]], ragged.running_sum(is_final, subject) > is_final


def fit_transitions(
    values: np.ndarray,
    subject: np.ndarray,
    who: np.ndarray,
    products: list[Product],
    variables: Variables,
    floor: int,
) -> tuple[Transitions, mixed.Posterior]:
    levels = np.unique(values[holders(who, values) >= floor])
    levels = levels if len(levels) else np.array(stored(np.median(values, keepdims=True), 1))
    level, n, size = nearest_of(values, levels), len(values), len(levels)
    is_first, first_rows = ragged.opens(subject), np.flatnonzero(ragged.opens(subject))
    last = np.where(is_first, -1, ragged.previous(level))
    never, is_made = _moves_made(last, level, who, size, floor)
    goes_on = people_in(last[~is_first], size, who[~is_first])
    # Where everyone has one row, no level is more final than another.
    final = np.flatnonzero(
        (goes_on == 0) & (people_in(level, size, who) >= 2 * MIN_PEOPLE) & (not is_first.all())
    )

    counts = np.zeros((size + 1, size))
    np.add.at(counts, (last, level), is_made)
    move = np.arange(size) - np.arange(size)[:, None] + size - 1
    first, weights = counts[-1] + (counts[-1].sum() == 0), counts[:-1].sum(axis=0)
    moves = (np.bincount(move.ravel(), counts[:-1].ravel()) > 0) * 1.0
    few = some_subjects(subject)
    design = design_of(products, at_rows(variables, few), len(few))
    few_first = np.flatnonzero(ragged.opens(subject[few]))
    is_usable = rests_on_several(design, who[few])
    is_usable[0] = True
    products, design = (
        [p for p, usable in zip(products, is_usable, strict=True) if usable],
        design[:, is_usable],
    )
    scores, tilt, group = _scores(size), np.zeros(n), np.cumsum(is_first) - 1
    variances = mixed.Variances(
        np.eye(1), 1.0, np.zeros((len(first_rows), 1)), np.ones((len(first_rows), 1, 1)), 0.0
    )
    is_after = (last % (size + 1) == np.arange(size + 1)[:, None]) * 1.0

    def expected() -> tuple[np.ndarray, np.ndarray]:
        chances = _table(first, weights, moves, never)[last] * tilted
        chances *= (is_made / (chances @ np.ones(size)))[..., None]
        return chances, is_after @ (chances[0] + chances[1]) / 2 + 1e-9

    for step in range(STEPS + 1):
        # Chances are averaged over what a subject's effect may be. At its estimate alone, the
        # effect's SD would come out a fifth to a half too small.
        doubt = np.sqrt(variances.covariances[group, 0, 0]) * [[-1], [1]]
        tilted = np.exp((tilt + doubt).clip(-40, 40)[..., None] * scores)
        # Proportional fitting gives each level, and each size of move, its count.
        for _ in range(2):
            _, made = expected()
            first, weights = (
                first * counts[-1] / made[-1] + (counts[-1].sum() == 0),
                weights * counts[:-1].sum(axis=0) / made[:-1].sum(axis=0),
            )
            _, made = expected()
            moves = (
                moves
                * np.bincount(move.ravel(), counts[:-1].ravel())
                / np.bincount(move.ravel(), made[:-1].ravel())
            )
        if step == STEPS:
            break
        chances, _ = expected()
        means = chances @ scores
        mean, root = (
            means.mean(axis=0),
            np.sqrt((chances @ scores**2 - means**2).mean(axis=0).clip(1e-6)),
        )
        working = (
            tilt
            + (is_made * (scores[level] - mean) / root**2).clip(
                -20 * LARGEST_STEP, 20 * LARGEST_STEP
            )
        ) * root
        if step in (0, 3):
            table = np.column_stack([design * root[few, None], working[few]])
            gram = mixed.generalised_gram(table, root[few, None], few_first, variances)
            chosen = [
                products[i]
                for i in forward_selection(
                    with_ridge(gram, RIDGE), TERM_EVIDENCE, most=len(few) // 10 + 1
                )
            ]
            columns = design_of(chosen, variables, n)
        gram = mixed.generalised_gram(
            np.column_stack([columns * root[:, None], working]),
            root[:, None],
            first_rows,
            variances,
        )
        coefficients = coefficients_of(with_ridge(gram, RIDGE) + 1e-3 * np.eye(len(gram)))
        residual = working - columns @ coefficients * root
        variances = mixed.fit_variances(residual, root[:, None], first_rows, variances, sigma2=1.0)
        tilt = columns @ coefficients + variances.modes[group, 0]

    terms = terms_of(chosen, coefficients, np.append(0, np.diag(gram)[1:-1].clip(1) ** -0.5))
    scaled = (stored(own / max(own.max(), 1e-300)) for own in (first, weights, moves))
    model = Transitions(tuple(levels.tolist()), *scaled, never, tuple(final.tolist()), terms)  # type: ignore[call-arg,arg-type]
    return model, mixed.Posterior(
        ("tendency",), variances.omega, subject[first_rows], variances.modes, variances.covariances
    )


def _moves_made(
    last: np.ndarray, level: np.ndarray, who: np.ndarray, size: int, floor: int
) -> tuple[tuple[tuple[int, int], ...], np.ndarray]:
    """The moves that too few people make, and per row whether its move is one that counts."""
    is_shared, is_move = holders(who, last, level) >= floor, last >= 0
    if is_move.any() and (~is_shared[is_move]).mean() > RARE_MOVES:
        return (), holders(who, np.where(is_move, level - last + size, 3 * size)) >= floor
    is_made = np.zeros((size + 1, size), bool)
    is_made[last[is_shared], level[is_shared]] = True
    return tuple((a, b) for a, b in np.argwhere(~is_made[:-1]).tolist()), is_shared


def _table(
    first: np.ndarray, weights: np.ndarray, moves: np.ndarray, never: tuple[tuple[int, int], ...]
) -> np.ndarray:
    """A row of weights for each last level, and a final row for none."""
    size = len(weights)
    table = weights * moves[np.arange(size) - np.arange(size)[:, None] + size - 1]
    for move in never:
        table[move] = 0
    table += np.diag(~table.any(axis=1))  # a level with no way out is kept
    return np.vstack([table, first])


def _scores(size: int) -> np.ndarray:
    return np.linspace(-0.5, 0.5, size) * np.sqrt(size - 1)


def _chances(weights: np.ndarray, tilt: np.ndarray) -> np.ndarray:
    chances = weights * np.exp(np.outer(tilt.clip(-40, 40), _scores(weights.shape[1])))
    return chances / chances.sum(axis=1, keepdims=True)
