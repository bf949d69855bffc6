import datetime
import warnings

import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from event_tables import cells

import synpmx_frames as spx

CLEAN = (
    "ID,TIME,DV,AMT,SITE\n1,0,.,1200,Genève\n1,1.5,2.25,.,Genève\n2,0,.,50,Köln\n2,2,0.5,.,Köln\n"
)
ROWS = [
    (1, 0, None, 1200, "Genève"),
    (1, 1.5, 2.25, None, "Genève"),
    (2, 0, None, 50, "Köln"),
    (2, 2, 0.5, None, "Köln"),
]
EUROPEAN = CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",25")
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path, library):
    """Save text, read it, and leave what the reader reported in `read.notes`."""

    def run(content, name="pk.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            frame = spx.read(tmp_path / name, library, **options)
        run.notes = " ".join(str(warning.message) for warning in caught)
        return frame

    return run


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "  \t "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "dos end": CLEAN + "\x1a",
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "hash header": "#" + CLEAN,
    "hash and space": "# " + CLEAN.replace(",", " "),
    "header in spaces": HEADER.replace(",", " ") + "\n" + BODY,
    "NA": CLEAN.replace(",.,", ",NA,"),
    "empty cells": CLEAN.replace(",.,", ",,"),
    "trailing separators": CLEAN.replace("\n", ",\n") + ",,,,,\n\n",
    "fortran": CLEAN.replace("1200", "1.2D3").replace("\n2,", "\n2.0,"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, form):
    frame = read(SAVED[form])
    assert (cells(frame), list(frame.columns), read.notes) == (ROWS, HEADER.split(","), "")
    assert frame.pmx.roles.amt == "AMT"


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Study 12, part 3, 2024\n\n" + CLEAN, "1 title row (line 1)"),
        ("# ID is the subject, TIME is in h\n" + CLEAN, "1 title row (line 1)"),
        (f"{HEADER}\n,h,mg/L,mg,\n{BODY}", "1 text row (line 2)"),
        (CLEAN.replace("\n2,0", "\n\n,,,,\n2,0"), "2 empty rows (lines 4, 5)"),
        (CLEAN.replace("\n2,0", "\n#1,3,9,.,x\nC,1,4,9,.,x\n2,0"), "2 comment rows (lines 4, 5)"),
        (CLEAN.replace("\n2,0", f"\n{HEADER}\n2,0"), "1 repeated header (line 4)"),
        (CLEAN + "Total,3.5,2.75,1250,\n", "1 summary row (line 6)"),
        (CLEAN + "\nExported by the laboratory\n", "1 text row (line 7)"),
    ],
)
def test_rows_left_out_are_counted_and_reported(read, content, note):
    assert cells(read(content)) == ROWS
    assert note in read.notes


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "\n",
        "# the end\n",
        "901,0.5,<0.1,.,a\n",
        "901,1,2\n",
        "901,1,2,.,NA\n",
        "0901,1,2,.,a\n",
    ],
)
def test_a_long_file_reads_as_a_short_one(read, ending):
    def lines(n):
        return "".join(f"{i},{t},{t / 4},.,a\n" for i in range(900 - n, 900) for t in (1, 2))

    short = read(f"Title\n{HEADER}\n{lines(2)}{ending}")
    notes = read.notes.count(".")
    long = read(f"Title\n{HEADER}\n{lines(400)}{ending}")
    assert cells(long)[-len(short) :] == cells(short)
    assert (len(long) - len(short), list(long.dtypes)) == (796, list(short.dtypes))
    assert read.notes.count(".") == notes


def test_the_c_column_and_commented_ids(read):
    assert cells(read("C,ID,TIME,DV\n.,1,0,2\nC,1,1,9\n,1,2,3"), "DV") == [2, 3]
    assert cells(read("ID,TIME,DV\nA,0,2\nC,0,9\nC1,0,3"), "ID") == ["A", "C", "C1"]
    unclear = "ID,TIME,DV\n1,0,2\n2,0,3\nC3,0,9"
    with pytest.raises(spx.FileError, match="comment='C'"):
        read(unclear)
    assert cells(read(unclear, comment="C"), "ID") == [1, 2]
    assert cells(read(unclear, comment="#"), "ID") == ["1", "2", "C3"]


