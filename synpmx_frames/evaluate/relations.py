"""Relations that the source keeps, between columns and between rows, and who breaks each."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from synpmx_frames.evaluate.groups import first_doses
from synpmx_frames.evaluate.stack import NUMBER, Stack
from synpmx_frames.evaluate.survival import stacked_history
from synpmx_frames.evaluate.timeline import elapsed
from synpmx_frames.generate.columns import ColumnPlan, broken_relations
from synpmx_frames.schema.findings import violations
from synpmx_frames.schema.rules import RULES
from synpmx_frames.table import ragged
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.study import Study

EXCEPTIONS = 0.05  # the share of patients who may break a rule that the source still keeps
MIN_PEOPLE = 5
# How unlikely its breaches must be for a relation to fail: one of the few that are stated here, one
# that a search found and so could have overfitted, and a habit that noise alone could break.
STATED, SEARCHED, HABIT = 0.01, 0.001, 0.0
COUNTS = ("breaking", "subjects", "breaking_real", "subjects_real")
# Amounts per kg, on a log scale: a step that starts a new dose level, and the most that rounding
# to a tablet or vial spreads one level.
LEVEL_GAP, LEVEL_WIDTH = 0.04, 0.2
TIGHTER = 3  # how many times less than the covariate itself the amount per unit must vary


class Relation(NamedTuple):
    rule: str  # in words, naming the columns
    breaking: int  # synthetic subjects who break it
    total: int  # synthetic subjects to whom it applies
    real_breaking: int
    real_total: int
    fails_below: float  # the chance of so many breaches in a second real cohort


def counted_relation(
    stack: Stack, rule: str, subject: np.ndarray, breaks: np.ndarray, fails_below: float = STATED
) -> list[Relation]:
    """The rule with its counts, if the source keeps it. `breaks` goes with `subject`."""
    share = ragged.group_mean(breaks, subject, stack.n_subjects)
    real, made = (side[~np.isnan(side)] > 0 for side in np.split(share, [stack.n_real]))
    if len(real) < MIN_PEOPLE or real.mean() > EXCEPTIONS:
        return []
    return [Relation(rule, int(made.sum()), len(made), int(real.sum()), len(real), fails_below)]


def column_relations(plan: ColumnPlan, real: Frame, made: Frame) -> Iterator[Relation]:
    """The formulas, look-ups and orders that the generators find in the source."""
    keys, header = ["column", "kind", "rule"], {heading.name for heading in plan.header}
    both = broken_relations(plan, made).join(broken_relations(plan, real), keys, suffix="_real")
    for row in both.sort(keys).iter_rows(named=True):
        count, total, real_count, real_total = (row[name] for name in COUNTS)
        # A class that follows from a subject's history may be the arms' way in this study only.
        is_loose = row["kind"] in ("look-up", "band") and not header.issuperset(row["inputs"])
        rule = f"{row['column']} ({row['rule']})"
        yield Relation(rule, count, total, real_count, real_total, HABIT if is_loose else SEARCHED)


def event_relations(
    stack: Stack, source: Study, synthetic: Study, endpoints: Mapping[str, bool]
) -> Iterator[Relation]:
    """An event happens once, and ends dosing or all observation."""
    roles, last = source.roles, [_last_times(study, source) for study in (source, synthetic)]
    for name in (name for name, is_once in endpoints.items() if is_once):
        events = stacked_history(source, synthetic, name)
        label = f"the event {endpoint_name(source, name)}"
        rule = f"{label} happens at most once, and ends its follow-up"
        is_late = ~ragged.opens(events.subject) | (events.time < events.end[events.subject])
        yield from counted_relation(stack, rule, events.subject, is_late)
        first = events.first[events.subject]
        doses, dose_rows, observations = (
            np.concatenate(sides)[events.subject] > first for sides in zip(*last, strict=True)
        )
        rule = f"no dose ({roles.amt}) follows {label}"
        # Where the source lets ADDL run past the event, only a new dose row counts.
        yield from counted_relation(stack, rule, events.subject, doses) or counted_relation(
            stack, rule, events.subject, dose_rows
        )
        if len(source.events.observations) > 1:
            rule = f"no observation ({roles.time}) follows {label}"
            yield from counted_relation(stack, rule, events.subject, observations)


def direction_relations(
    stack: Stack, name: str, subject: np.ndarray, values: np.ndarray
) -> Iterator[Relation]:
    """A running total never falls, and some scores never rise."""
    follows = ~ragged.opens(subject)
    step = (values - ragged.previous(values))[follows]
    for word, breaks in (("falls", step < 0), ("rises", step > 0)):
        yield from counted_relation(stack, f"{name} never {word}", subject[follows], breaks, HABIT)


def dose_relations(stack: Stack, source: Study, synthetic: Study) -> Iterator[Relation]:
    """Per dosing compartment, amounts that are a few set multiples of a covariate, as in mg/kg."""
    roles = source.roles
    amount = stack.of(source.events.amount, synthetic.events.amount)
    if not len(dosed := np.flatnonzero(np.isfinite(amount) & (amount > 0))):
        return
    routes = [stack.columns[n].values[dosed] for n in (roles.cmt, roles.adm) if n in stack.columns]
    route = ragged.codes_of(*routes) if routes else np.zeros(len(dosed), int)
    free = set(stack.columns).difference(structural_columns(source))
    sizes = []
    for column in (c for c in stack.columns.values() if c.name in free and c.kind == NUMBER):
        baseline = stack.first(column.values)[stack.subject[dosed]]
        sizes += [
            (column.name, baseline),
            *[(column.name, column.values[dosed])] * (not column.is_fixed),
        ]
    for code in np.unique(route[stack.is_real[dosed]]):
        fits = []
        for name, size in sizes:
            own = (route == code) & (size > 0)
            subject = stack.subject[dosed[own]]
            if fit := _dose_levels(stack, subject, np.log(amount[dosed[own]]), np.log(size[own])):
                fits.append((fit[0], name, subject, fit[1]))
        if fits:
            _, name, subject, is_off = min(fits, key=lambda fit: fit[0])
            rule = f"{roles.amt} is a set dose per unit of {name}"
            yield from counted_relation(stack, rule, subject, is_off)


def arm_relations(stack: Stack, source: Study, synthetic: Study) -> Iterator[Relation]:
    """Everyone in an arm starts on the same dose."""
    dose = np.concatenate([first_doses(study) for study in (source, synthetic)])
    for name in (
        source.roles.strata if dose[: stack.n_real].any() and dose[stack.n_real :].any() else ()
    ):
        if name in stack.columns:
            arm = ragged.codes_of(stack.first(stack.columns[name].values))
            real = slice(stack.n_real)
            usual = ragged.lower_median(dose[real], arm[real], arm.max() + 1)
            subject = np.flatnonzero(np.bincount(arm[real], minlength=len(usual))[arm] >= 3)
            rule = f"{name} sets the first dose ({source.roles.amt})"
            yield from counted_relation(stack, rule, subject, (dose != usual[arm])[subject])


def warning_relations(stack: Stack, source: Study, synthetic: Study) -> Iterator[Relation]:
    """The data rules that give only a warning, such as that against duplicate rows."""
    rules = [rule for rule in RULES if rule.severity == "warning"]
    if not (made := violations(synthetic, rules)):
        return
    real = {found.rule.name: found.rows for found in violations(source, rules)}
    for found in made:
        breaks = np.zeros(stack.n_subjects, bool)
        breaks[source.events.subject[real.get(found.rule.name, [])]] = True
        breaks[synthetic.events.subject[found.rows] + stack.n_real] = True
        rule = f"the data rule on {found.column} ({found.rule.message.split('. ')[0].rstrip('.')})"
        fails_below = STATED if found.rule.name == "tad_disagrees" else HABIT
        yield from counted_relation(stack, rule, np.arange(len(breaks)), breaks, fails_below)


def structural_columns(source: Study) -> set[str]:
    """The columns that make up the event records, as against what describes the subject."""
    roles = source.roles
    described = {*roles.covariates, *roles.time_varying, *roles.strata, *roles.keep}
    held = (value for value in vars(roles).values() if isinstance(value, str))
    return {*held, *roles.dvid} - described


def endpoint_name(source: Study, endpoint: str) -> str:
    """A bare code such as 2 means little, so it gets its columns' names."""
    roles = source.roles
    if len(source.events.endpoints) == 1:
        return roles.dv
    column = "/".join(roles.dvid) or roles.cmt
    return f"{roles.dv} at {column} {endpoint}" if endpoint.isdigit() else endpoint


