"""Flat tables of either library, read into matrices whose columns and level codes agree."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict, Unpack

import numpy as np
import polars as pl

from synpmx_frames.errors import OptionError, ValidationError, listing, warn
from synpmx_frames.evaluate.metrics.base import Metric
from synpmx_frames.options import known_names, require_between, require_choice, require_whole
from synpmx_frames.table import frames
from synpmx_frames.table.cells import as_text, finite_numbers, is_numeric_text, unreadable
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import reads_real_data

type Names = str | Sequence[str]
SIDES = ("real", "synthetic", "holdout")
ID_NAME = re.compile(r"((u?subj(ect)?|patient|record)[_. ]?)?id", re.IGNORECASE)
# In a smaller table, a true category can have a different level in every row.
MIN_ROWS_TO_SPOT_IDS = 20


class ColumnOptions(TypedDict, total=False):
    """Keywords that every metric takes."""

    columns: Names | None  # default: those that the tables share, less identifiers
    categorical: Names | None  # numeric columns that hold codes
    weights: Mapping[str, float] | None  # in distances; 1 for a column not named


@dataclass(frozen=True)
class Tables:
    """Per side, one row per unit and one column per name. Categories are codes; missing is NaN."""

    names: list[str]
    levels: dict[str, list[str]]  # of the categorical columns, commonest first
    weights: np.ndarray
    values: list[np.ndarray]
    frames: list[Frame]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def is_category(self) -> np.ndarray:
        return np.array([name in self.levels for name in self.names], bool)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(SIDES, map(len, self.values), strict=False))

    def split(self, stacked: np.ndarray) -> list[np.ndarray]:
        """Rows that were worked on together, back in their sides."""
        return np.split(stacked, np.cumsum(list(self.sizes.values()))[:-1])

    def only(self, keep: np.ndarray) -> Tables:
        names = [name for name, kept in zip(self.names, keep, strict=True) if kept]
        values = [side[:, keep] for side in self.values]
        return replace(self, names=names, weights=self.weights[keep], values=values)

    def binned(self, bins: int) -> Tables:
        """Every column as codes: numbers are cut at the real table's quantiles."""
        require_whole("bins", bins, least=2)
        values = [side.copy() for side in self.values]
        for column in np.flatnonzero(~self.is_category):
            real = self.values[0][:, column]
            real = real[~np.isnan(real)]
            few = len(distinct := np.unique(real)) <= bins
            cuts = np.arange(1, bins) / bins
            edges = (distinct[1:] + distinct[:-1]) / 2 if few else np.quantile(real, cuts)
            for side in values:
                cells = side[:, column]
                side[:, column] = np.where(np.isnan(cells), np.nan, np.searchsorted(edges, cells))
        return replace(self, values=values, levels={name: [] for name in self.names})

    def shortfall(self, **least: int) -> str | None:
        """Why nothing can be computed: too few rows on a side, or nothing to tell rows apart."""
        for side, rows in least.items():
            if self.sizes.get(side, rows) < rows:
                return f"The {side} table has {self.sizes[side]} rows, and this needs {rows}."
        cells = np.nan_to_num(np.vstack(self.values), nan=np.inf)
        if (cells == cells[:1]).all():
            return "No column varies, so no row can be told from another."
        return None

    def result[MetricT: Metric](self, kind: type[MetricT], **figures: Any) -> MetricT:
        restricted = reads_real_data(*self.frames)
        return kind(sizes=self.sizes, options=self.options, restricted=restricted, **figures)

    def recording(self, **options: Any) -> Tables:
        """The same tables, with a metric's own options noted for its result."""
        return replace(self, options={k: v for k, v in options.items() if v is not None})


def read_tables(
    real: Frame, synthetic: Frame, holdout: Frame | None = None, **options: Unpack[ColumnOptions]
) -> Tables:
    """The real table decides which columns are numbers, and which are categories."""
    for option in options:
        require_choice("option", option, list(ColumnOptions.__annotations__))
    given = [real, synthetic] if holdout is None else [real, synthetic, holdout]
    given = [frames.collected(frame) for frame in given]
    known = frames.column_names(given[0])
    coded = known_names("categorical", options.get("categorical"), known)
    weights = _checked_weights(options.get("weights"), known)
    names = _chosen_columns(given, known_names("columns", options.get("columns"), known))
    if not (names := [name for name in names if weights.get(name, 1) > 0]):
        raise ValidationError(
            "The tables have no column to compare. Give them the same column names, and check "
            "columns= and weights=."
        )

    levels, columns, categories = {}, [], frames.declared_categories(given[0]).union(coded)
    for name in names:
        sides = [_plain(frames.read_column(frame, name)) for frame in given]
        if name in categories or not _holds_numbers(sides):
            levels[name], cells = _codes(sides)
        else:
            cells = np.concatenate([_numbers(*pair) for pair in zip(sides, SIDES, strict=False)])
        columns.append(cells)
    values = np.split(np.column_stack(columns), np.cumsum([len(frame) for frame in given])[:-1])
    return Tables(names, levels, np.array([float(weights.get(n, 1)) for n in names]), values, given)


