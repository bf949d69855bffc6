"""The scorecard: the same questions of any synthetic table. The ids follow R synpmx's."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from synpmx_frames.errors import OptionError, PmxError, RoleError, ValidationError, listing, warn
from synpmx_frames.evaluate.checks import design, disclosure, fidelity, usability
from synpmx_frames.evaluate.checks.case import UNAVAILABLE, Case, Judgement, TableCase
from synpmx_frames.evaluate.skeletons import observation_keys
from synpmx_frames.generate.columns import Reduction, reduce_study, reduce_table
from synpmx_frames.generate.columns.describe import flat_roles
from synpmx_frames.options import require_whole
from synpmx_frames.progress import progress
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived
from synpmx_frames.table.recognise import MissingRoleError, recognise
from synpmx_frames.table.roles import REQUIRED_ROLES, Roles, roles_by_column
from synpmx_frames.table.study import Study, open_study, with_roles

COLUMNS = ("check", "question", "reads", "result", "verdict", "explore")
NO_EVENT_TABLE = Judgement(UNAVAILABLE, "needs an event table")
TRY_AGAIN = "Generate again with another seed, or remove the subjects named."


class Check(NamedTuple):
    id: str
    question: str
    reads: str
    explore: str
    measure: Callable[[Any], Judgement]
    advice: str  # what it means, and what to do, for a reader who writes no Python
    needs_events: bool = True


# fmt: off
CHECKS = (
    Check(
        "A1", "Does the table keep every data rule that the source keeps?", "both",
        "syn.pmx.check()", usability.synthetic_is_valid,
        "Modelling tools may refuse or misread these rows, which \"synpmx check\" lists. "
        "Correct them, or generate again.",
    ),
    Check(
        "A2", "Is the source itself valid?", "source",
        "source.pmx.check()", usability.source_is_valid,
        "This is about the real data, and the synthetic table may repeat the same faults. Run "
        "\"synpmx check\" on the source, and ask its analyst whether they are intended.",
    ),
    Check(
        "A3", "Are the endpoints the same?", "both",
        "source.pmx.compare_structure(syn)", usability.endpoints_survive,
        "Code written on this table will meet different endpoints in the real one. If one was "
        "left out to protect the few patients who have it, tell the recipient that it exists.",
    ),
    Check(
        "A4", "Is the number of subjects the same?", "both",
        "source.pmx.compare_structure(syn)", usability.cohort_size,
        "That is fine if another size was asked for. Otherwise, ask who was left out.",
        needs_events=False,
    ),
    Check(
        "A5a", "Are there about as many observations per subject?", "both",
        "source.pmx.compare_structure(syn)", usability.observations_per_subject,
        "Models will be better or worse informed than on the real data. Tell the recipient.",
    ),
    Check(
        "A5b", "Are there about as many doses per subject?", "both",
        "source.pmx.compare_structure(syn)", usability.doses_per_subject,
        "Courses are longer or shorter than the real ones, which can change accumulation. Tell "
        "the recipient.",
    ),
    Check(
        "A6", "Do scores and counts stay on their scale?", "both",
        "source.pmx.endpoint_types()", usability.discrete_scales,
        "Some scores or counts could not occur in the real data. If the endpoint is really "
        "continuous, have it declared so and generate again.",
    ),
    Check(
        "A7", "Do occasions follow time and dose order?", "synthetic",
        "syn.pmx.observations()", usability.occasions_in_order,
        "An occasion comes after a later one. See whether the source numbers them the same way.",
    ),
    Check(
        "A8", "Are the columns the same?", "both",
        "source.pmx.compare_structure(syn)", usability.columns_survive,
        "Code written on this table may not run on the real one. A column that the source lacks "
        "is not checked and could hold real data, so remove it or look through it.",
        needs_events=False,
    ),
    Check(
        "A9", "Do the source's relations between columns hold?", "both",
        "source.pmx.column_plan()", usability.relations_hold,
        "The table contradicts itself in a way that the real one does not, so code that relies "
        "on the relation will go wrong. Have the columns named worked out again.",
        needs_events=False,
    ),
    Check(
        "B1a", "Was every rare pattern of visits masked?", "run",
        "source.pmx.unmaskable_strata()", disclosure.identifying_visit_sets,
        "Someone who knows when a patient attended could recognise them. Merge the smallest "
        "arms or leave them out, and generate again.",
    ),
    Check(
        "B1b", "Was every rare dose schedule masked?", "run",
        "source.pmx.unmaskable_strata()", disclosure.identifying_dose_schedules,
        "Someone who knows when a patient was dosed could recognise them. Merge the smallest "
        "arms or leave them out, and generate again.",
    ),
    Check(
        "B2", "Does every subject blend in with their arm?", "both",
        "syn.pmx.flag_identifiable()", disclosure.nobody_stands_out,
        "These subjects resemble a patient who stands out, or go far beyond every patient. "
        + TRY_AGAIN,
    ),
    Check(
        "B3", "Are subjects as far from patients as other patients are?", "both",
        "source.pmx.adversarial_accuracy(syn)", disclosure.not_memorised,
        "A figure below the range suggests that the generator memorised patients. Ask for an "
        "audit before you approve.",
    ),
    Check(
        "B4a", "Is the table free of copied sampling times?", "both",
        "source.pmx.skeleton_uniqueness()", disclosure.no_copied_times,
        "A subject has exactly the sampling times of a patient whom those times single out. "
        + TRY_AGAIN,
    ),
    Check(
        "B4b", "Is the table free of copied measurements?", "both",
        "source.pmx.near_copies(syn)", disclosure.no_copied_values,
        "A subject has exactly the measurements of a patient whom those values single out. "
        + TRY_AGAIN,
    ),
    Check(
        "B4c", "Is the table free of near-copies?", "both",
        "source.pmx.near_copies(syn)", disclosure.no_near_copies,
        "A near-copy is ten times closer to a patient than any other patient is. " + TRY_AGAIN,
        needs_events=False,
    ),
    Check(
        "B4d", "Is every column free of one patient's values?", "both",
        "source.pmx.near_copies(syn)", disclosure.no_copied_sequences,
        "A subject has one patient's whole run of dates, grades, doses or other values, which "
        "chance does not explain. Remove the columns named, or have them generated anew.",
        needs_events=False,
    ),
    Check(
        "B5", "Are rare categories left out?", "both",
        "source.pmx.rare_levels(syn)", disclosure.no_rare_level,
        "Such a category shows that a patient who has it took part. Merge it with another in "
        "the source, and generate again.",
    ),
    Check(
        "B6", "Are subjects no nearer to the source than to patients who were held back?",
        "both, holdout", "source.pmx.dcr(syn, holdout)", disclosure.no_nearer_than_holdout,
        "The table may show who was in the source. Ask for an audit before you approve.",
    ),
    Check(
        "B7", "Is the table free of real identifiers, and of text that one patient has?", "both",
        "source.pmx.rare_levels(syn)", disclosure.no_real_identifier,
        "Names, subject numbers and comments can point to a person directly. Remove the columns "
        "named, or have their text replaced.",
        needs_events=False,
    ),
    Check(
        "C1", "Does each arm keep its size?", "both",
        "source.pmx.strata_sizes(syn)", design.strata_keep_size,
        "That is expected if another number of subjects was asked for, or if an arm was too "
        "small to protect its patients.",
    ),
    Check(
        "C2", "Is every dose schedule represented?", "run",
        "syn.pmx.masking_report()", design.dose_schedules_represented,
        "Schedules that single a patient out are replaced on purpose. Tell the recipient that the "
        "real data has some that this table does not.",
    ),
    Check(
        "C3", "Does each arm keep its endpoints?", "both",
        "source.pmx.strata_endpoints(syn)", design.strata_keep_endpoints,
        "Summaries by arm will have different cells from the real data's. Tell the recipient.",
    ),
    Check(
        "D1", "Is the spread of every endpoint and covariate kept?", "both",
        "source.pmx.distributions(syn)", fidelity.spread_survives,
        "Variability estimated on this table will not be like the real data's. The table is "
        "still fit for writing code.",
    ),
    Check(
        "D2", "Do endpoints follow the same curves over time and by dose?", "both",
        "source.pmx.plot(syn, kind='bands')", fidelity.curves_agree,
        "A model fitted to this table will differ from one fitted to the real data. Compare the "
        "two in the pictures of profiles. A failure makes the table unfit for trying models.",
    ),
    Check(
        "D3", "Do events come at the same rate?", "both",
        "source.pmx.plot(syn)", fidelity.survival_agrees,
        "A time-to-event analysis will find something else than on the real data. Compare the "
        "Kaplan-Meier curves, and tell the recipient.",
    ),
    Check(
        "D4", "Does every other column keep its distribution?", "both",
        "source.pmx.distributions(syn)", fidelity.columns_agree,
        "Summaries of these columns will differ from the real ones. Check their units and codes, "
        "and tell the recipient.",
        needs_events=False,
    ),
    Check(
        "D5", "Do variables go together as they do in the source?", "both",
        "syn.pmx.features(like=source)", fidelity.correlations_agree,
        "Covariate effects, or differences between subjects, will come out stronger or weaker "
        "than the real ones. Tell the recipient.",
        needs_events=False,
    ),
    Check(
        "D6", "Is the table free of impossible values and pairs of values?", "both",
        "syn.pmx.subjects()", fidelity.values_are_possible,
        "No patient comes near these values, as with an infant of 100 kg. Judge whether they "
        "could be real. If not, generate again or remove the subjects named.",
        needs_events=False,
    ),
)
# fmt: on


def scorecard(
    frame: Frame, synthetic: Frame, holdout: Frame | None = None, *, seed: int = 0
) -> Frame:
    """Judge a synthetic table against this source: is it usable, and what got out?

    No row is a guarantee of privacy. A table with no times or values, such as one with a row a
    patient, gets the checks on columns, and the others are "unavailable".

    Parameters
    ----------
    synthetic : DataFrame
        A table from any generator. It needs no roles, as it is read with the source's.
    holdout : DataFrame, optional
        Real subjects that the generator never saw, from `split()`. They add a test of membership.
    seed : int, default 0
        For the checks that resample.

    Returns
    -------
    DataFrame
        A row for each check: its id in `check`, the `question`, the tables that it `reads`, the
        `result`, a `verdict` ("pass", "review", "FAIL" or "unavailable"), and a call that helps
        to `explore` it. It is marked as not releasable.

    Examples
    --------
    >>> study = spx.example(12)
    >>> card = study.pmx.scorecard(study)  # a copy is the worst synthetic table
    >>> list(card[card["verdict"] == "FAIL"]["check"])
    ['B4a', 'B4b', 'B4d']
    """
    case = open_case(frame, synthetic, holdout, seed)
    return derived(card_table(case), *case.frames)


def open_case(frame: Frame, synthetic: Frame, holdout: Frame | None, seed: int) -> TableCase:
    require_whole("seed", seed, least=0)
    frame, synthetic = frames.collected(frame), frames.collected(synthetic)
    if not len(synthetic):
        raise ValidationError("The synthetic table has no rows, so there is nothing to judge.")
    try:
        source = open_study(frame)
    except MissingRoleError as missing:
        if holdout is not None or not len(frame):
            raise
        return _table_case(frame, synthetic, seed, missing)
    reduction = _attempted(reduce_study, source)
    source = _with_found_endpoints(source, reduction)
    core = [getattr(source.roles, role) for role in REQUIRED_ROLES]
    if absent := [name for name in core if name not in frames.column_names(synthetic)]:
        raise RoleError(
            f"The synthetic table has no column {listing(map(repr, absent))}, so it cannot be "
            "read as the source is. Give its columns the source's names."
        )
    # Text where a number belongs is a finding for the card, not a reason to stop.
    other = open_study(synthetic, like=source, strict=False)
    held = None if holdout is None else open_study(holdout, like=source)
    if held and np.isin(_fingerprints(held), _fingerprints(source)).all():
        raise OptionError(
            "Every subject of the holdout is in the source too. Score against the part that the "
            "generator saw: train, holdout = df.pmx.split(); train.pmx.scorecard(syn, holdout)."
        )
    return Case(frame, synthetic, source.roles.id, seed, reduction, source, other, held)


def card_table(case: TableCase) -> pl.DataFrame:
    lines = []
    for check in progress(CHECKS, "Checks"):
        can_run = isinstance(case, Case) or not check.needs_events
        verdict, result = check.measure(case) if can_run else NO_EVENT_TABLE
        lines.append((check.id, check.question, check.reads, result, verdict, check.explore))
    return pl.DataFrame(lines, COLUMNS, orient="row")


def _table_case(frame: Frame, synthetic: Frame, seed: int, missing: Exception) -> TableCase:
    metadata = frames.metadata_of(frame)
    found = recognise(frames.column_names(frame), metadata.declared, metadata.found, None)
    roles = {**found, **metadata.declared}
    key = roles.get("id")
    is_flat = not key or frames.read_column(frame, key).is_unique().all()
    if roles.get("time") or roles.get("amt") or (roles.get("dv") and not is_flat):
        warn(f"Only the columns are checked, since this is not read as an event table. {missing}")
    given = replace(flat_roles(frame, Roles()), id="" if is_flat else str(key))
    return TableCase(frame, synthetic, key, seed, _attempted(reduce_table, frame, given))


def _attempted(reduce: Callable[..., Reduction], *arguments: Any) -> Reduction | PmxError:
    """A source that the generators would refuse still gets the other checks."""
    try:
        return reduce(*arguments)
    except PmxError as refusal:
        return refusal


def _with_found_endpoints(source: Study, reduction: Reduction | PmxError) -> Study:
    """Plasma and urine under one label are two endpoints, if another column tells them apart."""
    if isinstance(reduction, PmxError) or source.roles.endpoint_types:
        return source
    found = set(reduction.roles.dvid).difference(source.roles.dvid)
    held = roles_by_column(vars(source.roles))
    free = {
        name for name in frames.column_names(source.frame) if held.get(name, ["cmt"]) == ["cmt"]
    }
    if not found or not found <= free:
        return source
    return open_study(with_roles(source.frame, dvid=[*source.roles.dvid, *sorted(found)]))


def _fingerprints(study: Study) -> np.ndarray:
    return observation_keys(study, study.events.time, study.events.dv)
