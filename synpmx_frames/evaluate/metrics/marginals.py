"""Column by column, and pair by pair: how far the synthetic distributions are from the real."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
import polars as pl

from synpmx_frames.evaluate.metrics.base import Metric
from synpmx_frames.evaluate.metrics.inputs import ColumnOptions, Tables, read_tables
from synpmx_frames.progress import shows_progress
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived

# The largest swing of a Brownian bridge averages this much; a walk of n steps falls short of it.
MEAN_KOLMOGOROV = np.sqrt(np.pi / 2) * np.log(2)
OVERSHOOT = 0.5826
MIN_PAIRS = 3
SCHEMA = {"column": str, "measure": str} | dict.fromkeys(
    ["distance", "expected", "real_missing", "synthetic_missing"], float
)


@dataclass(frozen=True, repr=False, kw_only=True)
class Marginal(Metric):
    TITLE = "Marginal distributions and rank correlations"
    MEANING = "mean_distance"

    correlation_error: float | None = None
    table: Frame = None
    correlations: Frame = None
    autocorrelations: Frame = None  # event tables only

    def shown(self) -> dict[str, Any]:
        return {name: part for name, part in super().shown().items() if name != "correlations"}


@shows_progress
def marginal(real: Frame, synthetic: Frame, **options: Unpack[ColumnOptions]) -> Marginal:
    """The mean distance between the two tables' columns, from 0 (alike) to 1.

    Parameters
    ----------
    real, synthetic : DataFrame
        The two tables.
    **options
        `columns`, `categorical` and `weights`, which `help(spx.metrics)` explains.

    Returns
    -------
    Metric
        `table` has each column's Kolmogorov-Smirnov or total variation distance, and its missing
        rates. `correlations` has the Spearman correlation of each numeric pair, worst first, and
        `correlation_error` is their mean absolute difference.

    Examples
    --------
    >>> real = pd.DataFrame({"SEX": ["F", "F", "M", "M"]})
    >>> spx.metrics.marginal(real, pd.DataFrame({"SEX": ["F", "M", "M", "M"]})).value
    0.25
    """
    tables = read_tables(real, synthetic, **options)
    if reason := tables.shortfall(real=1, synthetic=1):
        return tables.result(Marginal, reason=reason)
    rows = [
        (
            name,
            "total variation" if name in tables.levels else "Kolmogorov-Smirnov",
            *_distance(ours[~np.isnan(ours)], theirs[~np.isnan(theirs)], name in tables.levels),
            np.isnan(ours).mean(),
            np.isnan(theirs).mean(),
        )
        for name, ours, theirs in zip(tables.names, *(v.T for v in tables.values), strict=True)
    ]
    table = pl.DataFrame(rows, SCHEMA, orient="row")
    correlations = _correlations(tables.only(~tables.is_category))

    def weighted_mean(column: str) -> float | None:
        cells = table[column].to_numpy()
        known = ~np.isnan(cells)
        return (
            float(np.average(cells[known], weights=tables.weights[known])) if any(known) else None
        )

    return tables.result(
        Marginal,
        value=weighted_mean("distance"),
        expected=weighted_mean("expected"),
        correlation_error=correlations["difference"].abs().mean(),
        table=derived(table, *tables.frames),
        correlations=derived(correlations, *tables.frames),
    )


def _distance(
    real: np.ndarray, synthetic: np.ndarray, is_category: bool
) -> tuple[float | None, float | None]:
    """The distance, and roughly what two samples of one population would give."""
    n, m = len(real), len(synthetic)
    if not n or not m:
        return (1.0 if n or m else None), None  # a column that one table lost is as far as can be
    _, level, counts = np.unique(np.append(real, synthetic), False, True, True)
    in_real = np.bincount(level[:n], minlength=len(counts))
    gap = in_real / n - (counts - in_real) / m
    share, noise = counts / (n + m), np.sqrt(1 / n + 1 / m)
    if is_category:
        expected = noise * np.sqrt(share * (1 - share) / (2 * np.pi)).sum()
        return np.abs(gap).sum() / 2, expected
    expected = noise * (MEAN_KOLMOGOROV - OVERSHOOT * (share**1.5).sum())
    return np.abs(np.cumsum(gap)).max(), expected if len(counts) > 1 else 0.0


def _correlations(tables: Tables) -> pl.DataFrame:
    left, right = np.triu_indices(len(tables.names), 1)
    real, synthetic = (
        pd.DataFrame(side).rank().corr(min_periods=MIN_PAIRS).to_numpy()[left, right]
        for side in tables.values
    )
    names = pl.Series(tables.names, dtype=pl.String)
    pairs = {"column": names.gather(left), "other": names.gather(right)}
    # A column that the generator made constant has lost its correlations; it is not excused.
    difference = np.nan_to_num(synthetic) - real
    figures = {"real": real, "synthetic": synthetic, "difference": difference}
    table = pl.DataFrame(pairs | figures, nan_to_null=True)
    worst = pl.col("difference").abs()
    return table.sort(worst, descending=True, nulls_last=True, maintain_order=True)
