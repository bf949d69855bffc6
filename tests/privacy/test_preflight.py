import json

import numpy as np
import polars as pl
import pytest
from public_inputs import COVARIATES, CP, FOURFOLD, NO_NOISE, PK_PRIOR, oral, simulated, three_arms

import synpmx_frames as spx
from synpmx_frames.privacy import expected_error
from synpmx_frames.privacy.mechanisms import Budget, MedianSearch
from synpmx_frames.table.frames import library_of, to_polars


def row(plan):
    return to_polars(plan.table).row(0, named=True)


def test_the_worked_example(make, library):
    spx.disable_dp_engines()
    plan = make(simulated(oral(), three_arms(60))).pmx.preflight(0.5)
    assert (plan.d, round(plan.f, 3), plan.verdict) == (2, 0.067, "consider a smaller epsilon")
    figures = row(plan)
    assert figures["prior_fold"] == 16
    assert figures["expected_fold_error"] == pytest.approx(1.203025, abs=1e-6)
    names = ("engine_fold_error", "engine_fold_error_p90", "prior_only_fold_error")
    assert [figures[name] for name in names] == pytest.approx([1.04, 1.10, 2.0], abs=0.015)
    assert figures == row(spx.preflight(0.5, 60, PK_PRIOR))
    assert "not for release" in repr(plan) and "0.25 to 4 is assumed" in repr(plan)
    assert (library_of(plan.table), plan.table.pmx.provenance.kind) == (library, "restricted")
    assert json.loads(json.dumps(plan.to_dict()))["d"] == 2
    assert spx.ledger().empty


@pytest.mark.parametrize(
    ("n", "verdict"),
    [(2, "worthless"), (3, "marginal"), (4, "worthwhile"), (19, "worthwhile"), (20, "consider")],
)
def test_verdicts(n, verdict):
    plan = spx.preflight(1, n)
    assert plan.verdict.startswith(verdict) and not plan.restricted
    assert row(plan)["expected_fold_error"] == pytest.approx(min(16 ** (2 / n), 4))


def test_every_prior_and_covariate_takes_a_share():
    plan = spx.preflight(0.5, 30, spx.Priors(pk=FOURFOLD, pd=FOURFOLD), covariates=COVARIATES)
    assert (plan.d, list(plan.table["quantity"])) == (5, ["pk", "pd"])
    assert row(plan)["engine_fold_error"] > row(spx.preflight(0.5, 30))["engine_fold_error"]


def test_a_poor_design_shows_in_the_simulated_error():
    def error(**options):
        plan = spx.preflight(1, 60, model=oral(), design=three_arms(**options))
        return row(plan)["engine_fold_error"]

    assert error() == pytest.approx(1.04, abs=0.01)
    assert error(sampling=[0.25, 0.5, 1]) > 1.15
    assert error(sampling=[1, 2]) > 2  # nobody has three samples


def test_the_simulated_error_is_that_of_opendp():
    search, rng = MedianSearch(*FOURFOLD.log_range, 0.29), np.random.default_rng(0)
    truths, foretold = expected_error.trials(search, 0.25, 10, None, rng)
    real = [Budget(0.25).median("x", rng.normal(t, 0.29, 10), search, 10, 1) for t in truths]
    near = [np.mean(np.abs(released - truths) < 0.35) for released in (foretold, real)]
    assert near[0] == pytest.approx(near[1], abs=0.11)  # five standard errors


@pytest.mark.parametrize(
    ("n", "knots", "verdict"), [(20, 3, "worthless"), (30, 3, "marginal"), (300, 7, "worthwhile")]
)
def test_empirical_plan(n, knots, verdict):
    plan = spx.preflight(1, n, engine="empirical", design=three_arms(n), endpoints=CP)
    assert (row(plan)["knots"], plan.verdict, plan.d) == (knots, verdict, knots + 4)
    assert plan.g == pytest.approx(50 / 85 / knots * n)
    assert spx.preflight(1, n, engine="empirical").verdict == verdict


