"""Evaluate the rule table on a study."""

from __future__ import annotations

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
class Breach:
    rule: Rule
    column: str
    rows: np.ndarray


def findings(study: Study, rules: Iterable[Rule] = RULES) -> pl.DataFrame:
    """One line per rule, column and offending row, errors first. Rows count from 0."""
    if not study.data.height:
        return table_finding("table_empty")
    found = sorted(breaches(study, rules), key=lambda breach: breach.rule.severity)
    heads = [
        (b.rule.name, b.rule.severity, b.column, 0, len(b.rows), _message(study, b), b.rule.remedy)
        for b in found
    ]
    table = pl.DataFrame(heads, FINDINGS, orient="row")
    rows = np.concatenate([np.empty(0, np.int64), *(breach.rows for breach in found)])
    return table[np.repeat(np.arange(len(found)), table["count"])].with_columns(row=rows)


def table_finding(rule: str, column: str | None = None) -> pl.DataFrame:
    line = (rule, "error", column, None, 1, *TABLE_RULES[rule])
    return pl.DataFrame([line], FINDINGS, orient="row")


def broken_rules(study: Study, severity: str = "error") -> set[str]:
    rules = [rule for rule in RULES if rule.severity == severity]
    return {breach.rule.name for breach in breaches(study, rules)}


def require_unambiguous(study: Study) -> None:
    """Raise if the table could be read in more than one way. Other faults do not stop us."""
    require_kept(study, *(rule.name for rule in RULES if rule.blocking))


def require_kept(study: Study, *names: str) -> None:
    rules = [rule for rule in RULES if rule.name in names]
    if breaches(study, rules):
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


def breaches(study: Study, rules: Iterable[Rule]) -> list[Breach]:
    tests = list(applications(rules, study.roles))
    masks = [
        rule.broken if isinstance(rule.broken, pl.Expr) else rule.broken(column)
        for rule, column in tests
    ]
    names = dict.fromkeys(name for mask in masks for name in mask.meta.root_names())
    broken = terms(study, names).select(**{str(i): mask for i, mask in enumerate(masks)})
    found = [
        Breach(rule, column, mask.arg_true().cast(pl.Int64).to_numpy())
        for (rule, column), mask in zip(tests, broken, strict=True)
        if mask.any()
    ]
    return _without_echoes(found)


def _without_echoes(found: list[Breach]) -> list[Breach]:
    """A cell that holds text is reported as that, and not again as missing."""
    text = {b.column: b.rows for b in found if b.rule.name == "not_a_number"}
    kept = (
        Breach(b.rule, b.column, np.setdiff1d(b.rows, text[b.column]))
        if b.column in text and b.rule.name != "not_a_number"
        else b
        for b in found
    )
    return [breach for breach in kept if breach.rows.size]


def _message(study: Study, breach: Breach) -> str:
    if breach.rule.name != "not_a_number":
        return breach.rule.message
    tokens = stray_text(study, breach.column).drop_nulls().unique(maintain_order=True)
    return f"{breach.rule.message.rstrip('.')}: {listing(map(repr, tokens.str.head(20)))}."
