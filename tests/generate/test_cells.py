import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from synpmx_frames.generate.values.cells import MAX_CELLS, MIN_VALUES, fit_cells
from synpmx_frames.generate.values.places import Places
from synpmx_frames.generate.values.restraint import Restraint


def cells_of(typical, target, who):
    nothing = np.zeros(len(who))
    places = Places(who, nothing, nothing, nothing[:, None], nothing, nothing)
    cells = fit_cells(places, typical, 1.0, target[:, None], who, Restraint(2, 5))
    return cells, cells.of(places, typical)


def test_cells_part_where_the_target_steps():
    typical = np.repeat([0.0, 1, 2, 6, 7, 9], 10)
    cells, cell = cells_of(typical, 2.0 * (typical > 2) - 5 * (typical > 7), np.arange(60))
    assert sorted(cells.threshold[cells.cell < 0]) == [4, 8]
    assert sorted(np.bincount(cell)) == [10, 20, 30]


@given(st.integers(0, 999), st.integers(5, 200))
def test_every_cell_has_enough_people_and_values(seed, n_people):
    rng = np.random.default_rng(seed)
    who = np.arange(800) % n_people
    typical = who + rng.normal(0, 3, 800)  # so that a narrow cell would hold few people
    cells, cell = cells_of(typical, 10 * np.sin(typical), who)
    people = [len(set(who[cell == each])) for each in range(cell.max() + 1)]
    assert min(people) == cells.people >= 5 and len(people) <= MAX_CELLS
    assert np.bincount(cell).min() >= MIN_VALUES
