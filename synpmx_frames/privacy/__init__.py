"""The differentially private engines, with their preflight, gate and ledger."""

from synpmx_frames.privacy.declarations import Endpoint, Prior, Priors
from synpmx_frames.privacy.gate import disable_dp_engines, dp_backend_status, enable_dp_engines
from synpmx_frames.privacy.planning import preflight
from synpmx_frames.privacy.release import Release
from synpmx_frames.privacy.spending import ledger

__all__ = [
    "Endpoint",
    "Prior",
    "Priors",
    "Release",
    "disable_dp_engines",
    "dp_backend_status",
    "enable_dp_engines",
    "ledger",
    "preflight",
]
