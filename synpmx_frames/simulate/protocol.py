"""Lay a design out as rows: doses, visits, windows, missed visits and drop-out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.errors import OptionError
from synpmx_frames.numeric import apportion
from synpmx_frames.options import require_choice
from synpmx_frames.simulate.course import Dosing
from synpmx_frames.simulate.covariates import Covariate
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.table.events import TIME_DECIMALS
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.recognise import standard_name
from synpmx_frames.table.roles import normalised
from synpmx_frames.table.study import require_output_size

COLUMN_ROLES = {
    role: standard_name(role)
    for role in "id time nominal_time tad occasion dv amt rate evid cmt dvid mdv cens".split()  # noqa: SIM905
}
DOSE_ROW = -1


@dataclass(frozen=True)
class TrialRows:
    """One entry per row, by subject and time."""

    design: TrialDesign
    endpoints: tuple[str, ...]
    covariates: Mapping[str, pl.Series]  # per subject
    subject: np.ndarray
    cohort: np.ndarray
    endpoint: np.ndarray  # position in `endpoints`, or DOSE_ROW
    time: np.ndarray
    nominal: np.ndarray
    dose_number: np.ndarray  # of the latest dose, from 0; 0 before the first as well
    amount: np.ndarray  # of that dose

    @property
    def dosing(self) -> Dosing:
        rows = np.flatnonzero(self.endpoint == DOSE_ROW)
        duration = np.full(len(rows), float(self.design.duration))
        return Dosing(self.subject[rows], self.time[rows], self.amount[rows], duration)

    def table(self, dv: np.ndarray, limits: Mapping[str, float]) -> pl.DataFrame:
        """The event table. `dv` is NaN on dose rows, and is censored here at `limits`."""
        is_dose, design = self.endpoint == DOSE_ROW, self.design
        lloq = np.array([*(limits.get(name, -np.inf) for name in self.endpoints), -np.inf])
        is_censored = dv < lloq[self.endpoint]
        amount, flag = np.where(is_dose, self.amount, 0.0), is_dose.astype(np.int64)
        columns = {
            "ID": self.subject + 1,
            "TIME": self.time,
            "NTIME": self.nominal,
            "TAD": (self.time - design.times[self.dose_number]).round(TIME_DECIMALS),
            "OCC": self.dose_number + 1,
            "DV": np.where(is_censored, lloq[self.endpoint], dv),
            "AMT": amount,
            "RATE": amount / (design.duration or np.inf),
            "EVID": flag,
            "CMT": self.endpoint + 2,
            "DVID": pl.Series([None, *self.endpoints])[self.endpoint + 1],
            "MDV": flag,
            "CENS": is_censored.astype(np.int64),
            "DOSE": design.regimens[self.cohort, self.dose_number],
        }
        per_row = {name: values[self.subject] for name, values in self.covariates.items()}
        return pl.DataFrame(columns | per_row).with_columns(pl.col("DV").fill_nan(None))


def require_consistent(
    design: TrialDesign, endpoints: Sequence[str], covariates: Mapping[str, Covariate]
) -> None:
    """The design may only name endpoints and covariates that exist."""
    for name in design.sampling if isinstance(design.sampling, Mapping) else ():
        require_choice("sampling endpoint", name, endpoints)
    for name in design.limits:
        require_choice("lloq endpoint", name, endpoints)
    if clashes := [name for name in covariates if name in (*COLUMN_ROLES.values(), "DOSE")]:
        raise OptionError(f"The output has its own column {clashes[0]!r}. Rename that covariate.")
    weight = covariates.get(design.per_kg or "")
    if design.per_kg and not (weight and weight.range and weight.range[0] > 0):
        raise OptionError(
            f"Doses are per {design.per_kg!r}, so declare it with a range above zero: "
            f"covariates={{{design.per_kg!r}: spx.Covariate(range=..., source=...)}}."
        )


def rows_each(design: TrialDesign, endpoints: Sequence[str]) -> int:
    return len(design.times) + sum(len(design.visits(name)) for name in endpoints)


def require_size(design: TrialDesign, endpoints: Sequence[str], n_subjects: int) -> None:
    require_output_size("n_subjects", n_subjects, rows_each(design, endpoints))


def assign_cohorts(
    design: TrialDesign, n_subjects: int, sizes: Sequence[float] | None = None
) -> np.ndarray:
    weights = np.array(sizes or design.cohort_sizes or [1] * len(design.regimens))
    return np.repeat(np.arange(len(weights)), apportion(n_subjects, weights))


def lay_out(
    design: TrialDesign,
    endpoints: Sequence[str],
    cohort: np.ndarray,
    covariates: Mapping[str, pl.Series],
    rng: np.random.Generator,
    last_visit: np.ndarray | None = None,
) -> TrialRows:
    """Every subject's rows. `last_visit`, a nominal time each, replaces the design's drop-out."""
    n_subjects, dose_times = len(cohort), design.times
    planned = [*(design.visits(name) for name in endpoints), dose_times]
    nominal = np.concatenate(planned)
    endpoint = np.repeat([*range(len(endpoints)), DOSE_ROW], list(map(len, planned)))
    is_dose = endpoint == DOSE_ROW
    dose_number = design.dose_before(nominal)
    dose_number[is_dose] = np.arange(len(dose_times))

    # Endpoints that are due together share one visit: its time, and whether it is missed.
    visits, visit = np.unique(nominal, return_inverse=True)
    time = _visit_times(design, visits, n_subjects, rng)[:, visit]
    time[:, is_dose] = dose_times
    kept = (rng.random((n_subjects, len(visits))) >= design.missed_visits)[:, visit] | is_dose
    if last_visit is None:
        leaves = rng.permutation(n_subjects) < round(design.dropout * n_subjects)
        last = np.where(leaves, rng.uniform(dose_times[0], visits[-1], n_subjects), np.inf)
        kept &= time <= last[:, None]
    else:
        kept &= nominal <= np.maximum(last_visit, dose_times[0])[:, None]

    order = np.argsort(time, axis=1, kind="stable")  # samples are listed before a tied dose
    subject, place = np.nonzero(np.take_along_axis(kept, order, axis=1))
    slot = order[subject, place]
    amount = design.regimens[cohort[subject], dose_number[slot]]
    if design.per_kg:
        amount *= covariates[design.per_kg].to_numpy()[subject]
    return TrialRows(
        design=design,
        endpoints=tuple(endpoints),
        covariates=covariates,
        subject=subject,
        cohort=cohort[subject],
        endpoint=endpoint[slot],
        time=time[subject, slot],
        nominal=nominal[slot],
        dose_number=dose_number[slot],
        amount=amount,
    )


def roles_for(design: TrialDesign, covariates: Sequence[str]) -> Metadata:
    dose_role = "keep" if design.dose_escalation else "strata"
    own = {"covariates": covariates, "dose_covariate": design.per_kg, dose_role: "DOSE"}
    return Metadata(found=normalised(COLUMN_ROLES), declared=normalised(own))


def _visit_times(
    design: TrialDesign, visits: np.ndarray, n_subjects: int, rng: np.random.Generator
) -> np.ndarray:
    """A row per subject. Visits due at a dose, or before the first, keep their time."""
    doses = design.times
    following = np.searchsorted(doses, visits, side="right")
    anchor = np.where(following > 0, doses[following - 1], visits)
    scatter = rng.uniform(-1, 1, (n_subjects, len(visits))) * design.visit_window
    times = visits + (visits - anchor) * scatter
    return np.minimum(times, np.r_[doses, np.inf][following]).round(TIME_DECIMALS)
