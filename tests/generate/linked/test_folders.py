from pathlib import Path

import polars as pl
import pyreadstat
import pytest
from sdtm_study import sdtm_study
from typer.testing import CliRunner

from synpmx_frames.__main__ import app
from synpmx_frames.errors import FileError
from synpmx_frames.io.source_file import SourceFile
from synpmx_frames.report.study import report_on_study

STUDY = sdtm_study(40)
FILES = ["ae.csv", "dm.xpt", "ex.parquet", "suppae.tsv"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("real").mkdir()
    pyreadstat.write_xport(STUDY["dm"].fill_null(""), "real/dm.xpt", column_labels={"SEX": "Sex"})
    STUDY["ae"].write_csv("real/ae.csv", null_value="NA")
    STUDY["ex"].write_parquet("real/ex.parquet")
    STUDY["suppae"].write_csv("real/suppae.tsv", separator="\t")

    def invoke(line):
        result = CliRunner().invoke(app, ["generate", *line.split()], catch_exceptions=False)
        return result.exit_code, result.output

    return invoke


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_each_file_keeps_its_name_format_and_labels(run):
    Path("real/ts.csv").write_text("TSPARMCD,TSVAL\nSSTDTC,2022-01-08\n")
    Path("real/define.xml").write_text("<ODM/>")
    Path("real/cm.csv").write_text("USUBJID,CMTRT\n")
    _, output = run("real out --seed 1 --subjects 50 --set keep=SITEID --report study.html")
    assert "5 tables, 50 subjects, seed 1" in output and "left out: define.xml, ts.csv" in output
    assert names_in("out") == sorted([*FILES, "cm.csv"])
    dm, about = pyreadstat.read_xport("out/dm.xpt")
    assert (about.column_names_to_labels["SEX"], set(dm["SITEID"])) == (
        "Sex",
        {"701", "702", "703"},
    )
    ae, ex = pl.read_csv("out/ae.csv"), pl.read_parquet("out/ex.parquet")
    assert ae.columns == STUDY["ae"].columns and "NA" in ae["AEENDTC"]
    assert set(ae["USUBJID"]) <= set(ex["USUBJID"]) <= set(dm["USUBJID"])
    assert Path("out/cm.csv").read_text() == "USUBJID,CMTRT\n"
    page = Path("study.html").read_text()
    assert all(name in page for name in (*FILES, "no USUBJID is a real one"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("real real", "would overwrite the source"),
        ("real link", "would overwrite the source"),
        ("real .", "not an empty folder"),
        ("real out --report out/a.html", "must lie outside"),
        ("real out --report real/ae.csv", "would overwrite"),
        ("real out --set dv=X", "takes no setting dv"),
        ("real out --set key=SEX", "Table 'ae'"),
    ],
)
def test_a_refusal_writes_nothing(run, line, message):
    Path("link").symlink_to("real")
    code, output = run(line)
    assert (code, message in output) == (3, True)
    assert (names_in("."), names_in("real")) == (["link", "real"], FILES)


def test_a_failed_write_leaves_no_folder(run, monkeypatch):
    write = SourceFile.write

    def failing(file, table):
        if file.output.name == "ex.parquet":
            raise FileError("The disk is full.")
        write(file, table)

    monkeypatch.setattr(SourceFile, "write", failing)
    code, output = run("real out")
    assert (code, "ex.parquet: The disk" in output, names_in(".")) == (3, True, ["real"])


def test_the_report_fails_tables_that_do_not_fit_together():
    real = {name: STUDY[name] for name in ("dm", "vs")}
    made = {"dm": real["dm"][:2], "vs": real["vs"].with_columns(pl.col("ARM").reverse()).head(100)}
    report = report_on_study(real, made)
    assert [answer.verdict for answer in report.links.values()] == ["FAIL"] * 3 + ["review"]
    assert "the links" in report.headline
