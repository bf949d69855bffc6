import pytest
from event_tables import cells

import synpmx_frames as spx


def test_a_control_stream_names_and_filters_its_data(read, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/pk.dat").write_text(
        "who day at x c flag more\n1 1/2/24 8 a 5 0 7\n1 1/3/24 9 a 6 . 7\n1 1/3/24 10 a 7 2 7\n"
        "X1 1/3/24 11 a 8 0 7\n9 1/3/24 8 a 9 0 7\n"
    )
    stream = """$PROBLEM test ; $INPUT in a comment
        $INPUT ID DATE=DROP TIME DROP ; four so far
               CONC=DV FLAG=DROP
        $DATA data\\pk.dat IGNORE=@ IGNORE=(FLAG.GT.1, CONC==9)
        $PK CL = THETA(1)
        $PROBLEM a second one
        $INPUT ID TIME DV"""
    frame = read(stream, "run1.mod")
    assert cells(frame, "ID", "TIME", "DV") == [(1, 0, 5), (1, 25, 6)]
    assert list(frame.columns) == ["ID", "DATE", "TIME", "DV"]
    assert "1 IGNORE=(FLAG.GT.1) row (line 4)" in read.notes
    assert cells(read(None, "data/pk.dat", control=tmp_path / "run1.mod")) == cells(frame)
    accepting = stream.replace("IGNORE=(", "ACCEPT=(")
    assert cells(read(accepting, "run2.ctl"), "DV") == [7, 9]


@pytest.fixture
def run(read, tmp_path):
    def run(data, items="ID TIME AMT DV", options="", record="$DATA"):
        (tmp_path / "pk.dat").write_text(data)
        frame = read(f"$PROB\n$INPUT {items}\n{record} pk.dat {options}\n$PK", "run.ctl")
        run.notes = read.notes
        return frame

    return run


ROWS = "1,0,9,.\n1,1,.,0\n1,2,.,0.0\n1,3,.,5\n2,4,.,7\n"


@pytest.mark.parametrize("copies", [1, 80])
@pytest.mark.parametrize(
    ("options", "times"),
    [
        ("IGNORE=(DV.EQ.0)", [0, 2, 3, 4]),
        ("IGNORE=(DV=0)", [0, 2, 3, 4]),
        ("IGN(DV 0)", [0, 2, 3, 4]),
        ("IGNORE=(DV=='0.0')", [0, 1, 3, 4]),
        ("IGNORE=(DV.NE.0)", [1]),
        ("IGNORE=(DV/=0)", [1]),
        ("IGNORE=(DV.EQN.0)", [3, 4]),
        ("ACCEPT=(DV.NEN.0)", [3, 4]),
        ("ACCEPT=(AMT>0, &\n dv.ge.5D0) NOWIDE", [0, 3, 4]),
        ("IGNORE=(TIME.LT.1) ; IGNORE=(ID=1)\n IGNORE=(ID=2)", [1, 2, 3]),
    ],
)
def test_equality_compares_text_and_the_other_signs_numbers(run, options, times, copies):
    assert cells(run(ROWS * copies, options=options), "TIME") == times * copies


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ("RECORDS=3", [0, 1, 2]),
        ("NRECS=3 IGNORE=(TIME=1)", [0, 2]),
        ("RECORDS=ID", [0, 1, 2, 3]),
        ("RECORDS=IR", [0, 1, 2, 3]),
        ("TRANSLATE=(TIME/24)", [0, 0.04, 0.08, 0.13, 0.17]),
        ("TRANSLATE=(TIME/8.000)", [0, 0.125, 0.25, 0.375, 0.5]),
        ("TRANSLATE=(TIME/3/1)", [0, 0.3, 0.7, 1, 1.3]),
    ],
)
def test_records_and_translate(run, options, times):
    assert cells(run("# comments are not counted\n" + ROWS, options=options), "TIME") == times


@pytest.mark.parametrize(
    ("options", "mark"),
    [("IGNORE='\"'", '"'), ('IGNORE="I"', "I"), ("IGNORE=';'", ";"), ("IGN=C", "C"), ("", "#")],
)
def test_any_character_can_start_a_comment(run, options, mark):
    header = '"ID","TIME","AMT","DV"\n' if mark == '"' else ""
    frame = run(f"{header}1,0,9,.\n{mark}1,1,.,4\n1,2,.,5\n", options=options)
    assert cells(frame, "TIME") == [0, 2]


@pytest.mark.parametrize(
    ("data", "items", "rows"),
    [
        (
            "1,0,9 .\n1,,.  2\n1 3\t\t4",
            "ID TIME AMT DV",
            [(1, 0, 9, None), (1, None, None, 2), (1, 3, None, 4)],
        ),
        ("1 0 2\n1 1 3", "L1=ID TIME DV", [(1, 0, 2), (1, 1, 3)]),
        ("1 0 2\n1 1 3", "ID TIME DV WT", [(1, 0, 2, None), (1, 1, 3, None)]),
        ("1 0 2\n1 1 3 9 9", "ID TIME DV", [(1, 0, 2), (1, 1, 3)]),
        ("1 0 - 2\n1 1 + 2.5000-100", "ID TIME AMT DV", [(1, 0, 0, 2), (1, 1, 0, 2.5e-100)]),
        ("1 0 2 . .\n1 1 . 1 2", "ID TIME DV MDV EVID", [(1, 0, 2, 0, 0), (1, 1, None, 1, 2)]),
        (
            "1 2/28 9:00 1\n1 3/1 8 2",
            "ID DATE=DROP TIME DV",
            [(1, "2/28", 0, 1), (1, "3/1", 23, 2)],
        ),
        ("ID,T,X,DV\n1,0,2,7\n1,1,3,8", "ID TIME DV", [(1, 0, 2), (1, 1, 3)]),
        ("1,0,7,2\n1,1,8,3", "ID TIME DV=DROP LNDV=DV", [(1, 0, 2), (1, 1, 3)]),
    ],
)
def test_forms_that_nonmem_reads(run, data, items, rows):
    assert cells(run(data, items, record="$INFILE")) == rows


def test_a_file_of_comments_alone_is_refused(run):
    with pytest.raises(spx.FileError, match="Every row"):
        run("A,0,9,1\nB,0,9,1\n", options="IGNORE=@")


def test_other_options_are_applied_or_named(run):
    assert cells(run("1,0,.,2\n1,1,-9,3", "ID TIME WT DV", "NULL=1 MISDAT=-9"), "WT") == [1, None]
    run(ROWS, options="REPL=2 IGNORE=(DV.EQ.0)")
    assert "Not applied, of the options of $DATA: REPL" in run.notes
    assert "'0.0' is not 0" in run.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("(4F10.0)", "Fortran format"),
        ("IGNORE=(WT.GT.1)", "label of .INPUT"),
        ("IGNORE=(ID.EQ.1.AND.DV.EQ.0)", "not of the form"),
        ("IGNORE=(DV.GT.A)", "needs a number"),
        ("IGNORE=(ID.GT.0)", "leave no rows"),
        ("RECORDS=WT", "neither a number"),
        ("TRANSLATE=(DV/2)", "TIME/24"),
        ("TRANSLATE=(TIME/0)", "TIME/24"),
    ],
)
def test_what_nonmem_would_refuse_is_refused(run, options, message):
    with pytest.raises(spx.FileError, match=message):
        run(ROWS, options=options)
