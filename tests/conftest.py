import gc
import pickle
from hashlib import sha256

import polars as pl
import pytest
from hypothesis import Phase, settings

from synpmx_frames.generate import source
from synpmx_frames.generate.endpoints import compartment

# Explaining a failure traces every line, which takes minutes.
PHASES = set(Phase) - {Phase.explain}
settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None, phases=PHASES
)
settings.load_profile("quick")


def pytest_collection_finish():
    """Thousands of tests and their libraries stay for good, so the collector need not scan them."""
    gc.freeze()
    gc.set_threshold(50_000)


def remembered(fit, inputs):
    results = {}

    def call(*arguments):
        key = sha256(pickle.dumps(inputs(*arguments))).digest()
        if key not in results:
            results[key] = fit(*arguments)
        return results[key]

    return call


def cells_and_roles(study, floor):
    return (
        study.data.schema,
        study.data.write_csv(null_value="\0"),
        study.roles,
        study.categories,
        floor,
    )


SHARED_FITS = [
    (source, "fit_model", remembered(source.fit_model, cells_and_roles)),
    (compartment, "fit_endpoint", remembered(compartment.fit_endpoint, lambda *arrays: arrays)),
]


@pytest.fixture(autouse=True)
def shared_fits(request):
    """Many tests reach the same fit, as from pandas and from Polars, so each is done once.

    That relies on a fit being repeatable. The tests of that are marked `refits`, and like any test
    that patches something, they fit afresh.
    """
    with pytest.MonkeyPatch.context() as patch:
        if "monkeypatch" not in request.fixturenames and "refits" not in request.keywords:
            for module, name, fit in SHARED_FITS:
                patch.setattr(module, name, fit)
        yield


@pytest.fixture(params=["pandas", "polars"], scope="module")
def library(request):
    return request.param


@pytest.fixture(scope="module")
def make(library):
    """Build a frame of the library under test from a dict of columns or a Polars frame."""

    def build(columns):
        table = pl.DataFrame(columns, strict=False) if isinstance(columns, dict) else columns
        return table.to_pandas() if library == "pandas" else table

    return build
