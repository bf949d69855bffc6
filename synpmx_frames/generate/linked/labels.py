"""Which of a table's labels leave, and what takes the place of its identifiers and counters."""

from collections.abc import Collection

import numpy as np
import polars as pl

from synpmx_frames.generate.columns import names
from synpmx_frames.generate.columns.history import Rows
from synpmx_frames.generate.columns.identifiers import find_identifiers
from synpmx_frames.generate.columns.labels import replace_labels
from synpmx_frames.generate.columns.reduction import open_sheet
from synpmx_frames.generate.columns.rules import Identifier
from synpmx_frames.generate.columns.sheet import Column, Sheet
from synpmx_frames.generate.columns.spelling import BELOW, ISO, spelling_of
from synpmx_frames.generate.identifiers import first_above
from synpmx_frames.generate.linked import cdisc
from synpmx_frames.generate.linked.parts import SUBJECT
from synpmx_frames.generate.linked.sides import Run, written
from synpmx_frames.generate.sharing import commonest, holders
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import as_text, numbers, same_cells
from synpmx_frames.table.roles import Roles


def labelled(table: pl.DataFrame, subject: np.ndarray, run: Run) -> tuple[Sheet, list[str]]:
    """The whole table settles which labels leave: within one test, its name follows nothing."""
    frame = pl.DataFrame({SUBJECT: subject} | table.to_dict())
    sheet, ids = open_sheet(frame, Roles(id=SUBJECT), run.floor)
    hidden = tuple(name for name in run.declared.hide if name in table.columns)
    find_identifiers(sheet, ids, hidden)
    replace_labels(sheet, [*run.declared.keep, *cdisc.controlled(frame)], hidden)
    return sheet, [v.name for v in sheet.others if v.labels == "real" and v.is_text]


def results_in_words(table: pl.DataFrame, hidden: Collection[str]) -> list[str]:
    """Of one test: its standard result, such as NEGATIVE, and a reported one that equals it."""
    columns = [name for name in table.columns if name not in hidden]
    found = cdisc.controlled(table.select(cdisc.named(cdisc.TEXT_RESULT, columns)))
    found = [name for name in found if spelling_of(table[name]).holds == "text"]
    reported = cdisc.named(cdisc.ORIGINAL_RESULT, columns)
    return found + [n for n in reported if any(same_cells(table[n], table[x]).all() for x in found)]


def fresh_ids(v: Column, block: np.ndarray, run: Run) -> pl.Series:
    """One for each row or, of sample numbers, for each visit's `block` of rows."""
    if v.step and isinstance(rule := v.step.rule, Identifier):
        rule = rule.model_copy(update={"parts": tuple(p for p in rule.parts if not p.column)})
        ids, block = (
            rule.values(Rows({}, Roles(), len(block), run.rng), v.name),
            np.arange(len(block)),
        )
    else:
        ids = written(v.spelling, (first_above(v.series) + block).astype(float), run)
    is_empty = run.rng.random(block.max(initial=0) + 1) >= v.is_filled.mean()
    return ids.set(pl.Series(is_empty[block]), None)


def stand_ins(table: pl.DataFrame, columns: list[Column], run: Run) -> list[pl.Series]:
    """For the whole table at once, so that a stand-in means the same under every parameter."""
    found, coded = [], cdisc.named(cdisc.STANDARD, table.columns)
    for v in (v for v in columns if v.is_text and v.labels in ("stand-ins", "placeholder")):
        assert v.spelling
        labels, cells = v.spelling.write(v.series, np.zeros(len(table))), as_text(table[v.name])
        if coded and names.suggests(cdisc.REPORTED, v.name):
            # Rare wordings of one term share a stand-in, so that the term keeps its rate. If they
            # are rare together too, it is that of the term's commonest wording.
            wording = np.where(v.is_filled & (v.holders < run.floor), -1, v.codes)
            term, who = ragged.codes_of(table[coded[0]], v.is_filled), v.sheet.person
            group = ragged.codes_of(term, wording)
            usual = commonest(term, term.max() + 1, group, who)[0][term]
            is_rare = holders(who, group) < run.floor
            labels = labels.gather(np.where(is_rare, usual, ragged.first_of_each(group)[group]))
        if v.name not in run.declared.hide:
            (run.stand_ins if v.labels == "stand-ins" else run.placeholders).append(v.name)
            if names.suggests(cdisc.RESULT, v.name):  # other tests' results are numbers or dates
                is_value = numbers(cells).is_not_null() | cells.str.contains(f"{BELOW}|{ISO}")
                labels = cells.zip_with(is_value.fill_null(False), labels)
        found.append(labels.alias(v.name))
    return found


def split_wordings(
    table: pl.DataFrame, columns: list[Column], drawn: dict[str, pl.Series]
) -> dict[str, pl.Series]:
    """A wording that states a place or a grade has one of each, and so must its stand-in.

    Rare wordings share a stand-in in `table`, so each further combination gets a number.
    """
    found = {}
    for v in columns:
        if not (v.is_text and v.labels == "stand-ins" and names.suggests(cdisc.REPORTED, v.name)):
            continue
        text, joined = drawn[v.name], ragged.codes_of(table[v.name])
        stated = [x for x in columns if _follows(x, v.codes, v) and not _follows(x, joined, v)]
        whole = ragged.codes_of(text, *(drawn[x.name] for x in stated))
        nth = ragged.nth_of_each(ragged.codes_of(text)[ragged.first_of_each(whole)])[whole]
        is_further = pl.Series(nth > 0) & text.is_in(v.levels.implode()).fill_null(False)
        found[v.name] = (text + "-" + pl.Series(nth + 1).cast(pl.String)).zip_with(is_further, text)
    return found


def _follows(y: Column, codes: np.ndarray, filled: Column) -> bool:
    rows = filled.filled_rows
    return y.sheet.holds(rows, (y.codes != y.codes[ragged.first_of_each(codes)[codes]])[rows])


def is_counter(v: Column) -> bool:
    """Whether it numbers each subject's rows or the whole table's, in whatever order."""
    subject, is_named = v.sheet.rows.subject, names.suggests(cdisc.SEQUENCE, v.name)
    if v.is_date or not (v.labels == "real" or (is_named and v.labels == "fresh")):
        return False
    if not (v.is_whole and v.is_filled.all()) or ragged.nth_of_each(subject, v.codes).any():
        return False
    return is_named or bool(((v.x >= 1) & (v.x <= np.bincount(subject)[subject])).all())


def counted(counter: Column, subject: np.ndarray) -> np.ndarray:
    is_of_table = counter.codes.max() + 1 == len(counter.codes)
    return 1 + (np.arange(len(subject)) if is_of_table else ragged.position_in_run(subject))
