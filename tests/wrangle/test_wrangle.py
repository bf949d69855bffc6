import json

import pandas as pd
import polars as pl
import pytest
from event_tables import cells, studies, table
from hypothesis import given, settings

import synpmx_frames as spx
from synpmx_frames.schema.findings import broken_rules
from synpmx_frames.table.study import open_study

CROSSOVER = table("""
    ID TIME DV AMT EVID MDV ADDL II SS WT  NOTE
    1  0    .  100 1    1   0    0  0  70  a
    1  2    5  0   0    0   0    0  0  70  b
    1  0    .  50  4    1   2    12 1  70  c
    1  12   3  0   0    0   0    0  0  71  d
    1  30   2  0   0    0   0    0  0  72  e
    2  -1   .  0   0    1   0    0  0  60  f
    2  0    .  100 1    1   0    0  0  60  g
    2  1    9  0   0    0   0    0  0  60  h
""")


def test_doses_and_observations_keep_columns_and_order(make):
    frame = make(CROSSOVER)
    assert cells(frame.pmx.doses(), "NOTE") == ["a", "c", "g"]
    assert cells(frame.pmx.observations(), "NOTE") == ["b", "d", "e", "h"]
    assert list(frame.pmx.doses().dtypes) == list(frame.dtypes)


def test_a_part_keeps_roles_that_only_the_whole_shows(make):
    frame = make(table("ID TIME DV DOSE\n1 0 . 100\n1 1 5 ."))
    assert frame.pmx.doses().pmx.roles.amt == "DOSE"


def test_time_after_dose_counts_evid_4_and_repeats_and_moves_no_row(make):
    result = make(CROSSOVER).pmx.with_tad()
    assert cells(result, "TAD") == [0, 2, 0, 12, 6, None, 0, 1]
    assert cells(result, "NOTE") == list("abcdefgh")
    assert result.pmx.with_tad("SINCE").pmx.roles.tad == "SINCE"
    with pytest.raises(spx.OptionError, match="holds the time"):
        result.pmx.with_tad("TIME")


def test_row_order_settles_a_tie(make):
    frame = make(table("ID TIME DV AMT\n1 0 . 9\n1 12 1 .\n1 12 . 9\n1 12 2 ."))
    assert cells(frame.pmx.with_tad(), "TAD") == [0, 12, 0, 0]
    for step in ("sort_events", "expand_doses", "compress_doses"):
        assert cells(getattr(frame.pmx, step)(), "DV") == [None, 1, None, 2]


def test_sorting_never_crosses_a_reset(make):
    shuffled = make(CROSSOVER[[0, 1, 2, 4, 3, 7, 5, 6]])
    assert cells(shuffled.pmx.sort_events(), "NOTE") == list("abcdefgh")


def test_repeats_are_plain_doses_that_follow_tied_samples(make):
    expanded = make(CROSSOVER).pmx.expand_doses()
    assert cells(expanded, "TIME", "AMT", "EVID", "ADDL", "II", "SS", "WT", "NOTE")[2:7] == [
        (0, 50, 4, 0, 12, 1, 70, "c"),
        (12, 0, 0, 0, 0, 0, 71, "d"),
        (12, 50, 1, 0, 0, 0, 71, "c"),
        (24, 50, 1, 0, 0, 0, 71, "c"),
        (30, 0, 0, 0, 0, 0, 72, "e"),
    ]
    assert list(expanded.dtypes) == list(make(CROSSOVER).dtypes)


def test_a_repeat_does_not_copy_the_sample_on_its_row(make):
    frame = make(table("ID TIME DV AMT ADDL II\n1 0 4 10 2 0.5"))
    assert cells(frame.pmx.expand_doses(), "TIME", "DV") == [(0, 4), (0.5, None), (1, None)]


def test_expanding_refuses_what_it_would_lose(make):
    with pytest.raises(spx.ValidationError, match="addl_without_ii"):
        make(table("ID TIME DV AMT ADDL II\n1 0 . 10 2 .")).pmx.expand_doses()
    with pytest.raises(spx.LimitError, match=r"ADDL.*rows 0"):
        make(table("ID TIME DV AMT ADDL II\n1 0 . 10 1000000000 1")).pmx.expand_doses()


@pytest.mark.parametrize(
    ("times", "folded"),
    [
        ([0, 12, 24, 36], [(0, 3, 12)]),
        ([0, 12], [(0, 1, 12)]),
        ([0, 12, 24, 48, 72, 96], [(0, 2, 12), (48, 2, 24)]),
        ([0, 10, 22, 34], [(0, 0, 0), (10, 2, 12)]),
        ([0, 11, 24], [(0, 0, 0), (11, 0, 0), (24, 0, 0)]),
        ([0.1, 0.2, 0.3, 0.4], [(0.1, 3, 0.1)]),
    ],
)
def test_compressing_finds_the_regular_series(make, times, folded):
    frame = make(pl.DataFrame({"ID": 1, "TIME": times, "DV": 0, "AMT": 10}))
    assert cells(frame.pmx.compress_doses(), "TIME", "ADDL", "II") == folded


def test_compressing_keeps_unlike_doses_and_tables_without_any(make):
    frame = make(table("ID TIME DV AMT CMT\n1 0 . 9 1\n1 12 . 9 2\n1 24 . 5 2"))
    assert cells(frame.pmx.compress_doses(), "ADDL") == [0, 0, 0]
    assert cells(make(table("ID TIME DV\n1 0 2")).pmx.compress_doses()) == [(1, 0, 2, 0, 0)]


