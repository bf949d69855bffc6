"""The scorecard: the same 21 questions of any synthetic table. The ids follow R synpmx's."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from synpmx_frames.errors import OptionError, ValidationError
from synpmx_frames.evaluate import checks
from synpmx_frames.evaluate.checks import Case, Outcome
from synpmx_frames.evaluate.skeletons import observation_keys
from synpmx_frames.options import require_whole
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived
from synpmx_frames.table.study import Study, open_study

COLUMNS = ("check", "question", "reads", "result", "verdict", "explore")


class Check(NamedTuple):
    id: str
    question: str
    reads: str
    explore: str
    measure: Callable[[Case], Outcome]
    advice: str  # what it means, and what to do, when the row does not pass


# fmt: off
CHECKS = (
    Check(
        "A1", "Does the table keep every rule that the source keeps?", "both",
        "syn.pmx.check()", checks.synthetic_is_valid,
        "Modelling tools may refuse or misread these rows. Correct them, or generate again.",
    ),
    Check(
        "A2", "Is the source itself valid?", "source",
        "source.pmx.check()", checks.source_is_valid,
        "This is about the real data, or the roles declared for it. The synthetic table may "
        "repeat the same faults.",
    ),
    Check(
        "A3", "Are the endpoints the same?", "both",
        "source.pmx.compare_structure(syn)", checks.endpoints_survive,
        "Code written on this table will meet different endpoints in the real one.",
    ),
    Check(
        "A4", "Is the number of subjects the same?", "both",
        "source.pmx.compare_structure(syn)", checks.cohort_size,
        "That is fine if another size was asked for. Otherwise, find out who was left out.",
    ),
    Check(
        "A5a", "Are observations per subject within 5%?", "both",
        "source.pmx.compare_structure(syn)", checks.observations_per_subject,
        "Models will be better or worse informed than on the real data.",
    ),
    Check(
        "A5b", "Are doses per subject within 5%?", "both",
        "source.pmx.compare_structure(syn)", checks.doses_per_subject,
        "Courses are longer or shorter than the real ones, which can change accumulation.",
    ),
    Check(
        "A6", "Do discrete endpoints stay on their scale?", "both",
        "source.pmx.endpoint_types()", checks.discrete_scales,
        "Some scores or counts could not occur in the real data. If the endpoint is really "
        "continuous, declare that with endpoint_types.",
    ),
    Check(
        "A7", "Do occasions follow time and dose order?", "synthetic",
        "syn.pmx.observations()", checks.occasions_in_order,
        "An occasion comes after a later one. See whether the source numbers them the same way.",
    ),
    Check(
        "B1a", "Was every rare pattern of visits masked?", "run",
        "source.pmx.unmaskable_strata()", checks.identifying_visit_sets,
        "Someone who knows when a patient attended could recognise them. Pool or leave out the "
        "strata that cannot be masked.",
    ),
    Check(
        "B1b", "Was every rare dose schedule masked?", "run",
        "source.pmx.unmaskable_strata()", checks.identifying_dose_schedules,
        "Someone who knows when a patient was dosed could recognise them. Pool or leave out the "
        "strata that cannot be masked.",
    ),
    Check(
        "B2", "Does every subject blend in with their stratum?", "synthetic",
        "syn.pmx.flag_identifiable()", checks.nobody_stands_out,
        "An extreme subject may echo an extreme patient. syn.pmx.remediate(source) cuts short or "
        "replaces them.",
    ),
    Check(
        "B3", "Are subjects as far from patients as other patients are?", "both",
        "source.pmx.adversarial_accuracy(syn)", checks.not_memorised,
        "An accuracy below the range suggests that the generator memorised patients.",
    ),
    Check(
        "B4a", "Is the table free of copied sampling times?", "both",
        "source.pmx.skeleton_uniqueness()", checks.no_copied_times,
        "A subject has exactly the sampling times of a patient whom those times single out. "
        "Drop the subject, or generate again.",
    ),
    Check(
        "B4b", "Is the table free of copied measurements?", "both",
        "source.pmx.near_copies(syn)", checks.no_copied_values,
        "A subject has exactly the measurements of a patient whom those values single out. "
        "Drop the subject, or generate again.",
    ),
    Check(
        "B4c", "Is the table free of near-copies?", "both",
        "source.pmx.near_copies(syn)", checks.no_near_copies,
        "A near-copy is ten times closer to a patient than any other patient is. Drop these "
        "subjects, or generate again.",
    ),
    Check(
        "B5", "Are rare levels left out?", "both",
        "source.pmx.rare_levels(syn)", checks.no_rare_level,
        "Such a level shows that a patient who holds it took part. Pool it with another level "
        "and generate again.",
    ),
    Check(
        "B6", "Are subjects no nearer to the source than to a holdout?", "both, holdout",
        "source.pmx.dcr(syn, holdout)", checks.no_nearer_than_holdout,
        "The table shows who was in the source. Take less from each patient when generating.",
    ),
    Check(
        "C1", "Does each stratum keep its size?", "both",
        "source.pmx.strata_sizes(syn)", checks.strata_keep_size,
        "That is expected if the cohort's size changed, or a stratum was too small to hide in.",
    ),
    Check(
        "C2", "Is every dose schedule represented?", "run",
        "syn.pmx.masking_report()", checks.dose_schedules_represented,
        "Schedules that single a patient out are replaced on purpose, so code will meet some in "
        "the real data that it has not met here.",
    ),
    Check(
        "C3", "Does each stratum keep its endpoints?", "both",
        "source.pmx.strata_endpoints(syn)", checks.strata_keep_endpoints,
        "Summaries by stratum will have different cells from the real data's.",
    ),
    Check(
        "D1", "Is the spread of every variable kept?", "both",
        "source.pmx.distributions(syn)", checks.spread_survives,
        "Variability estimated on this table will not be like the real data's.",
    ),
)
# fmt: on


def scorecard(
    frame: Frame, synthetic: Frame, holdout: Frame | None = None, *, seed: int = 0
) -> Frame:
    """Judge a synthetic table against this source: is it usable, and what got out?

    Every check has a row, with its result, a verdict ("pass", "review", "FAIL" or "unavailable")
    and the call that explains it. The synthetic table may come from any tool and needs no roles.
    A `holdout`, real subjects that the generator never saw, adds a test of membership. No row is
    a guarantee of privacy.

        card = study.pmx.scorecard(syn)
    """
    case = open_case(frame, synthetic, holdout, seed)
    return derived(card_table(case), *case.frames)


def open_case(frame: Frame, synthetic: Frame, holdout: Frame | None, seed: int) -> Case:
    require_whole("seed", seed, least=0)
    source = open_study(frame)
    # Text where a number belongs is a finding for the card, not a reason to stop.
    other = open_study(synthetic, like=source, strict=False)
    if other.data.is_empty():
        raise ValidationError("The synthetic table has no rows, so there is nothing to judge.")
    held = None if holdout is None else open_study(holdout, like=source)
    if held and np.isin(_fingerprints(held), _fingerprints(source)).all():
        raise OptionError(
            "Every subject of the holdout is in the source too. Score against the part that the "
            "generator saw: train, holdout = df.pmx.split(); train.pmx.scorecard(syn, holdout)."
        )
    return Case(source, other, held, seed)


def card_table(case: Case) -> pl.DataFrame:
    lines = []
    for check in CHECKS:
        verdict, result = check.measure(case)
        lines.append((check.id, check.question, check.reads, result, verdict, check.explore))
    return pl.DataFrame(lines, COLUMNS, orient="row")


def _fingerprints(study: Study) -> np.ndarray:
    return observation_keys(study, study.events.time, study.events.dv)
