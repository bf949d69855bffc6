"""Pick rows by kind, put them in order, and derive time after dose."""

from dataclasses import replace

import numpy as np
import polars as pl

from synpmx_frames.errors import OptionError
from synpmx_frames.options import require_choice
from synpmx_frames.schema.findings import require_kept, require_unambiguous
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.cells import is_numeric_text, numbers
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.roles import roles_by_column
from synpmx_frames.table.study import Study, open_study

ID_CHOICES = ("merge", "split")


def doses(frame: Frame) -> Frame:
    """The dose rows, as they stand. Call `expand_doses()` first for one row per dose given.

    Returns
    -------
    DataFrame
        Those rows, with every column.

    Examples
    --------
    >>> rows = {"ID": 1, "TIME": [0, 2, 30], "AMT": [100, 0, 0], "DV": [None, 4.1, 2.5]}
    >>> pd.DataFrame(rows).pmx.doses()["AMT"].tolist()
    [100]
    """
    study = open_study(frame)
    return rows_of(study, np.flatnonzero(study.events.is_dose))


def observations(frame: Frame) -> Frame:
    """The rows that have a value which MDV does not exclude, censored ones included.

    Returns
    -------
    DataFrame
        Those rows, with every column.

    Examples
    --------
    >>> rows = {"ID": 1, "TIME": [0, 2, 30], "AMT": [100, 0, 0], "DV": [None, 4.1, 2.5]}
    >>> pd.DataFrame(rows).pmx.observations()["DV"].tolist()
    [4.1, 2.5]
    """
    study = open_study(frame)
    return rows_of(study, np.flatnonzero(study.events.is_observation))


def with_tad(frame: Frame, name: str | None = None) -> Frame:
    """Add the time after the latest dose.

    ADDL repeats and EVID 4 count as doses, row order settles ties, and no row moves. The value is
    missing before a subject's first dose, and after a reset until the next dose.

    Parameters
    ----------
    name : str, optional
        The column to write. By default it is the one with the role `tad`, or else TAD.

    Returns
    -------
    DataFrame
        The table with that column, which has the role `tad`.

    Examples
    --------
    >>> rows = {"ID": 1, "TIME": [0, 2, 30], "AMT": [100, 0, 0], "DV": [None, 4.1, 2.5]}
    >>> study = pd.DataFrame(rows).assign(ADDL=[2, 0, 0], II=[12, 0, 0])
    >>> study.pmx.with_tad()["TAD"].tolist()
    [0.0, 2.0, 6.0]
    """
    study = open_unambiguous(frame)
    held = roles_by_column(vars(study.roles))
    name = (
        name or (study.roles.tad if held.get(study.roles.tad or "") == ["tad"] else None) or "TAD"
    )
    if held.get(name, ["tad"]) != ["tad"]:
        raise OptionError(f"Column {name!r} holds the {held[name][0]}. Choose another name=.")
    tad = pl.Series(name, study.events.tad, nan_to_null=True)
    return with_new_roles(frames.with_columns(study.frame, tad.to_frame()), study, tad=name)


def sort_events(frame: Frame) -> Frame:
    """Order each subject's rows by time. Ties keep their order, and no row crosses a reset.

    Returns
    -------
    DataFrame
        The same rows, with subjects in the order that they had.

    Examples
    --------
    >>> rows = {"ID": 1, "TIME": [0, 4, 2], "AMT": [100, 0, 0], "DV": [None, 2.5, 4.1]}
    >>> pd.DataFrame(rows).pmx.sort_events()["TIME"].tolist()
    [0, 2, 4]
    """
    study = open_unambiguous(frame)
    return rows_of(study, study.events.order)


def resolve_ids(frame: Frame, how: str) -> Frame:
    """Settle IDs that come back after another subject's rows.

    Parameters
    ----------
    how : {"merge", "split"}
        "merge" takes them as one person, as Monolix and rxode2 do. It brings that person's rows
        together and orders them as `sort_events()` does. "split" takes them as new people, as
        NONMEM does, and gives each later block an unused ID.

    Returns
    -------
    DataFrame
        The table, with each ID in one block of rows.

    Examples
    --------
    >>> table = pd.DataFrame({"ID": [1, 2, 1], "TIME": [4, 1, 2], "DV": [2.5, 3.0, 4.1]})
    >>> table.pmx.resolve_ids("merge")["TIME"].tolist()
    [2, 4, 1]
    >>> table.pmx.resolve_ids("split")["ID"].tolist()
    [1, 2, 3]
    """
    require_choice("how", how, ID_CHOICES)
    study = open_study(frame, strict=False)
    require_kept(study, "id_missing")
    ids = study.data[study.roles.id]
    subject = ragged.codes_of(ids)
    if how == "merge":
        events = study.events
        returns = np.bincount(subject[ragged.opens(subject)], minlength=events.n_subjects) > 1
        is_timed = np.bincount(subject, np.isnan(events.time), events.n_subjects) == 0
        key = np.where((returns & is_timed)[subject], events.key, 0)
        return rows_of(study, np.lexsort((key, subject)))
    return with_new_roles(frames.with_columns(study.frame, _split(ids, subject).to_frame()), study)


def _split(ids: pl.Series, subject: np.ndarray) -> pl.Series:
    opens = ragged.opens(subject)
    blocks = ids.filter(opens)
    is_return = ~blocks.is_first_distinct()
    if blocks.dtype.is_numeric() or is_numeric_text(blocks):
        whole = blocks.cast(pl.Int64, strict=False).fill_null(numbers(blocks).cast(pl.Int64))
        fresh = (is_return.cum_sum().cast(pl.Int64) + whole.max()).cast(blocks.dtype)
    else:
        mark = "_"
        while blocks.str.contains(rf"{mark}\d+$").any():
            mark += "_"
        visit = pl.int_range(1, pl.len() + 1).over(blocks.name).cast(pl.String)
        fresh = blocks.to_frame().select(pl.first() + mark + visit).to_series()
    return fresh.zip_with(is_return, blocks).gather(np.cumsum(opens) - 1).alias(ids.name)


def open_unambiguous(frame: Frame) -> Study:
    study = open_study(frame)
    require_unambiguous(study)
    return study


def rows_of(study: Study, rows: np.ndarray) -> Frame:
    """These rows, with the roles that the whole table had, which a part may not show."""
    return with_new_roles(frames.take(study.frame, rows), study)


def with_new_roles(frame: Frame, study: Study, **roles: str) -> Frame:
    metadata = study.metadata
    found = {role: column for role, column in metadata.found.items() if role not in roles}
    declared = {**metadata.declared, **roles}
    return frames.marked(frame, replace(metadata, declared=declared, found=found))
