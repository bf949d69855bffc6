"""Columns that are bounded by another: discharge after admission, or a total over its part."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from synpmx_frames.generate.columns import names
from synpmx_frames.generate.columns.rules import Formula
from synpmx_frames.generate.columns.sheet import NEIGHBOURS, Column, Sheet, needed
from synpmx_frames.generate.precision import significant
from synpmx_frames.table import ragged
from synpmx_frames.table.roles import sql_name

MIN_FOR_SIGN = 9  # people; so many agree in sign by chance in under 1% of tables


def order_of(y: Column, others: Sequence[Column]) -> dict[str, Any]:
    """The columns that it is never below, and never above, although their ranges overlap."""
    others = others[-NEIGHBOURS:]
    found = {}
    for bound, sign in (("not_below", 1), ("not_above", -1)):
        kept = [x for x in others if _exceeds(y, x, sign, 2 * len(others))]
        # A bound of one of its bounds need not be stated again.
        full = [x for x in kept if x.step and x.is_filled[y.filled_rows].all()]
        implied = {name for x in full for name in getattr(x.step, bound)}
        found[bound] = tuple(x.name for x in kept if x.name not in implied)
    return found


def _exceeds(y: Column, x: Column, sign: int, n_tried: int) -> bool:
    rows = y.filled_rows[x.is_filled[y.filled_rows]]
    excess = sign * (y.x[rows] - x.x[rows])
    # A few dates are always entered wrongly, and must not switch an order off.
    is_kept = y.sheet.holds(rows, excess < 0) if y.is_date else (excess >= 0).all()
    if not is_kept or (excess > 0).sum() <= (excess < 0).sum():
        return False
    rows = rows[excess >= 0]
    high, low = sign * y.x[rows], sign * x.x[rows]
    # Each person's closest pair, and the chance that anybody else's value would keep the order.
    closest = np.argsort(high - low, kind="stable")
    closest = closest[ragged.first_of_each(y.sheet.person[rows[closest]])]
    chance = 1 - np.searchsorted(np.sort(high[closest]), low[closest]) / len(closest)
    # A date is drawn as days from another, and those must keep the sign that all have.
    is_counted_from = y.step and x.name in y.step.rule.inputs and len(closest) >= MIN_FOR_SIGN
    is_clear = len(closest) >= y.sheet.floor and -np.log(chance).sum() > needed(n_tried)
    return bool(is_counted_from or is_clear)


def draw_as_differences(sheet: Sheet, has_role: Collection[str]) -> None:
    """A bounded measurement is drawn as its excess over the other, or as its share of it.

    One that has a role is drawn as it is, and only held to its bounds.
    """
    measured = [v for v in sheet.others if v.is_number and not (v.is_label or v.is_date)]
    dv = [sheet[sheet.rows.roles.dv]] if sheet.rows.roles.dv else []
    for index, y in enumerate(measured):
        barred = sheet.made_from(y.name)
        others = [x for x in dv + measured[:index] if x.name not in barred]
        bounds = order_of(y, [x for x in others if x.is_fixed == y.is_fixed])
        if not any(bounds.values()):
            continue
        y.make(**bounds)
        full = [sheet[name] for bound in bounds.values() for name in bound]
        full = [x for x in full if x.is_filled[y.filled_rows].all()]
        is_known = y.name in has_role or names.suggests(names.COVARIATE, y.name)
        if is_known or not full or y.drawn is not None:
            continue
        x = min(full, key=lambda x: np.std((y.x - x.x)[y.filled_rows]))
        is_part = x.name in bounds["not_above"] and y.x[y.filled_rows].min() >= 0
        if is_part and x.x[y.filled_rows].min() > 0:
            with np.errstate(divide="ignore", invalid="ignore"):
                values, words, sign = significant(3).round(y.x / x.x), "over", "*"
        else:
            values, words, sign = np.round(y.x - x.x, 9), "less", "+"
        helper = sheet.helper(f"{y.name} {words} {x.name}", values)
        if y.step and y.step.filled:
            helper.make(filled=y.step.filled)
        sql = f"{sql_name(x.name)} {sign} {sql_name(helper.name)}"
        y.make(Formula(sql=sql, precision=y.precision))
        y.kind = "bounded"
