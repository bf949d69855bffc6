"""Published equations of body size and renal function, which no sum or product of powers gives."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import product

import numpy as np
import polars as pl

from synpmx_frames.generate.columns import names
from synpmx_frames.generate.columns.formulas import (
    FITTED,
    MIN_COVER,
    Match,
    is_level,
    judged,
    number,
)
from synpmx_frames.generate.columns.lookups import thinned
from synpmx_frames.generate.columns.rules import Formula
from synpmx_frames.generate.columns.sheet import Variable
from synpmx_frames.table import ragged
from synpmx_frames.table.roles import sql_name

MICROMOLES = 88.4  # of creatinine per litre, in 1 mg/dL
MAX_CHOICES = 2  # columns tried for each quantity


def _by_sex(female: object, male: object) -> str:
    return f"CASE WHEN {{female}} THEN {female} ELSE {male} END"


def _ckd_epi(
    scale: int, powers: tuple[float, float], above: float, aging: float, female: float
) -> str:
    ratio = f"{{creatinine}} / {_by_sex(0.7, 0.9)}"
    return (
        f"{scale} * POWER(LEAST({ratio}, 1), {_by_sex(*powers)}) * POWER(GREATEST({ratio}, 1), "
        f"{above}) * POWER({aging}, {{age}}) * {_by_sex(female, 1.0)}"
    )


BMI = "{weight} / POWER({height} / 100, 2)"
COCKCROFT_GAULT = "(140 - {age}) * {weight} / (72 * {creatinine})"
EQUATIONS = (
    f"{COCKCROFT_GAULT} * {_by_sex(0.85, 1.0)}",
    f"(140 - {{age}}) * {{weight}} / ({MICROMOLES} * {{creatinine}}) * {_by_sex(1.04, 1.23)}",
    COCKCROFT_GAULT,
    _ckd_epi(142, (-0.241, -0.302), -1.2, 0.9938, 1.012),  # 2021
    _ckd_epi(141, (-0.329, -0.411), -1.209, 0.993, 1.018),  # 2009, without its factor for race
    # Fat-free mass (Janmahasatian), lean body mass (James) and ideal weight (Devine)
    f"9270 * {{weight}} / ({_by_sex(8780, 6680)} + {_by_sex(244, 216)} * {BMI})",
    f"{_by_sex(1.07, 1.1)} * {{weight}} - {_by_sex(148, 128)} * POWER({{weight}} / {{height}}, 2)",
    f"{_by_sex(45.5, 50.0)} + 2.3 * ({{height}} / 2.54 - 60)",
)
# Per quantity: a hint at its name, and the range of its median in each unit, with the conversion.
QUANTITIES: dict[str, tuple[str, list[tuple[float, float, str]]]] = {
    "age": ("AGE.*", [(12, 95, "{}")]),
    "weight": ("(WT|WGT|WEIGHT|BW).*", [(30, 150, "{}")]),
    "height": ("(HT|HGT|HEIGHT).*", [(130, 200, "{}"), (1.3, 2, "(100 * {})")]),
    "creatinine": ("(S_?CR|CREA|CR$).*", [(0.3, 6, "{}"), (30, 500, f"({{}} / {MICROMOLES})")]),
}
RESULTS = (20, 200)  # the range of the median of any of the equations
MIN_EXPLAINED = 0.8  # of the log of the column, by the logs of an equation's inputs
MAX_FACTOR = 0.002  # by which a constant such as 88.4 or 88.42 may differ


def find_equation(y: Variable, inputs: Sequence[Variable], rows: np.ndarray) -> Match | None:
    some = thinned(rows, FITTED)
    if y.is_label or (y.x[some] <= 0).any() or not RESULTS[0] < np.median(y.x[some]) < RESULTS[1]:
        return None
    inputs = [x for x in inputs if x.is_filled[some].mean() >= MIN_COVER and not x.is_date]
    measured = [x for x in inputs if x.is_number and x.n_levels > 3 and np.nanmin(x.x[some]) > 0]
    if len(measured) < 2 or not (ranked := _by_relevance(y, measured, some)):
        return None
    choices = {quantity: _choices(quantity, ranked, some) for quantity in QUANTITIES}
    sexes = [x for x in inputs if x.is_label and x.series.drop_nulls().n_unique() == 2]
    sexes.sort(key=lambda x: not re.match("SEX|GEND|FEMALE|MALE", names.words_of(x.name)))
    choices["female"] = [
        (is_level(x, row), x)
        for x in sexes[:MAX_CHOICES]
        for row in some[ragged.first_of_each(x.codes[some])]
        if x.is_filled[row] and x.holders[row] >= y.sheet.floor
    ]
    tried = []
    for equation in EQUATIONS:
        slots = list(dict.fromkeys(re.findall(r"{(\w+)}", equation)))
        for chosen in product(*(choices[slot] for slot in slots)):
            if len(used := {x: None for _, x in chosen}) == len(slots):
                filled = {slot: sql for slot, (sql, _) in zip(slots, chosen, strict=True)}
                tried.append((equation.format(**filled), list(used)))
    if not tried:
        return None
    table = pl.DataFrame({x.name: x.series.gather(some) for x in inputs})
    made = table.select(pl.sql_expr(sql).alias(str(i)) for i, (sql, _) in enumerate(tried))
    ratios = made.select(
        pl.lit(pl.Series(y.x[some])).truediv(pl.col(n)).alias(n) for n in made.columns
    )
    error = ratios.select((pl.all() - 1).abs().quantile(0.8)).to_numpy()[0]
    sql, _ = tried[at := int(np.argmin(np.nan_to_num(error, nan=np.inf)))]
    factor = np.nan_to_num(np.array(ratios[str(at)].median(), float))
    for text in [sql] + [f"{number(np.round(factor, 7))} * ({sql})"] * bool(
        abs(factor - 1) < MAX_FACTOR
    ):
        rule = Formula(sql=text, precision=y.precision.finest())
        if match := judged(y, rule, rows, 1, len(tried)):
            return match
    return None


def _by_relevance(y: Variable, measured: list[Variable], rows: np.ndarray) -> list[Variable]:
    """The columns, led by those that explain most of log y; none if they explain little."""
    table = np.log(np.column_stack([x.x[rows] for x in (y, *measured)]))
    table = np.nan_to_num(table - np.nanmean(table, axis=0))
    total, ranked = table[:, 0] @ table[:, 0], []
    for _ in range(min(len(measured), 6)):
        gain = (table[:, 0] @ table[:, 1:]) ** 2 / ((table[:, 1:] ** 2).sum(axis=0) + 1e-12)
        ranked.append(measured[at := int(np.argmax(gain))])
        taken = table[:, at + 1]
        table = table - np.outer(taken, taken @ table / (taken @ taken + 1e-12))
    is_explained = table[:, 0] @ table[:, 0] < (1 - MIN_EXPLAINED) * total
    return list(dict.fromkeys(ranked + measured)) if is_explained else []


def _choices(quantity: str, ranked: list[Variable], rows: np.ndarray) -> list[tuple[str, Variable]]:
    hint, units = QUANTITIES[quantity]
    found = [
        (conversion.format(sql_name(x.name)), x)
        for x in ranked
        for low, high, conversion in units
        if low <= np.nanmedian(x.x[rows]) <= high
    ]
    hinted = [pair for pair in found if re.fullmatch(hint, names.words_of(pair[1].name))]
    return hinted[:MAX_CHOICES] or found[: 2 * MAX_CHOICES]
