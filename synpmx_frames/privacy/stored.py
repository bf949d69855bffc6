"""The stored form of a release, checked whole when it is opened: a person may have edited it."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from synpmx_frames.errors import FileError, PmxError, listing
from synpmx_frames.privacy.calibrated import checked_priors
from synpmx_frames.privacy.curves import visit_bins
from synpmx_frames.privacy.declarations import Priors
from synpmx_frames.privacy.generation import ReleasedPopulation, population_of
from synpmx_frames.simulate.inputs import LARGEST, instance
from synpmx_frames.simulate.protocol import require_consistent
from synpmx_frames.simulate.trial import require_compatible


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _adding_to_one(shares: list[float]) -> list[float]:
    _require(math.isclose(math.fsum(shares), 1), "the shares must add up to 1")
    return shares


Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
Size = Annotated[float, Field(ge=0, le=LARGEST)]
Positive = Annotated[float, Field(gt=0, le=LARGEST)]
Shares = Annotated[list[Size], AfterValidator(_adding_to_one)]
Text = Annotated[str, Field(min_length=1)]
Fields = dict[str, Any]  # of a public input, which its own class checks


class _ReleasePart(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class _Query(_ReleasePart):
    query: str
    mechanism: str
    sensitivity: Literal[1]
    epsilon: Positive


class _PublicInputs(_ReleasePart):
    design: Fields
    covariates: dict[str, Fields]
    model: Fields | None = None
    priors: dict[str, Fields | None] | None = None
    endpoints: dict[str, Fields] | None = None


class _ReleasedCovariate(_ReleasePart):
    centre: Number | None = None
    probabilities: Shares | None = None


class _ReleasedCurve(_ReleasePart):
    knots: Annotated[list[Number], Field(min_length=1)]
    typical: list[list[Number]]
    between_sd: Size
    residual_sd: Size


class _ReleasedValues(_ReleasePart):
    noisy_count: Annotated[int, Field(ge=-(10**12), le=10**12)]
    working_size: Annotated[int, Field(ge=1, le=10**12)]
    covariates: dict[str, _ReleasedCovariate]
    corrections: dict[str, Positive] | None = None
    arms: Shares | None = None
    last_visit: Shares | None = None
    curves: dict[str, _ReleasedCurve] | None = None


class _StoredRelease(_ReleasePart):
    format: Literal[1]
    id: Text
    time: Text
    engine: Literal["calibrated", "empirical"]
    version: str
    formal_dp: bool
    backend: Literal["opendp", "public"]
    backend_version: str | None
    epsilon: Positive
    spent: Size
    queries: list[_Query]
    inputs: _PublicInputs
    values: _ReleasedValues
    assumptions: list[str]

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        asked = math.fsum(query.epsilon for query in self.queries)
        _require(math.isclose(asked, self.spent), "spent must be the sum of the queries' epsilons")
        _require(self.spent <= self.epsilon, "spent must not exceed epsilon")
        _require(
            self.formal_dp == (self.backend == "opendp") == bool(self.queries),
            "formal_dp goes with the opendp backend and its queries",
        )
        needed = {"design", "covariates", "noisy_count", "working_size"}
        if self.engine == "calibrated":
            needed |= {"model", "priors", "corrections"}
        else:
            needed |= {"endpoints", "arms", "last_visit", "curves"}
        parts = (self.inputs, self.values)
        given = {name: getattr(part, name) for part in parts for name in part.model_fields_set}
        _require(
            set(given) == needed and None not in given.values(),
            f"the inputs and values of this engine are {listing(sorted(needed), 10)}",
        )
        _require(
            set(self.values.covariates) == set(self.inputs.covariates),
            "values.covariates must name the covariates of the inputs",
        )
        return self


def require_valid(stored: dict[str, Any]) -> None:
    """Raise `FileError` unless the release can be reported on and generated from."""
    try:
        release = _StoredRelease.model_validate(stored)
        _require_fitting(release, population_of(stored["inputs"], stored["values"]))
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc'])) or 'the whole'}: {fault['msg']}"
            for fault in error.errors()
        )
        raise FileError(_damaged(listing(faults, 3))) from error
    except (PmxError, ValueError, TypeError, OverflowError) as error:  # from a public input's class
        raise FileError(_damaged(str(error))) from error


def _damaged(reason: str) -> str:
    return f"This release is damaged ({reason.rstrip('.')}). Open the file as it was first saved."


def _require_fitting(release: _StoredRelease, population: ReleasedPopulation) -> None:
    """The released values have the shapes and ranges that the public inputs imply."""
    values, design = release.values, population.design
    _require(
        values.working_size <= max(values.noisy_count, design.planned_size or 1),
        "working_size exceeds both the noisy count and the planned size",
    )
    if population.model:
        require_compatible(population.model, design, population.covariates)
        declared = instance("priors", release.inputs.priors, Priors)
        priors = checked_priors(declared, population.model).given
        corrections = values.corrections or {}
        _require(set(corrections) == set(priors), "each prior needs its correction")
        for name, prior in priors.items():
            _require(
                _is_within([corrections[name]], *prior.range),
                f"the {name} correction is outside its prior",
            )
        return
    require_consistent(design, population.endpoints, population.covariates)
    curves = values.curves or {}
    _require(len(values.arms or ()) == len(design.regimens), "arms needs a share for each cohort")
    _require(
        len(values.last_visit or ()) == len(visit_bins(population.curves)),
        "last_visit does not fit the design's visits",
    )
    _require(set(curves) == set(population.endpoints), "each endpoint needs its curve")
    for curve in population.curves:
        released = curves[curve.name]
        _require(
            released.knots == sorted(set(released.knots) & set(curve.visits.tolist())),
            f"the knots of {curve.name!r} must be visits of the design, in order",
        )
        _require(
            [len(arm) for arm in released.typical] == [len(released.knots)] * curve.n_groups
            and all(_is_within(arm, *curve.endpoint.range) for arm in released.typical),
            f"{curve.name!r} needs a typical value within its range at each knot",
        )
        _require(
            _is_within(
                [released.between_sd, released.residual_sd], 0, math.exp(curve.sd_search(1).high)
            ),
            f"the spread of {curve.name!r} is more than the engine can release",
        )


def _is_within(values: list[float], low: float, high: float) -> bool:
    """Values that were searched for as logarithms can miss an end by rounding."""
    return all(low <= x <= high or math.isclose(x, low) or math.isclose(x, high) for x in values)
