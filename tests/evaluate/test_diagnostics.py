import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trials import as_polars, declared, edited, rows, trial

import synpmx_frames as spx


def visits(*schedules):
    pairs = [(subject, time) for subject, times in enumerate(schedules) for time in times]
    return pl.DataFrame(pairs, ["ID", "TIME"], orient="row").with_columns(DV=1.5)


def test_distributions_count_a_covariate_once_per_subject(make):
    source = {
        "ID": [1, 1, 1, 2, 3],
        "TIME": [0, 1, 2, 0, 0],
        "DV": [1, 2, 3, 4, 10],
        "WT": [60, 60, 60, 80, None],
        "SEX": ["F", "F", "F", "F", None],
    }
    table = as_polars(make(source).pmx.distributions(make({**source, "DV": [5] * 4 + [None]})))
    columns = ["table", "n", "missing", "mean", "sd", "min", "q25", "median", "q75", "max"]
    assert rows(table.filter(variable="DV"), *columns) == [
        ("source", 5, 0, 4, pytest.approx(12.5**0.5), 1, 2, 3, 4, 10),
        ("synthetic", 4, 1, 5, 0, 5, 5, 5, 5, 5),
    ]
    source = table.filter(table="source")
    assert rows(source.filter(variable="WT"), "n", "missing", "mean") == [(2, 1, 70)]
    assert rows(source.filter(variable="SEX"), "level", "n", "proportion") == [
        ("F", 2, 2 / 3),
        ("missing", 1, 1 / 3),
    ]


def test_distributions_within_strata(make):
    table = as_polars(declared(make(trial())).pmx.distributions(by="ARM"))
    expected = trial().filter(DVID="conc").group_by("ARM").agg(pl.mean("DV")).sort("ARM")
    found = table.filter(variable="conc")
    assert found["stratum"].to_list() == ["high", "low"]
    np.testing.assert_allclose(found["mean"], expected["DV"])


def test_strata_sizes_by_column_and_jointly(make):
    def cohort(arms, sites):
        table = {"ID": list(range(len(arms))), "ARM": list(arms), "SITE": sites}
        return make(pl.DataFrame(table).with_columns(TIME=0, DV=1))

    source = cohort("aaab", [1, 1, 2, 2]).pmx.with_roles(strata=["ARM", "SITE"])
    assert rows(source.pmx.strata_sizes(cohort("aaaaab", [1, 1, 1, 1, 1, 3]))) == [
        ("ARM", "a", 3, 5, 4.5, True, True),
        ("ARM", "b", 1, 1, 1.5, False, True),
        ("SITE", "1", 2, 5, 3, False, False),
        ("SITE", "2", 2, 0, 3, False, False),
        ("SITE", "3", 0, 1, 0, False, False),
        ("ARM + SITE", "a + 1", 2, 5, 3, False, False),
        ("ARM + SITE", "a + 2", 1, 0, 1.5, False, False),
        ("ARM + SITE", "b + 2", 1, 0, 1.5, False, False),
        ("ARM + SITE", "b + 3", 0, 1, 0, False, False),
    ]
    assert len(cohort("a", [1]).pmx.with_roles(strata=None).pmx.strata_sizes(source)) == 0


def test_strata_endpoints(make):
    other = trial(6).filter((pl.col("ARM") == "low") | pl.col("DVID").ne_missing("score"))
    assert rows(declared(make(trial(4))).pmx.strata_endpoints(make(other))) == [
        ("high", "conc", 2, 3),
        ("high", "score", 2, 0),
        ("low", "conc", 2, 3),
        ("low", "score", 2, 3),
    ]


def test_endpoint_types(make):
    assert rows(declared(make(trial())).pmx.endpoint_types()) == [
        ("conc", "continuous", "", "fractional values"),
        ("score", "ordinal", "0, 1, 2, 3", "4 whole values"),
    ]


def test_structure(make):
    other = edited(trial(3), pl.col("TIME") == 24, AMT=-1).drop("SEX").cast({"ID": pl.String})
    result = declared(make(trial(2))).pmx.compare_structure(make(other))
    assert {("subjects", 2, 3), ("doses", 4, 6), ("observations", 22, 33)} < set(
        rows(result.totals)
    )
    assert rows(result.counts) == [(None, "1", 4, 6), ("conc", "0", 16, 24), ("score", "0", 6, 9)]
    assert rows(as_polars(result.dtypes).filter(agrees=False), "column") == [("ID",), ("SEX",)]
    assert ("error", "amt_negative", "AMT", 0, 3) in rows(result.findings)
    assert "not releasable" in repr(result)
    assert json.loads(json.dumps(result.to_dict()))["restricted"]


