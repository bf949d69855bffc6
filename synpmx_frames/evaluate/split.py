"""Withholding subjects before generation, so that a leak can be told from a good fit."""

from collections.abc import Sequence

import numpy as np

from synpmx_frames.errors import OptionError, suggestion
from synpmx_frames.options import as_list, require_between
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import chosen_seed
from synpmx_frames.table.study import open_study
from synpmx_frames.wrangle.rows import rows_of


def split(
    frame: Frame,
    holdout: float = 0.2,
    *,
    by: str | Sequence[str] | None = None,
    seed: int | None = None,
) -> tuple[Frame, Frame]:
    """Split by subject into a table to generate from, and a holdout.

    The IDs of one `person` stay together.

    Parameters
    ----------
    holdout : float, default 0.2
        The share to hold out. Every stratum gives its share, to within one subject.
    by : str or list of str, optional
        Columns to use in place of the strata.
    seed : int, optional
        Repeats a split.

    Returns
    -------
    train, holdout : DataFrame
        Both have all the columns and roles.

    Examples
    --------
    >>> train, holdout = spx.example(20).pmx.split(0.2, seed=1)
    >>> train["ID"].nunique(), holdout["ID"].nunique()
    (16, 4)
    """
    require_between("holdout", holdout, 0, 1)
    study = open_study(frame)
    columns = frames.column_names(study.frame)
    names = study.roles.strata if by is None else as_list(by)
    for name in names:
        if name not in columns:
            raise OptionError(f"by names {name!r}, which is no column. {suggestion(name, columns)}")
    person = study.people[study.events.subject]
    n = int(person.max()) + 1
    if n < 2 or holdout in (0, 1):
        raise OptionError(
            f"holdout={holdout:g} of {n} subject(s) leaves one side empty. A split needs two or "
            "more subjects and a share between 0 and 1."
        )
    levels = []
    for column in frames.to_polars(study.frame, names):
        first = ragged.first_rows(column.is_not_null().to_numpy(), person, n)
        levels.append(ragged.pick(ragged.codes_of(column), first, -1))

    # Evenly spaced picks down a list that is shuffled within strata give each stratum its share.
    rng = np.random.default_rng(chosen_seed(seed))
    order = np.lexsort([rng.permutation(n), *reversed(levels)])
    size = min(max(round(holdout * n), 1), n - 1)
    is_held = np.isin(person, order[(np.arange(size) * n + rng.integers(n)) // size])
    train, held = (rows_of(study, np.flatnonzero(rows)) for rows in (~is_held, is_held))
    return train, held
