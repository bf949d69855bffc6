"""A release: everything that left the confidential data, and what can be done with it for free."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import PrivacyError
from synpmx_frames.io.whole_files import read_text, write_text
from synpmx_frames.numeric import apportion
from synpmx_frames.options import require_whole
from synpmx_frames.privacy.generation import Population, population_of, with_equations
from synpmx_frames.privacy.report import PrivacyReport, report_of
from synpmx_frames.progress import progress
from synpmx_frames.simulate import protocol
from synpmx_frames.simulate.model import OdeSystem
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import load_versioned
from synpmx_frames.table.provenance import chosen_seed, mark_synthetic, provenance_of
from synpmx_frames.table.results import Result, plain
from synpmx_frames.table.study import MAX_ROWS

FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Release(Result):
    """The noisy values of one private run, with its public inputs and its accounts.

    Get one from `syn.pmx.release()` or `spx.Release.load(path)`. It is held as JSON text, so it
    cannot be changed and can hold no object of the source.
    """

    _json: str

    @classmethod
    def from_json(cls, text: str) -> Release:
        from synpmx_frames.privacy.stored import require_valid  # pydantic is slow to load

        stored = load_versioned(text, "release", FORMAT_VERSION)
        require_valid(stored)
        return cls(json.dumps(stored))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Release:
        """Open a saved release. Neither the data nor OpenDP is needed."""
        return cls.from_json(read_text(path, "release"))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the release as JSON that a person can review."""
        write_text(path, self.to_json())

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2) + "\n"

    def to_dict(self) -> dict[str, Any]:
        return json.loads(self._json)

    @property
    def id(self) -> str:
        return self.to_dict()["id"]

    @property
    def engine(self) -> str:
        return self.to_dict()["engine"]

    @property
    def epsilon(self) -> float:
        return self.to_dict()["epsilon"]

    @property
    def formal_dp(self) -> bool:
        return self.to_dict()["formal_dp"]

    @property
    def values(self) -> dict[str, Any]:
        """A copy of what was learned from the data."""
        return self.to_dict()["values"]

    def title(self) -> str:
        return self.privacy_report().title()

    def shown(self) -> dict[str, Any]:
        report = self.privacy_report().shown()
        return {name: report[name] for name in ("release_id", "time", "engine", "released")}

    def generate(
        self,
        seed: int | None = None,
        *,
        n_subjects: int | None = None,
        n_datasets: int = 1,
        library: str = "pandas",
        ode: OdeSystem | None = None,
    ) -> Frame:
        """A synthetic frame, or a list of `n_datasets` above 1, at no further cost in privacy.

        `ode` gives the equations again, if the model had its own.
        """
        frames.require_library(library)
        require_whole("n_datasets", n_datasets)
        population, stored = with_equations(self._population(), ode), self.to_dict()
        if n_subjects is None:  # a very noisy count must not make the release unusable
            fitting = MAX_ROWS // protocol.rows_each(population.design, population.endpoints)
            n_subjects = min(self.values["working_size"], fitting)
        roles = protocol.roles_for(population.design, list(population.covariates))
        options = {"epsilon": self.epsilon, "n_subjects": n_subjects}

        def dataset(seed: int) -> Frame:
            table = population.draw(n_subjects, np.random.default_rng(seed))
            frame = frames.to_library(table, library)
            return mark_synthetic(frame, roles, self.engine, options, seed, release=stored)

        datasets = list(map(dataset, progress(_seeds(seed, n_datasets), "Generating", n_datasets)))
        return datasets if n_datasets > 1 else datasets[0]

    def privacy_report(self, library: str = "pandas") -> PrivacyReport:
        """The guarantee, every query and released value, the sources and the assumptions."""
        return report_of(self.to_dict(), library)

    def sampling_summary(self, library: str = "pandas") -> Frame:
        """Per endpoint and dose: the samples that are planned, and how many a subject gives."""
        population = self._population()
        design, parts = population.design, []
        for name in population.endpoints:
            times = design.visits(name)
            occasion, chance = design.dose_before(times) + 1, population.attendance(times)
            visits = pl.DataFrame({"occasion": occasion, "chance": chance})
            parts.append(visits.with_columns(endpoint=pl.lit(name)))
        table = pl.concat(parts).group_by("endpoint", "occasion", maintain_order=True)
        summary = table.agg(planned=pl.len().cast(pl.Int64), expected=pl.col("chance").sum())
        basis = "protocol" if population.model else "released drop-out"
        return frames.to_library(summary.with_columns(basis=pl.lit(basis)), library)

    def strata_summary(self, library: str = "pandas") -> Frame:
        """Per arm: its regimen, and the share and number of subjects that are generated in it."""
        population = self._population()
        design, shares = population.design, population.arm_shares
        table = {
            "arm": np.arange(len(shares)) + 1,
            "first_dose": design.regimens[:, 0],
            "last_dose": design.regimens[:, -1],
            "n_doses": np.full(len(shares), len(design.times)),
            "probability": shares,
            "n_subjects": apportion(self.values["working_size"], shares),
            "basis": ["protocol" if population.model else "released arm sizes"] * len(shares),
        }
        return frames.to_library(pl.DataFrame(table), library)

    def _population(self) -> Population:
        return population_of(self.to_dict()["inputs"], self.values)


def release_of(**content: Any) -> Release:
    return Release(json.dumps({"format": FORMAT_VERSION, **plain(content)}, allow_nan=False))


def _seeds(seed: int | None, count: int) -> Iterator[int]:
    """Each dataset records a seed that gives it again by itself."""
    yield (first := chosen_seed(seed))
    yield from np.random.default_rng([first, 1]).integers(2**53, size=count - 1).tolist()


def release(frame: Frame) -> Release:
    """The private release that this frame was generated from, to save or to generate from."""
    if not (stored := frames.metadata_of(frame).provenance.release):
        raise PrivacyError(
            "This frame carries no private release. Either calibrated() or empirical() did not "
            "make it, or a format such as CSV lost the release. Keep it with "
            "syn.pmx.release().save(path), and open it with spx.Release.load(path)."
        )
    return Release.from_json(json.dumps(stored))


def regenerate(
    frame: Frame,
    seed: int | None = None,
    *,
    n_subjects: int | None = None,
    n_datasets: int = 1,
    ode: OdeSystem | None = None,
) -> Frame:
    """Another dataset from this frame's release. It reads no data and spends no epsilon."""
    if n_subjects is None:
        n_subjects = frames.metadata_of(frame).provenance.options.get("n_subjects")
    library = frames.library_of(frame)
    return release(frame).generate(
        seed, n_subjects=n_subjects, n_datasets=n_datasets, library=library, ode=ode
    )


def privacy_report(frame: Frame) -> PrivacyReport:
    """The guarantee behind this frame: every query and released value, sources and assumptions."""
    report = release(frame).privacy_report(frames.library_of(frame))
    return replace(report, unchanged=provenance_of(frame).unchanged)


def sampling_summary(frame: Frame) -> Frame:
    """Per endpoint and dose of this frame's release: the planned and expected samples."""
    return release(frame).sampling_summary(frames.library_of(frame))


def strata_summary(frame: Frame) -> Frame:
    """Per arm of this frame's release: its regimen and its share of the subjects."""
    return release(frame).strata_summary(frames.library_of(frame))
