"""The report for a data owner: two verdicts, what is being approved, and the evidence."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from synpmx_frames.errors import OptionError, counted, listing
from synpmx_frames.evaluate.audit import Audit, audit_like
from synpmx_frames.evaluate.checks.case import FAIL, PASS, REVIEW, UNAVAILABLE, TableCase
from synpmx_frames.evaluate.scorecard import card_table, open_case
from synpmx_frames.io.whole_files import write_text
from synpmx_frames.progress import working
from synpmx_frames.report.tables import own_columns
from synpmx_frames.table import frames
from synpmx_frames.table.digest import digest
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived, reads_real_data
from synpmx_frames.table.results import Result
from synpmx_frames.version import __version__
lazy from synpmx_frames.report.page import body, whole_page

AUDIT = "the audit"
IS_DISCLOSURE = pl.col("check").str.starts_with("B") | (pl.col("check") == AUDIT)


@dataclass(frozen=True, repr=False)
class Report(Result):
    """Prints as text, shows as a page in a notebook, and saves as one HTML file."""

    verdict: str  # the worse of the next two: "FAIL", "review" or "pass"
    disclosure: str  # on what got out: the B rows, and the audit
    usability: str  # on whether the table is usable: the other rows
    headline: str
    record: Mapping[str, Any]  # what is being approved
    scorecard: Frame
    audit: Audit | None
    restricted: bool
    _case: TableCase
    _card: pl.DataFrame

    def __repr__(self) -> str:
        lines = [self.headline, *["Derived from real data: not releasable"] * self.restricted]
        lines += [f"What got out: {self.disclosure}. Usable: {self.usability}.", ""]
        for row in self._card.iter_rows(named=True):
            lines.append(
                f"{row['check']:<4} {row['verdict']:<11} {row['question']} {row['result']}"
            )
        return "\n".join([*lines, *["", repr(self.audit)] * bool(self.audit)])

    def _repr_html_(self) -> str:
        return self._body

    def to_html(self) -> str:
        """The whole page. It has no script and loads nothing from elsewhere."""
        return whole_page(self._body, self.headline)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the page to an HTML file, and return its path."""
        write_text(path, self.to_html())
        return Path(path).expanduser()

    @cached_property
    def _body(self) -> str:
        with working("report"):
            return body(self, self._case, self._card)


def report(
    frame: Frame,
    synthetic: Frame,
    holdout: Frame | None = None,
    *,
    seed: int = 0,
    audit: bool | Audit = False,
) -> Report:
    """The scorecard with its evidence, as one page that a data owner can read and sign.

    The page shows real data, so it stays where the source is.

    Parameters
    ----------
    synthetic : DataFrame
        A table from any generator.
    holdout : DataFrame, optional
        Real subjects that the generator never saw, from `split()`.
    seed : int, default 0
        For the checks that resample, and for the audit.
    audit : bool or Audit, default False
        True audits the generator and options that made `synthetic`. For another generator, give
        the result of `df.pmx.audit()`.

    Returns
    -------
    Report
        It has the verdicts `disclosure` and `usability`, the worse of them in `verdict`, and a
        `record` of what is being approved. `save(path)` writes the page.

    Examples
    --------
    >>> study = spx.example(12)
    >>> report = study.pmx.report(study)  # a copy is usable, and gives everything away
    >>> report.disclosure, report.usability
    ('FAIL', 'pass')
    """
    if not isinstance(audit, bool | Audit):
        raise OptionError(
            f"audit takes True, False or the result of df.pmx.audit(), not {audit!r}."
        )
    case = open_case(frame, synthetic, holdout, seed)
    audited = audit_like(case.real, case.provenance, seed) if audit is True else audit or None
    return report_of(case, audited)


def report_of(case: TableCase, audit: Audit | None) -> Report:
    card = card_table(case)
    verdicts = card.select("check", "verdict")
    if audit:  # one that was asked for and could not run leaves the question open
        verdict = REVIEW if audit.verdict == UNAVAILABLE else audit.verdict
        verdicts = verdicts.vstack(pl.DataFrame({"check": [AUDIT], "verdict": [verdict]}))
    return Report(
        verdict=_worst(verdicts),
        disclosure=_worst(verdicts.filter(IS_DISCLOSURE)),
        usability=_worst(verdicts.filter(~IS_DISCLOSURE)),
        headline=_headline(verdicts),
        record=_record(case),
        scorecard=derived(card, *case.frames),
        audit=audit,
        restricted=reads_real_data(*case.frames),
        _case=case,
        _card=card,
    )


def _worst(verdicts: pl.DataFrame) -> str:
    return next((verdict for verdict in (FAIL, REVIEW) if verdict in verdicts["verdict"]), PASS)


def _headline(verdicts: pl.DataFrame) -> str:
    failed, to_review, unrun = (
        verdicts.filter(verdict=v)["check"] for v in (FAIL, REVIEW, UNAVAILABLE)
    )
    if len(failed):
        action = "release" if _worst(verdicts.filter(IS_DISCLOSURE)) == FAIL else "use"
        count = counted(len(failed), "check")
        return f"Do not {action} this table: {count} failed ({listing(failed, 8)})"
    if len(to_review):
        count = counted(len(to_review), "check")
        return f"No check failed, with {count} to review ({listing(to_review, 8)})"
    return "Every check that could run passed" if len(unrun) else "Every check passed"


def _record(case: TableCase) -> dict[str, Any]:
    made, provenance = frames.to_polars(case.made), case.provenance
    return {
        "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "version": __version__,
        "method": provenance.method,
        "options": dict(provenance.options),
        "seed": provenance.seed,
        "generator_version": provenance.version,
        "unchanged": provenance.unchanged,
        "subjects": case.stack.n_subjects - case.stack.n_real,
        "rows": made.height,
        "columns": len(own_columns(made)),
        "digest": digest(made),
        "file": None,
        "sha256": None,
    }
