"""Filling the report's template. Jinja escapes every value, so names stay text."""

from functools import cache
from typing import Any

import numpy as np
import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from synpmx_frames.evaluate.checks.case import FAIL, NOT_COMPUTABLE, REVIEW, Case, TableCase
from synpmx_frames.evaluate.scorecard import CHECKS
from synpmx_frames.evaluate.timeline import observed_endpoints
from synpmx_frames.report import tables
from synpmx_frames.report.pictures import MAX_ENDPOINTS, pictures
lazy from synpmx_frames.report.report import Report
lazy from synpmx_frames.report.study import StudyReport

MAX_TABLE_ROWS = 200
SECTIONS = {
    "B": "What got out?",
    "A": "Will code written for it run on the real table?",
    "C": "Is the design the same?",
    "D": "Will an analysis find about the same?",
}
OPEN_QUESTION = "These tables cannot answer the question, so judge it by other means."
METHOD_NAMES = {
    "avatar": "AVATAR: a statistical model of the study, blending similar patients",
    "pca": "A statistical model of the study",
    "copula": "A statistical model of the columns and their correlations",
    "independent": "A statistical model of each column by itself",
    "prior": "A simulation from a stated model",
    "calibrated": "A stated model, adjusted to the study under differential privacy",
    "empirical": "Summaries of the study, taken under differential privacy",
    "linked tables": "A statistical model of the study's linked tables",
    "concat": "Several synthetic tables, stacked",
}
OPTION_NAMES = {
    "n_subjects": "subjects",
    "k": "patients blended in each",
    "max_donor_weight": "largest weight of one patient in a blend",
    "donor_share": "share taken from the blend",
    "min_pattern_share": "patients who must share a pattern",
    "closeness": "closeness to the source",
}


def whole_page(content: str, headline: str) -> str:
    return _environment().get_template("page.html").render(content=content, headline=headline)


def study_page(study: StudyReport) -> str:
    bodies = {name: report._repr_html_() for name, report in study.tables.items()}
    content = _environment().get_template("study.html").render(study=study, bodies=bodies)
    return whole_page(content, study.headline)


def body(report: Report, case: TableCase, card: pl.DataFrame) -> str:
    rows = [
        row | {"advice": OPEN_QUESTION if NOT_COMPUTABLE in row["result"] else check.advice}
        for row, check in zip(card.iter_rows(named=True), CHECKS, strict=True)
        if isinstance(case, Case) or not check.needs_events
    ]
    sections = {title: [r for r in rows if r["check"][0] == key] for key, title in SECTIONS.items()}
    in_order = [row for part in sections.values() for row in part]
    findings = [row for verdict in (FAIL, REVIEW) for row in in_order if row["verdict"] == verdict]
    endpoints = observed_endpoints(case.source.events) if isinstance(case, Case) else []
    drawn = endpoints[:MAX_ENDPOINTS]
    context = {
        "report": report,
        "record": report.record,
        "audit": report.audit and report.audit.to_dict(),
        "method": METHOD_NAMES.get(report.record["method"], report.record["method"]),
        "options": {OPTION_NAMES.get(k, k): v for k, v in report.record["options"].items()},
        "n_patients": case.stack.n_real,
        "holdout": case.holdout if isinstance(case, Case) else None,
        "floor": case.floor,
        "seed": case.seed,
        "disclosures": [row for row in findings if row["check"][0] == "B"],
        "faults": [row for row in findings if row["check"][0] != "B"],
        "sections": {title: part for title, part in sections.items() if part},
        "columns": tables.column_table(case),
        "pictures": list(pictures(case, drawn)) if drawn and isinstance(case, Case) else [],
        "undrawn": endpoints[MAX_ENDPOINTS:],
        "tables": tables.study_tables(case) if isinstance(case, Case) else {},
        "max_rows": MAX_TABLE_ROWS,
    }
    return _environment().get_template("body.html").render(context)


@cache
def _environment() -> Environment:
    loader = PackageLoader("synpmx_frames.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["cell"] = _cell
    environment.filters["percent"] = lambda share: f"{round(100 * share)}%"
    return environment


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and abs(value) < 1000:
        return (
            np.format_float_positional(value, 3, fractional=False, trim="-")
            if abs(value) > 1e-4
            else f"{value:.3g}"
        )
    if isinstance(value, int | float):
        return f"{value:,.0f}"
    return "" if value is None else str(value) or "(blank)"
