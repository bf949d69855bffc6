"""Relations between a table's rows, in the shapes that SDTM, SEND and ADaM give them."""

import numpy as np
import polars as pl
import pytest
from sdtm_study import numbered, sdtm_study, text

import synpmx_frames as spx

col = pl.col
pytestmark = pytest.mark.filterwarnings("ignore::synpmx_frames.PmxWarning")
REAL = sdtm_study(120)
DM = REAL["dm"]
DOSED = DM.drop_nulls("RFXSTDTC")


def generated(name, table, dm=DM, **options):
    return spx.synthesize_study({"dm": dm, name: table}, seed=1, **options)[name]


def day(days):
    return (col("RFXSTDTC").str.to_date() + pl.duration(days=days)).cast(pl.String)


def test_a_total_and_an_average_follow_the_subjects_own_rows():
    rng = np.random.default_rng(0)
    periods = DOSED.join(pl.DataFrame({"VISITNUM": [1, 2, 3]}), how="cross")
    periods = periods.with_columns(DAYS=rng.integers(5, 20, len(periods)).astype(float))
    periods = periods.with_columns(DOSE=col("DAYS") * rng.choice([10, 25, 40], len(periods)))
    periods = periods.with_columns(ASTDT=day(20 * col("VISITNUM")))
    periods = periods.with_columns(AENDT=day(20 * col("VISITNUM") + col("DAYS") - 1))
    sums = {
        "TOTAL": col("DOSE").sum(),
        "AVERAGE": (col("DOSE").sum() / col("DAYS").sum()).round(1),
        "LATE": col("DOSE").filter(col("VISITNUM") > 1).sum(),
    }
    index, names = ["USUBJID", "VISITNUM", "ASTDT", "AENDT"], ("PARAMCD", "AVAL")
    parts = [periods.unpivot(["DAYS", "DOSE"], index=index).rename({"variable": names[0]})]
    for name, value in sums.items():
        start = col("ASTDT").sort().get(int(name == "LATE"))
        own = periods.group_by("USUBJID").agg(ASTDT=start, AENDT=col("AENDT").max(), value=value)
        parts.append(own.with_columns(PARAMCD=pl.lit(name)))
    adex = pl.concat(parts, how="diagonal").rename({"value": names[1]})
    made = generated("adex", adex.sort("USUBJID", maintain_order=True))

    own = made.drop_nulls("VISITNUM").pivot("PARAMCD", index=index, values="AVAL")
    totals = made.filter(col("VISITNUM").is_null()).pivot("PARAMCD", index="USUBJID", values="AVAL")
    both = totals.join(own.group_by("USUBJID").agg(**sums), "USUBJID", suffix=" due")
    assert len(both) == made["USUBJID"].n_unique()
    for name in sums:
        assert both[name].to_list() == pytest.approx(both[f"{name} due"].to_list(), abs=0.11)


def medications():
    """Each is recorded at several visits, and only vitamins have a reason."""
    rng = np.random.default_rng(0)
    cm = DOSED.sample(240, with_replacement=True, seed=0).sort("USUBJID")
    drugs = [*rng.choice([f"DRUG {k}" for k in range(12)], 180), *["VITAMIN"] * 40]
    drugs = rng.permutation([*drugs, *(f"VITAMIN {k}" for k in range(20))])
    cm = cm.select(
        "USUBJID",
        CMTRT=pl.Series([f"brand {k}" for k in range(240)]),
        CMDECOD=pl.Series(drugs),
        CMCLAS=pl.lit("ANY"),
        CMSTDTC=day(pl.Series(rng.integers(-90, 0, 240))),
    ).with_columns(CMCAT=pl.when(col("CMDECOD").str.starts_with("VIT")).then(pl.lit("DIET")))
    return numbered(cm[np.arange(240).repeat(rng.integers(3, 9, 240))], "CMSEQ")


def test_an_event_that_is_recorded_again_stays_one_event():
    real = medications()
    made = generated("cm", real)
    records = [t.height / t.n_unique(["USUBJID", "CMDECOD"]) for t in (real, made)]
    assert records[1] == pytest.approx(records[0], rel=0.15)


def test_a_rare_term_gives_way_to_one_that_fits_its_row():
    made = generated("cm", medications())
    assert set(made.drop_nulls("CMCAT")["CMDECOD"]) == {"VITAMIN"}


def test_one_patients_words_do_not_leave_with_the_term_that_others_take():
    ae = REAL["ae"].with_row_index()
    is_rare = col("index") % 3 == 0
    ae = ae.with_columns(
        AEDECOD=pl.when(is_rare).then("RARE " + col("index").cast(pl.String)).otherwise("AEDECOD")
    ).with_columns(AETERM=pl.when(col("index") < 40).then("AETERM").otherwise("AEDECOD"))
    made = generated("ae", ae.drop("index"), keep="AETERM")
    assert "NAUSEA" in made["AETERM"] and not made["AETERM"].str.contains("meal|RARE").any()


