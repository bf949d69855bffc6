"""Synthetic tables with one row per subject."""

import pickle
from datetime import date

import numpy as np
import polars as pl
import pytest
from cohorts import cohort
from hypothesis import given
from hypothesis import strategies as st

import synpmx_frames as spx
from synpmx_frames.table.frames import to_polars

METHODS = ["avatar", "copula", "independent"]


@pytest.mark.parametrize("method", METHODS)
def test_columns_keep_their_dtypes_and_distributions(make, method):
    source = make(cohort(400))
    syn = spx.synthesize_table(source, method=method, seed=1)
    assert list(syn.dtypes) == list(source.dtypes) and len(syn) == 400
    assert spx.metrics.marginal(source, syn).value < 0.05  # two real samples of 400 differ by 0.045
    assert to_polars(syn).equals(spx.synthesize_table(cohort(400), method=method, seed=1))


@pytest.mark.parametrize(("method", "kept"), [("avatar", 1), ("copula", 1), ("independent", 0)])
def test_only_the_baseline_loses_the_correlations(make, method, kept):
    def links(table):
        return table.select(
            a=pl.corr("AGE", "CRCL"),
            b=pl.corr("WT", pl.col("SEX") == "M"),
            c=pl.corr(pl.col("AUC").log(), pl.col("ARM") == "dose9"),
        ).row(0)

    syn = to_polars(spx.synthesize_table(make(cohort(600)), 2000, method=method, seed=1))
    assert links(syn) == pytest.approx(kept * np.array(links(cohort(600))), abs=0.08)


@pytest.mark.parametrize("method", METHODS)
def test_rare_levels_and_identifiers_never_come_back(make, method):
    row = pl.int_range(pl.len())
    source = cohort().with_columns(
        SEX=pl.when(row == 3)
        .then(pl.lit("zq-marker-that-is-long"))
        .otherwise("SEX")
        .cast(pl.Categorical),
        NAME="zq-marker-that-is-long" + row.cast(pl.String),
    )
    syn = spx.synthesize_table(make(source), 1000, method=method, seed=1, closeness=0.5)
    assert b"zq-marker" not in pickle.dumps(syn)


def test_a_column_worked_out_from_others_still_is(make):
    def bmi():
        return pl.col("WT") / pl.col("HT") ** 2

    height = np.random.default_rng(0).normal(1.7, 0.1, 200).round(2)
    source = cohort().with_columns(HT=height).with_columns(BMI=bmi().round(1))
    syn = to_polars(spx.synthesize_table(make(source), seed=1))
    assert syn.select((pl.col("BMI") - bmi()).abs().max()).item() < 0.3


def test_round_numbers_that_many_share_keep_their_share_and_their_place(make):
    is_rounded = pl.int_range(pl.len()) % 2 == 0
    source = cohort(400).with_columns(
        HEAPED=pl.when(is_rounded).then((pl.col("WT") / 20).round() * 20).otherwise("WT")
    )
    syn = to_polars(spx.synthesize_table(make(source), seed=1))
    assert (syn["HEAPED"] == 60).mean() == pytest.approx((source["HEAPED"] == 60).mean(), abs=0.06)
    assert np.corrcoef(syn["HEAPED"], syn["WT"])[0, 1] > 0.85


def test_durations_and_times_of_day_are_generated(make):
    source = cohort().with_columns(STAY=pl.duration(hours="AGE"), AT=pl.time(pl.col("AGE") % 24))
    syn = to_polars(spx.synthesize_table(make(source), seed=1))
    assert syn["STAY"].dt.total_hours().mean() == pytest.approx(source["AGE"].mean(), rel=0.03)
    assert syn["AT"].dtype == pl.Time and syn["AT"].n_unique() > 12


def test_dates_flags_constants_and_gaps_are_kept(make):
    row = pl.int_range(pl.len())
    source = cohort().with_columns(
        DAY=pl.lit(date(2020, 1, 1)) + pl.duration(days=pl.col("AGE")),
        FLAG=row % 4 == 0,
        ONE=1,
        WT=pl.when(row % 5 > 0).then("WT"),
    )
    syn = to_polars(spx.synthesize_table(make(source), seed=1))
    assert set(syn["DAY"].dt.year()) == {2020} and syn["DAY"].n_unique() > 30
    assert (syn["FLAG"].sum(), syn["WT"].null_count()) == pytest.approx((50, 40), abs=12)
    assert set(syn["ONE"]) == {1}


@given(
    st.lists(
        st.tuples(st.none() | st.floats(-1e9, 1e9), st.sampled_from([None, "a", "b", "c"])),
        min_size=3,
        max_size=30,
    )
)
def test_any_table_gives_only_levels_that_two_rows_share(rows):
    source = pl.DataFrame(rows, {"x": pl.Float64, "level": pl.String}, orient="row")
    syn = spx.synthesize_table(source, 50, seed=0, keep="level")
    assert syn.schema == source.schema and syn["x"].drop_nulls().is_finite().all()
    assert set(syn["level"].drop_nulls()) - {"text withheld"} <= set(
        source.filter(pl.col("level").is_duplicated())["level"]
    )


def test_bad_input_is_refused(make):
    with pytest.raises(spx.OptionError, match="Did you mean 'copula'"):
        spx.synthesize_table(make(cohort()), method="copla")
    with pytest.raises(spx.GenerationError, match="2 row"):
        spx.synthesize_table(make(cohort(2)))
    with pytest.raises(spx.OptionError, match="fit"):
        spx.TableSynthesizer().sample(3)
