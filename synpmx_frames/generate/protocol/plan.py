"""A protocol, as the model stores it.

A record is a run of *cycles*. A cycle begins at a dose or a reset, and holds the *planned rows*
that hang on it. In a fixed protocol everyone goes through the same cycles until they leave. Where
dosing is individual, each cycle is drawn given the one before.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
lazy from scipy.special import ndtr, ndtri

from synpmx_frames.generate.distribution import Distribution
from synpmx_frames.generate.ranges import Count, NonNegative, Share
from synpmx_frames.table.cells import Cell

Anchor = Literal["dose", "next dose", "first dose", "end of infusion", "repeat"]
ANCHORS: tuple[Anchor, ...] = ("dose", "next dose", "first dose", "end of infusion", "repeat")
Reach = Literal["nothing", "next dose", "last row"]
REACHES: tuple[Reach, ...] = ("nothing", "next dose", "last row")
ANY_LATER_STAGE = -1


@dataclass(frozen=True)
class Timing:
    """A time, as an offset from an anchor.

    Inside an ADDL course, the offset is rounded to whole `interval`s and `phase` is added, so that
    a trough stays a trough. The anchor "repeat" is the course's dose nearest to the row before,
    which keeps the samples of one profile together on whichever day it is taken.
    """

    offset: Distribution
    anchor: Anchor = "dose"
    interval: NonNegative = 0.0
    phase: Distribution | None = None


@dataclass(frozen=True)
class Infusion:
    duration: Distribution
    rate: NonNegative = 0.0  # if set, the rate is fixed, and the duration follows the amount
    until_next_row: bool = False  # one infusion is recorded as a slice for each row


@dataclass(frozen=True)
class AddlRule:
    """ADDL: `excess` more repeats than it takes to reach the next dose or the last row."""

    excess: Distribution
    reaches: Reach = "nothing"
    may_overlap: bool = False


@dataclass(frozen=True)
class PlannedRow:
    cycle: int
    cells: dict[str, Cell]  # 1 stands for an amount, a rate, a duration or ADDL that is drawn
    people: Count
    timing: Timing | None = None  # None: at the time of the row before
    endpoint: int = -1  # whose value it holds
    visit: int = -1  # rows of one visit are missed together; -1 on doses and resets
    attendance: Share = 1.0  # of the visit
    collected: Share = 1.0  # at a visit that was attended
    blank: Share = 0.0  # the share of these rows that have no usable value
    may_end: bool = False  # whether a record can stop here
    line: int = -1  # of dosing: a route, or one of several doses by that route at one time
    infusion: Infusion | None = None
    course: AddlRule | None = None
    block: int = 0  # where a table runs endpoint by endpoint
    tad_excess: float | None = None  # over the time after dose; None keeps the cell as it is
    opens_occasion: bool = False
    filled: dict[str, Share] = field(default_factory=dict)  # for columns with gaps on some rows


@dataclass(frozen=True)
class Cycle:
    start: Distribution | None = None  # its time, if the clock starts with it
    next: Timing | None = None  # the time of the cycle after it
    # These choose the cycles where dosing is individual.
    weight: NonNegative = 1.0
    stage: int = 0
    log_length: float = 0.0  # the mean log number of cycles in the records that have it
    dose_kind: int = -1
    next_kind: int = -1
    is_last: bool | None = None  # None: it may be or not


@dataclass(frozen=True)
class Protocol:
    """`length` counts the rows that `may_end` or, if there are `stages`, the cycles."""

    people: Count
    cycles: tuple[Cycle, ...]
    rows: tuple[PlannedRow, ...]
    length: Distribution
    stages: tuple[int, ...] = ()  # individual dosing: the cycle number at which each begins
    length_sd: float = 0.0  # of the log number of cycles, among records with one kind of cycle
    on_grid: bool = False  # times are planned, so that a dose can be missed
    keeps_order: bool = False  # no visit ever comes after one that is planned later
    from_zero: bool = False  # the clock counts from 0, and not from a subject's first dose or row
    visits: Count = 0  # if set, everyone attends just so many, as in a sparse design
    attendance_correlation: float = 0.0  # of one subject's coming to visits
    sample_correlation: float = 0.0  # of the offsets in one record or, with stages, one cycle
    cycle_correlation: float = 0.0  # of one subject's cycle lengths

    def __post_init__(self) -> None:
        cycles = [row.cycle for row in self.rows]
        if cycles != sorted(cycles) or not all(0 <= c < len(self.cycles) for c in cycles):
            raise ValueError("planned rows must be in the order of their cycles")
        if not self.cycles or not (
            0 <= self.sample_correlation <= 1 >= self.cycle_correlation >= 0
        ):
            raise ValueError("a protocol needs a cycle, and correlations from 0 to 1")

    @cached_property
    def row(self) -> Fields:
        return Fields(self.rows)

    @cached_property
    def cycle(self) -> Fields:
        return Fields(self.cycles)

    def with_drawn_errors(self, scale: float, rng: np.random.Generator) -> Protocol:
        """Times and attendance moved by `scale` standard errors. What everyone keeps stays."""

        def timing(own: Timing | None, people: int) -> Timing | None:
            if not own or own.offset.is_constant:
                return own
            return replace(own, offset=own.offset.with_drawn_error(scale / np.sqrt(people), rng))

        def chances(shares: np.ndarray, group: np.ndarray) -> list[float]:
            shifts = rng.standard_normal(group.max(initial=0) + 1)[group]
            error = scale / np.sqrt(self.people)
            # Stretched, so that the mean over runs stays what was fitted.
            return ndtr(ndtri(shares) * np.hypot(1, error) + error * shifts).tolist()

        plan, visit = self.row, self.row.visit + 1
        rows = (
            replace(row, timing=timing(row.timing, row.people), attendance=comes, collected=gives)
            for row, comes, gives in zip(
                self.rows,
                chances(plan.attendance, visit),
                chances(plan.collected, visit),
                strict=True,
            )
        )
        cycles = (replace(cycle, next=timing(cycle.next, self.people)) for cycle in self.cycles)
        return replace(self, rows=tuple(rows), cycles=tuple(cycles))

    @property
    def leaving_rows(self) -> np.ndarray:
        """Which planned rows a subject can leave early at."""
        is_early = np.arange(len(self.rows)) < len(self.rows) - 1
        return self.row.may_end.astype(bool) & is_early & (not self.stages)


class Fields:
    """Each field of a sequence of records, as an array."""

    def __init__(self, records: tuple[object, ...]) -> None:
        self._records = records

    def __getattr__(self, name: str) -> np.ndarray:
        if name.startswith("_"):
            raise AttributeError(name)
        values = [getattr(record, name) for record in self._records]
        vars(self)[name] = array = np.array(values) if values else np.zeros(0, int)
        return array
