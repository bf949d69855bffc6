"""A study's rows in time order, real or drawn, and what the model's terms may read from them."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from synpmx_frames.generate.kinetics import Dosing, Structure, dose_rows, predict
from synpmx_frames.simulate import linear
from synpmx_frames.simulate.course import Inflow, changes_of, inflow_of, sampling_of
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import labels
from synpmx_frames.table.study import Study

TIME, AFTER_DOSE, DOSED, LOG_DOSE = "time", "time after dose", "dosed", "log dose"
DOSE_ROW = "dose row"
EXPOSURE = re.compile(r"exposure by route (\d+), half-life (.+)")
SUMMARY = re.compile(
    r"(latest|first|lowest|ratio to first|ratio to lowest|rise from first|rise from lowest) (.+)",
    re.S,
)


@dataclass(frozen=True)
class Timeline:
    """Arrays are per row, but for `arm`, which is per subject."""

    subject: np.ndarray
    arm: np.ndarray
    period: np.ndarray
    segment: np.ndarray
    occasion: np.ndarray  # as declared, or else from one dose to the next
    has_occasions: bool
    time: np.ndarray
    clock: np.ndarray  # since the first dose of the period
    tad: np.ndarray
    dose_rows: np.ndarray
    doses: Dosing
    labels: pl.DataFrame  # the columns that are part of the design and change within subjects

    @cached_property
    def moment(self) -> np.ndarray:
        """Numbers the distinct times."""
        return (
            np.cumsum(
                ragged.opens(self.subject) | ragged.opens(self.period) | ragged.opens(self.time)
            )
            - 1
        )

    @cached_property
    def last_dose(self) -> np.ndarray:
        """The position in `doses` of the latest that gave any drug since the last reset, or -1."""
        position = np.full(len(self.time), -1)
        given = np.flatnonzero(self.doses.amount > 0)
        position[self.dose_rows[given]] = given
        return ragged.pick(position, ragged.latest(position >= 0, self.segment), -1)

    @cached_property
    def stage(self) -> np.ndarray:
        """The subject's period, from 0: it moves on with the clock, or with a declared occasion."""
        first = self.occasion[ragged.latest(ragged.opens(self.subject), self.subject)]
        return self.occasion - first if self.has_occasions else self.period

    @cached_property
    def follows(self) -> np.ndarray:
        """Whether a row is listed after a dose with the same time."""
        is_dose = np.zeros(len(self.time), bool)
        is_dose[self.dose_rows] = True
        return ragged.latest(is_dose, self.moment) >= 0

    def first_samples(self, rows: np.ndarray) -> np.ndarray:
        """Which of these rows come first after a reset, or in a declared occasion."""
        return ragged.opens((self.occasion if self.has_occasions else self.segment)[rows])

    def concentration(
        self, structure: Structure, log_parameters: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        return predict(
            structure,
            log_parameters,
            self.doses,
            self.segment[rows],
            self.time[rows],
            self.follows[rows],
        )

    def exposure(self, route: int, half_life: float) -> np.ndarray:
        """What would be left of a route's doses, had they decayed with this half-life."""
        left = np.zeros(len(self.time))
        if route not in self._inflows:
            doses = self.doses[self.doses.route == route]
            sampling = sampling_of(doses, self.segment, self.time, self.follows)
            self._inflows[route] = sampling.order, inflow_of(changes_of(doses, 0.0), sampling)
        order, inflow = self._inflows[route]
        with np.errstate(all="ignore"):
            left[order] = linear.amounts(np.full((1, len(left)), np.log(2) / half_life), inflow)[0]
        return np.fmax(left, 0)

    @cached_property
    def _inflows(self) -> dict[int, tuple[np.ndarray, Inflow]]:
        """By route. They are most of the work, and all half-lives share them."""
        return {}


def timeline_of(
    study: Study, rows: np.ndarray, start: np.ndarray, arm: np.ndarray, design_labels: list[str]
) -> Timeline:
    """`rows` are in time order, and `start` is the time of each one's first dose."""
    events, roles = study.events, study.roles
    dosed = np.flatnonzero(events.is_dose[rows])
    doses = dose_rows(study, events.is_dose)[(np.cumsum(events.is_dose) - 1)[rows[dosed]]]
    doses.amount[np.isnan(events.amount[rows[dosed]]) & (not roles.amt)] = 1
    if not roles.ss:
        # Without an SS column, an interval that no repeats follow stands for steady state.
        doses.ss[(doses.interval > 0) & (doses.repeats == 0) & (not roles.addl)] = 1
    occasion = (
        study.data[roles.occasion].gather(rows) if roles.occasion else events.last_nearby_dose[rows]
    )
    segment, time = events.segment[rows], events.time[rows]
    return Timeline(
        subject=events.subject[rows],
        arm=arm,
        period=events.period[rows],
        segment=segment,
        occasion=np.cumsum(ragged.opens(ragged.codes_of(segment, occasion))) - 1,
        has_occasions=bool(roles.occasion),
        time=time,
        clock=time - start,
        tad=events.tad[rows],
        dose_rows=dosed,
        doses=doses,
        labels=study.data.select(design_labels)[rows] if design_labels else pl.DataFrame(),
    )


class Conditions(dict[str, np.ndarray]):
    """Per row of a timeline, each variable by its name. `series` gains each one as it is drawn.

    With `by_time`, "latest" takes in all rows of one time; otherwise, only those up to the row.
    """

    def __init__(
        self, timeline: Timeline, series: dict[str, np.ndarray], *, by_time: bool = True
    ) -> None:
        super().__init__()
        self.timeline, self.series, self.by_time = timeline, series, by_time

    def __missing__(self, name: str) -> np.ndarray:
        self[name] = self._variable(name)
        return self[name]

    def _variable(self, name: str) -> np.ndarray:
        line = self.timeline
        if name == TIME:
            return line.clock
        if name == DOSED:
            return line.last_dose >= 0
        if name == AFTER_DOSE:
            return np.where(self[DOSED], line.tad, np.nan)
        if name == DOSE_ROW:
            return np.isin(np.arange(len(line.time)), line.dose_rows)
        if name == "dose":
            return ragged.pick(line.doses.amount, line.last_dose)
        if name.startswith("log "):
            return np.log(np.where(self[name[4:]] > 0, self[name[4:]], np.nan))
        if found := EXPOSURE.fullmatch(name):
            return line.exposure(int(found[1]), float(found[2]))
        if found := SUMMARY.fullmatch(name):
            return self._summary(found[1], found[2])
        what, _, level = name.partition(" = ")
        if what.startswith("label "):
            return (labels(line.labels[what[6:]]) == level).to_numpy()
        codes = {"arm": line.arm[line.subject], "period": line.stage}
        return (
            codes[what] if what != "route" else ragged.pick(line.doses.route, line.last_dose, -1)
        ) == int(level)

    def _summary(self, kind: str, series: str) -> np.ndarray:
        values, line = self.series[series], self.timeline
        is_known = ~np.isnan(values)
        if kind == "latest":
            latest = ragged.pick(values, ragged.latest(is_known, line.subject))
            return latest[ragged.closes(line.moment)][line.moment] if self.by_time else latest
        if kind == "first":
            first = ragged.first_rows(is_known, line.subject, len(line.arm))[line.subject]
            return np.where(np.isnan(self[f"latest {series}"]), np.nan, ragged.pick(values, first))
        if kind == "lowest":
            return (
                pl.DataFrame({"v": values, "s": line.subject}, nan_to_null=True)
                .select(pl.col("v").cum_min().forward_fill().over("s"))["v"]
                .to_numpy()
            )
        latest, reference = self[f"latest {series}"], self[f"{kind.rpartition(' ')[2]} {series}"]
        if kind.startswith("rise"):
            return latest - reference
        has_ratio = reference > 1e-100  # a smaller one would overflow
        return np.where(
            has_ratio,
            latest / np.where(has_ratio, reference, 1),
            np.where(latest > 0, 1e6, np.nan),
        )
