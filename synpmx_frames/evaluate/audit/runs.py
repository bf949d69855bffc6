"""Running the generator on halves of the source, and scoring the attacks against who was in."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy from joblib import Parallel, delayed
lazy from scipy.special import stdtrit
lazy from scipy.stats import rankdata
lazy from sklearn.linear_model import LogisticRegression

from synpmx_frames.errors import GenerationError, LimitError, OptionError, PmxWarning, suggestion
from synpmx_frames.evaluate.audit import attacks
from synpmx_frames.evaluate.audit.records import records_of
from synpmx_frames.evaluate.checks.case import FAIL, PASS, REVIEW, UNAVAILABLE
from synpmx_frames.evaluate.metrics.base import ALPHA, roc_auc
from synpmx_frames.generate.avatar import avatar
from synpmx_frames.generate.summary import pca
from synpmx_frames.options import require_choice, require_whole
from synpmx_frames.progress import progress
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Provenance
from synpmx_frames.table.provenance import chosen_seed, derived
from synpmx_frames.table.results import Result
from synpmx_frames.table.study import Study, open_study
from synpmx_frames.threads import single_threaded
from synpmx_frames.wrangle.rows import rows_of

METHODS: dict[str, Callable[..., Frame]] = {"avatar": avatar, "pca": pca}
MIN_PEOPLE = 12
TOO_SMALL = "The cohort is too small to audit"
MIN_RUNS, MAX_RUNS = 8, 2_000
MAX_TARGETS = 500  # subjects who are attacked; the generator still sees half of everyone
FOLDS = 8
N_EXPOSED = 10
# An advantage of 0.2 is telling a member from a non-member 6 times in 10, and 0.8 is 9 times.
SLIGHT, NEAR_CERTAIN = 0.2, 0.8
SLIGHT_EXCESS = 0.1


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Attacked(NamedTuple):
    """One run's results."""

    clues: np.ndarray
    guesses: dict[str, np.ndarray]
    singling: tuple[float, float]


@dataclass(frozen=True, repr=False, kw_only=True)
class Audit(Result):
    """What a generator gives away about the people that it was given. Intervals are 95%.

    If the audit could not be run, `verdict` is "unavailable", `reason` says why, and the figures
    are None.
    """

    verdict: str
    reason: str | None = None
    advantage: float | None = None  # 2 * AUC - 1 of telling members from non-members
    interval: tuple[float, float] | None = None
    linking: Frame | None = None  # the advantage, and true positives at 1% and 10% false ones
    inference: Frame | None = None  # per column, the accuracy of guesses, and members' excess
    singling_out: Frame | None = None
    most_exposed: Frame | None = None
    method: str
    runs: int
    seed: int
    options: Mapping[str, Any] = field(default_factory=dict)
    restricted: bool = True

    def title(self) -> str:
        return "Disclosure audit"

    def shown(self) -> dict[str, Any]:
        return {k: v for k, v in super().shown().items() if k not in ("advantage", "interval")}


