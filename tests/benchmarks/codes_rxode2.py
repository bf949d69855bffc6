"""Check that rxode2 predicts the same from a frame and from what `write(codes=True)` makes of it.

python tests/benchmarks/codes_rxode2.py RSCRIPT

Each line gives the number of samples, their mean prediction, and the largest difference between
the two predictions as a share of the largest prediction.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import polars as pl

import synpmx_frames as spx

SCRIPT = """
model <- rxode2::rxode2({
  d/dt(depot) <- -1.1 * depot
  d/dt(central) <- 1.1 * depot - 0.13 * central
  cp <- central / 70
})
predict <- function(file) {
  data <- read.csv(file, na.strings = ".")
  names(data)[names(data) == "TINF"] <- "DUR"
  data$SAMPLE <- as.numeric(data$EVID == 0)
  data <- data[setdiff(names(data), c("DVID", "CENS"))]
  if (is.numeric(data$CMT)) data$CMT[data$EVID == 0] <- 2
  solved <- rxode2::rxSolve(model, data, keep = "SAMPLE", atol = 1e-12, rtol = 1e-10)
  solved$cp[solved$SAMPLE == 1]
}
for (name in commandArgs(TRUE)) {
  frame <- predict(paste0(name, "_frame.csv"))
  coded <- predict(paste0(name, "_coded.csv"))
  stopifnot(length(frame) == length(coded))
  gap <- max(abs(frame - coded)) / max(frame)
  cat(sprintf("%-14s %5d %8.4f %9.1e\\n", name, length(frame), mean(frame), gap))
  stopifnot(gap < 1e-8)
}
"""


def tables():
    example = pl.DataFrame(spx.example(library="polars"))
    is_dose, is_odd = pl.col("EVID") == 1, pl.col("ID") % 2 == 1
    route = pl.when(is_dose & is_odd).then(pl.lit("depot")).otherwise(pl.lit("central"))
    return {
        "example": example,
        "durations": example.with_columns(
            CMT=pl.lit(2), TINF=pl.when(is_dose & (pl.col("AMT") > 0)).then(0.75 + is_odd)
        ),
        "compartments": example.with_columns(CMT=route),
    }


def main(rscript):
    warnings.simplefilter("ignore", spx.PmxWarning)
    with tempfile.TemporaryDirectory() as folder:
        for name, table in (cases := tables()).items():
            table.write_csv(Path(folder, f"{name}_frame.csv"), null_value=".")
            table.pmx.write(Path(folder, f"{name}_coded.csv"), codes=True)
        Path(folder, "predict.R").write_text(SCRIPT)
        sys.exit(subprocess.run([rscript, "predict.R", *cases], cwd=folder).returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
