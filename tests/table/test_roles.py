import copy
import inspect
import pickle

import pandas as pd
import polars as pl
import pytest
from event_tables import table

import synpmx_frames as spx
from synpmx_frames.table.marked_polars import NOT_CARRIED, PolarsFrame, PolarsLazyFrame

ODD = table("who when level arm\n1 0 2 a\n1 1 3 a\n2 0 4 b")
ROLES = {"id": "who", "time": "when", "dv": "level", "strata": ["arm"]}
WEIGHTS = pl.DataFrame({"who": [1, 2], "mass": [70, 60]})
CHAINS = {
    "pandas": {
        "filter": lambda df: df[df["when"] == 0].query("level > 0").loc[:].iloc[:2].dropna(),
        "select": lambda df: df[["arm", "level", "when", "who"]],
        "assign": lambda df: df.assign(twice=df["level"] * 2).astype({"level": float}),
        "sort": lambda df: df.sort_values("level").reset_index(drop=True),
        "merge": lambda df: df.merge(WEIGHTS.to_pandas()),
        "pd.merge": lambda df: pd.merge(df, WEIGHTS.to_pandas(), how="left"),
        "merge_asof": lambda df: pd.merge_asof(df, WEIGHTS.to_pandas(), on="who"),
        "join": lambda df: df.join(WEIGHTS.to_pandas().set_index("who"), on="who"),
        "concat": lambda df: pd.concat([df, ODD.to_pandas()]),
        "group": lambda df: df.groupby("who").head(1),
        "copy": lambda df: copy.deepcopy(copy.copy(df.copy())),
    },
    "polars": {
        "filter": lambda df: df.filter(pl.col("when") == 0).head(2)[:2].drop_nulls().unique(),
        "select": lambda df: df.select("arm", "level", "when", "who"),
        "assign": lambda df: df.with_columns(twice=pl.col("level") * 2).cast({"level": float}),
        "sort": lambda df: df.sort("level"),
        "join": lambda df: df.join(WEIGHTS, on="who"),
        "lazy": lambda df: df.lazy().filter(True).join(WEIGHTS.lazy(), on="who"),
        "collect": lambda df: pickle.loads(pickle.dumps(df.lazy())).sort("who").collect(),
        "partition": lambda df: df.partition_by("arm")[0],
        "group": lambda df: df.group_by("who").head(1),
        "each group": lambda df: next(iter(df.group_by("arm")))[1],
        "lazy group": lambda df: df.lazy().group_by("who").agg(pl.all().first()),
        "to_pandas": lambda df: df.to_pandas().merge(WEIGHTS.to_pandas()),
        "copy": lambda df: copy.deepcopy(copy.copy(df.clone())),
    },
}
SHARED_CHAINS = {
    "pickle": lambda df: pickle.loads(pickle.dumps(df)),
    "spx.concat": lambda df: spx.concat([df, df]),
    "wrangle": lambda df: df.pmx.validate().pmx.sort_events().pmx.observations(),
}


def frame_of(library):
    return (ODD.to_pandas() if library == "pandas" else ODD).pmx.with_roles(**ROLES)


def named(make, *names):
    return make(pl.DataFrame({name: [0, 1] for name in names}))


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in CHAINS for name in CHAINS[kind] | SHARED_CHAINS]
)
def test_roles_survive(kind, name):
    assert (CHAINS[kind] | SHARED_CHAINS)[name](frame_of(kind)).pmx.roles == spx.Roles(**ROLES)


def test_roles_follow_a_rename(make):
    frame, names = make(ODD.with_columns(AMT=0)).pmx.with_roles(**ROLES), {"arm": "A", "AMT": "mg"}
    if isinstance(frame, pd.DataFrame):
        renamed = [frame.rename(columns=names), frame.rename(lambda n: names.get(n, n), axis=1)]
    else:
        renamed = [frame.rename(names), frame.lazy().rename(lambda name: names.get(name, name))]
    assert [(r.pmx.roles.strata, r.pmx.roles.amt) for r in renamed] == [(("A",), "mg")] * 2
    assert frame.pmx.roles.strata == ("arm",)


def test_a_lost_column_or_lost_roles_are_named_with_the_fix(make):
    with pytest.raises(spx.RoleError, match=r"'arm', declared as strata.*strata=None"):
        frame_of("polars").drop("arm").pmx.check()
    assert frame_of("polars").drop("arm").pmx.with_roles(strata=None).pmx.roles.strata == ()
    lost = [pl.concat([frame_of("polars")] * 2), WEIGHTS.to_pandas().merge(frame_of("pandas"))]
    for frame in lost:
        with pytest.raises(spx.RoleError, match=r"with_roles\(id="):
            frame.pmx.doses()
    with pytest.raises(spx.RoleError, match="reset_index"):
        named(lambda t: t.to_pandas(), "ID", "TIME", "DV").set_index("ID").pmx.doses()


