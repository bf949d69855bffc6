"""How often the scorecard objects to honest data, and how often it finds planted copies.

python tests/benchmarks/scorecard_rates.py [--runs 200] [--studies FOLDER]

Honest data is a second, independent sample of the example study. With --studies, a folder of
NAME.csv and NAME.json (holding "roles"), default AVATAR output is scored on each instead.
"""

import argparse
import json
import warnings
from collections import Counter
from pathlib import Path

import polars as pl

import synpmx_frames as spx
from synpmx_frames.progress import progress


def sample(n, seed):
    return spx.example(n, seed=seed, library="polars")


def objections(card):
    return card.filter(pl.col("verdict").is_in(["review", "FAIL"]))


def false_alarms(n, runs):
    counts = Counter()
    for run in progress(range(runs), f"{n} subjects"):
        source, honest, holdout = (sample(n, 3 * run + part) for part in range(3))
        counts.update(objections(source.pmx.scorecard(honest, holdout))["check"])
    print(f"honest, {n} subjects:", *(f"{c} {k / runs:.1%};" for c, k in sorted(counts.items())))


def detection(noise, runs):
    """Five of 40 subjects are patients, with every value multiplied by 1 plus or minus `noise`."""
    found = 0
    for run in progress(range(runs), "near-copies"):
        source, honest = sample(40, 2 * run), sample(40, 2 * run + 1)
        sign = pl.int_range(pl.len()).shuffle(run) % 2 * 2 - 1
        copies = source.filter(pl.col("ID") <= 5).with_columns(pl.col("DV") * (1 + noise * sign))
        card = source.pmx.scorecard(pl.concat([copies, honest.filter(pl.col("ID") > 5)]))
        found += "B4c" in objections(card)["check"]
    print(f"five near-copies in 40, noise {noise:g}: B4c finds them in {found / runs:.0%} of runs")


def avatar_cards(folder, runs):
    for path in sorted(Path(folder).glob("*.json")):
        table = pl.read_csv(path.with_suffix(".csv"), infer_schema_length=None)
        source = table.pmx.with_roles(**json.loads(path.read_text())["roles"])
        cards = [source.pmx.scorecard(source.pmx.avatar(seed=seed)) for seed in range(runs)]
        counts = objections(pl.concat(cards)).group_by("verdict", "check").len()
        print(f"{path.stem}:", *(f"{c} {v} {k}/{runs};" for v, c, k in sorted(counts.rows())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--studies")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", spx.PmxWarning)
    if arguments.studies:
        avatar_cards(arguments.studies, arguments.runs)
    else:
        for n in (12, 60, 300):
            false_alarms(n, arguments.runs)
        for noise in (1e-9, 0.01, 0.05):
            detection(noise, arguments.runs)
