"""Search for covariate effects on a fitted model's parameters, keeping only the clear ones."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.generate.kinetics.estimation import Effects, Estimate, Start
from synpmx_frames.generate.kinetics.profiles import Profiles
from synpmx_frames.generate.kinetics.search import refine
from synpmx_frames.simulate.covariates import Effect
from synpmx_frames.simulate.protocol import COLUMN_ROLES
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.cells import as_text, finite_numbers, is_numeric_text
from synpmx_frames.table.study import Study

FALSE_ALARM = 0.01  # the chance of any false effect, shared among all the pairs tested
FEWEST_SUBJECTS = 5  # who have a level, or differ from the reference
SUBJECTS_PER_EFFECT = 10
# In deviance, chi-squared at 5%. Of covariates that the data cannot tell apart, such as weight and
# BMI, the one that is already in the model is taken.
NEAR_TIE = 3.84


@dataclass(frozen=True, eq=False)
class Term:
    """One covariate as a regressor: a power, a slope, or one level against the commonest."""

    covariate: str
    form: str  # "power", "slope" or "level"
    reference: float | str  # the median, or the level
    values: np.ndarray  # per subject; 0 at the reference, and where the covariate is missing

    @property
    def description(self) -> str:
        if self.form == "level":
            return f"{self.covariate} = {self.reference}"
        return f"{self.covariate}, {self.form} about {self.reference:g}"


Found = list[tuple[int, Term]]  # with the position of the parameter that each acts on


def covariate_terms(study: Study, subjects: np.ndarray) -> list[Term]:
    """From the covariates and, unless the user listed those, from the columns with no role."""
    roles = study.roles
    names = dict.fromkeys([*roles.covariates, *roles.time_varying])
    columns = [(study.baseline[name], study.is_categorical(name)) for name in names]
    if "covariates" not in study.metadata.declared:
        columns += [(column, False) for column in _numbers_per_subject(study)]
    # A simulated table has columns of its own by these names, so no model can refer to them.
    taken = (*COLUMN_ROLES.values(), "DOSE")
    return [
        term
        for column, is_categorical in columns
        if column.name not in taken
        for term in _terms_of(column.gather(subjects), is_categorical)
        if np.count_nonzero(term.values) >= FEWEST_SUBJECTS
    ]


def _numbers_per_subject(study: Study) -> Iterator[pl.Series]:
    """The numeric columns with no role that are constant within each subject."""
    subject, n, with_role = study.events.subject, study.events.n_subjects, study.roles.columns()
    for name in frames.column_names(study.frame):
        if name in with_role:
            continue
        column = frames.read_column(study.frame, name)
        if column.dtype.is_numeric() or is_numeric_text(column):
            values = finite_numbers(column).to_numpy()
            low, high = ragged.group_min(values, subject, n), ragged.group_max(values, subject, n)
            if np.array_equal(low, high, equal_nan=True):
                yield pl.Series(name, low, nan_to_null=True)


def _terms_of(column: pl.Series, is_categorical: bool) -> list[Term]:
    if is_categorical or column.drop_nulls().n_unique() <= 2:
        text = as_text(column).fill_null("").to_numpy().astype(str)
        levels, counts = np.unique(text[text != ""], return_counts=True)
        common = levels[np.argsort(-counts, kind="stable")][: (counts >= FEWEST_SUBJECTS).sum()]
        return [
            Term(column.name, "level", str(level), (text == level) * 1.0) for level in common[1:]
        ]
    values = finite_numbers(column).to_numpy()
    median = float(f"{np.nanmedian(values):.3g}")
    if np.nanmin(values) > 0:
        return [Term(column.name, "power", median, np.nan_to_num(np.log(values / median)))]
    return [Term(column.name, "slope", median, np.nan_to_num(values - median))]


def search_covariates(
    profiles: Profiles, fitted: Estimate, terms: list[Term]
) -> tuple[Estimate, Found]:
    """Add the strongest effect while it is clear. Then keep, replace or drop each, given the rest.

    Effects are tested in the linearised model, so that only a change needs a new fit.
    """
    from scipy.special import chdtri

    n, p = fitted.modes.shape
    pairs, found = list(product(range(p), terms)), Found()
    if not pairs:
        return fitted, found
    threshold = chdtri(1, FALSE_ALARM / len(pairs))

    def strongest(kept: Found, scores: np.ndarray) -> Found:
        present = design_of(kept, n).after_intercepts(p)
        evidence = _score_tests(scores, fitted.precision, present, design_of(pairs, n))
        in_use = {term.covariate for _, term in kept}
        best = np.argmax(evidence + NEAR_TIE * np.array([t.covariate in in_use for _, t in pairs]))
        return [pairs[best]] if evidence[best] > threshold else []

    while len(found) < n // SUBJECTS_PER_EFFECT and (more := strongest(found, fitted.scores)):
        refitted = _refit(profiles, fitted, found, found + more)
        if not refitted or fitted.deviance - refitted.deviance < threshold:
            break
        fitted, found = refitted, found + more
    for pair in list(found):
        (parameter, term), kept = pair, [other for other in found if other != pair]
        shift = term.values * fitted.coefficients[p + found.index(pair)]
        best = strongest(kept, fitted.scores + fitted.precision[:, parameter] * shift[:, None])
        refitted = None if best == [pair] else _refit(profiles, fitted, found, kept + best)
        if refitted and refitted.deviance - fitted.deviance < (NEAR_TIE if best else threshold):
            fitted, found = refitted, kept + best
    return fitted, found


def design_of(found: Found, n_subjects: int) -> Effects:
    values = np.array([term.values for _, term in found]).reshape(-1, n_subjects).T
    return Effects(np.array([parameter for parameter, _ in found], int), values)


def standard_errors(fitted: Estimate, found: Found) -> np.ndarray:
    """Of the typical log values and the effects."""
    n, p = fitted.modes.shape
    information = design_of(found, n).after_intercepts(p).information(fitted.precision)
    scale = np.sqrt(information.diagonal().clip(1e-12))
    ridged = information / np.outer(scale, scale) + 1e-10 * np.eye(len(scale))
    return np.sqrt(np.abs(np.linalg.inv(ridged).diagonal())) / scale


def as_effect(parameter: str, term: Term, coefficient: float) -> Effect:
    if term.form == "level":
        return Effect(
            parameter, term.covariate, multipliers={term.reference: float(np.exp(coefficient))}
        )
    size: dict[str, Any] = {term.form: float(coefficient)}
    return Effect(parameter, term.covariate, reference=float(term.reference), **size)


def _refit(profiles: Profiles, fitted: Start, old: Found, new: Found) -> Estimate | None:
    sizes = dict(zip(old, fitted.coefficients[len(fitted.omega) :], strict=True))
    coefficients = np.append(fitted.typical, [sizes.get(pair, 0) for pair in new])
    start = replace(fitted, coefficients=coefficients)
    return refine(profiles, start, design_of(new, len(fitted.modes)))


def _score_tests(
    scores: np.ndarray, precision: np.ndarray, present: Effects, others: Effects
) -> np.ndarray:
    """For each of `others`, about how far the deviance would fall if it were added alone."""
    shared = np.zeros((len(present.parameter), len(others.parameter)))
    for row, parameter in enumerate(present.parameter):
        shared[row] = present.values[:, row] @ (
            precision[:, parameter, others.parameter] * others.values
        )
    own = (precision[:, others.parameter, others.parameter] * others.values**2).sum(axis=0)
    explained = np.linalg.lstsq(present.information(precision), shared, rcond=None)[0]
    score = others.score(scores) - present.score(scores) @ explained
    left = own - (shared * explained).sum(axis=0)
    return np.divide(score**2, left, out=np.zeros(len(left)), where=left > 1e-6 * np.abs(own))
