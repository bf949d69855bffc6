"""The plan as the user reads and corrects it, and as a summary stores it."""

import json

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError
from whole_tables import plan_of, visits

import synpmx_frames as spx
from synpmx_frames.generate.columns import (
    ColumnPlan,
    broken_relations,
    rebuild,
    reduce_study,
    reduce_table,
)
from synpmx_frames.table.frames import to_polars
from synpmx_frames.table.study import open_study

col = pl.col


@pytest.fixture(scope="module")
def full():
    return to_polars(spx.example(60, full=True))


@pytest.fixture(scope="module")
def reduction(full):
    return reduce_study(open_study(full))


def test_the_plan_names_each_columns_kind_and_inputs(make, full):
    plan = plan_of(make(full))
    assert list(plan) == full.columns
    kinds = {
        "ROW": ("counter", ""),
        "STUDYID": ("constant", ""),
        "USUBJID": ("identifier", "STUDYID, SITEID"),
        "TIME": ("structure", ""),
        "HT": ("covariate", ""),
        "SEXN": ("look-up", "SEX"),
        "LNDV": ("formula", "DV"),
        "DOSE": ("history", ""),
        "ADTM": ("date", "TIME"),
    }
    assert {name: (plan[name]["kind"], plan[name]["inputs"]) for name in kinds} == kinds
    assert make(full).pmx.column_plan().pmx.provenance.kind == "restricted"


@pytest.mark.refits
def test_both_libraries_give_one_table(full):
    assert to_polars(full.to_pandas().pmx.avatar(seed=1)).equals(full.pmx.avatar(seed=1))


def test_declaring_one_covariate_leaves_the_others_to_be_found(make, full):
    assert plan_of(make(full).pmx.with_roles(covariates="WT"))["AGE"]["kind"] == "covariate"


def test_a_stored_plan_rebuilds_the_same_table(reduction):
    stored = ColumnPlan.model_validate_json(reduction.plan.model_dump_json())
    tables = (
        rebuild(p, reduction.data, np.random.default_rng(0)) for p in (stored, reduction.plan)
    )
    assert next(tables).equals(next(tables))
    listed = {(column, quantity): size for column, quantity, size, _ in stored.inventory()}
    assert listed["SEXN", "look-up"] == 2 and listed["BMI", "formula"] == 2


@pytest.mark.parametrize(
    "edit",
    [
        lambda plan: plan["steps"].reverse(),
        lambda plan: plan["steps"].pop(),
        lambda plan: plan["drawn"].remove("WT"),
        lambda plan: plan["roles"].pop("time"),
        lambda plan: plan["roles"].update(colour="WT"),
        lambda plan: plan["header"][0]["spelling"].update(format="%Q"),
        lambda plan: plan["steps"][-1].update(rule={"kind": "history", "what": "luck"}),
        lambda plan: plan["steps"][-1].update(rule={"kind": "formula", "sql": "1 IN (SELECT 1)"}),
    ],
)
def test_a_damaged_plan_is_refused(reduction, edit):
    stored = json.loads(reduction.plan.model_dump_json())
    edit(stored)
    with pytest.raises(ValidationError):
        ColumnPlan.model_validate(stored)


def test_relations_are_checked_on_any_table(make, full, reduction):
    def broken(table):
        found = broken_relations(reduction.plan, make(table))
        return set(found.filter(col("share") > 0.02)["column"])

    syn = to_polars(full.pmx.avatar(seed=1))
    assert broken(full) == broken(syn) == broken(syn.drop("BMI", "SEX")) == set()
    for name in ("BMI", "SEXN", "LNDV", "ADTM", "COUNTRY", "USUBJID", "DOSE", "BLQFL"):
        assert name in broken(syn.with_columns(col(name).shuffle(0))), name


def test_a_table_with_an_id_and_no_events_is_reduced(make):
    table = visits().select("ID", "WT", SEQ=pl.int_range(1, pl.len() + 1).over("ID"), X=col("DV"))
    reduction = reduce_table(make(table), spx.Roles(id="ID"))
    assert (reduction.roles.covariates, reduction.roles.time_varying) == (("WT",), ("X",))
    made = rebuild(reduction.plan, reduction.data, np.random.default_rng(0))
    assert made.drop("ID").equals(table.drop("ID")) and made["ID"].min() == 101


def test_a_derived_column_follows_its_expression_through_a_rename(make):
    source = visits().with_columns(SIZE=((col("WT") / 70) ** 0.75 + col("ID") % 2 / 10).round(2))
    source = make(source).pmx.with_roles(derived={"SIZE": "POWER(WT / 70, 0.75)"})
    names = {"WT": "body weight"}
    source = (
        source.rename(names) if isinstance(source, pl.DataFrame) else source.rename(columns=names)
    )
    with pytest.warns(spx.PmxWarning, match="does not keep the derived formula of SIZE"):
        syn = to_polars(source.pmx.avatar(seed=1))
    assert syn["SIZE"].to_numpy() == pytest.approx((syn["body weight"] / 70) ** 0.75, abs=0.0051)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"derived": {"A": "WT +"}}, r"'A': 'WT \+'.*not an SQL expression"),
        ({"derived": {"A": "__import__('os')"}}, "'A'.*not an SQL expression"),
        ({"derived": {"A": "WT IN (SELECT x FROM read_csv('x.csv'))"}}, "'A'.*no query"),
        ({"derived": {"A": "WTT * 2"}}, "'A'.*no column 'WTT'. Did you mean 'WT'"),
        ({"derived": {"A": "B", "B": "A + 1"}}, "cycle: '.' from '.' from '.'"),
        ({"derived": {"A": "SEX * 2"}}, "'A'.*SEX is text"),
        ({"derived": {"A": "SEX"}}, "'A'.*gives text"),
        ({"derived": {"DV": "WT"}}, "'DV'.*other role"),
        ({"derived": "A"}, "derived maps columns"),
        ({"hide": ["TIME", "SIGHT"], "derived": {"Z": "1"}}, "'SIGHT'.*'Z'.*'TIME' cannot be hid"),
    ],
)
def test_a_wrong_declaration_is_named(make, declared, message):
    source = make(visits().with_columns(A=col("WT") + 1, B=col("WT") + 2, SEX=pl.lit("F")))
    with pytest.raises(spx.RoleError, match=message):
        source.pmx.with_roles(**declared).pmx.avatar()


def test_a_flat_table_takes_the_same_corrections(make):
    table = (
        visits()
        .unique("ID", maintain_order=True)
        .select(
            "WT",
            KG=col("WT").round(),
            GROUP=pl.format("g{}", col("ID") % 2),
            SEX=pl.format("s{}", col("ID") % 3),
        )
    )
    options = {"keep": "GROUP", "hide": "SEX", "derived": {"KG": "FLOOR(WT)"}}
    plan = plan_of(make(table), **options)
    assert [plan[name]["labels"] for name in ("GROUP", "SEX")] == ["real", "stand-ins"]
    syn = to_polars(spx.synthesize_table(make(table), seed=1, **options))
    assert set(syn["GROUP"]) == {"g0", "g1"} and not set(syn["SEX"]) & set(table["SEX"])
    assert syn["KG"].equals(syn["WT"].floor(), check_names=False)


def test_too_many_columns_are_refused():
    wide = visits(4).with_columns(**{f"X{k}": k for k in range(2000)})
    for generate in (spx.synthesize_table, lambda table: table.pmx.avatar()):
        with pytest.raises(spx.LimitError, match="2,006 columns, over the limit of 2,000"):
            generate(wide)
