"""The record of what a run left out, fitted and masked, and its report."""

from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import PmxError
from synpmx_frames.generate.disclosure.gate import dose_time_prints, plan_prints
from synpmx_frames.generate.disclosure.screen import route_sets
from synpmx_frames.generate.protocol.dose_changes import reacts
from synpmx_frames.generate.source import FittedSource
from synpmx_frames.numeric import is_among
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.study import Study

MEANINGS = {
    "anchors": {
        "subjects_left_out": "in a stratum, on a route or dosed in a way too rare to hide in",
        "rows_left_out": "of an endpoint, occasion, nominal time or code that too few people have",
        "endpoints_left_out": "measured in too few people",
        "anchors_excluded": "subjects who were not used to choose donors",
        "anchors_available": "subjects that the model was fitted to",
    },
    "donors": {
        "routes": "sets of dosing routes; donors never cross them",
        "groups": "arms: subjects with one stratum, protocol and dose level",
    },
    "blend": {
        "k": "the most donors in one avatar",
        "max_donor_weight": "the cap on one donor's weight",
        "share_capped": "avatars in which a donor reached the cap",
        "effective_donors": "the mean of 1 / sum of squared weights",
    },
    "model": {
        "protocols": "plans of doses and visits",
        "endpoint_models": "by endpoint; a curve stands in where no compartment model fits",
        "reactions": "decisions that follow a subject's values",
        "subjects_redrawn": "avatars drawn again for having a real subject's rare sequence",
    },
    "visits": {
        "grid": "declared, derived, or none where subjects keep their own times",
        "unique_schedules": "sets of recorded sample times that few subjects share",
    },
    "visit_sets": {
        "visit_sets_discarded": "rare sets of visits, which no avatar has",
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


def run_record(source: FittedSource, made: Study, redrawn: int) -> dict[str, Any]:
    """Counts and the kinds of model only: this leaves with the output."""
    fit, model, prints = source.fit, source.fit.model, plan_prints(made)
    left_out = fit.cohort.left_out.items()
    copies = {name: is_among(own, source.gate.rare[name]) for name, own in prints.items()}
    on_grid = [protocol.on_grid for protocol in model.protocols]
    real, own = dose_time_prints(source.reduction.study.events), prints["dose times"]
    # Scatter makes every record's dose times its own, so there it is protocols that are counted.
    is_exact = not len(source.gate.rare["dose times"]) or np.isin(own[own > 0], real).any()
    schedules = (
        np.unique(real[real > 0])
        if is_exact
        else np.arange(len(on_grid) + bool(fit.cohort.left_out))
    )
    reactions = ["dose changes"] * any(reacts(line.changes) for line in model.lines) + [
        "drop-out"
    ] * bool(model.drop_out)
    return {
        "subjects_left_out": sum(n for reason, n in left_out if reason.startswith("subjects")),
        "rows_left_out": sum(n for reason, n in left_out if reason.startswith("rows")),
        "endpoints_left_out": fit.cohort.endpoints_left_out,
        "anchors_excluded": len(fit.cohort.subjects) - len(fit.arm),
        "anchors_available": len(fit.arm),
        "routes": route_sets(fit.study).max() + 1,
        "groups": len(model.arms),
        "protocols": len(model.protocols),
        "endpoint_models": ", ".join(
            f"{name}: {kind}" for name, kind in model.endpoint_models.items()
        ),
        "reactions": ", ".join(reactions) or "none",
        "subjects_redrawn": redrawn,
        "grid": "none"
        if not any(on_grid)
        else "declared"
        if model.role.nominal_time
        else "derived",
        "unique_schedules": len(source.gate.rare["sample times"]),
        "visit_sets_discarded": len(source.gate.rare["sample times"]),
        "visit_sets_substituted": made.events.n_subjects,
        "identifying_visit_sets": copies["sample times"].sum(),
        "dose_schedules": len(schedules),
        "dose_schedules_represented": np.isin(schedules, own).sum() if is_exact else len(on_grid),
        "dose_schedules_spliced": np.count_nonzero(~np.isin(own, real)),
        "identifying_dose_schedules": (copies["dose times"] | copies["dose amounts"]).sum(),
        "amounts": "set levels" if all(line.rule.levels for line in model.lines) else "individual",
        "dose_covariate": ", ".join(
            dict.fromkeys(filter(None, (line.rule.covariate for line in model.lines)))
        )
        or "none",
    }


def blend_record(weights: np.ndarray, cap: float) -> dict[str, Any]:
    return {
        "k": weights.shape[1],
        "max_donor_weight": cap,
        "share_capped": round((weights >= cap).any(axis=1).mean(), 2),
        "effective_donors": round((1 / (weights**2).sum(axis=1)).mean(), 2),
    }


def masking_report(frame: Frame) -> Frame:
    """What AVATAR left out, fitted and masked in making this table.

    Returns
    -------
    DataFrame
        A row for each quantity: its section, name, value and meaning.

    Examples
    --------
    >>> report = spx.example(12).pmx.avatar(seed=1).pmx.masking_report()
    >>> report.set_index("quantity").loc["identifying_dose_schedules", "value"]
    '0'
    """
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
        if quantity in provenance.run
    ]
    table = pl.DataFrame(lines, ["section", "quantity", "value", "meaning"], orient="row")
    return frames.open_result(table, frames.library_of(frame))
