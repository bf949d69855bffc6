"""Public covariate distributions, and their effects on parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import OptionError
from synpmx_frames.options import require_between
from synpmx_frames.simulate import inputs
from synpmx_frames.table.cells import as_text, label_of, numbers
from synpmx_frames.table.results import Result, plain


@dataclass(frozen=True, repr=False)
class Covariate(Result):
    """The public distribution of a baseline covariate: a `range` of numbers, or `levels`.

    Parameters
    ----------
    range : (float, float), optional
        The lowest and highest value. Values are normal, clipped to the range.
    levels : list, optional
        The categories, all text or all numbers.
    centre, sd : float, optional
        Of the normal. By default they are the middle of the range and a sixth of its width.
    probabilities : list of float, optional
        One for each level. By default the levels are equally likely.
    source : str
        Where the numbers came from, such as a paper, a label or the protocol. It is required, and
        must not be the confidential data.

    Examples
    --------
    >>> spx.Covariate((40, 120), source="inclusion criteria").centre
    80.0
    >>> spx.Covariate(levels=["F", "M"], source="protocol").probabilities
    (0.5, 0.5)
    """

    range: Sequence[float] | None = None
    _: KW_ONLY
    levels: Sequence[Any] | None = None
    centre: float | None = None
    sd: float | None = None
    probabilities: Sequence[float] | None = None
    source: str = ""

    def __post_init__(self) -> None:
        inputs.require_source(self)
        if self.range is not None and self.levels is None and self.probabilities is None:
            self._store_range()
        elif self.levels is not None and (self.range, self.centre, self.sd) == (None, None, None):
            self._store_levels(self.levels)
        else:
            raise OptionError(
                "A Covariate takes either range= (with centre and sd, if known) or levels= "
                "(with probabilities, if known)."
            )

    def _store_range(self) -> None:
        if isinstance(self.range, list | tuple) and any(isinstance(x, str) for x in self.range):
            raise OptionError(f"A range holds two numbers. For labels, use levels={self.range!r}.")
        low, high = inputs.interval("range", self.range)
        centre = (low + high) / 2 if self.centre is None else self.centre
        require_between("centre", centre, low, high)
        sd = (high - low) / 6 if self.sd is None else inputs.number("sd", self.sd, 0)
        inputs.store(self, range=(low, high), centre=float(centre), sd=sd)

    def _store_levels(self, given: Sequence[Any]) -> None:
        levels = tuple(plain(list(given))) if inputs.is_list(given) else ()
        kinds = {float if type(level) is int else type(level) for level in levels}
        if kinds not in ({str}, {float}, {bool}) or len(set(levels)) < len(levels):
            raise OptionError(f"levels must be distinct, and all text or all numbers: {given!r}.")
        weights = [1] * len(levels) if self.probabilities is None else self.probabilities
        weights = inputs.number_list("probabilities", weights, 0)
        if len(weights) != len(levels) or not sum(weights):
            raise OptionError("probabilities needs one number for each level, not all zero.")
        inputs.store(self, levels=levels, probabilities=tuple(w / sum(weights) for w in weights))

    def level_column(self) -> pl.Series:
        has_fractions = any(isinstance(level, float) for level in self.levels or ())
        return pl.Series(self.levels, dtype=pl.Float64 if has_fractions else None, strict=False)

    def draw(self, n_subjects: int, rng: np.random.Generator) -> pl.Series:
        if self.range:
            values = (self.centre or 0) + (self.sd or 0) * rng.standard_normal(n_subjects)
            return pl.Series(values.clip(self.range[0], self.range[1]))
        levels = self.level_column()
        return levels[rng.choice(len(levels), n_subjects, p=self.probabilities)]


@dataclass(frozen=True, repr=False)
class Effect(Result):
    """A covariate x multiplies a parameter. Give one of `power`, `slope` and `multipliers`.

    Parameters
    ----------
    parameter : str
        A name in the model's `typical`.
    covariate : str
        A name in `covariates`.
    power : float, optional
        Multiply by `(x / reference) ** power`.
    slope : float, optional
        Multiply by `exp(slope * (x - reference))`.
    reference : float, optional
        The x at which the parameter has its typical value. `power` and `slope` need it.
    multipliers : dict, optional
        Multiply by the entry for x. A level that is not listed has 1.

    Examples
    --------
    >>> allometry = spx.Effect("cl", "WT", power=0.75, reference=70)
    >>> women = spx.Effect("cl", "SEX", multipliers={"F": 0.85})
    """

    parameter: str
    covariate: str
    _: KW_ONLY
    power: float | None = None
    slope: float | None = None
    reference: float | None = None
    multipliers: Mapping[Any, float] | None = None

    def __post_init__(self) -> None:
        if [self.power, self.slope, self.multipliers].count(None) != 2:
            raise OptionError("An Effect takes exactly one of power=, slope= and multipliers=.")
        if self.multipliers is None:
            inputs.number("power or slope", self.slope if self.power is None else self.power)
            inputs.number("reference", self.reference, positive=self.power is not None)
        elif isinstance(self.multipliers, Mapping):
            by_label = {
                label_of(level): inputs.number("Each multiplier", value, positive=True)
                for level, value in self.multipliers.items()
            }
            inputs.store(self, multipliers=by_label)
        else:
            raise OptionError("multipliers maps levels to numbers, as in {'F': 0.8}.")

    def factor(self, values: pl.Series) -> np.ndarray:
        """The multiplier for each value; 1 where the value is missing."""
        if self.multipliers is not None:
            lookup = as_text(values).replace_strict(
                self.multipliers, default=1.0, return_dtype=pl.Float64
            )
            return lookup.to_numpy()
        x = numbers(values).fill_null(self.reference).to_numpy()
        if self.power is not None:
            return (x / self.reference) ** self.power
        return np.exp(self.slope * (x - self.reference))


def draw_covariates(
    covariates: Mapping[str, Covariate], n_subjects: int, rng: np.random.Generator
) -> dict[str, pl.Series]:
    return {name: covariate.draw(n_subjects, rng) for name, covariate in covariates.items()}
