"""The empirical engine's error, with OpenDP's noise and a new cohort per trial.

python tests/benchmarks/private_empirical.py [--trials 300]
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl

sys.path.insert(0, str(Path(__file__).parents[1]))

from public_inputs import COVARIATES, CP, fold, observed, oral, simulated, three_arms

import synpmx_frames as spx

TARGETS = {(60, 1): None, (100, 1): 1.35, (300, 1): 1.10, (1000, 1): None, (100, 4): None}
WITH_PD = oral(
    {"baseline": 100, "emax": -50, "ec50": 0.3},
    pd="emax",
    iiv={"cl": 0.3, "v": 0.2, "baseline": 0.1},
    residual={"pd": spx.Residual("additive", sd=5)},
)
TRUE_COVARIATES = {
    "WT": spx.Covariate((40, 120), centre=68, sd=12, source="test"),
    "SEX": spx.Covariate(levels=["F", "M"], probabilities=[0.3, 0.7], source="test"),
}


def true_curves(model, endpoints):
    """Per endpoint, the population's median at each visit: by arm, or at the mean dose."""
    table, curves = simulated(model, three_arms(60_000)), {}
    for name, endpoint in endpoints.items():
        dv = pl.col("DV") * (30_000 ** (1 / 3) / pl.col("DOSE") if endpoint.by_dose else 1)
        arm = pl.col("DOSE") * endpoint.by_arm
        medians = observed(table, name).group_by("NTIME", arm).agg(dv.median()).sort("DOSE")
        curves[name] = dict(medians.group_by("NTIME").agg("DV").rows())
    return curves


def releases(model, endpoints, n, epsilon, trials, covariates=None):
    design = three_arms(n)
    for _ in range(trials):
        source = simulated(model, design, seed=None, covariates=TRUE_COVARIATES)
        result = source.pmx.empirical(
            design, endpoints, epsilon, covariates=covariates, n_subjects=1
        )
        yield result.pmx.release().values


def curve_error(values, truth, name):
    """The median over trials of the geometric mean, over knots, of the fold error."""
    curves = [each["curves"][name] for each in values]
    folds = (
        fold(np.transpose(c["typical"]).clip(1e-9), [truth[name][t] for t in c["knots"]])
        for c in curves
    )
    return np.median([np.exp(np.log(each).mean()) for each in folds])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    trials, misses = parser.parse_args().trials, 0
    warnings.simplefilter("ignore", spx.PmxWarning)
    spx.enable_dp_engines()

    truth = true_curves(oral(), CP)
    for (n, epsilon), target in TARGETS.items():
        error = curve_error(list(releases(oral(), CP, n, epsilon, trials)), truth, "cp")
        misses += bool(target and error > target)
        print(f"cp alone, N {n}, epsilon {epsilon}: {error:.3f} (target {target})")

    endpoints = CP | {"pd": spx.Endpoint((0, 200), log=False, by_arm=True)}
    truth = true_curves(WITH_PD, endpoints)
    for n in (300, 1000):
        values = list(releases(WITH_PD, endpoints, n, 1, trials, COVARIATES))
        cp, pd = (curve_error(values, truth, name) for name in endpoints)
        weight = np.median([abs(v["covariates"]["WT"]["centre"] - 68) for v in values])
        sex = np.median([abs(v["covariates"]["SEX"]["probabilities"][0] - 0.3) for v in values])
        print(
            f"cp, pd by arm and two covariates, N {n}, epsilon 1: cp {cp:.3f}, pd {pd:.3f}, "
            f"median weight off by {weight:.1f} kg, share of women by {sex:.3f}"
        )
    sys.exit(f"{misses} targets missed" if misses else 0)


if __name__ == "__main__":
    main()
