"""Synthetic tables with one row per subject, made as the event generator makes its covariates."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError, LimitError, OptionError, ValidationError
from synpmx_frames.generate import release
from synpmx_frames.generate.cohort import MIN_PEOPLE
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
from synpmx_frames.table.cells import is_numeric_text, numbers
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.provenance import chosen_seed, mark_synthetic
from synpmx_frames.table.ragged import codes_of
from synpmx_frames.table.study import require_output_size
from synpmx_frames.threads import single_threaded

METHODS = ("avatar", "copula", "independent")
MAX_COLUMNS = 2000
DONOR_SHARE = 0.5
K = 15
MAX_DONOR_WEIGHT = 0.5
MAX_INDICATORS = 8
INDICATOR_WEIGHT = 1.4  # two levels then lie about two standard deviations apart


@dataclass(frozen=True)
class _Fitted:
    frame: Frame
    table: pl.DataFrame
    secret: int
    scored: Scored
    copula: blend.Copula
    donors: blend.Donors | None


class TableSynthesizer:
    """Fit once and sample many times; `synthesize_table` does both and explains the options."""

    def __init__(self, method: str = "avatar", *, min_pattern_share: int = 2) -> None:
        require_choice("method", method, METHODS)
        require_whole("min_pattern_share", min_pattern_share)
        self.method, self.min_pattern_share = method, min_pattern_share
        self._fitted: _Fitted | None = None

    def __repr__(self) -> str:
        return f"TableSynthesizer({self.method!r})"

    @single_threaded()
    def fit(self, frame: Frame) -> TableSynthesizer:
        frame = frames.collected(frame)
        table = _readable(frame, max(self.min_pattern_share, MIN_PEOPLE))
        plain = table.with_columns(pl.selectors.temporal().to_physical())
        declared = frames.declared_categories(frame)
        categorical = [
            column.name
            for column in plain
            if not column.dtype.is_numeric() or column.name in declared
        ]
        person, nothing = np.arange(len(table)), np.zeros(len(table), int)
        scored = score_columns(plain, categorical, nothing, person, self.min_pattern_share)
        release.warn_of_omissions([], scored.emptied, {})
        copula = blend.fit_copula(np.zeros((len(table), 0)), scored.scores)
        donors = None
        if self.method == "independent":
            copula = replace(copula, covariance=np.eye(len(scored.columns)))
        elif self.method == "avatar" and scored.columns:
            donors = blend.nearest_donors(_space(scored), nothing, person, min(K, len(table) - 1))
        self._fitted = _Fitted(frame, table, release.source_secret(table), scored, copula, donors)
        return self

    @single_threaded()
    def sample(
        self, n: int | None = None, *, seed: int | None = None, closeness: float = 1.0
    ) -> Frame:
        if (fitted := self._fitted) is None:
            raise OptionError("Call fit(table) before sample().")
        table, scored = fitted.table, fitted.scored
        n, seed = len(table) if n is None else n, chosen_seed(seed)
        blur = release.blur_of(closeness)
        require_output_size("n", n, 1)
        for_scores, for_values = release.streams(2, seed, fitted.secret)

        mixed = None
        if fitted.donors:
            anchors = for_scores.permutation(np.resize(for_scores.permutation(len(table)), n))
            donors, own = fitted.donors[anchors], np.nan_to_num(scored.scores)
            weights = blend.donor_weights(donors.distance, MAX_DONOR_WEIGHT, for_scores)
            mixed = blend.blended(own, donors.index, weights, scored.is_label, for_scores)
        scores = blend.draw_scores(fitted.copula, np.zeros((n, 0)), for_scores, mixed, DONOR_SHARE)
        scores = away_from_subjects(
            scored, scores, fitted.copula.covariance, np.zeros(n), for_scores
        )
        # Independent noise weakens every correlation by the factor `closeness`.
        noise = for_values.standard_normal(scores.shape)
        scores = np.sqrt(closeness) * scores + np.sqrt(blur) * noise
        drawn = without_rare_values(draw_columns(scored.columns, scores, blur, for_values), scored)

        made = pl.DataFrame([_restored(drawn.get(column.name), column, n) for column in table])
        options = {"n": n, "min_pattern_share": self.min_pattern_share, "closeness": closeness}
        frame = frames.like(made, fitted.frame)
        return mark_synthetic(frame, Metadata(), f"table {self.method}", options, seed)


def synthesize_table(
    frame: Frame,
    n: int | None = None,
    *,
    method: str = "avatar",
    seed: int | None = None,
    closeness: float = 1.0,
    min_pattern_share: int = 2,
) -> Frame:
    """A synthetic version of a table with one row per subject. It has no formal guarantee.

    n: the rows to make; by default as many as the table has.
    method: "avatar" blends similar rows, "copula" keeps only the columns' correlations, and
        "independent" keeps each column's distribution alone, as a baseline.
    closeness: under 1, values and correlations are blurred.
    min_pattern_share: a level that fewer rows hold never reaches the output.
    """
    synthesizer = TableSynthesizer(method, min_pattern_share=min_pattern_share)
    return synthesizer.fit(frame).sample(n, seed=seed, closeness=closeness)


def _readable(frame: Frame, fewest_rows: int) -> pl.DataFrame:
    if len(frame.columns) > MAX_COLUMNS:
        raise LimitError(
            f"The table has {len(frame.columns):,} columns, over the limit of {MAX_COLUMNS:,}. "
            "Select the ones that you need."
        )
    table = frames.to_polars(frame)
    if len(table) < fewest_rows:
        raise GenerationError(
            f"The table has {len(table)} row(s); blending needs at least {fewest_rows}."
        )
    for name, dtype in table.schema.items():
        if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
            raise ValidationError(
                f"Column {name!r} holds {dtype} values. Convert it to numbers or text, or drop it."
            )
    is_text = table.drop(frames.declared_categories(frame))
    return table.with_columns(numbers(column) for column in is_text if is_numeric_text(column))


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


def _restored(drawn: pl.Series | None, source: pl.Series, n: int) -> pl.Series:
    if drawn is None:
        return source.clear(n)
    return drawn.cast(pl.Int64).cast(source.dtype) if source.dtype.is_temporal() else drawn
