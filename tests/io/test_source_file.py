"""A table that goes out through `SourceFile` is spelled as the file that it came in from."""

import datetime

import polars as pl
import pyreadstat
import pytest

import synpmx_frames as spx
from synpmx_frames.io.clocks import MOMENT
from synpmx_frames.io.source_file import SourceFile
from synpmx_frames.table.roles import IGNORED_BY

pytestmark = pytest.mark.filterwarnings("ignore::synpmx_frames.PmxWarning")


@pytest.fixture
def again(tmp_path):
    """Open text, pass the frame through `change` in place of a generator, and write it."""

    def run(text, stream=None, change=lambda frame: frame, name="out.dat", **options):
        (path := tmp_path / "pk.dat").write_text(text, encoding="utf-8")
        if stream:
            (path := tmp_path / "run.ctl").write_text(stream)
        file = SourceFile.open(path, tmp_path / name, **options)
        file.write(change(file.frame))
        run.frame = file.frame
        return (tmp_path / name).read_text(encoding="utf-8")

    return run


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("#ID TIME AMT DV\n1 0.0 9 .\n1 1.5 . 2.50\n", {}),
        ("ID;TIME;AMT;DV;SITE\n1;0;9;;Köln\n1;1,5;;2,25;Köln\n", {}),
        ('"ID","TIME","AMT","DV"\n1,0,9,NA\n1,1,NA,2\n', {}),
        ("ID,TIME,AMT,DV,WT\n1,0,9,.,-99\n1,1,,ND,70\n", {"missing": [-99, "ND"]}),
        ("1 0.0000E+00 1.2500E-03\n1 1.0000E+00 2.5000E+01\n", {"names": "ID TIME DV"}),
        ("TABLE NO.  1\nID TIME DV\n1.00E+00 0.00E+00 2.50E+00\n", {}),
        ("ID,TIME,DV,,DV\n1,0,2,,2\n", {}),
        ("ID,TIME,DV\n1,0,< 0.1\n1,1,2\n1,2,>50\n", {}),
        ("ID,TIME,DV\n1,0,BLQ\n1,1,2\n", {"lloq": 0.1}),
        ("ID,TIME,DV,BLQ\n1,0,.,1\n1,1,2,0\n", {"lloq": 0.1, "blq": "BLQ"}),
        ("ID,TIME,DOSE,ADDL,II,OUT\n1,0,9,-1,12,.\n1,1,.,.,.,-99\n", {}),
        ("C,ID,TIME,DV\n.,1,0,2\nC,1,1,90\n.,1,2,3\n", {}),
        ("ID,TIME,DV\n1,0,2\n#1,1,90\n1,2,3\n", {}),
        ("ID,TIME,DV\n1,8:00,2\n1,33:05,3\n", {}),
        ("ID,DAY,TIME,DV,EVID\n1,1,08:00,2,0\n1,2,09:05,3,0\n1,9,07:00,3,3\n", {}),
        ("ID,ADY,TIME,DV\n1,-1,08:00,2\n1,1,09:05,3\n", {"date": "ADY"}),
        ("ID,DATE,TIME,DV\n1,2/28/24,8:00 PM,2\n1,3/1/24,12:05 AM,3\n", {}),
        ("ID,DAT1,TIME,DV\n1,28.02.2024,08:00:30,2\n1,01.03.2024,09:05:00,3\n", {}),
        ("ID,DATE,TIME,DV\n1,28FEB2024,8.5,2\n1,01MAR2024,9,3\n", {"date": "DATE"}),
        ("ID,DATE,TIME,DV\n1,20240228,8:00,2\n1,20240301,9:00,3\n", {}),
        ("ID,DATE,TIME,DV\n1,10/30,8:00,2\n1,11/1,9:00,3\n", {}),
        ("ID,TIME,DV\n1,2024-02-28T08:00,2\n1,2024-03-01T09:05,3\n", {}),
    ],
)
def test_an_unchanged_table_gives_the_same_file(again, text, options):
    assert again(text, **options) == text


