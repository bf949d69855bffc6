"""Small simulated trials for the tests of the evidence. Two seeds give two honest samples."""

import numpy as np
import polars as pl

import synpmx_frames as spx

ROLES = {"covariates": ["WT", "SEX"], "strata": "ARM", "dvid": "DVID", "occasion": "OCC"}
SAMPLES = [0.5, 1, 2, 4, 8, 23, 26, 36]
SCORES = [3, 12, 30]


def trial(n=40, seed=0, scatter=0.0):
    """Two arms, two daily doses, a concentration and an ordinal score; `scatter` moves times."""
    rng = np.random.default_rng(seed)
    plan = [(0, None), (24, None), *((t, "conc") for t in SAMPLES), *((t, "score") for t in SCORES)]
    planned, endpoint = (np.tile(part, n) for part in zip(*plan, strict=True))
    subject, is_dose = np.repeat(np.arange(n), len(plan)), np.tile([e is None for _, e in plan], n)
    time = np.round(planned + ~is_dose * rng.uniform(-scatter, scatter, len(subject)), 3)
    weight = np.round(rng.lognormal(4.25, 0.15, n), 1)[subject]
    rate, volume = (rng.lognormal(mean, 0.25, n)[subject] for mean in (-2.3, -0.7))
    dose = np.where(subject % 2, 200.0, 100.0)
    since = np.stack([time, time - 24]).clip(0)
    conc = dose / (volume * weight) * (np.exp(-rate * since) - np.exp(-1.5 * since)).sum(axis=0)
    conc = np.round(conc * rng.lognormal(0, 0.15, len(subject)), 4)
    value = np.where(endpoint == "conc", conc, rng.integers(0, 4, len(subject)))
    columns = {
        "ID": subject + 1,
        "TIME": time,
        "EVID": is_dose.astype(int),
        "AMT": is_dose * dose,
        "DV": np.where(is_dose, np.nan, value),
        "DVID": pl.Series(endpoint.tolist(), dtype=pl.String),
        "OCC": 1 + (time >= 24),
        "WT": weight,
        "SEX": np.array(["F", "M"])[rng.permutation(n) % 2][subject],
        "ARM": np.where(subject % 2, "high", "low"),
    }
    return pl.DataFrame(columns, nan_to_null=True).sort("ID", "TIME")


def declared(frame, **roles):
    return spx.pmx(frame).with_roles(**ROLES | roles)


def edited(table, where, **values):
    """The Polars table with new values in the rows `where`."""
    return table.with_columns(
        pl.when(where)
        .then(value if isinstance(value, pl.Expr) else pl.lit(value))
        .otherwise(name)
        .alias(name)
        for name, value in values.items()
    )


def as_polars(frame):
    return pl.DataFrame(frame) if isinstance(frame, pl.DataFrame) else pl.from_pandas(frame)


def rows(frame, *columns):
    return as_polars(frame).select(columns or pl.all()).rows()
