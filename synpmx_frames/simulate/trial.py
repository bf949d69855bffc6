"""Simulate a trial from a public model and design."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError, OptionError, listing
from synpmx_frames.options import require_choice
from synpmx_frames.progress import shows_progress
from synpmx_frames.simulate import inputs, protocol
from synpmx_frames.simulate.course import chart
from synpmx_frames.simulate.covariates import Covariate, draw_covariates
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.simulate.model import Parameters, StructuralModel
from synpmx_frames.simulate.predict import predict
from synpmx_frames.table import frames
from synpmx_frames.table.cells import label_of
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import chosen_seed, mark_synthetic

LARGEST_EFFECT_DECADES = 6


@shows_progress
def prior(
    model: StructuralModel,
    design: TrialDesign,
    *,
    covariates: Mapping[str, Covariate] | None = None,
    n_subjects: int | None = None,
    seed: int | None = None,
    library: str = "pandas",
) -> Frame:
    """Simulate an event table from public knowledge alone. No data is read.

    Nothing can leak unless the model came from `fit_pk()`, which the provenance then records.

    Parameters
    ----------
    model : StructuralModel
        The population model.
    design : TrialDesign
        The protocol.
    covariates : dict of Covariate, optional
        The baseline covariates, by column name.
    n_subjects : int, optional
        By default, the design's planned total.
    seed : int, optional
        The same seed gives the same table. Without one, each call differs.
    library : {"pandas", "polars"}, default "pandas"
        The kind of frame to return.

    Returns
    -------
    DataFrame
        A synthetic table with its roles. The columns are ID, TIME, NTIME, TAD, OCC, DV, AMT, RATE,
        EVID, CMT, DVID, MDV, CENS and DOSE, then the covariates.

    Examples
    --------
    >>> model = spx.StructuralModel("1cmt_oral", {"cl": 5, "v": 70, "ka": 1}, source="label")
    >>> design = spx.TrialDesign(dose_levels=[50, 200], sampling=[1, 4, 12], source="protocol")
    >>> spx.prior(model, design, n_subjects=10, seed=1).pmx.summary().observations
    30
    """
    frames.require_library(library)
    model, design, covariates = checked_inputs(model, design, covariates)
    if n_subjects is None and (n_subjects := design.planned_size) is None:
        raise OptionError("Give n_subjects, or cohort_sizes in the design.")
    seed = chosen_seed(seed)
    table = simulate(model, design, covariates, n_subjects, np.random.default_rng(seed))
    options = {"model": model, "design": design, "covariates": covariates, "n_subjects": n_subjects}
    roles = protocol.roles_for(design, list(covariates))
    return mark_synthetic(frames.to_library(table, library), roles, "prior", options, seed)


def checked_inputs(
    model: StructuralModel, design: TrialDesign, covariates: Mapping[str, Covariate] | None
) -> tuple[StructuralModel, TrialDesign, dict[str, Covariate]]:
    """The three public inputs, once they are known to fit together."""
    model = inputs.instance("model", model, StructuralModel)
    design = inputs.instance("design", design, TrialDesign)
    covariates = inputs.named("covariates", covariates, Covariate)
    require_compatible(model, design, covariates)
    if model.ode and not callable(model.ode.rhs):
        raise OptionError("The OdeSystem needs its function rhs(t, y, params).")
    return model, design, covariates


def require_compatible(
    model: StructuralModel, design: TrialDesign, covariates: Mapping[str, Covariate]
) -> None:
    protocol.require_consistent(design, model.endpoints, covariates)
    if model.route == "infusion" and not design.duration:
        raise OptionError(f"The model {model.pk} needs duration= in the design.")
    if model.route == "oral" and design.duration:
        raise OptionError(f"The design has an infusion duration, but the model is {model.pk}.")
    for effect in model.effects:
        if not (covariate := covariates.get(effect.covariate)):
            raise OptionError(
                f"{effect.parameter} depends on {effect.covariate!r}, so declare it: "
                f"covariates={{{effect.covariate!r}: spx.Covariate(...)}}."
            )
        values = pl.Series(covariate.range) if covariate.range else covariate.level_column()
        for level in effect.multipliers or ():
            require_choice(f"{effect.covariate} level", level, list(map(label_of, values)))
        with np.errstate(all="ignore"):
            is_bounded = (np.abs(np.log10(effect.factor(values))) < LARGEST_EFFECT_DECADES).all()
        is_defined = effect.multipliers is not None or (
            values.dtype.is_numeric() and (effect.power is None or (values > 0).all())
        )
        if not (is_bounded and is_defined):
            raise OptionError(
                f"The effect of {effect.covariate!r} is undefined or over a million-fold at "
                f"{listing(values)}. A slope needs numbers and a power positive ones; for labels, "
                "use multipliers=."
            )


def simulate(
    model: StructuralModel,
    design: TrialDesign,
    covariates: Mapping[str, Covariate],
    n_subjects: int,
    rng: np.random.Generator,
) -> pl.DataFrame:
    protocol.require_size(design, model.endpoints, n_subjects)
    drawn = draw_covariates(covariates, n_subjects, rng)
    cohort = protocol.assign_cohorts(design, n_subjects)
    layout = protocol.lay_out(design, model.endpoints, cohort, drawn, rng)
    dv = observe(model, model.draw_parameters(drawn, n_subjects, rng), layout, rng)
    return layout.table(dv, design.limits)


def observe(
    model: StructuralModel,
    parameters: Parameters,
    layout: protocol.TrialRows,
    rng: np.random.Generator,
) -> np.ndarray:
    """The measured value on each row, before censoring; NaN on dose rows."""
    rows = np.flatnonzero(layout.endpoint != protocol.DOSE_ROW)
    course = chart(model, parameters, layout.dosing, layout.subject[rows], layout.time[rows])
    with np.errstate(all="ignore"):
        predicted = predict(model, parameters, course, is_pd=layout.endpoint[rows] == 1)
    if not np.isfinite(predicted).all():
        raise GenerationError(
            "The model could not be solved for every subject. Check its equations, and the units "
            "of its typical values."
        )
    dv = np.full(len(layout.time), np.nan)
    for code, name in enumerate(model.endpoints):
        own = layout.endpoint[rows] == code
        dv[rows[own]] = model.residual[name].observe(predicted[own], rng)
    return dv
