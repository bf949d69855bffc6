"""A public structural model: its parameters, their variability and the residual error."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import OptionError, listing, suggestion
from synpmx_frames.numeric import square_root
from synpmx_frames.options import require_choice, require_whole
from synpmx_frames.simulate import inputs
from synpmx_frames.simulate.covariates import Effect
from synpmx_frames.table.results import Result

Parameters = dict[str, np.ndarray]

PK_MODELS = tuple(f"{n}cmt_{route}" for n in (1, 2, 3) for route in ("iv", "oral", "infusion"))
PERIPHERALS = (("q", "v2"), ("q3", "v3"))
VOLUMES_AND_FLOWS = {"v", "v2", "v3", "cl", "q", "q3"}
PD_PARAMETERS = {
    "constant": ("baseline",),
    "linear": ("baseline", "slope"),
    "exponential": ("baseline", "plateau", "rate"),
    "emax": ("baseline", "emax", "ec50"),
    "inhibit_input": ("kin", "kout", "imax", "ic50"),
    "inhibit_output": ("kin", "kout", "imax", "ic50"),
    "stimulate_input": ("kin", "kout", "emax", "ec50"),
    "stimulate_output": ("kin", "kout", "emax", "ec50"),
}
SIGNED = ("baseline", "slope", "plateau", "emax")
DEFAULT_CVS = {"cl": 0.3, "v": 0.2}
LARGEST_CV = 5
RESIDUAL_KINDS = ("lognormal", "proportional", "additive", "combined")


def log_sd(cv: float) -> float:
    return float(np.sqrt(np.log1p(cv**2)))


def _checked_cv(name: str, cv: Any) -> float:
    if inputs.number(name, cv, 0) >= LARGEST_CV:
        raise OptionError(
            f"{name} is a fraction, and must be below {LARGEST_CV}. For {cv:g}%, give {cv / 100:g}."
        )
    return float(cv)


@dataclass(frozen=True, repr=False)
class Residual(Result):
    """The residual error of one endpoint.

    Parameters
    ----------
    kind : {"lognormal", "proportional", "additive", "combined"}, default "lognormal"
        How the error enters. A combined error has a proportional and an additive part.
    cv : float, default 0.15
        The coefficient of variation, as a fraction. An additive error has none.
    sd : float, optional
        The standard deviation of an additive or combined error, in the unit of DV.

    Examples
    --------
    >>> spx.Residual("combined", cv=0.1, sd=0.05).sd
    0.05
    """

    kind: str = "lognormal"
    cv: float | None = None
    sd: float | None = None

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, RESIDUAL_KINDS)
        has_cv, has_sd = self.kind != "additive", self.kind in ("additive", "combined")
        if (self.cv and not has_cv) or (self.sd and not has_sd):
            raise OptionError("For an error with both cv and sd, use Residual('combined', ...).")
        cv = _checked_cv("cv", 0.15 if self.cv is None else self.cv) if has_cv else None
        inputs.store(self, cv=cv, sd=inputs.number("sd", self.sd, 0) if has_sd else None)

    @property
    def mean_ratio(self) -> float:
        """The mean of an observation over its prediction."""
        return float(np.hypot(1, self.cv or 0)) if self.kind == "lognormal" else 1.0

    def observe(self, predicted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal(len(predicted))
        if self.kind == "lognormal":
            return predicted * np.exp(log_sd(self.cv or 0) * noise)
        return predicted + np.hypot((self.cv or 0) * predicted, self.sd or 0) * noise


@dataclass(frozen=True, repr=False)
class OdeSystem(Result):
    """A PK model of your own, to give to `StructuralModel` as `pk`.

    Parameters
    ----------
    rhs : callable
        `rhs(t, y, params)` returns a list with the derivative of each state. `params` maps the
        names in `typical` to the subject's values.
    n_states : int
        The number of compartments. They count from 0.
    dose_compartment, output_compartment : int, default 0
        Where doses go, and where `cp` is measured.
    volume : str or None, default "v"
        The parameter that the output amount is divided by. With None, `cp` is the amount.
    clearance : str, default "cl"
        The parameter that `calibrated()` corrects.
    initial : callable, optional
        `initial(params)` returns the starting states, if they are not all zero.
    vectorised : bool, default False
        Whether the functions also work on arrays with one column per subject, which is far faster.

    Examples
    --------
    >>> def oral(t, y, p):
    ...     return [-p["ka"] * y[0], p["ka"] * y[0] - p["cl"] / p["v"] * y[1]]
    >>> system = spx.OdeSystem(oral, 2, output_compartment=1, vectorised=True)
    >>> model = spx.StructuralModel(system, {"cl": 5, "v": 70, "ka": 1}, source="label")
    """

    rhs: Callable[..., Any] | None
    n_states: int
    _: KW_ONLY
    dose_compartment: int = 0
    output_compartment: int = 0
    volume: str | None = "v"
    clearance: str = "cl"
    initial: Callable[..., Any] | None = None
    vectorised: bool = False

    def __post_init__(self) -> None:
        require_whole("n_states", self.n_states)
        for name in ("dose_compartment", "output_compartment"):
            require_whole(name, getattr(self, name), least=0)
            if getattr(self, name) >= self.n_states:
                raise OptionError(f"{name} counts from 0, so it must be below {self.n_states}.")

    def to_dict(self) -> dict[str, Any]:
        """Everything but the functions, which are never stored."""
        return super().to_dict() | {"rhs": None, "initial": None}


@dataclass(frozen=True, repr=False)
class StructuralModel(Result):
    """A population PK or PK/PD model whose numbers are public.

    Each subject's parameter is its typical value, times any covariate effects, times exp(eta).

    Parameters
    ----------
    pk : str or OdeSystem
        "1cmt_oral" and the like: 1, 2 or 3 compartments, and "iv", "oral" or "infusion".
    typical : dict
        The median of each parameter: `cl` and `v`; `q`, `v2`, `q3` and `v3` for further
        compartments; `ka` if oral; optionally `f`, `tlag`, and `vmax` with `km`; and those of the
        PD model, which an error lists if any is missing.
    pd : str, optional
        "constant", "linear", "exponential", "emax", "inhibit_input", "inhibit_output",
        "stimulate_input" or "stimulate_output".
    iiv : dict, default {"cl": 0.3, "v": 0.2}
        The between-subject coefficient of variation of each parameter that varies.
    correlation : dict or matrix, optional
        Between the etas: pairs such as `{("cl", "v"): 0.5}`, or a matrix in the order of `iiv`.
    residual : Residual or dict, default lognormal with CV 0.15
        One for both endpoints, or one each for "cp" and "pd".
    effects : list of Effect, optional
        How covariates change parameters.
    concentration_scale : float, default 1
        DV over amount per volume: 1000 for doses in mg, volumes in L and DV in ng/mL. `km`, `ec50`
        and `ic50` are in the unit of DV.
    source : str
        Where the numbers came from, such as a paper, a label or the protocol. It is required, and
        must not be the confidential data.
    fitted : bool, default False
        True for a model that `fit_pk()` made from real data, which the private engines refuse.

    Examples
    --------
    >>> typical = {"cl": 5, "v": 70, "ka": 1, "baseline": 100, "emax": -40, "ec50": 600}
    >>> model = spx.StructuralModel(
    ...     "1cmt_oral", typical, pd="emax", concentration_scale=1000, source="label"
    ... )
    >>> model.endpoints
    ('cp', 'pd')
    """

    pk: str | OdeSystem
    typical: Mapping[str, float]
    _: KW_ONLY
    pd: str | None = None
    iiv: Mapping[str, float] | None = None
    correlation: Any = None
    residual: Any = field(default_factory=Residual)
    effects: Sequence[Effect] = ()
    concentration_scale: float = 1
    source: str = ""
    fitted: bool = False  # by `fit_pk()`, so that its numbers are not public

    def __post_init__(self) -> None:
        inputs.require_source(self)
        if isinstance(self.pk, str):
            require_choice("pk", self.pk, PK_MODELS)
        else:
            inputs.store(self, pk=inputs.instance("pk", self.pk, OdeSystem))
        if self.pd is not None:
            require_choice("pd", self.pd, tuple(PD_PARAMETERS))
        inputs.store(self, typical=self._checked_typical())
        defaults = {name: cv for name, cv in DEFAULT_CVS.items() if name in self.typical}
        iiv = _by_parameter("iiv", defaults if self.iiv is None else self.iiv)
        effects = [self.effects] if isinstance(self.effects, Effect) else self.effects
        effects = tuple(inputs.instance("Each of effects", effect, Effect) for effect in effects)
        _require_known([*iiv, *(effect.parameter for effect in effects)], list(self.typical))
        inputs.store(
            self,
            iiv={name: _checked_cv(f"iiv[{name!r}]", cv) for name, cv in iiv.items()},
            correlation=_correlation_matrix(self.correlation, list(iiv)),
            residual=self._residual_by_endpoint(),
            effects=effects,
            concentration_scale=inputs.number(
                "concentration_scale", self.concentration_scale, positive=True
            ),
        )

    @property
    def endpoints(self) -> tuple[str, ...]:
        return ("cp", "pd") if self.pd else ("cp",)

    @property
    def ode(self) -> OdeSystem | None:
        return self.pk if isinstance(self.pk, OdeSystem) else None

    @property
    def route(self) -> str | None:
        return self.pk.partition("_")[2] if isinstance(self.pk, str) else None

    @property
    def peripherals(self) -> tuple[tuple[str, str], ...]:
        """The flow and volume of each peripheral compartment."""
        return PERIPHERALS[: int(self.pk[0]) - 1] if isinstance(self.pk, str) else ()

    @property
    def is_linear(self) -> bool:
        return not self.ode and "vmax" not in self.typical

    @property
    def is_indirect(self) -> bool:
        return "kin" in PD_PARAMETERS.get(self.pd or "", ())

    def parameters(self, covariates: Mapping[str, pl.Series], n_subjects: int) -> Parameters:
        """Each subject's typical values, given whichever of their covariates are known."""
        values = {name: np.full(n_subjects, value) for name, value in self.typical.items()}
        for effect in self.effects:
            if effect.covariate in covariates:
                values[effect.parameter] *= effect.factor(covariates[effect.covariate])
        # As with S1 = V/1000 in NONMEM. The user's own equations keep their parameters as given.
        for name in () if self.ode else values.keys() & VOLUMES_AND_FLOWS:
            values[name] /= self.concentration_scale
        return values

    def draw_parameters(
        self, covariates: Mapping[str, pl.Series], n_subjects: int, rng: np.random.Generator
    ) -> Parameters:
        values, iiv = self.parameters(covariates, n_subjects), self.iiv or {}
        eta = rng.standard_normal((len(iiv), n_subjects))
        if self.correlation:
            # The symmetric square root exists for a singular matrix too, and is unique.
            eta = square_root(np.array(self.correlation)) @ eta
        for (name, cv), deviation in zip(iiv.items(), eta, strict=True):
            values[name] *= np.exp(log_sd(cv) * deviation)
        return values

    def _checked_typical(self) -> dict[str, float]:
        typical = _by_parameter("typical", self.typical)
        of_pd = PD_PARAMETERS.get(self.pd or "", ())
        if self.ode:
            required = [*of_pd, *filter(None, [self.ode.volume])]
        else:
            required = ["vmax", "km"] if {"vmax", "km"} & set(typical) else ["cl"]
            required += ["v", *(name for pair in self.peripherals for name in pair), *of_pd]
            required += ["ka"] * (self.route == "oral")
            optional = ["cl", "vmax", "km", "f", "tlag"] + ["hill"] * bool(
                {"ec50", "ic50"} & set(of_pd)
            )
            _require_known(list(typical), required + optional)
        if missing := [name for name in required if name not in typical]:
            raise OptionError(f"This model also needs typical values for {listing(missing, 12)}.")
        for name, value in typical.items():
            is_free = name in SIGNED or (self.ode and name not in (*required, "f", "tlag"))
            least = -inputs.LARGEST if is_free else 0
            inputs.number(f"typical[{name!r}]", value, least, positive=not least and name != "tlag")
        if "imax" in of_pd and typical["imax"] > 1:
            raise OptionError("imax is the largest fraction inhibited, so it cannot exceed 1.")
        return {name: float(value) for name, value in typical.items()}

    def _residual_by_endpoint(self) -> dict[str, Residual]:
        if isinstance(self.residual, Residual):
            return dict.fromkeys(self.endpoints, self.residual)
        if not isinstance(self.residual, Mapping | None):
            raise OptionError("residual takes a spx.Residual(cv=0.2), or one for each endpoint.")
        given = inputs.named("residual", self.residual, Residual)
        for name in given:
            require_choice("residual endpoint", name, self.endpoints)
        return {name: given.get(name, Residual()) for name in self.endpoints}


