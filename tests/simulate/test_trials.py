"""Populations, protocols, the output frame and the example study."""

import random

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from public_inputs import COVARIATES, EXACT, observed, oral, simulated, three_arms

import synpmx_frames as spx
from synpmx_frames.table.frames import library_of, to_polars
from synpmx_frames.table.study import open_study

COLUMNS = "ID TIME NTIME TAD OCC DV AMT RATE EVID CMT DVID MDV CENS DOSE"


def design_of(**options):
    return spx.TrialDesign(**{"sampling": [1], "visit_window": 0} | options, source="test")


def individual_parameters(covariates=None, **options):
    """Clearance and volume, read back from two exact samples after a bolus."""
    model = spx.StructuralModel(
        "1cmt_iv", {"cl": 10, "v": 70}, residual=spx.Residual(cv=0), source="test", **options
    )
    design = design_of(dose_levels=[100], sampling=[1, 2])
    table = observed(simulated(model, design, n_subjects=20_000, covariates=covariates))
    first, second = table["DV"].to_numpy().reshape(-1, 2).T
    volume = 100 * second / first**2
    return np.log(first / second) * volume, volume, table[::2]


def test_medians_cvs_and_correlation_are_recovered():
    cl, v, _ = individual_parameters(iiv={"cl": 0.5, "v": 0.2}, correlation={("v", "cl"): -0.6})
    assert [np.median(cl), np.median(v)] == pytest.approx([10, 70], rel=0.015)
    assert [cl.std() / cl.mean(), v.std() / v.mean()] == pytest.approx([0.5, 0.2], rel=0.03)
    assert np.corrcoef(np.log(cl), np.log(v))[0, 1] == pytest.approx(-0.6, abs=0.02)


def test_default_variability_and_a_singular_correlation():
    cl, v, _ = individual_parameters(correlation=np.ones((2, 2)))
    assert [cl.std() / cl.mean(), v.std() / v.mean()] == pytest.approx([0.3, 0.2], rel=0.03)
    assert np.corrcoef(np.log(cl), np.log(v))[0, 1] == pytest.approx(1)


def test_covariates_drive_the_profile():
    effects = [
        spx.Effect("cl", "WT", power=0.75, reference=70),
        spx.Effect("cl", "SEX", multipliers={"F": 0.8}),
        spx.Effect("v", "WT", slope=0.01, reference=70),
    ]
    cl, v, people = individual_parameters(COVARIATES, iiv={}, effects=effects)
    weight, is_female = people["WT"].to_numpy(), (people["SEX"] == "F").to_numpy()
    np.testing.assert_allclose(cl, 10 * (weight / 70) ** 0.75 * np.where(is_female, 0.8, 1))
    np.testing.assert_allclose(v, 70 * np.exp(0.01 * (weight - 70)))
    assert (weight.min(), weight.max()) == (40, 120)
    assert [weight.mean(), weight.std(), is_female.mean()] == pytest.approx(
        [80, 13.3, 0.5], rel=0.03
    )


@pytest.mark.parametrize(
    ("residual", "median", "sd"),
    [
        (spx.Residual(), 50, 0.15 * 50 * 1.011),
        (spx.Residual("proportional", cv=0.1), 50, 5),
        (spx.Residual("additive", sd=3), 50, 3),
        (spx.Residual("combined", cv=0.08, sd=3), 50, 5),
    ],
)
def test_residual_error_is_per_endpoint(residual, median, sd):
    errors = {"cp": spx.Residual(cv=0), "pd": residual}
    model = oral({"baseline": 50}, pd="constant", iiv={}, residual=errors)
    table = simulated(model, design_of(dose_levels=[10]), n_subjects=20_000)
    dv = observed(table, "pd")["DV"]
    assert [dv.median(), dv.std()] == pytest.approx([median, sd], rel=0.02)
    assert observed(table)["DV"].n_unique() == 1


