"""How closely a fit may follow the particular subjects that it is given."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Restraint:
    floor: int  # the fewest people who must hold a value for it to be repeated
    cell_people: int  # the fewest behind a cell, and about the fewest values behind a knot
    caution: float = 1.0  # multiplies the evidence that each further detail needs
