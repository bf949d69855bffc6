"""The event model: row kinds, reset segments, the clock, expanded doses and time after dose.

Every array is aligned with the input rows, which are never reordered. Building the model does not
judge the table: the rules do that.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import polars as pl

from synpmx_frames.errors import LimitError, listing
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import flags, floats, labels
from synpmx_frames.table.conventions import as_nonmem_items
from synpmx_frames.table.event_codes import is_classic_infusion, row_kinds, steady_state
from synpmx_frames.table.roles import Roles

MAX_ADDL = 100_000
MAX_DOSES = 50_000_000
MAX_TIME = 1e10
TIME_DECIMALS = 9
SINGLE_ENDPOINT = "DV"
UNREAD_ROLES = {"covariates", "time_varying", "dose_covariate", "strata", "keep", "tad"}


@dataclass(frozen=True)
class Doses(ragged.Aligned):
    """Doses with ADDL written out, ordered by subject and clock."""

    row: np.ndarray  # the input row that gives the dose
    repeat: np.ndarray  # 0 for the row's own dose, then 1, 2, ... for its ADDL repeats
    subject: np.ndarray
    time: np.ndarray
    clock: np.ndarray
    amount: np.ndarray
    key: np.ndarray  # comparable with `Events.key`


@dataclass(frozen=True)
class Events:
    subject: np.ndarray  # 0, 1, ... in order of first appearance
    endpoint: np.ndarray  # position in `endpoints` on sample rows, else -1
    is_dose: np.ndarray  # EVID 1 or 4, a classic rxode2 dose or, without EVID, a nonzero AMT
    is_sample: np.ndarray  # a place for a measurement, filled or not
    is_observation: np.ndarray  # a sample with a value that neither MDV nor a flag excludes
    is_ignored: np.ndarray  # flagged in the column with the role `ignored`
    is_reset: np.ndarray
    steady_state: np.ndarray  # 1 on a dose that replaces all earlier ones, 2 if it adds, else 0
    period: np.ndarray  # how often TIME has started again within the subject
    segment: np.ndarray  # numbered through the table; opened by a subject, a reset or a period
    time: np.ndarray
    clock: np.ndarray  # time since the subject's first dose, rising on across periods
    key: np.ndarray  # an integer that orders rows by segment, then time
    order: np.ndarray  # row positions by `key`, with ties in row order
    dv: np.ndarray
    cens: np.ndarray  # -1, 0 or 1
    amount: np.ndarray  # of drug on dose rows, else NaN; a classic infusion's AMT is its rate
    duration: np.ndarray  # of an infusion whose length the table states, else 0
    stop_row: np.ndarray  # the row that ends a classic rxode2 infusion, else -1
    repeats: np.ndarray  # ADDL doses that the row really gives
    interval: np.ndarray  # II, or 0
    endpoints: tuple[str, ...]
    n_subjects: int
    ticks_per_unit: float  # of `key`

    def in_order(self, is_wanted: np.ndarray) -> np.ndarray:
        """The positions of the flagged rows, by subject and time."""
        return self.order[is_wanted[self.order]]

    def is_endpoint(self, name: str) -> np.ndarray:
        """Per row, whether it is a sample of this endpoint, which the table may not have."""
        code = self.endpoints.index(name) if name in self.endpoints else len(self.endpoints)
        return self.endpoint == code

    @cached_property
    def observations(self) -> dict[str, np.ndarray]:
        """Per endpoint that has any, its observations that have a time, by subject and time."""
        rows = self.in_order(self.is_observation & np.isfinite(self.time))
        rows = rows[np.argsort(self.endpoint[rows], kind="stable")]
        codes, starts = np.unique(self.endpoint[rows], return_index=True)
        parts = zip(codes, np.split(rows, starts[1:]), strict=False)
        return {self.endpoints[code]: part for code, part in parts}

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Per subject, the position of their first row."""
        return np.flatnonzero(ragged.is_new(self.subject))

    @cached_property
    def is_stop(self) -> np.ndarray:
        """Per row, whether it ends a classic rxode2 infusion."""
        is_stop = np.zeros(len(self.stop_row), bool)
        is_stop[self.stop_row[self.stop_row >= 0]] = True
        return is_stop

    @cached_property
    def n_doses(self) -> np.ndarray:
        """Per subject, with ADDL repeats."""
        return np.bincount(self.subject, self.is_dose + self.repeats, self.n_subjects).astype(int)

    @cached_property
    def doses(self) -> Doses:
        """Every dose given. ADDL can make this far longer than the table."""
        rows = self.in_order(self.is_dose)
        series, repeat = ragged.spread(self.repeats[rows] + 1)
        return self._written_out(rows[series], repeat)[0]

    @property
    def nearby_doses(self) -> Doses:
        """The part of `doses` that rows can see, which is about as long as the table.

        It has each dose row's first and last dose, and the repeats at or just before any row.
        """
        return self._nearby[0]

    @cached_property
    def last_dose(self) -> np.ndarray:
        """Per row, the position in `doses` of the latest dose in its segment, or -1.

        Row order settles a tie with a dose row. A sample tied with an ADDL repeat comes first.
        """
        return ragged.pick(np.cumsum(self._nearby[1]) - 1, self.last_nearby_dose, -1)

    @cached_property
    def last_dose_row(self) -> np.ndarray:
        """Per row, the input row that gives its latest dose, or -1."""
        return ragged.pick(self.nearby_doses.row, self.last_nearby_dose, -1)

    @cached_property
    def last_nearby_dose(self) -> np.ndarray:
        """`last_dose`, as a position in `nearby_doses`."""
        doses = self.nearby_doses
        own = np.full(len(self.key), -1)
        own[doses.row[doses.repeat == 0]] = np.flatnonzero(doses.repeat == 0)
        listed = np.empty_like(own)
        listed[self.order] = np.maximum.accumulate(own[self.order])
        last = np.maximum(listed, np.searchsorted(doses.key, self.key) - 1)
        return np.where(ragged.pick(self.segment[doses.row], last, -1) == self.segment, last, -1)

    @cached_property
    def tad(self) -> np.ndarray:
        """Time after the latest dose; NaN before a segment's first."""
        dosed_at = ragged.pick(self.nearby_doses.time, self.last_nearby_dose)
        return np.round(self.time - dosed_at, TIME_DECIMALS)

    @cached_property
    def _nearby(self) -> tuple[Doses, np.ndarray]:
        """`nearby_doses`, and for each the count of itself and the repeats skipped before it."""
        rows = self.in_order(self.is_dose)
        repeats, keys = self.repeats[rows], self.key[self.order]
        first, end = np.searchsorted(keys, [self.key[rows], self._key(rows, repeats)], "right")
        # A series with few repeats is written out. A long one gives two for each row within it.
        is_long = repeats > 2 * (end - first) + 1
        series, place = ragged.spread(np.where(is_long, 2 * (end - first) + 2, repeats + 1))
        repeat = np.where(is_long[series] & (place > 0), repeats[series], place)
        within = np.flatnonzero(is_long[series] & (place > 0) & ~ragged.closes(series))
        nth, is_second = np.divmod(place[within] - 1, 2)
        row = rows[series[within]]
        elapsed = (keys[first[series[within]] + nth] - self.key[row]) / self.ticks_per_unit
        nearest = np.rint(elapsed / self.interval[row])
        repeat[within] = (nearest - 1 + is_second).clip(0, self.repeats[row])
        # Rows close together ask for the same repeats: 0, 4, 5, 4, 5, 9 becomes 0, 4, 5, 9.
        is_new = ragged.is_new(series * (MAX_ADDL + 1) + repeat)
        series, repeat = series[is_new], repeat[is_new]
        stands_for = np.where(repeat == 0, 1, repeat - ragged.previous(repeat))
        doses, by_time = self._written_out(rows[series], repeat)
        return doses, stands_for[by_time]

    def _key(self, row: np.ndarray, repeat: np.ndarray) -> np.ndarray:
        delay = repeat * self.interval[row]
        return self.key[row] + np.rint(delay * self.ticks_per_unit).astype(int)

    def _written_out(self, row: np.ndarray, repeat: np.ndarray) -> tuple[Doses, np.ndarray]:
        """These repeats of these dose rows in order of time, and the order that sorts them."""
        key = self._key(row, repeat)
        by_time = np.argsort(key, kind="stable")
        row, repeat, key = row[by_time], repeat[by_time], key[by_time]
        delay = repeat * self.interval[row]
        time, clock = (np.round(t[row] + delay, TIME_DECIMALS) for t in (self.time, self.clock))
        return Doses(row, repeat, self.subject[row], time, clock, self.amount[row], key), by_time

    @cached_property
    def table(self) -> pl.DataFrame:
        """The model as a Polars frame, with `row`, `tad`, and endpoints by name."""
        arrays = {f.name: getattr(self, f.name) for f in fields(self)}
        columns = {name: a for name, a in arrays.items() if isinstance(a, np.ndarray)}
        names = pl.Series([*self.endpoints, None], dtype=pl.String)[self.endpoint]
        table = pl.DataFrame(columns | {"tad": self.tad}, nan_to_null=True)
        return table.drop("order").with_columns(endpoint=names).with_row_index("row")


