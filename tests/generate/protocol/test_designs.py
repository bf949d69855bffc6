"""Designs come back as they were planned, from both generators."""

import tracemalloc

import known_studies
import numpy as np
import polars as pl
import pytest
import shapes
import trials
import whole_tables

import synpmx_frames as spx
from synpmx_frames.table.frames import to_polars

col = pl.col


@pytest.fixture(params=["avatar", "pca"])
def generate(request):
    def generate(source, n=None, **roles):
        return to_polars(getattr(source.pmx.with_roles(**roles).pmx, request.param)(n, seed=1))

    return generate


def sequences(table, *columns):
    """Each subject's values in those columns, in order."""
    lists = table.group_by("ID").agg(*columns).drop("ID")
    return [tuple(map(tuple, row)) for row in lists.rows()]


@pytest.mark.parametrize("roles", [{}, {"dose_covariate": "WT"}])
def test_each_of_two_drugs_keeps_its_own_rule(make, generate, roles):
    made = generate(make(known_studies.two_drugs()), **roles)
    assert made.filter(CMT=1)["AMT"].to_list() == [200] * 180
    by_weight = made.filter(CMT=2)
    assert by_weight["AMT"].to_numpy() == pytest.approx(3 * by_weight["WT"].to_numpy(), abs=0.051)
    assert len(by_weight) == 180 and by_weight["AMT"].n_unique() > 40


def test_pooled_protocols_are_never_mixed(make, generate):
    made = generate(make(known_studies.pooled()), 300)
    plans = [col("TIME").filter(EVID=1).alias("given"), col("TIME").filter(EVID=0)]
    found = sequences(made, *plans)
    assert [found.count(plan) for plan in known_studies.POOLED] == [100, 100, 100]


@pytest.mark.parametrize("has_nominal_time", [False, True])
def test_two_animals_a_time_keep_the_protocols_times(make, generate, has_nominal_time):
    source = known_studies.mice()
    if has_nominal_time:
        source = source.with_columns(NTIME="TIME")
    samples = generate(make(source), 210).filter(EVID=0)
    assert samples["ID"].n_unique() == len(samples) == 210
    assert set(samples["TIME"]) == set(known_studies.SACRIFICES)


@pytest.mark.parametrize("roles", [{}, {"strata": "GROUP"}])
def test_so_do_avatars_of_two_animals_in_the_whole_study(roles):
    source = known_studies.mice().filter(col("ID") <= 14).with_columns(GROUP=1)
    samples = source.pmx.with_roles(**roles).pmx.avatar(140, seed=1).filter(EVID=0)
    assert len(samples) == 140 and set(samples["TIME"]) == set(known_studies.SACRIFICES)


def test_infants_and_adults_keep_their_weights(make, generate):
    made = generate(make(trials.children(300)), 1000).filter(EVID=1)
    expected = (4 + 3.7 * made["AGE"]).clip(upper_bound=72)
    for low, high in ((0, 2), (2, 12), (18, 99)):
        ratios = (made["WT"] / expected).filter(made["AGE"].is_between(low, high)).log()
        assert (ratios.mean(), ratios.std()) == pytest.approx((0, 0.14), abs=0.07)
    assert made.filter(col("AGE") < 2)["WT"].max() < 22
    assert made["AMT"].to_numpy() == pytest.approx(2 * made["WT"].to_numpy(), abs=0.51)


@pytest.mark.parametrize("role", ["keep", "time_varying"])
@pytest.mark.parametrize("column", ["DATE", "GRADE"])
def test_no_sequence_of_one_person_comes_back_in_a_further_column(generate, role, column):
    rng, source = np.random.default_rng(0), whole_tables.visits(200)
    day = rng.integers(19_000, 19_700, 200)[source["ID"] - 1] + source["TIME"] // 24
    own = {
        "DATE": (day + rng.integers(0, 3, len(day))).cast(pl.Int32).cast(pl.Date),
        "GRADE": rng.integers(0, 4, len(day)),
    }
    source = source.with_columns(pl.Series(column, own[column]))
    made, real = generate(source, **{role: column}), sequences(source, column)
    assert made[column].n_unique() >= 4
    assert not [one for one in sequences(made, column) if real.count(one) == 1]


def test_one_sample_each_over_two_endpoints_gives_eight_or_a_refusal(generate):
    rng = np.random.default_rng(0)
    samples = known_studies.visits(rng.uniform(1, 24, (8, 1)).round(1), rng.random((8, 1)).round(3))
    source = known_studies.joined(
        known_studies.doses([0], np.full((8, 1), 100.0)), samples.with_columns(DVID=col("ID") % 2)
    )
    try:
        made = generate(source)
    except spx.GenerationError as refusal:
        assert "Pool more subjects" in str(refusal)
    else:
        assert made["DV"].count() == 8


def test_addl_costs_by_its_rows_and_not_by_its_doses(generate):
    rng, times = np.random.default_rng(0), 10_000 * np.arange(1, 11) - 0.5
    given = known_studies.doses([0], np.full((100, 1), 10.0), ADDL=99_999, II=1)
    values = (rng.lognormal(2, 0.3, (100, 1)) * rng.lognormal(0, 0.1, (100, 10))).round(2)
    source = known_studies.joined(given, known_studies.visits(times, values))
    generate(source.filter(col("ID") < 9))  # so that imports are not counted
    tracemalloc.start()
    made = generate(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6  # one float for each of the ten million doses would take 80 MB
    assert len(made) == 1100 and made["ADDL"].sum() == 100 * 99_999
    assert made["DV"].median() == pytest.approx(source["DV"].median(), rel=0.2)


def test_classic_infusions_keep_the_spread_of_their_rates(generate):
    source = shapes.classic_infusions(300)
    made, real = (table.filter(col("AMT") > 0)["AMT"].std() for table in (generate(source), source))
    assert made == pytest.approx(real, rel=0.15)
