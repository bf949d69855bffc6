"""Input just past each stated limit. A case makes its input, and returns the call to refuse."""

import numpy as np
import polars as pl

import synpmx_frames as spx


def _doses(n=1, **columns):
    return pl.DataFrame({"ID": range(n)}).with_columns(
        **{"TIME": 0.0, "DV": 0.0, "AMT": 1, "II": 1, "ADDL": 0} | columns
    )


def _noise(n_rows, n_columns):
    return pl.DataFrame(np.random.default_rng(0).integers(0, 9, (n_rows, n_columns)))


def rows(_):
    column = pl.zeros(20_000_001, pl.Int8, eager=True)
    return pl.DataFrame({"ID": column, "TIME": column, "DV": column}).pmx.avatar


def output_rows(_):
    study = spx.example()
    return lambda: study.pmx.avatar(1_000_000)


def file_size(folder):
    with open(folder / "huge.csv", "wb") as file:
        file.truncate(2**32 + 1)  # sparse, so it takes no room
    return lambda: spx.read(folder / "huge.csv")


def addl(_):
    return _doses(ADDL=100_001).pmx.check


def doses(_):
    return _doses(501, ADDL=100_000).pmx.check


def expanded_rows(_):
    return _doses(200, ADDL=100_000).pmx.expand_doses


def time(_):
    return _doses(TIME=1.1e10).pmx.check


def flat_columns(_):
    table = _noise(10, 2001)
    return lambda: spx.synthesize_table(table)


def pairs(_):
    table = pl.DataFrame({"x": np.arange(1_000_001)})
    return lambda: spx.metrics.dcr_ratio(table, table)


def combinations(_):
    levels = _noise(9, 54).cast(pl.String) + "x"
    study = _doses(9).hstack(levels).pmx.with_roles(covariates=levels.columns)
    return lambda: study.pmx.rare_levels(study, max_order=3)


def audit_runs(_):
    return lambda: _doses(9).pmx.audit(runs=2_002)


def panels(_):
    study = _doses(201, AMT=0, DV=1.0, ARM=pl.col("ID")).pmx.with_roles(strata="ARM")
    return lambda: study.pmx.plot(by="ARM")


def sweep_rows(_):
    table = _noise(50, 3)
    return lambda: spx.sweep(table, output_sizes=1_000_001)


CASES = [
    rows,
    output_rows,
    file_size,
    addl,
    doses,
    expanded_rows,
    time,
    flat_columns,
    pairs,
    combinations,
    audit_runs,
    panels,
    sweep_rows,
]
