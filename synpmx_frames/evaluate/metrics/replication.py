"""Does a regression on the synthetic table reach the conclusions of one on the real table?"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
lazy from statsmodels.genmod import families
lazy from statsmodels.genmod.generalized_linear_model import GLM

from synpmx_frames.errors import LimitError, OptionError, warn
from synpmx_frames.evaluate.metrics.base import Metric, generator, roc_auc
from synpmx_frames.evaluate.metrics.inputs import Names, Tables, read_tables
from synpmx_frames.evaluate.metrics.propensity import Z_95, fit_logistic, with_intercept
from synpmx_frames.options import known_names, require_choice, require_whole
from synpmx_frames.progress import shows_progress
from synpmx_frames.table import frames
from synpmx_frames.table.cells import as_text, label_of
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived

MAX_TERMS = 500
OVERSIZED = 1.5
# A standard error this large, on the log odds of one SD, means that the estimate has run away.
RUNAWAY_ERROR = 25
PRINTED = ["model", "term", "real", "synthetic", "std_diff", "overlap", "status"]


@dataclass(frozen=True, repr=False, kw_only=True)
class Regression(Metric):
    TITLE = "Regression replication"
    MEANING = "mean_overlap"

    family: str | None = None
    event: str | None = None
    complete_rows: Mapping[str, int] | None = None
    scored_on: str | None = None
    real_model_auc: float | None = None
    synthetic_model_auc: float | None = None
    real_model_balanced_auc: float | None = None
    synthetic_model_balanced_auc: float | None = None
    table: Frame = None

    def shown(self) -> dict[str, Any]:
        return {k: v[PRINTED] if k == "table" else v for k, v in super().shown().items()}


@dataclass(frozen=True)
class Sample:
    """One table's complete rows."""

    terms: np.ndarray
    outcome: np.ndarray


@shows_progress
def regression(
    real: Frame,
    synthetic: Frame,
    holdout: Frame | None = None,
    *,
    outcome: str,
    predictors: Names,
    event: Any = None,
    reference: Mapping[str, Any] | None = None,
    categorical: Names | None = None,
    repeats: int = 20,
    seed: int = 0,
) -> Regression:
    """Fit one model to both tables, and compare them term by term, adjusted and one at a time.

    Parameters
    ----------
    real, synthetic : DataFrame
        The two tables.
    holdout : DataFrame, optional
        Real rows on which logistic models are scored. By default, `real`.
    outcome : str
        The model is logistic if this column has two values or `event` is given, and otherwise
        linear.
    predictors : str or list of str
        The columns that explain it.
    event : optional
        The value of `outcome` that is the event. By default, the later of two in sorted order.
    reference : dict, optional
        Each categorical predictor's reference level. By default, the first in sorted order.
    categorical : str or list of str, optional
        Numeric columns that hold codes.
    repeats : int, default 20
        Undersamplings of the larger class, for the balanced AUCs.
    seed : int, default 0
        For the random draws.

    Returns
    -------
    Metric
        `value` is the mean overlap of the adjusted 95% intervals, and `table` has each term's
        estimates. Logistic models also have AUCs, as fitted and with the classes balanced.

    Examples
    --------
    >>> study = spx.example(24)
    >>> found = study.pmx.regression(study, outcome="WT", predictors=["AGE", "SEX"])  # a copy
    >>> round(found.value, 3)
    1.0
    """
    require_whole("repeats", repeats)
    rng, known = generator(seed), frames.column_names(frames.collected(real))
    predictors = known_names("predictors", predictors, known)
    require_choice("outcome", outcome, known)
    if not predictors or outcome in predictors:
        raise OptionError("predictors must name at least one column, and not the outcome.")
    columns = [outcome, *predictors]
    tables = read_tables(real, synthetic, holdout, columns=columns, categorical=categorical)
    tables = tables.recording(outcome=outcome, predictors=predictors, repeats=repeats, seed=seed)

    event, outcomes = _outcomes(tables, event)
    names, owners, terms = _terms(tables, reference or {})
    samples = [_complete(*pair) for pair in zip(terms, outcomes, strict=True)]
    complete = dict(zip(tables.sizes, (len(sample.outcome) for sample in samples), strict=True))
    if reason := _obstacle(samples[:2], len(names)):
        return tables.result(Regression, reason=reason, complete_rows=complete)
    if complete["synthetic"] > OVERSIZED * complete["real"]:
        warn("The synthetic table is larger than the real one, so its intervals are too narrow.")

    def compare(model: str, used: np.ndarray) -> pl.DataFrame:
        fits = [_fit(s.terms[:, used], s.outcome, event is not None) for s in samples[:2]]
        labels = ["Intercept", *np.array(names)[used].tolist()]
        return _comparison(model, labels, *fits, odds=event is not None)

    parts = [compare("adjusted", np.ones(len(names), bool))]
    parts += [compare("univariate", owners == owner)[1:] for owner in np.unique(owners)]
    overlap = parts[0][1:]["overlap"].mean()
    return tables.result(
        Regression,
        value=overlap,
        reason="No term could be estimated in both tables." if overlap is None else None,
        family="linear" if event is None else "logistic",
        event=event,
        complete_rows=complete,
        table=derived(pl.concat(parts), *tables.frames),
        **({} if event is None else _discrimination(samples, repeats, rng)),
    )


