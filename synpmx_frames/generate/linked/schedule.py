"""Which rows each synthetic subject has in a table."""

import numpy as np
import polars as pl

from synpmx_frames.generate.columns.sheet import EXCEPTIONS
from synpmx_frames.generate.linked.dates import REDRAWS
from synpmx_frames.generate.linked.layout import TableLayout
from synpmx_frames.generate.linked.measurements import MIN_FOR_OWN_TERMS, draw_measurement
from synpmx_frames.generate.linked.sides import ORIGIN, KnownRows, Roster, Run, draw_codes
from synpmx_frames.generate.sharing import fingerprints, holders, rare_among
from synpmx_frames.table import ragged

FOLLOW_UP = "(follow-up)"
WINDOW = (-14, -3, 0, 3, 14)  # days from a visit's usual day, within which it may still take place


def draw_members(name: str, held: np.ndarray, real: Roster, made: Roster, run: Run) -> np.ndarray:
    """The synthetic subjects who have rows. `held` are the real ones."""
    everyone, made_everyone = (side.rows(np.arange(len(side))) for side in (real, made))
    is_in = np.isin(everyone.subject, held).astype(int)
    made_in = draw_codes(is_in, everyone, made_everyone, run, of_subjects=True)
    # Each arm keeps its own share, so that nobody who failed screening gets a dose. The arms with
    # only one or two such subjects keep the share that they have together.
    counts = np.bincount(real.arm, is_in)
    arms = np.flatnonzero(np.bincount(real.arm) >= run.floor)
    is_few = (counts[arms] > 0) & (counts[arms] < run.floor)
    for group in [*arms[~is_few], *[arms[is_few]] * bool(is_few.any())]:
        own, made_own = (np.flatnonzero(np.isin(side.arm, group)) for side in (real, made))
        if not 0 < is_in[own].sum() < run.floor:
            sides = everyone.of(own), made_everyone.of(made_own)
            made_in[made_own] = draw_codes(is_in[own], *sides, run, of_subjects=True)
    real.traits.codes[f"(in {name})"], made.traits.codes[f"(in {name})"] = is_in, made_in
    return np.flatnonzero(made_in)


def draw_events(
    subject: np.ndarray, layout: TableLayout, real: KnownRows, made: KnownRows, run: Run
) -> pl.DataFrame:
    """The subject and the event (block) of each synthetic row. The sides have a row a member."""
    event, heads = layout.block, ragged.first_of_each(layout.block)
    counts = np.bincount(subject[heads])[real.subject]
    made_counts = _draw_counts(counts, real, made, run)
    owner = made.subject.repeat(made_counts)
    # Each event that nobody has twice takes one of the places that its subject has left.
    once, left = np.zeros(len(owner), int), (counts, made_counts.copy())
    for kind in range(1, layout.once.max() + 1):
        has = np.isin(real.subject, subject[layout.once == kind]).astype(int)
        sides = [s.knowing({}, left=n.clip(0, 3)) for s, n in zip((real, made), left, strict=True)]
        made_has = draw_codes(has, sides[0], sides[1], run) * (left[1] > 0)
        once[(np.cumsum(made_counts) - left[1])[made_has > 0]] = kind
        left = left[0] - has, left[1] - made_has
    if layout.once.all():
        owner, once = owner[once > 0], once[once > 0]
    sizes = np.ones(len(owner), int)
    if len(heads) < len(event):
        events = real.subjects.rows(subject[heads]), made.subjects.rows(owner)
        sizes = _draw_counts(np.bincount(event)[event[heads]], *events, run)
    block = np.arange(len(owner)).repeat(sizes)
    rows = pl.DataFrame({"subject": owner[block], "block": block, "once": once[block]})
    return rows.with_columns(visit=0, planned=0)


def _draw_counts(counts: np.ndarray, real: KnownRows, made: KnownRows, run: Run) -> np.ndarray:
    """Of at least 1."""
    counts = counts.astype(float)
    drawn = draw_measurement(counts, real, made, run, by_arm=True)
    further = drawn.clip(1) - 1
    # The highest counts are drawn in, which would lower the rate. It keeps its standard error.
    for arm in np.flatnonzero(np.bincount(real.arm) >= MIN_FOR_OWN_TERMS):
        own, rows = counts[real.arm == arm] - 1, made.arm == arm
        is_shared = len(np.unique(real.subject[real.arm == arm][own > 0])) >= run.floor
        if is_shared and rows.sum() >= MIN_FOR_OWN_TERMS and further[rows].any():
            rate = own.mean() + own.std() / np.sqrt(len(own)) * run.rng.standard_normal()
            further[rows] *= max(rate, 0) / further[rows].mean()
    return 1 + (further + run.rng.random(len(made))).astype(int)


