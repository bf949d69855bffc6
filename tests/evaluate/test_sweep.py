import json

import polars as pl
import pytest
from cohorts import cohort, jittered
from pytest import approx

import synpmx_frames as spx
from synpmx_frames.table.frames import library_of, to_polars

ATTACK = {"keys": ["AGE", "SEX"], "sensitive": "RESP"}
SIZES = {"train_sizes": [40, 80], "output_sizes": [20, 150]}


class Fixed:
    """Ignores what it is fitted to."""

    def fit(self, table):
        assert not hasattr(self, "table"), "fitted twice"
        self.table = table

    def sample(self, n):
        return cohort(n, 9).sort("AGE")


class Copier(Fixed):
    def sample(self, n):
        return jittered(to_polars(self.table).sample(n, with_replacement=True, seed=0)).to_pandas()


class Fussy(Fixed):
    def sample(self, n):
        if len(self.table) < 50:
            raise RuntimeError("too few rows")
        return super().sample(n)


def values(result, **where):
    return dict(to_polars(result.table).filter(**where)["metric", "value"].iter_rows())


def test_a_cell_equals_the_metrics_called_directly(make):
    real, holdout, synthetic = make(cohort(90)), make(cohort(50, 1)), cohort(120, 9)
    sizes = {"train_sizes": 90, "output_sizes": [30, 120]}
    result = spx.sweep(real, Fixed(), holdout=holdout, **sizes, **ATTACK)
    prdc = spx.metrics.prdc(real, synthetic).to_dict()
    hamming = spx.metrics.hamming(real, synthetic, holdout)
    cap = spx.metrics.cap(real, synthetic, holdout, **ATTACK)
    expected = {name: prdc[name] for name in ("precision", "recall", "density", "coverage")} | {
        "hamming_min": hamming.minimum,
        "hamming_mean": hamming.value,
        "exact_matches": hamming.exact_matches,
        "holdout_hamming_mean": hamming.holdout_mean,
        "cap": cap.value,
        "cap_match_rate": cap.match_rate,
        "holdout_cap": cap.holdout,
    }
    found = values(result, n_synthetic=120)
    assert {name: found[name] for name in expected} == approx(expected)
    # The generator sorts by age, yet the first 30 rows are a fair sample.
    assert 0.6 < values(result, n_synthetic=30)["coverage"] < found["coverage"]


def test_our_generators_give_one_tidy_table_in_either_library(make, library):
    result = spx.sweep(make(cohort(100)), repeats=2, **SIZES)
    table = to_polars(result.table)
    assert (library_of(result.table), result.table.pmx.provenance.kind) == (library, "restricted")
    assert table.n_unique(["generator", "n_train", "n_synthetic", "repeat", "metric"]) == len(table)
    assert (len(table), table["value"].count(), result.n_holdout) == (240, 240, 20)
    alone = spx.sweep(cohort(100), "copula", train_sizes=40, output_sizes=[20, 150]).table
    same = table.filter(generator="copula", n_train=40, repeat=0)
    assert same["value"].to_list() == approx(alone["value"].to_list())


def test_the_holdout_is_never_trained_on_and_yields_to_the_training_size():
    result = spx.sweep(cohort(100), Copier, train_sizes=50, output_sizes=100, holdout=0.5, bins=20)
    found = values(result)
    assert (found["hamming_min"], found["holdout_exact_matches"]) == (0, 0)
    assert spx.sweep(cohort(100), Copier, train_sizes=95).n_holdout == 5
    assert "holdout_hamming_min" not in values(spx.sweep(cohort(100), Copier, train_sizes=100))


def test_a_failed_fit_is_recorded_and_the_rest_go_on(make):
    with pytest.warns(spx.PmxWarning, match="Fussy on 40 rows, with RuntimeError: too few rows"):
        result = spx.sweep(make(cohort(100)), [Fussy(), Fixed()], **SIZES)
    table = to_polars(result.table)
    assert table["value"].is_null().equals(table["error"].is_not_null())
    assert table.drop_nulls("error")["generator", "n_train"].unique().rows() == [("Fussy", 40)]
    assert result.shown()["failed fits"] == 1
    largest = to_polars(result.largest_output(at_most={"hamming_min": 99}))
    assert largest["n_synthetic"].to_list() == [None, 150, 150, 150]


def test_the_largest_output_meets_every_threshold():
    result = spx.sweep(cohort(100), Copier, train_sizes=80, output_sizes=[10, 40, 160])
    assert result.largest_output(at_most={"exact_matches": 50}).rows() == [("Copier", 80, 40)]
    both = result.largest_output(at_least={"coverage": 0.99}, at_most={"exact_matches": 15})
    assert both["n_synthetic"].to_list() == [None]
    with pytest.raises(spx.OptionError, match="Did you mean 'coverage'"):
        result.largest_output(at_least={"covrage": 1})


def test_the_result_exports_and_plots(make):
    result = spx.sweep(make(cohort(100)), {"a $x^$": Fixed, "b": Copier}, **SIZES, **ATTACK)
    assert len(json.loads(json.dumps(result.to_dict()))["table"]) == len(result.table)
    figure = result.plot(["coverage", "cap"])
    figure.draw_without_rendering()
    assert [len(axes.lines) for axes in figure.axes[:4]] == [2] * 4
    wanted = values(result, generator="b", n_train=80, n_synthetic=150)["cap"]
    assert wanted in [line.get_ydata()[-1] for line in figure.axes[3].lines]


def test_the_same_call_runs_on_a_dask_cluster(on_dask):
    def run():
        return spx.sweep(cohort(100), ["avatar", "copula"], **SIZES, **ATTACK).table.drop("seconds")

    with on_dask():
        distributed = run()
    assert distributed.equals(run())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"generators": "copla"}, "Did you mean 'copula'"),
        ({"generators": [3]}, "needs the methods"),
        ({"generators": [Fixed(), Fixed()]}, "one name"),
        ({"generators": []}, "empty"),
        ({"train_sizes": [101]}, "up to 100 rows"),
        ({"output_sizes": [3]}, "at least 6"),
        ({"output_sizes": 10**9}, "up to 1,000,000"),
        ({"keys": "AGE"}, "sensitive="),
        ({"holdout": 2}, "holdout must be"),
        ({"holdout": pl.DataFrame({"AGE": [1]})}, "holdout table has no column WT"),
        ({"bins": 1}, "bins must be"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(spx.PmxError, match=message):
        spx.sweep(cohort(100), **options)
