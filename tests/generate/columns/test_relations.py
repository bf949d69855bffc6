"""Relations among columns are found in the values, and hold in the output."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from whole_tables import by_subject, false_discoveries, plan_of, unrelated, visits

import synpmx_frames as spx
from synpmx_frames.generate.columns.rules import expression_of
from synpmx_frames.table.frames import to_polars

col = pl.col
ID, TIME, DV, WT, HT, ROW = *map(col, ("ID", "TIME", "DV", "WT", "HT")), pl.int_range(pl.len())
IS_DOSE, IS_FEMALE = col("EVID") == 1, col("SEX") == "F"
RATIO = col("SCR") / pl.when(IS_FEMALE).then(0.7).otherwise(0.9)


def study(n=60):
    rng, table = np.random.default_rng(1), visits(n)
    return table.with_columns(
        TIME=(TIME + pl.Series(rng.uniform(0, 20, len(table))) * (TIME > 0)).round(2),
        HT=by_subject(table, rng.normal(170, 9, n).round()),
        AGE=by_subject(table, rng.integers(20, 85, n)),
        SEX=by_subject(table, rng.choice(["F", "M"], n)),
        SCR=by_subject(table, rng.lognormal(0, 0.25, n).round(2)),
        QT=pl.when(~IS_DOSE).then(pl.Series(rng.integers(380, 440, len(table)))),
    )


# The names say nothing, so that only the values can.
DERIVED = {
    "A1": (WT / (HT / 100) ** 2).round(1),
    "A2": (0.007184 * WT**0.425 * HT**0.725).round(2),
    "A3": ((140 - col("AGE")) * WT / (72 * col("SCR")) * (1 - 0.15 * IS_FEMALE)).round(1),
    "A4": (
        142
        * RATIO.clip(None, 1) ** pl.when(IS_FEMALE).then(-0.241).otherwise(-0.302)
        * RATIO.clip(1) ** -1.2
        * 0.9938 ** col("AGE")
        * (1 + 0.012 * IS_FEMALE)
    ).round(1),
    "A5": DV.log().round(4),
    "A6": DV.log10().round(3).fill_null(0),
    "A7": (TIME / 24).round(3),
    "A8": (TIME // 24 + 1).cast(int),
    "A9": DV.first(ignore_nulls=True).over("ID"),
    "B1": (DV - DV.first(ignore_nulls=True).over("ID")).round(2),
    "B2": (100 * (DV / DV.first(ignore_nulls=True).over("ID") - 1)).round(1),
    "B3": col("AMT").max().over("ID"),
    "B4": ROW + 1,
    "B5": ROW.over("ID") + 1,
    "B6": IS_FEMALE.cast(int) + 1,
    "B7": pl.when(col("AGE") < 65).then(pl.lit("<65")).otherwise(pl.lit(">=65")),
    "B8": pl.when(IS_DOSE).then(pl.lit("mg")).otherwise(pl.lit("ng/mL")),
    "B9": pl.when(~IS_DOSE).then(DV < 10).cast(int),
    "C1": col("QT").first(ignore_nulls=True).over("ID"),
    "C2": pl.lit(7),
}


def test_derived_columns_hold_in_the_output(make):
    source = make(study().with_columns(**DERIVED))
    syn = source.pmx.avatar(seed=1)
    assert list(syn.columns) == list(source.columns) and list(syn.dtypes) == list(source.dtypes)
    syn = to_polars(syn)
    for name, expected in syn.select(**DERIVED).to_dict().items():
        if expected.dtype.is_float():
            assert syn[name].to_numpy() == pytest.approx(
                expected, rel=2e-3, abs=0.011, nan_ok=True
            ), name
        else:
            assert syn[name].to_list() == expected.to_list(), name


def test_a_formula_survives_a_gap_a_slip_and_any_order_of_columns(make):
    source = study().with_columns(INDEX=DERIVED["A1"]).select("INDEX", pl.exclude("INDEX"))
    source = source.rename({"WT": "MASS", "HT": "LENGTH"}).with_columns(
        LENGTH=pl.when(ID != 3).then("LENGTH"),
        INDEX=pl.when(ID == 7).then(250.0).otherwise("INDEX"),
    )
    assert plan_of(make(source))["INDEX"]["rule"] == "10000 * MASS / POWER(LENGTH, 2)"


def test_a_clearance_keeps_its_cap(make):
    source = make(study().with_columns(CL=DERIVED["A3"].clip(None, 100)))
    syn = to_polars(source.pmx.avatar(seed=1))
    assert syn["CL"].to_numpy() == pytest.approx(
        syn.select(DERIVED["A3"].clip(None, 100))[:, 0], abs=0.11
    )


def test_doses_by_body_surface_keep_it_among_the_drawn_columns(make):
    source = study().with_columns(BSA=(WT * HT / 3600).sqrt().round(2))
    source = source.with_columns(AMT=(IS_DOSE * 75 * col("BSA")).round(1))
    syn = to_polars(make(source).pmx.avatar(seed=1)).filter(IS_DOSE)
    assert (syn["AMT"] / syn["BSA"]).to_numpy() == pytest.approx(75, rel=0.01)
    assert (syn["WT"] * syn["HT"] / 3600).sqrt().to_numpy() == pytest.approx(syn["BSA"], abs=0.02)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%d %H:%M",
        "%Y-%m-%d",
        "%d/%m/%Y %H:%M",
        "%d%b%Y",
        "%m/%d/%y",
        None,
    ],
)
def test_dates_move_with_time_in_the_sources_spelling(make, spelling):
    start = by_subject(visits(60), np.random.default_rng(0).integers(0, 300, 60) * 1440 + 540)
    stamp = pl.lit(datetime(2021, 1, 1)) + pl.duration(
        minutes=start + (TIME * 60).round().cast(int)
    )
    source = study().with_columns(WHEN=stamp.dt.to_string(spelling) if spelling else stamp)
    when = to_polars(syn := make(source).pmx.avatar(seed=1))["WHEN"]
    when = when.str.to_datetime(spelling) if spelling else when
    if spelling:
        assert when.dt.to_string(spelling).equals(to_polars(syn)["WHEN"])
    origin = pl.lit(when).dt.epoch("s") / 3600 - TIME
    origins = to_polars(syn).with_columns(at=origin).group_by("ID")
    worst = origins.agg(col("at").max() - col("at").min())["at"].max()
    assert worst < (0.03 if not spelling or "%H" in spelling else 24)
    assert set(when.dt.year()) <= {2020, 2021, 2022}


def test_a_day_and_a_clock_time_move_together(make):
    start = by_subject(visits(60), np.random.default_rng(0).integers(0, 300, 60) * 1440 + 540)
    stamp = pl.lit(datetime(2021, 1, 1)) + pl.duration(
        minutes=start + (TIME * 60).round().cast(int)
    )
    source = study().with_columns(DAT=stamp.dt.to_string("%F"), CLOCK=stamp.dt.to_string("%H:%M"))
    syn = to_polars(make(source).pmx.avatar(seed=1))
    hours = (col("DAT") + " " + col("CLOCK")).str.to_datetime("%F %H:%M").dt.epoch("s") / 3600
    assert syn.select((hours - TIME) % 24).to_series().to_numpy() == pytest.approx(9, abs=0.02)


def test_a_flat_table_keeps_order_presence_nesting_and_indicators(make):
    rng, n = np.random.default_rng(0), 300
    smokes, site, grade = (
        rng.choice(["never", "former", "now"], n),
        rng.integers(0, 12, n),
        rng.integers(0, 4, n),
    )
    part = rng.lognormal(0, 0.5, n).round(2)
    source = pl.DataFrame(
        {
            "in": pl.Series(rng.integers(19000, 19400, n)).cast(pl.Int32).cast(pl.Date),
            "stay": rng.integers(0, 20, n),
            "country": np.array(["FR", "DE", "IT"])[site % 3],
            "site": site + 100,
            "smokes": smokes,
            "packs": np.where(smokes == "now", rng.integers(1, 40, n), 0),
            "part": part,
            "total": (part + rng.lognormal(-1, 0.8, n)).round(2),
            **{f"is{k}": (grade == k).astype(int) for k in range(4)},
        }
    ).with_columns(out=col("in") + pl.duration(days="stay"), year=col("in").dt.year().cast(int))
    syn = to_polars(spx.synthesize_table(make(source), 1000, seed=1, keep="smokes"))
    checks = syn.select(
        stay=(col("out") - col("in")).dt.total_days() == col("stay"),
        order=col("out") >= col("in"),
        year=col("in").dt.year() == col("year"),
        site=col("country").n_unique().over("site") == 1,
        packs=(col("packs") > 0) == (col("smokes") == "now"),
        total=col("total") >= col("part"),
        one=pl.sum_horizontal("^is.$") == 1,
    )
    assert [column.name for column in checks if not column.all()] == []
    assert syn["in"].cast(pl.Date).is_between(date(2021, 11, 1), date(2023, 4, 1)).mean() > 0.98


def test_sites_stay_within_the_studies_that_set_the_design(make):
    source = visits(80).with_columns(STUDY=ID % 2, SITE=ID % 2 * 10 + ID // 2 % 4)
    source = source.filter((col("STUDY") == 0) | (TIME < 700))
    syn = to_polars(make(source).pmx.avatar(seed=1))
    assert syn.filter(STUDY=1)["TIME"].max() < 700 < syn.filter(STUDY=0)["TIME"].max()
    assert syn["SITE"].n_unique() == len(syn.unique(["SITE", "STUDY"])) == 8


def test_a_treatment_that_sequence_and_period_give_keeps_its_effect(make):
    first = visits(40).with_columns(OCC=1, AMT=100.0 * IS_DOSE)
    source = pl.concat([first, first.with_columns(OCC=2, TIME=TIME + 5000)]).sort("ID", "TIME")
    is_test, noise = (ID + col("OCC")) % 2 == 0, np.random.default_rng(0).lognormal(0, 0.1, 720)
    source = source.with_columns(
        SEQ=ID % 2, FORM=is_test.cast(int), DV=(DV * (1 + is_test) * pl.Series(noise)).round(2)
    )
    syn = to_polars(make(source).pmx.with_roles(strata="SEQ").pmx.avatar(seed=1))
    assert syn.select(((col("SEQ") + col("OCC")) % 2 != col("FORM")).all()).item()
    ratio = syn.filter(FORM=1)["DV"].log().mean() - syn.filter(FORM=0)["DV"].log().mean()
    assert ratio == pytest.approx(np.log(2), abs=0.15)


def test_a_column_that_splits_dv_makes_endpoints(make):
    first = visits().with_columns(KIND=pl.lit("parent"))
    second = first.filter(~IS_DOSE).with_columns(KIND=pl.lit("marker"), DV=DV * 1000)
    source = make(pl.concat([first, second]).sort("ID", "TIME", maintain_order=True))
    with pytest.warns(spx.PmxWarning, match="Endpoints are told apart by KIND"):
        syn = to_polars(source.pmx.avatar(seed=1))
    assert syn.filter(KIND="parent")["DV"].max() < syn.filter(KIND="marker")["DV"].min()


def test_blq_samples_without_a_value_come_at_low_levels(make):
    is_below = (DV < 6).fill_null(False)
    source = visits(60).with_columns(BLQ=is_below.cast(int), DV=pl.when(~is_below).then(DV))
    syn = to_polars(make(source).pmx.avatar(seed=1)).filter(~IS_DOSE)
    assert (syn["DV"].is_null() == (syn["BLQ"] == 1)).all() and syn["DV"].min() >= 6
    assert syn["BLQ"].sum() == pytest.approx(source["BLQ"].sum(), rel=0.35)
    assert syn.filter(BLQ=1)["TIME"].median() > 1000


def test_a_covariate_written_on_the_first_row_stays_there(make):
    syn = to_polars(make(visits().with_columns(WT=pl.when(IS_DOSE).then(WT))).pmx.avatar(seed=1))
    assert (syn["WT"].is_not_null() == (syn["EVID"] == 1)).all() and syn["WT"].n_unique() > 25


@pytest.mark.parametrize("is_extra", [False, True])
def test_ignored_rows_stay_out_of_the_fit_and_come_at_their_rate(make, is_extra):
    source = visits(100).with_columns(C=pl.lit("."))
    is_chosen = (ROW % 23 == 5) & ~IS_DOSE
    spoilt = source.filter(is_chosen).with_columns(C=pl.lit("C"), DV=99999.0)
    source = pl.concat([source if is_extra else source.filter(~is_chosen), spoilt])
    syn = to_polars(make(source.sort("ID", "TIME", maintain_order=True)).pmx.avatar(seed=1))
    assert syn["DV"].max() < 500 and set(syn["C"]) == {".", "C"}
    assert len(syn.filter(C="C")) == pytest.approx(len(spoilt), abs=2)
    assert len(syn) == pytest.approx(len(source), abs=2)
    assert not syn.filter(C=".").select("ID", "TIME").is_duplicated().any()


def test_ignored_subjects_come_back_whole(make):
    is_out = ID % 5 == 0
    source = visits(50).with_columns(EXCLF=is_out.cast(int), DV=DV + 9000 * is_out)
    syn = to_polars(make(source).pmx.avatar(seed=1))
    assert syn["DV"].max() < 500 and len(syn) == len(source)
    assert syn.group_by("ID").agg(pl.mean("EXCLF"))["EXCLF"].sort().to_list() == [0] * 40 + [1] * 10


def test_compartments_of_one_analyte_are_not_pooled(make):
    plasma = visits().with_columns(PARAMCD=pl.lit("DRUG"), CMT=2)
    urine = plasma.filter(~IS_DOSE).with_columns(CMT=3, DV=DV * 1000, TIME=TIME + 5)
    source = make(pl.concat([plasma, urine]).sort("ID", "TIME"))
    with pytest.warns(spx.PmxWarning, match="told apart by PARAMCD, CMT"):
        source.pmx.avatar(seed=1)


def test_rs_row_names_come_back_under_their_empty_heading(make):
    source = make(visits().select((ROW + 1).alias(""), pl.all()))
    syn = source.pmx.avatar(seed=1)
    assert list(syn.columns) == list(source.columns) and list(syn[""]) == list(source[""])


@pytest.mark.parametrize("n", [12, 30, 200])
def test_chance_seldom_makes_a_relation(n):
    found = [row for seed in range(3) for row in false_discoveries(unrelated(n, seed))]
    assert len(found) <= 1, found  # of 72 columns


CELLS = [
    st.floats(-1e12, 1e12),
    st.integers(-2, 2),
    st.integers(-(2**40), 2**40),
    st.sampled_from(["a", "b", "", ".", "7", "2020-01-01", "12:30", "it's"]),
    st.booleans(),
    st.dates(date(1900, 1, 1), date(2100, 1, 1)),
    st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)),
]


@given(st.data(), st.integers(3, 14), st.lists(st.sampled_from(CELLS), min_size=1, max_size=5))
def test_any_columns_come_back_with_their_names_and_dtypes(data, n, kinds):
    names = ["a b", 'say "x"', "ID2", "(row)", "literal"]
    lists = (st.lists(st.none() | kind, min_size=n, max_size=n) for kind in kinds)
    flat = pl.DataFrame(dict(zip(names, map(data.draw, lists), strict=False)))
    flat = flat.with_columns(col(pl.Null).cast(pl.Float64))
    assert spx.synthesize_table(flat, 20, seed=0).schema == flat.schema
    rows = np.arange(9 * n) // data.draw(st.sampled_from([1, 9])) % n
    events = visits(n).hstack(flat[rows])
    assert events.pmx.avatar(seed=0).schema == events.schema


@pytest.mark.parametrize("column", ["DV", "IPRED"])
def test_a_number_too_small_for_a_ratio_counts_as_zero(column):
    values = np.resize([0.0, 1.0, 2.5, 3.0, 0.5, 0.25, 2.2e-311, 5e-324, 7.0, 1.5, 4.0], 9 * 13)
    syn = visits(13).with_columns(pl.Series(column, values)).pmx.avatar(seed=0)
    assert syn[column].is_finite().all() and 1 < syn[column].max() < 20


def test_a_number_too_large_for_a_square_is_refused():
    with pytest.raises(spx.ValidationError, match=r"'ALT' holds numbers past 1e\+100 \(rows 2\)"):
        spx.synthesize_table(pl.DataFrame({"ALT": [20.0, 31.5, 1.79e308, 44.0]}))


def test_a_formula_means_the_same_in_every_version_of_polars():
    table = pl.DataFrame({"mg/1e3": [7]})
    formulas = ['"mg/1e3" / 2', "4e-5 * 2.5e5", "'1e3/2'"]
    values = [table.select(expression_of(sql)).item() for sql in formulas]
    assert values == [3.5, pytest.approx(10), "1e3/2"]


@pytest.mark.parametrize("shorten", [np.rint, np.floor])
def test_a_log_that_was_taken_before_rounding_follows_the_rounded_value(shorten):
    table, rng = visits(60), np.random.default_rng(0)
    exact = np.where(table["EVID"] == 0, np.exp(rng.uniform(-2, 9, len(table))), np.nan)
    columns = {"DV": exact.round(1), "A": shorten(np.log(exact) * 1e4) / 1e4}
    source = table.with_columns(pl.DataFrame(columns, nan_to_null=True))
    syn = source.pmx.avatar(seed=1).filter(~IS_DOSE)
    assert syn["A"].to_list() == syn["DV"].log().round(4).to_list()


RESCALED = {
    "over the highest": WT / WT.max(),
    "percent": 100 * WT / WT.max(),
    "from 0 to 1": (WT - WT.min()) / (WT.max() - WT.min()),
    "below the highest": WT.max() - WT,
    "log": (WT / WT.max()).log(),
    "power": (WT / WT.max()) ** 0.75,
}


@pytest.mark.parametrize("name", ["WT", "SIZE"])
@pytest.mark.parametrize("how", RESCALED)
def test_a_rescaled_column_does_not_state_the_heaviest_patient(how, name):
    def scaled_at_80(heaviest):
        source = visits().filter(IS_DOSE).select(WT=pl.when(ID > 1).then(WT).otherwise(heaviest))
        source = source.select(RESCALED[how].round(5).alias("X"), WT.alias(name))
        made = spx.synthesize_table(source, 200, seed=1).sort(name)
        assert abs(made.select(pl.corr("X", name, method="spearman")).item()) > 0.999
        return np.interp(80, made[name], made["X"])

    assert scaled_at_80(187.3) == pytest.approx(scaled_at_80(143.9), rel=0.01)


def test_a_conversion_stays_exact_where_one_patient_is_at_0_or_100():
    weight = pl.when(ID == 1).then(0).when(ID == 2).then(100).otherwise(WT.clip(None, 95))
    source = visits().filter(IS_DOSE).select(WT=weight, X=(weight / 88.4).round(4))
    made = spx.synthesize_table(source, seed=1)
    assert made["X"].to_list() == pytest.approx((made["WT"] / 88.4).to_list(), abs=2e-4)
