import numpy as np
import polars as pl
import pytest

from synpmx_frames.generate.sharing import holders
from synpmx_frames.table import ragged

LEVELS = {
    "flags": np.array([True, False]),
    "counts": np.arange(-1, 40),
    "far apart": np.array([-(2**62), 0, 7, 2**62]),
    "many": np.arange(0, 10**7, 1000),
    "floats": np.array([np.nan, 0.0, -0.0, 1.5, np.inf]),
    "text": pl.Series(["a", None, "", "a long label, which is kept apart"]),
    "gaps": pl.Series([2**60, 2**60 + 1, None]),
}


@pytest.mark.parametrize("n", [0, 50, 3000])
@pytest.mark.parametrize("kinds", [*zip(LEVELS), ("many", "text"), ("many",) * 4, tuple(LEVELS)])
def test_codes_and_holders_agree_with_plain_counting(kinds, n):
    rng = np.random.default_rng(0)
    columns = [LEVELS[kind][rng.integers(len(LEVELS[kind]), size=n)] for kind in kinds]
    person = rng.integers(30, size=n)
    rows = [tuple(v if v == v else None for v in row) for row in zip(*columns, strict=True)]
    code, people = {}, {}
    for row, who in zip(rows, person, strict=True):
        code.setdefault(row, len(code))
        people.setdefault(row, set()).add(who)
    expected = [code[row] for row in rows]
    assert ragged.codes_of(*columns).tolist() == expected
    assert ragged.first_of_each(*columns).tolist() == [expected.index(c) for c in code.values()]
    assert holders(person, *columns).tolist() == [len(people[row]) for row in rows]