def test_a_level_that_goes_with_one_term_stays_with_it():
    rng = np.random.default_rng(0)
    mh = DOSED.sample(600, with_replacement=True, seed=0).sort("USUBJID")
    terms = np.where(rng.random(600) < 0.15, "ASTHMA", rng.integers(0, 70, 600).astype(str))
    mh = mh.select(
        "USUBJID",
        MHDECOD="TERM " + pl.Series(terms),
        MHCAT=pl.Series(np.where(terms == "ASTHMA", "PRIMARY", rng.choice(["PAST", "NOW"], 600))),
    )
    made = generated("mh", mh)
    assert set(made.filter(MHCAT="PRIMARY")["MHDECOD"]) == {"TERM ASTHMA"}
    assert set(made.filter(MHDECOD="TERM ASTHMA")["MHCAT"]) == {"PRIMARY"}


def test_an_imputed_date_has_a_study_day_where_the_partial_one_has_none():
    ae = REAL["ae"].join(DM.select("USUBJID", "RFXSTDTC"), "USUBJID").with_row_index()
    is_cut = col("index") % 20 == 0
    ae = ae.with_columns(ASTDT=pl.when(is_cut).then(pl.lit("2001-05-01")).otherwise("AESTDTC"))
    days = (col("ASTDT").str.to_date() - col("RFXSTDTC").str.to_date()).dt.total_days()
    ae = ae.with_columns(
        AESTDTC=pl.when(is_cut).then(pl.lit("2001-05")).otherwise("AESTDTC"),
        ASTDY=days + (days >= 0),
        AESTDY=pl.when(~is_cut).then(days + 1),
    )
    made = generated("ae", ae.drop("index", "AEENDTC"))
    assert made["AESTDY"].has_nulls()
    assert made.select((col("ASTDY") == days + (days >= 0)).all(ignore_nulls=False)).item()


def animals():
    """All start on one day. Sequence numbers run through the table, and days name the visits."""
    rng, keys = np.random.default_rng(0), [f"T-{101 + k}" for k in range(30)]
    ends = text(19_000.0 + np.resize([28, 42], 30))
    dm = pl.DataFrame({"USUBJID": keys, "RFSTDTC": text([19_000.0])[0], "RFENDTC": ends})
    ds = dm.select("USUBJID", DSSEQ=pl.int_range(1, 31), DSSTDTC="RFENDTC")
    tests = pl.DataFrame({"UATESTCD": ["COLOR", "KETONES"] * 2, "UADY": [1, 1, 28, 28]})
    ua = dm.select("USUBJID").join(tests, how="cross").with_row_index("UASEQ", 1)
    result = pl.when(UATESTCD="COLOR").then(pl.Series(rng.choice(["PALE", "DARK"], 120)))
    ua = ua.with_columns(
        UASTRESC=result.otherwise(pl.lit("NEG")),
        UAGRPID=7301 + 3 * pl.struct("USUBJID", "UADY").rle_id().cast(pl.Int64),
        UANAM=pl.lit("A laboratory"),
    )
    pool = pl.DataFrame({"POOLID": ["CAGE 1"], "UATESTCD": ["COLOR"], "UADY": [1]})
    return {"dm": dm, "ds": ds, "ua": pl.concat([ua, pool], how="diagonal")}


def test_an_animal_study():
    real = animals()
    with pytest.warns(spx.PmxWarning, match="no one subject's are left out of ua"):
        dm, ds, ua = spx.synthesize_study(real, seed=1).values()
    assert dm["RFSTDTC"].n_unique() == 1 and dm["RFSTDTC"][0] != real["dm"]["RFSTDTC"][0]
    assert ds["DSSTDTC"].equals(dm["RFENDTC"])
    assert (ds["DSSEQ"].to_list(), ua["UASEQ"].to_list()) == ([*range(1, 31)], [*range(1, 121)])
    results = {("COLOR", "PALE"), ("COLOR", "DARK"), ("KETONES", "NEG")}
    assert set(ua.select("UATESTCD", "UASTRESC").rows()) == results
    assert ua["UANAM"].n_unique() == 1 and "A laboratory" not in ua["UANAM"]
    assert ua["UAGRPID"].n_unique() == 60 and set(ua["UAGRPID"]).isdisjoint(real["ua"]["UAGRPID"])


