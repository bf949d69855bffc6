"""Columns with one value a subject, each drawn given the arm and the columns before it.

Categories come first, each from a table of shares given the few earlier ones that it depends on.
Then each number's normal score is a regression on the categories and on earlier scores, which keeps
its own distribution. A number that others largely settle, as age does a child's weight, is
regressed on their values instead. Terms may bend, and the spread may change.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
lazy from scipy.special import ndtr, ndtri, xlogy

from synpmx_frames.generate.disclosure.extremes import drawn_in
from synpmx_frames.generate.distribution import (
    Distribution,
    fit_distribution,
    fit_shape,
    folded,
    normal_scores,
)
from synpmx_frames.generate.precision import Precision, precision_of, stored
from synpmx_frames.generate.ranges import Count, Share
from synpmx_frames.generate.regression import (
    Product,
    Ramp,
    Term,
    at_rows,
    design_of,
    evidence_among,
    knots_of,
    predicted,
    ramps_over,
    select,
    select_log_sd,
)
from synpmx_frames.generate.sharing import MIN_PEOPLE, holders
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import Cell, finite_numbers

ARM = "(arm)"
MAX_CODES = 4  # a numeric column with no more values is a category, whose order may mean nothing
MAX_PARENTS = 3
MAX_INDICATORS = 24  # of one category, the commonest
# With more earlier columns than this, only the most correlated are tried, to keep the fit quick.
MAX_CANDIDATES = 24
SCORE_RANGE = 4.0
BENDS = (-0.9, -0.3, 0.3, 0.9)  # normal scores at which a relation may change its slope
BEND_EVIDENCE = 3.0  # what a bend must explain beyond what a straight line must
VALUE_KNOTS = 9
CLOSE = 0.7  # a score with a smaller residual SD has half of its variance explained
MIN_TO_BEND = 40  # subjects
MAX_FIT_CELLS = 1_000_000  # relations are fitted on a sample of about this many cells


@dataclass(frozen=True)
class Category:
    """A label, or with `marks_gaps` whether a number is missing (level 1) or not."""

    column: str
    levels: tuple[Cell, ...]
    people: Count  # the fewest behind a share
    given: tuple[str, ...]
    # The positions of the levels of `given`, and the shares there; () stands for all other cases.
    shares: tuple[tuple[tuple[int, ...], tuple[Share, ...]], ...]
    marks_gaps: bool = False

    @property
    def name(self) -> str:
        return f"{self.column} is missing" if self.marks_gaps else self.column


@dataclass(frozen=True)
class Number:
    column: str
    distribution: Distribution
    precision: Precision
    people: Count
    mean: tuple[
        Term, ...
    ] = ()  # of its normal score or, if `residuals` are given, its scaled value
    log_sd: tuple[Term, ...] = ()
    residuals: Distribution | None = None

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """Relative to the median, on a log scale if the number is positive. Missing becomes 0."""
        median, (low, high) = self.distribution.at(np.zeros(1))[0], self.distribution.range
        return np.nan_to_num(
            np.log(values.clip(low, high) / median)
            if low > 0
            else (values.clip(low, high) - median) / (high - low or 1)
        )

    def unscaled(self, scaled: np.ndarray) -> np.ndarray:
        median, (low, high) = self.distribution.at(np.zeros(1))[0], self.distribution.range
        return median * np.exp(scaled.clip(-50, 50)) if low > 0 else median + scaled * (high - low)


@dataclass(frozen=True)
class Covariates:
    categories: tuple[Category, ...]
    numbers: tuple[Number, ...]
    emptied: tuple[str, ...]  # no value of these is held by enough people

    @property
    def by_column(self) -> dict[str, Category | Number]:
        return {own.column: own for own in self.categories} | {
            own.column: own for own in self.numbers
        }

    @property
    def size(self) -> int:
        return len(self.categories) + len(self.numbers)


class Traits(dict[str, np.ndarray]):
    """Per subject, what regressions may read: "SEX: level 1", "score of WT" and "value of WT"."""

    def __init__(self, arm: np.ndarray) -> None:
        super().__init__()
        self.codes = {ARM: arm}
        self.knots: dict[str, list[float]] = {}  # of the values that a fit has asked for

    def __missing__(self, variable: str) -> np.ndarray:
        name, _, level = variable.rpartition(": level ")
        return self.codes[name] == int(level)

    def add(self, number: Number, values: np.ndarray, scores: np.ndarray) -> None:
        self[f"score of {number.column}"], self[f"value of {number.column}"] = (
            scores,
            number.scaled(values),
        )

    def of(self, subjects: np.ndarray) -> Traits:
        part = Traits(self.codes[ARM])
        part.codes = {name: codes[subjects] for name, codes in self.codes.items()}
        part.update({name: values[subjects] for name, values in self.items()})
        return part

    def indicators(self, name: str, who: np.ndarray) -> list[Ramp]:
        """One for each level that several people hold; of two levels, one is enough."""
        codes, people = self.codes[name], np.zeros(self.codes[name].max(initial=0) + 2, int)
        people[codes] = holders(who, codes)
        common = np.argsort(-people[:-1], kind="stable")[:MAX_INDICATORS]
        common = common[people[common] >= MIN_PEOPLE]
        return [
            Ramp(f"{name}: level {level}") for level in (common if len(common) > 2 else common[1:])
        ]

    def ramps(self, who: np.ndarray) -> list[Ramp]:
        """Every trait, entering a regression in a straight line."""
        levels = (ramp for name in self.codes for ramp in self.indicators(name, who))
        return [
            *levels,
            *(
                Ramp(name, -SCORE_RANGE, SCORE_RANGE)
                for name in self
                if name.startswith("score of ")
            ),
        ]

    def value_ramps(self, ramps: list[Ramp], who: np.ndarray) -> tuple[list[Ramp], list[Ramp]]:
        """The same with values in place of scores: straight, and bent."""
        straight, bent = [], []
        for ramp in ramps:
            name = ramp.variable.replace("score of ", "value of ", 1)
            if ramp.low < 0 and name not in self.knots:
                self.knots[name] = knots_of(self[name], who, VALUE_KNOTS)
            own = ramps_over(name, self.knots[name]) if ramp.low < 0 else [ramp]
            straight += own[:1]
            bent += own[1:]
        return straight, bent


def fit_covariates(
    table: pl.DataFrame,
    categorical: Collection[str],
    arm: np.ndarray,
    who: np.ndarray,
    floor: int,
    *,
    related: bool = True,
    given: Traits | None = None,
) -> tuple[Covariates, Traits]:
    """`table` has a row a subject, and `who` says which person that is. A level needs `floor`."""
    traits, categories, measured, emptied = Traits(arm) if given is None else given, [], [], []
    step = len(arm) * table.width // MAX_FIT_CELLS + 1
    for column in table:
        is_label = column.name in categorical or not column.dtype.is_numeric()
        column = column if is_label else finite_numbers(column)
        if is_label or (column.drop_nulls().n_unique() <= MAX_CODES and len(arm) > 2 * MAX_CODES):
            levels, codes = _shared_levels(column, who, floor)
            if any(level is not None for level in levels):
                categories.append(
                    _fit_category(column.name, levels, codes, traits, who, floor, related)
                )
                traits.codes[column.name] = codes
                continue
        is_known = column.is_not_null().to_numpy()
        if is_label or len(np.unique(who[is_known])) < max(floor, MIN_PEOPLE):
            emptied.append(column.name)
            continue
        measured.append(column)
        if len(np.unique(who[~is_known])) >= floor:
            gaps = _fit_category(column.name, (0, 1), 1 - is_known, traits, who, floor, related)
            categories.append(replace(gaps, marks_gaps=True))
            traits.codes[categories[-1].name] = 1 - is_known

    ramps = traits.ramps(who) if related else []
    earlier = np.zeros((len(arm[::step]), len(ramps) + len(measured)), order="F")
    earlier[:, : len(ramps)] = design_of([(ramp,) for ramp in ramps], traits, len(arm))[::step]
    earlier = _standardised(earlier)
    numbers = []
    for column in measured:
        name, values = column.name, column.to_numpy()
        known, scores = np.flatnonzero(~np.isnan(values)), np.zeros(len(arm))
        scores[known] = normal_scores(values[known])
        likeness = np.abs(scores[::step] @ earlier[:, : len(ramps)])
        closest = [ramps[i] for i in np.sort(np.argsort(-likeness, kind="stable")[:MAX_CANDIDATES])]
        distribution, people = (
            fit_distribution(values[known], who[known], floor),
            len(np.unique(who[known])),
        )
        number = Number(name, distribution, precision_of(values), people)
        numbers.append(_with_relation(number, values, scores, closest, traits, known[::step], who))
        traits.add(number, values, scores)
        if related:
            earlier[:, len(ramps)] = _standardised(scores[::step])
            ramps.append(Ramp(f"score of {name}", -SCORE_RANGE, SCORE_RANGE))
    return Covariates(tuple(categories), tuple(numbers), tuple(emptied)), traits


def innovations(model: Covariates, traits: Traits) -> np.ndarray:
    """The standard normal scores from which `draw_covariates` would make these subjects."""
    n, columns = len(traits.codes[ARM]), []
    for category in model.categories:
        shares, codes = _shares_given(category, traits, n), traits.codes[category.name]
        middle = ((np.cumsum(shares, axis=1) - shares / 2) / shares.sum(axis=1, keepdims=True))[
            np.arange(n), codes
        ]
        columns.append(ndtri(middle.clip(0.001, 0.999)) * (codes >= 0))
    for number in model.numbers:
        own = traits[f"{'value' if number.residuals else 'score'} of {number.column}"]
        columns.append(
            (own - predicted(number.mean, traits, n)) / np.exp(predicted(number.log_sd, traits, n))
        )
    return np.array(columns).reshape(-1, n).T.clip(-3, 3)


def draw_covariates(
    model: Covariates,
    arm: np.ndarray,
    scores: np.ndarray,
    blur: float,
    rng: np.random.Generator,
    given: Traits | None = None,
) -> tuple[dict[str, pl.Series], Traits]:
    """`scores` has a standard normal column for each of the model's. `blur` is 1 - closeness."""
    n, traits, drawn, own = len(arm), Traits(arm) if given is None else given, {}, iter(scores.T)
    for category in model.categories:
        shares = _shares_given(category, traits, n)
        codes = _level_at(shares, ndtr(next(own)))
        traits.codes[category.name] = codes
        is_redrawn, choice = rng.random(n) < blur / 2, rng.random(n)
        codes = np.where(is_redrawn, _level_at(shares ** (1 / (1 + blur)), choice), codes)
        drawn[category.name] = pl.Series(category.name, category.levels, strict=False)[codes]
    for number in model.numbers:
        name, distribution, score = number.column, number.distribution, next(own)
        score = number.residuals.at(score) if number.residuals else score
        score = (
            predicted(number.mean, traits, n) + np.exp(predicted(number.log_sd, traits, n)) * score
        )
        if number.residuals:
            score = distribution.score_of(folded(number.unscaled(score), *distribution.range))
        values = distribution.at(score, number.precision)
        blurred = (score + 1.5 * blur * rng.standard_normal(n)) / np.hypot(1, 1.5 * blur)
        shown = distribution.at(blurred, number.precision) if blur else values
        if (gaps := drawn.pop(f"{name} is missing", None)) is not None:
            is_missing = gaps.to_numpy() == 1
            shown[is_missing], values[is_missing], score[is_missing] = np.nan, np.nan, 0
        drawn[name] = pl.Series(name, shown, nan_to_null=True)
        traits.add(number, values, score)
    return drawn, traits


