"""Each way of ruining a table gets its verdict, and a second real cohort gets none."""

import cohorts
import numpy as np
import polars as pl
import pytest
import shapes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from trials import children, deaths, declared, edited, rows, trial, visits

import synpmx_frames as spx
from synpmx_frames.evaluate.checks.case import Case, TableCase
from synpmx_frames.evaluate.contrasts import excess_p_value
from synpmx_frames.evaluate.scorecard import CHECKS, open_case
from synpmx_frames.evaluate.survival import History, excess_events, kaplan_meier
from synpmx_frames.table.frames import metadata_of

ID, DV, TIME, DVID, WT, AMT = map(pl.col, ("ID", "DV", "TIME", "DVID", "WT", "AMT"))
MEASURES = {check.id: check.measure for check in CHECKS}
TRIAL, VISITS = declared(trial(40)), visits(200)
DEATHS, CHILDREN = deaths(80), children()
OTHER_TRIAL, OTHER_VISITS = trial(40, 1), visits(200, 1)
OTHER_DEATHS, OTHER_CHILDREN = deaths(80, 1), children(seed=1)
IS_DEATH = (DVID == "death") & (DV == 1)
FLAT = cohorts.cohort(150)


def judged(check, source, synthetic, make=lambda table: table):
    roles = metadata_of(source).declared
    source = spx.pmx(make(pl.DataFrame(source))).with_roles(**roles) if roles else make(source)
    return MEASURES[check](open_case(source, make(pl.DataFrame(synthetic)), None, 0))


def shuffled(table, column, *within):
    lots, values = pl.Series(np.random.default_rng(1).random(len(table))), pl.col(column)
    moved = values.sort_by("lots").over(values.is_null(), *within)
    return table.with_columns(lots=lots).with_columns(moved).drop("lots")


def borrowed(source, table, column, n):
    """The first `n` subjects take a column from the patients who have their IDs."""
    return edited(table, n >= ID, **{column: pl.lit(source[column])})


def by_copula(table):
    """The same margins and rank correlation for AGE and WT, with Gaussian dependence."""
    values = table.unique("ID", maintain_order=True).select("AGE", "WT").to_numpy()
    scores = stats.norm.ppf(stats.rankdata(values, axis=0) / (len(values) + 1))
    drawn = np.random.default_rng(0).multivariate_normal([0, 0], np.corrcoef(scores.T), len(values))
    age, weight = np.take_along_axis(np.sort(values, axis=0), drawn.argsort(0).argsort(0), 0).T
    table = table.with_columns(AGE=np.repeat(age, 4), WT=np.repeat(weight, 4))
    return table.with_columns(AMT=(AMT > 0) * (2 * WT).round())


def with_names(table, seed):
    numbers = np.random.default_rng(seed).choice(900_000, 41, replace=False)
    return table.with_columns(MRN="H" + pl.lit(pl.Series(numbers)).gather(ID).cast(pl.String))


def repeated_events(seed, rate):
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(60), rng.poisson(rate, 60))
    events = pl.DataFrame({"ID": subject, "TIME": rng.integers(1, 300, len(subject)), "DV": 1})
    ends = pl.DataFrame({"ID": np.repeat(np.arange(60), 2), "TIME": [0, 300] * 60, "DV": 0})
    return pl.concat([events, ends], how="vertical_relaxed").sort("ID", "TIME")


def stays(seed):
    rng = np.random.default_rng(seed)
    came = np.datetime64("2022-01-01") + rng.integers(0, 365, 100).astype("m8[D]")
    return pl.DataFrame({"CAME": came, "LEFT": came + rng.geometric(0.15, 100).astype("m8[D]")})