@pytest.mark.parametrize(
    "ids", [["007", "7"], ["1.1", "1.10"], ["2-1", "1D2"], ["1" * 20, "1" * 19 + "2"]]
)
def test_ids_keep_their_spelling(read, ids):
    assert cells(read("ID,TIME,DV\n" + "".join(f"{i},0,1\n" for i in ids)), "ID") == ids


def test_na_is_a_label_where_the_file_marks_gaps_otherwise(read):
    assert cells(read("ID,TIME,DV,AREA\n1,0,.,NA\n2,0,1,EU"), "AREA") == ["NA", "EU"]
    assert cells(read("ID,TIME,DV,AREA\n1,0,NA,NA\n2,0,1,EU"), "AREA") == [None, "EU"]


def test_stand_ins_for_missing_are_missing_only_on_request(read):
    text = "ID,TIME,DV,WT\n1,0,ND,-99\n2,0,1,70"
    assert cells(read(text, missing="ND"), "WT") == [-99, 70]
    assert "missing=[-99" in read.notes
    assert cells(read(text, missing=[-99, "ND"]), "DV", "WT") == [(None, None), (1, 70)]


def test_headings_with_units_and_roles_declared_in_the_call(read):
    frame = read("Subject ID,Time (h),Conc [ng/mL],Mass\n1,0,2,70", covariates="Mass")
    assert frame.pmx.roles.columns() == ["Subject ID", "Time (h)", "Conc [ng/mL]", "Mass"]
    assert cells(read("who,when,what\n1,08:00,2\n1,09:30,3", id="who", time="when"), "when") == [
        0,
        1.5,
    ]
    assert read("ID,TIME,CONC,Y\n1,0,2,3").pmx.with_roles(dv="Y").pmx.roles.dv == "Y"
    assert cells(read('"ID" "TIME" "DV"\n"1" 7 0 2\n"2" 7 1 3'), "ID", "DV") == [(7, 2), (7, 3)]


def test_fortrans_short_exponent_is_read_with_a_warning(read):
    assert cells(read("ID,TIME,DV\n1,0,2-1"), "DV") == [0.2]
    assert "'2-1'" in read.notes


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            "ID,TIME,DV\n1,0,2\n1,1,lost\n1,2,n.d.",
            {},
            r"'DV'.*'lost', 'n.d.' on lines 3, 4.*missing=",
        ),
        ("ID,TIME,DV\n1,0,BLQ\n1,1,<LLOQ", {}, r"'DV'.*'BLQ', '<LLOQ' on lines 2, 3.*lloq="),
        ("ID,TIME,DV\n1,0,<1\n1,1,lost", {}, "'lost' on line 3"),
        ("ID;TIME;DV\n1;0;1,250", {}, "'1,250' on line 2.*decimal="),
        ("1,0,2\n1,1,3", {}, "names=.*control="),
        ("1,0,2\n1,1,3", {"names": "ID TIME DV AMT"}, "4 names"),
        ("ID,TIME,DV\n1,0,2\n1,1,2,5\n1,2,3", {}, "more cells.*line 3"),
        ("ID TIME DV AMT\n1 0 2 .\n1 1 2\n1 2 3 .", {}, "fewer cells.*line 3"),
        ('ID,TIME,DV,N\n1,0,2,"a\n1,1,2,b\n1,2,2,c', {}, "quote opens on line 2"),
        ("ID,TIME,DV,DV\n1,0,2,3", {}, "Two different columns"),
        ("ID,TIME,DV\n", {}, "no rows"),
        ("", {}, "no rows"),
        (b"\0\1\2" * 50, {}, "not text"),
        (b"ID,TIME,DV\n1,0,\x81\x8d", {}, "encoding="),
        (CLEAN, {"encoding": "klingon"}, "klingon"),
        (CLEAN, {"seperator": ";"}, "Did you mean 'separator'"),
        (CLEAN, {"date_order": "dym"}, "date_order"),
        (CLEAN, {"lloq": "LOQ"}, "lloq='LOQ' is not a column"),
        (CLEAN, {"lloq": [1]}, "lloq must be a number"),
        (None, {}, "There is no file"),
        ("junk", {"name": "pk.xlsx"}, "not a workbook"),
        ("junk", {"name": "pk.xpt"}, "SAS"),
        ("junk", {"name": "pk.sas7bdat"}, "SAS"),
        ("junk", {"name": "pk.parquet"}, "not Parquet"),
        ("$PROBLEM", {"name": "run.mod"}, "INPUT"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, content, options, message):
    with pytest.raises(spx.PmxError, match=message):
        read(content, **options)


