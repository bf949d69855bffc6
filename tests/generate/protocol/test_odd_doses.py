"""No stored number states one person's dose, or depends on how odd it is."""

import known_studies
import numpy as np
import polars as pl
import pytest
import shapes

from synpmx_frames.generate.avatar import fit_avatar
from synpmx_frames.generate.regression import rests_on_several

col = pl.col


def model_of(table):
    return fit_avatar(table).source.fit.model


def test_the_bounds_of_three_peoples_doses_do_not_give_them_away():
    def bounds(middle):
        dose = col("ID").replace_strict({1: 41.7, 2: middle, 3: 77.3})
        table = known_studies.oral(3).drop("WT").with_columns(AMT=dose * col("EVID"))
        return model_of(table).lines[0].rule.bounds

    assert bounds(63.9) == bounds(62.0) == bounds(65.5)


@pytest.mark.parametrize(("column", "odd"), [("RATE", (3.7, 1.3)), ("AMT", (9, 2))])
def test_how_slow_or_small_one_persons_dose_is_changes_nothing(column, odd):
    is_theirs = (col("ID") == 7) & (col("EVID") == 1)
    first, second = (
        model_of(shapes.five_endpoints(20).with_columns(changed.alias(column)))
        for changed in (pl.when(is_theirs).then(value).otherwise(column) for value in odd)
    )
    assert first.series == second.series and first.random_effects == second.random_effects


def test_a_term_needs_three_people_and_not_three_of_their_records():
    column = np.array([[1.0], [0], [1], [0], [1], [0]])
    assert rests_on_several(column, np.arange(6))[0]
    assert not rests_on_several(column, np.array([0, 1, 0, 2, 0, 3]))[0]
