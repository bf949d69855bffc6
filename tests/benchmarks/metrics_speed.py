"""Time and memory of our metrics beside prdc, synthyverse and SDMetrics, and alone at scale.

    python tests/benchmarks/metrics_speed.py --peers PYTHON
    python tests/benchmarks/metrics_speed.py --rows 50000

PYTHON is the interpreter of an environment with prdc, synthyverse, sdmetrics and polars. Each
figure comes from a process of its own, after a small warm-up call. Memory is that process's peak.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[2])]
from cohorts import survey

CATEGORIES = [f"C{i}" for i in range(11)]
KEYS, SENSITIVE = CATEGORIES[:4], CATEGORIES[4:5]
PEERS = {"prdc": "prdc", "dcr": "synthyverse", "domias": "synthyverse", "cap": "SDMetrics"}
OTHERS = ["dcr_ratio", "near_copies", "hamming", "adversarial_accuracy", "local_cloaking"]
OTHERS += ["pmse", "discriminator_auc", "marginal", "regression"]


def ours(name, real, syn, holdout):
    from synpmx_frames import metrics

    options = {
        "cap": {"keys": KEYS, "sensitive": SENSITIVE},
        "local_cloaking": {"anchors": np.arange(len(syn))},
        "regression": {"outcome": "C0", "predictors": ["X0", "X1", "X2", "C1", "C2"]},
    }.get(name, {})
    if name in ("dcr", "domias"):
        options["holdout"] = holdout
    return getattr(metrics, name)(real, syn, **options).value


def peer(name, real, syn, holdout):
    if name == "prdc":
        from prdc import compute_prdc

        both = pd.get_dummies(pd.concat([real, syn]), dtype=float)
        numeric = real.columns.difference(CATEGORIES)
        both[numeric] = (both[numeric] - real[numeric].mean()) / real[numeric].std()
        return compute_prdc(*np.split(both.to_numpy(), [len(real)]), nearest_k=5)["coverage"]
    if name == "cap":
        from sdmetrics.single_table import CategoricalCAP

        return 1 - CategoricalCAP.compute(real, syn, key_fields=KEYS, sensitive_fields=SENSITIVE)
    from synthyverse.evaluation import DCR, DOMIAS

    metric, key = (DCR(), "dcr.train") if name == "dcr" else (DOMIAS(), "mia.domias.auc")
    return metric.evaluate(real, syn, X_test=holdout, discrete_features=CATEGORIES)[key]


def measure(who, name, rows):
    warnings.simplefilter("ignore")
    run = peer if who == "peer" else ours
    tables = [survey(rows, seed) for seed in range(3)]
    tables = tables if who == "polars" else [table.to_pandas() for table in tables]
    run(name, *(table.head(300) for table in tables))
    start = time.perf_counter()
    value = run(name, *tables)
    seconds = time.perf_counter() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps([float(value), seconds, megabytes]))


def in_own_process(python, who, name, rows):
    command = [python, __file__, "--rows", str(rows), "--measure", who, name]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    value, seconds, megabytes = json.loads(output.splitlines()[-1])
    label = PEERS[name] if who == "peer" else f"ours, {who}"
    print(f"{name:22}{label:14}{seconds:8.3f} s{megabytes:7.0f} MB   value {value:.4f}", flush=True)
    return seconds, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers")
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return measure(*args.measure, args.rows)
    for name in PEERS if args.peers else [*PEERS, *OTHERS]:
        seconds, megabytes = in_own_process(sys.executable, "pandas", name, args.rows)
        if args.peers:
            in_own_process(sys.executable, "polars", name, args.rows)
            theirs = in_own_process(args.peers, "peer", name, args.rows)
            print(
                f"  {theirs[0] / seconds:.1f}x as fast, {megabytes / theirs[1]:.0%} of the memory"
            )


if __name__ == "__main__":
    main()
