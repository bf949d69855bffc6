import gc

import polars as pl
import pytest
from hypothesis import Phase, settings

import synpmx_frames  # noqa: F401  (registers the accessor)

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


@pytest.fixture(params=["pandas", "polars"], scope="session")
def library(request):
    return request.param


@pytest.fixture(scope="session")
def make(library):
    """Build a frame of the library under test from a dict of columns or a Polars frame."""

    def build(columns):
        table = pl.DataFrame(columns, strict=False) if isinstance(columns, dict) else columns
        return table.to_pandas() if library == "pandas" else table

    return build