def test_skeleton_uniqueness_by_hand(make):
    table = make(visits([1, 2, 3], [1, 2, 3 + 1e-13], [1, 2], [1, 2.5, 3]))
    columns = ["schedule_share", "rarest_time_share", "count_share", "nearest_difference"]
    assert rows(table.pmx.skeleton_uniqueness(), *columns, "unique_by") == [
        (2, 3, 3, 0, None),
        (2, 3, 3, 0, None),
        (1, 3, 1, 1, "attendance"),
        (1, 1, 3, 2, "one-off time"),
    ]
    assert rows(table.pmx.skeleton_uniqueness(per="endpoint")) == [("DV", 4, 3, 2)]
    assert rows(make(visits([1])).pmx.skeleton_uniqueness(), "nearest_difference") == [(None,)]


def test_addl_and_listed_doses_are_one_signature(make):
    table = {
        "ID": [1, 2, 2, 3],
        "TIME": [0, 0, 12, 0],
        "AMT": [5, 5, 5, 6],
        "ADDL": [1, 0, 0, 1],
        "II": [12, 0, 0, 12],
        "DV": [0.0] * 4,
    }
    assert rows(make(table).pmx.skeleton_uniqueness(), "dosing_share") == [(2,), (2,), (1,)]


@given(st.lists(st.sets(st.integers(0, 7), min_size=1), min_size=2, max_size=9))
def test_nearest_difference_is_the_smallest_symmetric_difference(sets):
    found = visits(*map(sorted, sets)).pmx.skeleton_uniqueness()["nearest_difference"]
    expected = [min(len(a ^ b) for b in sets[:i] + sets[i + 1 :]) for i, a in enumerate(sets)]
    assert found.to_list() == expected


def test_coarsening_removes_scatter(make):
    study = declared(make(trial(scatter=0.05)))
    assert set(study.pmx.skeleton_uniqueness()["schedule_share"]) == {1}
    assert set(study.pmx.skeleton_uniqueness(coarsen=True)["schedule_share"]) == {40}


def test_a_stratum_of_one_has_no_safe_anchor(make):
    study = declared(make(edited(trial(20), pl.col("ID") == 1, ARM="alone")))
    assert rows(study.pmx.unmaskable_strata()) == [
        ("alone", 1, 1, 1, 0),
        ("high", 10, 0, 0, 10),
        ("low", 9, 0, 0, 9),
    ]


def flagged(make, values, arms=None, **options):
    table = pl.DataFrame({"ID": range(len(values)), "DV": values, "ARM": arms or "a"})
    study = make(table.with_columns(TIME=1)).pmx.with_roles(strata="ARM")
    result = as_polars(study.pmx.flag_identifiable(**options))
    return rows(result.filter("flagged"), "ID", "axes")


def test_a_flag_needs_a_high_score_and_a_gap(make):
    usual = [9, 10, 10, 10, 11, 12]
    assert flagged(make, [*usual, 22]) == [(6, "largest_dv")]
    assert flagged(make, [*usual, 21]) == []  # z is 7.4, but the gap is under the median
    assert flagged(make, [*usual, 21], min_gap=0.5) == [(6, "largest_dv")]
    assert flagged(make, [*usual, 22], threshold=8.2) == []  # z is 8.09
    assert flagged(make, [*usual, 50, 51]) == []  # the two hide each other


def test_flags_where_the_mad_or_the_median_is_zero(make):
    assert flagged(make, [0, 0, 0, 0, 3]) == [(4, "largest_dv")]  # z is 5 / 1.2533
    assert flagged(make, [0, 0, 0, 3]) == []
    assert flagged(make, [5] * 6) == flagged(make, [5]) == []


def test_flags_are_within_strata_unless_the_stratum_is_small(make):
    values = [1, 1, 1, 1, 100, *[100] * 7, 900]
    assert flagged(make, values, [*"aaaaa", *"b" * 7, "c"]) == [
        (4, "largest_dv"),
        (12, "largest_dv"),
    ]


def test_results_print_whole_in_a_narrow_terminal(library, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    source = spx.example(20, library=library)
    syn = source.pmx.avatar(seed=1)
    card, masked = str(source.pmx.scorecard(syn)), str(syn.pmx.masking_report())
    assert "verdict" in card and "not releasable" in card
    assert "effective_donors" in masked and "recomputed" in masked and "releasable" not in masked
