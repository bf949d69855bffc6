import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from trials import declared, edited, rows, trial

import synpmx_frames as spx
from synpmx_frames.evaluate.scorecard import CHECKS, open_case
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.provenance import mark_synthetic

ID, DV, TIME, DVID = map(pl.col, ("ID", "DV", "TIME", "DVID"))
SOURCE, HONEST, HOLDOUT = (trial(40, seed, scatter=0.1) for seed in range(3))
CLEAN_RUN = {
    "identifying_visit_sets": 0,
    "identifying_dose_schedules": 0,
    "dose_schedules": 2,
    "dose_schedules_represented": 2,
}
NUDGED = edited(SOURCE, DVID == "conc", DV=DV * (1 + 1e-9), TIME=TIME + 1e-6)


def recorded(frame, floor=2, **run):
    options = {"min_pattern_share": floor}
    return mark_synthetic(frame, Metadata(), "avatar", options, 1, run=CLEAN_RUN | run)


def card(source, synthetic, holdout=None):
    table = declared(source).pmx.scorecard(synthetic, holdout)
    return {check: rest for check, *rest in rows(table, "check", "verdict", "result")}


def row(check, source, synthetic, holdout=None):
    """One row alone, which is far quicker than the card."""
    (measure,) = (each.measure for each in CHECKS if each.id == check)
    return list(measure(open_case(declared(source), synthetic, holdout, 0)))


def with_copies(n, copies):
    return pl.concat([copies.filter(n >= ID), HONEST.filter(n < ID)])


def test_honest_data_passes_every_row(make):
    table = declared(make(SOURCE)).pmx.scorecard(recorded(make(HONEST)), make(HOLDOUT))
    assert list(table.columns) == ["check", "question", "reads", "result", "verdict", "explore"]
    assert " ".join(table["check"]) == (
        "A1 A2 A3 A4 A5a A5b A6 A7 A8 A9 B1a B1b B2 B3 B4a B4b B4c B4d B5 B6 B7 C1 C2 C3 "
        "D1 D2 D3 D4 D5 D6"
    )
    assert set(table["verdict"]) == {"pass"}
    assert table.pmx.provenance.kind == "restricted"


def test_every_explaining_call_runs():
    source = declared(SOURCE)
    syn = source.pmx.avatar(seed=1)
    for call in set(source.pmx.scorecard(syn)["explore"]):
        assert eval(call, {"source": source, "syn": syn, "holdout": HOLDOUT}) is not None


def test_default_avatar_output_has_no_failure(library):
    study = spx.example(library=library)
    assert "FAIL" not in set(study.pmx.scorecard(study.pmx.avatar(seed=1))["verdict"])


