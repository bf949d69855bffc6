"""The measurement behind each row of the scorecard."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from synpmx_frames.errors import counted, listing
from synpmx_frames.evaluate import metrics
from synpmx_frames.evaluate.distributions import worst_spread
from synpmx_frames.evaluate.features import SubjectTables, subject_tables
from synpmx_frames.evaluate.metrics.base import ALPHA
from synpmx_frames.evaluate.rare_levels import DEFAULT_FLOOR, level_census, run_floor
from synpmx_frames.evaluate.screening import screen
from synpmx_frames.evaluate.skeletons import observation_keys
from synpmx_frames.evaluate.strata import COUNTS, endpoint_table, size_table
from synpmx_frames.evaluate.subject_metrics import PROFILE
from synpmx_frames.evaluate.timeline import observed_endpoints, observed_rows
from synpmx_frames.generate.sharing import holders
from synpmx_frames.schema.findings import broken_rules
from synpmx_frames.schema.rules import RULES
from synpmx_frames.table import ragged
from synpmx_frames.table.endpoints import WHOLE_TOLERANCE
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import provenance_of
from synpmx_frames.table.study import Study

PASS, REVIEW, FAIL, UNAVAILABLE = "pass", "review", "FAIL", "unavailable"
COUNT_TOLERANCE = 0.05
MIN_CURVE_POINTS = 5
AXIS_NAMES = {
    "follow_up": "follow-up",
    "n_doses": "number of doses",
    "largest_dose": "largest dose",
    "largest_dv": "largest value",
}


class Outcome(NamedTuple):
    verdict: str
    result: str


@dataclass(frozen=True)
class Case:
    """The tables under judgement, and what several checks need of them."""

    source: Study
    synthetic: Study
    holdout: Study | None
    seed: int

    @property
    def frames(self) -> list[Frame]:
        return [study.frame for study in (self.source, self.synthetic, self.holdout) if study]

    @property
    def floor(self) -> int:
        """A run that masked nothing does not get to lower the bar that it is judged by."""
        return max(run_floor(self.synthetic), DEFAULT_FLOOR)

    @cached_property
    def run(self) -> Mapping[str, Any]:
        """The generator's counts, if they still describe the table."""
        provenance = provenance_of(self.synthetic.frame)
        return (provenance.run or {}) if provenance.unchanged else {}

    @cached_property
    def source_errors(self) -> set[str]:
        return broken_rules(self.source)

    @cached_property
    def features(self) -> SubjectTables:
        others = [self.synthetic, self.holdout] if self.holdout else [self.synthetic]
        return subject_tables(self.source, *others)

    @cached_property
    def levels(self) -> pl.DataFrame:
        return level_census(self.source, self.synthetic, self.floor)


def synthetic_is_valid(case: Case) -> Outcome:
    broken = broken_rules(case.synthetic)
    if new := broken - case.source_errors:
        return Outcome(FAIL, _described(new))
    return Outcome(PASS, f"only the source's own: {listing(sorted(broken))}" if broken else "valid")


def source_is_valid(case: Case) -> Outcome:
    if case.source_errors:
        return Outcome(REVIEW, _described(case.source_errors))
    return Outcome(PASS, "valid")


def _described(broken: set[str]) -> str:
    rules = [rule for rule in RULES if rule.name in broken]
    return "breaks " + listing((f"{r.name} ({r.message.split('.')[0]})" for r in rules), 3)


def endpoints_survive(case: Case) -> Outcome:
    real, made = (set(observed_endpoints(s.events)) for s in (case.source, case.synthetic))
    changes = {"lost": real - made, "new": made - real}
    notes = [f"; {word}: {listing(sorted(names))}" for word, names in changes.items() if names]
    return Outcome(FAIL if notes else PASS, f"{len(real & made)} of {len(real)}{''.join(notes)}")


def cohort_size(case: Case) -> Outcome:
    n, m = case.source.events.n_subjects, case.synthetic.events.n_subjects
    return Outcome(PASS if n == m else REVIEW, f"source {n:,}, synthetic {m:,}")


def observations_per_subject(case: Case) -> Outcome:
    events = case.source.events, case.synthetic.events
    return _about_equal(*(e.is_observation.sum() / e.n_subjects for e in events))


def doses_per_subject(case: Case) -> Outcome:
    events = case.source.events, case.synthetic.events
    return _about_equal(*(e.n_doses.mean() for e in events))


def _about_equal(real: float, made: float) -> Outcome:
    is_near = abs(made - real) <= COUNT_TOLERANCE * real + 1e-9
    change = f" ({made / real - 1:+.1%})" if real and made != real else ""
    return Outcome(PASS if is_near else REVIEW, f"source {real:.4g}, synthetic {made:.4g}{change}")


