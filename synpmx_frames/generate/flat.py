"""Synthetic tables with one row per subject, made as the event generator makes its covariates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError, OptionError
from synpmx_frames.generate import release
from synpmx_frames.generate.cohort import MIN_PEOPLE
from synpmx_frames.generate.columns import Reduction, rebuild, reduce_table
from synpmx_frames.generate.columns.describe import flat_roles
from synpmx_frames.generate.values import blend
from synpmx_frames.generate.values.columns import (
    Scored,
    away_from_subjects,
    draw_columns,
    without_rare_values,
)
from synpmx_frames.generate.values.scoring import score_columns
from synpmx_frames.options import require_choice, require_whole
from synpmx_frames.table import frames
from synpmx_frames.table.codes import described_like
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.provenance import chosen_seed, mark_synthetic
from synpmx_frames.table.ragged import codes_of
from synpmx_frames.table.roles import Roles
from synpmx_frames.table.study import require_output_size
from synpmx_frames.threads import single_threaded

METHODS = ("avatar", "copula", "independent")
DONOR_SHARE = 0.5
K = 15
MAX_DONOR_WEIGHT = 0.5
MAX_INDICATORS = 8
INDICATOR_WEIGHT = 1.4  # two levels then lie about two standard deviations apart


@dataclass(frozen=True)
class _Model:
    """Of the free columns."""

    table: pl.DataFrame
    scored: Scored
    copula: blend.Copula
    donors: blend.Donors | None


@dataclass(frozen=True)
class _Fitted:
    frame: Frame
    reduction: Reduction
    secret: int
    model: _Model


class TableSynthesizer:
    """Fit a table with one row per subject once, and sample it many times.

    Parameters
    ----------
    method, min_pattern_share, keep, hide, derived
        As for `synthesize_table`.

    Examples
    --------
    >>> baseline = spx.example(30).pmx.subjects()[["WT", "AGE", "SEX"]]
    >>> len(spx.TableSynthesizer("copula").fit(baseline).sample(100, seed=1))
    100
    """

    def __init__(
        self,
        method: str = "avatar",
        *,
        min_pattern_share: int = 2,
        keep: str | Sequence[str] = (),
        hide: str | Sequence[str] = (),
        derived: Mapping[str, str] | None = None,
    ) -> None:
        require_choice("method", method, METHODS)
        require_whole("min_pattern_share", min_pattern_share)
        self.method, self.min_pattern_share = method, min_pattern_share
        self._declared = Roles(keep=keep, hide=hide, derived=derived)  # type: ignore[arg-type]
        self._fitted: _Fitted | None = None

    def __repr__(self) -> str:
        return f"TableSynthesizer({self.method!r})"

    @single_threaded()
    def fit(self, frame: Frame) -> TableSynthesizer:
        """Learn from the table, and return this synthesizer, which then holds real data."""
        frame = frames.collected(frame)
        if len(frame) < (fewest := max(self.min_pattern_share, MIN_PEOPLE)):
            raise GenerationError(
                f"The table has {len(frame)} row(s); blending needs at least {fewest}."
            )
        reduction = reduce_table(frame, flat_roles(frame, self._declared), self.min_pattern_share)
        model = _fit(reduction, self.method, self.min_pattern_share)
        release.warn_of_omissions([], model.scored.emptied, {}, reduction.notes)
        self._fitted = _Fitted(frame, reduction, release.source_secret(reduction.data), model)
        return self

    @single_threaded()
    def sample(
        self, n: int | None = None, *, seed: int | None = None, closeness: float = 1.0
    ) -> Frame:
        """Draw a table. `synthesize_table` explains the options."""
        if (fitted := self._fitted) is None:
            raise OptionError("Call fit(table) before sample().")
        n, seed = len(fitted.frame) if n is None else n, chosen_seed(seed)
        release.blur_of(closeness)
        require_output_size("n", n, 1)
        for_model, for_columns = release.streams(2, seed, fitted.secret)
        drawn = _draw(fitted.model, n, closeness, for_model)
        frame = frames.like(rebuild(fitted.reduction.plan, drawn, for_columns), fitted.frame)
        options = {"n": n, "min_pattern_share": self.min_pattern_share, "closeness": closeness}
        metadata = described_like(Metadata(), fitted.frame, frame)
        return mark_synthetic(frame, metadata, f"table {self.method}", options, seed)


def synthesize_table(
    frame: Frame,
    n: int | None = None,
    *,
    method: str = "avatar",
    seed: int | None = None,
    closeness: float = 1.0,
    min_pattern_share: int = 2,
    keep: str | Sequence[str] = (),
    hide: str | Sequence[str] = (),
    derived: Mapping[str, str] | None = None,
) -> Frame:
    """A synthetic version of a table with one row per subject. It has no formal guarantee.

    `frame.pmx.column_plan()` shows how each column is made, and whether its real labels leave.

    Parameters
    ----------
    frame : DataFrame
        The real table. It needs no roles.
    n : int, optional
        The rows to make; by default as many as the table has.
    method : {"avatar", "copula", "independent"}
        "avatar" blends similar rows, "copula" keeps only the free columns' correlations, and
        "independent" keeps each free column's distribution alone, as a baseline.
    seed : int, optional
        Repeats a run for whoever holds the same table.
    closeness : float
        Under 1, values and correlations are blurred.
    min_pattern_share : int
        A level that fewer people hold never reaches the output.
    keep : str or list of str, optional
        Columns whose real labels may leave.
    hide : str or list of str, optional
        Columns whose values must not leave. They get stand-ins.
    derived : dict, optional
        An SQL expression for each column that is to be worked out from others.

    Returns
    -------
    DataFrame
        The table's columns, in its library and dtypes.

    Examples
    --------
    >>> baseline = spx.example(30).pmx.subjects()[["WT", "AGE", "SEX"]]
    >>> spx.synthesize_table(baseline, 200, seed=1).shape
    (200, 3)
    """
    synthesizer = TableSynthesizer(
        method, min_pattern_share=min_pattern_share, keep=keep, hide=hide, derived=derived
    )
    return synthesizer.fit(frame).sample(n, seed=seed, closeness=closeness)


def _fit(reduction: Reduction, method: str, floor: int) -> _Model:
    table, person = reduction.data, reduction.people
    labels = [c.name for c in table if not c.dtype.is_numeric() or c.name in reduction.categories]
    nothing = np.zeros(len(table), int)
    scored = score_columns(table, labels, nothing, person, floor)
    copula = blend.fit_copula(np.zeros((len(table), 0)), scored.scores)
    donors = None
    if method == "independent":
        copula = replace(copula, covariance=np.eye(len(scored.columns)))
    elif method == "avatar" and scored.columns:
        donors = blend.nearest_donors(_space(scored), nothing, person, min(K, int(person.max())))
    return _Model(table, scored, copula, donors)


def _draw(model: _Model, n: int, closeness: float, rng: np.random.Generator) -> pl.DataFrame:
    table, scored, blur = model.table, model.scored, release.blur_of(closeness)
    for_scores, for_values = rng.spawn(2)
    mixed = None
    if model.donors:
        anchors = for_scores.permutation(np.resize(for_scores.permutation(len(table)), n))
        donors, own = model.donors[anchors], np.nan_to_num(scored.scores)
        weights = blend.donor_weights(donors.distance, MAX_DONOR_WEIGHT, for_scores)
        mixed = blend.blended(own, donors.index, weights, scored.is_label, for_scores)
    scores = blend.draw_scores(model.copula, np.zeros((n, 0)), for_scores, mixed, DONOR_SHARE)
    scores = away_from_subjects(scored, scores, model.copula.covariance, np.zeros(n), for_scores)
    # Independent noise weakens every correlation by the factor `closeness`.
    noise = for_values.standard_normal(scores.shape)
    scores = np.sqrt(closeness) * scores + np.sqrt(blur) * noise
    drawn = without_rare_values(draw_columns(scored.columns, scores, blur, for_values), scored)
    return pl.DataFrame([drawn.get(column.name, column.clear(n)) for column in table])


def _space(scored: Scored) -> np.ndarray:
    """Measurements by their scores, and categories by an indicator for each common level."""
    parts = []
    for column, scores in zip(scored.columns, np.nan_to_num(scored.scores).T, strict=True):
        if not column.is_measured and any(isinstance(level, str) for level in column.levels):
            codes = codes_of(scores)
            commonest = np.argsort(-np.bincount(codes), kind="stable")[:MAX_INDICATORS]
            parts.append(INDICATOR_WEIGHT * (codes[:, None] == commonest))
        else:
            parts.append(scores[:, None])
    return np.hstack(parts)
