import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from event_tables import cells, table

import synpmx_frames as spx
from synpmx_frames.table import frames

STUDY = table("""
    ID TIME DV  AMT ADDL II ARM
    1  0    .   100 1    12 high
    1  12.1 0.1 .   .    .  high
    2  0    .   50  0    0  low
    2  1    2.5 .   .    .  .
""")
PANDAS = STUDY.to_pandas()
FORMS = {
    "numpy": PANDAS,
    "nullable": PANDAS.convert_dtypes(),
    "arrow": PANDAS.convert_dtypes(dtype_backend="pyarrow"),
    "object": PANDAS.astype(object),
    "categorical": PANDAS.astype("category"),
    "narrow pandas": PANDAS.astype({"ID": "uint8", "TIME": "float32", "DV": "Float32"}),
    "polars": STUDY,
    "nan": STUDY.with_columns(pl.col("DV").fill_null(np.nan)),
    "narrow": STUDY.cast({"ID": pl.UInt8, "TIME": pl.Float32, "ARM": pl.Categorical}),
    "enum": STUDY.cast({"ARM": pl.Enum(["low", "high"]), "TIME": pl.Decimal(6, 2)}),
}
each_form = pytest.mark.parametrize("form", FORMS)


@each_form
def test_every_dtype_comes_in_as_the_same_values(form):
    assert frames.to_polars(FORMS[form]).rows() == STUDY.rows()


@each_form
def test_a_table_goes_back_out_in_its_own_dtypes(form):
    frame = FORMS[form]
    back = frames.like(frames.to_polars(frame), frame)
    assert list(back.dtypes) == list(frame.dtypes)
    assert cells(back) == STUDY.rows()


@each_form
def test_the_accessor_gives_the_same_answers_on_every_dtype(form, tmp_path):
    for step in ("check", "with_tad", "expand_doses", "compress_doses", "doses", "subjects"):
        assert cells(getattr(FORMS[form].pmx, step)()) == cells(getattr(STUDY.pmx, step)())
    FORMS[form].pmx.schema().validate(FORMS[form])
    for name in ("pk.csv", "pk.parquet"):
        FORMS[form].pmx.write(tmp_path / name, standard=False)
        assert cells(spx.read(tmp_path / name)) == STUDY.rows()


def test_a_tall_table_converts_like_a_short_one_and_can_be_edited():
    tall = STUDY[np.arange(frames.TALL) % len(STUDY)]
    frame = frames.to_library(tall, "pandas")
    pd.testing.assert_frame_equal(frame, tall.to_pandas())
    frame.loc[0, "ID"] = 9
    assert tall["ID"][0] == 1


def test_a_lazy_frame_is_collected():
    result = STUDY.lazy().pmx.with_tad()
    assert isinstance(result, pl.DataFrame)
    assert result["TAD"].to_list() == [0, 0.1, 0, 1]
    assert isinstance(STUDY.lazy().pmx.with_roles(keep="ARM"), pl.LazyFrame)


def test_a_dtype_widens_where_it_would_lose_a_value(make):
    template = make(pl.DataFrame({"a": pl.Series([1], dtype=pl.Int8), "b": [1], "c": [1]}))
    values = pl.DataFrame({"a": [300, 1], "b": [0.5, 1], "c": [None, 1]})
    assert cells(frames.like(values, template)) == values.rows()


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, "enum"])
def test_levels_left_out_do_not_ride_along(make, dtype):
    levels = ["a long and secret level name", "another level that is long"]
    source = make(pl.DataFrame({"a": levels}).cast(pl.Enum(levels) if dtype == "enum" else dtype))
    kept = frames.like(frames.to_polars(source)[1:], source)
    assert b"secret" not in pickle.dumps(kept)


def test_awkward_pandas_columns():
    frame = pd.DataFrame(
        {
            0: [1, 1],
            1: [decimal.Decimal("0"), decimal.Decimal("1.5")],
            2: [".", 2.5],
            3: [5.0, "."],
            "empty": [None, None],
            "list": [[1], [2]],
            "thing": [object(), object()],
        }
    ).pmx.with_roles(id=0, time=1, dv=2, amt=3, keep="empty")
    assert cells(frame.pmx.with_tad(), "TAD") == [0, 1.5]
    assert list(frame.pmx.resolve_ids("split").columns) == list(frame.columns)


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("DV", ["1", "BLQ"], r"'DV' \(dv\).*'BLQ'.*rows 1.*lloq="),
        ("TIME", ["8:00", "9:00"], "clock times"),
        ("TIME", pd.to_datetime(["2024-01-01", "2024-01-02"]).to_numpy(), "elapsed"),
    ],
)
def test_text_in_a_number_column_names_tokens_rows_and_remedy(make, column, values, message):
    frame = make(pl.DataFrame({"ID": 1, "TIME": [0, 1], "DV": 1, column: values}))
    with pytest.raises(spx.ValidationError, match=message):
        frame.pmx.observations()
    assert set(cells(frame.pmx.check(), "rule")) >= {"not_a_number"}


def test_something_that_is_no_frame_is_refused():
    with pytest.raises(spx.OptionError, match="not dict"):
        spx.pmx({"ID": [1]}).check()


@pytest.mark.parametrize(
    "column",
    [
        pd.cut([50, 90, np.nan], [40, 70, 100]),
        pd.interval_range(0, 3),
        pd.period_range("2024-01", periods=3, freq="M"),
        pd.arrays.SparseArray([0.0, 1.5, 0.0]),
    ],
    ids=["cut", "interval", "period", "sparse"],
)
def test_dtypes_that_only_pandas_has_cross_the_boundary_and_come_back(column):
    frame = pd.DataFrame({"X": column})
    pd.testing.assert_frame_equal(frames.like(frames.to_polars(frame), frame), frame)