def test_options_settle_the_text(read):
    assert cells(read("ID;TIME;DV\n1;0;1,250", decimal=","), "DV") == [1.25]
    assert cells(read("ID;TIME;DV\n1;0;1,250", decimal="."), "DV") == [1250]
    russian = CLEAN.replace("Genève", "Тверь").replace("Köln", "Омск").encode("cp1251")
    assert cells(read(russian, encoding="cp1251"), "SITE")[0] == "Тверь"
    assert list(read("1,0,2,9\n1,1,3,9", names="ID TIME DV").columns)[2:] == ["DV", "column_4"]


@pytest.mark.parametrize(
    ("columns", "low", "options"),
    [
        ("DV", "<0.1", {}),
        ("DV", "BLQ", {"lloq": 0.1}),
        ("DV", "< lloq", {"lloq": {"DV": 0.1}}),
        ("DV,LLOQ", "BQL,0.1", {}),
        ("DV,BLQ", ".,1", {"blq": "BLQ", "lloq": 0.1}),
        ("DV,BLQ", "0.1,1", {"blq": "BLQ", "lloq": "DV"}),
        ("DV,BLQFL,ALLOQ", "0,Y,0.1", {"blq": "BLQFL"}),
        ("DV,LOW", "0.04,0.1", {"lloq": "LOW"}),
        ("DV", "0", {"lloq": 0.1}),
    ],
)
def test_every_way_of_marking_blq_gives_cens_with_the_limit_in_dv(read, columns, low, options):
    rest = ",0" * columns.count(",")
    frame = read(f"ID,TIME,AMT,{columns}\n1,0,9,0{rest}\n1,1,.,5{rest}\n1,9,.,{low}", **options)
    assert cells(frame, "DV", "CENS") == [(0, 0), (5, 0), (0.1, 1)]
    assert frame.pmx.validate().pmx.roles.cens == "CENS"


def test_limits_above_and_by_endpoint(read):
    assert cells(read("ID;TIME;DV\n1;0;>500\n1;1;<0,5"), "DV", "CENS") == [(500, -1), (0.5, 1)]
    text = "ID,TIME,DV,DVID\n1,0,0.2,1\n1,0,0.2,2"
    assert cells(read(text, lloq={1: 0.5}), "DV", "CENS") == [(0.5, 1), (0.2, 0)]
    with pytest.raises(spx.FileError, match="by endpoint"):
        read(text, lloq=0.5)
    assert "CENS" not in read("ID,TIME,DV,BLQ\n1,0,0,1").columns
    assert "blq='BLQ'" in read.notes


@pytest.mark.parametrize(
    ("name", "days", "options"),
    [
        ("DATE", ("2024-02-28", "2024-03-01"), {}),
        ("DATE", ("28.02.2024", "01.03.2024"), {}),
        ("DATE", ("2/28/2024", "3/1/2024"), {}),
        ("DATE", ("28FEB2024", "01MAR2024"), {}),
        ("DATE", ("28-Feb-24", "1-Mar-24"), {}),
        ("DATE", ("20240228", "20240301"), {}),
        ("DATE", ("1", "3"), {}),
        ("DATE", ("01/02/2024", "03/02/2024"), {"date_order": "dmy"}),
        ("DAT1", ("31/12/99", "02/01/00"), {}),
        ("DAT3", ("2024/01/02", "2024/03/02"), {}),
        ("DAY", ("1", "3"), {"date": "DAY"}),
    ],
)
def test_dates_and_clock_times_become_hours(read, name, days, options):
    text = f"ID,{name},TIME,DV\n1,{days[0]},20:00,1\n1,{days[1]},8:30,2\n2,{days[1]},9:00 PM,3"
    assert cells(read(text, **options), "TIME") == [0, 36.5, 0]


