"""The metrics on event tables."""

import inspect

import numpy as np
import polars as pl
import pytest
from pytest import approx
from trials import declared, trial

from synpmx_frames import OptionError, metrics
from synpmx_frames.table.frames import library_of, take, to_polars


@pytest.fixture(scope="module")
def study(make):
    return declared(make(trial(40)))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("prdc", {}),
        ("pmse", {"model": "linear"}),
        ("discriminator_auc", {}),
        ("marginal", {}),
        ("hamming", {"bins": 3}),
        ("adversarial_accuracy", {}),
        ("cap", {"keys": ["SEX", "ARM"], "sensitive": "conc_cmax"}),
        ("regression", {"outcome": "conc_auc", "predictors": ["WT", "ARM"]}),
    ],
)
def test_a_metric_is_the_flat_one_on_the_features(make, study, name, options):
    other, blocks = make(trial(40, seed=1)), ["covariates", "exposure"]
    flat = [to_polars(t.pmx.features(like=study, blocks=blocks)).drop("ID") for t in (study, other)]
    result = getattr(study.pmx, name)(other, blocks=blocks, **options)
    assert result.value == approx(getattr(metrics, name)(*flat, **options).value)
    assert (result.sizes["real"], result.options["blocks"], result.restricted) == (40, blocks, True)


@pytest.mark.parametrize("name", ["dcr", "domias", "hamming"])
def test_a_renumbered_copy_is_flagged_against_a_holdout(make, study, name):
    copy, holdout = make(trial(40).with_columns(ID=99 - pl.col("ID"))), make(trial(20, seed=2))
    assert getattr(study.pmx, name)(copy, holdout).flagged
    assert not getattr(study.pmx, name)(make(trial(40, seed=1)), holdout=holdout).flagged


def test_five_near_copies_among_forty_subjects_are_caught(make, study):
    copies = trial(40).filter(pl.col("ID") <= 5).with_columns(pl.col("DV") * (1 + 1e-9))
    planted = pl.concat([copies, trial(40, seed=1).filter(pl.col("ID") > 5)])
    result = study.pmx.near_copies(make(planted))
    assert (result.flagged, result.real_rows) == (True, (0, 1, 2, 3, 4))


def test_marginal_shows_a_lost_serial_correlation(make, library):
    design = {"ID": [1, 1, 1, 2, 2, 2], "TIME": [1, 2, 3] * 2}
    rising, zigzag = (make(design | {"DV": dv}) for dv in ([4, 5, 6, 1, 2, 3], [3, 4, 2, 1, 6, 0]))
    table = rising.pmx.marginal(zigzag).autocorrelations
    assert library_of(table) == library
    assert to_polars(table).row(0)[1:] == approx((1, -1, -2))


def test_help_and_errors_show_the_options(study):
    assert {"k", "blocks"} <= set(inspect.signature(study.pmx.prdc).parameters)
    with pytest.raises(OptionError, match="Did you mean 'keys'"):
        study.pmx.cap(study, key="SEX")
    with pytest.raises(OptionError, match="needs a holdout"):
        study.pmx.dcr(study)


def test_cloaking_recovers_the_anchors_for_the_owner_only(make, study):
    syn = study.pmx.avatar(seed=1)
    result = study.pmx.local_cloaking(syn)
    assert result.n_anchors == 40
    # An avatar keeps its anchor's arm, so it is nearer than a random subject, yet seldom nearest.
    assert 1 <= result.value < result.interval[0]
    assert study.pmx.local_cloaking(take(syn, np.arange(len(syn))[::-1])) == result
    with pytest.raises(OptionError, match="very table"):
        declared(make(trial(40, seed=1))).pmx.local_cloaking(syn)
    with pytest.raises(OptionError, match="unchanged output"):
        study.pmx.local_cloaking(syn.head(100))


def test_a_copy_hides_nobody(study):
    assert study.pmx.local_cloaking(study, anchors=range(40)).hidden_rate == 0
