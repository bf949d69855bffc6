"""The report's tables, with headings in a reader's words."""

from __future__ import annotations

import numpy as np
import polars as pl

from synpmx_frames.errors import listing
from synpmx_frames.evaluate.checks.case import Case, TableCase
from synpmx_frames.evaluate.distributions import summary_table
from synpmx_frames.evaluate.stack import LABEL, StackedColumn
from synpmx_frames.evaluate.strata import size_table
from synpmx_frames.evaluate.structure import finding_table, total_table
from synpmx_frames.generate.masking import masking_report
from synpmx_frames.schema.rules import RULES
from synpmx_frames.table import frames

LABELS_SHOWN = 30
HEADINGS = {
    "q25": "lower quartile",
    "q75": "upper quartile",
    "sd": "SD",
    "n": "values",
    "level": "category",
    "exposed": "rare",
    "reached": "in the synthetic table",
    "source_patients": "real patients",
    "synthetic_patients": "synthetic subjects",
    "on_target": "as expected",
}


def column_table(case: TableCase) -> list[dict[str, str]]:
    """Per column of the synthetic table: how it was made, and the source's labels that it has."""
    made: dict[str, str] = {}
    return [
        {
            "name": name,
            "made": made.get(name, ""),
            **_real_labels(case, case.stack.columns.get(name)),
        }
        for name in frames.column_names(case.made)
    ]


def study_tables(case: Case) -> dict[str, pl.DataFrame]:
    pair = case.source, case.synthetic
    summary = summary_table({"source": case.source, "synthetic": case.synthetic})
    numeric = summary.filter(pl.col("level").is_null()).drop("role", "level", "proportion")
    in_words = {rule.name: rule.message.split(". ")[0] for rule in RULES}
    tables = {
        "Size of each table": total_table(*pair),
        "Endpoints and numeric covariates": numeric,
        "Patients in each category, rarest first": case.levels,
        "Size of each arm": size_table(*pair).drop("balanced"),
        "Rows that break a data rule": finding_table(*pair).with_columns(
            pl.col("rule").replace(in_words)
        ),
    }
    if case.run and case.provenance.method == "avatar":
        masked = frames.to_polars(masking_report(case.made))
        quantity = pl.col("quantity").str.replace_all("_", " ")
        tables["What the generator masked"] = masked.select(quantity, "value", "meaning")
    return {
        title: table.rename(HEADINGS, strict=False) for title, table in tables.items() if len(table)
    }


def _real_labels(case: TableCase, column: StackedColumn | None) -> dict[str, str]:
    """Read from the two tables, so that it holds whatever made the synthetic one."""
    if column is None:
        return {"labels": "", "note": "not in the source, so not checked"}
    if column.kind != LABEL:
        return {"labels": "", "note": f"{column.kind}s"}
    real, made = (
        np.unique(column.values[side & ~np.isnan(column.values)])
        for side in (case.stack.is_real, ~case.stack.is_real)
    )
    if len(shared := np.intersect1d(real, made).astype(int)):
        return {"labels": listing(column.levels.gather(shared).sort(), LABELS_SHOWN), "note": ""}
    return {"labels": "", "note": "none: its text is made up" if len(made) else "empty"}
