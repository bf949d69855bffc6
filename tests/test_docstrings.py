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
    has_result = not inspect.isclass(call) and signature.return_annotation is not None
    missing += ["Returns"] * (has_result and not section(text, "Returns"))
    return missing + ["Examples"] * (">>>" not in section(text, "Examples"))


@pytest.mark.parametrize(("name", "call"), public_calls().items(), ids=list(public_calls()))
def test_help_gives_each_parameter_the_result_and_an_example(name, call):
    assert omissions(name, call) == []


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
