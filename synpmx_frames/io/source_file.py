"""A file opened whole, so that a synthetic table can be written to take its place."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from synpmx_frames.errors import FileError, warn
from synpmx_frames.io import clocks, spelling, writer
from synpmx_frames.io.control import ON_TEXT
from synpmx_frames.io.datasets import write_xpt
from synpmx_frames.io.draft import Draft, TextForm
from synpmx_frames.io.layout import COMMENT
from synpmx_frames.io.meaning import PMETRICS_STEADY_STATE
from synpmx_frames.io.parquet import PARQUET_SUFFIXES
from synpmx_frames.io.reader import Located, locate
from synpmx_frames.io.settings import PathLike, Settings
from synpmx_frames.io.values import NUMBER_GAPS
from synpmx_frames.io.whole_files import replacing, require_apart
from synpmx_frames.table import frames
from synpmx_frames.table.cells import as_text, numbers, unreadable
from synpmx_frames.table.conventions import PMETRICS_MISSING
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.recognise import is_pmetrics
from synpmx_frames.table.roles import IGNORED_BY, limited_to

# The share of rows that a control stream uses may differ by this much before a note says so.
USED_SHARE_TOLERANCE = 0.25


@dataclass(frozen=True)
class SourceFile:
    """`frame` is what a generator should read, and `write` saves what it returns.

    The file that is written has the source's header, ignored rows, marks for missing and censored
    values, dates and clock times. With `standard` or `codes`, and in Parquet, it is instead the
    table that `spx.read` gives, saved by `df.pmx.write`.
    """

    frame: Frame
    source: Located
    output: Path
    draft: Draft | None  # None unless the output is to be like the source
    options: dict[str, bool]

    @classmethod
    def open(
        cls,
        path: PathLike,
        output: PathLike,
        *,
        other_outputs: Sequence[Path] = (),
        standard: bool = False,
        codes: bool = False,
        **settings: Any,
    ) -> SourceFile:
        source, output = locate(path, Settings.of(**settings)), Path(output)
        inputs = (path, source.file, source.settings.control or path)
        require_apart(list(map(Path, inputs)), [output, *other_outputs])
        whole = not (standard or codes or output.suffix.lower() in PARQUET_SUFFIXES)
        is_alike = whole and output.suffix.lower() == source.file.suffix.lower()
        if not (is_alike and source.is_text):
            writer.require_writable(output)
        with source.named_errors():
            draft, metadata = source.open(whole)
            table = draft.table
            if draft.ignored_by is not None and draft.ignored_by.count():
                table = table.with_columns(draft.ignored_by.alias(IGNORED_BY))
            if whole and draft.clock:
                table = clocks.with_moments(draft, table, _roles(metadata)["time"])
                metadata = replace(metadata, declared=limited_to(metadata.declared, table.columns))
            # What was converted for reading is converted back, so there is nothing to note of it.
            notes = [
                n for n in draft.notes if not (whole and n.startswith(("Converted", "Censored")))
            ]
            # A generator's messages may leave with its output, so they show no cell.
            for quote in sorted(draft.quotes, key=len, reverse=True):
                notes = [note.replace(quote, "cells that spx.read() shows") for note in notes]
            frame = source.finish(replace(draft, table=table, notes=notes), metadata, "polars")
        options = {"standard": standard, "codes": codes}
        return cls(frame, source, output, draft if whole else None, options)

    def write(self, synthetic: Frame) -> None:
        if (draft := self.draft) is None:
            writer.write(synthetic, self.output, **self.options)
            return
        metadata = frames.metadata_of(self.frame)
        table, roles = frames.to_polars(synthetic), _roles(metadata)
        if draft.clock:
            table = clocks.with_clock_times(draft, table, roles)
        if is_pmetrics(roles) and "SS" not in draft.positions and "SS" in table.columns:
            steady = table[roles["addl"]].set(
                (table["SS"] == 1).fill_null(False), PMETRICS_STEADY_STATE
            )
            table = table.with_columns(steady)
        names = [name for name in draft.positions if name]
        table = table.with_columns(
            pl.lit(None, pl.String).alias(name) for name in names if name not in table.columns
        )
        with replacing(self.output) as temporary:
            if self.output.suffix.lower() == ".xpt":
                kept = table.select(list(dict.fromkeys(names)))
                if roles.get("dv") and roles.get("cens") not in (None, *names):
                    dv = _with_censoring(as_text(table[roles["dv"]]), draft, table, roles)
                    dv = dv if unreadable(dv).any() else numbers(dv)
                    kept = kept.with_columns(dv.alias(roles["dv"]))
                write_xpt(kept, metadata.labels, temporary, self.output.stem)
            else:
                self._write_text(draft, table, roles, temporary)
        if self.source.control and self.output.suffix.lower() != ".xpt":
            self._check_control(draft, table.height)

    def _write_text(
        self, draft: Draft, table: pl.DataFrame, roles: dict[str, Any], path: Path
    ) -> None:
        form = draft.form or TextForm(header=tuple(map(_quoted, filter(None, draft.positions))))
        if not draft.form or self.output.suffix.lower() != self.source.file.suffix.lower():
            form = replace(form, separator=writer.separator_of(self.output))
            draft = replace(draft, decimal=".") if form.separator == "," else draft
        cells = self._cells(draft, table, roles, blank_is_gap=form.separator != " ")
        empty = pl.lit(None, pl.String)
        columns = [
            (pl.lit(cells[name]) if name else empty).alias(str(i))
            for i, name in enumerate(
                draft.positions if draft.form else filter(None, draft.positions)
            )
        ]
        if COMMENT in table.columns:
            columns[0] = (pl.lit(table[COMMENT].fill_null("")) + columns[0]).alias("0")
        # "@ID" hides a header from NONMEM; any other sign would start a formula in a spreadsheet.
        header = (re.sub(r'^("?)([-=+]|@(?!\w*"?$))', r"\1'\2", cell) for cell in form.header)
        text = form.separator.join(header) + "\n" if form.header else ""
        text = "TABLE NO.  1\n" * draft.is_nonmem_output + text  # readers of $TABLE output skip it
        text += pl.select(columns).write_csv(separator=form.separator, include_header=False)
        raw = text.encode(form.encoding.replace("-variants", ""), errors="replace")
        path.write_bytes(writer.packed(raw, self.output))

    def _cells(
        self, draft: Draft, table: pl.DataFrame, roles: dict[str, Any], blank_is_gap: bool
    ) -> dict[str, pl.Series]:
        """Each of the source's columns as text, with null for an empty cell."""
        assert draft.written is not None
        names = dict.fromkeys(filter(None, draft.positions))
        known = [*NUMBER_GAPS, *self.source.settings.missing]
        known += [str(PMETRICS_MISSING)] * is_pmetrics(roles)
        was_dose, is_dose = (_has_amount(each, roles) for each in (draft.table, table))
        marks = {name: spelling.gap_marks(draft, name, known, was_dose) for name in names}
        usual = spelling.commonest(pl.Series([pair[1] for pair in marks.values()], dtype=pl.String))
        cells = {}
        for name in names:
            column, written = table[name], draft.written[name].cast(pl.String)
            if column.dtype.is_numeric():
                text = spelling.written_numbers(column, written, draft.decimal)
            else:
                is_clock = draft.clock and name == roles["time"]
                text = column if is_clock else writer.text_cells(column).cast(pl.String)
                text = self._as_items(text, written, draft.positions.index(name))
            if name == roles.get("dv") and roles.get("cens") not in (None, *names):
                text = _with_censoring(text, draft, table, roles)
            sample, dose = (
                next(m for m in (mark, usual, ".") if m is not None) for mark in marks[name]
            )
            text = text.fill_null(is_dose.replace_strict({True: dose, False: sample}))
            cells[name] = self._as_compared(text, written).replace(
                "", None if blank_is_gap else "."
            )
        return cells

    def _as_items(self, text: pl.Series, written: pl.Series, position: int) -> pl.Series:
        """NONMEM ends an item at any blank or comma, so a new label may not bring one in."""
        control = self.source.control
        if control and position < len(control.names) and not written.str.contains("[ ,]").any():
            return text.str.replace_all("[ ,]+", "_")
        return text

    def _as_compared(self, text: pl.Series, written: pl.Series) -> pl.Series:
        """IGNORE=(FLAG.EQ.1) compares text, so 1 must be spelled as it is in the source."""
        control = self.source.control
        for condition in control.conditions("IGN", "ACC") if control else ():
            is_ours = condition.column == written.name and condition.sign in ON_TEXT
            if is_ours and condition.value in written:
                is_equal = numbers(text) == numbers(pl.Series([condition.value]))
                text = text.set(is_equal.fill_null(False), condition.value)
        return text

    def _check_control(self, draft: Draft, n_rows: int) -> None:
        """Conditions on IDs, row numbers or rare values need not select the same of new rows."""
        settings = replace(self.source.settings, separator=None, encoding=None)
        try:
            used = replace(self.source, file=self.output, settings=settings).rows_used()
        except FileError as error:
            warn(f"The control stream cannot read {self.output.name} as it stands. {error}")
            return
        share = int(draft.is_used.sum()) / draft.table.height
        if abs(used / n_rows - share) > USED_SHARE_TOLERANCE:
            warn(
                f"$DATA keeps {used / n_rows:.0%} of the rows of {self.output.name}, and "
                f"{share:.0%} of the source's. Look for conditions on IDs or on rare values."
            )


def _roles(metadata: Any) -> dict[str, Any]:
    return {**metadata.found, **metadata.declared}


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""')) if re.search(r'[",\t\n]', name) else name


def _has_amount(table: pl.DataFrame, roles: dict[str, Any]) -> pl.Series:
    if roles.get("amt") not in table.columns:
        return pl.zeros(table.height, pl.Boolean, eager=True)
    return numbers(table[roles["amt"]]).fill_null(0) != 0


def _with_censoring(
    text: pl.Series, draft: Draft, table: pl.DataFrame, roles: dict[str, Any]
) -> pl.Series:
    """The source has no CENS column, so its own marks go back into DV."""
    assert draft.written is not None
    dv, cens = roles["dv"], roles["cens"]
    for side in (1, -1):
        if cens in table.columns and (was_beyond := draft.table[cens] == side).any():
            written, limits = (each[dv].filter(was_beyond) for each in (draft.written, draft.table))
            shown = spelling.written_censored(numbers(table[dv]), text, written, limits, side)
            text = shown.zip_with((table[cens] == side).fill_null(False), text)
    return text
