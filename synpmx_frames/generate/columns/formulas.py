"""Find formulas: sums, products of powers, logarithms, and whole days or years.

Least squares picks the inputs. The formula is adopted only if it then gives the column up to
rounding, with its coefficients made as simple as that allows.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from synpmx_frames.generate.columns.least_squares import (
    complete,
    free_fit,
    selections,
    simplest,
    standard,
    without_slips,
)
from synpmx_frames.generate.columns.lookups import cells, thinned
from synpmx_frames.generate.columns.rescaled import Line, moved_ends
from synpmx_frames.generate.columns.rules import MAX_EXPRESSION, ColumnRule, Copy, Formula
from synpmx_frames.generate.columns.sheet import Column, needed, surprise
from synpmx_frames.generate.precision import Precision
from synpmx_frames.numeric import median
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import finite_floats
from synpmx_frames.table.roles import sql_name

FITTED = 200  # rows
MAX_TERMS = 12
MIN_COVER = 0.8  # of the column's rows, on which each input must be filled
NOISE = 2e-6  # relative: single precision, or six digits in a text file
COARSE = 0.25  # SDs; a column rounded more than this must be matched exactly
MIN_DISTINCT = 8
EXACT = Precision(9, 1e-9)
# Hours, days, weeks, cycles, months and years, in one another's units.
UNITS = np.array([1, 7, 10, 12, 21, 24, 28, 30.4375, 60, 168, 365.25, 365, 504, 672, 1440])


class Match(NamedTuple):
    rule: ColumnRule
    is_loose: bool = False  # it holds only if its inputs were rounded after it was worked out


class Candidate(NamedTuple):
    rule: Formula  # as the source has it
    released: Formula | None = None  # in its place, if its constants are one person's values


@dataclass(frozen=True)
class Operand:
    sql: str
    values: np.ndarray  # on the rows being fitted
    of: Column
    is_factor: bool = False  # 0 or 1; in a product it stands for a factor, such as 0.85 for women


@dataclass(frozen=True)
class Scales:
    log_y: bool
    log_x: bool
    most: int  # terms
    shift: float = 0  # added to y; a percentage change is a ratio less 100


SUM, PRODUCT = Scales(False, False, MAX_TERMS), Scales(True, True, 5)
OTHERS = Scales(False, True, 2), Scales(True, False, 1)


def find_copy(y: Column, inputs: Sequence[Column], rows: np.ndarray) -> Match | None:
    some = thinned(rows, FITTED)
    for x in inputs:
        if x.is_text != y.is_text or x.is_date != y.is_date or x.is_number != y.is_number:
            continue
        if np.count_nonzero(x.comparable[some] == y.comparable[some]) / len(some) >= MIN_COVER:
            is_wrong = x.comparable[rows] != y.comparable[rows]
            if _is_adopted(y, [x], rows, is_wrong, np.zeros(len(rows)), 0, len(inputs)):
                return Match(Copy(of=x.name))
    return None


def covers(x: Column, rows: np.ndarray) -> bool:
    return bool(len(rows) and np.count_nonzero(x.is_filled[rows]) / len(rows) >= MIN_COVER)


def find_formula(y: Column, inputs: Sequence[Column], rows: np.ndarray) -> Match | None:
    """`rows` are those on which the column has a value."""
    some = thinned(rows, FITTED)
    inputs = [x for x in inputs if covers(x, some) and x.varies]
    numbers = [Operand(sql_name(x.name), x.x[some], x) for x in inputs if x.is_number]
    if not numbers or np.ptp(y.x[some]) == 0:
        return None
    plain = [term for term in numbers if not term.of.is_date]
    factors = [_factor(x, some) for x in inputs if x.is_label and x.n_levels == 2]
    searches = [(SUM, numbers)]
    if not y.is_label:
        searches += [(PRODUCT, plain + [term for term in factors if term])]
        searches += [(scales, plain) for scales in OTHERS]
        searches += [(replace(PRODUCT, shift=100), plain)] * bool(-100 < y.x[some].min() < 0)
    whole = _whole_units(y, numbers, some) if y.is_whole else ()
    loose, slack = None, _slack(y, some)
    fitted = (_fitted(y, terms, some, slack, scales) for scales, terms in searches)
    for rule, released in chain(*fitted, map(Candidate, whole)):
        n = len(rule.inputs)
        match = judged(y, rule, rows, n + 1, len(inputs) ** n)
        if match and released:
            match = match._replace(rule=released)
        if match and not match.is_loose:
            return match
        loose = loose or match
    return loose


def judged(y: Column, rule: Formula, rows: np.ndarray, n_fitted: int, n_tried: int) -> Match | None:
    """The formula, if it gives the column up to its own rounding, or that of its inputs too."""
    inputs = [y.sheet[name] for name in rule.inputs]
    # Some formula passes through any few points, however many people share them.
    points = len(ragged.first_of_each(*(x.codes[rows] for x in inputs)))
    if points < (3 * n_fitted if re.search(r"\d\.\d", rule.sql) else n_fitted + 1):
        return None
    # Over a narrow range, a product of many powers comes close to any smooth function.
    is_odd = len(inputs) > 2 and re.search(r"POWER\([^,]*, \d+\.\d{5}", rule.sql)
    for is_loose in () if is_odd else (False, True):
        if is_loose and not (rule.precision and _rounded_inputs(y, rule)):
            break
        known, is_wrong, slack = misfits(y, rule, rows, is_loose)
        lacking = np.setdiff1d(rows, known, assume_unique=True)
        if y.sheet.n_people(lacking) > (1 - MIN_COVER) * y.sheet.n_people(rows):
            return None
        if _is_adopted(y, inputs, known, is_wrong, slack, n_fitted, n_tried):
            return Match(rule if is_loose else _unrounded(y, rule, known), is_loose)
    return None


def _unrounded(y: Column, rule: Formula, rows: np.ndarray) -> Formula:
    """A column that was never rounded keeps the odd decimals of its inputs, such as 0.083 h."""
    if not rule.precision or rule.precision.decimals >= EXACT.decimals or y.is_whole:
        return rule
    exact = rule.model_copy(update={"precision": EXACT})
    is_wrong = np.abs(exact.values(y.sheet.rows, y.name).to_numpy() - y.x)[rows] > 1e-8
    return rule if is_wrong.any() else exact


def misfits(
    y: Column, rule: Formula, rows: np.ndarray, is_loose: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows on which the formula has a value, whether it is wrong there, and by what measure."""
    sheet, unrounded = y.sheet, rule.model_copy(update={"precision": None})
    made = finite_floats(unrounded.values(sheet.rows, y.name))[rows]
    rows, made = rows[np.isfinite(made)], made[np.isfinite(made)]
    slack = _slack(y, rows) if rule.precision and len(rows) else np.full(len(rows), 1e-6)
    if is_loose and rule.precision and len(rows) and not _is_coarse(y, rows):
        slack = slack + _half_step(y, rows)  # its digits may have been cut off, and not rounded
        for x in _rounded_inputs(y, rule):
            half = _half_step(x, slice(None))
            ends = (
                replace(sheet.rows, columns=sheet.rows.columns | {x.name: x.series + by})
                for by in (half, -half)
            )
            changes = [unrounded.values(end, y.name).to_numpy()[rows] - made for end in ends]
            slack = slack + np.nan_to_num(np.abs(changes), posinf=0).max(axis=0)
    return rows, np.abs(made - y.x[rows]) > slack, slack


