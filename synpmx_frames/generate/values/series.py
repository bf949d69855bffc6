"""One measured quantity over time: fitted from its observations, then drawn at new places."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.cohort import MIN_PEOPLE
from synpmx_frames.generate.crowd import MAX_CROWD
from synpmx_frames.generate.precision import ROUGH, Precision, precision_of
from synpmx_frames.generate.sharing import holders
from synpmx_frames.generate.values.cells import Cells, cell_targets, fit_cells
from synpmx_frames.generate.values.curve import Curve, bent, fit_curve, straightened
from synpmx_frames.generate.values.likeness import TRIES, Likeness, likeness_of
from synpmx_frames.generate.values.margins import (
    Margin,
    Ranks,
    fit_margin,
    folded,
    natural_bounds,
    point_masses,
    with_atoms,
)
from synpmx_frames.generate.values.places import Places
from synpmx_frames.generate.values.restraint import Restraint
from synpmx_frames.generate.values.variation import Variation, fit_variation
from synpmx_frames.numeric import nearest_of
from synpmx_frames.table import ragged

# The fits read a sample of this size at most; ranks and scores use every observation.
FIT_SUBJECTS = 1500
FIT_ROWS = 24_000
MAX_LEVELS = 20
BLUR_SPREADS = 4.0
PEAK = 2.0  # times the limit, for the lowest ordinary value at a place
FEW_AT_LIMIT = 0.2  # of a cell


@dataclass(frozen=True)
class Series:
    curve: Curve
    cells: Cells
    margin: Margin
    levels: np.ndarray  # the value of each class; NaN for the ordinary one
    censoring: np.ndarray  # the CENS of each class
    variation: Variation
    precision: Precision
    bounds: tuple[float, float]
    _likeness: Likeness | None = None  # real subjects' scores, so never stored

    def draw(
        self, places: Places, blended: np.ndarray, blur: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values and CENS at `places`. `blur`, 1 - closeness, shifts each subject as a whole."""
        typical, spread = self.curve.at(places)
        cell = self.cells.of(places, typical)
        likeness = self._likeness if len(blended) <= 10 * MAX_CROWD else None
        tries = self.variation.draw(places, blended, TRIES if likeness else 1, rng)
        scores = likeness.least_alike(places, tries) if likeness else tries[0]
        shift = blur * rng.standard_normal(len(blended))[places.subject]
        kind, residual = self.margin.at(cell, scores + 1.5 * shift)
        residual += BLUR_SPREADS * shift  # the quantiles end where the source's values do
        values = folded(bent(typical + spread * residual, self.curve.bend), *self.bounds)
        if (ordinary := self.margin.ordinary) > 0:
            # A cell can hold peaks beside a few troughs at the assay's limit; a peak stays a peak.
            level = self.levels[kind]
            is_peak = (kind < ordinary) & (level > 0) & (values > PEAK * level)
            kind[is_peak & (self.margin.bounds[cell, ordinary] < FEW_AT_LIMIT)] = ordinary
        is_ordinary = kind == ordinary
        values = np.where(is_ordinary, self.precision.round(values), self.levels[kind])
        return values, self.censoring[kind]


def fit_series(
    places: Places,
    values: np.ndarray,
    cens: np.ndarray,
    is_discrete: bool,
    person: np.ndarray,
    restraint: Restraint,
    rng: np.random.Generator,
) -> tuple[Series, np.ndarray]:
    """The series, and each subject's scores on its leading components. `person` is per subject."""
    who, floor = person[places.subject], restraint.floor
    precision = precision_of(values[cens == 0])
    kind, levels, censoring, ordinary = _classes(values, cens, is_discrete, who, floor, precision)
    is_ordinary = kind == ordinary
    sample = _sample(places.subject, rng)

    bounds, bends, modelled = (-np.inf, np.inf), [0.0], kind.astype(float)
    on_curve = sample
    if ordinary >= 0:
        atoms = levels[~np.isnan(levels)]
        bounds = natural_bounds(values[is_ordinary], atoms, precision.step)
        bends, modelled = _bends(values[is_ordinary]), values
        on_curve = np.flatnonzero(is_ordinary)[_sample(places.subject[is_ordinary], rng)]
    curve = fit_curve(places[on_curve], modelled[on_curve], bends, restraint)
    typical, spread = curve.at(places)
    residual = np.where(is_ordinary, (straightened(modelled, curve.bend) - typical) / spread, 0)

    grain = float(np.median(spread[sample])) / (2 if ordinary >= 0 else 6)
    targets = cell_targets(kind[sample], ordinary, residual[sample])
    cells = fit_cells(places[sample], typical[sample], grain, targets, who[sample], restraint)
    cell = cells.of(places, typical)
    if ordinary >= 0 and len(levels) > 1:
        kind = _without_lone_values(cell, kind, ordinary, who, floor)
        if restraint.is_published and (is_lone := is_ordinary & (kind != ordinary)).any():
            # The curve would pass through them too, so it is fitted again without them.
            values = np.where(is_lone, levels[kind], values)
            cens = np.where(is_lone, censoring[kind], cens)
            return fit_series(places, values, cens, is_discrete, person, restraint, rng)
    margin, ranks = fit_margin(cell, kind, len(levels), ordinary, residual)

    # A cell in which everyone has one value, as before the first dose, says nothing of a subject.
    tells = ranks.high - ranks.low < 1
    tells |= not tells[sample].any()
    sample = sample[tells[sample]]
    sampled = Ranks(ranks.low[sample], ranks.high[sample])
    variation = fit_variation(places[sample], sampled, restraint, rng)
    places, scores = places[tells], ranks.scores()[tells]
    likeness = likeness_of(places, scores)
    series = Series(curve, cells, margin, levels, censoring, variation, precision, bounds, likeness)
    return series, variation.components(places, scores, len(person))


