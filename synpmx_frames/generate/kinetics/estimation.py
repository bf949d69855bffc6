"""Estimate one model by linearising it about each subject's own parameters.

Subject i has log parameters phi_i ~ N(typical + effects_i, omega). Each iteration takes a
Gauss-Newton step for every subject at once, and a scoring step for the population in the linearised
model (Lindstrom and Bates, 1990). The likelihood is Laplace's approximation, as in FOCE.
"""

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.kinetics import residuals
from synpmx_frames.generate.kinetics.profiles import Predictor, Profiles
from synpmx_frames.generate.kinetics.structure import Structure

# Omega counts one more subject, this far from typical in each parameter apart. That is then the SD
# of a parameter that the data say nothing about, and omega cannot become singular.
USUAL_SD = 0.2
# More than these is a few subjects' misfit, which new subjects would spread to both sides. An SD of
# 1.5 is a 400-fold range in 95% of subjects, as from infants to adults, and 0.6 is ten-fold.
LARGEST_SD = 1.5
LARGEST_SDS = {"ka": 1.2, "f": 0.6, "tlag": 0.6}
TYPICAL_SD = 3.0  # about its start, which keeps an unidentified typical value finite
LONGEST_STEP = 1.0  # in a log parameter, beyond which the linearisation is not trusted
FIRST_DAMPING = 3.0  # per subject; it then falls while the deviance does, as in Marquardt's method
SETBACK = 1.0  # a step is taken back if it raises the deviance by this much per subject
SKEW_AT = (1, 6, 14)  # iterations: it changes slowly, and costs a prediction for each parameter
PATIENCE = 3  # iterations over which progress is judged


@dataclass(frozen=True)
class Effects:
    """Linear terms in log parameters: `values` has a row per subject and a column per term."""

    parameter: np.ndarray
    values: np.ndarray

    def after_intercepts(self, p: int) -> Effects:
        ones = np.ones((len(self.values), p))
        return Effects(np.append(np.arange(p), self.parameter), np.hstack([ones, self.values]))

    def means(self, coefficients: np.ndarray, p: int) -> np.ndarray:
        return (self.values * coefficients) @ (self.parameter[:, None] == np.arange(p))

    def information(self, precision: np.ndarray) -> np.ndarray:
        between = precision[:, self.parameter[:, None], self.parameter]
        return np.einsum("ia,iab,ib->ab", self.values, between, self.values)

    def score(self, scores: np.ndarray) -> np.ndarray:
        return (self.values * scores[:, self.parameter]).sum(axis=0)


@dataclass(frozen=True)
class Start:
    structure: Structure
    coefficients: np.ndarray  # the typical log values, then one for each effect
    omega: np.ndarray
    sigma: float
    floor: float
    modes: np.ndarray

    @property
    def typical(self) -> np.ndarray:
        return self.coefficients[: len(self.omega)]


@dataclass(frozen=True)
class Estimate(Start):
    covariances: np.ndarray  # of each subject's parameters, given their samples
    scores: np.ndarray  # per subject, the slope of the log-likelihood in the typical values
    precision: np.ndarray  # and minus its curvature
    deviance: float  # minus twice the log-likelihood
    predicted: np.ndarray  # as `Predictor` gives them
    leverage: np.ndarray  # per sample, how far the subject's own parameters follow it
    cost: np.ndarray  # per subject, the deviance of their residuals
    gradient: np.ndarray  # and minus half its slope in their parameters

    @property
    def bic(self) -> float:
        n, p = self.modes.shape
        return self.deviance + np.log(max(n, 3)) * (len(self.coefficients) + p * (p + 1) / 2 + 2)