def _shared_levels(
    column: pl.Series, who: np.ndarray, floor: int
) -> tuple[tuple[Cell, ...], np.ndarray]:
    """The levels that enough people hold, sorted, and each subject's position in them or -1."""
    codes = ragged.codes_of(column)
    first = ragged.first_of_each(codes)
    first = first[holders(who, codes)[first] >= floor]
    levels = column[first].to_list()
    order = sorted(range(len(levels)), key=lambda i: (levels[i] is not None, levels[i]))
    position = np.full(codes.max(initial=0) + 1, -1)
    position[codes[first[order]]] = np.arange(len(first))
    return tuple(levels[i] for i in order), position[codes]


def _fit_category(
    column: str,
    levels: tuple[Cell, ...],
    codes: np.ndarray,
    traits: Traits,
    who: np.ndarray,
    floor: int,
    related: bool,
) -> Category:
    known = np.flatnonzero(codes >= 0)
    codes, who = codes[known], who[known]
    names = [ARM, *list(traits.codes)[1:][-MAX_CANDIDATES:]] if related and len(levels) > 1 else []
    given: list[str] = []
    cell = np.zeros(len(known), int)
    while names and len(given) < MAX_PARENTS:
        cells = [ragged.codes_of(cell, traits.codes[name][known]) for name in names]
        surplus = [_dependence(codes, cell, finer) - evidence_among(len(names)) for finer in cells]
        if max(surplus) <= 0:
            break
        given.append(names.pop(best := int(np.argmax(surplus))))
        cell = cells[best]
    held = holders(who, cell, codes)
    counts = _counts(cell, codes, len(levels), held >= floor)
    if len(levels) > MAX_INDICATORS:
        # Of many levels most are rare in any one cell. Pooled over cells, they keep their shares.
        rare = np.flatnonzero(held < floor)
        pooled = np.bincount(codes[rare], holders(who[rare], codes[rare]) >= floor, len(levels))
        counts += np.outer(np.bincount(cell, held < floor), pooled / max(pooled.sum(), 1))
    cases = np.column_stack(
        [np.zeros(len(known), int), *(traits.codes[name][known] for name in given)]
    )
    shares = [((), stored(np.bincount(codes) / len(codes)))]
    for case, own in zip(cases[ragged.first_of_each(cell), 1:].tolist(), counts, strict=True):
        if given and own.any() and min(case) >= 0:
            shares.append((tuple(case), stored(own / own.sum())))
    return Category(
        column, levels, int(held[held >= floor].min(initial=len(who))), tuple(given), tuple(shares)
    )


