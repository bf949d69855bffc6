import tracemalloc

import numpy as np
import polars as pl
import pytest
from event_tables import studies, table
from hypothesis import given
from hypothesis import strategies as st

import synpmx_frames as spx
from synpmx_frames.table.study import open_study


@pytest.fixture
def events(make):
    return lambda text, **roles: open_study(make(table(text)).pmx.with_roles(**roles)).events


def listed(values):
    return pl.Series(values, nan_to_null=True).to_list()


def test_row_kinds_follow_evid(events):
    codes = [0, 1, 2, 3, 4, 5, 6, 101, 110, 130, 40101, 50101, 60101, 80101, 109901, 149901]
    model = events("ID TIME DV AMT EVID\n" + "\n".join(f"1 0 1 1 {code}" for code in codes))
    assert np.array(codes)[model.is_dose].tolist() == [1, 4, 101, 110, 80101, 109901]
    assert np.array(codes)[model.is_observation].tolist() == [0]
    assert np.array(codes)[model.is_reset].tolist() == [3, 4]


def test_row_kinds_without_evid(events):
    model = events("""
        ID TIME DV AMT RATE SS MDV
        1  0    0  9   .    .  1
        1  1    0  0   .    .  0
        1  2    .  .   .    .  0
        1  3    4  .   .    .  1
        1  4    4  9   .    .  0
        1  5    .  0   2    1  1
    """)
    assert np.flatnonzero(model.is_dose).tolist() == [0, 4, 5]
    assert np.flatnonzero(model.is_sample).tolist() == [1, 2, 3, 4]
    assert np.flatnonzero(model.is_observation).tolist() == [1, 4]


def test_infusions_in_every_coding(events):
    model = events("""
        ID TIME DV AMT EVID  RATE DUR
        1  0    .  100 1     50   .
        1  1    .  100 1     .    3
        1  2    .  100 1     -2   .
        1  3    .  25  10101 .    .
        1  7    .  -25 10101 .    .
        1  8    .  50  119901 .   .
        1  10   .  -50 119901 .   .
    """)
    assert listed(model.duration) == [2, 3, 0, 4, 0, 2, 0]
    assert listed(model.amount) == [100, 100, 100, 100, None, 100, None]


@pytest.mark.parametrize(
    ("row", "period"),
    [
        ("0 9 4 1", 1),  # a reset
        ("1 0 0 2", 1),  # a new occasion
        ("0 9 1 1", 1),  # dosed again from the start
        ("1 0 0 1", 0),  # only out of order
    ],
)
def test_a_clock_that_starts_again_is_told_from_rows_out_of_order(events, row, period):
    model = events(f"ID DV TIME AMT EVID OCC\n1 . 0 9 1 1\n1 2 8 0 0 1\n1 2 {row}")
    assert model.period.tolist() == [0, 0, period]
    assert (model.clock[2] > model.clock[1]) == bool(period)


def test_a_reset_cancels_pending_repeats_and_clears_time_after_dose(events):
    model = events("ID TIME DV AMT EVID ADDL II\n1 0 . 9 1 5 12\n1 30 . 0 3 0 0\n1 40 1 0 0 0 0")
    assert listed(model.doses.time) == [0, 12, 24]
    assert listed(model.tad) == [0, None, None]


@pytest.mark.parametrize(
    ("evid", "ss", "given", "tad"),
    [
        (1, 1, [0, 12, 24, 36], 14),
        (1, 3, [0, 12, 24, 36], 14),
        (110, 0, [0, 12, 24, 36], 14),
        (1, 2, [0, 12, 24, 36, 36, 48, 60], 2),
        (120, 0, [0, 12, 24, 36, 36, 48, 60], 2),
    ],
)
def test_a_steady_state_that_replaces_earlier_doses_cancels_their_repeats(
    events, evid, ss, given, tad
):
    model = events(f"""
        ID TIME DV AMT EVID   ADDL II SS
        1  0    .  9   1      5    12 0
        1  36   .  9   {evid} 0    24 {ss}
        1  50   1  0   0      0    0  0
    """)
    assert listed(model.doses.time) == given
    assert listed(model.tad) == [0, 0, tad]


def test_the_sign_of_cmt_makes_no_second_endpoint(events):
    text = "ID TIME DV AMT CMT\n1 0 . 9 1\n1 1 2 . 3\n1 2 3 . -3"
    assert events(text).endpoints == ("DV",)
    assert events(text + "\n1 3 1 . 2").endpoints == ("2", "3")
    assert events(text, dvid="CMT").endpoint.tolist() == [-1, 0, 0]
    assert events(text.replace(" 3\n", " urine\n").replace("-3", "-urine")).endpoints == ("DV",)


