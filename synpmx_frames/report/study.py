"""One report for a study in linked tables: whether they fit together, and each table's own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from synpmx_frames.errors import counted, listing
from synpmx_frames.evaluate.checks.case import FAIL, PASS, REVIEW, Judgement, TableCase, worst_of
from synpmx_frames.generate.columns import reduce_table
from synpmx_frames.generate.linked.tables import Linked, open_tables, positions
from synpmx_frames.io.whole_files import write_text
from synpmx_frames.progress import shows_progress
from synpmx_frames.report.files import with_file
from synpmx_frames.report.report import Report, report_of
from synpmx_frames.table import frames
from synpmx_frames.table.cells import same_cells
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.roles import Roles
lazy from synpmx_frames.report.page import study_page

ROWS_DIFFER = 0.2  # rows a subject, as a share of the source's


@dataclass(frozen=True, repr=False)
class StudyReport:
    links: dict[str, Judgement]  # by question
    tables: dict[str, Report]  # of those that have rows

    @property
    def verdicts(self) -> dict[str, str]:
        links = {"the links": [outcome.verdict for outcome in self.links.values()]}
        found = links | {name: [report.verdict] for name, report in self.tables.items()}
        return {
            name: next((v for v in (FAIL, REVIEW) if v in own), PASS) for name, own in found.items()
        }

    @property
    def verdict(self) -> str:
        return next((v for v in (FAIL, REVIEW) if v in self.verdicts.values()), PASS)

    @property
    def headline(self) -> str:
        worst = listing((name for name, v in self.verdicts.items() if v == self.verdict), 8)
        return {
            FAIL: f"Checks failed in {worst}",
            REVIEW: f"No check failed, with points to review in {worst}",
            PASS: "Every check that could run passed",
        }[self.verdict]

    @shows_progress
    def save(self, page: Path, files: Mapping[str, Path]) -> None:
        """Write the page, which records the file that holds each table."""
        tables = {name: with_file(report, files[name]) for name, report in self.tables.items()}
        write_text(page, study_page(replace(self, tables=tables)))


def report_on_study(
    source: Mapping[str, Frame],
    synthetic: Mapping[str, Frame],
    key: str | None = None,
    kinds: Mapping[str, str] | None = None,
) -> StudyReport:
    real = open_tables(source, key, kinds)
    made = {name: frames.to_polars(synthetic[name]) for name in source}
    links = {
        "Is every key new?": _real_keys(real, made),
        "Is every row's subject in the subject table?": _unknown_keys(real, made),
        "Do columns that repeat the subject table's agree with it?": _shared_columns(real, made),
        "Does each table have about as many rows a subject?": _rows(real, made),
    }
    reports = {}
    for name, frame in real.frames.items():
        if made[name].height:
            frame = real.tables[name] if name in real.unowned else frame
            # What repeats the subject table is judged there.
            given = _agreeing(real, real.tables, name) if real.main not in (None, name) else ()
            reduction = reduce_table(frame, Roles(id=real.key), given=sorted(given))
            reports[name] = report_of(
                TableCase(frame, synthetic[name], real.key, 0, reduction), None
            )
    return StudyReport(links, reports)


def _counts(real: Linked, made: dict[str, pl.DataFrame], keys: pl.Series, is_in: bool) -> list[str]:
    counts = {
        name: int(np.sum((positions(table[real.key], keys) >= 0) == is_in))
        for name, table in made.items()
        if table.height
    }
    return [f"{counted(count, 'row')} of {name}" for name, count in counts.items() if count]


def _real_keys(real: Linked, made: dict[str, pl.DataFrame]) -> Judgement:
    found = [f"a real key is in {rows}" for rows in _counts(real, made, real.keys, True)]
    return worst_of(found, [], f"no {real.key} is a real one")


def _unknown_keys(real: Linked, made: dict[str, pl.DataFrame]) -> Judgement:
    if not real.main:
        return Judgement(PASS, "the study has no subject table")
    keys = made[real.main][real.key].unique()
    found = [f"no subject for {rows}" for rows in _counts(real, made, keys, False)]
    found += [f"{real.main} repeats a key"] * (len(keys) < made[real.main].height)
    return worst_of(found, [], f"all are in {real.main}")


def _agreeing(real: Linked, tables: Mapping[str, pl.DataFrame], name: str) -> set[str]:
    main, table = tables[real.main or name].unique(real.key, maintain_order=True), tables[name]
    at = pl.Series(positions(table[real.key], main[real.key])).replace(-1, None)
    shared = (c for c in table if c.name in main.columns and c.name != real.key)
    return {c.name for c in shared if same_cells(c, main[c.name].gather(at)).all()}


def _shared_columns(real: Linked, made: dict[str, pl.DataFrame]) -> Judgement:
    names = [name for name in made if real.main not in (None, name) and made[name].height]
    expected = {name: _agreeing(real, real.tables, name) for name in names}
    broken = {name: sorted(expected[name] - _agreeing(real, made, name)) for name in names}
    found = [f"{listing(columns)} in {name}" for name, columns in broken.items() if columns]
    return worst_of(found, [], f"{counted(sum(map(len, expected.values())), 'column')} agree")


def _rows(real: Linked, made: dict[str, pl.DataFrame]) -> Judgement:
    n = pl.concat(t[real.key].cast(pl.String) for t in made.values() if t.height).n_unique()
    ratios = {
        name: made[name].height / n / (table.height / len(real.keys))
        for name, table in real.tables.items()
        if table.height
    }
    found = [f"{name} has {r:.0%}" for name, r in ratios.items() if abs(r - 1) > ROWS_DIFFER]
    return worst_of([], found, f"all are within {ROWS_DIFFER:.0%}")
