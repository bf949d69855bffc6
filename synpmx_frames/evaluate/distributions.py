"""The values of each endpoint and covariate, their summaries, and whether their spread survived."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.evaluate.features import covariate_features
from synpmx_frames.evaluate.sides import open_sides
from synpmx_frames.evaluate.strata import stratum_of
from synpmx_frames.evaluate.timeline import observed_endpoints
from synpmx_frames.table.cells import MISSING_LABEL
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived
from synpmx_frames.table.study import Study

RESAMPLES = 1000
MAX_RESAMPLED_UNITS = 200  # more subjects than this are resampled in batches
SPREAD_COVERAGE = 0.99  # a bootstrap of a dozen subjects is too narrow at a nominal 95%
HARMLESS_SD_RATIO = 1.1  # passes however large the study is
SMALLEST_SD_RATIO = 1e-3
QUANTILES = {"min": 0, "q25": 0.25, "median": 0.5, "q75": 0.75, "max": 1}
TAGS = ("variable", "role", "table")
SUMMARY_SCHEMA = {
    **dict.fromkeys(["stratum", "variable", "role", "level", "table"], pl.String),
    **dict.fromkeys(["n", "missing"], pl.Int64),
    **dict.fromkeys(["proportion", "mean", "sd", *QUANTILES], pl.Float64),
}


@dataclass(frozen=True)
class Variable:
    name: str
    role: str  # "endpoint", with a value per sample, or "covariate", with one per subject
    values: pl.Series  # Float64, or String for a category
    subject: np.ndarray


@dataclass(frozen=True)
class Spread:
    """The synthetic-to-source SD ratio that is most out of line, and its range by resampling."""

    variable: str
    role: str
    ratio: float
    interval: tuple[float, float]


def distributions(
    frame: Frame, synthetic: Frame | None = None, *, by: str | Sequence[str] | None = None
) -> Frame:
    """Summarise every endpoint and covariate, beside the synthetic table's if one is given.

    Parameters
    ----------
    synthetic : DataFrame, optional
        The synthetic table, which is read with the source's roles.
    by : str or list of str, optional
        Strata or covariates to summarise within.

    Returns
    -------
    DataFrame
        A number gets a row with n, mean, SD and quartiles, and a category a row for each level. A
        covariate counts once for each subject.

    Examples
    --------
    >>> summary = spx.example(12).pmx.distributions()
    >>> summary[summary["variable"] == "WT"]["n"].tolist()
    [12]
    """
    sides = open_sides(frame, synthetic)
    return derived(summary_table(sides, by), *(study.frame for study in sides.values()))


def variables(study: Study, source: Study) -> list[Variable]:
    """The study's values of the source's endpoints and covariates; empty where it has none."""
    events, found = study.events, []
    for name in observed_endpoints(source.events):
        rows = events.is_endpoint(name)
        values = pl.Series(np.where(events.is_observation, events.dv, np.nan)[rows]).fill_nan(None)
        found.append(Variable(name, "endpoint", values, events.subject[rows]))
    held = covariate_features(study, source)
    for name in source.baseline.columns[1:]:
        dtype = pl.String if source.is_categorical(name) else pl.Float64
        values = held[name] if name in held else pl.Series(name, dtype=dtype)
        found.append(Variable(name, "covariate", values, np.arange(len(values))))
    return found


def summary_table(sides: dict[str, Study], by: str | Sequence[str] | None = None) -> pl.DataFrame:
    source, value = next(iter(sides.values())), pl.col("value")
    group = ["at", "stratum"]  # the variable's position, and the level of `by`
    parts = [pl.DataFrame(schema=SUMMARY_SCHEMA | {"at": pl.Int64})]
    for side, study in sides.items():
        stratum, every = stratum_of(study, source, by), variables(study, source)
        summaries = []
        if (rows := _stacked(every, stratum, pl.String)) is not None:
            counts = rows.group_by(*group, level=value.fill_null(MISSING_LABEL)).agg(n=pl.len())
            summaries.append(counts.with_columns(proportion=pl.col("n") / pl.sum("n").over(group)))
        if (rows := _stacked(every, stratum, pl.Float64)) is not None:
            quantiles = {name: value.quantile(q, "linear") for name, q in QUANTILES.items()}
            moments = {"missing": value.null_count(), "mean": value.mean(), "sd": value.std()}
            summaries.append(rows.group_by(group).agg(n=value.count(), **moments, **quantiles))
        tags = pl.DataFrame([(v.name, v.role, side) for v in every], TAGS, orient="row")
        parts += [part.hstack(tags[part["at"]]) for part in summaries]
    table = pl.concat(parts, how="diagonal_relaxed")
    return table.sort("at", "stratum", "level", "table").drop("at", *([] if by else ["stratum"]))


def _stacked(every: list[Variable], stratum: pl.Series, dtype: Any) -> pl.DataFrame | None:
    """The values of the variables of one dtype, each with its variable's position and stratum."""
    if not (chosen := {at: one for at, one in enumerate(every) if one.values.dtype == dtype}):
        return None
    subjects = [one.subject for one in chosen.values()]
    columns = {
        "at": np.repeat(list(chosen), list(map(len, subjects))),
        "stratum": stratum[np.concatenate(subjects)],
        "value": pl.concat([one.values for one in chosen.values()]),
    }
    return pl.DataFrame(columns)