def _rounded_inputs(y: Column, rule: Formula) -> list[Column]:
    is_sum, inputs = not re.search(r'[/(]|" \*', rule.sql), (y.sheet[x] for x in rule.inputs)
    return [x for x in inputs if _is_rounded(x, is_sum)]


def _is_rounded(x: Column, is_sum: bool) -> bool:
    """In a sum, a whole number is taken to be a count, which is exact."""
    return not (x.is_label or x.is_date or (x.is_whole and is_sum))


def _half_step(x: Column, rows: np.ndarray | slice) -> np.ndarray:
    """How far rounding may have moved each value."""
    return x.precision.finest().step_at(np.nan_to_num(x.x[rows])) / 2


def _is_coarse(y: Column, rows: np.ndarray) -> bool:
    return y.n_levels < MIN_DISTINCT or y.precision.finest().step > COARSE * y.x[rows].std()


def _slack(y: Column, rows: np.ndarray) -> np.ndarray:
    values = y.x[rows]
    noise = NOISE * (np.abs(values) + median(np.abs(values))) + 1e-12
    if y.is_whole and _is_coarse(y, rows):
        return noise
    return noise + _half_step(y, rows)


def _is_adopted(
    y: Column,
    inputs: Sequence[Column],
    rows: np.ndarray,
    is_wrong: np.ndarray,
    slack: np.ndarray,
    n_fitted: int,
    n_tried: int,
) -> bool:
    sheet = y.sheet
    if not sheet.holds(rows, is_wrong) or sheet.n_people(rows) < sheet.floor:
        return False
    unit = sheet.units(rows, *(x.codes[rows] for x in (y, *inputs)))
    rows, is_wrong = rows[unit], is_wrong[unit]
    cost = surprise(y.codes[rows])
    if not y.is_label:
        # A measurement is met by chance as often as its slack is a share of its spread.
        values = np.unique(y.x[rows])
        spread = np.subtract(*np.quantile(values, [0.75, 0.25]))
        width = max(2 * median(slack), y.precision.finest().step)
        cost = np.full(len(rows), np.log(max(2 * spread / width, 1)) * len(values) / len(rows))
    evidence = cost[~is_wrong].sum() - n_fitted * cost.max() - is_wrong.sum() * np.log(len(rows))
    return bool(evidence > needed(n_tried, y, *inputs[: len(inputs) == 1]))


