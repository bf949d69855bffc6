"""A measurement on planned rows, such as a concentration or a laboratory result.

Each planned row has its own distribution, by arm where arms differ and per unit of dose where
values follow the dose. A value's normal score in it is

    z = a * (the subject's mean score) + b * (the subject's previous score) + noise,

and the subject's mean score is a covariate, drawn given all that is known of the subject.
"""

import numpy as np
import polars as pl
lazy from scipy.special import fdtrc

from synpmx_frames.generate.covariates import draw_covariates, fit_covariates
from synpmx_frames.generate.disclosure.uncertainty import subject_scores
from synpmx_frames.generate.distribution import fit_distribution, normal_scores
from synpmx_frames.generate.linked.sides import KnownRows, Run, joint_codes
from synpmx_frames.generate.precision import precision_of
from synpmx_frames.generate.sharing import people_in
from synpmx_frames.table import ragged

REPEATED = 0.95  # of a planned row's values
MIN_FOR_OWN_TERMS = 10  # values; a planned row with fewer takes a and b from all rows
ARM_EVIDENCE = 0.01  # the p-value under which arms get distributions of their own
DOSE_EVIDENCE = 0.9  # dividing by the dose must leave at most this share of the variance


def draw_measurement(
    values: np.ndarray, real: KnownRows, made: KnownRows, run: Run, by_arm: bool = False
) -> np.ndarray:
    known = np.flatnonzero(~np.isnan(values))
    values, real = values[known], real.of(known)
    precision = precision_of(values)
    planned, made_planned = (
        np.zeros(len(s), int) if s.planned is None else s.planned for s in (real, made)
    )
    scale, made_scale = np.ones(len(real)), np.ones(len(made))
    if real.dose is not None and made.dose is not None and _follows_dose(values, planned, real):
        scale, made_scale = (np.where(side.dose > 0, side.dose, 1) for side in (real, made))  # type: ignore[operator]
        planned, made_planned = joint_codes([planned, real.dose > 0], [made_planned, made.dose > 0])
    values = values / scale

    # A cell with too few people joins the next coarser one.
    levels = [joint_codes([planned], [made_planned])]
    if by_arm or _arms_differ(_scores(values, planned), planned, real):
        levels.append(joint_codes([planned, real.arm], [made_planned, made.arm]))
    sources, cell, made_cell = (
        [np.arange(len(real))],
        np.zeros(len(real), int),
        np.zeros(len(made), int),
    )
    for own, made_own in levels:
        n = max(own.max(), made_own.max(initial=0)) + 1
        is_shared = people_in(own, n, real.subject) >= run.floor
        cell = np.where(is_shared[own], len(sources) + own, cell)
        made_cell = np.where(is_shared[made_own], len(sources) + made_own, made_cell)
        sources += ragged.members(own, n)

    varies = np.array([len(rows) > 0 and np.ptp(values[rows]) > 0 for rows in sources])
    rows, made_rows = np.flatnonzero(varies[cell]), np.flatnonzero(varies[made_cell])
    scores, drawn = np.zeros(len(made)), np.zeros(len(made))
    if len(rows) and len(made_rows):
        scores[made_rows] = _draw_scores(
            _scores(values, cell)[rows], real.of(rows), made.of(made_rows), run
        )
    # Each cell's mean is off by its standard error, as in a new study, and by no more than that.
    error = run.rng.standard_normal(made.arm.max() + 1 if len(levels) > 1 else 1)
    error = np.resize(error, made.arm.max() + 1)
    for source, own in zip(sources, ragged.members(made_cell, len(sources)), strict=True):
        if len(own):
            distribution = fit_distribution(values[source], real.subject[source], run.floor)
            people, z = len(np.unique(real.subject[source])), scores[own]
            for arm in ragged.members(made.arm[own], made.arm.max() + 1):
                if len(arm) >= MIN_FOR_OWN_TERMS and z[arm].std():
                    z[arm] = (z[arm] - z[arm].mean()) / z[arm].std()
            drawn[own] = distribution.at(z + error[made.arm[own]] / np.sqrt(people))
    drawn = precision.round(drawn * made_scale)
    # A row that repeats the one before, as a copied trough or a value carried forward does.
    is_repeat = (values == ragged.previous(values)) & ~ragged.opens(real.subject)
    n = max(planned.max(), made_planned.max()) + 1
    repeats = (ragged.group_mean(is_repeat, planned, n, 0) >= REPEATED)[made_planned] & varies[
        made_cell
    ]
    return drawn[ragged.latest(~repeats | ragged.opens(made.subject), made.subject)]


