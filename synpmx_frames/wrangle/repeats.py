"""Write ADDL repeats out as rows, and fold regular doses back into ADDL and II."""

import numpy as np
import polars as pl

from synpmx_frames.errors import LimitError, RoleError, ValidationError, listing
from synpmx_frames.schema.findings import require_kept
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.events import TIME_DECIMALS
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.study import MAX_ROWS, Study
from synpmx_frames.wrangle.rows import open_unambiguous, with_new_roles

# Roles in which the doses of one series may differ.
MOVING_ROLES = ("time", "nominal_time", "tad", "evid", "ss", "addl", "ii")


def expand_doses(frame: Frame) -> Frame:
    """Give every ADDL repeat a row of its own, placed by time among the existing rows.

    A repeat is a plain dose: EVID 1, with SS, ADDL and II at 0. It follows a sample at the same
    time, and takes its occasion and time-varying covariates from the row before it. Repeats that a
    reset or an SS=1 dose cancels get no row.

    Returns
    -------
    DataFrame
        The longer table, with the same columns.

    Examples
    --------
    >>> rows = {"ID": 1, "TIME": [0, 2, 30], "AMT": [100, 0, 0], "DV": [None, 4.1, 2.5]}
    >>> study = pd.DataFrame(rows).assign(ADDL=[2, 0, 0], II=[12, 0, 0])
    >>> study.pmx.expand_doses()["TIME"].tolist()
    [0, 2, 12, 24, 30]
    """
    study = open_unambiguous(frame)
    _require_expandable(study)
    events, roles, doses = study.events, study.roles, study.events.doses
    is_added, own = doses.repeat > 0, np.arange(study.data.height)
    by_time = np.searchsorted(events.key[events.order], doses.key[is_added], side="right") - 1
    follows = np.concatenate([own, events.order[by_time]])
    order = np.argsort(follows, kind="stable")
    row, follows = np.concatenate([own, doses.row[is_added]])[order], follows[order]
    repeat = np.concatenate([np.zeros_like(own), doses.repeat[is_added]])[order]

    def old(role: str) -> np.ndarray:
        return study.values(role)[row]

    def delayed(role: str) -> np.ndarray:
        return np.round(old(role) + repeat * events.interval[row], TIME_DECIMALS)

    is_repeat, was_sample = repeat > 0, events.is_sample[row]
    had_repeats = events.is_dose[row] & (old("addl") > 0)
    changes: dict[str, tuple[np.ndarray, np.ndarray | float]] = {
        "tad": (is_repeat, 0),
        "nominal_time": (is_repeat, delayed("nominal_time")),
        "time": (is_repeat, delayed("time")),
        "evid": (is_repeat, _repeat_code(old("evid"))),
        "ss": (is_repeat & (old("ss") > 0), 0),
        "addl": (had_repeats, 0),
        "ii": (had_repeats & (is_repeat | ~(old("ss") > 0)), 0),
        "dv": (is_repeat & (old("dv") != 0), np.nan),
        "mdv": (is_repeat, 1),
        "cens": (is_repeat & was_sample, 0),
    }
    columns = {
        column: np.where(where, new, old(role))
        for role, (where, new) in changes.items()
        if (column := getattr(roles, role)) and where.any()
    }
    carried = [name for name in (roles.occasion, *roles.time_varying) if name and is_repeat.any()]
    cells = frames.to_polars(study.frame, carried)
    table = pl.DataFrame(columns | {c.name: c[follows] for c in cells}, nan_to_null=True)
    expanded = frames.with_columns(frames.take(study.frame, row), table, fresh_index=True)
    return with_new_roles(expanded, study)


def compress_doses(frame: Frame) -> Frame:
    """Fold evenly spaced, identical doses into one row with ADDL and II.

    Doses and times after dose stay as they were: nothing folds across a reset, a steady-state dose
    or a change in any role column, nor where a sample at the same time follows the dose. Rows that
    already have ADDL are left alone.

    Returns
    -------
    DataFrame
        The shorter table. ADDL and II are added if it lacked them.

    Examples
    --------
    >>> doses = pd.DataFrame({"ID": 1, "TIME": [0, 12, 24], "AMT": 100, "DV": 0})
    >>> doses.pmx.compress_doses()[["ADDL", "II"]].to_numpy().tolist()
    [[2.0, 12.0]]
    """
    study = open_unambiguous(frame)
    names = {role: _column_for(study, role) for role in ("addl", "ii")}
    rows, gap, is_folded = _series(study)
    lead = np.flatnonzero(~is_folded)
    repeats = np.diff(lead, append=len(rows)) - 1
    lead, repeats = lead[repeats > 0], repeats[repeats > 0]
    addl, ii = (study.values(role, absent=0).copy() for role in names)
    addl[rows[lead]], ii[rows[lead]] = repeats, gap[lead + 1]
    kept = np.delete(np.arange(study.data.height), rows[is_folded])
    table = pl.DataFrame({names["addl"]: addl[kept], names["ii"]: ii[kept]}, nan_to_null=True)
    table = table.cast({names["addl"]: pl.Int64})
    folded = frames.with_columns(frames.take(study.frame, kept), table, fresh_index=True)
    return with_new_roles(folded, study, **names)


def _require_expandable(study: Study) -> None:
    require_kept(study, "addl_without_ii")
    events = study.events
    if (total := study.data.height + events.repeats.sum()) > MAX_ROWS:
        raise LimitError(
            f"Writing out ADDL would give {total:,} rows, over the limit of {MAX_ROWS:,}. "
            "Work on fewer subjects at a time."
        )
    if (rows := np.flatnonzero((events.repeats > 0) & (study.values("evid") > 10_000))).size:
        raise ValidationError(
            f"Column {study.roles.addl!r} (addl) repeats a classic rxode2 infusion in rows "
            f"{listing(rows)}. Write those doses as EVID 1 with AMT and RATE first."
        )


def _repeat_code(evid: np.ndarray) -> np.ndarray:
    """The same kind of dose without its reset or, in a classic code, its steady state."""
    return np.where(evid > 100, evid // 100 * 100 + 1, np.where(evid == 4, 1, evid))


def _column_for(study: Study, role: str) -> str:
    if column := getattr(study.roles, role):
        return column
    name = role if study.roles.time.islower() else role.upper()
    if name in frames.column_names(study.frame):
        raise RoleError(
            f"Column {name!r} is not used as {role}, and would be overwritten. Rename it, or "
            f"declare df.pmx.with_roles({role}={name!r})."
        )
    return name


def _must_stay_a_row(study: Study) -> np.ndarray:
    """Rows that would mean something else as a repeat, which goes last among its ties."""
    events, order = study.events, study.events.order
    subject, period, time = (a[order] for a in (events.subject, events.period, events.time))
    restarts = ragged.opens(period) & ~ragged.opens(subject)
    moment = np.cumsum(ragged.opens(subject) | restarts | ragged.opens(time))
    holds = np.empty(len(order), bool)
    would_notice = events.is_sample | events.is_reset | (events.steady_state == 1)
    holds[order] = ragged.upcoming(would_notice[order], moment) >= 0
    # Without the last row of a period, TIME might no longer be seen to start again.
    holds[order[np.roll(restarts, -1)]] = True
    return holds


def _series(study: Study) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Dose rows with like doses side by side, each one's gap from the last, and which to fold."""
    events, roles, order = study.events, study.roles, study.events.order
    evid, ii = study.values("evid", absent=1), np.nan_to_num(study.values("ii"))
    is_steady = (study.values("ss") > 0) | (events.steady_state > 0)
    since_steady = np.empty_like(order)
    since_steady[order] = np.cumsum(is_steady[order])

    is_plain = (evid < 100) | ((evid < 10_000) & (evid % 100 == 1))
    rows = events.in_order(events.is_dose & is_plain & ~(study.values("addl") > 0))
    moving = {getattr(roles, role) for role in MOVING_ROLES}
    fixed = [column[rows] for column in study.data if column.name not in moving]
    kind = ragged.codes_of(
        *(a[rows] for a in (events.segment, since_steady, _repeat_code(evid))), *fixed
    )
    rows, kind = rows[np.argsort(kind, kind="stable")], np.sort(kind)

    before = ragged.previous(rows)
    gap = np.round(events.time[rows] - events.time[before], TIME_DECIMALS)
    keeps_interval = ~is_steady[before] | (ii[before] == gap)
    can_fold = ~ragged.opens(kind) & (gap > 0) & ~_must_stay_a_row(study)[rows] & keeps_interval
    # Three or more doses make a series; so do two that have no like neighbour.
    continues = can_fold & np.roll(can_fold, 1) & (gap == ragged.previous(gap))
    is_pair = can_fold & ~np.roll(can_fold, 1) & ~np.roll(can_fold, -1)
    in_series = continues | np.roll(continues, -1) | is_pair
    # Where the interval changes, the dose between two series belongs to the first.
    return rows, gap, in_series & (continues | ~np.roll(in_series, 1))
