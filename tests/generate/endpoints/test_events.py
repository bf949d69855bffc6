"""Hazards and reactions are found where they were simulated, and only there."""

import known_studies
import numpy as np
import polars as pl
import pytest
from known_studies import fitted

from synpmx_frames.table.frames import to_polars

col = pl.col


def hazards(table, cause):
    """Events per day at risk, in each arm."""
    rows = table.filter(DVID="event").group_by("ARM", "ID")
    subjects = rows.agg(pl.max("TIME"), (col("DV") == cause).sum())
    return subjects.group_by("ARM").agg(pl.sum("DV") / pl.sum("TIME")).sort("ARM")["DV"].to_list()


@pytest.mark.parametrize("truth", [[(0.006, 0.002)], [(0.004, 0.0015), (0.002, 0.003)]])
def test_single_and_competing_events_keep_their_hazards_and_end_the_record(truth):
    model, made = fitted(known_studies.events(600, hazards=truth), runs=24)
    assert len(model["outcomes"][0]["causes"]) == len(truth)
    for cause, by_arm in enumerate(truth, 1):
        assert hazards(made, cause) == pytest.approx(by_arm, rel=0.2)
    last = made.group_by("ID").agg(pl.last("DVID"), rows=(col("DVID") == "event").sum())
    assert last.select("DVID", "rows").unique().rows() == [("event", 1)]
    assert made.filter(DVID="event", DV=0)["TIME"].is_between(290, 410).all()


def test_repeated_events_keep_their_rates_and_their_closing_row():
    model, made = fitted(known_studies.events(hazards=[(0.012, 0.005)], repeats=True))
    assert model["outcomes"][0]["repeats"]
    assert hazards(made, 1) == pytest.approx([0.012, 0.005], rel=0.15)
    closed = made.filter(DVID="event").group_by("ID").agg((col("DV") == 0).sum())
    assert closed["DV"].max() == 1 and closed["DV"].mean() > 0.99 and len(closed) == 1800


@pytest.mark.parametrize("method", ["avatar", "pca"])
def test_two_events_give_a_sound_table_without_their_times(method):
    source = known_studies.events(40, hazards=[(1e-9, 1e-9)])
    dies = (col("DVID") == "event") & (col("ID") <= 2)
    source = source.with_columns(DV=pl.when(dies).then(1.0).otherwise("DV"))
    rows = getattr(source.pmx, method)(200, seed=1).filter(DVID="event")
    assert rows["ID"].n_unique() == len(rows) == 200 and set(rows["DV"]) <= {0, 1}
    assert rows["DV"].mean() < 0.2
    assert set(rows.filter(DV=1)["TIME"]).isdisjoint(source.filter(dies)["TIME"])


def cuts(table):
    """The share of doses that are cut, after a low count and after another."""
    doses = table.with_columns(col("DV").forward_fill().over("ID")).filter(EVID=1)
    doses = doses.with_columns(before=col("AMT").shift().over("ID")).filter(col("before") > 40)
    is_cut, is_low = doses["AMT"] < doses["before"], doses["DV"] < 1.5
    return is_cut.filter(is_low).mean(), is_cut.filter(~is_low).mean()


def departures(table):
    """The share of scans that end a record early, at progression and otherwise."""
    scans = table.filter(EVID=0).with_columns(
        leaves=col("TIME") == col("TIME").max().over("ID"),
        has_grown=col("DV") > 1.2 * col("DV").cum_min().over("ID"),
    )
    scans = scans.filter(col("TIME") < 54)
    return tuple(scans.filter(has_grown=grown)["leaves"].mean() for grown in (True, False))


def test_a_dose_is_cut_after_a_low_count():
    _, made = fitted(known_studies.neutrophils())
    after_low, after_others = cuts(made)
    assert after_low == pytest.approx(0.8, abs=0.08) and after_others < 0.02
    assert set(made["AMT"].drop_nulls()) == {40, 60, 80, 100}


