"""Whether each stratum kept its size and its endpoints."""

from collections.abc import Sequence

import polars as pl

from synpmx_frames.errors import OptionError, suggestion
from synpmx_frames.evaluate.sides import open_sides
from synpmx_frames.options import as_list
from synpmx_frames.table.cells import MISSING_LABEL, labels
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived
from synpmx_frames.table.study import Study

JOINER = " + "
WHOLE_COHORT = "all"
SMALLEST_BALANCED = 3
COUNTS = ("source_patients", "synthetic_patients")


def strata_sizes(frame: Frame, synthetic: Frame) -> Frame:
    """Count the subjects in each level of each stratum, and in each joint cell, in both tables.

    Parameters
    ----------
    synthetic : DataFrame
        The synthetic table, which is read with the source's roles.

    Returns
    -------
    DataFrame
        `expected` is the source's share of the synthetic cohort, and `on_target` says whether the
        count is that, rounded up or down. Generators keep the size of `balanced` cells, which have
        at least 3 patients.

    Examples
    --------
    >>> sizes = spx.example(12).pmx.strata_sizes(spx.example(24, seed=2))
    >>> sizes["source_patients"].tolist(), sizes["synthetic_patients"].tolist()
    ([3, 3, 3, 3], [6, 6, 6, 6])
    """
    source, other = open_sides(frame, synthetic).values()
    return derived(size_table(source, other), source.frame, other.frame)


def strata_endpoints(frame: Frame, synthetic: Frame) -> Frame:
    """Count the subjects who have each endpoint, by the first stratum, in both tables.

    Parameters
    ----------
    synthetic : DataFrame
        The synthetic table, which is read with the source's roles.

    Returns
    -------
    DataFrame
        A row for each level and endpoint.

    Examples
    --------
    >>> study = spx.example(12)
    >>> list(study.pmx.strata_endpoints(study).columns)
    ['level', 'endpoint', 'source_patients', 'synthetic_patients']
    """
    source, other = open_sides(frame, synthetic).values()
    return derived(endpoint_table(source, other), source.frame, other.frame)


def stratum_of(study: Study, source: Study, columns: str | Sequence[str] | None) -> pl.Series:
    """Per subject, the label of their joint level of the source's strata or covariates."""
    columns, known = as_list(columns), source.baseline.columns[1:]
    for name in columns:
        if name not in known:
            hint = suggestion(name, known) if known else "Declare it with with_roles(strata=...)."
            raise OptionError(f"by names {name!r}, which is no stratum or covariate. {hint}")
    held = study.baseline
    parts = [labels(held[name]) if name in held else pl.lit(MISSING_LABEL) for name in columns]
    joint = pl.concat_str(parts, separator=JOINER) if parts else pl.lit(WHOLE_COHORT)
    return held.with_columns(stratum=joint)["stratum"]


def size_table(source: Study, synthetic: Study) -> pl.DataFrame:
    strata = source.roles.strata
    parts = []
    for columns in dict.fromkeys([*((name,) for name in strata), strata]):
        first, second = (
            pl.DataFrame({"column": JOINER.join(columns), "level": stratum_of(s, source, columns)})
            for s in (source, synthetic)
        )
        parts.append(side_by_side(first, second))
    real, made = map(pl.col, COUNTS)
    n, m = source.events.n_subjects, synthetic.events.n_subjects
    return (
        pl.concat(parts)
        .filter(pl.lit(bool(strata)))
        .with_columns(
            expected=real * m / n,
            balanced=real >= SMALLEST_BALANCED,
            on_target=(made * n - real * m).abs() < n,
        )
    )


def endpoint_table(source: Study, synthetic: Study) -> pl.DataFrame:
    def holders(study: Study) -> pl.DataFrame:
        held = study.events.table.filter("is_observation").select("subject", "endpoint").unique()
        level = stratum_of(study, source, source.roles.strata[:1]).gather(held["subject"])
        return held.select(level=level, endpoint="endpoint")

    return side_by_side(holders(source), holders(synthetic))


def side_by_side(
    source: pl.DataFrame, synthetic: pl.DataFrame, names: tuple[str, str] = COUNTS
) -> pl.DataFrame:
    """How often each distinct row occurs in either table."""
    both = pl.concat([source.with_columns(real=True), synthetic.with_columns(real=False)])
    real, made = (rows.sum().cast(pl.Int64) for rows in (pl.col("real"), ~pl.col("real")))
    counts = both.group_by(source.columns).agg(real.alias(names[0]), made.alias(names[1]))
    return counts.sort(source.columns)
