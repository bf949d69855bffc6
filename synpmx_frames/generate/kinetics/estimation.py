"""Estimate one model by linearising it about each subject's own parameters.

Subject i has log parameters phi_i ~ N(typical + effects_i, omega). Each iteration takes a
Gauss-Newton step for every subject at once, and a scoring step for the population in the linearised
model (Lindstrom and Bates, 1990). The likelihood is Laplace's approximation, as in FOCE.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.kinetics import residuals
from synpmx_frames.generate.kinetics.profiles import Predictor, Profiles
from synpmx_frames.generate.kinetics.structure import Structure

# Omega counts one more subject, this far from typical in each parameter apart. That is then the SD
# of a parameter that the data say nothing about, and omega cannot become singular.
USUAL_SD = 0.2
LARGEST_SD = 1.5  # a 400-fold range in 95% of subjects: more is a sign of a wrong model
TYPICAL_SD = 3.0  # about its start, which keeps an unidentified typical value finite
LONGEST_STEP = 1.0  # in a log parameter, beyond which the linearisation is not trusted
SMALLEST_SIGMA = 1e-3  # simulated data may have no residual error at all
FLOOR_CHOSEN_AT = (3, 6)  # iterations


@dataclass(frozen=True)
class Effects:
    """Linear terms in log parameters: `values` has a row per subject and a column per term."""

    parameter: np.ndarray
    values: np.ndarray

    def after_intercepts(self, p: int) -> Effects:
        ones = np.ones((len(self.values), p))
        return Effects(np.append(np.arange(p), self.parameter), np.hstack([ones, self.values]))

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
    residual_df: float
    deviance: float  # minus twice the log-likelihood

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
) -> Estimate | None:
    """The estimate once its deviance moves by less than `tolerance`, or None if it is not finite.

    It is given up early if, at its current pace, its BIC would stay above `to_beat`.
    """
    (n, p), floors = start.modes.shape, residuals.floors(profiles)
    terms = (effects or Effects(np.zeros(0, int), np.zeros((n, 0)))).after_intercepts(p)
    placement = np.eye(p)[terms.parameter]
    restraint = (np.arange(len(placement)) < p) / TYPICAL_SD**2 + 1e-9
    coefficients, omega, sigma, floor = start.coefficients, start.omega, start.sigma, start.floor
    predictor, modes, reach = Predictor(start.structure, profiles), start.modes, np.ones(n)
    predicted = np.nan_to_num(predictor(modes), posinf=0, neginf=0)
    observed = np.arcsinh(profiles.value / floor)
    means = (terms.values * coefficients) @ placement
    result, history = None, [np.inf, np.inf]

    for iteration in range(iterations):
        z = (observed - np.arcsinh(predicted[:, 0] / floor)) / sigma
        cost, pull, weight = residuals.weighed(z, profiles)
        slopes = predicted[:, 1:] / (sigma * np.sqrt(predicted[:, :1] ** 2 + floor**2))
        information = (slopes * weight[:, None]) @ slopes.transpose(0, 2, 1)
        inverse = np.linalg.inv(omega)
        covariances = np.linalg.inv(information + inverse)
        deviations = modes - means
        gradient = _times(slopes, pull) - deviations @ inverse
        step = _times(covariances, gradient)
        scores = (deviations + step) @ inverse
        precision = inverse - inverse @ covariances @ inverse
        residual_df = profiles.is_measured.sum() - (covariances * information).sum()

        deviance = cost.sum() + (deviations @ inverse * deviations).sum()
        deviance += residuals.log_scale(profiles, sigma, floor)
        deviance -= np.linalg.slogdet(covariances @ inverse)[1].sum()
        if not np.isfinite(deviance):
            break
        population = (start.structure, coefficients, omega, sigma, floor)
        result = Estimate(*population, modes, covariances, scores, precision, residual_df, deviance)
        history.append(deviance)
        if iteration > FLOOR_CHOSEN_AT[-1]:
            pace = np.ptp(history[-3:])
            if pace < tolerance or result.bic - 5 * pace > to_beat:
                break

        slope = terms.score(scores) - restraint * (coefficients - start.coefficients)
        change = np.linalg.solve(terms.information(precision) + np.diag(restraint), slope)
        change /= max(np.abs(change).max() / LONGEST_STEP, 1)
        coefficients, shift = coefficients + change, (terms.values * change) @ placement
        means = means + shift
        step += _times(covariances, shift @ inverse)

        # A subject whose step makes their fit worse stays put, and next tries a shorter one.
        step *= (reach / np.maximum(np.abs(step).max(axis=1) / LONGEST_STEP, 1))[:, None]
        tried = predictor(modes + step)
        z_tried = (observed - np.arcsinh(tried[:, 0] / floor)) / sigma
        cost_tried, pull_tried, _ = residuals.weighed(z_tried, profiles)
        loss = (cost_tried - cost).sum(axis=1) + (
            (2 * (modes - means) + step) @ inverse * step
        ).sum(axis=1)
        is_better = (loss < 1e-3) & np.isfinite(tried.sum(axis=(1, 2)))
        modes = (
            modes + step * is_better[:, None]
            if is_better.all()
            else np.where(is_better[:, None], modes + step, modes)
        )
        tried[~is_better] = predicted[~is_better]
        predicted, reach = tried, np.where(is_better, np.minimum(2 * reach, 1), reach / 4)

        if iteration:
            omega = _next_omega(omega, modes - means, precision)
        if iteration in FLOOR_CHOSEN_AT:
            variance = (covariances @ predicted[:, 1:] * predicted[:, 1:]).sum(axis=1)
            floor, sigma = residuals.best_floor(profiles, predicted[:, 0], variance, floors)
            observed = np.arcsinh(profiles.value / floor)
        else:
            squares = np.where(is_better[:, None], z_tried * pull_tried, z * pull).sum()
            sigma *= np.sqrt(np.clip(squares / max(residual_df, 1), 0.1, 4))
        sigma = max(sigma, SMALLEST_SIGMA)
    return result


def omega_information(precision: np.ndarray) -> np.ndarray:
    """The sum of W (x) W over subjects, which is twice the information on omega's elements."""
    n, p, _ = precision.shape
    flat = precision.reshape(n, p * p)
    return (flat.T @ flat).reshape(p, p, p, p).transpose(0, 2, 1, 3).reshape(p * p, p * p)


def _next_omega(omega: np.ndarray, deviations: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """A Fisher scoring step, in coordinates where the present omega is the identity."""
    p, root = len(omega), np.linalg.cholesky(omega)
    whitening, precision = np.linalg.inv(root), root.T @ precision @ root
    scatter = deviations.T @ deviations + USUAL_SD**2 * np.eye(p)
    score = whitening @ scatter @ whitening.T - precision.sum(axis=0) - np.eye(p)
    change = np.linalg.solve(omega_information(precision) + np.eye(p * p), score.ravel())
    sizes, directions = np.linalg.eigh(change.reshape(p, p))
    root = root @ directions * np.sqrt(np.clip(1 + 0.7 * sizes, 0.5, 2))
    root /= np.maximum(np.sqrt((root * root).sum(axis=1, keepdims=True)) / LARGEST_SD, 1)
    return root @ root.T


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[:, :, None])[:, :, 0]
