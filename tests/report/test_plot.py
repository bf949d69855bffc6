from io import BytesIO
from itertools import combinations

import matplotlib as mpl
import numpy as np
import polars as pl
import pytest
from trials import declared, edited, trial

import synpmx_frames as spx

KINDS = ["profiles", "bands", "distributions", "schedule"]


@pytest.fixture(scope="module")
def pair(make):
    return declared(make(trial(20))), make(trial(20, seed=1, scatter=0.2))


def texts(figure):
    figure.savefig(BytesIO(), dpi=20)
    return [text.get_text() for text in figure.findobj(mpl.text.Text)]


def test_profiles_draw_every_subject_on_shared_scales(pair):
    left, right = pair[0].pmx.plot(pair[1], endpoints="conc", log=True).axes
    assert (left.get_title("left"), right.get_title("left")) == ("Source", "Synthetic")
    assert (left.get_yscale(), right.get_yscale()) == ("log", "log")
    assert left.get_ylim() == right.get_ylim()
    lines = left.collections[0].get_segments()
    first = trial(20).filter(ID=1, DVID="conc").select("TIME", "DV")
    assert len(lines) == 20
    np.testing.assert_allclose(lines[0], first.to_numpy())


def test_time_after_dose_breaks_the_line_at_each_dose(pair):
    lines = pair[0].pmx.plot(x="tad", endpoints="conc").axes[0].collections[0].get_segments()
    assert [line[:, 0].tolist() for line in lines[:2]] == [[0.5, 1, 2, 4, 8, 23], [2, 12]]


def test_bands_are_percentiles_by_visit_within_strata(pair):
    figure = pair[0].pmx.plot(kind="bands", endpoints="conc", by="ARM")
    assert [axes.get_title("left") for axes in figure.axes] == ["high", "low"]
    values = trial(20).filter(ARM="high", DVID="conc")["DV"].to_numpy().reshape(10, -1)
    drawn = [line.get_ydata() for line in figure.axes[0].lines]
    np.testing.assert_allclose(drawn, np.percentile(values, [5, 95, 50], axis=0))


def test_scattered_times_of_one_visit_share_a_bin(make):
    study = declared(make(trial(60, scatter=0.2)))
    median = study.pmx.plot(kind="bands", endpoints="score").axes[0].lines[-1]
    np.testing.assert_allclose(median.get_xdata(), [3, 12, 30], atol=0.1)


def test_the_median_does_not_join_one_period_to_the_next():
    first = trial(10).filter(pl.col("DVID").ne_missing("score"), pl.col("TIME") < 10)
    both = pl.concat([first, edited(first, pl.col("EVID") == 1, EVID=4)]).sort(
        "ID", maintain_order=True
    )
    median = declared(both).pmx.plot(kind="bands").axes[0].lines[-1].get_ydata()
    assert np.isnan(median).tolist() == [False] * 5 + [True] + [False] * 5


def test_only_pictures_of_real_data_are_stamped():
    figure = declared(trial(12)).pmx.avatar(seed=1).pmx.plot(endpoints="conc")
    assert figure.axes[0].get_title("left") == "Synthetic"
    assert not any("releasable" in text for text in texts(figure))


def test_distributions_use_bars_for_levels(pair):
    panels = {a.get_title("left"): a for a in pair[0].pmx.plot(kind="distributions").axes}
    assert list(panels) == ["conc", "score", "WT", "SEX", "ARM"]
    assert [bar.get_width() for bar in panels["ARM"].patches] == [0.5, 0.5]
    assert panels["WT"].lines and not panels["WT"].patches


def test_distributions_of_chosen_covariates(pair):
    figure = pair[0].pmx.plot(kind="distributions", endpoints="conc", covariates=["SEX"])
    assert [axes.get_title("left") for axes in figure.axes] == ["conc", "SEX"]


@pytest.mark.parametrize("kind", KINDS)
def test_long_labels_stay_on_the_page_and_off_other_panels(kind):
    name = "Plasma concentration of the parent compound (ng/mL), total"
    source = edited(trial(12), pl.col("DVID") == "conc", DVID=name, DV=pl.col("DV") * 1e4)
    source = declared(edited(source, pl.col("ID") < 5, SEX=name.upper()))
    figure = source.pmx.plot(source, kind=kind)
    texts(figure)
    boxes = [part.get_tightbbox() for part in (*figure.axes, *figure.legends)]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.get_points())
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_schedule_counts_unique_subjects(pair):
    shown = texts(pair[0].pmx.plot(pair[1], kind="schedule"))
    assert {"0 of 20 unique", "20 of 20 unique", "Shows real data: not releasable"} <= set(shown)


@pytest.mark.parametrize("kind", KINDS)
def test_awkward_tables_and_names_are_drawn(kind):
    name = r"$\nonsense{$"
    source = edited(trial(2), pl.col("DVID") == "conc", DVID=name).with_columns(
        ARM=pl.lit(name), SEX=pl.lit(None, pl.String), WT=70
    )
    before = dict(mpl.rcParams)
    figure = declared(source).pmx.plot(source.filter(ID=1, EVID=1).drop("WT"), kind=kind)
    assert kind == "schedule" or name in texts(figure)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert dict(mpl.rcParams) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "band"}, "bands"),
        ({"x": "dose"}, "tad"),
        ({"endpoints": "con"}, "conc"),
        ({"by": "AMR"}, "ARM"),
        ({"kind": "distributions", "covariates": "WTT"}, "WT"),
        ({"kind": "schedule", "by": "ARM"}, "does not use by"),
    ],
)
def test_bad_options(pair, options, message):
    with pytest.raises(spx.OptionError, match=message):
        pair[0].pmx.plot(**options)


def test_an_event_is_drawn_as_kaplan_meier_curves(make):
    table = {"ID": [1, 2, 3, 4, 5], "TIME": [2, 3, 5, 7, 9], "DV": [1, 0, 1, 1, 0]}
    (curve,) = spx.pmx(make(table)).plot().axes[0].lines
    assert list(curve.get_xdata()) == [0, 2, 3, 5, 7, 9]
    assert curve.get_ydata() == pytest.approx([1, 0.8, 0.8, 8 / 15, 4 / 15, 4 / 15])


def test_pooled_studies_get_panels_and_time_axes_of_their_own():
    short = trial(12).filter(pl.col("TIME") < 9).with_columns(pl.col("ID") + 12, STUDY=2)
    pooled = pl.concat([trial(12).with_columns(STUDY=10), short])
    axes = pooled.pmx.plot(pooled, by="dose group", endpoints="conc").axes
    assert [panel.get_title("left") for panel in axes] == [
        f"study {study}, dose {dose}" for study in (2, 10) for dose in (100, 200)
    ]
    assert [panel.get_xlim()[1] > 30 for panel in axes] == [False, False, True, True]
