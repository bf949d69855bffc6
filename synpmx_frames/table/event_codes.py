"""What the codes in EVID and SS mean, in NONMEM and in rxode2.

A classic rxode2 code is 10,000 x kind + 100 x compartment + ending, so 10201 is an infusion into
compartment 2. Compartments from 100 on put their hundreds in front: 119901 infuses number 199.
"""

import numpy as np

# Kinds of classic code. The others replace an amount (4), multiply it (5), or end a modelled
# infusion (6, 7), and give no drug.
BOLUS = 0
STATED_INFUSIONS = (1, 2)
MODELLED_INFUSIONS = (8, 9)
# Endings of classic code.
SS_REPLACES, SS_ADDS, TURNS_OFF, CONSTANT_INFUSION = 10, 20, 30, 40


def row_kinds(
    evid: np.ndarray, amt: np.ndarray, dv: np.ndarray, is_constant_infusion: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are doses, and which are samples."""
    is_coded = ~np.isnan(evid)
    kind, ending = _classic_parts(evid)
    is_classic_dose = _is_any(kind, BOLUS, *STATED_INFUSIONS, *MODELLED_INFUSIONS)
    is_classic_dose &= (ending != TURNS_OFF) & ~((kind != BOLUS) & (amt < 0))
    has_amount = (np.abs(amt) > 0) | is_constant_infusion
    is_dose = np.where(is_coded, _is_any(evid, 1, 4, 7) | is_classic_dose, has_amount)
    # Without EVID, one row can be both a dose and a sample; a DV of 0 there is only filler.
    return is_dose, np.where(is_coded, evid == 0, ~is_dose | (np.abs(dv) > 0))


def steady_state(evid: np.ndarray, ss: np.ndarray) -> np.ndarray:
    """1 where a steady state replaces all earlier doses, 2 where it adds to them, and else 0.

    SS=3 is SS=1 with other starting values for NONMEM's solver.
    """
    _, ending = _classic_parts(evid)
    replaces = (ss == 1) | (ss == 3) | (ending == SS_REPLACES) | (ending == CONSTANT_INFUSION)
    return np.where(replaces, 1, 2 * ((ss == 2) | (ending == SS_ADDS)))


def is_classic_infusion(evid: np.ndarray) -> np.ndarray:
    """rxode2's old coding, in which AMT holds the rate and a negative AMT ends the infusion."""
    return _is_any(_classic_parts(evid)[0], *STATED_INFUSIONS)


def classic_compartment(evid: np.ndarray) -> np.ndarray:
    return evid // 100_000 * 100 + evid // 100 % 100


def _is_any(values: np.ndarray, *codes: int) -> np.ndarray:
    """Far quicker than `np.isin`, for a few codes."""
    return np.logical_or.reduce([values == code for code in codes])


def _classic_parts(evid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kind and the ending of each classic code, and -1 for other codes."""
    kind, ending = np.full((2, len(evid)), -1, np.int8)
    rows = np.flatnonzero(np.isfinite(evid) & (evid > 100))
    kind[rows], ending[rows] = evid[rows] // 10_000 % 10, evid[rows] % 100
    return kind, ending
