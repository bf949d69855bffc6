"""Precision, recall, density and coverage (Naeem et al., 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Unpack

import numpy as np

from synpmx_frames.errors import warn
from synpmx_frames.evaluate.metrics.base import Metric
from synpmx_frames.evaluate.metrics.geometry import EUCLIDEAN, by_block, euclidean_space
from synpmx_frames.evaluate.metrics.inputs import ColumnOptions, read_tables
from synpmx_frames.evaluate.metrics.neighbours import distinct, nearest
from synpmx_frames.options import require_choice, require_whole
from synpmx_frames.progress import shows_progress
from synpmx_frames.table.frames import Frame

TIED_SHARE_TO_WARN = 0.05


@dataclass(frozen=True, repr=False, kw_only=True)
class Prdc(Metric):
    TITLE = "Precision, recall, density and coverage"
    MEANING = "coverage"

    precision: float | None = None
    recall: float | None = None
    density: float | None = None
    coverage: float | None = None


@shows_progress
def prdc(
    real: Frame,
    synthetic: Frame,
    *,
    k: int = 5,
    ties: Literal["inside", "strict"] = "inside",
    **options: Unpack[ColumnOptions],
) -> Prdc:
    """Precision, recall, density and coverage: how well each table fills the other's space.

    Around every row is a ball that reaches its `k`-th neighbour in its own table (Naeem et al.,
    2020).

    Parameters
    ----------
    real, synthetic : DataFrame
        The two tables.
    k : int, default 5
        The neighbour that sets the size of each ball.
    ties : {"inside", "strict"}, default "inside"
        Whether a row on the edge of a ball counts as inside it.
    **options
        `columns`, `categorical` and `weights`, which `help(spx.metrics)` explains.

    Returns
    -------
    Metric
        `precision` and `recall` are the shares of synthetic and of real rows in a ball of the other
        table. `density` is 1 for matched tables. `coverage`, which is also `value`, is the share of
        real balls with a synthetic row. It grows with the synthetic table, so compare it with
        `expected`.

    Examples
    --------
    >>> study = spx.example(24)
    >>> found = study.pmx.prdc(study)  # a copy
    >>> found.precision, found.coverage
    (1.0, 1.0)
    """
    require_whole("k", k)
    require_choice("ties", ties, ("inside", "strict"))
    tables = read_tables(real, synthetic, **options).recording(k=k, ties=ties)
    if reason := tables.shortfall(real=k + 1, synthetic=k + 1):
        return tables.result(Prdc, reason=reason)
    ours, theirs = euclidean_space(tables)
    n, m = len(ours), len(theirs)
    if (n_kinds := len(distinct(ours)[1])) == 1:
        return tables.result(Prdc, reason="The real rows are all alike, so they have no scale.")
    if ties == "inside" and n_kinds < n * (1 - TIED_SHARE_TO_WARN):
        warn("Many real rows are identical. Their tied distances inflate density above 1.")
    figures = prdc_of_prefixes(ours, theirs, [m], k, strict=ties == "strict")[0]
    ranks = np.arange(1, k + 1)
    expected = float(1 - np.prod((n - ranks) / (n + m - ranks)))
    return tables.result(Prdc, value=figures["coverage"], expected=expected, **figures)


def prdc_of_prefixes(
    real: np.ndarray, synthetic: np.ndarray, sizes: Sequence[int], k: int, *, strict: bool = False
) -> list[dict[str, float]]:
    """The four figures for the first rows of `synthetic`, at each of the rising `sizes`."""
    within = np.less if strict else np.less_equal
    real_reach = _squared_radii(real, [len(real)], k)[0]
    synthetic_reach = _squared_radii(synthetic, sizes, k)
    bounds = EUCLIDEAN.bounds(synthetic, real, upper=strict)

    def visit(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The balls that hold each of these rows and, per size, who is covered and recalled."""
        squared = bounds(rows)
        inside, found = within(squared, real_reach), np.zeros((len(sizes), 2, len(real)), bool)
        for at, reach in enumerate(synthetic_reach):
            if count := len(reach := reach[rows]):
                found[at] = inside[:count].any(0), within(squared[:count], reach[:, None]).any(0)
        return inside.view(np.uint8).sum(1, dtype=np.uint32), found

    counts, found = [], np.zeros((len(sizes), 2, len(real)), bool)
    for count, part in by_block(visit, len(synthetic), len(real)):
        counts.append(count)
        found |= part
    balls_holding = np.concatenate(counts)
    return [
        {
            "precision": float((balls_holding[:size] > 0).mean()),
            "recall": float(recalled.mean()),
            "density": float(balls_holding[:size].mean() / k),
            "coverage": float(covered.mean()),
        }
        for size, (covered, recalled) in zip(sizes, found, strict=True)
    ]


def _squared_radii(points: np.ndarray, sizes: Sequence[int], k: int) -> list[np.ndarray]:
    """For each prefix. Earlier rows keep their neighbours and look only at the rows added."""
    radii, closest = [], np.empty((0, k + 1))  # a row is the first of its own neighbours
    for size in sizes:
        old, new = points[: len(closest)], points[len(closest) : size]
        if len(old):
            rivals = nearest(old, new, k=min(k + 1, len(new))).distance
            closest = np.sort(np.hstack([closest, rivals]))[:, : k + 1]
        closest = np.vstack([closest, nearest(new, points[:size], k=k + 1).distance])
        radii.append(closest[:, k] ** 2)
    return radii
