"""Covariates keep their spread in each arm, and go on setting the doses as they change."""

import numpy as np
import polars as pl
import pytest

from synpmx_frames.table.frames import to_polars

col = pl.col


def cycles(n, rng):
    """Four weekly doses, each followed by a sample."""
    table = pl.DataFrame({"ID": np.arange(n).repeat(8) + 1, "EVID": np.tile([1, 0], 4 * n)})
    return table.with_columns(
        TIME=pl.Series(np.tile([0.0, 2, 168, 170, 336, 338, 504, 506], n)),
        DV=pl.when(EVID=0).then(pl.Series(rng.lognormal(2, 0.3, 8 * n).round(2))),
        AMT=100.0 * col("EVID"),
    )


def test_a_renal_study_keeps_its_wider_creatinine(make):
    rng, study = np.random.default_rng(1), np.arange(200) % 4
    creatinine = rng.lognormal(0, np.where(study == 3, 0.6, 0.15)).round(3)
    source = cycles(200, rng).with_columns(STUDY=study.repeat(8), SCR=creatinine.repeat(8))
    made = to_polars(make(source).pmx.with_roles(strata="STUDY").pmx.avatar(2000, seed=1))
    spreads = made.group_by(col("STUDY") == 3).agg(col("SCR").log().std()).sort("STUDY")["SCR"]
    assert spreads.to_list() == pytest.approx([0.15, 0.6], rel=0.3)


@pytest.mark.parametrize(("basis", "unit"), [("WT", 3), ("BSA", 175)])
def test_doses_follow_a_size_that_is_measured_at_every_visit(make, basis, unit):
    rng, n = np.random.default_rng(2), 60
    height = rng.normal(170, 9, n).round()
    weight = (25e-4 * height**2 * rng.lognormal(0, 0.15, n))[:, None] + rng.normal(0, 2, (n, 8))
    source = cycles(n, rng).with_columns(WT=weight.round(1).ravel(), HT=height.repeat(8))
    source = source.with_columns(BSA=(col("WT") * col("HT") / 3600).sqrt().round(4))
    source = source.with_columns(AMT=(unit * col(basis) * col("EVID")).round())
    made = to_polars(make(source).pmx.avatar(seed=1))
    doses = made.filter(EVID=1)
    assert doses["AMT"].to_numpy() == pytest.approx(unit * doses[basis].to_numpy(), rel=0.01)
    assert doses.group_by("ID").agg(col("WT").n_unique())["WT"].median() == 4
    assert (3600 * made["BSA"] ** 2 / made["HT"]).to_numpy() == pytest.approx(made["WT"], abs=0.1)
