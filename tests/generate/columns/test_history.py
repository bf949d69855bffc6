import numpy as np
import polars as pl
import pytest

from synpmx_frames.generate.columns.history import Rows, history
from synpmx_frames.table.roles import Roles

# The rows of two subjects take turns.
TABLE = pl.DataFrame(
    {
        "ID": [1, 2, 1, 2, 1, 2, 1, 1],
        "TIME": [-2, 0, -1, 1, 0, 1, 2, 3],
        "AMT": [0, 50, 0, 0, 100, 0, 0, 20],
        "DV": [4, None, 5, 7, None, 8, 9, None],
    }
)


@pytest.mark.parametrize(
    ("what", "of", "expected"),
    [
        ("last value before dosing", "DV", [5, None, 5, None, None, None, 5, None]),
        ("previous observation", "DV", [None, None, 4, None, None, 7, 5, None]),
        ("last value", "DV", [9, 8, 9, 8, 9, 8, 9, 9]),
        ("number of the time point", None, [1, 1, 2, 2, 3, 2, 4, 5]),
        ("cumulative dose", None, [0, 50, 0, 50, 100, 50, 100, 120]),
        ("last or first dose", None, [100, 50, 100, 50, 100, 50, 100, 20]),
    ],
)
def test_histories_follow_each_subject(what, of, expected):
    roles = Roles(id="ID", time="TIME", amt="AMT", dv="DV")
    rows = Rows(TABLE.to_dict(), roles, TABLE.height, np.random.default_rng(0))
    assert history(rows, what, of).to_list() == expected
