"""The switch in front of the private engines, and the state of their noise source."""

import importlib.metadata
import threading
from dataclasses import dataclass

from synpmx_frames.errors import PrivacyError, warn
from synpmx_frames.options import require_choice
from synpmx_frames.privacy.mechanisms import LAPLACE, NOISY_MAX, build_measurement
from synpmx_frames.table.results import Result

NOT_AUDITED = (
    "The private engines have not been independently audited, and their guarantee is void if any "
    "range, parameter or design value was taken from the confidential data."
)
_enabled = threading.Event()


@dataclass(frozen=True, repr=False)
class BackendStatus(Result):
    """`production` is true when the noise would come from OpenDP's secure samplers."""

    backend: str
    available: bool
    version: str | None
    production: bool

    def title(self) -> str:
        return "Differential privacy backend"


def enable_dp_engines() -> None:
    """Allow `calibrated()` and `empirical()` in this process, with a warning of their limits.

    Examples
    --------
    >>> spx.enable_dp_engines()
    """
    warn(NOT_AUDITED)
    _enabled.set()


def disable_dp_engines() -> None:
    """Make `calibrated()` and `empirical()` refuse again.

    Examples
    --------
    >>> spx.disable_dp_engines()
    """
    _enabled.clear()


def dp_backend_status() -> BackendStatus:
    """Whether OpenDP, the only source of privacy noise, can be used. It never raises.

    Returns
    -------
    BackendStatus
        `backend`, `available`, `version`, and `production`, which is true if the noise would come
        from OpenDP's secure samplers.

    Examples
    --------
    >>> spx.dp_backend_status().available
    True
    """
    try:
        for mechanism in (LAPLACE, NOISY_MAX):  # OpenDP can import without its native library
            build_measurement(mechanism, 1.0)([0])
        return BackendStatus("opendp", True, importlib.metadata.version("opendp"), True)
    except Exception:  # a broken native library fails in many ways
        return BackendStatus("opendp", False, None, False)


def require_backend(backend: str, public_source: bool) -> BackendStatus:
    """The backend that a release will use, or a refusal."""
    require_choice("backend", backend, ("opendp", "public"))
    if backend == "public":
        if public_source is not True:
            raise PrivacyError(
                "backend='public' adds no noise and protects nobody. If the table is already "
                "public, say so with public_source=True."
            )
        return BackendStatus("public", True, None, False)
    if not _enabled.is_set():
        raise PrivacyError(f"{NOT_AUDITED} To use them, first call spx.enable_dp_engines().")
    if not (status := dp_backend_status()).available:
        raise PrivacyError(
            "OpenDP cannot be loaded, and no other noise is used in its place. "
            "Install it with: pip install 'opendp>=0.16'."
        )
    return status
