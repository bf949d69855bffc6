"""Cutting short, dropping and replacing the subjects that the screen flags."""

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError, OptionError, warn
from synpmx_frames.evaluate.rare_levels import run_floor
from synpmx_frames.evaluate.screening import MIN_GAP, THRESHOLD, Screen, screen
from synpmx_frames.evaluate.strata import stratum_of
from synpmx_frames.evaluate.timeline import elapsed
from synpmx_frames.generate.avatar import fit_avatar
from synpmx_frames.options import require_choice
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.cells import as_text, numbers
from synpmx_frames.table.events import TIME_DECIMALS
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import chosen_seed, mark_synthetic, reads_real_data
from synpmx_frames.table.study import Study, open_study

MAX_BATCHES = 20


def remediate(
    frame: Frame,
    source: Frame | None = None,
    *,
    time: str = "truncate",
    other: str = "drop",
    threshold: float = THRESHOLD,
    min_gap: float = MIN_GAP,
    seed: int | None = None,
) -> Frame:
    """Cut short, drop or replace the subjects that `flag_identifiable()` flags.

    Parameters
    ----------
    source : DataFrame, optional
        The real table. With it, each dropped subject is replaced by an unflagged avatar of the same
        stratum.
    time : {"truncate", "drop", "keep"}, default "truncate"
        For subjects who are flagged only for a long follow-up. "truncate" cuts them to the longest
        unflagged follow-up of their stratum.
    other : {"drop", "keep"}, default "drop"
        For every other flagged subject.
    threshold, min_gap : float
        As in `flag_identifiable()`.
    seed : int, optional
        For the replacements.

    Returns
    -------
    DataFrame
        The changed table. It is screened only once, so score it again.

    Examples
    --------
    >>> table = spx.example(24)
    >>> table.loc[table["ID"] == 5, "DV"] *= 100
    >>> table.pmx.remediate()["ID"].nunique()
    23
    """
    require_choice("time", time, ("truncate", "drop", "keep"))
    require_choice("other", other, ("drop", "keep"))
    real = None if source is None else open_study(source)
    study, seed = open_study(frame, like=real), chosen_seed(seed)
    before = study.metadata.provenance
    if real and before.release:
        raise OptionError(
            "This table comes from a differentially private release, and avatars would void its "
            "guarantee. Leave source out, or draw another table with regenerate()."
        )
    result = screen(study, threshold, min_gap)
    limit = _longest_unflagged(result)
    flags, follow_up = result.flags.to_numpy(), result.values["follow_up"].to_numpy()
    is_long = (flags.sum(axis=1) == 1) & result.flags["follow_up"].to_numpy() & (follow_up > limit)
    action = np.where(is_long, time, np.where(result.flagged, other, "keep"))
    if (action == "keep").all():
        return frames.marked(study.frame, study.metadata)

    limit = np.select([action == "keep", action == "truncate"], [np.inf, limit], -np.inf)
    mended, is_kept = _cut(study, limit)
    if real and not is_kept.all():
        wanted = stratum_of(study, study, study.roles.strata).filter(~is_kept)
        mended = frames.stacked([mended, *_refill(study, real, wanted, threshold, min_gap, seed)])
    if not len(mended):
        raise GenerationError("Every subject is flagged, so none would be left. Raise threshold.")
    # Rebuilt from its cells, so that a dropped subject's level does not stay on in a dtype.
    mended = frames.like(frames.to_polars(mended), study.frame)
    if reads_real_data(study.frame):
        return frames.marked(mended, study.metadata)
    options = {
        "of": before.method,
        "min_pattern_share": run_floor(study),
        "time": time,
        "other": other,
        "threshold": threshold,
        "min_gap": min_gap,
    }
    return mark_synthetic(
        mended, study.metadata, "remediate", options, seed, release=before.release
    )


def _longest_unflagged(result: Screen) -> np.ndarray:
    """Per subject, within the group that they were judged in."""
    usual = np.where(result.flags["follow_up"], np.nan, result.values["follow_up"])
    longest = ragged.group_max(usual, result.group + 1, result.group.max() + 2)
    longest[0] = np.fmax.reduce(usual)
    return longest[result.group + 1]


