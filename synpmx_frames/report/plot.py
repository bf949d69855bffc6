"""Choosing and laying out a plot. The modules that draw load matplotlib, so they load on use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from synpmx_frames.errors import OptionError, ValidationError
from synpmx_frames.evaluate.sides import open_sides
from synpmx_frames.evaluate.timeline import observed_endpoints
from synpmx_frames.options import known_names, require_choice
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import reads_real_data

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CURVE_OPTIONS = ("x", "endpoints", "by", "overlay", "log")
OPTIONS_OF = {
    "profiles": CURVE_OPTIONS,
    "bands": CURVE_OPTIONS,
    "distributions": ("endpoints", "covariates", "log"),
    "schedule": ("endpoints", "coarsen"),
}


def plot(
    frame: Frame,
    synthetic: Frame | None = None,
    *,
    kind: str = "profiles",
    x: str | None = None,
    endpoints: str | Sequence[str] | None = None,
    covariates: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
    overlay: bool | None = None,
    log: bool | None = None,
    coarsen: bool | None = None,
) -> Figure:
    """Draw the table, beside the synthetic one if it is given, as a matplotlib Figure.

    `kind` is "profiles" (each subject's curve), "bands" (5th, 50th and 95th percentiles),
    "distributions" or "schedule". Profiles and bands run over `x="time"` or `x="tad"`, the time
    after dose; `by` gives each stratum a panel and `overlay` puts both tables in one. `log`
    overrides the choice of scale, `covariates` picks among the distributions, and `coarsen` moves
    a schedule to the nominal grid.

        study.pmx.plot(syn, kind="bands", x="tad", by="ARM").savefig("bands.png")
    """
    from synpmx_frames import figures
    from synpmx_frames.report import curves, histograms, schedule_map

    require_choice("kind", kind, list(OPTIONS_OF))
    given: dict[str, Any] = {"x": x, "by": by, "overlay": overlay, "log": log, "coarsen": coarsen}
    given["covariates"] = covariates
    for option, value in given.items():
        if value is not None and option not in OPTIONS_OF[kind]:
            raise OptionError(f"kind={kind!r} does not use {option}. Leave it out.")
    sides = open_sides(frame, synthetic)
    known = observed_endpoints(next(iter(sides.values())).events)
    if not known:
        raise ValidationError("The table has no observation to plot. Check its DV, EVID and MDV.")
    names = known_names("endpoints", endpoints, known) or known
    with figures.theme():
        if kind == "distributions":
            figure, key = histograms.draw(sides, names, covariates, log)
        elif kind == "schedule":
            figure, key = schedule_map.draw(sides, names, bool(coarsen))
        else:
            figure, key = curves.draw(sides, names, kind, x or "time", by or (), overlay, log)
        figures.finish(figure, key, reads_real_data(*(study.frame for study in sides.values())))
    return figure
