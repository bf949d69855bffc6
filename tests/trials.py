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


def visits(n=200, seed=0, n_visits=8):
    """Monthly visits on days of each patient's own, with a date and a grade from 0 to 3."""
    rng = np.random.default_rng(seed)
    subject, visit = np.repeat(np.arange(n), n_visits), np.tile(np.arange(n_visits), n)
    day = 28 * visit + rng.integers(-3, 4, len(visit)) * (visit > 0)
    columns = {
        "ID": subject + 1,
        "TIME": day,
        "DV": (rng.normal(50, 8, n)[subject] - visit + rng.normal(0, 2, len(day))).round(1),
        "VDATE": np.datetime64("2021-01-04")
        + (rng.integers(0, 700, n)[subject] + day).astype("m8[D]"),
        "GRADE": rng.integers(0, 4, len(day)),
    }
    return pl.DataFrame(columns)


def deaths(n=80, seed=0, hazards=(0.006, 0.002)):
    """Two arms with a dose and a marker every 100 days, until death or the end of follow-up."""
    rng = np.random.default_rng(seed)
    arm = np.arange(n) % 2
    death, end = np.ceil(rng.exponential(1 / np.array(hazards)[arm])), rng.integers(300, 400, n)
    last = np.minimum(death, end)
    subject, time = np.nonzero(np.arange(4) * 100 < last[:, None])
    marker = (rng.normal(9, 1, n)[subject] + rng.normal(0, 0.3, len(time))).round(2)
    cycles = pl.DataFrame({"ID": subject + 1, "TIME": 100.0 * time, "EVID": 0})
    parts = [
        cycles.with_columns(DV=marker, DVID=pl.lit("marker")),
        cycles.with_columns(EVID=1, AMT=50.0),
        pl.DataFrame(
            {"ID": np.arange(n) + 1, "TIME": last, "EVID": 0, "DV": (death <= end) * 1.0}
        ).with_columns(DVID=pl.lit("death")),
    ]
    table = pl.concat(parts, how="diagonal_relaxed").sort("ID", "TIME", maintain_order=True)
    return table.with_columns(ARM=(pl.col("ID") - 1) % 2).pmx.with_roles(strata="ARM")


def children(n=150, seed=0):
    """Infants to adults, given 2 mg/kg. Weight follows age closely, and not in a straight line."""
    rng = np.random.default_rng(seed)
    age = rng.lognormal(2.3, 1.6, n).clip(0.1, 85).round(1)
    weight = (np.minimum(4 + 3.7 * age, 72) * rng.lognormal(0, 0.14, n)).round(1)
    subject, time = np.repeat(np.arange(n), 4), np.tile([0.0, 1, 4, 8], n)
    level = 3 * rng.lognormal(0, 0.3, n)[subject] * rng.lognormal(-0.2 * time, 0.1)
    columns = {
        "ID": subject + 1,
        "TIME": time,
        "EVID": (time == 0).astype(int),
        "AMT": (time == 0) * (2 * weight[subject]).round(),
        "DV": np.where(time == 0, np.nan, level.round(3)),
        "AGE": age[subject],
        "WT": weight[subject],
    }
    return pl.DataFrame(columns, nan_to_null=True)
