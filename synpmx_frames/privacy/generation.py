"""Turn a release into an event table. This is post-processing: no source data is at hand."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import OptionError
from synpmx_frames.privacy.corrections import corrected
from synpmx_frames.privacy.curves import EndpointCurve, visit_bins
from synpmx_frames.privacy.declarations import named_endpoints
from synpmx_frames.simulate import inputs, protocol
from synpmx_frames.simulate.covariates import Covariate, draw_covariates
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.simulate.model import OdeSystem, StructuralModel
from synpmx_frames.simulate.trial import simulate


@dataclass(frozen=True)
class ReleasedPopulation:
    """The public inputs with the released values put in: a `model`, or else `curves`."""

    design: TrialDesign
    covariates: Mapping[str, Covariate]
    model: StructuralModel | None
    curves: list[EndpointCurve]
    values: Mapping[str, Any]

    @property
    def endpoints(self) -> tuple[str, ...]:
        return self.model.endpoints if self.model else tuple(curve.name for curve in self.curves)

    @property
    def arm_shares(self) -> np.ndarray:
        planned = self.design.cohort_sizes or [1] * len(self.design.regimens)
        weights = np.array(self.values.get("arms", planned))
        return weights / weights.sum()

    def attendance(self, times: np.ndarray) -> np.ndarray:
        """The chance that a visit at each nominal time takes place."""
        design, first = self.design, self.design.times[0]
        if self.model:
            end = max(design.times[-1], *(design.visits(e).max(initial=0) for e in self.endpoints))
            gone = design.dropout * ((times - first) / (end - first or 1)).clip(0, 1)
        else:
            visits, chance = self._last_visits()
            gone = (np.maximum(visits, first) < times[:, None]) @ chance
        return (1 - gone) * (1 - design.missed_visits)

    def draw(self, n_subjects: int, rng: np.random.Generator) -> pl.DataFrame:
        if self.model:
            return simulate(self.model, self.design, self.covariates, n_subjects, rng)
        protocol.require_size(self.design, self.endpoints, n_subjects)
        covariates = draw_covariates(self.covariates, n_subjects, rng)
        cohort = protocol.assign_cohorts(self.design, n_subjects, self.values["arms"])
        visits, chance = self._last_visits()
        last = rng.choice(visits, n_subjects, p=chance)
        # Those who reach the last visit also take any doses that are planned after it.
        last[last == visits[-1]] = np.inf
        layout = protocol.lay_out(self.design, self.endpoints, cohort, covariates, rng, last)
        dv = np.full(len(layout.time), np.nan)
        for code, curve in enumerate(self.curves):
            rows = np.flatnonzero(layout.endpoint == code)
            dv[rows] = self._values(curve, layout, rows, n_subjects, rng)
        return layout.table(dv, {c.name: c.lloq for c in self.curves if c.lloq is not None})

    def _last_visits(self) -> tuple[np.ndarray, np.ndarray]:
        bins = visit_bins(self.curves)
        sizes = np.array([len(part) for part in bins])
        return np.concatenate(bins), np.repeat(self.values["last_visit"] / sizes, sizes)

    def _values(
        self,
        curve: EndpointCurve,
        layout: protocol.TrialRows,
        rows: np.ndarray,
        n_subjects: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        released, endpoint = self.values["curves"][curve.name], curve.endpoint
        knots, visits = np.array(released["knots"]), self.design.visits(curve.name)
        typical = endpoint.scaled(np.array(released["typical"]))
        at_visits = np.array([curve.interpolated(knots, arm, visits) for arm in typical])
        cohort, nominal = layout.cohort[rows], layout.nominal[rows]
        values = at_visits[cohort * endpoint.by_arm, np.searchsorted(visits, nominal)]
        values += rng.normal(0, released["between_sd"], n_subjects)[layout.subject[rows]]
        values += rng.normal(0, released["residual_sd"], len(rows))
        values = np.exp(values) if endpoint.log else values
        if endpoint.by_dose:
            dose = self.design.regimens[cohort, layout.dose_number[rows]]
            values *= dose * (nominal > self.design.times[0]) / curve.reference_dose
        return values.clip(endpoint.range[0], endpoint.range[1])


def population_of(stored: Mapping[str, Any], values: Mapping[str, Any]) -> ReleasedPopulation:
    design = TrialDesign(**stored["design"])
    covariates = {
        name: Covariate(**declared | values["covariates"][name])
        for name, declared in stored["covariates"].items()
    }
    if "model" in stored:
        model = corrected(StructuralModel(**stored["model"]), values["corrections"])
        return ReleasedPopulation(design, covariates, model, [], values)
    endpoints = named_endpoints(stored["endpoints"])
    curves = [EndpointCurve(name, endpoint, design) for name, endpoint in endpoints.items()]
    return ReleasedPopulation(design, covariates, None, curves, values)


def with_equations(population: ReleasedPopulation, ode: OdeSystem | None) -> ReleasedPopulation:
    """A release stores no code, so the equations of a user's model have to be given again."""
    if not (population.model and population.model.ode):
        return population
    if ode is None:
        raise OptionError("This release used your own equations. Pass them again, as ode=...")
    model = replace(population.model, pk=inputs.instance("ode", ode, OdeSystem))
    return replace(population, model=model)
