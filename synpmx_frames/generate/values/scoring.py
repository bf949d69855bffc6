"""Fit columns with one value per subject, and give each subject their normal scores."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import polars as pl

from synpmx_frames.generate.crowd import MAX_CROWD, crowd_of
from synpmx_frames.generate.precision import UNROUNDED, precision_of
from synpmx_frames.generate.sharing import holders
from synpmx_frames.generate.values.columns import Column, Scored, as_points
from synpmx_frames.generate.values.formulas import find_formulas
from synpmx_frames.generate.values.margins import (
    Margin,
    fit_margin,
    natural_bounds,
    point_masses,
    with_atoms,
)
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table.cells import finite_numbers
from synpmx_frames.table.ragged import codes_of, group_mean

MAX_CODES = 12
FEW_VALUES = 8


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
            values = finite_numbers(column).to_numpy()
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
    if any(column.is_measured for column in columns) and len(person) <= MAX_CROWD:
        crowd = crowd_of(as_points(columns, np.nan_to_num(scores), arm, table))
    return Scored(columns, scores, rare_values, crowd, emptied)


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
    if len(atoms := _shared_codes(present, who, floor)):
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
    precision = precision if ordinary >= 0 else None
    parts = [(Column(name, margin, named, precision, bounds, heaps=heaps), scores)]
    if len(np.unique(person[~known])) >= floor:
        margin, scores = _fit((~known).astype(int), 2, -1, values, np.ones(len(known), bool))
        parts.append((Column(name, margin, [False, True], marks_missing=True), scores))
    return parts


def _shared_codes(values: np.ndarray, person: np.ndarray, floor: int) -> np.ndarray:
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