INFANT = OTHER_CHILDREN.sort("AGE")["ID"][0]
RUINED = {
    "DV shuffled": ("D2", "FAIL", "conc changes less", TRIAL, shuffled(OTHER_TRIAL, "DV", "DVID")),
    "DV shuffled in 12 subjects": (
        "D2", "FAIL", "cp", shapes.protocol(12), shuffled(shapes.protocol(12, 1), "DV", "DVID"),
    ),
    "DV shuffled where the mean is flat": (
        "D2", "FAIL", "at random", VISITS, shuffled(OTHER_VISITS, "DV", "TIME"),
    ),
    "DV in other units": (
        "D2", "FAIL", "higher", TRIAL, edited(OTHER_TRIAL, DVID == "conc", DV=DV * 1000),
    ),
    "the arms' curves swapped": (
        "D2", "FAIL", "ARM ", TRIAL,
        edited(OTHER_TRIAL, DVID == "conc", DV=DV * pl.when(ARM="low").then(2).otherwise(0.5)),
    ),
    "a late rise": (
        "D2", "review", "higher at time 1", VISITS.filter(ID < 101),
        edited(OTHER_VISITS.filter(ID < 101), TIME > 160, DV=DV + 3),
    ),
    "every subject on the mean curve": (
        "D2", "review", "conc scatters less", TRIAL,
        edited(OTHER_TRIAL, DVID == "conc", DV=DV.mean().over("ARM", "TIME")),
    ),
    "doses that do not fit the arm": (
        "A9", "FAIL", "ARM sets the first dose (AMT): broken by 10", TRIAL,
        edited(OTHER_TRIAL, ID <= 10, AMT=AMT * 3),
    ),
    "a wrong time after dose": (
        "A9", "FAIL", "rule on TAD", shapes.protocol(12), shuffled(shapes.protocol(12, 1), "TAD"),
    ),
    "duplicate rows": (
        "A9", "review", "Rows share subject", TRIAL,
        pl.concat([OTHER_TRIAL, OTHER_TRIAL.filter(ID <= 10, TIME=4)]).sort("ID", "TIME"),
    ),
    "recoded labels": (
        "D4", "review", "SEX", TRIAL, OTHER_TRIAL.with_columns(SEX="_" + pl.col("SEX")),
    ),
    "mg/kg broken": (
        "A9", "FAIL", "AMT is a set dose per unit of WT", CHILDREN,
        OTHER_CHILDREN.with_columns(AMT=CHILDREN["AMT"]),
    ),
    "LNDV against DV": (
        "A9", "FAIL", "LNDV (LN(DV))", VISITS.with_columns(LNDV=DV.log().round(4)),
        OTHER_VISITS.with_columns(LNDV=VISITS["DV"].reverse().log().round(4)),
    ),
    "dates against time": (
        "A9", "FAIL", "VDATE (", VISITS, shuffled(OTHER_VISITS, "VDATE", "ID"),
    ),
    "discharged before admission": (
        "A9", "FAIL", "CAME (never above LEFT)", stays(0),
        stays(1).with_columns(pl.col("LEFT") - pl.duration(days=5)),
    ),
    "two deaths each": (
        "A9", "FAIL", "death happens at most once", DEATHS,
        pl.concat([OTHER_DEATHS, OTHER_DEATHS.filter(IS_DEATH).with_columns(TIME + 9)]),
    ),
    "dosed after death": (
        "A9", "FAIL", "no dose (AMT) follows", DEATHS,
        edited(OTHER_DEATHS, (AMT > 0) & (TIME == 0), TIME=399),
    ),
    "one sample after death": (
        "A9", "review", "no observation (TIME) follows the event death: broken by 1 of", DEATHS,
        pl.concat([
            OTHER_DEATHS,
            OTHER_DEATHS.filter(IS_DEATH)[0].with_columns(TIME + 9, DVID=pl.lit("marker")),
        ]),
    ),
    "a total that falls": (
        "A9", "review", "DV never falls", VISITS.with_columns(DV.cum_sum().over("ID")),
        OTHER_VISITS,
    ),
    "a missing column": ("A8", "review", "missing: GRADE", VISITS, OTHER_VISITS.drop("GRADE")),
    "an extra column": ("A8", "review", "source: X", VISITS, OTHER_VISITS.with_columns(X=1)),
    "an emptied column": (
        "A8", "review", "empty: GRADE", VISITS, edited(OTHER_VISITS, ID > 0, GRADE=None),
    ),
    "dates as numbers": (
        "A8", "review", "another type: VDATE", VISITS, OTHER_VISITS.cast({"VDATE": pl.Int64}),
    ),
    "no endpoint column": (
        "A3", "review", "pooled into one: conc, score", TRIAL, OTHER_TRIAL.drop("DVID"),
    ),
    "two endpoints pooled": (
        "A3", "review", "pooled into one: conc, score", TRIAL,
        edited(OTHER_TRIAL, DVID == "score", DVID="conc"),
    ),
    "one patient's own endpoint left out": (
        "A3", "review", "own: left out on purpose",
        edited(TRIAL, (ID == 1) & (TIME == 3), DVID="own"), OTHER_TRIAL,
    ),
    "one patient's own compartment left out": (
        "A3", "review", "1 of 2; 3: left out on purpose",
        VISITS.with_columns(CMT=2 + ((ID == 1) & (TIME == 0))), OTHER_VISITS.with_columns(CMT=2),
    ),
    "an arm of two left out": (
        "C1", "review", "tiny (from 2 to 0, left out on purpose",
        edited(TRIAL, ID < 3, ARM="tiny"), OTHER_TRIAL,
    ),
    "a Gaussian copula": ("D6", "review", "AGE", CHILDREN, by_copula(CHILDREN)),
    "one infant of 100 kg": (
        "D6", "review", "AGE and WT: 1 subject", CHILDREN,
        edited(OTHER_CHILDREN, ID == INFANT, WT=100),
    ),
    "a negative weight": (
        "D6", "review", "WT: 1 subject", TRIAL, edited(OTHER_TRIAL, ID == 3, WT=-5),
    ),
    "one patient's dates": (
        "B4d", "FAIL", "VDATE, copied by 1 subject (ID 1)", VISITS,
        borrowed(VISITS, OTHER_VISITS, "VDATE", 1),
    ),
    "one patient's dates, as text on more rows": (
        "B4d", "FAIL", "VDATE, copied by 1 subject (ID 1)", VISITS.cast({"VDATE": pl.String}),
        pl.concat([borrowed(VISITS, OTHER_VISITS, "VDATE", 1)] * 2).sort("ID", "TIME")
        .cast({"VDATE": pl.String}),
    ),
    "one patient's 20 grades": (
        "B4d", "FAIL", "GRADE, copied by 1 subject", visits(40, 0, 20),
        borrowed(visits(40, 0, 20), visits(40, 1, 20), "GRADE", 1),
    ),
    "many patients' 8 grades": (
        "B4d", "FAIL", "GRADE", VISITS, borrowed(VISITS, OTHER_VISITS, "GRADE", 40),
    ),
    "one endpoint's values": (
        "B4d", "FAIL", "conc, copied by 1 subject", TRIAL,
        edited(OTHER_TRIAL, (ID == 1) & (DVID == "conc"), DV=pl.lit(TRIAL["DV"])),
    ),
    "a curve that lost its last sample": (
        "B4d", "FAIL", "first 6 values of conc, copied by 1 subject", TRIAL,
        borrowed(TRIAL, OTHER_TRIAL, "DV", 1).filter((ID > 1) | (TIME < 36)),
    ),
    "one row of a flat table": (
        "B4c", "review", "position 0", FLAT, pl.concat([FLAT[:1], cohorts.cohort(149, 1)]),
    ),
    "real covariates": (
        "B4d", "FAIL", "AGE, WT together", CHILDREN,
        OTHER_CHILDREN.with_columns(CHILDREN.select("AGE", "WT")),
    ),
    "real record numbers": (
        "B7", "FAIL", "MRN has 40 of 40", with_names(TRIAL, 0), with_names(OTHER_TRIAL, 0),
    ),
    "one patient's comment": (
        "B7", "review", "'vomited'",
        *(t.with_columns(NOTE=pl.when(ID=5).then(pl.lit("vomited"))) for t in (TRIAL, OTHER_TRIAL)),
    ),
    "a higher hazard": ("D3", "review", "more events", DEATHS, deaths(80, 1, (0.02, 0.008))),
    "the arms' hazards swapped": ("D3", "review", "ARM", DEATHS, deaths(80, 1, (0.002, 0.006))),
    "subjects with no row for the event": (
        "D3", "review", "fewer subjects with any record", DEATHS,
        OTHER_DEATHS.filter(DVID.ne_missing("death") | (ID % 3 > 0)),
    ),
    "more repeated events": (
        "D3", "review", "more events", repeated_events(0, 1), repeated_events(1, 3),
    ),
    "doses in other units": (
        "D4", "review", "AMT", CHILDREN, OTHER_CHILDREN.with_columns(AMT * 1000),
    ),
    "a shifted covariate": (
        "D4", "review", "WT is higher", TRIAL, OTHER_TRIAL.with_columns(WT + 20),
    ),
    "one sex only": ("D4", "review", "SEX", TRIAL, OTHER_TRIAL.with_columns(SEX=pl.lit("F"))),
    "gaps in a column": (
        "D4", "review", "GRADE is empty", VISITS, edited(OTHER_VISITS, TIME > 100, GRADE=None),
    ),
    "a covariate dealt anew": (
        "D5", "review", "AGE", CHILDREN, OTHER_CHILDREN.with_columns(pl.col("AGE").reverse()),
    ),
    "no difference between subjects": (
        "D5", "review", "successive values of conc", TRIAL,
        shuffled(OTHER_TRIAL, "DV", "DVID", "TIME", "ARM"),
    ),
    "a flat table copied": ("B4d", "FAIL", "150 rows", FLAT, FLAT),
    "a flat table shuffled": (
        "D5", "review", "CRCL", FLAT, shuffled(cohorts.cohort(150, 1), "CRCL"),
    ),
}  # fmt: skip


