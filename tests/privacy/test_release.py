import dataclasses
import functools
import json
import operator
import pickle
import random
import subprocess
import sys

import polars as pl
import pytest
from public_inputs import COVARIATES, CP, NO_NOISE, PK_PRIOR, observed, oral, simulated, three_arms

import synpmx_frames as spx
from synpmx_frames.table.frames import to_polars

STUDY = simulated(oral({"cl": 15}), three_arms(), covariates=COVARIATES)
VERSION_1 = """{
  "format": 1, "id": "00ff", "time": "2027-01-02T09:00:00+00:00", "version": "0.1.0",
  "formal_dp": true, "backend": "opendp", "backend_version": "0.16.0",
  "epsilon": 1.0, "spent": 1.0, "assumptions": [],
  "queries": [{"query": "all", "mechanism": "discrete Laplace", "sensitivity": 1, "epsilon": 1.0}],
  "engine": "%s",
  "inputs": {
    "design": {"dose_levels": [100], "sampling": [1, 2], "visit_window": 0, "source": "protocol"},
    "covariates": {"SEX": {"levels": ["F", "M"], "source": "protocol"}}, %s},
  "values": {
    "noisy_count": 5, "working_size": 3, "covariates": {"SEX": {"probabilities": [0, 1]}}, %s}
}"""
STORED = {
    "calibrated": (
        """"model": {"pk": "1cmt_iv", "typical": {"cl": 34.657359028, "v": 100}, "iiv": {},
                     "residual": {"cp": {"kind": "lognormal", "cv": 0}}, "source": "label"},
           "priors": {"pk": {"range": [0.25, 4], "source": "label"}, "pd": null}""",
        '"corrections": {"pk": 2.0}',
    ),
    "empirical": (
        '"endpoints": {"cp": {"range": [0.001, 10], "source": "assay"}}',
        """"arms": [1.0], "last_visit": [0.0, 1.0], "curves": {"cp": {
           "knots": [1, 2], "typical": [[0.5, 0.25]], "between_sd": 0, "residual_sd": 0}}""",
    ),
}


@pytest.fixture(params=["calibrated", "empirical"])
def private(request):
    inputs = (
        (oral(), three_arms(), PK_PRIOR) if request.param == "calibrated" else (three_arms(), CP)
    )

    def run(frame, epsilon=4, **options):
        return getattr(frame.pmx, request.param)(*inputs, epsilon, covariates=COVARIATES, **options)

    return run


def test_the_report(make, private):
    result = private(make(STUDY))
    report = result.pmx.privacy_report()
    assert (report.formal_dp, report.epsilon, report.delta, report.backend) == (
        True,
        4,
        0,
        "opendp",
    )
    assert report.backend_version == spx.dp_backend_status().version
    assert report.spent == pytest.approx(to_polars(report.queries)["epsilon"].sum())
    assert {"design", "covariates WT", "covariates SEX"} < set(report.sources)
    for phrase in ("added or removed", "independently audited", "time", "legal anonymity", "WT"):
        assert phrase in repr(report) and phrase in report._repr_html_()
    assert json.loads(json.dumps(report.to_dict()))["released"] == result.pmx.release().values
    assert "changed after generation" in repr(result.head(3).pmx.privacy_report())


def test_the_public_backend_claims_nothing(make, private):
    spx.disable_dp_engines()
    report = private(make(STUDY), **NO_NOISE).pmx.privacy_report()
    assert not report.formal_dp and repr(report).startswith("NOT differentially private")
    assert spx.ledger().empty


def test_several_datasets_share_one_release(make, private):
    datasets = private(make(STUDY), n_datasets=3, n_subjects=7, seed=1)
    assert len({to_polars(frame)["DV"].sum() for frame in datasets}) == 3
    assert {frame.pmx.release().id for frame in datasets} == {spx.ledger()["release_id"].item()}
    assert datasets[0].pmx.regenerate(datasets[2].pmx.provenance.seed).equals(datasets[2])


