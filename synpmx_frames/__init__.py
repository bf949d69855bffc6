"""Synthetic pharmacometric data. Importing this package registers `.pmx` on pandas and Polars."""

from typing import Any

import pandas as pd
import polars as pl

lazy from synpmx_frames.accessor import Accessor, pmx
lazy from synpmx_frames.errors import (
    FileError,
    GenerationError,
    LimitError,
    OptionError,
    PmxError,
    PmxWarning,
    PrivacyError,
    RoleError,
    ValidationError,
)
lazy from synpmx_frames.evaluate import metrics
lazy from synpmx_frames.evaluate.calibration import calibrate_closeness
lazy from synpmx_frames.evaluate.sweep import sweep
lazy from synpmx_frames.generate.flat import TableSynthesizer, synthesize_table
lazy from synpmx_frames.generate.linked import synthesize_study
lazy from synpmx_frames.generate.summary import TrialSummary
lazy from synpmx_frames.io.reader import read
lazy from synpmx_frames.privacy.declarations import Endpoint, Prior, Priors
lazy from synpmx_frames.privacy.gate import disable_dp_engines, dp_backend_status, enable_dp_engines
lazy from synpmx_frames.privacy.planning import preflight
lazy from synpmx_frames.privacy.release import Release
lazy from synpmx_frames.privacy.spending import ledger
lazy from synpmx_frames.simulate.covariates import Covariate, Effect
lazy from synpmx_frames.simulate.design import TrialDesign
lazy from synpmx_frames.simulate.example_study import example
lazy from synpmx_frames.simulate.model import OdeSystem, Residual, StructuralModel
lazy from synpmx_frames.simulate.trial import prior
lazy from synpmx_frames.table.provenance import concat
lazy from synpmx_frames.table.roles import Roles
lazy from synpmx_frames.version import __version__

__all__ = [
    "Covariate",
    "Effect",
    "Endpoint",
    "FileError",
    "GenerationError",
    "LimitError",
    "OdeSystem",
    "OptionError",
    "PmxError",
    "PmxWarning",
    "Prior",
    "Priors",
    "PrivacyError",
    "Release",
    "Residual",
    "RoleError",
    "Roles",
    "StructuralModel",
    "TableSynthesizer",
    "TrialDesign",
    "TrialSummary",
    "ValidationError",
    "__version__",
    "calibrate_closeness",
    "concat",
    "disable_dp_engines",
    "dp_backend_status",
    "enable_dp_engines",
    "example",
    "ledger",
    "metrics",
    "pmx",
    "preflight",
    "prior",
    "read",
    "sweep",
    "synthesize_study",
    "synthesize_table",
]


def __dir__() -> list[str]:
    return __all__


def _accessor(frame: Any) -> Any:
    """Validate, wrangle, synthesise and audit a pharmacometric event table."""
    return Accessor(frame)


pd.api.extensions.register_dataframe_accessor("pmx")(_accessor)
# Polars asks for a class, but only calls it. The class itself would load the whole package.
pl.api.register_dataframe_namespace("pmx")(_accessor)  # type: ignore[arg-type]
pl.api.register_lazyframe_namespace("pmx")(_accessor)  # type: ignore[arg-type]
