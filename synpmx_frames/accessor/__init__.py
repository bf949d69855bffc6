"""The `.pmx` accessor. Each method is a plain function that both frame libraries share."""

from __future__ import annotations

from typing import Any, overload

import pandas as pd
import polars as pl

from synpmx_frames.accessor.base import FrameT, frame_method, method
from synpmx_frames.accessor.evidence import EvidenceMethods
from synpmx_frames.accessor.privacy import PrivacyMethods
from synpmx_frames.accessor.statistics import StatisticsMethods
from synpmx_frames.accessor.tables import TableMethods
from synpmx_frames.generate.avatar import avatar
from synpmx_frames.generate.avatar.masking import masking_report
from synpmx_frames.generate.summary import pca, trial_summary
from synpmx_frames.table import provenance, study
from synpmx_frames.table.metadata import Provenance
from synpmx_frames.table.roles import Roles


class Accessor(
    TableMethods[FrameT], PrivacyMethods[FrameT], EvidenceMethods[FrameT], StatisticsMethods[FrameT]
):
    """Validate, wrangle, synthesise and audit a pharmacometric event table."""

    with_roles = frame_method(study.with_roles)
    avatar = frame_method(avatar)
    pca = frame_method(pca)
    trial_summary = method(trial_summary)
    masking_report = frame_method(masking_report)

    @property
    def roles(self) -> Roles:
        """The frame's roles, declared and recognised."""
        return study.roles_of(self._frame)

    @property
    def provenance(self) -> Provenance:
        """Whether the rows are source, synthetic or restricted, and how they were made."""
        return provenance.provenance_of(self._frame)


@overload
def pmx(frame: pl.LazyFrame) -> Accessor[pl.DataFrame]: ...
@overload
def pmx(frame: FrameT) -> Accessor[FrameT]: ...
def pmx(frame: Any) -> Accessor[Any]:
    """`frame.pmx`, in a form that type checkers understand."""
    return Accessor(frame)


pd.api.extensions.register_dataframe_accessor("pmx")(Accessor)
pl.api.register_dataframe_namespace("pmx")(Accessor)
pl.api.register_lazyframe_namespace("pmx")(Accessor)
