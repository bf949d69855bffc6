"""The trial summary, and generation from it."""

import json

import numpy as np
import polars as pl
import pytest
import shapes

import synpmx_frames as spx
from synpmx_frames.schema.findings import broken_rules
from synpmx_frames.table.frames import to_polars
from synpmx_frames.table.study import open_study

SHAPES = [
    shapes.protocol,
    shapes.five_endpoints,
    shapes.crossover,
    shapes.classic_infusions,
    shapes.individual,
    shapes.long_courses,
]


@pytest.mark.parametrize("shape", SHAPES)
def test_output_has_the_columns_dtypes_size_and_rules_of_its_source(make, shape):
    source = make(shape())
    syn = source.pmx.pca(seed=1)
    assert [(c, syn[c].dtype) for c in syn.columns] == [
        (c, source[c].dtype) for c in source.columns
    ]
    # Individual records differ in length, so that one run's size has an SD of a tenth.
    assert len(syn) == pytest.approx(len(source), rel=0.3 if shape is shapes.individual else 0.1)
    assert broken_rules(open_study(syn)) <= broken_rules(open_study(source))
    assert syn.pmx.provenance.unchanged and syn.pmx.roles == source.pmx.roles


@pytest.mark.parametrize("shape", SHAPES[:4])  # in the others, pca() draws chance copies again
def test_a_saved_summary_generates_the_same_without_the_source(make, shape, tmp_path):
    source = make(shape())
    source.pmx.trial_summary().save(tmp_path / "summary.json")
    loaded = spx.TrialSummary.load(tmp_path / "summary.json", library="polars")
    made = loaded.generate(25, seed=3)
    assert made["ID"].n_unique() == 25
    assert made.pmx.provenance.digest == source.pmx.pca(25, seed=3).pmx.provenance.digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "damaged"),
        ('{"format": 99}', "Upgrade"),
        ('{"format": 1}', "not a whole trial summary"),
    ],
)
def test_another_file_is_refused(tmp_path, text, message):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(spx.FileError, match=message):
        spx.TrialSummary.load(tmp_path / "other.json")


def test_the_summary_holds_no_measured_value():
    source = shapes.five_endpoints()
    source = source.with_columns(pl.col("DV") + (pl.col("DVID") < 3) * 0.000123)
    assert "123," not in json.dumps(source.pmx.trial_summary().to_dict()["model"]["protocols"])


def test_a_visit_needs_three_people_and_the_inventory_shows_it(make):
    source = shapes.five_endpoints(100)
    extra = source.filter(pl.col("ID") <= 2, TIME=24).with_columns(TIME=pl.lit(96.0))
    summary = make(pl.concat([source, extra]).sort("ID", "TIME")).pmx.trial_summary()
    assert to_polars(summary.generate(seed=1))["TIME"].max() < 30
    inventory = to_polars(summary.inventory())
    assert inventory["fewest_subjects"].min() >= 3
    assert {"planned doses", "between-subject variability"} <= set(inventory["quantity"])


def test_rates_of_interruption_reduction_and_stopping_are_kept(make):
    rng, days = np.random.default_rng(0), 12
    subject, day = np.repeat(np.arange(300), days), np.tile(np.arange(days), 300)
    doses = pl.DataFrame({"ID": subject, "TIME": 24.0 * day, "EVID": 1}).with_columns(
        AMT=np.where(day >= rng.geometric(0.03, 300)[subject], 50, 100)
    )
    is_given = (day < rng.geometric(0.03, 300)[subject]) & (
        (rng.random(len(day)) > 0.05) | (day == 0)
    )
    samples = doses.with_columns(
        pl.col("TIME") + 2, EVID=0, AMT=0, DV=rng.lognormal(size=len(day)).round(2)
    )
    source = pl.concat([doses.filter(is_given), samples], how="diagonal_relaxed").sort("ID", "TIME")

    def dosing(table):
        given = table.filter(EVID=1)
        return (
            len(given),
            given["AMT"].mean(),
            given.group_by("ID").agg(pl.max("TIME"))["TIME"].mean(),
        )

    summary = make(source).pmx.trial_summary()  # each run draws its own population
    runs = [dosing(to_polars(summary.generate(seed=seed))) for seed in range(10)]
    assert np.mean(runs, axis=0) == pytest.approx(dosing(source), rel=0.04)
