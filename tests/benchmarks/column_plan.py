"""How often chance makes a relation, and how long whole tables take.

python tests/benchmarks/column_plan.py [TABLES]
"""

import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

sys.path.insert(0, str(Path(__file__).parents[1]))
from whole_tables import by_subject, false_discoveries, unrelated

import synpmx_frames as spx
from synpmx_frames.table.frames import to_polars


def widened(n_columns):
    """The full example with 200 subjects, and covariates, codes, their labels and logs added."""
    table, rng = to_polars(spx.example(200, full=True)), np.random.default_rng(0)
    for k in range(n_columns):
        last = pl.col(table.columns[-1])
        added = [
            by_subject(table, rng.lognormal(3, 0.3, 200).round(1)),
            last.log().round(3),
            by_subject(table, rng.integers(0, 3, 200)),
            pl.format("level {}", last),
        ]
        table = table.with_columns(added[k % 4].alias(f"X{k}"))
    return table[:, :n_columns]


def seconds(call):
    times = []
    for _ in range(3):
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return min(times)


if __name__ == "__main__":
    warnings.simplefilter("ignore", spx.PmxWarning)
    n_tables = int(sys.argv[1]) if sys.argv[1:] else 50
    for n in (12, 30, 200):
        found = [row for seed in range(n_tables) for row in false_discoveries(unrelated(n, seed))]
        kinds = dict(Counter(row["kind"] for row in found))
        print(f"{n} subjects: {len(found)} of {24 * n_tables} columns given a rule {kinds}")
    for n_columns in (60, 128, 512):
        table = widened(n_columns)
        plan, whole = seconds(table.pmx.column_plan), seconds(table.pmx.avatar)
        print(f"{len(table):,} rows, {n_columns} columns: plan {plan:.2f} s, avatar {whole:.2f} s")
