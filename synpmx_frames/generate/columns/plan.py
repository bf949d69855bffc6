"""The column plan: how to make a whole table from its free columns, without the source."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, model_validator

from synpmx_frames.generate.columns.history import WITHOUT_EVENTS
from synpmx_frames.generate.columns.rules import ColumnRule, Drawn, FromRows, Nested, Rule
from synpmx_frames.generate.columns.spelling import Spelling
from synpmx_frames.generate.columns.stored import Cell, Stored
from synpmx_frames.table.roles import Roles, normalised

BELOW_LIMIT = "(below the limit)"
UNNAMED = "(unnamed)"  # stands for an empty heading, such as that of R's row names
type Labels = Literal["real", "stand-ins", "fresh", "placeholder", "none"]


class Step(Stored):
    """How one column is made. A name in brackets is a helper, which the output lacks."""

    name: str
    rule: Rule
    filled: Rule | None = None  # 1 on the rows that have a value
    filler: float | None = None  # what the other rows hold, such as 0
    keeps_gaps: bool = False  # a drawn gap on one of those rows stays
    not_below: tuple[str, ...] = ()
    not_above: tuple[str, ...] = ()
    rises: bool = False  # within a subject

    @property
    def rules(self) -> list[ColumnRule]:
        return [rule for rule in (self.rule, self.filled) if rule]

    @property
    def inputs(self) -> tuple[str, ...]:
        names = (name for rule in self.rules for name in rule.inputs)
        return tuple(dict.fromkeys([*names, *self.not_below, *self.not_above]))


class Heading(Stored):
    """One column of the output."""

    name: str
    kind: str
    spelling: Spelling
    labels: Labels
    is_fixed: bool  # for a subject

    @property
    def written(self) -> str:
        return "" if self.name == UNNAMED else self.name


class Censoring(Stored):
    """The source has no DV where `flag` holds `label`. The generator draws these as censored."""

    flag: str
    label: Cell
    mdv: Cell  # what MDV holds there


class IgnoredRows(Stored):
    kind: str | None  # of row; None for all of a subject's rows
    share: float = Field(ge=0, le=100)  # per such row, or subject, that the generator makes
    is_added: bool  # beside a drawn row, and not in its place
    cells: tuple[tuple[str, Cell], ...] = Field(min_length=1)  # what marks them


class ColumnPlan(Stored):
    header: tuple[Heading, ...]
    roles: dict[str, str | tuple[str, ...]]  # the structural ones
    drawn: tuple[str, ...]  # the columns that the generator must supply
    steps: tuple[Step, ...]  # each after its inputs
    censoring: Censoring | None = None
    ignored: tuple[IgnoredRows, ...] = ()
    floor: int = Field(ge=1)  # the fewest people behind a stored label or number

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        roles, made = self.structure, set[str]()
        for step in self.steps:
            own = [step.name] * isinstance(step.rule, Drawn | Nested)
            lacking = [name for name in step.inputs if name not in made]
            if lacking := lacking + [name for name in own if name not in self.drawn]:
                raise ValueError(f"{step.name!r} needs {lacking[0]!r}, which is not made before it")
            is_of_events = isinstance(step.rule, FromRows) and step.rule.what not in WITHOUT_EVENTS
            if is_of_events and not roles.time:
                raise ValueError(f"{step.name!r} needs an event table")
            made.add(step.name)
        names = [heading.name for heading in self.header]
        marked = [name for rows in self.ignored for name, _ in rows.cells]
        needed = [*roles.columns(), *([BELOW_LIMIT, roles.dv] if self.censoring else [])]
        lacking = [name for name in (*names, *marked) if name not in made]
        if lacking := lacking + [name for name in needed if name not in self.drawn]:
            raise ValueError(f"nothing makes the column {lacking[0]!r}")
        if len(set(names)) < len(names) or (roles.time and not (roles.id and roles.dv)):
            raise ValueError("the header repeats a name, or lacks a role")
        return self

    @property
    def structure(self) -> Roles:
        return Roles(**normalised(self.roles))

    @property
    def stand_ins(self) -> list[str]:
        """The columns whose labels are not the source's."""
        return [h.name for h in self.header if h.labels in ("stand-ins", "placeholder")]

    def inventory(self) -> list[tuple[str, str, int, int]]:
        """Per stored quantity: its column, what it is, its size, and the fewest people in it."""
        return [(*entry, self.floor) for entry in self._quantities() if entry[2]]

    def _quantities(self) -> Iterator[tuple[str, str, int]]:
        for step in self.steps:
            yield step.name, step.rule.kind, step.rule.n_stored()
            gaps = sum(rule.n_stored() for rule in step.rules[1:])
            yield step.name, "where it is filled", gaps + (step.filler is not None)
        for heading in self.header:
            yield heading.name, "shares of partial dates", max(len(heading.spelling.lengths) - 1, 0)
        if self.censoring:
            yield self.censoring.flag, "mark of a value below the limit", 2
        for rows in self.ignored:
            yield rows.cells[0][0], f"ignored: {rows.kind or 'subjects'}", 1 + len(rows.cells)
