"""Rows A: would code written for the source run on the synthetic table?"""

import numpy as np
import polars as pl

from synpmx_frames.errors import PmxError, counted, listing
from synpmx_frames.evaluate import relations
from synpmx_frames.evaluate.checks.case import (
    FAIL,
    NOT_COMPUTABLE,
    PASS,
    REVIEW,
    TOO_FEW_TO_KEEP,
    Case,
    Judgement,
    TableCase,
    worst_of,
)
from synpmx_frames.evaluate.contrasts import REVIEW_ALPHA, compare, excess_p_value
from synpmx_frames.evaluate.relations import Relation
from synpmx_frames.evaluate.stack import LABEL, kind_of
from synpmx_frames.evaluate.timeline import observed_endpoints, observed_rows
from synpmx_frames.generate.sharing import holders
from synpmx_frames.schema.findings import broken_rules
from synpmx_frames.schema.rules import RULES
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.endpoints import WHOLE_TOLERANCE
from synpmx_frames.table.study import Study

COUNT_TOLERANCE = 0.05
UNLIKELY = 0.001  # a chance below which a second real cohort is no excuse
WELL_KEPT = 30  # patients who all keep a rule, so that even one breach is worth a look
ON_PURPOSE = f"left out on purpose, as under {TOO_FEW_TO_KEEP} patients have it"


def synthetic_is_valid(case: Case) -> Judgement:
    broken = broken_rules(case.synthetic)
    if new := broken - case.source_errors:
        return Judgement(FAIL, _described(new))
    return Judgement(
        PASS, f"only the source's own: {listing(sorted(broken))}" if broken else "valid"
    )


def source_is_valid(case: Case) -> Judgement:
    if case.source_errors:
        return Judgement(REVIEW, _described(case.source_errors))
    return Judgement(PASS, "valid")


def _described(broken: set[str]) -> str:
    rules = [rule for rule in RULES if rule.name in broken]
    return "breaks " + listing((f"{r.name} ({r.message.split('.')[0]})" for r in rules), 3)


def endpoints_survive(case: Case) -> Judgement:
    source, merged = case.source, case.merged_endpoints
    real, made = (observed_endpoints(s.events) for s in (source, case.synthetic))
    lost = sorted(set(real).difference(made, merged))
    reasons = {name: _reason_for_loss(case, name, len(lost)) for name in lost}
    changes = {
        "lost": [name for name in lost if not reasons[name]],
        "new": sorted(set(made).difference(real, merged)),
    }
    failures = [f"{word}: {listing(names)}" for word, names in changes.items() if names]
    doubts = [f"{name}: {reason}" for name, reason in reasons.items() if reason]
    doubts += [f"pooled into one: {listing(n for n in merged if n in real)}"] * bool(merged)
    tally = f"{len(set(real) & set(made))} of {len(real)}"
    verdict, found = worst_of(failures, doubts, "")
    return Judgement(verdict, f"{tally}; {found}" if found else tally)


def _reason_for_loss(case: Case, endpoint: str, n_lost: int) -> str | None:
    events, people = case.source.events, case.source.people
    held = len(
        np.unique(people[events.subject[events.is_observation & events.is_endpoint(endpoint)]])
    )
    if held < TOO_FEW_TO_KEEP:
        return ON_PURPOSE
    if n_lost <= case.run.get("endpoints_left_out", 0):
        return "left out on purpose by the generator, as too few patients have it"
    if (1 - held / (people.max() + 1)) ** case.synthetic.events.n_subjects > UNLIKELY:
        return f"missing, perhaps by chance, as only {held:,} patients have it"
    return None


def cohort_size(case: TableCase) -> Judgement:
    n, m = case.stack.n_real, case.stack.n_subjects - case.stack.n_real
    return Judgement(PASS if n == m else REVIEW, f"source {n:,}, synthetic {m:,}")


def observations_per_subject(case: Case) -> Judgement:
    sides = case.source.events, case.synthetic.events
    return _about_equal(case, *(np.bincount(e.subject, e.is_observation) for e in sides))


def doses_per_subject(case: Case) -> Judgement:
    return _about_equal(case, case.source.events.n_doses, case.synthetic.events.n_doses)


def _about_equal(case: Case, real_counts: np.ndarray, made_counts: np.ndarray) -> Judgement:
    real, made = real_counts.mean(), made_counts.mean()
    change = f" ({made / real - 1:+.1%})" if real and made != real else ""
    text = f"source {real:.4g}, synthetic {made:.4g}{change}"
    if abs(made - real) <= COUNT_TOLERANCE * real + 1e-9:
        return Judgement(PASS, text)
    counts = np.concatenate([real_counts, made_counts])
    test = compare(case.stack, np.arange(len(counts)), counts, "count", "mean")
    if test and test[0].p_value >= REVIEW_ALPHA:
        return Judgement(PASS, f"{text}, which two real cohorts of this size could differ by")
    return Judgement(REVIEW, text)


