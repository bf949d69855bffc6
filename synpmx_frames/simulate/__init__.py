"""Public models and trial designs."""

from synpmx_frames.simulate.covariates import Covariate, Effect
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.simulate.example_study import example
from synpmx_frames.simulate.model import OdeSystem, Residual, StructuralModel
from synpmx_frames.simulate.trial import prior

__all__ = [
    "Covariate",
    "Effect",
    "OdeSystem",
    "Residual",
    "StructuralModel",
    "TrialDesign",
    "example",
    "prior",
]
