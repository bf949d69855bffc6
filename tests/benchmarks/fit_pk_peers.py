"""Fit one model to each of six studies with `fit_pk()`, nlmixr2's FOCEi and pynlme.

    python tests/benchmarks/fit_pk_peers.py FOLDER... [--rscript Rscript] [--pynlme PYTHON]

The folders hold NAME.csv and NAME.json, whose "roles" go to `with_roles`. PYTHON has pynlme
installed. The peers get the samples, covariate effects and full omega that `fit_pk()` used, and
start from its estimates to one significant figure. Times are CPU times after a first, untimed run.
`--cache` keeps the peers' results between runs. Exits 1 on a miss.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import synpmx_frames  # noqa: F401  (registers the accessor)
from synpmx_frames.generate.kinetics import concentration_rows, dose_rows, screen
from synpmx_frames.table.frames import read_column
from synpmx_frames.table.study import open_study

MODELS = {
    "theo_md": "1cmt_oral",
    "warfarin": "1cmt_oral",
    "pheno_sd": "1cmt_iv",
    "acop": "1cmt_oral",
    "mavoglurant": "2cmt_infusion",
    "analysis_set": "2cmt_oral",
}
WITH_COVARIATES = ["analysis_set"]  # simulated, so its effects are known
# FOCEi needs over 20 minutes for a full omega here, so it gets the diagonal that made the data.
DIAGONAL = {"analysis_set": ["cl", "v", "ka"]}
TOLERANCE = {"typical": 0.1, "between-subject SD": 0.25}
SPEEDUP = {"nlmixr2": 30, "pynlme": 2}
PERIOD = 10_000  # between the starts of a subject's profiles, since nlmixr2 needs a rising clock

NLMIXR2 = """
suppressMessages(library(nlmixr2)); rxode2::setRxThreads(1)
model <- function() {{
  ini({{ {thetas}; {omega} }})
  model({{ {parameters}; linCmt() ~ {error} }})
}}
data <- read.csv("{data}")
fit <- function(...) suppressWarnings(suppressMessages(
  nlmixr2(model, data, "focei", list(print = 0, covMethod = "", calcTables = FALSE, ...))
))
invisible(fit(maxOuterIterations = 0))
seconds <- sum(system.time(result <- fit())[1:2])
values <- c(result$theta, sqrt(diag(result$omega)), seconds = seconds)
writeLines(jsonlite::toJSON(as.list(values), auto_unbox = TRUE, digits = 8), "{result}")
"""


def flat_table(frame, fit):
    """The doses, and the samples that the fit used, with a column for each covariate effect."""
    study = open_study(frame)
    events = study.events
    doses = dose_rows(study, events.is_dose)
    is_used = events.is_observation & events.is_endpoint(fit.endpoint)
    samples = screen.with_limits(concentration_rows(study, is_used))
    samples = samples[~np.isnan(screen.since_dose(doses, samples))]
    rate = doses.amount / np.where(doses.duration > 0, doses.duration, np.inf)
    parts = [
        (
            samples,
            {"EVID": 0, "DV": samples.value, "CENS": samples.cens, "tie": samples.follows * 2},
        ),
        (doses, {"EVID": 1, "AMT": doses.amount, "RATE": rate, "tie": 1}),
    ]
    table = pd.concat(
        pd.DataFrame({"ID": rows.subject, "profile": rows.profile, "TIME": rows.time} | own)
        for rows, own in parts
    )
    table = table[table.ID.isin(samples.subject)].fillna(0)
    table["TIME"] += PERIOD * (table.profile - table.groupby("ID").profile.transform("min"))
    first = frame.groupby(study.roles.id, sort=False).first()
    for i, effect in enumerate(fit.model.effects):
        factor = effect.factor(read_column(first, effect.covariate))
        table[f"x{i}"] = (np.log(factor) / coefficient(effect))[table.ID]
    table = table.sort_values(["ID", "TIME", "tie"]).drop(columns=["profile", "tie"])
    return table.assign(ID=table.ID + 1)


def coefficient(effect):
    return effect.power or effect.slope or np.log(*effect.multipliers.values())


def rough(value):
    return float(f"{value:.1g}")


def run_nlmixr2(model, data, result, rscript):
    names, residual = list(model.typical), model.residual["cp"]
    thetas = {f"t{name}": np.log(rough(value)) for name, value in model.typical.items()}
    thetas |= {f"b{i}": rough(coefficient(effect)) for i, effect in enumerate(model.effects)}
    errors = {"add": residual.sd, "lnorm" if residual.kind == "lognormal" else "prop": residual.cv}
    errors = {kind: rough(size) for kind, size in errors.items() if size}
    thetas |= {f"{kind}.sd": size for kind, size in errors.items()}

    varying = DIAGONAL.get(data.stem, names)

    def line(name):
        own = [f" + b{i} * x{i}" for i, e in enumerate(model.effects) if e.parameter == name]
        eta = f" + eta.{name}" * (name in varying)
        return f"{name.replace('v2', 'vp')} <- exp(t{name}{eta}{''.join(own)})"

    lower = (0.09 * np.eye(len(names)) + 0.01)[np.tril_indices(len(names))]
    omega = f"{' + '.join(f'eta.{name}' for name in names)} ~ c({', '.join(map(str, lower))})"
    if data.stem in DIAGONAL:
        omega = "; ".join(f"eta.{name} ~ 0.1" for name in varying)
    script = result.with_suffix(".R")
    script.write_text(
        NLMIXR2.format(
            thetas="; ".join(f"{name} <- {value}" for name, value in thetas.items()),
            omega=omega,
            parameters="; ".join(map(line, names)),
            error=" + ".join(f"{kind}({kind}.sd)" for kind in errors),
            data=data,
            result=result,
        )
    )
    subprocess.run([rscript, script], check=True, stdout=subprocess.DEVNULL)


def run_pynlme(model, data, result, python):
    kinds = {"additive": "constant", "lognormal": "exponential", "combined": "combined"}
    start = {
        "typical": {name: rough(value) for name, value in model.typical.items()},
        "effects": [(effect.parameter, rough(coefficient(effect))) for effect in model.effects],
        "error": kinds[model.residual["cp"].kind],
    }
    script = Path(__file__).with_name("fit_pk_pynlme.py")
    subprocess.run([python, script, data, json.dumps(start), result], check=True)


def compared(fit, peer):
    rows = fit.parameters[fit.parameters.kind.isin(TOLERANCE)].drop(columns="se")
    rows = rows[(rows.kind == "typical") | ("eta." + rows.parameter).isin(peer)]
    theirs = [
        np.exp(peer[f"t{row.parameter}"]) if row.kind == "typical" else peer[f"eta.{row.parameter}"]
        for row in rows.itertuples()
    ]
    rows = rows.assign(nlmixr2=theirs, ratio=rows.estimate / theirs)
    return rows.assign(miss=(rows.ratio - 1).abs() > rows.kind.map(TOLERANCE))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--only", nargs="*", default=list(MODELS))
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--pynlme", default=sys.executable)
    parser.add_argument("--cache", type=Path)
    args = parser.parse_args()
    folder, timings, misses = args.cache or Path(tempfile.mkdtemp()), {}, 0

    for name in args.only:
        path = next(path for where in args.folders for path in where.glob(f"{name}.csv"))
        roles = json.loads(path.with_suffix(".json").read_text())["roles"]
        if name not in WITH_COVARIATES:
            roles |= {"covariates": [], "time_varying": [], "dose_covariate": None}
        frame = pd.read_csv(path).pmx.with_roles(**roles)
        fit, seconds = frame.pmx.fit_pk(model=MODELS[name]), {}
        for label, model in {"fit_pk": MODELS[name], "with search": None}.items():
            began = time.process_time()
            frame.pmx.fit_pk(model=model)
            seconds[label] = time.process_time() - began
        data, peers = folder / f"{name}.csv", {}
        flat_table(frame, fit).to_csv(data, index=False)
        runs = {"nlmixr2": (run_nlmixr2, args.rscript), "pynlme": (run_pynlme, args.pynlme)}
        for peer, (run, program) in runs.items():
            if not (result := folder / f"{name}-{peer}.json").exists():
                run(fit.model, data, result, program)
            peers[peer] = json.loads(result.read_text())
            seconds[peer] = peers[peer]["seconds"]
            misses += seconds[peer] < SPEEDUP[peer] * seconds["fit_pk"]
        seconds["pynlme, plainest"] = peers["pynlme"]["plainest"]
        timings[name], table = seconds, compared(fit, peers["nlmixr2"])
        misses += table.miss.sum()
        print(f"\n{name}: {fit.name}", table.to_string(index=False, float_format="%.4g"), sep="\n")
        print(fit.parameters[~fit.parameters.kind.isin(TOLERANCE)].to_string(index=False))
        print({k: v for k, v in peers["nlmixr2"].items() if k[0] == "b" or k.endswith(".sd")})
    print("\nSeconds", pd.DataFrame(timings).T.round(3).to_string(), sep="\n")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