def audit(
    frame: Frame,
    method: str | Callable[..., Frame] = "avatar",
    runs: int = 32,
    seed: int | None = None,
    *,
    n_jobs: int | None = None,
    **options: Any,
) -> Audit:
    """Measure what a generator gives away, by running it on random halves of this source.

    In each run, the people in the generator's half are members, and the rest are not. Three
    attacks on the output are scored on both groups, so no holdout is needed:

    - Linking: given a person's record, can one tell that they were a member?
    - Inference: given their covariates, can another value be guessed better for a member?
    - Singling out: does a rare combination in the output fit one member more often?

    The audit judges the generator, not one table, and a cleverer attack may do better.

    Parameters
    ----------
    method : {"avatar", "pca"} or callable, default "avatar"
        A callable takes a table and returns one. If it has a `seed` parameter, each run sets it.
    runs : int, default 32
        How many halves to generate from, an even number from 8. More give narrower intervals.
    seed : int, optional
        Repeats an audit. By default, a fresh one is drawn and recorded.
    n_jobs : int, optional
        Processes to run on, as in joblib, whose `parallel_config` can also name a Dask cluster.
    **options
        Passed to the generator, which sees half of the subjects.

    Returns
    -------
    Audit
        `advantage` (0 is chance, 1 is certainty) and its `interval`; the frames `linking`,
        `inference`, `singling_out` and `most_exposed`; and a `verdict`. Under 12 people cannot be
        audited: the verdict is then "unavailable", with a `reason`. It is not releasable.

    Examples
    --------
    >>> found = spx.example(12).pmx.audit(lambda table: table, runs=8, seed=1)  # a mere copy
    >>> found.verdict, round(found.advantage, 1)
    ('FAIL', 1.0)
    """
    generate, name = _generator(method, options)
    require_whole("runs", runs, MIN_RUNS)
    if runs > MAX_RUNS:
        raise LimitError(f"runs={runs:,} is over the limit of {MAX_RUNS:,}. A few hundred suffice.")
    if runs % 2:
        raise OptionError(f"runs must be even, since each split gives two halves. Use {runs + 1}.")
    source, seed = open_study(frame), chosen_seed(seed)
    blank = Audit(verdict=UNAVAILABLE, method=name, runs=runs, seed=seed, options=options)
    if (n_people := int(source.people.max()) + 1) < MIN_PEOPLE:
        return replace(
            blank, reason=f"{TOO_SMALL}: {n_people} people, where {MIN_PEOPLE} are needed."
        )

    # Each half is followed by the other, so that everyone is a member in exactly half of the runs.
    rng = np.random.default_rng(seed)
    splits = [rng.permutation(n_people)[source.people] % 2 == 0 for _ in range(runs // 2)]
    is_member = np.array([half for split in splits for half in (split, ~split)])
    targets = np.sort(rng.permutation(source.events.n_subjects)[:MAX_TARGETS])
    jobs = (
        delayed(_attacked)(source, half, targets, generate, options, int(run_seed))
        for half, run_seed in zip(is_member, rng.integers(2**31, size=runs), strict=True)
    )
    with _quietly():
        results = list(progress(Parallel(n_jobs, return_as="generator")(jobs), "Auditing", runs))

    refusals = [result for result in results if isinstance(result, str)]
    is_done = np.array([not isinstance(result, str) for result in results])
    done = np.flatnonzero(is_done.reshape(-1, 2).all(axis=1).repeat(2))
    if len(done) < max(MIN_RUNS, runs / 2):
        reason = f"{TOO_SMALL}: the generator refused {len(refusals)} of {runs} halves."
        return replace(blank, reason=f"{reason} {refusals[0]}")
    return _scored(blank, source, targets, is_member[done][:, targets], [results[r] for r in done])


def audit_like(frame: Frame, provenance: Provenance, seed: int) -> Audit:
    """Audit the generator and options that made a table. The output is halved with the source."""
    if provenance.method not in METHODS:
        raise OptionError(
            "audit=True needs a table from avatar() or pca(), which records how it was made. For "
            "another generator, give audit=df.pmx.audit(function)."
        )
    known = inspect.signature(METHODS[provenance.method]).parameters
    options = {name: value for name, value in provenance.options.items() if name in known}
    if size := options.get("n_subjects"):
        options["n_subjects"] = max(size // 2, 1)
    return audit(frame, provenance.method, seed=seed, **options)


def _generator(method: Any, options: Mapping[str, Any]) -> tuple[Callable[..., Frame], str]:
    if callable(method):
        return method, getattr(method, "__name__", type(method).__name__)
    require_choice("method", method, list(METHODS))
    known = list(inspect.signature(METHODS[method]).parameters)[1:]
    for option in (option for option in options if option not in known):
        raise OptionError(f"{method}() has no option {option!r}. {suggestion(option, known)}")
    return METHODS[method], method


@contextmanager
def _quietly() -> Iterator[None]:
    """Notes on what each half left out would be many, and not about the whole source."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PmxWarning)
        yield


def _attacked(
    source: Study,
    is_member: np.ndarray,
    targets: np.ndarray,
    generate: Callable[..., Frame],
    options: Mapping[str, Any],
    seed: int,
) -> Attacked | str:
    """One run, or why the generator refused it."""
    half = rows_of(source, np.flatnonzero(is_member[source.events.subject]))
    seeded = {"seed": seed} if "seed" in inspect.signature(generate).parameters else {}
    with _quietly():
        try:
            synthetic = open_study(generate(half, **seeded, **options), like=source)
        except GenerationError as refusal:
            return str(refusal)
    with single_threaded():
        records = records_of(source, synthetic)
        return Attacked(
            attacks.linking_clues(records, targets),
            attacks.right_guesses(records, targets),
            attacks.singling_rates(records, is_member),
        )


def _scored(
    blank: Audit, source: Study, targets: np.ndarray, is_member: np.ndarray, results: list[Attacked]
) -> Audit:
    """`is_member` is runs by targets."""
    scores = _membership_scores([result.clues for result in results], is_member)
    aucs = np.array([roc_auc(*run) for run in zip(scores, is_member, strict=True)])
    overall = 2 * roc_auc(scores.ravel(), is_member.ravel()) - 1
    # Each split also trains the classifier that scores the others, which can double the variance.
    widened = np.sqrt(2)
    advantage = _estimate(widened * (2 * aucs - 1), overall)
    linking = {"advantage": advantage}
    for rate in (0.01, 0.1):
        is_accused = scores > np.quantile(scores[~is_member], 1 - rate, method="higher")
        hits = _share_of(is_accused, is_member)
        found = _estimate(widened * hits, float(hits.mean()), least=0)
        linking[f"true positives at {rate:.0%} false positives"] = found

    inference = []
    for name in (n for n in results[0].guesses if all(n in result.guesses for result in results)):
        right = np.array([result.guesses[name] for result in results])
        inference.append((name, *_excess(*(_share_of(right, m) for m in (is_member, ~is_member)))))
    singling = _excess(*np.transpose([result.singling for result in results]))

    rates = dict.fromkeys(["members", "non_members", "excess", "low", "high"], pl.Float64)
    guessed = pl.DataFrame(inference, {"column": pl.String, **rates}, orient="row")
    tables = {
        "linking": pl.DataFrame(
            [(name, *figure) for name, figure in linking.items()],
            ["figure", *Interval._fields],
            orient="row",
        ),
        "inference": guessed.sort("excess", descending=True, maintain_order=True),
        "singling_out": pl.DataFrame([singling], rates, orient="row"),
        "most_exposed": _most_exposed(source, targets, scores, is_member),
    }
    surest = max([*guessed["low"], singling[-2]])
    verdict = PASS if advantage.high < SLIGHT and surest < SLIGHT_EXCESS else REVIEW
    return replace(
        blank,
        verdict=FAIL if advantage.low > NEAR_CERTAIN else verdict,
        advantage=advantage.value,
        interval=(advantage.low, advantage.high),
        runs=len(results),
        **{name: derived(table, source.frame) for name, table in tables.items()},
    )


def _membership_scores(by_run: list[np.ndarray], is_member: np.ndarray) -> np.ndarray:
    """Runs by targets: the log odds of membership, from a classifier trained on other runs.

    It picks its own signs, so a gap that is left around a member counts as much as a near-copy.
    """
    width = max(clues.shape[1] for clues in by_run)  # a run may lack a column, and so a clue
    clues = np.array([np.pad(c, ((0, 0), (0, width - c.shape[1]))) for c in by_run])
    fold, scores = np.arange(len(clues)) // 2 % FOLDS, np.zeros(is_member.shape)
    for is_test in (fold == k for k in np.unique(fold)):
        # What counts is how a run differs from the usual for this person, and from this run's
        # usual for everyone.
        known = clues[~is_test]
        spread = known.std(axis=0)
        unusual = (clues - known.mean(axis=0)) / (spread + 0.3 * spread.mean(axis=0) + 1e-9)
        unusual = unusual.clip(-8, 8)
        unusual = np.round(unusual - unusual.mean(axis=1, keepdims=True), 6)
        with single_threaded():
            model = LogisticRegression(alpha=20, solver="newton-cholesky")
            model.fit(unusual[~is_test].reshape(-1, width), is_member[~is_test].ravel())
        scores[is_test] = unusual[is_test] @ model.coef_[0]
    return scores


def _most_exposed(
    source: Study, targets: np.ndarray, scores: np.ndarray, is_member: np.ndarray
) -> pl.DataFrame:
    """The subjects whose runs as a member are told best from their other runs."""
    half = len(scores) // 2
    mean_rank = _share_of(rankdata(scores.T, axis=1), is_member.T)
    advantage = 2 * (mean_rank - (half + 1) / 2) / half - 1
    margin = _share_of(scores.T, is_member.T) - _share_of(scores.T, ~is_member.T)
    order = np.lexsort((-margin, -advantage))[:N_EXPOSED]
    ids = source.baseline[source.roles.id].gather(targets[order])
    return pl.DataFrame([ids, pl.Series("advantage", advantage[order])])


def _share_of(values: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    """Per row, the mean of the chosen values."""
    return (values * is_chosen).sum(axis=1) / is_chosen.sum(axis=1)


def _excess(members: np.ndarray, others: np.ndarray) -> tuple[float, ...]:
    return float(members.mean()), float(others.mean()), *_estimate(members - others)


def _estimate(by_run: np.ndarray, value: float | None = None, least: float = -1) -> Interval:
    """A mean with its t interval. The two halves of a split are one replicate."""
    by_split = by_run.reshape(-1, 2).mean(axis=1)
    error = by_split.std(ddof=1) / np.sqrt(len(by_split))
    reach = float(stdtrit(len(by_split) - 1, 1 - ALPHA / 2) * error)
    value = float(by_split.mean()) if value is None else value
    return Interval(value, max(value - reach, least), min(value + reach, 1.0))
