import numpy as np
import polars as pl
import pytest

from synpmx_frames.evaluate.checks.case import TableCase
from synpmx_frames.evaluate.sequences import copied_records, copied_sequences


def stacked(real, made):
    stack = TableCase(real, made, "ID", 0, None).stack
    return stack, stack.columns["DAY"].values


def laboratory(seed):
    """Sorted by test. The first few subjects left after screening."""
    rng = np.random.default_rng(seed)
    days = [np.arange(-14, 270, 28) + rng.integers(-5, 6, 11) for _ in range(80)]
    days[:3] = [[-14], [-13], [-12 + seed]]
    subject = np.arange(80).repeat([30 * len(own) for own in days])
    return pl.DataFrame({"ID": subject, "DAY": np.concatenate([np.tile(own, 30) for own in days])})


def test_a_day_that_every_test_repeats_counts_once():
    real, other = laboratory(0), laboratory(1)
    copy = pl.concat([other.filter(pl.col("ID") < 79), real.filter(ID=79)])
    found = []
    for made in (other, copy):
        stack, days = stacked(real, made)
        found.append(copied_sequences(stack, stack.subject, days, 2))
    assert len(found[0].subjects) == 2 and found[0].p_value > 0.05
    assert found[1].p_value < 1e-4


@pytest.mark.parametrize("floor", [2, 3, 4])
def test_chance_matches_are_expected_under_any_floor(floor):
    rng = np.random.default_rng(0)
    real, other = (
        pl.DataFrame({"ID": range(1000), "DAY": rng.integers(0, 3000, 1000)}) for _ in range(2)
    )
    stack, days = stacked(real, other)
    found = copied_records(stack, [days], floor)
    assert found.p_value > 0.01 and len(found.subjects) == pytest.approx(found.expected, rel=0.2)
    stack, days = stacked(real, real)
    assert copied_records(stack, [days], floor).p_value < 1e-6
