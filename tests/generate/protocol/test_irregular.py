"""Records that follow no plan closely keep their times and their lengths."""

import numpy as np
import polars as pl
import pytest

from synpmx_frames.generate.distribution import Distribution, constant
from synpmx_frames.generate.precision import Precision
from synpmx_frames.generate.protocol.drawing import draw_schedule
from synpmx_frames.generate.protocol.plan import Cycle, PlannedRow, Protocol, Timing

col = pl.col


def table_of(rows):
    return pl.DataFrame(rows, ["ID", "TIME", "EVID", "AMT", "DV"], orient="row").sort("ID", "TIME")


def after_dose(table):
    last_dose = pl.when(EVID=1).then("TIME").forward_fill().over("ID")
    return table.with_columns(TAD=col("TIME") - last_dose).filter(EVID=0)


@pytest.mark.parametrize(("stay", "latest"), [(-8.0, 40), (np.inf, 21)])
def test_a_sample_is_held_before_the_next_dose_only_if_that_is_given(stay, latest):
    at_once, spread = Timing(constant(0)), Distribution(quantiles=(10.0, 40.0), bounds=(10.0, 40.0))
    protocol = Protocol(
        people=40,
        cycles=(Cycle(next=Timing(constant(21))), Cycle()),
        rows=(
            PlannedRow(0, {}, 40, at_once, line=0),
            PlannedRow(0, {}, 40, Timing(spread), visit=0, may_end=True),
            PlannedRow(1, {}, 4, at_once, line=0),
        ),
        length=constant(1),
    )
    rng = np.random.default_rng(1)
    rows = draw_schedule(protocol, np.full(2000, stay), np.zeros(3), Precision(1, 0.1), 0, rng)
    assert rows.time[rows.planned == 1].max() == pytest.approx(latest, abs=1)


def test_a_row_that_only_notes_a_change_lends_its_time_to_no_sample():
    rng, rows = np.random.default_rng(2), []
    for i in range(120):
        time = 0.0
        for _ in range(rng.integers(1, 9)):
            rows.append((i, time, 1, 200.0, None))
            if rng.random() < 0.4:
                rows.append((i, time + round(rng.uniform(1, 9), 1), 0, 0.0, rng.lognormal()))
            if rng.random() < 0.3:
                rows.append((i, time + round(rng.uniform(200, 300), 1), 0, 0.0, None))
            time += round(rng.uniform(310, 600))
    made = after_dose(table_of(rows).pmx.avatar(seed=1))
    assert made.drop_nulls("DV")["TAD"].max() < 30
    assert made.filter(col("DV").is_null())["TAD"].min() > 150


def test_missing_the_last_visit_before_an_event_is_not_leaving():
    rng, rows = np.random.default_rng(3), []
    for i in range(400):
        end = round(min(rng.exponential(500) + 1, rng.uniform(600, 700)))
        visits = [day for day in range(0, end, 50) if not day or rng.random() > 0.25]
        rows += [(i, day, "marker", round(rng.normal(50, 5), 1)) for day in visits]
        rows.append((i, end, "death", float(end < 600)))
    source = pl.DataFrame(rows, ["ID", "TIME", "DVID", "DV"], orient="row")
    rates = [
        len(table.filter(DVID="marker")) / table.filter(DVID="death")["TIME"].sum()
        for table in (source, source.pmx.avatar(2000, seed=1))
    ]
    assert rates[1] == pytest.approx(rates[0], rel=0.05)


@pytest.mark.parametrize("shared_doses", [3, 8])  # individual dosing, and a fixed order
def test_the_clock_starts_again_only_at_a_reset(shared_doses):
    """Most last doses are resets, but no kind of them is commoner than the plain one."""
    rng, rows = np.random.default_rng(4), []
    for i in range(12):
        gaps = 10 + rng.lognormal(3, 1.5, shared_doses)
        doses = [(time, 1, 0, 0) for time in gaps.cumsum().round()]
        time, evid = (doses[-1][0] + 30 + i, 1) if i < 2 else (0.0, 4)
        for dose in [*doses, (time, evid, 1, 6 + i // 2 * 6)]:
            rows += [(i, *dose, 100, None), (i, dose[0] + rng.uniform(1, 9), 0, 0, 0, 0, 9.5 + i)]
    source = pl.DataFrame(rows, ["ID", "TIME", "EVID", "SS", "II", "AMT", "DV"], orient="row")
    made = source.pmx.avatar(60, seed=1)
    assert made.filter(col("TIME").diff().over("ID") < 0, col("EVID") != 4).is_empty()


def test_a_course_that_always_ends_with_a_level_does_so_in_the_output():
    rng, rows = np.random.default_rng(5), []
    for i in range(100):
        times = rng.choice([6, 8, 12, 30], rng.integers(1, 14)).cumsum() * 1.0
        rows += [(i, time, 1, 200.0, None) for time in times]
        for time in times[(rng.random(len(times)) < 0.1) | (times == times[-1])]:
            wait = rng.normal(rng.choice([1, 5]), 0.2)  # a peak or a trough
            rows.append((i, round(time + wait, 2), 0, 0.0, rng.lognormal()))
    made = table_of(rows).pmx.avatar(1000, seed=1)
    assert made.group_by("ID").agg(pl.last("EVID"))["EVID"].mean() < 0.02
    assert after_dose(made)["TAD"].is_between(2, 4).mean() < 0.15


def test_a_profile_within_an_addl_course_is_taken_on_one_day():
    rng, rows = np.random.default_rng(6), []
    for i in range(40):
        day = rng.integers(3, 30)
        rows.append((i, 0.0, 1, 100.0, int(day), 24, None))
        for hour in np.array([1, 3, 8]) + rng.normal(0, 0.2, 3):
            rows.append((i, round(24 * day + hour, 2), 0, 0.0, 0, 0, rng.lognormal()))
    source = pl.DataFrame(rows, ["ID", "TIME", "EVID", "AMT", "ADDL", "II", "DV"], orient="row")
    samples = source.pmx.avatar(200, seed=1).filter(EVID=0)
    days = samples.group_by("ID").agg(span=pl.max("TIME") - pl.min("TIME"), day=pl.min("TIME") / 24)
    assert days["span"].is_between(5, 9).mean() > 0.98 and days["day"].std() > 5


def test_the_times_of_one_long_record_do_not_come_out():
    rng, rows = np.random.default_rng(0), []
    for i in range(40):
        time = 0.0
        for _ in range(rng.integers(2, 9) if i else 60):
            count = rng.choice(4, p=[0.5, 0.35, 0.11, 0.04])
            offsets = rng.uniform(0.5, 3, count) if i else (5.17, 7.31, 8.93)
            rows.append((i, round(time, 2), 1, 500.0, None))
            rows += [(i, round(time + own, 2), 0, 0.0, rng.lognormal(2, 0.3)) for own in offsets]
            time += rng.uniform(9, 26) if i else 13.37
    made = table_of(rows).pmx.trial_summary().generate(200, seed=1)
    gaps = made.filter(EVID=1).select(col("TIME").diff().over("ID"))["TIME"]
    assert gaps.is_between(13.3, 13.45).mean() < 0.03
    for own in (5.17, 7.31, 8.93):
        assert after_dose(made)["TAD"].is_between(own - 0.05, own + 0.05).mean() < 0.02
