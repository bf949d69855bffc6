"""What the engines learn. Most tests switch the noise off, to see the estimate alone."""

import math

import numpy as np
import polars as pl
import pytest
from public_inputs import (
    COVARIATES,
    CP,
    EXACT,
    FOURFOLD,
    NO_NOISE,
    PK_PRIOR,
    fold,
    observed,
    oral,
    simulated,
    three_arms,
)

import synpmx_frames as spx
from synpmx_frames.table.frames import library_of, to_polars

pytestmark = pytest.mark.filterwarnings("ignore::synpmx_frames.PmxWarning")

GRID_STEP = 0.011
EMAX = {"baseline": 50, "emax": -20, "ec50": 0.3}


def learned(frame, model, design, priors=PK_PRIOR, **options):
    result = frame.pmx.calibrated(model, design, priors, 1, n_subjects=1, **NO_NOISE, **options)
    return result.pmx.release().values["corrections"]


def test_a_private_release_corrects_the_model(make, library):
    design = three_arms(300)
    source = make(simulated(oral({"cl": 25}), design))
    result = source.pmx.calibrated(oral(), design, PK_PRIOR, epsilon=2)
    assert library_of(result) == library and result.pmx.provenance.unchanged
    assert fold(result.pmx.release().values["corrections"]["pk"], 2.5) < 1.15
    late = [observed(f).filter(NTIME=4, DOSE=100)["DV"].median() for f in (source, result)]
    assert fold(*late) < 1.35
    assert to_polars(result.pmx.check()).is_empty()


def test_both_libraries_give_the_same_values():
    table, options = simulated(oral({"cl": 4}), three_arms()), {"seed": 1, **NO_NOISE}
    for run in (
        lambda frame: frame.pmx.calibrated(oral(), three_arms(), PK_PRIOR, 1, **options),
        lambda frame: frame.pmx.empirical(three_arms(), CP, 1, **options),
    ):
        assert to_polars(run(table.to_pandas())).equals(to_polars(run(table.lazy())))


@pytest.mark.parametrize(
    ("pk", "typical", "protocol"),
    [
        ("1cmt_oral", {"ka": 1, "tlag": 0.3, "f": 0.5}, {"lloq": 0.05}),
        ("2cmt_iv", {"q": 5, "v2": 90}, {"n_doses": 3}),
        ("1cmt_infusion", {}, {"duration": 3, "per_kg": "WT"}),
        ("1cmt_oral", {"ka": 1, "vmax": 4, "km": 0.2}, {}),
    ],
)
def test_each_kind_of_model_recovers_its_correction(make, pk, typical, protocol):
    def model(scale):
        values = {"cl": 10, "v": 70} | typical
        values |= {name: values[name] * scale for name in ("cl", "vmax") if name in values}
        effects = [spx.Effect("cl", "WT", power=2, reference=50)]
        return spx.StructuralModel(pk, values, effects=effects, source="test", **EXACT)

    design = three_arms(6, **protocol)
    source = make(simulated(model(0.6), design, covariates=COVARIATES))
    assert fold(learned(source, model(1), design, covariates=COVARIATES)["pk"], 0.6) < 1 + GRID_STEP


def test_a_users_equations_name_the_parameter_to_correct():
    system = spx.OdeSystem(lambda t, y, p: [-p["k"] * y[0]], 1, clearance="k")
    public, true = (
        spx.StructuralModel(system, {"k": k, "v": 70}, source="test", **EXACT) for k in (0.1, 0.2)
    )
    source = simulated(true, three_arms(3))
    result = source.pmx.calibrated(public, three_arms(3), PK_PRIOR, 1, seed=1, **NO_NOISE)
    assert fold(result.pmx.release().values["corrections"]["pk"], 2) < 1 + GRID_STEP
    with pytest.raises(spx.OptionError, match="ode="):
        result.pmx.regenerate()
    assert result.pmx.regenerate(1, ode=system).equals(result)


def bolus_table(doses, times):
    """One person's exact concentrations after `doses` of 100, with clearance 5 and volume 70."""
    dv = [sum(math.exp((d - t) / 14) for d in doses if d <= t) * 100 / 70 for t in times]
    return pl.DataFrame({"ID": "a", "TIME": np.array(times, float), "DV": dv, "EVID": 0})


def dose_row(time=0.0, **cells):
    return pl.DataFrame({"ID": "a", "TIME": time, "EVID": 1, "AMT": 100.0} | cells)


SINGLE = [dose_row(), bolus_table([0], [0, 2, 9])]


