"""Search for covariate effects on a fitted model's parameters, keeping only the clear ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import polars as pl
lazy from scipy.special import chdtri

from synpmx_frames.generate.kinetics.estimation import Effects, Estimate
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
class Regressor:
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


Found = list[tuple[int, Regressor]]  # with the position of the parameter that each acts on


def covariate_terms(study: Study, subjects: np.ndarray) -> list[Regressor]:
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
        for term in _terms_of(column[subjects], is_categorical)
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


def _terms_of(column: pl.Series, is_categorical: bool) -> list[Regressor]:
    if is_categorical or column.drop_nulls().n_unique() <= 2:
        text = as_text(column).fill_null("").to_numpy().astype(str)
        levels, counts = np.unique(text[text != ""], return_counts=True)
        common = levels[np.argsort(-counts, kind="stable")][: (counts >= FEWEST_SUBJECTS).sum()]
        return [
            Regressor(column.name, "level", str(level), (text == level) * 1.0)
            for level in common[1:]
        ]
    values = finite_numbers(column).to_numpy()
    median = float(f"{np.nanmedian(values):.3g}")
    if np.nanmin(values) > 0:
        return [Regressor(column.name, "power", median, np.nan_to_num(np.log(values / median)))]
    return [Regressor(column.name, "slope", median, np.nan_to_num(values - median))]


def search_covariates(
    profiles: Profiles, fitted: Estimate, terms: list[Regressor]
) -> tuple[Estimate, Found]:
    """Add effects while they are clear. Then keep, replace or drop each, given the rest."""
    if not terms:
        return fitted, []
    search, most = _Stepwise(profiles, fitted, terms), len(fitted.modes) // SUBJECTS_PER_EFFECT
    while len(search.found) < most and (search.add_effect() or search.add_covariate()):
        pass
    for pair in list(search.found):
        search.reconsider(pair)
    return search.fitted, search.found


class _Stepwise:
    """Effects are tested in the linearised model, so that only a change needs a new fit."""

    def __init__(self, profiles: Profiles, fitted: Estimate, terms: list[Regressor]) -> None:
        self.profiles, self.fitted, self.found = profiles, fitted, Found()
        self.n, self.p = fitted.modes.shape
        self.pairs, self.untried = list(product(range(self.p), terms)), list(terms)
        self.threshold = chdtri(1, FALSE_ALARM / len(self.pairs))
        self.joint_threshold = chdtri(self.p, FALSE_ALARM / len(terms))

    def add_effect(self) -> bool:
        more = self._strongest(self.found, self.fitted.scores)
        return bool(more) and self._change_to(self.found + more, -self.threshold)

    def add_covariate(self) -> bool:
        """On all parameters, and then only where it is clear.

        Omega can absorb a covariate that moves several parameters, so that no one effect shows.
        """
        free = [pair for pair in self.pairs if pair not in self.found]
        blocks = [[pair for pair in free if pair[1] is term] for term in self.untried]
        gains = np.array([self._gain(block) for block in blocks]) - self._gain([])
        if gains.max(initial=0) < self.joint_threshold:
            return False
        del self.untried[np.argmax(gains)]
        if not self._change_to(self.found + blocks[np.argmax(gains)], -self.joint_threshold):
            return False
        while self.found and self._drop_weakest():
            pass
        return True

    def reconsider(self, pair: tuple[int, Regressor]) -> None:
        (parameter, term), kept = pair, [other for other in self.found if other != pair]
        shift = term.values * self.fitted.coefficients[self.p + self.found.index(pair)]
        without = self.fitted.scores + self.fitted.precision[:, parameter] * shift[:, None]
        if (best := self._strongest(kept, without)) != [pair]:
            self._change_to(kept + best, NEAR_TIE if best else self.threshold)

    def _drop_weakest(self) -> bool:
        z = (self.fitted.coefficients / standard_errors(self.fitted, self.found))[self.p :]
        kept = [pair for i, pair in enumerate(self.found) if i != np.argmin(z * z)]
        return (z * z).min() < self.threshold and self._change_to(kept, self.threshold)

    def _strongest(self, kept: Found, scores: np.ndarray) -> Found:
        """The effect that would add most to those `kept`, if it is clear."""
        present, others = design_of(kept, self.n), design_of(self.pairs, self.n)
        gains = _score_tests(
            scores, self.fitted.precision, present.after_intercepts(self.p), others
        )
        in_use = {term.covariate for _, term in kept}
        best = np.argmax(
            gains + NEAR_TIE * np.array([t.covariate in in_use for _, t in self.pairs])
        )
        return [self.pairs[best]] if gains[best] > self.threshold else []

    def _gain(self, more: Found) -> float:
        """About how far the deviance would fall if all of `more` were added."""
        design = design_of(self.found + more, self.n).after_intercepts(self.p)
        score, information = (
            design.score(self.fitted.scores),
            design.information(self.fitted.precision),
        )
        return score @ np.linalg.lstsq(information, score, rcond=None)[0]

    def _change_to(self, other: Found, most_rise: float) -> bool:
        """Fit these effects, and keep them unless the deviance rises by more than `most_rise`."""
        sizes = dict(zip(self.found, self.fitted.coefficients[self.p :], strict=True))
        coefficients = np.append(self.fitted.typical, [sizes.get(pair, 0) for pair in other])
        start = replace(self.fitted, coefficients=coefficients)
        refitted = refine(self.profiles, start, design_of(other, self.n))
        if not refitted or refitted.deviance - self.fitted.deviance > most_rise:
            return False
        self.fitted, self.found = refitted, other
        return True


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


def as_effect(parameter: str, term: Regressor, coefficient: float) -> Effect:
    if term.form == "level":
        return Effect(
            parameter, term.covariate, multipliers={term.reference: float(np.exp(coefficient))}
        )
    size: dict[str, Any] = {term.form: float(coefficient)}
    return Effect(parameter, term.covariate, reference=float(term.reference), **size)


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
