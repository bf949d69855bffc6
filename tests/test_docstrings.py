"""`help()` explains every public call, and every example in a docstring runs.

An example can use `spx`, `pd`, `pl` and `np`, and makes everything else itself.
"""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import synpmx_frames as spx
from synpmx_frames.accessor import Accessor
from synpmx_frames.table.results import Result

ROOT = Path(spx.__file__).parents[1]
MODULES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for file in sorted(ROOT.glob("synpmx_frames/**/*.py"))
    if ">>>" in file.read_text(encoding="utf-8")
]
# The other public classes are declarations, whose methods only the library calls.
WITH_METHODS = ("Release", "TableSynthesizer", "TrialSummary")
PENDING = """
    pmx.roles pmx.provenance pmx.with_roles pmx.check pmx.validate pmx.schema pmx.doses
    pmx.observations pmx.with_tad pmx.sort_events pmx.resolve_ids pmx.expand_doses
    pmx.compress_doses pmx.subjects pmx.summary pmx.avatar pmx.masking_report
    pmx.trial_summary pmx.pca pmx.preflight pmx.calibrated pmx.empirical pmx.regenerate
    pmx.release pmx.privacy_report pmx.sampling_summary pmx.strata_summary pmx.features
    pmx.split pmx.rare_levels pmx.distributions pmx.strata_sizes pmx.strata_endpoints
    pmx.skeleton_uniqueness pmx.plot pmx.endpoint_types pmx.flag_identifiable pmx.remediate
    pmx.unmaskable_strata pmx.scorecard pmx.compare_structure pmx.report
    pmx.adversarial_accuracy pmx.calibrate_closeness pmx.cap pmx.dcr pmx.dcr_ratio
    pmx.discriminator_auc pmx.domias pmx.hamming pmx.local_cloaking pmx.marginal pmx.near_copies
    pmx.pmse pmx.prdc pmx.regression spx.Covariate spx.Effect spx.Endpoint spx.OdeSystem
    spx.Prior spx.Priors spx.Release spx.Residual spx.Roles spx.StructuralModel
    spx.TableSynthesizer spx.TrialDesign spx.TrialSummary spx.calibrate_closeness spx.concat
    spx.disable_dp_engines spx.dp_backend_status spx.enable_dp_engines spx.example spx.ledger
    spx.pmx spx.preflight spx.prior spx.sweep spx.synthesize_table metrics.Metric
    metrics.adversarial_accuracy metrics.cap metrics.dcr metrics.dcr_ratio
    metrics.discriminator_auc metrics.domias metrics.hamming metrics.local_cloaking
    metrics.marginal metrics.near_copies metrics.pmse metrics.prdc metrics.regression Release.of
    Release.from_json Release.load Release.save Release.to_json Release.generate
    Release.privacy_report Release.sampling_summary Release.strata_summary TableSynthesizer.fit
    TableSynthesizer.sample TrialSummary.inventory TrialSummary.save TrialSummary.load
    TrialSummary.generate
""".split()  # noqa: SIM905


def public_calls():
    calls = {f"pmx.{name}": member for name, member in vars(Accessor).items()}
    calls |= {f"spx.{name}": getattr(spx, name) for name in spx.__all__}
    calls |= {f"metrics.{name}": getattr(spx.metrics, name) for name in spx.metrics.__all__}
    for name in WITH_METHODS:
        kind = getattr(spx, name)
        own = [
            m for m in vars(kind) if not hasattr(Result, m) and inspect.isroutine(getattr(kind, m))
        ]
        calls |= {f"{name}.{method}": getattr(kind, method) for method in own}
    return {
        name: call
        for name, call in calls.items()
        if "._" not in name
        and (callable(call) or isinstance(call, property))
        and not (inspect.isclass(call) and issubclass(call, Exception))
    }


def section(text, title):
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n-{{3,}}\n|\Z)", text, re.M | re.S)
    return found[1] if found else ""


def omissions(name, call):
    text = inspect.getdoc(call) or ""
    signature = inspect.signature(call.fget if isinstance(call, property) else call)
    parameters = list(signature.parameters)[name.startswith("pmx.") :]
    heads = re.findall(r"^(\S.*?)(?: :.*)?$", section(text, "Parameters"), re.M)
    named = {"self", *re.findall(r"\w+", " ".join(heads))}
    missing = [each for each in parameters if each not in named and not each.startswith("_")]
    has_result = not inspect.isclass(call) and signature.return_annotation != "None"
    missing += ["Returns"] * (has_result and not section(text, "Returns"))
    return missing + ["Examples"] * (">>>" not in section(text, "Examples"))


@pytest.mark.parametrize(("name", "call"), public_calls().items(), ids=list(public_calls()))
def test_help_gives_each_parameter_the_result_and_an_example(name, call):
    if (missing := omissions(name, call)) and name in PENDING:
        pytest.xfail(f"Its docstring lacks {missing}")
    assert missing == []


@pytest.mark.filterwarnings("ignore::synpmx_frames.PmxWarning")
@pytest.mark.parametrize("module", MODULES)
def test_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        failed, attempted = doctest.testmod(
            importlib.import_module(module),
            globs={"spx": spx, "pd": pd, "pl": pl, "np": np},
            optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
            verbose=False,
        )
    finally:
        spx.disable_dp_engines()
    assert attempted
    assert not failed
