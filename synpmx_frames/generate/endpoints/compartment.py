"""A concentration: a compartment model, driven by each subject's own doses."""

from dataclasses import dataclass, replace

import numpy as np

from synpmx_frames.generate.endpoints.curve import Curve, Measured, Scale, fit_curve
from synpmx_frames.generate.endpoints.mixed import Posterior
from synpmx_frames.generate.endpoints.terms import candidate_terms
from synpmx_frames.generate.kinetics import Concentrations, Structure, fit_endpoint
from synpmx_frames.generate.precision import stored
from synpmx_frames.generate.regression import at_rows
from synpmx_frames.generate.timeline import Conditions, Timeline
from synpmx_frames.numeric import square_root
from synpmx_frames.table import ragged


@dataclass(frozen=True)
class Compartments:
    structure: Structure
    typical: dict[str, float]
    misfit: Curve
    between_occasions: tuple[tuple[float, ...], ...] = ()  # the covariance of the misfit's effects

    def __post_init__(self) -> None:
        if tuple(self.typical) != self.structure.names or min(self.typical.values()) <= 0:
            raise ValueError("each parameter of the structure needs a positive typical value")

    def draw(
        self,
        conditions: Conditions,
        rows: np.ndarray,
        effects: np.ndarray,
        shift: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """`effects` and `shift` are per subject."""
        line = conditions.timeline
        prediction = line.concentration(
            self.structure, np.log(list(self.typical.values())) + effects, rows
        )
        occasion, subject = np.cumsum(ragged.opens(line.occasion[rows])) - 1, line.subject[rows]
        kappa = rng.standard_normal((occasion[-1] + 1, len(self.between_occasions)))
        if self.between_occasions:
            kappa = kappa @ square_root(np.array(self.between_occasions))
            # A subject's mean over occasions is part of their own effects already.
            owner = subject[ragged.opens(occasion)]
            kappa -= np.column_stack(
                [ragged.group_mean(k, owner, len(effects))[owner] for k in kappa.T]
            )
        return self.misfit.draw(
            at_rows(conditions, rows),
            self.misfit.scale.of(prediction),
            kappa[occasion],
            shift[subject],
            rng,
        )


@dataclass(frozen=True)
class CompartmentFit:
    model: Compartments
    posterior: Posterior
    sigma: float
    deviance: float


def fit_compartments(
    conditions: Conditions, rows: np.ndarray, data: Measured
) -> CompartmentFit | None:
    """None if the values are no concentration of any drug that is given."""
    line = conditions.timeline
    lowest, high = np.quantile(data.value, [0.01, 0.9])
    if lowest < -high:  # an assay's noise takes a concentration only a little below 0
        return None
    samples = Concentrations(
        line.segment[rows], data.subject, line.time[rows], line.follows[rows], data.value, data.side
    )
    if not len(line.dose_rows) or not (
        kinetics := fit_endpoint(line.doses, samples, len(line.arm))
    ):
        return None
    scale = Scale(stored(np.array([kinetics.floor]), 2)[0], True)
    occasions = _occasions_each(line, rows)
    products = candidate_terms(conditions, rows, data.who, (), with_exposure=False)
    data = replace(data, group=line.occasion[rows])
    fit = fit_curve(
        data,
        products,
        at_rows(conditions, rows),
        scale,
        scale.of(kinetics.predicted),
        occasions > 1.2,
    )

    # Each subject's parameters were fitted to these very samples, which hides part of the noise.
    informed = np.flatnonzero(kinetics.informed)
    modes, covariances = kinetics.modes[informed] - kinetics.typical, kinetics.covariances[informed]
    used = len(informed) * np.trace(
        np.eye(len(kinetics.typical)) - covariances.mean(axis=0) @ np.linalg.pinv(kinetics.omega)
    )
    level, *others = fit.curve.log_sd
    hidden = -0.5 * np.log(max(1 - used / len(rows), 0.1))
    level = replace(level, coefficient=stored(np.array([level.coefficient + hidden]))[0])
    spread = stored(np.hypot([fit.curve.spread], np.sqrt(kinetics.omega[0, 0])), 2)[0]
    # For the same reason, residuals look less alike from one sample to the next than they are.
    pairs = (fit.residuals * ragged.previous(fit.residuals))[~ragged.opens(data.subject)]
    serial = (
        pairs.mean() / np.mean(fit.residuals**2 + 1e-9) + used / len(rows)
        if len(pairs) > 2 * len(informed)
        else 0
    )
    serial = max(fit.curve.serial_correlation, round(min(float(serial), 0.9), 1))
    misfit = replace(fit.curve, log_sd=(level, *others), serial_correlation=serial, spread=spread)
    between = fit.variances.omega * occasions / max(occasions - 1, 1e-9)

    names = kinetics.structure.names
    typical = dict(zip(names, stored(np.exp(kinetics.typical)), strict=True))
    model = Compartments(
        kinetics.structure, typical, misfit, tuple(stored(row, 2) for row in between)
    )
    volume = (
        len(informed) * np.linalg.slogdet(kinetics.omega)[1]
        - np.linalg.slogdet(covariances)[1].sum()
    )
    posterior = Posterior(names, kinetics.omega, informed, modes, covariances)
    return CompartmentFit(model, posterior, kinetics.sigma, fit.deviance + used + volume)


def _occasions_each(line: Timeline, rows: np.ndarray) -> float:
    """The mean number of occasions with several samples, a subject."""
    first = np.flatnonzero(ragged.opens(line.occasion[rows]))
    sizes, n = np.diff(first, append=len(rows)), np.count_nonzero(ragged.opens(line.subject[rows]))
    return len(first) / n if np.count_nonzero(sizes > 1) > 1.2 * n else 1.0