def test_results_of_every_kind_share_a_column():
    rng = np.random.default_rng(0)
    answers = {
        "YEARS": rng.integers(8, 20, 120).astype(str),
        "SINCE": text(12_000.0 + rng.integers(0, 4000, 120)),
        "DOCTOR": rng.choice(["Dr Alba", "Dr Berg"], 120),
    }
    sc = DM.select("USUBJID").with_columns(**answers)
    sc = sc.unpivot(index="USUBJID", variable_name="SCTESTCD", value_name="SCSTRESC")
    made = generated("sc", sc).pivot("SCTESTCD", index="USUBJID")
    assert made["YEARS"].cast(pl.Int64).is_between(5, 25).all()
    assert made["SINCE"].str.to_date().dt.year().is_between(2000, 2016).all()
    assert made["DOCTOR"].n_unique() == 2 and not made["DOCTOR"].str.contains("Dr").any()


def test_only_the_samples_that_had_no_time_have_none():
    untimed = pl.when(col("PCTPTNUM") < 0).then(col("PCDTC").str.head(10))
    pc = REAL["pc"].with_columns(PCDTC=untimed.otherwise("PCDTC"))
    made = generated("pc", pc)
    assert ((made["PCDTC"].str.len_chars() == 10) == (made["PCTPTNUM"] < 0)).all()


def test_a_visit_ends_on_its_day_where_many_share_each_day():
    dm = DM.with_columns(RFXSTDTC=text(19_000.0 + np.arange(120) % 20), RFXENDTC=None, RFICDTC=None)
    sv = dm.join(pl.DataFrame({"VISITNUM": [1, 2, 3]}), how="cross")
    start = day(7 * col("VISITNUM") + pl.Series(np.random.default_rng(0).integers(0, 3, 360)))
    made = generated("sv", sv.select("USUBJID", "VISITNUM", SVSTDTC=start, SVENDTC=start), dm)
    assert made["SVSTDTC"].equals(made["SVENDTC"])


def test_a_term_keeps_its_rate_although_each_patient_words_it_differently():
    ds = DM.select("USUBJID").join(pl.DataFrame({"DSCAT": ["START", "END"]}), how="cross")
    is_left = (col("DSCAT") == "END") & (pl.int_range(240) % 3 == 0)
    ds = ds.with_columns(
        DSDECOD=pl.when(is_left).then(pl.lit("WITHDRAWAL")).otherwise("DSCAT"),
        DSTERM=pl.when(is_left).then("moved to " + col("USUBJID")).otherwise("DSCAT"),
    )
    made = generated("ds", ds)
    assert set(made.filter(DSDECOD="WITHDRAWAL")["DSCAT"]) == {"END"}
    assert (made["DSDECOD"] == "WITHDRAWAL").sum() == pytest.approx(40, abs=15)


def test_a_rare_reason_for_leaving_gives_way_to_another_and_not_to_a_milestone():
    ds = DM.head(40).select("USUBJID").join(pl.DataFrame({"DSCAT": ["START", "END"]}), how="cross")
    own = pl.when(pl.int_range(80) % 8 == 1).then("USUBJID").otherwise("DSCAT")
    made = generated("ds", ds.with_columns(DSDECOD=own), DM.head(40))
    assert made["DSDECOD"].to_list() == ["START", "END"] * 40


def test_an_event_that_nobody_has_twice_stays_single():
    rng, dm = np.random.default_rng(0), DOSED.head(40)
    mh = dm[np.arange(40).repeat(rng.integers(1, 7, 40))]
    is_primary = col("USUBJID").is_first_distinct()
    others = pl.Series(rng.choice([*"ABCD"], len(mh)))
    mh = mh.select(
        "USUBJID",
        MHDECOD=pl.when(is_primary).then(pl.lit("ASTHMA")).otherwise(others),
        MHSTDTC=day(pl.Series(rng.integers(-300, -9, len(mh))) - 900 * is_primary),
    )
    made = generated("mh", mh, dm)
    assert made.filter(is_primary)["MHDECOD"].to_list() == ["ASTHMA"] * 40
    assert (made["MHDECOD"] == "ASTHMA").sum() == 40 and len(made) > 100


def test_sparse_findings_keep_their_number_and_a_wording_its_grade():
    rng, dm = np.random.default_rng(0), DOSED.head(60)
    ma = dm[np.arange(60).repeat(rng.integers(1, 4, 60))].select("USUBJID")
    ma = ma.with_columns(
        MATESTCD=pl.lit("GROSPATH"),
        MASPEC=pl.format("ORGAN {}", pl.Series(rng.integers(0, 12, len(ma)))),
        MASTRESC=pl.Series(rng.choice(["SMALL", "SOFT", "DARK"], len(ma))),
        MASEV=pl.Series(rng.choice(["MILD", "MARKED"], len(ma))),
    ).with_columns(own=pl.int_range(pl.len()).clip(upper_bound=30))
    ma = ma.with_columns(MAORRES=pl.format("{}, {}, {}", "MASTRESC", "MASEV", "own")).drop("own")
    made = generated("ma", ma, dm)
    assert len(made) == pytest.approx(len(ma), rel=0.2)
    assert made.n_unique(["MAORRES", "MASEV"]) == made["MAORRES"].n_unique() > 5


