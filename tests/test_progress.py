"""A slow call shows one line of progress, and a warning points at the caller."""

import io
import threading

import polars as pl
import pytest

import synpmx_frames as spx
from synpmx_frames import progress


class Screen(io.StringIO):
    """A terminal on which a test can wait for words to appear."""

    def __init__(self):
        super().__init__()
        self.written = threading.Condition()

    def isatty(self):
        return True

    def write(self, text):
        with self.written:
            super().write(text)
            self.written.notify_all()

    def shows(self, words):
        with self.written:
            return self.written.wait_for(lambda: words in self.getvalue(), timeout=60)

    def last_line(self):
        return self.getvalue().rstrip("\r").split("\r")[-1]


@pytest.fixture
def open_screen(monkeypatch):
    def opened(quiet_seconds=0):
        monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
        monkeypatch.setattr(progress, "REFRESH_SECONDS", 0.005)
        monkeypatch.setattr("sys.stderr", screen := Screen())
        return screen

    return opened


def test_a_method_names_itself_counts_its_outermost_loop_and_clears_the_line(open_screen, make):
    study = make(spx.example(12, library="polars"))
    screen, runs = open_screen(), []

    def generator(table):
        runs.append(table.pmx.subjects())
        if len(runs) == 4:
            assert screen.shows("audit: Auditing:  38%") and screen.shows("3/8")
        return table

    study.pmx.audit(generator, runs=8, seed=1)
    assert len(runs) == 8 and "subjects" not in screen.getvalue()
    assert not screen.last_line().strip()


def test_work_with_nothing_to_count_shows_too_and_an_error_frees_the_line(open_screen):
    screen = open_screen()
    with pytest.raises(ZeroDivisionError), progress.working("first"):
        for item in progress.progress([0, 1], "Dividing"):
            assert screen.shows("first: Dividing")
            _ = 1 / item
    with progress.working("second"):
        assert screen.shows("second [")
    assert "second: " not in screen.getvalue()


def test_a_quick_call_and_a_log_file_get_nothing(open_screen, monkeypatch):
    screen = open_screen(quiet_seconds=3600)
    spx.example(12).pmx.summary()
    log = open_screen()
    monkeypatch.setattr(log, "isatty", lambda: False)
    spx.example(12).pmx.avatar()
    assert screen.getvalue() == log.getvalue() == ""


@pytest.mark.parametrize("method", ["avatar", "pca", "trial_summary"])
def test_a_warning_points_at_the_callers_line(make, method):
    rare = pl.when(pl.col("ID") == 1).then(1.5)  # one subject's column is left empty
    study = make(spx.example(12, library="polars").with_columns(RARE=rare))
    with pytest.warns(spx.PmxWarning) as caught:
        getattr(study.pmx, method)()
    assert {warning.filename for warning in caught} == {__file__}
