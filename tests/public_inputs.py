"""Public inputs that the simulator's and the private engines' tests share."""

import numpy as np
import polars as pl

import synpmx_frames as spx
from synpmx_frames.table.frames import to_polars

SAMPLING = [0, 0.5, 1, 2, 4, 8, 12, 24]
FOURFOLD = spx.Prior((0.25, 4), source="test")
PK_PRIOR = spx.Priors(pk=FOURFOLD)
CP = {"cp": spx.Endpoint((0.001, 10), source="test")}
COVARIATES = {
    "WT": spx.Covariate((40, 120), source="test"),
    "SEX": spx.Covariate(levels=["F", "M"], source="test"),
}
EXACT = {"iiv": {}, "residual": spx.Residual(cv=0)}
NO_NOISE = {"backend": "public", "public_source": True}


def oral(typical=None, **options):
    values = {"cl": 10, "v": 70, "ka": 1} | (typical or {})
    return spx.StructuralModel("1cmt_oral", values, source="test", **options)


def three_arms(n=60, **options):
    sizes = [(n + 2 - arm) // 3 for arm in range(3)] if n else None
    defaults = {"dose_levels": [10, 30, 100], "cohort_sizes": sizes, "sampling": SAMPLING}
    return spx.TrialDesign(**defaults | options, source="test")


def simulated(model, design, seed=0, **options):
    """A plain Polars table, with no roles or provenance."""
    return to_polars(spx.prior(model, design, seed=seed, library="polars", **options))


def observed(frame, endpoint="cp"):
    return to_polars(frame).filter(pl.col("DVID") == endpoint)


def fold(a, b):
    return np.exp(np.abs(np.log(np.divide(a, b))))
