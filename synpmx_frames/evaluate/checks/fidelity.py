"""Rows D: would an analysis find about the same in both tables?"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from synpmx_frames.errors import counted
from synpmx_frames.evaluate import pairs, survival
from synpmx_frames.evaluate.checks.case import (
    NOT_COMPUTABLE,
    PASS,
    REVIEW,
    Case,
    Judgement,
    TableCase,
    worst_of,
)
from synpmx_frames.evaluate.contrasts import (
    Difference,
    Test,
    clear_differences,
    compare,
    ranks,
    short,
)
from synpmx_frames.evaluate.curves import CONTINUITY, SCATTER, SHAPE
from synpmx_frames.evaluate.distributions import worst_spread
from synpmx_frames.evaluate.pairs import MIN_DISTINCT, Trait
from synpmx_frames.evaluate.relations import endpoint_name
from synpmx_frames.evaluate.stack import DATE, LABEL, NUMBER, Stack, StackedColumn
from synpmx_frames.table import ragged

# A curve fails only when it is both clear and gross: out by most of an SD of all the endpoint's
# values, or with half of its rise and fall gone.
FAIL_ALPHA = 0.001
GROSS_GAP = 0.7
GROSS_SHAPE = 0.5
MAX_LEVELS = 20
FAR_RANGES = 5  # a value this many times the source's whole range beyond it is a mistake
OVERALL = "events for the time at risk"
TOO_FEW = Judgement(REVIEW, f"{NOT_COMPUTABLE}: too few subjects to compare")


def spread_survives(case: Case) -> Judgement:
    if not (worst := worst_spread(case.source, case.synthetic, case.seed)):
        return Judgement(REVIEW, f"{NOT_COMPUTABLE}: no variable has an SD in both tables")
    low, high = worst.interval
    text = f"SD ratio {worst.ratio:.2f} for {worst.role} {worst.variable}; "
    text += f"expected {low:.2f} to {high:.2f}"
    return Judgement(PASS if low <= worst.ratio <= high else REVIEW, text)


def curves_agree(case: Case) -> Judgement:
    if case.event_endpoints and not case.curves:
        return Judgement(PASS, "only events are recorded")
    tests = [test for curve in case.curves for test in curve.tests()]
    if not any(tests):
        return Judgement(REVIEW, f"{NOT_COMPUTABLE}: too few subjects have an endpoint in common")
    # Tests of the whole curve are few, and are not held to the bar of the many for its parts.
    whole = [test for test in tests if test and test[0].aspect == SHAPE]
    clear = clear_differences(whole, 2 * FAIL_ALPHA, smallest=0.4) + clear_differences(
        tests, FAIL_ALPHA
    )
    gross = list(filter(_is_gross, clear))
    failed = {difference.name for difference in gross}
    doubts = [
        d for d in clear_differences(tests) if d.name not in failed and d.aspect != CONTINUITY
    ]
    failures, others = ([_curve_text(d) for d in _first_of_each(ds)] for ds in (gross, doubts))
    return worst_of(
        failures, others, f"no clear difference in {counted(len(case.curves), 'endpoint')}"
    )


def _is_gross(found: Difference) -> bool:
    if found.aspect == SHAPE:
        return min(found.real, found.made) < GROSS_SHAPE * max(found.real, found.made)
    if found.aspect == CONTINUITY:  # lesser changes are for the row on correlations
        return found.made < found.real / 4 and found.real > 0.3
    return found.aspect != SCATTER and abs(found.made - found.real) >= GROSS_GAP


def _curve_text(found: Difference) -> str:
    if found.aspect == SHAPE:
        word = "less" if found.made < found.real else "more"
        return f"{found.name} changes {word} with time and dose than in the source"
    if found.aspect == CONTINUITY:
        return f"{found.name} jumps at random from one sample to the next"
    if found.aspect == SCATTER:
        word = "less" if found.made < found.real else "more"
        return f"{found.name} scatters {word} about its typical curve than in the source"
    word = "higher" if found.made > found.real else "lower"
    return f"{found.name} is {abs(found.made - found.real):.1f} SD {word} {found.aspect}"


def survival_agrees(case: Case) -> Judgement:
    if not case.event_endpoints:
        return Judgement(PASS, "no event endpoint")
    tests = [test for name in case.event_endpoints for test in _survival_tests(case, name)]
    if not any(tests):
        return TOO_FEW
    overall = [test for test in tests if test and test[0].aspect == OVERALL]
    clear = clear_differences(overall, smallest=0.15) + clear_differences(tests, smallest=0.15)
    doubts = [
        f"{d.name} has {'more' if d.made > d.real else 'fewer'} {d.aspect}"
        for d in _first_of_each(clear)
    ]
    return worst_of(
        [], doubts, f"no clear difference in {counted(len(case.event_endpoints), 'event')}"
    )


def _survival_tests(case: Case, endpoint: str) -> Iterator[Test]:
    """Log-rank tests: overall, by group, by cause, and early and late, since curves can cross."""
    stack, name = case.stack, endpoint_name(case.source, endpoint)
    events = survival.stacked_history(case.source, case.synthetic, endpoint)
    is_followed, middle = ~np.isnan(events.end), np.median(events.time)
    yield compare(
        stack, np.arange(len(is_followed)), is_followed, name, "subjects with any record of it"
    )
    subject, causes = np.flatnonzero(is_followed), np.unique(events.cause)
    is_censored = is_followed & np.isnan(events.first)
    early = -ranks(events.end[is_censored])
    yield compare(stack, np.flatnonzero(is_censored), early, name, "early ends of follow-up")
    kinds = {
        OVERALL: events.cause != 0,
        f"events up to time {short(middle)}": events.time <= middle,
        f"events after time {short(middle)}": events.time > middle,
        **{f"events coded {code:g}": events.cause == code for code in causes if len(causes) > 1},
    }
    for aspect, is_counted in kinds.items():
        yield compare(
            stack, subject, survival.excess_events(events, is_counted)[subject], name, aspect
        )
    if len(labels := case.group_labels.unique(maintain_order=True)) > 1:
        excess = survival.excess_events(events, events.cause != 0)[subject]
        group = ragged.codes_of(case.group_labels)[subject]
        yield compare(
            stack, subject, excess, name, [f"events for {each}" for each in labels], group
        )
        # One group's excess less the others' is the treatment effect, which may simply be gone.
        for code in range(1 if len(labels) == 2 else min(len(labels), MAX_LEVELS)):
            lean = (group == code) - (group == code).mean()
            aspect = f"events for {labels[code]}, relative to the other groups"
            yield compare(stack, subject, excess * lean, name, aspect)


def columns_agree(case: TableCase) -> Judgement:
    skipped = set()
    if isinstance(case, Case):
        skipped |= {case.source.roles.dv, case.source.roles.person}
    stack = case.stack
    columns = [column for column in case.comparable if column.name not in skipped]
    tests = [test for column in columns for test in _column_tests(stack, column)]
    if isinstance(case, Case):
        n_doses = np.concatenate([study.events.n_doses for study in (case.source, case.synthetic)])
        per_row = n_doses[stack.subject].astype(float)
        doses = StackedColumn("the number of doses", NUMBER, per_row, pl.Series(), True, False)
        tests += _column_tests(stack, doses)
        for curve in case.curves:
            tests += _number_tests(stack, curve.name, curve.subject, curve.values)
            if len(case.curves) > 1:
                counts = np.bincount(curve.subject, minlength=stack.n_subjects)
                tests.append(compare(stack, np.arange(len(counts)), counts, curve.name, "samples"))
    if not any(tests):
        return TOO_FEW if columns else Judgement(PASS, "no column to compare")
    doubts = list(map(_column_text, _first_of_each(clear_differences(tests))))
    return worst_of(
        [], doubts, f"no clear difference in {counted(len(columns), 'column')}", shown=4
    )


def _column_tests(stack: Stack, column: StackedColumn) -> Iterator[Test]:
    name, subject, values = column.name, stack.subject, column.values
    is_filled = ~np.isnan(values)
    yield from _share_test(stack, name, subject, ~is_filled, "empty")
    subject, values = subject[is_filled], values[is_filled]
    real = np.unique(values[subject < stack.n_real])
    if column.kind == LABEL or len(real) < MIN_DISTINCT:
        levels, counts = np.unique(values, return_counts=True)
        commonest = levels[np.argsort(-counts, kind="stable")][
            : 1 if len(levels) == 2 else MAX_LEVELS
        ]
        shares = []
        for level in commonest:
            label = repr(column.levels[int(level)]) if column.kind == LABEL else short(level)
            shares += _share_test(stack, name, subject, values == level, label)
        yield [d._replace(p_value=d.p_value * len(shares)) for test in shares for d in test]
    if column.kind != LABEL and len(real):
        yield from _number_tests(stack, name, subject, values) if column.kind == NUMBER else ()
        # Zero is the filler on rows that a column such as AMT does not apply to.
        rank, subject = ranks(values[values != 0]), subject[values != 0]
        yield compare(stack, subject, rank, name, "later" if column.kind == DATE else "higher")
        if len(real) >= MIN_DISTINCT:
            yield compare(stack, subject, np.abs(rank - 0.5), name, "more spread out")


def _number_tests(
    stack: Stack, name: str, subject: np.ndarray, values: np.ndarray
) -> Iterator[Test]:
    kinds = {"zero": values == 0, "negative": values < 0}
    is_fraction = values != np.rint(values)
    # Only counts that became fractions, or the reverse. How finely people rounded matters little.
    if not all(
        side.any() for side in np.split(is_fraction, [np.searchsorted(subject, stack.n_real)])
    ):
        kinds["not a whole number"] = is_fraction
    for words, flags in kinds.items():
        yield from _share_test(stack, name, subject, flags, words)


def _share_test(
    stack: Stack, name: str, subject: np.ndarray, flags: np.ndarray, words: str
) -> list[Test]:
    return (
        [compare(stack, subject, flags, name, f"is {words}")]
        if 0 < flags.sum() < len(flags)
        else []
    )


def _column_text(found: Difference) -> str:
    name, aspect, real, made, *_ = found
    if aspect.startswith("is "):
        return f"{name} {aspect} in {made:.0%} of cases, against {real:.0%} in the source"
    if aspect == "samples":
        return f"{name} has {made:.3g} samples a subject, against {real:.3g} in the source"
    opposite = {"higher": "lower", "later": "earlier", "more spread out": "less spread out"}
    return f"{name} is {aspect if made > real else opposite[aspect]} than in the source"


def correlations_agree(case: TableCase) -> Judgement:
    stack, traits = case.stack, list(case.baseline)
    varying = [
        Trait(c.name, c.name, c.values)
        for c in case.described
        if not c.is_fixed and c.kind == NUMBER
    ]
    series = [(trait.name, stack.subject, ranks(trait.values)) for trait in varying]
    if isinstance(case, Case):
        traits += _outcomes(case)
        series += [(curve.name, curve.subject, curve.residual) for curve in case.curves]
        sides, roles = (case.source.events, case.synthetic.events), case.source.roles
        dv = stack.of(*(np.where(events.is_observation, events.dv, np.nan) for events in sides))
        time = stack.of(*(events.time for events in sides))
        planned = stack.columns.get(roles.nominal_time or "")
        varying += [Trait(planned.name, planned.name, planned.values)] if planned else []
        varying += [Trait("", roles.dv, dv), Trait("", roles.time, time)] * bool(varying)
    tests = pairs.correlation_tests(stack, np.arange(stack.n_subjects), traits)
    tests += pairs.correlation_tests(stack, stack.subject, varying)
    tests += [
        pairs.serial_test(stack, subject, values, f"successive values of {name} in a subject")
        for name, subject, values in series
    ]
    doubts = [
        f"{d.name}: correlation {_bounded(d.made)}, against {_bounded(d.real)} in the source"
        for d in clear_differences(tests, smallest=0.2)
    ]
    count = sum(map(bool, tests))
    return worst_of([], doubts, f"no clear difference in {counted(count, 'pair')}")


def _bounded(correlation: float) -> str:
    """People count equally, whatever their rows, which can take the estimate past 1."""
    return f"{np.clip(correlation, -1, 1):.2f}"


def _outcomes(case: Case) -> Iterator[Trait]:
    """Per subject, how high each endpoint runs for their dose, and how soon each event comes."""
    for curve in case.curves:
        level = ragged.group_mean(curve.residual, curve.subject, case.stack.n_subjects)
        yield Trait(curve.name, f"the level of {curve.name}", level)
    for endpoint in case.event_endpoints:
        events = survival.stacked_history(case.source, case.synthetic, endpoint)
        name = endpoint_name(case.source, endpoint)
        yield Trait(name, f"the risk of {name}", survival.excess_events(events, events.cause != 0))


def values_are_possible(case: TableCase) -> Judgement:
    stack, doubts, seen = case.stack, [], set()
    for given, other, subjects in pairs.impossible_pairs(stack, case.baseline):
        if (pair := frozenset([given.column, other.column])) not in seen:
            seen.add(pair)
            example = " with ".join(_value_text(case, t, subjects[0]) for t in (given, other))
            who = case.named(subjects - stack.n_real)
            doubts.append(f"{' and '.join(sorted(pair))}: {who}, such as {example}")
    series = [(c.name, stack.subject, c.values) for c in case.described if c.kind == NUMBER]
    if isinstance(case, Case):
        series += [(curve.name, curve.subject, curve.values) for curve in case.curves]
    for name, subject, values in series:
        if len(rows := _far_rows(values, subject < stack.n_real)):
            who = case.named(np.unique(subject[rows]) - stack.n_real)
            doubts.append(f"{name}: {who}, such as {short(values[rows[0]])}")
    return worst_of([], doubts, "none found")


def _far_rows(values: np.ndarray, is_real: np.ndarray) -> np.ndarray:
    """Values that no tail would explain: a weight of 7,000 or of -5."""
    real = np.unique(values[is_real & ~np.isnan(values)])
    if len(real) < MIN_DISTINCT:
        return np.zeros(0, int)
    low, high = real[0] - FAR_RANGES * np.ptp(real), real[-1] + FAR_RANGES * np.ptp(real)
    if real[0] > real[-1] / 20:  # well clear of zero, as a weight is and a concentration is not
        low = max(low, real[0] * (real[0] / real[-1]) ** FAR_RANGES)
    return np.flatnonzero((values < low) | (values > high))


def _value_text(case: TableCase, trait: Trait, subject: int) -> str:
    value, column = trait.values[subject], case.stack.columns.get(trait.column)
    if column and column.kind == LABEL:
        return trait.name if value else f"not {trait.name}"
    if column and column.kind == DATE:
        return f"{trait.name} {np.datetime64(int(value), 'D')}"
    is_mean = column and not column.is_fixed and trait.name == trait.column
    return f"{'a mean ' * bool(is_mean)}{trait.name} {short(value)}"


def _first_of_each(found: list[Difference]) -> list[Difference]:
    """The clearest difference of each endpoint or column."""
    return sorted({d.name: d for d in reversed(found)}.values(), key=lambda d: d.p_value)
