import warnings
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sdtm_study import DOSES, RARE_TERM, TERMS, sdtm_study

import synpmx_frames as spx
from synpmx_frames.table.frames import to_polars

col = pl.col
pytestmark = pytest.mark.filterwarnings("ignore::synpmx_frames.PmxWarning")
REAL = sdtm_study(160)
SMALL = sdtm_study(40)


def generated(tables, *arguments, seed=1, **options):
    made = spx.synthesize_study(tables, *arguments, seed=seed, **options)
    return {name: to_polars(frame) for name, frame in made.items()}


@cache
def synthetic():
    return generated(REAL)


def with_subjects(tables, name):
    return tables[name].join(tables["dm"], "USUBJID", suffix="_DM")


def test_tables_keep_their_names_library_and_dtypes(make):
    real = {name: make(table) for name, table in SMALL.items()}
    with pytest.warns(spx.PmxWarning, match="stand-ins.*SITEID.*placeholder: AETERM"):
        made = spx.synthesize_study(real, 50, seed=1)
    assert list(made) == list(real)
    for name, frame in made.items():
        assert isinstance(frame, type(real[name]))
        assert (list(frame.columns), list(frame.dtypes)) == (
            list(real[name].columns),
            list(real[name].dtypes),
        )
    assert (len(made["dm"]), made["ae"].pmx.provenance.seed) == (50, 1)


def test_a_seed_repeats_a_run():
    first, again, other = (generated(SMALL, seed=seed) for seed in (1, 1, 2))
    assert all(first[name].equals(again[name]) for name in SMALL)
    assert not first["dm"].equals(other["dm"])


def test_keys_are_fresh_and_join():
    dm = synthetic()["dm"]
    assert dm["USUBJID"].is_unique().all() and set(dm["USUBJID"]).isdisjoint(REAL["dm"]["USUBJID"])
    assert dm["USUBJID"].str.starts_with("AB-" + dm["SITEID"]).all()
    for name, table in synthetic().items():
        assert set(table["USUBJID"]) <= set(dm["USUBJID"])
        assert table.height == pytest.approx(REAL[name].height, rel=0.25)


def test_subjects_are_only_in_the_tables_of_their_kind():
    arms = {name: set(with_subjects(synthetic(), name)["ARM"]) for name in ("ex", "pc", "ae")}
    assert arms == {"ex": set(DOSES), "pc": {"Low", "High"}, "ae": set(DOSES)}
    vs, ex = with_subjects(synthetic(), "vs"), with_subjects(synthetic(), "ex")
    assert vs["ARM"].equals(vs["ARM_DM"])
    assert dict(ex.select("ARM", "EXDOSE").unique().rows()) == DOSES


def test_dates_agree_across_tables():
    rules = {
        "ex": (col("RFICDTC") < col("RFXSTDTC"))
        & (col("EXSTDTC").str.head(10) == col("RFXSTDTC"))
        & (col("EXENDTC") == col("RFXENDTC")),
        "ae": col("AESTDTC").is_between("RFXSTDTC", "RFXENDTC")
        & (col("AEENDTC").fill_null("9") >= col("AESTDTC")),
        "vs": (col("VSDTC") <= col("RFXENDTC"))
        & ((col("VISIT") == "SCREENING") == (col("VSDTC") < col("RFXSTDTC"))),
    }
    for name, rule in rules.items():
        assert with_subjects(synthetic(), name).select(rule.all(ignore_nulls=False)).item(), name
    vs = with_subjects(synthetic(), "vs")
    days = (vs["VSDTC"].str.to_date() - vs["RFXSTDTC"].str.to_date()).dt.total_days()
    assert (vs["VSDY"] == days + (days >= 0)).all()


def test_samples_follow_the_time_and_size_of_the_dose():
    real, made = (tables["pc"].join(tables["ex"], "USUBJID") for tables in (REAL, synthetic()))
    taken, dosed = (made[name].str.to_datetime("%Y-%m-%dT%H:%M") for name in ("PCDTC", "EXSTDTC"))
    assert ((taken - dosed).dt.total_minutes() == made["PCTPTNUM"] * 60).all()
    assert made["PCSTRESN"].equals(made["PCSTRESC"].cast(pl.Float64, strict=False))
    first, second = (
        t.filter(col("PCTPTNUM").is_in([1.0, 4.0]))
        .group_by("EXDOSE", "PCTPTNUM")
        .agg(col("PCSTRESN").median())
        .sort("EXDOSE", "PCTPTNUM")["PCSTRESN"]
        for t in (real, made)
    )
    assert second.to_list() == pytest.approx(first.to_list(), rel=0.15)