# Each fault: the row, its verdict, words from its result, and the faulty table.
FAULTS = [
    ("A1", "FAIL", "amt_negative", edited(HONEST, TIME == 24, AMT=-1)),
    ("A1", "FAIL", "not_a_number", edited(HONEST.cast({"DV": pl.String}), ID == 1, DV="BLQ")),
    ("A3", "FAIL", "lost: score", HONEST.filter(DVID.ne_missing("score"))),
    ("A3", "FAIL", "new: other", edited(HONEST, (ID == 1) & (DVID == "score"), DVID="other")),
    ("A4", "review", "40, synthetic 39", HONEST.filter(ID > 1)),
    ("A5a", "review", "11, synthetic 10", HONEST.filter(TIME < 35)),
    ("A5b", "review", "2, synthetic 1", HONEST.filter((pl.col("EVID") == 0) | (TIME == 0))),
    ("A6", "FAIL", "score (3 of 120", edited(HONEST, (ID == 1) & (DVID == "score"), DV=1.5)),
    ("A6", "FAIL", "score (3 of 120", edited(HONEST, (ID == 1) & (DVID == "score"), DV=4)),
    ("A7", "review", "2 subjects", edited(HONEST, (ID < 3) & (TIME > 35), OCC=1)),
    (
        "A7",
        "review",
        "1 subject",
        edited(HONEST, (ID == 1) & (TIME > 35), OCC=1)
        .cast({"OCC": pl.String})
        .with_columns(OCC="visit " + pl.col("OCC")),
    ),
    (
        "B2",
        "review",
        "1 subject (ID 1) flagged on follow-up",
        edited(HONEST, (ID == 1) & (TIME > 35), TIME=400),
    ),
    ("B3", "review", "accuracy 0.", NUDGED),
    ("B4a", "FAIL", "(ID 1)", with_copies(1, SOURCE.with_columns(DV=HONEST["DV"]))),
    ("B4b", "FAIL", "1 subject", with_copies(1, edited(SOURCE, DVID == "conc", TIME=TIME + 0.01))),
    ("B4c", "review", "5 subjects (ID 1, 2, 3, 4, 5)", with_copies(5, NUDGED)),
    ("B4c", "review", "1 subject (ID 1)", with_copies(1, NUDGED.with_columns(WT=HONEST["WT"]))),
    ("B6", "review", "100% nearest to the source", NUDGED),
    ("C1", "review", "high (from 20 to 21)", edited(HONEST, ID == 1, ARM="high")),
    ("C3", "review", "low lost score", HONEST.filter((ID % 2 == 0) | DVID.ne_missing("score"))),
    ("D1", "review", "for covariate WT", HONEST.with_columns(WT=50 + pl.col("WT") / 4)),
    ("D1", "review", "0.00 for covariate WT", HONEST.with_columns(WT=70)),
    ("D1", "review", "for endpoint conc", edited(HONEST, DVID == "conc", DV=DV * 2)),
]


@pytest.mark.parametrize(("check", "verdict", "words", "table"), FAULTS, ids=[f[0] for f in FAULTS])
def test_a_planted_fault_is_caught(make, check, verdict, words, table):
    found, result = row(check, make(SOURCE), make(table), make(HOLDOUT))
    assert found == verdict and words in result


@pytest.mark.parametrize(
    ("check", "verdict", "run"),
    [
        ("B1a", "FAIL", {"identifying_visit_sets": 1}),
        ("B1b", "FAIL", {"identifying_dose_schedules": 1}),
        ("C2", "review", {"dose_schedules_represented": 1}),
    ],
)
def test_a_fault_in_the_run_record_is_caught(make, check, verdict, run):
    verdicts = card(make(SOURCE), recorded(make(HONEST), **run), make(HOLDOUT))
    assert {name: v for name, (v, _) in verdicts.items() if v != "pass"} == {check: verdict}


def test_the_sources_own_fault_is_not_blamed_on_the_output(make):
    verdicts = card(*(make(edited(t, TIME == 24, AMT=-1)) for t in (SOURCE, HONEST)))
    assert verdicts["A1"][0] == "pass"
    assert verdicts["A2"] == ["review", "breaks amt_negative (A dose has a negative amount)"]


def test_a_trough_listed_after_the_next_dose_keeps_its_occasion(make):
    tied = edited(HONEST, TIME.is_between(22, 23.5), TIME=24).sort("ID", "TIME", -pl.col("EVID"))
    assert row("A7", make(SOURCE), make(tied)) == ["pass", "in order"]
    two_doses = edited(tied, TIME == 24, EVID=1, AMT=100)
    assert row("A7", make(SOURCE), make(two_doses))[0] == "review"


def test_a_mild_outlier_matters_only_if_it_echoes_a_patient(make):
    real, made = (edited(t, (ID == 1) & (TIME > 35), TIME=72.15) for t in (trial(40), trial(40, 1)))
    longer = edited(trial(40), TIME == 36, TIME=36 + ID / 10)
    assert row("B2", make(real), make(made))[0] == "review"
    assert row("B2", make(longer), make(made)) == [
        "pass",
        "1 subject (ID 1) flagged, but not far out and like no extreme patient",
    ]


def test_a_rare_level_is_named(make):
    verdicts = card(*(make(edited(t, ID == 1, SEX="X")) for t in (SOURCE, HONEST)))
    assert verdicts["B5"] == ["review", "1 of 1 reached: SEX = X"]