def test_the_frame(library):
    state = np.random.get_state()[1].copy(), random.getstate()  # noqa: NPY002
    model, design = oral({"baseline": 5}, pd="constant"), three_arms(lloq=0.05)
    frame = spx.prior(model, design, covariates=COVARIATES, seed=3, library=library)
    table = to_polars(frame)
    assert library_of(frame) == library
    assert table.columns == [*COLUMNS.split(), "WT", "SEX"]
    assert set(table.select("EVID", "CMT", "DVID").rows()) == {
        (1, 1, None),
        (0, 2, "cp"),
        (0, 3, "pd"),
    }
    assert table.equals(simulated(model, design, 3, covariates=COVARIATES))
    assert not table.equals(simulated(model, design, 4, covariates=COVARIATES))
    assert observed(table)["DV"].min() == 0.05
    assert ((table["DV"] == 0.05).fill_null(False) == (table["CENS"] == 1)).all()
    provenance = frame.pmx.provenance
    assert (provenance.kind, provenance.seed, provenance.unchanged) == ("synthetic", 3, True)
    assert spx.StructuralModel(**provenance.options["model"]) == model
    assert spx.TrialDesign(**provenance.options["design"]) == design
    assert frame.pmx.roles.covariates == ("WT", "SEX")
    assert (np.random.get_state()[1] == state[0]).all()  # noqa: NPY002
    assert random.getstate() == state[1]


def test_escalation_per_kg_with_sampling_per_dose():
    design = design_of(
        dose_escalation=[[1, 2, 4], [0, 3, 6]],
        dose_times=[0, 48, 72],
        sampling=[[2], None, [0, 2]],
        per_kg="WT",
    )
    table = simulated(oral(), design, n_subjects=2, covariates=COVARIATES)
    assert table["TIME"].to_list() == [0, 2, 48, 72, 72, 74] * 2
    assert table["EVID"].to_list() == [1, 0, 1, 0, 1, 0] * 2
    assert table["OCC"].to_list() == [1, 1, 2, 2, 3, 3] * 2
    assert table["DOSE"].to_list() == [1, 1, 2, 2, 4, 4, 0, 0, 3, 3, 6, 6]
    np.testing.assert_allclose(table["AMT"], table["DOSE"] * table["WT"] * table["EVID"])


@pytest.mark.parametrize(("n", "sizes"), [(None, [6, 3, 1]), (5, [3, 2]), (14, [9, 4, 1])])
def test_cohorts_are_apportioned_by_largest_remainder(n, sizes):
    table = simulated(oral(**EXACT), three_arms(cohort_sizes=[6, 3, 1]), n_subjects=n)
    assert table.filter(EVID=1).group_by("DOSE").len().sort("DOSE")["len"].to_list() == sizes


def test_drop_outs_lose_their_later_doses_and_missed_visits_do_not():
    def counts(**options):
        table = simulated(oral(), three_arms(3000, n_doses=10, sampling=[2], **options))
        return table.group_by("ID").agg(doses=pl.sum("EVID"), rows=pl.len())

    stopped = counts(dropout=0.3).filter(pl.col("rows") < 20)
    assert stopped.height == pytest.approx(900, abs=5)
    assert stopped["doses"].mean() == pytest.approx(5, abs=0.3)
    missed = counts(missed_visits=0.2)
    assert (missed["doses"] == 10).all()
    assert missed["rows"].mean() == pytest.approx(18, abs=0.1)


@given(
    st.lists(st.floats(-2, 40).map(lambda t: round(t, 1)), min_size=1, max_size=6),
    st.integers(1, 3),
    st.floats(0, 0.9),
)
def test_any_protocol_gives_a_valid_table(sampling, n_doses, window):
    design = three_arms(6, sampling=sampling, n_doses=n_doses, visit_window=window, dropout=0.3)
    frame = spx.prior(oral(), design, seed=1, library="polars")
    assert frame.pmx.check().filter(severity="error").is_empty()
    tad = open_study(frame).events.tad
    np.testing.assert_allclose(frame["TAD"].to_numpy()[~np.isnan(tad)], tad[~np.isnan(tad)])
    dose_before = 24 * (frame["OCC"] - 1)
    assert (
        (frame["TIME"] - frame["NTIME"]).abs()
        <= window * (frame["NTIME"] - dose_before).abs() + 1e-8
    ).all()