def worst_spread(source: Study, synthetic: Study, seed: int) -> Spread | None:
    """Compare SD ratios with those between two resamples of the source's subjects.

    Each ratio is judged on its own variability, so that a heavy-tailed concentration cannot hide
    a shrunken covariate, and the interval allows for the number of variables. None if no variable
    has a spread in the source and two values in the synthetic table.
    """
    pairs = [
        (real, made)
        for real, made in zip(variables(source, source), variables(synthetic, source), strict=True)
        if real.values.dtype != pl.String
        and real.values.drop_nulls().n_unique() > 1
        and made.values.count() > 1
    ]
    if not pairs:
        return None
    n, m = source.events.n_subjects, synthetic.events.n_subjects
    units, rng = min(n, MAX_RESAMPLED_UNITS), np.random.default_rng(seed)
    moments = np.stack([_moments(real, units) for real, _ in pairs], axis=-1)
    first, second = (
        _sd(rng.multinomial(max(size * units // n, 1), [1 / units] * units, RESAMPLES) @ moments)
        for size in (n, m)
    )
    null = np.abs(np.log(second / first))
    scale = np.quantile(null, 0.95, axis=0) + 1e-9
    reach = scale * max(np.quantile((null / scale).max(axis=1), SPREAD_COVERAGE), 1)
    reach = reach.clip(np.log(HARMLESS_SD_RATIO))
    sds = np.array([[side.values.std() for side in pair] for pair in pairs])
    ratios = sds[:, 1] / sds[:, 0]
    worst = np.argmax(np.abs(np.log(ratios.clip(SMALLEST_SD_RATIO**2))) / reach)
    interval = float(np.exp(-reach[worst])), float(np.exp(reach[worst]))
    return Spread(pairs[worst][0].name, pairs[worst][0].role, float(ratios[worst]), interval)


def _moments(variable: Variable, units: int) -> np.ndarray:
    """Count, sum and sum of squares of the standardised values, per subject or batch of them."""
    values = variable.values.to_numpy()
    is_known = ~np.isnan(values)
    values, unit = values[is_known], variable.subject[is_known] % units
    values = (values - values.mean()) / values.std()
    return np.stack([np.bincount(unit, values**power, units) for power in range(3)])


def _sd(moments: np.ndarray) -> np.ndarray:
    count, total, squares = moments
    variance = (squares - total**2 / count.clip(1)) / (count - 1).clip(1)
    return np.sqrt(variance.clip(SMALLEST_SD_RATIO**2))
