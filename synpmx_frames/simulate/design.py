"""A public trial design: who gets which doses, and when they are sampled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from synpmx_frames.errors import OptionError
from synpmx_frames.options import require_between, require_whole
from synpmx_frames.simulate import inputs
from synpmx_frames.table.events import MAX_ADDL, TIME_DECIMALS
from synpmx_frames.table.results import Result
from synpmx_frames.table.study import MAX_ROWS


@dataclass(frozen=True, repr=False, kw_only=True)
class TrialDesign(Result):
    """A public protocol: who gets which doses, and when they are sampled.

    Parameters
    ----------
    dose_levels : list of float, optional
        One dose for each parallel cohort; 0 is placebo.
    dose_escalation : list, optional
        Instead of `dose_levels`: a sequence of doses within each subject, or one per cohort.
    cohort_sizes : list of int, optional
        The planned subjects in each cohort. Without it the cohorts are equal.
    per_kg : str, optional
        The covariate that multiplies each dose.
    n_doses : int, default 1
        How many doses each subject takes.
    dose_interval : float, default 24
        The time between doses.
    dose_times : list of float, optional
        When the doses are given, if they are not evenly spaced.
    duration : float, default 0
        The length of an infusion.
    sampling : list or dict
        Times after each dose; or one such list per dose, with None for no samples; or a mapping
        from endpoints to either. A sample at a dose's time is taken before the dose.
    visit_window : float, default 0.05
        The scatter in the time after dose, as a fraction of it.
    missed_visits : float, default 0
        The fraction of visits that are skipped.
    dropout : float, default 0
        The fraction of subjects who leave early.
    lloq : float or dict, optional
        The assay limit of `cp`, or a limit for each endpoint.
    source : str
        Where the numbers came from, such as a paper, a label or the protocol. It is required, and
        must not be the confidential data.

    Examples
    --------
    >>> design = spx.TrialDesign(
    ...     dose_levels=[0, 50], n_doses=2, sampling=[[1, 4], [0, 12]], source="protocol"
    ... )
    >>> design.visits("cp").tolist()
    [1.0, 4.0, 24.0, 36.0]
    """

    dose_levels: Sequence[float] | None = None
    dose_escalation: Sequence[Any] | None = None
    cohort_sizes: Sequence[int] | None = None
    per_kg: str | None = None
    n_doses: int | None = None
    dose_interval: float = 24
    dose_times: Sequence[float] | None = None
    duration: float = 0
    sampling: Any = None
    visit_window: float = 0.05
    missed_visits: float = 0
    dropout: float = 0
    lloq: float | Mapping[str, float] | None = None
    source: str = ""

    def __post_init__(self) -> None:
        inputs.require_source(self)
        if not isinstance(self.per_kg, str | None):
            raise OptionError(f"per_kg names a covariate, as in per_kg='WT', not {self.per_kg!r}.")
        self._store_doses()
        self._store_dose_times()
        if self.cohort_sizes is not None:
            sizes = self.cohort_sizes if inputs.is_list(self.cohort_sizes) else [self.cohort_sizes]
            for size in sizes:
                require_whole("Each of cohort_sizes", size)
                require_between("Each of cohort_sizes", size, 1, MAX_ROWS)
            inputs.store(self, cohort_sizes=tuple(np.array(list(sizes)).tolist()))
            if len(self.cohort_sizes) != len(self.regimens):
                raise OptionError(f"cohort_sizes needs {len(self.regimens)} sizes, one per cohort.")
        for name in ("visit_window", "missed_visits", "dropout"):
            require_between(name, getattr(self, name), 0, 1)
        if isinstance(self.sampling, Mapping) and self.sampling:
            sampling: Any = {str(k): self._checked_sampling(v) for k, v in self.sampling.items()}
        else:
            sampling = self._checked_sampling(self.sampling)
        limits = {"cp": self.lloq} if not isinstance(self.lloq, Mapping | None) else self.lloq
        inputs.store(
            self,
            sampling=sampling,
            duration=inputs.number("duration", self.duration, 0),
            lloq={str(k): inputs.number("lloq", v) for k, v in (limits or {}).items()},
        )

    @property
    def regimens(self) -> np.ndarray:
        """The planned amounts: a row per cohort and a column per dose."""
        if self.dose_escalation:
            return np.array(self.dose_escalation)
        return np.outer(np.array(self.dose_levels), np.ones(len(self.times)))

    @property
    def times(self) -> np.ndarray:
        """When the doses are given."""
        if self.dose_times:
            return np.array(self.dose_times)
        return np.round(np.arange(self.n_doses or 1) * float(self.dose_interval), TIME_DECIMALS)

    @property
    def planned_size(self) -> int | None:
        return sum(self.cohort_sizes) if self.cohort_sizes else None

    @property
    def limits(self) -> Mapping[str, float]:
        return self.lloq if isinstance(self.lloq, Mapping) else {}

    def visits(self, endpoint: str) -> np.ndarray:
        """The endpoint's nominal times on the study clock, in order and once each."""
        sampling = self.sampling
        if isinstance(sampling, Mapping):
            sampling = sampling.get(endpoint, ())
        if not any(map(inputs.is_list, sampling)):
            sampling = [sampling] * len(self.times)
        per_dose = zip(self.times, sampling, strict=True)
        times = [dose + np.array(after or ()) for dose, after in per_dose]
        return np.unique(np.concatenate(times).round(TIME_DECIMALS))

    def dose_before(self, times: np.ndarray) -> np.ndarray:
        """The number, from 0, of the last dose strictly before each time; 0 if there is none."""
        return (np.searchsorted(self.times, times) - 1).clip(0)

    def _store_doses(self) -> None:
        if self.dose_levels is not None and self.dose_escalation is None:
            levels = inputs.number_list("dose_levels", self.dose_levels, 0)
            inputs.store(self, dose_levels=levels)
        elif self.dose_levels is None and inputs.is_list(self.dose_escalation):
            given = list(self.dose_escalation)  # type: ignore[arg-type]
            rows = given if any(map(inputs.is_list, given)) else [given]
            sequences = tuple(inputs.number_list("dose_escalation", row, 0) for row in rows)
            if len(set(map(len, sequences))) > 1:
                raise OptionError("The sequences of dose_escalation must be equally long.")
            inputs.store(self, dose_escalation=sequences)
        else:
            raise OptionError("A TrialDesign takes one list: dose_levels or dose_escalation.")
        if not (self.dose_levels or (self.dose_escalation and self.dose_escalation[0])):
            raise OptionError("A TrialDesign needs at least one dose. Use 0 for placebo.")

    def _store_dose_times(self) -> None:
        inputs.number("dose_interval", self.dose_interval, positive=True)
        counts = {len(self.dose_escalation[0])} if self.dose_escalation else set()
        if self.dose_times is not None:
            times = np.round(inputs.number_list("dose_times", self.dose_times), TIME_DECIMALS)
            if not len(times) or (np.diff(times) <= 0).any():
                raise OptionError(f"dose_times must rise, not {self.dose_times!r}.")
            inputs.store(self, dose_times=tuple(times.tolist()))
            counts.add(len(times))
        if self.n_doses is not None:
            require_whole("n_doses", self.n_doses)
            require_between("n_doses", self.n_doses, 1, MAX_ADDL)
            counts.add(int(self.n_doses))
        if len(counts) > 1:
            raise OptionError("n_doses, dose_times and dose_escalation differ in number of doses.")
        inputs.store(self, n_doses=counts.pop() if counts else 1)

    def _checked_sampling(self, sampling: Any) -> tuple[Any, ...]:
        given = list(sampling) if inputs.is_list(sampling) else []
        if not any(map(inputs.is_list, given)):
            checked: tuple[Any, ...] = inputs.number_list("sampling", given)
            if checked:
                return checked
        elif len(given) != self.n_doses:
            raise OptionError(f"sampling has {len(given)} lists for {self.n_doses} doses.")
        else:
            checked = tuple(None if t is None else inputs.number_list("sampling", t) for t in given)
            if any(checked):
                return checked
        raise OptionError("sampling needs times after the dose, as in sampling=[0, 1, 4, 24].")
