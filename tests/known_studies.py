"""Simulated studies with known parameters, one for each part of the generator's model.

Each takes the number of subjects and a seed, and returns a Polars frame with standard names.
"""

import numpy as np
import polars as pl

from synpmx_frames.table.frames import to_polars

ORAL_TIMES = (0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24)


def fitted(source, runs=6):
    """The stored model, and several runs as one table, since each draws its own population."""
    summary = source.pmx.trial_summary()
    tables = (to_polars(summary.generate(300, seed=seed)) for seed in range(runs))
    made = pl.concat(own.with_columns(pl.col("ID") + 10_000 * n) for n, own in enumerate(tables))
    return summary.to_dict()["model"], made


def visits(times, values, **cells):
    """Rows from an array of subjects by times; NaN makes no row."""
    subject, visit = np.nonzero(~np.isnan(values))
    time = np.broadcast_to(np.array(times, float), values.shape)[subject, visit]
    columns = {"ID": subject + 1, "TIME": time, "EVID": 0, "DV": values[subject, visit]}
    return pl.DataFrame(columns | cells)


def doses(times, amounts, **cells):
    return visits(times, amounts, **cells).rename({"DV": "AMT"}).with_columns(EVID=1)


def joined(*parts, **covariates):
    """Rows at one time keep the order of the parts."""
    table = pl.concat(parts, how="diagonal_relaxed").sort("ID", "TIME", maintain_order=True)
    columns = {name: pl.Series(own).gather(table["ID"] - 1) for name, own in covariates.items()}
    return table.with_columns(**columns)


def oral(n=60, seed=0):
    """CL 4 (SD 0.3, by weight), V 50 (0.2), KA 1.2 (0.4), and a proportional error of 0.1."""
    rng, time = np.random.default_rng(seed), np.array(ORAL_TIMES)
    weight = rng.lognormal(np.log(70), 0.2, n).round(1)
    cl, v, ka = (
        rng.lognormal(np.log(m), sd, (n, 1)) for m, sd in ((4, 0.3), (50, 0.2), (1.2, 0.4))
    )
    k, dose = cl * (weight[:, None] / 70) ** 0.75 / v, 100.0 * (1 + np.arange(n)[:, None] % 2)
    level = dose / v * ka / (ka - k) * (np.exp(-k * time) - np.exp(-ka * time))
    values = (level * rng.lognormal(0, 0.1, level.shape)).round(3)
    return joined(doses([0], dose), visits(time, values), WT=weight)


def marker(n=150, seed=0, serial=0.7):
    """100 + a fall of 20 by week 10; an SD of 10 between subjects, and serial noise with 4."""
    rng, week = np.random.default_rng(seed), np.arange(21)
    noise = rng.standard_normal((n, len(week)))
    for visit in week[1:]:
        noise[:, visit] = serial * noise[:, visit - 1] + np.sqrt(1 - serial**2) * noise[:, visit]
    values = rng.normal(100, 10, (n, 1)) - 2 * week.clip(max=10) + 4 * noise
    return joined(visits(week, values.round(1)))


def urine(n=80, seed=0):
    """A running total whose increments have medians of 20, 12, 7, 4 and 2."""
    rng = np.random.default_rng(seed)
    steps = [20, 12, 7, 4, 2] * rng.lognormal(0, 0.25, (n, 1)) * rng.lognormal(0, 0.2, (n, 5))
    totals = visits([4, 8, 12, 24, 48], steps.cumsum(axis=1).round(2))
    return joined(doses([0], np.full((n, 1), 100.0)), totals)


def grades(n=150, seed=0):
    """A grade from 0 to 3 that moves by one at a time: up in 25% of weeks, and down in 15%."""
    rng, grade = np.random.default_rng(seed), np.zeros((n, 12))
    for week in range(1, 12):
        grade[:, week] = (grade[:, week - 1] + rng.choice([-1, 0, 1], n, p=[0.15, 0.6, 0.25])).clip(
            0, 3
        )
    return joined(visits(np.arange(12), grade))