@pytest.mark.parametrize(
    "parts",
    [
        pytest.param(SINGLE, id="a sample listed after its dose"),
        pytest.param([part.drop("EVID") for part in SINGLE], id="no EVID"),
        pytest.param([part.cast(pl.String) for part in SINGLE], id="text"),
        pytest.param([p.with_columns(pl.col("TIME") + 1.7e9) for p in SINGLE], id="late start"),
        pytest.param([dose_row(EVID=101), SINGLE[1].reverse()], id="classic code, unsorted"),
        pytest.param([*SINGLE, dose_row(EVID=4), SINGLE[1]], id="reset"),
        pytest.param(
            [*SINGLE, SINGLE[1][-1].with_columns(DV=99.0, MDV=1)], id="an excluded sample"
        ),
        pytest.param(
            [dose_row(ADDL=10**9, II=12), bolus_table([0, 12, 24], [1, 13, 30])], id="ADDL"
        ),
        pytest.param(
            [dose_row(SS=1, II=12), bolus_table(range(-1200, 1, 12), [1, 5, 11])], id="SS"
        ),
    ],
)
def test_dosing_conventions(make, parts):
    model = spx.StructuralModel("1cmt_iv", {"cl": 10, "v": 70}, source="test", **EXACT)
    source = make(pl.concat(parts, how="diagonal_relaxed"))
    assert fold(learned(source, model, three_arms())["pk"], 0.5) < 1 + GRID_STEP


def test_one_odd_sample_before_unsampled_days_does_not_decide(make):
    model = spx.StructuralModel("1cmt_iv", {"cl": 10, "v": 70}, source="test", **EXACT)
    samples = bolus_table(range(0, 480, 24), [1, 4, 12, 23, 457, 460, 468, 479])
    samples = samples.with_columns(DV=pl.when(TIME=23).then(pl.col("DV") * 2).otherwise("DV"))
    source = make(pl.concat([dose_row(ADDL=19, II=24), samples], how="diagonal_relaxed"))
    assert fold(learned(source, model, three_arms())["pk"], 0.5) < 1.1


def test_a_classic_infusion_is_read_from_its_start_and_stop(make):
    def model(cl):
        return spx.StructuralModel("1cmt_iv", {"cl": cl, "v": 70}, source="test", **EXACT)

    table = simulated(model(5), three_arms(3, duration=3))
    start = table.filter(EVID=1).with_columns(EVID=pl.lit(10101, pl.Int64), AMT="RATE")
    stop = start.with_columns(TIME=3.0, AMT=-pl.col("AMT"))
    classic = pl.concat([table.filter(EVID=0), start, stop]).sort("ID", "TIME").drop("RATE")
    assert fold(learned(make(classic), model(10), three_arms())["pk"], 0.5) < 1 + GRID_STEP


@pytest.mark.parametrize(
    ("pd", "typical", "scaled"),
    [
        ("emax", EMAX, ("baseline", "emax")),
        ("linear", {"baseline": 50, "slope": -1}, ("baseline", "slope")),
        ("inhibit_input", {"kin": 9, "kout": 0.3, "imax": 0.9, "ic50": 0.2}, ("kin",)),
    ],
)
def test_the_response_is_scaled_after_the_pk_correction(make, pd, typical, scaled):
    true = oral(typical | {"cl": 30} | {k: 1.5 * typical[k] for k in scaled}, pd=pd, **EXACT)
    table = simulated(true, three_arms(3)).with_columns(DVID=pl.col("CMT") * 1.0)
    priors, endpoints = spx.Priors(pk=FOURFOLD, pd=FOURFOLD), {2: "cp", "3": "pd"}
    public = oral(typical, pd=pd, **EXACT)
    found = learned(make(table), public, three_arms(), priors, endpoints=endpoints)
    assert found == pytest.approx({"pk": 3, "pd": 1.5}, rel=GRID_STEP)


@pytest.mark.parametrize("volume", [0.5, 2])
def test_a_volume_prior_stops_volume_being_read_as_clearance(volume):
    source = simulated(oral({"cl": 4, "v": 70 * volume}), three_arms(600))
    assert fold(learned(source, oral(), three_arms())["pk"], 0.4) > 1.5
    both = learned(source, oral(), three_arms(), spx.Priors(pk=FOURFOLD, volume=FOURFOLD))
    assert both == pytest.approx({"pk": 0.4, "volume": volume}, rel=0.06)


def test_a_renamed_endpoint_column_still_tells_the_endpoints_apart(library):
    model = oral(EMAX | {"cl": 20}, pd="emax", **EXACT)
    source = spx.prior(model, three_arms(3), seed=1, library=library)
    names = {"DVID": "ANALYTE", "DV": "LEVEL"}
    renamed = source.rename(columns=names) if library == "pandas" else source.rename(names)
    assert fold(learned(renamed, oral(**EXACT), three_arms())["pk"], 2) < 1 + GRID_STEP


