"""From a source table to its column plan, and the free columns that a generator must draw."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError, LimitError, ValidationError, listing
from synpmx_frames.generate.columns import structure
from synpmx_frames.generate.columns.dates import moved_calendar, reduce_dates
from synpmx_frames.generate.columns.declared import apply_derived, require_usable
from synpmx_frames.generate.columns.history import COUNTERS, DOSE_COUNTERS, EVENT_COUNTERS, Rows
from synpmx_frames.generate.columns.identifiers import find_identifiers, find_person, people_by
from synpmx_frames.generate.columns.ignored import conditions, ignored_rows, reduce_ignored
from synpmx_frames.generate.columns.labels import replace_labels
from synpmx_frames.generate.columns.order import draw_as_differences
from synpmx_frames.generate.columns.plan import (
    BELOW_LIMIT,
    UNNAMED,
    ColumnPlan,
    Heading,
    IgnoredRows,
    Step,
)
from synpmx_frames.generate.columns.rules import Constant, Copy, Drawn, FromRows, Lookup, Nested
from synpmx_frames.generate.columns.search import RuleSearch
from synpmx_frames.generate.columns.sheet import Column, Sheet
from synpmx_frames.generate.columns.spelling import Spelling, spelling_of
from synpmx_frames.generate.release import source_secret
from synpmx_frames.generate.sharing import holders
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.roles import Roles, roles_by_column
from synpmx_frames.table.study import Study

MAX_COLUMNS = 2000
MAX_CATEGORIES = 60  # a numeric key with more levels is drawn as a measurement
OCCASION = "(occasion)"
FLOOR = 3  # people behind each stored label or number
DESCRIBING = ("covariates", "time_varying", "strata", "keep")
NOT_STRUCTURAL: dict[str, Any] = dict.fromkeys(
    [*DESCRIBING, "dose_covariate", "ignored", "hide", "derived"]
)


@dataclass(frozen=True, repr=False)
class Reduction:
    """Only `plan` may leave: the rest holds real values."""

    plan: ColumnPlan
    data: pl.DataFrame  # the structural and the free columns
    roles: Roles  # of `data`
    categories: frozenset[str]  # its numeric columns that are labels
    people: np.ndarray  # per row of `data`
    subjects: np.ndarray  # the source's subject behind each subject of `data`
    notes: tuple[str, ...]  # for the generator's one warning

    @cached_property
    def study(self) -> Study:
        declared = {role: value for role, value in vars(self.roles).items() if value}
        return Study(self.data, self.data, self.roles, Metadata(declared), self.categories)


def reduce_study(study: Study, floor: int = FLOOR) -> Reduction:
    declared = roles_by_column(study.metadata.declared)
    reduction = _reduce(study.frame, study.roles, declared, max(floor, FLOOR), study)
    study.share_events(reduction.study, reduction.data.to_dict(), reduction.roles)
    return reduction


def reduce_table(
    frame: Frame, roles: Roles, floor: int = FLOOR, given: Collection[str] = ()
) -> Reduction:
    """Of a table without events: one row a subject or, with `roles.id`, several.

    The `given` columns stay free, and their labels count as released.
    """
    return _reduce(frames.collected(frame), roles, roles.columns(), max(floor, FLOOR), None, given)


def _reduce(
    frame: Frame,
    roles: Roles,
    declared: Collection[str],
    floor: int,
    study: Study | None,
    given: Collection[str] = (),
) -> Reduction:
    sheet, ids = open_sheet(frame, roles, floor, study)
    sheet.given = tuple(given)
    declared, notes = set(declared), []
    settled = study.metadata.declared if study else {}  # a role that is switched off stays off
    roles = replace(roles, hide=tuple(name or UNNAMED for name in roles.hide))
    marks, is_ignored = ignored_rows(sheet, roles.ignored)
    if is_ignored.all():
        raise GenerationError(f"Every row is marked as ignored, in {listing(marks)}.")
    if is_ignored.any():
        sheet = replace(sheet, used=np.flatnonzero(~is_ignored)).reopened()
    if not roles.person and "person" not in settled and (person := find_person(sheet)):
        sheet = sheet.reopened(people_by(person), person=person.name if roles.id else None)
        notes.append(f"Column {person.name!r} tells which rows are one person's, and is used so.")
    find_identifiers(sheet, ids, roles.hide)
    found = structure.find_roles(sheet, declared | {*roles.derived, *marks})
    if found := {role: value for role, value in found.items() if settled.get(role, True)}:
        sheet = sheet.reopened(**found)
        if "dvid" in found:
            notes.append(f"Endpoints are told apart by {listing(sheet.rows.roles.dvid)}.")

    emptied = [v for v in sheet.others if len(v.filled_rows) and _is_of_few(v)]
    for variable in (v for v in emptied if v.name not in (*roles.derived, *marks)):
        variable.make(Constant(value=None))
        variable.labels, variable.is_input = "none", False
    formulas = [pl.sql_expr(sql).meta.root_names() for sql in roles.derived.values()]
    released = declared.union(marks, roles.derived, *formulas, (v.name for v in conditions(sheet)))
    if replace_labels(sheet, released, roles.hide, roles.strata):
        sheet = sheet.reopened()
    if differing := apply_derived(sheet, roles.derived):
        notes.append(f"The source does not keep the derived formula of {listing(differing, 60)}.")

    censoring, seen = structure.find_censoring(sheet) or (None, [])
    reduce_dates(sheet)
    pinned = [v.name for v in sheet.others if v.name in (*roles.strata, roles.dose_covariate)]
    strata = tuple(name for name in roles.strata if name in pinned)
    arms = structure.find_arms(sheet, strata, {*pinned, *declared} - set(roles.keep))
    has_role = roles.columns()
    RuleSearch(sheet, has_role, [*pinned, BELOW_LIMIT], arms).run()
    draw_as_differences(sheet, has_role)

    ignored, rows = tuple[IgnoredRows, ...](), _fitted_rows(sheet)
    if is_ignored.any():
        ignored, rows, dv = reduce_ignored(sheet, marks)
        below = seen[0].to_numpy() if seen else dv
        seen[:1] = [pl.Series(roles.dv, np.where(is_ignored, dv, below), nan_to_null=True)]
    steps = _steps(sheet)
    places = _places(sheet, steps, roles, dict.fromkeys(strata, "strata") | arms)
    data = _free_columns(sheet, steps, places, rows).with_columns(c[rows] for c in seen)
    plan = ColumnPlan(
        header=tuple(map(_heading, sheet.columns)),
        roles={role: value for role, value in vars(sheet.rows.roles).items() if value},
        drawn=tuple(data.columns),
        steps=steps,
        censoring=censoring,
        ignored=ignored,
        floor=floor,
    )
    described: dict[str, Any] = {r: [n for n in places if places[n] == r] for r in DESCRIBING}
    reduced = replace(
        sheet.rows.roles,
        **described,
        dose_covariate=roles.dose_covariate if roles.dose_covariate in places else None,
        cens=BELOW_LIMIT if censoring else roles.cens,
        endpoint_types=roles.endpoint_types,
    )
    keys = {n for s in steps for rule in s.rules if isinstance(rule, Lookup) for n in rule.keys}
    coded = {n for n in (*sheet.structural, *places) if sheet[n].is_coded}
    coded |= {n for n in keys & set(places) if sheet[n].n_levels <= MAX_CATEGORIES}
    subject = sheet.rows.subject[rows]
    notes += _notes(plan, roles, [v.name for v in emptied if v.labels == "none"])
    return Reduction(
        plan,
        data,
        reduced,
        frozenset(coded),
        ragged.codes_of(sheet.person[rows]),
        subject[ragged.first_of_each(subject)],
        tuple(notes),
    )


def open_sheet(
    frame: Frame, roles: Roles, floor: int, study: Study | None = None
) -> tuple[Sheet, pl.Series | None]:
    """The sheet, in which the ID is a code; and the real IDs."""
    if len(frame.columns) > MAX_COLUMNS:
        raise LimitError(
            f"The table has {len(frame.columns):,} columns, over the limit of {MAX_COLUMNS:,}. "
            "Select the ones that you need."
        )
    header, categories = frames.column_names(frame), frames.declared_categories(frame)
    structural = replace(roles, **NOT_STRUCTURAL, endpoint_types={})
    require_usable(roles, structural.columns(), header)
    columns, spellings, frame = {}, {}, frames.without_attrs(frame)
    if study and roles.occasion and spelling_of(study.data[roles.occasion]).holds == "date":
        # The generator repeats occasions' labels, and a date must be drawn.
        numbered = pl.col(roles.occasion).rle_id().over(roles.id).cast(pl.Int64) + 1
        columns[OCCASION] = study.data.select(numbered).to_series()
        structural = replace(structural, occasion=OCCASION)
    structural_names = structural.columns()
    for name in header:
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            raise ValidationError(
                f"Polars reads the name {name!r} as a pattern. Rename the column."
            )
        if name in structural_names:
            columns[name] = study.data[name] if study else frames.read_column(frame, name)
            spellings[name] = _as_it_stands(columns[name])
        else:
            column = frames.read_column(frame, name).alias(name or UNNAMED)
            spellings[column.name] = spelling_of(column, name in categories)
            columns[column.name] = spellings[column.name].read(column)
    rng = np.random.default_rng(source_secret(pl.DataFrame(columns)))
    if study:
        numeric = [n for n, own in spellings.items() if own.holds == "number" and n != roles.id]
        columns |= moved_calendar(study, {name: columns[name] for name in numeric}, rng)
    rows = Rows(columns, structural, len(frame), rng)
    if study:
        rows.subject = study.events.subject
        study.share_events(rows, columns, structural)
    person = rows.subject
    if roles.person:
        person = study.people[rows.subject] if study else ragged.codes_of(columns[roles.person])
    sheet, ids = Sheet(rows, person, np.arange(len(frame)), floor), columns.get(roles.id)
    for name, spelling in spellings.items():
        is_coded = name in categories or spelling.dtype == "Boolean"
        is_date = spelling.holds in ("date", "clock")
        values = pl.Series(rows.subject) if name == roles.id else columns[name]
        sheet.add(name, values, spelling=spelling, is_coded=is_coded, is_date=is_date)
    if OCCASION in columns:
        sheet.add(OCCASION, columns[OCCASION])
    return sheet, ids


def _as_it_stands(column: pl.Series) -> Spelling:
    if column.dtype.is_numeric():
        return Spelling(holds="number", dtype="Int64" if column.dtype.is_integer() else "Float64")
    return Spelling(holds="text", dtype="String")


def _is_of_few(variable: Column) -> bool:
    return variable.sheet.n_people(variable.filled_rows) < variable.sheet.floor


def _fitted_rows(sheet: Sheet) -> np.ndarray:
    """One row of each person, where a flat table repeats their weight or age on several.

    Eight rows of one weight would pass for eight people who share it.
    """
    rows = sheet.used
    if sheet.rows.roles.id or sheet.n_people(rows) == len(rows):
        return rows
    measured = (v for v in sheet.variables.values() if v.is_free and not v.is_label)
    if all(len(sheet.units(rows, v.codes[rows])) > 1.1 * sheet.n_people(rows) for v in measured):
        return rows
    rows = sheet.rows.rng.permutation(rows)
    return np.sort(rows[sheet.units(rows)])


def _steps(sheet: Sheet) -> tuple[Step, ...]:
    """The steps that the header needs, each after its inputs."""
    steps, waiting = {}, [*sheet.structural, *(v.name for v in sheet.columns)]
    while waiting:
        if (name := waiting.pop()) not in steps:
            steps[name] = sheet[name].step or Step(name=name, rule=Drawn())
            waiting += steps[name].inputs
    inputs = {name: steps[name].inputs for name in sheet.variables if name in steps}
    return tuple(steps[name] for name in TopologicalSorter(inputs).static_order())


def _places(
    sheet: Sheet, steps: tuple[Step, ...], roles: Roles, arms: dict[str, str]
) -> dict[str, str]:
    """The role under which the generator draws each free column."""
    free = {step.name for step in steps if isinstance(step.rule, Drawn | Nested)}
    places, kept = {}, [sheet[name].codes[sheet.heads] for name in arms]
    for name, variable in list(sheet.variables.items()):
        follows_design = name in arms and all(
            sheet[x].is_history or x in arms
            for x in (variable.step.inputs if variable.step else ())
        )
        if follows_design:
            places[name] = arms[name]
        elif name not in free and _is_treatment(variable, roles):
            places[name] = "keep"
        elif name not in free or name in (*sheet.structural, BELOW_LIMIT):
            continue
        elif variable.is_fixed or (
            variable.drawn is not None and variable.step and variable.step.keeps_gaps
        ):
            places[name] = "covariates"
            # Kept labels come back together, so their combinations must be shared.
            if name in roles.keep and roles.time and variable.is_label and variable.is_fixed:
                together = [*kept, variable.codes[sheet.heads]]
                if np.mean(holders(sheet.person[sheet.heads], *together) >= sheet.floor) >= 0.9:
                    places[name], kept = "keep", together
        else:
            is_design = name not in roles.time_varying and structure.is_design_label(variable)
            places[name] = "keep" if is_design else "time_varying"
    return places


def _is_treatment(variable: Column, roles: Roles) -> bool:
    """A label such as a period's formulation is rebuilt, but its effect must still be fitted."""
    rule = variable.step.rule if variable.step else None
    if variable.is_fixed or not variable.spelling or not isinstance(rule, Lookup):
        return False
    is_by_group = any(variable.sheet[key].is_fixed for key in rule.keys)
    is_declared = variable.name in (*roles.keep, *roles.time_varying)
    return (is_by_group or is_declared) and structure.is_design_label(variable)