def _factor(x: Column, rows: np.ndarray) -> Operand | None:
    """The second of two levels, as in SEX = 'F'."""
    level = x.codes[rows] != x.codes[rows[0]]
    if not x.is_filled[rows].all() or not level.any() or x.holders[rows].min() < x.sheet.floor:
        return None
    return Operand(is_level(x, rows[level][0]), level.astype(float), x, is_factor=True)


def is_level(x: Column, row: int) -> str:
    """In SQL, whether the column holds what it does on this row."""
    label = cells(x, np.array([row]))[0]
    quoted = "'" + label.replace("'", "''") + "'" if isinstance(label, str) else number(label or 0)
    return f"{sql_name(x.name)} = {quoted}"


def number(value: float) -> str:
    return f"{value:.12g}"


def _fitted(
    y: Column, terms: Sequence[Operand], rows: np.ndarray, slack: np.ndarray, scales: Scales
) -> Iterator[Candidate]:
    """Formulas that come close, simplest first."""
    if not terms:
        return
    target = y.x[rows] + scales.shift
    table = np.column_stack([term.values for term in terms])
    with np.errstate(all="ignore"):
        if scales.log_x:  # of sizes: whole powers of a negative number keep or lose its sign
            table = np.where([term.is_factor for term in terms], table, np.log(np.abs(table)))
        if scales.log_y:
            target, slack = np.log(np.abs(target)), slack / np.abs(target)
            target[slack > 1] = np.nan  # a value that rounding could make 0 has no known log
    kept, usable = complete(without_slips(target), table)
    if not len(usable):
        return
    target, slack, table = target[kept], slack[kept], table[kept]
    for chosen in selections(target, table[:, usable], scales.most):
        used = [replace(terms[i], values=terms[i].values[kept]) for i in usable[chosen]]
        design = np.column_stack([table[:, usable[chosen]], np.ones(len(target))])
        if not (free := free_fit(target, design, slack)):
            continue
        fits = [free]
        if free.error.max() > 1:
            # The column may have been worked out before its inputs were rounded. Their rounding
            # then counts too, and most where they are small, as in the log of a trough.
            halves = [
                _half_step(t.of, rows[kept]) / (np.abs(t.values) if scales.log_x else 1)
                if _is_rounded(t.of, scales == SUM)
                else np.zeros(len(target))
                for t in used
            ]
            wider = 2 * slack + np.abs(free.weights[:-1]) @ halves
            fits[:0] = filter(None, [free_fit(target, design, wider)])
        for fit in fits:
            if fit.is_usual.mean() >= MIN_COVER:
                yield from _formula(y, used, simplest(fit, scales.log_y), scales, rows[kept])


