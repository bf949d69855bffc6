import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trials import as_polars, declared, edited, rows, trial

import synpmx_frames as spx
from synpmx_frames.evaluate.features import subject_tables
from synpmx_frames.table.study import open_study

# The first subject is dosed at 10 and 14, and has two values at time 12.
SMALL = {
    "ID": [7, 7, 7, 7, 7, 7, 7, 3, 3, 3],
    "TIME": [10, 11, 12, 12, 14, 14, 16, 0, 2, 4],
    "AMT": [100, 0, 0, 0, 0, 50, 0, 80, 0, 0],
    "DV": [None, 4, 8, 8, 2, None, 6, None, 3, 1.5],
    "CENS": [0, 0, 0, 0, 0, 0, 0, 0, 0, 1],
    "WT": [None, 70, 70, 70, 70, 70, 70, 60, 60, 60],
}


def test_exposure_and_schedule_by_hand(make):
    table = as_polars(make(SMALL).pmx.features(blocks=["covariates", "exposure", "schedule"]))
    assert table.to_dict(as_series=False) == {
        "ID": [7, 3],
        "WT": [70, 60],
        "DV_cmax": [8, 3],
        "DV_tmax": [2, 2],
        "DV_auc": [6 + 10 + 8, 4.5],
        "DV_trough": [2, 1.5],
        "DV_censored": [0, 0.5],
        "n_observations": [5, 2],
        "n_doses": [2, 1],
        "follow_up": [6, 4],
        "total_dose": [150, 80],
        "largest_dose": [100, 80],
        "dose_interval": [4, None],
    }


def test_trajectories_use_the_sources_grid_and_never_extrapolate(make):
    other = {"ID": [1] * 4, "TIME": [0, 1.5, 1.5, 5.5], "AMT": [1, 0, 0, 0], "DV": [None, 1, 4, 9]}
    table = as_polars(make(other).pmx.features(blocks="trajectory", like=make(SMALL)))
    assert table.columns == ["ID", *(f"log_DV_at_{time}" for time in (1, 2, 4, 6))]
    ends = np.log([1.75, 4.75]).mean(), np.log(9.75)  # the offset is half of the source's 1.5
    assert table.row(0)[1:] == pytest.approx((None, *np.interp([2, 4], [1.5, 5.5], ends), None))


def test_nothing_is_joined_across_a_restarted_clock(make):
    table = {
        "ID": [1] * 6,
        "TIME": [0, 1, 3, 0, 1, 3],
        "EVID": [1, 0, 0, 4, 0, 0],
        "AMT": [5, 0, 0, 5, 0, 0],
        "DV": [None, 2.5, 1.5, None, 4.5, 3.5],
    }
    assert rows(make(table).pmx.features(), "DV_auc", "DV_trough") == [(12, 1.5)]


def test_blocks_weigh_equally_and_types_follow_the_source(make):
    source = open_study(declared(make(trial().with_columns(ARM=pl.col("ID") % 2))))
    other = trial(seed=1).drop("SEX").with_columns(ARM=pl.col("ID") % 2.0)
    result = subject_tables(source, open_study(make(other), like=source))
    assert result.tables[0].schema == result.tables[1].schema
    assert "SEX" not in result.weights
    assert set(result.tables[1]["ARM"]) == {"0", "1"}
    for block in set(result.blocks.values()):
        weights = [w for name, w in result.weights.items() if result.blocks[name] == block]
        assert sum(weights) == pytest.approx(0.25)


def test_a_covariate_named_like_a_feature_is_kept(make):
    table = make({**SMALL, "n_doses": [9] * 10}).pmx.with_roles(covariates="n_doses").pmx.features()
    assert rows(table, "n_doses", "n_doses_schedule") == [(9, 2), (9, 1)]
    assert table.pmx.provenance.kind == "restricted"


def test_a_table_without_observations_gives_gaps(make):
    other = make(trial(4).filter(EVID=1)).pmx.features(like=declared(make(trial())))
    assert rows(other, "conc_auc", "log_conc_at_1", "n_observations") == [(None, None, 0)] * 4


def test_unknown_block(make):
    with pytest.raises(spx.OptionError, match="exposure"):
        make(SMALL).pmx.features(blocks="exposures")


@given(st.integers(0, 1000))
def test_trajectories_match_numpy_for_any_times(seed):
    table = trial(5, seed, scatter=0.4).filter(pl.col("DVID").ne_missing("score"))
    result = declared(table).pmx.features(blocks="trajectory")
    grid = [float(name.split("_at_")[1]) for name in result.columns[1:]]
    assert len(grid) == 15
    for subject, *values in result.rows():
        own = table.filter(ID=subject, EVID=0)
        logs = np.log(own["DV"].to_numpy() + table["DV"].min() / 2)
        expected = np.interp(grid, own["TIME"], logs, left=np.nan, right=np.nan)
        np.testing.assert_allclose(np.array(values, float), expected)


@given(n=st.integers(2, 50), share=st.floats(0.01, 0.99), seed=st.integers(0, 99))
def test_split_is_a_stratified_partition_of_subjects(make, n, share, seed):
    table = trial(n)
    train, held = declared(make(table)).pmx.split(share, seed=seed)
    assert held.pmx.roles.strata == ("ARM",)
    train, held = as_polars(train), as_polars(held)
    assert not set(train["ID"]) & set(held["ID"])
    assert pl.concat([train, held]).sort("ID", "TIME").equals(table)
    size = held["ID"].n_unique()
    assert size == min(max(round(share * n), 1), n - 1)
    assert abs(held.filter(ARM="high")["ID"].n_unique() - size * (n // 2) / n) < 1
    assert held.equals(declared(table).pmx.split(share, seed=seed)[1])


def test_split_keeps_a_persons_ids_together(make):
    table = edited(trial().with_columns(WHO=pl.col("ID") % 20), pl.col("EVID") == 0, WHO=None)
    train, held = declared(make(table), person="WHO").pmx.split(0.5, seed=1)
    assert not {i % 20 for i in train["ID"]} & {i % 20 for i in held["ID"]}


@pytest.mark.parametrize("options", [{"holdout": 0}, {"holdout": 20}, {"by": "AMR"}])
def test_impossible_splits(make, options):
    with pytest.raises(spx.OptionError):
        declared(make(trial())).pmx.split(**options)