def _real_levels(tables: Tables, column: int) -> dict[str, float]:
    """The real table's labels in sorted order, with the value that stands for each."""
    cells = tables.values[0][:, column]
    present = np.unique(cells[~np.isnan(cells)])
    if (levels := tables.levels.get(tables.names[column])) is None:
        return dict(zip(as_text(pl.Series(present)), present, strict=True))
    return dict(sorted((levels[int(code)], code) for code in present))


def _outcomes(tables: Tables, event: Any) -> tuple[str | None, list[np.ndarray]]:
    levels, sides = _real_levels(tables, 0), [side[:, 0] for side in tables.values]
    if event is None and len(levels) != 2:
        if tables.is_category[0] and len(levels) > 2:
            raise OptionError(
                f"The outcome {tables.names[0]!r} has {len(levels)} levels. "
                "Name the one to model in event=."
            )
        return None, sides
    label = list(levels)[-1] if event is None else label_of(event)
    require_choice("event", label, list(levels))
    return label, [np.where(np.isnan(side), np.nan, side == levels[label]) for side in sides]


def _terms(
    tables: Tables, reference: Mapping[str, Any]
) -> tuple[list[str], np.ndarray, list[np.ndarray]]:
    """Each term's name and predictor, and each side's values. An unknown level is missing."""
    known_names("reference", list(reference), [n for n in tables.names[1:] if n in tables.levels])
    values = np.vstack(tables.values)
    names: list[str] = []
    owners, columns = [], [np.empty((len(values), 0))]
    for column, name in enumerate(tables.names[1:], start=1):
        cells, added = values[:, [column]], [name]
        if name in tables.levels:
            levels = _real_levels(tables, column)
            is_known = np.isin(cells, list(levels.values()))
            if name in reference:
                require_choice(f"reference[{name!r}]", label_of(reference[name]), list(levels))
            base = label_of(reference[name]) if name in reference else next(iter(levels), "")
            others = {label: code for label, code in levels.items() if label != base}
            if len(names) + len(others) > MAX_TERMS:
                raise LimitError(
                    f"With {name!r} the model has over {MAX_TERMS} terms. Pool its levels."
                )
            cells = np.where(is_known, cells == list(others.values()), np.nan)
            added = [f"{name}={label}" for label in others]
        names += added
        owners += [column] * len(added)
        columns.append(cells)
    return names, np.array(owners), tables.split(np.hstack(columns))


def _complete(terms: np.ndarray, outcome: np.ndarray) -> Sample:
    is_complete = ~np.isnan(outcome) & ~np.isnan(terms).any(1)
    return Sample(terms[is_complete], outcome[is_complete])


def _obstacle(samples: list[Sample], n_terms: int) -> str | None:
    if not n_terms:
        return "Every predictor has a single level."
    for side, sample in zip(("real", "synthetic"), samples, strict=True):
        if (n := len(sample.outcome)) < n_terms + 2:
            return f"The {side} table has {n} complete rows, and this needs {n_terms + 2}."
        if not np.ptp(sample.outcome):
            return f"The outcome never varies in the {side} table."
    return None


