"""Small simulated tables for the tests and benchmarks of the column plan."""

import numpy as np
import polars as pl

from synpmx_frames.table.frames import to_polars


def visits(n=40, seed=0):
    """A dose, and then eight weekly samples. TIME is in hours."""
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(n), 9)
    time = np.tile(np.append(0, 2 + 168.0 * np.arange(8)), n)
    level = 50 * rng.lognormal(0, 0.3, n)[subject] * np.exp(-time / 500)
    return pl.DataFrame(
        {
            "ID": subject + 1,
            "TIME": time,
            "EVID": (time == 0).astype(int),
            "AMT": np.where(time == 0, 100.0 * (1 + subject % 2), 0),
            "DV": np.where(time == 0, np.nan, level * rng.lognormal(0, 0.1, len(time))).round(2),
            "WT": rng.normal(72, 11, n).round(1)[subject],
        },
        nan_to_null=True,
    )


def by_subject(table, values):
    """One value for each subject, on all of their rows."""
    return pl.Series(values).gather(table["ID"] - 1)


def unrelated(n, seed):
    """`visits` with 24 columns that are independent of it and of one another."""
    rng, table = np.random.default_rng([seed, n]), visits(n, seed)
    makers = [
        lambda size: rng.normal(50, 10, size).round(1),
        lambda size: rng.lognormal(3, 0.4, size).round(),
        lambda size: rng.integers(0, 2, size),
        lambda size: (rng.random(size) < 0.2).astype(int),
        lambda size: rng.choice(["a", "b", "c"], size),
        lambda size: np.where(rng.random(size) < 0.3, np.nan, rng.normal(5, 1, size).round(2)),
    ]
    columns = [by_subject(table, make(n)) for make in makers * 3]
    columns += [pl.Series(make(len(table))) for make in makers]
    named = {f"X{index}": column for index, column in enumerate(columns)}
    return table.with_columns(**named).fill_nan(None)


def plan_of(frame, **options):
    """`column_plan()` as a dict of rows by column."""
    return {row["column"]: row for row in to_polars(frame.pmx.column_plan(**options)).to_dicts()}


def false_discoveries(frame):
    """The columns of an `unrelated` table that were given a rule."""
    rows = plan_of(frame).values()
    free = ("covariate", "changing", "constant")  # a rare flag may be set for nobody
    rows = [row for row in rows if row["column"].startswith("X")]
    return [row for row in rows if row["inputs"] or row["kind"] not in free]
