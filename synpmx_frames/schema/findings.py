"""Evaluate the rule table on a study."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import ValidationError, listing
from synpmx_frames.schema.rules import RULES, TABLE_RULES, Rule
from synpmx_frames.schema.terms import stray_text, terms
from synpmx_frames.table.provenance import derived
from synpmx_frames.table.roles import LIST_ROLES, Roles
from synpmx_frames.table.study import Study

FINDINGS: dict[str, Any] = {
    "rule": pl.String,
    "severity": pl.String,
    "column": pl.String,
    "row": pl.Int64,
    "count": pl.Int64,
    "message": pl.String,
    "remedy": pl.String,
}


@dataclass(frozen=True)
class Violation:
    rule: Rule
    column: str
    rows: np.ndarray


def findings(study: Study, rules: Iterable[Rule] = RULES) -> pl.DataFrame:
    """One line per rule, column and offending row, errors first. Rows count from 0."""
    if not study.data.height:
        return table_finding("table_empty")
    found = sorted(violations(study, rules), key=lambda violation: violation.rule.severity)
    heads = [
        (v.rule.name, v.rule.severity, v.column, 0, len(v.rows), _message(study, v), v.rule.remedy)
        for v in found
    ]
    table = pl.DataFrame(heads, FINDINGS, orient="row")
    rows = np.concatenate([np.empty(0, np.int64), *(violation.rows for violation in found)])
    return table[np.repeat(np.arange(len(found)), table["count"])].with_columns(row=rows)


def table_finding(rule: str, column: str | None = None) -> pl.DataFrame:
    line = (rule, "error", column, None, 1, *TABLE_RULES[rule])
    return pl.DataFrame([line], FINDINGS, orient="row")


def broken_rules(study: Study, severity: str = "error") -> set[str]:
    rules = [rule for rule in RULES if rule.severity == severity]
    return {violation.rule.name for violation in violations(study, rules)}


def require_unambiguous(study: Study) -> None:
    """Raise if the table could be read in more than one way. Other faults do not stop us."""
    require_kept(study, *(rule.name for rule in RULES if rule.blocking))


def require_kept(study: Study, *names: str) -> None:
    rules = [rule for rule in RULES if rule.name in names]
    if violations(study, rules):
        found = findings(study, rules)
        raise ValidationError(
            f"The table is ambiguous.\n{described(found)}", derived(found, study.frame)
        )


def described(found: pl.DataFrame) -> str:
    """Findings as text, one entry per rule and column."""
    heads = found.group_by(pl.exclude("row"), maintain_order=True).agg(pl.col("row").drop_nulls())
    lines = []
    for head in heads.iter_rows(named=True):
        rows = f"{'rows' if head['count'] > 1 else 'row'} {listing(head['row'])}"
        place = f", column {head['column']!r}" if head["column"] else ""
        place += f", {rows}" if head["row"] else ""
        lines.append(
            f"- {head['rule']} ({head['severity']}){place}: {head['message']} {head['remedy']}"
        )
    return "\n".join(lines)


def applications(rules: Iterable[Rule], roles: Roles) -> Iterator[tuple[Rule, str]]:
    """Each rule with each column of this table that it is about."""
    for rule in rules:
        held = ((role, getattr(roles, role)) for role in rule.roles)
        columns = (c for role, names in held for c in (names if role in LIST_ROLES else [names]))
        yield from ((rule, column) for column in dict.fromkeys(columns) if column)


def violations(study: Study, rules: Iterable[Rule]) -> list[Violation]:
    tests = list(applications(rules, study.roles))
    masks = [
        rule.broken if isinstance(rule.broken, pl.Expr) else rule.broken(column)
        for rule, column in tests
    ]
    names = dict.fromkeys(name for mask in masks for name in mask.meta.root_names())
    broken = terms(study, names).select(**{str(i): mask for i, mask in enumerate(masks)})
    found = [
        Violation(rule, column, mask.arg_true().cast(pl.Int64).to_numpy())
        for (rule, column), mask in zip(tests, broken, strict=True)
        if mask.any()
    ]
    return _reported_once(found)


def _reported_once(found: list[Violation]) -> list[Violation]:
    """A cell that holds text is reported as that, and not again as missing."""
    text = {v.column: v.rows for v in found if v.rule.name == "not_a_number"}
    kept = (
        Violation(v.rule, v.column, np.setdiff1d(v.rows, text[v.column]))
        if v.column in text and v.rule.name != "not_a_number"
        else v
        for v in found
    )
    return [violation for violation in kept if violation.rows.size]


def _message(study: Study, violation: Violation) -> str:
    if violation.rule.name != "not_a_number":
        return violation.rule.message
    tokens = stray_text(study, violation.column).drop_nulls().unique(maintain_order=True)
    return f"{violation.rule.message.rstrip('.')}: {listing(map(repr, tokens.str.head(20)))}."