def test_covariates_are_learned(make):
    true = {
        "WT": spx.Covariate((40, 120), centre=62, sd=8, source="test"),
        "SEX": spx.Covariate(levels=["f ", "m"], probabilities=[0.9, 0.1], source="test"),
    }
    source = make(simulated(oral(), three_arms(2000), covariates=true))
    for result in (
        source.pmx.calibrated(oral(), three_arms(2000), PK_PRIOR, 5, covariates=COVARIATES),
        source.pmx.empirical(three_arms(2000), CP, 5, covariates=COVARIATES),
    ):
        table = to_polars(result)
        assert table["WT"].median() == pytest.approx(62, abs=3.5)
        assert (table["SEX"] == "F").mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["NA", " na"], ["EU", "NA"]),
        ([1.0, 1.0], [0, 1]),
        (["01", "1.00"], [0, 1]),
        ([True, True], [False, True]),
        ([True, True], [0, 1]),
        (["TRUE", "1"], [False, True]),
    ],
)
def test_levels_match_however_they_are_written(make, cells, levels):
    table = simulated(oral(), three_arms(), n_subjects=2)
    source = make(table.with_columns(X=pl.Series(cells).gather(table["ID"] - 1)))
    covariates = {"X": spx.Covariate(levels=levels, source="test")}
    result = source.pmx.empirical(three_arms(), CP, 1, covariates=covariates, **NO_NOISE)
    assert set(result["X"]) == {levels[1]}


def test_the_planned_size_stands_unless_the_count_rules_it_out():
    source = simulated(oral(), three_arms(200))

    def size(planned):
        result = source.pmx.calibrated(oral(), three_arms(planned), PK_PRIOR, 1e3)
        return result["ID"].n_unique(), result.pmx.privacy_report().queries["epsilon"][0]

    with pytest.warns(spx.PmxWarning, match="released before"):
        assert [*size(60), *size(None)] == pytest.approx([200, 100, 200, 250])
    sizes = [spx.privacy.engine.working_size(count, 10, 60) for count in (20, 19, -50, 101)]
    assert sizes == [60, 19, 1, 101]


def test_weak_releases_are_warned_of():
    source = simulated(oral({"cl": 200}), three_arms(60))
    with pytest.warns(spx.PmxWarning, match="correction, 4, is at the edge"):
        learned(source, oral(), three_arms())
    with pytest.warns(spx.PmxWarning) as caught:
        for _ in range(8):  # a count far off the planned size hides it, one time in fifty
            source.pmx.calibrated(oral(), three_arms(), PK_PRIOR, 0.01, n_subjects=1)
            source.pmx.empirical(three_arms(), CP, 0.01, n_subjects=1)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "(f >= 1)" in messages and "curve of 'cp' is mostly noise" in messages


def medians(frame, endpoint, *by):
    return observed(frame, endpoint).group_by(by).agg(pl.median("DV")).sort(by)["DV"].to_numpy()


def test_the_empirical_engine_learns_curves_spreads_arms_and_drop_out(make):
    errors = {"pd": spx.Residual("additive", sd=2)}
    model = oral(EMAX, pd="emax", iiv={"cl": 0.3, "v": 0.2, "baseline": 0.1}, residual=errors)
    levels = {"dose_levels": [0, 30, 100], "lloq": 0.002}
    source = simulated(model, three_arms(cohort_sizes=[600, 600, 1800], dropout=0.4, **levels))
    endpoints = CP | {"pd": spx.Endpoint((0, 100), log=False, by_arm=True)}
    result = make(source).pmx.empirical(three_arms(None, **levels), endpoints, 4)

    assert fold(*(medians(f, "cp", "DOSE", "NTIME") for f in (source, result))).max() < 1.25
    pd = [medians(f, "pd", "DOSE", "NTIME") for f in (source, result)]
    np.testing.assert_allclose(*pd, atol=3)
    spreads = result.pmx.release().values["curves"]["pd"]
    assert [spreads["between_sd"], spreads["residual_sd"]] == pytest.approx([5, 2], rel=0.2)
    arms = to_polars(result.pmx.strata_summary())
    assert arms["probability"].to_list() == pytest.approx([0.2, 0.2, 0.6], abs=0.02)
    assert observed(result).filter(NTIME=24).height == pytest.approx(1800, rel=0.07)
    expected = to_polars(result.pmx.sampling_summary())["expected"]
    assert expected[0] == pytest.approx(observed(result).height / 3000, rel=0.04)
    assert to_polars(result.pmx.check()).filter(severity="error").is_empty()


