"""Synthetic tables with one row per subject, made as the event generator makes its covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError, OptionError
from synpmx_frames.generate import blend, release
from synpmx_frames.generate.columns import Reduction, rebuild, reduce_table
from synpmx_frames.generate.columns.describe import flat_roles
from synpmx_frames.generate.covariates import (
    Covariates,
    draw_covariates,
    fit_covariates,
    innovations,
)
from synpmx_frames.generate.disclosure.uncertainty import subject_scores
from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.options import require_choice, require_whole
from synpmx_frames.progress import shows_progress
from synpmx_frames.table import frames
from synpmx_frames.table.codes import described_like
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.provenance import chosen_seed, mark_synthetic
from synpmx_frames.table.roles import Roles
from synpmx_frames.table.study import require_output_size
from synpmx_frames.threads import single_threaded

METHODS = ("avatar", "copula", "independent")
DONOR_SHARE = 0.5
K = 15
MAX_DONOR_WEIGHT = 0.5


@dataclass(frozen=True)
class _Model:
    """Of the free columns."""

    table: pl.DataFrame
    people: int
    covariates: Covariates
    scores: np.ndarray  # the real rows'
    donors: blend.Donors | None


@dataclass(frozen=True)
class _Fitted:
    frame: Frame
    reduction: Reduction
    secret: int
    model: _Model


class TableSynthesizer:
    """Fit a table with one row per subject once, and sample it many times.

    Parameters
    ----------
    method, min_pattern_share, keep, hide, derived
        As for `synthesize_table`.

    Examples
    --------
    >>> baseline = spx.example(30).pmx.subjects()[["WT", "AGE", "SEX"]]
    >>> len(spx.TableSynthesizer("copula").fit(baseline).sample(100, seed=1))
    100
    """

    def __init__(
        self,
        method: str = "avatar",
        *,
        min_pattern_share: int = 2,
        keep: str | Sequence[str] = (),
        hide: str | Sequence[str] = (),
        derived: Mapping[str, str] | None = None,
    ) -> None:
        require_choice("method", method, METHODS)
        require_whole("min_pattern_share", min_pattern_share)
        self.method, self.min_pattern_share = method, min_pattern_share
        self._declared = Roles(keep=keep, hide=hide, derived=derived)  # type: ignore[arg-type]
        self._fitted: _Fitted | None = None

    def __repr__(self) -> str:
        return f"TableSynthesizer({self.method!r})"

    @single_threaded()
    @shows_progress
    def fit(self, frame: Frame) -> TableSynthesizer:
        """Learn from a table.

        Parameters
        ----------
        frame : DataFrame
            The real table, with one row per subject.

        Returns
        -------
        TableSynthesizer
            This synthesizer. It now holds real data, and is not releasable.

        Examples
        --------
        >>> spx.TableSynthesizer().fit(spx.example(30).pmx.subjects()[["WT", "AGE"]])
        TableSynthesizer('avatar')
        """
        frame = frames.collected(frame)
        if len(frame) < (fewest := max(self.min_pattern_share, MIN_PEOPLE)):
            raise GenerationError(
                f"The table has {len(frame)} row(s); blending needs at least {fewest}."
            )
        reduction = reduce_table(frame, flat_roles(frame, self._declared), self.min_pattern_share)
        model = _fit(reduction, self.method, self.min_pattern_share)
        release.warn_of_omissions(model.covariates.emptied, {}, reduction.notes)
        self._fitted = _Fitted(frame, reduction, release.source_secret(reduction.data), model)
        return self

    @single_threaded()
    @shows_progress
    def sample(
        self, n: int | None = None, *, seed: int | None = None, closeness: float = 1.0
    ) -> Frame:
        """Draw a synthetic table.

        Parameters
        ----------
        n, seed, closeness
            As for `synthesize_table`.

        Returns
        -------
        DataFrame
            The fitted table's columns, in its library and dtypes.

        Examples
        --------
        >>> fitted = spx.TableSynthesizer().fit(spx.example(30).pmx.subjects()[["WT", "AGE"]])
        >>> fitted.sample(50, seed=1).shape
        (50, 2)
        """
        if (fitted := self._fitted) is None:
            raise OptionError("Call fit(table) before sample().")
        n, seed = len(fitted.frame) if n is None else n, chosen_seed(seed)
        release.blur_of(closeness)
        require_output_size("n", n, 1)
        for_model, for_columns = release.streams(2, seed, fitted.secret)
        drawn = _draw(fitted.model, n, closeness, for_model)
        frame = frames.like(rebuild(fitted.reduction.plan, drawn, for_columns), fitted.frame)
        options = {"n": n, "min_pattern_share": self.min_pattern_share, "closeness": closeness}
        metadata = described_like(Metadata(), fitted.frame, frame)
        return mark_synthetic(frame, metadata, f"table {self.method}", options, seed)


@shows_progress
def synthesize_table(
    frame: Frame,
    n: int | None = None,
    *,
    method: str = "avatar",
    seed: int | None = None,
    closeness: float = 1.0,
    min_pattern_share: int = 2,
    keep: str | Sequence[str] = (),
    hide: str | Sequence[str] = (),
    derived: Mapping[str, str] | None = None,
) -> Frame:
    """A synthetic version of a table with one row per subject. It has no formal guarantee.

    `frame.pmx.column_plan()` shows how each column is made, and whether its real labels leave.

    Parameters
    ----------
    frame : DataFrame
        The real table. It needs no roles.
    n : int, optional
        The rows to make; by default as many as the table has.
    method : {"avatar", "copula", "independent"}
        "avatar" blends similar rows, "copula" keeps only the free columns' correlations, and
        "independent" keeps each free column's distribution alone, as a baseline.
    seed : int, optional
        Repeats a run for whoever holds the same table.
    closeness : float
        Under 1, values and correlations are blurred.
    min_pattern_share : int
        A level that fewer people hold never reaches the output.
    keep : str or list of str, optional
        Columns whose real labels may leave.
    hide : str or list of str, optional
        Columns whose values must not leave. They get stand-ins.
    derived : dict, optional
        An SQL expression for each column that is to be worked out from others.

    Returns
    -------
    DataFrame
        The table's columns, in its library and dtypes.

    Examples
    --------
    >>> baseline = spx.example(30).pmx.subjects()[["WT", "AGE", "SEX"]]
    >>> spx.synthesize_table(baseline, 200, seed=1).shape
    (200, 3)
    """
    synthesizer = TableSynthesizer(
        method, min_pattern_share=min_pattern_share, keep=keep, hide=hide, derived=derived
    )
    return synthesizer.fit(frame).sample(n, seed=seed, closeness=closeness)


def _fit(reduction: Reduction, method: str, floor: int) -> _Model:
    table, person = reduction.data, reduction.people
    labels = [c.name for c in table if not c.dtype.is_numeric() or c.name in reduction.categories]
    nothing = np.zeros(len(table), int)
    covariates, traits = fit_covariates(
        table, labels, nothing, person, floor, related=method != "independent"
    )
    scores, donors = np.zeros((len(table), 0)), None
    if method == "avatar" and covariates.size:
        scores = innovations(covariates, traits)
        donors = blend.nearest_donors(scores, nothing, person, min(K, int(person.max())))
    return _Model(table, int(person.max()) + 1, covariates, scores, donors)


def _draw(model: _Model, n: int, closeness: float, rng: np.random.Generator) -> pl.DataFrame:
    for_scores, for_donors, for_values = rng.spawn(3)
    scores = subject_scores(n, model.covariates.size, 1 / np.sqrt(model.people), for_scores)
    if model.donors:
        donors = model.donors[
            for_donors.permutation(np.resize(for_donors.permutation(len(model.table)), n))
        ]
        weights = blend.donor_weights(donors.distance, MAX_DONOR_WEIGHT, for_donors)
        scores = blend.mixed_in(
            scores, blend.weighted_mean(model.scores, donors, weights), DONOR_SHARE
        )
    drawn, _ = draw_covariates(
        model.covariates, np.zeros(n, int), scores, release.blur_of(closeness), for_values
    )
    return pl.DataFrame([drawn.get(column.name, column.clear(n)) for column in model.table])
