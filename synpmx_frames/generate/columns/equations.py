"""Published equations of body size and renal function, tried before any formula is fitted."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from synpmx_frames.generate.columns import names
from synpmx_frames.generate.columns.formulas import (
    FITTED,
    Match,
    covers,
    is_level,
    judged,
    number,
)
from synpmx_frames.generate.columns.lookups import thinned
from synpmx_frames.generate.columns.rules import Formula
from synpmx_frames.generate.columns.sheet import Column
from synpmx_frames.numeric import median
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
    _ckd_epi(141, (-0.329, -0.411), -1.209, 0.993, 1.018),  # 2009
    # Body surface area (Du Bois, Mosteller, Haycock, Gehan and George)
    "0.007184 * POWER({weight}, 0.425) * POWER({height}, 0.725)",
    "SQRT({weight} * {height} / 3600)",
    "0.024265 * POWER({weight}, 0.5378) * POWER({height}, 0.3964)",
    "0.0235 * POWER({weight}, 0.51456) * POWER({height}, 0.42246)",
    # Fat-free mass (Janmahasatian), lean body mass (James) and ideal weight (Devine)
    f"9270 * {{weight}} / ({_by_sex(8780, 6680)} + {_by_sex(244, 216)} * {BMI})",
    f"{_by_sex(1.07, 1.1)} * {{weight}} - {_by_sex(148, 128)} * POWER({{weight}} / {{height}}, 2)",
    f"{_by_sex(45.5, 50.0)} + 2.3 * ({{height}} / 2.54 - 60)",
)
# Per quantity: a hint at its name and, for each unit, the range of its median and the conversion.
QUANTITIES: dict[str, tuple[str, list[tuple[float, float, float, str]]]] = {
    "age": ("AGE.*", [(12, 95, 1, "{}")]),
    "weight": ("(WT|WGT|WEIGHT|BW).*", [(3, 150, 1, "{}")]),
    "height": ("(HT|HGT|HEIGHT).*", [(50, 200, 1, "{}"), (0.5, 2, 100, "(100 * {})")]),
    "creatinine": (
        "(S_?CR|CREA|CR$).*",
        [(0.3, 6, 1, "{}"), (30, 500, 1 / MICROMOLES, f"({{}} / {MICROMOLES})")],
    ),
}
RESULTS = (0.2, 200)  # the range of the median of any of the equations
RACE_FACTOR = 1.159  # of CKD-EPI 2009
MIN_EXPLAINED = 0.8  # of the log of the column, by the logs of an equation's inputs
CLOSE = 0.02  # the relative error that rounding can explain
MAX_FACTOR = 0.002  # by which a constant such as 88.4 or 88.42 may differ


class Choice(NamedTuple):
    """A column that may hold a quantity, in the equations' unit."""

    sql: str
    values: np.ndarray  # on the rows being tried
    of: Column


def find_equation(y: Column, inputs: Sequence[Column], rows: np.ndarray) -> Match | None:
    if y.is_label or (y.x[rows] <= 0).any() or not RESULTS[0] < np.median(y.x[rows]) < RESULTS[1]:
        return None
    some = thinned(rows[y.x[rows] < y.x[rows].max()], FITTED)  # the largest may be a cap
    inputs = [x for x in inputs if covers(x, some) and not x.is_date]
    measured = [x for x in inputs if x.is_number and x.n_levels > 3 and not (x.x[some] <= 0).any()]
    if len(measured) < 2 or not (ranked := _by_relevance(y, measured, some)):
        return None
    medians = {x: median(x.x[some[x.is_filled[some]]]) for x in ranked}
    choices = {quantity: _choices(quantity, medians, some) for quantity in QUANTITIES}
    sexes = [x for x in inputs if x.is_label and len(x.levels) == 2]
    sexes.sort(key=lambda x: not re.match("SEX|GEND|FEMALE|MALE", names.words_of(x.name)))
    choices["female"] = [
        Choice(is_level(x, row), x.codes[some] == x.codes[row], x)
        for x in sexes[:MAX_CHOICES]
        for row in some[ragged.first_of_each(x.codes[some])]
        if x.is_filled[row] and x.holders[row] >= y.sheet.floor
    ]
    tried, made = _worked_out(choices, some)
    if not tried:
        return None
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = y.x[some, None] / made
    error = np.median(np.nan_to_num(np.abs(ratios - 1), nan=np.inf), axis=0)
    # Equations that differ only for women, or above a knot, are alike for half of the people.
    error = np.where(error < CLOSE, np.mean(~(np.abs(ratios - 1) < CLOSE), axis=0) + error, np.inf)
    if np.isinf(error[at := int(np.argmin(error))]):
        return None
    variants = _variants(y, tried[at], ratios[:, at], inputs, some)
    rules = (Formula(sql=sql, precision=y.precision.finest()) for sql in variants)
    matches = [match for rule in rules if (match := judged(y, rule, rows, 1, len(tried)))]
    # A published equation is the right way round, however loosely it holds.
    return Match(min(matches, key=lambda match: match.is_loose).rule) if matches else None


