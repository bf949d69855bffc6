"""`fit_pk()` as a user meets it."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import synpmx_frames as spx

COVARIATES = {
    "WT": spx.Covariate((40, 130), source="test"),
    "SEX": spx.Covariate(levels=["F", "M"], probabilities=[1, 2], source="test"),
    "MARKER": spx.Covariate((-3, 3), source="test"),
    "AGE": spx.Covariate((20, 80), source="test"),
}
MODEL = spx.StructuralModel(
    "1cmt_oral",
    {"cl": 5, "v": 40, "ka": 1.2, "baseline": 50},
    pd="constant",
    iiv={"cl": 0.25, "v": 0.2, "ka": 0.3},
    effects=[
        spx.Effect("cl", "WT", power=1.2, reference=85),
        spx.Effect("v", "SEX", multipliers={"F": 0.7}),
        spx.Effect("ka", "MARKER", slope=0.3, reference=0),
    ],
    source="test",
)
DESIGN = spx.TrialDesign(
    dose_levels=[50, 200], sampling=[0, 0.3, 0.7, 1.5, 3, 6, 12, 24], lloq=0.05, source="test"
)


@pytest.fixture(scope="module")
def table():
    trial = spx.prior(
        MODEL, DESIGN, covariates=COVARIATES, n_subjects=120, seed=1, library="polars"
    )
    return pl.DataFrame(trial.to_dict())


@pytest.fixture(scope="module")
def fit(make, table):
    return make(table).pmx.fit_pk()


def rows(fit, kind):
    return {row["parameter"]: row for row in fit.to_dict()["parameters"] if row["kind"] == kind}


def test_the_model_and_its_covariate_effects_are_found(fit):
    assert (fit.endpoint, fit.name, fit.n_subjects) == ("cp", "1cmt_oral", 120)
    found = {name.split(",")[0]: row for name, row in rows(fit, "covariate").items()}
    assert sorted(found) == ["cl: WT", "ka: MARKER", "v: SEX = F"]
    found |= rows(fit, "typical") | rows(fit, "residual")
    truth = {"cl: WT": 1.2, "ka: MARKER": 0.3, "v: SEX = F": 0.7, "cl": 5, "v": 40, "ka": 1.2}
    for name, value in (truth | {"proportional": 0.15}).items():
        assert abs(found[name]["estimate"] - value) < 3 * found[name]["se"] < 0.5 * value
    for name, row in rows(fit, "between-subject SD").items():
        assert abs(row["estimate"] - MODEL.iiv[name]) < 3 * row["se"] < 0.15


def test_a_covariate_that_moves_several_parameters_is_found(library):
    effects = [spx.Effect(name, "WT", power=2, reference=85) for name in ("cl", "v", "ka")]
    model = replace(MODEL, effects=effects, iiv=dict.fromkeys(MODEL.iiv, 0.1))
    trial = spx.prior(model, DESIGN, covariates=COVARIATES, n_subjects=40, seed=1, library=library)
    found = {(e.parameter, e.covariate): e.power for e in trial.pmx.fit_pk().model.effects}
    assert found == pytest.approx({(e.parameter, "WT"): 2 for e in effects}, abs=0.4)


def test_declared_covariates_are_the_only_ones_tried(make, table):
    fit = make(table).pmx.with_roles(covariates=["AGE"]).pmx.fit_pk()
    assert fit.model.effects == ()


def test_the_result_is_restricted_and_prints_no_subject(fit, make, table):
    assert "not releasable" in repr(fit) and "individual" not in repr(fit)
    assert list(fit.individual.columns) == ["ID", "cl", "v", "ka"]
    assert list(fit.individual["ID"]) == list(range(1, 121))
    assert isinstance(fit.individual, type(make(table)))
    for frame in (fit.parameters, fit.candidates, fit.individual):
        assert frame.pmx.provenance.kind == "restricted"
    json.dumps(fit.to_dict(), allow_nan=False)


def test_simulating_from_the_fit_is_like_the_source_and_says_where_it_came_from(fit, table):
    model = replace(fit.model, source="a paper")
    trial = spx.prior(
        model, DESIGN, covariates=COVARIATES, n_subjects=600, library="polars", seed=1
    )
    new, old = (np.log(t.filter(DVID="cp", NTIME=6, DOSE=200)["DV"]) for t in (trial, table))
    assert (new.mean(), new.std()) == pytest.approx((old.mean(), old.std()), abs=0.08)
    assert "fitted to real data, with no privacy guarantee" in repr(trial.pmx.provenance)


def test_the_private_engines_refuse_the_model(fit, make, table):
    priors = spx.Priors(pk=spx.Prior((0.25, 4), "test"))
    with pytest.warns(spx.PmxWarning):
        spx.enable_dp_engines()
    try:
        for model in (fit.model, replace(fit.model, source="a paper")):
            with pytest.raises(spx.PrivacyError, match="fitted to real data"):
                make(table).pmx.calibrated(model, DESIGN, priors, 1, covariates=COVARIATES)
            with pytest.raises(spx.PrivacyError, match="fitted to real data"):
                spx.preflight(1, 100, model=model)
    finally:
        spx.disable_dp_engines()


@pytest.mark.parametrize("model", ["1cmt_iv", "2cmt_oral", "1cmt_oral_lag", "3cmt_oral_lag"])
def test_a_named_model_is_fitted_however_badly_it_suits(make, table, model):
    assert make(table.filter(pl.col("ID") < 15)).pmx.fit_pk(model=model).name == model


def test_what_cannot_be_fitted_is_refused_with_the_reason(make, table):
    table = table.filter(pl.col("ID") < 15)
    metabolite = table.filter(DVID="cp").with_columns(DVID=pl.lit("m"), DV=pl.col("DV") / 2)
    both = make(pl.concat([table, metabolite]).sort("ID", "TIME", maintain_order=True))
    assert both.pmx.fit_pk("m").endpoint == "m"
    for frame, options, error, words in [
        (both, {}, spx.OptionError, "'cp', 'm' all look like concentrations"),
        (both, {"endpoint": "cpp"}, spx.OptionError, "Did you mean 'cp'"),
        (both, {"model": "4cmt_oral"}, spx.OptionError, "model='4cmt_oral' is not known"),
        (both, {"endpoint": "pd"}, spx.GenerationError, "No compartment model fits 'pd'"),
        (make(table), {"model": "1cmt_mixed"}, spx.GenerationError, "No 1cmt_mixed model"),
        (make(table.filter(EVID=0)), {}, spx.GenerationError, "no dose"),
    ]:
        with pytest.raises(error, match=words):
            frame.pmx.fit_pk(**options)
