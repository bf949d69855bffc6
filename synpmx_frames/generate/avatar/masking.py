"""The record of what an AVATAR run masked, and its report."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import PmxError
from synpmx_frames.generate.skeletons.plan import Plan, Skeleton, planned_prints
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame

MEANINGS = {
    "anchors": {
        "subjects_left_out": "in a stratum, on a route or dosed in a way too rare to hide in",
        "rows_left_out": "of an endpoint, occasion, nominal time or code that too few people have",
        "anchors_excluded": "far longer follow-up or far more doses than the rest",
        "anchors_available": "subjects who could lend a skeleton",
    },
    "donors": {
        "routes": "sets of dosing routes; donors never cross them",
        "groups": "routes within strata; records are spliced only inside one",
    },
    "blend": {
        "k": "the most donors in one avatar",
        "max_donor_weight": "the cap on one donor's weight",
        "share_capped": "avatars in which a donor reached the cap",
        "effective_donors": "the mean of 1 / sum of squared weights",
    },
    "visits": {
        "grid": "declared, derived, or none where subjects keep their own times",
        "unique_schedules": "subjects whose recorded times few others share",
    },
    "visit_sets": {
        "visit_sets_discarded": "subjects whose set of visits too few others share",
        "visit_sets_substituted": "avatars given a new set of visits",
        "identifying_visit_sets": "avatars that still carry a rare set",
    },
    "dose_schedules": {
        "dose_schedules": "distinct planned dose times in the source",
        "dose_schedules_represented": "of those, in the output; rare ones never are",
        "dose_schedules_spliced": "avatars given a rebuilt dose course",
        "identifying_dose_schedules": "avatars that still carry a rare course",
    },
    "dose_amounts": {
        "amounts": "set levels are kept, and individual amounts are drawn anew",
        "dose_covariate": "the covariate that amounts are recomputed from",
    },
}


def run_record(
    plan: Plan, skeleton: Skeleton, anchors: np.ndarray, weights: np.ndarray, cap: float
) -> dict[str, Any]:
    """Counts only: this leaves with the output."""
    cohort, prints = plan.cohort, planned_prints(plan, skeleton, len(anchors))
    flags, schedules = plan.rarity.flags(prints), np.unique(plan.planned["planned dose times"])
    left_out = cohort.left_out.items()
    grid = "declared" if plan.moments.nominal is not None else "derived"
    return {
        "subjects_left_out": sum(n for reason, n in left_out if reason.startswith("subjects")),
        "rows_left_out": sum(n for reason, n in left_out if reason.startswith("rows")),
        "anchors_excluded": (~plan.may_anchor).sum(),
        "anchors_available": plan.may_anchor.sum(),
        "routes": cohort.route.max() + 1,
        "groups": len(np.unique(cohort.stratum * len(cohort.route) + cohort.route)),
        "k": weights.shape[1],
        "max_donor_weight": cap,
        "share_capped": round((weights >= cap).any(axis=1).mean(), 2),
        "effective_donors": round((1 / (weights**2).sum(axis=1)).mean(), 2),
        "grid": grid if plan.on_grid else "none",
        "unique_schedules": plan.rare_times.sum(),
        "visit_sets_discarded": plan.rare_visits.sum(),
        "visit_sets_substituted": plan.rare_visits[anchors].sum(),
        "identifying_visit_sets": flags["planned visits"].sum(),
        "dose_schedules": len(schedules),
        "dose_schedules_represented": np.isin(schedules, prints["planned dose times"]).sum(),
        "dose_schedules_spliced": plan.rare_doses[anchors].sum(),
        "identifying_dose_schedules": (flags["planned dose times"] | flags["planned course"]).sum(),
        "amounts": "set levels" if plan.amounts.scale is None else "individual",
        "dose_covariate": plan.amounts.covariate or "none",
    }


def masking_report(frame: Frame) -> Frame:
    """What AVATAR masked in making this table: section, quantity, value and meaning."""
    provenance = frames.metadata_of(frame).provenance
    if provenance.method != "avatar" or not provenance.run:
        raise PmxError(
            "This frame has no record of an AVATAR run. Call masking_report() on the result of "
            "df.pmx.avatar(); a CSV file does not keep the record, and Parquet does."
        )
    lines = [
        (section, quantity, str(provenance.run[quantity]), meaning)
        for section, meanings in MEANINGS.items()
        for quantity, meaning in meanings.items()
    ]
    table = pl.DataFrame(lines, ["section", "quantity", "value", "meaning"], orient="row")
    return frames.open_result(table, frames.library_of(frame))
