"""A source table with its fitted model: what `avatar()` and `pca()` both start and end with."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.generate import release
from synpmx_frames.generate.columns import Reduction, rebuild, reduce_study
from synpmx_frames.generate.disclosure.gate import Gate, gate_of
from synpmx_frames.generate.fitting import Fit, fit_model
from synpmx_frames.options import require_whole
from synpmx_frames.schema.findings import require_unambiguous
from synpmx_frames.table import frames
from synpmx_frames.table.codes import described_like
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.provenance import mark_synthetic
from synpmx_frames.table.study import Study, open_study, require_output_size


@dataclass(frozen=True, repr=False)
class FittedSource:
    """It holds the real data, and is not releasable."""

    study: Study
    reduction: Reduction
    fit: Fit
    min_pattern_share: int

    @cached_property
    def gate(self) -> Gate:
        return gate_of(
            self.reduction.study,
            self.fit.changing,
            bool(self.fit.model.outcomes),
            self.min_pattern_share,
        )

    @cached_property
    def secret(self) -> int:
        return release.source_secret(self.study.data)

    def warn_of_omissions(self) -> None:
        release.warn_of_omissions(
            self.fit.model.covariates.emptied, self.fit.cohort.left_out, self.reduction.notes
        )

    def opened(self, drawn: pl.DataFrame) -> Study:
        return Study(None, drawn, self.fit.model.role, Metadata())

    def whole_table(self, made: Study, rng: np.random.Generator) -> pl.DataFrame:
        return rebuild(self.reduction.plan, made.data, rng, made)

    def frame(
        self,
        table: pl.DataFrame,
        method: str,
        options: dict[str, Any],
        seed: int,
        run: dict[str, Any],
    ) -> Frame:
        """The table in the source's library and dtypes, with its roles and provenance."""
        source, model = self.study, self.fit.model
        frame = frames.like(table, source.frame)
        roles = described_like(
            release.released_roles(source.metadata, frame, list(model.endpoint_models)),
            source.frame,
            frame,
        )
        return mark_synthetic(frame, roles, method, options, seed, run=run)


def output_size(study: Study, n_subjects: int | None) -> int:
    """How many subjects to make; as many as the study has, unless a number is given."""
    n = study.events.n_subjects if n_subjects is None else n_subjects
    require_output_size("n_subjects", n, study.data.height / study.events.n_subjects)
    return n


def fit_source(frame: Frame | Study, min_pattern_share: int, floor: int) -> FittedSource:
    """`floor` is the number of people that a level needs, at least `min_pattern_share`."""
    require_whole("min_pattern_share", min_pattern_share)
    study = open_study(frame)
    require_unambiguous(study)
    reduction = reduce_study(study, floor)
    return FittedSource(study, reduction, fit_model(reduction.study, floor), min_pattern_share)