@pytest.mark.parametrize(
    ("check", "verdict", "words", "source", "table"), RUINED.values(), ids=RUINED
)
def test_a_ruined_table_gets_its_verdict(make, check, verdict, words, source, table):
    found, result = judged(check, source, table, make)
    assert found == verdict and words in result, result


@pytest.mark.parametrize("ruin", ["no endpoint column", "two endpoints pooled", "a higher hazard"])
def test_what_calls_for_review_fails_no_other_row(ruin):
    *_, source, table = RUINED[ruin]
    assert "FAIL" not in source.pmx.scorecard(table)["verdict"]


HONEST = {
    "protocol": shapes.protocol,
    "individual": shapes.individual,
    "five endpoints": shapes.five_endpoints,
    "visits": visits,
    "deaths": deaths,
    "children": children,
    "flat": cohorts.cohort,
}


@pytest.mark.parametrize("n", [12, 60])
def test_a_second_real_cohort_gets_no_failure_and_few_reviews(n):
    cards = [study(n, 2).pmx.scorecard(study(n, 3)) for study in HONEST.values()]
    assert not any("FAIL" in card["verdict"] for card in cards)
    assert sum("review" in card["verdict"] for card in cards) <= 2


def test_coarse_sequences_coincide_without_alarm():
    source, other = visits(200, 0, 4), visits(200, 1, 4)
    real, made = (t.group_by("ID").agg("GRADE")["GRADE"].to_list() for t in (source, other))
    assert sum(real.count(grades) == 1 for grades in made) > 40
    assert judged("B4d", source, other).verdict == "pass"


