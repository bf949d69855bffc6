"""What a trial summary holds, for the data owner who must decide whether it may leave."""

from __future__ import annotations

import numpy as np
import polars as pl

from synpmx_frames.generate.summary.protocol import Arm
from synpmx_frames.generate.values.population import DOSE_SCALE, Fit, Population


def support_of(fit: Fit) -> dict[str, int]:
    """How many subjects have a score on each covariate and endpoint."""
    population = fit.population
    columns, *series = (np.isfinite(part).sum(axis=0) for part in population.split(fit.scores))
    counts = [*columns, *(part[0] for part in series)]
    return dict(zip(_names(population), map(int, counts), strict=True))


def inventory(arms: list[Arm], population: Population, support: dict[str, int]) -> pl.DataFrame:
    lines: list[tuple[str, str, int, int]] = []
    for number, arm in enumerate(arms, 1):
        for quantity, rows in (
            ("planned doses", arm.is_dose),
            ("visit times and probabilities", ~arm.is_dose),
        ):
            if rows.any():
                lines.append((f"arm {number}", quantity, rows.sum(), arm.people[rows].min()))
        lines.append(
            (
                f"arm {number}",
                "rates of stopping, interruption and reduction",
                2 * len(arm.stopping) + 3,
                arm.subjects,
            )
        )
    names = iter(_names(population))
    for column, name in zip(population.columns, names, strict=False):
        if column.margin.ordinary >= 0:
            lines.append((name, "smoothed quantiles", column.margin.quantiles.size, support[name]))
        if shares := [
            s
            for s, level in zip(np.diff(column.margin.bounds[0]), column.levels, strict=True)
            if column.precision is None or level is not None
        ]:
            lines.append(
                (name, "shares of levels", len(shares), round(min(shares) * support[name]))
            )
    every = [*population.endpoints.values(), *population.trajectories.values()]
    for series, name in zip(every, names, strict=True):
        lines += [
            (name, "centre and scale over time", series.curve.coefficients.size, support[name]),
            (
                name,
                "residual quantiles and censored shares",
                series.margin.quantiles.size + series.margin.bounds.size,
                series.cells.people,
            ),
            (name, "principal-component loadings", series.variation.loadings.size, support[name]),
            (name, "residual variation", series.variation.noise.size + 1, support[name]),
        ]
    copula, fewest = population.copula, min(support.values(), default=0)
    lines.append(
        (
            "scores",
            "means by arm and regimen",
            copula.slopes.size,
            min(arm.subjects for arm in arms),
        )
    )
    lines.append(("scores", "covariances", copula.covariance.size, fewest))
    schema = {
        "part": pl.String,
        "quantity": pl.String,
        "numbers": pl.Int64,
        "fewest_subjects": pl.Int64,
    }
    return pl.DataFrame([(a, b, int(c), int(d)) for a, b, c, d in lines], schema, orient="row")


def _names(population: Population) -> list[str]:
    columns = [
        "dose scale"
        if c.name == DOSE_SCALE
        else f"{'missing' if c.marks_missing else 'covariate'} {c.name}"
        for c in population.columns
    ]
    endpoints = [f"endpoint {name}" for name in population.endpoints]
    return [*columns, *endpoints, *(f"covariate {name}" for name in population.trajectories)]
