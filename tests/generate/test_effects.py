"""Random effects keep their covariance, and their trend over dose groups."""

import known_studies
import numpy as np
import polars as pl
import pytest

from synpmx_frames.generate.avatar import fit_avatar
from synpmx_frames.generate.covariates import Traits, fit_covariates
from synpmx_frames.generate.effects import fit_effects
from synpmx_frames.generate.endpoints.mixed import Posterior


def test_two_skewed_effects_that_cancel_still_do():
    rng, n = np.random.default_rng(1), 400
    first = rng.gamma(2, 1, n) - 2
    true = np.column_stack([first, rng.normal(0, 0.2, n) - first])
    known = Posterior(("a", "b"), np.cov(true.T), np.arange(n), true, np.zeros((n, 2, 2)))
    model, _ = fit_effects({"DV": known}, Traits(np.zeros(n, int)), np.arange(n))
    assert [bool(effect.shape) for effect in model.effects] == [True, False]
    drawn = model.draw(Traits(np.zeros(20_000, int)), rng.standard_normal((20_000, 2)))
    assert drawn.sum(axis=1).std() == pytest.approx(0.2, rel=0.15)
    assert np.mean((drawn[:, 0] / drawn[:, 0].std()) ** 3) > 0.8


def test_a_clearance_that_falls_with_dose_gets_one_term():
    rng, time = np.random.default_rng(1), np.array([0.5, 1, 2, 4, 8, 12, 24])
    dose = np.repeat(10 * 2.0 ** np.arange(6), 5)[:, None]
    cl, v = 8 * (dose / 10) ** -0.3 * rng.lognormal(0, 0.2, dose.shape), 50
    values = dose / v * np.exp(-cl / v * time) * rng.lognormal(0, 0.1, (30, 7))
    table = known_studies.joined(known_studies.doses([0], dose), known_studies.visits(time, values))
    clearance = fit_avatar(table).source.fit.model.random_effects.effects[0]
    (trend,) = clearance.terms[1:]
    assert "first dose" in trend.ramps[0].variable
    assert (trend.coefficient, clearance.sd) == pytest.approx((-0.3 * np.log(32), 0.2), rel=0.25)


def test_a_group_differs_in_the_sum_of_two_effects_though_neither_shows_it():
    rng, n = np.random.default_rng(1), 40
    group, apart = np.arange(n) % 2, rng.normal(0, 1, n)
    true = np.column_stack([apart, 0.4 * group + rng.normal(0, 0.1, n) - apart])
    doubt = np.tile([[0.1, -0.1], [-0.1, 0.101]], (n, 1, 1))
    known = Posterior(("a", "b"), np.cov(true.T), np.arange(n), true, doubt, overlaps=True)
    _, traits = fit_covariates(
        pl.DataFrame({"DIET": group}), ["DIET"], np.zeros(n, int), np.arange(n), 3
    )
    model, _ = fit_effects({"DV": known}, traits, np.arange(n))
    total = model.draw(traits, np.zeros((n, 2))).sum(axis=1)
    assert total[group == 1].mean() - total[group == 0].mean() == pytest.approx(0.4, rel=0.2)