def estimate(
    profiles: Profiles,
    start: Start,
    effects: Effects | None = None,
    *,
    tolerance: float,
    iterations: int,
    to_beat: float = np.inf,
    is_final: bool = False,
) -> Estimate | None:
    """The likeliest estimate met before the deviance stops falling by `tolerance`, if any.

    It is given up early if, at its current pace, its BIC would stay above `to_beat`.
    """
    n, p = start.modes.shape
    terms = (effects or Effects(np.zeros(0, int), np.zeros((n, 0)))).after_intercepts(p)
    predictor = Predictor(start.structure, profiles)
    predicted = np.nan_to_num(predictor(start.modes), posinf=0, neginf=0)
    best = now = _linearised(profiles, start, predicted, terms)
    damping, reach, lowest = FIRST_DAMPING * n, np.ones(n), []
    skew = np.zeros((n, p))
    patience = 5 if is_final and start.structure.lag else PATIENCE  # a lag makes progress uneven
    for iteration in range(iterations):
        if is_final and iteration in SKEW_AT:
            skew = _skew(now, predictor)
        coefficients = _next_coefficients(now, start, terms, skew, damping)
        modes, predicted, reach = _next_modes(now, predictor, terms.means(coefficients, p), reach)
        omega = now.omega
        if iteration:  # before that, the subjects have not yet moved apart
            omega = _next_omega(now, modes - terms.means(coefficients, p), skew)
        sigma, floor = residuals.next_error(
            profiles, predicted[:, 0], now.leverage, now.sigma, now.floor, iteration % 2 == 1
        )
        proposal = Start(start.structure, coefficients, omega, sigma, floor, modes)
        before, now = now, _linearised(profiles, proposal, predicted, terms)
        rise = now.deviance - before.deviance
        damping = damping / 3 if rise < tolerance else max(damping * 8, 0.2 * n)
        if not rise < SETBACK * n:
            now, reach = before, reach / 2
        if not best.deviance < now.deviance:
            best = now
        lowest.append(best.deviance)
        if iteration > patience:
            pace = lowest[-1 - patience] - lowest[-1]
            if not pace > tolerance or best.bic - 3 * pace > to_beat:
                break
    return best if np.isfinite(best.deviance) else None


def _linearised(profiles: Profiles, at: Start, predicted: np.ndarray, terms: Effects) -> Estimate:
    z = residuals.standardised(profiles.value, predicted[:, 0], at.sigma, at.floor)
    cost, pull, weight = residuals.weighed(z, profiles)
    slopes = _slopes(predicted, at)
    weighted, inverse = slopes * weight[:, None], np.linalg.inv(at.omega)
    covariances = np.linalg.inv(weighted @ slopes.transpose(0, 2, 1) + inverse)
    deviations = at.modes - terms.means(at.coefficients, len(inverse))
    gradient = _times(slopes, pull)
    step = _times(covariances, gradient - deviations @ inverse)
    shrinkage, cost = covariances @ inverse, cost.sum(axis=1)
    deviance = cost.sum() + (deviations @ inverse * deviations).sum()
    deviance += residuals.log_scale(profiles, at.sigma, at.floor)
    return Estimate(
        *(at.structure, at.coefficients, at.omega, at.sigma, at.floor, at.modes),
        covariances=covariances,
        scores=(deviations + step) @ inverse,
        precision=inverse - inverse @ shrinkage,
        deviance=deviance - np.linalg.slogdet(shrinkage)[1].sum(),
        predicted=predicted,
        leverage=np.einsum("ipt,ipt->it", covariances @ slopes, weighted),
        cost=cost,
        gradient=gradient,
    )


def _slopes(predicted: np.ndarray, at: Start) -> np.ndarray:
    """Of the standardised predictions, in each log parameter."""
    return predicted[:, 1:] / (at.sigma * np.sqrt(predicted[:, :1] ** 2 + at.floor**2))


def _skew(now: Estimate, predictor: Predictor) -> np.ndarray:
    """Per subject, about how far their posterior mean lies from its mode.

    It lies towards where the samples say less. Steps that ignore this end short of FOCE's optimum,
    by over 10% in ka with three samples a subject.
    """
    z = residuals.standardised(predictor.profiles.value, now.predicted[:, 0], now.sigma, now.floor)
    slopes, step = _slopes(now.predicted, now), 1e-3
    weighted = now.covariances @ slopes * residuals.weighed(z, predictor.profiles)[2][:, None]
    changes = (
        _slopes(predictor(now.modes + step * e), now) - slopes for e in np.eye(len(now.omega))
    )
    rise = np.array([np.einsum("ipt,ipt->i", weighted, change) for change in changes]).T / step
    skew = np.nan_to_num(_times(now.covariances, -rise))
    # A sample just after the lag makes a corner, where the slope says nothing of the whole.
    sds = np.sqrt(np.diagonal(now.covariances, axis1=1, axis2=2))
    return skew / np.maximum(np.abs(skew / sds).max(axis=1, keepdims=True), 1)


