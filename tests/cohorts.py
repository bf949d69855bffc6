"""Simulated flat tables for the tests and benchmarks of the metrics. Two seeds are two honest
samples of one population."""

import numpy as np
import polars as pl


def cohort(n=200, seed=0):
    """Four related numbers and three categories."""
    rng = np.random.default_rng(seed)
    is_male, age, dose = rng.random(n) < 0.5, rng.integers(20, 80, n), rng.choice([1, 3, 9], n)
    weight = rng.lognormal(4.15 + 0.15 * is_male, 0.15)
    renal = (150 - age) * weight / 75 * rng.lognormal(0, 0.15, n)
    exposure = 1000 * dose / renal * rng.lognormal(0, 0.25, n)
    responds = rng.logistic(size=n) < np.log(exposure / 30)
    return pl.DataFrame(
        {
            "AGE": age,
            "WT": weight.round(1),
            "CRCL": renal.round(1),
            "AUC": exposure.round(2),
            "SEX": np.where(is_male, "M", "F"),
            "ARM": np.char.add("dose", dose.astype(str)),
            "RESP": np.where(responds, "yes", "no"),
        }
    )


def survey(n=3735, seed=0):
    """21 columns that share four hidden factors: X0 to X9 are numbers, C0 to C10 categories."""
    rng = np.random.default_rng(seed)
    loadings = np.random.default_rng(2024).normal(0, 0.6, (4, 21))
    hidden = (rng.normal(size=(n, 4)) @ loadings + rng.normal(size=(n, 21))).T
    shapes = [lambda z: (50 + 8 * z).round(1), lambda z: np.exp(z / 2).round(3), np.rint]
    columns = {f"X{i}": shapes[i % 3](z) for i, z in enumerate(hidden[:10])}
    for i, z in enumerate(hidden[10:]):
        cuts = np.linspace(-1.5, 2, 3 + i % 5)[1:-1]
        columns[f"C{i}"] = np.array(list("abcdef"))[np.searchsorted(cuts, z)]
    return pl.DataFrame(columns)


def jittered(table, size=1e-3, seed=0):
    """A copy whose fractional columns are each moved by about the share `size`."""
    rng = np.random.default_rng(seed)
    moved = [c * rng.lognormal(0, size, len(c)) for c in table if c.dtype.is_float()]
    return table.with_columns(moved)