def events(n=300, seed=0, hazards=((0.006, 0.002),), repeats=False):
    """Per cause, the daily hazard in arms 0 and 1. A marker is measured until the record ends."""
    rng, arm = np.random.default_rng(seed), np.arange(n) % 2
    end, days = rng.uniform(300, 400, (n, 1)).round(1), np.arange(0, 300, 50)
    scale = 1 / np.array(hazards).T[arm]
    if repeats:
        times = rng.exponential(scale, (n, 30)).cumsum(axis=1).round(1) + 0.1
        rows = [visits(times, np.where(times < end, 1, np.nan)), visits(end, np.zeros((n, 1)))]
    else:
        times = rng.exponential(scale).round(1) + 0.1
        first = times.min(axis=1, keepdims=True)
        cause = np.where(first < end, times.argmin(axis=1, keepdims=True) + 1.0, 0)
        end = np.minimum(first, end)
        rows = [visits(end, cause)]
    level = (rng.normal(9, 1, (n, 1)) + rng.normal(0, 0.3, (n, len(days)))).round(2)
    measured = visits(days, np.where(days < end, level, np.nan), DVID="marker")
    table = joined(measured, *(part.with_columns(DVID=pl.lit("event")) for part in rows), ARM=arm)
    return table.pmx.with_roles(strata="ARM")


def neutrophils(n=200, seed=0, reacts=True):
    """After a count under 1.5, 8 in 10 doses are cut a level; unless `reacts`, 1 in 10 of all."""
    rng, level = np.random.default_rng(seed), np.zeros((n, 8), int)
    count = (rng.lognormal(0.9, 0.25, (n, 1)) * rng.lognormal(0, 0.35, (n, 8))).round(2)
    for cycle in range(1, 8):
        chance = 0.8 * (count[:, cycle - 1] < 1.5) if reacts else 0.1
        level[:, cycle] = np.minimum(level[:, cycle - 1] + (rng.random(n) < chance), 3)
    days = 21 * np.arange(8)
    return joined(doses(days, 100.0 - 20 * level), visits(days + 14, count))


def tumours(n=200, seed=0, reacts=True):
    """At 20% above the lowest size, 9 in 10 leave; unless `reacts`, 1 in 10 at any scan."""
    rng, week = np.random.default_rng(seed), 6 * np.arange(10)
    growth = rng.lognormal(-4.7, 0.6, (n, 1))
    size = rng.lognormal(4, 0.4, (n, 1)) * (np.exp(-0.02 * week) + np.expm1(growth * week))
    size = (size * rng.lognormal(0, 0.05, size.shape)).round(1)
    chance = 0.9 * (size > 1.2 * np.minimum.accumulate(size, axis=1)) if reacts else 0.1
    leaves = rng.random(size.shape) < chance
    is_on = np.cumsum(leaves, axis=1) - leaves == 0
    given = np.where(is_on & ~leaves, 200.0, np.nan)
    return joined(visits(week, np.where(is_on, size, np.nan)), doses(week + 0.1, given))


def two_drugs(n=60, seed=0):
    """Three daily doses: 200 mg into CMT 1, and 3 mg/kg into CMT 2."""
    rng, days = np.random.default_rng(seed), 24 * np.arange(3)
    weight = rng.lognormal(np.log(70), 0.2, n).round(1)
    level = (rng.lognormal(2, 0.3, (n, 1)) * rng.lognormal(0, 0.1, (n, 3))).round(2)
    flat, by_weight = np.full((n, 3), 200.0), np.tile((3 * weight[:, None]).round(1), 3)
    parts = doses(days, flat, CMT=1), doses(days, by_weight, CMT=2), visits(days + 2, level, CMT=3)
    return joined(*parts, WT=weight)


POOLED = (((0,), (1, 2, 4, 8)), ((0, 24, 48), (2, 23, 50, 72)), ((0, 168), (4, 72, 172, 336)))


def pooled(n=20, seed=0):
    """Three studies of n subjects with the times of doses and samples in POOLED, and no label."""
    rng, parts = np.random.default_rng(seed), []
    for study, (given, taken) in enumerate(POOLED):
        since = np.subtract.outer(taken, given)
        level = (np.exp(-0.02 * since) * (since > 0)).sum(axis=1) * rng.lognormal(2, 0.3, (n, 1))
        level = (level * rng.lognormal(0, 0.1, level.shape)).round(3)
        table = joined(doses(given, np.full((n, len(given)), 100.0)), visits(taken, level))
        parts.append(table.with_columns(pl.col("ID") + n * study))
    return pl.concat(parts)


SACRIFICES = (0.25, 0.5, 1, 2, 4, 8, 24)


def mice(seed=0):
    """Three doses, and two animals at each time with one sample each."""
    rng, n = np.random.default_rng(seed), 6 * len(SACRIFICES)
    time, dose = np.resize(SACRIFICES, (n, 1)), np.repeat([10.0, 30, 100], n // 3)[:, None]
    level = (dose * np.exp(-0.2 * time) * rng.lognormal(0, 0.25, (n, 1))).round(3)
    return joined(doses([0], dose), visits(time, level))
