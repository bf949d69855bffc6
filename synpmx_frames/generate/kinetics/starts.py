"""Starting values: from a grid of one-compartment curves, and then from a smaller model."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from synpmx_frames.generate.kinetics import screen
from synpmx_frames.generate.kinetics.estimation import Start
from synpmx_frames.generate.kinetics.profiles import Profiles
from synpmx_frames.generate.kinetics.structure import Structure
from synpmx_frames.simulate import linear
from synpmx_frames.simulate.course import changes_of, inflow_of, sampling_of
from synpmx_frames.table import ragged

N_RATES = 14  # about a factor of two apart, which Gauss-Newton steps bridge
FRACTIONS = (0.8, 0.25)  # the bioavailabilities tried
START_SD = 0.4  # between and within subjects: wide, so that nobody starts as an outlier
MOST_ROUTES = 3  # of which every combination is tried; of more, each alone and all together


@dataclass(frozen=True)
class PooledCurve:
    """The best pooled curve of one structure."""

    structure: Structure
    typical: dict[str, float]
    gain: float  # in twice the log-likelihood over a level line, per sample
    gain_within: float  # the same within subjects alone


def pooled_curves(
    profiles: Profiles, early: float, late: float, *, choose_routes: bool
) -> list[PooledCurve]:
    """A curve for each way that the routes could enter, best first.

    They are compared on the log scale, where each subject may lie higher or lower. `early` and
    `late` are the times after a dose between which most samples lie.
    """
    doses, samples = profiles.doses, profiles.samples
    rates = np.geomspace(0.3 / np.clip(profiles.span, late, 30 * late), 4 / early, N_RATES)
    held = {}
    for route in np.unique(doses.route[doses.amount > 0]).tolist():
        given = doses[doses.route == route]
        sampling = sampling_of(given, samples.profile, samples.time, samples.follows)
        at_samples = np.repeat(rates[:, None], len(samples.time), axis=1)
        held[route] = linear.amounts(at_samples, inflow_of(changes_of(given), sampling))

    values, owner = samples.value.clip(0) / np.where(samples.cens == 1, 2, 1), profiles.owner
    shift = _low_value(profiles)  # so that the least precise values do not decide
    logs = np.log(values + shift)
    level_line = _deviances(logs[None], owner)
    infused = set(doses.route[doses.duration > 0].tolist())
    curves = []
    for structure in _structures(list(held), infused, choose_routes):
        grid, amounts = _grid(structure, rates, held)
        # The ratio of the means of square roots is swayed neither by zeros nor by the peaks.
        amounts = np.maximum(amounts, 0)
        volumes = (np.sqrt(amounts).sum(axis=1) / np.sqrt(values).sum()) ** 2
        errors = logs - np.log(amounts / volumes[:, None] + shift)
        gains = np.fmax(level_line - _deviances(errors, owner), -np.inf) / len(logs)
        best = np.argmax(gains[0])
        typical = {name: np.log(values[best]) for name, values in grid.items()}
        typical["v"] = np.log(volumes[best])
        typical["cl"] = typical.pop("k") + typical["v"]
        curves.append(PooledCurve(structure, typical, *gains.max(axis=1)))
    return sorted(curves, key=lambda curve: -curve.gain)


def _grid(
    structure: Structure, rates: np.ndarray, held: dict[int, np.ndarray]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The values tried, and for each set of them the central amounts. Absorption is the faster."""
    direct, oral = (np.sum([held[r] for r in own], 0) for own in (structure.direct, structure.oral))
    if not structure.oral:
        return {"k": rates}, direct
    slow, fast = np.triu_indices(N_RATES, 1)
    k, ka = rates[slow], rates[fast]
    amounts = (oral[slow] - oral[fast]) * (ka / (ka - k))[:, None]
    if not structure.direct:
        return {"k": k, "ka": ka}, amounts
    n = len(FRACTIONS)
    grid = {"k": np.tile(k, n), "ka": np.tile(ka, n), "f": np.repeat(FRACTIONS, len(k))}
    return grid, np.concatenate([direct[slow] + f * amounts for f in FRACTIONS])


def _structures(routes: list[int], infused: set[int], choose: bool) -> Iterator[Structure]:
    n = len(routes)
    is_few = n <= MOST_ROUTES
    sizes = [size for size in range(1, n + 1) if size == n or (choose and (is_few or size == 1))]
    for chosen in (chosen for size in sizes for chosen in combinations(routes, size)):
        free = [route for route in chosen if route not in infused]
        ways = product((0, 1), repeat=len(free)) if is_few else [[0] * len(free), [1] * len(free)]
        for is_oral in ways:
            oral = tuple(route for route, flag in zip(free, is_oral, strict=True) if flag)
            yield Structure(1, tuple(route for route in chosen if route not in oral), oral)


