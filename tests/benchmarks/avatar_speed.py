"""Time `df.pmx.avatar()` beside R synpmx, and alone at scale.

    python tests/benchmarks/avatar_speed.py STUDIES [--rscript Rscript] [--large]

STUDIES holds NAME.csv and NAME.json, whose "roles" go to `with_roles`. Each time is the median of
warm calls, validation included. `--large` runs each size in a process of its own, for its memory.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from timeit import repeat

import polars as pl

import synpmx_frames as spx

sys.path.insert(0, str(Path(__file__).parents[1]))
import shapes

PEER = """
suppressMessages(library(synpmx))
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1], na.strings = "")
roles <- eval(parse(text = arguments[2]))
run <- function() system.time(
  suppressMessages(suppressWarnings(synpmx_avatar(data, roles, seed = 1)))
)[["elapsed"]]
first <- run()
cat(if (first > 5) first else median(replicate(7, run())))
"""
LARGE = [
    *(("sampled_trial", n) for n in (10_000, 100_000)),
    *(("individual", n) for n in (10_000, 100_000)),
    *(("long_courses", n) for n in (10_000, 100_000)),
    *(("long_records", n) for n in (100, 1000)),
]


def sampled_trial(n, n_samples=19):
    """One dose and `n_samples` samples each, in three dose groups."""
    model = spx.StructuralModel(pk="1cmt_oral", typical={"cl": 10, "v": 70, "ka": 1}, source="-")
    times = [0.25 * i * (1 + i / 4) for i in range(1, n_samples + 1)]
    design = spx.TrialDesign(
        dose_levels=[10, 30, 100], cohort_sizes=[1] * 3, sampling=times, source="-"
    )
    weight = {"WT": spx.Covariate(range=(40, 120), source="-")}
    trial = pl.from_pandas(spx.prior(model, design, covariates=weight, n_subjects=n, seed=1))
    return trial.select("ID", "TIME", "NTIME", "DV", "AMT", "EVID", "CMT", "MDV", "WT")


def seconds(frame, runs):
    warnings.simplefilter("ignore", spx.PmxWarning)
    return median(repeat(lambda: frame.pmx.avatar(seed=1), number=1, repeat=runs))


def peer_seconds(rscript, table, roles):
    listed = {role: [value] if isinstance(value, str) else value for role, value in roles.items()}
    call = ", ".join(f"{role} = c({json.dumps(names)[1:-1]})" for role, names in listed.items())
    with tempfile.TemporaryDirectory() as folder:
        script, file = Path(folder, "peer.R"), Path(folder, "data.csv")
        script.write_text(PEER)
        table.write_csv(file)
        return float(subprocess.check_output([rscript, script, file, f"pmx_roles({call})"]))


def beside_the_peer(folder, rscript):
    inputs = {
        name: (
            pl.read_csv(folder / f"{name}.csv", infer_schema_length=None),
            json.loads((folder / f"{name}.json").read_text())["roles"],
        )
        for name in ("theo_md", "mavoglurant", "case1_pkpd")
    }
    roles = {role: role.upper() for role in ("id", "time", "dv", "amt", "evid", "cmt", "mdv")}
    inputs["800 subjects"] = (
        sampled_trial(800, 13),
        roles | {"nominal_time": "NTIME", "covariates": "WT"},
    )
    print(f"{'':<14}{'rows':>8}{'pandas':>9}{'Polars':>9}{'R synpmx':>10}")
    for name, (table, roles) in inputs.items():
        ours = [seconds(frame.pmx.with_roles(**roles), 15) for frame in (table.to_pandas(), table)]
        line = f"{name:<14}{len(table):>8}{ours[0]:9.3f}{ours[1]:9.3f}"
        if rscript:
            peer = peer_seconds(rscript, table, roles)
            line += f"{peer:10.3f}  {peer / ours[0]:.1f}x, {peer / ours[1]:.1f}x"
        print(line, flush=True)


def alone(file):
    spx.example().pmx.avatar()
    table = pl.read_parquet(file).to_pandas()
    return seconds(table, 1), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def written(shape, n, file):
    table = getattr(shapes, shape, sampled_trial)(n)
    table.write_parquet(file)
    return len(table)


def at_scale():
    print(f"{'':<14}{'subjects':>9}{'rows':>9}{'seconds':>9}{'peak GB':>9}")
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        for shape, n in LARGE:
            file = Path(folder, "table.parquet")
            rows = pool.submit(written, shape, n, file).result()
            taken, peak = pool.submit(alone, file).result()
            print(f"{shape:<14}{n:>9}{rows:>9}{taken:9.1f}{peak:9.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path)
    parser.add_argument("--rscript", help="an Rscript whose library has synpmx")
    parser.add_argument("--large", action="store_true")
    arguments = parser.parse_args()
    at_scale() if arguments.large else beside_the_peer(arguments.studies, arguments.rscript)