def build_events(data: pl.DataFrame, roles: Roles, *, steady_state_resets: bool = False) -> Events:
    """With `steady_state_resets`, an SS=1 dose opens a segment too, as a solver needs."""

    def values(role: str, missing: float = np.nan) -> np.ndarray:
        if not (column := getattr(roles, role)):
            return np.full(data.height, missing)
        known = floats(data[column])
        return np.where(np.isnan(known), missing, known)

    subject = ragged.codes_of(data[roles.id])
    n_subjects = int(subject.max(initial=-1)) + 1
    time = np.round(_within_limit(values("time"), roles.time), TIME_DECIMALS)
    evid, amt, dv = as_nonmem_items(data, roles, values("evid"), values("amt"), values("dv"))
    rate, mdv = values("rate", 0), values("mdv", 0)
    is_ignored = flags(data[roles.ignored]).to_numpy() if roles.ignored else np.zeros(len(dv), bool)

    is_dose, is_sample = row_kinds(evid, amt, dv, (rate != 0) & (values("ss", 0) > 0))
    is_observation = is_sample & np.isfinite(dv) & (mdv != 1) & (mdv != 101) & ~is_ignored
    steady = steady_state(evid, values("ss")) * is_dose
    is_reset = (evid == 3) | (evid == 4) | (steady_state_resets & (steady == 1))
    known_time = np.where(np.isfinite(time), time, 0)
    occasion = ragged.codes_of(data[roles.occasion]) if roles.occasion else np.zeros_like(subject)
    period, segment = _periods(subject, n_subjects, known_time, is_dose, is_reset, occasion)

    interval = np.nan_to_num(_within_limit(values("ii", 0), roles.ii), posinf=0).clip(0)
    repeats = _stated_repeats(np.where(is_dose & (interval > 0), values("addl", 0), 0), roles)
    start = known_time.min(initial=0)
    span = max((known_time + repeats * interval).max(initial=0) - start, 1.0)
    ticks = 10.0 ** min(
        TIME_DECIMALS, np.floor(np.log10(2**61 / span / (segment.max(initial=0) + 1)))
    )
    key = segment * (int(span * ticks) + 2) + np.rint((known_time - start) * ticks).astype(int)
    order = np.argsort(key, kind="stable")
    if repeats.any():
        run = subject * (period.max() + 1) + period
        in_order = (repeats, interval, known_time, is_reset | (steady == 1), run)
        repeats[order] = _until_cancelled(*(values[order] for values in in_order))

    first_dose = ragged.first_rows((is_dose & (period == 0))[order], subject[order], n_subjects)
    origin = ragged.pick(known_time[order], first_dose, 0)[subject]
    stride = 10 ** np.ceil(np.log10(2 * span))
    clock = np.round(np.where(period == 0, time - origin, time + period * stride), TIME_DECIMALS)

    stop_row = _infusion_stops(evid, amt, segment, order)
    with np.errstate(divide="ignore", invalid="ignore"):
        duration = np.where(rate > 0, amt / rate, values("dur", 0))
        duration = np.where(stop_row >= 0, known_time[stop_row] - time, np.nan_to_num(duration))
        amount = np.where(is_dose, np.where(stop_row >= 0, amt * duration, amt), np.nan)

    endpoint, endpoints = _endpoints(data, roles, is_sample, is_observation)
    return Events(
        subject=subject,
        endpoint=endpoint,
        is_dose=is_dose,
        is_sample=is_sample,
        is_observation=is_observation,
        is_ignored=is_ignored,
        is_reset=is_reset,
        steady_state=steady,
        period=period,
        segment=segment,
        time=time,
        clock=clock,
        key=key,
        order=order,
        dv=dv,
        cens=np.sign(values("cens", 0)).astype(int),
        amount=amount,
        duration=np.where(is_dose, duration, 0),
        stop_row=stop_row,
        repeats=repeats,
        interval=interval,
        endpoints=endpoints,
        n_subjects=n_subjects,
        ticks_per_unit=ticks,
    )


