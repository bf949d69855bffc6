"""The shape of two tables side by side: counts, dtypes, broken rules and endpoint types."""

from dataclasses import dataclass

import polars as pl

from synpmx_frames.evaluate.sides import open_sides
from synpmx_frames.evaluate.strata import side_by_side
from synpmx_frames.evaluate.timeline import observed_endpoints
from synpmx_frames.schema.findings import findings
from synpmx_frames.table.cells import labels
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived, reads_real_data
from synpmx_frames.table.results import Result
from synpmx_frames.table.study import Study, open_study

SIDES = ("source", "synthetic")
TYPE_SCHEMA = {
    "endpoint": pl.String,
    "type": pl.String,
    "levels": pl.String,
    "reason": pl.String,
}


@dataclass(frozen=True, repr=False)
class StructureComparison(Result):
    """Each table has a `source` and a `synthetic` column."""

    totals: Frame  # rows, subjects, dose rows, doses, observations, endpoints
    counts: Frame  # rows by endpoint, EVID and CMT
    dtypes: Frame  # null where a table lacks the column
    findings: Frame  # rows that break each rule
    restricted: bool


def compare_structure(frame: Frame, synthetic: Frame) -> StructureComparison:
    """Set the sizes, kinds of row, dtypes and broken rules of two tables side by side.

    Parameters
    ----------
    synthetic : DataFrame
        The synthetic table, which is read with the source's roles.

    Returns
    -------
    StructureComparison
        Four frames: `totals`, `counts` of rows by endpoint, EVID and CMT, `dtypes` and `findings`.

    Examples
    --------
    >>> study = spx.example(12)
    >>> dtypes = study.pmx.compare_structure(study.drop(columns="AGE")).dtypes
    >>> list(dtypes[~dtypes["agrees"]]["column"])
    ['AGE']
    """
    source, other = open_sides(frame, synthetic).values()
    builders = (total_table, _count_table, _dtype_table, finding_table)
    totals, counts, dtypes, broken = (
        derived(build(source, other), source.frame, other.frame) for build in builders
    )
    return StructureComparison(
        totals, counts, dtypes, broken, reads_real_data(source.frame, other.frame)
    )


def endpoint_types(frame: Frame) -> Frame:
    """Say whether each endpoint is continuous, binary, ordinal or integer, and why.

    To override one, declare `with_roles(endpoint_types={"pain": "ordinal"})`.

    Returns
    -------
    DataFrame
        A row for each endpoint, with its `type`, its `levels` and the `reason`.

    Examples
    --------
    >>> list(spx.example(12).pmx.endpoint_types()["type"])
    ['continuous', 'continuous']
    """
    study = open_study(frame)
    lines = [
        (name, of.kind, ", ".join(f"{level:g}" for level in of.levels), of.reason)
        for name, of in study.endpoint_types.items()
    ]
    return derived(pl.DataFrame(lines, TYPE_SCHEMA, orient="row"), study.frame)


def total_table(source: Study, synthetic: Study) -> pl.DataFrame:
    real, made = (
        {
            "rows": len(events.subject),
            "subjects": events.n_subjects,
            "dose rows": int(events.is_dose.sum()),
            "doses": int(events.n_doses.sum()),
            "observations": int(events.is_observation.sum()),
            "endpoints": len(observed_endpoints(events)),
        }
        for events in (source.events, synthetic.events)
    )
    lines = [(name, real[name], made[name]) for name in real]
    return pl.DataFrame(lines, ["quantity", *SIDES], orient="row")


def finding_table(source: Study, synthetic: Study) -> pl.DataFrame:
    real, made = (findings(s).select("severity", "rule", "column") for s in (source, synthetic))
    return side_by_side(real, made, SIDES)


def _count_table(source: Study, synthetic: Study) -> pl.DataFrame:
    def kinds(study: Study) -> pl.DataFrame:
        table = study.events.table.select("endpoint")
        for role in (role for role in ("evid", "cmt") if getattr(source.roles, role)):
            name = getattr(study.roles, role)
            level = labels(study.data[name]) if name else pl.lit(None, pl.String)
            table = table.with_columns(level.alias(role))
        return table

    return side_by_side(kinds(source), kinds(synthetic), SIDES)


def _dtype_table(source: Study, synthetic: Study) -> pl.DataFrame:
    # Without its parameters, since an Enum's list every level.
    real, made = (
        {str(c): str(t).split("(")[0] for c, t in zip(f.columns, f.dtypes, strict=True)}
        for f in (source.frame, synthetic.frame)
    )
    lines = [(name, real.get(name), made.get(name)) for name in real | made]
    table = pl.DataFrame(lines, dict.fromkeys(["column", *SIDES], pl.String), orient="row")
    return table.with_columns(agrees=pl.col("source").eq_missing(pl.col("synthetic")))
