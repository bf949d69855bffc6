"""A readable summary of a trial that holds no patient's row, and generation from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import FileError, GenerationError
from synpmx_frames.generate import release
from synpmx_frames.generate.cohort import MIN_PEOPLE, screen
from synpmx_frames.generate.identifiers import fresh_numbering
from synpmx_frames.generate.precision import precision_of
from synpmx_frames.generate.skeletons.amounts import fit_amounts
from synpmx_frames.generate.skeletons.schedules import moments_of
from synpmx_frames.generate.skeletons.signatures import Rarity, recorded_prints, source_rarity
from synpmx_frames.generate.summary import stored
from synpmx_frames.generate.summary.inventory import inventory, support_of
from synpmx_frames.generate.summary.protocol import fit_protocol, with_kept_as_covariates
from synpmx_frames.generate.summary.subjects import DTYPES, Trial, draw_subjects
from synpmx_frames.generate.values.measurements import conventions_of
from synpmx_frames.generate.values.population import fit_population
from synpmx_frames.generate.values.restraint import Restraint
from synpmx_frames.io.whole_files import read_text, write_text
from synpmx_frames.numeric import apportion
from synpmx_frames.options import require_whole
from synpmx_frames.schema.findings import require_unambiguous
from synpmx_frames.table import frames
from synpmx_frames.table.cells import numbers
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata, load_versioned
from synpmx_frames.table.provenance import chosen_seed, mark_synthetic
from synpmx_frames.table.results import Result, plain
from synpmx_frames.table.roles import normalised
from synpmx_frames.table.study import Study, open_study, require_output_size, roles_from
from synpmx_frames.threads import single_threaded

FORMAT_VERSION = 1
CELL_SHARE = 0.1
# With no source at hand, draws cannot be steered away from real subjects, so the fit is smoother.
CAUTION = 5.0
FREE_IDS = 100_000
MAX_REDRAWS = 40


@dataclass(frozen=True, repr=False)
class TrialSummary(Trial, Result):
    """All that generation needs from a trial. Make one with `df.pmx.trial_summary()`."""

    def title(self) -> str:
        return "Trial summary: no patient's row, and no formal privacy guarantee"

    def shown(self) -> dict[str, Any]:
        return {
            "subjects": self.subjects,
            "subjects per arm": [arm.subjects for arm in self.arms],
            "endpoints": list(self.population.endpoints),
            "columns": list(self.dtypes),
            "fewest subjects behind a visit": self.min_cell_subjects,
        }

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT_VERSION, "kind": "trial summary", **stored.to_plain(self)}

    def inventory(self) -> Frame:
        """Each stored quantity, how many numbers it holds, and the fewest subjects behind one."""
        return frames.open_result(inventory(self.arms, self.population, self.support), self.library)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the summary as JSON."""
        write_text(path, stored.to_json(self.to_dict()))

    @classmethod
    def load(cls, path: str | PathLike[str], *, library: str | None = None) -> TrialSummary:
        """Open a saved summary. `library` is that of its output; by default, of its source."""
        text = read_text(path, "trial summary")
        summary = _from_dict(load_versioned(text, "trial summary", FORMAT_VERSION))
        frames.require_library(library or summary.library)
        return replace(summary, library=library or summary.library)

    def generate(
        self, n_subjects: int | None = None, *, seed: int | None = None, closeness: float = 1.0
    ) -> Frame:
        """A synthetic study from the summary alone. Under 1, `closeness` blurs the values."""
        return _generated(self, n_subjects, seed, closeness, None)


@single_threaded()
def trial_summary(frame: Frame | Study, *, min_pattern_share: int = 2) -> TrialSummary:
    """Reduce a study to its protocol and to statistics that can be read, saved and generated from.

    A visit needs the larger of 3 subjects and a tenth of the cohort, and an arm needs 3. A level
    that fewer than `min_pattern_share` subjects hold is left out. There is no formal guarantee.
    """
    require_whole("min_pattern_share", min_pattern_share)
    source = open_study(frame)
    require_unambiguous(source)
    (rng,) = release.streams(1, release.source_secret(source.data))
    source = replace(source, data=source.data.with_columns(pl.selectors.temporal().dt.to_string()))
    cohort = screen(source, min_pattern_share, max(min_pattern_share, MIN_PEOPLE))
    study, roles, n = cohort.study, source.roles, source.events.n_subjects
    fewest = max(MIN_PEOPLE, min_pattern_share, int(np.ceil(CELL_SHARE * len(cohort.person))))

    amounts, moments = fit_amounts(cohort), moments_of(study, cohort.floor)
    cohort = with_kept_as_covariates(cohort, moments, amounts)
    restraint = Restraint(cohort.floor, fewest, CAUTION, is_published=True)
    fit = fit_population(cohort, amounts, restraint, rng)
    arms = fit_protocol(cohort, moments, amounts, fit.design, fewest)
    release.warn_of_omissions(release.dropped_columns(source), fit.scored.emptied, cohort.left_out)
    types = {
        k: v for k, v in roles.endpoint_types.items() if k in (*study.endpoint_types, roles.dv)
    }
    rounded = filter(None, (roles.time, roles.amt, roles.rate))
    summary = TrialSummary(
        subjects=n,
        min_cell_subjects=fewest,
        library=source.library,
        roles=plain(replace(roles, endpoint_types=types)),
        dtypes={column.name: _kind(column) for column in source.data},
        precisions={name: precision_of(study.floats(name)).finest() for name in rounded},
        numbering=fresh_numbering(
            FREE_IDS, *(source.data[c] for c in (roles.id, roles.person) if c)
        ),
        dose_covariate=amounts.covariate,
        usual_dose_covariate=float(f"{amounts.basis.mean():.2g}"),
        arms=arms,
        population=fit.population,
        conventions=conventions_of(cohort),
        support=support_of(fit),
    )
    # Through its stored form, so that it holds, and generates from, only what a reader can see.
    return _from_dict(summary.to_dict())


