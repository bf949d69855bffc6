"""How often each metric flags an honest sample, and how often it catches a leak.

    python tests/benchmarks/metrics_alarms.py [RUNS]

The honest table is a fresh sample of the real population. In the leaky one, an eighth of the
subjects (for near_copies) or all of them (for the rest) are real subjects with 0.1% noise.
"""

import sys
import warnings
from pathlib import Path

import polars as pl
from joblib import Parallel, delayed

import synpmx_frames as spx
from synpmx_frames.evaluate.features import subject_tables
from synpmx_frames.table.study import open_study

sys.path.append(str(Path(__file__).parents[1]))
from cohorts import cohort, jittered
from trials import declared, trial

SIZES = (12, 60, 300)
RUNS_WITH_LEAK = 20


def flat_tables(n, seed):
    real, honest, holdout = (cohort(n, 3 * seed + side) for side in range(3))
    return (real, honest, holdout, jittered(real)), {}, ("AGE", "SEX", "WT"), "RESP"


def event_tables(n, seed):
    trials = [trial(n, 3 * seed + side, scatter=0.1) for side in range(3)]
    trials.append(trials[0].with_columns(jittered(trials[0].select("DV", "WT"))))
    features = subject_tables(*(open_study(declared(table)) for table in trials))
    return features.tables, {"weights": features.weights}, ("SEX", "ARM", "WT"), "conc_cmax"


def flags(build, n, seed, leak):
    warnings.simplefilter("ignore", spx.PmxWarning)
    (real, honest, holdout, copied), gower, keys, sensitive = build(n, seed)
    syn = copied if leak else honest
    planted = pl.concat([syn[: n // 8], honest[n // 8 :]])
    m = spx.metrics
    results = {
        "near_copies": m.near_copies(real, planted, **gower),
        "dcr": m.dcr(real, syn, holdout, seed=seed, **gower),
        "dcr, 80/20": m.dcr(real, syn, holdout[: n // 4], seed=seed, **gower),
        "dcr_ratio": m.dcr_ratio(real, syn, **gower),
        "domias": m.domias(real, syn, holdout, seed=seed, **gower),
        "adversarial_accuracy": m.adversarial_accuracy(real, syn, seed=seed),
        "hamming": m.hamming(real, syn, holdout, seed=seed),
        "cap": m.cap(real, syn, holdout, keys=keys, sensitive=sensitive, seed=seed),
    }
    if not leak:
        results["pmse"] = m.pmse(real, syn, seed=seed)
        results["discriminator_auc"] = m.discriminator_auc(real, syn, seed=seed)
    return {name: bool(result.flagged) for name, result in results.items()}


def main(runs):
    for leak, n_runs in ((False, runs), (True, RUNS_WITH_LEAK)):
        rates = {}
        for build in (flat_tables, event_tables):
            for n in SIZES:
                jobs = (delayed(flags)(build, n, seed, leak) for seed in range(n_runs))
                rate = pl.DataFrame(Parallel(-1)(jobs)).mean()
                rates[f"{build.__name__.split('_')[0]} {n}"] = rate.row(0)
        print(f"\n{'Leaks caught' if leak else 'False alarms'}, of {n_runs} runs")
        print(" " * 22 + "".join(f"{name:>11}" for name in rates))
        for row, name in enumerate(rate.columns):
            print(f"{name:22}" + "".join(f"{column[row]:11.1%}" for column in rates.values()))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
