"""The empty figure on which the tuning tools draw their results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def blank_figure(
    n_rows: int, n_columns: int, inches: tuple[float, float], restricted: bool, **options: Any
) -> tuple[Figure, Any]:
    from matplotlib import pyplot

    figure, grid = pyplot.subplots(
        n_rows, n_columns, figsize=inches, layout="constrained", squeeze=False, **options
    )
    pyplot.close(figure)  # so that pyplot does not keep it alive, and a notebook shows it once
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    if restricted:
        figure.suptitle("From real data: not releasable", x=0.995, ha="right", size=8, color="red")
    return figure, grid
