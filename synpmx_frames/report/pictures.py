"""The report's pictures: which to draw, and what to look for in each."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from synpmx_frames import figures
from synpmx_frames.evaluate import groups, metrics
from synpmx_frames.evaluate.checks.case import Case
from synpmx_frames.evaluate.features import covariate_features
from synpmx_frames.evaluate.survival import event_endpoints
from synpmx_frames.evaluate.timeline import observed_rows
from synpmx_frames.progress import progress
from synpmx_frames.report.plot import plot
from synpmx_frames.table.events import Events

DPI = 120
MAX_ENDPOINTS = 8
MAX_COVARIATES = 7
MAX_PROFILE_PANELS = 16


class Picture(NamedTuple):
    title: str
    caption: str
    png: str
    width: int


def pictures(case: Case, endpoints: list[str]) -> Iterator[Picture]:
    for title, caption, options in progress(list(picture_plans(case, endpoints)), "Pictures"):
        figure = plot(case.source, case.synthetic, **options)
        image = b64encode(figures.png(figure, DPI)).decode()
        yield Picture(title, caption, image, round(figure.get_figwidth() * 96))


def least_alike(case: Case) -> list[str]:
    """The covariates to draw, where there are too many to take in; otherwise none."""
    real, made = (covariate_features(study, case.source) for study in (case.source, case.synthetic))
    if len(made) <= MAX_COVARIATES:
        return []
    found = metrics.marginal(pl.DataFrame(real), pl.DataFrame(made), columns=list(made))
    if found.table is None:  # no covariate varies
        return list(made)[:MAX_COVARIATES]
    worst = found.table.sort("distance", descending=True, nulls_last=True, maintain_order=True)
    return worst["column"].head(MAX_COVARIATES).to_list()


def picture_plans(case: Case, endpoints: list[str]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each picture's title, caption and options for `plot`."""
    is_event = event_endpoints(case.source)
    events, measured = ([e for e in endpoints if (e in is_event) == kind] for kind in (True, False))
    n_groups = groups.panel_labels(case.source, case.synthetic)["label"].n_unique()
    by = {"by": groups.DOSE_GROUP} if n_groups > 1 else {}
    if measured:
        drawn = measured[: max(MAX_PROFILE_PANELS // n_groups, 1)]
        yield (
            "Profiles by dose group" if by else "Profiles",
            "Each thin line is one person, and the thick lines are the medians. The real and the "
            "synthetic lines should look like one study.",
            {"endpoints": drawn, **by},
        )
    if events:
        yield (
            "Time to event",
            "Kaplan-Meier curves: the share of subjects who have not yet had the event. The two "
            "curves should run together, more loosely at the end, where few subjects are left.",
            {"endpoints": events[: max(MAX_PROFILE_PANELS // n_groups, 1)], **by},
        )
    if measured:
        is_repeated = _samples_several_doses(case.source.events, measured)
        yield (
            "All subjects, by time after the latest dose" if is_repeated else "All subjects",
            "The medians should run together, and the bands should be about equally wide.",
            {"endpoints": measured, "kind": "bands", "x": "tad" if is_repeated else "time"},
        )
    worst = least_alike(case)
    yield (
        "Distributions",
        "Endpoints count every sample. Covariates count each person once."
        + f" Of the covariates, the {len(worst)} that differ most are drawn." * bool(worst),
        {"endpoints": measured or events, "kind": "distributions", "covariates": worst or None},
    )
    yield (
        "Schedules",
        "Each row is one person. Where actual times are recorded, most schedules are unique in "
        "both tables. What matters is that none is copied (B4a).",
        {"endpoints": endpoints, "kind": "schedule"},
    )


def _samples_several_doses(events: Events, endpoints: list[str]) -> bool:
    rows = np.concatenate([observed_rows(events, name) for name in endpoints])
    doses = events.last_nearby_dose[rows]
    has_curve = len(np.unique(events.tad[rows][doses >= 0])) > 3  # and not troughs alone
    return has_curve and len(np.unique(doses[doses >= 0])) > events.n_subjects
