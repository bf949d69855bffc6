"""Fidelity and disclosure by generator, training size and output size."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
lazy from joblib import Parallel, delayed
lazy from matplotlib.figure import Figure

from synpmx_frames.errors import LimitError, OptionError, warn
from synpmx_frames.evaluate.metrics.base import generator as random_generator
from synpmx_frames.evaluate.metrics.inputs import Names, without_identifiers
from synpmx_frames.evaluate.metrics.matching import BINS, attack_columns
from synpmx_frames.evaluate.sweep_cell import PRDC, Scorer, is_generator, run_cell
from synpmx_frames.generate.flat import TableSynthesizer
from synpmx_frames.options import (
    as_list,
    known_names,
    require_between,
    require_choice,
    require_whole,
)
from synpmx_frames.progress import progress, shows_progress
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived, reads_real_data
from synpmx_frames.table.results import Result
lazy from synpmx_frames.evaluate.sweep_plot import draw

MAX_OUTPUT_SIZE = 1_000_000
TRAIN_SHARES = (0.25, 0.5, 0.75, 1)
OUTPUT_SHARES = (0.25, 0.5, 1, 2, 4)
CELL = ["generator", "n_train", "n_synthetic"]
SCHEMA = {
    "generator": str,
    "n_train": int,
    "n_synthetic": int,
    "repeat": int,
    "metric": str,
    "value": float,
    "seconds": float,
    "error": str,
}
PLOTTED = (*PRDC, "hamming_mean", "cap")


@dataclass(frozen=True, repr=False)
class Sweep(Result):
    """`table` has one row for each generator, training size, output size, repeat and metric.

    `seconds` is the time to fit, plus that output size's share of the time to draw. A fit that
    failed has null values and its `error`.
    """

    table: Frame
    n_holdout: int
    options: Mapping[str, Any]
    restricted: bool

    def title(self) -> str:
        return "Size sweep"

    def shown(self) -> dict[str, Any]:
        table, means = frames.to_polars(self.table), self._means()
        corner = means.filter(pl.col(size) == pl.col(size).max() for size in CELL[1:])
        return {
            "train sizes": _span(table["n_train"]),
            "output sizes": _span(table["n_synthetic"]),
            "holdout": self.n_holdout,
            "options": self.options,
            "failed fits": table.drop_nulls("error").n_unique(["generator", "n_train", "repeat"]),
            "at the largest sizes": corner.pivot("generator", index="metric", values="value"),
        }

    def largest_output(
        self,
        *,
        at_least: Mapping[str, float] | None = None,
        at_most: Mapping[str, float] | None = None,
    ) -> Frame:
        """Per generator and training size, the largest output size that meets every threshold.

        Parameters
        ----------
        at_least, at_most : dict, optional
            Thresholds by metric, as in `{"coverage": 0.9}`. They apply to the mean over repeats.

        Returns
        -------
        DataFrame
            The size is null where none meets them.
        """
        means = self._means()
        tests = []
        for limits, compare in ((at_least, pl.Expr.ge), (at_most, pl.Expr.le)):
            for metric, limit in (limits or {}).items():
                require_choice("metric", metric, means["metric"].unique().sort().to_list())
                require_between(f"The threshold for {metric}", limit, -1e300, 1e300)
                tests.append((compare(pl.col("value"), limit) & (pl.col("metric") == metric)).any())
        if not tests:
            raise OptionError("Give a threshold, as in at_least={'coverage': 0.9}.")
        cells = means.group_by(CELL, maintain_order=True).agg(meets=pl.all_horizontal(tests))
        largest = pl.col("n_synthetic").filter("meets").max()
        return derived(cells.group_by(CELL[:2], maintain_order=True).agg(largest), self.table)

    def plot(self, metrics: Names | None = None) -> Figure:
        """Each metric against output size: a column for each generator, a line for each training
        size."""
        means = self._means()
        known = means["metric"].unique(maintain_order=True).to_list()
        chosen = known_names("metrics", metrics, known) or [m for m in PLOTTED if m in known]
        return draw(means.filter(pl.col("metric").is_in(chosen)), chosen, self.restricted)

    def _means(self) -> pl.DataFrame:
        """Over repeats. One failed repeat makes the mean null, so that it meets no threshold."""
        value = pl.col("value")
        mean = pl.when(~value.has_nulls()).then(value.mean())
        return frames.to_polars(self.table).group_by(*CELL, "metric", maintain_order=True).agg(mean)


def _span(sizes: pl.Series) -> str:
    ordered = sizes.unique().sort()
    return f"{len(ordered)}, from {ordered[0]:,} to {ordered[-1]:,}"


@shows_progress
def sweep(
    data: Frame,
    generators: Any = ("avatar", "copula", "independent"),
    *,
    train_sizes: int | Iterable[int] | None = None,
    output_sizes: int | Iterable[int] | None = None,
    keys: Names | None = None,
    sensitive: Names | None = None,
    holdout: float | Frame = 0.2,
    repeats: int = 1,
    k: int = 5,
    bins: int = BINS,
    categorical: Names | None = None,
    n_jobs: int | None = None,
    seed: int = 0,
) -> Sweep:
    """Score generators on a flat table, at each training size and each output size.

    Each output is scored against its own training rows by prdc, by Hamming distance and, given
    `keys` and `sensitive`, by CAP.

    Parameters
    ----------
    data : DataFrame
        A table with a row a subject.
    generators : list or dict, default ("avatar", "copula", "independent")
        Each is a method of `spx.synthesize_table`, an object with `fit(table)` and `sample(n)`, or
        a function that returns one. A dict gives them names.
    train_sizes, output_sizes : int or list of int, optional
        By default, from a quarter to all of the rows, and from a quarter to four times as many.
    keys, sensitive : str or list of str, optional
        The columns that an attacker knows, and those to be guessed.
    holdout : float or DataFrame, default 0.2
        Real rows that no fit sees, or the share of `data` to withhold. The share shrinks if the
        largest training size needs the rows.
    repeats : int, default 1
        Fits for each training size.
    k, bins : int, default 5
        As in `spx.metrics.prdc` and `spx.metrics.hamming`.
    categorical : str or list of str, optional
        Numeric columns that hold codes.
    n_jobs : int, optional
        Processes to run on, as in joblib.
    seed : int, default 0
        The rows and seeds of all fits derive from it.

    Returns
    -------
    Sweep
        Its `table` has a row for each generator, size, repeat and metric. It also has `plot()` and
        `largest_output()`.

    Examples
    --------
    >>> table = spx.example(40).pmx.subjects()[["WT", "AGE", "SEX"]]
    >>> result = spx.sweep(table, ["copula"], train_sizes=30, output_sizes=[10, 40])
    >>> sorted(set(result.table["n_synthetic"]))
    [10, 40]
    """
    require_whole("repeats", repeats)
    require_whole("k", k)
    real = without_identifiers(frames.collected(data), "spx.sweep(df.pmx.features())")
    named = _named(generators, frames.column_names(real))
    attack = attack_columns(real, keys or [], sensitive or []) if keys or sensitive else None
    train_sizes = _sizes("train_sizes", train_sizes, k + 1, len(real))
    pool, withheld = _withheld(real, holdout, max(train_sizes, default=0), seed)
    train_sizes = train_sizes or _shares(TRAIN_SHARES, len(pool), k + 1)
    if len(pool) <= k:
        raise OptionError(f"{len(pool)} rows are left to train on, and k={k} needs {k + 1}.")
    output_sizes = _sizes("output_sizes", output_sizes, k + 1, MAX_OUTPUT_SIZE)
    output_sizes = output_sizes or _shares(OUTPUT_SHARES, len(pool), k + 1)
    scorer = Scorer(output_sizes, withheld, attack, k, bins, categorical)
    scorer.tables(real, real).binned(bins)  # so that a bad option is an error, not failed cells

    cells = [(name, n, repeat) for name in named for n in train_sizes for repeat in range(repeats)]

    def job(name: str, n_train: int, repeat: int) -> Any:
        # A cell's rows and seed do not depend on what else is in the sweep.
        rng = np.random.default_rng([seed, n_train, repeat])
        train = frames.take(real, np.sort(rng.choice(pool, n_train, replace=False)))
        return delayed(run_cell)(named[name], train, scorer, int(rng.integers(2**31)))

    results = Parallel(n_jobs, return_as="generator")(job(*cell) for cell in cells)
    rows = [
        (name, n_train, size, repeat, *rest)
        for found, (name, n_train, repeat) in zip(
            progress(results, "Sweeping", len(cells)), cells, strict=True
        )
        for size, *rest in found
    ]
    table = pl.DataFrame(rows, SCHEMA, orient="row")
    if len(failed := table.drop_nulls("error")):
        first = failed.row(0, named=True)
        warn(
            f"Some fits failed; see the column 'error'. The first was {first['generator']} on "
            f"{first['n_train']:,} rows, with {first['error']}"
        )
    options: dict[str, Any] = {"repeats": repeats, "k": k, "bins": bins, "seed": seed}
    options |= {"keys": attack[0], "sensitive": attack[1]} if attack else {}
    n_holdout = 0 if withheld is None else len(withheld)
    return Sweep(derived(table, data), n_holdout, options, reads_real_data(data))


def _named(generators: Any, columns: list[str]) -> dict[str, Any]:
    if not isinstance(generators, Mapping):
        listed = generators if isinstance(generators, list | tuple) else [generators]
        names = [
            g if isinstance(g, str) else getattr(g, "__name__", type(g).__name__) for g in listed
        ]
        if len(set(names)) < len(names):
            raise OptionError("Two generators have one name. Pass a dict, as in {'small': ...}.")
        generators = dict(zip(names, listed, strict=True))
    if not generators:
        raise OptionError("generators is empty. Name at least one, such as 'avatar'.")
    named = {}
    for name, given in generators.items():
        # Scores compare levels with the source's, so ours keep their real labels here.
        named[str(name)] = (
            TableSynthesizer(given, keep=columns) if isinstance(given, str) else given
        )
        if not (is_generator(named[str(name)]) or callable(given)):
            raise OptionError(f"The generator {name!r} needs the methods fit(table) and sample(n).")
    return named


def _sizes(name: str, given: int | Iterable[int] | None, least: int, most: int) -> list[int]:
    sizes = as_list(given)
    for size in sizes:
        require_whole(f"Each of {name}", size, least)
        if size > most:
            raise LimitError(f"{name} holds {size:,}, but can go up to {most:,} rows only.")
    return sorted(set(map(int, sizes)))


def _shares(shares: Sequence[float], n: int, least: int) -> list[int]:
    return sorted({max(least, round(share * n)) for share in shares})


def _withheld(real: Frame, holdout: Any, needed: int, seed: int) -> tuple[np.ndarray, Frame | None]:
    """The positions to train from, and the holdout table."""
    order = random_generator(seed).permutation(len(real))
    if not isinstance(holdout, int | float | None):
        return order, frames.collected(holdout)
    require_between("holdout", holdout or 0, 0, 0.9)
    size = min(round((holdout or 0) * len(real)), len(real) - needed)
    return order[size:], frames.take(real, order[:size]) if size else None
