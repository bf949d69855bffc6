"""The user's corrections to the plan: `hide` and `derived`."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

import polars as pl

from synpmx_frames.errors import RoleError, suggestion
from synpmx_frames.generate.columns.formulas import misfits
from synpmx_frames.generate.columns.rules import Formula, expression_of
from synpmx_frames.generate.columns.sheet import Sheet
from synpmx_frames.table.roles import NUMERIC_ROLES, Roles, roles_by_column


def require_usable(roles: Roles, structural: Sequence[str], columns: Sequence[str]) -> None:
    """One error for every column at fault."""
    held = roles_by_column(vars(roles))
    named = {"hide": roles.hide, "derived": roles.derived, "keep": roles.keep}
    faults = [
        f"Column {name!r}, declared under {role}, is not in the table. {suggestion(name, columns)}"
        for role, given in named.items()
        for name in given
        if name not in columns
    ]
    faults += [
        f"Column {name!r} cannot be hidden: as {held[name][0]}, its numbers make the study."
        for name in roles.hide
        if held.get(name, [""])[0] in (*NUMERIC_ROLES, "dose_covariate", "ignored")
    ]
    inputs = {}
    for name, sql in roles.derived.items():
        opening = _opening(name, sql)
        if name in (*structural, *roles.strata, *roles.hide, roles.dose_covariate):
            faults.append(f"{opening} the column's other role needs it drawn. Drop one of the two.")
        try:
            inputs[name] = set(expression_of(sql).meta.root_names())
        except ValueError as error:
            faults.append(f"{opening} it is not an SQL expression ({error}).")
        for unknown in sorted(inputs.get(name, set()) - set(columns)):
            faults.append(
                f"{opening} there is no column {unknown!r}. {suggestion(unknown, columns)}"
            )
    try:
        TopologicalSorter(inputs).prepare()
    except CycleError as error:
        cycle = " from ".join(map(repr, error.args[1][::-1]))
        faults.append(f"The derived columns form a cycle: {cycle}. Leave one of them out.")
    if faults:
        raise RoleError(" ".join(faults))


def apply_derived(sheet: Sheet, derived: Mapping[str, str]) -> list[str]:
    """Give the columns their formulas. Returns those that the source's values do not keep."""
    faults, differing = [], []
    for name, sql in derived.items():
        y = sheet[name]
        is_measured = y.is_number and not y.is_date and len(y.filled_rows)
        rule = Formula(sql=sql, precision=y.precision.finest() if is_measured else None)
        try:
            made = rule.values(sheet.rows, name)
        except pl.exceptions.PolarsError as error:  # its message may quote a cell
            kinds = ", ".join(
                f"{x} is {'text' if sheet[x].is_text else 'numbers'}" for x in rule.inputs
            )
            faults.append(f"{_opening(name, sql)} it fails with {type(error).__name__} ({kinds}).")
            continue
        if made.dtype == pl.String and not y.is_text:
            faults.append(f"{_opening(name, sql)} it gives text, and the column holds numbers.")
        elif len(y.filled_rows) and not made.count():
            faults.append(f"{_opening(name, sql)} it gives no value on any row.")
        elif is_measured:
            rows, is_wrong, _ = misfits(y, rule, sheet.used[y.is_filled[sheet.used]], is_loose=True)
            differing += [name] * (not sheet.holds(rows, is_wrong))
        y.make(rule)
        y.kind, y.labels = "derived", "real"
    if faults:
        raise RoleError(" ".join(faults))
    return differing


def _opening(name: str, sql: str) -> str:
    return f"derived={{{name!r}: {sql[:200]!r}}} cannot be used:"