def test_the_example_study(library):
    study = spx.example(library=library)
    table = to_polars(study)
    assert table.equals(to_polars(spx.example()))
    assert not table.equals(to_polars(spx.example(seed=2)))
    assert (library_of(study), study.pmx.provenance.kind) == (library, "source")
    assert (study.pmx.roles.strata, study.pmx.roles.cens) == (("ARM",), "CENS")
    assert set(to_polars(study.pmx.check())["rule"]) == {"amt_zero"}
    assert table.group_by("ARM").agg(pl.n_unique("ID"))["ID"].to_list() == [15] * 4
    assert table.group_by("ID").len()["len"].n_unique() > 3
    assert observed(table).filter(ARM="Placebo")["CENS"].min() == 1
    peak = dict(observed(table, "pd").filter(NTIME=2).group_by("ARM").agg(pl.mean("DV")).rows())
    assert peak["200 mg"] < peak["50 mg"] < peak["Placebo"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: spx.StructuralModel("1cmt_iv", {"cl": 1, "v": 1}), "needs source"),
        (lambda: spx.TrialDesign(dose_levels=[1], sampling=[1], source=" "), "needs source"),
        (lambda: spx.Covariate((1, 2)), "needs source"),
        (lambda: spx.StructuralModel("1cmt_orl", {}, source="x"), "Did you mean '1cmt_oral'"),
        (lambda: spx.StructuralModel("2cmt_iv", {"cl": 1, "v": 1}, source="x"), "q, v2"),
        (lambda: oral({"CL": 1}), "no parameter 'CL'. Did you mean 'cl'"),
        (lambda: oral({"cl": 0}), "above 0"),
        (lambda: oral({"cl": float("nan")}), "finite"),
        (lambda: oral(iiv={"q": 0.2}), "no parameter 'q'"),
        (lambda: oral(correlation=[[1, 2], [2, 1]]), "semidefinite"),
        (lambda: oral(correlation=[[1]]), "in the order cl, v"),
        (lambda: oral(residual={"pd": spx.Residual()}), "residual endpoint"),
        (lambda: spx.Residual("additive"), "sd must be"),
        (lambda: spx.Residual(cv=15), "For 15%, give 0.15"),
        (lambda: oral(iiv={"cl": 30}), "For 30%, give 0.3"),
        (lambda: oral(residual=0.2), "takes a spx.Residual"),
        (lambda: spx.Covariate(["F", "M"], source="x"), "use levels="),
        (lambda: spx.Covariate((2, 1), source="x"), "lower < upper"),
        (lambda: spx.Covariate(levels=["F", 1], source="x"), "all text or all numbers"),
        (lambda: spx.Effect("cl", "WT", power=1), "reference"),
        (lambda: three_arms(cohort_sizes=[1, 2]), "needs 3 sizes"),
        (lambda: three_arms(dose_escalation=[1, 2]), "one list"),
        (lambda: design_of(dose_escalation=[[1, 2], [1]]), "equally long"),
        (lambda: design_of(dose_escalation=[1, 2], n_doses=3), "number of doses"),
        (lambda: three_arms(dose_times=[0, 0]), "must rise"),
        (lambda: three_arms(sampling=[[1], [2]]), "2 lists for 1 doses"),
        (lambda: three_arms(sampling=[]), "sampling needs"),
        (lambda: three_arms(dropout=30), "from 0 to 1"),
        (lambda: spx.prior(oral(), three_arms(None)), "n_subjects"),
        (lambda: spx.prior(three_arms(), oral()), "must be a spx.StructuralModel"),
        (lambda: spx.prior(oral(), three_arms(duration=1)), "infusion duration"),
        (lambda: spx.prior(oral(), three_arms(per_kg="WT")), "per 'WT'"),
        (lambda: spx.prior(oral(), three_arms(sampling={"pd": [1]})), "sampling endpoint"),
        (lambda: spx.prior(oral(), three_arms(), covariates={"DV": COVARIATES["WT"]}), "Rename"),
        (lambda: spx.prior(oral(), three_arms(), n_subjects=10**9), "over the limit"),
        (lambda: spx.example(0), "at least 1"),
    ],
)
def test_bad_input_is_explained(build, message):
    with pytest.raises(spx.PmxError, match=message):
        build()


