"""What a data owner is told of a summary holds for its file."""

import json
from functools import reduce
from operator import getitem

import known_studies
import numpy as np
import polars as pl
import pytest
import shapes
import whole_tables
from damage import paths

import synpmx_frames as spx
from synpmx_frames.generate.distribution import completed, fit_distribution
from synpmx_frames.generate.reactions import find_rules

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


# Two groups of people with no value in common, not even the middle one.
ALIKE = [
    [(41.7, 63.9, 77.3), (46.2, 60.4, 81.9)],
    [(63.9, 64.3, 77.3), (62.2, 70.6, 78.1)],
    [(36.6, 36.9, 37.2), (36.7, 37.0, 37.3)],
    [(61.3, 66.1, 72.9, 80.2), (63.0, 69.4, 74.5, 82.7)],
    [(91.3, 94.1, 97.7, 99.1, 99.6), (90.8, 93.3, 95.2, 98.5, 99.9)],
]


@pytest.mark.parametrize("groups", ALIKE)
def test_a_column_that_few_people_fill_cannot_be_solved_for_their_values(make, groups):
    def stored(values):
        few = col("ID").replace_strict(dict(enumerate(values, 1)), default=None)
        source = make(STUDIES["oral"]().with_columns(WT=few))
        return source.pmx.trial_summary().to_dict()["model"]["covariates"]["numbers"]

    first, second = map(stored, groups)
    assert first == second
    own = first[0]["distribution"]
    low, high = (own.get("origin", 0) + bound for bound in own["bounds"])
    assert 0 < low <= min(groups[0]) and max(groups[0]) <= high
    assert high <= 100 or max(groups[0]) < 90


@pytest.mark.parametrize("groups", ALIKE)
def test_nor_can_an_endpoint_that_few_people_have(groups):
    def stored(values):
        few = known_studies.visits([5], np.array(values)[:, None], DVID="few")
        source = known_studies.joined(STUDIES["oral"]().with_columns(DVID=pl.lit("pk")), few)
        return source.pmx.trial_summary().to_dict()["model"]

    first, second = map(stored, groups)
    assert first == second and "few" in [series["name"] for series in first["series"]]


def test_nor_can_the_levels_of_few_people_who_are_measured_often():
    levels, wobble = np.array([[63.9], [64.3], [77.3]]), np.array([0.1, -0.1, -0.1, 0.1])
    source = known_studies.joined(known_studies.visits([1, 2, 3, 4], levels + wobble))
    (series,) = source.pmx.trial_summary().to_dict()["model"]["series"]
    low, high = series["assay"]["bounds"]
    assert 0 < low < 60 and 80 < high < 100  # not 63.5 and 65.1, around the two who are alike
    assert source.pmx.trial_summary().generate(300, seed=1)["DV"].std() > 3


@pytest.mark.parametrize("n", [14, 17])
@pytest.mark.parametrize("has_nominal_time", [False, True])
def test_no_planned_row_of_a_summary_rests_on_two_animals(n, has_nominal_time):
    source = known_studies.mice().filter(col("ID") <= n)
    summary = (
        source.with_columns(NTIME="TIME") if has_nominal_time else source
    ).pmx.trial_summary()
    assert summary.inventory()["fewest_subjects"].min() >= 3
    assert summary.generate(50, seed=1).filter(EVID=0)["ID"].n_unique() == 50


@pytest.mark.parametrize(("share", "is_stored"), [(4, True), (5, False)])
def test_the_length_of_a_record_needs_as_many_people_as_any_level(share, is_stored):
    source = whole_tables.visits(40).filter((col("ID") > 4) | (col("TIME") < 400))
    source = source.filter((col("ID") < 30) | (col("TIME") < 900))
    (protocol,) = source.pmx.trial_summary(min_pattern_share=share).to_dict()["model"]["protocols"]
    assert (3 in protocol["length"]["levels"]) == is_stored


def test_a_length_that_censored_records_borrow_is_still_one_persons():
    lengths = np.array([3, 4, 5, 6, 7, 8, 9, 10, 11, 37.0])
    filled, who = completed(lengths, (lengths > 4) & (lengths < 37), np.arange(10))
    assert (filled == 37).sum() == 8 and set(who[filled == 37]) == {9}
    assert fit_distribution(filled, who, most_levels=4, coverage=1).levels == ()


@pytest.mark.parametrize("seed", range(3))
def test_the_cut_point_of_a_rule_does_not_state_the_values_beside_it(seed):
    counts = np.random.default_rng(seed).lognormal(0.4, 0.4, 300).round(4)
    rules = find_rules((counts < 1.5) * 1, np.arange(300), {"count": counts}, ["count"], [])
    assert {path[0].threshold for path, _ in rules} == {1.5}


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
