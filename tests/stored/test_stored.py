"""What earlier versions stored opens whole. `write_samples.py` made each folder of samples."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import synpmx_frames as spx
from synpmx_frames.table.frames import library_of, to_polars

pytestmark = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda folder: folder.name
)


def assert_whole(avatar, version):
    roles, provenance = avatar.pmx.roles, avatar.pmx.provenance
    assert (roles.covariates, roles.strata) == (("WT", "AGE", "SEX"), ("ARM",))
    assert (roles.cens, roles.endpoint_types) == (None, {"pd": "continuous"})
    assert (provenance.method, provenance.seed, provenance.version) == ("avatar", 1, version)
    assert provenance.unchanged is True
    assert len(avatar.pmx.masking_report())
    assert avatar.head(3).pmx.roles.strata == ("ARM",)


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_a_parquet_file_opens_in_either_library(folder, writer, library):
    assert_whole(spx.read(folder / f"avatar_{writer}.parquet", library=library), folder.name)


def test_a_pickle_opens(folder, library):
    avatar = pickle.loads((folder / f"avatar_{library}.pickle").read_bytes())
    assert library_of(avatar) == library
    assert_whole(avatar, folder.name)


@pytest.mark.parametrize("engine", ["calibrated", "empirical"])
def test_a_release_opens_and_generates_what_it_did(folder, engine, library):
    release = spx.Release.load(folder / f"{engine}.json")
    assert release.to_dict() == json.loads((folder / f"{engine}.json").read_text())
    stored = spx.read(folder / f"{engine}.parquet", library=library)
    assert stored.pmx.release() == release
    assert stored.pmx.privacy_report().title().startswith("Differentially private release")
    then, now = to_polars(stored), to_polars(stored.pmx.regenerate(seed=1))
    assert now.drop("DV").equals(then.drop("DV"))
    assert np.allclose(now["DV"], then["DV"], equal_nan=True)
