"""Time every public call through pandas, Polars and the command line, with its peak memory.

    python tests/benchmarks/every_call.py [--sizes 12 200 2000 20000] [--shapes ...] [--csv OUT]

Each size and shape runs in a process of its own. The summary gives each call's slowest case per
size, and its worst growth from one size to the next, where 1 is in step with the data. Last come
the cost of importing, and how soon input past each limit is refused. Python must be able to keep
its bytecode, or the commands spend most of their time compiling the libraries.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil

import synpmx_frames as spx

sys.path.insert(0, str(Path(__file__).parents[1]))
import known_studies
import oversized
import shapes
from sdtm_study import sdtm_study

# Each shape's maker, and the endpoint that the private engines are given.
SHAPES = {
    "protocol": (shapes.protocol, "cp"),
    "individual": (shapes.individual, None),
    "long_courses": (shapes.long_courses, None),
    "five_endpoints": (shapes.five_endpoints, 1),
    "many_covariates": (shapes.many_covariates, "cp"),
    "events": (known_studies.events, "marker"),
    "reactions": (known_studies.neutrophils, None),
    "whole_table": (lambda n, seed: spx.example(n, seed=seed, library="polars", full=True), "cp"),
}
MODEL = spx.StructuralModel(pk="1cmt_oral", typical={"cl": 5, "v": 70, "ka": 1}, source="-")
DESIGN = spx.TrialDesign(dose_levels=[50, 100], sampling=[0, 1, 2, 4, 8, 24], source="-")
PRIORS = spx.Priors(pk=spx.Prior((0.25, 4), source="-"))
PLAIN = """check validate schema doses observations subjects with_tad sort_events expand_doses
compress_doses summary features split endpoint_types flag_identifiable skeleton_uniqueness
unmaskable_strata avatar trial_summary pca column_plan fit_pk"""
PAIRED = """rare_levels distributions strata_sizes strata_endpoints compare_structure scorecard
marginal prdc pmse discriminator_auc adversarial_accuracy dcr_ratio near_copies local_cloaking"""
RELEASED = "regenerate privacy_report sampling_summary strata_summary"
CALLS = {
    **{name: lambda c, name=name: getattr(c.study.pmx, name)() for name in PLAIN.split()},
    **{name: lambda c, name=name: getattr(c.study.pmx, name)(c.syn) for name in PAIRED.split()},
    **{
        name: lambda c, name=name: getattr(c.study.pmx, name)(c.syn, c.holdout)
        for name in ("dcr", "domias", "hamming")
    },
    "with_roles": lambda c: c.study.pmx.with_roles(id="ID"),
    "resolve_ids": lambda c: c.study.pmx.resolve_ids("merge"),
    "roles": lambda c: c.study.pmx.roles,
    "provenance": lambda c: c.syn.pmx.provenance,
    "concat": lambda c: spx.concat([c.syn, c.syn]),
    "masking_report": lambda c: c.syn.pmx.masking_report(),
    "remediate": lambda c: c.syn.pmx.remediate(c.study, seed=1),
    "cap": lambda c: c.study.pmx.cap(c.syn, keys=c.names[:2], sensitive=c.names[-1]),
    "regression": lambda c: c.study.pmx.regression(
        c.syn, outcome=c.names[-1], predictors=c.names[:2]
    ),
    "plot": lambda c: c.study.pmx.plot(c.syn).savefig(c.folder / "plot.png"),
    "audit": lambda c: c.study.pmx.audit(runs=8, seed=1),
    "report": lambda c: c.study.pmx.report(c.syn).save(c.folder / "report.html"),
    "plot, schedule": lambda c: c.study.pmx.plot(kind="schedule").savefig(c.folder / "plot.png"),
    # A search costs as many evaluations as it is asked for, so these two ask for few.
    "calibrate_closeness, 5 draws": lambda c: c.study.pmx.calibrate_closeness(
        0.6, grid=[0, 1], refine=0, repeats=1
    ),
    "sweep, 1 fit": lambda c: spx.sweep(c.flat, "avatar", train_sizes=c.n, output_sizes=c.n),
    "write csv": lambda c: c.study.pmx.write(c.folder / "study.csv"),
    "write parquet": lambda c: c.study.pmx.write(c.folder / "study.parquet"),
    "read csv": lambda c: spx.read(c.folder / "study.csv", c.library),
    "read parquet": lambda c: spx.read(c.folder / "study.parquet", c.library),
    "synthesize_table": lambda c: spx.synthesize_table(c.flat),
    "TrialSummary.save": lambda c: c.summary.save(c.folder / "summary.json"),
    "TrialSummary.load": lambda c: spx.TrialSummary.load(c.folder / "summary.json").generate(),
    "TrialSummary.inventory": lambda c: c.summary.inventory(),
    "synthesize_study": lambda c: spx.synthesize_study(c.tables),
    "example": lambda c: spx.example(c.n, library=c.library),
    "prior": lambda c: spx.prior(MODEL, DESIGN, n_subjects=c.n, library=c.library),
    "preflight": lambda c: c.study.pmx.preflight(1),
    "calibrated": lambda c: vars(c).update(
        private=c.study.pmx.calibrated(
            MODEL, DESIGN, PRIORS, 1, endpoints={c.endpoint: "cp"} if c.endpoint else None
        )
    ),
    "empirical": lambda c: c.study.pmx.empirical(
        DESIGN, {"cp": spx.Endpoint((0.01, 100), c.endpoint)}, 1
    ),
    **{name: lambda c, name=name: getattr(c.private.pmx, name)() for name in RELEASED.split()},
    "release": lambda c: c.private.pmx.release().save(c.folder / "release.json"),
    "Release.load": lambda c: spx.Release.load(c.folder / "release.json").generate(),
    "ledger": lambda c: spx.ledger(),
}
COMMANDS = {
    "synpmx check": ["check", "study.parquet"],
    "synpmx generate": ["generate", "study.parquet", "made.csv"],
    "synpmx report": ["report", "study.parquet", "made.csv"],
    "synpmx generate, folder": ["generate", "sdtm", "made"],
}


def measured(call, process):
    """Seconds, and the most memory in GB that the process held meanwhile."""
    peak, done = [0], threading.Event()

    def watch():
        while True:
            with suppress(psutil.Error):
                peak.append(process().memory_info().rss)
            if done.wait(0.02):
                return

    watcher, start = threading.Thread(target=watch), time.perf_counter()
    watcher.start()
    try:
        call()
        seconds = time.perf_counter() - start
    except spx.PmxError:  # a call that this shape is not for, such as fit_pk() with no drug
        seconds = float("nan")
    finally:
        done.set()
        watcher.join()
    return seconds, max(peak) / 2**30


def case(shape, n, library, folder):
    make, endpoint = SHAPES[shape]
    study, holdout, tables = make(n, 11), make(n // 2, 12), sdtm_study(n)
    if library == "pandas":
        study, holdout = study.to_pandas(), holdout.to_pandas()
        tables = {name: table.to_pandas() for name, table in tables.items()}
    flat = study.pmx.features(blocks=["covariates", "exposure"])
    names = [name for name in list(flat.columns)[1:] if str(flat[name].dtype).lower() == "float64"]
    syn, summary = study.pmx.avatar(seed=1), study.pmx.trial_summary()
    names = [name for name in names if len(set(flat[name])) > 2]
    return SimpleNamespace(**locals())


def time_case(shape, n, names):
    warnings.simplefilter("ignore")
    spx.enable_dp_engines()
    lines = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The first pass, on a small study, pays for the imports.
        for size, library in ((12, "pandas"), (n, "pandas"), (n, "polars")):
            inputs = case(shape, size, library, folder)
            for call in names:
                figures = (float("nan"), 0.0)  # a study without doses has no private release
                if call not in (*RELEASED.split(), "release") or hasattr(inputs, "private"):
                    figures = measured(lambda c=inputs, f=CALLS[call]: f(c), psutil.Process)
                lines.append((call, shape, size, library, *figures))
        inputs.study.pmx.write(folder / "study.parquet")
        (folder / "sdtm").mkdir()
        for domain, table in inputs.tables.items():
            table.write_parquet(folder / "sdtm" / f"{domain}.parquet")
        for call, words in COMMANDS.items():
            child = psutil.Popen(
                [sys.executable, "-m", "synpmx_frames", *words],
                cwd=folder,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            lines.append((call, shape, n, "command", *measured(child.wait, lambda c=child: c)))
            if child.returncode not in (0, 1):
                raise RuntimeError(f"{call} ended with {child.returncode}")
    return lines[len(names) :]


def import_ratio():
    def seconds(modules):
        code = f"from time import time; start = time(); import {modules}; print(time() - start)"
        return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))

    return seconds("synpmx_frames") / seconds("pandas, polars")


def refusal_seconds(case):
    with tempfile.TemporaryDirectory() as folder:
        call, start = case(Path(folder)), time.perf_counter()
        try:
            call()
        except spx.LimitError:
            return time.perf_counter() - start
    raise RuntimeError(f"{case.__name__} was not refused")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[12, 200, 2000, 20_000])
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=list(SHAPES))
    parser.add_argument("--calls", nargs="+", default=list(CALLS), choices=list(CALLS))
    parser.add_argument("--csv", type=Path, help="keep every figure")
    arguments = parser.parse_args()

    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        cases = [(shape, n) for n in arguments.sizes for shape in arguments.shapes]
        runs = [pool.submit(time_case, *each, arguments.calls) for each in cases]
        lines = [line for run in runs for line in run.result()]
    table = pd.DataFrame(lines, columns=["call", "shape", "subjects", "interface", "seconds", "gb"])
    if arguments.csv:
        table.to_csv(arguments.csv, index=False)
    summary = table.pivot_table("seconds", "call", "subjects", "max")
    summary["growth"] = (
        summary
        / summary.shift(axis=1)
        / (summary.columns.to_series() / summary.columns.to_series().shift())
    ).max(axis=1)
    summary["peak GB"] = table.groupby("call").gb.max()
    print(summary.sort_values(max(arguments.sizes), ascending=False).round(2).to_string())
    refused = table[table.seconds.isna()].groupby("call")["shape"].unique()
    print(f"Refused, and so not timed:\n{refused.to_string()}")
    print(f"Import: {import_ratio():.2f} times that of pandas and Polars")

    for each in oversized.CASES:
        print(f"Refusal of {each.__name__}: {refusal_seconds(each):.3f} s")
