"""The release that a private frame carries, and the calls that are answered from it."""

import json
from dataclasses import replace

from synpmx_frames.errors import PrivacyError
from synpmx_frames.privacy.release import Release
from synpmx_frames.privacy.report import PrivacyReport
from synpmx_frames.simulate.model import OdeSystem
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import provenance_of


def release(frame: Frame) -> Release:
    """The private release that this frame was generated from.

    Returns
    -------
    Release
        To save, or to generate from.

    Examples
    --------
    >>> design = spx.TrialDesign(dose_levels=[100], sampling=[1, 4], source="protocol")
    >>> spx.enable_dp_engines()
    >>> private = spx.example().pmx.empirical(design, {"cp": spx.Endpoint((0.01, 9))}, 4)
    >>> private.pmx.release().save("release.json")
    """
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
    """Generate another table from this frame's release. It reads no data and spends no epsilon.

    Parameters
    ----------
    seed : int, optional
        The same seed gives the same table. Without one, each call differs.
    n_subjects : int, optional
        By default, as many as this frame was generated with.
    n_datasets : int, default 1
        How many tables to generate from the one release, at no further cost.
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
    >>> len(private.pmx.regenerate(seed=2, n_datasets=3))
    3
    """
    if n_subjects is None:
        n_subjects = frames.metadata_of(frame).provenance.options.get("n_subjects")
    library = frames.library_of(frame)
    return release(frame).generate(
        seed, n_subjects=n_subjects, n_datasets=n_datasets, library=library, ode=ode
    )


def privacy_report(frame: Frame) -> PrivacyReport:
    """The guarantee behind this frame, set out for whoever must approve it.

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
    >>> private.pmx.privacy_report().epsilon
    4.0
    """
    report = release(frame).privacy_report(frames.library_of(frame))
    return replace(report, unchanged=provenance_of(frame).unchanged)


def sampling_summary(frame: Frame) -> Frame:
    """The samples that this frame's release plans, for each endpoint and dose.

    Returns
    -------
    DataFrame
        `endpoint`, `occasion`, the `planned` samples, those `expected` of a subject after missed
        visits and drop-out, and the `basis` of that figure.

    Examples
    --------
    >>> design = spx.TrialDesign(dose_levels=[100], sampling=[1, 4], source="protocol")
    >>> spx.enable_dp_engines()
    >>> private = spx.example().pmx.empirical(design, {"cp": spx.Endpoint((0.01, 9))}, 4)
    >>> private.pmx.sampling_summary()["planned"].tolist()
    [2]
    """
    return release(frame).sampling_summary(frames.library_of(frame))


def strata_summary(frame: Frame) -> Frame:
    """The arms that this frame's release generates.

    Returns
    -------
    DataFrame
        `arm`, `first_dose`, `last_dose`, `n_doses`, its `probability` and `n_subjects`, and the
        `basis` of that share.

    Examples
    --------
    >>> design = spx.TrialDesign(dose_levels=[100], sampling=[1, 4], source="protocol")
    >>> spx.enable_dp_engines()
    >>> private = spx.example().pmx.empirical(design, {"cp": spx.Endpoint((0.01, 9))}, 4)
    >>> private.pmx.strata_summary()["first_dose"].tolist()
    [100.0]
    """
    return release(frame).strata_summary(frames.library_of(frame))
