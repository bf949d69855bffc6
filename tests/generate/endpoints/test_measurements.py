"""Each model of a measured endpoint finds the parameters that its data were simulated with."""

import known_studies
import numpy as np
import polars as pl
import pytest
from known_studies import fitted

col = pl.col


def by_visit(table):
    """Subjects by visits."""
    samples = table.filter(EVID=0)
    return samples["DV"].to_numpy().reshape(samples["ID"].n_unique(), -1)


def test_a_concentration_gets_its_compartment_model(make):
    model, made = fitted(make(known_studies.oral(150)))
    kinetics = model["series"][0]["compartments"]
    assert kinetics["structure"] == {"compartments": 1, "direct": [], "oral": [0]}
    assert kinetics["typical"] == pytest.approx({"cl": 4, "v": 50, "ka": 1.2}, rel=0.1)
    # At 6, 8 and 12 hours the true curve is a straight line on the log scale.
    weights = np.array([-2 / 3, 1, -1 / 3])
    error = (np.log(by_visit(made)[:, 6:9]) @ weights).std() / np.linalg.norm(weights)
    assert error == pytest.approx(0.1, rel=0.15)
    effects = {effect["name"]: effect for effect in model["random_effects"]["effects"]}
    spreads = {name: effect["sd"] for name, effect in effects.items()}
    assert spreads == pytest.approx({"cl": 0.3, "v": 0.2, "ka": 0.4}, rel=0.2)
    (term,) = (term for term in effects["cl"]["terms"] if "value of WT" in str(term["ramps"]))
    ((_, low, high),) = term["ramps"]  # of the log weight
    assert term["coefficient"] / (high - low) == pytest.approx(0.75, abs=0.3)


def test_a_curve_keeps_its_shape_its_random_effect_and_its_serial_noise(make):
    model, made = fitted(make(known_studies.marker()))
    assert "compartments" not in model["series"][0]
    values = by_visit(made)
    fall = values.mean(axis=0) - values[:, 0].mean()
    assert values[:, 0].mean() == pytest.approx(100, abs=4)
    errors = np.abs(fall + 2 * np.arange(21).clip(max=10))
    assert errors.mean() < 0.7 and errors.max() < 2  # the corner lies between two knots
    assert values.std(axis=0).mean() == pytest.approx(np.hypot(10, 4), rel=0.2)
    values = values - values.mean(axis=0)
    for lag in (1, 3, 10):  # half the variance of a change is 4² · (1 - 0.7^lag)
        change = values[:, lag:] - values[:, :-lag]
        assert change.var() / 2 == pytest.approx(16 * (1 - 0.7**lag), rel=0.2)


def test_independent_noise_gets_no_serial_correlation():
    model, _ = fitted(known_studies.marker(serial=0))
    assert model["series"][0]["curve"]["serial_correlation"] == 0


def test_a_running_total_never_falls_and_keeps_its_increments(make):
    model, made = fitted(make(known_studies.urine()))
    steps = np.diff(by_visit(made), prepend=0)
    assert "total" in model["series"][0] and steps.min() >= 0
    assert np.median(steps, axis=0) == pytest.approx([20, 12, 7, 4, 2], rel=0.15)
    assert np.log(steps).std(axis=0).mean() == pytest.approx(np.hypot(0.25, 0.2), rel=0.2)


def test_a_grade_moves_at_its_rates_and_never_as_nobody_does(make):
    model, made = fitted(make(known_studies.grades()))
    grades = by_visit(made)
    moves, is_inner = np.diff(grades), np.isin(grades[:, :-1], [1, 2])
    assert model["series"][0]["transitions"]["levels"] == [0, 1, 2, 3]
    assert not grades[:, 0].any() and set(moves.ravel()) == {-1, 0, 1}
    rates = [(moves[is_inner] == move).mean() for move in (-1, 1)]
    assert rates == pytest.approx([0.15, 0.25], abs=0.04)


def test_a_grade_that_never_improves_does_not_in_the_output():
    source = known_studies.grades().with_columns(col("DV").cum_max().over("ID"))
    assert np.diff(by_visit(fitted(source)[1])).min() == 0


def test_a_stray_censoring_flag_is_not_taken_for_a_limit():
    is_flagged = (col("ID") <= 4) & (col("TIME") == 3)
    source = known_studies.marker(40).with_columns(
        DV=pl.when(is_flagged).then(90.0).otherwise("DV"), CENS=is_flagged.cast(int)
    )
    made = source.pmx.pca(seed=1)
    assert made["CENS"].mean() < 0.02 and (made["DV"] < 90).mean() > 0.3


def test_a_yes_or_no_keeps_the_spread_between_subjects():
    rng = np.random.default_rng(1)
    answers = rng.logistic(rng.normal(0, 1.5, (400, 1)), 1, (400, 8)) > 0
    model, _ = fitted(known_studies.joined(known_studies.visits(np.arange(8), answers * 1.0)), 1)
    assert model["random_effects"]["effects"][0]["sd"] == pytest.approx(1.5, rel=0.13)


def test_a_baseline_day_keeps_its_profile():
    rng, hours = np.random.default_rng(2), np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 23])
    time = np.concatenate([hours + day for day in (-168, 1, 169, 337)])
    shape = 400 + 30 * np.tile(np.exp(-hours / 4), 4)
    values = (shape + rng.normal(0, 5, (60, 1)) + rng.normal(0, 2, (60, 40))).round(1)
    doses = known_studies.doses([0, 168, 336], np.full((60, 3), 100.0))
    made = by_visit(fitted(known_studies.joined(doses, known_studies.visits(time, values)))[1])
    errors = made.mean(axis=0)[:10] - shape[:10]
    assert np.ptp(errors) < 5
