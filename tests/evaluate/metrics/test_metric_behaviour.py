"""What holds for every metric: leaks are caught, odd tables get an answer, units do not matter."""

import datetime as dt
import json
import warnings

import numpy as np
import polars as pl
import pytest
from cohorts import cohort, jittered
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from synpmx_frames import LimitError, OptionError, PmxWarning, ValidationError, metrics

NAMES = [name for name in metrics.__all__ if name != "Metric"]
LEAK_TESTS = ["adversarial_accuracy", "cap", "dcr", "dcr_ratio", "domias", "hamming", "near_copies"]


def measure(name, real, synthetic, holdout, **options):
    if name in ("cap", "dcr", "domias", "hamming", "regression"):
        options["holdout"] = holdout
    options |= {
        "cap": {"keys": ["AGE", "WT", "CRCL", "SEX"], "sensitive": "RESP"},
        "local_cloaking": {"anchors": np.arange(len(synthetic)) % max(1, len(real))},
        "regression": {"outcome": "RESP", "predictors": ["AUC", "SEX"]},
    }.get(name, {})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PmxWarning)
        return getattr(metrics, name)(real, synthetic, **options)


@pytest.mark.parametrize("name", LEAK_TESTS)
def test_copies_are_flagged_and_honest_samples_seldom_are(name):
    real, holdout = cohort(60), cohort(60, 1)
    assert measure(name, real, jittered(real), holdout).flagged
    runs = [measure(name, *(cohort(40, 3 * run + s) for s in range(3))) for run in range(30)]
    assert sum(run.flagged for run in runs) <= 4


@pytest.mark.parametrize("columns", [["AUC"], ["WT", "AUC"], None])
def test_five_near_copies_in_forty_are_caught_however_few_the_columns(columns):
    real = cohort(40)
    planted = pl.concat([cohort(35, 1), jittered(real[:5], 1e-9)])
    result = metrics.near_copies(real, planted, columns=columns)
    assert result.flagged
    assert set(range(35, 40)) <= set(result.rows)


def test_chance_near_copies_in_one_column_raise_no_alarm():
    runs = [
        metrics.near_copies(cohort(300, s), cohort(300, s + 99), columns="AUC") for s in range(20)
    ]
    assert min(run.value for run in runs) > 0
    assert sum(run.flagged for run in runs) <= 2


@pytest.mark.parametrize("name", NAMES)
def test_libraries_and_units_do_not_matter_and_inputs_stay(name):
    tables = [cohort(50, seed) for seed in range(3)]
    rescaled = [t.with_columns(pl.col("WT") * 1000, pl.col("AUC") / 64).to_pandas() for t in tables]
    before, state = [table.copy() for table in rescaled], np.random.get_state()[1]  # noqa: NPY002
    plain, other = measure(name, *tables), measure(name, *rescaled)
    assert (other.value, other.expected) == approx((plain.value, plain.expected), abs=1e-6)
    assert all(a.equals(b) for a, b in zip(before, rescaled, strict=True))
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    assert "not releasable" in repr(other)
    assert other.MEANING in other._repr_html_()


def blanked(table, seed, share=0.3):
    rng = np.random.default_rng(seed)
    kept = {name: pl.Series(rng.random(len(table)) > share) for name in table.columns}
    return table.select(pl.when(keep).then(name).alias(name) for name, keep in kept.items())


def constant(table, *names):
    return table.with_columns(pl.lit(cohort(1)[0, name]).alias(name) for name in names)


ODDITIES = {
    "gaps": blanked,
    "all missing": lambda table, seed: blanked(table, seed, share=1),
    "an empty column": lambda table, _: table.with_columns(AUC=None, SEX=None),
    "infinities": lambda table, _: table.with_columns(AUC=1 / (pl.col("AGE") % 3)),
    "constants": lambda table, _: constant(table, "WT", "AUC", "SEX"),
    "all constant": lambda table, _: constant(table, *table.columns),
    "huge values": lambda table, _: table.with_columns(pl.col("AUC") ** 12),
    "no rows": lambda table, _: table.head(0),
    "one row": lambda table, _: table.head(1),
    "three rows": lambda table, _: table.head(3),
    "six rows": lambda table, _: table.head(6),
}


