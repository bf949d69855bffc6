"""Whose rare record has nobody else's to be spliced with."""

from __future__ import annotations

import numpy as np
import polars as pl

from synpmx_frames.generate.cohort import screen
from synpmx_frames.generate.skeletons.plan import plan_skeletons
from synpmx_frames.generate.skeletons.signatures import Rarity
from synpmx_frames.table.study import Study


def maskability(study: Study, floor: int) -> pl.DataFrame:
    """Per subject: whether a rare dose course, or visit set, has nobody's to be spliced with."""
    cohort = screen(study, floor, floor)
    plan = plan_skeletons(cohort, Rarity({}), np.random.default_rng(0))
    alone = ~plan.joints.has_partner
    flags = {
        "unmaskable_dosing": plan.rare_doses & alone,
        "unmaskable_visits": plan.rare_visits & alone,
    }
    ids = [part.baseline.select(part.roles.id) for part in (study, cohort.study)]
    table = ids[0].join(ids[1].with_columns(**flags), study.roles.id, "left", maintain_order="left")
    return table.select(pl.col(list(flags)).fill_null(True))
