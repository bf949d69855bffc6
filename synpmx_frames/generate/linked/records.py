"""One table with several rows a subject, drawn given the subjects.

Its columns are made from the outside in: those of the subject table, those with one value a
subject, those of the planned rows, those that a visit's rows share, and each parameter's own.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from synpmx_frames.generate.columns.identifiers import is_sample_number
from synpmx_frames.generate.columns.sheet import EXCEPTIONS, Column, Sheet
from synpmx_frames.generate.columns.spelling import BELOW
from synpmx_frames.generate.linked import baselines, cdisc, cells, context, labels
from synpmx_frames.generate.linked.dates import START, draw_dates, draw_starts
from synpmx_frames.generate.linked.layout import TableLayout, find_layout, usual_order
from synpmx_frames.generate.linked.parts import draw_part
from synpmx_frames.generate.linked.schedule import draw_events, draw_members, draw_visits
from synpmx_frames.generate.linked.sides import (
    DAY_LENGTH,
    ORIGIN,
    KnownRows,
    Roster,
    Run,
    draw_codes,
    gathered,
    written,
)
from synpmx_frames.generate.linked.subjects import add_columns
from synpmx_frames.generate.linked.totals import Totals
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import as_text, same_cells

PLANNED = "(planned row)"


def draw_table(
    name: str,
    table: pl.DataFrame,
    subject: np.ndarray,
    kind: str | None,
    subjects: tuple[Roster, Roster],
    run: Run,
) -> pl.DataFrame:
    """`table` is sorted by `subject`, the position of each row's subject among the real ones."""
    real, made = subjects
    members = real.rows(np.unique(subject)), made.rows(draw_members(name, subject, real, made, run))
    if not len(members[1]):
        return table.clear()
    shared = [c.name for c in table if c.name == run.key or _agrees(c, real, subject)]
    own = table.drop(shared)
    sheet, released = labels.labelled(own, subject, run)
    heads, columns = sheet.heads, [sheet[column] for column in own.columns]
    fixed = [v.name for v in columns if v.is_fixed and not labels.is_counter(v)]

    drawn = Drawing(own, subject, sheet, released, run)
    of_members = (
        add_columns(own.select(fixed)[heads], *members, run, released).columns if fixed else {}
    )
    if len(heads) == len(subject):
        owner = members[1].subject
        drawn.columns = {v.name: pl.Series(labels.counted(v, owner)) for v in columns}
    else:
        owner = drawn.draw_rows([v for v in columns if v.name not in fixed], kind, *members)
    position = np.searchsorted(members[1].subject, owner)
    result = drawn.columns | gathered(of_members, position)
    result |= {n: _like(made.columns[n].gather(owner), table[n]) for n in shared}
    return pl.DataFrame({column: result[column] for column in table.columns})


def _agrees(column: pl.Series, real: Roster, subject: np.ndarray) -> bool:
    """Whether it repeats a column that the subjects have already, in all but a rare few."""
    if column.name not in real.columns:
        return False
    differing = np.unique(
        subject[~same_cells(column, real.columns[column.name].gather(subject)).to_numpy()]
    )
    return len(differing) <= EXCEPTIONS * len(np.unique(subject))


def _like(column: pl.Series, template: pl.Series) -> pl.Series:
    return as_text(column) if template.dtype == pl.String else column


def _is_often_below(result: pl.Series) -> bool:
    return result.dtype == pl.String and result.str.contains(BELOW).sum() > EXCEPTIONS * len(result)


