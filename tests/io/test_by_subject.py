"""With `decimal=`, one person's cells change only that person's rows, as privacy needs."""

import csv
import io
import warnings

import polars as pl
import pytest
from event_tables import cells
from hypothesis import example, given, settings
from hypothesis import strategies as st

import synpmx_frames as spx
from synpmx_frames.privacy.reading import open_confidential

HEADER = ["ID", "DATE", "TIME", "AMT", "DV", "MDV", "WT", "REGION"]
TIMES = {"elapsed": ["0,5", "2,25", "26"], "clock": ["8:00", "10:15", "9:00"]}
ODD = [
    *("", ".", "NA", "-", "unknown", "1,5", "1.5", "1.250", "007", "1E1", "7D1", "-99", "2-1"),
    *("8:30", "0830", "2024-03-04T08:00", "13/03/2024", "03/13/2024", "5", "20240304"),
    *("BLQ", "<0,1", "#1", "C", "C1", "Total", "TIME", "é", "a;b", 'a"b', "1e400", "9" * 30),
]
STATED = {"decimal": ",", "date_order": "dmy", "separator": ";", "encoding": "utf-8"}


def person(name, times):
    rows = zip(
        ["04/03/2024"] * 2 + ["05/03/2024"], times, "9..", (".", "2,5", "0,05"), "100", strict=True
    )
    return [[name, *row, "70,5", "NA"] for row in rows]


@st.composite
def strangers(draw):
    rows = person("99", draw(st.sampled_from(list(TIMES.values()))))
    for _ in range(draw(st.integers(1, 2))):
        column, cell = draw(st.integers(0, len(HEADER) - 1)), draw(st.sampled_from(ODD))
        for row in rows[draw(st.integers(0, 2)) :]:
            row[column] = cell
    return rows


def changed(column, cell, rows=(0, 1, 2)):
    stranger = person("99", TIMES["elapsed"])
    for row in rows:
        stranger[row][HEADER.index(column)] = cell
    return stranger


def seen_by_an_engine(folder, library, rows, options):
    text = io.StringIO()
    csv.writer(text, delimiter=";").writerows([HEADER, *rows])
    (folder / "pk.csv").write_text(text.getvalue(), encoding="utf-8", newline="")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", spx.PmxWarning)
        source = open_confidential(spx.read(folder / "pk.csv", library, **options))
    numeric = [source.numbers(name) for name in ("TIME", "AMT", "DV", "MDV", "WT")]
    table = pl.DataFrame([source.identifiers("ID"), *numeric, source.labels(["REGION"])])
    cens = source.numbers(source.roles.cens) if source.roles.cens else pl.lit(0.0)
    return table.with_columns(cens=cens).filter(pl.col("ID").is_in(["11", "12"])).rows()


@settings(max_examples=40)
@example(stranger=changed("WT", "unknown"), kind="elapsed", position=6, more={})
@example(stranger=changed("TIME", "8:30", [1]), kind="elapsed", position=6, more={})
@example(stranger=changed("DV", "BLQ", [1]), kind="elapsed", position=0, more={"lloq": 0.1})
@example(stranger=changed("AMT", "NA", [1, 2]), kind="clock", position=0, more={})
@given(
    stranger=strangers(),
    kind=st.sampled_from(list(TIMES)),
    position=st.sampled_from([0, 3, 6]),
    more=st.sampled_from([{}, {"lloq": 0.1}, {"missing": -99}]),
)
def test_one_more_person_changes_nobody_else(
    tmp_path_factory, library, stranger, kind, position, more
):
    folder, options = tmp_path_factory.getbasetemp(), STATED | more
    rows = person("11", TIMES[kind]) + person("12", TIMES[kind])
    before = seen_by_an_engine(folder, library, rows, options)
    assert [row[5:7] for row in before] == [(70.5, "NA")] * 6
    rows[position:position] = stranger
    try:
        after = seen_by_an_engine(folder, library, rows, options)
    except spx.PmxError:  # then nothing is released
        return
    assert after == before


@pytest.mark.parametrize("row", ["9,0,NA,70,NA", "9,8:30,1,unknown,1", "9,0,.,-,EU"])
def test_a_long_file_is_read_by_subject_too(read, row):
    rows = "".join(f"{i},2,.,70.5,NA\n{i},3,1,70.5,NA\n" for i in range(10, 200))
    header = "ID,TIME,DV,WT,REGION\n"
    for text in (header + rows, f"{header}{row}\n{rows}"):
        assert (
            cells(read(text, decimal="."), "TIME", "REGION")[-380:] == [(2, "NA"), (3, "NA")] * 190
        )


def test_a_stranger_is_read_and_not_refused(read):
    text = "ID;TIME;DV;WT;REGION\n9;8:00;NA;unknown;NA\n9;9:30;1;unknown;NA\n"
    text += "1;2;.;70,5;NA\n1;3;2,5;70,5;NA"
    assert cells(read(text, decimal=","), "TIME", "WT", "REGION") == [
        (0, "unknown", None),
        (1.5, "unknown", None),
        (2, "70.5", "NA"),
        (3, "70.5", "NA"),
    ]


@pytest.mark.parametrize("first", ["C", "#1"])
def test_what_only_the_whole_file_could_settle_is_asked_for(read, first):
    with pytest.raises(spx.FileError, match="comment="):
        read(f"ID,TIME,DV\n{first},0,1\n#2,0,1\n3,0,1", decimal=".")