def _worked_out(choices: dict[str, list[Choice]], rows: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Each equation with each choice of distinct columns: its SQL, and a column of its results."""
    tried, results = [], [np.zeros(0)]
    for equation in EQUATIONS:
        slots, expression = _parsed(equation)
        every = product(*(choices[slot] for slot in slots))
        if ways := [way for way in every if len({own.of for own in way}) == len(slots)]:
            by_slot = dict(zip(slots, zip(*ways, strict=True), strict=True))
            table = {slot: np.concatenate([own.values for own in by_slot[slot]]) for slot in slots}
            results.append(
                pl.DataFrame(table, nan_to_null=True).select(expression)[:, 0].to_numpy()
            )
            tried += [
                equation.format(**{slot: own.sql for slot, own in zip(slots, way, strict=True)})
                for way in ways
            ]
    return tried, np.concatenate(results).reshape(len(tried), len(rows)).T


@cache
def _parsed(equation: str) -> tuple[list[str], pl.Expr]:
    """The quantities in it, and the equation on columns with their names."""
    slots = list(dict.fromkeys(re.findall(r"{(\w+)}", equation)))
    return slots, pl.sql_expr(equation.format(**{slot: sql_name(slot) for slot in slots}))


def _variants(
    y: Column, sql: str, ratio: np.ndarray, inputs: Sequence[Column], rows: np.ndarray
) -> Iterator[str]:
    """The equation with any factor for race and any cap, and then with its constant adjusted."""
    is_raised = np.abs(ratio / RACE_FACTOR - 1) < CLOSE
    if y.sheet.n_people(rows[is_raised]) >= y.sheet.floor:
        row = rows[is_raised][0]
        for x in (x for x in inputs if x.is_label and x.is_filled[row]):
            if np.mean((x.codes[rows] == x.codes[row]) == is_raised) > 0.97:
                sql += f" * CASE WHEN {is_level(x, row)} THEN {RACE_FACTOR} ELSE 1.0 END"
                break
    top = y.filled_rows[np.argmax(y.x[y.filled_rows])]
    is_capped = y.holders[top] >= y.sheet.floor and y.x[top] % 5 == 0
    form = f"LEAST({{}}, {number(y.x[top])})" if is_capped else "{}"
    yield form.format(sql)
    factor = np.median(ratio[np.abs(ratio - 1) < CLOSE])
    if abs(factor - 1) < MAX_FACTOR:
        yield form.format(f"{number(np.round(factor, 7))} * ({sql})")


def _by_relevance(y: Column, measured: list[Column], rows: np.ndarray) -> list[Column]:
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


def _choices(quantity: str, medians: dict[Column, float], rows: np.ndarray) -> list[Choice]:
    hint, units = QUANTITIES[quantity]
    found = [
        Choice(conversion.format(sql_name(x.name)), factor * x.x[rows], x)
        for x, middle in medians.items()
        for low, high, factor, conversion in units
        if low <= middle <= high
    ]
    hinted = [own for own in found if re.fullmatch(hint, names.words_of(own.of.name))]
    return hinted[:MAX_CHOICES] or found[: 2 * MAX_CHOICES]
