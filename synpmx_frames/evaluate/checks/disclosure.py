"""Rows B: what of the real patients got out?"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from synpmx_frames.errors import counted, listing
from synpmx_frames.evaluate import metrics
from synpmx_frames.evaluate.checks.case import (
    FAIL,
    NOT_COMPUTABLE,
    PASS,
    REVIEW,
    UNAVAILABLE,
    Case,
    Judgement,
    TableCase,
    worst_of,
)
from synpmx_frames.evaluate.metrics.base import ALPHA
from synpmx_frames.evaluate.rare_levels import DEFAULT_FLOOR, recorded_floor
from synpmx_frames.evaluate.screening import screen
from synpmx_frames.evaluate.sequences import MANY_VALUES, Copies, copied_records, copied_sequences
from synpmx_frames.evaluate.stack import DATE, LABEL, NUMBER, StackedColumn, serial_stems
from synpmx_frames.evaluate.strata import stratum_of
from synpmx_frames.evaluate.subject_metrics import PROFILE
from synpmx_frames.evaluate.timeline import observed_rows
from synpmx_frames.generate.sharing import holders
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

# How unlikely by chance a column's matches must be, to fail and to be reviewed. The estimate is
# generous, and a table has about ten columns that could match.
COPY_ALPHA, DOUBT_ALPHA = 5e-4, 5e-3
ECHO = 0.15  # the relative gap within which one outlier resembles another
MIN_CURVE_POINTS = 5
END_LENGTH = 6  # so few values single someone out only if there are many to choose
MIN_IDENTIFIERS = 5
MIN_FOR_RARITY = 30  # among fewer patients, common countries and races have one holder too
AXIS_NAMES = {
    "follow_up": "follow-up",
    "n_doses": "number of doses",
    "largest_dose": "largest dose",
    "largest_dv": "largest value",
}


def identifying_visit_sets(case: Case) -> Judgement:
    return _recorded_leak(case, "identifying_visit_sets")


def identifying_dose_schedules(case: Case) -> Judgement:
    return _recorded_leak(case, "identifying_dose_schedules")


def _recorded_leak(case: Case, quantity: str) -> Judgement:
    if quantity not in case.run:
        return no_record(case)
    if case.run[quantity]:
        return Judgement(FAIL, f"{counted(case.run[quantity], 'subject')} with a rare one")
    if recorded_floor(case.provenance) < case.floor:
        return Judgement(REVIEW, "not masked: the run had min_pattern_share=1")
    return Judgement(PASS, "no rare one left")


def no_record(case: Case) -> Judgement:
    is_stale = case.provenance.run and not case.run
    return Judgement(UNAVAILABLE, "table changed since its run" if is_stale else "no run record")


def nobody_stands_out(case: Case) -> Judgement:
    """Skewed data has its outliers. They matter if they echo a patient, or go far beyond all."""
    made = screen(case.synthetic)
    if not made.flagged.any():
        return Judgement(PASS, "nobody flagged")
    real, strata = screen(case.source), case.source.roles.strata
    names = pl.concat([stratum_of(s, case.source, strata) for s in (case.source, case.synthetic)])
    real_stratum, stratum = np.split(codes := ragged.codes_of(names), [len(real.group)])
    flags = {}
    for axis in made.flags.columns:
        values, known = made.values[axis].to_numpy(), real.values[axis].to_numpy()
        low, high = (
            extreme(known, real_stratum, codes.max() + 1)[stratum]
            for extreme in (ragged.group_min, ragged.group_max)
        )
        is_within = (values >= low - np.abs(low) / 2) & (values <= high + np.abs(high))
        outliers = np.sort(known[real.flags[axis].to_numpy()])
        nearest = outliers[nearest_of(values, outliers)] if len(outliers) else np.inf
        is_echo = np.abs(values - nearest) <= ECHO * np.abs(values)
        flags[AXIS_NAMES[axis]] = made.flags[axis].to_numpy() & (is_echo | ~is_within)
    if axes := [axis for axis, flagged in flags.items() if flagged.any()]:
        subjects = np.flatnonzero(np.any(list(flags.values()), axis=0))
        return Judgement(REVIEW, f"{case.named(subjects)} flagged on {listing(axes)}")
    who = case.named(np.flatnonzero(made.flagged))
    return Judgement(PASS, f"{who} flagged, but not far out and like no extreme patient")


def not_memorised(case: Case) -> Judgement:
    blocks, (real, made, *_) = case.features.blocks, case.features.tables
    columns = [name for name, block in blocks.items() if block in PROFILE]
    if not columns:
        return Judgement(REVIEW, f"{NOT_COMPUTABLE}: no covariates or observations")
    found = metrics.adversarial_accuracy(real, made, columns=columns, seed=case.seed)
    if found.value is None or found.interval is None:
        return Judgement(REVIEW, f"{NOT_COMPUTABLE}: {found.reason}")
    low, high = found.interval
    text = (
        f"accuracy {found.value:.2f} in telling them apart; with no leak, {low:.2f} to {high:.2f}"
    )
    text += " (higher means easy to tell apart)" * (found.value > high)
    return Judgement(REVIEW if found.flagged else PASS, text)


def no_copied_times(case: Case) -> Judgement:
    return _sorted_copies(case, case.source.events.time, case.synthetic.events.time)


def no_copied_values(case: Case) -> Judgement:
    return _sorted_copies(case, case.source.events.dv, case.synthetic.events.dv)


def _sorted_copies(case: Case, real: np.ndarray, made: np.ndarray) -> Judgement:
    stack = case.stack
    is_observed = stack.of(case.source.events.is_observation, case.synthetic.events.is_observation)
    subject, values = stack.subject[is_observed], stack.of(real, made)[is_observed]
    found = copied_sequences(stack, subject, values[np.lexsort((values, subject))], case.floor)
    if not len(found.subjects):
        return Judgement(PASS, "no copy")
    # Whoever raised the floor asked that no such pattern be left, by chance or not.
    if found.p_value < DOUBT_ALPHA or case.floor > DEFAULT_FLOOR:
        is_clear = found.p_value < COPY_ALPHA or case.floor > DEFAULT_FLOOR
        text = f"copied by {case.named(found.subjects)}; {_by_chance(found.expected)}"
        return Judgement(FAIL if is_clear else REVIEW, text)
    return Judgement(PASS, f"shared by {case.named(found.subjects)}, as chance would have it")


def no_copied_sequences(case: TableCase) -> Judgement:
    failures: dict[str, Copies] = {}
    doubts: dict[str, Copies] = {}
    for name, found, can_fail in _sequences(case):
        if found.p_value < DOUBT_ALPHA:
            (failures if can_fail and found.p_value < COPY_ALPHA else doubts).setdefault(
                name, found
            )
    lines = (
        [f"{name}, copied by {case.named(found.subjects)}" for name, found in named.items()]
        for named in (failures, {} if failures else doubts)
    )
    return worst_of(next(lines), next(lines), "no copy")


def _sequences(case: TableCase) -> Iterator[tuple[str, Copies, bool]]:
    """Every sequence that could be copied: its name, its matches, and whether it can fail."""
    stack, floor = case.stack, case.floor
    columns = [c for c in stack.columns.values() if not c.is_counter and c.name != case.key]
    for column in (column for column in columns if not column.is_fixed):
        rows = np.flatnonzero(~np.isnan(column.values))
        # A date that is repeated on each row of a visit can be copied onto other numbers of rows.
        changes = rows[ragged.opens(stack.subject[rows]) | ragged.opens(column.values[rows])]
        for kept in [rows, changes][: 1 + (len(changes) < len(rows))]:
            values = column.values[kept]
            found = copied_sequences(stack, stack.subject[kept], values, floor, column.kind)
            yield column.name, found, True
        if column.kind == DATE:
            yield from _ends(
                case, column.name, stack.subject[changes], column.values[changes], DATE
            )
    fixed = {c.name: stack.first(c.values) for c in columns if c.is_fixed and not _names(case, c)}
    dates = [name for name in fixed if stack.columns[name].kind == DATE]
    numbers = [name for name in fixed if stack.columns[name].kind != LABEL]
    for names in (dates, [name for name in numbers if name not in dates], list(fixed)):
        if len(names) > 1:
            found = copied_records(stack, [fixed[name] for name in names], floor)
            yield f"{listing(names)} together", found, True
    for name in numbers:  # one value is no sequence, but real ones should not be handed on
        yield name, copied_records(stack, [fixed[name]], floor), False
    if isinstance(case, Case):
        sides = case.source.events, case.synthetic.events
        is_dose, time = stack.of(*(e.is_dose for e in sides)), stack.of(*(e.time for e in sides))
        found = copied_sequences(stack, stack.subject[is_dose], time[is_dose], floor)
        yield f"{case.source.roles.time} of the doses", found, True
        for curve in case.curves:
            if len(sides[0].observations) > 1:
                yield curve.name, copied_sequences(stack, curve.subject, curve.values, floor), True
            yield from _ends(case, curve.name, curve.subject, curve.values, NUMBER)


def _ends(
    case: TableCase, name: str, subject: np.ndarray, values: np.ndarray, kind: str
) -> Iterator[tuple[str, Copies, bool]]:
    """The first and the last few values, which find a copy that was cut short or lost a row."""
    if len(np.unique(values)) < MANY_VALUES:
        return
    from_end = ragged.position_in_run(subject[::-1])[::-1]
    for word, position in (("first", ragged.position_in_run(subject)), ("last", from_end)):
        rows = position < END_LENGTH
        found = copied_sequences(case.stack, subject[rows], values[rows], case.floor, kind)
        yield f"the {word} {END_LENGTH} values of {name}", found, True


def no_real_identifier(case: TableCase) -> Judgement:
    """Text that one patient has. B5 has already seen to the covariates and strata."""
    stack, failures, doubts = case.stack, [], []
    counted_already = set(case.levels["column"]) if isinstance(case, Case) else set()
    for column in (c for c in stack.columns.values() if c.kind == LABEL and not c.is_counter):
        rare = _rare_labels(case, column)
        if len(reached := rare[np.isin(rare, column.values[~stack.is_real])]):
            labels = listing(map(repr, column.levels.gather(reached.astype(int))), 3)
            text = f"{column.name} has {len(reached):,} of {len(rare):,} ({labels})"
            if not _names(case, column):
                is_remark = np.isnan(column.values[stack.is_real]).mean() > 0.5
                is_telling = is_remark or stack.n_real_people >= MIN_FOR_RARITY
                doubts += [text] * (is_telling and column.name not in counted_already)
            elif not serial_stems(column.levels.gather(rare.astype(int))):
                failures.append(text)
            elif np.isin(column.values[~stack.is_real], rare).all():
                # Two cohorts that are numbered by site share many numbers, but hardly all.
                doubts.append(text)
    return worst_of(failures, doubts, "none found")


def _rare_labels(case: TableCase, column: StackedColumn) -> np.ndarray:
    rows = case.stack.is_real & ~np.isnan(column.values)
    person, values = case.stack.people[case.stack.subject[rows]], column.values[rows]
    return np.unique(values[holders(person, values) < case.floor])


def _names(case: TableCase, column: StackedColumn) -> bool:
    """Whether most of the column's text is one person's alone."""
    if column.kind != LABEL:
        return False
    stack, rare = case.stack, _rare_labels(case, column)
    rows = stack.is_real & ~np.isnan(column.values)
    return len(rare) >= MIN_IDENTIFIERS and bool(np.isin(column.values[rows], rare).mean() > 0.7)


def no_near_copies(case: TableCase) -> Judgement:
    """Whole subjects, then measurements alone: new covariates do not excuse a copied curve."""
    if isinstance(case, Case):
        real, made, *_ = case.features.tables
        blocks, weights = case.features.blocks, case.features.weights
    else:
        numbers = (c for c in case.comparable if c.kind != LABEL)
        both = pl.DataFrame({f"x{at}": case.stack.typical(c) for at, c in enumerate(numbers)})
        if both.is_empty():
            return Judgement(PASS, "no numeric column")
        real, made, blocks, weights = both[: case.stack.n_real], both[case.stack.n_real :], {}, {}
    if (found := metrics.near_copies(real, made, weights=weights)).p_value is None:
        return Judgement(REVIEW, f"{NOT_COMPUTABLE}: {found.reason}")
    if isinstance(case, Case) and _has_rich_curves(case.source):
        measured = [name for name in blocks if blocks[name] in ("exposure", "trajectory")]
        curves = metrics.near_copies(real, made, columns=measured, weights=weights)
        found = min(found, curves, key=lambda test: test.p_value or 1)
    if not found.value:
        return Judgement(PASS, "no near-copy")
    text = f"{case.named(np.array(found.rows))}; {_by_chance(found.expected)}"
    return Judgement(REVIEW if (found.p_value or 0) <= ALPHA / 2 else PASS, text)  # for two tests


def _has_rich_curves(study: Study) -> bool:
    """A few rounded values or scores coincide by chance, so they make no curve to copy."""
    events, types = study.events, study.endpoint_types
    is_fine = np.array([name in types and not types[name].levels for name in events.endpoints])
    rows = observed_rows(events)
    counts = np.bincount(events.subject[rows], is_fine[events.endpoint[rows]], events.n_subjects)
    return bool(np.median(counts) >= MIN_CURVE_POINTS)


def no_rare_level(case: Case) -> Judgement:
    exposed = case.levels.filter("exposed")
    if len(reached := exposed.filter("reached")):
        named = (f"{column} = {level or 'blank'}" for column, level, *_ in reached.rows())
        return Judgement(REVIEW, f"{len(reached)} of {len(exposed)} reached: {listing(named, 10)}")
    if case.levels.is_empty():
        return Judgement(PASS, "no categorical column")
    return Judgement(PASS, f"0 of {len(exposed)} reached" if len(exposed) else "no level is rare")


def no_nearer_than_holdout(case: Case) -> Judgement:
    if not case.holdout:
        return Judgement(UNAVAILABLE, "no holdout given")
    real, made, held = case.features.tables
    found = metrics.dcr(real, made, held, weights=case.features.weights, seed=case.seed)
    if found.p_value is None:
        return Judgement(REVIEW, f"{NOT_COMPUTABLE}: {found.reason}")
    text = f"{found.value:.0%} nearest to the source; with no leak, {found.expected:.0%}"
    return Judgement(REVIEW if found.flagged else PASS, f"{text} (p={found.p_value:.2g})")


def _by_chance(count: float | None) -> str:
    return f"chance alone gives about {count or 0:.1f}"
