"""Some columns of a table, drawn given what is known of their rows.

The column plan finds which of them follow from the others, or from what is known. The free ones
are drawn as covariates or, where they are measured on planned rows, as measurements.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.generate.columns import Reduction, rebuild, reduce_table
from synpmx_frames.generate.columns.plan import ColumnPlan, Heading, Step
from synpmx_frames.generate.columns.rules import Constant, Copy, Drawn, Sporadic, entry_of
from synpmx_frames.generate.columns.sheet import MAX_CODES, SHARED_NUMBERS, needed, surprise
from synpmx_frames.generate.columns.spelling import DAY, spelling_of
from synpmx_frames.generate.covariates import (
    Traits,
    draw_covariates,
    fit_covariates,
    innovations,
)
from synpmx_frames.generate.disclosure.uncertainty import subject_scores
from synpmx_frames.generate.distribution import correlation_within
from synpmx_frames.generate.linked import context
from synpmx_frames.generate.linked.dates import draw_dates, follows_another
from synpmx_frames.generate.linked.measurements import draw_measurement
from synpmx_frames.generate.linked.sides import (
    ORIGIN,
    KnownRows,
    Run,
    days_of,
    joint_codes,
    written,
)
from synpmx_frames.generate.sharing import commonest, holders
from synpmx_frames.table import ragged
from synpmx_frames.table.roles import Roles

SUBJECT = "(subject)"


@dataclass(frozen=True)
class DrawnColumns:
    columns: dict[str, pl.Series]
    headings: dict[str, Heading]
    traits: tuple[Traits, Traits]  # of the real and the synthetic subjects that have rows

    @property
    def comparable(self) -> list[str]:
        """The columns whose values mean the same in the real table and the synthetic one."""
        return [name for name, own in self.headings.items() if own.labels in ("real", "none")]


def draw_part(
    table: pl.DataFrame, real: KnownRows, made: KnownRows, run: Run, released: Collection[str] = ()
) -> DrawnColumns:
    """`table` has a row for each of `real`. The labels of the `released` columns may leave, or are
    stand-ins already.
    """
    key = run.key if run.key in table.columns else SUBJECT
    given = {name: column for name, column in real.given.items() if name not in table.columns}
    if cohort_dates := _dates_of_cohorts(table, real, made, run):
        given, made = given | table.select(*cohort_dates).to_dict(), made.knowing(cohort_dates)
    frame = pl.DataFrame({key: real.subject} | table.to_dict() | given)
    own, declared = set(table.columns) - set(given), run.declared
    derived = {
        name: sql
        for name, sql in declared.derived.items()
        if name in own and set(pl.sql_expr(sql).meta.root_names()) <= set(frame.columns)
    }
    hide = tuple(name for name in declared.hide if name in own and name not in released)
    keep = tuple(sorted(own.intersection([*released, *declared.keep]) - {*hide, *derived, key}))
    roles = Roles(id=key, keep=keep, hide=hide, derived=derived)
    reduction = reduce_table(frame, roles, run.floor, given)

    headings = {heading.name: heading for heading in reduction.plan.header}
    drawn = {name: headings[name].spelling.read(made.given[name]) for name in given}
    drawn |= {name: pl.Series(made.subject) for name in (key, reduction.roles.person) if name}
    plan, marks = _with_drawn_gaps(reduction.plan, table)
    free, traits = _draw_free(reduction.data.hstack(marks).drop(*drawn), reduction, real, made, run)
    headings = {name: headings[name] for name in table.columns}
    plan = plan.model_copy(update={"header": tuple(headings.values())})  # the given are not written
    whole = rebuild(plan, pl.DataFrame(drawn | free), run.rng)

    run.stand_ins += [n for n, h in headings.items() if h.labels == "stand-ins" and n not in hide]
    run.placeholders += [n for n, h in headings.items() if h.labels == "placeholder"]
    return DrawnColumns({name: whole[name] for name in table.columns}, headings, traits)


def _dates_of_cohorts(
    table: pl.DataFrame, real: KnownRows, made: KnownRows, run: Run
) -> dict[str, pl.Series]:
    """Dates that many share because they started together, drawn from their subjects' dates.

    The column plan would take each for a day of its own, such as a site's opening.
    """
    own = table.drop(*run.declared.hide, *run.declared.derived, strict=False)
    dated = {c.name: days for c in own if (days := days_of(c)) is not None}
    if ORIGIN not in made.subjects.dates or not dated:
        return {}
    others, found = context.landmarks(real, made), {}
    for name in (name for name, column in real.given.items() if column.dtype == pl.Datetime):
        for dates, side in zip(others, (real, made), strict=True):
            dates.setdefault(name, side.given[name].dt.epoch("ms").to_numpy() / (1000 * DAY))
    visits = np.zeros(len(real), int), np.zeros(len(made), int)
    for column, days in ((table[name], days) for name, days in dated.items()):
        if not len(rows := np.flatnonzero(~np.isnan(days))):
            continue
        is_fixed = len(ragged.first_of_each(real.subject, column)) == len(np.unique(real.subject))
        is_shared = np.mean(holders(real.subject[rows], days[rows]) >= run.floor) >= SHARED_NUMBERS
        near = {name: dates[rows] for name, dates in others[0].items()}
        if is_fixed and is_shared and follows_another(days[rows], near):
            drawn, *_ = draw_dates(days, (real, made), others, visits, run)
            found[column.name] = written(spelling_of(column), drawn, run)
    return found


def _with_drawn_gaps(plan: ColumnPlan, table: pl.DataFrame) -> tuple[ColumnPlan, list[pl.Series]]:
    """Gaps that the plan would scatter at random are drawn as labels, which can follow others."""
    steps, marks, spellings = [], [], {h.name: h.spelling for h in plan.header}
    for step in plan.steps:
        is_scattered = isinstance(step.filled, Sporadic) and isinstance(step.rule, Constant | Drawn)
        if is_scattered and step.name in table.columns and step.filler is None:
            is_filled = spellings[step.name].read(table[step.name]).is_not_null()
            marks.append(is_filled.alias(name := f"(where {step.name} is filled)"))
            steps.append(Step(name=name, rule=Drawn()))
            step = step.model_copy(update={"filled": Copy(of=name)})
        steps.append(step)
    return plan.model_copy(update={"steps": tuple(steps)}), marks


def _draw_free(
    free: pl.DataFrame, reduction: Reduction, real: KnownRows, made: KnownRows, run: Run
) -> tuple[dict[str, pl.Series], tuple[Traits, Traits]]:
    heads, made_heads = (np.flatnonzero(ragged.opens(side.subject)) for side in (real, made))
    labels = [c.name for c in free if not c.dtype.is_numeric() or c.name in reduction.categories]
    labels += [
        c.name for c in free if real.planned is not None and _has_shared_levels(c, real, run)
    ]
    is_by_row = real.planned is not None and len(np.unique(real.planned[heads])) > 1
    measured = [
        c
        for c in free
        if real.planned is not None
        and c.name not in labels
        and c.count()
        and (c.name not in reduction.roles.covariates or (is_by_row and len(heads) == len(real)))
    ]
    free = free.drop(c.name for c in measured)
    fixed = [name for name in free.columns if name in reduction.roles.covariates]

    own, made_own = real.of(heads), made.of(made_heads)
    traits = own.traits(of_subjects=True), made_own.traits(of_subjects=True)
    drawn: dict[str, pl.Series] = {}
    if fixed:
        model, _ = fit_covariates(
            free.select(fixed)[heads], labels, own.arm, own.subject, run.floor, given=traits[0]
        )
        scores = subject_scores(len(made_own), model.size, 1 / np.sqrt(len(own)), run.rng)
        columns, _ = draw_covariates(model, made_own.arm, scores, 0, run.rng, traits[1])
        drawn |= {n: c.gather(ragged.codes_of(made.subject)) for n, c in columns.items()}

    gaps = {f"({c.name} is empty)": c.is_null() for c in measured if c.has_nulls()}
    if changing := free.drop(fixed).to_dict() | gaps:
        drawn |= _draw_changing(pl.DataFrame(changing), labels, real, made, run)
    for column in measured:
        is_empty = drawn.pop(f"({column.name} is empty)", pl.Series([False] * len(made)))
        rows, values = np.flatnonzero(~is_empty.to_numpy()), np.full(len(made), np.nan)
        known = column.cast(pl.Float64).to_numpy()
        if len(rows) and len(np.unique(real.subject[~np.isnan(known)])) >= run.floor:
            values[rows] = draw_measurement(known, real, made.of(rows), run)
        drawn[column.name] = pl.Series(values, nan_to_null=True)
    return {c.name: c.clear(len(made)) for c in free} | drawn, traits


def _has_shared_levels(column: pl.Series, real: KnownRows, run: Run) -> bool:
    """As a dose or a grade has."""
    if column.n_unique() > MAX_CODES:
        return False
    held = holders(real.subject, ragged.codes_of(column))[column.is_not_null().to_numpy()]
    return bool(len(held) and np.mean(held >= run.floor) >= SHARED_NUMBERS)


def _draw_changing(
    table: pl.DataFrame, labels: list[str], real: KnownRows, made: KnownRows, run: Run
) -> dict[str, pl.Series]:
    """Each row is drawn as a subject's covariates are, with scores that a subject's rows share."""
    model, traits = fit_covariates(
        table, labels, real.arm, real.subject, run.floor, given=real.traits(of_subjects=False)
    )
    shared = np.array([correlation_within(z, real.subject) for z in innovations(model, traits).T])
    of_subject = run.rng.standard_normal((len(made.subjects), model.size))[made.subject]
    of_row = run.rng.standard_normal((len(made), model.size))
    scores = np.sqrt(shared) * of_subject + np.sqrt(1 - shared) * of_row
    drawn, _ = draw_covariates(model, made.arm, scores, 0, run.rng, made.traits(of_subjects=False))
    known = [(real.codes[name], made.codes[name]) for name in real.codes]
    for own in (own for own in model.categories if not own.marks_gaps):
        column = table[name := own.column]
        drawn[name] = drawn[name].cast(column.dtype, strict=False)
        level, made_level = joint_codes([column], [drawn[name]])
        made_level = _consistent(level, made_level, known, real.subject, run)
        both = pl.concat([column, drawn[name]], rechunk=True)
        drawn[name] = both.gather(ragged.first_of_each(both)[made_level])
        if len(own.levels) <= MAX_CODES:
            drawn[name] = _possible(drawn[name], column, real, made, run.floor)
        known.append((level, made_level))
    return drawn


def _consistent(
    level: np.ndarray,
    drawn: np.ndarray,
    known: list[tuple[np.ndarray, np.ndarray]],
    who: np.ndarray,
    run: Run,
) -> np.ndarray:
    """The drawn levels, with those drawn again that a known code rules out.

    Two columns may be free and still be tied at one level, as only the primary diagnosis has the
    study's disease for its term. `known` has each code on the real and on the synthetic rows.
    """
    n_levels, made = max(level.max(), drawn.max()) + 1, drawn.copy()
    ties = []
    for code, made_code in known:
        n_codes = max(code.max(), made_code.max()) + 1
        least = needed(len(known) * (n_codes + n_levels))
        due = _implied(code, level, n_codes, who, run.floor, least)[made_code]
        made = np.where(due >= 0, due, made)
        ties.append((made_code, _implied(level, code, n_levels, who, run.floor, least)))

    def broken(levels: np.ndarray, rows: np.ndarray) -> np.ndarray:
        count = np.zeros(np.broadcast_shapes(levels.shape, rows.shape), int)
        for made_code, needs in ties:
            count += (needs[levels] >= 0) & (needs[levels] != made_code[rows])
        return count

    if len(rows := np.flatnonzero(broken(made, np.arange(len(made))))):
        # By their shares, among the levels that break the fewest ties.
        levels, counts = np.unique(drawn, return_counts=True)
        count = broken(levels, rows[:, None])
        shares = np.cumsum(counts * (count == count.min(axis=1, keepdims=True)), axis=1)
        lots = run.rng.random((len(rows), 1)) * shares[:, -1:]
        made[rows] = levels[(shares <= lots).sum(axis=1)]
    return made


def _implied(
    first: np.ndarray, second: np.ndarray, n: int, who: np.ndarray, floor: int, least: float
) -> np.ndarray:
    """Per level of `first`, the one of `second` that it always has beyond chance, or -1."""
    units = ragged.first_of_each(who, first, second)
    first, second = first[units], second[units]
    low, high = (extreme(second, first, n) for extreme in (ragged.group_min, ragged.group_max))
    people, evidence = np.bincount(first, minlength=n), np.bincount(first, surprise(second), n)
    is_clear = (people >= floor) & (evidence * (1 - 1 / people.clip(1)) > least)
    return np.where(is_clear & (low == high), low, -1).astype(int)


def _possible(
    drawn: pl.Series, column: pl.Series, real: KnownRows, made: KnownRows, floor: int
) -> pl.Series:
    """A level that a planned row or an arm never has gives way to its commonest one.

    A rare combination of the two is drawn from all rows' shares, which could dose a placebo arm.
    """
    for group, made_group in ((real.planned, made.planned), (real.arm, made.arm)):
        if group is not None and made_group is not None:
            n = max(group.max(), made_group.max()) + 1
            usual, people = commonest(group, n, ragged.codes_of(column), real.subject)
            is_new = entry_of([pl.Series(made_group), drawn], [pl.Series(group), column]) < 0
            is_replaced = pl.Series(is_new & (people[made_group] >= floor))
            drawn = column.gather(usual[made_group].clip(0)).zip_with(is_replaced, drawn)
    return drawn
