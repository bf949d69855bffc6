"""A release: everything that left the confidential data, and what can be done with it for free."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.io.whole_files import read_text, write_text
from synpmx_frames.numeric import apportion
from synpmx_frames.options import require_whole
from synpmx_frames.privacy.generation import ReleasedPopulation, population_of, with_equations
from synpmx_frames.privacy.report import PrivacyReport, report_of
from synpmx_frames.progress import progress, shows_progress
from synpmx_frames.simulate import protocol
from synpmx_frames.simulate.model import OdeSystem
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import load_versioned
from synpmx_frames.table.provenance import chosen_seed, mark_synthetic
from synpmx_frames.table.results import Result, plain
from synpmx_frames.table.study import MAX_ROWS
lazy from synpmx_frames.privacy.stored import require_valid

FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Release(Result):
    """The noisy values of one private run, with its public inputs and its accounts.

    Get one from `syn.pmx.release()` or `spx.Release.load(path)`. `values` is what was learned from
    the data. A release is held as JSON text, so it cannot be changed and can hold no object of the
    source.

    Examples
    --------
    >>> design = spx.TrialDesign(dose_levels=[100], sampling=[1, 4], source="protocol")
    >>> spx.enable_dp_engines()
    >>> private = spx.example().pmx.empirical(design, {"cp": spx.Endpoint((0.01, 9))}, 4)
    >>> release = private.pmx.release()
    >>> release.engine, release.epsilon
    ('empirical', 4.0)
    """

    _json: str

    @classmethod
    def from_json(cls, text: str) -> Release:
        """Open a release from the text that `to_json()` gave.

        Parameters
        ----------
        text : str
            The JSON.

        Returns
        -------
        Release
            The release, checked whole.

        Raises
        ------
        FileError
            If it is damaged, contradicts itself, or comes from a later version.

        Examples
        --------
        >>> design = spx.TrialDesign(dose_levels=[100], sampling=[1, 4], source="protocol")
        >>> spx.enable_dp_engines()
        >>> private = spx.example().pmx.empirical(design, {"cp": spx.Endpoint((0.01, 9))}, 4)
        >>> release = private.pmx.release()
        >>> spx.Release.from_json(release.to_json()) == release
        True
        """
        stored = load_versioned(text, "release", FORMAT_VERSION)
        require_valid(stored)
        return cls(json.dumps(stored))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Release:
        """Open a saved release. Neither the data nor OpenDP is needed.

        Parameters
        ----------
        path : str or Path
            The JSON file.

        Returns
        -------
        Release
            The release, checked whole.

        Raises
        ------
        FileError
            If it is damaged, contradicts itself, or comes from a later version.

        Examples
        --------
        >>> design = spx.TrialDesign(dose_levels=[100], sampling=[1, 4], source="protocol")
        >>> spx.enable_dp_engines()
        >>> private = spx.example().pmx.empirical(design, {"cp": spx.Endpoint((0.01, 9))}, 4)
        >>> private.pmx.release().save("release.json")
        >>> spx.Release.load("release.json").engine
        'empirical'
        """
        return cls.from_json(read_text(path, "release"))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the release as JSON that a person can review.

        Parameters
        ----------
        path : str or Path
            The JSON file.

        Examples
        --------
        >>> design = spx.TrialDesign(dose_levels=[100], sampling=[1, 4], source="protocol")
        >>> spx.enable_dp_engines()
        >>> private = spx.example().pmx.empirical(design, {"cp": spx.Endpoint((0.01, 9))}, 4)
        >>> private.pmx.release().save("release.json")
        """
        write_text(path, self.to_json())

    def to_json(self) -> str:
        """The release as indented JSON.

        Returns
        -------
        str
            What `save()` writes.

        Examples
        --------
        >>> design = spx.TrialDesign(dose_levels=[100], sampling=[1, 4], source="protocol")
        >>> spx.enable_dp_engines()
        >>> private = spx.example().pmx.empirical(design, {"cp": spx.Endpoint((0.01, 9))}, 4)
        >>> text = private.pmx.release().to_json()
        """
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

    @shows_progress
    def generate(
        self,
        seed: int | None = None,
        *,
        n_subjects: int | None = None,
        n_datasets: int = 1,
        library: str = "pandas",
        ode: OdeSystem | None = None,
    ) -> Frame:
        """Generate a synthetic table, at no further cost in privacy.

        Parameters
        ----------
        seed : int, optional
            The same seed gives the same table. Without one, each call differs.
        n_subjects : int, optional
            By default, the size that the release arrived at.
        n_datasets : int, default 1
            How many tables to generate from the one release, at no further cost.
        library : {"pandas", "polars"}, default "pandas"
            The kind of frame to return.
        ode : OdeSystem, optional
            The equations again, if the model had its own. A release stores no code.

        Returns
        -------
        DataFrame or list of DataFrame
            A synthetic table that carries its release, or a list if `n_datasets` is above 1.

        Examples
        --------
        >>> design = spx.TrialDesign(dose_levels=[100], sampling=[1, 4], source="protocol")
        >>> spx.enable_dp_engines()
        >>> private = spx.example().pmx.empirical(design, {"cp": spx.Endpoint((0.01, 9))}, 4)
        >>> release = private.pmx.release()
        >>> release.generate(seed=1, n_subjects=5).pmx.summary().subjects
        5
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
        """The guarantee behind this release, set out for whoever must approve it.

        Parameters
        ----------
        library : {"pandas", "polars"}, default "pandas"
            The kind of frame to return.

        Returns
        -------
        PrivacyReport
            The epsilon, every query and released value, the sources of the public inputs, and the
            assumptions.

        Examples
        --------
        >>> design = spx.TrialDesign(dose_levels=[100], sampling=[1, 4], source="protocol")
        >>> spx.enable_dp_engines()
        >>> private = spx.example().pmx.empirical(design, {"cp": spx.Endpoint((0.01, 9))}, 4)
        >>> release = private.pmx.release()
        >>> release.privacy_report().epsilon
        4.0
        """
        return report_of(self.to_dict(), library)

    def sampling_summary(self, library: str = "pandas") -> Frame:
        """The samples that this release plans, for each endpoint and dose.

        Parameters
        ----------
        library : {"pandas", "polars"}, default "pandas"
            The kind of frame to return.

        Returns
        -------
        DataFrame
            `endpoint`, `occasion`, the `planned` samples, those `expected` of a subject after
            missed visits and drop-out, and the `basis` of that figure.

        Examples
        --------
        >>> design = spx.TrialDesign(dose_levels=[100], sampling=[1, 4], source="protocol")
        >>> spx.enable_dp_engines()
        >>> private = spx.example().pmx.empirical(design, {"cp": spx.Endpoint((0.01, 9))}, 4)
        >>> release = private.pmx.release()
        >>> release.sampling_summary()["planned"].tolist()
        [2]
        """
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
        """The arms that this release generates.

        Parameters
        ----------
        library : {"pandas", "polars"}, default "pandas"
            The kind of frame to return.

        Returns
        -------
        DataFrame
            `arm`, `first_dose`, `last_dose`, `n_doses`, its `probability` and `n_subjects`, and
            the `basis` of that share.

        Examples
        --------
        >>> design = spx.TrialDesign(dose_levels=[100], sampling=[1, 4], source="protocol")
        >>> spx.enable_dp_engines()
        >>> private = spx.example().pmx.empirical(design, {"cp": spx.Endpoint((0.01, 9))}, 4)
        >>> release = private.pmx.release()
        >>> release.strata_summary()["first_dose"].tolist()
        [100.0]
        """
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

    def _population(self) -> ReleasedPopulation:
        return population_of(self.to_dict()["inputs"], self.values)


def release_of(**content: Any) -> Release:
    return Release(json.dumps({"format": FORMAT_VERSION, **plain(content)}, allow_nan=False))


def _seeds(seed: int | None, count: int) -> Iterator[int]:
    """Each dataset records a seed that gives it again by itself."""
    yield (first := chosen_seed(seed))
    yield from np.random.default_rng([first, 1]).integers(2**53, size=count - 1).tolist()