def test_a_control_stream_finds_every_column_and_ignored_row(again):
    stream = "$INPUT C ID TIME DROP CP=DV FLAG=DROP\n$DATA pk.dat IGNORE=C IGNORE=(FLAG.EQ.1.0)"
    rows = [
        "C,SUBJ,HOURS,SITE,CONC,FLAG,NOTE\n.,1,0,a,2,0,\n",
        "C,1,1,a,lost,0,redrawn\n.,1,2,a,4,1.0,\n.,1,3,a,5,0,\n",
    ]
    text = f"C Study of Dr SECRET\n{rows[0]}C SECRET, 1, 2\nC,a,b,c,d,e,SECRET\n{rows[1]}"
    assert again(text, stream) == "".join(rows).replace("lost", "")
    assert again.frame[IGNORED_BY].to_list() == [None, "C", "FLAG", None]
    spaced = again(text, stream, lambda frame: frame.with_columns(SITE=pl.lit("Site 1, A")))
    assert ".,1,0,Site_1_A,2,0,\n" in spaced


def test_a_comment_is_not_taken_for_the_header(again):
    stream = "$INPUT ID TIME DV\n$DATA pk.dat IGNORE=@"
    assert again("From Doctor SECRET\n1 0 2\n1 1 3\n", stream) == "1 0 2\n1 1 3\n"


def test_clock_times_follow_the_new_start_and_the_new_times(again):
    def change(frame):
        start = pl.lit(datetime.datetime(2021, 12, 31, 23, 0)) + pl.duration(hours=pl.col("TIME"))
        return frame.with_columns(start.alias(MOMENT), TIME=pl.Series([0.0, 1.51]))

    text = "ID,DATE,TIME,DV\n1,28FEB2024,08:00,2\n1,01MAR2024,09:00,3\n"
    new = "ID,DATE,TIME,DV\n1,31DEC2021,23:00,2\n1,01JAN2022,00:31,3\n"
    assert again(text, change=change) == new
    assert "DATE" not in again.frame.columns


def test_another_extension_changes_the_separator_and_text_stays_text(again):
    text = "ID;TIME;DV;=A1\n1;0,5;2;=B2\n"
    assert again(text, name="out.csv") == "ID,TIME,DV,'=A1\n1,0.5,2,'=B2\n"


def test_a_condition_that_selects_other_rows_of_the_output_is_pointed_out(again):
    stream = "$INPUT ID TIME DV\n$DATA pk.dat IGNORE=(ID.GT.2)"
    with pytest.warns(spx.PmxWarning, match="keeps 50% of the rows"):
        again("1 0 2\n2 1 3\n", stream, lambda frame: frame.with_columns(pl.col("ID") + 1))


def test_sas_transport_keeps_its_labels_and_date_times(tmp_path):
    stamps = [datetime.datetime(2024, 3, day, 8) for day in (4, 5)]
    table = pl.DataFrame({"ID": 1.0, "TIME": stamps, "DV": ["2", "<1"]})
    pyreadstat.write_xport(table, tmp_path / "pk.xpt", column_labels={"DV": "Result"})
    file = SourceFile.open(tmp_path / "pk.xpt", tmp_path / "out.xpt")
    file.write(file.frame)
    back, about = pyreadstat.read_xport(tmp_path / "out.xpt", output_format="polars")
    assert (back.rows(), about.column_names_to_labels["DV"]) == (table.rows(), "Result")


@pytest.mark.parametrize(
    ("comment", "separator"),
    [("C subject 7 removed, vomited, per Dr Zq", ","), ("C ID 7 redosed: TIME Zq", " ")],
)
@pytest.mark.parametrize("names", ["ID TIME AMT DV", "ID TIME AMT DV WT AGE"])
def test_a_comment_above_the_data_is_not_taken_for_a_header(again, comment, separator, names):
    rows = [row.split()[: len(names.split())] for row in ("1 0 9 . 70 30", "1 1 . 2 70 30")]
    text = "\n".join([comment, *map(separator.join, rows)]) + "\n"
    assert again(text, f"$INPUT {names}\n$DATA pk.dat IGNORE=@\n").startswith(f"1{separator}0")


def test_notes_on_the_source_show_none_of_its_cells(again):
    rows = [f"{i},0,{i},{30 + i},F" for i in range(1, 9)] + ["9,0,7-3,Zq refused,zq", "9,1,2,3,ZQ"]
    with pytest.warns(spx.PmxWarning, match="'DV' has cells.*'ALB' is kept.*'SEX' has") as caught:
        again("\n".join(["ID,TIME,DV,ALB,SEX", *rows]) + "\n", covariates="SEX")
    text = " ".join(str(warning.message) for warning in caught)
    assert "zq" not in text.lower() and "7-3" not in text and "0.007" not in text