def discrete_scales(case: Case) -> Outcome:
    def uncensored(study: Study, name: str) -> np.ndarray:
        rows = observed_rows(study.events, name)
        return study.events.dv[rows[study.events.cens[rows] == 0]]

    types = {n: of for n, of in case.source.endpoint_types.items() if of.kind != "continuous"}
    faults = []
    for name, of in types.items():
        values = uncensored(case.synthetic, name)
        is_whole = np.abs(values - np.rint(values)) <= WHOLE_TOLERANCE
        if of.kind == "integer":
            fits = is_whole & ((values >= 0) | (uncensored(case.source, name) < 0).any())
        else:
            fits = np.isin(values, of.levels) | is_whole & np.isin(np.rint(values), of.levels)
        if not fits.all():
            faults.append(f"{name} ({(~fits).sum():,} of {len(fits):,} values)")
    if faults:
        return Outcome(FAIL, f"off the scale: {listing(faults)}")
    return Outcome(PASS, f"{len(types)} of {len(types)}" if types else "no discrete endpoint")


def occasions_in_order(case: Case) -> Outcome:
    """No row may follow a later occasion. At one time, only the order of doses counts."""
    study, events = case.synthetic, case.synthetic.events
    if not study.roles.occasion:
        return Outcome(PASS, "no occasion column")
    column = study.data[study.roles.occasion]
    rows = events.in_order(column.is_not_null().to_numpy())
    subject, column = events.subject[rows], column.gather(rows)
    if column.dtype.is_numeric():
        occasion = subject * len(rows) + column.rank("dense").to_numpy()
    else:  # names have no order of their own, but one that was left must not come back
        occasion = ragged.codes_of(subject, column)
    earlier = ragged.latest(ragged.opens(events.key[rows]), subject) - 1
    reached = ragged.pick(np.maximum.accumulate(occasion), earlier, -1)
    is_dose = events.is_dose[rows]
    dosed = np.maximum.accumulate(occasion * is_dose) * is_dose
    if len(found := np.unique(subject[occasion < np.maximum(reached, dosed)])):
        return Outcome(REVIEW, f"out of order in {_named(case, found)}")
    return Outcome(PASS, "in order")


def identifying_visit_sets(case: Case) -> Outcome:
    return _recorded_leak(case, "identifying_visit_sets")


def identifying_dose_schedules(case: Case) -> Outcome:
    return _recorded_leak(case, "identifying_dose_schedules")


def _recorded_leak(case: Case, quantity: str) -> Outcome:
    if quantity not in case.run:
        return _no_record(case)
    if case.run[quantity]:
        return Outcome(FAIL, f"{counted(case.run[quantity], 'subject')} with a rare one")
    if run_floor(case.synthetic) < case.floor:
        return Outcome(REVIEW, "not masked: the run had min_pattern_share=1")
    return Outcome(PASS, "no rare one left")


def _no_record(case: Case) -> Outcome:
    is_stale = case.synthetic.metadata.provenance.run and not case.run
    return Outcome(UNAVAILABLE, "table changed since its run" if is_stale else "no run record")


def nobody_stands_out(case: Case) -> Outcome:
    result = screen(case.synthetic)
    if axes := [AXIS_NAMES[column.name] for column in result.flags if column.any()]:
        return Outcome(
            REVIEW, f"{_named(case, np.flatnonzero(result.flagged))} flagged on {listing(axes)}"
        )
    return Outcome(PASS, "nobody flagged")


def not_memorised(case: Case) -> Outcome:
    blocks, (real, made, *_) = case.features.blocks, case.features.tables
    columns = [name for name, block in blocks.items() if block in PROFILE]
    if not columns:
        return Outcome(REVIEW, "not computable: no covariates or observations")
    found = metrics.adversarial_accuracy(real, made, columns=columns, seed=case.seed)
    if found.value is None or found.interval is None:
        return Outcome(REVIEW, f"not computable: {found.reason}")
    low, high = found.interval
    text = f"accuracy {found.value:.2f}; with no leak, {low:.2f} to {high:.2f}"
    text += " (higher means easy to tell apart)" * (found.value > high)
    return Outcome(REVIEW if found.flagged else PASS, text)


def no_copied_times(case: Case) -> Outcome:
    return _copies(case, case.source.events.time, case.synthetic.events.time)


def no_copied_values(case: Case) -> Outcome:
    return _copies(case, case.source.events.dv, case.synthetic.events.dv)


def _copies(case: Case, real: np.ndarray, made: np.ndarray) -> Outcome:
    source, synthetic = observation_keys(case.source, real), observation_keys(case.synthetic, made)
    held = np.where(source != 0, holders(case.source.people, source), np.inf)
    if not len(found := np.flatnonzero(np.isin(synthetic, source[held < case.floor]))):
        return Outcome(PASS, "no copy")
    # How often a real subject, left out, matches a vector that is rare among the others.
    chance = ((held > 1) & (held <= case.floor)).mean() * len(synthetic)
    return Outcome(FAIL, f"copied by {_named(case, found)}; {_by_chance(chance)}")


