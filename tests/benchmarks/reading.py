"""Time spx.read against polars.read_csv, and the table methods, on a simulated study.

python tests/benchmarks/reading.py [ROWS]
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import synpmx_frames as spx


def study(n_rows):
    rng, row = np.random.default_rng(1), np.arange(n_rows)
    subject, visit = row // 20, row % 20
    is_dose = visit % 5 == 0
    return pl.DataFrame(
        {
            "ID": subject + 1,
            "TIME": np.round(visit * 6 + np.where(is_dose, 0, rng.random(n_rows)), 2),
            "DV": np.where(is_dose, np.nan, rng.lognormal(1, 1, n_rows).round(3)),
            "AMT": np.where(is_dose, 100, np.nan),
            "EVID": is_dose.astype(int),
            "MDV": is_dose.astype(int),
            "CMT": 2 - is_dose,
            "WT": rng.normal(75, 12, n_rows).round(1)[subject],
            "AGE": rng.integers(18, 80, n_rows)[subject],
            "SEX": np.array(["F", "M"])[subject % 2],
        },
        nan_to_null=True,
    )


def medians(calls, repeats):
    """Seconds per call, taking turns so that a busy machine slows all alike."""
    seconds = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            start = time.process_time()
            call()
            seconds[name].append(time.process_time() - start)
    return {name: np.median(times) for name, times in seconds.items()}


def main(n_rows):
    warnings.simplefilter("ignore", spx.PmxWarning)
    table = study(n_rows)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pk.csv")
        table.pmx.write(path)
        reads = {
            "polars.read_csv": lambda: pl.read_csv(path, null_values="."),
            "spx.read, Polars": lambda: spx.read(path, "polars"),
            "spx.read, pandas": lambda: spx.read(path),
        }
        times = medians(reads, 9)
        for name, seconds in times.items():
            print(f"{name:24} {seconds:7.3f} s  {seconds / times['polars.read_csv']:.2f}x")
        text = path.read_text()
        for name, changed in {
            "not ASCII": text.replace(",F", ",É"),
            "spaces": text.replace(",", " "),
        }.items():
            path.write_text(changed, encoding="utf-8")
            seconds = medians({0: reads["spx.read, Polars"]}, 3)[0]
            print(f"{f'spx.read, {name}':24} {seconds:7.3f} s")
        for library, frame in (("Polars", table), ("pandas", table.to_pandas())):
            names = ("check", "with_tad", "expand_doses", "compress_doses", "subjects", "summary")
            calls = {name: getattr(frame.pmx, name) for name in names}
            calls["write"] = lambda frame=frame: frame.pmx.write(path)
            for name, seconds in medians(calls, 3).items():
                print(f"{f'{name}, {library}':24} {seconds:7.3f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
