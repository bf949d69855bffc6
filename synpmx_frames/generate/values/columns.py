"""Columns with one value per subject, as normal scores and back. Rare levels never come back."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.generate.crowd import MAX_CROWD, Crowd, best_hidden, crowd_of
from synpmx_frames.generate.precision import Precision, precision_of
from synpmx_frames.generate.sharing import holders, nearest_of
from synpmx_frames.generate.values.blend import square_root
from synpmx_frames.generate.values.formulas import Formula, find_formulas
from synpmx_frames.generate.values.margins import (
    Margin,
    fit_margin,
    folded,
    natural_bounds,
    point_masses,
    with_atoms,
)
from synpmx_frames.table.ragged import codes_of, group_mean

MAX_CODES = 12
FEW_VALUES = 8
UNROUNDED = Precision(12, 1e-12)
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
    heaps: list[tuple[float, float, float]] = field(
        default_factory=list
    )  # value, and its shares from, to
    formula: Formula | None = None  # if so, the margin is that of its residual


@dataclass(frozen=True)
class Scored:
    columns: list[Column]
    scores: np.ndarray  # subjects by columns; NaN where a value is missing or was too rare
    rare_values: dict[str, np.ndarray]  # of short numeric columns, which must not recur by chance
    crowd: Crowd | None  # the subjects' measured columns
    emptied: list[str]  # columns in which no value is held by enough people

    @property
    def is_label(self) -> np.ndarray:
        return np.array([not _is_measured(column) for column in self.columns], bool)


def score_columns(
    table: pl.DataFrame,
    categorical: Collection[str],
    arm: np.ndarray,
    person: np.ndarray,
    floor: int,
) -> Scored:
    fitted: dict[str, list[tuple[Column, np.ndarray]]] = {}
    rare_values = {}
    for column in table:
        if column.name not in categorical:
            values = column.cast(pl.Float64).to_numpy()
            values = np.where(np.isfinite(values), values, np.nan)
            fitted[column.name] = _numeric(column.name, values, person, floor)
            if len(np.unique(values[~np.isnan(values)])) <= FEW_VALUES:
                rare_values[column.name] = values[holders(person, values) < floor]
    plain = {
        name: table[name].cast(pl.Float64).to_numpy()
        for name, parts in fitted.items()
        if len(parts) == 1 and parts[0][0].levels == [None] and not np.isnan(parts[0][1]).any()
    }
    formulas = find_formulas({name: v for name, v in plain.items() if name not in rare_values})
    for name, formula in formulas.items():
        residual = formula.residual(plain[name], plain)
        margin, scores = _fit(
            np.zeros(len(person), int), 1, 0, residual, np.ones(len(person), bool)
        )
        fitted[name] = [(Column(name, margin, [None], UNROUNDED, formula=formula), scores)]
        table = table.with_columns(pl.Series(name, residual))
    for column in table:
        if column.name in categorical:
            known = [scores for parts in fitted.values() for _, scores in parts]
            fitted[column.name] = _categorical(column, known, person, floor)
    parts = [part for name in table.columns for part in fitted[name]]
    scores = np.array([scores for _, scores in parts]).reshape(-1, len(person)).T
    emptied = [c.name for c in table if not fitted[c.name] and c.count()]
    columns = [column for column, _ in parts]
    crowd = None
    if any(map(_is_measured, columns)) and len(person) <= MAX_CROWD:
        crowd = crowd_of(_points(columns, np.nan_to_num(scores), arm, table))
    return Scored(columns, scores, rare_values, crowd, emptied)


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
    n, measured = len(scores), list(map(_is_measured, scored.columns))
    tries = np.tile(scores, (TRIES, 1))
    nudge = NUDGE * rng.standard_normal((len(tries) - n, sum(measured)))
    own = np.flatnonzero(measured)
    nudge = nudge @ square_root(covariance[np.ix_(own, own)])  # tight relations stay tight
    tries[n:, measured] = (tries[n:, measured] + nudge) / np.hypot(1, NUDGE)
    cover = scored.crowd.cover(_points(scored.columns, tries, np.tile(arm, TRIES)))
    return tries[best_hidden(cover, np.tile(np.arange(n), TRIES), n, ENOUGH_COVER)]


def _points(
    columns: list[Column], scores: np.ndarray, arm: np.ndarray, real: pl.DataFrame | None = None
) -> np.ndarray:
    """Subjects as points: a measured column gives its value, and any other its class."""
    coordinates = [arm]
    for column, score in zip(columns, scores.T, strict=True):
        kind, values = column.margin.at(np.zeros(len(score), int), score)
        if _is_measured(column):
            values = np.where(
                kind == column.margin.ordinary, values, np.array(column.levels, float)[kind]
            )
            if real is not None:
                exact = real[column.name].cast(pl.Float64).to_numpy()
                values = np.where(np.isfinite(exact), exact, values)
        coordinates.append(values if _is_measured(column) else kind)
    return np.column_stack(coordinates)


def _is_measured(column: Column) -> bool:
    return column.precision is not None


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


def _fit(
    kind: np.ndarray, n_kinds: int, ordinary: int, values: np.ndarray, used: np.ndarray
) -> tuple[Margin, np.ndarray]:
    margin, ranks = fit_margin(np.zeros(len(kind), int), kind, n_kinds, ordinary, values)
    scores = np.full(len(used), np.nan)
    scores[used] = ranks.scores()
    return margin, scores


def _numeric(
    name: str, values: np.ndarray, person: np.ndarray, floor: int
) -> list[tuple[Column, np.ndarray]]:
    known = ~np.isnan(values)
    present, who = values[known], person[known]
    if len(np.unique(who)) < floor:
        return []
    precision, bounds, heaps = None, (-np.inf, np.inf), []
    if len(atoms := shared_codes(present, who, floor)):
        present = atoms[nearest_of(present, atoms)]
    else:
        atoms, precision = point_masses(present, who, floor), precision_of(present)
        # A shared value among the ordinary ones, such as a round number, keeps its place there.
        if len(np.unique(others := present[~np.isin(present, atoms)])) >= FEW_VALUES:
            is_inner = (atoms > others.min()) & (atoms < others.max())
            heaps = [
                (float(v), float((present < v).mean()), float((present <= v).mean()))
                for v in atoms[is_inner]
            ]
            atoms = atoms[~is_inner]
    kind, levels, ordinary = with_atoms(present, atoms)
    if precision and ordinary >= 0:
        if len(np.unique(who[kind == ordinary])) < max(floor, 3):
            # Too few to blend: they join the nearest shared value, or the column goes.
            if not len(atoms):
                return []
            kind, levels, ordinary = nearest_of(present, atoms), atoms, -1
        else:
            bounds = natural_bounds(present[kind == ordinary], atoms, precision.step)
    margin, scores = _fit(kind, len(levels), ordinary, present, known)
    named = [None if np.isnan(level) else level for level in levels.tolist()]
    parts = [
        (
            Column(name, margin, named, precision if ordinary >= 0 else None, bounds, heaps=heaps),
            scores,
        )
    ]
    if len(np.unique(person[~known])) >= floor:
        margin, scores = _fit((~known).astype(int), 2, -1, values, np.ones(len(known), bool))
        parts.append((Column(name, margin, [False, True], marks_missing=True), scores))
    return parts


def shared_codes(values: np.ndarray, person: np.ndarray, floor: int) -> np.ndarray:
    """The shared levels of a numeric column that holds codes or grades; none for a measurement."""
    levels = np.unique(values)
    limit = MAX_CODES if (levels == np.rint(levels)).all() else FEW_VALUES
    if len(levels) > limit:
        return levels[:0]
    is_shared = holders(person, values) >= floor
    are_codes = is_shared.mean() >= 0.75 or len(levels) <= 2
    return np.unique(values[is_shared]) if are_codes else levels[:0]


def _categorical(
    column: pl.Series, known: list[np.ndarray], person: np.ndarray, floor: int
) -> list[tuple[Column, np.ndarray]]:
    """Missing is a level like any other. Levels are put in the order that the other scores give."""
    codes = codes_of(column)
    used = holders(person, codes) >= floor
    if not column.filter(used).count():
        return []
    _, first, kind = np.unique(codes[used], return_index=True, return_inverse=True)
    order = np.arange(len(first))
    if known and len(first) > 2:
        others = np.nan_to_num(np.array(known)[:, used])
        means = np.column_stack([group_mean(scores, kind, len(first)) for scores in others])
        weighted = means * np.sqrt(np.bincount(kind))[:, None]
        axis = np.linalg.eigh(weighted.T @ weighted)[1][:, -1]
        order = np.argsort(means @ (axis * np.sign(axis.sum())), kind="stable")
    margin, scores = _fit(np.argsort(order)[kind], len(first), -1, np.zeros(len(kind)), used)
    return [(Column(column.name, margin, column.filter(used)[first[order]].to_list()), scores)]
