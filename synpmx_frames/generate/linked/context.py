"""What a row can take from its subject and from earlier tables: dates, visits and doses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from synpmx_frames.generate.columns import names
from synpmx_frames.generate.columns.sheet import MAX_CODES
from synpmx_frames.generate.columns.spelling import BELOW
from synpmx_frames.generate.linked import cdisc
from synpmx_frames.generate.linked.dates import SAME_VISIT
from synpmx_frames.generate.linked.schedule import FOLLOW_UP
from synpmx_frames.generate.linked.sides import (
    ORIGIN,
    KnownRows,
    Roster,
    as_stamps,
    days_of,
    joint_codes,
)
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import as_text, finite_numbers

DOSE, VISIT, ONCE = "(dose)", "(visit)", "(single event)"
PERIODS = (-365, -30, 0)  # days from the first dose
BEFORE_DOSE = 0.25  # days; a sample so shortly before a dose is timed by it
MAX_ENDS = 3


def _distinct_dates(real: Roster) -> list[str]:
    """One name for each different date, with the origin first."""
    first: dict[bytes, str] = {}
    for name in sorted(real.dates, key=lambda name: name != ORIGIN):
        days = np.nan_to_num(real.dates[name])
        is_timed = len(np.unique(np.round(days % 1, 5))) > 2
        first.setdefault((days if is_timed else np.floor(days)).tobytes(), name)
    return list(first.values())


def last_dates(real: Roster) -> list[str]:
    """The dates that could end most subjects' records: the last dose, or the end of the study."""
    if ORIGIN not in real.dates:
        return []
    origin = real.dates[ORIGIN]
    later = [n for n in _distinct_dates(real) if np.mean(real.dates[n] >= origin + 1) > 0.4]
    return later[:MAX_ENDS]


