import subprocess
import sys

import pandas as pd
import pandera.errors
import polars as pl
import pytest
from event_tables import cells, studies, table
from hypothesis import given

import synpmx_frames as spx
from synpmx_frames.schema.findings import broken_rules, require_unambiguous
from synpmx_frames.schema.rules import RULES
from synpmx_frames.table.study import open_study

SOUND = table("""
    ID TIME DV  AMT EVID MDV RATE DUR SS ADDL II CMT DVID CENS LIMIT TAD OCC WT ARM
    1  0    .   100 1    1   0    0   0  1    12 1   .    0    .     0   1   70 a
    1  1    5.5 0   0    0   0    0   0  0    0  2   1    0    .     1   1   70 a
    1  14   0.5 0   0    0   0    0   0  0    0  2   1    1    0     2   1   70 a
    2  0    .   50  1    1   25   0   0  0    0  1   .    0    .     0   1   60 b
    2  2    3.5 0   0    0   0    0   0  0    0  2   1    0    .     2   1   60 b
    2  4    2.5 0   0    0   0    0   0  0    0  2   1    0    .     4   1   60 b
""")
ROLES = {"covariates": "WT", "strata": "ARM", "cens": "CENS"}
# Per case: the rule, the rows that it must name, and the cells to change, by row.
BREAKS = [
    ("not_a_number", [1], {1: {"DV": "BLQ"}}),
    ("not_a_number", [3], {3: {"RATE": "fast"}}),
    ("infinite_value", [5], {5: {"TIME": float("inf")}}),
    ("infinite_value", [1], {1: {"DV": float("inf")}}),
    ("id_missing", [1], {1: {"ID": None}}),
    ("id_missing", [1], {1: {"ID": " "}}),
    ("id_returns", [5], {5: {"ID": 1}}),
    ("time_missing", [1], {1: {"TIME": None}}),
    ("time_missing", [1], {1: {"TIME": float("nan")}}),
    ("time_falls", [5], {5: {"TIME": 1}}),
    ("occasion_without_reset", [5], {5: {"TIME": 1, "OCC": 2}}),
    ("time_negative", [0], {0: {"TIME": -1}}),
    ("evid_missing", [0], {0: {"EVID": None}}),
    ("evid_unknown", [1, 2, 4], {1: {"EVID": 9}, 2: {"EVID": -1}, 4: {"EVID": 0.5}}),
    ("evid_not_portable", [0, 3], {0: {"EVID": 101}, 3: {"EVID": 7}}),
    ("mdv_unknown", [1], {1: {"MDV": 2}, 2: {"MDV": None}}),
    ("mdv_not_portable", [1], {1: {"MDV": 100}}),
    ("mdv_on_event", [0], {0: {"MDV": 0}}),
    ("dv_missing", [1], {1: {"DV": None}}),
    ("dv_missing", [1], {1: {"DV": None, "MDV": None}}),
    ("mdv_on_event", [0], {0: {"MDV": None}}),
    ("dv_on_dose", [0], {0: {"DV": 2}, 3: {"DV": 0}}),
    ("dose_and_sample", [0], {0: {"DV": 2}, "drop": "EVID"}),
    ("dose_item_off_dose", [1], {1: {"AMT": 5}, 2: {"AMT": None}}),
    ("dose_item_off_dose", [4], {4: {"EVID": 3, "SS": 1}}),
    ("amt_undeclared", [0, 3], {"drop": "AMT"}),
    ("amt_missing", [0], {0: {"AMT": None}}),
    ("amt_negative", [0], {0: {"AMT": -5}}),
    ("amt_zero", [0], {0: {"AMT": 0}, 3: {"AMT": 0, "SS": 1}}),
    ("infusion_unended", [3], {3: {"EVID": 10101}}),
    ("rate_unknown", [3], {0: {"RATE": -2}, 3: {"RATE": -3}}),
    ("dur_negative", [0], {0: {"DUR": -1}}),
    ("dur_with_rate", [3], {0: {"DUR": 1}, 3: {"DUR": 1}}),
    ("ss_unknown", [0], {0: {"SS": 99}}),
    ("ss_not_portable", [0], {0: {"SS": 3}}),
    ("ss_without_ii", [3], {3: {"SS": 1, "II": None}}),
    ("addl_unknown", [0, 3], {0: {"ADDL": -1}, 3: {"ADDL": 0.5}}),
    ("addl_without_ii", [0], {0: {"II": None}}),
    ("addl_cancelled", [0], {1: {"EVID": 3}}),
    ("addl_cancelled", [0], {1: {"EVID": 1, "AMT": 9, "SS": 1, "II": 24}}),
    ("ii_negative", [3], {3: {"II": -12}}),
    ("ii_unused", [0], {0: {"ADDL": None}}),
    ("cmt_fractional", [0], {0: {"CMT": 1.5}}),
    ("cmt_negative", [0], {0: {"CMT": -1}, 1: {"CMT": -2}}),
    ("duplicate_row", [4, 5], {5: {"TIME": 2}}),
    ("tied_with_dose", [2, 4], {2: {"TIME": 12}, 4: {"TIME": 0}}),
    ("cens_unknown", [1], {1: {"CENS": 2}, 4: {"CENS": None}}),
    ("cens_off_observation", [0], {0: {"CENS": 1}}),
    ("cens_without_dv", [2], {2: {"DV": None}}),
    ("limit_wrong_side", [1, 2], {1: {"CENS": -1, "LIMIT": 1}, 2: {"LIMIT": 0.5}}),
    ("cens_above_measured", [2], {2: {"DV": 3}}),
    ("endpoint_missing", [1], {1: {"DVID": None}}),
    ("subject_without_doses", [3], {3: {"EVID": 2}}),
    ("subject_without_observations", [3], {4: {"MDV": 1}, 5: {"DV": None}}),
    ("covariate_varies", [2], {1: {"WT": None}, 2: {"WT": 71}}),
    ("stratum_varies", [2], {2: {"ARM": "b"}}),
    ("tad_disagrees", [2], {1: {"TAD": None}, 2: {"TAD": 14}}),
]
BY_NAME = {rule.name: rule for rule in RULES}
each_break = pytest.mark.parametrize(("rule", "rows", "edits"), BREAKS, ids=[b[0] for b in BREAKS])


