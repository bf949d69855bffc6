import warnings

import pytest

import synpmx_frames as spx


@pytest.fixture(autouse=True)
def quiet():
    """Warnings about what was left out have tests of their own."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", spx.PmxWarning)
        yield
