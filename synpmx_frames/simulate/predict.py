"""A model's predictions, before residual error."""

import numpy as np

from synpmx_frames.simulate import linear, ode
from synpmx_frames.simulate.course import Course
from synpmx_frames.simulate.model import Parameters, StructuralModel


def predict(
    model: StructuralModel,
    parameters: Parameters,
    course: Course,
    is_pd: np.ndarray | None = None,
    apart: int | None = None,
) -> np.ndarray:
    """`cp` at each sample, or `pd` where `is_pd`. For `apart`, see `ode.solve`."""
    rows = np.flatnonzero([] if is_pd is None else is_pd)
    needs_turnover = model.is_indirect and len(rows) > 0
    if needs_turnover or not model.is_linear:
        values, response = ode.solve(model, parameters, course, apart)
    if model.is_linear:
        values = linear.concentration(model, parameters, course)
    if needs_turnover:
        values[rows] = response[rows]
    elif len(rows):
        own = {name: column[course.sample_profile[rows]] for name, column in parameters.items()}
        values[rows] = _direct_response(model.pd, own, course.sample_time[rows], values[rows])
    return values


def _direct_response(
    kind: str | None, p: Parameters, time: np.ndarray, cp: np.ndarray
) -> np.ndarray:
    if kind == "emax":
        return p["baseline"] + p["emax"] * ode.occupancy(cp, p, "ec50")
    if kind == "linear":
        return p["baseline"] + p["slope"] * time.clip(0)
    if kind == "exponential":
        return p["plateau"] + (p["baseline"] - p["plateau"]) * np.exp(-p["rate"] * time.clip(0))
    return p["baseline"]
