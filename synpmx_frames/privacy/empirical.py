"""The empirical engine: private typical curves and spreads, with no structural model."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from synpmx_frames.errors import RoleError, listing, warn
from synpmx_frames.numeric import nearest_of
from synpmx_frames.privacy import engine
from synpmx_frames.privacy.curves import EndpointCurve, visit_bins
from synpmx_frames.privacy.declarations import Endpoint, named_endpoints
from synpmx_frames.privacy.gate import require_backend
from synpmx_frames.privacy.mechanisms import Budget
from synpmx_frames.privacy.people import AFTER_DOSE, People, read_people
from synpmx_frames.privacy.reading import Confidential, open_confidential
from synpmx_frames.simulate import inputs
from synpmx_frames.simulate.covariates import Covariate
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.simulate.protocol import require_consistent
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.frames import Frame

SHARES = {"arms": 10, "last visit": 10, "curves": 50, "spreads": 15, "covariates": 15}
WORTHLESS, MARGINAL = 4, 8  # epsilon per knot times people
MAD_TO_SD = 1.4826


def empirical(
    frame: Frame,
    design: TrialDesign,
    endpoints: Mapping[str, Endpoint],
    epsilon: float,
    *,
    covariates: Mapping[str, Covariate] | None = None,
    n_subjects: int | None = None,
    seed: int | None = None,
    n_datasets: int = 1,
    backend: str = "opendp",
    public_source: bool = False,
) -> Frame:
    """Generate from typical curves and spreads that are learned under differential privacy.

    It needs no model, but more people than `calibrated()`: epsilon times subjects of 100 or more
    per curve. Nothing in the cells can raise or warn, so check first with `preflight()`.

    Parameters
    ----------
    design : TrialDesign
        The public protocol. Observations go to its nearest nominal time.
    endpoints : dict of Endpoint
        Each endpoint's name and public range.
    epsilon : float
        The privacy budget that this call spends. Less is more private and less accurate.
    covariates : dict of Covariate, optional
        The columns whose median or shares are released, with their public ranges or levels.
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
    >>> design = spx.TrialDesign(dose_levels=[100], sampling=[1, 4], source="protocol")
    >>> spx.enable_dp_engines()
    >>> private = spx.example().pmx.empirical(design, {"cp": spx.Endpoint((0.01, 9))}, 4)
    >>> private.pmx.privacy_report().formal_dp
    True
    """
    status = require_backend(backend, public_source)
    epsilon = engine.checked_epsilon(epsilon)
    curves, covariates = checked_curves(design, endpoints, covariates)
    design, endpoints = curves[0].design, {curve.name: curve.endpoint for curve in curves}
    engine.require_output_options(design, list(endpoints), n_subjects, seed, n_datasets)
    source = open_confidential(frame, list(covariates))
    people, assumption = read_for_curves(source, curves, covariates)

    release = engine.make_release(
        "empirical",
        source,
        status,
        epsilon,
        {"design": design, "endpoints": endpoints, "covariates": covariates},
        [assumption, "Covariate effects and correlation between endpoints are not learned."],
        lambda budget: _ask(budget, people, curves),
    )
    with engine.keeping(release):
        if release.formal_dp:
            _warn_of_weakness(curves, bool(covariates), epsilon, release.values["working_size"])
        library = frames.library_of(frame)
        return release.generate(seed, n_subjects=n_subjects, n_datasets=n_datasets, library=library)


def checked_curves(
    design: TrialDesign, endpoints: Any, covariates: Mapping[str, Covariate] | None
) -> tuple[list[EndpointCurve], dict[str, Covariate]]:
    design, endpoints = inputs.instance("design", design, TrialDesign), named_endpoints(endpoints)
    covariates = inputs.named("covariates", covariates, Covariate)
    require_consistent(design, list(endpoints), covariates)
    return [
        EndpointCurve(name, endpoint, design) for name, endpoint in endpoints.items()
    ], covariates


def shares(curves: list[EndpointCurve], has_covariates: bool) -> dict[str, float]:
    """Fractions of epsilon. What a release does not need goes to the rest."""
    needed = {"covariates": has_covariates, "last visit": len(visit_bins(curves)) > 1}
    weights = {name: weight * needed.get(name, True) for name, weight in SHARES.items()}
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


def knot_plan(
    curve: EndpointCurve,
    curves: list[EndpointCurve],
    has_covariates: bool,
    epsilon: float,
    size: int,
) -> dict[str, Any]:
    for_curve = epsilon * shares(curves, has_covariates)["curves"] / len(curves)
    count = len(curve.knots(for_curve, size))
    g = for_curve / count * curve.people_per_median(size)
    return {"endpoint": curve.name, "knots": count, "epsilon_per_knot": for_curve / count, "g": g}


def read_for_curves(
    source: Confidential, curves: list[EndpointCurve], covariates: Mapping[str, Covariate]
) -> tuple[People, str]:
    """The people, with samples numbered as `curves`, and how those were told apart."""
    design, is_declared = curves[0].design, any(c.endpoint.dvid is not None for c in curves)
    if not source.roles.amt and (
        len(design.regimens) > 1 or any(c.endpoint.by_dose for c in curves)
    ):
        raise RoleError("No column has the role 'amt'. Name it with df.pmx.with_roles(amt=...).")
    columns = source.endpoint_columns(is_declared)
    if not columns and (is_declared or len(curves) > 1):
        raise RoleError(
            "Nothing tells the endpoints apart. Name the column with df.pmx.with_roles(dvid=...), "
            "and give each Endpoint its dvid."
        )
    labels = [c.name if c.endpoint.dvid is None else c.endpoint.dvid for c in curves]
    source.require_comparable(columns, labels, "Give each Endpoint its value there, as in dvid=1.")
    people = read_people(source, design, covariates, columns, labels)
    if not columns:
        return people, f"Every observation is {curves[0].name}."
    return (
        people,
        f"Observations are labelled {listing(map(repr, labels), 20)}; others were ignored.",
    )


def arms(people: People, design: TrialDesign) -> np.ndarray:
    """Per person, the regimen nearest to the doses that they were given."""
    rows = np.flatnonzero(~people.is_implied)
    rows = rows[np.argsort(people.owner[people.doses.profile[rows]], kind="stable")]
    person, regimens = people.owner[people.doses.profile[rows]], design.regimens
    number = ragged.position_in_run(person) % len(design.times)
    # Like a logarithm for active doses, but finite for placebo.
    unit = regimens[regimens > 0].min(initial=1) / 4
    given = np.arcsinh(_dose_levels(people, design)[rows] / unit)
    planned = np.arcsinh(regimens / unit)
    distance = np.array([people.total(person, (given - arm[number]) ** 2) for arm in planned])
    return np.where(people.total(person) > 0, distance.argmin(axis=0), planned.sum(axis=1).argmin())


def last_visits(people: People, curves: list[EndpointCurve]) -> np.ndarray:
    """Per person, the bin of the last visit that they attended, or -1."""
    bins = visit_bins(curves)
    bin_of_visit = np.repeat(np.arange(len(bins)), list(map(len, bins)))
    attended = bin_of_visit[nearest_of(people.samples.time, np.concatenate(bins))]
    return ragged.group_max(attended, people.samples.person, people.n, -1).astype(int)


@np.errstate(all="ignore")
def knot_values(
    people: People,
    code: int,
    curve: EndpointCurve,
    knots: np.ndarray,
    *,
    with_censored: bool = True,
) -> np.ndarray:
    """A row per person and a column per knot, on the endpoint's scale; NaN for no value."""
    samples, endpoint = people.samples[people.samples.endpoint == code], curve.endpoint
    limit = samples.dv if curve.lloq is None else curve.lloq
    is_censored = (samples.cens == 1) | (samples.dv < limit)
    values = np.where(is_censored, limit / 2 if with_censored else np.nan, samples.dv)
    values = values.clip(endpoint.range[0], endpoint.range[1])
    visits = curve.design.visits(curve.name)
    if endpoint.by_dose:
        dose = ragged.pick(_dose_levels(people, curve.design), samples.last_dose, 0)
        values = values * curve.reference_dose / dose
    values = endpoint.scaled(values)
    visit = visits[nearest_of(samples.time - AFTER_DOSE, visits)]
    used = np.isfinite(values) & np.isin(visit, knots)
    cell = samples.person[used] * len(knots) + np.searchsorted(knots, visit[used])
    return ragged.group_mean(values[used], cell, people.n * len(knots)).reshape(-1, len(knots))