def test_a_dose_just_before_a_steady_state_is_not_folded_into_a_repeat_that_it_cancels(make):
    frame = make(table("ID TIME DV AMT SS II\n1 0 . 9 0 0\n1 12 . 9 0 0\n1 12 . 5 1 24"))
    assert cells(frame.pmx.compress_doses(), "ADDL") == [0, 0, 0]


@settings(max_examples=20)
@given(study=studies())
def test_rewriting_doses_changes_no_dose_and_no_time_after_dose(make, study):
    def meaning(frame):
        opened = open_study(frame)
        events, doses = opened.events, opened.events.doses
        assert broken_rules(opened) == set()
        given = sorted(zip(doses.subject, doses.time, doses.amount, strict=True))
        return given, cells(frame.pmx.with_tad().pmx.observations(), "DV", "TAD"), events.n_subjects

    frame = make(study)
    expanded, compressed = frame.pmx.expand_doses(), frame.pmx.compress_doses()
    assert meaning(expanded) == meaning(frame) == meaning(compressed)
    assert meaning(expanded.pmx.compress_doses()) == meaning(frame)
    assert len(compressed) <= len(frame)
    assert set(cells(expanded, "ADDL")) == {0}
    assert cells(frame) == study.rows()


@pytest.mark.parametrize(
    ("ids", "split"),
    [
        ([1, 2, 1, 1, 2, 1], [1, 2, 3, 3, 4, 5]),
        (["1", "2", "1", "1", "2", "1"], ["1", "2", "3", "3", "4", "5"]),
        (["a", "b", "a", "a", "b", "a"], ["a", "b", "a_2", "a_2", "b_2", "a_3"]),
        (["a", "a_2", "a", "a", "a_2", "a"], ["a", "a_2", "a__2", "a__2", "a_2__2", "a__3"]),
    ],
)
def test_the_caller_chooses_what_a_returning_id_means(make, ids, split):
    frame = make({"ID": ids, "TIME": range(6), "DV": range(6)})
    assert [row for rule, row in cells(frame.pmx.check(), "rule", "row") if "id_" in rule] == [
        2,
        4,
        5,
    ]
    for step in (frame.pmx.with_tad, frame.pmx.subjects, frame.pmx.expand_doses):
        with pytest.raises(spx.ValidationError, match="resolve_ids"):
            step()
    assert cells(frame.pmx.resolve_ids("split").pmx.validate(), "ID") == split
    assert cells(frame.pmx.resolve_ids("merge").pmx.validate(), "DV") == [0, 2, 3, 5, 1, 4]
    with pytest.raises(spx.OptionError, match="merge"):
        frame.pmx.resolve_ids("merged")


def test_splitting_widens_a_dtype_that_is_too_small(make):
    frame = make(pl.DataFrame({"ID": pl.Series([127, 1, 127], dtype=pl.Int8), "TIME": 0, "DV": 1}))
    assert cells(frame.pmx.resolve_ids("split"), "ID") == [127, 1, 128]


def test_subjects(make):
    subjects = make(CROSSOVER).pmx.subjects()
    assert cells(subjects) == [(1, 70, 4, 250, 3, 0, 30), (2, 60, 1, 100, 1, -1, 1)]
    assert subjects.pmx.provenance.kind == "restricted"


def test_summary(make):
    summary = make(CROSSOVER).pmx.summary()
    assert (summary.subjects, summary.dose_rows, summary.doses, summary.observations) == (
        2,
        3,
        5,
        4,
    )
    assert cells(summary.endpoints) == [("DV", "continuous", 2, 4, 1, 0, 2, 4, 9)]
    assert cells(summary.covariates) == [("WT", "numeric", 2, 0, 60, 65, 70)]
    assert "not releasable" in repr(summary)
    assert json.loads(json.dumps(summary.to_dict()))["amount_range"] == [50, 100]
    assert make(CROSSOVER.filter(EVID=1).drop("WT")).pmx.summary().observations == 0


def test_dots_left_as_text_by_read_csv(make):
    text = b"ID,TIME,DV,AMT,ADDL,II,WT\n1,0,.,100,1,12,.\n1,13,2.5,.,.,.,70.5\n"
    frame = make(pl.read_csv(text))
    assert len(frame.pmx.check()) == 0
    assert cells(frame.pmx.with_tad(), "TAD") == [0, 1]
    assert cells(frame.pmx.subjects(), "WT", "total_amount") == [(70.5, 200)]
    assert cells(frame.pmx.expand_doses(), "ADDL") == ["0", "0", "."]
    assert cells(frame.pmx.compress_doses(), "TIME", "ADDL") == [(0, "1"), (13, ".")]


def test_the_pandas_index_is_kept_unless_rows_are_added():
    frame = CROSSOVER.to_pandas().set_axis(list("xxyyzzww"))
    before = frame.copy()
    assert list(frame.pmx.doses().index) == ["x", "y", "w"]
    assert list(frame.pmx.with_tad().index) == list(frame.index)
    assert list(frame.pmx.expand_doses().index) == list(range(10))
    pd.testing.assert_frame_equal(frame, before)
    assert frame.attrs == {}


def test_merging_puts_a_returning_subject_in_order_of_time_and_moves_nobody_else(make):
    stacked = table("""
        ID TIME DV AMT EVID
        1  0    .  9   1
        1  24   .  9   1
        2  0    .  9   1
        2  5    1  0   0
        2  3    2  0   0
        1  2    3  0   0
        1  26   4  0   0
        1  0    .  9   4
    """)
    merged = make(stacked).pmx.resolve_ids("merge")
    assert cells(merged, "TIME") == [0, 2, 24, 26, 0, 0, 5, 3]
    assert "sort_events()" in cells(make(stacked).pmx.check(), "remedy")[0]
