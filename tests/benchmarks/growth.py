"""Time the main calls as a study grows in ways other than its number of subjects.

    python tests/benchmarks/growth.py [WAY ...]

Each way is tried at three sizes, a factor of four apart. Times are seconds of processor time, and
growth is from the smallest size to the largest, where 1 is in step with the size.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
import polars as pl

import synpmx_frames as spx


def trial(n=200, samples=6, doses=1, arms=3, endpoints=1, protocols=1):
    """Oral doses, each followed by samples of the concentration and of any further endpoints."""
    rng = np.random.default_rng(0)
    subject, dose, sample, endpoint = np.indices((n, doses, samples + 1, endpoints)).reshape(4, -1)
    after = np.append(0, np.linspace(1, 6, samples) ** 2)[sample]
    stretch, amount = 1 + subject % protocols / 8, 10.0 * (1 + subject % arms)
    rate, volume = rng.lognormal([[-2.5], [4]], 0.25, (2, n))[:, subject]
    level = amount / volume * (np.exp(-rate * after * stretch) - np.exp(-after * stretch))
    marker = rng.normal(50, 5, (n, endpoints))[subject, endpoint] + after / 10
    dv = np.where(endpoint == 0, level, marker) * rng.lognormal(0, 0.1, len(subject))
    columns = {
        "ID": subject + 1,
        "TIME": ((48 * dose + after) * stretch).round(2),
        "AMT": amount * (sample == 0),
        "DV": dv.round(4) * (sample > 0),
        "EVID": (sample == 0).astype(int),
        "DVID": endpoint + (sample > 0),
    }
    return pl.DataFrame(columns).filter((sample > 0) | (endpoint == 0))


def with_columns(count, draw, changes=False, n=200):
    table, rng = trial(n), np.random.default_rng(1)
    subject = table["ID"].to_numpy() - 1
    columns = {f"X{i}": draw(rng, n)[subject] for i in range(count)}
    if changes:
        columns = {name: (x + rng.normal(0, 2, len(x))).round(1) for name, x in columns.items()}
    return table.with_columns(**columns)


def measurement(rng, n):
    return rng.normal(50, 5, n).round(1)


def sites(count):
    table = with_columns(1, lambda rng, n: rng.integers(0, count, n), n=2000)
    return table.pmx.with_roles(strata="X0")


# Each way's maker, and its smallest size.
WAYS = {
    "endpoints": (lambda k: trial(endpoints=k), 4),
    "doses": (lambda k: trial(doses=k), 4),
    "samples": (lambda k: trial(samples=k), 25),
    "arms": (lambda k: trial(2000, arms=k), 10),
    "protocols": (lambda k: trial(1000, protocols=k), 4),
    "strata": (sites, 12),
    "numbers": (lambda k: with_columns(k, measurement), 16),
    "labels": (lambda k: with_columns(k, lambda rng, n: rng.choice([*"abcd"], n)), 16),
    "changing": (lambda k: with_columns(k, measurement, changes=True), 4),
}


def seconds_of(study):
    made = {}
    calls = {
        "check": study.pmx.check,
        "column_plan": study.pmx.column_plan,
        "avatar": lambda: study.pmx.avatar(seed=1),
        "scorecard": lambda: study.pmx.scorecard(made["avatar"]),
        "fit_pk": study.pmx.fit_pk,
    }
    for name, call in calls.items():
        start = time.process_time()
        made[name] = call()
        yield name, time.process_time() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore", spx.PmxWarning)
    list(seconds_of(trial(30)))  # pays for the imports
    lines = [
        (f"{way}, from {WAYS[way][1]}", call, factor, seconds)
        for way in sys.argv[1:] or WAYS
        for factor in (1, 4, 16)
        for call, seconds in seconds_of(WAYS[way][0](WAYS[way][1] * factor))
    ]
    table = pd.DataFrame(lines, columns=["way", "call", "times", "seconds"])
    table = table.pivot_table("seconds", ["way", "call"], "times", sort=False)
    print(table.assign(growth=table[16] / table[1] / 16).round(2).to_string())
