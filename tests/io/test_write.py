import json
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from event_tables import cells, studies, table
from hypothesis import given
from hypothesis import strategies as st

import synpmx_frames as spx
from synpmx_frames.table.frames import metadata_of, take
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.provenance import mark_synthetic

PLAIN = table("subject time conc amt day\n1 0 . 100 3\n1 1.5 0.25 . .\n1 2 . . 4")
LABELS = st.text("ab é,;\"'=+-@#\n", min_size=1, max_size=5).filter(lambda s: s == s.strip())


@pytest.fixture
def written(tmp_path):
    """Write a frame, and give the file's lines and what the writer reported."""

    def run(frame, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            frame.pmx.write(tmp_path / "pk.csv", **options)
        return (tmp_path / "pk.csv").read_text().splitlines(), " ".join(
            str(w.message) for w in caught
        )

    return run


def test_csv_has_standard_names_integers_dots_and_explicit_evid_and_mdv(make, written):
    assert written(make(PLAIN)) == (
        ["ID,TIME,DV,AMT,day,EVID,MDV", "1,0,.,100,3,1,1", "1,1.5,0.25,.,.,0,0", "1,2,.,.,4,0,1"],
        "",
    )
    assert written(make(PLAIN), standard=False)[0][:2] == [
        "subject,time,conc,amt,day",
        "1,0,.,100,3",
    ]


def test_no_number_is_longer_than_nonmem_allows(make, written):
    values = [-1.2345678901234567e-300, -1.2345678901234567e-5, 1e22, 1 / 3, -123456789012345.67]
    lines, _ = written(make(pl.DataFrame({"ID": 1, "TIME": range(5), "DV": values})))
    fields = [line.split(",")[2] for line in lines[1:]]
    assert list(map(float, fields)) == values
    assert max(map(len, fields)) <= 24


def test_what_nonmem_would_misread_is_mended_or_reported(make, written):
    frame = make(table("ID TIME DV AMT MDV WT RATE\n1 0 4 9 0 . 1\n1 1 . . 0 . 1"))
    lines, notes = written(frame.pmx.with_roles(rate=None))
    assert lines == [
        "ID,TIME,DV,AMT,MDV,WT,RATE_,EVID",
        "1,0,4,.,0,.,1,0",
        "1,0,.,9,1,.,1,1",
        "1,1,.,.,1,.,1,0",
    ]
    assert "missing values of WT as 0" in notes
    assert "MDV is corrected in rows 1" in notes


def test_classic_rxode2_codes_become_plain_doses(make, written):
    classic = table("ID TIME DV AMT EVID\n1 0 0 5 201\n1 1 0 30 10101\n1 2 7 0 0\n1 3 0 -30 10101")
    assert written(make(classic))[0] == [
        "ID,TIME,DV,AMT,EVID,MDV,CMT,RATE",
        "1,0,0,5,1,1,2,0",
        "1,1,0,60,1,1,1,30",
        "1,2,7,0,0,0,0,0",
    ]


def test_text_is_kept_or_coded_on_request(make, written):
    frame = make(table("ID TIME DV SEX\nb 0 1 male\na 0 2 female"))
    lines, notes = written(frame)
    assert (lines[1], "codes=True" in notes) == ("b,0,1,male,0,0", True)
    lines, notes = written(frame, codes=True)
    assert lines[1:] == ["1,0,1,2,0,0", "2,0,2,1,0,0"]
    assert "1='female', 2='male'" in notes
    assert written(frame, codes={"SEX": {"male": 0, "female": 1}})[0][1] == "1,0,1,0,0,0"
    with pytest.raises(spx.OptionError, match="no number for 'female'"):
        written(frame, codes={"SEX": {"male": 0}})


def test_no_reserved_name_is_written_without_its_meaning(make, written):
    frame = make(table("ID TIME DV DATE dat2 L1 L2 CALL DROP\n1 24 1 2 2 5 1 x 0"))
    assert written(frame)[0][0] == "ID,TIME,DV,DATE_,dat2_,L1_,L2,CALL_,DROP_,EVID,MDV"
    assert "adds the days of 'DATE'" in written(frame, standard=False)[1]


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        (
            "AMT EVID SS ADDL II\n1 0 . 0 1 0 2 12\n1 1 . 0 4 0 0 0\n"
            "1 2 . 0 1 1 0 12\n1 3 . 5 1 0 0 12",
            "AMT,EVID,SS,ADDL,II,MDV 1,0,.,0,2,0,0,0,1 1,1,.,0,3,0,0,0,1 "
            "1,2,.,0,3,0,0,0,1 1,3,.,5,1,0,0,0,1",
        ),
        (
            "AMT CMT\n1 0 . 9 central\n1 1 . 9 depot\n1 2 4 . central",
            "AMT,CMT,EVID,MDV 1,0,.,9,2,1,1 1,1,.,9,1,1,1 1,2,4,.,2,0,0",
        ),
        (
            "AMT CMT\n1 0 . 9 lung\n1 2 4 . central",
            "AMT,CMT,EVID,MDV 1,0,.,9,1,1,1 1,2,4,.,2,0,0",
        ),
        (
            "AMT TINF\n1 0 . 9 2\n1 2 4 . .",
            "AMT,DUR_,EVID,MDV,RATE 1,0,.,9,2,1,1,4.5 1,2,4,.,.,0,0,0",
        ),
        ("PARAMCD\n1 0 54 DOSE\n1 2 4 XAN", "DVID,AMT,EVID,MDV 1,0,.,.,54,1,1 1,2,4,1,.,0,0"),
    ],
)
def test_codes_gives_doses_as_nonmem_takes_them(make, written, rows, lines):
    assert (
        written(make(table("ID TIME DV " + rows)), codes=True)[0] == f"ID,TIME,DV,{lines}".split()
    )