def no_near_copies(case: Case) -> Outcome:
    """Whole subjects, then measurements alone: new covariates do not excuse a copied curve."""
    real, made, *_ = case.features.tables
    blocks, weights = case.features.blocks, case.features.weights
    if (found := metrics.near_copies(real, made, weights=weights)).p_value is None:
        return Outcome(REVIEW, f"not computable: {found.reason}")
    if _has_rich_curves(case.source):
        measured = [name for name in blocks if blocks[name] in ("exposure", "trajectory")]
        curves = metrics.near_copies(real, made, columns=measured, weights=weights)
        found = min(found, curves, key=lambda test: test.p_value or 1)
    if not found.value:
        return Outcome(PASS, "no near-copy")
    text = f"{_named(case, np.array(found.rows))}; {_by_chance(found.expected)}"
    return Outcome(REVIEW if (found.p_value or 0) <= ALPHA / 2 else PASS, text)  # for two tests


def _has_rich_curves(study: Study) -> bool:
    """A few rounded values or scores coincide by chance, so they make no curve to copy."""
    events, types = study.events, study.endpoint_types
    is_fine = np.array([name in types and not types[name].levels for name in events.endpoints])
    rows = observed_rows(events)
    counts = np.bincount(events.subject[rows], is_fine[events.endpoint[rows]], events.n_subjects)
    return bool(np.median(counts) >= MIN_CURVE_POINTS)


def no_rare_level(case: Case) -> Outcome:
    exposed = case.levels.filter("exposed")
    if len(reached := exposed.filter("reached")):
        named = (f"{column} = {level or 'blank'}" for column, level, *_ in reached.rows())
        return Outcome(REVIEW, f"{len(reached)} of {len(exposed)} reached: {listing(named, 10)}")
    if case.levels.is_empty():
        return Outcome(PASS, "no categorical column")
    return Outcome(PASS, f"0 of {len(exposed)} reached" if len(exposed) else "no level is rare")


def no_nearer_than_holdout(case: Case) -> Outcome:
    if not case.holdout:
        return Outcome(UNAVAILABLE, "no holdout given")
    real, made, held = case.features.tables
    found = metrics.dcr(real, made, held, weights=case.features.weights, seed=case.seed)
    if found.p_value is None:
        return Outcome(REVIEW, f"not computable: {found.reason}")
    text = f"{found.value:.0%} nearest to the source; with no leak, {found.expected:.0%}"
    return Outcome(REVIEW if found.flagged else PASS, f"{text} (p={found.p_value:.2g})")


def strata_keep_size(case: Case) -> Outcome:
    if not case.source.roles.strata:
        return Outcome(PASS, "no strata")
    sizes = size_table(case.source, case.synthetic).filter(column=case.source.roles.strata[0])
    lines = sizes.select("level", *COUNTS).rows()
    if changed := [f"{level} (from {n} to {m})" for level, n, m in lines if n != m]:
        return Outcome(REVIEW, f"changed: {listing(changed)}")
    return Outcome(PASS, f"{len(lines)} of {len(lines)}")


def dose_schedules_represented(case: Case) -> Outcome:
    if "dose_schedules_represented" not in case.run:
        return _no_record(case)
    kept, total = case.run["dose_schedules_represented"], case.run["dose_schedules"]
    return Outcome(PASS if kept == total else REVIEW, f"{kept:,} of {total:,}")


def strata_keep_endpoints(case: Case) -> Outcome:
    if not case.source.roles.strata:
        return Outcome(PASS, "no strata")
    table = endpoint_table(case.source, case.synthetic)
    changed = [
        f"{level} {'lost' if n else 'gained'} {endpoint}"
        for level, endpoint, n, m in table.rows()
        if not (n and m)
    ]
    count = table["level"].n_unique()
    return Outcome(REVIEW, listing(changed)) if changed else Outcome(PASS, f"{count} of {count}")


def spread_survives(case: Case) -> Outcome:
    if not (worst := worst_spread(case.source, case.synthetic, case.seed)):
        return Outcome(REVIEW, "not computable: no variable has an SD in both tables")
    low, high = worst.interval
    text = f"SD ratio {worst.ratio:.2f} for {worst.role} {worst.variable}; "
    text += f"resampling gives {low:.2f} to {high:.2f}"
    return Outcome(PASS if low <= worst.ratio <= high else REVIEW, text)


def _named(case: Case, subjects: np.ndarray) -> str:
    ids = case.synthetic.baseline[case.synthetic.roles.id].gather(subjects)
    return f"{counted(len(ids), 'subject')} (ID {listing(ids)})"


def _by_chance(count: float | None) -> str:
    return f"chance alone gives about {count or 0:.1f}"
