"""Make, save and load a trial summary, and generate from it."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, cast

import numpy as np
import polars as pl
from pydantic import ValidationError as SchemaError

from synpmx_frames.errors import FileError, LimitError
from synpmx_frames.generate import masking, release
from synpmx_frames.generate.columns import rebuild
from synpmx_frames.generate.disclosure.gate import Gate
from synpmx_frames.generate.drawing import draw_arms, draw_study, rows_each
from synpmx_frames.generate.model import Arm
from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.generate.source import FittedSource, fit_source, output_size
from synpmx_frames.generate.summary import stored
from synpmx_frames.generate.summary.inventory import inventory
from synpmx_frames.generate.summary.migration import migrated
from synpmx_frames.generate.summary.stored import Contents, Library
from synpmx_frames.io.whole_files import read_text, write_text
from synpmx_frames.options import require_whole
from synpmx_frames.progress import shows_progress
from synpmx_frames.schema.findings import require_unambiguous
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata, load_versioned
from synpmx_frames.table.provenance import chosen_seed, mark_synthetic
from synpmx_frames.table.results import Result
from synpmx_frames.table.roles import normalised
from synpmx_frames.table.study import Study, open_study, require_output_size
from synpmx_frames.threads import single_threaded

# A summary is made to leave the locked environment, so its tables give up more accuracy than
# avatars do: each run moves the parameters by this many standard errors.
UNCERTAINTY = 2.3
TRIAL_ROWS = 20_000  # at most, in the run that tests a file as it is opened
# What a damaged file can make the draw raise. A sound one raises none of them.
DAMAGE = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    pl.exceptions.PolarsError,
)


@dataclass(frozen=True, repr=False)
class TrialSummary(Result):
    """The fitted model of a study, with no patient's row. It has no formal privacy guarantee.

    Make one with `df.pmx.trial_summary()`, or open one with `TrialSummary.load()`.

    Examples
    --------
    >>> spx.example(12).pmx.trial_summary().save("summary.json")
    >>> spx.TrialSummary.load("summary.json").generate(30, seed=1)["ID"].nunique()
    30
    """

    _contents: Contents

    @property
    def subjects(self) -> int:
        """The size of the study."""
        return self._contents.subjects

    @property
    def arms(self) -> tuple[Arm, ...]:
        """Each one's size, protocol, strata and dose levels."""
        return self._contents.model.arms

    def title(self) -> str:
        return "Trial summary: no patient's row, and no formal privacy guarantee"

    def shown(self) -> dict[str, Any]:
        model = self._contents.model
        return {
            "subjects": self.subjects,
            "subjects per arm": [arm.subjects for arm in self.arms],
            "protocols": len(model.protocols),
            "endpoints": model.endpoint_models,
            "columns": [heading.name for heading in self._contents.columns.header],
        }

    def to_dict(self) -> dict[str, Any]:
        """The summary as its file has it."""
        return stored.to_plain(self._contents)

    def inventory(self) -> Frame:
        """List what the summary holds.

        Returns
        -------
        DataFrame
            Each stored quantity, how many numbers it has, and the fewest subjects behind one.

        Examples
        --------
        >>> int(spx.example(12).pmx.trial_summary().inventory()["fewest_subjects"].min()) >= 3
        True
        """
        return frames.open_result(inventory(self._contents), self._contents.library)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the summary as JSON.

        Parameters
        ----------
        path : str or path
            The file to write. It is whole or absent.

        Examples
        --------
        >>> spx.example(12).pmx.trial_summary().save("summary.json")
        """
        write_text(path, stored.to_json(self.to_dict()) + "\n")

    @classmethod
    @shows_progress
    def load(cls, path: str | PathLike[str], *, library: str | None = None) -> TrialSummary:
        """Open a saved summary, of this release or an earlier one.

        Parameters
        ----------
        path : str or path
            The JSON file.
        library : {"pandas", "polars"}, optional
            That of the output; by default, that of the summary's source.

        Returns
        -------
        TrialSummary

        Examples
        --------
        >>> spx.example(12).pmx.trial_summary().save("summary.json")
        >>> spx.TrialSummary.load("summary.json", library="polars").subjects
        12
        """
        if library is not None:
            frames.require_library(library)
        saved = load_versioned(read_text(path, stored.KIND), stored.KIND, stored.FORMAT_VERSION)
        with _refusing_damage(), single_threaded():
            contents = stored.from_plain(migrated(saved) if saved["format"] == 1 else saved)
            summary = cls(replace(contents, library=cast(Library, library or contents.library)))
            # A trial run finds what the schema cannot, such as a term that names no variable.
            n = min(
                max(3 * len(summary.arms), 20), TRIAL_ROWS / (rows_each(contents.model) + 1) + 1
            )
            require_unambiguous(
                open_study(frames.marked(summary._table(int(n), 0, 0), summary._roles))
            )
        return summary

    @shows_progress
    def generate(
        self, n_subjects: int | None = None, *, seed: int | None = None, closeness: float = 1.0
    ) -> Frame:
        """Draw a synthetic study from the summary alone.

        Parameters
        ----------
        n_subjects : int, optional
            How many to make; by default as many as the study had.
        seed : int, optional
            Repeats a run for whoever holds the same summary.
        closeness : float
            Under 1, covariates are blurred and each subject's values are shifted.

        Returns
        -------
        DataFrame
            The source's columns, as plain integers, floats, text, booleans and dates.

        Examples
        --------
        >>> spx.example(12).pmx.trial_summary().generate(30, seed=1)["ID"].nunique()
        30
        """
        n, seed = self.subjects if n_subjects is None else n_subjects, chosen_seed(seed)
        require_output_size("n_subjects", n, rows_each(self._contents.model))
        blur, options = release.blur_of(closeness), {"n_subjects": n, "closeness": closeness}
        with _refusing_damage():
            table = self._table(n, seed, blur)
        frame = frames.to_library(table, self._contents.library)
        return mark_synthetic(frame, self._roles, "pca", options, seed)

    @property
    def _roles(self) -> Metadata:
        return Metadata(declared=normalised(self._contents.roles))

    def _table(self, n: int, seed: int, blur: float) -> pl.DataFrame:
        table = self._draw(n, seed, blur, None)[0]
        for column in table.select(pl.selectors.float()):
            if not column.is_finite().all():
                raise ValueError(f"it gives column {column.name!r} a number that is not finite")
        whole = (c for c in self._contents.integers if (table[c].cast(pl.Float64) % 1 == 0).all())
        return table.cast(dict.fromkeys(whole, pl.Int64))

    @single_threaded()
    def _draw(
        self, n: int, seed: int, blur: float, gate: Gate | None
    ) -> tuple[pl.DataFrame, pl.DataFrame, int]:
        """The whole table, the model's part of it, and the number of subjects drawn again."""
        model = self._contents.model
        for_arms, for_study, for_columns = release.streams(3, seed, self._secret)
        drawn, redrawn = draw_study(
            model,
            draw_arms(model, n, for_arms),
            for_study,
            uncertainty=UNCERTAINTY,
            blur=blur,
            gate=gate,
        )
        return rebuild(self._contents.columns, drawn, for_columns), drawn, redrawn

    @cached_property
    def _secret(self) -> int:
        """Mixed into the seed, so that a recorded seed does not undo the parameter draw."""
        return int(hashlib.sha256(json.dumps(self.to_dict()["model"]).encode()).hexdigest(), 16)