def test_an_arm_that_has_more_tissues_examined_keeps_them():
    rng, dm = np.random.default_rng(0), DOSED.head(36)
    mi = dm.select("USUBJID", "ARM").join(pl.DataFrame({"MISPEC": range(30)}), how="cross")
    is_examined = (col("ARM") == "High") & pl.Series(rng.random(len(mi)) < 0.9)
    mi = mi.filter(is_examined | (col("MISPEC") < 2)).with_columns(MITESTCD=pl.lit("EXAM"))
    rows = generated("mi", mi, dm).group_by("ARM").agg(pl.len() / col("USUBJID").n_unique())
    assert dict(rows.rows()) == {"Placebo": 2, "Low": 2, "High": pytest.approx(28, abs=2)}


def test_an_arm_does_not_get_the_tests_that_only_two_of_it_have():
    dm, own = DOSED.head(45), [[0, 1, 2], [0, 1, 2, 3], [4], [5], [6], [7], [8], [9]]
    high = dm.filter(ARM="High")["USUBJID"]
    tests = dict.fromkeys(dm.filter(col("ARM") != "High")["USUBJID"], range(12))
    tests |= dict(zip(high, own, strict=False))
    rows = [(key, f"T{test}", 1, 5.0) for key in tests for test in tests[key]]
    lb = pl.DataFrame(rows, ["USUBJID", "LBTESTCD", "VISITNUM", "LBSTRESN"], orient="row")
    sets = generated("lb", lb, dm).group_by("USUBJID").agg(col("LBTESTCD").sort().str.join())
    assert "T0T1T2" not in sets["LBTESTCD"]


def test_an_end_on_the_day_of_the_start_comes_after_it():
    rng = np.random.default_rng(0)
    start = 19_000 + rng.integers(0, 99, 40) + rng.integers(420, 600, 40) / 1440
    end = np.floor(start) + 14 + rng.integers(420, 600, 40) / 1440
    end[::3] = start[::3]
    dm = pl.DataFrame({"ID": range(40), "RFSTDTC": text(start, True), "RFENDTC": text(end, True)})
    made = spx.synthesize_study({"dm": dm}, seed=1)["dm"]
    assert (made["RFENDTC"] >= made["RFSTDTC"]).all()


def test_a_table_of_a_few_subjects_from_several_arms_keeps_its_share():
    dm = DM.select("USUBJID", ARM=pl.format("arm {}", pl.int_range(120) % 10))
    dd = dm.head(3).select("USUBJID", DDTESTCD=pl.lit("DEATHD"))
    assert len(generated("dd", dd, dm, n_subjects=1200)) == pytest.approx(30, abs=10)


def test_samples_are_scaled_by_a_dose_that_no_arm_explains():
    rng = np.random.default_rng(0)
    ex = pl.DataFrame({"USUBJID": range(30), "EXDOSE": rng.integers(20, 400, 30)})
    pc = ex.join(pl.DataFrame({"PCTESTCD": ["DRUG"] * 2, "PCTPTNUM": [1, 4]}), how="cross")
    level = col("EXDOSE") / col("PCTPTNUM") * pl.Series(rng.lognormal(0, 0.05, 60))
    pc = pc.with_columns(PCSTRESN=level.round(2)).drop("EXDOSE")
    tables = {"dm": ex.select("USUBJID"), "ex": ex, "pc": pc}
    _, ex, pc = spx.synthesize_study(tables, seed=1).values()
    ratio = pc.join(ex, "USUBJID").select(col("PCSTRESN") * col("PCTPTNUM") / col("EXDOSE"))
    assert ratio.to_numpy() == pytest.approx(1, abs=0.2)


def test_nobody_gets_the_visits_of_one_patient():
    def visit_sets(vs):
        return vs.group_by("USUBJID").agg(col("VISITNUM").sort().cast(pl.String).str.join())

    vs = DM.select("USUBJID").join(pl.DataFrame({"VISITNUM": range(8)}), how="cross")
    rng = np.random.default_rng(0)
    vs = vs.with_columns(VSTESTCD=pl.lit("PULSE"), VSSTRESN=rng.normal(70, 8, 960).round())
    vs = vs.filter(rng.random(960) < 0.85)
    rare = visit_sets(vs).filter(pl.len().over("VISITNUM") < 3)["VISITNUM"]
    assert len(rare) > 20
    assert visit_sets(generated("vs", vs))["VISITNUM"].is_in(rare.to_list()).sum() <= 1
