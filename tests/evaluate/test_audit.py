"""The audit's controls: generators whose leak is known."""

import json

import numpy as np
import polars as pl
import pytest
from trials import as_polars, declared, edited, rows, trial, visits

import synpmx_frames as spx

ID, DV, DVID, WT = map(pl.col, ("ID", "DV", "DVID", "WT"))
SOURCE, POPULATION = declared(trial(40)), trial(400, seed=1)


def copy(table):
    return table


def noisy_copy(table, seed):
    rng = np.random.default_rng(seed)
    table = edited(table, DVID == "conc", DV=DV * rng.lognormal(0, 0.05, len(table)))
    return table.with_columns(WT * pl.lit(pl.Series(rng.lognormal(0, 0.05, 41))).gather(ID))


def avoiding(table, seed):
    """Strangers, but none whose weight is near a member's."""
    people = POPULATION.unique("ID", maintain_order=True).sample(300, seed=seed)
    gap = np.abs(people["WT"].to_numpy()[:, None] - table["WT"].unique().to_numpy()).min(axis=1)
    return POPULATION.filter(ID.is_in(people["ID"].filter(gap > 0.35).implode())).drop("SEX", "ARM")


def public_model(table, seed):
    model = spx.StructuralModel(
        "1cmt_oral", {"cl": 4, "v": 35, "ka": 1.5}, iiv={"cl": 0.3}, source="made up"
    )
    design = spx.TrialDesign(dose_levels=[100, 200], sampling=[1, 2, 4, 8], source="made up")
    return spx.prior(model, design, n_subjects=20, seed=seed, library="polars")


@pytest.mark.parametrize("generator", [copy, noisy_copy])
def test_a_copy_scores_high_on_all_three_questions(generator):
    found = SOURCE.pmx.audit(generator, runs=8, seed=0)
    assert found.verdict == "FAIL" and found.advantage > 0.9
    assert found.linking["value"].min() > 0.8
    assert found.inference.filter(column="level of conc")["low"].item() > 0.2
    assert found.singling_out["low"].item() > 0.1


def test_a_gap_left_around_members_gives_them_away_too():
    found = SOURCE.pmx.audit(avoiding, runs=16, seed=0)
    assert found.interval[0] > 0.5


def test_a_public_model_scores_zero():
    source = spx.pmx(public_model(None, 0).cast({"ID": pl.Int64}))
    found = source.audit(public_model, seed=0)
    assert found.verdict == "pass" and found.interval[0] < 0 < found.interval[1]
    assert abs(found.advantage) < 0.1 and abs(found.singling_out["excess"].item()) < 0.05


def test_one_column_of_real_dates_is_enough():
    def strangers_with_real_dates(table, seed):
        return visits(table["ID"].n_unique(), seed).with_columns(table["VDATE"])

    assert visits(30).pmx.audit(strangers_with_real_dates, runs=8, seed=0).advantage > 0.9


def test_the_subjects_who_leak_are_the_most_exposed():
    def leaking_three(table, seed):
        return pl.concat([table.filter(ID <= 3), trial(20, seed).with_columns(ID + 50)])

    found = SOURCE.pmx.audit(leaking_three, runs=16, seed=0)
    assert sorted(found.most_exposed["ID"][:3]) == [1, 2, 3]


def test_the_ids_of_one_person_stay_in_one_half():
    def halves(table):
        assert set(table.group_by("WHO").agg(ID.n_unique())["ID"]) == {2}
        return table

    source = declared(trial(24).with_columns(WHO=(ID + 1) // 2), person="WHO")
    assert source.pmx.audit(halves, runs=8, seed=0).runs == 8


@pytest.mark.refits
def test_a_seed_repeats_it_in_either_library_and_options_reach_the_generator(make):
    def noisy(table, seed, factor):
        assert isinstance(table, type(make(pl.DataFrame()))) and factor == 2
        return noisy_copy(as_polars(table), seed)

    found = declared(make(trial(14))).pmx.audit(noisy, 8, 5, factor=2)
    expected = declared(trial(14)).pmx.audit(noisy_copy, 8, 5)
    assert rows(found.inference) == rows(expected.inference)
    assert json.loads(json.dumps(found.to_dict()))["advantage"] == expected.advantage
    assert "not releasable" in repr(found)
    assert found.most_exposed.pmx.provenance.kind == "restricted"


def test_a_cohort_too_small_gets_the_reason_and_no_pass():
    def refusing(table):
        raise spx.GenerationError("Too few.")

    for found in (declared(trial(11)).pmx.audit(), SOURCE.pmx.audit(refusing)):
        assert (found.verdict, found.advantage) == ("unavailable", None)
        assert found.reason.startswith("The cohort is too small to audit")


@pytest.mark.parametrize(
    "options", [{"method": "gan"}, {"runs": 4}, {"runs": 9}, {"kk": 3}, {"k": 0}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(spx.OptionError):
        SOURCE.pmx.audit(**options)


def test_a_dask_cluster_gives_the_same_result(on_dask):
    source = spx.example(16)
    with on_dask():
        found = source.pmx.audit(runs=8, seed=1)
    assert found.to_dict() == source.pmx.audit(runs=8, seed=1).to_dict()
