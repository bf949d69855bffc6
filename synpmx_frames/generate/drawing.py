"""Draw a study from its model.

Covariates and random effects come first, and then each subject's planned rows. Values follow the
doses, and where doses also follow values the two are worked out in turn with the same noise until
neither changes. Since a decision reads only what came before it, that gives what stepping forward
in time would, in far fewer passes. Leaving and events then cut each record short.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError
from synpmx_frames.generate.covariates import draw_covariates
from synpmx_frames.generate.disclosure.gate import Gate
from synpmx_frames.generate.disclosure.uncertainty import subject_scores
from synpmx_frames.generate.model import StudyModel, dose_traits
from synpmx_frames.generate.records.forward import draw_records
from synpmx_frames.generate.records.subjects import Subjects
from synpmx_frames.numeric import apportion
from synpmx_frames.progress import progress
from synpmx_frames.table import ragged

CHUNK_ROWS = 200_000
MAX_REDRAWS = 14
SPARE_DRAWS = 60  # a few copies are each drawn several times at once, up to so many in all


def draw_arms(model: StudyModel, n: int, rng: np.random.Generator) -> np.ndarray:
    """Strata keep their shares, and so do the arms within one."""
    sizes = np.array([arm.subjects for arm in model.arms])
    stratum = ragged.codes_of(np.array([repr(arm.strata) for arm in model.arms]))
    totals = apportion(n, np.bincount(stratum, sizes), rng.random(stratum.max() + 1))
    counts = np.zeros(len(sizes), int)
    for total, own in zip(totals, ragged.members(stratum, len(totals)), strict=True):
        counts[own] = apportion(total, sizes[own].clip(1e-9), rng.random(len(own)))
    return rng.permutation(np.repeat(np.arange(len(sizes)), counts))


def draw_study(
    model: StudyModel,
    arm: np.ndarray,
    rng: np.random.Generator,
    *,
    uncertainty: float,
    blur: float = 0.0,
    blend: Callable[[np.ndarray], np.ndarray] | None = None,
    gate: Gate | None = None,
) -> tuple[pl.DataFrame, int]:
    """A table with the model's columns and IDs from 0, and how many subjects the gate sent back.

    The population is drawn with `uncertainty` times its standard errors. `blend` mixes donors into
    the scores of the random effects.
    """
    for_scores, for_terms, for_covariates, for_blur, for_records = rng.spawn(5)
    n, first_effect = len(arm), model.covariates.size
    error = 1 / np.sqrt(model.people)
    quantities = first_effect + len(model.random_effects.effects)
    scores = subject_scores(n, quantities, uncertainty * error, for_scores)
    # Drop-out is a tail of these scores, which a wider draw would double or remove.
    stay = subject_scores(n, 1, min(uncertainty, 1) * error, for_scores)[:, 0]
    covariates, traits = draw_covariates(
        model.covariates, arm, scores[:, :first_effect], blur, for_covariates
    )
    rules, first_steps = [line.rule for line in model.lines], [a.first_steps for a in model.arms]
    traits.update(dose_traits(rules, first_steps, arm))
    own = scores[:, first_effect:]
    effects = model.random_effects.draw(traits, blend(own) if blend else own)
    shifts = blur * for_blur.standard_normal((n, len(model.series)))
    subjects = Subjects(arm, covariates, traits, effects, shifts, stay)
    model = replace(
        model,
        protocols=tuple(own.with_drawn_errors(uncertainty, for_terms) for own in model.protocols),
        series=tuple(series.with_drawn_errors(uncertainty, for_terms) for series in model.series),
        outcomes=tuple(
            outcome.with_drawn_errors(uncertainty, for_terms) for outcome in model.outcomes
        ),
    )
    chunks = np.array_split(np.arange(n), min(int(n * rows_each(model)) // CHUNK_ROWS + 1, n))
    parts = [
        _without_copies(model, subjects, chunk, gate, for_records)
        for chunk in progress(chunks, "Generating")
    ]
    return pl.concat(table for table, _ in parts), sum(redrawn for _, redrawn in parts)


def rows_each(model: StudyModel) -> float:
    """About how many rows a subject has."""

    def rows(code: int) -> float:
        protocol = model.protocols[code]
        if not protocol.stages:
            return len(protocol.rows)
        cycles = protocol.length.at(np.linspace(-2, 2, 9)).mean()
        return cycles * np.average(
            np.bincount(protocol.row.cycle, protocol.row.collected, len(protocol.cycles)),
            weights=protocol.cycle.weight,
        )

    return len(model.outcomes) + float(
        np.average(
            [rows(arm.protocol) for arm in model.arms],
            weights=[arm.subjects + 1e-9 for arm in model.arms],
        )
    )


def _without_copies(
    model: StudyModel,
    subjects: Subjects,
    waiting: np.ndarray,
    gate: Gate | None,
    rng: np.random.Generator,
) -> tuple[pl.DataFrame, int]:
    """A copy's rows are drawn again, and more freely each time: it may be the plan that is rare."""
    name, parts, redrawn = model.role.id, list[pl.DataFrame](), 0
    for attempt in range(MAX_REDRAWS):
        tried = waiting.repeat(np.clip(SPARE_DRAWS // len(waiting), 2, 8) if attempt else 1)
        own = subjects.of(tried)
        if attempt:
            kept = 0.98 ** (attempt**2)
            own = replace(
                own, stay=kept * own.stay + np.sqrt(1 - kept**2) * rng.standard_normal(len(tried))
            )
        if attempt > MAX_REDRAWS - 4:
            own = replace(own, arm=rng.choice(subjects.arm, len(tried)))
        made = draw_records(model, own, 0.04 * max(attempt - 2, 0), rng)
        subject = made.data[name].to_numpy()
        is_fine = np.bincount(subject, minlength=len(tried)) > 0
        if gate:
            is_fine[is_fine] = ~np.logical_or.reduce(
                [*gate.copies(made, spare_short=attempt > MAX_REDRAWS // 2).values()]
            )
        chosen = np.flatnonzero(is_fine)[ragged.opens(tried[is_fine])]
        parts.append(
            made.data.with_columns(pl.Series(name, tried[subject])).filter(np.isin(subject, chosen))
        )
        waiting = np.setdiff1d(waiting, tried[chosen])
        redrawn = redrawn or len(waiting)
        if not len(waiting):
            return pl.concat(parts).sort(name, maintain_order=True) if attempt else parts[
                0
            ], redrawn
    raise GenerationError(
        f"{len(waiting)} subject(s) keep getting the times, doses or values of a real one, since "
        "the study allows few others. Pool more subjects, or simulate with spx.prior()."
    )
