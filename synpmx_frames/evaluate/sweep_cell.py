"""One cell of a sweep: fit a generator, draw once, and score the first rows at each size."""

import copy
import inspect
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from synpmx_frames.errors import GenerationError
from synpmx_frames.evaluate.metrics.geometry import MISMATCHES, euclidean_space
from synpmx_frames.evaluate.metrics.inputs import Names, Tables, read_tables
from synpmx_frames.evaluate.metrics.manifold import prdc_of_prefixes
from synpmx_frames.evaluate.metrics.matching import attribution, codes_of_sides, mean_guess
from synpmx_frames.evaluate.metrics.neighbours import distinct, nearest
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame

PRDC = ("precision", "recall", "density", "coverage")
HAMMING = ("hamming_min", "hamming_mean", "exact_matches")
CAP = ("cap", "cap_match_rate")


@dataclass(frozen=True)
class Scorer:
    sizes: list[int]
    holdout: Frame | None
    attack: tuple[list[str], list[str]] | None  # CAP's keys and sensitive columns
    k: int
    bins: int
    categorical: Names | None

    @property
    def metrics(self) -> list[str]:
        privacy = [*HAMMING, *(CAP if self.attack else ())]
        return [*PRDC, *(side + name for side in self._sides.values() for name in privacy)]

    @property
    def _sides(self) -> dict[int, str]:
        """The real tables that are attacked, and the prefix of their metrics."""
        return {0: ""} if self.holdout is None else {0: "", 2: "holdout_"}

    def tables(self, train: Frame, synthetic: Frame) -> Tables:
        columns = frames.column_names(train)
        return read_tables(
            train, synthetic, self.holdout, columns=columns, categorical=self.categorical
        )

    def scores(self, tables: Tables) -> list[dict[str, Any]]:
        """The metrics at each size."""
        real, synthetic = euclidean_space(replace(tables, values=tables.values[:2]))
        found: list[dict[str, Any]] = prdc_of_prefixes(real, synthetic, self.sizes, self.k)
        codes = codes_of_sides(tables.binned(self.bins))
        for side, prefix in self._sides.items():
            differing = nearest(codes[1], codes[side], MISMATCHES).distance[:, 0]
            for scores, size in zip(found, self.sizes, strict=True):
                part = differing[:size]
                figures = part.min(), part.mean(), (part == 0).sum()
                scores |= {prefix + n: float(v) for n, v in zip(HAMMING, figures, strict=True)}
        if self.attack:
            stacked, rows = np.vstack(codes), tables.split(np.arange(sum(map(len, codes))))
            keys, sensitive = (stacked[:, [tables.names.index(n) for n in a]] for a in self.attack)
            secret = distinct(sensitive)[0]
            for scores, size in zip(found, self.sizes, strict=True):
                is_released = np.zeros(len(stacked), bool)
                is_released[rows[1][:size]] = True
                guesses, is_matched = attribution(keys, secret, is_released)
                for side, prefix in self._sides.items():
                    scores[f"{prefix}cap"] = mean_guess(guesses[rows[side]])
                    scores[f"{prefix}cap_match_rate"] = float(is_matched[rows[side]].mean())
        return found


def is_generator(given: Any) -> bool:
    return hasattr(given, "fit") and hasattr(given, "sample") and not isinstance(given, type)


def run_cell(given: Any, train: Frame, scorer: Scorer, seed: int) -> list[tuple[Any, ...]]:
    """Rows of output size, metric, value, seconds and error."""
    largest = scorer.sizes[-1]
    try:
        generator = copy.deepcopy(given) if is_generator(given) else given()
        started = time.perf_counter()
        generator.fit(copy.deepcopy(train))  # it may edit the table that it is scored against
        fitted = time.perf_counter()
        takes_seed = "seed" in inspect.signature(generator.sample).parameters
        synthetic = frames.collected(
            generator.sample(largest, **({"seed": seed} if takes_seed else {}))
        )
        drawn = time.perf_counter()
        if len(synthetic) < largest:
            raise GenerationError(f"sample({largest}) returned {len(synthetic):,} rows.")
        # The first rows are a fair sample only if the generator's order is undone.
        shuffled = np.random.default_rng(seed).permutation(len(synthetic))[:largest]
        tables = scorer.tables(train, frames.take(synthetic, shuffled))
        if reason := tables.shortfall():
            raise GenerationError(reason)
    except Exception as error:  # anyone's generator can fail in any way, and the rest must go on
        message = f"{type(error).__name__}: {error}"
        return [
            (size, name, None, None, message) for size in scorer.sizes for name in scorer.metrics
        ]
    return [
        (size, name, scores[name], fitted - started + (drawn - fitted) * size / largest, None)
        for size, scores in zip(scorer.sizes, scorer.scores(tables), strict=True)
        for name in scorer.metrics
    ]
