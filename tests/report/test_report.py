import hashlib
import json
import shutil
from functools import partial

import cohorts
import polars as pl
import pytest
import shapes
from trials import deaths, declared, edited, trial
from typer.testing import CliRunner

import synpmx_frames as spx
from synpmx_frames.__main__ import app
from synpmx_frames.evaluate.audit import runs
from synpmx_frames.evaluate.scorecard import open_case
from synpmx_frames.report.pictures import least_alike, picture_plans

MARKUP = "<img src=x id=planted><b>&"


def test_the_verdict_leads(make):
    source = declared(make(trial()))
    honest, copied = (source.pmx.report(make(trial(seed=seed))) for seed in (1, 0))
    assert (honest.verdict, copied.verdict) == ("pass", "FAIL")
    assert repr(honest).startswith("Every check that could run passed\nDerived from real data")
    assert repr(copied).startswith("Do not release this table: 2 checks failed (B4b, B4d)")
    assert (copied.disclosure, copied.usability) == ("FAIL", "pass")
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


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing is most of a page's time, and the browser test sees the pictures."""
    monkeypatch.setattr("synpmx_frames.report.page.pictures", lambda *_: [])


def test_an_avatar_run_brings_its_record_and_leaves_the_table_unchanged(undrawn):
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
    assert "not in the source: NAME" in page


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
        assert len(widths) == 4 and min(widths) > 500

        page.get_by_text("Patients in each category").click()
        assert page.get_by_role("columnheader", name="rare").is_visible()
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert messages == []


def test_of_many_covariates_the_least_alike_are_drawn():
    names = [f"X{number}" for number in (*range(11, 19), 49)]
    source = shapes.many_covariates(30).select(*shapes.protocol(1).columns, *names)
    source = source.pmx.with_roles(covariates=names)
    shifted = source.with_columns(pl.col("X49", "X13") + 100)
    case = open_case(source, shifted, None, seed=0)
    assert least_alike(case)[:2] == ["X13", "X49"]
    plans = {title: rest for title, *rest in picture_plans(case, ["cp"])}
    caption, options = plans["Distributions"]
    assert "the 7 that differ most are drawn" in caption and len(options["covariates"]) == 7


def test_a_table_that_leaks_nothing_can_still_be_unfit():
    useless = edited(trial(seed=1), pl.col("DVID") == "conc", DV=pl.col("DV") * 1000)
    found = declared(trial()).pmx.report(useless)
    assert (found.disclosure, found.usability) == ("pass", "FAIL")
    assert found.headline == "Do not use this table: 1 check failed (D2)"


def test_the_record_says_which_table_was_judged(make):
    source = spx.example(12, library="polars")
    syn = source.pmx.avatar(seed=7, k=3)
    record = source.pmx.report(syn).record
    assert record["digest"] == syn.pmx.provenance.digest
    assert (record["method"], record["seed"], record["options"]["k"]) == ("avatar", 7, 3)
    assert (record["version"], record["rows"]) == (spx.__version__, len(syn))
    assert spx.pmx(make(source)).report(make(syn[1:])).record["digest"] != record["digest"]


def test_an_audit_that_cannot_run_is_no_pass():
    source, other = declared(trial(10)), trial(10, seed=1)
    assert source.pmx.report(other).disclosure == "pass"
    assert source.pmx.report(other, audit=source.pmx.audit()).disclosure == "review"
    with pytest.raises(spx.OptionError, match="another generator"):
        source.pmx.report(other, audit=True)


def test_a_flat_table_gets_a_page_with_the_labels_that_leave():
    made = cohorts.cohort(60, 1).with_columns(ARM="A" + pl.col("ARM"))
    source = cohorts.cohort(60)
    page = source.pmx.report(made).to_html()
    assert "<td>F, M<" in page and "they are made up" in page and "dose1" not in page
    assert "<img" not in page and "needs an event table" not in page


@pytest.fixture
def command(tmp_path, monkeypatch, undrawn):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runs, "audit", partial(runs.audit, runs=8))
    deaths(24).write_csv("real.csv")
    return lambda line: CliRunner().invoke(app, line.split())


def test_the_command_names_the_file_that_it_wrote(command, tmp_path):
    assert command("generate real.csv syn.csv --audit").exit_code == 2
    command("generate real.csv syn.csv --seed 1 --audit --report page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert hashlib.sha256((tmp_path / "syn.csv").read_bytes()).hexdigest() in page
    assert "<td>syn.csv</td>" in page and "What the audit does not show" in page


def test_the_command_judges_any_generators_file(command, tmp_path):
    deaths(24, 1).drop("ARM").write_csv("other.tsv", separator="\t")
    result = command("report real.csv other.tsv --set strata=ARM")
    assert result.exit_code == 0 and "missing: ARM" in result.output
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert hashlib.sha256((tmp_path / "other.tsv").read_bytes()).hexdigest() in page

    assert command("report real.csv real.csv --report copy.html").exit_code == 1
    for target in ("real.csv", "other.tsv"):
        result = command(f"report real.csv other.tsv --report {target}")
        assert result.exit_code == 3 and "overwrite" in result.output
