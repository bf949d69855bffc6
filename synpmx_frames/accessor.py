"""The `.pmx` accessor. Each method is a plain function that both frame libraries share."""

from typing import Any, overload

import polars as pl

from synpmx_frames.binding import Bound, frame_method, method
from synpmx_frames.evaluate import calibration, subject_metrics
from synpmx_frames.evaluate.audit import audit
from synpmx_frames.evaluate.distributions import distributions
from synpmx_frames.evaluate.features import features
from synpmx_frames.evaluate.rare_levels import rare_levels
from synpmx_frames.evaluate.scorecard import scorecard
from synpmx_frames.evaluate.screening import flag_identifiable
from synpmx_frames.evaluate.skeletons import skeleton_uniqueness, unmaskable_strata
from synpmx_frames.evaluate.split import split
from synpmx_frames.evaluate.strata import strata_endpoints, strata_sizes
from synpmx_frames.evaluate.structure import compare_structure, endpoint_types
from synpmx_frames.generate.avatar import avatar
from synpmx_frames.generate.columns import column_plan
from synpmx_frames.generate.kinetics.result import fit_pk
from synpmx_frames.generate.masking import masking_report
from synpmx_frames.generate.summary import pca, trial_summary
from synpmx_frames.io import writer
from synpmx_frames.privacy import frame_release
from synpmx_frames.privacy.calibrated import calibrated
from synpmx_frames.privacy.empirical import empirical
from synpmx_frames.privacy.planning import preflight_frame
from synpmx_frames.remediation import remediate
from synpmx_frames.report.plot import plot
from synpmx_frames.report.report import report
from synpmx_frames.schema import checks
from synpmx_frames.table import provenance, study
from synpmx_frames.table.metadata import Provenance
from synpmx_frames.table.roles import Roles
from synpmx_frames.wrangle import overview, repeats, rows


class Accessor[FrameT](Bound[FrameT]):
    """Validate, wrangle, synthesise and audit a pharmacometric event table."""

    @property
    def roles(self) -> Roles:
        """The frame's roles, declared and recognised.

        Returns
        -------
        Roles
            The column or columns of each role.

        Examples
        --------
        >>> spx.example().pmx.roles.covariates
        ('WT', 'AGE', 'SEX')
        """
        return study.roles_of(self._frame)

    @property
    def provenance(self) -> Provenance:
        """Whether the rows are source, synthetic or restricted, and how they were made.

        Returns
        -------
        Provenance
            Its `kind` and, for a synthetic frame, the `method`, `options`, `seed`, and whether the
            rows are `unchanged` since they were generated.

        Examples
        --------
        >>> spx.example().pmx.provenance.kind
        'source'
        """
        return provenance.provenance_of(self._frame)

    # Roles, validation, wrangling and files
    with_roles = frame_method(study.with_roles)
    check = frame_method(checks.check)
    validate = frame_method(checks.validate)
    schema = method(checks.schema)
    doses = frame_method(rows.doses)
    observations = frame_method(rows.observations)
    with_tad = frame_method(rows.with_tad)
    sort_events = frame_method(rows.sort_events)
    resolve_ids = frame_method(rows.resolve_ids)
    expand_doses = frame_method(repeats.expand_doses)
    compress_doses = frame_method(repeats.compress_doses)
    subjects = frame_method(overview.subjects)
    write = method(writer.write)
    summary = method(overview.summary)

    # Generators without a formal guarantee
    avatar = frame_method(avatar)
    column_plan = frame_method(column_plan)
    masking_report = frame_method(masking_report)
    trial_summary = method(trial_summary)
    pca = frame_method(pca)
    fit_pk = method(fit_pk)

    # Differential privacy
    preflight = method(preflight_frame)
    calibrated = frame_method(calibrated)
    empirical = frame_method(empirical)
    regenerate = frame_method(frame_release.regenerate)
    release = method(frame_release.release)
    privacy_report = method(frame_release.privacy_report)
    sampling_summary = frame_method(frame_release.sampling_summary)
    strata_summary = frame_method(frame_release.strata_summary)

    # Evidence
    features = frame_method(features)
    split = method(split)
    rare_levels = frame_method(rare_levels)
    distributions = frame_method(distributions)
    strata_sizes = frame_method(strata_sizes)
    strata_endpoints = frame_method(strata_endpoints)
    skeleton_uniqueness = frame_method(skeleton_uniqueness)
    plot = method(plot)
    endpoint_types = frame_method(endpoint_types)
    flag_identifiable = frame_method(flag_identifiable)
    remediate = frame_method(remediate)
    unmaskable_strata = frame_method(unmaskable_strata)
    scorecard = frame_method(scorecard)
    compare_structure = method(compare_structure)
    report = method(report)
    audit = method(audit)

    # Metrics
    adversarial_accuracy = method(subject_metrics.adversarial_accuracy)
    calibrate_closeness = method(calibration.calibrate_study)
    cap = method(subject_metrics.cap)
    dcr = method(subject_metrics.dcr)
    dcr_ratio = method(subject_metrics.dcr_ratio)
    discriminator_auc = method(subject_metrics.discriminator_auc)
    domias = method(subject_metrics.domias)
    hamming = method(subject_metrics.hamming)
    local_cloaking = method(subject_metrics.local_cloaking)
    marginal = method(subject_metrics.marginal)
    near_copies = method(subject_metrics.near_copies)
    pmse = method(subject_metrics.pmse)
    prdc = method(subject_metrics.prdc)
    regression = method(subject_metrics.regression)


@overload
def pmx(frame: pl.LazyFrame) -> Accessor[pl.DataFrame]: ...
@overload
def pmx[FrameT](frame: FrameT) -> Accessor[FrameT]: ...
def pmx(frame: Any) -> Accessor[Any]:
    """`frame.pmx`, in a form that type checkers understand.

    Parameters
    ----------
    frame : DataFrame or LazyFrame
        A pandas or Polars frame.

    Returns
    -------
    Accessor
        The same methods as `frame.pmx`.

    Examples
    --------
    >>> spx.pmx(spx.example()).summary().subjects
    60
    """
    return Accessor(frame)
