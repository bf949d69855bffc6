"""Open a trial summary of format 1.

Its terms have no counterpart in today's model. So a large cohort is drawn from it, today's model is
fitted to that cohort, and the counts of real people are put back.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.generate.columns import reduce_study
from synpmx_frames.generate.columns.rules import Identifier, Part
from synpmx_frames.generate.fitting import fit_model
from synpmx_frames.generate.identifiers import PREFIX, Numbering
from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.generate.source import FittedSource
from synpmx_frames.generate.summary import stored
from synpmx_frames.generate.summary.format1 import Saved, draw_cohort
from synpmx_frames.numeric import apportion
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.roles import normalised
from synpmx_frames.table.study import open_study

# About as large a cohort as the fit takes whole. Its sampling error is 4% of an SD.
COHORT_SUBJECTS, COHORT_ROWS = 600, 30_000
FEWEST_IN_ARM = 12


def migrated(saved: Saved) -> Saved:
    """The same summary in format 2. One file always gives the same result."""
    sizes = np.array([arm["subjects"] for arm in saved["arms"]])
    rows = sizes @ [len(arm["moment"]) for arm in saved["arms"]]
    copies = min(COHORT_SUBJECTS / sizes.sum(), COHORT_ROWS / rows)
    # A whole multiple of each arm keeps their sizes exact.
    drawn = sizes * int(copies) if copies >= 1 else (sizes * copies).astype(int).clip(FEWEST_IN_ARM)
    metadata = Metadata(declared=normalised(saved["roles"]))
    cohort = draw_cohort(saved, metadata, drawn.tolist(), np.random.default_rng(0))

    numbering = Numbering(**saved["numbering"])
    identifiers = {saved["roles"]["id"], saved["roles"]["person"]} - {None}
    ids = numbering.ids(int(drawn.sum()))
    cohort = cohort.with_columns(ids.gather(cohort[name]).alias(name) for name in identifiers)
    cohort = cohort.cast(
        {
            name: {"integer": pl.Int64, "text": pl.String}.get(kind, pl.Float64)
            for name, kind in saved["dtypes"].items()
            if name in identifiers or (kind == "integer" and (cohort[name] % 1 == 0).all())
        }
    )
    # As categories, labels that look like numbers stay text.
    cohort = cohort.cast(
        {
            name: pl.Categorical
            for name, kind in saved["dtypes"].items()
            if kind == "text" and name not in identifiers
        }
    )
    # What fewer hold than stand for one real person is an accident of the draw.
    floor = max(int(copies), MIN_PEOPLE)
    study = open_study(frames.marked(cohort, metadata))
    reduction = reduce_study(study, floor)
    stored_arm = np.repeat(np.arange(len(drawn)), drawn)[reduction.subjects]
    fit = fit_model(reduction.study, floor, stored_arm)
    contents = stored.contents_of(FittedSource(study, reduction, fit, floor))

    prefix = (Part(text=PREFIX),) * numbering.is_text
    width = len(str(numbering.first + saved["subjects"] - 1))
    fresh = Identifier(
        of="subject",
        parts=(*prefix, Part()),
        first=numbering.first,
        width=width * numbering.is_text,
    )
    steps = tuple(
        step.model_copy(update={"rule": fresh}) if step.name in identifiers else step
        for step in contents.columns.steps
    )
    columns = contents.columns.model_copy(update={"steps": steps, "floor": MIN_PEOPLE})
    plain = stored.to_plain(replace(contents, columns=columns))
    plain |= {key: saved[key] for key in ("kind", "subjects", "library")}
    plain["integers"] = [name for name, kind in saved["dtypes"].items() if kind == "integer"]
    # Each arm of the fit is one of the file's, though one that is too small may be missing.
    origin = stored_arm[fit.subjects][ragged.first_of_each(fit.arm)]
    weights = np.bincount(fit.arm) * (sizes / drawn)[origin]
    for arm, size in zip(plain["model"]["arms"], apportion(sizes.sum(), weights), strict=True):
        arm["subjects"] = int(size)
    _restore_people(plain["model"], saved, int(sizes.sum()))
    return plain


def _restore_people(model: Saved, saved: Saved, people: int) -> None:
    share = people / model["people"]

    def rescale(part: Any) -> None:
        if isinstance(part, dict) and isinstance(part.get("people"), int):
            part["people"] = max(round(part["people"] * share), MIN_PEOPLE)
        for inner in part.values() if isinstance(part, dict) else part:
            if isinstance(inner, dict | list):
                rescale(inner)

    rescale(model)
    support = saved["support"]
    for own in (*model["series"], *model["covariates"]["numbers"]):
        name = f"covariate {own['column']}" if "column" in own else f"endpoint {own['name']}"
        own["people"] = support.get(name, own["people"])
    for own in model["covariates"]["categories"]:  # format 1 kept a level that two people held
        own["people"] = min(own["people"], max(round(min(own["shares"][0][1]) * people), 1))
