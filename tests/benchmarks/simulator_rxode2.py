"""Compare the simulator with rxode2: agreement on every built-in model, then speed.

python tests/benchmarks/simulator_rxode2.py --rscript /path/to/Rscript
"""

import argparse
import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from timeit import repeat

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

from public_inputs import EXACT, SAMPLING, oral, three_arms

import synpmx_frames as spx

# One system covers every model: parameters that a model lacks are switched off.
AGREEMENT = """
suppressMessages(library(rxode2))
model <- rxode2("
  cp = central / v
  d/dt(depot) = -ka * depot
  cleared = cl * cp + vmax * cp / (km + cp)
  d/dt(central) = ka * depot - cleared - q * (cp - p2 / v2) - q3 * (cp - p3 / v3)
  d/dt(p2) = q * (cp - p2 / v2)
  d/dt(p3) = q3 * (cp - p3 / v3)
  f(depot) = fraction; f(central) = fraction; alag(depot) = lagged; alag(central) = lagged
  drug = abs(cp)^hill / (c50^hill + abs(cp)^hill)
  d/dt(response) = kin * (1 + on_input * drug) - kout * (1 + on_output * drug) * response
  response(0) = kin / kout
  course = plateau + (baseline - plateau) * exp(-decay * t) + slope * t + direct * drug
")
files <- commandArgs(TRUE)
solved <- rxSolve(model, read.csv(files[1]), read.csv(files[2]), atol = 1e-12, rtol = 1e-11)
write.csv(as.data.frame(solved)[c("cp", "response", "course")], stdout(), row.names = FALSE)
"""
SPEED = f"""
suppressMessages(library(rxode2))
setRxThreads({os.cpu_count()})
events <- data.frame(time = c{(0, *SAMPLING)}, amt = 0, evid = 0, cmt = 1)
events[1, c("amt", "evid")] <- c(100, 1)
random <- "cl = 10 * exp(eta_cl); v = 70 * exp(eta_v); ka = 1;"
by_ode <- "d/dt(a) = -ka * a; d/dt(b) = ka * a - cl / v * b; cp = b / v;"
for (body in c("cp = linCmt();", by_ode)) {{
  model <- rxode2(paste(random, body, "dv = cp * exp(eps)"))
  run <- function() system.time(rxSolve(
    model, events = events, nSub = 100000, returnType = "data.frame",
    omega = lotri(eta_cl ~ 0.086, eta_v ~ 0.039), sigma = lotri(eps ~ 0.022)
  ))[["elapsed"]]
  cat("\\nseconds", min(run(), run(), run()), "\\n")
}}
"""
OFF = dict.fromkeys(["ka", "cl", "vmax", "q", "q3", "lagged", "decay", "slope", "plateau"], 0)
OFF |= dict.fromkeys(["km", "v2", "v3", "fraction", "hill", "c50", "kin", "kout", "baseline"], 1)
RENAMED = {"f": "fraction", "tlag": "lagged", "ec50": "c50", "ic50": "c50", "rate": "decay"}
RESPONSES = {
    "constant": {"baseline": 9},
    "linear": {"baseline": 90, "slope": -0.5},
    "exponential": {"baseline": 9, "plateau": 2, "rate": 0.1},
    "emax": {"baseline": 9, "emax": -5, "ec50": 0.7, "hill": 1.6},
    **{
        f"inhibit_{on}": {"kin": 9, "kout": 0.3, "imax": 0.9, "ic50": 0.7}
        for on in ("input", "output")
    },
    **{
        f"stimulate_{on}": {"kin": 9, "kout": 0.3, "emax": 3, "ec50": 0.7}
        for on in ("input", "output")
    },
}


def models():
    typical = {"f": 0.8, "tlag": 0.3}
    for n, more in enumerate([{"cl": 6, "v": 40}, {"q": 9, "v2": 80}, {"q3": 2, "v3": 200}], 1):
        typical |= more
        for route in ("iv", "oral", "infusion"):
            for saturable in ({}, {"cl": 1, "vmax": 8, "km": 0.5}):
                values = typical | saturable | ({"ka": 0.8} if route == "oral" else {})
                yield spx.StructuralModel(f"{n}cmt_{route}", values, source="test", **EXACT)
    for name, values in RESPONSES.items():
        yield oral(values, pd=name, **EXACT)


def peer_parameters(model):
    values = {RENAMED.get(name, name): value for name, value in model.typical.items()}
    size, kind = values.pop("emax", 0) - values.pop("imax", 0), model.pd or ""
    effects = {"on_input": kind.endswith("input"), "on_output": kind.endswith("output")}
    return OFF | values | {k: size * on for k, on in (effects | {"direct": kind == "emax"}).items()}


def run_r(rscript, code, *files):
    """Rscript's folder goes on the path, so that rxode2 finds the compiler installed with it."""
    path = os.pathsep.join([str(Path(rscript).parent), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "peer.R")).write_text(code)
        names = [Path(folder, f"{index}.csv") for index in range(len(files))]
        for name, table in zip(names, files, strict=True):
            table.to_csv(name, index=False)
        command = [rscript, script, *names]
        return subprocess.check_output(command, text=True, env=os.environ | {"PATH": path})


def largest_differences(rscript):
    cases, tables = list(models()), []
    for number, model in enumerate(cases, 1):
        times = {model.endpoints[-1]: [0.5, 1, 2, 4, 8, 11]}
        duration = 3 * (model.route == "infusion")
        design = spx.TrialDesign(
            dose_levels=[100],
            n_doses=3,
            dose_interval=12,
            duration=duration,
            sampling=times,
            source="test",
        )
        table = spx.prior(model, design, n_subjects=1)
        tables.append(
            table.assign(
                ID=number, CMT=1 if model.route == "oral" else 2, DUR=duration * table.EVID
            )
        )
    table = pd.concat(tables)
    parameters = pd.DataFrame(map(peer_parameters, cases)).assign(id=range(1, len(cases) + 1))
    events = table[["ID", "TIME", "AMT", "EVID", "CMT", "DUR"]]
    peer = pd.read_csv(io.StringIO(run_r(rscript, AGREEMENT, parameters, events)))
    ours = table[table.EVID == 0].reset_index(drop=True)
    for number, model in enumerate(cases, 1):
        output = "response" if model.is_indirect else "course" if model.pd else "cp"
        name = f"{model.pk} {model.pd or ('' if model.is_linear else 'saturable')}"
        yield name, np.abs(ours.DV / peer[output] - 1)[number == ours.ID].max(skipna=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript")
    rscript = parser.parse_args().rscript
    differences = dict(largest_differences(rscript))
    for name, difference in differences.items():
        print(f"{name:30} largest relative difference {difference:.1e}")

    closed, by_ode = map(float, re.findall(r"seconds (\S+)", run_r(rscript, SPEED)))
    print(f"100,000 subjects: rxode2 {closed:.2f} s by linCmt(), {by_ode:.2f} s by ODE")
    design = three_arms(100_000)
    for library in ("pandas", "polars"):
        ours = min(repeat(lambda: spx.prior(oral(), design, library=library), number=1, repeat=3))  # noqa: B023
        print(f"  {library} {ours:.2f} s, {min(closed, by_ode) / ours:.1f}x the quicker of the two")
    sys.exit(0 if all(d < 1e-5 for d in differences.values()) else "The models disagree.")


if __name__ == "__main__":
    main()