def _deviances(errors: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Of each row of errors: with a variance between subjects too, and within subjects alone."""
    starts = np.flatnonzero(ragged.opens(owner))
    counts = np.diff(starts, append=len(owner))
    means = np.add.reduceat(errors, starts, axis=1) / counts
    df = len(owner) - len(starts)
    within = (np.einsum("ij,ij->i", errors, errors) - means**2 @ counts) / max(df, 1)
    # The grid is too coarse to get within 10%, so nothing is gained by less.
    within = df * np.log(within + 0.01)
    return np.array([within + len(starts) * np.log(means.var(axis=1) + 0.01), within])


def _low_value(profiles: Profiles) -> float:
    return np.quantile(profiles.value[profiles.value > 0], 0.1)


def first_start(curve: PooledCurve, profiles: Profiles) -> Start:
    typical = np.array([curve.typical[name] for name in curve.structure.names])
    floor = _low_value(profiles)
    modes = np.tile(typical, (profiles.shape[0], 1))
    return Start(
        curve.structure, typical, START_SD**2 * np.eye(len(typical)), START_SD, floor, modes
    )


def start_from(fitted: Start, structure: Structure, profiles: Profiles, early: float) -> Start:
    """A start for a structure that differs in one part. `early` is a short time after a dose."""
    fitted = _without_flip_flop(fitted)
    old = fitted.structure.parameters(fitted.typical)
    new = {"ka": 3 / early, "f": FRACTIONS[0], "tlag": 1.0} | old
    new["ka"] = min(new["ka"], 3 / early)  # any faster, the samples would not feel a change in it
    if structure.compartments == 2 and "q" not in old:
        # Part of the volume moves to the periphery. With less in the centre, absorption is slower.
        new |= {"v": 0.6 * old["v"], "v2": 0.6 * old["v"], "q": 1.5 * old["cl"]}
        new["ka"] = 0.7 * new["ka"]
    if structure.compartments == 3 and "q3" not in old:
        # The peripheral compartment splits into a faster and a slower one.
        new |= {"v": 0.8 * old["v"], "v2": 0.5 * old["v2"]}
        new |= {"q3": 0.3 * old["q"], "v3": 0.8 * old["v2"]}
    typical = np.log([float(new[name]) for name in structure.names])
    shared = np.array([[a == b for b in structure.names] for a in fitted.structure.names], float)
    # Every parameter gets some room to move, and a new one the most.
    room = START_SD**2 * np.diag(1 - 0.8 * shared.sum(axis=0))
    omega = 0.7 * shared.T @ fitted.omega @ shared + room
    modes = typical + (fitted.modes - fitted.typical) @ shared
    sigma, floor = fitted.sigma, fitted.floor
    if structure.lag:
        # A lag has many local optima. It starts afresh, with an error that forgives early samples.
        typical[-1], modes[:, -1] = _log_lags(profiles, early)
        sigma, floor = min(sigma, START_SD), max(floor, _low_value(profiles))
    return Start(structure, typical, omega, sigma, floor, modes)


def for_subjects(fitted: Start, subjects: np.ndarray, everyone: Profiles) -> Start:
    """The same population, in which those who were not among the fitted `subjects` are typical."""
    fitted = _without_flip_flop(fitted)
    modes = np.tile(fitted.typical, (len(everyone.subjects), 1))
    if fitted.structure.lag:
        modes[:, -1] = np.minimum(modes[:, -1], np.log(0.7 * _onsets(everyone)[1]))
    modes[everyone.subjects.searchsorted(subjects)] = fitted.modes
    return Start(fitted.structure, fitted.typical, fitted.omega, fitted.sigma, fitted.floor, modes)


def shows_late(profiles: Profiles) -> bool:
    """Whether some subject's earliest sample after a dose shows no drug."""
    first, onset = _onsets(profiles)
    return bool((np.isfinite(onset) & (onset > first)).any())


def _without_flip_flop(fitted: Start) -> Start:
    """With one compartment and oral doses, ka and cl / v can swap. Make ka the faster in all."""
    if fitted.structure.compartments > 1 or fitted.structure.direct:
        return fitted
    swap = np.eye(len(fitted.omega))
    swap[1:3, :3] = [[1, 0, -1], [1, -1, 0]]  # v becomes cl / ka, and ka becomes cl / v
    logs = np.vstack([fitted.typical, fitted.modes])
    is_slow = logs[:, 2] < logs[:, 0] - logs[:, 1]
    logs[is_slow] = logs[is_slow] @ swap.T
    omega = swap @ fitted.omega @ swap.T if is_slow[0] else fitted.omega
    return Start(fitted.structure, logs[0], omega, fitted.sigma, fitted.floor, logs[1:])


def _log_lags(profiles: Profiles, early: float) -> tuple[float, np.ndarray]:
    """The typical lag, and each subject's: a little before the drug first shows in them.

    A later start could not recover, since a sample before the lag has no slope to follow.
    """
    first, onset = _onsets(profiles)
    seen = onset[(first <= 2 * early) & np.isfinite(onset)]
    typical = 0.6 * (np.median(seen) if len(seen) else early)
    return np.log(typical), np.log(np.minimum(typical, 0.7 * onset))


def _onsets(profiles: Profiles) -> tuple[np.ndarray, np.ndarray]:
    """Per subject, the shortest time after a dose with a sample, and with a sample showing drug."""
    since = profiles.padded(screen.since_dose(profiles.doses, profiles.samples))
    since[~(since > 0)] = np.inf
    shows = profiles.is_measured & (profiles.value > 0.02 * profiles.value.max(axis=1)[:, None])
    return since.min(axis=1), np.where(shows, since, np.inf).min(axis=1)