def _fit(terms: np.ndarray, outcome: np.ndarray, is_logistic: bool) -> pl.DataFrame:
    """Per term: the estimate and its error or, where they would mean nothing, the problem."""
    is_constant = np.append(False, np.ptp(terms, axis=0) == 0)
    design = with_intercept(terms) * ~is_constant
    scale = np.where(is_constant, 1, np.append(1, terms.std(0)))
    design /= scale
    _, singular, directions = np.linalg.svd(design, full_matrices=False)
    is_aliased = (np.abs(directions[singular < 1e-10 * singular[0]]) > 1e-6).any(0)
    # Separation is reported term by term, below. Warnings are recorded as well as ignored, since
    # statsmodels turns its own back on when it is first imported.
    with warnings.catch_warnings(record=True, action="ignore"), np.errstate(all="ignore"):
        fit = GLM(outcome, design, families.Binomial() if is_logistic else None).fit(tol=1e-11)
        estimate, error = fit.params, fit.bse
    # The intercept is an extrapolation, so its error is large in a sound model too.
    limit = RUNAWAY_ERROR * np.append(np.abs(design.mean(0)).sum(), np.ones(terms.shape[1]))
    problem = np.select(
        [is_constant, is_aliased, is_logistic & ~(error < limit), ~(error > 1e-12 * outcome.std())],
        ["level lost or constant", "collinear", "separation", "exact fit"],
        "",
    )
    sound = np.where(problem == "", 1 / scale, np.nan)
    columns = {"estimate": estimate * sound, "error": error * sound, "problem": problem}
    return pl.DataFrame(columns, nan_to_null=True)


def _comparison(
    model: str, terms: list[str], real: pl.DataFrame, synthetic: pl.DataFrame, *, odds: bool
) -> pl.DataFrame:
    columns: dict[str, Any] = {"model": [model] * len(terms), "term": terms}
    for side, fit in (("real", real), ("synthetic", synthetic)):
        estimate, error = fit["estimate"], fit["error"]
        columns |= {side: estimate, f"{side}_se": error}
        columns |= {f"{side}_low": estimate - Z_95 * error, f"{side}_high": estimate + Z_95 * error}
        columns |= {f"{side}_odds_ratio": estimate.exp()} if odds else {}
    ours, theirs, our_error, their_error = map(
        pl.col, ("real", "synthetic", "real_se", "synthetic_se")
    )
    low, high = pl.col("real_low", "synthetic_low"), pl.col("real_high", "synthetic_high")
    shared = pl.min_horizontal(high) - pl.max_horizontal(low)
    status = [
        f"real: {first}" if first else f"synthetic: {second}" if second else "ok"
        for first, second in zip(real["problem"], synthetic["problem"], strict=True)
    ]
    return pl.DataFrame(columns).with_columns(
        same_sign=ours.sign() == theirs.sign(),
        same_significance=(ours.abs() > Z_95 * our_error) == (theirs.abs() > Z_95 * their_error),
        std_diff=(theirs - ours) / our_error,
        overlap=shared * (1 / our_error + 1 / their_error) / (4 * Z_95),
        status=pl.Series(status),
    )


def _discrimination(
    samples: list[Sample], repeats: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Both models' AUC on real rows, as fitted and with the larger class undersampled."""
    scored, name = (samples[2], "holdout") if len(samples) > 2 else (samples[0], "real")
    if len(np.unique(scored.outcome)) < 2:
        return {"scored_on": f"nothing: the outcome never varies in the {name} table"}
    centre, spread = samples[0].terms.mean(0), samples[0].terms.std(0)

    def design(sample: Sample) -> np.ndarray:
        return with_intercept((sample.terms - centre) / np.where(spread > 0, spread, 1))

    def auc(train: Sample, test: Sample) -> float:
        scores = design(test) @ fit_logistic(design(train), train.outcome == 1)
        return roc_auc(scores.round(9), test.outcome == 1)

    def balanced(sample: Sample) -> Sample:
        few, many = sorted((np.flatnonzero(sample.outcome == c) for c in (0, 1)), key=len)
        rows = np.append(few, rng.choice(many, len(few), replace=False))
        return Sample(sample.terms[rows], sample.outcome[rows])

    figures: dict[str, Any] = {"scored_on": name}
    for side, sample in zip(("real", "synthetic"), samples, strict=False):
        figures[f"{side}_model_auc"] = auc(sample, scored)
        draws = [auc(balanced(sample), balanced(scored)) for _ in range(repeats)]
        figures[f"{side}_model_balanced_auc"] = float(np.mean(draws))
    return figures
