"""The public ranges that the private engines search."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from synpmx_frames.errors import OptionError
from synpmx_frames.options import require_between
from synpmx_frames.simulate import inputs
from synpmx_frames.table.results import Result, plain


@dataclass(frozen=True, repr=False)
class Prior(Result):
    """How wrong the public model may be, as the range of a multiplier on it.

    Parameters
    ----------
    range : (float, float)
        (0.25, 4) means within four-fold either way. The correction never leaves this range.
    source : str
        Where the numbers came from, such as a paper, a label or the protocol. It is required, and
        must not be the confidential data.

    Examples
    --------
    >>> spx.Prior((0.25, 4), source="usual error of scaling").range
    (0.25, 4.0)
    """

    range: Sequence[float]
    source: str = ""

    def __post_init__(self) -> None:
        inputs.require_source(self)
        inputs.store(self, range=inputs.interval("A prior's range", self.range, positive=True))
        for end in self.range:
            require_between("Each end of a prior's range", end, 1e-6, 1e6)

    @property
    def log_range(self) -> tuple[float, float]:
        return math.log(self.range[0]), math.log(self.range[1])


@dataclass(frozen=True, repr=False)
class Priors(Result):
    """What `calibrated()` may correct. Each correction takes a share of epsilon.

    Parameters
    ----------
    pk : Prior, optional
        For clearance.
    pd : Prior, optional
        For the size of the response. It needs a PD model.
    volume : Prior, optional
        For the volumes. It goes with `pk`.

    Examples
    --------
    >>> fourfold = spx.Prior((0.25, 4), source="usual error of scaling")
    >>> priors = spx.Priors(pk=fourfold, volume=fourfold)
    """

    pk: Prior | None = None
    pd: Prior | None = None
    volume: Prior | None = None

    def __post_init__(self) -> None:
        inputs.store(self, **{k: inputs.instance(k, v, Prior) for k, v in self.given.items()})
        if not self.given or (self.volume and not self.pk):
            raise OptionError("Priors needs pk=, pd= or both; volume= goes with pk=.")

    @property
    def given(self) -> dict[str, Prior]:
        """The priors in the order of their release."""
        ordered = {"pk": self.pk, "volume": self.volume, "pd": self.pd}
        return {name: prior for name, prior in ordered.items() if prior is not None}

    @property
    def endpoints(self) -> list[str]:
        """The endpoints that the corrections are learned from."""
        return [name for name, prior in (("cp", self.pk), ("pd", self.pd)) if prior]


@dataclass(frozen=True, repr=False)
class Endpoint(Result):
    """An endpoint whose typical curve `empirical()` learns.

    Parameters
    ----------
    range : (float, float)
        The public range of its values, which are clipped to it.
    dvid : optional
        Its label in the data. By default that is its name in `endpoints`.
    log : bool, default True
        Whether to work on logarithms, which suits values that vary by ratios.
    lloq : float, optional
        Values below it count as half of it, and the output is censored at it.
    by_dose : bool, optional
        Whether values are proportional to the latest dose. True unless `by_arm` is.
    by_arm : bool, default False
        Whether each arm has a curve of its own. With neither option, the arms are pooled.
    source : str, optional
        Where the range came from. It must not be the confidential data.

    Examples
    --------
    >>> cp = spx.Endpoint((0.001, 20), lloq=0.02, source="assay validation")
    >>> response = spx.Endpoint((0, 200), log=False, by_arm=True, source="assay validation")
    """

    range: Sequence[float]
    dvid: Any = None
    log: bool = True
    lloq: float | None = None
    by_dose: bool | None = None
    _: KW_ONLY
    by_arm: bool = False
    source: str = "not stated"

    def __post_init__(self) -> None:
        inputs.require_source(self)
        if self.by_dose and self.by_arm:
            raise OptionError("An Endpoint is scaled by_dose or released by_arm, not both.")
        name = "With log=True, range" if self.log else "range"
        inputs.store(
            self,
            range=inputs.interval(name, self.range, positive=self.log),
            dvid=plain(self.dvid),
            by_arm=bool(self.by_arm),
            lloq=None if self.lloq is None else inputs.number("lloq", self.lloq),
            by_dose=not self.by_arm if self.by_dose is None else bool(self.by_dose),
        )
        if self.lloq is not None and self.lloq >= self.range[1]:
            raise OptionError(f"lloq={self.lloq:g} would censor all of the range {self.range}.")

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """Values on the scale that is searched and averaged."""
        return np.log(values) if self.log else values


def named_endpoints(given: Any) -> dict[str, Endpoint]:
    """Endpoints by name. In a list, each is named after its `dvid`; one alone is `cp`."""
    if not isinstance(given, Mapping):
        items = given if inputs.is_list(given) else [given]
        listed = [inputs.instance("Each of endpoints", item, Endpoint) for item in items]
        given = {"cp" if item.dvid is None else str(item.dvid): item for item in listed}
        if len(given) < len(listed):
            raise OptionError("Give each Endpoint in a list its own dvid.")
    if not given:
        raise OptionError("endpoints needs at least one spx.Endpoint(range).")
    return inputs.named("endpoints", given, Endpoint)
