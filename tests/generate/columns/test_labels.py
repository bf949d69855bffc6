"""What the added columns may let out: names, identifiers, dates and one person's sequence."""

import pickle
import warnings
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from whole_tables import by_subject, plan_of, visits

import synpmx_frames as spx
from synpmx_frames.generate.columns import reduce_study, reduce_table
from synpmx_frames.generate.columns.spelling import year_decimals
from synpmx_frames.table.frames import to_polars
from synpmx_frames.table.roles import Roles
from synpmx_frames.table.study import open_study

ID, TIME, ROW = pl.col("ID"), pl.col("TIME"), pl.int_range(pl.len())
MARKER = "zqmarker"


def sequences(table, name):
    return set(map(tuple, table.group_by("ID").agg(name)[name].to_list()))


@pytest.mark.parametrize(
    ("role", "column"),
    [
        *(("keep", column) for column in ("DATE", "SBP", "GRADE")),
        ("time_varying", "DATE"),
        (None, "TEXT_DATE"),
    ],
)
def test_nobodys_sequence_comes_back(make, role, column):
    rng, source = np.random.default_rng(0), visits(200)
    days = by_subject(source, rng.integers(0, 300, 200)) + rng.integers(-2, 3, len(source))
    day = pl.lit(date(2021, 1, 1)) + pl.duration(days=days + (TIME // 24).cast(int))
    pressure = pl.Series(rng.integers(100, 160, len(source)))
    values = {"DATE": day, "TEXT_DATE": day.dt.to_string("%d%b%Y"), "SBP": pressure}
    source = source.with_columns(values.get(column, pressure % 4).alias(column))
    syn = make(source).pmx.with_roles(**({role: column} if role else {})).pmx.avatar(seed=1)
    syn = to_polars(syn)
    assert syn[column].null_count() == 0 and len(sequences(syn, column)) > 190
    # Nine grades repeat one of 200 people's by chance in one run of seven.
    copies = sequences(syn, column) & sequences(to_polars(make(source)), column)
    assert len(copies) <= (column == "GRADE")


def test_a_kept_grade_is_drawn_and_a_kept_visit_name_is_carried(make):
    source, rng = visits(200), np.random.default_rng(0)
    turn = by_subject(source, rng.integers(0, 3, 200))
    source = source.with_columns(
        GRADE=rng.integers(0, 4, len(source)),
        EVENT=rng.integers(0, 2, len(source)),
        FOOD=pl.Series(["fed", "fasted", "snack"]).gather(
            (turn + source["TIME"] // 672).cast(int) % 3
        ),
    )
    plan = plan_of(make(source).pmx.with_roles(keep=["GRADE", "EVENT", "FOOD"]))
    assert [plan[name]["kind"] for name in ("GRADE", "EVENT")] == ["changing", "changing"]
    assert plan["FOOD"]["kind"] in ("design", "look-up")


@pytest.mark.parametrize("name", ["USUBJID", "WHO"])
def test_two_ids_of_one_person_are_one_person(make, name):
    person = (ID - 1) // 2
    source = visits(48).with_columns(
        pl.format("AB-{}", person + 100).alias(name),
        WT=pl.when(person == 3).then(187.3).otherwise(pl.col("WT").first().over(person)),
        RACE=pl.when(person == 3).then(pl.lit(MARKER)).otherwise(pl.lit("WHITE")),
    )
    for seed in range(3):
        with pytest.warns(spx.PmxWarning, match=f"'{name}' tells which rows are one person's"):
            syn = to_polars(make(source).pmx.avatar(200, seed=seed))
        assert MARKER not in syn["RACE"] and 187.3 not in syn["WT"]
        assert not set(syn[name]) & set(source[name])


@pytest.mark.parametrize("each", [2, 8])
@pytest.mark.parametrize("name", ["NAME", "patient", "X1"])
@pytest.mark.parametrize("is_kept", [False, True])
def test_names_never_come_back_from_a_flat_table(make, each, name, is_kept):
    rng, person = np.random.default_rng(0), np.repeat(np.arange(30), each)
    source = {
        name: [f"{MARKER} {chr(65 + p % 26)}{chr(97 + p // 26)}" for p in person],
        "AGE": rng.integers(20, 80, 30)[person],
        "WT": np.append(187.3, rng.normal(70, 9, 29).round(1))[person],
        "SBP": rng.integers(100, 160, len(person)),
    }
    syn = spx.synthesize_table(make(source), 300, seed=1, keep=[name] * is_kept)
    assert MARKER.encode() not in pickle.dumps(syn) and 187.3 not in to_polars(syn)["WT"]


def marked_study():
    source = visits(60)
    site = ID % 4
    return source.with_columns(
        USUBJID=pl.format(MARKER + "-{}", ID + 700),
        ODD=pl.format(MARKER + "{}", ID % 3).cast(pl.Categorical),
        INVESTIGATOR=pl.format(f"Dr {MARKER} {{}}", site),
        SITEID=site + 4711,
        CTRCOPY=site + 4711,
        SPONSOR=pl.lit(MARKER),
        COMMENT=pl.when(ROW % 9 == 0).then(pl.format(f"{MARKER} saw them {{}} times", ROW)),
        NOTES=pl.when(ROW % 7 == 0).then(pl.lit(MARKER)),
        SEX=pl.when(ID == 5).then(pl.lit(MARKER)).otherwise(pl.lit("F")),
        OPENED=pl.date(2019, 3, 11 + site),
        CUTOFF=pl.lit("2023-07-19"),
        SASDT=22222,
        DIED=pl.when(ID == 9).then(pl.lit("1987-06-05")),
        SEEN=pl.format("seen on {} May 2021", site + 11),
        ONCE=pl.when(ID == 9).then(4321.5),
    )


def test_no_marker_reaches_the_output_its_files_the_plan_or_a_warning(make, tmp_path):
    source = make(marked_study())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        syn = source.pmx.avatar(seed=1)
    syn.pmx.write(tmp_path / "out.parquet")
    plan = reduce_study(open_study(source)).plan
    shown = [
        to_polars(syn).write_csv(),
        plan.model_dump_json(),
        to_polars(source.pmx.column_plan()).write_csv(),
        *(str(warning.message) for warning in caught),
    ]
    for secret in (MARKER, "4711", "2019-03-11", "2023-07-19", "22222", "1987", "May", "4321.5"):
        assert [text[:40] for text in shown if secret in text] == [], secret
    for stored in (pickle.dumps(syn), (tmp_path / "out.parquet").read_bytes()):
        assert MARKER.encode() not in stored
    assert len(caught) == 1 and "keep=['ODD', 'INVESTIGATOR', 'SITEID'" in str(caught[0].message)


def test_stand_ins_keep_shares_and_relations(make):
    source = marked_study()
    syn = to_polars(make(source).pmx.avatar(seed=1))
    assert syn["SITEID"].equals(syn["CTRCOPY"]) and syn["SITEID"].n_unique() == 4
    assert len(syn.unique(["SITEID", "INVESTIGATOR", "OPENED"])) == 4
    assert syn["ODD"].n_unique() == 3 and set(syn["COMMENT"]) == {None, "text withheld"}
    assert syn["COMMENT"].count() == pytest.approx(source["COMMENT"].count(), rel=0.4)


def test_the_first_rule_that_fits_decides(make):
    source = visits(60).with_columns(
        ARM=pl.format("arm {}", ID % 2),
        SITE=pl.format("site {}", ID % 5),
        GENO=pl.format("geno {}", ID % 3),
        COHORT=pl.format("cohort {}", ID // 21),
        ARMTEXT=pl.format("words for arm {}", ID % 2),
        SIZE=pl.when(pl.col("WT") < 70).then(pl.lit("light")).otherwise(pl.lit("heavy")),
        SMOKES=pl.when(ID % 7 < 3).then(pl.lit("Y")).otherwise(pl.lit("N")),
        OTHER=pl.format("other {}", ID % 7),
        NAME=pl.when(pl.col("EVID") == 1).then(pl.lit("dosing")).otherwise(pl.lit("level")),
    )
    source = make(source).pmx.with_roles(covariates=["GENO", "COHORT"], hide="COHORT")
    plan, syn = plan_of(source), to_polars(source.pmx.avatar(seed=1))
    real = ["ARM", "GENO", "ARMTEXT", "SIZE", "SMOKES", "NAME"]
    for name in (*real, "SITE", "COHORT", "OTHER"):
        assert plan[name]["labels"] == ("real" if name in real else "stand-ins"), name
        assert bool(set(syn[name]) & set(to_polars(source)[name])) == (name in real), name


def test_hidden_endpoints_strata_and_measurements_are_unrelated_to_the_source(make):
    source = visits(40).with_columns(
        DVID=pl.format(MARKER + "{}", ROW % 2), ARM=pl.format(MARKER + "{}", ID % 2)
    )
    source = make(source).pmx.with_roles(strata="ARM", hide=["DVID", "ARM", "WT"])
    syn = source.pmx.avatar(seed=1)
    assert MARKER.encode() not in pickle.dumps(syn)
    assert to_polars(syn)["WT"].min() > to_polars(source)["WT"].max()


def test_a_date_that_names_occasions_is_drawn(make):
    day = pl.datetime(2020, 1, 6) + pl.duration(days=(TIME // 672).cast(int) * 28)
    source = make(visits(30).with_columns(DAY=day)).pmx.with_roles(occasion="DAY")
    syn = to_polars(source.pmx.avatar(seed=1))
    assert syn["DAY"].n_unique() == 2 and datetime(2020, 1, 6) not in syn["DAY"].to_list()


@pytest.mark.parametrize(
    ("values", "pattern"),
    [
        (pl.format("AB-01-{}", (ID + 1000)), r"^AB-01-\d{4}$"),
        (pl.format("S{}", ID.cast(pl.String).str.zfill(3)), r"^S\d{3}$"),
        (ID.cast(pl.String).str.zfill(4), r"^\d{4}$"),
        (pl.format("{}/{}", "STUDYID", ID + 100), r"^ST[12]/\d{3}$"),
        (ID * 7 + 1000, r"^\d{4}$"),
    ],
)
def test_identifiers_are_fresh_and_in_the_sources_pattern(make, values, pattern):
    source = visits(30).with_columns(STUDYID=pl.format("ST{}", ID % 2 + 1))
    source = source.with_columns(SUBJID=values, SAMPLEID=pl.format("PK{}", ROW * 3 + 10_000))
    syn = to_polars(make(source).pmx.avatar(90, seed=1))
    assert syn["SUBJID"].cast(pl.String).str.contains(pattern).all()
    assert syn["SUBJID"].n_unique() == len(syn.unique(["ID", "SUBJID"])) == 90
    assert syn["SAMPLEID"].is_unique().all() and syn["SAMPLEID"].str.contains(r"^PK\d{5}$").all()
    for name in ("ID", "SUBJID", "SAMPLEID"):
        assert not set(syn[name]) & set(source[name])
    if "ST" in pattern:
        assert syn["SUBJID"].str.head(3).equals(syn["STUDYID"], check_names=False)


def test_sample_numbers_that_rows_share_are_not_real_and_nothing_is_cut_from_them():
    source = visits(12).with_columns(LBREFID=7000 + TIME.rank("dense") * 50 + ID, LATE=TIME > 400)
    source = pl.concat([source.select("ID", "LBREFID", "LATE")] * 2)
    plan = reduce_table(source, Roles(id="ID")).plan
    assert {heading.name: heading.labels for heading in plan.header}["LBREFID"] == "stand-ins"
    assert not any("LBREFID" in step.inputs and step.rule.kind == "band" for step in plan.steps)


def released(source, tmp_path):
    """The text of an avatar and of the trial summary."""
    source.pmx.trial_summary().save(tmp_path / "summary.json")
    syn = to_polars(source.pmx.avatar(100, seed=1))
    return syn.write_csv() + (tmp_path / "summary.json").read_text()


@pytest.mark.parametrize(
    ("name", "values", "secret"),
    [
        ("SAMPLE_ID", pl.when(ID == 7).then(pl.format("JRS8837261-{}", ROW)), "8837261"),
        ("ALB", pl.when(ID == 7).then(pl.lit("<0.41735")).otherwise(ID * 7 % 23 + 30), "0.41735"),
        ("PI", pl.format(MARKER + " {}", ID % 2), MARKER),
        ("LEAD", pl.format(f"Dr {MARKER} {{}}", ID % 2), MARKER),
        ("START", pl.format("2021-0{}", ID % 2 + 3), "2021-03"),
        ("START", pl.format("Mon 1{}MAY21", ID % 2 * 7), "17MAY21"),
    ],
)
def test_one_persons_cells_and_a_cohorts_staff_and_start_stay(make, tmp_path, name, values, secret):
    source = visits(40).with_columns(values.alias(name), COHORT=ID % 2)
    assert secret not in released(make(source), tmp_path)


@pytest.mark.parametrize("name", ["WTQ", "WTGRP"])
@pytest.mark.parametrize("cut", [pd.qcut, pd.cut])
def test_bands_cut_from_the_data_do_not_state_the_heaviest_weight(make, tmp_path, name, cut):
    source = visits(40).with_columns(WT=pl.when(ID <= 3).then(121.3 + ID).otherwise("WT"))
    bands = pl.Series(name, cut(source["WT"].to_numpy(), 3).astype(str).tolist())
    assert "124.3]" in bands.str.join().item()
    assert "124.3]" not in released(make(source.with_columns(bands)), tmp_path)


def test_bands_that_a_protocol_sets_keep_their_labels(make):
    age = by_subject(visits(48), np.arange(18, 66))
    source = visits(48).with_columns(AGE=age, AGEGR1=np.where(age <= 40, "18-40", "41-65"))
    assert plan_of(make(source))["AGEGR1"]["labels"] == "real"


@pytest.mark.parametrize("is_flat", [False, True])
def test_people_are_found_although_one_has_no_label(make, is_flat):
    person = (ID - 1) // 2
    source = visits(48).with_columns(
        USUBJID=pl.when(person != 9).then(pl.format("AB-{}", person + 100)),
        RACE=pl.when(person == 3).then(pl.lit(MARKER)).otherwise(pl.lit("WHITE")),
    )
    if is_flat:
        table = source.filter(EVID=1).select("USUBJID", "RACE", "WT")
        syn = spx.synthesize_table(make(table), 200, seed=1)
    else:
        syn = make(source).pmx.avatar(200, seed=1)
    assert MARKER not in to_polars(syn)["RACE"]


def test_a_note_among_numbers_is_not_copied_with_a_planned_row(make):
    test = ROW % 10
    lb = pl.DataFrame({"USUBJID": np.repeat(np.arange(20), 10)}).with_columns(
        LBTESTCD=pl.format("T{}", test),
        LBORNRHI=pl.when(ROW == 9).then(pl.lit(MARKER)).when(test < 9).then(test * 11 + 60),
    )
    syn = to_polars(spx.synthesize_study({"lb": make(lb)}, seed=1)["lb"])
    assert syn["LBORNRHI"].count() == 180 and MARKER not in syn["LBORNRHI"]


@pytest.mark.parametrize("method", ["avatar", "pca"])
@pytest.mark.parametrize("per_day", [1, 86_400])
@pytest.mark.parametrize("cohorts", [1, 4])
@pytest.mark.parametrize("is_dosed", [True, False])
def test_a_shared_start_on_a_calendar_clock_is_moved(make, method, per_day, cohorts, is_dosed):
    start, week = (18_700 + ID % cohorts * 9) * per_day, (TIME // 168).cast(int)
    source = visits(40).with_columns(
        TIME=start + (TIME / 24).ceil().cast(int) * per_day,
        ENROLLED=start - 5 * per_day,
        VISIT=pl.format("week {}", week),
    )
    source = source if is_dosed else source.filter(EVID=0).drop("AMT")
    syn = to_polars(getattr(make(source).pmx, method)(seed=1))
    real, made = (
        table.group_by("ID").agg(TIME.min(), pl.first("ENROLLED"), days=TIME - TIME.min())
        for table in (source, syn)
    )
    for name in ("TIME", "ENROLLED"):
        assert not set(made[name]) & set(real[name])
        assert abs(made[name].mean() - real[name].mean()) <= 22 * per_day
    assert made["days"].to_list() == real["days"].to_list()
    assert syn["VISIT"].equals(source["VISIT"]) and syn["TIME"].dtype == pl.Int64


@pytest.mark.parametrize(("is_time", "decimals"), [(True, 2), (False, 4)])
def test_a_shared_start_in_decimal_years_is_moved(is_time, decimals):
    start, clock = 2019.37 + ID % 3 * 0.21, "TIME" if is_time else "WHEN"
    source = (
        visits(24)
        .with_columns(
            (start + TIME / (600 if is_time else 8766)).round(decimals).alias(clock),
            ENROLLED=(start - 0.02).round(decimals),
        )
        .with_columns(COPY=clock)
    )
    syn = source.pmx.avatar(seed=1)
    real, made = (t.group_by("ID").agg(pl.min(clock, "ENROLLED")) for t in (source, syn))
    for name in (clock, "ENROLLED"):
        assert not set(made[name]) & set(real[name])
        assert abs(made[name].mean() - real[name].mean()) < 0.15
        assert syn[name].round(decimals).equals(syn[name])
    assert syn["COPY"].equals(syn[clock], check_names=False)


def test_decimal_years_are_moved_in_flat_and_linked_tables():
    start = pl.when(ID > 3).then((2019.37 + ID % 3 * 0.21).round(2)).otherwise(-99)
    dm = visits(24).filter(EVID=1).select("ID", "WT", START=start, DOSE=2062.3)
    for syn in (spx.synthesize_table(dm, seed=1), spx.synthesize_study({"dm": dm}, seed=1)["dm"]):
        assert not set(syn["START"]) & set(dm["START"]) and set(syn["DOSE"]) == {2062.3}
        assert syn["START"].is_between(2019.2, 2020).all()


@pytest.mark.parametrize(("odd", "people"), [(201.937, 1), (999, 6)])
def test_a_slip_or_a_code_among_decimal_years_does_not_release_them(odd, people):
    start = pl.when(people < ID).then((2019.37 + ID % 3 * 0.21).round(2)).otherwise(odd)
    dm = visits(24).filter(EVID=1).select("WT", START=start)
    assert not set(spx.synthesize_table(dm, seed=1)["START"]) & set(dm["START"])


def test_hours_in_the_thirteenth_week_are_no_years():
    assert year_decimals(pl.Series([2016.0, 2016.25, 2016.5, 2017.1, 2040])) is None
    assert year_decimals(pl.Series([2016.0, 2016.21, 2016.53, 2017.1, None])) == 2


@pytest.mark.parametrize("start", [8, 8736])
def test_a_start_on_the_studys_own_clock_stays(make, start):
    source = visits(40).with_columns(TIME=TIME * 5 + start)
    assert set(to_polars(make(source).pmx.avatar(seed=1))["TIME"]) == set(source["TIME"])


@pytest.mark.parametrize(
    ("name", "keep"), [("COMMENT", ["COMMENT"]), ("WHY", ["WHY"]), ("DCSREAS", [])]
)
def test_free_text_that_two_people_share_is_a_placeholder(make, name, keep):
    remark = pl.lit(f"{MARKER} fell at their wedding")
    usual = pl.when(ID % 3 == 0).then(pl.lit("lost to follow up")).otherwise(pl.lit("none"))
    source = visits(40).with_columns(pl.when(ID <= 2).then(remark).otherwise(usual).alias(name))
    flat = make(source.filter(EVID=1).select("WT", name))
    for syn in (
        make(source).pmx.with_roles(keep=keep).pmx.avatar(400, seed=1),
        spx.synthesize_table(flat, 400, seed=1, keep=keep),
    ):
        assert set(to_polars(syn)[name]) - {"text withheld"} == {"none", "lost to follow up"}


@pytest.mark.parametrize(("name", "usual"), [("DCSREAS", None), ("C", None), ("WHY", "none")])
def test_one_word_that_two_share_among_gaps_or_own_words_is_a_placeholder(name, usual):
    own = pl.when(ID <= 5).then(pl.format("remark {}", ID)).otherwise(pl.lit(usual))
    text = pl.when(ID <= 2).then(pl.lit(MARKER)).when(ID > 20).then(pl.lit("moved")).otherwise(own)
    source = visits(24).filter(EVID=1).select("WT", text.alias(name))
    syn = spx.synthesize_table(source, 400, seed=1, keep=[name] * (name == "WHY"))
    assert set(syn[name]) - {"text withheld"} == {usual, "moved"}


def test_the_words_for_a_race_or_a_stratum_of_two_are_no_free_text(make):
    def words(rare, usual):
        return pl.when(ID <= 2).then(pl.lit(rare)).otherwise(pl.lit(usual))

    source = visits(40).with_columns(
        RACE=words("American Indian or Alaska Native", "White"),
        PANEL=words("sentinel pair on drug", "main"),
    )
    syn = to_polars(make(source).pmx.with_roles(strata="PANEL").pmx.avatar(400, seed=1))
    assert "text withheld" not in syn["RACE"] and set(syn["PANEL"]) == set(source["PANEL"])


@pytest.mark.parametrize("day", ["2021-05-03", "03MAY2021", "3/5/2021", "May 3, 2021"])
def test_a_date_inside_a_visits_name_stays_behind(day):
    visit = pl.when((ID <= 6) & (TIME.max() == TIME)).then(pl.lit(f"Unscheduled {day}"))
    source = visits(24).with_columns(
        VISIT=visit.otherwise(pl.format("Hour {}", TIME)), STUDYID=pl.lit("2021-05-003")
    )
    made = source.pmx.avatar(seed=1)
    assert not made["VISIT"].str.contains("2021").any()
    assert made["VISIT"].str.starts_with("Hour").mean() > 0.8
    assert set(made["STUDYID"]) == {"2021-05-003"}