def test_other_forms_of_time(read):
    stamps = "ID,TIME,DV\n1,2024-03-31T01:00+01:00,1\n1,2024-03-31T03:00:36+02:00,2"
    assert cells(read(stamps), "TIME") == [0, 1.01]
    assert cells(read("ID,TIME,DV,II\n1,8,1,12:30\n1,9:15,2,."), "TIME", "II")[:2] == [
        (0, 12.5),
        (1.25, None),
    ]
    elapsed = "ID,DATE,TIME,DV\n1,2024-01-01,2,1\n1,2024-01-03,50,2"
    assert cells(read(elapsed), "TIME") == [2, 50]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "DATE,TIME\n1,1,01/02/2024,8:00\n1,1,03/02/2024,8:00",
            "'03/02/2024' on line 3.*date_order",
        ),
        ("DATE,TIME\n1,1,2024-02-30,8:00", "no date"),
        ("DAY,TIME\n1,1,1,23:00\n1,1,2,1:00", "line 3.*date="),
        ("DATE,TIME\n1,1,1,9\n1,1,2,8", "date='DATE'"),
        ("TIME\n1,1,8:00\n1,1,8:75", "'8:75'"),
    ],
)
def test_ambiguous_times_are_never_guessed(read, rows, message):
    with pytest.raises(spx.FileError, match=message):
        read("ID,DV," + rows)


def test_a_dose_and_a_value_on_one_row_need_a_choice(read):
    text = "ID,TIME,DV,AMT\n1,0,0,9\n1,12,4,9"
    with pytest.raises(spx.FileError, match=r"line 3.*dose_with_dv"):
        read(text)
    expected = {
        "split": [(4, None), (None, 9)],
        "both": [(4, 9)],
        "dose": [(None, 9)],
        "observation": [(4, None)],
    }
    for choice, rows in expected.items():
        assert cells(read(text, dose_with_dv=choice), "DV", "AMT") == [(0, 9), *rows]


def test_reused_ids_are_left_until_the_caller_chooses(read):
    text = "ID,TIME,DV\n1,8:00,1\n2,8:00,2\n1,9:00,3"
    assert cells(read(text), "ID") == [1, 2, 1]
    assert cells(read(text, ids="split"), "ID", "TIME") == [(1, 0), (2, 0), (3, 0)]
    assert cells(read(text, ids="merge"), "ID", "TIME") == [(1, 0), (1, 1), (2, 0)]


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


def nonmem_table(rows, number="{:12.4E}", title="TABLE NO.  1\n", names="ID TIME DV MDV DV"):
    return f"{title} {names}\n" + "".join("".join(map(number.format, row)) + "\n" for row in rows)


OUTPUT = [(1, 0, 0, 1, 0), (1, 1, 2.5, 0, 2.5), (2, 0, 0, 1, 0), (2, 1, 3.5, 0, 3.5)]


@pytest.mark.parametrize("number", ["{:12.4E}", "{:9.3f}"])
@pytest.mark.parametrize("title", ["TABLE NO.  1\n", ""])
def test_table_output_with_a_page_break_and_dv_twice(read, number, title):
    pages = nonmem_table(OUTPUT[:3], number, title) + nonmem_table(OUTPUT[3:], number, title)
    assert cells(read(pages, "sdtab1")) == [row[:4] for row in OUTPUT]


def test_simulation_replicates_are_told_from_page_breaks(read):
    replicate = nonmem_table(OUTPUT[:3]) + nonmem_table(OUTPUT[3:])
    assert cells(read(replicate * 3, "simtab"), "REPLICATE") == [1] * 4 + [2] * 4 + [3] * 4
    assert "3 simulation replicates" in read.notes


def test_replicates_of_one_subject_at_other_times(read):
    parts = (nonmem_table([(1, 0, 5), (1, t, 4)], names="ID TIME DV") for t in (1, 2, 3))
    assert cells(read("".join(parts)), "REPLICATE") == [1, 1, 2, 2, 3, 3]


def test_table_output_without_standard_names_or_with_commas(read):
    assert cells(read(nonmem_table([(1, 2)], names="KA V") * 2)) == [(1, 2), (1, 2)]
    long = "TABLE NO.  1\nTIME,ID,DV\n" + "".join(f"{t}.5,1,2.5\n" for t in range(400))
    assert len(read(long)) == 400