def edited(edits):
    columns = SOUND.to_dict(as_series=False)
    for row, changes in edits.items():
        if row == "drop":
            del columns[changes]
        else:
            for name, value in changes.items():
                columns[name][row] = value
    return pl.DataFrame(columns, strict=False)


def rows_of(found, rule):
    return [row for name, row in cells(found, "rule", "row") if name == rule]


def test_every_rule_has_a_case():
    assert {case[0] for case in BREAKS} == set(BY_NAME)


def test_a_sound_table_passes(make):
    frame = make(SOUND).pmx.with_roles(**ROLES)
    found = frame.pmx.check()
    assert isinstance(found, type(make(SOUND)))
    assert len(found) == 0
    assert " ".join(found.columns) == "rule severity column row count message remedy"
    assert frame.pmx.validate(strict=True) is frame
    assert cells(frame.pmx.schema(strict=True).validate(frame)) == cells(frame)


@each_break
def test_check_names_the_rows(make, rule, rows, edits):
    found = make(edited(edits)).pmx.with_roles(**ROLES).pmx.check()
    assert rows_of(found, rule) == rows
    assert (rule, BY_NAME[rule].severity, len(rows)) in cells(found, "rule", "severity", "count")


@each_break
def test_lazy_input_is_checked_in_full(rule, rows, edits):
    lazy = edited(edits).lazy().pmx.with_roles(**ROLES)
    assert rows_of(lazy.pmx.check(), rule) == rows
    with pytest.raises(spx.ValidationError, match=rule):
        lazy.pmx.validate(strict=True)
    with pytest.raises(pandera.errors.SchemaErrors) as caught:
        lazy.pmx.schema(strict=True).validate(edited(edits).lazy(), lazy=True)
    assert caught.value.failure_cases.filter(check=rule)["index"].to_list() == rows


@each_break
def test_the_pandas_schema_names_the_rows(rule, rows, edits):
    frame = edited(edits).to_pandas()
    with pytest.raises(pandera.errors.SchemaErrors) as caught:
        frame.pmx.with_roles(**ROLES).pmx.schema(strict=True).validate(frame, lazy=True)
    cases = caught.value.failure_cases
    assert sorted(cases.loc[cases["check"] == rule, "index"]) == rows


@each_break
def test_only_ambiguity_stops_a_generator(rule, rows, edits):
    study = open_study(edited(edits).pmx.with_roles(**ROLES), strict=False)
    assert rule in broken_rules(study, BY_NAME[rule].severity)
    if BY_NAME[rule].blocking:
        with pytest.raises(spx.ValidationError, match=rule):
            require_unambiguous(study)
    else:
        require_unambiguous(study)


def test_faults_of_the_whole_table(make):
    assert cells(make(SOUND.clear()).pmx.check(), "rule") == ["table_empty"]
    lacking = make(SOUND.drop("TIME"))
    assert cells(lacking.pmx.check(), "rule", "column") == [("column_missing", "TIME")]
    with pytest.raises(spx.RoleError, match="with_roles"):
        lacking.pmx.validate()
    with pytest.raises(spx.ValidationError, match="no rows"):
        make(SOUND.clear()).pmx.validate()
    twice = pd.DataFrame([[1, 0, 1, 2]], columns=["ID", "TIME", "DV", "DV"])
    assert cells(twice.pmx.check(), "rule", "column") == [("column_repeated", "DV")]


def test_text_is_reported_once_with_its_tokens(make):
    found = make(edited({1: {"DV": "BLQ"}, 4: {"DV": "."}})).pmx.check()
    assert cells(found, "rule", "row") == [("not_a_number", 1), ("dv_missing", 4)]
    assert "'BLQ'" in cells(found, "message")[0]


