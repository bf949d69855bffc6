"""Predictions from dose rows, against the same doses written out one by one."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synpmx_frames.generate.kinetics import (
    Concentrations,
    Dosing,
    Structure,
    concentration_rows,
    dose_rows,
    predict,
)
from synpmx_frames.generate.kinetics.profiles import Predictor, Profiles
from synpmx_frames.table.study import open_study

VALUES = {"cl": 6, "v": 40, "q": 9, "v2": 30, "q3": 4, "v3": 50, "ka": 0.8, "f": 0.6, "tlag": 1.3}
BOLUS = Structure(1, (0,), ())
STRUCTURES = [
    Structure(n, direct, oral, lag)
    for n in (1, 2, 3)
    for direct, oral, lag in [((0, 1), (), False), ((), (0, 1), True), ((0,), (1,), True)]
]
dose_row = st.tuples(
    st.integers(0, 1),  # profile
    st.integers(0, 40).map(lambda t: t + 0.25),
    st.sampled_from([0.0, 50.0, 100.0]),
    st.sampled_from([0.0, 0.0, 2.0, 15.0]),  # duration
    st.integers(0, 4),  # repeats
    st.sampled_from([6.0, 12.0]),
    st.sampled_from([0, 0, 1, 2, 3]),  # SS
    st.integers(0, 1),  # route
)


def logs(structure, n=2):
    return np.log([VALUES[name] for name in structure.names]) + 0.1 * np.arange(n)[:, None]


def dosing(rows):
    return Dosing(*map(np.array, zip(*rows, strict=True)))


def one_dose(structure, parameters, route, duration, elapsed):
    """The central concentration after a unit dose, from the eigenvectors of the rate matrix."""
    p = {"q": 0, "v2": 1, "q3": 0, "v3": 1, "ka": 1, "f": 1, "tlag": 0} | parameters
    k = np.zeros((4, 4))
    for source, target, rate in [
        *[(0, 1, p["q"] / p["v"]), (1, 0, p["q"] / p["v2"])],
        *[(0, 2, p["q3"] / p["v"]), (2, 0, p["q3"] / p["v3"]), (3, 0, p["ka"])],
    ]:
        k[target, source] += rate
        k[source, source] -= rate
    k[0, 0] -= p["cl"] / p["v"]
    used = [*range(structure.compartments), 3]
    rates, vectors = np.linalg.eig(k[np.ix_(used, used)])
    is_oral = route in structure.oral
    weights = vectors[0] * np.linalg.inv(vectors)[:, -is_oral] * (p["f"] if is_oral else 1)
    t = np.maximum(elapsed - p["tlag"] * is_oral, 0)[:, None]
    if duration:
        held = (np.exp(rates * t) - np.exp(rates * (t - duration).clip(0))) / (rates * duration)
    else:
        held = np.exp(rates * t) * (t > 0)
    return (held @ weights).sum().real / p["v"]


@pytest.mark.parametrize("structure", STRUCTURES, ids=lambda s: s.label)
@given(rows=st.lists(dose_row, min_size=1, max_size=4), seed=st.integers(0, 99))
def test_rows_equal_the_doses_that_they_stand_for(structure, rows, seed):
    rng = np.random.default_rng(seed)
    profile, time = rng.integers(0, 2, 8), rng.integers(0, 80, 8) + rng.choice([0.25, 0.7], 8)
    expected = np.zeros(8)
    for i in range(8):
        parameters = structure.parameters(logs(structure)[profile[i]])
        past = [row for row in rows if row[0] == profile[i] and row[1] < time[i]]
        replaced_at = max([row[1] for row in past if row[6] in (1, 3)], default=0)
        for _, start, amount, duration, repeats, interval, ss, route in past:
            elapsed = time[i] - start - interval * np.arange(-200 * bool(ss), repeats + 1)
            if start >= replaced_at:
                expected[i] += amount * one_dose(structure, parameters, route, duration, elapsed)
    found = predict(structure, logs(structure), dosing(rows), profile, time)
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("structure", STRUCTURES, ids=lambda s: s.label)
def test_derivatives_equal_finite_differences(structure):
    doses = dosing([(i, 0.0, 100.0, 2.0 * (1 - r), 2, 12.0, 0, r) for i in (0, 1) for r in (0, 1)])
    subject, time = np.repeat([0, 1], 6), np.tile([0.5, 2, 5, 14, 30, 50], 2)
    samples = Concentrations(subject, subject, time, subject < 0, time, 0 * subject)
    at = logs(structure)
    found = Predictor(structure, Profiles(doses, samples))(at)
    np.testing.assert_allclose(found[:, 0].ravel(), predict(structure, at, doses, subject, time))
    for i, step in enumerate(1e-5 * np.eye(at.shape[1]), 1):
        up, down = (predict(structure, at + s, doses, subject, time) for s in (step, -step))
        np.testing.assert_allclose(found[:, i].ravel(), (up - down) / 2e-5, atol=1e-4)


def test_a_table_is_read_as_nonmem_reads_it(make):
    rows = [
        (1, 0, 0, 0, 0, 0, 0, 0.0),  # listed before the dose
        (1, 0, 1, 100, 0, 0, 0, None),
        (1, 0, 0, 0, 0, 0, 0, 2.5),
        (1, 5, 3, 0, 0, 0, 0, None),
        (1, 6, 0, 0, 0, 0, 0, 0.0),
        (2, 0, 1, 0, 12, 1, 0, None),  # a constant infusion, which ends here
        (2, 0, 0, 0, 0, 0, 0, 2.0),
        (2, 4, 0, 0, 0, 0, 0, 2 * np.exp(-0.6)),
        (3, 0, 1, 100, 0, 1, 10, None),
        (3, 10, 0, 0, 0, 0, 0, 2.5 / np.expm1(1.5)),
    ]
    names = ["ID", "TIME", "EVID", "AMT", "RATE", "SS", "II", "DV"]
    study = open_study(make(dict(zip(names, zip(*rows, strict=True), strict=True))))
    doses = dose_rows(study, study.events.is_dose)
    samples = concentration_rows(study, study.events.is_observation)
    parameters = np.log([[6, 40]] * 3)
    at = (samples.profile, samples.time, samples.follows)
    found = predict(Structure(1, (0, 1), ()), parameters, doses, *at)
    np.testing.assert_allclose(found, samples.value)


def test_parameters_may_differ_by_profile_and_an_overflow_stays_in_its_own():
    doses = replace(dosing([(i, 0.0, 100.0, 0.0) for i in range(3)]), subject=np.zeros(3, int))
    parameters, at = np.log([[6, 40], [np.nan, np.inf], [6, 20]]), (np.arange(3), np.full(3, 2.0))
    found = predict(BOLUS, parameters, doses, *at, by="profile")
    np.testing.assert_allclose(found[[0, 2]], [2.5 * np.exp(-0.3), 5 * np.exp(-0.6)])
    np.testing.assert_allclose(predict(BOLUS, parameters, doses, *at), found[0])


def test_blocks_of_profiles_give_the_same_result(monkeypatch):
    rng, mixed = np.random.default_rng(0), STRUCTURES[5]
    profile = rng.integers(0, 30, 40)
    doses = Dosing(profile, rng.random(40), np.ones(40), np.zeros(40), route=rng.integers(0, 3, 40))
    given = (logs(mixed, 35), doses, rng.integers(0, 35, 200), rng.random(200) * 9)
    whole = predict(mixed, *given)
    monkeypatch.setattr("synpmx_frames.generate.kinetics.structure.BLOCK_ROWS", 20)
    assert whole.any()
    np.testing.assert_allclose(predict(mixed, *given), whole)


def test_a_billion_repeats_cost_one_row():
    doses = dosing([(0, 0.0, 100.0, 0.0, 10**9, 10.0)])
    found = predict(BOLUS, logs(BOLUS), doses, np.array([0]), np.array([1e9]))
    np.testing.assert_allclose(found, 2.5 / np.expm1(1.5))


def test_a_structure_survives_json():
    assert Structure(**json.loads(json.dumps(asdict(STRUCTURES[5])))) == STRUCTURES[5]