@np.errstate(all="ignore")
def spread_values(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per person, log values whose medians estimate the between-subject and residual SDs."""
    count = (~np.isnan(residuals)).sum(axis=1)
    mean = np.nansum(residuals, axis=1) / count
    variance = np.nansum((residuals - mean[:, None]) ** 2, axis=1) / (count - 1)
    # A sample variance's median lies below the true variance (Wilson and Hilferty, 1931).
    variance = np.where(count > 1, variance / (1 - 2 / (9 * (count - 1))) ** 3, np.nan)
    return np.log(MAD_TO_SD * np.abs(mean)), np.log(variance) / 2


def _warn_of_weakness(
    curves: list[EndpointCurve], has_covariates: bool, epsilon: float, size: int
) -> None:
    """From released values only."""
    for curve in curves:
        if knot_plan(curve, curves, has_covariates, epsilon, size)["g"] < WORTHLESS:
            warn(
                f"At epsilon {epsilon:g} and about {size:,} subjects the curve of {curve.name!r} "
                "is mostly noise. calibrated() needs far fewer people, and spx.prior() none."
            )


def _dose_levels(people: People, design: TrialDesign) -> np.ndarray:
    """Each dose in the design's units, which may be per kilogram."""
    if not design.per_kg:
        return people.doses.amount
    weight = people.baseline[design.per_kg].fill_null(people.declared[design.per_kg].centre)
    return people.doses.amount / weight.to_numpy()[people.owner[people.doses.profile]]


def _ask(budget: Budget, people: People, curves: list[EndpointCurve]) -> dict[str, Any]:
    design, share = curves[0].design, shares(curves, bool(people.declared))
    arm, n_arms = arms(people, design), len(design.regimens)
    counts = budget.histogram("arm sizes", arm, n_arms, share["arms"])
    scale = budget.noise_scale(share["arms"])
    size = engine.working_size(sum(counts), scale * math.sqrt(n_arms), design.planned_size)
    planned = np.array(design.cohort_sizes or [1] * n_arms)
    if design.cohort_sizes and (abs(counts - planned) <= engine.PLAUSIBLE_NOISE * scale).all():
        arm_shares = (planned / planned.sum()).tolist()
    else:
        arm_shares = engine.released_shares(counts, scale, planned)
    each = {name: share[name] / len(curves) for name in ("curves", "spreads")}
    return {
        "noisy_count": sum(counts),
        "working_size": size,
        "arms": arm_shares,
        "last_visit": _ask_last_visit(budget, people, curves, size, share["last visit"]),
        "curves": {
            curve.name: _ask_curve(budget, people, code, curve, arm, size, each)
            for code, curve in enumerate(curves)
        },
        "covariates": engine.ask_covariates(budget, people, size, share["covariates"]),
    }


def _ask_last_visit(
    budget: Budget, people: People, curves: list[EndpointCurve], size: int, share: float
) -> list[float]:
    if not share:
        return [1.0]
    n_bins = len(visit_bins(curves))
    *early, _ = budget.histogram("last visit", last_visits(people, curves), n_bins, share)
    # Counts that noise alone could give would invent drop-outs.
    left = np.where(np.array(early) > 3 * budget.noise_scale(share), early, 0)
    counts = np.r_[left, max(size - left.sum(), 0)]
    return (counts / counts.sum()).tolist()


def _ask_curve(
    budget: Budget,
    people: People,
    code: int,
    curve: EndpointCurve,
    arm: np.ndarray,
    size: int,
    share: Mapping[str, float],
) -> dict[str, Any]:
    knots = curve.knots(budget.epsilon * share["curves"] if budget.is_private else 1e9, size)
    group, expected = arm * curve.endpoint.by_arm, curve.people_per_median(size)
    options = (group, curve.n_groups, curve.search, expected, share["curves"] / len(knots))
    by_knot = zip(knots, knot_values(people, code, curve, knots).T, strict=True)
    typical = np.array(
        [budget.medians(f"{curve.name} at {t:g}", x, *options) for t, x in by_knot]
    ).T

    measured = knot_values(people, code, curve, knots, with_censored=False)
    between, within = spread_values(measured - typical[group])
    sds = {}
    for name, values, spread in (("between_sd", between, 0.5), ("residual_sd", within, 0.3)):
        query, search = f"{curve.name} {name}", curve.sd_search(spread)
        everyone = expected * curve.n_groups
        sds[name] = math.exp(budget.median(query, values, search, everyone, share["spreads"] / 2))
    return {"knots": knots, "typical": np.exp(typical) if curve.endpoint.log else typical, **sds}
