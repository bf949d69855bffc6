"""What must not get out of a generator that reads real data."""

import io
import json
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
import shapes
from hypothesis import given
from hypothesis import strategies as st

import synpmx_frames as spx
from synpmx_frames.generate.blend import donor_weights, nearest_donors
from synpmx_frames.generate.disclosure.gate import value_prints
from synpmx_frames.generate.precision import precision_of, significant, stored
from synpmx_frames.generate.regression import knots_of
from synpmx_frames.table.frames import to_polars

MARKER = "zq-marker-that-is-long"
GENERATORS = ["avatar", "pca"]


def planted(library, as_category):
    """A study with markers in its IDs, undeclared columns, and a level of every kind of column."""
    one = pl.col("ID") == 7
    table = shapes.protocol().with_columns(
        NOTE=pl.lit(MARKER),
        SEX=pl.when(one).then(pl.lit(MARKER + " sex")).otherwise("SEX"),
        SITE=pl.when(one).then(pl.lit(MARKER + " site")).otherwise(pl.lit("a long site name")),
        ARM=pl.when(pl.col("ID") == 8).then(pl.lit(MARKER + " arm")).otherwise("ARM"),
        DVID=pl.when(one & (pl.col("DVID") == "pd"))
        .then(pl.lit(MARKER + " test"))
        .otherwise("DVID"),
        ID=MARKER + pl.col("ID").cast(pl.String),
    )
    labels = ["ID", "SEX", "SITE", "ARM", "DVID"] if as_category else []
    table = table.with_columns(pl.col(c).cast(as_category(table[c])) for c in labels)
    if library == "pandas":
        table = table.to_pandas()
        table.index = pd.Index([f"{MARKER}{row}" for row in range(len(table))], name=MARKER)
        table.attrs["source"] = MARKER
    types = {MARKER + " test": "continuous"}
    return table.pmx.with_roles(keep="SITE", endpoint_types=types)


@pytest.mark.parametrize("method", GENERATORS)
@pytest.mark.parametrize(
    "as_category", [None, lambda c: pl.Categorical, lambda c: pl.Enum(c.drop_nulls().unique())]
)
def test_no_marker_reaches_the_pickle_or_the_parquet_file(library, method, as_category):
    source = planted(library, as_category)
    assert MARKER.encode() in pickle.dumps(source)
    syn, file = getattr(source.pmx, method)(seed=1), io.BytesIO()
    write = syn.to_parquet if library == "pandas" else syn.write_parquet
    write(file, compression=None if library == "pandas" else "uncompressed")
    assert b"zq-marker" not in pickle.dumps(syn) + file.getvalue()
    assert "zq-marker" not in repr(syn.dtypes)


def test_no_marker_reaches_a_trial_summary(library):
    assert "zq-marker" not in json.dumps(planted(library, None).pmx.trial_summary().to_dict())


def test_one_warning_names_all_that_was_left_out(library):
    source = planted(library, None)
    with pytest.warns(spx.PmxWarning, match="NOTE.*1 subjects in a small stratum") as caught:
        source.pmx.avatar(seed=1)
    assert len(caught) == 1


@pytest.mark.parametrize("floor", [2, 5])
@pytest.mark.parametrize(
    "shape", [shapes.protocol, shapes.individual, shapes.long_courses, shapes.five_endpoints]
)
def test_no_avatar_has_a_vector_that_few_subjects_hold(make, shape, floor):
    def vectors(table):
        doses = to_polars(table.pmx.expand_doses()).filter(EVID=1).group_by("ID")
        samples = to_polars(table).filter(EVID=0).drop_nulls("DV").group_by("ID")
        amounts = doses.agg("AMT").filter(pl.col("AMT").list.n_unique() > 1)
        lists = [
            doses.agg("TIME"),
            amounts,
            *(samples.agg(pl.col(c).sort()) for c in ("TIME", "DV")),
        ]
        return [Counter(map(tuple, part[:, 1].to_list())) for part in lists]

    source = make(shape())
    syn = source.pmx.avatar(300, seed=1, min_pattern_share=floor)
    for real, made in zip(vectors(source), vectors(syn), strict=True):
        assert not [vector for vector in made if 0 < real[vector] < floor]


def test_a_rare_numeric_code_is_a_rare_level(make):
    source = shapes.protocol().with_columns(RACE=pl.when(ID=3).then(9).otherwise(pl.col("ID") % 3))
    assert set(
        to_polars(make(source).pmx.with_roles(covariates="RACE").pmx.avatar(400, seed=1))["RACE"]
    ) == {0, 1, 2}


def test_two_ids_of_one_person_do_not_make_a_level_common(make):
    twice = pl.col("ID") <= 2
    source = shapes.protocol().with_columns(
        SEX=pl.when(twice).then(pl.lit("X")).otherwise("SEX"),
        WHO=pl.when(twice).then(1).otherwise("ID"),
    )
    assert "X" in to_polars(make(source).pmx.avatar(seed=1))["SEX"]
    assert "X" not in to_polars(make(source).pmx.with_roles(person="WHO").pmx.avatar(seed=1))["SEX"]


