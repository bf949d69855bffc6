"""Random effects that are not normal keep their covariance."""

import numpy as np
import pytest

from synpmx_frames.generate.covariates import Traits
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
