"""The report for a data owner: the verdict first, then the scorecard, pictures and tables."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import polars as pl

from synpmx_frames.errors import counted, listing
from synpmx_frames.evaluate.checks.case import FAIL, PASS, REVIEW, UNAVAILABLE, Case
from synpmx_frames.evaluate.scorecard import card_table, open_case
from synpmx_frames.io.whole_files import write_text
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived, reads_real_data
from synpmx_frames.table.results import Result


@dataclass(frozen=True, repr=False)
class Report(Result):
    """Prints as text, shows as a page in a notebook, and saves as one HTML file."""

    verdict: str  # the worst on the scorecard: "FAIL", "review" or "pass"
    headline: str
    scorecard: Frame
    restricted: bool
    _case: Case
    _card: pl.DataFrame

    def __repr__(self) -> str:
        lines = [self.headline, *["Derived from real data: not releasable"] * self.restricted, ""]
        for row in self._card.iter_rows(named=True):
            lines.append(
                f"{row['check']:<4} {row['verdict']:<11} {row['question']} {row['result']}"
            )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return self._body

    def to_html(self) -> str:
        """The whole page. It has no script and loads nothing from elsewhere."""
        from synpmx_frames.report.page import whole_page

        return whole_page(self._body, self.headline)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the page to an HTML file, and return its path."""
        write_text(path, self.to_html())
        return Path(path).expanduser()

    @cached_property
    def _body(self) -> str:
        from synpmx_frames.report.page import body

        return body(self._case, self._card, self.verdict, self.headline, self.restricted)


def report(
    frame: Frame, synthetic: Frame, holdout: Frame | None = None, *, seed: int = 0
) -> Report:
    """The scorecard with its evidence, as one self-contained page that leads with the verdict.

    The page shows real data, so it stays where the source is.

        study.pmx.report(syn).save("report.html")
    """
    case = open_case(frame, synthetic, holdout, seed)
    card = card_table(case)
    verdict = next((v for v in (FAIL, REVIEW) if v in card["verdict"]), PASS)
    restricted = reads_real_data(*case.frames)
    return Report(verdict, _headline(card), derived(card, *case.frames), restricted, case, card)


def _headline(card: pl.DataFrame) -> str:
    failed, to_review, unrun = (
        card.filter(verdict=v)["check"] for v in (FAIL, REVIEW, UNAVAILABLE)
    )
    if len(failed):
        count = counted(len(failed), "check")
        return f"Do not release this table: {count} failed ({listing(failed, 8)})"
    if len(to_review):
        count = counted(len(to_review), "check")
        return f"No check failed, with {count} to review ({listing(to_review, 8)})"
    return "Every check that could run passed" if len(unrun) else "Every check passed"
