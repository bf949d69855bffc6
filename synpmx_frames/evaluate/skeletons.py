"""How many subjects share each subject's schedule of samples and doses."""

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

from synpmx_frames.evaluate.rare_levels import DEFAULT_FLOOR
from synpmx_frames.evaluate.strata import stratum_of
from synpmx_frames.evaluate.timeline import observed_endpoints, observed_rows
from synpmx_frames.generate.disclosure.screen import screen
from synpmx_frames.generate.protocol.grid import nominal_times
from synpmx_frames.options import require_choice, require_whole
from synpmx_frames.table import ragged
from synpmx_frames.table.digest import row_hashes
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived
from synpmx_frames.table.study import Study, open_study

SIGNIFICANT_DIGITS = 12
BLOCK_CELLS = 4_000_000


def skeleton_uniqueness(frame: Frame, *, per: str = "subject", coarsen: bool = False) -> Frame:
    """Find who could be picked out by their schedule of samples and doses alone.

    Parameters
    ----------
    per : {"subject", "endpoint"}, default "subject"
        "endpoint" gives a summary for each endpoint.
    coarsen : bool, default False
        First move times to the nominal grid.

    Returns
    -------
    DataFrame
        The `*_share` columns count the subjects, this one included, who have the same observation
        times, rarest single time, number of observations and doses. `nearest_difference` is the
        fewest visits by which anyone else differs.

    Examples
    --------
    >>> found = spx.example(12).pmx.skeleton_uniqueness()
    >>> int((found["schedule_share"] == 1).sum())  # actual times are everyone's own
    12
    """
    require_choice("per", per, ("subject", "endpoint"))
    study = open_study(frame)
    build = _subject_table if per == "subject" else _endpoint_table
    return derived(build(study, visit_times(study, coarsen)), study.frame)


def unmaskable_strata(frame: Frame, floor: int = DEFAULT_FLOOR) -> Frame:
    """Count, in each joint stratum, the subjects whom the generators leave out as too rare.

    Parameters
    ----------
    floor : int, default 2
        The `min_pattern_share` that you mean to use.

    Returns
    -------
    DataFrame
        `safe_anchors` counts the subjects who are kept. A stratum with none should be merged with
        another.

    Examples
    --------
    >>> spx.example(12).pmx.unmaskable_strata()["safe_anchors"].tolist()
    [3, 3, 3, 3]
    """
    require_whole("floor", floor)
    study = open_study(frame)
    # Every schedule is drawn afresh, so only those whom the screen leaves out cannot be masked.
    is_out = ~np.isin(np.arange(study.events.n_subjects), screen(study, floor).subjects)
    flags = pl.DataFrame(
        {"unmaskable_dosing": is_out, "unmaskable_visits": is_out, "safe_anchors": ~is_out}
    )
    strata = flags.group_by(stratum=stratum_of(study, study, study.roles.strata))
    table = strata.agg(pl.len().alias("subjects"), pl.col(flags.columns).sum()).sort("stratum")
    return derived(table.cast({pl.UInt32: pl.Int64}), study.frame)


def visit_times(study: Study, coarsen: bool) -> np.ndarray:
    return nominal_times(study) if coarsen else study.events.time


def vector_keys(subject: np.ndarray, n_subjects: int, *columns: np.ndarray) -> np.ndarray:
    """Per subject, a hash of their rows in any order, comparable between tables; 0 for no rows.

    The generators' own fingerprints are not used, so that a fault in them cannot hide a copy.
    """
    keys = np.zeros(n_subjects, np.uint64)
    np.add.at(keys, subject, _slots(*columns))
    return keys


def observation_keys(study: Study, *columns: np.ndarray) -> np.ndarray:
    """The `vector_keys` of each subject's observations, from values given per row."""
    events, rows = study.events, observed_rows(study.events)
    return vector_keys(events.subject[rows], events.n_subjects, *(c[rows] for c in columns))


