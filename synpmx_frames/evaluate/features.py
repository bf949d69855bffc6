"""An event table as one row per subject, which is the form that the metrics compare."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.errors import OptionError
from synpmx_frames.evaluate.timeline import elapsed, observed_endpoints, observed_rows
from synpmx_frames.options import as_list, require_choice
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import as_text, finite_numbers
from synpmx_frames.table.events import TIME_DECIMALS, Events
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived
from synpmx_frames.table.study import Study, open_study

BLOCKS = ("covariates", "exposure", "trajectory", "schedule")
GRID_POINTS = 15
MAX_NEGATIVE_SHARE = 0.01

Columns = dict[str, np.ndarray | pl.Series]


@dataclass(frozen=True)
class SubjectTables:
    """Tables with the same columns: Float64 for numbers, String for categories, null for gaps."""

    tables: tuple[pl.DataFrame, ...]  # the source's first; rows in `events.subject` order, no ID
    blocks: dict[str, str]  # the block of each column
    weights: dict[str, float]  # for Gower distance: they sum to 1, and every block has as much


def features(
    frame: Frame, *, blocks: str | Sequence[str] = BLOCKS, like: Frame | None = None
) -> Frame:
    """One row for each subject: the ID, then the features that the metrics compare.

    Parameters
    ----------
    blocks : str or list of str, default all
        Any of "covariates", "exposure" (Cmax, Tmax, AUC, trough and censored share), "trajectory"
        (each endpoint on a common time grid) and "schedule".
    like : DataFrame, optional
        A source whose roles, time grid and log scales are used, so that the two tables can be
        compared column by column.

    Returns
    -------
    DataFrame
        Numbers are floats, and categories are text.

    Examples
    --------
    >>> list(spx.example(12).pmx.features(blocks="covariates").columns)
    ['ID', 'WT', 'AGE', 'SEX', 'ARM']
    """
    studies = [open_study(frame if like is None else like)]
    if like is not None:
        studies.append(open_study(frame, like=studies[0]))
    table = subject_tables(*studies, blocks=blocks).tables[-1]
    ids = studies[-1].baseline[studies[-1].roles.id]
    inputs = [study.frame for study in reversed(studies)]
    return derived(pl.DataFrame([ids, *table]), *inputs)


def subject_tables(
    source: Study, *others: Study, blocks: str | Sequence[str] = BLOCKS
) -> SubjectTables:
    """Features of every study, on the source's endpoints, grids and scales.

    A covariate that one of the studies lacks is left out: as a column of gaps it would put a
    distance between a subject and their copy.
    """
    chosen = as_list(blocks)
    if not chosen:
        raise OptionError(f"blocks is empty. Choose from: {', '.join(BLOCKS)}.")
    for block in chosen:
        require_choice("blocks", block, BLOCKS)
    studies = (source, *others)
    block_of: dict[str, str] = {}
    columns: list[Columns] = [{} for _ in studies]
    for block in (block for block in BLOCKS if block in chosen):
        parts = [_BUILDERS[block](study, source) for study in studies]
        for feature in [name for name in parts[0] if all(name in part for part in parts)]:
            name = feature
            while name in block_of or name == source.roles.id:
                name += f"_{block}"
            block_of[name] = block
            for table, part in zip(columns, parts, strict=True):
                table[name] = part[feature]
    sizes = Counter(block_of.values())
    weights = {name: 1 / len(sizes) / sizes[block] for name, block in block_of.items()}
    tables = tuple(pl.DataFrame(table, nan_to_null=True) for table in columns)
    return SubjectTables(tables, block_of, weights)


def covariate_features(study: Study, source: Study) -> dict[str, pl.Series]:
    """Each subject's first value of the source's covariates and strata, typed as in the source."""
    return {
        name: (as_text if source.is_categorical(name) else finite_numbers)(study.baseline[name])
        for name in source.baseline.columns[1:]
        if name in study.baseline.columns
    }


def schedule_features(study: Study, source: Study) -> dict[str, np.ndarray]:
    events, n = study.events, study.events.n_subjects
    rows, doses = observed_rows(events), events.in_order(events.is_dose)
    follow_up = ragged.group_max(elapsed(events, source.events)[rows], events.subject[rows], n)
    subject, amount = events.subject[doses], np.nan_to_num(events.amount[doses], posinf=0, neginf=0)
    return {
        "n_observations": np.bincount(events.subject[rows], minlength=n).astype(float),
        "n_doses": events.n_doses.astype(float),
        "follow_up": follow_up,
        "total_dose": np.bincount(subject, amount * (1 + events.repeats[doses]), n).astype(float),
        "largest_dose": ragged.group_max(amount, subject, n),
        "dose_interval": _median_interval(events, doses),
    }


def _median_interval(events: Events, doses: np.ndarray) -> np.ndarray:
    """Per subject. A row's II counts once for each ADDL repeat, which are not written out."""
    time, repeats, interval = (a[doses] for a in (events.time, events.repeats, events.interval))
    since_last = np.round(time - ragged.previous(time + repeats * interval), TIME_DECIMALS)
    follows = (since_last > 0) & ~ragged.opens(events.segment[doses])
    subject, gap = np.tile(events.subject[doses], 2), np.append(since_last, interval)
    order = np.lexsort((gap, subject))
    count = np.append(follows, repeats)[order]
    totals = np.bincount(subject[order], count, events.n_subjects).astype(int)
    middles = (np.cumsum(totals) - totals + half for half in ((totals - 1) // 2, totals // 2))
    at = (np.where(totals, np.searchsorted(np.cumsum(count), m, side="right"), -1) for m in middles)
    return np.mean([ragged.pick(gap[order], position) for position in at], axis=0)


def log_offset(values: np.ndarray) -> float | None:
    """What to add before taking logarithms, or None if the values are not on a ratio scale."""
    if not len(values) or np.median(values) <= 0 or (values < 0).mean() > MAX_NEGATIVE_SHARE:
        return None
    return float(values[values > 0].min() / 2)


def _exposure_features(study: Study, source: Study) -> dict[str, np.ndarray]:
    events, n = study.events, study.events.n_subjects
    clock, counts_as_trough = elapsed(events, source.events), _before_final_dose(events)
    columns: dict[str, np.ndarray] = {}
    for name in (name for name, of in source.endpoint_types.items() if of.kind == "continuous"):
        rows = observed_rows(events, name)
        subject, time, dv = events.subject[rows], clock[rows], events.dv[rows]
        cmax = ragged.group_max(dv, subject, n)
        is_joined = ~ragged.opens(subject) & ~ragged.opens(events.period[rows])
        area = is_joined * (time - ragged.previous(time)) * (dv + ragged.previous(dv)) / 2
        trough = ragged.first_rows(counts_as_trough[rows][::-1], subject[::-1], n)
        columns |= {
            f"{name}_cmax": cmax,
            f"{name}_tmax": ragged.pick(time, ragged.first_rows(dv == cmax[subject], subject, n)),
            f"{name}_auc": np.where(np.isnan(cmax), np.nan, np.bincount(subject, area, n)),
            f"{name}_trough": ragged.pick(dv[::-1], trough),
            f"{name}_censored": ragged.group_mean(np.abs(events.cens[rows]), subject, n),
        }
    return columns


def _before_final_dose(events: Events) -> np.ndarray:
    """Per row; true throughout for a subject who has one dose or none."""
    counts = events.n_doses
    if counts.max() < 2:
        return np.ones(len(events.key), bool)
    doses = events.nearby_doses
    final = (np.cumsum(np.bincount(doses.subject, minlength=len(counts))) - 1)[events.subject]
    is_before = (events.key <= doses.key[final]) & (events.last_nearby_dose != final)
    return is_before | (counts < 2)[events.subject]


def _trajectory_features(study: Study, source: Study) -> dict[str, np.ndarray]:
    events = study.events
    clock, source_clock = elapsed(events, source.events), elapsed(source.events)
    columns: dict[str, np.ndarray] = {}
    for name in observed_endpoints(source.events):
        source_rows, rows = observed_rows(source.events, name), observed_rows(events, name)
        grid = np.unique(source_clock[source_rows])
        if len(grid) > GRID_POINTS:
            grid = np.quantile(grid, np.linspace(0, 1, GRID_POINTS), method="nearest")
        offset, dv = log_offset(source.events.dv[source_rows]), events.dv[rows]
        if offset is not None:
            name, dv = f"log_{name}", np.log(dv.clip(0) + offset)
        values = _on_grid(events, rows, clock[rows], dv, grid)
        columns |= {f"{name}_at_{time:.10g}": values[:, at] for at, time in enumerate(grid)}
    return columns


def _on_grid(
    events: Events, rows: np.ndarray, time: np.ndarray, dv: np.ndarray, grid: np.ndarray
) -> np.ndarray:
    """Subjects by grid times: linear between a period's samples, and missing outside them."""
    if not len(rows):
        return np.full((events.n_subjects, len(grid)), np.nan)
    order = np.lexsort((time, events.subject[rows]))
    rows, time, dv = rows[order], time[order], dv[order]
    is_new = ragged.opens(events.subject[rows]) | ragged.opens(time)
    dv = ragged.group_mean(dv, np.cumsum(is_new) - 1, int(is_new.sum()))
    subject, period, time = events.subject[rows[is_new]], events.period[rows[is_new]], time[is_new]

    # One search finds, for every subject and grid time, the first sample that is no earlier.
    owner, width = np.arange(events.n_subjects)[:, None], len(grid) + 1
    passed = subject * width + np.searchsorted(grid, time, side="right")
    after = np.searchsorted(passed, owner * width + np.arange(1, width)).clip(max=len(time) - 1)
    before = np.where(time[after] == grid, after, after - 1)
    is_inside = (subject[before] == owner) & (subject[after] == owner)
    is_inside &= (period[before] == period[after]) & (time[before] <= grid) & (grid <= time[after])
    span = time[after] - time[before]
    share = (grid - time[before]) / np.where(span > 0, span, 1)
    return np.where(is_inside, dv[before] + share * (dv[after] - dv[before]), np.nan)


_BUILDERS: dict[str, Callable[[Study, Study], dict]] = {
    "covariates": covariate_features,
    "exposure": _exposure_features,
    "trajectory": _trajectory_features,
    "schedule": schedule_features,
}
