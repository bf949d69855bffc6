"""Fit the same nlmixr2 model to four public studies and to synthetic tables of each.

    python tests/benchmarks/population_fits.py STUDIES [--tables 7] [--rscript Rscript]

STUDIES holds NAME.csv and NAME.json, whose "roles" go to `with_roles`. Exits 1 on a miss.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pandas as pd

import synpmx_frames as spx

STUDIES = ["warfarin", "pheno_sd", "acop", "theo_md"]
TOLERANCE = {"cl": 0.1, "v": 0.1, "sd_cl": 0.25, "sd_v": 0.25, "residual": 0.25}


def for_nlmixr(table):
    """The concentrations and doses of the subjects who have a dose."""
    roles = table.pmx.roles
    if roles.dvid:
        table = table[table[roles.dvid[0]] == "cp"]
    columns = {"ID": roles.id, "TIME": roles.time, "AMT": roles.amt, "DV": roles.dv}
    rows = pd.DataFrame({new: table[old] for new, old in columns.items()})
    rows["EVID"] = (rows.AMT > 0).astype(int)
    return rows[rows.groupby("ID").EVID.transform("any")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path)
    parser.add_argument("--only", nargs="*", default=STUDIES)
    parser.add_argument("--tables", type=int, default=7)
    parser.add_argument("--rscript", default="Rscript")
    args = parser.parse_args()
    warnings.simplefilter("ignore", spx.PmxWarning)

    with tempfile.TemporaryDirectory() as folder:
        for name in args.only:
            roles = json.loads((args.studies / f"{name}.json").read_text())["roles"]
            source = pd.read_csv(args.studies / f"{name}.csv").pmx.with_roles(**roles)
            tables = {seed: source.pmx.avatar(seed=seed) for seed in range(1, args.tables + 1)}
            for label, table in {"source": source, **tables}.items():
                for_nlmixr(table).to_csv(Path(folder, f"{name}-{label}.csv"), index=False)
        script = Path(__file__).with_suffix(".R")
        subprocess.run([args.rscript, script, folder], check=True, stdout=subprocess.DEVNULL)
        estimates = pd.read_csv(Path(folder, "estimates.csv")).set_index("study")

    is_source = estimates.pop("table") == "source"
    ratios = estimates[~is_source].groupby("study").median() / estimates[is_source]
    print("Source estimates", estimates[is_source].round(4).to_string(), sep="\n")
    print("\nSynthetic median over source", ratios.round(2).to_string(), sep="\n")
    return int(((ratios - 1).abs() > pd.Series(TOLERANCE)).any(axis=None))


if __name__ == "__main__":
    sys.exit(main())
