"""Small cases whose answers can be worked out on paper."""

import numpy as np
import polars as pl
import pytest
from cohorts import cohort
from pytest import approx

from synpmx_frames import PmxWarning, metrics
from synpmx_frames.table.frames import library_of, to_polars


def test_prdc(make):
    # With k=1 the real balls have radii 1, 1, 2 and 7, and the synthetic ones 2, 2 and 27.5.
    result = metrics.prdc(make({"x": [0, 1, 3, 10]}), make({"x": [0.5, 2.5, 30]}), k=1)
    assert (result.precision, result.recall, result.coverage) == approx((2 / 3, 1, 3 / 4))
    assert result.density == approx(1)
    assert result.expected == approx(1 - 3 / 6)


def test_prdc_counts_a_copy_of_tied_rows_as_inside(make):
    table = make({"x": list("aaabbb")})
    with pytest.warns(PmxWarning, match="inflate density"):
        assert metrics.prdc(table, table, k=2).precision == 1
    assert metrics.prdc(table, table, k=2, ties="strict").precision == 0


def test_dcr_splits_a_tied_vote_and_allows_for_a_small_holdout(make):
    train, holdout = make({"x": [0, 2, 2, 10]}), make({"x": [4, 7]})
    # 0 votes for train, 7 for the holdout, and 3 ties two training rows with one holdout row.
    result = metrics.dcr(train, make({"x": [0, 7, 3]}), holdout)
    assert result.closer_to_train == approx((1 + 2 / 3) / 3)
    assert (result.expected, result.score) == approx((2 / 3, 1))
    assert metrics.dcr(train, train, holdout).score == approx(0)


def test_dcr_subsamples_only_on_request():
    train, holdout = cohort(200), cohort(50, 1)
    assert metrics.dcr(train, train, holdout).value == approx(1)
    diluted = metrics.dcr(train, train, holdout, subsample_test_size=True)
    assert (diluted.value, diluted.expected) == approx((0.25 + 0.75 / 2, 0.5), abs=0.05)
    assert metrics.dcr(train, train, holdout, max_rows=60).sizes["real"] == 60


def test_weights_decide_who_is_nearest(make):
    train, holdout = make({"x": [0, 9], "y": [9, 0]}), make({"x": [5, 6], "y": [5, 6]})
    row = make({"x": [0], "y": [5]})
    assert metrics.dcr(train, row, holdout, weights={"x": 3}).value == 1
    assert metrics.dcr(train, row, holdout, weights={"y": 3}).value == 0


def test_dcr_ratio(make):
    result = metrics.dcr_ratio(make({"x": [0, 2, 4, 6, 8, 10]}), make({"x": [0, 2.5, 5, 30]}))
    assert result.value == approx(0.75 / 2)
    assert (result.exact_match_rate, result.close_share) == (0.25, 0.75)


def test_near_copies_use_each_real_rows_own_spacing(make):
    real = make({"x": [0, 1, 20, 50, 50], "kind": list("aaaaa")})
    # 1.5 from 20 is close for that lonely row; 0.2 from 1 is not; 50 is shared, so it is nobody's.
    result = metrics.near_copies(real, make({"x": [1.2, 21.5, 50], "kind": list("bbb")}))
    assert (result.value, result.rows, result.real_rows) == (1, (1,), (2,))


def test_hamming(make):
    real = make({"a": list("xxy"), "b": ["p", "p", None], "c": [1, 1, 2]})
    synthetic = make({"a": list("xyz"), "b": ["p", None, "q"], "c": [1.2, 1, 2]})
    holdout = make({"a": list("zz"), "b": list("qp"), "c": [1, 1]})
    result = metrics.hamming(real, synthetic, holdout)
    assert (result.value, result.minimum, result.quantiles["median"]) == (1, 0, 1)
    assert (result.exact_matches, result.exact_pairs) == (1, 2)
    assert (result.expected, result.expected_exact_matches) == approx((1, 2))
    assert (result.holdout_minimum, result.holdout_exact_matches) == (1, 0)


