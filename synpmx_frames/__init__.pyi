# The public names. `__init__.py` reads this file, and imports each name on first use.
from .accessor import pmx
from .errors import (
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
from .evaluate import metrics
from .evaluate.calibration import calibrate_closeness
from .evaluate.sweep import sweep
from .generate.flat import TableSynthesizer, synthesize_table
from .generate.linked import synthesize_study
from .generate.summary import TrialSummary
from .io.reader import read
from .privacy.declarations import Endpoint, Prior, Priors
from .privacy.gate import disable_dp_engines, dp_backend_status, enable_dp_engines
from .privacy.planning import preflight
from .privacy.release import Release
from .privacy.spending import ledger
from .simulate.covariates import Covariate, Effect
from .simulate.design import TrialDesign
from .simulate.example_study import example
from .simulate.model import OdeSystem, Residual, StructuralModel
from .simulate.trial import prior
from .table.provenance import concat
from .table.roles import Roles
from .version import __version__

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
