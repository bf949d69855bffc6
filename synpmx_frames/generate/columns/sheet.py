"""The source's columns while their relations are being found, and what counts as evidence.

A relation is adopted when all but a rare few people keep it, and chance could not explain it.
Evidence is in nats: minus the log of the probability that unrelated columns would agree so well,
less the cost of naming the rule's own entries and exceptions.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.generate.columns import names
from synpmx_frames.generate.columns.history import Rows
from synpmx_frames.generate.columns.plan import Labels, Step
from synpmx_frames.generate.columns.rules import ColumnRule, Drawn, FromRows
from synpmx_frames.generate.columns.spelling import Spelling
from synpmx_frames.generate.precision import Precision, precision_of
from synpmx_frames.generate.sharing import people_in
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import distinct, finite_floats, is_filled

FALSE_DISCOVERY = 0.05  # a bound per column, over all inputs tried; far fewer are seen
HINTED = 0.05  # for one pair of columns whose names belong together, such as SEX and SEXN
EXCEPTIONS = 0.02  # the share of people who may break a relation
FEWEST_FOR_EXCEPTION = 20  # people; in a smaller study, one exception is not a rare few
MAX_CODES = 12  # a numeric column with more levels is a measurement
MAX_KEYS = 500  # levels
SHARED_LABELS = 0.5  # of a drawn key's cells; its rare levels are replaced by shared ones
SHARED_NUMBERS = 0.9  # of any other key's cells, whose rare values take the nearest entry
NEIGHBOURS = 80  # the columns on each side that are tried as inputs, so that time grows linearly


@dataclass(eq=False)
class Column:
    """A column of plain values, with the step that makes it once that is known."""

    name: str
    series: pl.Series
    sheet: Sheet = field(repr=False)
    spelling: Spelling | None = None  # a helper has none
    is_coded: bool = False  # its numbers are labels
    is_input: bool = True  # other columns may be made from it
    is_date: bool = False
    kind: str = ""  # for `column_plan()`, where the rule alone does not say
    labels: Labels = "real"
    step: Step | None = None
    drawn: pl.Series | None = None  # what the generator sees, where that differs from `series`

    @cached_property
    def is_text(self) -> bool:
        return self.series.dtype == pl.String

    @property
    def is_free(self) -> bool:
        return not self.step or self.step.rule.kind in ("drawn", "nested")

    @property
    def is_history(self) -> bool:
        return bool(self.step and isinstance(self.step.rule, FromRows))

    @cached_property
    def x(self) -> np.ndarray:
        return self.series.to_numpy() if self.is_text else finite_floats(self.series)

    @cached_property
    def comparable(self) -> np.ndarray:
        """Equal where the cells are, in this column or another."""
        return self.series.hash().to_numpy() if self.is_text else self.x

    @cached_property
    def codes(self) -> np.ndarray:
        """A gap is a level too."""
        return ragged.codes_of(self.series)

    @cached_property
    def signature(self) -> int:
        """Equal for columns that group the rows alike."""
        return hash(self.codes.tobytes())

    @cached_property
    def is_filled(self) -> np.ndarray:
        return is_filled(self.series)

    @cached_property
    def levels(self) -> pl.Series:
        """Without the gap."""
        return distinct(self.series)

    @cached_property
    def is_fixed(self) -> bool:
        return bool(self.sheet.in_use(self.codes == self.codes[self.sheet.head_of]).all())

    @property
    def rows(self) -> np.ndarray:
        """The rows on which to judge it: one for each subject if it is fixed."""
        return self.sheet.heads if self.is_fixed else self.sheet.used

    def judged(self, values: np.ndarray) -> np.ndarray:
        """Of values for all rows, those on `rows`."""
        return values[self.sheet.heads] if self.is_fixed else self.sheet.in_use(values)

    @cached_property
    def n_levels(self) -> int:
        if len(self.sheet.used) == len(self.codes):
            return int(self.codes.max()) + 1
        return int(np.count_nonzero(np.bincount(self.codes[self.rows])))

    @cached_property
    def holders(self) -> np.ndarray:
        """Per row, how many people hold its level."""
        codes, person = self.judged(self.codes), self.judged(self.sheet.person)
        return people_in(codes, self.codes.max() + 1, person)[self.codes]

    def share_held_by(self, people: int) -> float:
        """The share of its filled cells whose level so many people hold."""
        rows = self.filled_rows
        return np.count_nonzero(self.holders[rows] >= people) / len(rows) if len(rows) else 1.0

    @cached_property
    def varies(self) -> bool:
        """Whether enough people differ from its commonest value for a coefficient to rest on."""
        codes = self.codes[self.filled_rows]
        others = self.filled_rows[codes != np.bincount(codes, minlength=1).argmax()]
        return self.sheet.n_people(others) >= self.sheet.floor

    @cached_property
    def is_label(self) -> bool:
        if self.is_text or self.is_coded:
            return True
        return not self.is_date and self.n_levels <= MAX_CODES and self.share_held_by(2) >= 0.8

    @cached_property
    def is_key(self) -> bool:
        """Whether other columns can be looked up from it."""
        is_drawn = (self.is_text or self.is_coded) and self.name not in self.sheet.structural
        least = SHARED_LABELS if is_drawn else SHARED_NUMBERS
        is_usable = self.n_levels <= MAX_KEYS and not self.is_date
        return is_usable and self.share_held_by(self.sheet.floor) >= least

    @property
    def is_number(self) -> bool:
        """Whether sums and thresholds of it mean anything."""
        return not self.is_text and self.labels != "stand-ins"

    @cached_property
    def filled_rows(self) -> np.ndarray:
        return self.rows[self.is_filled[self.rows]] if self.series.has_nulls() else self.rows

    @cached_property
    def is_whole(self) -> bool:
        return not self.is_text and bool(((np.rint(self.x) == self.x) | ~self.is_filled).all())

    @cached_property
    def precision(self) -> Precision:
        return precision_of(self.x[self.rows])

    def make(self, rule: ColumnRule | None = None, **details: Any) -> None:
        """Set the rule, or other fields of the step."""
        before: dict[str, Any] = (
            dict(self.step) if self.step else {"name": self.name, "rule": Drawn()}
        )
        self.step = Step.model_validate(before | details | ({"rule": rule} if rule else {}))
        for name in self.step.inputs:
            self.sheet.users.setdefault(name, set()).add(self.name)


@dataclass(eq=False)
class Sheet:
    rows: Rows
    person: np.ndarray  # per row
    used: np.ndarray  # the positions of the rows that the source does not ignore
    floor: int
    variables: dict[str, Column] = field(default_factory=dict)
    users: dict[str, set[str]] = field(default_factory=dict)
    given: tuple[str, ...] = ()  # columns that the caller makes, and others may be made from

    def __getitem__(self, name: str) -> Column:
        return self.variables[name]

    def add(self, name: str, series: pl.Series | np.ndarray, **details: Any) -> Column:
        """Add a column, or replace one."""
        series = pl.Series(name, series, nan_to_null=True)
        self.rows.columns[name] = series
        self.variables[name] = Column(name, series, self, **details)
        return self.variables[name]

    def helper(self, words: str, series: pl.Series | np.ndarray, **details: Any) -> Column:
        name = f"({words})"
        while name in self.variables:
            name = f"({name})"
        return self.add(name, series, **{"is_input": False} | details)

    def history(self, what: str, of: str | None = None) -> Column:
        if (what, of) not in self._histories:
            rule = FromRows(what=what, of=of)
            self._histories[what, of] = self.helper(rule.words(), rule.values(self.rows, ""))
            self._histories[what, of].make(rule)
        return self._histories[what, of]

    @cached_property
    def _histories(self) -> dict[tuple[str, str | None], Column]:
        return {}

    def reopened(self, people: np.ndarray | None = None, **roles: Any) -> Sheet:
        """With more roles, or other people. All that was worked out from them starts afresh."""
        kept = [v for v in self.variables.values() if not v.is_history]
        columns, structure = {v.name: v.series for v in kept}, replace(self.rows.roles, **roles)
        rows = Rows(columns, structure, self.rows.height, self.rows.rng)
        sheet = Sheet(rows, self.person if people is None else people, self.used, self.floor)
        sheet.given = self.given
        for variable in kept:
            sheet.variables[variable.name] = replace(variable, sheet=sheet)
            if variable.step:
                sheet[variable.name].make()
        return sheet

    @property
    def others(self) -> list[Column]:
        """The source's columns that have no structural role, and no rule yet."""
        return [v for v in self.columns if v.is_free and v.name not in self.structural]

    @property
    def columns(self) -> list[Column]:
        """The source's own, in the header's order."""
        return [variable for variable in self.variables.values() if variable.spelling]

    @cached_property
    def structural(self) -> list[str]:
        return [*self.rows.roles.columns(), *self.given]

    @cached_property
    def heads(self) -> np.ndarray:
        """Each subject's first row in use."""
        return self.used[ragged.first_of_each(self.rows.subject[self.used])]

    @cached_property
    def head_of(self) -> np.ndarray:
        head = np.zeros(self.rows.subject.max() + 1, int)
        head[self.rows.subject[self.heads]] = self.heads
        return head[self.rows.subject]

    def in_use(self, values: np.ndarray) -> np.ndarray:
        return values if len(self.used) == len(values) else values[self.used]

    def n_people(self, rows: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self.person[rows])))

    def allowed(self, rows: np.ndarray) -> int:
        """How many of the people on these rows may break a relation."""
        n = self.n_people(rows)
        return max(int(EXCEPTIONS * n), int(n >= FEWEST_FOR_EXCEPTION))

    def holds(self, rows: np.ndarray, is_wrong: np.ndarray) -> bool:
        return not is_wrong.any() or self.n_people(rows[is_wrong]) <= self.allowed(rows)

    def units(self, rows: np.ndarray, *codes: np.ndarray) -> np.ndarray:
        """Positions in `rows` that count as evidence: a person's repeats of a value do not."""
        return ragged.first_of_each(self.person[rows], *codes)

    def made_from(self, name: str) -> set[str]:
        """The column, and all that are made from it."""
        found, waiting = {name}, [name]
        while waiting:
            new = self.users.get(waiting.pop(), set()) - found
            found |= new
            waiting += new
        return found

    def inputs_for(self, target: Column) -> list[Column]:
        """The columns that it could be made from, with the structural ones first."""
        order, barred = list(self.variables), self.made_from(target.name)
        order = [name for name in order if self[name].is_input or name == target.name]
        at = order.index(target.name) if target.name in order else len(order)
        near = dict.fromkeys([*self.structural, *order[max(at - NEIGHBOURS, 0) : at + NEIGHBOURS]])
        found = (self[name] for name in near if name not in barred)
        return [x for x in found if x.is_input and x.n_levels > 1]


def surprise(codes: np.ndarray) -> np.ndarray:
    """Per element, minus the log of its level's share."""
    return np.log(len(codes) / np.bincount(codes)[codes])


def needed(n_tried: float, target: Column | None = None, *inputs: Column) -> float:
    """The evidence at which a relation is adopted."""
    if target and any(names.are_related(target.name, x.name) for x in inputs):
        return -np.log(HINTED)
    return np.log(max(n_tried, 1) / FALSE_DISCOVERY)
