"""Attacks that match rows on categories: Hamming distance and correct attribution probability."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl

from synpmx_frames.errors import LimitError, OptionError
from synpmx_frames.evaluate.metrics.base import (
    Metric,
    central,
    generator,
    permuted_sums,
    upper_tail,
    verdict,
)
from synpmx_frames.evaluate.metrics.closest import train_share
from synpmx_frames.evaluate.metrics.geometry import MISMATCHES
from synpmx_frames.evaluate.metrics.inputs import ColumnOptions, Names, Tables, read_tables
from synpmx_frames.evaluate.metrics.neighbours import (
    distinct,
    nearest,
    nearest_others,
    nearest_pairs,
)
from synpmx_frames.options import known_names, require_choice
from synpmx_frames.progress import shows_progress
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived

BINS = 5
QUANTILES = {"p05": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95}
MAX_KEYS_FOR_SUBSETS = 10


@dataclass(frozen=True, repr=False, kw_only=True)
class Hamming(Metric):
    TITLE = "Columns that differ from the nearest real row (Hamming distance)"
    MEANING = "mean"

    minimum: int | None = None
    minimum_fraction: float | None = None
    quantiles: dict[str, float] | None = None
    exact_matches: int | None = None
    exact_pairs: int | None = None
    expected_exact_matches: float | None = None
    holdout_mean: float | None = None
    holdout_minimum: int | None = None
    holdout_exact_matches: int | None = None


@dataclass(frozen=True, repr=False, kw_only=True)
class Cap(Metric):
    TITLE = "Correct attribution probability"
    MEANING = "probability"

    protection: float | None = None  # 1 - value, as SDMetrics reports it
    match_rate: float | None = None
    baseline: float | None = None
    holdout: float | None = None
    leak: float | None = None
    subsets: Frame = None


@shows_progress
def hamming(
    real: Frame,
    synthetic: Frame,
    holdout: Frame | None = None,
    *,
    bins: int = BINS,
    seed: int = 0,
    **options: Unpack[ColumnOptions],
) -> Hamming:
    """In how many columns each synthetic row differs from its nearest real row.

    A large synthetic table matches some real row by chance, so the expected figures show how
    closely the real rows match each other.

    Parameters
    ----------
    real, synthetic : DataFrame
        The two tables.
    holdout : DataFrame, optional
        Real rows that the generator never saw. With it, the result is flagged if synthetic rows are
        nearer the training rows.
    bins : int, default 5
        Numbers are cut into this many bins, at the real table's quantiles.
    seed : int, default 0
        For the random draws.
    **options
        `columns`, `categorical` and `weights`, which `help(spx.metrics)` explains.

    Returns
    -------
    Metric
        `value` is the mean count. It also has the `minimum`, the `quantiles`, the number of
        `exact_matches`, and the same for the holdout.

    Examples
    --------
    >>> study = spx.example(24)
    >>> found = study.pmx.hamming(study)  # a copy
    >>> found.minimum, found.exact_matches
    (0, 24)
    """
    rng = generator(seed)
    tables = read_tables(real, synthetic, holdout, **options).binned(bins)
    tables = tables.recording(bins=bins, seed=seed)
    if reason := tables.shortfall(real=2, synthetic=1, holdout=2):
        return tables.result(Hamming, reason=reason)
    ours, theirs, *withheld = codes_of_sides(tables)
    differing = nearest(theirs, ours, MISMATCHES).distance[:, 0]
    own = nearest_others(ours, MISMATCHES).distance[:, 0]
    kind = distinct(np.vstack([ours, theirs]))[0]
    holders = np.bincount(kind[: len(ours)], minlength=kind.max() + 1)

    against_holdout: dict[str, Any] = {}
    for test in withheld:
        apart = nearest(theirs, test, MISMATCHES).distance[:, 0]
        against_holdout = {
            "holdout_mean": float(apart.mean()),
            "holdout_minimum": int(apart.min()),
            "holdout_exact_matches": int((apart == 0).sum()),
            **verdict(upper_tail(*train_share(ours, theirs, test, MISMATCHES, rng))),
        }
    return tables.result(
        Hamming,
        value=float(differing.mean()),
        expected=float(own.mean()),
        minimum=int(differing.min()),
        minimum_fraction=float(differing.min() / len(tables.names)),
        quantiles={name: float(np.quantile(differing, q)) for name, q in QUANTILES.items()},
        exact_matches=int((differing == 0).sum()),
        exact_pairs=int(holders[kind[len(ours) :]].sum()),
        expected_exact_matches=float((own == 0).mean() * len(theirs)),
        **against_holdout,
    )


def codes_of_sides(binned: Tables) -> list[np.ndarray]:
    """Missing is a level."""
    return [np.nan_to_num(side, nan=-1).astype(int) for side in binned.values]


@shows_progress
def cap(
    real: Frame,
    synthetic: Frame,
    holdout: Frame | None = None,
    *,
    keys: Names,
    sensitive: Names,
    unmatched: Literal["skip", "zero", "nearest"] = "skip",
    bins: int = BINS,
    subsets: bool = False,
    categorical: Names | None = None,
    seed: int = 0,
) -> Cap:
    """The chance of guessing a real row's sensitive value from synthetic rows with its keys.

    This is the correct attribution probability. A true relationship also makes guesses right, so
    the leak is only the excess over the same attack on rows that the generator never saw.

    Parameters
    ----------
    real, synthetic : DataFrame
        The two tables.
    holdout : DataFrame, optional
        Real rows that the generator never saw. Without it, each real row is attacked with the other
        real rows.
    keys, sensitive : str or list of str
        The columns that an attacker knows, and those to be guessed.
    unmatched : {"skip", "zero", "nearest"}, default "skip"
        A row whose keys match nothing is skipped, scores zero, or takes the nearest keys.
    bins : int, default 5
        Numbers are cut into this many bins, at the real table's quantiles.
    subsets : bool, default False
        Add a table with every subset of the keys.
    categorical : str or list of str, optional
        Numeric columns that hold codes.
    seed : int, default 0
        For the random draws.

    Returns
    -------
    Metric
        `value` is the probability, and `leak` its excess over `expected`. `baseline` is the
        probability for a guess that ignores the keys.

    Examples
    --------
    >>> table = pd.DataFrame({"SEX": ["F", "F", "M", "M"], "ARM": ["A", "A", "A", "B"]})
    >>> spx.metrics.cap(table, table, keys="SEX", sensitive="ARM").value
    0.75
    """
    require_choice("unmatched", unmatched, ("skip", "zero", "nearest"))
    rng = generator(seed)
    keys, sensitive = attack_columns(frames.collected(real), keys, sensitive)
    tables = read_tables(
        real, synthetic, holdout, columns=keys + sensitive, categorical=categorical
    )
    tables = tables.binned(bins)
    tables = tables.recording(keys=keys, sensitive=sensitive, unmatched=unmatched, bins=bins)
    if reason := tables.shortfall(real=1, synthetic=1, holdout=1):
        return tables.result(Cap, reason=reason)
    codes = np.vstack(codes_of_sides(tables))
    side = np.repeat(np.arange(len(tables.values)), list(tables.sizes.values()))
    secret = distinct(codes[:, len(keys) :])[0]
    if secret.max() == 0:
        return tables.result(Cap, reason="Every row has the same sensitive value.")

    def attack(columns: tuple[int, ...]) -> tuple[dict[str, Any], np.ndarray]:
        return _attack(codes[:, columns], secret, side, unmatched)

    figures, guesses = attack(tuple(range(len(keys))))
    if figures["value"] is None:
        figures["reason"] = "No real row's keys occur in the synthetic table. Use fewer keys."
    else:
        figures["protection"] = 1 - figures["value"]
    if figures["leak"] is not None and holdout is not None:
        figures |= _permutation_test(guesses[side == 0], guesses[side == 2], rng)
    if subsets:
        rows = [
            {"keys": ", ".join(keys[c] for c in columns), **attack(columns)[0]}
            for columns in _key_subsets(len(keys))
        ]
        figures["subsets"] = derived(pl.DataFrame(rows, infer_schema_length=None), *tables.frames)
    real_share, synthetic_share = (
        np.bincount(secret[side == s], minlength=secret.max() + 1) / (side == s).sum()
        for s in (0, 1)
    )
    withheld = None if holdout is None else figures["expected"]
    baseline = float(real_share @ synthetic_share)
    return tables.result(Cap, baseline=baseline, holdout=withheld, **figures)


def attack_columns(real: Frame, keys: Names, sensitive: Names) -> tuple[list[str], list[str]]:
    known = frames.column_names(real)
    keys, sensitive = known_names("keys", keys, known), known_names("sensitive", sensitive, known)
    if not keys or not sensitive or set(keys) & set(sensitive):
        raise OptionError(
            "Name what an attacker knows in keys=, and other columns, which they would guess, "
            "in sensitive=."
        )
    return keys, sensitive


def _key_subsets(n_keys: int) -> list[tuple[int, ...]]:
    if n_keys > MAX_KEYS_FOR_SUBSETS:
        raise LimitError(
            f"subsets=True takes up to {MAX_KEYS_FOR_SUBSETS} keys, not {n_keys}. Name fewer."
        )
    return [c for size in range(1, n_keys + 1) for c in combinations(range(n_keys), size)]


def _attack(
    keys: np.ndarray, secret: np.ndarray, side: np.ndarray, unmatched: str
) -> tuple[dict[str, Any], np.ndarray]:
    """The figures for one set of keys, and each row's chance of a right guess."""
    is_real = side == 0
    guesses, is_matched = attribution(keys, secret, side == 1, unmatched)
    if (side == 2).any():
        expected = mean_guess(guesses[side == 2])
    else:
        everyone = np.ones(is_real.sum(), bool)
        expected = mean_guess(attribution(keys[is_real], secret[is_real], everyone, unmatched)[0])
    value = mean_guess(guesses[is_real])
    leak = None if value is None or expected is None else value - expected
    match_rate = float(is_matched[is_real].mean())
    return {"value": value, "expected": expected, "leak": leak, "match_rate": match_rate}, guesses