def discrete_scales(case: Case) -> Judgement:
    def uncensored(study: Study, name: str) -> tuple[np.ndarray, np.ndarray]:
        rows = observed_rows(study.events, name)
        rows = rows[study.events.cens[rows] == 0]
        return study.people[study.events.subject[rows]], study.events.dv[rows]

    types = {n: of for n, of in case.source.endpoint_types.items() if of.kind != "continuous"}
    faults = []
    for name in (name for name in types if name not in case.merged_endpoints):
        (person, values), real = uncensored(case.synthetic, name), uncensored(case.source, name)
        is_whole = np.abs(values - np.rint(values)) <= WHOLE_TOLERANCE
        fits = is_count = is_whole & ((values >= 0) | (real[1] < 0).any())
        if levels := types[name].levels:
            fits = np.isin(values, levels) | is_whole & np.isin(np.rint(values), levels)
            if types[name].kind == "ordinal" and _by_chance(person, ~fits & is_count, *real):
                fits |= is_count
        if not fits.all():
            faults.append(f"{name} ({(~fits).sum():,} of {len(fits):,} values)")
    if faults:
        return Judgement(FAIL, f"off the scale: {listing(faults)}")
    return Judgement(PASS, f"{len(types)} of {len(types)}" if types else "no discrete endpoint")


def _by_chance(
    person: np.ndarray, is_new: np.ndarray, real_person: np.ndarray, real_values: np.ndarray
) -> bool:
    """Whether a second cohort could have so many new levels. Rare levels show that more exist."""
    if not is_new.any() or not len(real_values):
        return False
    is_rare = holders(real_person, real_values) < 2 * TOO_FEW_TO_KEEP
    groups = person[is_new], person, real_person[is_rare], real_person
    count, total, real_count, real_total = (len(np.unique(group)) for group in groups)
    return real_count > 0 and excess_p_value(count, total, real_count, real_total) > UNLIKELY


def occasions_in_order(case: Case) -> Judgement:
    """No row may follow a later occasion. At one time, only the order of doses counts."""
    study, events = case.synthetic, case.synthetic.events
    if not study.roles.occasion:
        return Judgement(PASS, "no occasion column")
    column = study.data[study.roles.occasion]
    rows = events.in_order(column.is_not_null().to_numpy())
    subject, column = events.subject[rows], column[rows]
    if column.dtype.is_numeric():
        occasion = subject * len(rows) + column.rank("dense").to_numpy()
    else:  # names have no order of their own, but one that was left must not come back
        occasion = ragged.codes_of(subject, column)
    earlier = ragged.latest(ragged.opens(events.key[rows]), subject) - 1
    reached = ragged.pick(np.maximum.accumulate(occasion), earlier, -1)
    is_dose = events.is_dose[rows]
    dosed = np.maximum.accumulate(occasion * is_dose) * is_dose
    if len(found := np.unique(subject[occasion < np.maximum(reached, dosed)])):
        return Judgement(REVIEW, f"out of order in {case.named(found)}")
    return Judgement(PASS, "in order")


def columns_survive(case: TableCase) -> Judgement:
    real, made = map(frames.column_names, (case.real, case.made))
    shared, stack = case.stack.columns, case.stack
    emptied: list[str] = []
    too_rare: list[str] = []
    retyped = []
    for name, column in shared.items():
        is_filled = ~np.isnan(column.values)
        held = len(np.unique(stack.people[stack.subject[is_filled & stack.is_real]]))
        real_cells, cells = (frames.read_column(frame, name) for frame in (case.real, case.made))
        if held and name != case.key and cells.count() and _is_retyped(real_cells, cells):
            retyped.append(name)
        elif held and not is_filled[~stack.is_real].any():
            (too_rare if held < TOO_FEW_TO_KEEP else emptied).append(name)
    changes = {
        "missing": [name for name in real if name not in shared],
        "not in the source": [name for name in made if name not in shared],
        "empty": emptied,
        f"empty, {ON_PURPOSE}": too_rare,
        "of another type": retyped,
    }
    doubts = [f"{word}: {listing(names, 12)}" for word, names in changes.items() if names]
    doubts += ["the order differs"] * ([name for name in made if name in shared] != list(shared))
    return worst_of([], doubts, f"{len(real)} of {len(real)}", shown=len(doubts))


def _is_retyped(real: pl.Series, made: pl.Series) -> bool:
    """Labels that happen to be all digits in a small table are still labels."""
    lost_dates = real.dtype.is_temporal() and made.dtype.is_numeric()
    return lost_dates or kind_of(real) not in (LABEL, kind_of(made))


def relations_hold(case: TableCase) -> Judgement:
    found: list[Relation] = []
    failures: list[str] = []
    doubts: list[str] = []
    if isinstance(case.reduction, PmxError):
        doubts.append(f"{NOT_COMPUTABLE}: {case.reduction}")
    else:
        found += relations.column_relations(case.reduction.plan, case.real, case.made)
    if isinstance(case, Case):
        tables = case.stack, case.source, case.synthetic
        found += relations.dose_relations(*tables)
        found += [*relations.arm_relations(*tables), *relations.warning_relations(*tables)]
        found += relations.event_relations(*tables, case.event_endpoints)
        for curve in case.curves:
            found += relations.direction_relations(
                case.stack, curve.name, curve.subject, curve.values
            )
    for relation in sorted(found, key=lambda relation: -relation.breaking):
        rule, count, total, real_count, real_total, fails_below = relation
        p_value = excess_p_value(count, total, real_count, real_total)
        is_unheard_of = count and not real_count and real_total >= WELL_KEPT
        if p_value < REVIEW_ALPHA or (is_unheard_of and fails_below):
            text = f"{rule}: broken by {count:,} of {counted(total, 'subject')}"
            (failures if p_value < fails_below else doubts).append(text)
    return worst_of(failures, doubts, f"{counted(len(found), 'relation')} found and kept")