def test_nonmems_own_files_follow_its_rules(read):
    simulated = nonmem_table([(1, 0, 7, 9), (1, 1, 5, 0)], names="ID TIME DV AMT")
    assert cells(read(simulated), "DV") == [None, 5]
    assert cells(read("1 0 2 9\n1 1 3\n1 2 4 9", names="ID TIME DV X"), "X") == [9, None, 9]
    assert cells(read("ID,TIME,DV\n1,0,2,7\n1,1,3,8"), "column_4") == [7, 8]
    assert "past the header" in read.notes


def test_table_output_warns_of_what_printing_lost(read):
    read(nonmem_table([(99_999, 0, 1, 100_001), (99_999, 1, 0, 100_002)], names="ID TIME DV ROW"))
    assert "'ROW' has more digits" in read.notes
    assert "'ID' has more" not in read.notes
    assert "zeros of 'DV' on line 4" in read.notes


def test_excel(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "pk.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "See the next sheet")
        sheet = book.add_worksheet("Data")
        day, clock = (book.add_format({"num_format": form}) for form in ("dd/mm/yy", "hh:mm"))
        sheet.write(1, 1, "Study 12")
        sheet.write_row(3, 1, ["ID", "DATE", "TIME", "DV"])
        for row, (date, hour, dv) in enumerate([(1, 20, 1.25e-12), (2, 8, "<0.1"), (2, 9, "x")], 4):
            sheet.write_row(row, 1, ["007", None, None, dv])
            sheet.write_datetime(row, 2, datetime.date(2024, 2, date), day)
            sheet.write_datetime(row, 3, datetime.time(hour, 20), clock)
    with pytest.raises(spx.FileError, match="'x' on row 7"):
        read(None, "pk.xlsx")
    frame = read(None, "pk.xlsx", missing="x")
    assert cells(frame, "ID", "TIME", "DV") == [
        ("007", 0, 1.25e-12),
        ("007", 12, 0.1),
        ("007", 13, None),
    ]
    with pytest.raises(spx.FileError, match="Did you mean 'Data'"):
        read(None, "pk.xlsx", sheet="data")


def test_a_failed_formula_is_not_taken_for_a_gap(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "pk.xlsx") as book:
        sheet = book.add_worksheet()
        for row, values in enumerate([("ID", "TIME", "DV"), (1, 0), (1, 1)], 1):
            sheet.write_row(row, 2, values)
        sheet.write_formula(2, 4, "=NA()", value="#N/A")
        sheet.write_formula(3, 4, "=1/0", value="#DIV/0!")
    with pytest.raises(spx.FileError, match=r"'DV'.*'#ERROR' on row 4"):
        read(None, "pk.xlsx")


def test_labels_typed_in_two_ways_are_pointed_out(read):
    frame = read("ID,TIME,DV,SEX\n1,0,1,Male\n2,0,1,male.\n3,0,1,n\u00e9e\n4,0,1,ne\u0301e")
    assert cells(frame, "SEX") == ["Male", "male.", "née", "née"]
    assert "kept apart: 'Male', 'male.'" in read.notes


def test_a_workbook_with_two_tables_needs_a_choice(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "pk.xlsx") as book:
        for dv in (1, 2):
            pl.DataFrame({"ID": 1, "TIME": 0, "DV": dv}).write_excel(book, f"Part {dv}")
    with pytest.raises(spx.FileError, match="sheet="):
        read(None, "pk.xlsx")
    assert cells(read(None, "pk.xlsx", sheet="Part 2")) == [(1, 0, 2)]


def test_parquet_from_elsewhere_is_converted_like_any_file(read, tmp_path):
    stamps = [datetime.datetime(2024, 1, day, 8) for day in (1, 2)]
    pl.DataFrame({"ID": 1, "TIME": stamps, "DV": ["2", "<1"]}).write_parquet(tmp_path / "pk.pq")
    assert cells(read(None, "pk.pq")) == [(1, 0, 2, 0), (1, 24, 1, 1)]


def test_sas_transport_in_cdisc_names(read, tmp_path):
    columns = {
        "USUBJID": "01-7",
        "AFRLT": [0, 0.5],
        "AVAL": [None, 2],
        "EVID": [1, 0],
        "AMT": [5, 0],
    }
    pyreadstat.write_xport(pd.DataFrame(columns), tmp_path / "adppk.XPT", file_format_version=5)
    frame = read(None, "adppk.XPT")
    assert cells(frame.pmx.observations()) == [("01-7", 0.5, 2, 0, 0)]
