"""A candidate's compartments and routes, and the concentrations that it predicts."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from synpmx_frames.simulate import linear
from synpmx_frames.simulate.course import Dosing, Sampling, changes_of, inflow_of, sampling_of
from synpmx_frames.simulate.model import PERIPHERALS, Parameters

BLOCK_ROWS = 50_000  # predicted at once, which keeps the working arrays in the processor's cache


@dataclass(frozen=True)
class Structure:
    compartments: int
    direct: tuple[int, ...]  # the routes that enter the central compartment
    oral: tuple[int, ...]  # the routes that pass through a depot
    lag: bool = False

    def __post_init__(self) -> None:
        for name in ("direct", "oral"):  # JSON gives lists
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def routes(self) -> tuple[int, ...]:
        return (*self.direct, *self.oral)

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters. Without a direct route, clearances and volumes are apparent ones."""
        names = [
            "cl",
            "v",
            *(name for pair in PERIPHERALS[: self.compartments - 1] for name in pair),
        ]
        if self.oral:
            names += ["ka"] + ["f"] * bool(self.direct) + ["tlag"] * self.lag
        return tuple(names)

    @property
    def absorption(self) -> str:
        return "iv" if not self.oral else "mixed" if self.direct else "oral"

    @property
    def label(self) -> str:
        return f"{self.compartments}cmt_{self.absorption}" + "_lag" * self.lag

    def parameters(self, logs: np.ndarray) -> Parameters:
        return dict(zip(self.names, np.exp(logs.T), strict=True))

    def modes(self, parameters: Parameters) -> list[tuple[np.ndarray, np.ndarray]]:
        """The rates and weights of the direct doses, if there are any, then of the oral ones."""
        modes = [linear.disposition(parameters, self.compartments)]
        if self.oral:
            rates, weights = linear.absorbed(*modes[0], parameters["ka"])
            modes.append((rates, weights * parameters.get("f", 1)))
        return modes[not self.direct :]

    def inputs(self, doses: Dosing) -> list[Dosing]:
        """To go with `modes`: the same rows for each, with no amount on the other routes."""
        return [
            replace(doses, amount=doses.amount * is_by(doses, routes))
            for routes in (self.direct, self.oral)
            if routes
        ]


def is_by(doses: Dosing, routes: tuple[int, ...]) -> np.ndarray:
    return (doses.route == np.array(routes)[:, None]).any(axis=0)


def predict(
    structure: Structure,
    log_parameters: np.ndarray,
    doses: Dosing,
    sample_profile: np.ndarray,
    sample_time: np.ndarray,
    follows: np.ndarray | None = None,
    by: Literal["subject", "profile"] = "subject",
) -> np.ndarray:
    """The concentration at each sample, from the doses on the structure's routes.

    `log_parameters` has a column for each of `structure.names`, and a row for each subject or
    profile. A sample that is tied with a dose row is taken before it, unless it `follows` it.
    """
    result = np.zeros(len(sample_time))
    rows = np.flatnonzero(is_by(doses, structure.routes))
    if not len(rows) or not len(result):
        return result
    n_profiles = max(doses.profile.max(), sample_profile.max()) + 1
    size = max(n_profiles * BLOCK_ROWS // (len(rows) + len(result)), 1)
    edges = np.arange(size, n_profiles, size)
    blocks = zip(_split(doses.profile[rows], edges), _split(sample_profile, edges), strict=True)
    for given, taken in blocks:
        if len(given) and len(taken):
            own = doses[rows[given]]
            own = own if by == "subject" else replace(own, subject=own.profile)
            at = (sample_profile[taken], sample_time[taken])
            sampling = sampling_of(own, *at, None if follows is None else follows[taken])
            with np.errstate(all="ignore"):
                values = _concentrations(structure, log_parameters, own, sampling)
            result[taken[sampling.order]] = np.fmax(values, 0)
    return result


def _split(profile: np.ndarray, edges: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(profile, kind="stable")
    return np.split(order, profile[order].searchsorted(edges))


def _concentrations(
    structure: Structure, logs: np.ndarray, doses: Dosing, sampling: Sampling
) -> np.ndarray:
    subjects, dose_owner = np.unique(doses.subject, return_inverse=True)
    # A sample in a profile with no dose is 0, whoever's parameters it is given.
    owner = dose_owner[doses.profile.searchsorted(sampling.key.real).clip(max=len(dose_owner) - 1)]
    parameters, inputs = structure.parameters(logs[subjects]), structure.inputs(doses)
    total = np.zeros(len(owner))
    for given, (rates, weights) in zip(inputs, structure.modes(parameters), strict=True):
        lag = parameters["tlag"][dose_owner] if structure.lag and given is inputs[-1] else 0.0
        held = linear.amounts(
            rates.take(owner, axis=1), inflow_of(changes_of(given, lag), sampling)
        )
        total += (weights.take(owner, axis=1) * held).sum(axis=0)
    return total
