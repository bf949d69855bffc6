"""The file of a trial summary: its schema, a stored sample, and files that were edited."""

import json
import runpy
from functools import reduce
from operator import getitem
from pathlib import Path

import known_studies
import polars as pl
import pytest
import shapes
from damage import damaged

import synpmx_frames as spx
from synpmx_frames.schema.findings import require_unambiguous
from synpmx_frames.table.study import open_study

HERE = Path(__file__).parent


def stored(name):
    return json.loads((HERE / f"{name}.json").read_text(encoding="utf-8"))


@pytest.fixture
def load(tmp_path):
    def load(saved):
        (tmp_path / "edited.json").write_text(json.dumps(saved))
        return spx.TrialSummary.load(tmp_path / "edited.json", library="polars")

    return load


def test_the_classes_keep_to_the_published_schema():
    """If this fails, the format has changed: see write_format2.py."""
    writer = runpy.run_path(str(HERE / "write_format2.py"))
    assert writer["schema"]() == json.loads(writer["SCHEMA"].read_text(encoding="utf-8"))


def test_the_stored_sample_opens_whole():
    summary, source = spx.TrialSummary.load(HERE / "format2_example.json"), shapes.protocol(24)
    assert summary.to_dict() == stored("format2_example")
    made = pl.concat(summary.generate(seed=seed) for seed in range(10))
    assert made.schema == source.schema and len(made) / 10 == pytest.approx(len(source), rel=0.1)
    for endpoint in ("cp", "pd"):
        means = [table.filter(DVID=endpoint)["DV"].mean() for table in (made, source)]
        assert means[0] == pytest.approx(means[1], rel=0.2)


@pytest.mark.parametrize(
    ("make_saved", "edits"),
    [
        (lambda: stored("format2_example"), 40),
        (lambda: shapes.individual().pmx.trial_summary().to_dict(), 40),
        (lambda: known_studies.events(60, repeats=True).pmx.trial_summary().to_dict(), 40),
        (lambda: stored("format1_infusions"), 15),
    ],
)
def test_an_edited_file_gives_a_sound_table_or_is_refused(load, make_saved, edits):
    saved, refused = make_saved(), 0
    for seed in range(edits):
        edited, edit = damaged(saved, seed)
        try:
            summary = load(edited)
            made = summary.generate(12, seed=1)
        except spx.FileError, spx.LimitError:
            refused += 1
            continue
        require_unambiguous(open_study(made))
        assert made["ID"].n_unique() == 12 and len(summary.inventory()), edit
        assert all(column.is_finite().all() for column in made.select(pl.selectors.float())), edit
    assert 0 < refused < edits


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("subjects",), 10**12, "subjects"),
        (("roles", "time"), "CLOCK", "header lacks"),
        (("model", "roles", "evid"), None, "differ in their roles"),
        (("model", "arms", 0, "protocol"), 9, "needs a protocol"),
        (("model", "protocols", 0, "rows", 0, "attendance"), 1.5, "rows.0.attendance"),
        (("model", "protocols", 0, "rows", 0, "endpoint"), 7, "not there"),
        (("model", "random_effects", "effects", 0, "sd"), -0.3, "effects.0.sd"),
        (("model", "random_effects", "effects", 0, "sd"), float("nan"), "not a whole"),
        (("model", "series", 0, "sigma"), 0.1, "series.0.sigma"),
    ],
)
def test_a_refusal_names_what_is_wrong(load, path, value, message):
    saved = stored("format2_example")
    reduce(getitem, path[:-1], saved)[path[-1]] = value
    with pytest.raises(spx.FileError, match=message):
        load(saved)


def test_an_endless_record_is_refused_before_it_is_drawn(load):
    saved = shapes.individual().pmx.trial_summary().to_dict()
    saved["model"]["protocols"][0]["length"] = {"levels": [5, 1e9], "shares": [0.999, 0.001]}
    with pytest.raises(spx.LimitError, match="1,000,000,000 dose rows"):
        load(saved)


def test_a_bad_option_is_not_blamed_on_the_file(load):
    summary = load(stored("format2_example"))
    for options in ({"n_subjects": 0}, {"closeness": 2}):
        with pytest.raises(spx.OptionError):
            summary.generate(**options)
