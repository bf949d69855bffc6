"""How many people hold a value or a whole vector, which is what makes it safe to repeat."""

import numpy as np

from synpmx_frames.table.digest import mix
from synpmx_frames.table.ragged import first_of_each, first_rows, keys_of, pick

COMPARED_DECIMALS = 6
MIN_PEOPLE = 3  # behind any stored number: of two, either could work out the other's value


def holders(person: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Per element, the number of people who have its combination of values."""
    if not len(person):
        return np.zeros(0, int)
    keys = keys_of(*columns)[0]
    is_each_once = (person[1:] > person[:-1]).all()
    return np.bincount(keys if is_each_once else keys[first_of_each(person, keys)])[keys]


def commonest(
    group: np.ndarray, n_groups: int, codes: np.ndarray, who: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Per group, an element with the code that most people have there (or -1), and how many do."""
    held = holders(who, group, codes)
    order = np.argsort(-held, kind="stable")
    best = pick(order, first_rows(np.ones(len(order), bool), group[order], n_groups), -1)
    return best, pick(held, best, 0)


def people_in(group: np.ndarray, n_groups: int, who: np.ndarray) -> np.ndarray:
    return np.bincount(group[first_of_each(who, group)], minlength=n_groups)


def fingerprints(group: np.ndarray, n_groups: int, *columns: np.ndarray) -> np.ndarray:
    """One number per group that is equal where the sorted vectors are; 0 for an empty group."""
    hashes = np.zeros(len(group), np.uint64)
    for column in columns:
        hashes = mix(hashes ^ (np.round(column + 0.0, COMPARED_DECIMALS) + 0.0).view(np.uint64))
    total = np.zeros(n_groups, np.uint64)
    np.add.at(total, group, hashes)
    return total


def rare_among(prints: np.ndarray, person: np.ndarray, floor: int) -> np.ndarray:
    """The fingerprints that fewer than `floor` people hold, sorted."""
    return np.unique(prints[(holders(person, prints) < floor) & (prints != 0)])