def test_counts_must_be_whole_and_not_negative(make):
    source, other = (edited(t, DVID == "score", DV=DV + ID) for t in (SOURCE, HONEST))
    assert row("A6", make(source), make(edited(other, DVID == "score", DV=DV + 99)))[0] == "pass"
    assert row("A6", make(source), make(edited(other, DVID == "score", DV=DV - 9)))[0] == "FAIL"


def test_a_shared_schedule_is_no_copy_until_the_floor_says_so(make):
    source, other = (edited(trial(40, s), (ID < 3) & (TIME == 36), TIME=37) for s in (0, 1))
    assert row("B4a", make(source), make(other))[0] == "pass"
    assert row("B4a", make(source), recorded(make(other), floor=3))[0] == "FAIL"


def test_a_run_that_masked_nothing_does_not_lower_the_bar(make):
    verdicts = card(make(SOURCE), recorded(make(SOURCE), floor=1))
    assert [verdicts[name][0] for name in ("B1a", "B4a", "B4b")] == ["review", "FAIL", "FAIL"]


def test_rows_without_their_evidence_are_unavailable(make):
    for table in (make(HONEST), recorded(make(HONEST))[:-1]):
        verdicts = card(make(SOURCE), table)
        unavailable = [name for name, (verdict, _) in verdicts.items() if verdict == "unavailable"]
        assert unavailable == ["B1a", "B1b", "B6", "C2"]


def test_tiny_cohorts_give_a_reason_and_no_pass(make):
    verdict, result = row("B3", make(trial(2)), make(trial(1, seed=1)))
    assert verdict == "review" and result.startswith("not computable")


def test_a_holdout_inside_the_source_is_refused(make):
    with pytest.raises(spx.OptionError, match="split"):
        card(make(SOURCE), make(HONEST), make(SOURCE.filter(ID < 9)))


def test_a_table_without_times_is_refused(make):
    with pytest.raises(spx.RoleError, match="synthetic table has no column 'TIME'"):
        card(make(SOURCE), make(HONEST.drop("TIME")))


def test_an_empty_table_is_refused(make):
    with pytest.raises(spx.ValidationError, match="no rows"):
        card(make(SOURCE), make(HONEST.clear()))


def test_units_change_no_verdict_or_figure():
    def scaled(table):
        return edited(table, DVID == "conc", DV=DV * 1024).with_columns(pl.col("WT") * 8)

    tables = SOURCE, HONEST, HOLDOUT
    assert card(*map(scaled, tables)) == card(*tables)


DAMAGE = [
    lambda t: t.with_columns(WT=pl.lit(None, pl.Float64), SEX=pl.lit(None, pl.String)),
    lambda t: t.with_columns(WT=70, SEX=pl.lit("F"), ARM=pl.lit("one")),
    lambda t: t.with_columns(DV=1.0),
    lambda t: t.with_columns(DV=pl.lit(None, pl.Float64)),
    lambda t: edited(t, ID == 1, DV=None, WT=float("inf"), ARM=None, OCC=None),
    lambda t: edited(t, TIME == 4, TIME=None),
    lambda t: edited(t, TIME == 2, DV=float("inf")),
    lambda t: t.filter(EVID=0),
    lambda t: t.filter(TIME < 1),
    lambda t: t.filter(ID == 1),
    lambda t: t.reverse(),
    lambda t: t,
]


@settings(max_examples=40)
@given(st.sampled_from(DAMAGE), st.sampled_from(DAMAGE), st.integers(1, 8))
def test_awkward_tables_get_a_whole_card(first, second, n):
    verdicts = card(first(trial(n)), second(trial(n, seed=1)))
    assert len(verdicts) == 30
    assert not any("nan" in result or not result for _, result in verdicts.values())


def test_both_libraries_give_one_card():
    tables = SOURCE, NUDGED, HOLDOUT
    assert card(*tables) == card(*(table.to_pandas() for table in tables))
