"""AVATAR: the study's model, with each subject's random effects partly blended from donors'."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import OptionError, warn
from synpmx_frames.generate import blend, masking, release
from synpmx_frames.generate.disclosure.screen import route_sets
from synpmx_frames.generate.drawing import draw_arms, draw_study
from synpmx_frames.generate.fitting import Fit
from synpmx_frames.generate.source import FittedSource, fit_source, output_size
from synpmx_frames.options import require_between, require_whole
from synpmx_frames.table import ragged
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Provenance
from synpmx_frames.table.provenance import chosen_seed
from synpmx_frames.table.study import Study, open_study
from synpmx_frames.threads import single_threaded

DONOR_SHARE = 0.2
UNCERTAINTY = 1.0  # each run's population is off by its standard errors, as a new study's would be


@dataclass(frozen=True)
class Draw:
    table: pl.DataFrame
    anchors: np.ndarray  # the source's subject behind each avatar; never leaves with the table
    run: dict[str, Any]


@dataclass(frozen=True, repr=False)
class FittedAvatar:
    """A study prepared for blending. It holds the real data, and is not releasable."""

    source: FittedSource
    options: dict[str, Any]
    donors: blend.Donors

    def generate(
        self, n_subjects: int | None = None, *, seed: int | None = None, closeness: float = 1.0
    ) -> Frame:
        seed = chosen_seed(seed)
        draw = self.draw(n_subjects, seed, closeness)
        options = {"n_subjects": len(draw.anchors), **self.options, "closeness": closeness}
        return self.source.frame(draw.table, "avatar", options, seed, draw.run)

    @single_threaded()
    def draw(self, n_subjects: int | None, seed: int, closeness: float) -> Draw:
        source, fit, cap = self.source, self.source.fit, self.options["max_donor_weight"]
        n, blur = output_size(source.study, n_subjects), release.blur_of(closeness)
        for_arms, for_study, for_columns = release.streams(3, seed, source.secret)
        arm = draw_arms(fit.model, n, for_arms)
        anchors = _anchors(fit.arm, arm, for_arms)
        donors = self.donors[anchors]
        weights = blend.donor_weights(donors.distance, cap, for_arms)
        mixed = blend.weighted_mean(fit.effects, donors, weights)
        drawn, redrawn = draw_study(
            fit.model,
            arm,
            for_study,
            uncertainty=UNCERTAINTY,
            blur=blur,
            blend=lambda fresh: blend.mixed_in(fresh, mixed, self.options["donor_share"]),
            gate=source.gate,
        )
        made = source.opened(drawn)
        run = masking.run_record(source, made, redrawn) | masking.blend_record(weights, cap)
        return Draw(
            source.whole_table(made, for_columns),
            source.reduction.subjects[fit.subjects[anchors]],
            run,
        )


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
    """A synthetic study, drawn from a model that is fitted to this one.

    Each subject's random effects are partly a blend of similar real subjects'. There is no formal
    privacy guarantee: check the result with `df.pmx.scorecard(syn)`.

    Parameters
    ----------
    n_subjects : int, optional
        How many to make; by default as many as the source has. Strata keep their shares.
    seed : int, optional
        Repeats a run for whoever holds the same source.
    k : int
        The donors blended into each avatar.
    max_donor_weight : float
        The largest weight that one donor gets.
    min_pattern_share : int
        A level, schedule or course that fewer people hold is never repeated.
    donor_share : float
        The most of the random effects' variance that comes from donors; the rest is fresh.
    closeness : float
        Under 1, covariates are blurred and each subject's values are shifted.

    Returns
    -------
    DataFrame
        The source's columns, dtypes and conventions, in its library.

    Examples
    --------
    >>> study = spx.example(12)
    >>> syn = study.pmx.avatar(30, seed=1)
    >>> list(syn.columns) == list(study.columns), syn["ID"].nunique()
    (True, 30)
    """
    release.blur_of(closeness)
    seed, study = chosen_seed(seed), open_study(frame)
    output_size(study, n_subjects)  # refused before the fit, if it is too large
    fitted = fit_avatar(
        study,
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
    require_between("max_donor_weight", max_donor_weight, 0, 1)
    require_between("donor_share", donor_share, 0, 1)
    if k * max_donor_weight < 1 - 1e-9:
        raise OptionError(
            f"{k} donors of at most max_donor_weight={max_donor_weight} each cannot make up one "
            "subject. Raise k or max_donor_weight."
        )
    source = fit_source(frame, min_pattern_share, min_pattern_share)
    person = source.fit.study.people
    donors = blend.nearest_donors(
        _space(source.fit), route_sets(source.fit.study), person, min(k, int(person.max()))
    )
    if not quiet:
        source.warn_of_omissions()
        if (fewest := int(np.isfinite(donors.distance).sum(axis=1).min())) < k:
            warn(f"Some avatars blend only {fewest} donors, not k={k}: their route has no more.")
    options = {"k": k, "max_donor_weight": max_donor_weight, "donor_share": donor_share}
    return FittedAvatar(source, options | {"min_pattern_share": min_pattern_share}, donors)


def replay(source: Study, provenance: Provenance) -> tuple[pl.DataFrame, np.ndarray]:
    """A recorded run's table, and the source subject behind each avatar. It takes the source."""
    options = dict(provenance.options)
    n_subjects, closeness = options.pop("n_subjects"), options.pop("closeness")
    draw = fit_avatar(source, quiet=True, **options).draw(
        n_subjects, chosen_seed(provenance.seed), closeness
    )
    return draw.table, draw.anchors


def _space(fit: Fit) -> np.ndarray:
    """Covariates and random effects have an equal say, however many of each there are."""
    scores = [values for name, values in fit.traits.items() if name.startswith("score of ")]
    blocks = [fit.effects, np.array(scores).reshape(-1, len(fit.arm)).T]
    return np.hstack([block / np.sqrt(block.var(axis=0).sum() or 1) for block in blocks])


def _anchors(real_arm: np.ndarray, arm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A real subject of each avatar's arm. None is taken twice before all have been once."""
    sizes, order = np.bincount(real_arm), rng.permutation(len(real_arm))
    order = order[np.argsort(real_arm[order], kind="stable")]
    return order[(np.cumsum(sizes) - sizes)[arm] + ragged.nth_of_each(arm) % sizes[arm]]