def _counts(
    cell: np.ndarray, codes: np.ndarray, levels: int, weights: np.ndarray | None = None
) -> np.ndarray:
    return np.bincount(cell * levels + codes, weights, (cell.max() + 1) * levels).reshape(
        -1, levels
    )


def _dependence(codes: np.ndarray, coarse: np.ndarray, fine: np.ndarray) -> float:
    """The deviance that the finer cells explain, less the shares that they add (AIC and a half)."""
    tables = [_counts(cell, codes, codes.max() + 1) for cell in (coarse, fine)]
    before, after = (2 * xlogy(t, t / t.sum(axis=1, keepdims=True)).sum() for t in tables)
    # A share of zero costs nothing, so that a label which another determines always follows it.
    added = np.count_nonzero(tables[1]) - np.count_nonzero(tables[0])
    is_small = tables[1].sum(axis=1) < MIN_PEOPLE
    return (
        after
        - before
        - 3 * max(int(added), 0)
        - 2 * np.log(codes.max() + 1) * tables[1][is_small].sum()
    )


def _shares_given(category: Category, traits: Traits, n: int) -> np.ndarray:
    table = dict(category.shares)
    if not category.given:
        return np.broadcast_to(table[()], (n, len(category.levels)))
    cases = np.column_stack([traits.codes[name] for name in category.given])
    cell = ragged.codes_of(*cases.T)
    return np.array(
        [table.get(tuple(case), table[()]) for case in cases[ragged.is_new(cell)].tolist()]
    )[cell]