@given(studies(), st.sampled_from([1, 40]), st.sampled_from([1, 0.1, 1 / 7]))
def test_the_latest_dose_is_the_one_found_with_every_repeat_written_out(study, more, closer):
    study = study.with_columns(pl.col("ADDL") * more, pl.col("II") * closer)
    model = open_study(study).events
    doses, rank = model.doses, np.argsort(model.order)
    for row, key in enumerate(model.key):
        is_listed_before = (doses.key == key) & (doses.repeat == 0) & (rank[doses.row] <= rank[row])
        is_past = ((doses.key < key) | is_listed_before) & (
            model.segment[doses.row] == model.segment[row]
        )
        last = max(np.flatnonzero(is_past), default=-1)
        assert model.last_dose[row] == last
        assert model.last_dose_row[row] == (doses.row[last] if last >= 0 else -1)
        assert (key in model.nearby_doses.key) == (key in doses.key)


def test_memory_follows_the_rows_and_not_the_doses_that_addl_stands_for():
    rows = [(0.0, None, 9, 99_999, 1), *((9999.5 * i, 1.0, 0, 0, 0) for i in range(1, 11))]
    one = pl.DataFrame(rows, ["TIME", "DV", "AMT", "ADDL", "II"], orient="row")
    study = pl.DataFrame({"ID": range(100)}).join(one, how="cross")
    study.head(0).pmx.check()  # imports
    tracemalloc.start()
    for call in ("check", "with_tad", "subjects", "summary", "compress_doses"):
        getattr(study.pmx, call)()
    model = open_study(study).events
    assert (model.last_dose[-1], model.tad[-1]) == (9_900_000 + 99_994, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6  # ten million doses would take 80 MB an array


def test_floating_point_noise_does_not_break_a_tie(events):
    model = events("ID TIME DV AMT ADDL II\n1 0.1 . 9 2 0.1\n1 0.30000000000000004 1 . . .")
    assert listed(model.tad) == [0, 0.1]


def test_endpoints_come_from_dvid_or_else_from_cmt(events):
    text = "ID TIME DV AMT CMT KIND\n1 0 . 9 1 .\n1 1 2 . 2 pk\n1 1 3 . 3 pd"
    assert events(text).endpoints == ("2", "3")
    assert events(text, dvid="KIND").endpoint.tolist() == [-1, 1, 0]
    assert events(text, dvid=["KIND", "CMT"]).endpoints == ("pd/3", "pk/2")
    assert events(text, cmt=None).endpoints == ("DV",)


@pytest.mark.parametrize(
    ("values", "declared", "kind"),
    [
        ([0, 1] * 6, None, "binary"),
        ([1, 2, 3] * 4, None, "ordinal"),
        (list(range(13)), None, "integer"),
        ([0.5, 1] * 6, None, "continuous"),
        ([0, 1], None, "continuous"),
        ([1, 2, 3] * 4, "count", "integer"),
    ],
)
def test_endpoint_types(make, values, declared, kind):
    frame = make(pl.DataFrame({"ID": 1, "TIME": 0, "DVID": 0.0, "DV": values}, strict=False))
    frame = frame.pmx.with_roles(endpoint_types={0: declared} if declared else None)
    assert open_study(frame).endpoint_types["0"].kind == kind


def test_limits_are_refused_before_any_work(events):
    with pytest.raises(spx.LimitError, match=r"'ADDL'.*rows 0"):
        events("ID TIME DV AMT ADDL II\n1 0 . 9 1000000000 1")
    with pytest.raises(spx.LimitError, match="doses"):
        events("ID TIME DV AMT ADDL II" + "\n1 0 . 9 100000 1" * 600)


def test_an_absurd_time_is_refused_and_a_large_one_harms_nobody(events):
    text = "ID TIME DV AMT\n1 0 . 9\n1 0.01 2 .\n1 0.02 . 9\n2 {} 2 ."
    assert listed(events(text.format(1e10)).tad) == [0, 0.01, 0, None]
    with pytest.raises(spx.LimitError, match=r"'TIME'.*rows 3"):
        events(text.format(1e308))


def walk(study):
    """Time after dose the slow way, one row at a time."""
    subject = None
    for row in study.iter_rows(named=True):
        if row["ID"] != subject or row["EVID"] in (3, 4):
            subject, given, pending = row["ID"], [], []
        time = round(row["TIME"], 9)
        if row["SS"] == 1:
            pending = [repeat for repeat in pending if repeat < time]
        if row["EVID"] in (1, 4):
            given.append(time)
            pending += [round(time + row["II"] * (i + 1), 9) for i in range(row["ADDL"])]
        earlier = given + [repeat for repeat in pending if repeat < time]
        yield round(time - max(earlier), 9) if earlier else None


@given(studies())
def test_time_after_dose_agrees_with_a_walk_through_the_rows(study):
    assert listed(open_study(study).events.tad) == list(walk(study))


def test_an_infinite_amount_is_a_finding_and_no_numeric_warning(make):
    source = make({"ID": [1, 1], "TIME": [0.0, 1.0], "AMT": [float("inf"), 0], "DV": [None, 1.0]})
    assert "error" in list(source.pmx.check()["severity"])
