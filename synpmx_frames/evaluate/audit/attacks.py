"""The three attacks on one synthetic table. None of them knows who was in the generator's half."""

from itertools import combinations

import numpy as np
lazy from scipy.spatial.distance import cdist
lazy from scipy.special import logsumexp

from synpmx_frames.evaluate.audit.records import SubjectRecords, source_ranks
from synpmx_frames.table import ragged

MAX_OUTPUT = 5_000  # synthetic subjects that distances are measured to
MAX_COMPONENTS = 30
MAX_FACTS = 20
GUESS_TOLERANCE = 0.05  # a number is guessed right within this share of the patients
COMBINATION_SIZE = 3
MAX_COMBINATIONS = 100
CELLS_PER_PATIENT = 10


def linking_clues(records: SubjectRecords, targets: np.ndarray) -> np.ndarray:
    """Per target, how near the output comes to them and how far it leans their way."""
    n, clues = records.n_real, []
    for view in records.views:
        real, made = view[:n], view[n:][:MAX_OUTPUT]
        squared = cdist(real[targets], made, "sqeuclidean") / view.shape[1]
        clues.append(np.log(squared.min(axis=1) + 1e-4))
        clues += [logsumexp(-squared / width, axis=1) for width in (0.1, 0.5)]

        # A fitted mean and covariance lean towards each member, most of all in directions in
        # which people differ little (Homer et al., 2008; Sankararaman et al., 2009).
        _, sizes, axes = np.linalg.svd(real / np.sqrt(n), full_matrices=False)
        rank = min(MAX_COMPONENTS, n // 3, len(sizes))
        rotation = axes[:rank].T / np.sqrt(sizes[:rank] ** 2 + 0.05)
        own, theirs = real[targets] @ rotation, view[n:] @ rotation
        centre = theirs.mean(axis=0)
        spread = (theirs - centre).T @ (theirs - centre) / len(theirs) + 0.3 * np.eye(rank)
        distance = ((own - centre) * np.linalg.solve(spread, (own - centre).T).T).sum(axis=1)
        clues += [own @ centre, real[targets] @ view[n:].mean(axis=0), np.log1p(distance)]
        clues.append(real[targets] ** 2 @ (view[n:] ** 2).mean(axis=0))
    copied = [np.isin(keys[targets], keys[n:]) for keys in records.sequences]
    return np.column_stack([*clues, np.sum([np.zeros(len(targets)), *copied], axis=0)])


def right_guesses(records: SubjectRecords, targets: np.ndarray) -> dict[str, np.ndarray]:
    """Guess each fact from the synthetic subjects who are most like the target in the covariates.

    Where there is no other covariate, the other facts stand in for them.
    """
    n, names = records.n_real, _chosen_facts(records)
    gaps = {}
    for name in names:
        values = _comparable(records, name)
        gap = np.abs(values[targets, None] - values[n:][:MAX_OUTPUT]).astype(np.float32)
        gaps[name] = np.nan_to_num(np.sign(gap) if name in records.labels else gap, nan=1)
    known = [name for name in names if name in records.covariates]
    in_covariates, in_all = (sum(gaps[name] for name in keys) for keys in (known, names))
    guesses = {}
    for name in names if len(names) > 1 else ():
        if set(known) - {name}:
            distance = in_covariates - gaps[name] * (name in known)
        else:
            distance = in_all - gaps[name]
        is_nearest = distance <= distance.min(axis=1, keepdims=True) + 1e-5
        is_right = is_nearest & (gaps[name] <= GUESS_TOLERANCE)
        guesses[name] = is_right.sum(axis=1) / is_nearest.sum(axis=1)
    return guesses


def singling_rates(records: SubjectRecords, is_member: np.ndarray) -> tuple[float, float]:
    """How often a combination of facts that one synthetic subject has fits exactly one of the
    members, and how often exactly one of the others."""
    n, names = records.n_real, _chosen_facts(records)
    size = min(COMBINATION_SIZE, len(names))
    n_bins = np.ceil((CELLS_PER_PATIENT * n / 2) ** (1 / max(size, 1)))
    codes = [
        _comparable(records, name) * (1 if name in records.labels else n_bins) // 1
        for name in names
    ]
    every = list(combinations(codes, size)) if size else []
    hits, total = np.zeros(2), 0
    for columns in every[:: len(every) // MAX_COMBINATIONS + 1]:
        real, made = np.split(cell := ragged.codes_of(*columns), [n])
        is_rare, *fits_one = (
            np.bincount(cells, minlength=cell.max() + 1) == 1
            for cells in (made, real[is_member], real[~is_member])
        )
        hits, total = hits + (is_rare & np.array(fits_one)).sum(axis=1), total + is_rare.sum()
    return hits[0] / max(total, 1), hits[1] / max(total, 1)


def _chosen_facts(records: SubjectRecords) -> list[str]:
    """Of very many, the first covariates and the first of the rest."""
    others = [name for name in records.facts if name not in records.covariates][: MAX_FACTS // 2]
    return records.covariates[: MAX_FACTS - len(others)] + others


def _comparable(records: SubjectRecords, name: str) -> np.ndarray:
    values = records.facts[name]
    return values if name in records.labels else source_ranks(values, values[: records.n_real])
