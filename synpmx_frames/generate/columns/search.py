"""Find, for each column, the rule that makes it from the others. What has none is free."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import polars as pl

from synpmx_frames.generate.columns import history, names
from synpmx_frames.generate.columns.equations import find_equation
from synpmx_frames.generate.columns.formulas import Match, find_copy, find_formula
from synpmx_frames.generate.columns.lookups import (
    MAX_BANDS,
    Found,
    best,
    cells,
    find_band,
    find_empty_levels,
    find_lookup,
    find_nested,
)
from synpmx_frames.generate.columns.rules import (
    Band,
    ColumnRule,
    Constant,
    Copy,
    FromRows,
    Lookup,
    Sporadic,
)
from synpmx_frames.generate.columns.sheet import MAX_KEYS, Column, Sheet, needed
from synpmx_frames.generate.precision import ROUGH
from synpmx_frames.progress import progress
from synpmx_frames.table import ragged

FILLERS = (0, -99, -999, -1)  # numbers that stand where a column has no value
MIN_FILLER_SHARE = 0.02
ENDS = ("first value", "last value")
# These change with each missed sample or dose, so no label is looked up from them.
POSITIONS = (
    *history.COUNTERS,
    *history.EVENT_COUNTERS,
    *history.EVENT_TOTALS,
    "total dose",
    "number of doses",
)


@dataclass
class RuleSearch:
    sheet: Sheet
    has_role: Collection[str]  # of two columns that give each other, one of these stays free
    pinned: Collection[str]  # free, whatever gives them
    arms: Collection[str]  # given only by what the generator makes of them, such as the dose
    postponed: list[Column] = field(default_factory=list)

    def run(self) -> None:
        sheet = self.sheet
        _join_indicators(sheet, {*self.pinned, *self.arms})
        for y in filter(_counts_rows, sheet.others):
            y.make(FromRows(what="row number"))
            y.is_input = False
        skipped = {*sheet.structural, *self.pinned}
        waiting = [
            v for v in sheet.variables.values() if v.name not in skipped and not v.is_history
        ]
        position = {variable: index for index, variable in enumerate(waiting)}
        waiting.sort(key=lambda v: (*self._rank(v), -position[v]))
        # A formula that holds only loosely may be another column's exact one, turned round.
        for _, group in groupby(progress(waiting, "Columns"), lambda v: self._rank(v)[:2]):
            for y in group:
                if not self._settle(y, is_final=False):
                    self.postponed.append(y)
            while self.postponed:
                self._settle(self.postponed.pop(0), is_final=True)
        free = [v for v in waiting[::-1] if v.is_free and v.is_label and v.name not in self.arms]
        for y in sorted(free, key=lambda v: -v.n_levels):
            keys = [x for x in self._inputs(y) if x.is_free or x.name in self.arms]
            keys = [x for x in keys if x.is_label and x.is_key]
            if y.is_fixed and not (y.step and y.step.filled and not y.step.keeps_gaps):
                y.make(best([find_nested(y, x, len(keys)) for x in keys]))

    def _rank(self, y: Column) -> tuple:
        """The likeliest to be derived come first: of measurements, those with most values."""
        is_derived = names.suggests(names.DERIVED, y.name)
        stays = y.name in self.has_role and not is_derived
        return not y.spelling, stays, not y.is_fixed, not is_derived, y.is_label or -y.n_levels

    def _settle(self, y: Column, is_final: bool) -> bool:
        """False if the column has to wait."""
        if y.step and not y.is_free:
            self._find_gaps(y, y.step.rule, y.is_filled)
            return True
        if y.n_levels == 1:
            y.make(Constant(value=cells(y, y.rows[:1])[0]))
            return True
        filler = _filler(y)
        has_value = y.is_filled & (y.x != filler if filler is not None else True)
        inputs = self._inputs(y)
        match = self._explain(y, inputs, y.rows[has_value[y.rows]])
        if match and match.is_loose and not is_final:
            return False
        if match and not _sets_doses(y, match.rule):
            y.make(match.rule, filler=filler)
            self._find_gaps(y, match.rule, has_value)
        elif not has_value[y.rows].all() and not (y.step and y.step.filled):
            self._find_free_gaps(y, has_value, filler)
        return True

    def _explain(self, y: Column, inputs: list[Column], rows: np.ndarray) -> Match | None:
        """`rows` are those on which the column has a value."""
        is_constant = (y.codes[rows] == y.codes[rows[0]]).all()
        is_number = y.is_number and not (y.is_date or is_constant)
        values = [x for x in inputs if _history_of(x) not in ("gap", history.FIRST_ROW)]
        if not is_constant and (match := find_copy(y, values, rows)):
            return match
        if is_number and y.n_levels > 3 and (match := self._by_formula(y, inputs, rows)):
            return match
        keeps_gaps = len(rows) == len(y.rows) or not (y.step and y.step.filled)
        rule = self._by_levels(y, inputs, y.rows if keeps_gaps else rows)
        if not rule and len(rows) < len(y.rows) and not is_constant:
            rule = self._by_levels(y, inputs, rows)
        is_shared = y.holders[rows[0]] >= self.sheet.floor
        if not rule and is_constant and is_shared and not (y.is_fixed and keeps_gaps):
            rule = Constant(value=cells(y, rows[:1])[0])
        if not rule and is_number and y.n_levels <= 3:
            return find_formula(y, [x for x in inputs if x.is_label and x.spelling], rows)
        return Match(rule) if rule else None

    def _by_formula(self, y: Column, inputs: list[Column], rows: np.ndarray) -> Match | None:
        inputs = [x for x in inputs if _history_of(x) not in ("gap", *ENDS)]
        if match := find_equation(y, [x for x in inputs if x.spelling], rows):
            return match
        match = find_formula(y, inputs, rows)
        # Rounding adds up along a chain of formulas, so columns that are drawn are preferred.
        drawn = [
            x for x in inputs if not (x.step and x.step.rule.kind == "formula" and not x.is_date)
        ]
        if match and not {x.name for x in drawn} >= set(match.rule.inputs):
            direct = find_formula(y, drawn, rows)
            return direct if direct and direct.is_loose <= match.is_loose else match
        return match

    def _by_levels(self, y: Column, inputs: list[Column], rows: np.ndarray) -> ColumnRule | None:
        if y.n_levels > MAX_KEYS or y.share_held_by(self.sheet.floor) < 0.5:
            return None
        n, roles = len(inputs), self.sheet.rows.roles
        inputs = self._distinct(inputs)
        keys = [x for x in inputs if x.is_key]
        # A key needs as many levels as the column has shared ones.
        least = np.count_nonzero(np.bincount(y.codes[rows], y.holders[rows] >= self.sheet.floor))
        found: list[Found | None] = []
        for x in (x for x in keys if x.n_levels >= least):
            found += filter(None, [find_lookup(y, [x], rows, n, found)])
        if y.n_levels <= MAX_BANDS and not y.is_date:
            scales = [
                x for x in inputs if x.is_number and not x.is_date and x.n_levels > y.n_levels
            ]
            found += [
                find_band(y, x, rows, n, rivals=found)
                for x in scales
                if not x.is_coded and _history_of(x) not in ENDS
            ]
        rule = best(found)
        if y.is_fixed or not roles.time or isinstance(rule, Lookup):
            return rule
        kind = self.sheet.history(history.KIND)
        if isinstance(rule, Band):  # an early sample must not fall into the band of the doses
            is_of_doses = self.sheet[rule.of].is_history
            apart = find_band(y, self.sheet[rule.of], rows, n, kind) if is_of_doses else None
            return best([apart]) or rule
        if y.n_levels <= MAX_BANDS and not y.is_date:
            found = [find_band(y, self.sheet[roles.dv], rows, n, kind)]
        firsts = [kind, *(self.sheet[name] for name in [roles.occasion] if name)]
        seconds = [b for b in keys if b.n_levels <= MAX_BANDS or b.name in self.sheet.structural]
        pairs = [(a, b) for a in firsts for b in seconds if b is not a]
        n, pairs = n + len(pairs), [(a, b) for a, b in pairs if a.n_levels * b.n_levels >= least]
        return best(found + [find_lookup(y, pair, rows, n) for pair in pairs])

    @staticmethod
    def _distinct(inputs: list[Column]) -> list[Column]:
        """The first of those that group the rows alike."""
        first: dict[int, Column] = {}
        for x in inputs:
            if _history_of(x) not in POSITIONS:
                first.setdefault(x.signature, x)
        return list(first.values())

    def _inputs(self, y: Column) -> list[Column]:
        """Other columns and histories. What is fixed for a subject is made from what is too."""
        sheet, roles = self.sheet, self.sheet.rows.roles
        columns = [x for x in sheet.inputs_for(y) if not (x.step and x.step.rule.kind == "copy")]
        wanted: list[tuple[str, str | None]]
        with_gaps = [x for x in columns if len(x.filled_rows) < len(x.rows)]
        wanted = [("gap", x.name) for x in with_gaps if x not in self.postponed]
        if y.is_whole and 1900 < np.nanmedian(y.x) < 2100:
            wanted += [("year", x.name) for x in columns if x.is_date]
        if roles.id and y.is_fixed and y.spelling:
            own = [x for x in columns if not (x.is_fixed or x.name in sheet.structural)]
            own = [x for x in own if x.is_text == y.is_text and x.n_levels >= y.n_levels]
            wanted += [(what, x.name) for x in own for what in ENDS]
        if not names.suggests(names.COVARIATE, y.name) or not y.is_fixed:
            wanted += self._histories(y.is_fixed)
        inputs = columns + [sheet.history(what, of) for what, of in wanted]
        if y.name in self.arms:
            inputs = [x for x in inputs if x.is_history or not x.is_label or x.name in self.pinned]
        return [x for x in inputs if x.n_levels > 1 and (x.is_fixed or not y.is_fixed)]

    def _histories(self, is_fixed: bool) -> list[tuple[str, str | None]]:
        roles = self.sheet.rows.roles
        if not roles.time:
            return [(what, None) for what in history.COUNTERS if roles.id and not is_fixed]
        is_dosed = self.sheet.rows.events.is_dose.any()
        plain = [*history.EVENT_TOTALS, *(history.DOSE_TOTALS if is_dosed else ())]
        of_dv = list(history.OF_DV)[:1]
        if not is_fixed:
            plain += [history.KIND, history.FIRST_ROW, *history.COUNTERS, *history.EVENT_COUNTERS]
            plain += [*history.DOSE_COUNTERS, *history.DOSE_HISTORIES] if is_dosed else []
            of_dv = list(history.OF_DV)
        return [*((what, None) for what in plain), *((what, roles.dv) for what in of_dv)]

    def _filled(self, y: Column, has_value: np.ndarray, rows: np.ndarray) -> ColumnRule | None:
        """What says, on these rows, where the column has a value."""
        target = Column(y.name, pl.Series(has_value.astype(float)), self.sheet)
        rows = np.intersect1d(rows, target.rows, assume_unique=True) if target.is_fixed else rows
        return self._by_levels(target, self._inputs(target), rows) if len(rows) else None

    def _find_gaps(self, y: Column, rule: ColumnRule, has_value: np.ndarray) -> None:
        """Where the rule gives a value that the source does not have."""
        sheet, made = self.sheet, rule.values(self.sheet.rows, y.name)
        is_made = made.is_not_null()
        if y.step and y.step.filler is not None:
            is_made &= (made != y.step.filler).fill_null(False)
        rows = sheet.used[is_made.to_numpy()[sheet.used]]
        if sheet.holds(rows, ~has_value[rows]):
            return
        filled = self._filled(y, has_value, rows)
        if not filled and y.is_fixed:
            filled = Copy(of=sheet.helper(f"{y.name} is filled", has_value.astype(float)).name)
        y.make(filled=filled or _sporadic(sheet, has_value, rows))

    def _find_free_gaps(self, y: Column, has_value: np.ndarray, filler: float | None) -> None:
        sheet, subject = self.sheet, self.sheet.rows.subject
        rows = y.rows[has_value[y.rows]]
        first = np.full(subject.max() + 1, -1)
        first[subject[rows[::-1]]] = rows[::-1]
        if not y.is_fixed and (y.codes[rows] == y.codes[first[subject[rows]]]).all():
            # One value for each subject, written on some rows only, is a covariate.
            own = sheet.used[first[subject[sheet.used]] >= 0]
            filled = self._filled(y, has_value, own)
            if filled or (filler is None and len(rows) > len(own) / 2):
                y.drawn = y.series.gather(pl.Series(first[subject]).replace(-1, None))
                filled = filled or _sporadic(sheet, has_value, own)
                y.make(filled=filled, filler=filler, keeps_gaps=True)
                return
        if filled := self._filled(y, has_value, sheet.used):
            y.make(filled=filled, filler=filler)
            y.drawn = y.series.set(pl.Series(~has_value), None) if filler is not None else None
        else:
            marks = Column(y.name, pl.Series(has_value.astype(float)), sheet)
            keys = [x for x in self._distinct(self._inputs(marks)) if x.is_label]
            found = [find_empty_levels(marks, x, marks.rows, len(keys)) for x in keys if x.is_key]
            if filled := best(found):
                y.make(filled=filled, filler=filler, keeps_gaps=True)


def _history_of(x: Column) -> str | None:
    return x.step.rule.what if x.step and isinstance(x.step.rule, FromRows) else None


def _counts_rows(y: Column) -> bool:
    """It rises through the whole table, if with gaps where rows were left out."""
    if not (y.spelling and y.is_whole and y.is_number) or y.is_date or len(y.rows) < 10:
        return False
    steps = np.diff(y.x[y.sheet.used])
    return bool((steps > 0).all() and np.median(steps) <= 2 and y.x[y.sheet.used[0]] != 0)


def _filler(y: Column) -> float | None:
    if y.is_label or y.is_date or len(y.filled_rows) < len(y.rows):
        return None
    shares = [np.mean(y.x[y.rows] == filler) for filler in FILLERS]
    return FILLERS[np.argmax(shares)] if max(shares) >= MIN_FILLER_SHARE else None


def _sporadic(sheet: Sheet, has_value: np.ndarray, rows: np.ndarray) -> Sporadic:
    table = pl.DataFrame({"kind": sheet.rows.kind, "has": has_value, "person": sheet.person})[rows]
    kinds = table.group_by("kind", maintain_order=True).agg(
        pl.col("has").mean(), pl.col("person").filter("has").n_unique()
    )
    kinds = kinds.filter(pl.col("person") >= sheet.floor)
    shares = ROUGH.round(kinds["has"].to_numpy()).tolist()
    return Sporadic(shares=tuple(zip(kinds["kind"], shares, strict=True)))


def _sets_doses(y: Column, rule: ColumnRule) -> bool:
    """Whether first doses are in proportion to it. It must then be drawn, even if it is BSA."""
    sheet = y.sheet
    if not (sheet.rows.roles.amt and y.is_number) or y.is_label or y.is_date:
        return False
    if not y.is_fixed and any(sheet[x].is_history or x in sheet.structural for x in rule.inputs):
        return False  # it follows the doses, as a cumulative dose does
    rows = y.filled_rows[ragged.first_of_each(sheet.rows.subject[y.filled_rows])]
    rows = rows[ragged.first_of_each(y.codes[rows])]
    dose = sheet.history("first dose").x[rows]
    size, dose = (values[(dose > 0) & (y.x[rows] > 0)] for values in (y.x[rows], dose))
    if len(size) < 5 or np.allclose(size, dose):
        return False
    per_unit, alone = (np.median(np.diff(np.sort(np.log(v)))) for v in (dose / size, size))
    return bool(per_unit < 0.3 * alone)


def _join_indicators(sheet: Sheet, skipped: set[str]) -> None:
    """Neighbouring 0/1 columns of which no row has two are one category."""
    runs: list[list[Column]] = [[]]
    for y in sheet.others:
        is_binary = y.name not in skipped and y.is_number and y.n_levels == 2
        if not (is_binary and np.isin(y.x[sheet.used], (0, 1)).all()):
            runs.append([])
        elif np.sum([x.x[sheet.used] for x in (*runs[-1], y)], axis=0).max() > 1:
            runs.append([y])
        else:
            runs[-1].append(y)
    for run in (run for run in runs if len(run) > 1):
        _as_category(sheet, run)


def _as_category(sheet: Sheet, run: list[Column]) -> None:
    level = np.nan_to_num(sum((index + 1) * x.x for index, x in enumerate(run)))
    units = sheet.used[sheet.units(sheet.used, level[sheet.used])]
    counts = np.bincount(level[units].astype(int), minlength=len(run) + 1)[1:]
    # The chance that each column's ones would miss all the earlier ones.
    evidence = -(counts * np.log1p(-(np.cumsum(counts) - counts) / len(units))).sum()
    is_complement = len(run) == 2 and counts.sum() == len(units)  # a plain look-up
    if is_complement or evidence <= needed(len(sheet.variables)):
        return
    words = f"which of {run[0].name} to {run[-1].name}"
    helper = sheet.helper(words, level, is_coded=True)
    for index, y in enumerate(run):
        entries = tuple((float(k), float(k == index + 1)) for k in range(len(run) + 1))
        y.make(Lookup(keys=(helper.name,), entries=entries))