def test_nothing_is_patched_and_the_input_is_left_alone(make):
    frame = make(ODD)
    frame.pmx.with_roles(**ROLES)
    assert not getattr(frame, "attrs", None)
    assert not hasattr(frame, "pmx_metadata")
    assert "synpmx" not in pl.DataFrame.filter.__code__.co_filename
    assert "synpmx" not in pd.DataFrame.merge.__code__.co_filename


@pytest.mark.parametrize("subclass", [PolarsFrame, PolarsLazyFrame])
def test_every_public_polars_method_carries_the_roles(subclass):
    methods = inspect.getmembers_static(subclass.__bases__[-1], inspect.isfunction)
    public = {name for name, _ in methods if not name.startswith("_")}
    assert public - NOT_CARRIED <= set(vars(subclass))


@pytest.mark.parametrize(
    ("names", "roles"),
    [
        (("#id", "Time", "dv", "amt"), {"id": "#id", "time": "Time", "dv": "dv", "amt": "amt"}),
        (("ID", "TIME", "CONC", "AMOUNT", "YTYPE"), {"dv": "CONC", "amt": "AMOUNT"}),
        (("ID", "TIME", "DV", "CONC", "YTYPE"), {"dv": "DV", "dvid": ("YTYPE",)}),
        (("USUBJID", "SUBJID", "AFRLT", "NFRLT", "AVAL"), {"id": "USUBJID", "dv": "AVAL"}),
        (("ID", "TIME", "DV", "wt", "SHOE"), {"covariates": ("wt",), "keep": ()}),
    ],
)
def test_standard_names_need_no_declaration(make, names, roles):
    found = vars(named(make, *names).pmx.roles)
    assert {role: found[role] for role in roles} == roles


def test_a_declaration_wins_adds_up_and_can_switch_off(make):
    frame = named(make, "ID", "TIME", "DV", "LNDV", "RATE", "WT", "AGE")
    roles = frame.pmx.with_roles(dv="LNDV", rate=None).pmx.with_roles(covariates="AGE").pmx.roles
    assert (roles.dv, roles.rate, roles.covariates) == ("LNDV", None, ("AGE",))
    assert frame.pmx.with_roles(roles).pmx.roles.dv == "LNDV"
    assert "WT" in frame.pmx.with_roles(dose_covariate="WT", covariates=[]).pmx.roles.covariates


def test_values_settle_what_a_name_leaves_open(make):
    assert make(table("ID TIME DV DOSE\n1 0 . 9\n1 1 2 .")).pmx.roles.amt == "DOSE"
    assert make(table("ID TIME DV DOSE\n1 0 . 9\n1 1 2 9")).pmx.roles.amt is None
    roles = make(table("ID TIME DV WT AGE\n1 0 1 70 .\n1 1 2 . 30\n1 2 2 71 30")).pmx.roles
    assert (roles.covariates, roles.time_varying) == (("AGE",), ("WT",))


@pytest.mark.parametrize(
    ("name", "values"), [("CENS", [0, 1] * 20), ("CENS", [0, 5] * 20), ("RATE", ["fast"] * 40)]
)
def test_a_misleading_name_is_not_adopted_silently(make, name, values):
    scores = make(pl.DataFrame({"ID": 1, "TIME": range(40), "DV": [1, 2, 3, 4] * 10, name: values}))
    with pytest.warns(spx.PmxWarning, match=f"'{name}' is not used"):
        assert name not in scores.pmx.roles.columns()


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({}, "'CONC' and 'Y'"),
        ({"dv": "Y", "covariate": "WT"}, "Did you mean 'covariates'"),
        ({"dv": "conc"}, "Did you mean 'CONC'"),
        ({"dv": ["Y", "CONC"]}, "one column"),
        ({"dv": "Y", "amt": "Y"}, "as dv and as amt"),
        ({"dv": "Y", "endpoint_types": {"pain": "ordinal"}}, "not an endpoint"),
        ({"dv": "Y", "endpoint_types": {"DV": "ordinl"}}, "Did you mean 'ordinal'"),
    ],
)
def test_a_wrong_declaration_is_explained(make, roles, message):
    with pytest.raises(spx.PmxError, match=message):
        named(make, "ID", "TIME", "CONC", "Y").pmx.with_roles(**roles)


def test_a_mistyped_option_is_explained(make):
    with pytest.raises(spx.OptionError, match="Did you mean 'strict'"):
        named(make, "ID", "TIME", "DV").pmx.validate(strct=True)
