"""`fit_pk()`: the generator's PK fit, with covariate effects and standard errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError, OptionError, counted, listing
from synpmx_frames.generate.kinetics import covariates
from synpmx_frames.generate.kinetics.estimation import Estimate, omega_information
from synpmx_frames.generate.kinetics.profiles import Profiles
from synpmx_frames.generate.kinetics.rows import concentration_rows, dose_rows
from synpmx_frames.generate.kinetics.search import FEWEST_SAMPLES, Selection, select_model
from synpmx_frames.generate.kinetics.structure import Structure, is_by
from synpmx_frames.options import require_choice
from synpmx_frames.simulate.model import LARGEST_CV, Residual, StructuralModel
from synpmx_frames.table.cells import label_of
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived, reads_real_data
from synpmx_frames.table.results import Result
from synpmx_frames.table.study import Study, open_study

ROUTES = {"iv": ((0,), ()), "infusion": ((0,), ()), "oral": ((), (0,)), "mixed": ((0,), (1,))}
MODELS = {
    f"{n}cmt_{name}" + "_lag" * lag: Structure(n, direct, oral, lag)
    for n in (1, 2, 3)
    for name, (direct, oral) in ROUTES.items()
    for lag in ((False, True) if oral else (False,))
}
Row = tuple[str, str, float, float]


@dataclass(frozen=True, repr=False)
class PkFit(Result):
    """What `fit_pk()` returns. It describes the fields."""

    endpoint: str
    name: str
    n_subjects: int
    n_samples: int
    log_likelihood: float
    parameters: Frame
    candidates: Frame
    individual: Frame
    model: StructuralModel
    restricted: bool

    def title(self) -> str:
        return f"PK fit of {self.endpoint}: {self.name}"

    def shown(self) -> dict[str, Any]:
        data = f"{counted(self.n_samples, 'sample')} of {counted(self.n_subjects, 'subject')}"
        return {"data": data, "parameters": self.parameters, "candidates": self.candidates}


def fit_pk(frame: Frame, endpoint: Any = None, model: str | None = None) -> PkFit:
    """Fit a population PK model, with no starting values and in the table's own units.

    The structure and the residual error are those that the generators use. Covariate effects are
    then added where the evidence is clear. `docs/kinetics.md` states the model.

    Parameters
    ----------
    endpoint : str or number, optional
        The concentration to fit. By default, the one continuous endpoint that follows the doses.
    model : str, optional
        A structure, such as "1cmt_oral", "2cmt_iv", "2cmt_oral_lag" or "1cmt_mixed". By default,
        the candidate with the lowest BIC.

    Returns
    -------
    PkFit
        `name` is the structure. `parameters` is a frame of typical values, between-subject SDs,
        covariate effects and residual error, with standard errors. `candidates` has the BIC of each
        structure tried, and `individual` each subject's parameters. `model` is a `StructuralModel`
        for `spx.prior()`, which the private engines refuse.

    Raises
    ------
    GenerationError
        If no compartment model fits.

    Examples
    --------
    >>> fit = spx.example(24).pmx.fit_pk()
    >>> fit.endpoint, fit.name
    ('cp', '1cmt_oral')
    >>> sorted(fit.model.typical)
    ['cl', 'ka', 'v']
    """
    study = open_study(frame)
    if model is not None:
        require_choice("model", model, list(MODELS))
    name, found = _concentration(study, endpoint, MODELS[model] if model else None)
    profiles = found.profiles
    terms = covariates.covariate_terms(study, profiles.subjects)
    fitted, effects = covariates.search_covariates(profiles, found.estimate, terms)
    structure, residual = fitted.structure, _residual_rows(fitted, profiles)
    rows = [*_population_rows(fitted, effects), *residual]
    columns = ["kind", "parameter", "estimate", "se"]
    ids = study.data[study.roles.id][study.events.first_rows[profiles.subjects]]
    individual = pl.DataFrame(structure.parameters(fitted.modes)).insert_column(0, ids)
    tried = [found.estimate] if model else found.candidates
    candidates = pl.DataFrame(
        [(_label(c.structure, profiles), len(c.modes), c.bic) for c in tried],
        ["model", "subjects", "bic"],
        orient="row",
    )
    return PkFit(
        endpoint=name,
        name=_label(structure, profiles),
        n_subjects=len(profiles.subjects),
        n_samples=int(profiles.is_present.sum()),
        log_likelihood=float(-fitted.deviance / 2),
        parameters=derived(pl.DataFrame(rows, columns, orient="row"), study.frame),
        candidates=derived(candidates.sort("bic"), study.frame),
        individual=derived(individual, study.frame),
        model=_structural_model(fitted, profiles, effects, residual),
        restricted=reads_real_data(study.frame),
    )


def _concentration(study: Study, endpoint: Any, wanted: Structure | None) -> tuple[str, Selection]:
    events, types = study.events, study.endpoint_types
    if not (events.amount > 0).any():
        raise GenerationError(
            "The table has no dose with an amount, so there are no kinetics to fit. If it has a "
            "column of amounts, declare it: with_roles(amt=...)."
        )
    names = [name for name, kind in types.items() if kind.kind in ("continuous", "integer")]
    if endpoint is not None and not (endpoint == study.roles.dv and len(types) == 1):
        names = [label_of(endpoint)]
        require_choice("endpoint", names[0], list(types))
    doses = dose_rows(study, events.is_dose)

    fits, is_known = {}, bool(wanted) and len(names) == 1
    for name in names:
        samples = concentration_rows(study, events.is_observation & events.is_endpoint(name))
        if found := select_model(doses, samples, wanted=wanted, is_known=is_known):
            fits[name] = found
    if len(fits) == 1:
        return fits.popitem()
    if fits:
        raise OptionError(
            f"Endpoints {listing(map(repr, fits))} all look like concentrations. "
            f"Choose one, as in fit_pk(endpoint={next(iter(fits))!r})."
        )
    raise GenerationError(
        f"No {wanted.label if wanted else 'compartment'} model fits "
        f"{listing(map(repr, names or types)) or 'the table'}. A fit needs at least "
        f"{FEWEST_SAMPLES} concentrations after a dose, not as logs, which rise from zero with the "
        "doses in the table. An infusion cannot be oral, and mixed routes need CMT or ADM."
    )


def _label(structure: Structure, profiles: Profiles) -> str:
    doses = profiles.doses[profiles.doses.amount > 0]
    is_infused = (doses.duration[is_by(doses, structure.routes)] > 0).all()
    return structure.label.replace("iv", "infusion") if is_infused else structure.label


def _population_rows(fitted: Estimate, effects: covariates.Found) -> list[Row]:
    names, p = fitted.structure.names, len(fitted.omega)
    errors, typical = covariates.standard_errors(fitted, effects), np.exp(fitted.typical)
    sds = np.sqrt(fitted.omega.diagonal())
    information = omega_information(fitted.precision) / 2 + 1e-6 * np.eye(p * p)
    variance_errors = np.sqrt(np.abs(np.linalg.inv(information).diagonal()[:: p + 1]))
    rows = [*zip(["typical"] * p, names, typical, typical * errors[:p], strict=True)]
    rows += zip(["between-subject SD"] * p, names, sds, variance_errors / (2 * sds), strict=True)
    for (i, term), size, error in zip(effects, fitted.coefficients[p:], errors[p:], strict=True):
        if term.form == "level":
            size, error = np.exp(size), np.exp(size) * error
        rows.append(("covariate", f"{names[i]}: {term.description}", size, error))
    return rows


def _residual_rows(fitted: Estimate, profiles: Profiles) -> list[Row]:
    """The proportional and the additive part, without one that is both small and uncertain."""
    squares = fitted.predicted[:, 0][profiles.is_measured] ** 2
    df = 1 - fitted.leverage[profiles.is_measured]
    share = squares / (squares + fitted.floor**2)
    shares = np.array([share, 1 - share])  # of each sample's variance
    errors = np.sqrt(np.linalg.inv(2 * shares * df @ shares.T + 1e-9 * np.eye(2)).diagonal())
    parts = {"proportional": fitted.sigma, "additive": fitted.sigma * fitted.floor}
    kept = np.argmax(shares.mean(axis=1))
    if errors[1 - kept] > 0.25 and shares[kept].mean() > 0.9:
        name = list(parts)[kept]
        size = parts[name] / np.sqrt(shares[kept].mean())
        return [("residual", name, size, size / np.sqrt(2 * df.sum()))]
    return [
        ("residual", name, x, x * e) for (name, x), e in zip(parts.items(), errors, strict=True)
    ]


def _structural_model(
    fitted: Estimate, profiles: Profiles, effects: covariates.Found, residual: list[Row]
) -> StructuralModel:
    structure, sds = fitted.structure, np.sqrt(fitted.omega.diagonal())
    names, parts = structure.names, {name: float(size) for _, name, size, _ in residual}
    cv, sd = parts.get("proportional"), parts.get("additive")
    kind = "lognormal" if sd is None else "additive" if cv is None else "combined"
    cv = cv and min(float(_cv(cv)) if sd is None else cv, 0.99 * LARGEST_CV)
    sizes = zip(effects, fitted.coefficients[len(names) :], strict=True)
    return StructuralModel(
        _label(structure, profiles).removesuffix("_lag").replace("mixed", "oral"),
        dict(zip(names, np.exp(fitted.typical).tolist(), strict=True)),
        iiv=dict(zip(names, _cv(sds).tolist(), strict=True)),
        correlation=(fitted.omega / np.outer(sds, sds)).tolist(),
        residual=Residual(kind, cv, sd),
        effects=[covariates.as_effect(names[i], term, size) for (i, term), size in sizes],
        source="fitted to real data by fit_pk(), with no privacy guarantee",
        fitted=True,
    )


def _cv(log_sd: np.ndarray | float) -> np.ndarray:
    return np.sqrt(np.expm1(np.square(log_sd)))
