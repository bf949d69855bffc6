"""The random effects of all endpoints together, given the covariates and the arm.

    η ~ N(Σ terms, Ω)

A subject's estimated effects are shrunk toward 0, the more so the fewer samples they have. The
shrinkage is undone before effects are related to covariates and to each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
lazy from scipy.linalg import block_diag

from synpmx_frames.generate.covariates import MIN_TO_BEND, Traits
from synpmx_frames.generate.disclosure.extremes import drawn_in
from synpmx_frames.generate.distribution import Distribution, fit_shape
from synpmx_frames.generate.endpoints.mixed import Posterior
from synpmx_frames.generate.precision import stored
from synpmx_frames.generate.ranges import Correlation, Count, NonNegative
from synpmx_frames.generate.regression import (
    Product,
    Term,
    design_of,
    evidence_among,
    predicted,
    rests_on_several,
    select,
    terms_of,
)
from synpmx_frames.numeric import square_root

LEAST_RELIABILITY = (
    0.05  # added to every effect's, so that one which the data barely show stays tame
)
MOST_EXPLAINED = 0.97  # of an effect's variance, by covariates or by another endpoint
CHANCE_MARGIN = 0.7  # a canonical correlation must pass chance's by this many standard errors
LEAST_VARIANCE = 1e-10  # keeps the algebra finite where subjects do not differ at all
SHOWN = 0.3  # of an effect's variance; that is a shrinkage of 45%
CLEAR = 0.7  # with this share shown, the estimates have the effect's own shape
NOT_NORMAL = 6.0  # chi-squared with two degrees of freedom, at 5%
MAX_TRAITS = 200


@dataclass(frozen=True)
class RandomEffect:
    series: str
    name: str
    sd: NonNegative
    terms: tuple[Term, ...] = ()
    # Of its own part, if that is clearly not normal, as with poor metabolisers.
    shape: Distribution | None = None


@dataclass(frozen=True)
class RandomEffects:
    effects: tuple[RandomEffect, ...] = ()
    correlations: tuple[tuple[Count, Count, Correlation], ...] = ()  # by position in `effects`

    def draw(self, traits: Traits, scores: np.ndarray) -> np.ndarray:
        """`scores` is standard normal, with a column for each effect."""
        means = [predicted(effect.terms, traits, len(scores)) for effect in self.effects]
        sd = np.array([effect.sd for effect in self.effects])
        scores = scores.copy()
        for column, effect in enumerate(self.effects):
            if effect.shape:
                scores[:, column] = effect.shape.at(scores[:, column])
        return np.array(means).reshape(-1, len(scores)).T + scores @ self.root() * sd

    def root(self) -> np.ndarray:
        """Triangular, so that each score is the part of its effect that earlier ones leave."""
        correlation = np.eye(len(self.effects))
        for a, b, value in self.correlations:
            correlation[a, b] = correlation[b, a] = value
        return _triangular_root(correlation)


def fit_effects(
    posteriors: dict[str, Posterior], traits: Traits, person: np.ndarray
) -> tuple[RandomEffects, np.ndarray]:
    """The model, and each real subject's effects less their terms, in SDs; 0 where unknown."""
    posteriors = {
        name: replace(own, omega=own.omega + LEAST_VARIANCE * np.eye(len(own.omega)))
        for name, own in posteriors.items()
        if own.names
    }
    if not posteriors:
        return RandomEffects(), np.zeros((len(person), 0))
    ramps, bent = traits.value_ramps(traits.ramps(person)[:MAX_TRAITS], person)
    bent *= len(person) >= MIN_TO_BEND
    products: list[Product] = [(), *((ramp,) for ramp in ramps + bent)]
    design = design_of(products, traits, len(person))
    evidence = evidence_among(len(ramps)) + 5 * (np.arange(len(products)) > len(ramps))

    terms, shapes, blocks, residuals, gains = [], [], [], [], []
    for posterior in posteriors.values():
        omega, rows = posterior.omega, posterior.subjects
        axes = _components(posterior)
        back = np.linalg.inv(axes)
        parts = np.column_stack([drawn_in(own, person[rows]) for own in (posterior.modes @ axes).T])
        modes = (parts - parts.mean(axis=0)) @ back
        gain = (
            (1 + LEAST_RELIABILITY)
            * np.linalg.pinv(modes.T @ modes / len(rows) + LEAST_RELIABILITY * omega)
            @ omega
        )
        unshrunk = modes @ gain
        needed = np.where(rests_on_several(design[rows], person[rows]), evidence, np.inf)
        # An effect that the samples barely show would get the terms of those that they do.
        is_shown = parts.var(axis=0) > SHOWN * np.diag(axes.T @ omega @ axes)
        slopes = np.zeros((len(products), len(omega)))
        for i, (own, shown) in enumerate(zip((unshrunk @ axes).T, is_shown, strict=True)):
            for term in select(products, design[rows], own, needed if shown else np.inf)[0]:
                slopes[products.index(term.ramps), i] = term.coefficient
        slopes = slopes @ back
        fitted = design[rows] @ slopes
        explained = fitted.T @ fitted / len(rows)
        # Noisy estimates can seem to explain more than all of the variance.
        root = np.linalg.pinv(square_root(omega))
        share = np.linalg.eigvalsh(root @ explained @ root)[-1]
        kept = min(1.0, np.sqrt(MOST_EXPLAINED / max(share, 1e-9)))
        for own in slopes.T:
            used = np.flatnonzero(own * own[1:].any())
            terms.append(terms_of([products[i] for i in used], kept * own[used]))
        blocks.append(omega - kept**2 * explained)
        residuals.append(np.full((len(person), len(omega)), np.nan))
        residuals[-1][rows] = modes - fitted @ np.linalg.pinv(gain)
        gains.append(gain)
        is_clear = (modes.var(axis=0) > CLEAR * np.diag(omega)) & (len(rows) >= MIN_TO_BEND)
        own_parts, triangle = np.linalg.qr(residuals[-1][rows])
        shapes += [
            _shape(own_parts[:, i] * triangle[i, i], person[rows]) if clear else None
            for i, clear in enumerate(is_clear)
        ]

    covariance = _joined(blocks, residuals, gains)
    sd = np.sqrt(np.diag(covariance)).clip(1e-12)
    correlation = covariance / np.outer(sd, sd)
    pairs = np.argwhere(np.triu(np.abs(correlation) >= 0.05, 1))
    names = [(series, name) for series, posterior in posteriors.items() for name in posterior.names]
    effects = tuple(
        RandomEffect(series, name, own_sd, own, shape)
        for (series, name), own_sd, own, shape in zip(names, stored(sd), terms, shapes, strict=True)
    )
    model = RandomEffects(
        effects, tuple((a, b, round(float(correlation[a, b]), 3)) for a, b in pairs.tolist())
    )
    return model, np.nan_to_num(np.hstack(residuals)) / sd @ np.linalg.pinv(model.root(), rcond=0.1)