@pytest.mark.parametrize(("dtype", "shared"), [(pl.Float64, 8), (pl.Date, 8), (pl.Date, 3)])
def test_two_real_patients_with_one_record_do_not_excuse_a_copy(dtype, shared):
    rng, visit = np.random.default_rng(0), np.tile(np.arange(8), 60)
    jitter = 3 if dtype == pl.Date else 100
    start = 18_000 + rng.integers(0, 400, (2, 60, 1))
    real, made = start + 28 * np.arange(8) + rng.integers(-jitter, jitter + 1, (2, 60, 8))
    real[1], made[10] = real[0], real[10]
    source, table = (
        pl.DataFrame({"ID": np.arange(60).repeat(8), "X": pl.Series(own.ravel()).cast(dtype)})
        for own in (real, made)
    )
    source = source.filter((ID > 1) | pl.Series(visit < shared))
    assert MEASURES["B4d"](TableCase(source, table, "ID", 0, None)).verdict == "FAIL"


def exposures(seed):
    """Days and milligrams in two periods, and then the totals that follow from them."""
    rng, cells = np.random.default_rng(seed), []
    for subject in range(120):
        days = rng.integers((12, 1), (17, 150))
        doses = days * (54, 81) * (rng.random() < 0.3)
        totals = days.sum(), doses.sum(), (daily := doses.sum() / days.sum()), daily / 0.54
        cells += [(subject, float(value)) for value in (*days, *doses, *totals)]
    return pl.DataFrame(cells, ["ID", "AVAL"], orient="row")


