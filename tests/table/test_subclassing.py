"""A frame that carries roles can be used wherever the plain one can."""

import copy
import pickle

import pandas as pd
import polars as pl
import polars.testing
import pytest
from event_tables import table

PLAIN = table("ID TIME DV\n1 0 1.5\n2 1 2.5")
WITH_PANDAS = {
    "assert_frame_equal": pd.testing.assert_frame_equal,
    "equals": lambda a, b: a.equals(b),
    "align": lambda a, b: a.align(b)[1],
    "combine_first": lambda a, b: a.combine_first(b),
    "concat": lambda a, b: pd.concat([a, b]),
    "merge_asof": lambda a, b: pd.merge_asof(a, b, on="TIME"),
    "where": lambda a, b: a.where(a > 1, b),
}
WITH_POLARS = {
    "assert_frame_equal": pl.testing.assert_frame_equal,
    "align_frames": lambda a, b: pl.align_frames(a, b, on="ID")[1],
    "concat": lambda a, b: pl.concat([a, b], how="align"),
    "merge_sorted": lambda a, b: a.merge_sorted(b, "ID"),
    "update": lambda a, b: a.update(b),
    "sql": lambda a, b: pl.SQLContext(a=a, b=b).execute("SELECT * FROM a JOIN b USING (ID)"),
}


def pairs(plain):
    marked = plain.pmx.with_roles()
    return [(plain, marked), (marked, plain), (marked, marked)]


@pytest.mark.parametrize("name", WITH_PANDAS)
def test_pandas_takes_marked_and_plain_frames_together(name):
    call, plain = WITH_PANDAS[name], PLAIN.to_pandas()
    assert [repr(call(*pair)) for pair in pairs(plain)] == [repr(call(plain, plain))] * 3


@pytest.mark.parametrize("plain", [PLAIN, PLAIN.lazy()], ids=["eager", "lazy"])
@pytest.mark.parametrize("name", WITH_POLARS)
def test_polars_takes_marked_and_plain_frames_together(name, plain):
    def call(*pair):
        result = WITH_POLARS[name](*pair)
        return result is None or sorted(result.lazy().collect().rows())

    assert [call(*pair) for pair in pairs(plain)] == [call(plain, plain)] * 3


def test_a_marked_frame_compares_with_a_plain_one():
    plain = PLAIN.to_pandas()
    differences = plain.pmx.with_roles().compare(plain.assign(DV=[1.5, 3]))
    assert differences.to_numpy().tolist() == [[2.5, 3]]


def test_copies_of_marked_and_plain_frames_stay_what_they_were(make):
    plain = make(PLAIN)
    for frame in (plain, plain.pmx.with_roles(), plain):
        assert type(copy.deepcopy(frame)) is type(pickle.loads(pickle.dumps(frame))) is type(frame)