def test_a_subjects_measurements_go_together_within_and_across_tables():
    weights = synthetic()["vs"].filter(VSTESTCD="WEIGHT").group_by("USUBJID")
    weights = weights.agg(mean=col("VSSTRESN").mean(), sd=col("VSSTRESN").std())
    assert weights["sd"].median() < 3 < 9 < weights["mean"].std()
    peaks = (
        synthetic()["pc"]
        .filter(PCTPTNUM=1)
        .join(synthetic()["ex"], "USUBJID")
        .join(weights, "USUBJID")
    )
    assert np.corrcoef(peaks["PCSTRESN"] / peaks["EXDOSE"], peaks["mean"])[0, 1] < -0.4


def test_rows_keep_their_order_and_are_counted_again():
    vs = synthetic()["vs"]
    assert vs.select((col("VSSEQ") == pl.int_range(1, pl.len() + 1).over("USUBJID")).all()).item()
    assert vs.equals(vs.sort(col("USUBJID").rle_id(), "VSTESTCD", "VSDY", maintain_order=True))


def test_events_keep_their_rates_and_body_systems():
    real, made = (
        with_subjects(t, "ae")["ARM"]
        .value_counts()
        .join(t["dm"]["ARM"].value_counts(), "ARM")
        .sort("ARM")
        for t in (REAL, synthetic())
    )
    rates = [(t["count"] / t["count_right"]).to_list() for t in (real, made)]
    assert rates[1] == pytest.approx(rates[0], abs=0.75)
    assert set(synthetic()["ae"].select("AEDECOD", "AEBODSYS").rows()) == set(TERMS.items())


def test_supplemental_qualifiers_point_at_their_rows():
    ae, supp = synthetic()["ae"], synthetic()["suppae"]
    skin = ae.filter(AEBODSYS="SKIN").select("USUBJID", col("AESEQ").cast(pl.String))
    assert supp.select("USUBJID", "IDVARVAL").rows() == skin.rows()
    assert supp.select("RDOMAIN", "QNAM", "QVAL").unique().rows() == [("AE", "PHOTO", "Y")]


def test_an_evaluators_name_does_not_leave():
    for evaluator, written in (("Dr Example", "text withheld"), ("INVESTIGATOR", "INVESTIGATOR")):
        suppae = SMALL["suppae"].with_columns(QEVAL=pl.lit(evaluator))
        made = generated({"dm": SMALL["dm"], "ae": SMALL["ae"], "suppae": suppae})
        assert set(made["suppae"]["QEVAL"]) == {written}


def test_collection_intervals_keep_their_labels():
    hours = col("PCTPTNUM").replace_strict({-0.5: 0, 1.0: 6, 4.0: 12, 24.0: 48})
    label = hours.replace_strict({0: "Pre-dose", 6: "0-6h", 12: "6-12h", 48: "12-48h"})
    pc = SMALL["pc"].with_columns(
        ATPT=label, AFRLT=hours + (hours % 48 > 0) * col("PCSTRESN").fill_null(0) / 100
    )
    assert set(generated({"dm": SMALL["dm"], "pc": pc})["pc"]["ATPT"]) == set(pc["ATPT"])


def test_no_rare_term_verbatim_text_site_or_first_day_leaves():
    written = "".join(table.write_csv() for table in synthetic().values())
    assert RARE_TERM not in written and "after meal" not in written
    for name in ("SITEID", "RFXSTDTC"):
        assert set(synthetic()["dm"][name].drop_nulls()).isdisjoint(REAL["dm"][name])


def test_a_large_output_does_not_show_the_real_first_days_as_its_gaps():
    made = generated({"dm": REAL["dm"]}, 5000)["dm"]["RFXSTDTC"]
    assert 50 < made.n_unique() < 200  # of some 540 days, about 400 are nobody's


def test_keep_hide_and_derived_apply_to_every_table():
    tables = SMALL | {"vs": SMALL["vs"].with_columns(TWICE=2 * col("VSSTRESN"))}
    made = generated(
        tables,
        keep="SITEID",
        hide=["ARM", "VSTESTCD", "AEDECOD"],
        derived={"TWICE": "3 * VSSTRESN"},
    )
    assert set(made["dm"]["SITEID"]) == {"701", "702", "703"}
    written = "".join(table.write_csv() for table in made.values())
    assert not [label for label in ("Placebo", "PULSE", "NAUSEA") if label in written]
    assert made["vs"]["TWICE"].to_list() == pytest.approx(
        (3 * made["vs"]["VSSTRESN"]).to_list(), abs=0.06
    )