def _cut(study: Study, limit: np.ndarray) -> tuple[Frame, np.ndarray]:
    """The rows up to each subject's limit, and which subjects are left.

    ADDL stops at the limit too, an infusion that has begun keeps the row that ends it, and a
    subject who loses every observation goes altogether.
    """
    events, room = study.events, limit[study.events.subject] - elapsed(study.events)
    is_in_time = ~(room < 0) & ~np.isneginf(limit[events.subject])
    seen = np.bincount(events.subject, is_in_time & events.is_observation) > 0
    is_kept = seen | np.isposinf(limit)
    is_in_time[events.stop_row[is_in_time & (events.stop_row >= 0)]] = True
    rows, frame = np.flatnonzero(is_in_time & is_kept[events.subject]), study.frame
    fits = np.floor(np.round(room / np.where(events.repeats, events.interval, 1), TIME_DECIMALS))
    is_shortened = (events.repeats > fits) & is_in_time & (events.repeats > 0)
    if study.roles.addl and study.roles.ii and is_shortened.any():
        addl, ii = (numbers(study.data[name]) for name in (study.roles.addl, study.roles.ii))
        is_single = is_shortened & (fits == 0)
        is_single &= study.zero_filled("ss") == 0
        changed = [
            addl.zip_with(pl.Series(~is_shortened), pl.Series(fits)),
            ii.set(pl.Series(is_single), 0),
        ]
        frame = frames.with_columns(frame, pl.DataFrame(changed))
    return frames.take(frame, rows), is_kept


def _refill(
    study: Study, source: Study, wanted: pl.Series, threshold: float, min_gap: float, seed: int
) -> list[Frame]:
    """Unflagged avatars, one for each stratum label in `wanted`, under IDs that nobody has."""
    columns, rng = frames.column_names(study.frame), np.random.default_rng(seed)
    before = study.metadata.provenance
    options = dict(before.options) if before.method == "avatar" else {}
    options.pop("n_subjects", None)
    closeness = options.pop("closeness", 1.0)
    fitted = fit_avatar(source, quiet=True, **options | {"min_pattern_share": run_floor(study)})
    header = fitted.source.reduction.plan.header
    fresh = {study.roles.id, *(heading.name for heading in header if heading.labels == "fresh")}
    taken = {name: as_text(frames.read_column(study.frame, name)) for name in fresh & set(columns)}
    # Avatars are numbered alike in every run, so only the later ones of a larger run are new.
    size, parts = study.events.n_subjects + source.events.n_subjects + len(wanted), []
    for _ in range(MAX_BATCHES):
        drawn = fitted.generate(size, seed=int(rng.integers(2**53)), closeness=closeness)
        batch, table = open_study(drawn), frames.to_polars(drawn)
        clashes = (as_text(table[name]).is_in(ids.implode()) for name, ids in taken.items())
        is_taken = np.any([clash.fill_null(False).to_numpy() for clash in clashes], axis=0)
        is_new = np.bincount(batch.events.subject, is_taken) == 0
        stratum = stratum_of(batch, study, study.roles.strata)
        offered = _numbered(stratum).filter(is_new & ~screen(batch, threshold, min_gap).flagged)
        offered = offered.with_columns(nth=pl.int_range(pl.len()).over("stratum"))
        matches = _numbered(wanted).join(offered, on=["stratum", "nth"])
        table = table.filter(np.isin(batch.events.subject, matches["index_right"]))
        parts.append(frames.like(table.select(c for c in columns if c in table), study.frame))
        taken = {name: pl.concat([ids, as_text(table[name])]) for name, ids in taken.items()}
        wanted = wanted.filter(~np.isin(np.arange(len(wanted)), matches["index"]))
        if wanted.is_empty():
            return parts
        if not wanted.is_in(stratum.implode()).any():
            break
    warn(f"{len(wanted)} dropped subject(s) found no unflagged replacement in their stratum.")
    return parts


def _numbered(stratum: pl.Series) -> pl.DataFrame:
    table = stratum.to_frame().with_row_index()
    return table.with_columns(nth=pl.int_range(pl.len()).over("stratum"))