@pytest.mark.parametrize(
    ("effect", "message"),
    [
        (spx.Effect("cl", "AGE", slope=1, reference=1), "declare it"),
        (spx.Effect("cl", "SEX", multipliers={"female": 2}), "SEX level"),
        (spx.Effect("cl", "SEX", power=1, reference=1), "use multipliers"),
        (spx.Effect("v", "Z", power=2, reference=1), "a power positive ones"),
        (spx.Effect("cl", "WT", slope=50, reference=70), "million-fold"),
    ],
)
def test_an_effect_must_suit_its_covariate(effect, message):
    covariates = COVARIATES | {"Z": spx.Covariate((-2, 2), source="test")}
    with pytest.raises(spx.OptionError, match=message):
        spx.prior(oral(effects=[effect]), three_arms(), covariates=covariates)


@pytest.mark.parametrize("rhs", [lambda t, y, p: [-y[0]], lambda t, y, p: -y[0]])
def test_equations_must_give_a_derivative_for_each_state(rhs):
    model = spx.StructuralModel(spx.OdeSystem(rhs, 2), {"v": 1}, source="test")
    with pytest.raises(spx.OptionError, match="n_states=2"):
        spx.prior(model, three_arms(3))


def test_the_full_example_is_the_same_study_with_columns_that_agree_with_it(library):
    plain = to_polars(spx.example(library=library))
    study = spx.example(full=True, library=library).pmx.validate()
    full = to_polars(study)
    assert full.select(plain.columns).equals(plain)
    assert study.pmx.summary().observations == plain["EVID"].eq(0).sum()
    assert full["USUBJID"].n_unique() == full.select("ID", "USUBJID").n_unique() == 60
    since = (pl.col("ADTM") - pl.col("ADTM").first().over("ID")).dt.total_minutes() / 60
    assert full.select((since - pl.col("TIME")).abs().max()).item() < 1 / 60
    assert np.allclose(full["BMI"], full["WT"] / full["HT"] ** 2 * 1e4, atol=0.051)
    assert (full["BLQFL"] == "Y").sum() == full["CENS"].sum() > 0


@pytest.mark.parametrize("kind", ["linear", "saturable", "own"])
def test_the_concentration_scale_changes_the_unit_of_every_concentration_and_nothing_else(kind):
    def trial(scale):
        typical = {"cl": 4, "v": 20, "kin": 10, "kout": 0.1, "imax": 0.8, "ic50": 1 * scale}
        typical |= {"q": 6, "v2": 60} if kind != "own" else {}
        typical |= {"vmax": 5, "km": 2 * scale} if kind == "saturable" else {}
        own = spx.OdeSystem(lambda t, y, p: [-p["cl"] / p["v"] * y[0]], 1, vectorised=True)
        pk = own if kind == "own" else "2cmt_iv"
        options = {"pd": "inhibit_input", "concentration_scale": scale, "source": "test"}
        return simulated(spx.StructuralModel(pk, typical, **options), three_arms(3))

    in_mg, in_ng = trial(1), trial(1000)
    assert np.allclose(observed(in_ng)["DV"], 1000 * observed(in_mg)["DV"])
    assert np.allclose(observed(in_ng, "pd")["DV"], observed(in_mg, "pd")["DV"])
    assert in_ng["AMT"].equals(in_mg["AMT"])
