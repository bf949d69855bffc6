"""Choosing and laying out a plot. The modules that draw load matplotlib, so they load on use."""

from collections.abc import Sequence
from typing import Any

lazy from matplotlib.figure import Figure

from synpmx_frames.errors import OptionError, ValidationError
from synpmx_frames.evaluate.sides import open_sides
from synpmx_frames.evaluate.timeline import observed_endpoints
from synpmx_frames.options import known_names, require_choice
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import reads_real_data
lazy from synpmx_frames import figures
lazy from synpmx_frames.report import curves, histograms, schedule_map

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
    """Draw the table, beside the synthetic one if it is given.

    Parameters
    ----------
    synthetic : DataFrame, optional
        The synthetic table, which is read with the source's roles.
    kind : {"profiles", "bands", "distributions", "schedule"}, default "profiles"
        Each subject's curve; the 5th, 50th and 95th percentiles; every endpoint's and covariate's
        distribution; or who was dosed and sampled when. The first two draw an event endpoint as a
        Kaplan-Meier curve.
    x : {"time", "tad"}, default "time"
        For profiles and bands, the time since the first dose or after the latest.
    endpoints, covariates : str or list of str, optional
        Those to draw. Covariates are for distributions only.
    by : str or list of str, optional
        Strata or covariates whose levels each get a panel. "dose group" finds the groups itself,
        and keeps pooled studies apart.
    overlay : bool, optional
        Both tables in one panel, which is the default for bands and with `by`.
    log : bool, optional
        By default, a scale is logarithmic where values span over 100-fold.
    coarsen : bool, optional
        For a schedule, move times to the nominal grid.

    Returns
    -------
    matplotlib.figure.Figure
        A notebook shows it, and `savefig` saves it. A picture of real data is marked as not
        releasable.

    Examples
    --------
    >>> figure = spx.example(12).pmx.plot(endpoints="cp", by="dose group")
    >>> [axes.get_title("left") for axes in figure.axes][:2]
    ['ARM Placebo', 'ARM 50 mg']
    """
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