def _components(posterior: Posterior) -> np.ndarray:
    """Columns that combine the effects into those for which terms are chosen.

    A curve's effects overlap, so a group's whole curve can be higher though no one effect shows
    it. Their principal components are uncorrelated, both between subjects and in their errors.
    """
    if not posterior.overlaps:
        return np.eye(len(posterior.omega))
    root = np.linalg.inv(square_root(posterior.omega))
    return root @ np.linalg.eigh(root @ posterior.covariances.mean(axis=0) @ root)[1]


def _triangular_root(correlation: np.ndarray) -> np.ndarray:
    triangle = np.linalg.qr(square_root(correlation))[1]
    triangle *= np.where(np.diag(triangle) < 0, -1, 1)[:, None]
    return triangle / np.linalg.norm(triangle, axis=0)


def _shape(estimates: np.ndarray, who: np.ndarray) -> Distribution | None:
    """Only if skew or kurtosis is beyond chance (Jarque and Bera)."""
    z = (estimates - estimates.mean()) / max(estimates.std(), 1e-300)
    is_normal = len(z) / 6 * (np.mean(z**3) ** 2 + (np.mean(z**4) - 3) ** 2 / 4) < NOT_NORMAL
    return None if is_normal else fit_shape(estimates, who)


def _joined(
    blocks: Sequence[np.ndarray], residuals: Sequence[np.ndarray], gains: Sequence[np.ndarray]
) -> np.ndarray:
    """The covariance of all effects. Endpoints are linked by their clear canonical correlations."""
    edges = np.cumsum([0, *map(len, blocks)])
    roots = [square_root(block) for block in blocks]
    known = np.column_stack([~np.isnan(own[:, 0]) for own in residuals]).astype(float)
    pairs, whitened, to_true = known.T @ known, [], []
    for residual, gain, root, n in zip(residuals, gains, roots, np.diag(pairs), strict=True):
        residual = np.nan_to_num(residual)
        spread = square_root(residual.T @ residual / n)
        whitened.append(residual @ np.linalg.pinv(spread, rcond=1e-3))
        to_true.append(np.linalg.pinv(root, rcond=1e-6) @ gain.T @ spread)
    observed, joined = np.hstack(whitened).T @ np.hstack(whitened), np.eye(edges[-1])
    for a, b in combinations(range(len(blocks)), 2):
        here, there, n = slice(*edges[a : a + 2]), slice(*edges[b : b + 2]), pairs[a, b]
        chance = (
            np.sqrt(len(blocks[a]))
            + np.sqrt(len(blocks[b]))
            - 1
            + CHANCE_MARGIN
            + 0.4 * np.log(len(blocks))
        ) / np.sqrt(max(n, 1))
        if n > 5 and np.linalg.norm(block := observed[here, there] / n) > chance:
            left, sizes, right = np.linalg.svd(block, full_matrices=False)
            left, sizes, right = np.linalg.svd(
                to_true[a] @ (left * sizes * (sizes > chance)) @ right @ to_true[b].T,
                full_matrices=False,
            )
            joined[here, there] = left * sizes.clip(max=np.sqrt(MOST_EXPLAINED)) @ right
            joined[there, here] = joined[here, there].T
    root = square_root(joined)
    root = root / np.linalg.norm(root, axis=0) @ block_diag(*roots)
    return root.T @ root