def test_totals_do_not_make_a_coincidence_a_copy():
    source, other = exposures(4), exposures(5)
    copied = pl.concat([source.filter(ID < 60), other.filter(ID >= 60)])
    for table, verdict in ((other, "pass"), (copied, "FAIL")):
        assert MEASURES["B4d"](TableCase(source, table, "ID", 0, None)).verdict == verdict


def test_row_numbers_and_numbered_labels_are_no_copies():
    def numbered(table):
        return table.with_row_index("ROW").with_columns(SUBJ="S" + ID.cast(pl.String).str.zfill(3))

    for check in ("B4d", "B7"):
        assert judged(check, numbered(VISITS), numbered(OTHER_VISITS)).verdict == "pass"


def test_a_flat_table_gets_the_rows_on_columns(make):
    card = spx.pmx(make(FLAT)).scorecard(make(cohorts.cohort(150, 1)))
    run = [check for check, verdict in rows(card, "check", "verdict") if verdict != "unavailable"]
    assert run == ["A4", "A8", "A9", "B4c", "B4d", "B7", "D4", "D5", "D6"]


def test_an_event_table_whose_roles_are_not_found_says_so(make):
    with pytest.warns(spx.PmxWarning, match="Only the columns.*role 'dv'"):
        case = open_case(*(make(t.rename({"DV": "Q"})) for t in (VISITS, OTHER_VISITS)), None, 0)
    assert not isinstance(case, Case)


@settings(max_examples=4)
@given(st.integers(0, 99))
def test_the_order_of_subjects_changes_no_verdict(seed):
    table = deaths(30, seed)
    cases = [open_case(DEATHS, t, None, 0) for t in (table, table.sort(-ID, maintain_order=True))]
    for check in ("A9", "B4d", "D2", "D3", "D4", "D5", "D6"):
        assert len({MEASURES[check](case).verdict for case in cases}) == 1


def test_endpoints_that_only_an_undeclared_column_tells_apart_are_judged_apart():
    unlike = (edited(t, DVID == "score", DV=DV + ID + 500) for t in (trial(40), OTHER_TRIAL))
    source, other = (table.rename({"DVID": "Biomarker"}) for table in unlike)
    pooled = edited(other, pl.col("Biomarker") == "score", Biomarker="conc")
    assert "pooled into one: conc, score" in judged("A3", source, pooled).result


@given(st.integers(0, 12), st.integers(0, 20))
def test_the_exact_test_is_fishers(count, real_count):
    table = [[count, 12 - count], [real_count, 20 - real_count]]
    expected = stats.fisher_exact(table, alternative="greater").pvalue
    assert excess_p_value(count, 12, real_count, 20) == pytest.approx(expected)


def test_survival_estimates_match_scipys():
    rng = np.random.default_rng(0)
    end, died = rng.integers(1, 30, 50).astype(float), rng.random(50) < 0.6
    events = History(np.flatnonzero(died), end[died], np.ones(died.sum()), end)
    sample = stats.CensoredData.right_censored(end, ~died)
    times, survival = kaplan_meier(events, np.ones(50, bool))
    assert survival == pytest.approx(stats.ecdf(sample).sf.evaluate(times))

    halves = [
        stats.CensoredData.right_censored(end[h], ~died[h]) for h in np.split(np.arange(50), 2)
    ]
    excess = excess_events(events, events.cause == 1)
    score = excess[:25].sum() / (excess.std() * np.sqrt(50 / 4))
    assert score == pytest.approx(stats.logrank(*halves).statistic, rel=0.1)
