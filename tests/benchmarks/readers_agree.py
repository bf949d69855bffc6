"""Check that Pharmpy and rxode2 find the same study as we do in the CSV that we write.

python tests/benchmarks/readers_agree.py PHARMPY_PYTHON RSCRIPT TABLE...

Each line gives subjects, doses (ADDL written out), their total amount, observations and their sum.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import synpmx_frames as spx

MODEL = """$PROBLEM check
$INPUT {}
$DATA pk.csv IGNORE=@
$SUBROUTINE ADVAN1
$PK
K = THETA(1) * EXP(ETA(1))
$ERROR
Y = F + EPS(1)
$THETA 1
$OMEGA 1
$SIGMA 1
$ESTIMATION METHOD=1
"""
PHARMPY = """
import pharmpy.modeling as m
model = m.read_model("run.mod")
doses, seen = m.get_doses(m.expand_additional_doses(model)), m.get_observations(model)
print(m.get_number_of_individuals(model), len(doses), doses.sum(), len(seen), seen.sum())
"""
RXODE2 = """
data <- read.csv("pk.csv", na.strings = ".")
model <- rxode2::rxode2({d/dt(depot) <- -depot; d/dt(centre) <- depot - 0.1 * centre})
events <- as.data.frame(rxode2::etTrans(data, model))
doses <- events[events$EVID > 100 & events$AMT > 0, ]
stops <- events[events$EVID > 10000 & events$AMT < 0, ]
bolus <- doses[doses$EVID < 10000, ]
rates <- rbind(doses[doses$EVID > 10000, ], stops)
seen <- events[events$EVID == 0, ]
cat(format(c(length(unique(events$ID)), nrow(doses), sum(bolus$AMT) - sum(rates$AMT * rates$TIME),
             nrow(seen), sum(seen$DV)), digits = 12))
"""


def ours(study):
    subjects, seen = study.pmx.subjects(), study.pmx.observations()[study.pmx.roles.dv]
    doses, amount = subjects["n_doses"].sum(), subjects["total_amount"].sum()
    return [len(subjects), doses, amount, len(seen), seen.sum()]


def theirs(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return list(map(float, done.stdout.split()[-5:]))


def main(python, rscript, *tables):
    warnings.simplefilter("ignore", spx.PmxWarning)
    agreed = True
    for path in tables:
        study = spx.read(path, "polars")
        for codes in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                study.pmx.write(Path(folder, "pk.csv"), codes=codes)
                written = pl.read_csv(
                    Path(folder, "pk.csv"), null_values=".", infer_schema_length=None
                )
                items = (c.name + "=DROP" * (c.dtype == pl.String) for c in written)
                Path(folder, "run.mod").write_text(MODEL.format(" ".join(items)))
                found = {
                    "synpmx_frames": ours(study),
                    "Pharmpy": theirs([python, "-c", PHARMPY], folder),
                    "rxode2": theirs([rscript, "-e", RXODE2], folder),
                }
            for name, figures in found.items():
                agrees = np.allclose(figures, found["synpmx_frames"], rtol=1e-9)
                agreed &= agrees
                shown = " ".join(f"{figure:11.10g}" for figure in figures)
                verdict = "" if agrees else "  DIFFERS"
                print(f"{Path(path).stem:12} {codes=!s:5} {name:13} {shown}{verdict}")
    sys.exit(not agreed)


if __name__ == "__main__":
    main(*sys.argv[1:])