@pytest.mark.parametrize(
    ("unmatched", "value", "alone"),
    [("skip", 1 / 2, 0), ("zero", 1 / 3, 0), ("nearest", (1 + 3 / 4) / 3, 1 / 6)],
)
def test_cap(make, unmatched, value, alone):
    real = make({"key": list("aab"), "secret": ["yes", "no", "yes"]})
    synthetic = make({"key": list("aaac"), "secret": ["yes", "yes", "no", "yes"]})
    result = metrics.cap(real, synthetic, keys="key", sensitive="secret", unmatched=unmatched)
    assert (result.value, result.protection) == approx((value, 1 - value))
    assert (result.expected, result.leak) == approx((alone, value - alone))
    assert (result.match_rate, result.baseline) == approx((2 / 3, 2 / 3 * 3 / 4 + 1 / 3 * 1 / 4))


def test_cap_tries_every_subset_of_keys(make, library):
    real, synthetic, holdout = (make(cohort(80, seed)) for seed in range(3))
    attack = {"sensitive": "RESP", "subsets": True}
    table = metrics.cap(real, synthetic, holdout, keys=["SEX", "AGE"], **attack).subsets
    assert library_of(table) == library
    assert list(table["keys"]) == ["SEX", "AGE", "SEX, AGE"]
    by_age = metrics.cap(real, synthetic, holdout, keys="AGE", sensitive="RESP")
    assert list(table["leak"])[1] == approx(by_age.value - by_age.holdout)


def test_marginal(make, library):
    real = make({"x": [1, 2, 3, 4], "y": [1, 2, 3, 4], "c": ["a", "a", "b", None]})
    synthetic = make({"x": [3, 4, 5, 6], "y": [4, 3, 2, 1], "c": list("abcc")})
    result = metrics.marginal(real, synthetic)
    assert library_of(result.table) == library
    assert list(result.table["distance"]) == approx([0.5, 0, 0.5])
    assert list(result.table["real_missing"]) == [0, 0, 0.25]
    assert (result.value, result.correlation_error) == approx((1 / 3, 2))


def test_marginal_does_not_excuse_a_lost_column(make):
    real = make({"x": [1.0, 2, 3], "y": [1, 2, 3]})
    result = metrics.marginal(real, make({"x": [np.nan] * 3, "y": [1, 2, 3]}))
    assert (result.value, result.correlation_error) == approx((0.5, 1))


def test_marginal_expects_what_honest_samples_give():
    results = [metrics.marginal(cohort(80, s), cohort(150, s + 50)) for s in range(30)]
    assert np.mean([r.value for r in results]) == approx(results[0].expected, rel=0.1)


def test_pmse(make):
    # The chances of "synthetic" are 1/4 for a and 3/4 for b.
    result = metrics.pmse(make({"x": list("aaab") * 2}), make({"x": list("abbb") * 2}))
    assert (result.pmse, result.df, result.null) == (approx(1 / 16), 1, "theory")
    assert (result.value, result.expected) == approx((1 / 16 / (0.5**3 / 16), 2))


def test_only_the_quadratic_model_sees_a_lost_correlation():
    real = cohort(400).select("AGE", "WT", "CRCL")
    shuffled = real.with_columns(pl.col("CRCL").shuffle(seed=1))
    assert metrics.pmse(real, shuffled, model="linear").value == approx(0, abs=1e-6)
    assert metrics.pmse(real, shuffled).flagged
    assert metrics.discriminator_auc(real, shuffled).value > 0.7


def test_pmse_keeps_its_scale_when_the_null_is_permuted():
    results = [metrics.pmse(cohort(20, s), cohort(20, s + 50)) for s in range(12)]
    assert {(r.null, r.df) for r in results} == {("permutation", 8)}
    assert np.mean([r.value for r in results]) == approx(2, abs=0.5)


def test_discriminator_sees_separation_and_gaps(make):
    low = make({"x": np.arange(20.0)})
    assert metrics.discriminator_auc(low, make({"x": np.arange(100.0, 120)})).value == 1
    assert metrics.discriminator_auc(low, make({"x": [np.nan] * 20})).value == 1


def test_adversarial_accuracy_counts_a_tie_as_half(make):
    real = make({"x": [0, 1, 10, 11, 20, 21]})
    score = lambda x: metrics.adversarial_accuracy(real, make({"x": x}), size=6).value  # noqa: E731
    assert score([5, 6, 15, 16, 25, 26]) == 1
    assert score([0, 1, 10, 11, 20, 21]) == 0
    assert score([2, 3, 12, 13, 22, 23]) == approx(0.75)


