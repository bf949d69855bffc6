"""Predictions against textbook formulas and against each other."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from public_inputs import EXACT, observed, oral

import synpmx_frames as spx

TIMES = np.array([0.25, 1, 2.5, 6, 11.5, 12, 13, 30, 60])
DISPOSITION = [
    {"cl": 6, "v": 40},
    {"cl": 6, "v": 40, "q": 9, "v2": 80},
    {"cl": 6, "v": 40, "q": 9, "v2": 80, "q3": 1.5, "v3": 200},
]
MODELS = [(n, route) for n in (1, 2, 3) for route in ("iv", "oral", "infusion")]


def profile(model, times=TIMES, endpoint="cp", n_doses=1, dose=100, **options):
    design = spx.TrialDesign(
        dose_levels=[dose],
        n_doses=n_doses,
        sampling=[list(times)] + [None] * (n_doses - 1),
        visit_window=0,
        source="test",
        **options,
    )
    return observed(spx.prior(model, design, n_subjects=1), endpoint)["DV"].to_numpy()


def built_in(n, route, **typical):
    values = DISPOSITION[n - 1] | ({"ka": 0.8} if route == "oral" else {}) | typical
    return spx.StructuralModel(f"{n}cmt_{route}", values, source="test", **EXACT)


@pytest.mark.parametrize(("n", "route"), MODELS)
def test_auc_is_absorbed_dose_over_clearance(n, route):
    times = np.geomspace(1e-5, 5000, 6000)
    cp = profile(built_in(n, route, f=0.7), times, duration=2 * (route == "infusion"))
    assert np.trapezoid(cp, times) == pytest.approx(0.7 * 100 / 6, rel=1e-4)


@pytest.mark.parametrize(("n", "route"), MODELS)
def test_closed_forms_match_the_ode_path(n, route):
    """A negligible vmax sends the same model through the solver. The infusions overlap."""
    regimen = {"n_doses": 3, "dose_interval": 12, "duration": 15 * (route == "infusion")}
    closed = profile(built_in(n, route, tlag=0.4, f=0.7), **regimen)
    solved = profile(built_in(n, route, tlag=0.4, f=0.7, vmax=1e-14, km=1), **regimen)
    assert closed[0] == 0 and (closed[1:] > 0).all()
    np.testing.assert_allclose(closed, solved, rtol=1e-6)


@given(st.sampled_from([0, 1e-15, -1e-12, 1e-9]))
def test_absorption_as_fast_as_elimination(gap):
    cp = profile(oral({"cl": 7, "ka": 0.1 + gap}, **EXACT))
    np.testing.assert_allclose(cp, 100 / 70 * 0.1 * TIMES * np.exp(-0.1 * TIMES), rtol=1e-6)


def test_twin_peripheral_compartments_act_as_one():
    twins = built_in(3, "iv", q=4.5, v2=40, q3=4.5, v3=40)
    np.testing.assert_allclose(profile(twins), profile(built_in(2, "iv")), rtol=1e-10)


def test_a_sample_at_a_dose_is_taken_before_it():
    cp = profile(built_in(1, "iv"), [0, 24], n_doses=2)
    np.testing.assert_allclose(cp, [0, 2.5 * math.exp(-0.15 * 24)])


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_michaelis_menten_meets_its_implicit_solution_in_any_unit(unit):
    typical = {"vmax": 5 * unit, "km": 0.5 * unit, "v": 40}
    model = spx.StructuralModel("1cmt_iv", typical, source="test", **EXACT)
    cp = profile(model, dose=100 * unit)[:-1] / unit
    np.testing.assert_allclose(2.5 - cp + 0.5 * np.log(2.5 / cp), TIMES[:-1] * 5 / 40, rtol=1e-6)


@pytest.mark.parametrize("vectorised", [False, True])
def test_a_users_equations(vectorised):
    def rhs(t, y, p):
        return [-p["ka"] * y[0], p["ka"] * y[0] - p["cl"] / p["v"] * y[1]]

    system = spx.OdeSystem(rhs, 2, output_compartment=1, vectorised=vectorised)
    own = spx.StructuralModel(system, oral().typical, source="test")
    design = spx.TrialDesign(dose_levels=[5, 50], sampling=[1, 8], n_doses=2, source="test")
    ours, theirs = (spx.prior(m, design, n_subjects=4, seed=1)["DV"] for m in (oral(), own))
    np.testing.assert_allclose(theirs, ours, rtol=1e-6)


def test_a_users_equations_get_the_time_and_their_starting_state():
    system = spx.OdeSystem(
        lambda t, y, p: [math.cos(t)], 1, volume=None, initial=lambda p: [p["a"]]
    )
    model = spx.StructuralModel(system, {"a": 3}, source="test", **EXACT)
    np.testing.assert_allclose(profile(model, dose=0), 3 + np.sin(TIMES), rtol=1e-6)


def test_equations_that_blow_up_are_reported():
    system = spx.OdeSystem(lambda t, y, p: [y[0] ** 2], 1, volume=None)
    with pytest.raises(spx.GenerationError, match="could not be solved"):
        profile(spx.StructuralModel(system, {}, source="test"))


@pytest.mark.parametrize(
    ("pd", "typical", "expected"),
    [
        ("constant", {"baseline": 7}, lambda cp: 7 + 0 * cp),
        ("linear", {"baseline": 7, "slope": -0.5}, lambda cp: 7 - 0.5 * TIMES),
        (
            "exponential",
            {"baseline": 7, "plateau": 2, "rate": 0.1},
            lambda cp: 2 + 5 * np.exp(-0.1 * TIMES),
        ),
        (
            "emax",
            {"baseline": 7, "emax": -4, "ec50": 0.5, "hill": 2},
            lambda cp: 7 - 4 * cp**2 / (0.25 + cp**2),
        ),
    ],
)
def test_direct_responses(pd, typical, expected):
    model = oral(typical, pd=pd, **EXACT)
    np.testing.assert_allclose(profile(model, endpoint="pd"), expected(profile(model)))


@pytest.mark.parametrize(
    ("pd", "drug", "settled"),
    [
        ("inhibit_input", {"imax": 0.8, "ic50": 2}, 20 * 0.6),
        ("inhibit_output", {"imax": 0.8, "ic50": 2}, 20 / 0.6),
        ("stimulate_input", {"emax": 3, "ec50": 2}, 20 * 2.5),
        ("stimulate_output", {"emax": 3, "ec50": 2}, 20 / 2.5),
    ],
)
def test_indirect_responses_start_at_baseline_and_settle(pd, drug, settled):
    """The infusion holds the concentration at 2, which gives half the largest effect."""
    typical = {"cl": 6, "v": 10, "kin": 10, "kout": 0.5} | drug
    model = spx.StructuralModel("1cmt_infusion", typical, pd=pd, source="test", **EXACT)
    response = profile(model, [0, 199, 500], "pd", dose=12 * 200, duration=200)
    np.testing.assert_allclose(response, [20, settled, 20], rtol=1e-6)
