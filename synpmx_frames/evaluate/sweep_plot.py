"""The figure of a sweep."""

import polars as pl
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from synpmx_frames import figures


def draw(means: pl.DataFrame, metrics: list[str], is_restricted: bool) -> Figure:
    names = means["generator"].unique(maintain_order=True).to_list()
    sizes = means["n_train"].unique().sort().to_numpy()
    colours = ScalarMappable(Normalize(sizes[0] - 1, sizes[-1] + 1), "viridis")
    lines = means.group_by("metric", "generator", "n_train", maintain_order=True)
    with figures.theme():
        figure, grid = figures.panels(len(metrics), len(names), 3.6, 1.8, sharex=True, sharey="row")
        for (metric, name, n_train), line in lines:
            axes, colour = grid[metrics.index(metric), names.index(name)], colours.to_rgba(n_train)
            axes.plot(line["n_synthetic"], line["value"], ".-", markersize=3, color=colour)
        for axes, metric in zip(grid[:, 0], metrics, strict=True):
            axes.set_ylabel(metric)
        for top, bottom, name in zip(grid[0], grid[-1], names, strict=True):
            top.set_title(name, loc="left")
            bottom.set_xlabel("synthetic rows")
        figures.finish(figure, {}, is_restricted)
        figure.colorbar(
            colours, ax=grid, ticks=sizes, label="training rows", aspect=40, fraction=0.06
        )
    return figure
