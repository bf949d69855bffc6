"""Filling the report's template. Jinja escapes every value, so names stay text."""

from __future__ import annotations

from base64 import b64encode
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from synpmx_frames import figures
from synpmx_frames.evaluate import metrics
from synpmx_frames.evaluate.checks.case import FAIL, PASS, REVIEW, UNAVAILABLE, Case
from synpmx_frames.evaluate.distributions import summary_table
from synpmx_frames.evaluate.features import covariate_features
from synpmx_frames.evaluate.scorecard import CHECKS
from synpmx_frames.evaluate.strata import size_table
from synpmx_frames.evaluate.structure import finding_table, total_table
from synpmx_frames.evaluate.timeline import observed_endpoints, observed_rows
from synpmx_frames.generate.avatar.masking import masking_report
from synpmx_frames.report.plot import plot
from synpmx_frames.table.events import Events
from synpmx_frames.table.frames import column_names, to_polars
from synpmx_frames.table.provenance import provenance_of
from synpmx_frames.version import __version__

DPI = 130
MAX_ENDPOINTS = 8
MAX_COVARIATES = 7
MAX_TABLE_ROWS = 200
SECTIONS = {
    "A": "Is it usable?",
    "B": "What got out?",
    "C": "Is the design the same?",
    "D": "Is the variability the same?",
}
# Each picture's options for plot(), and its caption.
PICTURES: dict[str, tuple[dict[str, Any], str]] = {
    "Profiles": (
        {"kind": "profiles"},
        "Each line is one person. The two sides should look like one study, yet share no line.",
    ),
    "Percentiles over time": (
        {"kind": "bands"},
        "The medians should run together, and the bands should be about as wide as each other.",
    ),
    "Percentiles after a dose": (
        {"kind": "bands", "x": "tad"},
        "The same, with every dosing interval laid over the others.",
    ),
    "Distributions": (
        {"kind": "distributions"},
        "Endpoints count every sample. Covariates and strata count each person once.",
    ),
    "Schedules": (
        {"kind": "schedule"},
        "Each row is one person. With times as recorded, most schedules may be unique on both "
        "sides; what matters is that none is copied (B4a).",
    ),
}


def whole_page(content: str, headline: str) -> str:
    return _environment().get_template("page.html").render(content=content, headline=headline)


def body(case: Case, card: pl.DataFrame, verdict: str, headline: str, restricted: bool) -> str:
    rows = [
        row | {"advice": check.advice}
        for row, check in zip(card.iter_rows(named=True), CHECKS, strict=True)
    ]
    by_verdict = {
        v: [r for r in rows if r["verdict"] == v] for v in (FAIL, REVIEW, PASS, UNAVAILABLE)
    }
    endpoints = observed_endpoints(case.source.events)
    context = {
        "verdict": verdict,
        "headline": headline,
        "restricted": restricted,
        "by_verdict": by_verdict,
        "sections": {t: [r for r in rows if r["check"][0] == k] for k, t in SECTIONS.items()},
        "case": case,
        "provenance": provenance_of(case.synthetic.frame),
        "pictures": _pictures(case, endpoints[:MAX_ENDPOINTS]) if endpoints else [],
        "unchecked": [
            c for c in column_names(case.synthetic.frame) if c not in case.synthetic.data
        ],
        "undrawn": endpoints[MAX_ENDPOINTS:],
        "tables": {title: table for title, table in _tables(case).items() if len(table)},
        "max_rows": MAX_TABLE_ROWS,
        "version": __version__,
    }
    return _environment().get_template("body.html").render(context)


@cache
def _environment() -> Environment:
    loader = PackageLoader("synpmx_frames.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["cell"] = _cell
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


def _pictures(case: Case, endpoints: list[str]) -> list[dict[str, Any]]:
    pictures = []
    for title, (options, caption) in PICTURES.items():
        if "x" in options and not _samples_several_doses(case.source.events, endpoints):
            continue
        if options["kind"] == "distributions" and (worst := _least_alike(case)):
            options = options | {"covariates": worst}
            caption += f" Of the covariates, the {len(worst)} that differ most are drawn."
        figure = plot(case.source, case.synthetic, endpoints=endpoints, **options)
        image = b64encode(figures.png(figure, DPI)).decode()
        width = round(figure.get_figwidth() * 96)
        pictures.append({"title": title, "caption": caption, "png": image, "width": width})
    return pictures


def _least_alike(case: Case) -> list[str]:
    """The covariates to draw, where there are too many to take in; otherwise none."""
    real, made = (covariate_features(study, case.source) for study in (case.source, case.synthetic))
    if len(made) <= MAX_COVARIATES:
        return []
    found = metrics.marginal(pl.DataFrame(real), pl.DataFrame(made), columns=list(made))
    if found.table is None:  # no covariate varies
        return list(made)[:MAX_COVARIATES]
    worst = found.table.sort("distance", descending=True, nulls_last=True, maintain_order=True)
    return worst["column"].head(MAX_COVARIATES).to_list()


def _samples_several_doses(events: Events, endpoints: list[str]) -> bool:
    doses = np.concatenate([events.last_dose[observed_rows(events, name)] for name in endpoints])
    return len(np.unique(doses[doses >= 0])) > events.n_subjects


def _tables(case: Case) -> dict[str, pl.DataFrame]:
    pair = case.source, case.synthetic
    summary = summary_table({"source": case.source, "synthetic": case.synthetic})
    numeric = summary.filter(pl.col("level").is_null()).drop("role", "level", "proportion")
    tables = {
        "Size of each table": total_table(*pair),
        "Endpoints and numeric covariates": numeric,
        "Patients per level, rarest first": case.levels,
        "Size of each stratum": size_table(*pair).drop("balanced"),
        "Rows that break a rule": finding_table(*pair),
    }
    if case.run and case.synthetic.metadata.provenance.method == "avatar":
        tables["What the generator masked"] = to_polars(masking_report(case.synthetic.frame))
    return tables
