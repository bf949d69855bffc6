import datetime
import gzip

import pandas as pd
import polars as pl
import pyreadstat
import pytest
import rdata
import xlsxwriter
from event_tables import cells

import synpmx_frames as spx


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


@pytest.mark.parametrize("form", ["[h]:mm", "hh:mm"])
@pytest.mark.parametrize("date_1904", [False, True])
def test_excel_durations_are_hours(read, tmp_path, form, date_1904):
    hours = [0, 1.5, 12, 24, 36, *[0.5] * (form == "[h]:mm")]
    with xlsxwriter.Workbook(tmp_path / "pk.xlsx", {"date_1904": date_1904}) as book:
        sheet, style = book.add_worksheet(), book.add_format({"num_format": form})
        sheet.write_row(1, 1, ["ID", "DV", "TIME"])
        for row, hour in enumerate(hours):
            sheet.write_row(row + 2, 1, [1 + row // 5, 2])
            sheet.write_number(row + 2, 3, hour / 24, style)
    assert cells(read(None, "pk.xlsx"), "TIME") == hours


@pytest.mark.parametrize("stored", ["", 0])
def test_a_formula_that_was_never_calculated_is_named(read, tmp_path, stored):
    with xlsxwriter.Workbook(tmp_path / "pk.xlsx") as book:
        book.add_worksheet("Notes").write_formula(0, 0, "=1", value="")
        for name, value in (("R&D", stored), ("Done", 2)):
            sheet = book.add_worksheet(name)
            sheet.write_row(0, 0, ["ID", "TIME", "DV"])
            sheet.write_row(1, 0, [1, 0])
            sheet.write_formula(1, 2, "=1+1", value=value)
    with pytest.raises(spx.FileError, match="formula in cell C2"):
        read(None, "pk.xlsx", sheet="R&D")
    assert cells(read(None, "pk.xlsx", sheet="Done")) == [(1, 0, 2)]


def test_r_data(read, tmp_path):
    table = pd.DataFrame({"ID": [1, 1], "TIME": [0, 1.5], "DV": [None, 2.0]})
    table["SEX"] = pd.Categorical(["M", "F"])
    rows = [(1, 0, None, "M"), (1, 1.5, 2, "F")]
    rdata.write_rds(tmp_path / "pk.rds", table)
    assert cells(read(None, "pk.rds")) == rows
    rdata.write_rda(tmp_path / "pk.rda", {"pk": table, "pd": table.head(1), "n": 2})
    assert cells(read(None, "pk.rda", sheet="pk")) == rows
    with pytest.raises(spx.FileError, match=r"pk, pd\. Choose one with sheet="):
        read(None, "pk.rda")
    with pytest.raises(spx.FileError, match="as R data"):
        read("junk", "pk.rds")


def test_compressed_text(read, tmp_path):
    packed = gzip.compress(b"ID,TIME,DV\n1,0,2\n")
    read(packed, "pk.csv.gz").pmx.write(tmp_path / "out.csv.gz", standard=False)
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()) == b"ID,TIME,DV\n1,0,2\n"
    with pytest.raises(spx.FileError, match="cut short"):
        read(packed[:-9], "pk.csv.gz")


@pytest.mark.filterwarnings("ignore::synpmx_frames.PmxWarning")
@pytest.mark.parametrize(("name", "version"), [("WT", b"LIBRARY"), ("BODYWEIGHT", b"LIBV8")])
def test_column_labels_go_from_sas_through_generation_to_sas(read, tmp_path, name, version):
    labels = {"DV": "Concentration (mg/L)", name: "Weight (kg)"}
    source = spx.example(20).rename(columns={"WT": name})
    pyreadstat.write_xport(source, tmp_path / "pk.xpt", column_labels=labels)
    synthetic = read(None, "pk.xpt", covariates=name).pmx.avatar(seed=1)
    synthetic.pmx.write(tmp_path / "kept.parquet")
    read(None, "kept.parquet").pmx.write(tmp_path / "out.xpt")
    about = pyreadstat.read_xport(tmp_path / "out.xpt")[1]
    assert {k: v for k, v in about.column_names_to_labels.items() if v} == labels
    assert cells(read(None, "out.xpt")) == cells(synthetic)
    assert version in (tmp_path / "out.xpt").read_bytes()[:80]


def test_sas_gets_dates_as_dates_and_no_name_that_it_cannot_have(make, read, tmp_path):
    day, moment = datetime.date(2024, 3, 4), datetime.datetime(2024, 3, 4, 8, 30)
    frame = make({"ADT": [day, None], "ADTM": [moment, None], "N": [1, None], "T": ["é", None]})
    frame.pmx.write(tmp_path / "adsl.xpt")
    assert cells(read(None, "adsl.xpt")) == cells(frame)
    with pytest.raises(spx.FileError, match=r"'Time \(h\)', 'a', 'A'"):
        make({"Time (h)": [1], "a": [1], "A": [1]}).pmx.write(tmp_path / "bad.xpt")
    assert not (tmp_path / "bad.xpt").exists()