def test_local_cloaking_takes_the_nearest_avatar_and_only_anchors(make):
    real, synthetic = make({"x": [0, 10, 20, 99]}), make({"x": [1, 30, 3, 11, 12]})
    result = metrics.local_cloaking(real, synthetic, [0, 0, 1, 2, 2])
    # Subject 0 is not hidden, 1 is behind 11 and 12, and nothing is nearer 2 than its own 12.
    assert (result.value, result.n_anchors) == (0, 3)
    assert (result.hidden_rate, result.expected_hidden_rate) == approx((1 / 3, 2 / 3))


@pytest.mark.parametrize(
    ("metric", "value", "naive"),
    [
        ("roc_auc", 1, 0.5),
        ("accuracy", 5 / 6, 2 / 3),
        ("precision", 1, 2 / 3),
        ("recall", 3 / 4, 1),
        ("f1", 6 / 7, 4 / 5),
    ],
)
def test_domias_when_members_stand_apart(metric, value, naive):
    train, holdout = (pl.DataFrame({"x": np.linspace(0, 1, 20) ** 2 + shift}) for shift in (0, 3))
    result = metrics.domias(train, train, holdout, metric=metric)
    assert (result.value, result.naive, result.nearest_auc) == approx((value, naive, 1))


def counted(**cells):
    """A two-by-two table, from counts such as a_yes=3."""
    rows = [name.split("_") for name, count in cells.items() for _ in range(count)]
    return pl.DataFrame(rows, ["x", "y"], orient="row")


def test_logistic_replication(make):
    real = make(counted(a_yes=10, a_no=20, b_yes=20, b_no=10))
    synthetic = make(counted(a_yes=20, a_no=10, b_yes=20, b_no=10))
    result = metrics.regression(real, synthetic, outcome="y", predictors="x")
    term = to_polars(result.table).row(1, named=True)
    error = np.sqrt(1 / 10 + 1 / 20 + 1 / 20 + 1 / 10)
    assert (result.family, result.event, term["term"]) == ("logistic", "yes", "x=b")
    assert (term["real_odds_ratio"], term["synthetic_odds_ratio"]) == approx((4, 1))
    assert (term["real_se"], term["std_diff"]) == approx((error, -np.log(4) / error))
    assert result.value == approx(1 - np.log(4) / (2 * 1.959964 * error))
    assert not term["same_significance"]
    assert (result.real_model_auc, result.synthetic_model_auc) == approx((2 / 3, 0.5))
    assert result.real_model_balanced_auc == approx(2 / 3)
    turned = metrics.regression(real, real, outcome="y", predictors="x", reference={"x": "b"})
    assert to_polars(turned.table).row(1, named=True)["real_odds_ratio"] == approx(1 / 4)


def test_linear_replication(make):
    real = make({"x": [0, 1, 2, 3, None], "y": [0, 3, 3, 6, 9]})
    result = metrics.regression(real, real, outcome="y", predictors="x")
    term = to_polars(result.table).row(1, named=True)
    assert (result.family, result.complete_rows["real"], result.value) == ("linear", 4, approx(1))
    assert (term["real"], term["real_se"]) == approx((1.8, np.sqrt(0.9 / 5)))


@pytest.mark.parametrize(
    ("cells", "statuses"),
    [
        ({"a_yes": 5, "a_no": 5, "b_yes": 4, "b_no": 6}, ["ok", "level lost or constant"]),
        ({"b_yes": 5, "b_no": 5, "c_yes": 4, "c_no": 6}, ["collinear", "collinear"]),
        ({"a_yes": 5, "a_no": 5, "b_yes": 4, "b_no": 6, "c_no": 3}, ["ok", "separation"]),
    ],
)
def test_a_term_that_cannot_be_estimated_says_why(cells, statuses):
    real = counted(a_yes=5, a_no=5, b_yes=4, b_no=6, c_yes=3, c_no=7)
    terms = metrics.regression(real, counted(**cells), outcome="y", predictors="x").table[1:3]
    assert [status.removeprefix("synthetic: ") for status in terms["status"]] == statuses
    assert list(terms["overlap"].is_null()) == [status != "ok" for status in statuses]


def test_an_oversized_output_is_warned_about():
    with pytest.warns(PmxWarning, match="too narrow"):
        metrics.regression(cohort(60), cohort(600, 1), outcome="RESP", predictors="AGE")
