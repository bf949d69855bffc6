"""Each person's own estimate of how far the public model is off, as a log multiplier.

Every loop runs a fixed number of times and every sum stays within a person, so nobody's value
depends on anybody else. NaN means that a person has no value.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from synpmx_frames.privacy.declarations import Prior, Priors
from synpmx_frames.privacy.people import People, Samples
from synpmx_frames.simulate.course import Dosing, chart
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.simulate.model import PD_PARAMETERS, StructuralModel
from synpmx_frames.simulate.predict import predict
from synpmx_frames.table import ragged

MIN_SAMPLES = 3
WIDENING = 1.0  # of a log prior range, on each side
NEWTON_STEPS = 8
NUDGE = 0.01
Predictor = Callable[[Mapping[str, np.ndarray]], np.ndarray]


def corrected_parameters(model: StructuralModel, correction: str) -> list[str]:
    """The parameters that a correction multiplies; the first one's variability sets its window."""
    if correction == "pd":
        scaled = ["baseline", "kin", "plateau", "slope"] + ["emax"] * (model.pd == "emax")
        return [name for name in scaled if name in PD_PARAMETERS.get(model.pd or "", ())]
    if model.ode:
        names = [model.ode.clearance if correction == "pk" else model.ode.volume or ""]
    else:
        names = ["cl", "vmax"] if correction == "pk" else ["v", "v2", "v3"]
    return [name for name in names if name in model.typical]


def corrected(model: StructuralModel, multipliers: Mapping[str, float]) -> StructuralModel:
    typical = dict(model.typical)
    for correction, multiplier in multipliers.items():
        for name in corrected_parameters(model, correction):
            typical[name] *= multiplier
    return replace(model, typical=typical)


