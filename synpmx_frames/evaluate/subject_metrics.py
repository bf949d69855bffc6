"""The flat-table metrics on event tables, where the unit is the subject."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import OptionError
from synpmx_frames.evaluate import metrics
from synpmx_frames.evaluate.features import BLOCKS, subject_tables
from synpmx_frames.evaluate.metrics.marginals import MIN_PAIRS, Marginal
from synpmx_frames.evaluate.metrics.proximity import LocalCloaking
from synpmx_frames.evaluate.timeline import observed_endpoints, observed_rows
from synpmx_frames.generate.avatar import replay
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.digest import digest
from synpmx_frames.table.events import Events
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived, provenance_of, reads_real_data
from synpmx_frames.table.study import Study, open_study

PROFILE = ("covariates", "trajectory")
# What the accessor's help says in place of the metric's own first parameter.
TWO_TABLES = "real, synthetic : DataFrame\n    The two tables."
ON_EVENT_TABLES = """synthetic : DataFrame
    The synthetic event table. The rows that are compared are subjects, in order of first
    appearance, and the columns are those of `df.pmx.features()`.
blocks : str or list of str, optional
    The blocks of those features to compare."""


def on_subjects[MetricT: metrics.Metric](
    metric: Callable[..., MetricT], default: Sequence[str] = BLOCKS, *, balanced: bool = False
) -> Callable[..., MetricT]:
    """`metric` for event tables or opened studies. If `balanced`, the blocks weigh equally."""
    signature = inspect.signature(metric)

    @functools.wraps(metric)
    def measure(*args: Any, blocks: str | Sequence[str] = default, **options: Any) -> MetricT:
        bound = signature.bind(*args, **options)
        given = bound.arguments
        source = open_study(given["real"])
        studies = {"real": source, "synthetic": open_study(given["synthetic"], like=source)}
        if given.get("holdout") is not None:
            studies["holdout"] = open_study(given["holdout"], like=source)
        features = subject_tables(*studies.values(), blocks=blocks)
        given.update(zip(studies, features.tables, strict=True))
        given["real"] = frames.to_library(given["real"], source.library)
        result = metric(
            *bound.args, **({"weights": features.weights} if balanced else {}) | bound.kwargs
        )
        return replace(
            result,
            options={**result.options, "blocks": list(dict.fromkeys(features.blocks.values()))},
            restricted=reads_real_data(*(study.frame for study in studies.values())),
        )

    option = inspect.Parameter("blocks", inspect.Parameter.KEYWORD_ONLY, default=default)
    parameters = sorted([*signature.parameters.values(), option], key=lambda p: p.kind)
    measure.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    measure.__doc__ = (inspect.getdoc(metric) or "").replace(TWO_TABLES, ON_EVENT_TABLES)
    return measure


adversarial_accuracy = on_subjects(metrics.adversarial_accuracy, PROFILE)
cap = on_subjects(metrics.cap)
dcr = on_subjects(metrics.dcr, balanced=True)
dcr_ratio = on_subjects(metrics.dcr_ratio, balanced=True)
discriminator_auc = on_subjects(metrics.discriminator_auc)
domias = on_subjects(metrics.domias, balanced=True)
hamming = on_subjects(metrics.hamming)
near_copies = on_subjects(metrics.near_copies, balanced=True)
pmse = on_subjects(metrics.pmse)
prdc = on_subjects(metrics.prdc)
regression = on_subjects(metrics.regression)


def local_cloaking(
    real: Frame | Study,
    synthetic: Frame,
    anchors: Sequence[int] | np.ndarray | None = None,
    **options: Any,
) -> LocalCloaking:
    """How many synthetic subjects are nearer a real subject than that subject's own avatar.

    Parameters
    ----------
    synthetic : DataFrame
        The synthetic table, which is read with the source's roles.
    anchors : list of int, optional
        Each synthetic subject's source subject, by position. This is never stored. For the output
        of `df.pmx.avatar()` it is recovered by repeating the run on the same source.
    **options
        `blocks`, and the options of `spx.metrics.local_cloaking`.

    Returns
    -------
    Metric
        `value` is the median count, and `hidden_rate` the share of anchors with at least one such
        row. The expected figures are those of avatars that owe nothing to their anchors.

    Examples
    --------
    >>> study = spx.example(24)
    >>> study.pmx.local_cloaking(study, anchors=range(24)).hidden_rate  # a copy hides nobody
    0.0
    """
    source = open_study(real)
    if anchors is None:
        provenance = provenance_of(synthetic)
        if provenance.method != "avatar" or not provenance.unchanged:
            raise OptionError(
                "The anchors can be recovered only for the unchanged output of df.pmx.avatar(). "
                "For any other table, give anchors=."
            )
        table, anchors = replay(source, provenance)
        # The repeated table stands in, since the caller may have sorted the subjects.
        synthetic = frames.like(table, source.frame)
        if digest(frames.to_polars(synthetic)) != provenance.digest:
            raise OptionError(
                "Repeating the run gives other rows. Call this on the very table, with the same "
                f"roles, that the avatars were made from, in version {provenance.version}."
            )
    return on_subjects(metrics.local_cloaking, PROFILE)(source, synthetic, anchors, **options)


def marginal(real: Frame | Study, synthetic: Frame | Study, **options: Any) -> Marginal:
    """The mean distance between the two tables' subject features, from 0 (alike) to 1.

    Parameters
    ----------
    synthetic : DataFrame
        The synthetic table, which is read with the source's roles.
    **options
        `blocks`, and the options of `spx.metrics.marginal`.

    Returns
    -------
    Metric
        That of `spx.metrics.marginal`, with `autocorrelations`: for each endpoint, the rank
        correlation between a subject's successive observations.

    Examples
    --------
    >>> study = spx.example(12)
    >>> found = study.pmx.marginal(study)
    >>> found.value, list(found.autocorrelations["endpoint"])
    (0.0, ['cp', 'pd'])
    """
    source = open_study(real)
    output = open_study(synthetic, like=source)
    names = observed_endpoints(source.events)
    columns = {
        side: np.array([_lag_one(study.events, name) for name in names], float)
        for side, study in (("real", source), ("synthetic", output))
    }
    table = pl.DataFrame({"endpoint": names, **columns}, nan_to_null=True)
    table = table.with_columns(difference=pl.col("synthetic") - pl.col("real"))
    result = on_subjects(metrics.marginal)(source, output, **options)
    return replace(result, autocorrelations=derived(table, source.frame, output.frame))


def _lag_one(events: Events, endpoint: str) -> float:
    rows = observed_rows(events, endpoint)
    follows = ~ragged.opens(events.segment[rows])
    dv = events.dv[rows]
    pairs = pl.DataFrame({"now": dv[follows], "before": ragged.previous(dv)[follows]})
    if pairs.height < MIN_PAIRS:
        return np.nan
    return pairs.select(pl.corr("now", "before", method="spearman")).item()