def trial_summary(frame: Frame | Study, *, min_pattern_share: int = 2) -> TrialSummary:
    """Reduce a study to a fitted model that can be read, saved and generated from.

    Parameters
    ----------
    min_pattern_share : int
        A level that fewer people hold is left out. Under 3 it makes no difference, since every
        number of a summary rests on at least 3 people.

    Returns
    -------
    TrialSummary
        It holds no patient's row, but has no formal privacy guarantee.

    Examples
    --------
    >>> spx.example(12).pmx.trial_summary().subjects
    12
    """
    return _summary_of(_fitted(frame, min_pattern_share))


def pca(
    frame: Frame,
    n_subjects: int | None = None,
    *,
    seed: int | None = None,
    min_pattern_share: int = 2,
    closeness: float = 1.0,
) -> Frame:
    """A synthetic study made from the trial's summary: `trial_summary()`, then `generate()`.

    With the source at hand, it also draws again any subject who equals a real one by chance.

    Parameters
    ----------
    n_subjects : int, optional
        How many to make; by default as many as the source has.
    seed : int, optional
        Repeats a run for whoever holds the same source or its summary.
    min_pattern_share : int
        A level, schedule or course that fewer people hold is never repeated.
    closeness : float
        Under 1, covariates are blurred and each subject's values are shifted.

    Returns
    -------
    DataFrame
        The source's columns, dtypes and conventions, in its library.

    Examples
    --------
    >>> spx.example(12).pmx.pca(30, seed=1)["ID"].nunique()
    30
    """
    blur, seed, study = release.blur_of(closeness), chosen_seed(seed), open_study(frame)
    n = output_size(study, n_subjects)
    source = _fitted(study, min_pattern_share)
    table, drawn, redrawn = _summary_of(source)._draw(n, seed, blur, source.gate)
    options = {"n_subjects": n, "min_pattern_share": min_pattern_share, "closeness": closeness}
    run = masking.run_record(source, source.opened(drawn), redrawn)
    return source.frame(table, "pca", options, seed, run)


@single_threaded()
def _fitted(frame: Frame | Study, min_pattern_share: int) -> FittedSource:
    require_whole("min_pattern_share", min_pattern_share)
    source = fit_source(frame, min_pattern_share, max(min_pattern_share, MIN_PEOPLE))
    source.warn_of_omissions()
    return source


def _summary_of(source: FittedSource) -> TrialSummary:
    # Through its stored form, so that it holds, and generates from, only what a reader can see.
    return TrialSummary(stored.from_plain(stored.to_plain(stored.contents_of(source))))


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except LimitError:
        raise
    except DAMAGE as error:
        first = error.errors()[0] if isinstance(error, SchemaError) else None
        cause = (
            f"{'.'.join(map(str, first['loc'])) or 'the file'}: {first['msg']}"
            if first
            else repr(error)
        )
        raise FileError(
            f"This is not a whole trial summary ({cause}). Save it again from its study."
        ) from error