def test_an_outlier_does_not_show_in_the_output(make):
    outlier = pl.col("ID") == 5
    source = shapes.individual().with_columns(
        WT=pl.when(outlier).then(400.0).otherwise("WT"),
        TIME=pl.when(outlier).then(50 * pl.col("TIME")).otherwise("TIME"),
    )
    others, syn = source.filter(~outlier), to_polars(make(source).pmx.avatar(400, seed=1))
    assert syn["WT"].max() < 1.5 * others["WT"].max()
    assert syn["TIME"].max() < 2 * others["TIME"].max()


def test_a_route_too_small_to_hide_in_is_left_out(make):
    rare = pl.col("ID") <= 2
    source = shapes.five_endpoints().with_columns(RATE=pl.when(rare).then(0).otherwise("RATE"))
    with pytest.warns(spx.PmxWarning, match="2 subjects on a rare route"):
        syn = to_polars(make(source).pmx.avatar(seed=1))
    assert set(syn.filter(EVID=1)["RATE"]) == {200}


def test_a_small_cohort_shrinks_k_and_says_so(make):
    with pytest.warns(spx.PmxWarning, match="only 3 donors"):
        make(shapes.five_endpoints(4)).pmx.avatar(seed=1)


def test_the_recorded_seed_gives_no_draw_without_the_same_source():
    source = shapes.protocol()
    other = source.with_columns(pl.when(ID=1).then(pl.col("WT") + 0.1).otherwise("WT"))
    arms = [t.pmx.avatar(seed=1).unique("ID", maintain_order=True)["ARM"] for t in (source, other)]
    assert (arms[0] == arms[1]).mean() < 0.6


def test_members_are_no_nearer_to_the_output_than_strangers():
    def profiles(table):
        return np.log(table.filter(DVID=1)["DV"].to_numpy()).reshape(-1, 5)

    def advantage(members, strangers, made):
        near = [
            np.linalg.norm(profiles(t)[:, None] - made, axis=2).min(axis=1)
            for t in (members, strangers)
        ]
        return 2 * (near[0][:, None] < near[1]).mean() - 1

    pairs = [(shapes.five_endpoints(40, s), shapes.five_endpoints(40, 100 + s)) for s in range(6)]
    assert np.mean([advantage(a, b, profiles(a.pmx.avatar(seed=1))) for a, b in pairs]) < 0.2
    assert np.mean([advantage(a, b, profiles(a) + 0.01) for a, b in pairs]) > 0.9


@given(st.integers(2, 8), st.floats(0.5, 1), st.integers(0, 99))
def test_donor_weights_sum_to_one_under_the_cap(k, cap, seed):
    rng = np.random.default_rng(seed)
    weights = donor_weights(rng.exponential(size=(30, k)), cap, rng)
    assert weights.sum(axis=1) == pytest.approx(1) and weights.max() <= cap and weights.min() >= 0


def test_donors_are_other_people_on_the_same_route():
    route, person = np.arange(20) % 2, np.arange(20) // 4 * 2 + np.arange(20) % 2
    donors = nearest_donors(np.random.default_rng(0).normal(size=(20, 3)), route, person, 5)
    assert (route[donors.index] == route[:, None]).all()
    assert (person[donors.index] != person[:, None]).all()


@pytest.mark.parametrize("n_late", [1, 4])
@pytest.mark.parametrize("scattered_visits", [[2, 8], [2, 8, 48]])
def test_a_few_late_samples_hide_among_the_punctual(n_late, scattered_visits):
    rng = np.random.default_rng(0)
    scattered = (scattered_visits * rng.uniform(0.96, 1.04, (40, len(scattered_visits)))).round(2)
    records = [*scattered, *[[2, 8, 55.37]] * n_late, *[[2, 8, 48]] * 100]
    source = pl.DataFrame({"TIME": [[0.0, *map(float, times)] for times in records]})
    source = source.with_row_index("ID").explode("TIME")
    is_dose, values = source["TIME"] == 0, pl.Series(rng.lognormal(size=len(source)))
    source = source.with_columns(AMT=100 * is_dose.cast(pl.Int64), DV=values.set(is_dose, None))
    times = pl.concat(source.pmx.avatar(seed=seed)["TIME"] for seed in range(10))
    assert (times > 53).sum() / 10 < 0.7 * n_late


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=10), st.sampled_from([1e-3, 1e-18]))
def test_the_last_bit_does_not_hide_a_copy(units, unit):
    values, subject = np.array(units) * unit, np.zeros(len(units), int)
    exact, nudged, other = (
        value_prints(subject, 1, each)
        for each in (values, np.nextafter(values, 1e9), values * 1.001)
    )
    assert exact == nudged != other


def test_one_tiny_value_adds_no_noise_to_the_others():
    values = np.append(significant(3).round(np.geomspace(0.01, 9e4, 200)), 1.23e-25)
    drawn = precision_of(values).round(np.geomspace(0.02, 8e4, 500))
    assert drawn.tolist() == [float(f"{value:.3g}") for value in drawn]


def test_a_knot_is_nobodys_value_unless_three_people_share_it():
    days = 3.0 ** np.arange(13)
    assert not set(knots_of(days, np.arange(13), 5)) & set(stored(days, 2))
    assert knots_of(np.repeat([1.0, 2, 4], 3), np.tile(np.arange(3), 3), 3) == [1, 2, 4]