def _level_at(shares: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    edges = np.cumsum(shares, axis=1)
    return (edges[:, :-1] <= uniform.clip(0, 1 - 1e-9)[:, None] * edges[:, -1:]).sum(axis=1)


def _with_relation(
    number: Number,
    values: np.ndarray,
    scores: np.ndarray,
    ramps: list[Ramp],
    traits: Traits,
    rows: np.ndarray,
    who: np.ndarray,
) -> Number:
    """The number's dependence on the `ramps`: of its score or, if that is close, of its value."""
    if not ramps or not scores.any():
        return number
    evidence, scores = evidence_among(len(ramps)), scores[rows] / scores[rows].std()
    bent = [ramp._replace(high=at) for ramp in ramps if ramp.low < 0 for at in BENDS]
    mean, log_sd, residuals = _regression(scores, ramps, bent, evidence, traits, rows)
    if len(mean) == len(log_sd) == 1:
        return number
    parents = {ramp.variable for term in mean for ramp in term.ramps if ramp.low < 0}
    if (
        not parents
        or residuals.std() > CLOSE
        or number.distribution.levels
        or len(rows) < MIN_TO_BEND
    ):
        return replace(number, mean=mean, log_sd=log_sd)
    straight, bent = traits.value_ramps(ramps, who)
    scaled = number.scaled(drawn_in(values[rows], who[rows]))
    mean, log_sd, residuals = _regression(scaled, straight, bent, evidence, traits, rows)
    sd = np.exp(predicted(log_sd, at_rows(traits, rows), len(rows)))
    return replace(number, mean=mean, log_sd=log_sd, residuals=fit_shape(residuals / sd, who[rows]))


def _regression(
    response: np.ndarray,
    straight: list[Ramp],
    bent: list[Ramp],
    evidence: float,
    traits: Traits,
    rows: np.ndarray,
) -> tuple[tuple[Term, ...], tuple[Term, ...], np.ndarray]:
    """The terms of the mean and of the log SD, and the residuals."""
    n = len(rows)
    products: list[Product] = [(), *((ramp,) for ramp in straight + bent * (n >= MIN_TO_BEND))]
    needed = evidence + BEND_EVIDENCE * (np.arange(len(products)) > len(straight))
    design = design_of(products, at_rows(traits, rows), n)
    mean, fitted = select(products, design, response, needed)
    squares, log_sd, shape = (response - fitted) ** 2 + 1e-9, tuple[Term, ...](), np.zeros(n)
    if n >= MIN_TO_BEND:
        log_sd, shape = select_log_sd(products, design, response - fitted, needed + BEND_EVIDENCE)
    level = 0.5 * np.log(np.mean(squares / np.exp(2 * shape))) + (
        log_sd[0].coefficient if log_sd else 0
    )
    return mean, (Term((), *stored(np.array([level]))), *log_sd[1:]), response - fitted


def _standardised(table: np.ndarray) -> np.ndarray:
    return (table - table.mean(axis=0)) / table.std(axis=0).clip(1e-9)