def _without_lone_values(
    cell: np.ndarray, kind: np.ndarray, ordinary: int, who: np.ndarray, floor: int
) -> np.ndarray:
    """Where nearly everyone is at 0 or a limit, a cell's quantiles would be one person's values."""
    rows = np.flatnonzero(kind == ordinary)
    rows = rows[holders(who[rows], cell[rows]) < floor]
    counts = np.zeros((cell.max() + 1, kind.max() + 1))
    np.add.at(counts, (cell, kind), kind != ordinary)
    kind = kind.copy()
    kind[rows] = counts.argmax(axis=1)[cell[rows]]
    return kind


def _sample(subject: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Whole subjects where possible, and runs of neighbouring rows from very long records."""
    if len(subject) <= FIT_ROWS:
        return np.arange(len(subject))
    present = subject[ragged.opens(subject)]
    wanted = int(np.clip(FIT_ROWS * len(present) / len(subject), 300, FIT_SUBJECTS))
    rows = np.flatnonzero(np.isin(subject, rng.permutation(present)[:wanted]))
    return rows[rng.random(len(rows) // 16 + 1).repeat(16)[: len(rows)] < FIT_ROWS / len(rows)]


def _bends(values: np.ndarray) -> list[float]:
    """Candidate scales, from nearly logarithmic to linear."""
    size = np.abs(values[values != 0])
    if not len(size) or (values < 0).mean() > 0.2:
        return [0.0]
    low, middle = np.quantile(size, [0.01, 0.5])
    if (values < 0).any():
        low = max(low, -values[values < 0].mean())
    return ROUGH.round(np.array([low, np.sqrt(low * middle), middle, 0.0])).tolist()


def _classes(
    values: np.ndarray,
    cens: np.ndarray,
    is_discrete: bool,
    who: np.ndarray,
    floor: int,
    precision: Precision,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Each value's class; each class's value and CENS; and which class is the ordinary one."""
    for side in (1, -1):
        if 0 < len(np.unique(who[cens == side])) < floor:
            cens = np.where(cens == side, 0, cens)
    if cens.any() and len(np.unique(who[cens == 0])) < floor:
        cens = np.where(cens == 0, 1 if cens.sum() >= 0 else -1, cens)
    measured, people = values[cens == 0], who[cens == 0]
    kind, levels, ordinary = np.zeros(len(values), int), np.zeros(0), -1
    if len(measured):
        is_discrete |= len(np.unique(measured)) <= min(MAX_LEVELS, len(measured) / 8)
        atoms = np.zeros(0) if is_discrete else point_masses(measured, people, floor)
        if is_discrete or len(np.unique(people[~np.isin(measured, atoms)])) < MIN_PEOPLE:
            atoms = _shared(measured, people, floor, precision)
            measured = atoms[nearest_of(measured, atoms)]
        kind[cens == 0], levels, ordinary = with_atoms(measured, atoms)
    censoring = np.zeros(len(levels), int)
    for side in (-1, 1):
        if (rows := cens == side).any():
            limits = _shared(values[rows], who[rows], floor, precision)
            start = 0 if side == 1 else len(levels)
            if side == 1:
                kind, ordinary = kind + len(limits), ordinary + len(limits) * (ordinary >= 0)
            kind[rows] = start + nearest_of(values[rows], limits)
            levels = np.insert(levels, start, limits)
            censoring = np.insert(censoring, start, np.full(len(limits), side))
    return kind, levels, censoring, ordinary


def _shared(values: np.ndarray, who: np.ndarray, floor: int, precision: Precision) -> np.ndarray:
    """The values that enough people hold or, where there is none, their rounded mean."""
    shared = np.unique(values[holders(who, values) >= floor])
    return shared if len(shared) else precision.round(values.mean(keepdims=True))
