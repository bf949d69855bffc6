import datetime
import pickle

import pandas as pd
import polars as pl
import pytest
from event_tables import studies, table
from hypothesis import given

import synpmx_frames as spx
from synpmx_frames.table.digest import digest
from synpmx_frames.table.frames import metadata_of, to_polars
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.provenance import derived, mark_synthetic

ROWS = table("ID TIME DV SITE\n1 0 2.5 north\n1 1 . north\n2 0 4 .")


def synthetic(frame):
    return mark_synthetic(frame, Metadata(), "test", {"k": 5}, seed=3)


def test_a_frame_is_source_until_a_generator_marks_it(make):
    assert "not releasable" in repr(make(ROWS).pmx.provenance)
    provenance = pickle.loads(pickle.dumps(synthetic(make(ROWS)))).pmx.provenance
    assert (provenance.kind, provenance.seed, provenance.options) == ("synthetic", 3, {"k": 5})
    assert (provenance.version, provenance.unchanged) == (spx.__version__, True)


def test_the_mark_notices_edits_and_foreign_rows():
    polars, pandas = synthetic(ROWS), synthetic(ROWS.to_pandas())
    edited = pandas.copy()
    edited.loc[0, "DV"] = 2.6
    changed = [
        polars.vstack(ROWS.head(1)),
        polars.with_columns(pl.col("DV").fill_null(1)),
        polars.with_columns(pl.col("DV").reverse()),
        polars.lazy().with_columns(NAME=pl.lit("real")),
        pd.concat([pandas, ROWS.to_pandas()]),
        edited,
    ]
    assert [frame.pmx.provenance.unchanged for frame in changed] == [False] * 6
    same = [polars.reverse(), polars.lazy(), polars.to_pandas(), pandas.iloc[::-1, ::-1]]
    assert [frame.pmx.provenance.unchanged for frame in same] == [True] * 4


def test_a_result_is_restricted_if_any_input_may_be_real(make):
    result, real, fake = pl.DataFrame({"n": [1]}), make(ROWS), synthetic(make(ROWS))
    assert derived(result, fake, real).pmx.provenance.kind == "restricted"
    assert derived(result, fake.head(2)).pmx.provenance.kind == "restricted"
    assert derived(result, fake).pmx.provenance.kind != "restricted"


def test_concat_is_synthetic_only_if_every_part_is(make):
    fake = synthetic(make(ROWS))
    assert spx.concat([fake, fake]).pmx.provenance.unchanged
    assert spx.concat([fake, make(ROWS)]).pmx.provenance.kind == "source"
    with pytest.raises(spx.RoleError, match="disagree"):
        spx.concat([fake.pmx.with_roles(keep="SITE"), fake.pmx.with_roles(keep=None)])
    with pytest.raises(spx.OptionError, match="mix"):
        spx.concat([ROWS, ROWS.to_pandas()])


def test_the_metadata_of_a_source_holds_none_of_its_values(make):
    stored = metadata_of(make(ROWS).pmx.with_roles(strata="SITE")).to_json()
    assert "north" not in stored
    assert '"digest": null' in stored


def test_the_digest_is_stable_across_releases_and_dtypes():
    assert digest(ROWS) == "ae35f9fa70a0b9a8e25e765ff7830c28"
    dated = ROWS.with_columns(DAY=datetime.date(2024, 1, 2), FLAG=pl.col("DV") > 3)
    forms = [
        dated.cast({"ID": pl.Float32, "SITE": pl.Categorical}),
        dated.to_pandas(),
        dated.to_pandas().convert_dtypes(),
        dated.to_pandas(use_pyarrow_extension_array=True),
    ]
    assert {digest(to_polars(form)) for form in forms} == {digest(dated)}


@given(studies())
def test_the_digest_ignores_order_and_counts_repeats(study):
    assert digest(study.reverse()) == digest(study) != digest(study.vstack(study))


def test_damaged_metadata_is_an_error():
    frame = ROWS.to_pandas()
    for text in ("{", '{"format": 1}', '{"format": 1, "declared": 3, "found": {}}'):
        frame.attrs["synpmx_frames"] = text
        with pytest.raises(spx.FileError, match="damaged"):
            frame.pmx.check()


def test_a_restricted_result_prints_whole_and_says_that_it_is_not_releasable(make):
    source = make({"ID": [1, 1], "TIME": [2.0, 1.0], "DV": [1.0, 2.0]})
    findings = source.pmx.check()
    assert findings["remedy"][0] in findings._repr_html_().replace("&#x27;", "'")
    assert "not releasable" in repr(findings) and "not releasable" in findings._repr_html_()
    assert "not releasable" not in repr(source.pmx.with_roles(id="ID"))
