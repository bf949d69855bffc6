"""Processor time of the scorecard beside R synpmx's, and of the other evidence alone.

python tests/benchmarks/scorecard_speed.py --rscript /path/to/Rscript
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from time import process_time
from timeit import repeat

import synpmx_frames as spx

PEER = """
suppressMessages(library(synpmx))
tables <- lapply(commandArgs(TRUE), read.csv, na.strings = "")
roles <- pmx_roles(
  id = "ID", time = "TIME", dv = "DV", amt = "AMT", evid = "EVID", cmt = "CMT", dvid = "DVID",
  mdv = "MDV", cens = "CENS", nominal_time = "NTIME", tad = "TAD",
  covariates = c("WT", "AGE", "SEX"), strata = "ARM"
)
run <- function() system.time(synpmx_scorecard(tables[[1]], tables[[2]], roles))[["user.self"]]
cat(min(run(), run()))
"""
CALLS = {
    "features": lambda source, syn: source.pmx.features(),
    "rare_levels, triples": lambda source, syn: source.pmx.rare_levels(syn, max_order=3, bins=4),
    "distributions": lambda source, syn: source.pmx.distributions(syn, by="ARM"),
    "skeleton_uniqueness": lambda source, syn: source.pmx.skeleton_uniqueness(),
    "flag_identifiable": lambda source, syn: syn.pmx.flag_identifiable(),
    "scorecard": lambda source, syn: source.pmx.scorecard(syn),
    "plot": lambda source, syn: source.pmx.plot(syn)._repr_png_(),
    "report, as HTML": lambda source, syn: source.pmx.report(syn).to_html(),
    "audit": lambda source, syn: source.pmx.audit(seed=1),
}


def pair(n, library):
    return [spx.example(n, seed=seed, library=library) for seed in (1, 2)]


def seconds(call, tables):
    return min(repeat(lambda: call(*tables), timer=process_time, number=1, repeat=3))


def peer_seconds(rscript, n):
    with tempfile.TemporaryDirectory() as folder:
        script, *files = (Path(folder, name) for name in ("peer.R", "source.csv", "syn.csv"))
        script.write_text(PEER)
        for table, file in zip(pair(n, "polars"), files, strict=True):
            table.write_csv(file)
        return float(subprocess.check_output([rscript, script, *files], text=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", help="an Rscript whose library has synpmx")
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 800, 5000])
    arguments = parser.parse_args()
    for n in arguments.sizes:
        print(f"{n} subjects: seconds in pandas and in Polars")
        tables = [pair(n, library) for library in ("pandas", "polars")]
        for name, call in CALLS.items():
            times = [seconds(call, each) for each in tables]
            print(f"  {name:<22}{times[0]:7.3f}{times[1]:7.3f}")
            if name == "scorecard" and arguments.rscript and n <= 800:
                peer = peer_seconds(arguments.rscript, n)
                print(f"  {'scorecard, R synpmx':<22}{peer:7.3f}  {peer / max(times):.0f}x")