def test_baselines_and_changes_are_the_subjects_own():
    base = col("AVAL").first().over("USUBJID", "PARAMCD")
    advs = SMALL["vs"].rename({"VSTESTCD": "PARAMCD", "VSSTRESN": "AVAL"})
    advs = advs.with_columns(ABLFL=pl.when(VISIT="SCREENING").then(pl.lit("Y")), BASE=base)
    advs = advs.with_columns(CHG=(col("AVAL") - col("BASE")).round(1))
    made = generated({"adsl": SMALL["dm"], "advs": advs})["advs"]
    assert made.select((col("BASE") == base).all(ignore_nulls=False)).item()
    assert made["CHG"].to_list() == pytest.approx((made["AVAL"] - made["BASE"]).to_list())


def test_partial_dates_keep_their_flag():
    is_cut = col("AESEQ") == 2
    ae = REAL["ae"].with_columns(
        AESTDTC=pl.when(is_cut).then(col("AESTDTC").str.head(7)).otherwise("AESTDTC"),
        ASTDTF=pl.when(is_cut).then(pl.lit("D")),
    )
    made = generated({"dm": REAL["dm"], "ae": ae})["ae"]
    assert set(made.select(col("AESTDTC").str.len_chars(), "ASTDTF").rows()) == {
        (7, "D"),
        (10, None),
    }


def test_without_cdisc_names_or_a_subject_table():
    names = {
        "USUBJID": "patient",
        "VSTESTCD": "kind",
        "VSDTC": "when",
        "VISIT": "stage",
        "VSSTRESN": "value",
    }
    vitals = REAL["vs"].select(*names).rename(names)
    events = REAL["ae"].select(patient="USUBJID", since="AESTDTC", what="AEDECOD")
    made = generated({"vitals": vitals, "events": events}, keep=["kind", "stage"])
    assert set(made["events"]["patient"]) <= set(made["vitals"]["patient"])
    assert not made["vitals"].select("patient", "kind", "stage").is_duplicated().any()
    spread = made["vitals"].group_by("patient", "kind").agg(col("value").std())
    spread = dict(spread.group_by("kind").agg(col("value").median()).rows())
    assert spread["WEIGHT"] < 3 < 5 < spread["PULSE"]


def test_empty_and_nearly_empty_tables_come_back_empty():
    tables = {"dm": SMALL["dm"], "ae": SMALL["ae"].clear(), "vs": SMALL["vs"].head(3)}
    with pytest.warns(spx.PmxWarning, match="left empty: vs"):
        made = generated(tables)
    assert [(t.height, t.columns) for t in made.values()][1:] == [
        (0, tables[n].columns) for n in ("ae", "vs")
    ]


@pytest.mark.parametrize(
    ("changed", "options", "message"),
    [
        ({"ae": SMALL["ae"].drop("USUBJID")}, {}, "Table 'ae': It has no column 'USUBJID'"),
        ({"dm": SMALL["dm"][1:]}, {}, "Table 'ex' has 1 row whose USUBJID is not in 'dm'"),
        ({"dm": SMALL["dm"][[0, *range(40)]]}, {}, "Table 'dm' lists.*repeated in 2 rows"),
        ({"ex": SMALL["ex"].with_columns(col("USUBJID").shift())}, {}, "'ex'.*empty in 1 row"),
        ({"ex": SMALL["ex"].with_columns(L=pl.concat_list("EXDOSE"))}, {}, "^Table 'ex': Col"),
        ({"ex": "ex.csv"}, {}, "Table 'ex': Expected a pandas or Polars frame"),
        ({}, {"kinds": {"ae": "findings"}}, "Table 'ae'"),
        ({}, {"kinds": {"lb": "visits"}}, "kinds takes"),
        ({}, {"hide": "NAME"}, "No table has a column 'NAME'"),
        ({}, {"min_pattern_share": 41}, "needs at least 41"),
    ],
)
def test_what_cannot_be_used_is_refused(changed, options, message):
    with pytest.raises(spx.PmxError, match=message):
        spx.synthesize_study(SMALL | changed, **options)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    st.integers(4, 24),
    st.integers(1, 30),
    st.integers(0, 99),
    st.sampled_from(["visits", "events"]),
)
def test_small_studies_still_join(n_real, n, seed, kind):
    real = sdtm_study(n_real, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", spx.PmxWarning)
        made = generated(real, n, seed=seed, kinds={"vs": kind})
    keys = set(made["dm"]["USUBJID"])
    assert len(keys) == n and keys.isdisjoint(real["dm"]["USUBJID"])
    assert all(
        t.columns == real[name].columns and set(t["USUBJID"]) <= keys for name, t in made.items()
    )