def check_figure_or_reason(name, tables):
    if name == "local_cloaking" and not len(tables[0]):
        tables[1] = tables[1].head(0)
    result = measure(name, *tables)
    assert (result.value is None) == bool(result.reason)
    assert result.value is not None or result.flagged is None
    json.dumps(result.to_dict(), allow_nan=False)
    assert result.title() in repr(result)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_odd_table_gets_a_figure_or_a_reason(name, oddity):
    for sides in ([0], [1], [0, 1, 2]):
        tables = [cohort(16, seed) for seed in range(3)]
        tables = [ODDITIES[oddity](t, s) if s in sides else t for s, t in enumerate(tables)]
        check_figure_or_reason(name, tables)


@settings(max_examples=60)
@given(st.sampled_from(NAMES), st.tuples(*[st.integers(0, 9)] * 3), st.sampled_from([0, 0.5, 0.9]))
def test_tiny_gappy_tables_get_a_figure_or_a_reason(name, sizes, share):
    check_figure_or_reason(name, [blanked(cohort(n, s), s, share) for s, n in enumerate(sizes)])


@pytest.mark.parametrize("name", NAMES)
def test_nothing_passes_on_tables_that_say_nothing(name):
    table = constant(cohort(20), *cohort(1).columns)
    assert measure(name, table, table, table).value is None


def test_fresh_identifiers_do_not_hide_a_copy(make):
    real = cohort(30).with_columns(SUBJID=pl.int_range(30), code=pl.format("p{}", pl.int_range(30)))
    copy = real.with_columns(pl.col("SUBJID") + 100, pl.col("code") + "x")
    with pytest.warns(PmxWarning, match="identifiers: SUBJID, code"):
        assert metrics.dcr_ratio(make(real), make(copy)).exact_match_rate == 1


def test_other_dtypes_and_column_order_do_not_hide_a_copy(make):
    days = [dt.date(2020, 1, day) for day in range(1, 9)]
    real = pl.DataFrame({"day": days, "flag": [True, False] * 4, "code": [1, 2] * 4, "x": range(8)})
    copy = real.select(
        pl.col("x").cast(pl.String),
        pl.col("code").cast(pl.Float32),
        pl.col("flag").cast(pl.Int8),
        pl.col("day").cast(pl.Datetime("ns")),
    )
    assert metrics.dcr_ratio(make(real), make(copy), categorical="code").exact_match_rate == 1


def test_a_column_that_one_table_lacks_is_named(make):
    with pytest.warns(PmxWarning, match="synthetic table lacks them: WT"):
        assert metrics.marginal(make(cohort()), make(cohort().drop("WT"))).value == approx(0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: metrics.prdc(t, t, column="WT"), OptionError, "Did you mean 'columns'"),
        (lambda t: metrics.prdc(t, t, columns="wt"), OptionError, "Did you mean 'WT'"),
        (lambda t: metrics.prdc(t, t, k=0), OptionError, "k must be"),
        (lambda t: metrics.prdc(t, t, weights={"WT": -1}), OptionError, "weight of 'WT'"),
        (lambda t: metrics.prdc(t.to_numpy(), t), OptionError, "pandas or Polars"),
        (lambda t: metrics.prdc(t, t.drop("WT"), columns="WT"), ValidationError, "no column WT"),
        (lambda t: metrics.prdc(t, t.with_columns(WT="SEX")), ValidationError, "'WT'.*rows 0, 1"),
        (lambda t: metrics.prdc(*[t.with_columns(x=[1])] * 2), ValidationError, "'x' holds List"),
        (lambda t: metrics.prdc(t.with_columns(ID=1, TIME=0), t), ValidationError, "df.pmx"),
        (lambda t: metrics.dcr(t, t), OptionError, "needs a holdout"),
        (lambda t: metrics.domias(t, t, t, n_components=1.5), OptionError, "n_components"),
        (lambda t: metrics.cap(t, t, keys="SEX", sensitive="SEX"), OptionError, "other columns"),
        (lambda t: metrics.local_cloaking(t, t, [1]), OptionError, "each of the 600"),
        (lambda t: metrics.regression(t, t, outcome="ARM", predictors="WT"), OptionError, "event="),
        (
            lambda t: metrics.regression(t, t, outcome="WT", predictors="AUC", categorical="AUC"),
            LimitError,
            "over 500 terms",
        ),
    ],
)
def test_bad_input_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call(cohort(600))


def test_lazy_frames_are_collected():
    real, synthetic = cohort(30), cohort(30, 1)
    assert metrics.prdc(real.lazy(), synthetic.lazy()) == metrics.prdc(real, synthetic)
