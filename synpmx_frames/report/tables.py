"""The report's tables, with headings in a reader's words."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from synpmx_frames.errors import PmxError, listing
from synpmx_frames.evaluate.checks.case import Case, TableCase
from synpmx_frames.evaluate.distributions import summary_table
from synpmx_frames.evaluate.stack import DATE, LABEL, NUMBER
from synpmx_frames.evaluate.strata import size_table
from synpmx_frames.evaluate.structure import finding_table, total_table
from synpmx_frames.generate.columns.describe import described
from synpmx_frames.generate.masking import masking_report
from synpmx_frames.io.clocks import MOMENT
from synpmx_frames.schema.rules import RULES
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.roles import IGNORED_BY

LABELS_SHOWN = 30
SHORT_RULE = 40  # characters
MAX_CODES = 12  # numbers with no more values than this are listed as labels are
PLANNED = ("avatar", "pca", "copula", "independent")  # the methods that follow the column plan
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
    plan = {}
    if case.provenance.method in PLANNED and not isinstance(case.reduction, PmxError):
        plan = {row["column"]: row for row in described(case.reduction).iter_rows(named=True)}
    return [
        {
            "name": name,
            "made": _in_words(plan.get(name)),
            **_real_labels(case, name, plan.get(name)),
        }
        for name in own_columns(case.made)
    ]


def own_columns(frame: Frame) -> list[str]:
    """Less those that reading a file adds for the generator, and that are never written."""
    return [name for name in frames.column_names(frame) if name not in (IGNORED_BY, MOMENT)]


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


def _in_words(step: Mapping[str, str] | None) -> str:
    if not step:
        return ""
    if step["kind"] == "structure":
        return "Drawn from the model of the study"
    if step["rule"] == "empty":
        return "Empty, except on any rows that are marked as ignored"
    if step["kind"] == "identifier":
        return "A new identifier"
    if step["kind"] in ("formula", "band"):
        is_short = len(step["rule"]) <= SHORT_RULE and "POWER" not in step["rule"]
        return f"Worked out: {step['rule']}" if is_short else f"Worked out from {step['inputs']}"
    words = re.sub(r"[()]", "", step["rule"])  # brackets mark the plan's own helper columns
    return words[0].upper() + words[1:]


def _real_labels(case: TableCase, name: str, step: Mapping[str, str] | None) -> dict[str, str]:
    """Read from the two tables, so that it holds whatever made the synthetic one."""
    if (column := case.stack.columns.get(name)) is None:
        return {"labels": "", "note": "not in the source, so not checked"}
    real, made = (
        np.unique(column.values[side & ~np.isnan(column.values)])
        for side in (case.stack.is_real, ~case.stack.is_real)
    )
    shared = np.intersect1d(real, made)
    if step and step["labels"] in ("stand-ins", "fresh") and not len(shared):
        return {"labels": "", "note": "none: they are made up"}
    if column.kind == LABEL and len(shared):
        labels = column.levels.gather(shared.astype(int)).sort()
        return {"labels": listing(labels, LABELS_SHOWN), "note": ""}
    if column.kind == NUMBER and len(shared) == len(made) and 0 < len(made) <= MAX_CODES:
        return {"labels": listing((f"{code:.10g}" for code in shared), MAX_CODES), "note": ""}
    notes = {
        LABEL: "none: they are made up",
        NUMBER: "none: it holds numbers",
        DATE: "none: it holds dates",
    }
    return {"labels": "", "note": notes[column.kind] if len(made) else "none: it is empty"}