def pca(
    frame: Frame,
    n_subjects: int | None = None,
    *,
    seed: int | None = None,
    min_pattern_share: int = 2,
    closeness: float = 1.0,
) -> Frame:
    """A synthetic study made from the trial's summary: `trial_summary()`, then `generate()`.

    With the source at hand, it also draws again any subject who equals a real one by chance.
    """
    source = open_study(frame)
    summary = trial_summary(source, min_pattern_share=min_pattern_share)
    rarity = source_rarity(source, min_pattern_share)
    made = _generated(summary, n_subjects, seed, closeness, rarity)
    table = frames.to_polars(made)
    for column in source.data.select(pl.selectors.temporal()):  # the summary holds them as text
        levels = column.unique().drop_nulls()
        dated = pl.col(column.name).replace_strict(levels.dt.to_string(), levels, default=None)
        table = table.with_columns(dated)
    typed, metadata = frames.like(table, source.frame), frames.metadata_of(made)
    run = metadata.provenance
    return mark_synthetic(typed, metadata, "pca", dict(run.options), chosen_seed(run.seed))


def _from_dict(saved: dict[str, Any]) -> TrialSummary:
    try:
        if saved["kind"] != "trial summary":
            raise KeyError("kind")
        return stored.from_plain(
            TrialSummary, {k: v for k, v in saved.items() if k not in ("format", "kind")}
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise FileError(f"This is not a whole trial summary ({error!r}). Save it again.") from error


def _kind(column: pl.Series) -> str:
    if column.dtype.is_integer():
        return "integer"
    return next(kind for kind, dtype in DTYPES.items() if dtype == column.dtype)


def _is_whole(column: pl.Series) -> bool:
    return bool((numbers(column) % 1 == 0).all())


@single_threaded()
def _generated(
    summary: TrialSummary,
    n_subjects: int | None,
    seed: int | None,
    closeness: float,
    rarity: Rarity | None,
) -> Frame:
    n, seed = summary.subjects if n_subjects is None else n_subjects, chosen_seed(seed)
    require_output_size("n_subjects", n, max(len(arm.moment) for arm in summary.arms))
    metadata, blur = Metadata(found=normalised(summary.roles)), release.blur_of(closeness)
    roles, (for_arms, rng) = roles_from(metadata), release.streams(2, seed)
    real_sizes = np.array([arm.subjects for arm in summary.arms])
    sizes = apportion(n, real_sizes, for_arms.random(len(real_sizes)))
    arm_of = for_arms.permutation(np.repeat(np.arange(len(sizes)), sizes))

    waiting = np.arange(n)
    parts: list[pl.DataFrame] = []
    while len(waiting):
        if len(parts) == MAX_REDRAWS:
            raise GenerationError(
                f"The summary keeps giving {len(waiting)} subject(s) the times or values of a "
                "real one. Use df.pmx.avatar(), which can change a schedule to avoid that."
            )
        table = draw_subjects(summary, metadata, arm_of[waiting], blur, rng)
        subject, is_copy = table[roles.id].to_numpy(), np.zeros(len(waiting), bool)
        if rarity:
            is_copy = rarity.any(recorded_prints(Study(None, table, roles, metadata).events))
        table = table.with_columns(pl.Series(roles.id, waiting[subject]))
        parts.append(table.filter(~is_copy[subject]))
        waiting = waiting[is_copy]
    table = pl.concat(parts, how="vertical_relaxed").sort(roles.id, maintain_order=True)

    ids = summary.numbering.ids(n).gather(table[roles.id])
    table = table.with_columns(**{name: ids for name in (roles.id, roles.person) if name})
    table = table.select(
        pl.col(name).cast(DTYPES[kind]) if kind != "integer" or _is_whole(table[name]) else name
        for name, kind in summary.dtypes.items()
    )
    frame = frames.to_library(table, summary.library)
    options = {"n_subjects": n, "closeness": closeness}
    return mark_synthetic(frame, Metadata(declared=metadata.found), "pca", options, seed)
