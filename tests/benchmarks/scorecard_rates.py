"""How often the scorecard objects to honest data, and how often it finds planted copies.

python tests/benchmarks/scorecard_rates.py [--runs 100] [--studies FOLDER]

Honest data is a second, independent sample of a simulated study. With --studies, a folder of
NAME.csv and NAME.json (holding "roles"), default AVATAR output is scored on each instead.
"""

import argparse
import json
import sys
import warnings
from collections import Counter
from pathlib import Path

import polars as pl
from tqdm import tqdm

import synpmx_frames as spx

sys.path.insert(0, str(Path(__file__).parents[1]))
import shapes
import trials

sample = shapes.protocol
STUDIES = [shapes.protocol, shapes.individual, shapes.five_endpoints, trials.deaths, trials.visits]


def objections(card):
    return card.filter(pl.col("verdict").is_in(["review", "FAIL"]))


def false_alarms(study, n, runs):
    cards = [
        objections(study(n, 2 * run).pmx.scorecard(study(n, 2 * run + 1)))
        for run in tqdm(range(runs), f"{n} subjects")
    ]
    shares = {v: sum(v in card["verdict"] for card in cards) / runs for v in ("FAIL", "review")}
    rows = Counter(pl.concat(cards)["check"]).most_common()
    print(f"{study.__name__}, {n} subjects:", *(f"{v} {s:.0%};" for v, s in shares.items()), rows)


def detection(noise, runs):
    """Five of 40 subjects are patients, with every value multiplied by 1 plus or minus `noise`."""
    found = 0
    for run in tqdm(range(runs), "near-copies"):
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
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--studies")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", spx.PmxWarning)
    if arguments.studies:
        avatar_cards(arguments.studies, arguments.runs)
    else:
        for study in STUDIES:
            for n in (12, 60, 300):
                false_alarms(study, n, arguments.runs)
        for noise in (1e-9, 0.01, 0.05):
            detection(noise, arguments.runs)
