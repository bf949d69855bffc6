"""Levels, and combinations of levels, that few patients hold, and whether the output has them."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import polars as pl

from synpmx_frames.errors import LimitError, OptionError, suggestion
from synpmx_frames.evaluate.strata import JOINER
from synpmx_frames.options import as_list, require_between, require_whole
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import labels, numbers
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Provenance
from synpmx_frames.table.provenance import derived
from synpmx_frames.table.study import Study, open_study

DEFAULT_FLOOR = 2
MAX_ORDER = 3
MAX_COMBINATIONS = 25_000
LEVEL_SCHEMA = {
    "column": pl.String,
    "level": pl.String,
    "source_patients": pl.Int64,
    "synthetic_patients": pl.Int64,
    "exposed": pl.Boolean,
    "reached": pl.Boolean,
}
COMBINATION_SCHEMA = {"order": pl.Int64, "minimal": pl.Boolean, "by_chance": pl.Float64}


def rare_levels(
    frame: Frame,
    synthetic: Frame,
    floor: int | None = None,
    *,
    max_order: int = 1,
    categorical: str | Sequence[str] = (),
    bins: int | None = None,
) -> Frame:
    """Count the patients who have each level of each categorical column, rarest first.

    Missing counts as a level.

    Parameters
    ----------
    synthetic : DataFrame
        The synthetic table, which is read with the source's roles.
    floor : int, optional
        A level that fewer patients have is rare. By default, the run's `min_pattern_share`, or 2.
    max_order : {1, 2, 3}, default 1
        2 adds pairs of columns, and 3 triples too.
    categorical : str or list of str, optional
        Numeric columns that hold codes.
    bins : int, optional
        Cut the other numeric covariates into this many bins, at the source's quantiles.

    Returns
    -------
    DataFrame
        A level is `exposed` if it is rare in the source, and `reached` if the synthetic table has
        it. A combination is `minimal` if no part of it is exposed already. `by_chance` is the
        probability that independent columns would reach it: compare the sum with the number
        reached.

    Examples
    --------
    >>> study = spx.example(12)
    >>> levels = study.pmx.rare_levels(study, floor=4)
    >>> sorted(levels[levels["exposed"] & (levels["column"] == "ARM")]["level"])
    ['100 mg', '200 mg', '50 mg', 'Placebo']
    """
    source = open_study(frame)
    other = open_study(synthetic, like=source)
    floor = run_floor(other) if floor is None else floor
    table = level_census(source, other, floor, max_order, categorical, bins)
    return derived(table, source.frame, other.frame)


def run_floor(synthetic: Study) -> int:
    return recorded_floor(synthetic.metadata.provenance)


def recorded_floor(provenance: Provenance) -> int:
    """The fewest patients who had to share a pattern in the run that made the table."""
    return provenance.options.get("min_pattern_share", DEFAULT_FLOOR)


def level_census(
    source: Study,
    synthetic: Study,
    floor: int,
    max_order: int = 1,
    categorical: str | Sequence[str] = (),
    bins: int | None = None,
) -> pl.DataFrame:
    require_whole("floor", floor)
    require_whole("max_order", max_order)
    require_between("max_order", max_order, 1, MAX_ORDER)
    edges = _level_columns(source, categorical, bins)
    schema = LEVEL_SCHEMA | COMBINATION_SCHEMA
    subsets = [s for size in range(1, max_order + 1) for s in combinations(edges, size)]
    if len(subsets) > MAX_COMBINATIONS:
        raise LimitError(
            f"{len(edges)} columns make {len(subsets):,} combinations, over the limit of "
            f"{MAX_COMBINATIONS:,}. Lower max_order, or declare fewer covariates."
        )
    parts = [pl.DataFrame(schema=schema)]
    if subsets:
        held = _holdings(source, edges), _holdings(synthetic, edges)
        parts += _cells(*held, subsets, floor)
    table = pl.concat(parts).sort(~pl.col("minimal"), "source_patients", "column", "level")
    return table.select(list(schema if max_order > 1 else LEVEL_SCHEMA))


def _level_columns(
    source: Study, categorical: str | Sequence[str], bins: int | None
) -> dict[str, np.ndarray | None]:
    """The columns to count, each with its bin edges if it is cut."""
    roles = source.roles
    covariates = [*roles.covariates, *roles.time_varying]
    known = list(dict.fromkeys([*roles.strata, *covariates, *roles.keep]))
    declared = as_list(categorical)
    for name in declared:
        if name not in known:
            raise OptionError(
                f"categorical names {name!r}, which is no covariate, stratum or kept column. "
                f"{suggestion(name, known)}"
            )
    if bins is not None:
        require_whole("bins", bins, least=2)
    edges: dict[str, np.ndarray | None] = {}
    for name in known:
        if name in declared or source.is_categorical(name):
            edges[name] = None
        elif bins and name in covariates and len(values := source.baseline[name].drop_nulls()):
            cuts = np.quantile(values.to_numpy(), np.arange(1, bins) / bins, method="lower")
            edges[name] = np.unique(cuts)
    return edges


def _holdings(study: Study, edges: dict[str, np.ndarray | None]) -> tuple[np.ndarray, pl.DataFrame]:
    """Each distinct row of levels that a patient ever has, and whose it is.

    A gap takes the patient's nearest value, so only a patient who has none holds "missing". A
    column that the table lacks stays null, which reaches nothing.
    """
    subject = study.events.subject
    present = [name for name in edges if name in study.data.columns]
    rows = ragged.first_of_each(subject, *study.data.select(present))
    table, subject = study.data[rows], subject[rows]
    filled = table.select(pl.col(present).forward_fill().backward_fill().over(pl.lit(subject)))
    levels = [
        labels(_binned(filled[name], cuts))
        if name in present
        else pl.Series(name, [None] * len(rows), pl.String)
        for name, cuts in edges.items()
    ]
    return study.people[subject], pl.DataFrame(levels)


def _binned(column: pl.Series, edges: np.ndarray | None) -> pl.Series:
    if edges is None:
        return column
    bounds = [f"{edge:.10g}" for edge in (-np.inf, *edges, np.inf)]
    names = pl.Series(column.name, map("({}, {}]".format, bounds, bounds[1:], strict=False))
    position = pl.Series(np.searchsorted(edges, numbers(column).to_numpy()))
    return names.gather(position.set(numbers(column).is_null(), None))


def _cells(
    source: tuple[np.ndarray, pl.DataFrame],
    synthetic: tuple[np.ndarray, pl.DataFrame],
    subsets: list[tuple[str, ...]],
    floor: int,
) -> list[pl.DataFrame]:
    """The occupied cells of each subset of columns. Smaller subsets must come first."""
    levels = pl.concat([source[1], synthetic[1]])
    n_source, n_synthetic = (int(patient.max()) + 1 for patient in (source[0], synthetic[0]))
    patient = np.concatenate([source[0], synthetic[0] + n_source])
    codes = {column.name: ragged.codes_of(column) for column in levels}
    share: dict[tuple[str, ...], np.ndarray] = {}  # of source patients, in each row's cell
    is_exposed: dict[tuple[str, ...], np.ndarray] = {}
    parts = []
    for subset in subsets:
        cell = ragged.codes_of(*(codes[name] for name in subset))
        example = ragged.first_of_each(cell)
        once = ragged.first_of_each(cell, patient)
        is_real = patient[once] < n_source
        real, made = (np.bincount(cell[once], side).astype(int) for side in (is_real, ~is_real))
        exposed = (real > 0) & (real < floor)
        share[subset], is_exposed[subset] = real[cell] / n_source, exposed[cell]
        minimal = np.ones(len(real), bool)
        for part in (p for size in range(1, len(subset)) for p in combinations(subset, size)):
            minimal &= ~is_exposed[part][example]
        independent = np.prod([share[name,][example] for name in subset], axis=0)
        named = [levels[name].gather(example) for name in subset]
        table = {
            "column": JOINER.join(subset),
            "level": pl.select(pl.concat_str(named, separator=JOINER)).to_series(),
            "source_patients": real,
            "synthetic_patients": made,
            "exposed": exposed,
            "reached": made > 0,
            "order": np.full(len(real), len(subset)),
            "minimal": minimal,
            "by_chance": exposed * (1 - (1 - independent) ** n_synthetic),
        }
        parts.append(pl.DataFrame(table).drop_nulls("level"))
    return parts
