"""Tables of less usual shapes give output that is true to them."""

import numpy as np
import polars as pl
import pytest
import shapes

from synpmx_frames.table.frames import to_polars

ID, DOSE, TIME = pl.col("ID"), pl.col("EVID") == 1, pl.col("TIME")
both = pytest.mark.parametrize("method", ["avatar", "pca"])


def made_from(source, method):
    return to_polars(getattr(source.pmx, method)(seed=1))


@both
def test_calendar_hours_keep_the_schedule_and_the_period_of_enrolment(make, method):
    source = shapes.protocol().with_columns(TIME + 400_000 + 250 * ID)
    syn = made_from(make(source), method)
    assert syn["TIME"].is_between(398_000, 412_000).all()
    lateness = syn.select(TIME - TIME.first().over("ID") - pl.col("NTIME"))["TIME"]
    assert lateness.abs().max() < 3


def test_twice_daily_courses_with_drop_out_keep_their_length(make):
    source = shapes.long_courses().with_columns(pl.col("II") // 2, pl.col("ADDL") * 2)
    rows = [len(make(source).pmx.avatar(seed=seed)) for seed in range(3)]
    assert np.mean(rows) == pytest.approx(len(source), rel=0.15)


def test_courses_that_run_side_by_side_change_together(make):
    morning = shapes.long_courses()
    evening = morning.filter(DOSE).with_columns(TIME + 12, pl.col("AMT") // 2)
    syn = made_from(make(pl.concat([morning, evening]).sort("ID", "TIME")), "avatar").filter(DOSE)
    assert syn.filter(TIME < 1)["ADDL"].is_in(morning["ADDL"].implode()).mean() < 0.5
    assert syn.group_by("ID").agg(pl.max("ADDL") - pl.min("ADDL"))["ADDL"].median() == 0


@both
def test_an_infinite_covariate_counts_as_missing(make, method):
    weight = pl.when(ID < 4, TIME == 4).then(-np.inf).otherwise("WT")
    syn = made_from(make(shapes.crossover().with_columns(WT=weight)), method)
    assert syn["WT"].drop_nulls().is_between(30, 150).all()


@both
def test_a_table_of_doses_alone(make, method):
    syn = made_from(make(shapes.five_endpoints().filter(DOSE)), method)
    assert syn["AMT"].to_list() == [100] * 40


def test_whole_rates_stay_whole_in_a_summary(make):
    source = make(shapes.five_endpoints().with_columns(pl.col("RATE") + DOSE.cast(int) * ID))
    assert source.pmx.pca(seed=1)["RATE"].dtype == source["RATE"].dtype


def test_times_of_their_own_beside_planned_samples_leave_the_plan_whole(make):
    samples = shapes.five_endpoints()
    times = 25 + np.random.default_rng(0).exponential(200, 40).round(1)
    events = samples.filter(DVID=5, TIME=1).with_columns(TIME=times, DVID=6)
    source = pl.concat([samples, events], how="vertical_relaxed").sort("ID", "TIME")
    syn = made_from(make(source), "pca")
    assert set(syn.filter(pl.col("DVID") < 6)["TIME"]) == set(samples["TIME"])
    assert syn.filter(DVID=6)["ID"].to_list() == syn["ID"].unique().sort().to_list()


@both
def test_no_peak_drops_to_the_assay_limit(make, method):
    syn = to_polars(getattr(make(shapes.protocol(120)).pmx, method)(600, seed=1))
    censored = syn.filter(pl.col("AMT").max().over("ID") > 0, CENS=1)
    assert len(censored) and not censored["TAD"].is_between(1, 8).any()


@pytest.mark.parametrize("column", ["DV", "AMT", "WT"])
def test_a_tiny_unit_loses_nothing(column):
    source = shapes.individual(150).with_columns(pl.col(column) * 1e-18)
    made = source.pmx.avatar(seed=1)
    assert made[column].mean() / source[column].mean() == pytest.approx(1, abs=0.1)
    assert made[column].n_unique() > 0.7 * source[column].n_unique()