@dataclass(frozen=True)
class Comparison:
    """One endpoint's samples, set against what the model predicts for them."""

    model: StructuralModel
    design: TrialDesign
    people: People
    samples: Samples
    floor: np.ndarray  # the LLOQ, under observations and predictions alike
    endpoint: str
    is_confidential: bool

    @property
    def observed(self) -> np.ndarray:
        return np.where(self.samples.cens == 1, self.floor, np.maximum(self.samples.dv, self.floor))

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Sums within people: a column per person for each row of `values`."""
        return np.array([self.people.total(self.samples.person, row) for row in values])

    def predictor(self, copies: int) -> Predictor:
        """A function from log multipliers (copies by people) to predictions (copies by samples)."""
        people, model, doses = self.people, self.model, self.people.doses
        copy = np.arange(copies)

        def numbered(profile: np.ndarray) -> np.ndarray:
            return (profile * copies + copy[:, None]).ravel()

        own = model.parameters(people.covariates, people.n)
        typical = {name: np.repeat(values[people.owner], copies) for name, values in own.items()}
        used = np.isin(doses.profile, self.samples.profile)
        unstated = self.design.duration if model.route == "infusion" else 0
        duration = np.where(doses.duration > 0, doses.duration, unstated)
        columns = (np.tile(x[used], copies) for x in (doses.time, doses.amount, duration))
        dosing = Dosing(numbered(doses.profile[used]), *columns)
        times = np.tile(self.samples.time, copies)
        course = chart(model, typical, dosing, numbered(self.samples.profile), times)
        is_pd = np.full(len(times), self.endpoint == "pd")

        def predicted(logs: Mapping[str, np.ndarray]) -> np.ndarray:
            parameters = dict(typical)
            for correction, log in logs.items():
                for name in corrected_parameters(model, correction):
                    parameters[name] = typical[name] * np.exp(log.T[people.owner].ravel())
            apart = copies if self.is_confidential else None
            values = predict(model, parameters, course, is_pd, apart).reshape(copies, -1)
            return np.maximum(values * model.residual[self.endpoint].mean_ratio, self.floor)

        return predicted


def compare(
    model: StructuralModel,
    design: TrialDesign,
    people: People,
    endpoint: str,
    is_confidential: bool = True,
) -> Comparison:
    """Keeps the samples of those people who have enough of them."""
    samples = people.samples
    keep = (samples.endpoint == model.endpoints.index(endpoint)) & (samples.cens >= 0)
    if endpoint == "cp":
        keep &= np.isin(samples.profile, people.doses.profile[people.doses.amount > 0])
    samples = samples[keep]
    is_censored, unlimited = samples.cens == 1, 0 if endpoint == "cp" else -np.inf
    own = ragged.group_max(
        samples.dv[is_censored], samples.person[is_censored], people.n, unlimited
    )
    floor = np.maximum(design.limits.get(endpoint, own[samples.person]), unlimited)
    floor = np.broadcast_to(floor, samples.dv.shape)
    is_quantified = ~is_censored & (samples.dv >= floor) & (samples.dv > unlimited)
    if endpoint == "cp":
        is_quantified &= samples.last_dose >= 0
    enough = people.total(samples.person) >= (MIN_SAMPLES if endpoint == "cp" else 1)
    keep = (enough & (people.total(samples.person, is_quantified) > 0))[samples.person]
    kept = (samples[keep], floor[keep])
    return Comparison(model, design, people, *kept, endpoint, is_confidential)


@np.errstate(all="ignore")
def clearance_values(pk: Comparison, prior: Prior) -> np.ndarray:
    """The multiplier on clearance at which the model's trapezoid AUC equals the person's."""
    # The ODE solver takes one person at a time, but many of their candidates at little extra cost.
    is_stacked = not pk.model.is_linear and (not pk.model.ode or pk.model.ode.vectorised)
    copies, rounds = (33, 1) if is_stacked and pk.is_confidential else (1, 7)
    predicted, weight = pk.predictor(copies), _trapezoid_weights(pk)
    target = pk.totals(weight * pk.observed[None])
    low, high = _widened(prior)
    people = np.arange(pk.people.n)

    def excess(logs: np.ndarray) -> np.ndarray:
        return np.log(pk.totals(weight * predicted({"pk": logs})).clip(1e-300) / target)

    # The AUC falls as clearance rises. Narrow the bracket, then interpolate within it.
    grid = np.linspace(low, high, max(copies, 2))[:, None] + np.zeros(pk.people.n)
    gaps = np.concatenate([excess(part) for part in np.split(grid, len(grid) // copies)])
    is_usable = np.isfinite(gaps).all(axis=0)
    for remaining in reversed(range(rounds)):
        left = (gaps[1:-1] > 0).sum(axis=0)
        grid, gaps = (x[[left, left + 1], people] for x in (grid, gaps))
        if remaining:
            middle = grid.mean(axis=0, keepdims=True)
            grid, gaps = np.insert(grid, 1, middle, 0), np.insert(gaps, 1, excess(middle), 0)
    fraction = np.where(gaps[0] <= 0, 0, np.where(gaps[1] > 0, 1, gaps[0] / (gaps[0] - gaps[1])))
    return np.where(is_usable, grid[0] + fraction * (grid[1] - grid[0]), np.nan)


@np.errstate(all="ignore")
def clearance_and_volume_values(pk: Comparison, clearance: Prior, volume: Prior) -> np.ndarray:
    """The two multipliers that match both a person's AUC and its mean time after dose.

    The second condition is the curve's shape, which tells a large volume from a fast clearance.
    """
    samples = pk.samples
    after_dose = samples.time - ragged.pick(pk.people.doses.time, samples.last_dose)
    weight, after_dose = _trapezoid_weights(pk), np.nan_to_num(after_dose)

    def moments(values: np.ndarray) -> np.ndarray:
        area = pk.totals(weight * values)
        return np.log([area, pk.totals(weight * after_dose * values) / area])

    predicted, target = pk.predictor(3), moments(pk.observed[None])
    start = clearance_values(pk, clearance)
    logs, is_usable = np.array([np.nan_to_num(start), np.zeros_like(start)]), ~np.isnan(start)
    low, high = np.array([_widened(clearance), _widened(volume)]).T[:, :, None]
    probes = NUDGE * np.eye(3)[1:, :, None]
    for _ in range(NEWTON_STEPS):
        trial = logs[:, None] + probes
        gaps = moments(predicted({"pk": trial[0], "volume": trial[1]})) - target
        (a, b), (c, d) = (gaps[:, 1:] - gaps[:, :1]) / NUDGE
        area, shape = gaps[:, 0]
        # Where the samples say nothing of shape, the determinant vanishes and so does the step.
        determinant = a * d - b * c
        step = np.array([b * shape - d * area, c * area - a * shape])
        step *= determinant / (determinant**2 + 1e-8)
        is_usable &= np.isfinite(step).all(axis=0)
        step = np.where(is_usable, step / np.maximum(np.abs(step).max(axis=0), 1), 0)
        logs = (logs + step).clip(low, high)
    return np.where(is_usable, logs, np.nan)


@np.errstate(all="ignore")
def response_values(pd: Comparison) -> np.ndarray:
    """The person's mean response over the model's."""
    values = np.log(pd.totals(pd.observed[None]) / pd.totals(pd.predictor(1)({})))[0]
    return np.where(np.isfinite(values), values, np.nan)


@np.errstate(all="ignore")
def misfit(compared: Comparison, priors: Priors) -> tuple[float, float]:
    """For the typical person, observed over predicted, and the fold that no correction can close.

    The second is 1 where the priors reach the data. Only the confidential preflight asks.
    """
    n, is_pd = compared.people.n, compared.endpoint == "pd"
    weight = 1 if is_pd else _trapezoid_weights(compared)
    observed = compared.totals(weight * compared.observed[None])

    def log_ratios(comparison: Comparison, logs: Mapping[str, Sequence[float]]) -> np.ndarray:
        each = {name: np.outer(ends, np.ones(n)) for name, ends in logs.items()}
        predicted = comparison.predictor(2 if logs else 1)(each)
        ratios = np.log(observed / comparison.totals(weight * predicted))
        ratios = ratios[:, np.isfinite(ratios).all(axis=0)]
        return np.median(ratios, axis=1) if ratios.size else np.zeros(1)

    ends = {name: p.log_range for name, p in priors.given.items() if (name == "pd") == is_pd}
    at_ends = log_ratios(compared, ends)
    unfloored = replace(compared, floor=np.full(len(compared.floor), -np.inf))
    return np.exp(log_ratios(unfloored, {})[0]), np.exp(max(at_ends.min(), -at_ends.max(), 0))


def _widened(prior: Prior) -> tuple[float, float]:
    low, high = prior.log_range
    return low - WIDENING, high + WIDENING


def _trapezoid_weights(pk: Comparison) -> np.ndarray:
    """Trapezoids, shrunk where they span doses: two samples say little of the days between them."""
    samples, doses = pk.samples, pk.people.doses
    gap = (samples.time - ragged.previous(samples.time)).clip(0) * ~ragged.opens(samples.run)
    taken = ragged.pick(ragged.position_in_run(doses.profile), samples.last_dose, 0)
    spanned = (taken - ragged.previous(taken)) * ~ragged.opens(samples.profile)
    gap /= (1 + spanned) ** 2
    return (gap + np.roll(gap, -1)) / 2
