"""What is known of the real rows, and so far of the synthetic ones, in the same terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from synpmx_frames.generate.columns.spelling import DAY, Spelling, spelling_of
from synpmx_frames.generate.covariates import ARM, Traits, draw_covariates, fit_covariates
from synpmx_frames.generate.disclosure.uncertainty import even_scores
from synpmx_frames.table import ragged
from synpmx_frames.table.roles import Roles

DAY_LENGTH = len("2013-07-19")
ORIGIN = "(origin)"  # the first dose or, for a subject without one, the date that stands in for it


@dataclass
class Run:
    key: str
    floor: int
    declared: Roles  # keep, hide and derived, for all tables
    rng: np.random.Generator
    # The columns that were not returned as they are, for the one warning.
    stand_ins: list[str] = field(default_factory=list)
    placeholders: list[str] = field(default_factory=list)
    emptied: list[str] = field(default_factory=list)


@dataclass
class Roster:
    """The real subjects or the synthetic ones. They gain columns and traits with each table."""

    traits: Traits
    columns: dict[str, pl.Series] = field(default_factory=dict)  # as they are written
    given: dict[str, pl.Series] = field(default_factory=dict)  # those that mean the same on both
    dates: dict[str, np.ndarray] = field(default_factory=dict)  # in days
    doses: pl.DataFrame | None = None  # subject, start and dose
    visits: pl.DataFrame | None = None  # subject, visit and start

    @property
    def arm(self) -> np.ndarray:
        return self.traits.codes[ARM]

    def __len__(self) -> int:
        return len(self.arm)

    def rows(self, subject: np.ndarray) -> KnownRows:
        return KnownRows(self, subject)


@dataclass(frozen=True)
class KnownRows:
    """Rows of the real table or of the synthetic one. A subject's are together, in time order."""

    subjects: Roster
    subject: np.ndarray
    given: dict[str, pl.Series] = field(default_factory=dict)  # columns may be made from these
    codes: dict[str, np.ndarray] = field(default_factory=dict)  # and draws may depend on these
    planned: np.ndarray | None = None  # which planned row each is
    dose: np.ndarray | None = None  # the latest

    def __len__(self) -> int:
        return len(self.subject)

    @property
    def arm(self) -> np.ndarray:
        return self.subjects.arm[self.subject]

    def of(self, rows: np.ndarray) -> KnownRows:
        return KnownRows(
            self.subjects,
            self.subject[rows],
            gathered(self.given, rows),
            {name: codes[rows] for name, codes in self.codes.items()},
            None if self.planned is None else self.planned[rows],
            None if self.dose is None else self.dose[rows],
        )

    def knowing(self, columns: dict[str, pl.Series], **codes: np.ndarray) -> KnownRows:
        return replace(self, given=self.given | columns, codes=self.codes | codes)

    def traits(self, of_subjects: bool) -> Traits:
        """The arm and the rows' codes, and on request all that is known of their subjects."""
        traits = self.subjects.traits.of(self.subject) if of_subjects else Traits(self.arm)
        traits.codes |= self.codes
        return traits


def gathered(columns: Mapping[str, pl.Series], rows: np.ndarray) -> dict[str, pl.Series]:
    """With an index of its own type, Polars takes a fiftieth of the time of `gather()`."""
    at = pl.Series(rows).cast(pl.get_index_type())
    return {name: column[at] for name, column in columns.items()}


def draw_codes(
    codes: np.ndarray, real: KnownRows, made: KnownRows, run: Run, of_subjects: bool = False
) -> np.ndarray:
    """A code for each synthetic row, drawn as a covariate is. If none is shared, it is 0."""
    table = pl.DataFrame({"code": codes})
    model, _ = fit_covariates(
        table, ["code"], real.arm, real.subject, run.floor, given=real.traits(of_subjects)
    )
    if not model.size or not len(made):
        return np.zeros(len(made), int)
    # Spread evenly within each arm, so that arms keep their shares.
    scores = np.zeros((len(made), 1))
    for rows in filter(len, ragged.members(made.arm, made.arm.max() + 1)):
        scores[rows] = even_scores(len(rows), 1, run.rng)
    drawn, _ = draw_covariates(model, made.arm, scores, 0, run.rng, made.traits(of_subjects))
    return drawn["code"].to_numpy().copy()


def joint_codes(
    real: Sequence[np.ndarray | pl.Series], made: Sequence[np.ndarray | pl.Series]
) -> list[np.ndarray]:
    """The combinations of values, numbered alike on both sides."""
    frames = (
        pl.DataFrame({str(at): pl.Series(own) for at, own in enumerate(side)})
        for side in (real, made)
    )
    return np.split(ragged.codes_of(*pl.concat(frames, how="vertical_relaxed")), [len(real[0])])


def days_of(column: pl.Series) -> np.ndarray | None:
    """Days since 1970, if the column holds dates."""
    spelling = spelling_of(column)
    return spelling.read(column).to_numpy() if spelling.holds == "date" else None


def written(spelling: Spelling | None, values: np.ndarray, run: Run) -> pl.Series:
    """Where the source has dates with and without a time, those drawn at midnight have none."""
    assert spelling
    lots = run.rng.random(len(values))
    if len(spelling.lengths) > 1 and spelling.lengths[0][0] == DAY_LENGTH:
        untimed = spelling.lengths[0][1] / sum(share for _, share in spelling.lengths)
        lots = np.where(values % 1 == 0, 0, 1 - lots * (1 - untimed))
    return spelling.write(pl.Series(values, nan_to_null=True), lots)


def as_stamps(days: np.ndarray) -> pl.Series:
    seconds = pl.Series(np.round(days * DAY), nan_to_null=True)
    return (seconds * 1000).cast(pl.Int64).cast(pl.Datetime("ms"))
