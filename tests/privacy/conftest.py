from collections import defaultdict

import pytest

import synpmx_frames as spx
from synpmx_frames.privacy import spending


@pytest.fixture(autouse=True)
def open_gate_and_empty_ledger(monkeypatch):
    monkeypatch.setattr(spending, "_entries", [])
    monkeypatch.setattr(spending, "_spent", defaultdict(float))
    with pytest.warns(spx.PmxWarning, match="not been independently audited"):
        spx.enable_dp_engines()
    yield
    spx.disable_dp_engines()
