"""A smooth curve with random effects and serial noise, alone or on top of a compartment model.

    h(y) = h(prediction) + Σ terms + Σ basis · η + SD · ε

h is a scale from linear to logarithmic. For a curve alone there is no prediction, and η belongs to
the subject. On top of a compartment model the terms take up its misfit, and η belongs to the
occasion. ε has the residuals' skew and tails, and is correlated from one sample to the next.
"""

from collections import ChainMap
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.special import ndtr, ndtri

from synpmx_frames.generate.distribution import Distribution, fit_shape
from synpmx_frames.generate.endpoints import mixed
from synpmx_frames.generate.endpoints.terms import over
from synpmx_frames.generate.precision import origin_of, stored
from synpmx_frames.generate.ranges import NonNegative
from synpmx_frames.generate.regression import (
    Product,
    Ramp,
    Term,
    Variables,
    at_rows,
    coefficients_of,
    design_of,
    forward_selection,
    predicted,
    rests_on_several,
    select_log_sd,
    terms_of,
    with_ridge,
)
from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.generate.timeline import AFTER_DOSE, DOSED, TIME
from synpmx_frames.table import ragged

TYPICAL = "typical value"
# The deviance that a term must explain. It lies between AIC's 2 and what would shut out every
# chance term: a missed bend costs more here than a needless one.
TERM_EVIDENCE = 6.0
EFFECT_EVIDENCE = 4.0  # for each variance or covariance that a further random effect adds
PRIOR_SDS = 3.0  # a term's prior SD, in SDs of the values
MAX_EFFECTS = 4
NOISE_EVIDENCE = 9.0  # higher, since a few large residuals can make a term
SERIAL_CORRELATIONS = (0.3, 0.55, 0.75, 0.9)
SELECTION_ROWS = 2500  # terms are chosen on about this many rows, and then fitted to all
ROUNDS = 3  # find the random effects; choose the terms given them; and settle both
IMPUTATIONS = 4  # further rounds of drawing censored values; the fit has settled by then
OUTLYING = 5.0  # a residual is drawn in to this many robust SDs


