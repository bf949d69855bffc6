"""Models without a closed form, solved by LSODA and restarted at every dose and infusion end.

Profiles are stacked into one banded system. Each one's next stretch of time is mapped onto [0, 1],
so they advance together although their doses and samples differ.
"""

import warnings
from collections.abc import Callable, Sized
from contextlib import nullcontext, suppress
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
lazy from scipy.integrate import odeint

from synpmx_frames.errors import OptionError
from synpmx_frames.progress import progress
from synpmx_frames.simulate.course import Course, in_step
from synpmx_frames.simulate.model import OdeSystem, Parameters, StructuralModel
from synpmx_frames.table import ragged

TOLERANCE = 1e-10
TOLERANCE_APART = 1e-5  # ample for an estimate that is about to be noised, and much quicker
MAX_STEPS = 20_000
BATCH = 500
SOLVED = "Integration successful."


def solve(
    model: StructuralModel, parameters: Parameters, course: Course, apart: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """At each sample, the concentration and the last state, which is any indirect response.

    Profiles that are solved together share their steps, and are all NaN from where the solver
    fails. For confidential data, `apart` is how many consecutive profiles are one person's: each
    such run is solved alone, and nothing about it is shown or raised.
    """
    system = model.ode or _built_in(model)
    batch = (apart or BATCH) if system.vectorised else 1
    tolerance = TOLERANCE_APART if apart else TOLERANCE
    n_samples, changes = len(course.sample_time), course.changes
    profile = np.r_[course.sample_profile, changes.profile]
    time = np.r_[course.sample_time, changes.time]
    order = np.argsort(ragged.ordering(profile, time), kind="stable")  # a tied sample comes first
    bolus, rate_change = (
        np.r_[np.zeros(n_samples), x] for x in (changes.bolus, changes.rate_change)
    )
    outputs = np.full((2, len(order)), np.nan)
    edges = np.r_[np.flatnonzero(np.diff(profile[order] // batch, prepend=-1)), len(order)]
    batches = pairwise(edges) if apart else progress(pairwise(edges), "Solving", len(edges) - 1)
    for start, stop in batches:
        rows = order[start:stop]
        own = {name: values[profile[rows]] for name, values in parameters.items()}
        events = (profile[rows], time[rows], bolus[rows], rate_change[rows])
        with (
            suppress(Exception) if apart else nullcontext(),
            warnings.catch_warnings(action="ignore"),
        ):
            state = _integrate(model, system, tolerance, own, *events)
            outputs[:, rows] = _concentration(model, system, state, own), state[-1]
    return outputs[0, :n_samples], outputs[1, :n_samples]


def occupancy(concentration: np.ndarray, parameters: Parameters, potency: str) -> np.ndarray:
    """The fraction of the largest effect that a concentration has."""
    scaled = (np.maximum(concentration, 0) / parameters[potency]) ** parameters.get("hill", 1)
    return scaled / (1 + scaled)


def _integrate(
    model: StructuralModel,
    system: OdeSystem,
    tolerance: float,
    parameters: Parameters,
    profile: np.ndarray,
    time: np.ndarray,
    bolus: np.ndarray,
    rate_change: np.ndarray,
) -> np.ndarray:
    """The states just after each event: a row per state. `parameters` has an entry per event."""
    size = system.n_states + model.is_indirect
    state, rate = np.full((size, len(time)), np.nan), rate_change.copy()

    def slope(at: float, flat: np.ndarray, *step: Any) -> np.ndarray:
        start, span, inflow, own = step
        y = flat.reshape(-1, size).T
        change = np.empty_like(y)
        _fill(change, system, system.rhs, own, start + at * span, y[: system.n_states])
        change[system.dose_compartment] += inflow
        if model.is_indirect:
            cp = _concentration(model, system, y, own)
            change[-1] = _turnover(model.pd or "", cp, y[-1], own)
        return (change * span).T.ravel()

    for rank, now in enumerate(in_step(profile)):
        own = {name: values[now] for name, values in parameters.items()}
        if rank == 0:
            y = np.zeros((size, len(now)))
            if system.initial:
                _fill(y, system, system.initial, own)
            if model.is_indirect:
                y[-1] = own["kin"] / own["kout"]
        else:
            y, start, span = state[:, now - 1], time[now - 1], time[now] - time[now - 1]
            if span.any():
                # Amounts are in the user's units, so the floor on error follows their size.
                scale = np.abs(y).max(axis=0) + np.abs(rate[now - 1]) * span
                floor = np.repeat(np.where(scale > 0, scale, 1), size) * tolerance / 1000
                path, report = odeint(
                    slope,
                    y.T.ravel(),
                    [0, 1],
                    args=(start, span, rate[now - 1], own),
                    ml=size - 1,
                    mu=size - 1,
                    rtol=tolerance,
                    atol=floor,
                    mxstep=MAX_STEPS,
                    tfirst=True,
                    full_output=True,
                )
                # After a failure, the report's numbers may be left over from another profile.
                if report["message"] != SOLVED or not np.isfinite(path).all():
                    break
                y = path[1].reshape(-1, size).T
            rate[now] += rate[now - 1]
        y[system.dose_compartment] += bolus[now]
        state[:, now] = y
    return state


def _fill(
    states: np.ndarray,
    system: OdeSystem,
    function: Callable[..., Any] | None,
    parameters: Parameters,
    *arguments: np.ndarray,
) -> None:
    """Write a function's value for each state into `states`; plain numbers for a plain function."""
    assert function
    if system.vectorised:
        values = function(*arguments, parameters)
    else:
        scalars = {name: values.item() for name, values in parameters.items()}
        values = function(*(a.T[0] for a in arguments), scalars)
    if not isinstance(values, Sized) or len(values) != system.n_states:
        raise OptionError(
            f"The OdeSystem has n_states={system.n_states}, so its functions must each return a "
            "list of that length, with an entry per state."
        )
    for index, value in enumerate(values):  # type: ignore[arg-type, var-annotated]
        states[index] = value


def _concentration(
    model: StructuralModel, system: OdeSystem, y: np.ndarray, parameters: Parameters
) -> np.ndarray:
    scale = model.concentration_scale if model.ode else 1  # a built-in model's volumes hold it
    volume = parameters[system.volume] if system.volume else 1
    return scale * y[system.output_compartment] / volume


def _built_in(model: StructuralModel) -> OdeSystem:
    """The states are the central compartment, the peripheral ones, then any depot."""
    last = len(model.peripherals) + (model.route == "oral")
    dosed = last if model.route == "oral" else 0
    return OdeSystem(
        partial(_disposition, model), last + 1, dose_compartment=dosed, vectorised=True
    )


def _disposition(model: StructuralModel, _: Any, y: np.ndarray, p: Parameters) -> list[np.ndarray]:
    central = y[0] / p["v"]
    clearance = p.get("cl", 0) + (p["vmax"] / (p["km"] + np.abs(central)) if "vmax" in p else 0)
    flows = [p[q] * (central - y[i] / p[v]) for i, (q, v) in enumerate(model.peripherals, 1)]
    if model.route == "oral":
        flows.append(-p["ka"] * y[-1])
    return [-clearance * central - sum(flows), *flows]


def _turnover(kind: str, cp: np.ndarray, response: np.ndarray, p: Parameters) -> np.ndarray:
    if kind.startswith("inhibit"):
        drug = 1 - np.minimum(p["imax"], 1) * occupancy(cp, p, "ic50")
    else:
        drug = 1 + p["emax"] * occupancy(cp, p, "ec50")
    if kind.endswith("input"):
        return p["kin"] * drug - p["kout"] * response
    return p["kin"] - p["kout"] * drug * response