@dataclass
class Drawing:
    """The columns that change within subjects, while they are drawn."""

    table: pl.DataFrame
    subject: np.ndarray
    sheet: Sheet
    released: list[str]
    run: Run
    columns: dict[str, pl.Series] = field(default_factory=dict)

    def draw_rows(
        self, changing: list[Column], kind: str | None, members: KnownRows, made_members: KnownRows
    ) -> np.ndarray:
        """Fills `columns`, and returns the subject of each row."""
        counters = [v for v in changing if labels.is_counter(v)]
        changing = [v for v in changing if v not in counters]
        fresh = [v for v in changing if v.labels == "fresh" or is_sample_number(v)]
        changing = [v for v in changing if v not in fresh]
        replaced = labels.stand_ins(self.table, changing, self.run)
        self.table = self.table.with_columns(replaced)
        self.released = self.released + [column.name for column in replaced]
        layout = find_layout(self.sheet, changing, kind)
        rows, made_rows = self._schedule(layout, members, made_members)
        source = rows["row"].to_numpy()
        sides = [
            replace(
                side.subjects.rows(own["subject"].to_numpy()),
                planned=own["planned"].to_numpy() if layout.is_planned else None,
            )
            for side, own in ((members, rows), (made_members, made_rows))
        ]
        waiting = [v for v in changing if v not in (layout.start, layout.end)]
        if len(made_rows):
            if layout.is_planned:
                sides = self._carry(waiting, source, sides)
            sides = self._draw_visits(layout, waiting, (rows, made_rows), sides)
            if waiting:
                self._draw_parameters(layout, waiting, (rows, made_rows), sides)
        for v in changing:
            self.columns.setdefault(v.name, self.table[v.name].clear(len(made_rows)))

        made = sides[1]
        self.columns |= labels.split_wordings(self.table, changing, self.columns)
        order = self._order(layout, np.arange(len(self.subject)), made)
        for v in counters:
            number = np.zeros(len(made), int)
            number[self._order(layout, v.x, made)] = labels.counted(v, made.subject)
            self.columns[v.name] = written(v.spelling, number, self.run)
        self.columns = gathered(self.columns, order)
        block = ragged.codes_of(made_rows["block"].gather(order))
        self.columns |= {v.name: labels.fresh_ids(v, block, self.run) for v in fresh}
        return made.subject

    def _schedule(
        self, layout: TableLayout, real: KnownRows, made: KnownRows
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The real rows that enough people have and the synthetic ones, by subject and visit."""
        start = layout.start.x if layout.start else np.full(len(self.subject), np.nan)
        rows = pl.DataFrame(
            {"subject": self.subject, "start": start}
            | {name: getattr(layout, name) for name in ("visit", "planned", "block", "once")}
        ).with_row_index("row")
        rows = rows.filter(pl.col("planned") >= 0)
        rows = rows.sort("subject", "visit", "planned", "start", "block", maintain_order=True)
        if not layout.is_planned:
            made_rows = draw_events(self.subject, layout, real, made, self.run)
            is_repeat = (~pl.col("block").is_first_distinct()).cast(pl.Int64)
            first, second = (own.with_columns(pattern=is_repeat) for own in (rows, made_rows))
            return first, second
        ends = context.last_dates(real.subjects) if layout.start else []
        made_rows, pattern = draw_visits(rows, real, made, ends, self.run)
        block = pl.struct("subject", "visit").rle_id()
        return rows.with_columns(pattern=pattern), made_rows.with_columns(block=block)

    def _carry(
        self, waiting: list[Column], source: np.ndarray, sides: list[KnownRows]
    ) -> list[KnownRows]:
        """Columns that the planned row settles, such as its visit, test, unit and nominal time."""
        real, made = sides
        assert real.planned is not None and made.planned is not None
        example = source[
            ragged.first_rows(np.ones(len(real), bool), real.planned, real.planned.max() + 1)
        ]
        for v in [v for v in waiting if not v.is_date]:
            # Cells are copied as written, and a note among numbers is a gap in `v.codes`.
            is_real = v.labels == "real" or v.is_text
            codes = ragged.codes_of(self.table[v.name]) if is_real else v.codes
            if (codes[source] != codes[example[real.planned]]).any():
                continue
            waiting.remove(v)
            column = self.table[v.name] if is_real else written(v.spelling, v.x, self.run)
            self.columns[v.name] = column.gather(example[made.planned])
            if not is_real and v.name not in self.run.declared.hide:
                self.run.stand_ins.append(v.name)
            if is_real and not v.is_text:
                real = real.knowing({v.name: column.gather(source)})
                made = made.knowing({v.name: self.columns[v.name]})
        return [real, made]

    def _draw_visits(
        self,
        layout: TableLayout,
        waiting: list[Column],
        tables: tuple[pl.DataFrame, pl.DataFrame],
        sides: list[KnownRows],
    ) -> list[KnownRows]:
        """The dates and the other columns that the rows of one visit or event share."""
        blocks = [ragged.codes_of(rows["block"]) for rows in tables]
        heads = [ragged.first_of_each(block) for block in blocks]
        source, first = tables[0]["row"].to_numpy(), heads[0]
        visits = [rows["visit"].to_numpy()[own] for rows, own in zip(tables, heads, strict=True)]
        events = []
        for side, own, visit, rows in zip(sides, heads, visits, tables, strict=True):
            side = side.of(own)
            if layout.once.any():
                side = context.with_single_events(side, rows["once"].to_numpy()[own])
            side = replace(side, planned=visit if layout.is_planned else None)
            events.append(context.described(side, visit if layout.is_planned else None))
        real, made = context.with_dates(*events)
        if layout.start and ORIGIN in real.subjects.dates:
            carried = set(self.columns)
            real, made = self._draw_dates(
                layout, (source[first], heads[1]), (real, made), (visits[0], visits[1])
            )
            for name in set(self.columns) - carried:
                self.columns[name] = self.columns[name].gather(blocks[1])
        else:
            real, made = context.dosed((real, made), [np.full(len(own), -np.inf) for own in heads])

        waiting[:] = [v for v in waiting if v.name not in self.columns]
        has_tests = layout.parameter.any()
        says_much = not has_tests or len(first) < len(source) / 2
        alike = [
            v.name
            for v in waiting
            if (says_much or v.is_date)
            and (v.codes[source] == v.codes[source[first]][blocks[0]]).all()
        ]
        if alike:
            table = self.table.select(alike)[source[first]]
            part = draw_part(table, real, made, self.run, self.released)
            self.columns |= gathered(part.columns, blocks[1])
            waiting[:] = [v for v in waiting if v.name not in alike]
            real = real.knowing({name: table[name] for name in part.comparable})
            made = made.knowing({name: part.columns[name] for name in part.comparable})
            if waiting and not layout.is_planned:
                drawn = [self.sheet[name] for name in part.comparable]
                for v in {v.signature: v for v in drawn if v.is_label}.values():
                    real, made = context.with_label(real, made, v.name)
        # Each row keeps the cells of its own planned row, and not those of its visit's first.
        return [
            replace(event.of(block), planned=side.planned).knowing(side.given)
            for event, block, side in zip((real, made), blocks, sides, strict=True)
        ]

    def _draw_dates(
        self,
        layout: TableLayout,
        rows: tuple[np.ndarray, np.ndarray],
        sides: tuple[KnownRows, KnownRows],
        visits: tuple[np.ndarray, np.ndarray],
    ) -> tuple[KnownRows, KnownRows]:
        """`rows` are each visit's first, in the real table and among the synthetic rows."""
        assert layout.start
        others, start, named = context.landmarks(*sides), layout.start.x[rows[0]], []
        for name in cdisc.among(["VISIT"], self.columns):
            named = [self.table[name].gather(rows[0]), self.columns[name].gather(rows[1])]
            for side, dates, label in zip(sides, others, named, strict=True):
                dates |= context.same_visit(side, label)
        if layout.is_planned:
            for dates, more in zip(
                others, context.nearest_doses(sides, start, visits), strict=True
            ):
                dates |= more
            drawn, mark, made_mark = draw_starts(start, sides, others, visits, self.run)
        else:
            visits = context.event_group(sides[0]), context.event_group(sides[1])
            drawn, mark, made_mark = draw_dates(start, sides, others, visits, self.run)
            drawn, made_mark, sides = self._in_order(start, drawn, made_mark, rows[0], sides)
            visits = visits[0], context.event_group(sides[1])
        sides = self._with_date(layout.start, sides, (start, drawn), (mark, made_mark))
        sides = context.dosed(sides, (start, drawn))
        for side, label, days in zip(sides, named, (start, drawn), strict=False):
            context.remember_visits(side, label, days)
        if not layout.end:
            return sides

        for side, dates, days in zip(sides, others, (start, drawn), strict=True):
            dates |= {START: days} | (context.next_start(side, days) if layout.is_planned else {})
        end = layout.end.x[rows[0]]
        drawn, mark, made_mark = draw_dates(end, sides, others, visits, self.run)
        real, made = self._with_date(layout.end, sides, (end, drawn), (mark, made_mark))
        return context.with_ending(real, end), context.with_ending(made, drawn)

    def _in_order(
        self,
        start: np.ndarray,
        drawn: np.ndarray,
        mark: np.ndarray,
        source: np.ndarray,
        sides: tuple[KnownRows, KnownRows],
    ) -> tuple[np.ndarray, np.ndarray, tuple[KnownRows, KnownRows]]:
        """Events by their starts, after those that are only partly known have been completed."""
        real, made = sides
        if name := cells.cut_like(self.table[source], start):
            lengths = self.table[name].gather(source).to_numpy()
            asked = [
                s.knowing({}, period=context.period(s, d))
                for s, d in ((real, start), (made, drawn))
            ]
            cut = draw_codes(DAY_LENGTH - lengths, asked[0], asked[1], self.run)
            first = cells.first_days(drawn, DAY_LENGTH - cut)
            # An event on treatment must not move to before it.
            origin = np.floor(made.subjects.dates[ORIGIN][made.subject])
            cut[(first < origin) & (drawn >= origin)] = 0
            drawn = np.where(cut > 0, first, drawn)
        order = np.lexsort((drawn, made.subject))
        made = made.of(order)
        if name:
            self.columns[name] = pl.Series(DAY_LENGTH - cut[order])
            real = real.knowing({name: pl.Series(lengths)}, **{name: DAY_LENGTH - lengths})
            made = made.knowing({name: self.columns[name]}, **{name: cut[order]})
        return drawn[order], mark[order], (real, made)

    def _with_date(
        self,
        column: Column,
        sides: tuple[KnownRows, KnownRows],
        days: tuple[np.ndarray, np.ndarray],
        marks: tuple[np.ndarray, np.ndarray],
    ) -> tuple[KnownRows, KnownRows]:
        self.columns[column.name] = written(column.spelling, days[1], self.run)
        real, made = map(context.with_date, sides, [column.name] * 2, days, marks, strict=False)
        return real, made

    def _draw_parameters(
        self,
        layout: TableLayout,
        waiting: list[Column],
        tables: tuple[pl.DataFrame, pl.DataFrame],
        sides: list[KnownRows],
    ) -> None:
        """Each parameter has its own relations: one factor between units, one normal range."""
        source = tables[0]["row"].to_numpy()
        of_planned = np.zeros(layout.planned.max() + 1, int)
        of_planned[layout.planned[source]] = layout.parameter[source]
        parameters = []
        for index, (side, rows) in enumerate(zip(sides, tables, strict=True)):
            planned = rows["planned"].to_numpy()
            label = pl.Series(planned).cast(pl.String) + "."
            codes = {PLANNED: planned} | {"(rows)": rows["pattern"].to_numpy()}
            sides[index] = side.knowing({PLANNED: "row " + label}, **codes)
            parameters.append(of_planned[planned])
        own = [v.name for v in waiting]
        dates = [v.name for v in (layout.start, layout.end) if v and v.name in sides[0].given]
        found = baselines.find_baselines(self.sheet, self.table, layout.parameter)
        found = [name for name in found if name in own and name not in self.run.declared.hide]
        later = cdisc.named(baselines.FROM_BASELINE, own) if found else []
        censored = [
            n for n in cdisc.named(cdisc.TEXT_RESULT, own) if _is_often_below(self.table[n])
        ]
        later += cdisc.named(cdisc.NUMERIC_RESULT, own) if censored else []
        self._draw_each(
            [n for n in own if n not in found + later], source, parameters, sides, dates
        )
        for name in found:
            self.columns[name] = baselines.at_baseline(
                self.columns[baselines.SOURCES[name]], self.columns, sides[1].subject, parameters[1]
            )
        if later:
            known = [n for n in own if n not in later and not self.sheet[n].is_text]
            known = [n for n in known if self.sheet[n].labels == "real"]
            for index, columns in enumerate((self.table[source].to_dict(), self.columns)):
                sides[index] = sides[index].knowing({name: columns[name] for name in known})
                for name in censored[:1]:
                    sides[index] = context.with_limit(sides[index], PLANNED, columns[name])
            self._draw_each(later, source, parameters, sides, [])

    def _draw_each(
        self,
        columns: list[str],
        source: np.ndarray,
        parameters: list[np.ndarray],
        sides: list[KnownRows],
        dates: list[str],
    ) -> None:
        if not columns:
            return
        table, parts, filled = self.table.select(columns)[source], [], []
        members = [ragged.members(own, parameters[0].max() + 1) for own in parameters]
        totals = Totals(table, members, sides, dates, self.run)
        for index in totals.order:
            rows, made_rows = (own[index] for own in members)
            if not len(made_rows):
                continue
            real, made = totals.known(index)
            own = table[rows]
            released = self.released + labels.results_in_words(own, self.run.declared.hide)
            part = draw_part(own, *context.trimmed(real, made), self.run, released)
            totals.remember(index, part.columns)
            parts.append(pl.DataFrame(part.columns))
            filled.append(made_rows)
        self.columns |= pl.concat(parts, how="vertical_relaxed")[
            np.argsort(np.concatenate(filled))
        ].to_dict()

    def _order(self, layout: TableLayout, place: np.ndarray, made: KnownRows) -> np.ndarray:
        """The synthetic rows in the order that `place` gives the real ones within subjects."""
        if made.planned is None:
            rank = np.zeros(len(made))  # events are in the order of their starts
        else:
            rows = np.lexsort((place, self.subject))
            rows = rows[layout.planned[rows] >= 0]
            usual = usual_order(layout.planned[rows], self.subject[rows], layout.planned.max() + 1)
            rank = usual[made.planned]
        return np.lexsort((rank, made.subject))
