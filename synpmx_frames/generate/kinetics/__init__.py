"""A population PK fit that needs no starting values and no units."""

from synpmx_frames.generate.kinetics.rows import (
    Concentrations,
    concentration_rows,
    dose_rows,
    routes,
)
from synpmx_frames.generate.kinetics.search import KineticFit, fit_endpoint, fit_kinetics
from synpmx_frames.generate.kinetics.structure import Structure, predict
from synpmx_frames.simulate.course import Dosing

__all__ = [
    "Concentrations",
    "Dosing",
    "KineticFit",
    "Structure",
    "concentration_rows",
    "dose_rows",
    "fit_endpoint",
    "fit_kinetics",
    "predict",
    "routes",
]