def schedule_shares(study: Study, time: np.ndarray) -> np.ndarray:
    """Per subject, how many subjects have the same observation times."""
    return _shares(observation_keys(study, time))


def _slots(*columns: np.ndarray) -> np.ndarray:
    table = pl.DataFrame([pl.Series(str(at), values) for at, values in enumerate(columns)])
    return row_hashes(table.select(pl.all().cast(pl.Float64).round_sig_figs(SIGNIFICANT_DIGITS)))


def _shares(keys: np.ndarray) -> np.ndarray:
    codes = ragged.codes_of(keys)
    return np.bincount(codes)[codes]


def _visits(study: Study, rows: np.ndarray, *columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The subject and slot of each distinct visit among these rows."""
    subject, slot = study.events.subject[rows], ragged.codes_of(_slots(*(c[rows] for c in columns)))
    once = ragged.first_of_each(subject, slot)
    return subject[once], slot[once]


def _subject_table(study: Study, time: np.ndarray) -> pl.DataFrame:
    events, doses, n = study.events, study.events.doses, study.events.n_subjects
    rows = observed_rows(events)
    n_observations = np.bincount(events.subject[rows], minlength=n)
    dose_time = time[doses.row] + doses.repeat * events.interval[doses.row]
    subject, slot = _visits(study, rows, time)
    table = {
        "n_observations": n_observations,
        "n_doses": events.n_doses,
        "schedule_share": schedule_shares(study, time),
        "rarest_time_share": ragged.group_min(_shares(slot), subject, n),
        "count_share": _shares(n_observations),
        "dosing_share": _shares(vector_keys(doses.subject, n, dose_time, doses.amount)),
        "nearest_difference": _nearest_difference(*_visits(study, rows, events.endpoint, time), n),
    }
    cause = (
        pl.when(rarest_time_share=1).then(pl.lit("one-off time")).otherwise(pl.lit("attendance"))
    )
    counts = pl.DataFrame(table, nan_to_null=True).cast(pl.Int64)
    counts = counts.with_columns(unique_by=pl.when(schedule_share=1).then(cause))
    return counts.insert_column(0, study.baseline[study.roles.id])


def _endpoint_table(study: Study, time: np.ndarray) -> pl.DataFrame:
    lines = []
    for name in observed_endpoints(study.events):
        subject, slot = _visits(study, observed_rows(study.events, name), time)
        keys = vector_keys(subject, study.events.n_subjects, slot)[np.unique(subject)]
        lines.append((name, len(keys), len(np.unique(keys)), int((_shares(keys) == 1).sum())))
    counts = dict.fromkeys(["patients", "visit_sets", "patients_alone"], pl.Int64)
    return pl.DataFrame(lines, {"endpoint": pl.String, **counts}, orient="row")


def _nearest_difference(subject: np.ndarray, slot: np.ndarray, n: int) -> np.ndarray:
    """Per subject, the smallest symmetric difference from another subject's set of slots."""
    if n < 2:
        return np.full(n, np.nan)
    keys, size = vector_keys(subject, n, slot), np.bincount(subject, minlength=n)
    examples = ragged.first_of_each(keys)
    # A slot that one subject holds adds to their differences, but to no overlap.
    is_shared = _shares(slot) > 1
    places = subject[is_shared], ragged.codes_of(slot[is_shared])
    shape = n, int(places[1].max(initial=0)) + 1
    holds = csr_array((np.ones(is_shared.sum(), np.float32), places), shape)
    sets, alone = holds[examples], np.flatnonzero(_shares(keys) == 1)
    nearest, step = np.zeros(n), max(BLOCK_CELLS // max(shape), 1)
    for block in (alone[start : start + step] for start in range(0, len(alone), step)):
        overlap = sets @ holds[block].T.toarray()
        difference = size[examples, None].astype(np.float32) - 2 * overlap
        difference[examples[:, None] == block] = np.inf
        nearest[block] = difference.min(axis=0) + size[block]
    return nearest
