"""What a trial summary holds, for the data owner who must decide whether it may leave."""

from __future__ import annotations

import numpy as np
import polars as pl

from synpmx_frames.generate.summary.protocol import Arm
from synpmx_frames.generate.values.population import DOSE_SCALE, Fit, Population

SCHEMA = {"part": str, "quantity": str, "numbers": int, "fewest_subjects": int}


def support_of(fit: Fit) -> dict[str, int]:
    """How many subjects have a score on each covariate and endpoint."""
    population = fit.population
    columns, *series = (np.isfinite(part).sum(axis=0) for part in population.split(fit.scores))
    counts = [*columns, *(part[0] for part in series)]
    return dict(zip(_names(population), map(int, counts), strict=True))


def inventory(arms: list[Arm], population: Population, support: dict[str, int]) -> pl.DataFrame:
    lines: list[tuple[str, str, int, int]] = []
    for number, arm in enumerate(arms, 1):
        part = f"arm {number}"
        kinds = {"planned doses": arm.is_dose, "visit times and probabilities": ~arm.is_dose}
        for quantity, rows in kinds.items():
            if rows.any():
                lines.append((part, quantity, rows.sum(), arm.people[rows].min()))
        rates = 2 * len(arm.stopping) + 3
        lines.append((part, "rates of stopping, interruption and reduction", rates, arm.subjects))
    names = iter(_names(population))
    for column, name in zip(population.columns, names, strict=False):
        if column.margin.ordinary >= 0:
            lines.append((name, "smoothed quantiles", column.margin.quantiles.size, support[name]))
        shares = np.diff(column.margin.bounds[0])
        shares = shares[[not column.is_measured or level is not None for level in column.levels]]
        if len(shares):
            rarest = round(shares.min() * support[name])
            lines.append((name, "shares of levels", len(shares), rarest))
    every = [*population.endpoints.values(), *population.trajectories.values()]
    for series, name in zip(every, names, strict=True):
        margins = series.margin.quantiles.size + series.margin.bounds.size
        lines += [
            (name, "centre and scale over time", series.curve.coefficients.size, support[name]),
            (name, "residual quantiles and censored shares", margins, series.cells.people),
            (name, "principal-component loadings", series.variation.loadings.size, support[name]),
            (name, "residual variation", series.variation.noise.size + 1, support[name]),
        ]
    copula, smallest_arm = population.copula, min(arm.subjects for arm in arms)
    lines += [
        ("scores", "means by arm and regimen", copula.slopes.size, smallest_arm),
        ("scores", "covariances", copula.covariance.size, min(support.values(), default=0)),
    ]
    return pl.DataFrame(lines, SCHEMA, orient="row")


def _names(population: Population) -> list[str]:
    columns = [
        "dose scale"
        if c.name == DOSE_SCALE
        else f"{'missing' if c.marks_missing else 'covariate'} {c.name}"
        for c in population.columns
    ]
    endpoints = [f"endpoint {name}" for name in population.endpoints]
    return [*columns, *endpoints, *(f"covariate {name}" for name in population.trajectories)]