def test_validate_names_rule_column_rows_and_remedy(make):
    frame = make(edited({0: {"AMT": None}, 3: {"TIME": -1}}))
    with pytest.raises(spx.ValidationError, match=r"amt_missing.*'AMT', row 0.*Fill in") as caught:
        frame.pmx.validate()
    assert cells(caught.value.findings, "rule") == ["amt_missing"]
    assert frame.pmx.validate(ignore="amt_missing") is frame
    with pytest.raises(spx.OptionError, match="amt_missing"):
        frame.pmx.check(ignore=["amt_mising"])


def test_no_message_quotes_a_patients_row(make):
    frame = make(edited({0: {"AMT": -5}}).with_columns(ID=pl.format("PATIENT{}", "ID")))
    assert "PATIENT" not in str(cells(frame.pmx.check()))
    for lazy in (True, False):
        with pytest.raises((pandera.errors.SchemaErrors, pandera.errors.SchemaError)) as caught:
            frame.pmx.schema().validate(frame, lazy=lazy)
        assert "amt_negative" in str(caught.value)
        assert "PATIENT" not in str(caught.value)


def test_schemas_for_one_kind_of_row(make):
    sound = make(SOUND)
    for_doses, for_observations = sound.pmx.schema("doses"), sound.pmx.schema("observations")
    for_doses.validate(make(SOUND.filter(EVID=1).drop("DV", "CENS")))
    for_observations.validate(make(SOUND.filter(EVID=0).drop("AMT", "RATE")))
    bad_dose, bad_sample = make(edited({0: {"AMT": None}})), make(edited({1: {"DV": None}}))
    for_doses.validate(bad_sample), for_observations.validate(bad_dose)
    with pytest.raises(pandera.errors.SchemaError, match="amt_missing"):
        for_doses.validate(bad_dose.pmx.doses())
    with pytest.raises(pandera.errors.SchemaError, match="dv_missing"):
        for_observations.validate(bad_sample)
    with pytest.raises(pandera.errors.SchemaErrors) as caught:
        for_doses.validate(make(SOUND.drop("AMT")), lazy=True)
    assert cells(caught.value.failure_cases, "failure_case") == ["AMT"]


def test_the_schema_joins_a_users_pipeline(make, library):
    pa = pytest.importorskip(f"pandera.{library}")
    schema = make(SOUND).pmx.schema().update_column("WT", checks=[pa.Check.gt(65)])
    with pytest.raises(pandera.errors.SchemaErrors) as caught:
        schema.validate(make(edited({0: {"AMT": -5}})), lazy=True)
    assert set(cells(caught.value.failure_cases, "check")) == {"amt_negative", "greater_than(65)"}

    @pa.check_input(make(SOUND).pmx.schema())
    def fit(frame):
        return frame.pmx.roles.dv

    assert fit(make(SOUND)) == "DV"
    for bad in (edited({0: {"AMT": -5}}), SOUND.clear()):
        with pytest.raises(pandera.errors.SchemaError, match=r"amt_negative|table_empty"):
            fit(make(bad))
    own = pa.DataFrameSchema(checks=schema.checks)
    with pytest.raises(pandera.errors.SchemaError, match="amt_negative"):
        own.validate(make(edited({0: {"AMT": -5}})))


def test_ties_and_replicates_are_warnings_and_stay(make):
    frame = make(
        table("""
        ID TIME DV AMT
        1  0    0  .
        1  0    .  100
        1  12   4  .
        1  12   .  100
        1  13   7  .
        1  13   8  .
    """)
    )
    assert cells(frame.pmx.check(), "rule", "severity", "row") == [
        ("duplicate_row", "warning", 4),
        ("duplicate_row", "warning", 5),
        ("tied_with_dose", "warning", 2),
    ]
    assert cells(frame.pmx.validate().pmx.observations(), "DV") == [0, 4, 7, 8]


@given(studies())
def test_valid_tables_break_no_error_rule(study):
    assert broken_rules(open_study(study)) == set()
    assert cells(study.pmx.check()) == cells(study.to_pandas().pmx.check())


def test_checking_does_not_import_pandera():
    code = (
        "import sys, polars, synpmx_frames;"
        "polars.DataFrame({'ID': [1], 'TIME': [0], 'DV': [1]}).pmx.validate();"
        "sys.exit('pandera' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("column", ["TIME", "DV", "II"])
@pytest.mark.parametrize(
    "dtype", [pl.Duration, pl.Datetime, pl.Date, pl.Time, pl.Binary, pl.List(pl.Int64)], ids=str
)
def test_a_dtype_that_holds_no_number_is_a_finding_that_quotes_no_cell(make, column, dtype):
    whole = pl.col(column).fill_null(0).cast(pl.Int64) * 1000
    changed = pl.concat_list(whole) if dtype == pl.List else whole.cast(dtype)
    frame = make(SOUND.with_columns(changed)).pmx.with_roles(ii="II")
    found = frame.pmx.check()
    assert rows_of(found, "not_a_number") == list(range(6))
    assert "1970" not in "".join(cells(found, "message"))
    for call in (frame.pmx.validate, frame.pmx.with_tad, frame.pmx.summary):
        with pytest.raises(spx.ValidationError, match=column):
            call()