def _within_limit(times: np.ndarray, column: str | None) -> np.ndarray:
    """One absurd time, such as 9E99 for unknown, would coarsen the keys of every subject."""
    if (rows := np.flatnonzero(np.isfinite(times) & (np.abs(times) > MAX_TIME))).size:
        raise LimitError(
            f"Column {column!r} is over the limit of {MAX_TIME:g} in rows {listing(rows)}. "
            "Give elapsed time, in a unit such as hours."
        )
    return times


def _periods(
    subject: np.ndarray,
    n_subjects: int,
    time: np.ndarray,
    is_dose: np.ndarray,
    is_reset: np.ndarray,
    occasion: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Tell a clock that starts again from rows that are only out of order.

    Time starts again where it falls on a reset or on an occasion that the subject has not had, or
    where the rows that follow go back to the time of the subject's first dose and dose again.
    """
    rows = np.argsort(subject, kind="stable")
    subject, time, is_dose, is_reset = (a[rows] for a in (subject, time, is_dose, is_reset))
    is_first = ragged.opens(subject)
    restarts = falls = (time < ragged.previous(time)) & ~is_first
    if falls.any():
        is_new_occasion = ragged.is_new(ragged.codes_of(subject, occasion[rows]))
        first_dose = ragged.first_rows(is_dose, subject, n_subjects)[subject]
        run = np.cumsum(falls | is_first) - 1
        doses_again = is_dose & (run > run[first_dose]) & (time <= time[first_dose])
        follows_reset = ragged.previous(is_reset & ~is_dose)
        opens = (
            is_reset | follows_reset | is_new_occasion | (np.bincount(run, doses_again) > 0)[run]
        )
        restarts = falls & opens
    period, segment = np.empty_like(rows), np.empty_like(rows)
    period[rows] = ragged.running_sum(restarts.astype(int), subject)
    segment[rows] = np.cumsum(is_first | restarts | is_reset) - 1
    return period, segment


def _stated_repeats(addl: np.ndarray, roles: Roles) -> np.ndarray:
    if (addl > MAX_ADDL).any():
        raise LimitError(
            f"Column {roles.addl!r} (addl) is over the limit of {MAX_ADDL:,} repeats in rows "
            f"{listing(np.flatnonzero(addl > MAX_ADDL))}. Give the number of doses really taken, "
            "or use SS for steady state."
        )
    if addl.clip(0).sum() > MAX_DOSES:
        raise LimitError(
            f"Column {roles.addl!r} (addl) stands for {addl.sum():,.0f} doses, over the limit of "
            f"{MAX_DOSES:,}. Work on fewer subjects at a time, or use SS for steady state."
        )
    return addl.clip(0).astype(int)


def _until_cancelled(
    repeats: np.ndarray,
    interval: np.ndarray,
    time: np.ndarray,
    cancels: np.ndarray,
    run: np.ndarray,
) -> np.ndarray:
    """The repeats that are due before the next row that `cancels` them on the same clock (`run`).

    The arrays are in order of time. NONMEM's help says so of resets (EVID) and of SS=1 (SS).
    """
    rows = np.flatnonzero((repeats > 0) & ~ragged.closes(run))
    stop = ragged.upcoming(cancels, run)[rows + 1]
    rows, stop = rows[stop >= 0], stop[stop >= 0]
    with np.errstate(over="ignore"):
        room = np.ceil(np.round((time[stop] - time[rows]) / interval[rows], TIME_DECIMALS)) - 1
    repeats[rows] = room.clip(0, repeats[rows])
    return repeats


def _infusion_stops(
    evid: np.ndarray, amt: np.ndarray, segment: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Pair the n-th start of each rate and compartment with its n-th stop."""
    stop_row = np.full(len(evid), -1)
    if (rows := order[is_classic_infusion(evid[order])]).size:
        line = ragged.codes_of(segment[rows], evid[rows], np.abs(amt[rows]))
        table = pl.DataFrame({"row": rows, "line": line, "stops": amt[rows] < 0})
        table = table.with_columns(nth=pl.int_range(pl.len()).over("line", "stops"))
        pairs = table.filter(~pl.col("stops")).join(table.filter("stops"), on=["line", "nth"])
        stop_row[pairs["row"].to_numpy()] = pairs["row_right"].to_numpy()
    return stop_row


def _endpoints(
    data: pl.DataFrame, roles: Roles, is_sample: np.ndarray, is_observation: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Endpoints come from `dvid` or, without it, from `cmt` if several are observed."""
    compartments = {roles.cmt, *(name for name in roles.dvid if name.upper() == "CMT")}
    names = list(roles.dvid) or [name for name in [roles.cmt] if name]
    columns = [_unsigned(data[name]) if name in compartments else data[name] for name in names]
    if columns and not roles.dvid and columns[0].filter(is_observation).n_unique() < 2:
        columns = []
    if not columns or not is_sample.any():
        return np.where(is_sample, 0, -1), (SINGLE_ENDPOINT,)
    samples = [column.filter(is_sample) for column in columns]
    codes = ragged.codes_of(*samples)
    examples = [column.filter(ragged.is_new(codes)) for column in samples]
    names = ["/".join(parts) for parts in zip(*map(labels, examples), strict=True)]
    endpoints, position = np.unique(names, return_inverse=True)
    endpoint = np.full(data.height, -1)
    endpoint[is_sample] = position[codes]
    return endpoint, tuple(endpoints.tolist())


def _unsigned(cmt: pl.Series) -> pl.Series:
    """CMT -3 observes compartment 3 and then empties it, as at the end of a urine collection."""
    if cmt.dtype == pl.String:
        return cmt.str.strip_prefix("-")
    return cmt.abs() if cmt.dtype.is_numeric() and (floats(cmt) < 0).any() else cmt
