"""Whether each endpoint is continuous, binary, ordinal or a whole number."""

from dataclasses import dataclass

import numpy as np

from synpmx_frames.errors import RoleError, suggestion
from synpmx_frames.table.events import SINGLE_ENDPOINT, Events
from synpmx_frames.table.roles import Roles

MIN_VALUES = 10
MAX_ORDINAL_LEVELS = 12
WHOLE_TOLERANCE = 1e-8


@dataclass(frozen=True)
class EndpointType:
    kind: str  # continuous, binary, ordinal or integer
    levels: tuple[float, ...]  # of a binary or ordinal endpoint
    reason: str


def classify_endpoints(events: Events, roles: Roles) -> dict[str, EndpointType]:
    """The type of each endpoint that has an observation, judged on uncensored values."""
    declared = dict(roles.endpoint_types)
    if events.endpoints == (SINGLE_ENDPOINT,) and roles.dv in declared:
        declared[SINGLE_ENDPOINT] = declared.pop(roles.dv)
    types = {}
    for code, name in enumerate(events.endpoints):
        observed = events.is_observation & (events.endpoint == code)
        if observed.any():
            values = events.dv[observed & (events.cens == 0)]
            types[name] = (
                _declared(name, declared[name], values) if name in declared else _of(values)
            )
    return types


def require_known_endpoints(events: Events, roles: Roles, names: list[str]) -> None:
    for name in names:
        if name not in (*events.endpoints, roles.dv):
            raise RoleError(
                f"endpoint_types names {name!r}, which is not an endpoint of this table. "
                f"{suggestion(name, events.endpoints)}"
            )


def _is_whole(values: np.ndarray) -> bool:
    return bool((np.abs(values - np.rint(values)) <= WHOLE_TOLERANCE).all())


def _of(values: np.ndarray) -> EndpointType:
    if len(values) < MIN_VALUES:
        return EndpointType("continuous", (), f"fewer than {MIN_VALUES} values")
    if not _is_whole(values):
        return EndpointType("continuous", (), "fractional values")
    levels = tuple(np.unique(np.rint(values)).tolist())
    if len(levels) == 1:
        return EndpointType("continuous", (), "one distinct value")
    if levels == (0, 1):
        return EndpointType("binary", levels, "only 0 and 1")
    if len(levels) <= MAX_ORDINAL_LEVELS:
        return EndpointType("ordinal", levels, f"{len(levels)} whole values")
    return EndpointType("integer", (), f"over {MAX_ORDINAL_LEVELS} whole values")


def _declared(name: str, kind: str, values: np.ndarray) -> EndpointType:
    kind = "integer" if kind == "count" else kind
    levels = tuple(np.unique(values).tolist()) if kind in ("binary", "ordinal") else ()
    if (kind == "binary" and len(levels) > 2) or (kind == "integer" and not _is_whole(values)):
        problem = f"{len(levels)} distinct values" if kind == "binary" else "fractional values"
        raise RoleError(
            f"Endpoint {name!r} is declared {kind}, but has {problem}. Correct endpoint_types."
        )
    return EndpointType(kind, levels, "declared")
