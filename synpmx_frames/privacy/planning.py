"""Preflight: what a release would be worth, before any epsilon is spent."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import OptionError, warn
from synpmx_frames.options import require_choice, require_whole
from synpmx_frames.privacy import calibrated, corrections, data_check, empirical, expected_error
from synpmx_frames.privacy.curves import MOST_KNOTS
from synpmx_frames.privacy.declarations import Endpoint, Prior, Priors
from synpmx_frames.privacy.engine import checked_epsilon
from synpmx_frames.privacy.reading import open_confidential
from synpmx_frames.progress import shows_progress
from synpmx_frames.simulate import inputs
from synpmx_frames.simulate.covariates import Covariate
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.simulate.model import StructuralModel
from synpmx_frames.simulate.trial import checked_inputs
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived
from synpmx_frames.table.results import Result

ASSUMED = "assumed by preflight"
MARGINAL_ERROR = 0.5  # of the log error that the prior has with no data


@dataclass(frozen=True, repr=False)
class Preflight(Result):
    """`d` quantities share the budget, and `f` = d / (epsilon n) is the noise relative to a range.

    For the empirical engine the verdict rests on `g`, the smallest epsilon per knot times people.
    `usable` counts the people of the frame who would contribute to each quantity.
    """

    engine: str
    epsilon: float
    n_subjects: int
    d: int
    f: float
    verdict: str
    table: Frame
    notes: tuple[str, ...]
    g: float | None = None
    usable: Mapping[str, int] | None = None
    restricted: bool = False

    def title(self) -> str:
        return "Preflight, from exact counts" if self.restricted else "Preflight"

    def shown(self) -> dict[str, Any]:
        return super().shown() | {"notes": "\n".join(self.notes)}


@shows_progress
def preflight(
    epsilon: float,
    n_subjects: int,
    priors: Priors | None = None,
    *,
    covariates: Mapping[str, Covariate] | None = None,
    model: StructuralModel | None = None,
    design: TrialDesign | None = None,
    endpoints: Any = None,
    engine: str = "calibrated",
    library: str = "pandas",
) -> Preflight:
    """How good a private release of `n_subjects` people would be. It reads no data.

    Parameters
    ----------
    epsilon : float
        The privacy budget to try. None of it is spent.
    n_subjects : int
        The planned size of the study.
    priors : Priors, optional
        For the calibrated engine. By default, one on `pk` from 0.25 to 4.
    covariates : dict of Covariate, optional
        Those to be released. Each takes a share of epsilon.
    model : StructuralModel, optional
        With `design`, the calibrated engine's error is found by simulating that trial.
    design : TrialDesign, optional
        The public protocol.
    endpoints : dict, optional
        As the engine takes it.
    engine : {"calibrated", "empirical"}, default "calibrated"
        The engine to plan for.
    library : {"pandas", "polars"}, default "pandas"
        The kind of frame to return.

    Returns
    -------
    Preflight
        The `verdict`, a `table` of the errors to expect, and `notes` that give the reasons.

    Examples
    --------
    >>> spx.preflight(epsilon=0.5, n_subjects=20).verdict
    'worthwhile'
    """
    epsilon = checked_epsilon(epsilon)
    require_whole("n_subjects", n_subjects)
    require_choice("engine", engine, ("calibrated", "empirical"))
    frames.require_library(library)
    covariates = inputs.named("covariates", covariates, Covariate)
    if engine == "calibrated":
        if endpoints is not None and model is None:
            raise OptionError("endpoints= goes with engine='empirical', or else with model=.")
        plan = _plan_calibrated(epsilon, int(n_subjects), priors, covariates, model, design)
    elif priors or model:
        raise OptionError("The empirical engine takes design= and endpoints=, not priors or model.")
    else:
        plan = _plan_empirical(epsilon, int(n_subjects), covariates, design, endpoints)
    return replace(plan, table=frames.to_library(plan.table, library))


def preflight_frame(
    frame: Frame,
    epsilon: float,
    priors: Priors | None = None,
    *,
    covariates: Mapping[str, Covariate] | None = None,
    model: StructuralModel | None = None,
    design: TrialDesign | None = None,
    endpoints: Any = None,
    engine: str = "calibrated",
) -> Preflight:
    """How good a private release of this frame would be. It spends no epsilon.

    It reads the data exactly, so the result is confidential: choose epsilon from the planned size,
    with `spx.preflight()`. Given the engine's inputs, it also finds what the engine itself must
    never reveal: people whom it could not use, and values in other units than the model's.

    Parameters
    ----------
    epsilon : float
        The privacy budget to try. None of it is spent.
    priors : Priors, optional
        For the calibrated engine. By default, one on `pk` from 0.25 to 4.
    covariates : dict of Covariate, optional
        Those to be released. Each takes a share of epsilon.
    model : StructuralModel, optional
        With `design`, the calibrated engine's error is found by simulating that trial.
    design : TrialDesign, optional
        The public protocol.
    endpoints : dict, optional
        As the engine takes it.
    engine : {"calibrated", "empirical"}, default "calibrated"
        The engine to plan for.

    Returns
    -------
    Preflight
        The `verdict`, a `table` of the errors to expect, the `usable` people for each quantity,
        and `notes` that give the reasons.

    Examples
    --------
    >>> model = spx.StructuralModel("1cmt_oral", {"cl": 5, "v": 70, "ka": 1}, source="label")
    >>> design = spx.TrialDesign(dose_levels=[50, 200], sampling=[1, 4, 12], source="protocol")
    >>> spx.example().pmx.preflight(0.5, model=model, design=design).usable
    {'cp': 45}
    """
    covariates = inputs.named("covariates", covariates, Covariate)
    source = open_confidential(frame, list(covariates))
    if not (n_subjects := source.keys["person"].n_unique()):
        raise OptionError("The table has no subjects. To plan without data, use spx.preflight().")
    plan = preflight(
        epsilon,
        n_subjects,
        priors,
        covariates=covariates,
        model=model,
        design=design,
        endpoints=endpoints,
        engine=engine,
        library="polars",
    )
    found = data_check.DataCheck()
    if engine == "calibrated" and model and design:
        priors = _priors_or_default(priors)
        found = data_check.for_model(source, model, design, priors, covariates, endpoints)
    elif engine == "empirical" and design and endpoints:
        found = data_check.for_curves(source, design, endpoints, covariates)
    usable = found.usable
    problems = [
        *found.problems,
        *data_check.shortfalls(source, usable, n_subjects, covariates),
        *data_check.lost_roles(frame, source),
    ]
    fewest = min((n for name, n in usable.items() if name not in covariates), default=n_subjects)
    if plan.g is None:
        has_too_few = plan.d >= plan.epsilon * fewest
    else:
        has_too_few = plan.g * fewest / n_subjects < empirical.WORTHLESS
    if found.is_out_of_reach or has_too_few:
        plan = replace(plan, verdict="worthless")
    if problems:
        warn(" ".join(problems))
    notes = [*problems, *plan.notes]
    if not usable:
        needed = "model= and design=" if engine == "calibrated" else "design= and endpoints="
        notes.append(f"Give {needed} to learn how many people the engine could use.")
    notes.append("The exact count is not for release. Choose epsilon from the planned size.")
    table = derived(plan.table, source.frame)
    return replace(plan, table=table, notes=tuple(notes), usable=usable or None, restricted=True)


def _priors_or_default(priors: Priors | None) -> Priors:
    return Priors(pk=Prior((0.25, 4), ASSUMED)) if priors is None else priors


def _plan_calibrated(
    epsilon: float,
    n: int,
    given: Priors | None,
    covariates: Mapping[str, Covariate],
    model: StructuralModel | None,
    design: TrialDesign | None,
) -> Preflight:
    if model and design:
        model, design, covariates = checked_inputs(model, design, covariates)
    model = model and inputs.instance("model", model, StructuralModel)
    design = design and inputs.instance("design", design, TrialDesign)
    calibrated.require_public(model)
    priors = calibrated.checked_priors(_priors_or_default(given), model)
    d = 1 + len(priors.given) + len(covariates)
    f = d / (epsilon * n)
    _, share, _ = calibrated.shares(
        priors, bool(covariates), not design or bool(design.planned_size)
    )
    rng = np.random.default_rng(0)
    pools = (
        expected_error.simulated_pools(model, design, priors, covariates, rng)
        if model and design
        else {}
    )
    rows = []
    for name, prior in priors.given.items():
        search = calibrated.search_for(priors, name, model)
        span = search.high - search.low
        truth, released = expected_error.trials(search, epsilon * share, n, pools.get(name), rng)
        errors = np.exp(np.abs(released - truth))
        rows.append(
            {
                "quantity": name,
                "prior_fold": prior.range[1] / prior.range[0],
                "f": f,
                "expected_fold_error": math.exp(min(f, 0.5) * span),
                "engine_fold_error": np.median(errors),
                "engine_fold_error_p90": np.quantile(errors, 0.9),
                "prior_only_fold_error": np.exp(np.median(np.abs(truth))),
            }
        )
    limits = {"worthless": f >= 1, "marginal": f > 0.5, "worthwhile": f > 0.1}
    verdict = next((word for word, met in limits.items() if met), "consider a smaller epsilon")
    notes: list[str] = []
    if model and design:
        verdict, notes = _by_simulation(verdict, rows)
        if reason := calibrated.never_quantified(model, design, priors, covariates):
            verdict, notes = "worthless", [reason]
    notes += ["No priors were given, so one on pk from 0.25 to 4 is assumed."] * (given is None)
    notes += [
        "expected_fold_error is the rule of thumb for a noisy mean.",
        "The engine columns are simulated, and assume that the public model's shape is right.",
    ]
    return Preflight("calibrated", epsilon, n, d, f, verdict, pl.DataFrame(rows), tuple(notes))


def _by_simulation(verdict: str, rows: list[dict[str, Any]]) -> tuple[str, list[str]]:
    """The verdict, lowered where the simulated engine does little better than the prior alone."""
    left = [math.log(row["engine_fold_error"], row["prior_only_fold_error"]) for row in rows]
    worst = rows[int(np.argmax(left))]
    if max(left) < MARGINAL_ERROR or verdict == "worthless":
        return verdict, []
    return "worthless" if max(left) >= 1 else "marginal", [
        f"The {worst['quantity']} correction would be {worst['engine_fold_error']:.2f}-fold off, "
        f"against {worst['prior_only_fold_error']:.2f}-fold with no data. Each person needs "
        f"{corrections.MIN_SAMPLES} samples of cp, one above the LLOQ, and some after the peak. "
        + calibrated.UNITS_REMEDY
    ]


def _plan_empirical(
    epsilon: float,
    n: int,
    covariates: Mapping[str, Covariate],
    design: TrialDesign | None,
    endpoints: Any,
) -> Preflight:
    notes = ["g is epsilon per knot times people: below 4 is worthless, below 8 marginal."]
    if design is None:
        design = TrialDesign(dose_levels=[1], sampling=range(1, MOST_KNOTS + 1), source=ASSUMED)
        notes.append(f"No design was given, so one arm with {MOST_KNOTS} visits is assumed.")
    if endpoints is None:
        sampling = inputs.instance("design", design, TrialDesign).sampling
        names = list(sampling) if isinstance(sampling, Mapping) else ["cp"]
        endpoints = {name: Endpoint((0.001, 10), by_dose=name == "cp") for name in names}
        notes.append(f"No endpoints were given, so {' and '.join(names)} is assumed.")
    curves, _ = empirical.checked_curves(design, endpoints, covariates)
    rows = [empirical.knot_plan(curve, curves, bool(covariates), epsilon, n) for curve in curves]
    has_last_visit = empirical.shares(curves, bool(covariates))["last visit"] > 0
    d = 1 + has_last_visit + sum(row["knots"] + 2 for row in rows) + len(covariates)
    table = pl.DataFrame([row | {"verdict": _curve_verdict(row["g"])} for row in rows])
    g = min(row["g"] for row in rows)
    verdict = _curve_verdict(g)
    return Preflight("empirical", epsilon, n, d, d / (epsilon * n), verdict, table, tuple(notes), g)


def _curve_verdict(g: float) -> str:
    if g < empirical.WORTHLESS:
        return "worthless"
    return "marginal" if g < empirical.MARGINAL else "worthwhile"