def test_a_saved_release_generates_in_a_process_without_data_or_opendp(tmp_path):
    options = {"epsilon": 4, "covariates": COVARIATES, "seed": 3}
    results = {
        tmp_path / "a.json": STUDY.pmx.calibrated(oral(), three_arms(), PK_PRIOR, **options),
        tmp_path / "b.json": STUDY[1:].pmx.empirical(three_arms(), CP, **options),
    }
    for path, result in results.items():
        result.pmx.release().save(path)
    script = (
        "import sys; sys.modules['opendp'] = None; import synpmx_frames as spx; "
        "print(*(spx.Release.load(p).generate(3).pmx.provenance.digest for p in sys.argv[1:]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, *results])
    assert printed.decode().split() == [result.pmx.provenance.digest for result in results.values()]


def test_a_release_cannot_be_changed(private):
    release = private(STUDY).pmx.release()
    release.values["working_size"] = release.to_dict()["values"]["working_size"] = -1
    assert release.values["working_size"] > 0 and pickle.loads(pickle.dumps(release)) == release
    with pytest.raises(dataclasses.FrozenInstanceError):
        release.epsilon = 0.1


@pytest.mark.parametrize("engine", STORED)
def test_format_1_still_opens(engine, library):
    frame = spx.Release.from_json(VERSION_1 % (engine, *STORED[engine])).generate(library=library)
    assert observed(frame)["DV"].to_list() == pytest.approx([0.5, 0.25] * 3)
    assert set(frame["SEX"]) == {"M"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ID,DV", "damaged"),
        ('{"format": 1}', "damaged"),
        ('{"format": 2}', "Upgrade"),
        (None, "read"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    if text:
        (tmp_path / "release.json").write_text(text)
    with pytest.raises(spx.FileError, match=message):
        spx.Release.load(tmp_path / "release.json")


def test_a_lost_release_is_explained(make, private):
    through_csv = make(pl.read_csv(private(STUDY).write_csv().encode()))
    for call in (through_csv.pmx.regenerate, through_csv.pmx.privacy_report):
        with pytest.raises(spx.PrivacyError, match="CSV lost the release"):
            call()


def test_the_ledger_totals_across_engines_libraries_and_row_orders(recwarn):
    STUDY.pmx.calibrated(oral(), three_arms(), PK_PRIOR, 2)
    STUDY.filter(pl.col("ID") > 1).pmx.calibrated(oral(), three_arms(), PK_PRIOR, 4)
    assert not recwarn
    with pytest.warns(spx.PmxWarning, match="running total is now 5"):
        STUDY.reverse().drop("WT").to_pandas().pmx.empirical(three_arms(), CP, 3)
    ledger = spx.ledger("polars")
    assert ledger.columns == ["release_id", "time", "engine", "epsilon", "running_total"]
    assert ledger[:, 2:].rows() == [("calibrated", 2, 2), ("calibrated", 4, 4), ("empirical", 3, 5)]


def places(stored, path=()):
    """The path to every value within a release."""
    items = stored.items() if isinstance(stored, dict) else enumerate(stored)
    for key, value in items:
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from places(value, (*path, key))


def edited(release, path, value):
    """The release's JSON with one value replaced or, given `...`, removed."""
    stored = release.to_dict()
    parent = functools.reduce(operator.getitem, path[:-1], stored)
    if value is ...:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return json.dumps(stored)


EDITS = [
    ...,
    None,
    True,
    -1,
    0,
    0.5,
    10**9,
    10**400,
    1e300,
    float("nan"),
    "x",
    [],
    [1],
    {},
    {"a": 1},
]


def test_an_edited_release_works_or_is_refused_by_name(private):
    release, draw = private(STUDY).pmx.release(), random.Random(1)
    for path in places(release.to_dict()):
        for value in draw.sample(EDITS, 3):
            try:
                opened = spx.Release.from_json(edited(release, path, value))
            except spx.FileError:
                continue
            assert repr(opened) and len(opened.strata_summary("polars"))
            assert opened.generate(1, n_subjects=3, library="polars")["DV"].is_finite().all()


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["epsilon"], 0.1, "must not exceed epsilon"),
        (["queries", 0], ..., "sum of the queries"),
        (["values", "working_size"], 10**9, "working_size"),
        (["values", "covariates", "SEX", "probabilities"], [1, 1], "SEX.probabilities"),
        (["inputs", "design", "dropout"], 2, "dropout"),
    ],
)
def test_an_edit_that_would_mislead_is_named(private, path, value, message):
    with pytest.raises(spx.FileError, match=message):
        spx.Release.from_json(edited(private(STUDY).pmx.release(), path, value))
