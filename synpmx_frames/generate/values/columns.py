"""Columns with one value per subject, drawn from normal scores. Rare levels never come back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.generate.crowd import Crowd, best_hidden
from synpmx_frames.generate.precision import Precision
from synpmx_frames.generate.values.formulas import Formula
from synpmx_frames.generate.values.margins import Margin, folded
from synpmx_frames.numeric import square_root
from synpmx_frames.table.cells import finite_numbers

TRIES = 4
NUDGE = 0.25
ENOUGH_COVER = 0.5


@dataclass(frozen=True)
class Column:
    """One score's worth of a column: its values or, with `marks_missing`, where it has none."""

    name: str
    margin: Margin
    levels: list[Any]  # per class; None for the ordinary class
    precision: Precision | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)
    marks_missing: bool = False
    # Each is a value, and the cumulative shares between which it is drawn.
    heaps: list[tuple[float, float, float]] = field(default_factory=list)
    formula: Formula | None = None  # if so, the margin is that of its residual

    @property
    def is_measured(self) -> bool:
        return self.precision is not None


@dataclass(frozen=True)
class Scored:
    columns: list[Column]
    scores: np.ndarray  # subjects by columns; NaN where a value is missing or was too rare
    rare_values: dict[str, np.ndarray]  # of short numeric columns, which must not recur by chance
    crowd: Crowd | None  # the subjects' measured columns
    emptied: list[str]  # columns in which no value is held by enough people

    @property
    def is_label(self) -> np.ndarray:
        return np.array([not column.is_measured for column in self.columns], bool)


def away_from_subjects(
    scored: Scored,
    scores: np.ndarray,
    covariance: np.ndarray,
    arm: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The scores, nudged where their values would come close to one real subject's."""
    if not scored.crowd:
        return scores
    n, measured = len(scores), ~scored.is_label
    tries = np.tile(scores, (TRIES, 1))
    nudge = NUDGE * rng.standard_normal((len(tries) - n, measured.sum()))
    own = np.flatnonzero(measured)
    nudge = nudge @ square_root(covariance[np.ix_(own, own)])  # tight relations stay tight
    tries[n:, measured] = (tries[n:, measured] + nudge) / np.hypot(1, NUDGE)
    cover = scored.crowd.cover(as_points(scored.columns, tries, np.tile(arm, TRIES)))
    return tries[best_hidden(cover, np.tile(np.arange(n), TRIES), n, ENOUGH_COVER)]


def as_points(
    columns: list[Column], scores: np.ndarray, arm: np.ndarray, real: pl.DataFrame | None = None
) -> np.ndarray:
    """Subjects as points: a measured column gives its value, and any other its class."""
    coordinates = [arm]
    for column, score in zip(columns, scores.T, strict=True):
        kind, values = column.margin.at(np.zeros(len(score), int), score)
        if column.is_measured:
            values = np.where(
                kind == column.margin.ordinary, values, np.array(column.levels, float)[kind]
            )
            if real is not None:
                exact = finite_numbers(real[column.name]).to_numpy()
                values = np.where(np.isnan(exact), values, exact)
        coordinates.append(values if column.is_measured else kind)
    return np.column_stack(coordinates)


def draw_columns(
    columns: list[Column], scores: np.ndarray, blur: float, rng: np.random.Generator
) -> dict[str, pl.Series]:
    """The values at these scores. `blur` is 1 - closeness."""
    drawn: dict[str, pl.Series] = {}
    for column, score in zip(columns, scores.T, strict=True):
        values = _values_at(column, score, blur, rng)
        if column.marks_missing:
            values = drawn[column.name].set(values, None)
        drawn[column.name] = values.alias(column.name)
    waiting = {column.name: column.formula for column in columns if column.formula}
    while waiting:
        name = next(
            name for name, formula in waiting.items() if waiting.keys().isdisjoint(formula.inputs)
        )
        formula = waiting.pop(name)
        inputs = {other: drawn[other].to_numpy() for other in formula.inputs}
        drawn[name] = pl.Series(name, formula.values(drawn[name].to_numpy(), inputs))
    return drawn


def without_rare_values(drawn: dict[str, pl.Series], scored: Scored) -> dict[str, pl.Series]:
    """In a column of few values each is a level, so a draw that hits a rare one steps past it."""
    drawn = dict(drawn)
    for column in scored.columns:
        if column.precision and len(rare := scored.rare_values.get(column.name, ())):
            values = drawn[column.name].to_numpy()
            for _ in rare:
                stepped = column.precision.round(values + column.precision.step_at(values))
                values = np.where(np.isin(values, rare), stepped, values)
            drawn[column.name] = pl.Series(column.name, values, nan_to_null=True)
    return drawn


def _values_at(
    column: Column, score: np.ndarray, blur: float, rng: np.random.Generator
) -> pl.Series:
    from scipy.special import ndtr

    noise, redraw, choice = rng.standard_normal(len(score)), *rng.random((2, len(score)))
    kind, values = column.margin.at(np.zeros(len(score), int), score)
    if column.precision is None:
        flattened = np.cumsum(np.diff(column.margin.bounds[0]) ** (1 / (1 + blur)))
        kind = np.where(redraw < blur / 2, np.searchsorted(flattened / flattened[-1], choice), kind)
        return pl.Series(column.levels).gather(kind)
    is_ordinary = kind == column.margin.ordinary
    if blur and is_ordinary.any():
        centre, spread, h = values[is_ordinary].mean(), values[is_ordinary].std(), 1.5 * blur
        values = centre + (values - centre + h * spread * noise) / np.hypot(1, h)
    values = column.precision.round(folded(values, *column.bounds))
    for value, low, high in column.heaps:
        values[(ndtr(score) >= low) & (ndtr(score) < high)] = value
    return pl.Series(np.where(is_ordinary, values, np.array(column.levels, float)[kind]))
