"""What an outsider could know of each subject, as numbers on the source's own scales."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.special import ndtri

from synpmx_frames.evaluate.features import subject_tables
from synpmx_frames.evaluate.groups import first_doses
from synpmx_frames.evaluate.relations import endpoint_name, structural_columns
from synpmx_frames.evaluate.skeletons import vector_keys
from synpmx_frames.evaluate.stack import LABEL, Stack, study_side
from synpmx_frames.evaluate.timeline import elapsed, observed_rows
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study

MAX_LEVELS = 12
KNOTS = 6  # of the typical curve, along each clock
STAGES = 4  # of time, in each of which a subject has a level of their own
WAVES = 24  # random cosines that sum up where a subject's samples lie (Rahimi and Recht, 2007)
WAVE_FREQUENCY = 6.0


@dataclass(frozen=True)
class SubjectRecords:
    """Each array has the source's subjects first, and then the synthetic ones."""

    n_real: int
    views: list[np.ndarray]  # each a side of the record, such as the covariates, standardised
    facts: dict[str, np.ndarray]  # single values that one might know or want to know
    labels: set[str]  # the facts that are codes of labels
    covariates: list[str]  # the facts that an outsider is most likely to know
    sequences: list[np.ndarray]  # per column that changes, a hash of the subject's values


def records_of(source: Study, synthetic: Study) -> SubjectRecords:
    stack = Stack((study_side(source), study_side(synthetic)))
    n, structural = stack.n_real, structural_columns(source)
    columns = [c for c in stack.columns.values() if not c.is_counter]
    facts, labels, traits = {}, set(), []
    for column in (c for c in columns if c.name not in structural):
        values = stack.typical(column)
        levels, counts = np.unique(values[:n][~np.isnan(values[:n])], return_counts=True)
        if len(levels) < 2:
            continue
        facts[column.name] = values
        if column.kind == LABEL:
            labels.add(column.name)
            traits += [values == level for level in levels[np.argsort(-counts)[:MAX_LEVELS]]]
        else:
            traits.append(values)
    covariates = list(facts)

    tables = subject_tables(source, synthetic, blocks=["trajectory", "schedule"])
    blocks: dict[str, list[np.ndarray]] = {"trajectory": [], "schedule": []}
    for name, block in tables.blocks.items():
        blocks[block].append(np.concatenate([t[name].to_numpy() for t in tables.tables]))
    effects: list[np.ndarray] = []
    waves: list[np.ndarray] = []
    for name in source.events.observations:
        levels_by_stage, own_waves = _endpoint_features(source, synthetic, name)
        facts[f"level of {endpoint_name(source, name)}"] = levels_by_stage[0]
        effects, waves = effects + levels_by_stage, waves + own_waves
    dose = np.concatenate([first_doses(study) for study in (source, synthetic)])
    if np.ptp(dose[:n]):
        facts["first dose"] = dose

    parts = [traits, effects, waves, blocks["trajectory"], blocks["schedule"]]
    parts.append([*traits, *effects, *blocks["schedule"]])
    views = [np.column_stack(kept) for part in parts if (kept := _standardised(part, n))]
    sequences = []
    for column in (c for c in columns if not c.is_fixed):
        subject, values = (a[~np.isnan(column.values)] for a in (stack.subject, column.values))
        position = ragged.position_in_run(subject)
        sequences.append(vector_keys(subject, stack.n_subjects, position, values))
    return SubjectRecords(n, views, facts, labels, covariates, sequences)


def source_ranks(values: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Where each value falls among the real ones, from 0 to 1; NaN stays."""
    levels, counts = np.unique(real[~np.isnan(real)], return_counts=True)
    if not len(levels):
        return np.full(len(values), np.nan)
    ranks = np.interp(values, levels, (np.cumsum(counts) - counts / 2) / counts.sum())
    return np.where(np.isnan(values), np.nan, ranks)


def _endpoint_features(
    source: Study, synthetic: Study, endpoint: str
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Per subject: their distance from the source's typical curve (overall, in each stage of
    time, and its scatter), and the means of the cosines over their samples."""
    sides, n = [], source.events.n_subjects
    for offset, events in ((0, source.events), (n, synthetic.events)):
        rows = observed_rows(events, endpoint)
        amount = ragged.pick(events.amount, events.last_dose_row[rows], 0)
        clocks = elapsed(events, source.events)[rows], np.nan_to_num(events.tad[rows], nan=-1)
        sides.append(
            [events.subject[rows] + offset, events.dv[rows], *clocks, np.nan_to_num(amount)]
        )
    subject, *columns = map(np.concatenate, zip(*sides, strict=True))
    is_real, total = subject < n, n + synthetic.events.n_subjects
    value, time, tad, dose = (source_ranks(column, column[is_real]) for column in columns)

    bends = np.arange(KNOTS) / KNOTS
    design = np.column_stack(
        [np.ones(len(time)), dose * time, dose * tad]
        + [(clock[:, None] - bends).clip(0) for clock in (time, tad, dose)]
    )
    score, own = ndtri(value), design[is_real]
    slopes = np.linalg.solve(own.T @ own + 0.01 * np.eye(own.shape[1]), own.T @ score[is_real])
    residual = score - design @ slopes
    level = ragged.group_mean(residual, subject, total)
    slot = subject * STAGES + (time * STAGES).astype(int)
    by_stage = ragged.group_mean(residual, slot, total * STAGES).reshape(total, STAGES).T
    scatter = ragged.group_mean(np.abs(residual - level[subject]), subject, total)

    rng = np.random.default_rng(0)  # the same cosines in every run
    angles = np.column_stack([value, time, tad]) @ rng.normal(0, WAVE_FREQUENCY, (3, WAVES))
    cosines = np.cos(angles + rng.uniform(0, 2 * np.pi, WAVES))
    return (
        [level, *np.where(np.isnan(by_stage), level, by_stage), scatter],
        [ragged.group_mean(wave, subject, total) for wave in cosines.T],
    )


def _standardised(columns: list[np.ndarray], n_real: int) -> list[np.ndarray]:
    """The features that vary in the source, with 0 for a gap."""
    kept = []
    for column in columns:
        real = column[:n_real][np.isfinite(column[:n_real])]
        if len(real) and real.std() > 1e-9 * (1 + np.abs(real).max()):
            kept.append(np.nan_to_num((column - real.mean()) / real.std()).clip(-6, 6))
    return kept
