"""Find the `closeness` at which a generator's output scores a chosen value."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.figure import Figure

from synpmx_frames.errors import GenerationError, OptionError, PrivacyError, warn
from synpmx_frames.evaluate import metrics
from synpmx_frames.evaluate.features import subject_tables
from synpmx_frames.evaluate.metrics.base import generator
from synpmx_frames.evaluate.metrics.inputs import without_identifiers
from synpmx_frames.generate.avatar import fit_avatar
from synpmx_frames.generate.flat import TableSynthesizer
from synpmx_frames.generate.summary import trial_summary
from synpmx_frames.options import require_between, require_choice, require_whole
from synpmx_frames.progress import progress, shows_progress
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived, reads_real_data
from synpmx_frames.table.results import Result
from synpmx_frames.table.study import open_study
lazy from synpmx_frames import figures

type Measure = Callable[..., float | metrics.Metric]
METRICS: dict[str, Measure] = {
    "auc": metrics.discriminator_auc,
    "dcr": metrics.dcr_ratio,
    "pmse": metrics.pmse,
    "marginal": metrics.marginal,
}
PRIVATE_METHODS = ("calibrated", "empirical")
GRID = tuple(step / 10 for step in range(11))
# One draw of a small table scores too unevenly to aim with, so draws are averaged up to this size.
ROWS_TO_AVERAGE, MAX_REPEATS = 2_000, 32
MIN_RECHECKS = 3


@dataclass(frozen=True, repr=False)
class Calibration(Result):
    """The evaluated `closeness` whose score came nearest the `target`.

    `fresh` is the mean score there on seeds that the search never used, and `fresh_sd` the spread
    of single draws. `crossings` lists each grid interval that holds the target, and `path` every
    evaluation in order.
    """

    closeness: float
    achieved: float
    target: float
    metric: str
    fresh: float
    fresh_sd: float
    attainable: tuple[float, float]
    crossings: tuple[tuple[float, float], ...]
    method: str
    repeats: int
    seed: int
    restricted: bool
    path: Frame

    def title(self) -> str:
        return "Closeness calibration"

    def shown(self) -> dict[str, Any]:
        shown = super().shown() | {"attainable": "{:.4g} to {:.4g}".format(*self.attainable)}
        shown["crossings"] = [f"{low:g} to {high:g}" for low, high in self.crossings] or "none"
        return {name: part for name, part in shown.items() if name != "path"}

    def plot(self) -> Figure:
        """The score against closeness, with the target and the chosen point."""
        path = frames.to_polars(self.path).sort("closeness")
        with figures.theme():
            figure, [[axes]] = figures.panels(1, 1, 6, 3.4)
            [line] = axes.plot(path["closeness"], path["value"], ".-")
            target = axes.axhline(self.target, color=figures.GREY, linestyle="--")
            [chosen] = axes.plot(self.closeness, self.achieved, "o", markersize=9)
            fresh = axes.errorbar(self.closeness, self.fresh, self.fresh_sd, fmt="k_", capsize=3)
            axes.set(xlabel="closeness (1 is unperturbed)", ylabel=self.metric)
            key = {
                "evaluated": line,
                f"target {self.target:g}": target,
                f"closeness {self.closeness:.3g}": chosen,
                "fresh seeds, with SD": fresh,
            }
            figures.finish(figure, key, self.restricted)
        return figure


@dataclass(frozen=True)
class Search:
    """A checked request. It is built before the generator is fitted, so bad options fail fast."""

    data: Frame
    target: float
    metric: str | Measure
    method: str
    n: int | None
    grid: Iterable[float]
    refine: int
    max_rows: int
    repeats: int | None
    seed: int

    def __post_init__(self) -> None:
        if self.method in PRIVATE_METHODS or frames.metadata_of(self.data).provenance.release:
            raise PrivacyError(
                "A differentially private release cannot be calibrated: tuning against the source "
                "reads it outside the privacy accounting. Choose epsilon with df.pmx.preflight()."
            )
        require_between("target", self.target, -1e300, 1e300)
        if not callable(self.metric):
            require_choice("metric", self.metric, list(METRICS))
        grid = list(self.grid) if isinstance(self.grid, Iterable) else []
        for closeness in grid:
            require_between("Each value of grid", closeness, 0, 1)
        if len(set(grid)) < 2:
            raise OptionError("grid must list at least two different closeness values.")
        object.__setattr__(self, "grid", sorted(set(map(float, grid))))
        least = {"n": 1, "refine": 0, "max_rows": 10, "repeats": 1, "seed": 0}
        for name, smallest in least.items():
            if getattr(self, name) is not None or name not in ("n", "repeats"):
                require_whole(name, getattr(self, name), smallest)

    def run(
        self,
        n_real: int,
        draw: Callable[..., Frame],
        flattened: Callable[[Frame], tuple[Frame, Frame, dict[str, Any]]],
    ) -> Calibration:
        """`flattened` turns a draw into the two tables that a named metric compares."""
        n, rng = min(self.n or n_real, self.max_rows), generator(self.seed)
        repeats = self.repeats or min(-(-ROWS_TO_AVERAGE // n), MAX_REPEATS)
        compared = np.sort(rng.permutation(n_real)[: self.max_rows])

        def scores(closeness: float, seeds: range) -> list[float]:
            found = []
            for seed in seeds:
                synthetic = draw(n, seed=seed, closeness=closeness)
                if callable(self.metric):
                    found.append(_number(self.metric(self.data, synthetic)))
                else:
                    real, synthetic, options = flattened(synthetic)
                    real = frames.take(real, compared)
                    found.append(_number(METRICS[self.metric](real, synthetic, **options)))
            return found

        seeds = range(self.seed, self.seed + repeats)
        path, crossings = self._path(lambda closeness: float(np.mean(scores(closeness, seeds))))
        # Of equally good points, the least perturbed.
        closeness, achieved, _ = min(path, key=lambda p: (abs(p[1] - self.target), -p[0]))
        table = pl.DataFrame(path, ["closeness", "value", "step"], orient="row")
        values = table["value"].to_list()
        name = self.metric if isinstance(self.metric, str) else _name_of(self.metric)
        if not crossings:
            warn(
                f"No closeness on the grid gives {name} = {self.target:g}: it ranges from "
                f"{min(values):.3g} to {max(values):.3g}. The nearest point is returned."
            )
        fresh = scores(closeness, range(seeds.stop, seeds.stop + max(repeats, MIN_RECHECKS)))
        return Calibration(
            closeness=closeness,
            achieved=achieved,
            target=float(self.target),
            metric=name,
            fresh=float(np.mean(fresh)),
            fresh_sd=float(np.std(fresh, ddof=1)),
            attainable=(min(values), max(values)),
            crossings=tuple(crossings),
            method=self.method,
            repeats=repeats,
            seed=self.seed,
            restricted=reads_real_data(self.data),
            path=derived(table, self.data),
        )

    def _path(
        self, score: Callable[[float], float]
    ) -> tuple[list[tuple[float, float, str]], list[tuple[float, float]]]:
        """Every evaluation, and the grid intervals that hold the target."""
        path = [(point, score(point), "grid") for point in progress(self.grid, "Calibrating")]
        brackets = [
            (low, high)
            for low, high in pairwise(path)
            # A grid point on the target belongs to the interval that it ends.
            if self._is_between(low[1], high[1]) and (low[1] != self.target or low is path[0])
        ]
        if brackets and self.refine:
            low, high = brackets[0]
            for _ in progress(range(self.refine), "Refining"):
                middle = (low[0] + high[0]) / 2
                path.append(point := (middle, score(middle), "bisection"))
                low, high = (low, point) if self._is_between(low[1], point[1]) else (point, high)
            share = (self.target - low[1]) / (high[1] - low[1]) if high[1] != low[1] else 0.5
            guess = low[0] + share * (high[0] - low[0])
            path.append((guess, score(guess), "interpolation"))
        return path, [(low[0], high[0]) for low, high in brackets]

    def _is_between(self, first: float, second: float) -> bool:
        return min(first, second) <= self.target <= max(first, second)


@shows_progress
def calibrate_closeness(
    data: Frame,
    target: float,
    *,
    metric: str | Measure = "auc",
    method: str = "avatar",
    n: int | None = None,
    grid: Iterable[float] = GRID,
    refine: int = 4,
    max_rows: int = 2_000,
    repeats: int | None = None,
    seed: int = 1,
) -> Calibration:
    """Find the `closeness` at which `spx.synthesize_table` scores `target` on a metric.

    Parameters
    ----------
    data : DataFrame
        A table with a row a subject.
    target : float
        The score to aim for.
    metric : {"auc", "dcr", "pmse", "marginal"} or callable, default "auc"
        The discriminator, the DCR ratio, the pMSE ratio, the marginal distance, or a function of
        the real and synthetic tables.
    method : str, default "avatar"
        A method of `spx.synthesize_table`.
    n : int, optional
        The rows in each draw. By default, as many as the source has.
    grid : list of float, default 0 to 1 by 0.1
        The values of closeness that are scored first.
    refine : int, default 4
        How often to halve the first interval that holds the target, before interpolating.
    max_rows : int, default 2000
        The most rows that are compared on each side.
    repeats : int, optional
        Draws to average at each point. By default, more for a smaller table.
    seed : int, default 1
        Every point is scored on the same random numbers.

    Returns
    -------
    Calibration
        The `closeness` found, the score `achieved` there, and the whole `path`, with a `plot()`. It
        is not releasable.

    Examples
    --------
    >>> table = spx.example(40).pmx.subjects()[["WT", "AGE"]]
    >>> found = spx.calibrate_closeness(table, 0.1, metric="marginal", grid=[0, 1], repeats=1)
    >>> 0 <= found.closeness <= 1
    True
    """
    data = frames.collected(data)
    search = Search(data, target, metric, method, n, grid, refine, max_rows, repeats, seed)
    real = without_identifiers(data, "df.pmx.calibrate_closeness(target)")
    fitted = TableSynthesizer(method=method, keep=frames.column_names(data)).fit(data)
    return search.run(len(data), fitted.sample, lambda synthetic: (real, synthetic, {}))


def calibrate_study(
    frame: Frame,
    target: float,
    *,
    metric: str | Measure = "auc",
    method: str = "avatar",
    n: int | None = None,
    grid: Iterable[float] = GRID,
    refine: int = 4,
    max_rows: int = 2_000,
    repeats: int | None = None,
    seed: int = 1,
    **options: Any,
) -> Calibration:
    """Find the `closeness` at which a generator scores `target` on a metric.

    A named metric compares `df.pmx.features()`. A function is given the two event tables.

    Parameters
    ----------
    target : float
        The score to aim for.
    metric : {"auc", "dcr", "pmse", "marginal"} or callable, default "auc"
        The discriminator, the DCR ratio, the pMSE ratio, the marginal distance, or a function of
        the real and synthetic tables.
    method : {"avatar", "pca"}, default "avatar"
        The generator.
    n : int, optional
        The subjects in each draw. By default, as many as the source has.
    grid : list of float, default 0 to 1 by 0.1
        The values of closeness that are scored first.
    refine : int, default 4
        How often to halve the first interval that holds the target, before interpolating.
    max_rows : int, default 2000
        The most subjects that are compared on each side.
    repeats : int, optional
        Draws to average at each point. By default, more for a smaller table.
    seed : int, default 1
        Every point is scored on the same random numbers.
    **options
        Passed to the generator.

    Returns
    -------
    Calibration
        The `closeness` found, the score `achieved` there, and the whole `path`, with a `plot()`. It
        is not releasable.

    Examples
    --------
    >>> found = spx.example(16).pmx.calibrate_closeness(0.6, grid=[0, 1], refine=0, repeats=1)
    >>> found.closeness in (0, 1)
    True
    """
    source = open_study(frame)
    search = Search(source.frame, target, metric, method, n, grid, refine, max_rows, repeats, seed)
    fitters: dict[str, Callable[..., Any]] = {"avatar": fit_avatar, "pca": trial_summary}
    require_choice("method", method, list(fitters))
    fitted = fitters[method](source.frame, **options)

    def flattened(synthetic: Frame) -> tuple[Frame, Frame, dict[str, Any]]:
        features = subject_tables(source, open_study(synthetic, like=source))
        weights = {"weights": features.weights} if metric == "dcr" else {}
        return features.tables[0], features.tables[1], weights

    return search.run(source.events.n_subjects, fitted.generate, flattened)


def _number(score: Any) -> float:
    if isinstance(score, metrics.Metric):
        if score.value is None:
            raise GenerationError(f"The metric cannot be computed. {score.reason}")
        score = score.value
    if not isinstance(score, Real) or not np.isfinite(float(score)):
        raise OptionError(
            f"metric must return a finite number or a result of spx.metrics, not "
            f"{score if isinstance(score, Real) else type(score).__name__}."
        )
    return float(score)


def _name_of(function: Measure) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else "metric"
