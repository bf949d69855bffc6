"""The calibrated engine: a public model, corrected by a few private numbers."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from synpmx_frames.errors import OptionError, PrivacyError, RoleError, listing, warn
from synpmx_frames.privacy import corrections, engine
from synpmx_frames.privacy.declarations import Prior, Priors
from synpmx_frames.privacy.gate import require_backend
from synpmx_frames.privacy.mechanisms import Budget, MedianSearch
from synpmx_frames.privacy.people import People, read_people
from synpmx_frames.privacy.reading import Confidential, open_confidential
from synpmx_frames.simulate import inputs
from synpmx_frames.simulate.covariates import Covariate
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.simulate.model import StructuralModel, log_sd
from synpmx_frames.simulate.trial import checked_inputs, simulate
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame

DEFAULT_SPREAD, LEAST_SPREAD = 0.29, 0.15
EDGE = 0.02  # of a prior's log range
UNITS_REMEDY = (
    "Check the units: with doses in mg, volumes in L and DV in ng/mL, the StructuralModel needs "
    "concentration_scale=1000."
)


def calibrated(
    frame: Frame,
    model: StructuralModel,
    design: TrialDesign,
    priors: Priors,
    epsilon: float,
    *,
    covariates: Mapping[str, Covariate] | None = None,
    endpoints: Mapping[Any, str] | None = None,
    n_subjects: int | None = None,
    seed: int | None = None,
    n_datasets: int = 1,
    backend: str = "opendp",
    public_source: bool = False,
) -> Frame:
    """Simulate from a public model whose magnitude is corrected under differential privacy.

    Nothing in the cells can raise or warn, since that would disclose them. So check first with
    `preflight()`, giving it the same model and design.

    Parameters
    ----------
    model : StructuralModel
        The public model. Its shape is taken as right.
    design : TrialDesign
        The public protocol, which the output follows.
    priors : Priors
        What may be corrected, and within which ranges.
    epsilon : float
        The privacy budget that this call spends. Less is more private and less accurate.
    covariates : dict of Covariate, optional
        The columns whose median or shares are released, with their public ranges or levels.
    endpoints : dict, optional
        Maps DVID values to "cp" and "pd", if the data has other labels.
    n_subjects : int, optional
        By default the planned size, or the noisy count if that rules the planned size out.
    seed : int, optional
        Fixes the simulation, never the noise.
    n_datasets : int, default 1
        How many tables to generate from the one release, at no further cost.
    backend : {"opendp", "public"}, default "opendp"
        "public" adds no noise and protects nobody.
    public_source : bool, default False
        Confirms that the table is already public, which `backend="public"` needs.

    Returns
    -------
    DataFrame or list of DataFrame
        A synthetic table that carries its release, or a list if `n_datasets` is above 1.

    Examples
    --------
    >>> model = spx.StructuralModel("1cmt_oral", {"cl": 5, "v": 70, "ka": 1}, source="label")
    >>> design = spx.TrialDesign(dose_levels=[50, 200], sampling=[1, 4, 12], source="protocol")
    >>> priors = spx.Priors(pk=spx.Prior((0.25, 4), source="usual error of scaling"))
    >>> spx.enable_dp_engines()
    >>> private = spx.example().pmx.calibrated(model, design, priors, epsilon=1)
    >>> 0.25 <= private.pmx.release().values["corrections"]["pk"] <= 4
    True
    """
    status = require_backend(backend, public_source)
    epsilon = engine.checked_epsilon(epsilon)
    model, design, covariates = checked_inputs(model, design, covariates)
    require_public(model)
    priors = checked_priors(priors, model)
    engine.require_output_options(design, model.endpoints, n_subjects, seed, n_datasets)
    simulate(model, design, covariates, 1, np.random.default_rng(0))  # a faulty model fails here
    if reason := never_quantified(model, design, priors, covariates):
        raise OptionError(f"{reason} No epsilon was spent.")
    source = open_confidential(frame, list(covariates))
    people, assumption = read_for_model(source, model, design, priors, covariates, endpoints)

    release = engine.make_release(
        "calibrated",
        source,
        status,
        epsilon,
        {"model": model, "design": design, "priors": priors, "covariates": covariates},
        [assumption, "Only magnitudes are learned. The public model's shape is taken as right."],
        lambda budget: _ask(budget, people, model, design, priors),
    )
    with engine.keeping(release):
        _warn_of_weakness(release.values, priors, len(covariates), epsilon * release.formal_dp)
        library = frames.library_of(frame)
        return release.generate(
            seed, n_subjects=n_subjects, n_datasets=n_datasets, library=library, ode=model.ode
        )


def require_public(model: StructuralModel | None) -> None:
    if model and model.fitted:
        raise PrivacyError(
            "This model was fitted to real data by fit_pk(), so its numbers would leave with no "
            "guarantee. Build a StructuralModel from a public source, or use empirical()."
        )


def checked_priors(priors: Priors, model: StructuralModel | None) -> Priors:
    if isinstance(priors, Prior):
        raise OptionError("Say what the prior corrects, as in priors=spx.Priors(pk=prior).")
    priors = inputs.instance("priors", priors, Priors)
    for name in priors.given:
        if model and not corrections.corrected_parameters(model, name):
            remedy = (
                "a PD model (pd=...)" if name == "pd" else "the OdeSystem to name its parameter"
            )
            raise OptionError(
                f"The model has nothing for a {name} prior to correct: it needs {remedy}."
            )
    return priors


def never_quantified(
    model: StructuralModel, design: TrialDesign, priors: Priors, covariates: Mapping[str, Covariate]
) -> str:
    """Why every generated `cp` would be BLQ whatever the data, or nothing. It reads no data."""
    if not (priors.pk and "cp" in design.limits and design.regimens.any()):
        return ""
    # The lowest clearance and volume that the priors allow give the highest concentrations.
    lowest = {name: prior.range[0] for name, prior in priors.given.items() if name != "pd"}
    uncensored = replace(design, lloq=None, cohort_sizes=None, dropout=0)
    n, rng = 10 * len(design.regimens), np.random.default_rng(0)
    trial = simulate(corrections.corrected(model, lowest), uncensored, covariates, n, rng)
    highest = trial.filter(DVID="cp")["DV"].to_numpy().max(initial=0)
    if highest >= design.limits["cp"]:
        return ""
    return (
        f"Within the priors, the model's cp reaches only {highest:.3g}, so every value would be "
        f"below the design's LLOQ of {design.limits['cp']:g}. {UNITS_REMEDY}"
    )


def shares(priors: Priors, has_covariates: bool, is_planned: bool) -> tuple[float, float, float]:
    """The fractions of epsilon for the count, for each correction and for all covariates."""
    count = 0.1 if is_planned else 0.25
    covariates = (1 - count) / 4 if has_covariates else 0
    return count, (1 - count - covariates) / len(priors.given), covariates


def search_for(priors: Priors, name: str, model: StructuralModel | None) -> MedianSearch:
    cvs = (model.iiv or {}) if model else {}
    names = corrections.corrected_parameters(model, name) if model else []
    declared = next((log_sd(cvs[each]) for each in names if each in cvs), DEFAULT_SPREAD)
    return MedianSearch(*priors.given[name].log_range, max(declared, LEAST_SPREAD))


def pk_values(pk: corrections.Comparison, priors: Priors) -> dict[str, np.ndarray]:
    if priors.pk and priors.volume:
        both = corrections.clearance_and_volume_values(pk, priors.pk, priors.volume)
        return {"pk": both[0], "volume": both[1]}
    return {"pk": corrections.clearance_values(pk, priors.pk)} if priors.pk else {}


def read_for_model(
    source: Confidential,
    model: StructuralModel,
    design: TrialDesign,
    priors: Priors,
    covariates: Mapping[str, Covariate],
    endpoints: Mapping[Any, str] | None,
) -> tuple[People, str]:
    """The people, with samples numbered as the model's endpoints, and how those were told apart."""
    if not source.roles.amt:
        raise RoleError("No column has the role 'amt'. Name it with df.pmx.with_roles(amt=...).")
    columns = source.endpoint_columns(is_declared=endpoints is not None)
    if not columns and (model.pd or endpoints is not None):
        raise RoleError(
            "Nothing tells the endpoints apart. Name the column with df.pmx.with_roles(dvid=...), "
            "and map its values with endpoints={1: 'cp', 2: 'pd'}."
        )
    if endpoints is None:
        endpoints = {name: name for name in model.endpoints}
    mapped = list(endpoints.values()) if isinstance(endpoints, Mapping) else []
    if not mapped or any(name not in model.endpoints for name in mapped):
        raise OptionError(
            f"endpoints maps each DVID value to {' or '.join(map(repr, model.endpoints))}, as in "
            f"endpoints={dict(enumerate(model.endpoints, 1))}."
        )
    for name in priors.endpoints:
        if name not in mapped:
            raise OptionError(f"A prior needs {name!r}, so map a DVID value to it in endpoints.")
    source.require_comparable(
        columns, list(endpoints), "Say what its values mean, as in endpoints={1: 'cp'}."
    )
    people = read_people(source, design, covariates, columns, list(endpoints))
    code = np.array([model.endpoints.index(name) for name in endpoints.values()])
    samples = replace(people.samples, endpoint=code[people.samples.endpoint])
    mapping = listing((f"{label!r} for {name}" for label, name in endpoints.items()), 20)
    assumption = f"Observations are labelled {mapping}; any others were ignored."
    return replace(people, samples=samples), assumption if columns else "Every observation is cp."