def _next_coefficients(
    now: Estimate, start: Start, terms: Effects, skew: np.ndarray, damping: float
) -> np.ndarray:
    """A step of generalised least squares. `damping` shortens it most where the data say least."""
    restraint = (np.arange(len(now.coefficients)) < len(now.omega)) / TYPICAL_SD**2
    slope = terms.score(now.scores + skew @ np.linalg.inv(now.omega)) - restraint * (
        now.coefficients - start.coefficients
    )
    diagonal = restraint + damping * (terms.values**2).mean(axis=0)
    change = np.linalg.solve(terms.information(now.precision) + np.diag(diagonal), slope)
    return now.coefficients + change / max(np.abs(change).max() / LONGEST_STEP, 1)


def _next_modes(
    now: Estimate, predictor: Predictor, means: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each subject's parameters, their predictions, and how much of their next step to take.

    A subject whose step makes their fit worse stays put, and next tries a shorter one.
    """
    profiles, inverse, deviations = predictor.profiles, np.linalg.inv(now.omega), now.modes - means
    step = _times(now.covariances, now.gradient - deviations @ inverse)
    step *= (reach / np.maximum(np.abs(step).max(axis=1) / LONGEST_STEP, 1))[:, None]
    predicted = predictor(now.modes + step)
    z = residuals.standardised(profiles.value, predicted[:, 0], now.sigma, now.floor)
    loss = residuals.weighed(z, profiles)[0].sum(axis=1) - now.cost
    loss += ((2 * deviations + step) @ inverse * step).sum(axis=1)
    is_worse = ~((loss < 1e-3) & np.isfinite(predicted.sum(axis=(1, 2))))
    step[is_worse], predicted[is_worse] = 0, now.predicted[is_worse]
    return now.modes + step, predicted, np.where(is_worse, reach / 4, np.minimum(2 * reach, 1))


def omega_information(precision: np.ndarray) -> np.ndarray:
    """The sum of W (x) W over subjects, which is twice the information on omega's elements."""
    n, p, _ = precision.shape
    flat = precision.reshape(n, p * p)
    return (flat.T @ flat).reshape(p, p, p, p).transpose(0, 2, 1, 3).reshape(p * p, p * p)


def _next_omega(now: Estimate, deviations: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """A Fisher scoring step, in coordinates where the present omega is the identity."""
    p, root = len(now.omega), np.linalg.cholesky(now.omega)
    whitening, precision = np.linalg.inv(root), root.T @ now.precision @ root
    deviations, usual = deviations @ whitening.T, USUAL_SD**2 * whitening @ whitening.T
    moved = deviations.T @ skew @ whitening.T
    score = deviations.T @ deviations + moved + moved.T - precision.sum(axis=0) + usual - np.eye(p)
    # The added subject's information is the larger, the further omega is below the usual.
    sizes, directions = np.linalg.eigh(usual)
    added = (directions * np.sqrt(np.maximum(2 * sizes, 1))) @ directions.T
    information = omega_information(np.concatenate([precision, added[None]]))
    change = np.linalg.solve(information, score.ravel())
    sizes, directions = np.linalg.eigh(change.reshape(p, p))
    # A full step overshoots, since sigma and the subjects' parameters move at the same time.
    root = root @ directions * np.sqrt(np.clip(1 + 0.7 * sizes, 0.5, 2))
    largest = [LARGEST_SDS.get(name, LARGEST_SD) for name in now.structure.names]
    root /= np.maximum(np.linalg.norm(root, axis=1) / largest, 1)[:, None]
    return root @ root.T


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[:, :, None])[:, :, 0]