def require_holdout(holdout: Frame | None) -> None:
    if holdout is None:
        raise OptionError(
            "This metric needs a holdout: real rows that the generator never saw. Withhold them "
            "before generating, as df.pmx.split() does, or use dcr_ratio(), which needs none."
        )


def _checked_weights(weights: Any, known: Sequence[str]) -> dict[str, float]:
    if not isinstance(weights := {} if weights is None else weights, Mapping):
        raise OptionError("weights maps column names to numbers, as in {'AGE': 2}.")
    for name in known_names("weights", list(weights), known):
        require_between(f"The weight of {name!r}", weights.get(name), 0, 1e12)
    return dict(weights)


def without_identifiers(frame: Frame, instead: str) -> Frame:
    """Fresh identifiers would make every copied row look new. `instead` is for event tables."""
    names = frames.column_names(frame)
    if not (ids := [name for name in names if _is_identifier(frame, name)]):
        return frame
    has_time = any(name.upper() == "TIME" for name in names) or frames.metadata_of(frame).declared
    for name in ids:
        if has_time and frames.read_column(frame, name).n_unique() < len(frame):
            raise ValidationError(
                f"Column {name!r} repeats, so this looks like an event table, but here each row "
                f"must be one subject. Use {instead}."
            )
    warn(f"Left out of the comparison, as identifiers: {listing(ids)}.")
    return frame[[column for column in frame.columns if str(column) not in ids]]


def _chosen_columns(given: list[Frame], asked: list[str]) -> list[str]:
    instead = "the accessor, as in df.pmx.dcr(synthetic, holdout)"
    names = asked or frames.column_names(without_identifiers(given[0], instead))
    for side, frame in zip(SIDES[1:], given[1:], strict=False):
        present = set(frames.column_names(frame))
        if absent := [name for name in names if name not in present]:
            if asked:
                raise ValidationError(f"The {side} table has no column {listing(absent)}.")
            warn(f"Left out, because the {side} table lacks them: {listing(absent)}.")
            names = [name for name in names if name in present]
    return names


def _is_identifier(frame: Frame, name: str) -> bool:
    if ID_NAME.fullmatch(name):
        return True
    column = frames.read_column(frame, name)
    if (
        column.dtype != pl.String
        or column.head(MIN_ROWS_TO_SPOT_IDS).n_unique() < MIN_ROWS_TO_SPOT_IDS
    ):
        return False
    return column.n_unique() == len(column) and not is_numeric_text(column)


def _plain(column: pl.Series) -> pl.Series:
    """Dates and durations become microseconds, whatever their unit."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        raise ValidationError(
            f"Column {column.name!r} holds {column.dtype}, not numbers or categories. "
            "Leave it out with columns=."
        )
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us")
    if column.dtype in (pl.Duration, pl.Time):
        return column.cast(pl.Duration("us")).to_physical()
    return column


def _holds_numbers(sides: list[pl.Series]) -> bool:
    """A column without any value has no telling dtype, so the next side is asked."""
    column = next((side for side in sides if side.count()), sides[0])
    return column.dtype.is_numeric() or is_numeric_text(column)


def _numbers(column: pl.Series, side: str) -> np.ndarray:
    if not column.dtype.is_numeric() and (bad := unreadable(column)).any():
        raise ValidationError(
            f"Column {column.name!r} holds numbers in the real table, but text in rows "
            f"{listing(bad.arg_true())} of the {side} table. Correct those cells, or name the "
            "column in categorical=."
        )
    return finite_numbers(column).to_numpy()


def _codes(sides: list[pl.Series]) -> tuple[list[str], np.ndarray]:
    """Levels are ranked over all sides together, so that pooling the rare ones favours none."""
    if any(side.dtype == pl.Boolean for side in sides):
        sides = [_as_truth(side) for side in sides]
    text = pl.concat([as_text(side) for side in sides]).alias("level")
    counts = text.drop_nulls().value_counts().sort("count", "level", descending=[True, False])
    levels = counts["level"].to_list()
    return levels, text.cast(pl.Enum(levels)).to_physical().cast(pl.Float64).to_numpy()


def _as_truth(column: pl.Series) -> pl.Series:
    """Other tools return a Boolean column as 0 and 1, or as 'True' and 'False'."""
    return as_text(column).str.to_lowercase().replace({"0": "false", "1": "true"})
