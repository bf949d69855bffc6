"""Each person's doses, samples and covariates, worked out from their own rows alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.privacy.reading import LARGEST, Confidential
from synpmx_frames.simulate.course import Dosing
from synpmx_frames.simulate.covariates import Covariate
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.table import ragged
from synpmx_frames.table.events import TIME_DECIMALS, Events, build_events
from synpmx_frames.table.roles import Roles

MAX_DOSES_EACH = 5_000
STEADY_STATE_DOSES = 50
STEADY_STATE_INFUSION = 10_000  # in hours, over ten half-lives of an antibody
AFTER_DOSE = 1e-6  # added to the time of a sample that is listed after a dose at that time
EVENT_ROLES = ("dv", "evid", "amt", "mdv", "rate", "dur", "ss", "cens")


@dataclass(frozen=True)
class Samples(ragged.Aligned):
    """Observations of the declared endpoints, by profile and time."""

    person: np.ndarray
    run: np.ndarray  # one ID's rows on one clock
    profile: np.ndarray  # a run's rows between resets
    time: np.ndarray  # on the design's clock: the run's first dose is the design's first
    endpoint: np.ndarray
    dv: np.ndarray
    cens: np.ndarray
    last_dose: np.ndarray  # position in `People.doses`, or -1


@dataclass(frozen=True)
class People:
    n: int
    owner: np.ndarray  # the person of each profile
    doses: Dosing
    is_implied: np.ndarray  # doses that stand for the past of a steady state
    samples: Samples
    declared: Mapping[str, Covariate]
    baseline: Mapping[str, pl.Series]  # per person: a clipped value, or the position of a level

    @property
    def covariates(self) -> dict[str, pl.Series]:
        """`baseline`, with levels as they were declared."""
        return {
            name: self.baseline[name] if c.range else c.level_column().gather(self.baseline[name])
            for name, c in self.declared.items()
        }

    def total(self, person: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(person, values, self.n)


def read_people(
    source: Confidential,
    design: TrialDesign,
    covariates: Mapping[str, Covariate],
    endpoint_columns: Sequence[str],
    labels: Sequence[Any],
) -> People:
    """Samples are numbered by their place in `labels`; without columns, all are endpoint 0."""
    rows = source.keys["row"]
    person = ragged.codes_of(source.keys["person"])
    n = int(person.max(initial=-1)) + 1
    baseline = {}
    for name, declared in covariates.items():
        values = source.covariate(name, declared).gather(rows)
        first = ragged.first_rows(values.is_not_null().to_numpy(), person, n)
        baseline[name] = values.gather(pl.Series(first).replace(-1, None))

    columns = {"person": person, "id": ragged.codes_of(person, source.keys["id"])}
    table = pl.DataFrame(columns).with_columns(endpoint=pl.lit(0))
    if endpoint_columns:
        position = source.positions(endpoint_columns, labels).gather(rows)
        table = table.with_columns(endpoint=position.fill_null(-1))
    for role in ("time", "addl", "ii", *EVENT_ROLES):
        name = getattr(source.roles, role)
        cells = source.numbers(name).gather(rows) if name else pl.lit(None, pl.Float64)
        table = table.with_columns(cells.alias(role))
    is_excluded, is_dose = source.excluded().gather(rows), source.parameter_doses().gather(rows)
    table = table.with_columns(
        mdv=pl.when(is_excluded).then(1).otherwise("mdv"),
        amt=pl.when(is_dose).then("dv").otherwise("amt"),
        dv=pl.when(is_dose).then(None).otherwise("dv"),
    )
    occasion = source.roles.occasion
    table = table.with_columns(
        occasion=source.identifiers(occasion).gather(rows) if occasion else pl.lit(0)
    )
    with np.errstate(all="ignore"):
        return People(n, *_histories(table.drop_nulls("time"), design, n), covariates, baseline)


def _events(table: pl.DataFrame) -> Events:
    """The event model, from the parts of it that look at one subject at a time.

    It rounds times according to the whole table's span and limits ADDL, so it is given the ranks of
    the times, which keep their order exactly, and no ADDL.
    """
    ranked = table.with_columns(pl.col("time").rank("dense"))
    names = ("id", "time", "occasion", *EVENT_ROLES)
    roles = Roles(**{role: role for role in names})  # type: ignore[arg-type]
    return build_events(ranked, roles, steady_state_resets=True)


def _histories(
    table: pl.DataFrame, design: TrialDesign, n: int
) -> tuple[np.ndarray, Dosing, np.ndarray, Samples]:
    events = _events(table)
    person, endpoint, time = (table[name].to_numpy() for name in ("person", "endpoint", "time"))
    order, profile = events.order, events.segment
    run = ragged.codes_of(events.subject, events.period)
    first_dose = ragged.first_rows(events.is_dose[order], run[order], int(run.max(initial=-1)) + 1)
    origin = ragged.pick(time[order], first_dose, design.times[0]) - design.times[0]
    time = np.round(time - origin[run], TIME_DECIMALS)
    owner = np.zeros(int(profile.max(initial=-1)) + 1, int)
    owner[profile] = person

    is_sample = events.is_observation & (endpoint >= 0)
    horizon = ragged.group_max(time[is_sample], profile[is_sample], len(owner), -np.inf)
    doses, is_implied, is_kept = _doses(table, events, time, horizon, n)

    tie = np.cumsum(ragged.opens(events.key[order]))
    follows_dose = ragged.latest(events.is_dose[order], tie) >= 0
    wanted = (is_sample & is_kept[person])[order]
    rows = order[wanted]
    when = time[rows] + AFTER_DOSE * follows_dose[wanted]
    samples = Samples(
        person=person[rows],
        run=run[rows],
        profile=profile[rows],
        time=when,
        endpoint=endpoint[rows],
        dv=events.dv[rows],
        cens=events.cens[rows],
        last_dose=ragged.last_before(doses.profile, doses.time, profile[rows], when),
    )
    return owner, doses, is_implied, samples


def _doses(
    table: pl.DataFrame, events: Events, time: np.ndarray, horizon: np.ndarray, n: int
) -> tuple[Dosing, np.ndarray, np.ndarray]:
    """Doses with ADDL and steady state written out, and who is within the cap on their number."""
    amt, addl, ii, rate = (table[c].fill_null(0).to_numpy() for c in ("amt", "addl", "ii", "rate"))
    has_stop = events.stop_row >= 0
    duration = np.where(has_stop, time[events.stop_row] - time, events.duration).clip(0, LARGEST)
    amount = np.where(has_stop, amt * duration, amt)
    # A constant infusion at steady state ends at the time of its row.
    is_constant = (events.steady_state > 0) & (amt == 0) & (rate > 0)
    duration = np.where(is_constant, STEADY_STATE_INFUSION, duration)
    amount, time = np.where(is_constant, rate * duration, amount), time - is_constant * duration
    ii = np.where(is_constant, 0, ii)
    rows = np.flatnonzero(events.is_dose & (amount >= 0))
    profile, person, ii = events.segment[rows], table["person"].to_numpy()[rows], ii[rows]

    before_last_sample = np.minimum(addl[rows], (horizon[profile] - time[rows]) / ii)
    later = np.where(ii > 0, before_last_sample, 0).clip(0, MAX_DOSES_EACH).astype(int)
    earlier = STEADY_STATE_DOSES * ((ii > 0) & (events.steady_state[rows] > 0))
    count = earlier + 1 + later
    is_kept = np.bincount(person, count, n) <= MAX_DOSES_EACH
    source, repeat = ragged.spread(count * is_kept[person])
    repeat -= earlier[source]
    when = np.round(time[rows[source]] + repeat * ii[source], TIME_DECIMALS)
    by_time = np.argsort(ragged.ordering(profile[source], when), kind="stable")
    row = rows[source[by_time]]
    doses = Dosing(events.segment[row], when[by_time], amount[row], duration[row])
    return doses, (repeat[by_time] < 0) | is_constant[row], is_kept
