"""What an engine would silently get wrong on this table. The answers are confidential."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from synpmx_frames.errors import listing
from synpmx_frames.privacy import calibrated, corrections, empirical
from synpmx_frames.privacy.declarations import Priors
from synpmx_frames.privacy.people import EVENT_ROLES, People
from synpmx_frames.privacy.reading import Confidential
from synpmx_frames.simulate.covariates import Covariate
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.simulate.model import StructuralModel
from synpmx_frames.simulate.trial import checked_inputs
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame

WORTHLESS_FOLD = 2  # the error that a prior of 0.25 to 4 has with no data at all


@dataclass
class DataCheck:
    usable: dict[str, int] = field(default_factory=dict)  # people, by endpoint and covariate
    problems: list[str] = field(default_factory=list)
    is_out_of_reach: bool = False


def for_model(
    source: Confidential,
    model: StructuralModel,
    design: TrialDesign,
    priors: Priors,
    covariates: Mapping[str, Covariate],
    endpoints: Any,
) -> DataCheck:
    model, design, covariates = checked_inputs(model, design, covariates)
    priors = calibrated.checked_priors(priors, model)
    people, _ = calibrated.read_for_model(source, model, design, priors, covariates, endpoints)
    found = DataCheck()
    for name in priors.endpoints:
        compared = corrections.compare(model, design, people, name, is_confidential=False)
        found.usable[name] = len(np.unique(compared.samples.person))
        if not found.usable[name]:
            continue
        ratio, beyond = corrections.misfit(compared, priors)
        found.is_out_of_reach |= bool(beyond > WORTHLESS_FOLD)
        if beyond > 1:
            remedy = calibrated.UNITS_REMEDY if name == "cp" else "Check the units."
            found.problems.append(
                f"The observed {name} is about {ratio:,.4g} times the model's, which no correction "
                f"within the priors can reach. {remedy}"
            )
    found.usable |= _with_covariates(people)
    return found


def for_curves(
    source: Confidential, design: TrialDesign, endpoints: Any, covariates: Mapping[str, Covariate]
) -> DataCheck:
    curves, _ = empirical.checked_curves(design, endpoints, covariates)
    people, _ = empirical.read_for_curves(source, curves, covariates)
    found, samples = DataCheck(), people.samples
    for code, curve in enumerate(curves):
        values = empirical.knot_values(people, code, curve, curve.visits)
        found.usable[curve.name] = int((~np.isnan(values)).any(axis=1).sum())
        low, high = curve.endpoint.range
        # Zeros before the first dose and on placebo lie under any logarithmic range.
        dv = samples.dv[(samples.endpoint == code) & (samples.cens == 0) & (samples.dv != 0)]
        if ((dv < low) | (dv > high)).sum() > len(dv) / 2:
            found.is_out_of_reach = True
            found.problems.append(
                f"Most values of {curve.name} are outside its range of {low:g} to {high:g}, and "
                "would be clipped. Check the units."
            )
    found.usable |= _with_covariates(people)
    return found


def _with_covariates(people: People) -> dict[str, int]:
    return {name: values.count() for name, values in people.baseline.items()}


def shortfalls(
    source: Confidential, usable: Mapping[str, int], n: int, covariates: Mapping[str, Covariate]
) -> Iterator[str]:
    for name, count in usable.items():
        if count >= n / 2:
            continue
        yield f"Only {count:,} of {n:,} people have a usable {name}; the figures assume all do."
        if columns := [name] if name in covariates else source.roles.dvid:
            labels = source.labels(columns).drop_nulls().unique().sort()
            yield f"{'/'.join(columns)} holds {listing(map(repr, labels)) or 'nothing'}."
        if name not in covariates:
            yield "Check endpoints=, the roles, and that people have doses and enough samples."


def lost_roles(frame: Frame, source: Confidential) -> Iterator[str]:
    """Roles that the frame has, but that the engines will not take without a declaration."""
    found, columns = frames.metadata_of(frame).found, frames.column_names(source.frame)
    for role in (*EVENT_ROLES, "addl", "ii"):
        if found.get(role) in columns and not getattr(source.roles, role):
            yield (
                f"The engines will ignore column {found[role]!r} unless you declare it: "
                f"df.pmx.with_roles({role}={found[role]!r})."
            )
