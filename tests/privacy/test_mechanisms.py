from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from privacy_audit import epsilon_lower_bound, histogram_hits, median_hits, with_half_the_noise

import synpmx_frames as spx
from synpmx_frames.privacy import mechanisms
from synpmx_frames.privacy.mechanisms import LAPLACE, Budget, MedianSearch

SEARCH = MedianSearch(-1, 1, 0.2)


def scores(values, window):
    return SEARCH.scores(np.array(values, float), window, np.zeros(len(values), int), 1)[0]


@given(st.lists(st.floats(-1, 1), max_size=8), st.floats(0.01, 0.5))
def test_scores_follow_their_definition(values, window):
    x, c = np.array(values)[:, None], SEARCH.candidates
    expected = np.minimum((x - window <= c).sum(axis=0), (x + window >= c).sum(axis=0))
    assert (scores(values, window) == expected).all()


@given(st.lists(st.floats(), max_size=8), st.floats(), st.floats(0, 3))
def test_any_added_value_raises_each_score_by_0_or_1(values, added, window):
    assert set(scores([*values, added], window) - scores(values, window)) <= {0, 1}


def test_values_beyond_the_range_give_its_end():
    assert Budget(5).median("x", np.full(50, 40.0), SEARCH, 50, 1) == 1


def test_a_large_budget_finds_a_value_that_everyone_shares():
    released = Budget(1000).median("x", np.full(100, 0.4321), SEARCH, 100, 1)
    assert released == pytest.approx(0.4321, abs=0.005)


@given(st.floats(1e-6, 1e6), st.lists(st.floats(0.01, 1), min_size=1, max_size=12))
def test_any_split_stays_within_epsilon_in_exact_arithmetic(epsilon, weights):
    budget = Budget(epsilon)
    for index, weight in enumerate(weights):
        if index % 2:
            budget.histogram("x", np.zeros(1, int), 1, weight / sum(weights))
        else:
            budget.median("x", np.zeros(1), SEARCH, 1, weight / sum(weights))
    spent = sum(Fraction(query["epsilon"]) for query in budget.queries)
    assert epsilon * (1 - 1e-9) < spent <= Fraction(epsilon)
    with pytest.raises(spx.PrivacyError, match="past its epsilon"):
        budget.histogram("one more", np.zeros(1, int), 1, 1e-6)


def test_threads_do_not_switch_off_each_others_feature_flag():
    with ThreadPoolExecutor(8) as pool:
        costs = pool.map(lambda _: mechanisms.build_measurement(LAPLACE, 2.0).map(1), range(2000))
        assert set(costs) == {0.5}


def test_opendps_feature_flags_are_left_as_they_were():
    from opendp.mod import GLOBAL_FEATURES

    before = set(GLOBAL_FEATURES)
    Budget(1).histogram("x", np.zeros(1, int), 1, 1)
    assert before == GLOBAL_FEATURES


@pytest.mark.parametrize("hits", [histogram_hits, median_hits])
def test_the_audit_passes_the_primitive_and_catches_halved_noise(hits, monkeypatch):
    assert 0.3 < epsilon_lower_bound(hits, 1, runs=8_000) < 1
    faulty = with_half_the_noise(mechanisms.build_measurement)
    monkeypatch.setattr(mechanisms, "build_measurement", faulty)
    assert epsilon_lower_bound(hits, 1, runs=8_000) > 1
