import pytest
from event_tables import cells

import synpmx_frames as spx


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
        ("DAY", ("1", "3"), {}),
        ("DAY", ("-1", "1"), {"date": "DAY"}),
        ("ADY", ("-1", "2"), {"date": "ADY"}),
        ("DATE", ("04MAR2024", "2024-03-06"), {}),
        ("DATE", ("Mar 4 2024", "20240306"), {}),
        ("DATE", ("04MAR2024", "06/03/2024"), {"date_order": "dmy"}),
        ("DATE", ("30 Sept 2024", "2 October 2024"), {}),
        ("DATE", ("10/30", "11/1"), {}),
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
        ("TIME\n1,1,23:00\n1,1,1:00", "line 3.*date="),
        ("Study Day,TIME\n1,1,1,8:00\n1,1,2,9:00", "'Study Day'.*line 3.*date="),
        ("VISIT,TIME\n1,1,a,8:00\n1,1,b,9:00", "'VISIT'.*date="),
        ("WHEN,TIME\n1,1,04MAR2024,8:00\n1,1,05MAR2024,9:00", "'WHEN'.*date="),
        ("DATE,ADY,TIME\n1,1,2024-01-01,1,8:00\n1,1,2024-01-01,2,9:00", "'ADY'.*date="),
        ("DAY,TIME\n1,1,1,8:00\n1,1,2,33:00", "'33:00'.*date=False"),
        ("DAY,TIME\n1,1,-1,8:00\n1,1,1,8:00", "day 0"),
        ("DATE,TIME\n1,1,2024-03-04,0800\n1,1,2024-03-04,1030", "'0800'.*hh:mm"),
        ("DATE,TIME\n1,1,2024-03-04,1030\n1,1,2024-03-05,900", "time of day"),
        ("DATE,TIME\n1,1,2024-03-04,8\n1,1,2024-03-05,11", "time of day"),
        ("DATE,TIME\n1,1,13/03/2024,8:00\n1,1,03/14/2024,8:00", "no date"),
        ("DATE,TIME\n1,1,1,8:00\n1,1,2024-03-05,8:00", "one form"),
        ("DATE,TIME\n1,1,2/28,8:00\n1,1,3/1,8:00", "its year"),
        ("DATE,TIME\n1,1,12/31,8:00\n1,1,1/1,8:00", "year"),
        ("TIME\n1,1,2024-03-04\n1,1,2024-03-04T10:00", "without a time of day.*line 2"),
        ("TIME\n1,1,2024-03-04T08:00\n1,1,10:00", "without a date"),
        ("TIME\n1,1,2024-03-04T08:00+02:00\n1,1,2024-03-04T10:00", "time zone"),
        ("DATE,TIME\n1,1,1,9\n1,1,2,8", "date='DATE'"),
        ("TIME\n1,1,8:00\n1,1,8:75", "'8:75'"),
    ],
)
def test_ambiguous_times_are_never_guessed(read, rows, message):
    with pytest.raises(spx.FileError, match=message):
        read("ID,DV," + rows)


def test_clock_times_count_the_day_beside_them(read):
    text = "ID,DAY,TIME,AMT,DV\n1,1,08:00,100,.\n1,1,10:00,.,4\n1,2,11:00,.,1"
    assert cells(read(text), "TIME") == [0, 2, 27]
    assert cells(read(text, date=False), "TIME") == [0, 2, 3]


@pytest.mark.parametrize("times", [("0800", "1030"), ("800", "1030")])
def test_clock_times_without_a_colon_are_not_taken_for_hours(read, times):
    text = "ID,DV,D,TIME\n1,1,1,{}\n1,1,1,{}".format(*times)
    with pytest.raises(spx.FileError, match="hh:mm"):
        read(text, date="D")
    assert cells(read(text, date=False), "TIME") == [800, 1030]


def test_dates_alone_are_whole_days_with_a_note(read):
    assert cells(read("ID,DV,TIME\n1,1,04MAR2024\n1,1,06MAR2024"), "TIME") == [0, 48]
    assert "no times of day" in read.notes


@pytest.mark.parametrize("reset", [3, 4])
def test_the_clock_starts_again_at_a_reset(read, reset):
    rows = ["1,8:00,1", "1,10:00,0", f"9,7:30,{reset}", "9,9:00,0"]
    dated = "ID,DV,DAY,TIME,EVID\n" + "".join(f"1,1,{row}\n" for row in rows)
    assert cells(read(dated), "TIME") == [0, 2, 0, 1.5]
    assert cells(read(dated.replace("DAY", "X")), "TIME") == [0, 2, 0, 1.5]