def attribution(
    keys: np.ndarray, secret: np.ndarray, is_released: np.ndarray, unmatched: str = "skip"
) -> tuple[np.ndarray, np.ndarray]:
    """Per row: the share of other released rows with its keys that share its secret, if any."""
    kind, first, _ = distinct(keys)
    holders = np.bincount(kind, is_released)
    width = secret.max() + 1
    cells, counts = np.unique((kind * width + secret)[is_released], return_counts=True)

    def sharing(kinds: np.ndarray, secrets: np.ndarray) -> np.ndarray:
        at = np.searchsorted(cells, kinds * width + secrets).clip(max=len(cells) - 1)
        return np.where(cells[at] == kinds * width + secrets, counts[at], 0)

    right, total = (sharing(kind, secret) - is_released).astype(float), holders[kind] - is_released
    is_matched = total > 0
    present = np.flatnonzero(holders)
    # When every row is released, a lone row's nearest keys are its own; look one further.
    k = 2 if is_released.all() else 1
    if unmatched == "nearest" and len(present) >= k:
        lone = np.flatnonzero(~is_matched & (is_released.all() | ~is_released))
        for query, near, distance in nearest_pairs(keys[lone], keys[first[present]], MISMATCHES, k):
            rows, kinds = lone[query[distance > 0]], present[near[distance > 0]]
            np.add.at(right, rows, sharing(kinds, secret[rows]))
            np.add.at(total, rows, holders[kinds])
    unguessed = np.full(len(keys), 0.0 if unmatched == "zero" else np.nan)
    return np.divide(right, total, out=unguessed, where=total > 0), is_matched


def mean_guess(guesses: np.ndarray) -> float | None:
    return None if np.isnan(guesses).all() else float(np.nanmean(guesses))


def _permutation_test(
    train: np.ndarray, test: np.ndarray, rng: np.random.Generator
) -> dict[str, Any]:
    """`interval` is where the training figure would fall, given the holdout's."""
    train, test = train[~np.isnan(train)], test[~np.isnan(test)]
    pooled = np.append(train, test)
    sums = permuted_sums(pooled, len(train), rng)
    leaks = sums / len(train) - (pooled.sum() - sums) / len(test)
    interval = central((test.mean() + leaks).clip(0, 1))
    return {"interval": interval, **verdict(upper_tail(train.sum(), sums))}
