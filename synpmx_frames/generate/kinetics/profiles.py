"""The samples that a fit uses, a row per subject, with predictions and their derivatives."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from synpmx_frames.generate.kinetics.rows import Concentrations
from synpmx_frames.generate.kinetics.structure import Structure, is_by
from synpmx_frames.simulate import linear
from synpmx_frames.simulate.course import Dosing, Inflow, changes_of, inflow_of, sampling_of
from synpmx_frames.table import ragged

STEP = 1e-7  # of a finite difference, in a log parameter
MOST_SAMPLES = 100  # of one subject: more add little, and would lengthen every subject's row


class Profiles:
    """`value`, `cens` and `is_present` are padded to the subject who has most samples."""

    def __init__(self, doses: Dosing, samples: Concentrations) -> None:
        samples = samples[np.lexsort((samples.follows, samples.time, samples.profile))]
        self.subjects, owner, counts = np.unique(
            samples.subject, return_inverse=True, return_counts=True
        )
        position = np.empty_like(owner)
        position[np.argsort(owner, kind="stable")] = ragged.spread(counts)[1]
        width = min(counts.max(), MOST_SAMPLES)
        slot = owner * width + position * width // np.maximum(counts, width)[owner]
        kept = np.sort(np.unique(slot, return_index=True)[1])
        self.samples, self.owner, self.slot = samples[kept], owner[kept], slot[kept]
        self.shape = (len(counts), width)
        self.value, self.cens = self.padded(self.samples.value), self.padded(self.samples.cens)
        self.is_present = self.padded(np.ones(len(kept), bool))
        self.is_measured = self.is_present & (self.cens == 0)
        n_profiles = max(doses.profile.max(), samples.profile.max()) + 1
        last_sample = ragged.group_max(samples.time, samples.profile, n_profiles)
        doses = doses[doses.time <= last_sample[doses.profile]]
        self.doses = replace(doses, subject=self.subjects.searchsorted(doses.subject))

    @cached_property
    def span(self) -> float:
        """The longest time from a subject's first dose to a sample."""
        first = ragged.group_min(self.doses.time, self.doses.subject, self.shape[0])
        return float(np.nanmax(self.samples.time - first[self.owner]))

    @cached_property
    def range_of_floors(self) -> tuple[float, float]:
        """Below it, the residual error is in effect lognormal, and above it additive."""
        sizes = np.abs(self.samples.value)
        low, high = np.quantile(sizes[sizes > 0], [0.01, 0.99])
        return max(low / 10, high * 1e-7), 3 * high

    def padded(self, values: np.ndarray) -> np.ndarray:
        table = np.zeros(self.shape, values.dtype)
        table.ravel()[self.slot] = values
        return table


class Predictor:
    """One structure's predictions for these profiles."""

    def __init__(self, structure: Structure, profiles: Profiles) -> None:
        self.structure, self.profiles = structure, profiles
        doses, samples = profiles.doses[is_by(profiles.doses, structure.routes)], profiles.samples
        self.sampling = sampling_of(doses, samples.profile, samples.time, samples.follows)
        self.inputs = structure.inputs(doses)
        self.inflows = [self._inflow(given) for given in self.inputs]
        self.lag = np.zeros(profiles.shape[0])  # that the last of them was worked out for

    def _inflow(self, doses: Dosing, lag: np.ndarray | float = 0.0) -> Inflow:
        return inflow_of(changes_of(doses, lag), self.sampling)

    def __call__(self, logs: np.ndarray) -> np.ndarray:
        """Per subject, the predictions and then their derivative in each log parameter.

        A prediction is the sum of weight * amount(rate) over the modes. Weights and rates are
        differentiated once per subject, and amounts once per mode, whatever the parameters.
        """
        structure, profiles, (n, p) = self.structure, self.profiles, logs.shape
        nudged = logs + STEP * np.eye(p + 1, p, -1)[:, None]
        parameters = structure.parameters(nudged.reshape(-1, p))
        inflows, lag = self.inflows, parameters.get("tlag", np.zeros(n))[:n]
        if (lag != self.lag).any():
            self.lag, inflows[-1] = lag, self._inflow(self.inputs[-1], lag[self.inputs[-1].subject])
        result = np.zeros((n, p + 1, profiles.shape[1]))
        for inflow, modes in zip(inflows, structure.modes(parameters), strict=True):
            rates, weights = (x.reshape(-1, p + 1, n) for x in modes)
            m, rate, weight = len(rates), rates[:, :1], weights[:, :1]
            both = np.concatenate([rate[:, 0], rate[:, 0] * (1 + STEP)])
            held = np.zeros((2 * m, result[:, 0].size))
            held[:, profiles.slot] = linear.amounts(both.take(profiles.owner, axis=1), inflow)
            held[m:] -= held[:m]
            factors = np.concatenate([weights - weight, weight * (rates / rate - 1) / STEP]) / STEP
            factors[:m, :1] = weight
            if structure.lag and inflow is inflows[-1]:
                factors[:m, -1:] = weight * rate * lag
            by_subject = held.reshape(2 * m, n, -1).transpose(1, 0, 2)
            result += np.ascontiguousarray(factors.T) @ by_subject
        return result