def _by_parameter(name: str, values: Any) -> Mapping[str, float]:
    if not isinstance(values, Mapping):
        raise OptionError(f"{name} maps parameter names to numbers, as in {{'cl': ...}}.")
    return values


def _require_known(names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise OptionError(f"This model has no parameter {name!r}. {suggestion(name, known)}")


def _correlation_matrix(given: Any, names: list[str]) -> tuple[tuple[float, ...], ...] | None:
    if given is None:
        return None
    shape = f"a symmetric matrix with ones on its diagonal, in the order {listing(names, 30)}"
    if isinstance(given, Mapping):
        matrix = np.eye(len(names))
        for pair, value in given.items():
            if not isinstance(pair, tuple) or len(pair) != 2 or not set(pair) <= set(names):
                raise OptionError(f"correlation takes pairs of {listing(names, 30)}, not {pair!r}.")
            i, j = map(names.index, pair)
            matrix[i, j] = matrix[j, i] = inputs.number("Each correlation", value)
    else:
        listed = given if inputs.is_list(given) else [given]
        rows = [inputs.number_list("correlation", row) for row in listed]
        if [len(row) for row in rows] != [len(names)] * len(names):
            raise OptionError(f"correlation must be {shape}.")
        matrix = np.array(rows).reshape(len(names), len(names))
    if not np.allclose(matrix, matrix.T) or not np.allclose(matrix.diagonal(), 1):
        raise OptionError(f"correlation must be {shape}.")
    if np.linalg.eigvalsh(matrix).min(initial=0) < -1e-9:
        raise OptionError("The correlations contradict each other: not positive semidefinite.")
    return tuple(map(tuple, matrix.tolist()))