def test_codes_leaves_no_blank_to_shift_the_columns(make, written):
    frame = make({"ID": [1], "TIME": [0], "DV": [1], "Arm (name)": ["10 mg"], "2nd": ["1 2"]})
    assert written(frame, codes=True)[0] == ["ID,TIME,DV,Arm_name_,X2nd_,EVID,MDV", "1,0,1,1,1,0,0"]


@pytest.mark.filterwarnings("ignore::synpmx_frames.PmxWarning")
def test_a_source_and_its_avatars_have_one_key(make, written):
    race = pl.when(pl.col("ID") == 1).then(pl.lit("AAA")).when(pl.col("ID") < 8).then(pl.lit("ZZ"))
    study = spx.example(30, library="polars").with_columns(RACE=race.otherwise(pl.lit("WHITE")))
    source = make(pl.DataFrame(study)).pmx.with_roles(covariates="RACE")

    def key(frame):
        codes = pl.read_csv("\n".join(written(frame, codes=True)[0]).encode(), infer_schema=False)
        return dict(zip(cells(frame, "RACE"), map(int, codes["RACE"]), strict=True))

    assert key(source) == {"WHITE": 1, "ZZ": 2, "AAA": 3}
    synthetic = source.pmx.avatar(60, seed=1)
    assert key(synthetic) == {"WHITE": 1, "ZZ": 2}
    assert "AAA" not in metadata_of(synthetic).to_json()
    part = take(synthetic, np.flatnonzero(np.array(cells(synthetic, "RACE")) == "ZZ"))
    assert key(part) == {"ZZ": 2}


def test_text_stays_text_in_a_spreadsheet(make, written, tmp_path):
    frame = make({"ID": [1, 2], "TIME": [-1, 0], "DV": [1, 2], "=A1": ["=1+1", "@x"]})
    lines, _ = written(frame, standard=False)
    assert lines == ["ID,TIME,DV,'=A1", "1,-1,1,'=1+1", "2,0,2,'@x"]
    assert cells(spx.read(tmp_path / "pk.csv"), "=A1") == ["=1+1", "@x"]


@pytest.mark.filterwarnings("ignore::synpmx_frames.PmxWarning")
@pytest.mark.parametrize("name", ["pk.csv", "pk.tsv", "pk.parquet"])
@given(study=studies(), label=LABELS)
def test_write_then_read_gives_the_same_table(make, library, tmp_path_factory, name, study, label):
    path, frame = (
        tmp_path_factory.getbasetemp() / name,
        make(study.with_columns(NOTE=pl.lit(label))),
    )
    frame.pmx.write(path)
    back = spx.read(path, library)
    assert (list(back.columns), cells(back)) == (list(frame.columns), cells(frame))