def landmarks(
    real: KnownRows, made: KnownRows
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    own = _distinct_dates(real.subjects)
    first, second = (
        {n: side.subjects.dates[n][side.subject] for n in own} for side in (real, made)
    )
    return first, second


def described(side: KnownRows, visit: np.ndarray | None) -> KnownRows:
    """With the subjects' arms, the length of their follow-up, and each row's place among theirs."""
    subjects, rows = side.subjects, side.subject
    given = {n: subjects.given[n].gather(rows) for n in cdisc.named(names.ARM, subjects.given)}
    codes = {n: own[rows] for n, own in subjects.traits.codes.items() if n == FOLLOW_UP}
    if visit is not None:
        given[VISIT] = "visit " + pl.Series(visit).cast(pl.String)
        codes |= {VISIT: visit, "(is last)": ragged.closes(rows).astype(int)}
    return side.knowing(given, **codes)


def with_single_events(side: KnownRows, once: np.ndarray) -> KnownRows:
    return side.knowing({ONCE: "event " + pl.Series(once).cast(pl.String)}, **{ONCE: once})


def event_group(side: KnownRows) -> np.ndarray:
    """Events lie where those of subjects with as long a follow-up do, or others of their kind."""
    follow_up, once = (side.codes.get(n, np.zeros(len(side), int)) for n in (FOLLOW_UP, ONCE))
    return np.where(once > 0, 2 * once - 1, 2 * follow_up)


def with_dates(real: KnownRows, made: KnownRows) -> tuple[KnownRows, KnownRows]:
    first, second = (
        side.knowing({name: as_stamps(days) for name, days in dates.items()})
        for side, dates in zip((real, made), landmarks(real, made), strict=True)
    )
    return first, second


def with_date(side: KnownRows, name: str, days: np.ndarray, mark: np.ndarray) -> KnownRows:
    """Labels may depend on which other date it falls on, and on whether it is before the study."""
    codes = {f"(day of {name})": mark, f"(period of {name})": period(side, days)}
    # SDTM leaves the study day of a partial date empty, so no other may be made from that one.
    day = np.floor(days) - np.floor(side.subjects.dates[ORIGIN][side.subject])
    study_day = pl.Series(day + (day >= 0), nan_to_null=True)
    return side.knowing({name: as_stamps(days), f"(study day of {name})": study_day}, **codes)


def period(side: KnownRows, days: np.ndarray) -> np.ndarray:
    return np.digitize(days - side.subjects.dates[ORIGIN][side.subject], PERIODS)


def with_label(real: KnownRows, made: KnownRows, name: str) -> tuple[KnownRows, KnownRows]:
    """So that what is drawn later can depend on a given column, as severity does on the term."""
    first, second = joint_codes([real.given[name]], [made.given[name]])
    return real.knowing({}, **{f"({name})": first}), made.knowing({}, **{f"({name})": second})


def with_ending(side: KnownRows, end: np.ndarray) -> KnownRows:
    """One key for what is filled at some visits, and only if they have ended."""
    if VISIT not in side.given:
        return side
    return side.knowing({"(ended visit)": side.given[VISIT].set(pl.Series(np.isnan(end)), "open")})


def with_limit(side: KnownRows, key: str, result: pl.Series) -> KnownRows:
    """One key for what a number holds in place of a result below the limit, on each planned row."""
    is_measured = ~result.str.contains(BELOW).fill_null(False)
    return side.knowing({"(row below the limit)": side.given[key].set(is_measured, "measured")})


def trimmed(real: KnownRows, made: KnownRows) -> tuple[KnownRows, KnownRows]:
    """Without the given columns that say nothing of these rows, which keeps the search short."""
    kept = [name for name, column in real.given.items() if column.n_unique() > 1 or name == ORIGIN]
    first, second = (replace(side, given={n: side.given[n] for n in kept}) for side in (real, made))
    return first, second


def next_start(side: KnownRows, start: np.ndarray) -> dict[str, np.ndarray]:
    following = np.where(ragged.closes(side.subject), np.nan, np.roll(start, -1))
    return {"(eve of the next)": np.floor(following) - 1, "(next start)": following}


def same_visit(side: KnownRows, label: pl.Series) -> dict[str, np.ndarray]:
    """When the first table that has each row's visit dates it, and when the latest does."""
    if (visits := side.subjects.visits) is None:
        return {}
    rows = pl.DataFrame({"subject": side.subject, "visit": as_text(label)})
    dates = visits.group_by(rows.columns).agg(
        pl.first("start").alias(SAME_VISIT[0]), pl.last("start").alias(SAME_VISIT[1])
    )
    found = rows.join(dates, rows.columns, "left", maintain_order="left")
    return {name: found[name].to_numpy() for name in SAME_VISIT}


def remember_visits(side: KnownRows, label: pl.Series, start: np.ndarray) -> None:
    own = pl.DataFrame({"subject": side.subject, "visit": as_text(label), "start": start})
    own = own.drop_nans().drop_nulls().unique(["subject", "visit"], keep="first")
    known = side.subjects.visits
    side.subjects.visits = own if known is None else pl.concat([known, own])


def remember_doses(subjects: Roster, table: pl.DataFrame, subject: np.ndarray, dose: str) -> None:
    """From the exposure table, as it is written."""
    dates = cdisc.named(cdisc.START, table.columns) + cdisc.named(cdisc.COLLECTED, table.columns)
    dates.sort(key=lambda name: name in subjects.given)
    found = (days for name in dates if (days := days_of(table[name])) is not None)
    start = next(found, np.full(len(subject), -np.inf))
    doses = pl.DataFrame({"subject": subject, "start": start, "dose": finite_numbers(table[dose])})
    subjects.doses = doses.drop_nulls().drop_nans().sort("subject", "start", maintain_order=True)


def nearest_doses(
    sides: Sequence[KnownRows], start: np.ndarray, visits: Sequence[np.ndarray]
) -> list[dict[str, np.ndarray]]:
    """When the dose was given that each visit usually follows, or comes shortly before."""
    days = start - sides[0].subjects.dates[ORIGIN][sides[0].subject]
    usual = np.nan_to_num(ragged.lower_median(days, visits[0], visits[0].max() + 1))
    found: list[dict[str, np.ndarray]] = [{}, {}]
    for side, visit, dates in zip(sides, visits, found, strict=True):
        if (doses := side.subjects.doses) is not None:
            subject, given, _ = (column.to_numpy() for column in doses)
            due = side.subjects.dates[ORIGIN][side.subject] + usual[visit] + BEFORE_DOSE
            at = ragged.pick(given, ragged.last_before(subject, given, side.subject, due))
            dates["(time of the dose)"] = np.where(np.isfinite(at), at, np.nan)
    return found


def dosed(sides: Sequence[KnownRows], days: Sequence[np.ndarray]) -> tuple[KnownRows, KnownRows]:
    """With each row's dose, on which labels may depend if there are few different ones."""
    real, made = map(_with_dose, sides, days, strict=False)
    if real.dose is None or made.dose is None or len(np.unique(real.dose)) > MAX_CODES:
        return real, made
    first, second = joint_codes([real.dose], [made.dose])
    return real.knowing({}, **{DOSE: first}), made.knowing({}, **{DOSE: second})


def _with_dose(side: KnownRows, days: np.ndarray) -> KnownRows:
    """With the latest dose on or before each day or, before any, the subject's first."""
    if (doses := side.subjects.doses) is None or not len(doses):
        return side
    subject, start, amount = (column.to_numpy() for column in doses)
    latest = ragged.last_before(
        subject, start, side.subject, np.nan_to_num(days, nan=-np.inf) + 1e-6
    )
    first = ragged.first_rows(np.ones(len(doses), bool), subject, len(side.subjects))[side.subject]
    dose = ragged.pick(amount, np.where(latest < 0, first, latest))
    given = {DOSE: pl.Series(dose, nan_to_null=True)}
    return replace(side.knowing(given), dose=np.nan_to_num(dose))
