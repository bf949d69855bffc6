"""How near the target a calibrated closeness scores on seeds that the search never used.

    python tests/benchmarks/calibration_accuracy.py

The targets lie a third and two thirds of the way through each case's attainable range of AUC.
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import synpmx_frames as spx

sys.path.append(str(Path(__file__).parents[1]))
from cohorts import cohort, survey

FRESH_SEEDS = range(1000, 1020)


def flat(table, method):
    def score(**options):
        synthetic = spx.synthesize_table(table, method=method, keep=table.columns, **options)
        return spx.metrics.discriminator_auc(table, synthetic).value

    return partial(spx.calibrate_closeness, table, method=method), score


def events(study, method):
    def score(**options):
        return study.pmx.discriminator_auc(getattr(study.pmx, method)(**options)).value

    return partial(study.pmx.calibrate_closeness, method=method), score


def main():
    warnings.simplefilter("ignore", spx.PmxWarning)
    cases = {
        "200 rows, avatar": flat(cohort(200), "avatar"),
        "200 rows, copula": flat(cohort(200), "copula"),
        "2,000 rows, avatar": flat(survey(2000), "avatar"),
        "example study, avatar": events(spx.example(), "avatar"),
        "example study, pca": events(spx.example(), "pca"),
    }
    print("| Case | Target | Closeness | Fresh mean | Fresh SD | Seconds |\n" + "|---" * 6 + "|")
    for name, (calibrate, score) in cases.items():
        low, high = calibrate(0.5, grid=[0, 1], refine=0).attainable
        for target in np.linspace(low, high, 4)[1:3].round(2):
            start = time.perf_counter()
            closeness = calibrate(target).closeness
            seconds = time.perf_counter() - start
            fresh = [score(seed=seed, closeness=closeness) for seed in FRESH_SEEDS]
            figures = f"{closeness:.2f} | {np.mean(fresh):.3f} | {np.std(fresh, ddof=1):.3f}"
            print(f"| {name} | {target:.2f} | {figures} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