def _free_columns(
    sheet: Sheet, steps: tuple[Step, ...], places: dict[str, str], rows: np.ndarray
) -> pl.DataFrame:
    """The reduced table. A label that other columns are made from has no rare level in it."""
    roles, inputs = sheet.rows.roles, {name for step in steps for name in step.inputs}
    is_used = np.bincount(sheet.used, minlength=sheet.rows.height)[rows] > 0
    # An ignored row that keeps its place has the other values of the subject's last row in use.
    last = ragged.pick(rows, ragged.latest(is_used, sheet.rows.subject[rows]), -1)
    standing = np.where(last < 0, sheet.head_of[rows], last)
    columns = {}
    for name, variable in sheet.variables.items():
        if name in (roles.id, roles.person):
            owner = sheet.rows.subject if name == roles.id else sheet.person
            columns[name] = pl.Series(ragged.codes_of(owner[rows]))
        elif name in (*sheet.structural, BELOW_LIMIT):
            columns[name] = variable.series[rows]
        elif name in places:
            values = variable.series if variable.drawn is None else variable.drawn
            own = rows if places[name] == "keep" and not variable.is_fixed else standing
            if name in inputs and variable.is_label and places[name] != "strata":
                own = _with_shared_levels(variable, own)
            is_integer = variable.spelling and variable.spelling.dtype in ("Int64", "Boolean")
            columns[name] = values[own].cast(pl.Int64 if is_integer else values.dtype)
    return pl.DataFrame(columns or {"(row)": rows})