def test_subjects_leave_at_progression():
    at_progression, otherwise = departures(fitted(known_studies.tumours())[1])
    assert at_progression == pytest.approx(0.9, abs=0.08) and otherwise < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_no_reaction_is_found_where_decisions_ignore_the_values(seed):
    model, made = fitted(known_studies.neutrophils(seed=seed, reacts=False))
    conditions = [own for rule in model["lines"][0]["changes"] for own in rule["conditions"]]
    assert not any("DV" in variable for variable, *_ in conditions)
    assert cuts(made) == pytest.approx((0.1, 0.1), abs=0.03)

    model, made = fitted(known_studies.tumours(seed=seed, reacts=False))
    assert model["drop_out"] == []
    assert departures(made) == pytest.approx(np.full(2, 0.1), abs=0.04)


def test_a_dose_change_needs_as_many_people_as_are_asked_for(make):
    is_cut = (col("ID") <= 4) & (col("TIME") >= 21 * (col("ID") + 1))
    amount = pl.when(EVID=1).then(pl.when(is_cut).then(80.0).otherwise(100.0))
    is_low = (col("ID") > 30) & (col("EVID") == 1)
    source = known_studies.neutrophils(40).with_columns(
        AMT=pl.when(is_low).then(80.0).otherwise(amount)
    )

    def changes_of_dose(share):
        made = to_polars(make(source).pmx.pca(200, seed=1, min_pattern_share=share))
        return (made.filter(EVID=1).group_by("ID").agg(pl.n_unique("AMT"))["AMT"] > 1).sum()

    assert changes_of_dose(3) > 0 and changes_of_dose(5) == 0


def test_so_does_an_end_of_follow_up(make):
    is_end = col("DVID") == "event"
    end = pl.when(col("ID") <= 4).then(417.3).when(col("ID") <= 20).then(365.0).otherwise(330.0)
    source = known_studies.events(40).with_columns(
        TIME=pl.when(is_end & ((col("DV") == 0) | (col("ID") <= 4))).then(end).otherwise("TIME"),
        DV=pl.when(is_end & (col("ID") <= 4)).then(0.0).otherwise("DV"),
    )

    def ends(share):
        model = make(source).pmx.trial_summary(min_pattern_share=share).to_dict()["model"]
        return model["follow_up"]["time"].get("levels", [])

    assert 417.3 in ends(3) and 417.3 not in ends(5)


def test_one_person_under_three_ids_does_not_make_a_length_of_record(make):
    source = known_studies.neutrophils(40).filter((col("ID") > 3) | (col("TIME") < 60))
    source = source.with_columns(AMT=col("AMT") * 0 + 100, WHO=col("ID").clip(3))

    def lengths(frame):
        (protocol,) = frame.pmx.trial_summary().to_dict()["model"]["protocols"]
        return protocol["length"]["levels"]

    assert len(lengths(make(source.drop("WHO")))) == 2
    assert len(lengths(make(source).pmx.with_roles(person="WHO"))) == 1


def test_a_size_that_may_fall_to_zero_acts_on_a_log_scale():
    rng, days = np.random.default_rng(3), np.arange(0, 300, 50)
    size = rng.lognormal(3, 1, (300, 1)) * rng.lognormal(0, 0.1, (300, 6))
    size[:9, 3:] = 0
    end = np.minimum(rng.exponential(6000 / size[:, :1]), rng.uniform(300, 400, (300, 1))).round(1)
    sizes = known_studies.visits(days, np.where(days <= end, size.round(1), np.nan), DVID="size")
    source = known_studies.joined(sizes, known_studies.visits(end, 1.0 * (end < 300), DVID="event"))
    terms = fitted(source, 1)[0]["outcomes"][0]["causes"][0]["terms"]
    assert "'log latest size'" in str(terms) or "'log first size'" in str(terms)