def _scores(values: np.ndarray, cell: np.ndarray) -> np.ndarray:
    scores = np.zeros(len(values))
    for rows in filter(len, ragged.members(cell, cell.max() + 1)):
        own = normal_scores(values[rows])
        scores[rows] = own / max(own.std(), 1e-9) if np.ptp(own) else 0
    return scores


def _within(values: np.ndarray, *cells: np.ndarray) -> float:
    """The sum of squares around the cells' means."""
    cell = ragged.codes_of(*cells)
    return float(np.square(values - ragged.group_mean(values, cell, cell.max() + 1)[cell]).sum())


def _follows_dose(values: np.ndarray, planned: np.ndarray, real: KnownRows) -> bool:
    """Whether the dose explains what the planned row and the arm leave."""
    assert real.dose is not None
    rows = (values > 0) & (real.dose > 0)
    if rows.sum() < MIN_FOR_OWN_TERMS:
        return False
    logs, cells = np.log(values[rows]), (planned[rows], real.arm[rows])
    return (
        _within(logs - np.log(real.dose[rows]), *cells)
        < DOSE_EVIDENCE * _within(logs, *cells) - 1e-9
    )


def _arms_differ(scores: np.ndarray, planned: np.ndarray, real: KnownRows) -> bool:
    """The F test of arms within planned rows."""
    coarse, fine = (ragged.codes_of(planned, *more).max() + 1 for more in ((), (real.arm,)))
    left = _within(scores, planned, real.arm) + 1e-9
    if not coarse < fine < len(scores):
        return False
    ratio = (_within(scores, planned) - left) / (fine - coarse) / (left / (len(scores) - fine))
    return bool(fdtrc(fine - coarse, len(scores) - fine, max(ratio, 0)) < ARM_EVIDENCE)


def _draw_scores(scores: np.ndarray, real: KnownRows, made: KnownRows, run: Run) -> np.ndarray:
    mean = np.nan_to_num(ragged.group_mean(scores, real.subject, len(real.subjects)))
    made_mean = _draw_means(mean, real, made, run)[made.subject]
    is_first, made_first = ragged.opens(real.subject), ragged.opens(made.subject)
    design = np.column_stack([mean[real.subject], ragged.previous(scores) * ~is_first])
    row, made_row = joint_codes(
        *(
            [first] + ([] if s.planned is None else [s.planned])
            for s, first in ((real, is_first), (made, made_first))
        )
    )

    def terms(rows: np.ndarray) -> np.ndarray:
        """a, b and the SD of the noise."""
        slopes = np.linalg.lstsq(design[rows], scores[rows])[0]
        return np.append(slopes, (scores[rows] - design[rows] @ slopes).std())

    overall = terms(np.arange(len(real)))
    members = ragged.members(row, max(row.max(), made_row.max()) + 1)
    a, b, sd = np.array(
        [terms(rows) if len(rows) >= MIN_FOR_OWN_TERMS else overall for rows in members]
    )[made_row].T
    drawn = a * made_mean + sd * run.rng.standard_normal(len(made))
    position = ragged.position_in_run(made.subject)
    for rows in ragged.members(position, position.max() + 1)[1:]:
        drawn[rows] += b[rows] * drawn[rows - 1]
    return drawn


def _draw_means(mean: np.ndarray, real: KnownRows, made: KnownRows, run: Run) -> np.ndarray:
    """Per synthetic subject. Later draws may depend on it, as diastolic does on systolic."""
    name = f"mean {len(real.subjects.traits)}"
    own, made_own = (side.subjects.rows(np.unique(side.subject)) for side in (real, made))
    table = pl.DataFrame({name: mean[own.subject]})
    model, _ = fit_covariates(table, (), own.arm, own.subject, run.floor, given=own.traits(True))
    drawn = np.zeros(len(made.subjects))
    if model.size:
        scores = subject_scores(len(made_own), model.size, 1 / np.sqrt(len(own)), run.rng)
        columns, _ = draw_covariates(model, made_own.arm, scores, 0, run.rng, made_own.traits(True))
        drawn[made_own.subject] = columns[name].to_numpy()
        for side, values in ((real, mean), (made, drawn)):
            standard = values / max(mean[own.subject].std(), 1e-9)
            side.subjects.traits.update(
                {f"{what} of {name}": standard for what in ("score", "value")}
            )
    return drawn
