import pytest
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


def test_labels_typed_in_two_ways_are_pointed_out(read):
    frame = read("ID,TIME,DV,SEX\n1,0,1,Male\n2,0,1,male.\n3,0,1,n\u00e9e\n4,0,1,ne\u0301e")
    assert cells(frame, "SEX") == ["Male", "male.", "née", "née"]
    assert "kept apart: 'Male', 'male.'" in read.notes


@pytest.mark.parametrize("n", [1, 7, 50, 400])
@pytest.mark.parametrize(("saved", "named"), [("utf-8", None), ("utf-8-sig", "utf-8-sig")])
def test_valid_utf_8_is_trusted(read, n, saved, named):
    text = "ID,TIME,DV,NOTE\n" + "1,0,.,.\n" * n + "1,1,.,≤LOQ\n"
    assert cells(read(text.encode(saved), encoding=named), "NOTE")[-1] == "≤LOQ"


@pytest.mark.parametrize("copies", [1, 200])
@pytest.mark.parametrize("codes", [["1E1", "1D1"], ["1e1", "10"], ["2E3", "20E2"]])
def test_codes_that_look_like_exponents_stay_apart(read, codes, copies):
    rows = "".join(f"{i},0,1,{code}\n" for i, code in enumerate(codes * copies))
    frame = read("ID,TIME,DV,SITE\n" + rows, covariates="SITE")
    assert cells(frame, "SITE") == cells(frame.pmx.subjects(), "SITE") == codes * copies


@pytest.mark.parametrize(
    ("cell", "options"),
    [("BLQ,0", {"lloq": 1}), (".,1", {"lloq": 1, "blq": "F"}), ("ALQ,0", {"uloq": 1})],
)
def test_one_limit_is_not_applied_to_two_endpoints(read, cell, options):
    text = f"ID,TIME,DVID,DV,F\n1,0,1,{cell}\n1,0,2,"
    assert cells(read(text + "5,0", **options), "DV") == [1, 5]
    with pytest.raises(spx.FileError, match="by endpoint"):
        read(text + cell, **options)


def test_pmetrics(read):
    frame = read(
        "POPDATA DEC_11\n#ID,EVID,TIME,DUR,DOSE,ADDL,II,INPUT,OUT,OUTEQ\n"
        "a,1,0,0,600,-1,12,1,.,.\na,0,1,.,.,.,.,.,-99,1\na,0,2,.,.,.,.,.,4,1\n"
    )
    assert cells(frame, "ADDL", "SS", "OUT") == [(None, 1, None), (None, 0, None), (None, 0, 4)]
    assert frame.pmx.validate().pmx.roles.ss == "SS"


def test_gaps_as_people_type_them(read):
    frame = read("ID,TIME,AMT,DV,MDV\n1,0,9,-,1\n1,1,-,2,.")
    assert cells(frame.pmx.validate()) == [(1, 0, 9, None, 1), (1, 1, None, 2, 0)]
    assert cells(read("CID,TIME,DV\n1,0,2\nC1,1,9\n1,2,3"), "DV") == [2, 3]
    assert cells(read("ID,TIME,DV\nAB,0,2\nSD,0,9\nSD,1,3"), "ID") == ["AB", "SD", "SD"]
