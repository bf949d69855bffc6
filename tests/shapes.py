"""Simulated studies of unlike shapes, for the generators' tests and the benchmarks.

Each takes the number of subjects and a seed, and returns a Polars frame with standard names.
"""

import numpy as np
import polars as pl

import synpmx_frames as spx
from synpmx_frames.table import ragged


def protocol(n=40, seed=0):
    return spx.example(n, seed=seed, library="polars")


def individual(n=40, seed=0, doses=(3, 15), sampled=0.25):
    """Sparse samples in patients whose weight-based doses are given at times of their own."""
    rng = np.random.default_rng(seed)
    subject, turn = ragged.spread(rng.integers(*doses, n))
    gap = np.where(turn, rng.choice([8, 12, 12, 24], len(turn)) + rng.normal(0, 0.5, len(turn)), 0)
    time, weight = ragged.running_sum(gap, subject).round(1), _weights(n, rng)
    amount = (weight * rng.lognormal(0.7, 0.15, n))[subject] * np.where(turn, 1, 3)
    has_sample = (rng.random(len(turn)) < sampled) | np.append(turn[1:] == 0, True)
    delay = rng.uniform(0.5, 6, len(turn)).round(1)
    # The level is that of a steady state, which is enough to give dose and time their effects.
    level = amount / weight[subject] * rng.lognormal(2, 0.3, n)[subject] * np.exp(-0.1 * delay)
    given = pl.DataFrame({"ID": subject + 1, "TIME": time, "AMT": amount.round(), "EVID": 1})
    samples = given.with_columns(
        TIME=(time + delay).round(1), AMT=0.0, EVID=0, DV=_noisy(level, rng)
    )
    table = pl.concat([given, samples.filter(has_sample)], how="diagonal").sort("ID", "TIME")
    return table.with_columns(WT=pl.Series(weight).gather(table["ID"] - 1))


def long_records(n=10, seed=0):
    """Thousands of rows a subject."""
    return individual(n, seed, doses=(800, 1200), sampled=1)


def long_courses(n=40, seed=0):
    """One dose row each, with up to a year of ADDL repeats, and a trough every four weeks."""
    rng = np.random.default_rng(seed)
    days = rng.integers(30, 365, n)
    subject, visit = ragged.spread(days // 28 + 1)
    is_dose, amount = visit == 0, rng.choice([50, 100], n)[subject]
    level = amount / 10 * rng.lognormal(0, 0.3, n)[subject]
    columns = {
        "ID": subject + 1,
        "TIME": np.where(is_dose, 0, 672 * visit - rng.uniform(0.1, 2, len(visit)).round(1)),
        "AMT": amount * is_dose,
        "ADDL": days[subject] * is_dose,
        "II": 24 * is_dose,
        "EVID": is_dose.astype(int),
        "DV": np.where(is_dose, np.nan, _noisy(level, rng)),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def five_endpoints(n=40, seed=0):
    """Two concentrations, a count, a score and a yes or no, after one infusion."""
    rng = np.random.default_rng(seed)
    plan = [(0.0, 0)] + [(time, kind) for time in (1, 2, 4, 8, 24) for kind in range(1, 6)]
    time, kind = (np.tile(part, n) for part in zip(*plan, strict=True))
    subject = np.repeat(np.arange(n), len(plan))
    level = 20 * rng.lognormal(0, 0.4, n)[subject] * np.exp(-0.1 * time)
    effect = np.log(level / 8) + rng.logistic(0, 0.4, len(time))
    values = [np.nan, _noisy(level, rng), _noisy(level / 5, rng), rng.poisson(level)]
    values += [np.digitize(effect, [-1, 0, 1]), effect > 0]
    is_dose = kind == 0
    columns = {"ID": subject + 1, "TIME": time, "AMT": 100 * is_dose, "RATE": 200 * is_dose}
    columns |= {"EVID": is_dose.astype(int), "DVID": kind, "DV": np.choose(kind, values)}
    return pl.DataFrame(columns, nan_to_null=True)


def many_covariates(n=40, seed=0):
    """Fifty covariates, every fifth of them text."""
    rng, table = np.random.default_rng(seed), protocol(n, seed)
    hidden = rng.normal(size=(n, 3)) @ rng.normal(size=(3, 50)) + rng.normal(size=(n, 50))
    subject = ragged.codes_of(table["ID"])
    columns = {
        f"X{i}": (np.where(x > 0, "yes", "no") if i % 5 == 0 else (50 + 5 * x).round(1))[subject]
        for i, x in enumerate(hidden.T)
    }
    return table.with_columns(**columns).pmx.with_roles(covariates=list(columns))


def crossover(n=40, seed=0):
    """Two periods in either order; the second resets the system and starts the clock again."""
    rng = np.random.default_rng(seed)
    times = [0, 0, 1, 2, 4, 8, 12]
    subject = np.repeat(np.arange(n), 2 * len(times))
    time, period = np.tile(times, 2 * n), np.tile(np.repeat([1, 2], len(times)), n)
    is_dose, is_fed = np.tile(np.arange(len(times)) == 1, 2 * n), (subject + period) % 2 == 0
    level = np.where(is_fed, 6, 10) * rng.lognormal(0, 0.3, n)[subject]
    level = level * (np.exp(-0.15 * time) - np.exp(-1.5 * time))
    columns = {
        "ID": subject + 1,
        "TIME": time,
        "OCC": period,
        "EVID": np.where(is_dose, np.where(period == 2, 4, 1), 0),
        "AMT": 100 * is_dose,
        "DV": np.where(is_dose, np.nan, _noisy(level, rng)),
        "FOOD": np.where(is_fed, "fed", "fasted"),
        "WT": _weights(n, rng)[subject] + (period - 1) * rng.integers(-2, 3, n)[subject],
    }
    return pl.DataFrame(columns, nan_to_null=True).pmx.with_roles(time_varying=["FOOD", "WT"])


def classic_infusions(n=40, seed=0):
    """rxode2's old coding: AMT is the rate, and a second row with its negative stops it."""
    rng = np.random.default_rng(seed)
    subject, step = ragged.spread(np.full(n, 5))
    rate, end = rng.integers(90, 140, n)[subject], rng.uniform(2.5, 3.5, n).round(2)[subject]
    time = np.choose(step, [0, end, 24, 48, 96])
    level = rate / 10 * rng.lognormal(0, 0.3, n)[subject] * np.exp(-0.02 * time)
    columns = {"ID": subject + 1, "TIME": time, "EVID": np.where(step < 2, 10101, 0)}
    columns |= {
        "AMT": np.choose(step, [rate, -rate, 0, 0, 0]),
        "DV": _noisy(level, rng) * (step > 1),
    }
    return pl.DataFrame(columns)


def _weights(n, rng):
    return rng.lognormal(4.25, 0.2, n).round(1)


def _noisy(level, rng):
    return (level * rng.lognormal(0, 0.12, len(level))).round(3)