@dataclass(frozen=True)
class Scale:
    """asinh(y / unit) if `is_log`, which is linear near 0; otherwise (y - origin) / unit."""

    unit: float
    is_log: bool
    origin: float = 0.0

    def __post_init__(self) -> None:
        if not self.unit > 0:
            raise ValueError("a scale needs a positive unit")

    def of(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(values / self.unit) if self.is_log else (values - self.origin) / self.unit

    def back(self, scaled: np.ndarray) -> np.ndarray:
        return (
            np.sinh(scaled.clip(-200, 200)) * self.unit
            if self.is_log
            else scaled * self.unit + self.origin
        )

    def log_stretch(self, values: np.ndarray) -> float:
        """The log Jacobian, which makes likelihoods on two scales comparable."""
        return float(np.log(np.hypot(values * self.is_log, self.unit)).sum())


@dataclass(frozen=True)
class Curve:
    scale: Scale
    terms: tuple[Term, ...]
    basis: tuple[Product, ...]
    log_sd: tuple[Term, ...]
    residuals: Distribution
    serial_correlation: float
    spread: NonNegative  # of all that is random; `closeness` shifts subjects in this unit

    def __post_init__(self) -> None:
        if not 0 <= self.serial_correlation <= 0.99:
            raise ValueError("a serial correlation must be from 0 to 0.99")

    def draw(
        self,
        variables: Variables,
        offset: np.ndarray,
        effects: np.ndarray,
        shift: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """All arguments are per row, in time order. `offset` is on the curve's scale."""
        n = len(offset)
        typical = offset + predicted(self.terms, variables, n)
        variables = ChainMap({TYPICAL: typical}, variables)  # type: ignore[arg-type]
        own = np.einsum("ij,ij->i", design_of(self.basis, variables, n), effects)
        memory = self.serial_correlation ** np.arange(
            1 + int(6 * self.serial_correlation / (1 - self.serial_correlation))
        )
        scores = np.convolve(
            rng.standard_normal(n + len(memory) - 1), memory / np.linalg.norm(memory), "valid"
        )
        noise = np.exp(predicted(self.log_sd, variables, n)) * self.residuals.at(scores)
        return self.scale.back(typical + own + noise + self.spread * shift)


@dataclass(frozen=True)
class Measured(ragged.Aligned):
    """One series of the source, in time order."""

    value: np.ndarray  # the limit, where it is censored
    side: np.ndarray  # 1 if the true value is lower, and -1 if higher
    group: np.ndarray  # whose random effects it has
    subject: np.ndarray
    who: np.ndarray


@dataclass(frozen=True)
class CurveFit:
    curve: Curve
    variances: mixed.Variances
    residuals: np.ndarray  # per row, in SDs
    deviance: float  # on the scale of the values, with a charge for each number


def fit_curve(
    data: Measured,
    products: list[Product],
    variables: Variables,
    scale: Scale | None = None,
    offset: np.ndarray | None = None,
    has_effects: bool = True,
) -> CurveFit:
    n, first = len(data.value), np.flatnonzero(ragged.opens(data.group))
    offset, group = (
        np.zeros(n) if offset is None else offset,
        np.cumsum(ragged.opens(data.group)) - 1,
    )
    few = some_subjects(data.subject)
    design = design_of(products, at_rows(variables, few), len(few))
    is_usable = rests_on_several(design, data.who[few])
    is_usable[0] = True
    products, design = (
        [p for p, usable in zip(products, is_usable, strict=True) if usable],
        design[:, is_usable],
    )
    scale, residual = _likeliest_scale(
        data[few], design, offset[few], [scale] if scale else _scales(data)
    )
    limit, few_first = scale.of(data.value) - offset, np.flatnonzero(ragged.opens(data.group[few]))
    response, basis, rng = (
        limit.copy(),
        list[Product]([()] * int(has_effects)),
        np.random.default_rng(0),
    )
    shapes, weights = (
        np.ones((n, len(basis))),
        _Weights(np.ones(n), 0.0, ragged.opens(data.subject)),
    )
    variances = mixed.fit_variances(residual, shapes[few], few_first)
    is_censored, log_sd = data.side != 0, tuple[Term, ...]()

    ridge = 1 / (PRIOR_SDS**2 * (limit.var() + 1e-12))
    rounds = ROUNDS + IMPUTATIONS * bool(is_censored.any())
    for step in range(rounds):
        if step in (0, rounds - 2):
            table = weights.whitened(np.column_stack([design, response[few]]), few)
            gram = mixed.generalised_gram(
                table, weights.whitened(shapes[few], few), few_first, variances
            )
            chosen = [
                products[i]
                for i in forward_selection(
                    with_ridge(gram, ridge), TERM_EVIDENCE, most=len(few) // 4 + 1
                )
            ]
            columns = design_of(chosen, variables, n)
        table = weights.whitened(np.column_stack([columns, response]))
        gram = mixed.generalised_gram(table, weights.whitened(shapes), first, variances)
        coefficients = coefficients_of(with_ridge(gram, ridge))
        residual = response - columns @ coefficients
        known = ChainMap({TYPICAL: offset + response - residual}, variables)  # type: ignore[arg-type]
        variances = mixed.fit_variances(
            weights.whitened(residual), weights.whitened(shapes), first, variances
        )
        if step == rounds - ROUNDS:
            noise = residual - np.einsum("ij,ij->i", shapes, variances.modes[group])
            # A random slope would pass for noise that grows with time, so time comes in afterwards.
            _, weights = _fit_noise(noise, known, data.who, weights, (TYPICAL,))
            basis, weights, variances = _fit_dependence(
                residual, known, data.who, first, basis, weights
            )
            shapes = design_of(basis, known, n)
            noise, doubt = _less_effects(residual, shapes, variances, group)
            log_sd, weights = _fit_noise(
                np.sqrt(noise**2 + doubt), known, data.who, weights, (TYPICAL, TIME, AFTER_DOSE)
            )
            variances = mixed.fit_variances(
                weights.whitened(residual), weights.whitened(shapes), first, variances
            )
        elif step > rounds - ROUNDS:  # a ramp in the typical value moves with the terms
            shapes = design_of(basis, known, n)
        noise, doubt = _less_effects(residual, shapes, variances, group)
        sd = np.sqrt(variances.sigma2) * weights.sd
        fitted = response - noise
        if step < rounds - 1:
            response = fitted + (limit - fitted).clip(-OUTLYING * sd, OUTLYING * sd)
            rows = np.flatnonzero(is_censored)
            response[rows] = _beyond(
                fitted[rows], np.sqrt(sd**2 + doubt)[rows], limit[rows], data.side[rows], rng
            )

    level = 0.5 * np.log(variances.sigma2 * n / max(n - len(chosen), 1)) + (
        log_sd[0].coefficient if log_sd else 0
    )
    spread = np.sqrt(np.mean(residual**2))
    curve = Curve(
        scale=scale,
        terms=terms_of(chosen, coefficients, np.append(0, np.diag(gram)[1:-1] ** -0.5)),
        basis=tuple(basis),
        log_sd=(Term((), *stored(np.array([level]))), *log_sd[1:]),
        residuals=fit_shape((noise + np.sqrt(doubt) * rng.standard_normal(n)) / sd, data.who),
        serial_correlation=weights.correlation,
        spread=stored(np.array([spread]), 2)[0],
    )
    deviance = (
        variances.deviance + weights.log_volume + 2 * scale.log_stretch(data.value[~is_censored])
    )
    return CurveFit(curve, variances, noise / sd, deviance + TERM_EVIDENCE * len(chosen))


@dataclass(frozen=True)
class _Weights:
    sd: np.ndarray  # relative
    correlation: float
    is_first: np.ndarray

    def whitened(self, table: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The rows of whole subjects, transformed so that their residuals are independent."""
        scaled = (table.T / self.sd[rows]).T
        if not self.correlation:
            return scaled
        fresh = (scaled - self.correlation * ragged.previous(scaled)) / np.sqrt(
            1 - self.correlation**2
        )
        fresh[self.is_first[rows]] = scaled[self.is_first[rows]]
        return fresh

    @property
    def log_volume(self) -> float:
        return float(
            2 * np.log(self.sd).sum() + (~self.is_first).sum() * np.log(1 - self.correlation**2)
        )


def some_subjects(subject: np.ndarray) -> np.ndarray:
    position = np.cumsum(ragged.opens(subject)) - 1
    share = max(SELECTION_ROWS / len(subject), 40 / (position[-1] + 1))
    return np.flatnonzero(ragged.evenly_spread(position[-1] + 1)[position] < share)


def _scales(data: Measured) -> list[Scale]:
    values = data.value[data.side == 0]
    origin, sizes = origin_of(values), np.sort(np.abs(values[values != 0]))
    scales = [Scale(stored(values.std(keepdims=True), 1)[0] or 1.0, False, origin)]
    if origin or not len(sizes) or (values < 0).mean() > 0.2:
        return scales
    low, middle = sizes[len(sizes) // 50] / 2, sizes[len(sizes) // 2]
    low = max(low, -values[values < 0].mean()) if (values < 0).any() else low
    return scales + [
        Scale(unit, True) for unit in stored(np.array([low, np.sqrt(low * middle), middle]), 1)
    ]


def _likeliest_scale(
    data: Measured, design: np.ndarray, offset: np.ndarray, scales: list[Scale]
) -> tuple[Scale, np.ndarray]:
    """By a ridge regression on all terms, with residuals between and within subjects apart."""
    targets = np.column_stack([scale.of(data.value) - offset for scale in scales])
    centred, targets = design - design.mean(axis=0), targets - targets.mean(axis=0)
    gram = centred.T @ centred + 0.5 * np.eye(design.shape[1])
    residuals = targets - centred @ np.linalg.solve(gram, centred.T @ targets)
    is_measured, deviances = data.side == 0, []
    subject = ragged.codes_of(data.subject[is_measured])
    n, rows = subject.max(initial=0) + 1, len(subject)
    for scale, own in zip(scales, residuals[is_measured].T, strict=True):
        means = ragged.group_mean(own, subject, n, 0)
        within, between = (
            np.log(np.abs(part).sum() + 1e-300) for part in (own - means[subject], means)
        )
        deviances.append(
            (rows - n) * within + n * between + scale.log_stretch(data.value[is_measured])
        )
    best = int(np.argmin(deviances))
    return scales[best], residuals[:, best]


def _less_effects(
    residual: np.ndarray, shapes: np.ndarray, variances: mixed.Variances, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The residuals less the estimated random effects, and the variance of that estimate."""
    return (
        residual - np.einsum("ij,ij->i", shapes, variances.modes[group]),
        np.einsum("ij,ijk,ik->i", shapes, variances.covariances[group], shapes),
    )


def _fit_noise(
    noise: np.ndarray, variables: Variables, who: np.ndarray, weights: _Weights, by: tuple[str, ...]
) -> tuple[tuple[Term, ...], _Weights]:
    """The residual SD may change with the typical value and with time."""
    ramps = [ramp for name in by for ramp in over(variables, name, who, 5)]
    ramps += [Ramp(DOSED)] * (len(np.unique(who[~variables[DOSED]])) >= MIN_PEOPLE)
    products: list[Product] = [(), *((ramp,) for ramp in ramps)]
    design = design_of(products, variables, len(noise))
    # Roots are nearly symmetric. In the squares, a stretch of small residuals hardly shows.
    roots = np.column_stack([design, np.sqrt(np.abs(noise))])
    kept = forward_selection(with_ridge(roots.T @ roots, 1.0), NOISE_EVIDENCE, len(noise))
    terms, shape = select_log_sd([products[i] for i in kept], design[:, kept], noise, 0.0)
    return terms, replace(weights, sd=np.exp(shape))


def _fit_dependence(
    residual: np.ndarray,
    variables: Variables,
    who: np.ndarray,
    first: np.ndarray,
    basis: list[Product],
    weights: _Weights,
) -> tuple[list[Product], _Weights, mixed.Variances]:
    """Further random effects, then serial correlation, as far as the likelihood bears them out."""

    def fitted(
        basis: list[Product], weights: _Weights, start: mixed.Variances | None
    ) -> mixed.Variances:
        shapes = weights.whitened(design_of(basis, variables, len(residual)))
        return mixed.fit_variances(weights.whitened(residual), shapes, first, start)

    def with_serial(
        basis: list[Product], best: mixed.Variances
    ) -> tuple[float, list[Product], _Weights, mixed.Variances]:
        kept = weights
        for correlation in SERIAL_CORRELATIONS:
            tried = replace(weights, correlation=correlation)
            serial = fitted(basis, tried, best)
            if serial.deviance + tried.log_volume > best.deviance + kept.log_volume - 1:
                break
            kept, best = tried, serial
        charge = len(basis) * (len(basis) + 1)  # as in AIC
        return best.deviance + kept.log_volume + charge, basis, kept, best

    best = fitted(basis, weights, None)
    models = [(basis, best)]
    times, sizes = over(variables, TIME, who, 4), over(variables, TYPICAL, who, 3)
    for ramp in [*times[:1], *sizes[:1], *times[:0:-1], *sizes[1:]] if basis else ():
        if len(residual) < (len(basis) + 1) * len(first) or len(basis) == MAX_EFFECTS:
            break
        larger = fitted([*basis, (ramp,)], weights, best)
        if best.deviance - larger.deviance > EFFECT_EVIDENCE * (len(basis) + 1):
            basis, best = [*basis, (ramp,)], larger
            models.append((basis, best))
    # Serial noise alone looks like further effects, so the last ones go again if it does as well.
    chosen = with_serial(*models.pop())
    while models and chosen[2].correlation:
        if (smaller := with_serial(*models.pop()))[0] > chosen[0]:
            break
        chosen = smaller
    return chosen[1:]


def _beyond(
    mean: np.ndarray, sd: np.ndarray, limit: np.ndarray, side: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Normal draws, given that they are past the limit."""
    share = ndtr((side * (limit - mean) / sd).clip(-OUTLYING))
    return mean + side * sd * ndtri((share * rng.random(len(mean))).clip(1e-9))
