"""How closely a fit may follow the particular subjects that it is given."""

from dataclasses import dataclass

import numpy as np

from synpmx_frames.generate.sharing import holders

NEIGHBOURS = 4


@dataclass(frozen=True)
class Restraint:
    floor: int  # the fewest people who must hold a value for it to be repeated
    cell_people: int  # the fewest behind a cell, and about the fewest values behind a knot
    caution: float = 1.0  # multiplies the evidence that each further detail needs
    is_published: bool = False  # the fit itself leaves, and not only what is drawn from it

    def shown(self, knots: np.ndarray, times: np.ndarray, subject: np.ndarray) -> np.ndarray:
        """The knots; if published, one at a time that few have moves to the times around it."""
        if not self.is_published:
            return knots
        knots, ordered = knots.copy(), np.sort(times)
        for index in np.flatnonzero(np.isin(knots, times[holders(subject, times) < self.floor])):
            if len(others := ordered[ordered != knots[index]]):
                nearest = np.argsort(np.abs(others - knots[index]), kind="stable")[:NEIGHBOURS]
                knots[index] = others[nearest].mean()
        # Stored numbers have five digits, and knots must still differ then.
        return np.unique([float(f"{knot:.5g}") for knot in knots])
