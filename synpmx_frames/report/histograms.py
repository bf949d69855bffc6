"""The distribution of every endpoint and covariate: bars for levels, densities for the rest."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter
lazy from scipy.ndimage import gaussian_filter1d

from synpmx_frames import figures
from synpmx_frames.evaluate.distributions import variables
from synpmx_frames.options import known_names
from synpmx_frames.report import style
from synpmx_frames.table.cells import labels
from synpmx_frames.table.study import Study

MAX_DISTINCT_NUMBERS = 8
MAX_BARS = 12
DENSITY_POINTS = 256


def draw(
    sides: dict[str, Study],
    endpoints: list[str],
    covariates: str | Sequence[str] | None,
    log: bool | None,
) -> style.Drawing:
    source = next(iter(sides.values()))
    held = zip(*(variables(study, source) for study in sides.values()), strict=True)
    known = source.baseline.columns[1:]
    chosen = known if covariates is None else known_names("covariates", covariates, known)
    wanted = {"endpoint": endpoints, "covariate": chosen}
    shown = [each for each in held if each[0].name in wanted[each[0].role]]
    n_columns = 2 if len(shown) == 4 else min(len(shown), 3 if len(shown) <= 9 else 4)
    figure, grid = figures.panels(-(-len(shown) // n_columns), n_columns, 3, 2.1)
    for axes, each in zip(grid.flat, shown, strict=False):
        values = {side: variable.values for side, variable in zip(sides, each, strict=True)}
        name, pooled = each[0].name, pl.concat(values.values())
        if pooled.dtype == pl.String or pooled.drop_nulls().n_unique() <= MAX_DISTINCT_NUMBERS:
            _bars(axes, {side: labels(column) for side, column in values.items()})
        else:
            _densities(axes, {s: own.drop_nulls().to_numpy() for s, own in values.items()}, log)
        is_endpoint = each[0].role == "endpoint"
        title = style.endpoint_label(source, name) if is_endpoint else style.label(name)
        axes.set_title(title, loc="left")
    for unused in grid.flat[len(shown) :]:
        unused.remove()
    return figure, {side.capitalize(): Patch(color=style.COLOURS[side]) for side in sides}


def _bars(axes: Axes, values: dict[str, pl.Series]) -> None:
    counts = pl.concat(values.values()).alias("level").value_counts()
    commonest = counts.sort("count", "level", descending=[True, False])["level"].head(MAX_BARS)
    levels, height = style.in_natural_order(commonest), 0.8 / len(values)
    for at, (side, column) in enumerate(values.items()):
        shares = np.array([(column == level).sum() for level in levels]) / max(len(column), 1)
        places = np.arange(len(levels)) - 0.4 + (at + 0.5) * height
        axes.barh(places, shares, height * 0.92, color=style.COLOURS[side])
    style.tick_labels(axes, levels, 22)
    axes.invert_yaxis()
    axes.grid(visible=False, axis="y")
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if len(counts) > MAX_BARS:
        axes.set_xlabel(f"The commonest {MAX_BARS} of {len(counts):,} levels")


def _densities(axes: Axes, values: dict[str, np.ndarray], log: bool | None) -> None:
    """Gaussian kernels on a fine histogram, with one bandwidth so that shapes compare fairly."""
    pooled = np.concatenate(list(values.values()))
    if is_log := style.wants_log(pooled, log):
        style.log_scale(axes, "x", pooled)
        if (pooled <= 0).any():
            axes.set_xlabel("Values above zero")
        values = {side: np.log(own[own > 0]) for side, own in values.items()}
        pooled = np.concatenate(list(values.values()))
    bandwidth = 0.9 * (pooled.std() or 1) * (len(pooled) / len(values)) ** -0.2
    margin = 2 * bandwidth
    low = pooled.min() - margin if is_log or pooled.min() < 0 else max(pooled.min() - margin, 0)
    edges = np.linspace(low, pooled.max() + margin, DENSITY_POINTS + 1)
    centres = (edges[1:] + edges[:-1]) / 2
    x = np.exp(centres) if is_log else centres
    for side, own in values.items():
        shares = np.histogram(own, edges)[0] / max(len(own), 1)
        density = gaussian_filter1d(shares, bandwidth / (edges[1] - edges[0]))
        axes.fill_between(x, density, color=style.COLOURS[side], alpha=0.16, linewidth=0)
        axes.plot(x, density, color=style.COLOURS[side], linewidth=1.6, ls=style.DASHES[side])
    axes.set(yticks=[], ylim=(0, None))
    axes.spines["left"].set_visible(False)
