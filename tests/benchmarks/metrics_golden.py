"""Compare our metrics with values that peer packages gave on the same tables.

    python tests/benchmarks/metrics_golden.py FOLDER

FOLDER holds golden.json, train.csv, holdout.csv, synthetic_honest.csv and synthetic_leaky.csv.
Exits with 1 if any value is out of tolerance.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl

from synpmx_frames import PmxWarning, metrics


def with_reference_rows(holdout, rows):
    """The holdout, ordered so that our shuffle takes the peer's rows for the reference."""
    order = np.empty(len(holdout), int)
    rest = np.setdiff1d(np.arange(len(holdout)), rows)
    order[np.random.default_rng(0).permutation(len(holdout))] = np.append(rows, rest)
    return holdout[order]


def ours(train, syn, holdout, golden):
    """Our values, under the names that golden.json uses."""
    categories = golden["categorical"]
    dcr = metrics.dcr(train, syn, holdout)
    rows = golden["metrics"]["domias_synthyverse_0_2_7"]["reference_holdout_rows_zero_based"]
    domias = metrics.domias(train, syn, with_reference_rows(holdout, rows))
    columns = dict(metrics.marginal(train, syn).table["column", "distance"].iter_rows())
    complements = {name: 1 - distance for name, distance in columns.items()}
    ratio = metrics.dcr_ratio(train, syn)
    hamming = metrics.hamming(train, syn, columns=[*categories, "AGE"], categorical="AGE")
    attack = {"keys": ["AGEBAND", "SEX", "RACE", "ARM"], "sensitive": "RESP"}
    caps = {
        rule: metrics.cap(train, syn, holdout, unmatched=rule, **attack)
        for rule in ("skip", "zero", "nearest")
    }
    model = {"outcome": "RESP", "predictors": ["AUC", "AGE", "SEX"]}
    fit, scored = (metrics.regression(train, syn, h, **model) for h in (None, holdout))
    pmse = {name: metrics.pmse(train, syn, model=name) for name in ("linear", "quadratic")}
    return {
        "prdc": metrics.prdc(train, syn, ties="strict").to_dict(),
        "dcr_synthyverse_0_1_6": {f"dcr.{name}": value for name, value in dcr.to_dict().items()},
        "dcr_synthyverse_0_2_7": {"dcr.score": dcr.score, "dcr.train": dcr.value},
        "domias_synthyverse_0_2_7": {"auc": domias.value},
        "nearest_neighbour_membership_auc": domias.nearest_auc,
        "cap_protection": {
            rule: {"train": r.protection, "holdout": 1 - r.holdout} for rule, r in caps.items()
        },
        "ks_complement": complements,
        "tv_complement": complements,
        **{f"pmse_{name}": r.to_dict() | {"ratio": r.value} for name, r in pmse.items()},
        "dcr_ratio": ratio.to_dict() | {"ratio": ratio.value},
        "hamming": {
            "min_columns": hamming.minimum,
            "mean_nearest_columns": hamming.value,
            "zero_pairs": hamming.exact_pairs,
            "synthetic_rows_at_zero": hamming.exact_matches,
        },
        "adversarial_accuracy": metrics.adversarial_accuracy(
            train, syn, variance=1, size=len(train)
        ).value,
        "logistic_replication": {
            "terms": {
                row["term"]: {
                    "or_train": row["real_odds_ratio"],
                    "or_synthetic": row["synthetic_odds_ratio"],
                    "se_train": row["real_se"],
                    "se_synthetic": row["synthetic_se"],
                    "std_diff": row["std_diff"],
                    "ci_overlap": row["overlap"],
                }
                for row in fit.table.filter(model="adjusted").to_dicts()
            },
            "auc_synthetic_model_on_train": fit.synthetic_model_auc,
            "auc_synthetic_model_on_holdout": scored.synthetic_model_auc,
            "auc_train_model_on_holdout": scored.real_model_auc,
        },
    }


def gaps(found, wanted, name=""):
    """The name and absolute error of each value that both sides have."""
    if not isinstance(wanted, dict):
        return [(name, abs(found - wanted))]
    return [gap for key in wanted if key in found for gap in gaps(found[key], wanted[key], key)]


def main(folder):
    warnings.simplefilter("ignore", PmxWarning)
    golden = json.loads((folder / "golden.json").read_text())
    train, holdout = (pl.read_csv(folder / f"{name}.csv") for name in ("train", "holdout"))
    passed = True
    for kind in ("honest", "leaky"):
        synthetic = pl.read_csv(folder / f"synthetic_{kind}.csv")
        for metric, found in ours(train, synthetic, holdout, golden).items():
            entry = golden["metrics"][metric]
            allowed = entry["abs_tolerance"]
            errors = gaps(found, entry[kind])
            agrees = all(
                error <= (allowed.get(name, 0) if isinstance(allowed, dict) else allowed)
                for name, error in errors
            )
            passed &= agrees
            worst = max(error for _, error in errors)
            verdict = "ok" if agrees else "DIFFERS"
            print(f"{kind:7}{metric:34}{len(errors):3} values, worst gap {worst:.1e}  {verdict}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
