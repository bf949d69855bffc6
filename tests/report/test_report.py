import json
import shutil

import polars as pl
import pytest
import shapes
from trials import declared, edited, trial

import synpmx_frames as spx
from synpmx_frames.evaluate.scorecard import open_case
from synpmx_frames.report.page import _least_alike

MARKUP = "<img src=x id=planted><b>&"


def test_the_verdict_leads(make):
    source = declared(make(trial()))
    honest, copied = (source.pmx.report(make(trial(seed=seed))) for seed in (1, 0))
    assert (honest.verdict, copied.verdict) == ("pass", "FAIL")
    assert repr(honest).startswith("Every check that could run passed\nDerived from real data")
    assert repr(copied).startswith("Do not release this table: 2 checks failed (B4b, B4d)")
    assert source.pmx.report(make(trial(38, seed=1))).verdict == "review"
    assert len(json.loads(json.dumps(copied.to_dict()))["scorecard"]) == 30


@pytest.fixture(scope="module")
def marked_up():
    """A report in which a column, a rare level, a stratum and an endpoint all hold markup."""

    def plant(table):
        table = edited(table, pl.col("ID") == 1, SEX=MARKUP, ARM=MARKUP)
        return edited(table, pl.col("DVID") == "score", DVID=MARKUP).rename({"SEX": MARKUP})

    source = declared(plant(trial(12)), covariates=["WT", MARKUP])
    return source.pmx.report(plant(trial(12, seed=1)))


def test_names_are_escaped_in_the_notebook_and_the_file(marked_up, tmp_path):
    page = marked_up.save(tmp_path / "report.html").read_text(encoding="utf-8")
    assert marked_up._repr_html_() in page
    assert "&lt;img src=x id=planted&gt;" in page and "<img src=x" not in page


def test_an_avatar_run_brings_its_record_and_leaves_the_table_unchanged():
    source = spx.example(24)
    syn = source.pmx.avatar(seed=7)
    page = source.pmx.report(syn).to_html()
    assert "What the generator masked" in page and "<code>seed=7</code>" in page
    assert syn.pmx.provenance.unchanged


def test_saving_to_a_missing_folder(marked_up, tmp_path):
    with pytest.raises(spx.FileError):
        marked_up.save(tmp_path / "absent" / "report.html")


def test_a_source_without_observations_still_gets_a_page():
    doses = trial(3).filter(EVID=1)
    page = declared(doses).pmx.report(doses.with_columns(NAME=0)).to_html()
    assert "not computable" in page and "<img" not in page
    assert "columns with no role\n(NAME)" in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_in_a_browser(marked_up, tmp_path):
    from playwright.sync_api import sync_playwright

    address = marked_up.save(tmp_path / "report.html").as_uri()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(address)

        assert page.locator("h1").inner_text() == marked_up.headline
        notice = page.get_by_text("This report is not releasable")
        assert notice.bounding_box()["y"] < page.viewport_size["height"]
        assert page.locator(".card .badge").count() == 30
        assert f"{MARKUP} = {MARKUP}" in page.locator(".finding", has_text="B5").inner_text()
        assert page.locator("#planted").count() == 0
        widths = page.locator("img").evaluate_all("all => all.map(img => img.naturalWidth)")
        assert len(widths) == 5 and min(widths) > 500

        page.get_by_text("Patients per level").click()
        assert page.get_by_role("columnheader", name="exposed").is_visible()
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert messages == []


def test_of_many_covariates_the_least_alike_are_drawn():
    source = shapes.many_covariates(30)
    shifted = source.with_columns(pl.col("X49", "X13") + 100)
    case = open_case(source, shifted, None, seed=0)
    assert _least_alike(case)[:2] == ["X13", "X49"]
    assert "the 7 that differ most are drawn" in source.pmx.report(shifted).to_html()
