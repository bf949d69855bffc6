import json

import numpy as np
import pytest
from cohorts import cohort
from pytest import approx
from trials import declared, trial

import synpmx_frames as spx
from synpmx_frames.generate.flat import TableSynthesizer
from synpmx_frames.table.frames import library_of, metadata_of, to_polars
from synpmx_frames.table.provenance import mark_synthetic


def curve(shape):
    """A metric that is a known function of the closeness used."""
    return lambda real, synthetic: shape(synthetic.pmx.provenance.options["closeness"])


def calibrate(table, target, shape, **options):
    return spx.calibrate_closeness(table, target, metric=curve(shape), repeats=1, **options)


def test_grid_then_bisection_then_interpolation(make, library):
    found = calibrate(make(cohort(30)), 0.1, lambda c: c**2, grid=[1, 0, 0.5], refine=2)
    assert library_of(found.path) == library
    assert list(found.path["closeness"]) == approx([0, 0.5, 1, 0.25, 0.375, 0.31])
    assert list(found.path["step"]) == ["grid"] * 3 + ["bisection"] * 2 + ["interpolation"]
    assert (found.closeness, found.achieved, found.fresh) == approx((0.31, 0.0961, 0.0961))


def test_no_refinement_stays_on_the_grid():
    found = calibrate(cohort(30), 0.33, lambda c: c, refine=0)
    assert (found.closeness, len(found.path)) == (0.3, 11)


def test_every_crossing_is_reported_and_the_first_refined():
    found = calibrate(cohort(30), 0.25, lambda c: abs(c - 0.5))
    assert found.crossings == ((0.2, 0.3), (0.7, 0.8))
    assert found.closeness == approx(0.25)


def test_a_target_on_a_grid_point_is_one_crossing():
    assert len(calibrate(cohort(30), 0.5, lambda c: c).crossings) == 1


def test_an_unreachable_target_warns_with_the_range():
    with pytest.warns(spx.PmxWarning, match="ranges from 1 to 2"):
        found = calibrate(cohort(30), 3, lambda c: 2 - c)
    assert (found.closeness, found.achieved, found.crossings) == (0, 2, ())


def test_one_fit_and_common_random_numbers(monkeypatch):
    fits, seeds, fit = [], [], TableSynthesizer.fit
    monkeypatch.setattr(TableSynthesizer, "fit", lambda *args: fits.append(1) or fit(*args))

    def metric(real, synthetic):
        seeds.append(synthetic.pmx.provenance.seed)
        return synthetic.pmx.provenance.options["closeness"]

    spx.calibrate_closeness(
        cohort(30), 0.4, metric=metric, grid=[0, 1], refine=1, repeats=2, seed=7
    )
    assert (len(fits), seeds) == (1, [7, 8] * 4 + [9, 10, 11])


def test_the_auc_holds_on_fresh_seeds():
    table = cohort(300)
    found = spx.calibrate_closeness(table, 0.65, grid=[0, 0.5, 1], refine=3)
    draws = [spx.synthesize_table(table, seed=s, closeness=found.closeness) for s in range(50, 60)]
    fresh = np.mean([spx.metrics.discriminator_auc(table, syn).value for syn in draws])
    assert (found.achieved, fresh) == approx((0.65, 0.65), abs=0.03)


@pytest.mark.parametrize("metric", ["auc", "dcr", "pmse", "marginal"])
def test_each_named_metric_rises_with_the_blur_alike_in_both_libraries(metric):
    options = {"metric": metric, "method": "copula", "grid": [0, 1], "repeats": 1, "max_rows": 250}
    with pytest.warns(spx.PmxWarning, match="No closeness"):
        paths = [
            to_polars(spx.calibrate_closeness(table, -1, **options).path)["value"].to_list()
            for table in (cohort(300), cohort(300).to_pandas())
        ]
    assert paths[0] == approx(paths[1])
    assert paths[0][0] > paths[0][1]


@pytest.mark.parametrize("method", ["avatar", "pca"])
def test_event_tables(make, method):
    study = declared(make(trial(40)))
    options = {"metric": "marginal", "method": method, "grid": [0, 1], "repeats": 1}
    with pytest.warns(spx.PmxWarning, match="No closeness"):
        target = np.mean(study.pmx.calibrate_closeness(2, **options).attainable)
    found = study.pmx.calibrate_closeness(target, refine=2, **options)
    again = getattr(study.pmx, method)(seed=found.seed, closeness=found.closeness)
    assert 0 < found.closeness < 1
    assert found.achieved == approx(study.pmx.marginal(again).value)
    assert found.achieved == approx(target, abs=0.01)


def test_the_result_prints_exports_and_plots(make):
    found = calibrate(make(cohort(30)), 0.33, lambda c: c)
    assert "not releasable" in repr(found)
    assert "0.3 to 0.4" in repr(found)
    assert json.loads(json.dumps(found.to_dict()))["path"][0]["step"] == "grid"
    evaluated, target, chosen, *_ = found.plot().axes[0].lines
    assert (len(evaluated.get_xdata()), target.get_ydata()[0]) == (16, 0.33)
    assert chosen.get_xdata()[0] == found.closeness


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"metric": "acu"}, spx.OptionError, "Did you mean 'auc'"),
        ({"metric": lambda real, syn: np.nan}, spx.OptionError, "finite number"),
        ({"grid": [0.5, 0.5]}, spx.OptionError, "two different"),
        ({"grid": [0, 2]}, spx.OptionError, "from 0 to 1"),
        ({"refine": -1}, spx.OptionError, "refine"),
        ({"n": 3}, spx.GenerationError, "synthetic table has 3 rows"),
        ({"method": "calibrated"}, spx.PrivacyError, "privacy accounting"),
    ],
)
def test_bad_options_are_explained(options, error, message):
    with pytest.raises(error, match=message):
        spx.calibrate_closeness(cohort(30), 0.6, **options)


def test_an_event_table_is_sent_to_the_accessor():
    with pytest.raises(spx.ValidationError, match=r"df\.pmx\.calibrate_closeness"):
        spx.calibrate_closeness(trial(10), 0.6)


def test_a_private_release_is_refused(make):
    study = declared(make(trial(10)))
    private = mark_synthetic(study, metadata_of(study), "empirical", {}, 1, release={"epsilon": 1})
    with pytest.raises(spx.PrivacyError, match="privacy accounting"):
        private.pmx.calibrate_closeness(0.6)