@pytest.mark.parametrize("reader", ["pandas", "polars"])
def test_parquet_keeps_roles_and_provenance_across_libraries(make, tmp_path, reader):
    arms = pl.Series(["b", "a", None], dtype=pl.Enum(["b", "a"]))
    frame = make(PLAIN.with_columns(arm=arms))
    frame = mark_synthetic(frame, Metadata({"keep": ("day",)}), "test", {"k": 5}, seed=7)
    frame.pmx.write(tmp_path / "pk.parquet")
    back = spx.read(tmp_path / "pk.parquet", reader)
    assert (back.pmx.roles, back.pmx.provenance) == (frame.pmx.roles, frame.pmx.provenance)
    assert back.pmx.provenance.unchanged
    if isinstance(back, type(frame)):
        assert list(back.dtypes) == list(frame.dtypes)


def test_parquet_leaves_the_index_and_other_attrs_behind(tmp_path):
    frame = PLAIN.to_pandas().set_axis(["SECRET"] * 3).assign(mixed=[1, ".", 2.5])
    frame.attrs["owner"] = "SECRET"
    frame.pmx.write(tmp_path / "pk.parquet")
    assert b"SECRET" not in pickle.dumps(spx.read(tmp_path / "pk.parquet"))
    assert b"SECRET" not in (tmp_path / "pk.parquet").read_bytes()


def test_parquet_that_pandas_wrote_keeps_its_roles(tmp_path, library):
    PLAIN.to_pandas().pmx.with_roles(keep="day").to_parquet(tmp_path / "pk.parquet")
    assert spx.read(tmp_path / "pk.parquet", library).pmx.roles.keep == ("day",)


def test_parquet_of_format_1_opens_and_a_later_one_is_refused(tmp_path, library):
    stored = (
        '{"format": 1, "declared": {"keep": ["day"]}, "found": {"id": "subject"}, "provenance": '
        '{"kind": "synthetic", "method": "avatar", "options": {"k": 5}, "seed": 1, "version": '
        '"0.1.0", "release": null, "run": null, "digest": "00", "unchanged": null}}'
    )
    PLAIN.write_parquet(tmp_path / "pk.parquet", metadata={"synpmx_frames": stored})
    frame = spx.read(tmp_path / "pk.parquet", library)
    assert (frame.pmx.roles.keep, frame.pmx.provenance.method) == (("day",), "avatar")
    later = json.dumps(json.loads(stored) | {"format": 2})
    PLAIN.write_parquet(tmp_path / "pk.parquet", metadata={"synpmx_frames": later})
    with pytest.raises(spx.FileError, match="Upgrade"):
        spx.read(tmp_path / "pk.parquet", library)


def test_a_failed_write_leaves_the_existing_file_whole(tmp_path, monkeypatch):
    def fill_the_disk(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (path := tmp_path / "pk.csv").write_text("precious")
    with pytest.raises(spx.ValidationError, match="id_returns"):
        pd.DataFrame({"ID": [1, 2, 1], "TIME": 0, "DV": 1}).pmx.write(path)
    monkeypatch.setattr(type(path), "write_bytes", fill_the_disk)
    with pytest.raises(spx.FileError, match="No space"):
        PLAIN.pmx.write(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]
    with pytest.raises(spx.FileError, match="folder"):
        PLAIN.pmx.write(tmp_path / "absent/pk.csv")
    with pytest.raises(spx.FileError, match=r"\.parquet"):
        PLAIN.pmx.write(tmp_path / "pk.xlsx")


@pytest.mark.parametrize("name", ["pk.csv", "pk.parquet", "pk.xpt"])
def test_a_full_disk_is_a_file_error(make, tmp_path, name):
    resource = pytest.importorskip("resource")
    frame, limits = make(pl.concat([PLAIN] * 99)), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(spx.FileError, match="disk has room"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (900, limits[1]))
        try:
            frame.pmx.write(tmp_path / name, standard=False)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == []
