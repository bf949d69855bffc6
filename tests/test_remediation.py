import polars as pl
import pytest
from trials import as_polars, declared, edited, rows, trial

import synpmx_frames as spx


@pytest.fixture(scope="module")
def outliers():
    """Subject 1 is followed for very long, and subject 2 has a huge value."""
    is_last = pl.col("TIME") == 36
    table = edited(trial(20, seed=1), is_last & (pl.col("ID") == 1), TIME=500)
    return edited(table, is_last & (pl.col("ID") == 2), DV=999)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, {1: 30}),
        ({"time": "drop"}, {}),
        ({"time": "keep"}, {1: 500}),
        ({"other": "keep"}, {1: 30, 2: 36}),
        ({"threshold": 1e6}, {1: 500, 2: 36}),
    ],
)
def test_remediation_policies(make, outliers, options, kept):
    result = declared(make(outliers)).pmx.remediate(**options)
    assert result.pmx.provenance.kind == "source"
    result = as_polars(result)
    assert dict(result.filter(pl.col("ID") < 3).group_by("ID").agg(pl.max("TIME")).rows()) == kept
    assert result.filter(pl.col("ID") > 2).equals(outliers.filter(pl.col("ID") > 2))


@pytest.mark.parametrize(("interval", "expected"), [(10, (1, 10)), (20, (0, 0))])
def test_truncation_shortens_addl(make, outliers, interval, expected):
    table = edited(outliers.with_columns(ADDL=0, II=0), pl.col("TIME") == 24, ADDL=5, II=interval)
    result = as_polars(declared(make(table)).pmx.remediate())
    assert rows(result.filter(ID=1, TIME=24), "ADDL", "II") == [expected]
    assert rows(result.filter(ID=3, TIME=24), "ADDL", "II") == [(5, interval)]


@pytest.mark.parametrize("ids", [pl.col("ID"), pl.format("S-{}", "ID")])
def test_refill_keeps_strata_and_uses_new_ids(make, outliers, ids):
    source, before = trial(24).with_columns(ID=ids), outliers.with_columns(ID=ids)
    result = make(before).pmx.remediate(declared(make(source)), time="drop", seed=1)
    assert not any(result.pmx.flag_identifiable()["flagged"])
    result = as_polars(result)
    assert result.schema == before.schema
    assert rows(result.unique("ID")["ARM"].value_counts().sort("ARM")) == [
        ("high", 10),
        ("low", 10),
    ]
    new = set(result["ID"]) - set(before["ID"])
    assert len(new) == 2 and not new & set(source["ID"])


def test_refill_keeps_every_identifier_unique():
    source = spx.example(24, full=True, library="polars")
    syn = source.pmx.avatar(seed=1)
    syn = edited(syn, pl.col("ID") == syn["ID"][0], DV=pl.col("DV") * 100)
    people = syn.pmx.remediate(source, seed=1).unique("ID")
    assert syn["ID"][0] not in people["ID"]
    assert len(people) == people["USUBJID"].n_unique() == 24


def test_refill_warns_when_the_source_has_no_such_stratum(outliers):
    other = edited(outliers, pl.col("ID") == 2, ARM="elsewhere")
    with pytest.warns(spx.PmxWarning, match="1 dropped"):
        assert other.pmx.remediate(declared(trial(12)), seed=1)["ID"].n_unique() == 19


def test_a_remediated_avatar_table_stays_synthetic_without_its_run_record(make):
    syn = declared(make(trial())).pmx.avatar(seed=1)
    result = syn.pmx.remediate(threshold=1.5, min_gap=0)
    provenance = result.pmx.provenance
    assert len(result) < len(syn)
    assert (provenance.kind, provenance.unchanged, provenance.run) == ("synthetic", True, None)
