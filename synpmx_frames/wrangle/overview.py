"""A study at a glance: one line per subject, or one page for the whole."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.table import ragged
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived, reads_real_data
from synpmx_frames.table.results import Result
from synpmx_frames.table.study import Study, open_study
from synpmx_frames.wrangle.rows import open_unambiguous


@dataclass(frozen=True, repr=False)
class Summary(Result):
    """`doses` counts ADDL repeats and `dose_rows` does not. Ranges are (lowest, highest)."""

    rows: int
    subjects: int
    dose_rows: int
    doses: int
    observations: int
    time_range: tuple[float, ...]
    amount_range: tuple[float, ...]
    endpoints: Frame
    covariates: Frame
    restricted: bool


def subjects(frame: Frame) -> Frame:
    """One row per subject: who they are, and what was recorded.

    Returns
    -------
    DataFrame
        The ID, the covariates and strata at their first value, `n_doses` (ADDL repeats included),
        `total_amount`, `n_observations`, `first_time` and `last_time`.

    Examples
    --------
    >>> rows = {"ID": 1, "TIME": [0, 2, 30], "AMT": [100, 0, 0], "DV": [None, 4.1, 2.5]}
    >>> study = pd.DataFrame(rows).assign(ADDL=[2, 0, 0], II=[12, 0, 0])
    >>> study.pmx.subjects()["total_amount"].tolist()
    [300.0]
    """
    study = open_unambiguous(frame)
    events, n = study.events, study.events.n_subjects
    given = np.nan_to_num(events.amount) * (events.repeats + 1)
    table = study.baseline.with_columns(
        n_doses=events.n_doses,
        total_amount=np.bincount(events.subject, given, n),
        n_observations=np.bincount(events.subject[events.is_observation], minlength=n),
        first_time=ragged.group_min(events.time, events.subject, n),
        last_time=ragged.group_max(events.time, events.subject, n),
    )
    return derived(table, study.frame)


def summary(frame: Frame) -> Summary:
    """Count the subjects, doses and observations, and describe each endpoint and covariate.

    Returns
    -------
    Summary
        The counts `rows`, `subjects`, `dose_rows`, `doses` and `observations`; `time_range` and
        `amount_range`; and the tables `endpoints` and `covariates`.

    Examples
    --------
    >>> spx.example().pmx.summary().endpoints["endpoint"].tolist()
    ['cp', 'pd']
    """
    study = open_study(frame)
    events = study.events
    return Summary(
        rows=study.data.height,
        subjects=events.n_subjects,
        dose_rows=int(events.is_dose.sum()),
        doses=int(events.n_doses.sum()),
        observations=int(events.is_observation.sum()),
        time_range=_range(events.time),
        amount_range=_range(events.amount),
        endpoints=derived(_endpoints(study), study.frame),
        covariates=derived(_covariates(study), study.frame),
        restricted=reads_real_data(study.frame),
    )


def _range(values: np.ndarray) -> tuple[float, ...]:
    values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if values.size else ()


def _endpoints(study: Study) -> pl.DataFrame:
    events, observed = study.events, pl.col("observed")
    table = pl.DataFrame(
        {name: getattr(events, name) for name in ("endpoint", "subject", "dv", "cens")}
    ).with_columns(observed=events.is_observation)
    dv = pl.col("dv").filter(observed)
    kinds = {name: endpoint.kind for name, endpoint in study.endpoint_types.items()}
    name = pl.lit(pl.Series(events.endpoints)).gather(pl.col("endpoint"))
    return (
        table.filter(events.is_sample)
        .group_by("endpoint")
        .agg(
            type=name.first().replace_strict(kinds, default=None, return_dtype=pl.String),
            subjects=pl.col("subject").filter(observed).n_unique(),
            observations=observed.sum(),
            missing=(~observed).sum(),
            censored=(observed & (pl.col("cens") != 0)).sum(),
            min=dv.min(),
            median=dv.median(),
            max=dv.max(),
        )
        .sort("endpoint")
        .with_columns(endpoint=name)
        .cast({pl.UInt32: pl.Int64})
    )


def _covariates(study: Study) -> pl.DataFrame:
    def line(column: pl.Series) -> tuple[Any, ...]:
        is_label = study.is_categorical(column.name)
        spread = (None,) * 3 if is_label else (column.min(), column.median(), column.max())
        kind = "categorical" if is_label else "numeric"
        return (column.name, kind, column.drop_nulls().n_unique(), column.null_count(), *spread)

    names = ("covariate", "type", "levels", "missing", "min", "median", "max")
    dtypes = (pl.String,) * 2 + (pl.Int64,) * 2 + (pl.Float64,) * 3
    lines = [line(column) for column in study.baseline.drop(study.roles.id)]
    return pl.DataFrame(lines, dict(zip(names, dtypes, strict=True)), orient="row")
