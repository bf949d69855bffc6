"""Fit AVATAR to a study and draw from it. `docs/avatar.md` specifies the method."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import OptionError, warn
from synpmx_frames.generate import release
from synpmx_frames.generate.avatar.filling import filled
from synpmx_frames.generate.avatar.masking import run_record
from synpmx_frames.generate.avatar.rows import in_source_order, skeleton_table
from synpmx_frames.generate.cohort import screen
from synpmx_frames.generate.columns import Reduction, rebuild, reduce_study
from synpmx_frames.generate.skeletons.choice import draw_skeletons, with_stand_ins
from synpmx_frames.generate.skeletons.plan import Plan, plan_skeletons
from synpmx_frames.generate.skeletons.signatures import source_rarity
from synpmx_frames.generate.values.blend import (
    Donors,
    blended,
    donor_weights,
    draw_scores,
    nearest_donors,
)
from synpmx_frames.generate.values.population import Fit, fit_population
from synpmx_frames.generate.values.restraint import Restraint
from synpmx_frames.numeric import apportion
from synpmx_frames.options import require_between, require_whole
from synpmx_frames.progress import steps
from synpmx_frames.schema.findings import require_unambiguous
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.codes import described_like
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Provenance
from synpmx_frames.table.provenance import chosen_seed, mark_synthetic
from synpmx_frames.table.study import Study, open_study, require_output_size
from synpmx_frames.threads import single_threaded

DONOR_SHARE = 0.2
MIN_CELL_PEOPLE = 5


@dataclass(frozen=True)
class Draw:
    table: pl.DataFrame
    anchors: np.ndarray  # the cohort's subject behind each avatar; never leaves with the table
    endpoints: tuple[str, ...]
    run: dict[str, Any]


@dataclass(frozen=True, repr=False)
class FittedAvatar:
    """A study prepared for blending. It holds the real data, and is not releasable."""

    source: Study
    reduction: Reduction
    options: dict[str, Any]
    secret: int
    plan: Plan
    fit: Fit
    donors: Donors

    def generate(
        self, n_subjects: int | None = None, *, seed: int | None = None, closeness: float = 1.0
    ) -> Frame:
        seed, source = chosen_seed(seed), self.source
        draw = self.draw(n_subjects, seed, closeness)
        frame = frames.like(draw.table, source.frame)
        roles = release.released_roles(source.metadata, frame, draw.endpoints)
        roles = described_like(roles, source.frame, frame)
        options = {"n_subjects": len(draw.anchors), **self.options, "closeness": closeness}
        return mark_synthetic(frame, roles, "avatar", options, seed, run=draw.run)

    @single_threaded()
    def draw(self, n_subjects: int | None, seed: int, closeness: float) -> Draw:
        source, plan, fit, options = self.source, self.plan, self.fit, self.options
        n = source.events.n_subjects if n_subjects is None else n_subjects
        require_output_size("n_subjects", n, len(source.data) / source.events.n_subjects)
        blur = release.blur_of(closeness)
        for_skeletons, for_scores, for_values, for_columns = release.streams(4, seed, self.secret)

        with steps("Generating", 3) as step:
            anchors = _spread_anchors(plan, n, for_skeletons)
            skeleton, anchors = draw_skeletons(plan, anchors, for_skeletons)
            ordered = in_source_order(plan, skeleton)
            made = replace(plan.cohort.study, data=skeleton_table(plan, ordered, anchors))
            step()
            donors, cap = self.donors[anchors], options["max_donor_weight"]
            weights = donor_weights(donors.distance, cap, for_scores)
            own = np.nan_to_num(fit.scores - fit.given @ fit.population.copula.slopes)
            blend = blended(own, donors.index, weights, fit.scored.is_label, for_scores)
            given = fit.population.given(made, fit.design.arm[anchors])
            scores = draw_scores(
                fit.population.copula, given, for_scores, blend, options["donor_share"]
            )
            step()
            table = filled(plan, fit, made, ordered, anchors, scores, blur, for_values)
            step()

        roles = self.reduction.roles
        table = table.with_columns(pl.col(roles.id).alias(roles.person or roles.id))
        table = rebuild(self.reduction.plan, table, for_columns)
        run = run_record(plan, skeleton, anchors, weights, cap)
        return Draw(table, anchors, made.events.endpoints, run)


def avatar(
    frame: Frame,
    n_subjects: int | None = None,
    *,
    seed: int | None = None,
    k: int = 5,
    max_donor_weight: float = 0.5,
    min_pattern_share: int = 2,
    donor_share: float = DONOR_SHARE,
    closeness: float = 1.0,
) -> Frame:
    """A synthetic study in which each subject is a blend of similar real ones, plus fresh noise.

    The result has the source's columns, dtypes and conventions. It carries no formal privacy
    guarantee: check it with `df.pmx.scorecard(syn)`.

    n_subjects: how many to make; by default as many as the source has.
    seed: repeats a run for whoever holds the same source.
    k: the donors blended into each avatar.
    max_donor_weight: the largest weight that one donor gets.
    min_pattern_share: a level, schedule or course that fewer people hold is never repeated.
    donor_share: the share of a subject's variance that comes from donors; the rest is fresh.
    closeness: under 1, values are blurred further.
    """
    release.blur_of(closeness)
    seed = chosen_seed(seed)
    if n_subjects is not None:
        require_output_size("n_subjects", n_subjects, 1)
    fitted = fit_avatar(
        frame,
        k=k,
        max_donor_weight=max_donor_weight,
        min_pattern_share=min_pattern_share,
        donor_share=donor_share,
    )
    return fitted.generate(n_subjects, seed=seed, closeness=closeness)


@single_threaded()
def fit_avatar(
    frame: Frame | Study,
    *,
    k: int = 5,
    max_donor_weight: float = 0.5,
    min_pattern_share: int = 2,
    donor_share: float = DONOR_SHARE,
    quiet: bool = False,
) -> FittedAvatar:
    """Learn from a study once, to generate from it many times."""
    require_whole("k", k, least=2)
    require_whole("min_pattern_share", min_pattern_share)
    require_between("max_donor_weight", max_donor_weight, 0, 1)
    require_between("donor_share", donor_share, 0, 1)
    if k * max_donor_weight < 1 - 1e-9:
        raise OptionError(
            f"{k} donors of at most max_donor_weight={max_donor_weight} each cannot make up one "
            "subject. Raise k or max_donor_weight."
        )
    options = {"k": k, "max_donor_weight": max_donor_weight, "donor_share": donor_share}
    options["min_pattern_share"] = min_pattern_share

    with steps("Reading the study", 4) as step:
        source = open_study(frame)
        require_unambiguous(source)
        secret = release.source_secret(source.data)
        for_plan, for_fit = release.streams(2, secret)
        reduction = reduce_study(source, min_pattern_share)
        cohort = screen(reduction.study, min_pattern_share, min_pattern_share)
        step()
        plan = plan_skeletons(cohort, source_rarity(source, min_pattern_share), for_plan)
        step()
        restraint = Restraint(min_pattern_share, max(MIN_CELL_PEOPLE, min_pattern_share))
        fit = fit_population(cohort, plan.amounts, restraint, for_fit)
        step()
        # Covariates, regimen and each endpoint have an equal say, however many scores they have.
        blocks = [fit.given, *fit.population.split(np.nan_to_num(fit.scores))]
        space = np.hstack([block / np.sqrt(block.var(axis=0).sum() or 1) for block in blocks])
        n_donors = min(k, int(cohort.person.max()))
        donors = nearest_donors(space, cohort.route, cohort.person, n_donors)
        step()

    if not quiet:
        release.warn_of_omissions([], fit.scored.emptied, cohort.left_out, reduction.notes)
        if (fewest := int(np.isfinite(donors.distance).sum(axis=1).min())) < k:
            warn(f"Some avatars blend only {fewest} donors, not k={k}: their route has no more.")
    return FittedAvatar(source, reduction, options, secret, plan, fit, donors)


def replay(source: Study, provenance: Provenance) -> tuple[pl.DataFrame, np.ndarray]:
    """A recorded run's table, and the source subject behind each avatar. It takes the source."""
    options = dict(provenance.options)
    n_subjects, closeness = options.pop("n_subjects"), options.pop("closeness")
    fitted = fit_avatar(source, quiet=True, **options)
    draw = fitted.draw(n_subjects, chosen_seed(provenance.seed), closeness)
    position = fitted.reduction.subjects[fitted.plan.cohort.study.baseline[source.roles.id]]
    return draw.table, position[draw.anchors]


def _spread_anchors(plan: Plan, n: int, rng: np.random.Generator) -> np.ndarray:
    """Strata keep their shares, and within one no subject anchors twice before all have once."""
    stratum = plan.cohort.stratum
    sizes = np.bincount(stratum)
    order = rng.permutation(len(stratum))
    order = order[np.argsort(stratum[order], kind="stable")]
    owner, turn = ragged.spread(apportion(n, sizes, rng.random(len(sizes))))
    anchors = rng.permutation(order[(np.cumsum(sizes) - sizes)[owner] + turn % sizes[owner]])
    return with_stand_ins(plan, anchors, rng)