def _ask(
    budget: Budget, people: People, model: StructuralModel, design: TrialDesign, priors: Priors
) -> dict[str, Any]:
    for_count, for_each, for_covariates = shares(
        priors, bool(people.declared), bool(design.planned_size)
    )
    [count] = budget.histogram("subject count", np.zeros(people.n, int), 1, for_count)
    size = engine.working_size(count, budget.noise_scale(for_count), design.planned_size)

    def multiplier(name: str, values: np.ndarray) -> float:
        search = search_for(priors, name, model)
        return math.exp(budget.median(f"{name} correction", values, search, size, for_each))

    personal = pk_values(corrections.compare(model, design, people, "cp"), priors)
    released = {name: multiplier(name, values) for name, values in personal.items()}
    if priors.pd:
        pd = corrections.compare(corrections.corrected(model, released), design, people, "pd")
        released["pd"] = multiplier("pd", corrections.response_values(pd))
    return {
        "noisy_count": count,
        "working_size": size,
        "corrections": released,
        "covariates": engine.ask_covariates(budget, people, size, for_covariates),
    }


def _warn_of_weakness(
    values: Mapping[str, Any], priors: Priors, n_covariates: int, epsilon: float
) -> None:
    """From released values only."""
    if 0 < epsilon * values["working_size"] <= 1 + len(priors.given) + n_covariates:
        warn(
            f"At epsilon {epsilon:g} and about {values['working_size']:,} subjects this release is "
            "mostly noise (f >= 1). spx.prior() does about as well at no cost in privacy."
        )
    for name, prior in priors.given.items():
        low, high = prior.log_range
        log = math.log(values["corrections"][name])
        if min(log - low, high - log) <= EDGE * (high - low):
            warn(
                f"The {name} correction, {math.exp(log):.3g}, is at the edge of its prior "
                f"{prior.range}, so the truth may lie beyond it. {UNITS_REMEDY}"
            )
