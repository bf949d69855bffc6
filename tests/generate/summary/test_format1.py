"""Summaries that release 0.1.0 saved. The expected figures are of 400 subjects that it drew."""

from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import synpmx_frames as spx

col = pl.col


def opened(name, **options):
    return spx.TrialSummary.load(Path(__file__).with_name(f"format1_{name}.json"), **options)


def pooled(summary):
    """Each run draws its own population, so several are needed to see the stored one."""
    runs = (summary.generate(50, seed=seed).with_columns(RUN=seed) for seed in range(16))
    return pl.concat(runs)


def medians(table, by, column="DV"):
    return dict(table.group_by(by).agg(pl.median(column)).rows())


@pytest.fixture(scope="module")
def by_weight():
    return opened("by_weight", library="polars")


@pytest.fixture(scope="module")
def drawn(by_weight):
    return pooled(by_weight)


def test_the_counts_of_real_people_are_kept(by_weight):
    assert by_weight.subjects == 30
    arms = [(arm.strata["ARM"], arm.subjects) for arm in by_weight.arms]
    assert arms == [("200 mg", 15), ("100 mg", 12), ("100 mg", 3)]
    people = dict(by_weight.inventory().group_by("part").agg(pl.min("fewest_subjects")).rows())
    assert 3 <= min(people.values()) <= max(people.values()) == people["endpoint cp"] == 30


def test_the_header_dtypes_roles_and_text_ids_are_kept(by_weight):
    made = by_weight.generate(seed=1)
    header = "ID TIME NTIME TAD DV AMT EVID CMT DVID MDV CENS ARM WT SEX HT BMI ALB SITE"
    assert made.columns == header.split()
    assert made.select(pl.selectors.integer()).columns == ["EVID", "CMT", "MDV", "CENS"]
    assert made.select(pl.selectors.string()).columns == ["ID", "DVID", "ARM", "SEX", "SITE"]
    assert made["ID"].unique().sort().to_list() == [f"SYN-{n:02}" for n in range(1, 31)]
    roles = made.pmx.roles
    assert (roles.dose_covariate, roles.keep, roles.strata) == ("WT", ("SITE",), ("ARM",))


def test_doses_keep_their_weight_basis_reductions_and_pauses(drawn):
    doses = drawn.filter(EVID=1).with_columns(per_kg=(col("AMT") / col("WT")).round(1))
    assert set(doses["per_kg"]) == {1, 2, 4}
    assert len(doses) / 800 == pytest.approx(2.78, abs=0.08)
    assert (doses["per_kg"] == 1).mean() == pytest.approx(0.036, abs=0.02)
    assert len(drawn) / 800 == pytest.approx(16.5, rel=0.04)


def test_the_curve_and_its_censoring_are_kept(drawn):
    samples = drawn.filter(EVID=0)
    expected = {0: 0.02, 0.5: 0.67, 2: 1.25, 12: 0.59, 24: 0.2, 50: 1.48, 72: 0.23}
    found = medians(samples, "NTIME")
    assert {time: found[time] for time in expected} == pytest.approx(expected, rel=0.15)
    assert set(samples.filter(CENS=1)["DV"]) == {0.02}
    assert samples.filter(NTIME=84)["CENS"].mean() == pytest.approx(0.29, abs=0.1)


def test_covariates_keep_their_formulas_heaps_gaps_and_labels(drawn):
    subjects = drawn.unique(["RUN", "ID"])
    assert subjects.select("WT", "HT").mean().row(0) == pytest.approx((77.3, 169), rel=0.03)
    off_formula = subjects.select(col("BMI") - col("WT") / (col("HT") / 100) ** 2)["BMI"].abs()
    assert off_formula.quantile(0.9) < 0.3
    assert subjects["ALB"].is_null().mean() == pytest.approx(0.27, abs=0.08)
    assert (subjects["ALB"] == 40).mean() == pytest.approx(0.57, abs=0.1)
    assert (subjects["SITE"] == "north").mean() == pytest.approx(0.3, abs=0.08)


def test_doses_of_each_subjects_own_and_a_moving_covariate_are_kept():
    made = pooled(opened("infusions"))
    assert made["ID"].min() == 10001 and made["ID"].equals(made["PERSON"])
    rates = made.filter(col("AMT") > 0)["AMT"]
    assert (rates.mean(), rates.std()) == pytest.approx((117, 19), abs=5)
    assert made["AMT"].sum() == 0 and made["AMT"].dtype == pl.Int64  # each infusion is stopped
    samples = made.filter(EVID=0)
    assert medians(samples, "TIME") == pytest.approx({24: 7.3, 48: 4.9, 96: 2.0}, rel=0.1)
    assert medians(samples, "TIME", "CREAT") == pytest.approx({24: 84, 48: 91, 96: 106}, rel=0.06)


def test_a_crossover_keeps_its_library_and_its_food_effect(tmp_path):
    summary = opened("crossover")
    made = pd.concat(summary.generate(seed=seed) for seed in range(16))
    assert list(made.columns) == ["ID", "TIME", "OCC", "EVID", "AMT", "DV", "FOOD", "WT"]
    peaks = made[made["TIME"] == 2].groupby("FOOD")["DV"].mean().to_dict()
    assert peaks == pytest.approx({"fed": 3.9, "fasted": 6.2}, rel=0.1)

    summary.save(tmp_path / "again.json")
    again = spx.TrialSummary.load(tmp_path / "again.json")
    assert again.to_dict() == summary.to_dict() == opened("crossover").to_dict()
    assert again.to_dict()["format"] == 2
