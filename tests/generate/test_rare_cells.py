"""A cell that one subject alone has does not come back, whatever its column."""

import json
import re

import numpy as np
import polars as pl
import pytest
import shapes
from whole_tables import visits

import synpmx_frames as spx
from synpmx_frames.table.frames import to_polars

ONE, DOSE, TIME = pl.col("ID") == 7, pl.col("EVID") == 1, pl.col("TIME")
both = pytest.mark.parametrize("method", ["avatar", "pca"])


def put(table, where, **cells):
    return table.with_columns(
        pl.when(where).then(value).otherwise(name if name in table.columns else None).alias(name)
        for name, value in cells.items()
    )


def infusion():
    return shapes.five_endpoints().filter(pl.col("DVID") <= 1)


def steady():
    return put(infusion(), DOSE, SS=1, II=24)


def all_censored():
    return put(infusion(), ~DOSE, DV=0.1, CENS=1)


def zero_at_first():
    return put(infusion(), TIME == 1, DV=0.0)


def made_from(source, method):
    return to_polars(getattr(source.pmx, method)(400, seed=1))


@both
@pytest.mark.parametrize(
    ("shape", "where", "cells"),
    [
        (steady, DOSE, {"II": 23}),
        (steady, DOSE, {"II": 168}),
        (steady, DOSE, {"SS": 2}),
        (steady, ~DOSE, {"II": 23}),
        (infusion, DOSE, {"RATE": -2}),
        (infusion, DOSE, {"EVID": 4}),
        (infusion, TIME == 8, {"EVID": 2}),
        (infusion, ~DOSE, {"DUR": 0.731}),
        (shapes.protocol, pl.col("NTIME") == 4, {"MDV": 100}),
        (shapes.protocol, DOSE, {"LIMIT": 0.0123}),
        (shapes.protocol, DOSE, {"CENS": -1}),
        (shapes.protocol, (TIME <= 0) & ~DOSE, {"TAD": 11.31742}),
        (all_censored, TIME == 1, {"DV": 0.731, "CENS": 0}),
    ],
)
def test_a_cell_of_one_subject_does_not_come_back(make, method, shape, where, cells):
    name, value = next(iter(cells.items()))
    source = put(shape(), ONE & where, **cells)
    assert value in source[name].to_list()
    assert value not in made_from(make(source), method)[name].to_list()


@both
def test_the_one_value_among_zeros_does_not_come_back(make, method):
    syn = made_from(make(put(zero_at_first(), ONE & (TIME == 1), DV=0.731)), method)
    assert set(syn.filter(TIME.is_between(0.5, 1.5))["DV"]) == {0}


@both
def test_a_covariate_measured_in_one_subject_is_left_empty(make, method):
    source = make(put(infusion(), ONE, ALT=30 + TIME % 3)).pmx.with_roles(time_varying="ALT")
    assert made_from(source, method)["ALT"].count() == 0


@both
def test_kept_values_do_not_come_back_in_a_combination_of_one_subject(make, method):
    source = infusion().with_columns(SITE=pl.col("ID") % 2, LAB=pl.col("ID") % 2)
    syn = made_from(make(put(source, ONE, LAB=0)).pmx.with_roles(keep=["SITE", "LAB"]), method)
    assert set(syn.select("SITE", "LAB").rows()) == {(0, 0), (1, 1)}


def test_an_interval_near_the_usual_one_joins_it_and_a_far_one_is_left_out(make):
    for interval, left_out in ((23, 0), (168, 1)):
        syn = make(put(steady(), ONE & DOSE, II=interval)).pmx.avatar(seed=1)
        assert syn.pmx.provenance.run["subjects_left_out"] == left_out


def test_the_rows_that_stop_classic_infusions_are_no_rare_way_of_dosing(make):
    source = make(shapes.classic_infusions().with_columns(RATE="AMT"))
    assert source.pmx.avatar(seed=1).pmx.provenance.run["subjects_left_out"] == 0


@pytest.mark.parametrize("is_dosed", [True, False])
def test_a_time_of_entry_does_not_come_back(make, is_dosed):
    def entries(table):
        return table.group_by("ID").agg(pl.min("TIME"))["TIME"]

    source = shapes.individual() if is_dosed else shapes.protocol().filter(~DOSE).drop("NTIME")
    entry = pl.Series(np.random.default_rng(0).uniform(20, 70, 41)).gather(source["ID"])
    source = source.with_columns((TIME + entry).round(4))
    assert entries(made_from(make(source), "avatar")).is_in(entries(source).implode()).mean() < 0.01


def test_no_dose_of_a_summary_is_one_subjects():
    source = infusion().drop("RATE")
    amounts = np.random.default_rng(0).lognormal(0, 0.2, len(source))
    source = source.with_columns(AMT=(pl.col("AMT") * amounts).round(2))
    stored = re.findall(r"\d+\.\d+", json.dumps(source.pmx.trial_summary().to_dict()))
    assert np.isin(source.filter(DOSE)["AMT"], np.array(stored, float)).mean() < 0.1


def test_pca_draws_again_a_subject_who_equals_a_real_one_by_chance(make):
    def courses(table):
        return table.filter(~DOSE).group_by("ID").agg(pl.col("DV").sort())["DV"].to_list()

    source = shapes.five_endpoints().filter(pl.col("DVID").is_in([0, 4]))
    source = source.with_columns(pl.col("DV") + 0.5)
    rare = [course for course in courses(source) if courses(source).count(course) == 1]
    unchecked = courses(source.pmx.trial_summary().generate(400, seed=1))
    assert any(course in rare for course in unchecked)
    syn = made_from(make(source), "pca")
    assert syn["ID"].n_unique() == 400 and not any(course in rare for course in courses(syn))


def test_a_rare_way_of_dosing_is_reported(make):
    with pytest.warns(spx.PmxWarning, match="1 subjects dosed in a rare way"):
        make(put(steady(), ONE & DOSE, SS=2)).pmx.avatar(seed=1)


def test_a_summary_does_not_depend_on_the_one_value_among_zeros():
    def model(value):
        source = put(zero_at_first(), ONE & (TIME == 1), DV=value)
        return source.pmx.trial_summary().to_dict()["model"]["series"]

    assert model(0.731) == model(0.0)


@pytest.mark.parametrize("held", ["duration", "start", "repeats", "limit", "step"])
def test_a_higher_min_pattern_share_holds_for_every_stored_level(make, tmp_path, held):
    few, time = pl.col("ID") <= 4, pl.col("TIME")
    is_dose, is_last = time == 0, time == time.max()
    source = visits(40).with_columns(
        **{
            "duration": {"DUR": is_dose * pl.when(few).then(0.3731).otherwise(0.25)},
            "start": {"TIME": time + few * 3731},
            "repeats": {"ADDL": is_dose * pl.when(few).then(3731).otherwise(3), "II": is_dose * 24},
            "limit": {
                "CENS": (few & is_last).cast(int),
                "DV": pl.when(few & is_last).then(0.3731).otherwise("DV"),
            },
            "step": {"WT": pl.col("WT") + (few & (time > 500)) * 0.3731},
        }[held]
    )
    for share, is_stored in ((4, True), (5, False)):
        make(source).pmx.trial_summary(min_pattern_share=share).save(tmp_path / "summary.json")
        assert ("3731" in (tmp_path / "summary.json").read_text()) == is_stored
