"""In each run: the population is drawn once from its uncertainty.

A study of 40 pins its mean down to a sixth of an SD. Drawing that error once, for all subjects of
a run, means that an output of 4,000 does not average it away.
"""

import numpy as np
lazy from scipy.special import ndtri

from synpmx_frames.numeric import square_root

MOST_CORRELATED = 200  # with more quantities, the correlations' errors are left out for speed


def subject_scores(n: int, quantities: int, error: float, rng: np.random.Generator) -> np.ndarray:
    """Normal scores for n subjects, whose means, SDs and correlations are off by one draw.

    `error` is the standard error of a mean. Around the drawn population the subjects are spread
    evenly, so that a small output does not add its own sampling error to the drawn one.
    """
    for_population, for_subjects = rng.spawn(2)
    scores = even_scores(n, quantities, for_subjects)
    mean, log_sd = error * for_population.standard_normal((2, quantities))
    if 1 < quantities <= MOST_CORRELATED:
        noise = np.triu(for_population.standard_normal((quantities, quantities)), 1)
        # Correlations among many quantities cannot all be far off at once.
        mixing = np.eye(quantities) + min(error, 0.5 / np.sqrt(quantities)) * (noise + noise.T) / 2
        scores = scores @ (mixing / np.linalg.norm(mixing, axis=0))
    return mean + scores * np.exp(log_sd / np.sqrt(2) - error**2 / 4)


def even_scores(n: int, quantities: int, rng: np.random.Generator) -> np.ndarray:
    """Uncorrelated columns, each with one score from each of n equal slices of the normal."""
    scores = rng.standard_normal((n, quantities))
    if n > 2 * quantities > 2:
        scores -= scores.mean(axis=0)
        scores = np.linalg.solve(square_root(scores.T @ scores / n), scores.T).T
    ranks = np.empty(scores.shape)
    np.put_along_axis(ranks, scores.argsort(axis=0), np.arange(n)[:, None], axis=0)
    return ndtri((ranks + rng.uniform(0.001, 0.999, scores.shape)) / n)