def _with_shared_levels(variable: Column, rows: np.ndarray) -> np.ndarray:
    """Each rare level's rows are swapped for a row of one level that enough people hold.

    That level agrees with it in what is looked up from it: a rare term stays in its body system.
    """
    sheet, is_shared = variable.sheet, variable.holders >= variable.sheet.floor
    shared = sheet.rows.rng.permutation(variable.filled_rows[is_shared[variable.filled_rows]])
    if not len(shared) or is_shared[rows].all():
        return rows
    example = ragged.first_of_each(variable.codes)
    other = np.resize(shared, len(example))
    users = [sheet[name] for name in sorted(sheet.made_from(variable.name) - {variable.name})]
    for group in sorted((v for v in users if v.is_label and v.spelling), key=lambda v: v.n_levels):
        ordered = shared[np.argsort(group.codes[shared], kind="stable")]
        low, high = (
            np.searchsorted(group.codes[ordered], group.codes[example], side)
            for side in ("left", "right")
        )
        chosen = low + (sheet.rows.rng.random(len(low)) * (high - low)).astype(int)
        other = np.where(high > low, ordered[chosen.clip(max=len(ordered) - 1)], other)
    return np.where(is_shared[rows], rows, other[variable.codes[rows]])


def _heading(variable: Column) -> Heading:
    sheet, spelling, labels = variable.sheet, variable.spelling, variable.labels
    assert spelling
    rule = variable.step.rule if variable.step else Drawn()
    if isinstance(rule, Copy) and (step := sheet[rule.of].step) and sheet[rule.of].is_history:
        rule = step.rule
    kind = "date" if variable.is_date and labels != "none" else variable.kind or rule.kind
    if isinstance(rule, FromRows) and rule.what in COUNTERS | EVENT_COUNTERS | DOSE_COUNTERS:
        kind = "counter"
    if labels == "fresh" and spelling.holds != "number":
        spelling = Spelling(holds="text", dtype="String", gap=spelling.gap)
    if spelling.zero and sheet.n_people(np.flatnonzero(variable.x == 0)) < sheet.floor:
        spelling = spelling.model_copy(update={"zero": None})
    if labels == "real" and (
        not variable.is_label or variable.is_date or not variable.series.count()
    ):
        labels = "none"
    return Heading(
        name=variable.name, kind=kind, spelling=spelling, labels=labels, is_fixed=variable.is_fixed
    )


def _notes(plan: ColumnPlan, roles: Roles, emptied: list[str]) -> list[str]:
    notes = []
    kinds = {h.name: h.labels for h in plan.header if h.name not in roles.hide}
    if replaced := [name for name, labels in kinds.items() if labels == "stand-ins"]:
        how = "df.pmx.with_roles(keep={!r})" if roles.time else "keep={!r}"
        notes.append(
            f"These columns have stand-ins for their labels: {listing(replaced, 60)}. If the real "
            f"ones may leave, say so with {how.format([*roles.keep, *replaced][:60])}."
        )
    if withheld := [name for name, labels in kinds.items() if labels == "placeholder"]:
        notes.append(f"Free text is replaced by a placeholder: {listing(withheld, 60)}.")
    if emptied:
        notes.append(f"Columns that few people fill are left empty: {listing(emptied, 60)}.")
    return notes