def _dose_levels(
    stack: Stack, subject: np.ndarray, amount: np.ndarray, size: np.ndarray
) -> tuple[float, np.ndarray] | None:
    """If the source's amounts per unit fall on a few levels: their scatter about those levels, and
    which doses of either table are at none. Amounts and sizes are logarithms."""
    ratio, real = amount - size, np.flatnonzero(subject < stack.n_real)
    if len(np.unique(size[real])) <= MIN_PEOPLE:
        return None
    real = real[np.argsort(ratio[real])]
    level = np.cumsum(np.diff(ratio[real], prepend=ratio[real[0]]) > LEVEL_GAP)
    low, high = (ratio[real][ends(level)] for ends in (ragged.opens, ragged.closes))
    people = np.bincount(level[ragged.first_of_each(level, subject[real])])
    scatter, spread = (
        (values[real] - ragged.group_mean(values[real], level, len(low))[level]).std()
        for values in (ratio, size)
    )
    is_set = (people >= 3) & (high - low <= LEVEL_WIDTH)
    if is_set[level].mean() < 0.9 or not spread > TIGHTER * scatter + 1e-6:
        return None
    # A lighter subject than any patient has a larger rounding error, hence the margin.
    margin = 3 * scatter + 0.005
    at = np.searchsorted((high[:-1] + low[1:]) / 2, ratio)
    return float(scatter), (ratio < low[at] - margin) | (ratio > high[at] + margin)


def _last_times(study: Study, source: Study) -> list[np.ndarray]:
    """Per subject, when the last dose, the last dose row and the last observation are."""
    events, time = study.events, elapsed(study.events, source.events)
    kinds = [
        (time + events.repeats * events.interval, events.amount > 0),
        (time, events.amount > 0),
        (time, events.is_observation),
    ]
    return [ragged.group_max(t[rows], events.subject[rows], events.n_subjects) for t, rows in kinds]