@pytest.mark.parametrize(
    "inputs", [{"model": oral()}, {"engine": "empirical", "endpoints": CP}], ids=["model", "curves"]
)
def test_the_confidential_check_finds_what_the_engine_would_drop_in_silence(make, inputs):
    table = simulated(oral(), three_arms(12), covariates=COVARIATES)
    table = table.with_columns(DVID=pl.when(pl.col("ID") <= 2).then("DVID"), SEX=pl.lit("female"))
    with pytest.warns(spx.PmxWarning, match="DVID holds 'cp'.* SEX holds 'female'"):
        plan = make(table).pmx.preflight(1, design=three_arms(), covariates=COVARIATES, **inputs)
    assert plan.usable == {"cp": 2, "WT": 12, "SEX": 0}
    assert "Only 2 of 12 people have a usable cp" in repr(plan)


def test_the_confidential_check_names_a_role_that_the_engine_would_not_take():
    study = spx.prior(oral(), three_arms(), seed=1).rename(columns={"CENS": "FLAG"})
    with pytest.warns(spx.PmxWarning, match=r"with_roles\(cens='FLAG'\)"):
        study.pmx.preflight(1)
    assert "FLAG" not in repr(study.pmx.with_roles(cens="FLAG").pmx.preflight(1))


def test_endpoints_are_not_ignored_when_the_engine_is_forgotten():
    with pytest.raises(spx.OptionError, match="engine='empirical'"):
        spx.preflight(1, 60, design=three_arms(), endpoints=CP)


@pytest.mark.parametrize("epsilon", [0, -1, float("inf"), float("nan"), "1", True, None])
def test_epsilon_is_a_positive_number(epsilon):
    with pytest.raises(spx.OptionError, match="epsilon must be"):
        spx.preflight(epsilon, 60)


def in_ng_per_ml(**design):
    """Doses in mg and a true clearance of 15 L/h, with DV in ng/mL."""
    return simulated(oral({"cl": 15}, concentration_scale=1000), three_arms(**design))


def test_a_model_that_never_reaches_the_lloq_is_worthless_and_spends_nothing(make):
    design = three_arms(lloq=5)
    plan = spx.preflight(1, 60, model=oral(), design=design)
    assert plan.verdict == "worthless"
    assert "concentration_scale=1000" in plan.notes[0]
    with pytest.raises(spx.OptionError, match="below the design's LLOQ of 5"):
        make(in_ng_per_ml(lloq=5)).pmx.calibrated(oral(), design, PK_PRIOR, 1)
    assert spx.ledger().empty


@pytest.mark.parametrize(("scale", "ratio"), [(1, r"\d{3}\."), (1e6, r"0\.000\d")])
def test_data_in_other_units_than_the_model_make_a_release_worthless(make, scale, ratio):
    model = oral(concentration_scale=scale)
    with pytest.warns(spx.PmxWarning, match=f"about {ratio}.* times the model's"):
        plan = make(in_ng_per_ml()).pmx.preflight(1, model=model, design=three_arms())
    assert plan.verdict == "worthless"


def test_data_outside_an_endpoints_range_make_a_release_worthless(make):
    with pytest.warns(spx.PmxWarning, match="outside its range"):
        plan = make(in_ng_per_ml()).pmx.preflight(
            4, engine="empirical", design=three_arms(), endpoints=CP
        )
    assert plan.verdict == "worthless"


def test_a_model_that_states_its_scale_is_corrected_in_its_own_units(make, recwarn):
    study, design = make(in_ng_per_ml(lloq=5)), three_arms(lloq=5)
    model = oral(concentration_scale=1000)
    assert study.pmx.preflight(1, model=model, design=design).verdict.startswith("consider")
    result = study.pmx.calibrated(model, design, PK_PRIOR, 1, seed=1, **NO_NOISE)
    assert result.pmx.release().values["corrections"]["pk"] == pytest.approx(1.5, rel=0.1)
    assert result["DV"].median() == pytest.approx(study["DV"].median(), rel=0.25)
    assert not recwarn


def test_an_engine_no_better_than_the_prior_is_worthless_whatever_the_size():
    plan = spx.preflight(1, 600, model=oral(), design=three_arms(600, sampling=[1, 2]))
    assert plan.verdict == "worthless"
    assert "with no data" in plan.notes[0]