def draw_visits(
    rows: pl.DataFrame, real: KnownRows, made: KnownRows, ends: list[str], run: Run
) -> tuple[pl.DataFrame, np.ndarray]:
    """The synthetic rows, by subject and visit; and which set of rows each real row is part of.

    Both tables have the columns subject, visit and planned; `rows` also has block and start.
    A subject who gets all the rows of a real one, which few others have, is drawn again.
    """

    def prints(table: pl.DataFrame, side: KnownRows) -> np.ndarray:
        subject, planned = table["subject"].to_numpy(), table["planned"].to_numpy()
        return fingerprints(subject, len(side.subjects), planned)[side.subject]

    drawn, pattern = _draw_visits(rows, real, made, ends, run)
    rare = rare_among(prints(rows, real), real.subject, run.floor)
    for _ in range(REDRAWS):
        if not len(copies := made.of(np.flatnonzero(np.isin(prints(drawn, made), rare)))):
            break
        others = drawn.filter(~np.isin(drawn["subject"], copies.subject))
        drawn = pl.concat([others, _draw_visits(rows, real, copies, ends, run)[0]])
    return drawn.sort("subject", "visit", maintain_order=True), pattern


def _draw_visits(
    rows: pl.DataFrame, real: KnownRows, made: KnownRows, ends: list[str], run: Run
) -> tuple[pl.DataFrame, np.ndarray]:
    """At each visit, a subject has none of its rows or a set that several people have.

    That depends on the arm, on the visit before, and on whether the dates in `ends` leave time.
    """
    subject, visit, planned, start = (
        rows[n].to_numpy() for n in ("subject", "visit", "planned", "start")
    )
    block = ragged.codes_of(rows["block"])
    heads = ragged.first_of_each(block)
    prints = fingerprints(block, len(heads), planned)
    is_shared = (holders(subject[heads], ragged.codes_of(prints)) >= run.floor)[block]
    pattern, parts = np.zeros(len(rows), int), []
    sides = real, made
    before = [np.zeros(len(side), int) for side in sides]
    latest = [np.zeros(len(side), int) for side in sides]

    for code, own in enumerate(ragged.members(visit, visit.max() + 1)):
        if not len(own):
            continue
        sets = [np.zeros(0, int), _usual_rows(planned[own], block[own])]
        shared = own[is_shared[own]]
        _, first, pattern[shared] = np.unique(prints[block[shared]], True, True)
        pattern[shared] += 1
        pattern[own] += 1
        sets += [np.sort(planned[shared[block[shared] == block[shared[at]]]]) for at in first]

        chosen = np.zeros(len(real), int)
        chosen[np.searchsorted(real.subject, subject[own])] = pattern[own]
        known = [{"(before)": b, "(latest)": at} for b, at in zip(before, latest, strict=True)]
        days = start[own] - real.subjects.dates[ORIGIN][subject[own]] if ends else np.zeros(0)
        has_time, there = np.ones(len(made), bool), np.flatnonzero(chosen)
        for name in ends if np.isfinite(days).any() else ():
            left = [_days_until(name, side) - np.floor(np.nanmedian(days)) for side in sides]
            for codes, own_left in zip(known, left, strict=True):
                codes[name] = np.digitize(own_left, WINDOW)
            # Nobody comes with less time left than the few who had least, unless everybody comes.
            least = np.sort(np.nan_to_num(left[0][there]).clip(max=0))[: run.floor].max()
            if len(there) < (1 - EXCEPTIONS) * len(real) or not (left[0] < 0).any():
                has_time &= ~(left[1] < least)
        asked = [side.knowing({}, **codes) for side, codes in zip(sides, known, strict=True)]
        attends = (
            draw_codes((chosen > 0).astype(int), asked[0], asked[1], run).astype(bool) & has_time
        )
        drawn = np.zeros(len(made), int)
        drawn[attends] = draw_codes(
            chosen[there], asked[0].of(there), asked[1].of(np.flatnonzero(attends)), run
        ).clip(1)
        before = [(now > 0).astype(int) for now in (chosen, drawn)]
        latest = [
            np.where(now > 0, code + 1, at) for now, at in zip((chosen, drawn), latest, strict=True)
        ]

        # A rare set gives way to the rows that most have at this visit: in the subject's arm, if
        # enough people there have each. Often only some arms have all their tissues examined.
        which, arm = drawn.copy(), real.subjects.arm[subject[own]]
        for large in np.unique(made.arm[drawn == 1]):
            if len(np.unique(subject[alike := own[arm == large]])) < 2 * run.floor:
                continue
            alike = alike[holders(subject[alike], planned[alike]) >= run.floor]
            if len(alike):
                which[(drawn == 1) & (made.arm == large)] = len(sets)
                sets.append(_usual_rows(planned[alike], block[alike]))
        sizes = np.array(list(map(len, sets)))
        owner, place = ragged.spread(sizes[which])
        made_planned = np.concatenate(sets)[(np.cumsum(sizes) - sizes)[which[owner]] + place]
        part = {"subject": made.subject[owner], "visit": np.full(len(owner), code)}
        parts.append(pl.DataFrame(part | {"planned": made_planned, "pattern": drawn[owner]}))
    return pl.concat(parts), pattern


def _usual_rows(planned: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Those that half of the blocks have, or else the commonest."""
    held = np.bincount(planned)
    return np.flatnonzero(held >= min(held.max(), len(np.unique(block)) / 2))


def _days_until(date: str, rows: KnownRows) -> np.ndarray:
    dates = rows.subjects.dates
    return (np.floor(dates[date]) - np.floor(dates[ORIGIN]))[rows.subject]
