"""Precision, recall, density and coverage (Naeem et al., 2020)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Unpack

import numpy as np

from synpmx_frames.errors import warn
from synpmx_frames.evaluate.metrics.base import Metric
from synpmx_frames.evaluate.metrics.geometry import EUCLIDEAN, euclidean_space
from synpmx_frames.evaluate.metrics.inputs import ColumnOptions, read_tables
from synpmx_frames.evaluate.metrics.neighbours import distinct, nearest
from synpmx_frames.options import require_choice, require_whole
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


def prdc(
    real: Frame,
    synthetic: Frame,
    *,
    k: int = 5,
    ties: Literal["inside", "strict"] = "inside",
    **options: Unpack[ColumnOptions],
) -> Prdc:
    """How well each table fills the other's neighbourhoods.

    Every row owns the ball that reaches its `k`-th neighbour in its own table. `precision` and
    `recall` are the shares of synthetic and of real rows in a ball of the other table. `density`
    is 1 for matched tables. `coverage`, the share of real balls with a synthetic row, grows with
    the synthetic table, so compare it with `expected`. `ties="strict"` leaves out a ball's edge.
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
    balls_holding = np.zeros(len(synthetic), int)
    first_visitor = np.full(len(real), len(synthetic))
    recalled = np.zeros((len(sizes), len(real)), bool)

    for rows, squared in EUCLIDEAN.bounds(synthetic, real, upper=strict):
        inside = within(squared, real_reach)
        balls_holding[rows] = inside.view(np.uint8).sum(1, dtype=np.uint32)
        newly = np.flatnonzero(inside.any(0) & (first_visitor == len(synthetic)))
        first_visitor[newly] = rows.start + inside[:, newly].argmax(0)
        for found, reach in zip(recalled, synthetic_reach, strict=True):
            if len(reach := reach[rows]):
                found |= within(squared[: len(reach)], reach[:, None]).any(0)

    return [
        {
            "precision": float((balls_holding[:size] > 0).mean()),
            "recall": float(found.mean()),
            "density": float(balls_holding[:size].mean() / k),
            "coverage": float((first_visitor < size).mean()),
        }
        for size, found in zip(sizes, recalled, strict=True)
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