def _formula(
    y: Column, used: list[Operand], weights: np.ndarray, scales: Scales, rows: np.ndarray
) -> Iterator[Candidate]:
    pairs = [(term, w) for term, w in zip(used, weights[:-1], strict=True) if w]
    # A lone date would put a real day of the calendar into the formula.
    if not pairs or abs(sum(w for term, w in pairs if term.of.is_date)) > 1e-9:
        return
    signs = [np.sign(t.values) ** round(w) for t, w in pairs if not t.is_factor and w > 0]
    sign = np.sign(np.sum(np.prod([np.sign(y.x[rows] + scales.shift), *signs], axis=0)))
    sql = _sql(pairs, weights[-1], scales, sign or 1)
    if len(sql) > MAX_EXPRESSION:
        return
    rule, (term, slope) = Formula(sql=sql, precision=y.precision.finest()), pairs[0]
    line = Line(slope, weights[-1], scales.log_y, scales.shift)
    if len(pairs) > 1 or line.is_round(UNITS):
        yield Candidate(rule)
    elif ends := moved_ends(y):
        line = line.ending_at(ends, UNITS, y.precision.finest().step)
        sql = _sql([(term, line.slope)], line.constant, scales, sign or 1)
        yield Candidate(rule, rule.model_copy(update={"sql": sql}))
    elif not moved_ends(term.of):  # otherwise the input is the one to be made from this column
        yield Candidate(rule)


def _sql(pairs: list[tuple[Operand, float]], constant: float, scales: Scales, sign: float) -> str:
    if scales.log_x and scales.log_y:
        text = number(sign * np.exp(constant))
        for term, power in sorted(pairs, key=lambda pair: pair[1] < 0):
            if term.is_factor:
                text += f" * CASE WHEN {term.sql} THEN {number(np.exp(power))} ELSE 1.0 END"
            else:
                text += " * " if power > 0 else " / "
                text += term.sql if abs(power) == 1 else f"POWER({term.sql}, {number(abs(power))})"
        return text.removeprefix("1 * ") + f" - {number(scales.shift)}" * bool(scales.shift)
    text = ""
    for term, slope in sorted(pairs, key=lambda pair: pair[1] < 0):
        part = f"LN({term.sql})" if scales.log_x else term.sql
        times, over = number(abs(slope)), number(1 / abs(slope))
        if times != "1":
            part = f"{part} / {over}" if len(over) < len(times) else f"{times} * {part}"
        text += f" {'-+'[bool(slope > 0)]} {part}"
    text = (text + plus(constant)).removeprefix(" + ").strip()
    return f"EXP({text})" if scales.log_y else text


def plus(constant: float) -> str:
    return f" {'-+'[bool(constant > 0)]} {number(abs(constant))}" if constant else ""


def _whole_units(y: Column, terms: Sequence[Operand], rows: np.ndarray) -> Iterator[Formula]:
    """Completed days, weeks or years of a time, or between two dates."""
    target = y.x[rows]
    spans = [(t.sql, t.values) for t in terms if not (t.of.is_date or t.of.is_label)]
    dates = [t for t in terms if t.of.is_date]
    spans += [
        (f"(FLOOR({b.sql}) - FLOOR({a.sql}))", np.floor(b.values) - np.floor(a.values))
        for pair in combinations(dates, 2)
        for a, b in (pair, pair[::-1])
    ]
    if not spans:
        return
    table = np.column_stack([values for _, values in spans])
    table = np.where(np.isnan(table), np.median(np.nan_to_num(table), axis=0), table)
    closeness = standard(target) @ standard(table + 1e-9)
    for index in np.argsort(-np.round(closeness, 9), kind="stable")[
        : min(4, np.sum(closeness > 0.7))
    ]:
        sql, values = spans[index]
        is_known = ~np.isnan(values)
        units, wanted = values[is_known, None] / UNITS, target[is_known, None]
        for form, whole in (
            ("FLOOR({0})", np.floor(units)),
            ("CEIL({0})", np.ceil(units)),
            ("GREATEST(CEIL({0}), 1)", np.ceil(units).clip(1)),
            ("FLOOR({0}) + CASE WHEN {0} >= 0 THEN 1 ELSE 0 END", np.floor(units) + (units >= 0)),
        ):
            offset = np.median(wanted - whole, axis=0)
            agreement = (wanted - whole == offset).mean(axis=0)
            if agreement[at := np.argmax(agreement)] >= 0.95:
                part = sql + f" / {number(UNITS[at])}" * bool(at)
                yield Formula(sql=form.format(part) + plus(offset[at]))