def test_thinned_knots_keep_the_peaks_and_troughs_of_repeated_doses():
    design = three_arms(3000, n_doses=5, sampling=[0, 2, 6, 12], per_kg="WT", dose_levels=[1, 2, 3])
    source = simulated(oral(), design, covariates=COVARIATES)
    result = source.pmx.empirical(design, CP, 1, covariates=COVARIATES, seed=1, **NO_NOISE)
    assert len(result.pmx.release().values["curves"]["cp"]["knots"]) == 12
    assert fold(*(medians(f, "cp", "NTIME")[1:] for f in (source, result))).max() < 1.2


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda f: spx.Prior((0, 4), source="x"), "0 < lower < upper"),
        (lambda f: spx.Prior((1, 4)), "needs source"),
        (lambda f: spx.Priors(volume=FOURFOLD), "goes with pk"),
        (lambda f: spx.Priors(pk=(0.25, 4)), "must be a spx.Prior"),
        (lambda f: spx.Endpoint((0, 10)), "log=True"),
        (lambda f: spx.Endpoint((1, 10), by_dose=True, by_arm=True), "not both"),
        (lambda f: f.pmx.calibrated(oral(), three_arms(), spx.Priors(pd=FOURFOLD), 1), "PD model"),
        (lambda f: f.pmx.calibrated(oral(), three_arms(), PK_PRIOR, 0), "epsilon"),
        (lambda f: f.pmx.calibrated(oral(), three_arms(), PK_PRIOR, 1, seed=-1), "seed"),
        (
            lambda f: f.pmx.calibrated(oral(), three_arms(), PK_PRIOR, 1, endpoints={"cp": 1}),
            "maps each DVID value to 'cp'",
        ),
        (lambda f: f.pmx.calibrated(oral(), three_arms(), FOURFOLD, 1), "Priors.pk=prior"),
        (lambda f: spx.Endpoint((1, 10), lloq=20), "censor all"),
        (
            lambda f: f.pmx.calibrated(
                *(oral(EMAX, pd="emax"), three_arms(), spx.Priors(pd=FOURFOLD), 1),
                endpoints={"cp": "cp"},
            ),
            "A prior needs 'pd'",
        ),
        (
            lambda f: f.pmx.with_roles(dvid="CMT").pmx.calibrated(
                oral(), three_arms(), PK_PRIOR, 1
            ),
            "'CMT' holds numbers, so no row can be 'cp'. .* endpoints=",
        ),
        (lambda f: f.pmx.with_roles(dvid="CMT").pmx.empirical(three_arms(), CP, 1), "dvid=1"),
        (
            lambda f: f.pmx.empirical(three_arms(), CP, 1, covariates={"X": COVARIATES["SEX"]}),
            "no row can be 'F' or 'M'",
        ),
        (lambda f: f.pmx.empirical(three_arms(), CP, 1, n_subjects=10**9), "over the limit"),
        (lambda f: f.pmx.empirical(three_arms(), CP, 1, n_datasets=0), "n_datasets"),
        (lambda f: f.pmx.empirical(three_arms(), CP, 1, covariates=COVARIATES), "not a column"),
        (lambda f: f.pmx.empirical(three_arms(sampling=[0]), CP, 1), "never samples"),
        (lambda f: f.pmx.with_roles(amt=None).pmx.empirical(three_arms(), CP, 1), "amt="),
        (
            lambda f: f.pmx.with_roles(dvid=None).pmx.calibrated(
                oral(EMAX, pd="emax"), three_arms(), PK_PRIOR, 1
            ),
            "tells the endpoints apart",
        ),
    ],
)
def test_mistakes_are_refused_before_anything_is_spent(make, run, message):
    with pytest.raises(spx.PmxError, match=message):
        run(make(simulated(oral(), three_arms(3)).with_columns(X=0)))
    assert spx.ledger().empty


@pytest.mark.parametrize(
    "dose",
    [{"SS": 1}, {"SS": 2}, {"SS": 3}, {"EVID": 110}, {"SS": 1, "AMT": 0, "II": 0, "RATE": 10}],
    ids=str,
)
def test_every_coding_of_steady_state_is_read_as_one(make, dose):
    cl, v, time = 7, 70, np.array([0, 1, 4, 8, 11.0])
    at_dose = 10 / cl if "RATE" in dose else 100 / v / (1 - np.exp(-cl / v * 12))
    items = {"EVID": 1, "AMT": 100, "II": 12, "SS": 0, "RATE": 0} | dose
    rows = {name: [value, 0, 0, 0, 0] for name, value in items.items()}
    one = pl.DataFrame({"TIME": time, "DV": at_dose * np.exp(-cl / v * time) * (time > 0), **rows})
    study = make(pl.DataFrame({"ID": range(6)}).join(one, how="cross"))
    model = spx.StructuralModel("1cmt_iv", {"cl": cl, "v": v}, source="test", **EXACT)
    design = spx.TrialDesign(dose_levels=[100], sampling=time[1:], source="test")
    result = study.pmx.calibrated(model, design, PK_PRIOR, 1, **NO_NOISE)
    assert result.pmx.release().values["corrections"]["pk"] == pytest.approx(1, rel=0.02)
