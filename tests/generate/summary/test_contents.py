"""What a data owner is told of a summary holds for its file."""

import json
from functools import reduce
from operator import getitem

import known_studies
import polars as pl
import pytest
import shapes
from damage import paths

import synpmx_frames as spx

col = pl.col
ONE = col("ID") == 7
IS_LAST = col("TIME") == col("TIME").max().over("ID")
IS_PEAK = col("DV") == col("DV").max().over("ID")
STUDIES = {
    "oral": lambda: known_studies.oral(40),
    "individual": shapes.individual,
    "whole table": lambda: spx.example(40, full=True, library="polars"),
    "five endpoints": shapes.five_endpoints,
    "crossover": shapes.crossover,
    "courses": shapes.long_courses,
    "events": lambda: known_studies.events(80),
    "dose cuts": known_studies.neutrophils,
    "drop-out": known_studies.tumours,
}


def leaves(saved):
    """Every number and text of a file, by its path."""
    found = {path: reduce(getitem, path, saved) for path in paths(saved)}
    return {path: leaf for path, leaf in found.items() if not isinstance(leaf, dict | list)}


def with_derived(table):
    table = table.with_columns(HT=150 + col("ID") * 7 % 40, DOSE=col("AMT").max().over("ID"))
    bmi = col("WT") / (col("HT") / 100) ** 2
    return table.with_columns(BMI=bmi.round(1), LNDV=col("DV").log().round(4))


def summaries(source, where, column, values, finish=lambda table: table):
    edits = (pl.when(where).then(value).otherwise(column).alias(column) for value in values)
    return [leaves(finish(source.with_columns(e)).pmx.trial_summary().to_dict()) for e in edits]


def too_high(column):
    return column, [10 * col(column), 100 * col(column)]


@pytest.mark.parametrize("finish", [pl.DataFrame.clone, with_derived])
@pytest.mark.parametrize("study", ["oral", "individual"])
@pytest.mark.parametrize(
    ("where", "column", "values"),
    [
        (ONE, "WT", [187.3, 250.0]),
        (ONE & IS_PEAK, *too_high("DV")),
        (ONE, *too_high("DV")),
        (ONE, *too_high("AMT")),
        (ONE & IS_LAST, *too_high("TIME")),
    ],
    ids=["weight", "sample", "profile", "dose", "last visit"],
)
def test_no_number_depends_on_how_extreme_one_person_is(study, where, column, values, finish):
    extreme, more_so = summaries(STUDIES[study](), where, column, values, finish)
    assert extreme == more_so


@pytest.mark.parametrize("event", [0, 1])
def test_nor_on_how_late_one_event_or_one_follow_up_is(event):
    source, is_event = STUDIES["events"](), (col("DVID") == "event") & (col("DV") == event)
    latest = is_event & (col("ID") == source.filter(is_event).sort("TIME")["ID"][-1])
    late, later = summaries(source, latest, *too_high("TIME"))
    assert late == later


@pytest.fixture(scope="module", params=STUDIES)
def summary(request):
    return STUDIES[request.param]().pmx.trial_summary()


def is_indicator(path, saved):
    """The ramp from 0 to 1, which stands for yes or no."""
    return reduce(getitem, path[:-1], saved)[1:] == [0, 1] if isinstance(path[-1], int) else False


def test_the_inventory_counts_every_number_and_three_people_are_behind_each(summary):
    saved, inventory = summary.to_dict()["model"], summary.inventory()
    numbers = [
        path
        for path, leaf in leaves(saved).items()
        if isinstance(leaf, float)
        and not ({"ramps", "basis"} & {*path} and is_indicator(path, saved))
    ]
    listed = inventory.filter(~col("part").str.starts_with("column "))
    assert listed["numbers"].sum() == len(numbers) + len(summary.arms)
    assert inventory["fewest_subjects"].min() >= 3
    assert min(leaf for path, leaf in leaves(saved).items() if path[-1] == "people") >= 3


def test_parameters_have_three_significant_figures(summary):
    """Levels, limits and precisions are the table's own, and are exact."""
    exact = {"levels", "cells", "report", "threshold", "step", "origin", "nominal_times", "strata"}
    exact |= {"conditions"}  # a rule may cut halfway between two whole numbers
    long = {
        path: leaf
        for path, leaf in leaves(summary.to_dict()["model"]).items()
        if isinstance(leaf, float) and exact.isdisjoint(path) and leaf != float(f"{leaf:.3g}")
    }
    assert long == {}


@pytest.mark.parametrize(
    "values", [(41.7, 63.9, 77.3), (0.13, 0.21, 5.37, 11.9), (71.3, 88.1, 97.7, 99.1, 99.6)]
)
def test_a_column_that_few_people_fill_has_two_digits_and_no_bounds_of_its_own(make, values):
    few = col("ID").replace_strict(dict(enumerate(values, 1)), default=None)
    source = make(STUDIES["oral"]().with_columns(WT=few))
    saved = source.pmx.trial_summary().to_dict()["model"]["covariates"]
    (path,) = {path[:-2] for path in leaves(saved) if "quantiles" in path}
    stored = reduce(getitem, path, saved)
    assert all(value == float(f"{value:.2g}") for value in stored["quantiles"])
    for bound in stored["bounds"]:
        assert 0 < bound <= 100
        assert bound in stored["quantiles"] or bound == float(f"{bound:.1g}")


def test_two_animals_a_time_show_in_the_inventory_unless_three_are_asked_for():
    source = known_studies.mice().filter(col("ID") <= 17).with_columns(NTIME="TIME")
    fewest = [
        source.pmx.trial_summary(min_pattern_share=share).inventory()["fewest_subjects"].min()
        for share in (2, 3)
    ]
    assert fewest == [2, 3]


def test_a_study_of_one_drug_is_short_enough_to_read(tmp_path):
    summary = STUDIES["oral"]().pmx.trial_summary()
    inventory = summary.inventory().filter(~col("part").str.starts_with("protocol"))
    assert 20 < inventory["numbers"].sum() <= 100
    summary.save(tmp_path / "summary.json")
    text = (tmp_path / "summary.json").read_text()
    assert len(text.splitlines()) < 200 and '"typical": {"cl": ' in text


def test_no_text_of_an_id_or_of_an_undeclared_or_hidden_column_is_stored(make):
    number = col("ID").cast(pl.String)
    source = STUDIES["oral"]().with_columns(
        ID="zqid-" + number,
        USUBJID="zqstudy-zqsite-" + number,
        CENTRE="zqcentre " + (col("ID") % 3).cast(pl.String),
        NOTE=pl.when(col("TIME") == 2).then("zqnote about subject number " + number),
        REMARK=pl.when(col("TIME") > 8).then(pl.lit("zqlate")).otherwise(pl.lit("zqearly")),
        RACE=pl.when(col("ID") > 20).then(pl.lit("zqrace a")).otherwise(pl.lit("zqrace b")),
        SEX=pl.when(col("ID") % 4 > 1).then(pl.lit("female")).otherwise(pl.lit("male")),
    )
    marked = make(source).pmx.with_roles(covariates=["RACE", "SEX"], hide="RACE")
    text = json.dumps(marked.pmx.trial_summary().to_dict())
    assert "zq" not in text.lower() and "female" in text
