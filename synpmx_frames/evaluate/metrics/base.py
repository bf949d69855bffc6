"""What every metric returns, and the chance ranges that go with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from synpmx_frames.options import require_whole
from synpmx_frames.table.results import Result

ALPHA = 0.05
DRAWS = 999
# Sums over many rows are smooth, and each draw is dear, so fewer draws serve there.
DRAWS_IF_LARGE, LARGE = 199, 2_000
SHUFFLED = 100_000  # values at once, which fit in the processor's cache


@dataclass(frozen=True, repr=False, kw_only=True)
class Metric(Result):
    """One figure, beside what a fresh sample of real rows would score in the synthetic's place.

    Parameters
    ----------
    value : float or None
        The figure, or None if it cannot be computed.
    expected, interval : float, and a pair of floats
        What the fresh sample would score, and its central 95% range.
    p_value : float or None
        One-sided, where the metric has a test.
    flagged : bool or None
        Whether `value` is worse than chance allows. None where there is no test.
    reason : str or None
        Why there is no value.
    sizes, options : dict
        What was compared, and how.
    restricted : bool
        Whether real data was read, so that the result is not releasable.

    Examples
    --------
    >>> table = pd.DataFrame({"WT": [61.0, 70.5, 82.0], "AGE": [34, 58, 41]})
    >>> found = spx.metrics.marginal(table, table)
    >>> found.value, found.restricted
    (0.0, True)
    """

    TITLE: ClassVar[str]
    MEANING: ClassVar[str]  # of `value`, as printed

    value: float | None = None
    expected: float | None = None
    interval: tuple[float, float] | None = None
    p_value: float | None = None
    flagged: bool | None = None
    reason: str | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    restricted: bool = True

    def title(self) -> str:
        return self.TITLE

    def shown(self) -> dict[str, Any]:
        shown = super().shown()
        context = {name: shown.pop(name) for name in ("sizes", "options") if name in shown}
        return {self.MEANING if k == "value" else k: v for k, v in shown.items()} | context


def generator(seed: int) -> np.random.Generator:
    require_whole("seed", seed, least=0)
    return np.random.default_rng(seed)


def permuted_sums(values: np.ndarray, n_chosen: int, rng: np.random.Generator) -> np.ndarray:
    """What the sum over `n_chosen` rows would be, were they chosen at random."""
    draws, step = DRAWS if len(values) <= LARGE else DRAWS_IF_LARGE, 1 + SHUFFLED // len(values)
    blocks = (np.tile(values, (min(step, draws - done), 1)) for done in range(0, draws, step))
    return np.concatenate([rng.permuted(b, axis=1)[:, :n_chosen].sum(axis=1) for b in blocks])


def central(null: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(null, [ALPHA / 2, 1 - ALPHA / 2])
    return float(low), float(high)


def upper_tail(value: float, null: np.ndarray) -> float:
    """The permutation p-value, with a draw that differs only by rounding counted as a tie."""
    return float((1 + (null >= value - 1e-9).sum()) / (1 + len(null)))


def verdict(*p_values: float) -> dict[str, Any]:
    """`p_value` and `flagged` for one test, or for the best of several (Bonferroni)."""
    p_value = min(1.0, float(min(p_values)) * len(p_values))
    return {"p_value": p_value, "flagged": p_value <= ALPHA}


def placements(scores: np.ndarray, n_positive: int) -> np.ndarray:
    """Rescaled mid-ranks, whose sum over any `n_positive` rows is the ROC AUC of those rows."""
    _, position, counts = np.unique(scores, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - (counts - 1) / 2)[position]
    return (ranks - (n_positive + 1) / 2) / (n_positive * (len(scores) - n_positive))


def roc_auc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    return round(float(placements(scores, int(is_positive.sum()))[is_positive].sum()), 12)
