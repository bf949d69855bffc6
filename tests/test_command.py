import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from event_tables import cells
from typer.testing import CliRunner

import synpmx_frames as spx
from synpmx_frames.__main__ import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spx.example().rename(columns={"DV": "Level"}).pmx.write("pk.csv", standard=False)

    def invoke(line, *more):
        result = CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)
        return result.exit_code, result.output

    return invoke


def test_with_no_arguments_it_generates_from_the_example():
    done = subprocess.run([sys.executable, "-m", "synpmx_frames"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    table = done.stdout.split("Rules:")[0]
    assert "Synthetic data from spx.example(full=True)" in table
    assert set(spx.example(4, full=True).columns) <= set(table.split())
    assert ("200 mg" in table, "Placebo" in table) == (True, False)
    assert "Rules: 0 errors" in done.stdout
    assert "FAIL" not in done.stdout


def test_help_and_version(run):
    code, output = run("--help")
    assert (code, "generate" in output, "Exit codes" in output) == (0, True, True)
    assert run("--version") == (0, f"{spx.__version__}\n")


def test_check_exits_by_what_it_finds(run):
    assert run("check pk.csv --set dv=Level")[0] == 0
    assert run("check pk.csv --set dv=Level --strict")[0] == 1
    Path("bad.csv").write_text("ID,TIME,DV,AMT,EVID\n1,0,.,.,1\n1,1,BLQ,.,0\n")
    code, output = run("check bad.csv --set lloq=0.5")
    assert (code, "amt_missing (error), column 'AMT', row 0" in output) == (1, True)
    code, output = run("check pk.csv")
    assert (code, "column_missing" in output) == (1, True)


def test_generate_keeps_the_sources_columns_and_repeats_with_a_seed(run):
    line = "generate pk.csv {} --set dv=Level --set covariates=WT --set covariates=SEX --seed 3"
    code, output = run(line.format("a.csv"), "--subjects", "25")
    assert (code, "25 subjects" in output) == (0, True)
    run(line.format("b.parquet"), "--subjects", "25")
    text, stored = spx.read("a.csv", dv="Level"), spx.read("b.parquet")
    assert cells(text) == cells(stored)
    assert (stored.pmx.provenance.seed, stored.pmx.roles.covariates) == (3, ("WT", "SEX"))
    run(line.format("c.csv"), "--codes")
    assert set(cells(spx.read("c.csv"), "SEX")) == {1, 2}


def test_a_control_stream_reads_what_is_generated_from_it(run):
    study = pl.DataFrame(spx.example(40, library="polars")).filter(pl.col("DVID").ne_missing("pd"))
    moment = pl.datetime(2024, 3, 1, 8) + pl.duration(days="ID", minutes=pl.col("TIME") * 60)
    is_flagged = (pl.int_range(pl.len()) % 20 == 3) & (pl.col("EVID") == 0)
    source = study.select(
        C=pl.when(is_flagged).then(pl.lit("C")),
        Subject="ID",
        Day=moment.dt.strftime("%m/%d/%y"),
        Clock=moment.dt.strftime("%H:%M"),
        AMT="AMT",
        EVID="EVID",
        Level="DV",
        SEX="SEX",
        WT="WT",
    ).write_csv(null_value=".")
    Path("real.csv").write_text(f"C Checked by SECRET\n{source}")
    Path("run.ctl").write_text(
        "$INPUT C ID DATE=DROP TIME AMT EVID DV DROP\n$DATA real.csv IGNORE=C"
    )
    assert run("generate run.ctl out.csv --seed 1")[0] == 0
    text = Path("out.csv").read_text()
    assert (text.splitlines()[0], "SECRET" in text) == (source.splitlines()[0], False)
    row = r"[.C],\d+,\d\d/\d\d/\d\d,\d\d:\d\d,[\d.]+,[01],[\d.]+,[FM],[\d.]+"
    assert [line for line in text.splitlines()[1:] if not re.fullmatch(row, line)] == []
    assert 0.5 < text.count("\nC,") / source.count("\nC,") < 2
    with pytest.warns(spx.PmxWarning, match="Converted 'TIME'"):
        real, made = (spx.read(name, control="run.ctl") for name in ("real.csv", "out.csv"))
    assert list(made.pmx.validate().columns) == list(real.columns)
    assert made["TIME"].max() == pytest.approx(real["TIME"].max(), rel=0.1)


def test_generate_with_a_report(run):
    code, output = run("generate pk.csv a.csv --set dv=Level --seed 1 --report a.html")
    assert (code, "shows real data" in output) == (0, True)
    assert "<html" in Path("a.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "arguments",
    [
        "pk.csv pk.csv",
        "pk.csv ./folder/../pk.csv",
        "pk.csv soft.csv",
        "pk.csv hard.csv",
        "pk.csv a.csv --report pk.csv",
        "pk.csv a.csv --report a.csv",
        "run.mod pk.csv",
        "pk.csv a.csv --set control=run.mod --report run.mod",
    ],
)
def test_an_input_is_never_overwritten(run, arguments):
    Path("folder").mkdir()
    Path("soft.csv").symlink_to("pk.csv")
    os.link("pk.csv", "hard.csv")
    Path("run.mod").write_text("$INPUT ID TIME NTIME TAD DV AMT EVID\n$DATA pk.csv IGNORE=@")
    before = Path("pk.csv").read_bytes()
    code, output = run(f"generate {arguments}")
    assert (code, "would overwrite" in output) == (3, True)
    assert Path("pk.csv").read_bytes() == before
    assert not Path("a.csv").exists()


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("check absent.csv", 3, "There is no file"),
        ("check ~nouser/a.csv", 3, "There is no file"),
        ("generate pk.csv ~nouser/a.csv", 3, "folder"),
        ("check pk.csv --set dv=Level --set dv=WT", 2, "set twice"),
        ("check .", 3, "There is no file"),
        ("check pk.csv --set dv", 2, "NAME=VALUE"),
        ("check pk.csv --set library=pandas", 2, "NAME=VALUE"),
        ("check pk.csv --set covariate=WT", 3, "Did you mean 'covariates'"),
        ("check pk.csv --set dv=Level --set endpoint_types=x", 3, "endpoint_types"),
        ("generate pk.csv a.csv", 3, "--set NAME=VALUE"),
        ("generate pk.csv a.xlsx", 3, ".parquet"),
        ("generate pk.csv absent/a.csv", 3, "folder"),
        ("generate pk.csv a.csv --set dv=Level --subjects 0", 3, "at least 1"),
        ("generate pk.csv", 2, "Missing argument"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(run, line, code, message):
    exit_code, output = run(line)
    assert (exit_code, message in output) == (code, True)
    assert os.listdir() == ["pk.csv"]


@pytest.mark.parametrize(("line", "subject"), [(1, 7), (3, 7), (3, 999)])
def test_a_row_commented_out_away_from_its_subject_is_left_out(run, line, subject):
    lines = Path("pk.csv").read_text().splitlines()
    lines.insert(line, f"#{subject}," + lines[2].partition(",")[2])
    Path("pk.csv").write_text("\n".join(lines) + "\n")
    code, output = run("generate pk.csv out.csv --set dv=Level --seed 1")
    assert (code, "Left out 1 comment row" in output) == (0, True), output
