"""The fit finds the model and the parameters that made the data, or says that there is none."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synpmx_frames.generate.kinetics import (
    Concentrations,
    Dosing,
    Structure,
    fit_endpoint,
    fit_kinetics,
    predict,
)

VALUES = {"cl": 5, "v": 30, "q": 12, "v2": 70, "q3": 2, "v3": 150, "ka": 1.2, "f": 0.4, "tlag": 0.7}
SDS = {"cl": 0.35, "v": 0.25, "ka": 0.4}
TIMES = np.array([0, 0.25, 0.5, 1, 1.5, 2, 3, 5, 8, 12, 18, 24])
ORAL = Structure(1, (), (0,))


def simulated(structure=ORAL, n=60, times=TIMES, cv=0.1, sd=0.0, duration=0.0, **regimen):
    rng, subjects = np.random.default_rng(1), np.arange(n)
    spread = np.array([SDS.get(name, 0.15) for name in structure.names])
    logs = np.log([VALUES[name] for name in structure.names])
    logs = logs + spread * rng.standard_normal((n, len(logs)))
    doses = Dosing(
        *(subjects, np.zeros(n), 100.0 * (1 + subjects % 3), np.full(n, duration)),
        route=subjects % len(structure.routes),
        **{name: np.full(n, value) for name, value in regimen.items()},
    )
    subject, time = np.repeat(subjects, len(times)), np.tile(times, n).astype(float)
    value = predict(structure, logs, doses, subject, time) * rng.lognormal(0, cv, len(time))
    value += rng.normal(0, sd, len(time))
    return doses, Concentrations(subject, subject, time, subject < 0, value, 0 * subject), logs


def assert_recovers(fit, logs, within=0.1):
    np.testing.assert_allclose(fit.typical, logs.mean(axis=0), atol=within)
    np.testing.assert_allclose(np.sqrt(fit.omega.diagonal())[:2], logs.std(axis=0)[:2], rtol=0.3)


@pytest.mark.parametrize(
    ("structure", "design"),
    [
        (Structure(1, (0,), ()), {}),
        (Structure(2, (0,), ()), {"duration": 1.0, "times": [*TIMES, 36, 48]}),
        (Structure(3, (0,), ()), {"times": [*TIMES, 36, 48, 72, 120, 200, 300], "cv": 0.05}),
        (ORAL, {"ss": 1, "interval": 24.0}),
        (ORAL, {"repeats": 13, "interval": 24.0, "times": [1, 4, 24, 313, 314, 320, 336]}),
        (Structure(1, (), (0,), lag=True), {"sd": 0.02}),
        (Structure(2, (), (0,)), {"times": [*TIMES, 36, 48, 72], "cv": 0.05}),
        (Structure(1, (0,), (1,)), {"n": 120}),
    ],
    ids=lambda value: value.label if isinstance(value, Structure) else "-".join(value),
)
def test_the_true_model_and_its_parameters_are_found(structure, design):
    doses, samples, logs = simulated(structure, **design)
    fit = fit_endpoint(doses, samples, len(logs))
    assert fit.structure == structure
    assert min(fit.candidates, key=fit.candidates.get) == structure.label
    assert_recovers(fit, logs, within=0.15)
    assert np.corrcoef(fit.modes[:, 0], logs[:, 0])[0, 1] > 0.9


@pytest.mark.parametrize(("cv", "sd"), [(0.2, 0), (0.1, 0.1)])
def test_the_residual_error_is_found(cv, sd):
    fit = fit_kinetics(*simulated(cv=cv, sd=sd)[:2], 60)
    assert fit.sigma == pytest.approx(cv, rel=0.15)
    assert fit.sigma * fit.floor == pytest.approx(sd, abs=0.02)


def test_posterior_covariances_measure_the_error_of_the_modes():
    doses, samples, logs = simulated(n=300, times=[0.5, 2, 6, 16], cv=0.2)
    fit = fit_kinetics(doses, samples, 301)
    z = (fit.modes[:300] - logs) / np.sqrt(np.diagonal(fit.covariances[:300], axis1=1, axis2=2))
    np.testing.assert_allclose(z.std(axis=0), 1, atol=0.2)
    assert fit.informed.tolist() == [True] * 300 + [False]
    np.testing.assert_array_equal(fit.modes[300], fit.typical)


@pytest.mark.parametrize("coding", ["flag", "limit", "half", "zero"])
def test_values_below_a_limit_do_not_bias_the_fit(coding):
    doses, samples, logs = simulated()
    is_below = samples.value < 1
    filler = {"half": 0.5, "zero": 0}.get(coding, 1)
    value, cens = np.where(is_below, filler, samples.value), is_below * int(coding == "flag")
    fit = fit_endpoint(doses, replace(samples, value=value, cens=cens), 60)
    assert fit.structure == ORAL
    assert_recovers(fit, logs, within=0.05)


def test_outliers_and_values_before_the_dose_do_not_move_the_fit():
    doses, samples, logs = simulated()
    value = np.where(samples.time == 0, 0.2, samples.value)
    value[5::67] *= 20
    value[9::71] /= 20
    fit = fit_endpoint(doses, replace(samples, value=value, follows=samples.subject < 4), 60)
    assert_recovers(fit, logs, within=0.05)
    assert fit.sigma < 0.13


def test_units_do_not_matter():
    doses, samples, _ = simulated()
    other = replace(samples, time=samples.time * 3600, value=samples.value * 1e-6)
    one, two = fit_endpoint(doses, samples, 60), fit_endpoint(doses, other, 60)
    np.testing.assert_allclose(two.predicted, one.predicted * 1e-6, rtol=1e-3)


def test_each_endpoint_follows_its_own_drug():
    tablets, first, logs = simulated()
    infusions, second, _ = simulated(Structure(1, (0,), ()), duration=2.0)
    infusions = replace(infusions, time=infusions.time + 3, route=infusions.route + 1)
    doses = Dosing.stacked([tablets, infusions])
    assert_recovers(fit_endpoint(doses, first, 60), logs)
    assert fit_endpoint(doses, first, 60).structure == ORAL
    assert fit_endpoint(doses, replace(second, time=second.time + 3), 60).structure.routes == (1,)


def test_a_route_that_few_have_is_kept():
    doses, samples, _ = simulated(n=300)
    fit = fit_endpoint(replace(doses, route=np.isin(doses.subject, [3, 8]) * 1), samples, 300)
    assert sorted(fit.structure.routes) == [0, 1]


def test_troughs_alone_give_random_effects_that_simulate_like_the_source():
    doses, samples, _ = simulated(n=200, times=[24, 72, 144], repeats=20, interval=8.0)
    fit = fit_endpoint(doses, samples, 200)
    drawn = np.random.default_rng(0).multivariate_normal(fit.typical, fit.omega, 200)
    new = np.log(predict(fit.structure, drawn, doses, samples.profile, samples.time))
    source = np.log(samples.value)
    assert new.mean() == pytest.approx(source.mean(), abs=0.12)
    assert new.std() == pytest.approx(source.std(), rel=0.15)


def test_doses_that_are_scaled_to_each_subject_do_not_hide_the_kinetics():
    doses, samples, logs = simulated(Structure(1, (0,), ()), times=[1, 3, 5])
    level = np.exp(logs[:, 1]) / doses.amount  # which gives everyone the same first concentration
    size = np.random.default_rng(0).lognormal(0, 1, 60)
    doses = replace(doses, amount=doses.amount * level * size)
    samples = replace(samples, value=samples.value * level[samples.subject])
    fit = fit_endpoint(doses, samples, 60)
    assert np.corrcoef(fit.modes[:, 1], logs[:, 1] + np.log(size))[0, 1] > 0.95


@pytest.mark.parametrize(
    "marker",
    [
        lambda c, t, noise: 100 - 5 * c + noise,
        lambda c, t, noise: 10 + c + noise,
        lambda c, t, noise: noise,
        lambda c, t, noise: np.exp(noise) * (t > 0),
        lambda c, t, noise: c.reshape(60, -1).cumsum(axis=1).ravel().clip(0, 12),
        lambda c, t, noise: 0 * c + 3,
    ],
    ids=["falls", "has a baseline", "about zero", "level", "running total", "constant"],
)
def test_other_endpoints_are_turned_down(marker):
    doses, samples, _ = simulated()
    noise = np.random.default_rng(0).standard_normal(len(samples.time))
    value = marker(samples.value, samples.time, noise)
    assert fit_endpoint(doses, replace(samples, value=value), 60) is None


@given(seed=st.integers(0, 10**6))
def test_odd_data_give_a_sound_fit_or_none(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([1, 2, 5, 20]))
    doses, samples, _ = simulated(n=n, cv=rng.choice([0, 0.2]), times=[*TIMES, 30, 36])

    def spoilt(values, *odd):
        is_odd = rng.random(len(values)) < rng.choice([0, 0, 0, 0.05, 0.5, 1])
        return np.where(is_odd, rng.choice(odd), values)

    doses = replace(
        doses,
        amount=spoilt(doses.amount, 0, -5, 1e300),
        time=spoilt(doses.time, -1e9, 2, 99),
        duration=spoilt(doses.duration, 1e-12, 1e9),
        ss=spoilt(doses.ss, 1, 2),
        interval=spoilt(doses.interval, 1e-9, 24),
        route=spoilt(doses.route, 1, 5),
    )
    samples = replace(
        samples,
        value=spoilt(samples.value, 0, -99, np.nan, np.inf, 1e300, 1e-300),
        time=spoilt(samples.time, 0, 5, np.nan, 1e9),
        cens=spoilt(samples.cens, 1, -1),
    )
    if fit := fit_endpoint(doses, samples, n):
        parts = [fit.typical, fit.modes, fit.covariances, fit.predicted, fit.sigma, fit.bic]
        assert all(np.isfinite(part).all() for part in parts)
        assert np.linalg.eigvalsh(fit.omega).min() > 0
