"""A readable summary of a trial that holds no patient's row, and generation from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import FileError, GenerationError, require_choice, require_whole
from synpmx_frames.generate import release
from synpmx_frames.generate.avatar.rows import as_columns
from synpmx_frames.generate.cohort import MIN_PEOPLE, screen
from synpmx_frames.generate.identifiers import Numbering, fresh_numbering
from synpmx_frames.generate.precision import Precision, precision_of
from synpmx_frames.generate.skeletons.amounts import column_values, fit_amounts
from synpmx_frames.generate.skeletons.schedules import moments_of
from synpmx_frames.generate.skeletons.signatures import Rarity, recorded_prints, source_rarity
from synpmx_frames.generate.summary import stored
from synpmx_frames.generate.summary.enrolment import Enrolled, enrol
from synpmx_frames.generate.summary.inventory import inventory, support_of
from synpmx_frames.generate.summary.protocol import Arm, fit_protocol, with_kept_as_covariates
from synpmx_frames.generate.values.blend import draw_scores
from synpmx_frames.generate.values.columns import draw_columns
from synpmx_frames.generate.values.measurements import (
    Conventions,
    censoring_columns,
    conventions_of,
    draw_measurements,
    draw_trajectories,
)
from synpmx_frames.generate.values.population import (
    DOSE_SCALE,
    Design,
    Population,
    dose_factors,
    fit_population,
    places_of,
)
from synpmx_frames.generate.values.restraint import Restraint
from synpmx_frames.io.atomic import replacing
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
DTYPES = {"integer": pl.Int64, "number": pl.Float64, "text": pl.String, "boolean": pl.Boolean}


@dataclass(frozen=True, repr=False)
class TrialSummary(Result):
    """All that generation needs from a trial. Make one with `df.pmx.trial_summary()`."""

    subjects: int
    min_cell_subjects: int
    library: str
    roles: dict[str, Any]
    dtypes: dict[str, str]
    precisions: dict[str, Precision]
    numbering: Numbering
    dose_covariate: str | None
    usual_dose_covariate: float
    arms: list[Arm]
    population: Population
    conventions: Conventions
    support: dict[str, int]  # the subjects behind each covariate and endpoint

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
        return frames.to_library(inventory(self.arms, self.population, self.support), self.library)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the summary as JSON."""
        with replacing(path) as temporary:
            temporary.write_text(stored.to_json(self.to_dict()), encoding="utf-8")

    @classmethod
    def load(cls, path: str | PathLike[str], *, library: str | None = None) -> TrialSummary:
        """Open a saved summary. `library` is that of its output; by default, of its source."""
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise FileError(f"The trial summary {str(path)!r} cannot be read: {error}") from error
        summary = _from_dict(load_versioned(text, "trial summary", FORMAT_VERSION))
        require_choice("library", library or summary.library, frames.LIBRARIES)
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
        precisions={
            name: precision_of(numbers(study.data[name]).to_numpy()).finest() for name in rounded
        },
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
    sizes = release.apportioned(n, np.array([arm.subjects for arm in summary.arms]), for_arms)
    arm_of = for_arms.permutation(np.repeat(np.arange(len(sizes)), sizes))

    waiting = np.arange(n)
    parts: list[pl.DataFrame] = []
    while len(waiting):
        if len(parts) == MAX_REDRAWS:
            raise GenerationError(
                f"The summary keeps giving {len(waiting)} subject(s) the times or values of a "
                "real one. Use df.pmx.avatar(), which can change a schedule to avoid that."
            )
        table = _subjects(summary, metadata, arm_of[waiting], blur, rng)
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


def _subjects(
    summary: TrialSummary,
    metadata: Metadata,
    arm_of: np.ndarray,
    blur: float,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """One subject for each entry of `arm_of`, numbered from 0."""
    roles, population, n = roles_from(metadata), summary.population, len(arm_of)
    for_rows, for_scores, for_columns, for_values = rng.spawn(4)
    rows = _enrolled(summary, roles.time, arm_of, for_rows)
    made = Study(None, rows.table.with_columns(pl.Series(roles.id, rows.subject)), roles, metadata)

    design = Design(np.array([arm.design_arm for arm in summary.arms])[arm_of], rows.setting)
    scores = draw_scores(population.copula, population.given(made, design.arm), for_scores)
    column_scores, *series_scores = population.split(scores)
    baseline = draw_columns(population.columns, column_scores, blur, for_columns)
    basis, scale = dose_factors(baseline, summary.dose_covariate, summary.usual_dose_covariate, n)
    factor, doses = (basis * scale)[rows.subject] * rows.dose_share, {}
    is_individual = bool(summary.dose_covariate) or DOSE_SCALE in baseline
    for role in ("amt", "rate"):
        if name := getattr(roles, role):
            planned, precision = made.values(role), summary.precisions[name]
            is_scaled = (is_individual | (factor != 1)) & (
                (planned > 0) | (column_values(made, "amt") < 0)
            )
            sized = np.sign(planned) * precision.round(np.abs(planned) * factor).clip(
                precision.step
            )
            doses[name] = np.where(is_scaled, sized, planned)
    made = replace(made, data=made.data.with_columns(as_columns(doses)))

    events, places = made.events, places_of(made, design, population.rates, basis)
    drawn = events.order[(rows.is_measured & ~rows.is_blank)[events.order]]
    dv, cens = draw_measurements(population, events, places, drawn, series_scores, blur, for_values)
    flags, limit = censoring_columns(summary.conventions, events, drawn, dv, cens)
    values = {}
    for name, new, blank in (
        (roles.dv, dv, np.nan),
        (roles.cens, flags, 0),
        (roles.limit, limit, np.nan),
        (roles.mdv, None, 1),
    ):
        if name:
            values[name] = np.where(rows.is_blank, blank, numbers(made.data[name]).to_numpy())
            if new is not None:
                values[name][drawn] = new
    if roles.tad and roles.tad != roles.time:
        stated = made.values("tad")
        moved = np.round(stated + rows.delay * (stated != 0), 9)
        values[roles.tad] = np.where((stated > 0) & ~np.isnan(events.tad), events.tad, moved)

    columns = {
        name: pl.Series(name, [None] * len(factor))
        for name in summary.dtypes
        if name not in made.data
    }
    columns |= {name: column.gather(rows.subject) for name, column in baseline.items()}
    columns |= draw_trajectories(population, made, places, series_scores, for_values)
    return made.data.with_columns(as_columns(values)).with_columns(**columns)


def _enrolled(
    summary: TrialSummary, time: str, arm_of: np.ndarray, rng: np.random.Generator
) -> Enrolled:
    parts = []
    for code, arm in enumerate(summary.arms):
        kinds = {name: summary.dtypes[name].replace("integer", "number") for name in arm.rows}
        planned = pl.DataFrame(
            arm.rows, {name: DTYPES[kind] for name, kind in kinds.items()}, strict=False
        )
        parts.append(
            enrol(arm, np.flatnonzero(arm_of == code), planned, time, summary.precisions[time], rng)
        )
    tables, *arrays = zip(*(vars(part).values() for part in parts), strict=True)
    order = np.argsort(np.concatenate(arrays[0]), kind="stable")
    return Enrolled(pl.concat(tables)[order], *(np.concatenate(values)[order] for values in arrays))
