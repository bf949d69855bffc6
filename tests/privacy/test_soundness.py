"""The properties that the privacy argument rests on, numbered as in docs/private-engines.md."""

import dataclasses
import datetime
import decimal
import gc
import io
import json
import math
import pickle
import sys
import warnings
import weakref
from fractions import Fraction
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from public_inputs import COVARIATES, FOURFOLD, PK_PRIOR, oral, simulated, three_arms

import synpmx_frames as spx
from synpmx_frames.privacy import calibrated, corrections, empirical, mechanisms, release, spending
from synpmx_frames.privacy.reading import open_confidential
from synpmx_frames.table.frames import to_polars

pytestmark = pytest.mark.filterwarnings("ignore::synpmx_frames.PmxWarning")

EFFECTS = [
    spx.Effect("cl", "WT", power=0.75, reference=70),
    spx.Effect("v", "SEX", multipliers={"F": 0.8}),
]
MODEL = oral({"baseline": 50, "emax": -20, "ec50": 0.3}, pd="emax", effects=EFFECTS)
DESIGN = three_arms(6, n_doses=2, sampling=[[0, 1, 4, 12], [0, 2, 8]], lloq=0.01)
ALL_PRIORS = spx.Priors(pk=FOURFOLD, pd=FOURFOLD, volume=FOURFOLD)
ENDPOINTS = {"cp": spx.Endpoint((0.001, 10)), "pd": spx.Endpoint((0, 99), log=False, by_arm=True)}
CURVES, _ = empirical.checked_curves(DESIGN, ENDPOINTS, COVARIATES)
ENGINES = {
    "clearance": lambda frame, epsilon, **options: frame.pmx.calibrated(
        MODEL, DESIGN, PK_PRIOR, epsilon, covariates=COVARIATES, **options
    ),
    "calibrated": lambda frame, epsilon, **options: frame.pmx.calibrated(
        MODEL, DESIGN, ALL_PRIORS, epsilon, covariates=COVARIATES, **options
    ),
    "empirical": lambda frame, epsilon, **options: frame.pmx.empirical(
        DESIGN, ENDPOINTS, epsilon, covariates=COVARIATES, **options
    ),
}
STUDY = simulated(MODEL, DESIGN, covariates=COVARIATES).with_columns(ADDL=0, II=0, SS=0)
TEXT_COLUMNS = ("DVID", "SEX")
STUDY = STUDY.with_columns(pl.exclude(*TEXT_COLUMNS).cast(pl.Float64))
EXTREMES = [None, 0.0, -1.0, 5e-324, 1e-9, 1e11, -1e11, 1e300, math.inf, -math.inf, math.nan]
CODES = [1.0, 2.0, 3.0, 4.0, 24.0, 101.0, 10101.0, -10.0, 4000.0]
engines = pytest.mark.parametrize("engine", ENGINES)


@st.composite
def strangers(draw):
    """One more person: an ordinary record with some cells, or whole columns, made extreme."""
    cells = STUDY.filter(ID=1).with_columns(ID=99.0).to_dict(as_series=False)
    height = len(cells["ID"])
    for name in draw(st.lists(st.sampled_from(STUDY.columns[1:]), max_size=12)):
        odd = [None, "", "cp", "PD", "1", "?"] if name in TEXT_COLUMNS else EXTREMES + CODES
        value, start = draw(st.sampled_from(odd)), draw(st.integers(0, height - 1))
        for row in range(start, draw(st.sampled_from([start + 1, height]))):
            cells[name][row] = value
    return pl.DataFrame(cells, STUDY.schema)


def rigged(engine, frame, epsilon=3):
    """Run with every mechanism's output fixed. Returns what went in, and all that came out."""
    seen = []

    def build(mechanism, scale):
        def answer(vector):
            seen[-1][2].append(vector)
            return [2] * len(vector) if mechanism == mechanisms.LAPLACE else 140

        answer.map = lambda distance: distance / scale
        seen.append((mechanism, scale, []))
        return answer

    spending._spent.clear()
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        patch.setattr(mechanisms, "build_measurement", build)
        result = ENGINES[engine](frame, epsilon, seed=1)
    provenance = result.pmx.provenance.to_dict()
    provenance["release"] |= {"id": None, "time": None}
    output = (to_polars(result).to_dict(as_series=False), str(result.dtypes), result.pmx.roles)
    return seen, (*output, provenance, [str(warning.message) for warning in caught])


@cache
def on_the_study(engine, make):
    return rigged(engine, make(STUDY))


def assert_one_person_apart(smaller, larger):
    assert [query[:2] for query in smaller] == [query[:2] for query in larger]
    for (mechanism, _, before), (_, _, after) in zip(smaller, larger, strict=True):
        change = np.array(after) - np.array(before)
        assert set(change.ravel()) <= {0, 1}
        moved = change.sum() if mechanism == mechanisms.LAPLACE else change.any(axis=1).sum()
        assert moved <= 1


def personal_values(frame, model=MODEL):
    source = open_confidential(frame)
    people, _ = calibrated.read_for_model(source, model, DESIGN, ALL_PRIORS, COVARIATES, None)
    pk, pd_ = (corrections.compare(model, DESIGN, people, name) for name in ("cp", "pd"))
    values = [
        corrections.clearance_values(pk, FOURFOLD),
        *corrections.clearance_and_volume_values(pk, FOURFOLD, FOURFOLD),
        corrections.response_values(pd_),
        empirical.arms(people, DESIGN),
        empirical.last_visits(people, CURVES),
    ]
    for code, curve in enumerate(CURVES):
        at_knots = empirical.knot_values(people, code, curve, curve.visits)
        values += [*at_knots.T, *empirical.spread_values(at_knots)]
    return dict(zip(source.keys["id"].unique(maintain_order=True), np.array(values).T, strict=True))


THREE_COMPARTMENTS = spx.StructuralModel(
    "3cmt_iv",
    {"cl": 10, "v": 70, "q": 5, "v2": 50, "q3": 1, "v3": 90, "baseline": 50},
    pd="constant",
    effects=EFFECTS,
    source="test",
)


@given(st.sampled_from([MODEL, THREE_COMPARTMENTS]), strangers(), st.randoms())
def test_1_a_persons_values_depend_on_their_rows_alone(make, model, stranger, random):
    others = pl.concat([STUDY.filter(pl.col("ID") != 2), stranger]).rows()
    random.shuffle(others)
    own = STUDY.filter(ID=2)
    for place, row in zip(range(0, 999, 5), own.rows(), strict=False):
        others.insert(place, row)
    everyone = make(pl.DataFrame(others, STUDY.schema, orient="row"))
    among_others = personal_values(everyone, model)["2"]
    assert np.isfinite(among_others).all()
    np.testing.assert_array_equal(among_others, personal_values(make(own), model)["2"])


def test_1_and_3_a_solver_failure_costs_only_that_persons_value(capfd):
    def rhs(t, y, p):
        if y[0] > 1e6:
            raise OverflowError(f"amount {y[0]}")
        return [-p["cl"] / p["v"] * y[0]]

    own = spx.StructuralModel(
        spx.OdeSystem(rhs, 1), {"cl": 10, "v": 70, "baseline": 5}, pd="constant", source="test"
    )
    saturable = oral({"vmax": 3, "km": 1e-9, "baseline": 5}, pd="constant")
    huge = STUDY.filter(ID=1).with_columns(AMT=pl.col("AMT") * 1e10, TIME=pl.col("TIME") * 1e10)
    for model in (own, saturable):
        together = personal_values(pl.concat([huge, STUDY.filter(ID=2)]), model)
        np.testing.assert_array_equal(
            together["2"], personal_values(STUDY.filter(ID=2), model)["2"]
        )
        assert np.isfinite(together["2"]).all()
        assert model is saturable or np.isnan(together["1"][0])
    assert capfd.readouterr() == ("", "")


def test_1_and_3_the_solver_neither_prints_nor_remembers_the_last_person(capfd):
    """SciPy's Fortran LSODA does both when it refuses a problem, as it does this tiny dose."""

    def initial(p):
        warnings.warn("a weight", stacklevel=1)
        return [0]

    system = spx.OdeSystem(lambda t, y, p: [-p["cl"] / p["v"] * y[0]], 1, initial=initial)
    typical = {"cl": 10, "v": 70, "baseline": 5}
    model = spx.StructuralModel(system, typical, pd="constant", source="test")
    tiny = STUDY.filter(ID=2).with_columns(pl.col("AMT") * 1e-320)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert np.isnan(personal_values(pl.concat([STUDY.filter(ID=1), tiny]), model)["2"][0])
    assert capfd.readouterr() == ("", "") and not caught


def test_1_and_3_an_overflow_costs_only_that_persons_value():
    typical = dict(THREE_COMPARTMENTS.typical) | {"v": 1e-303}
    effects = [spx.Effect("v", "SEX", multipliers={"F": 1e-5})] * 5
    model = dataclasses.replace(THREE_COMPARTMENTS, typical=typical, effects=effects)
    pair = STUDY.filter(pl.col("ID") <= 2).with_columns(
        SEX=pl.when(ID=1).then(pl.lit("F")).otherwise(pl.lit("M"))
    )
    together, alone = (personal_values(table, model) for table in (pair, pair.filter(ID=2)))
    assert np.isnan(together["1"][0])
    np.testing.assert_array_equal(together["2"], alone["2"])


@engines
@pytest.mark.parametrize("odd", ["", "unknown", "0.5"])
def test_1_and_2_one_persons_cells_may_change_the_types_that_a_file_is_given(library, engine, odd):
    study = STUDY.with_columns(
        pl.col("ID", "EVID", "AMT").cast(pl.Int64),
        pl.col("TIME", "DV", "WT").round(4),
        MDV=(pl.col("EVID") == 1) | (pl.col("NTIME") == 4),
        CENS=pl.col("NTIME") == 12,
    )
    text = study.write_csv()
    read = pd.read_csv if library == "pandas" else partial(pl.read_csv, infer_schema_length=None)
    stranger = ",".join(["99.5", *[odd] * (study.width - 1)])
    tables = [read(io.StringIO(rows)) for rows in (text, f"{text}{stranger}\n")]
    assert list(tables[0].dtypes) != list(tables[1].dtypes)
    (before, output), (after, other_output) = (rigged(engine, table) for table in tables)
    assert_one_person_apart(before, after)
    assert output == other_output


def test_3_numpys_error_settings_do_not_let_a_value_raise():
    tiny, design = STUDY.with_columns(pl.col("AMT") * 1e-200), three_arms(dose_levels=[0, 1, 2])
    with np.errstate(all="raise"):
        result = tiny.pmx.empirical(design, ENDPOINTS, 1e4)
    assert result.pmx.strata_summary()["n_subjects"].to_list() == [6, 0, 0]


@engines
@given(strangers(), st.booleans())
def test_2_3_4_any_added_person_moves_each_query_by_one_and_nothing_else(
    make, engine, stranger, comes_first
):
    before, output = on_the_study(engine, make)
    parts = [stranger, STUDY] if comes_first else [STUDY, stranger]
    after, other_output = rigged(engine, make(pl.concat(parts)))
    assert_one_person_apart(before, after)
    assert after[0][2][0].sum() == 7
    assert output == other_output


@engines
def test_3_4_7_unlike_tables_give_the_same_output_and_the_same_searches(
    make, engine, capfd, caplog, monkeypatch
):
    windows, scores = [], mechanisms.MedianSearch.scores
    monkeypatch.setattr(
        mechanisms.MedianSearch, "scores", lambda *a: windows.append((a[0], a[2])) or scores(*a)
    )

    def everything(table):
        windows.clear()
        seen, output = rigged(engine, make(table))
        return output, [query[:2] for query in seen], list(windows)

    expected = everything(STUDY)
    blanked = [STUDY.with_columns(pl.lit(None, t).alias(n)) for n, t in STUDY.schema.items()]
    as_text = STUDY.cast(pl.String).with_columns(DV=pl.lit("BLQ"), DVID=pl.lit("unknown"))
    larger = simulated(MODEL, DESIGN, covariates=COVARIATES, n_subjects=90)
    for table in [STUDY.clear(), STUDY.head(1), STUDY.filter(EVID=1), as_text, larger, *blanked]:
        assert everything(table) == expected
    assert capfd.readouterr() == ("", "") and not caplog.records


def test_3_and_5_any_python_object_in_a_cell_is_read_by_itself():
    engine = "calibrated"
    frame = STUDY.to_pandas().astype(object)
    before, output = rigged(engine, frame)
    oddities = [True, "\ud800", b"\xff", 10**5000, 2**70, [1], {}, 1j, pd.NA, pd.NaT, "<0.1"]
    oddities += [decimal.Decimal("sNaN"), datetime.date(2020, 1, 1), np.arange(2), Fraction(1, 3)]
    for odd in oddities:
        cells = {name: pd.Series([*frame[name], odd, odd], dtype=object) for name in frame}
        for ids in (cells["ID"], pd.Series([*frame["ID"], 99, 99], dtype=object)):
            after, other_output = rigged(engine, pd.DataFrame(cells | {"ID": ids}))
            assert_one_person_apart(before, after)
            assert output == other_output


@engines
def test_5_roles_that_were_recognised_from_values_are_not_used(make, engine):
    """One person's codes make the ordinary reader distrust CENS, for everybody."""
    stranger = STUDY.filter(ID=1).with_columns(ID=99.0, CENS=7.0)
    study = STUDY.with_columns(CENS=(pl.col("NTIME") == 12).cast(pl.Float64))
    study = study.with_columns(DV=pl.when(CENS=1).then(0.5).otherwise("DV"))
    frames = [make(table).pmx.with_roles() for table in (study, pl.concat([study, stranger]))]
    assert [frame.pmx.roles.cens for frame in frames] == ["CENS", None]
    assert_one_person_apart(*(rigged(engine, frame)[0] for frame in frames))


@given(strangers())
def test_5_the_roles_that_follow_a_renaming_do_not_depend_on_values(stranger):
    def roles(table):
        known = table.drop("AMT").pmx.with_roles()
        return open_confidential(known.rename({c: f"my {c}" for c in known.columns})).roles

    alone = roles(STUDY)
    assert (alone.dv, alone.dvid, alone.cens) == ("my DV", ("my DVID",), None)
    assert roles(pl.concat([STUDY, stranger])) == roles(stranger) == alone


@engines
def test_5_canaries_stay_behind(make, library, engine):
    table = STUDY.with_columns(
        ID=pl.format("CANARY{}", "ID").cast(pl.Categorical),
        SEX=pl.when(ID=1).then(pl.lit("CANARY")).otherwise("SEX").cast(pl.Categorical),
        DVID=pl.col("DVID").cast(pl.Enum(["cp", "pd", "CANARY"])),
        CANARY_NOTE=pl.lit("CANARY"),
    )
    frame = make(table).pmx.with_roles(keep="CANARY_NOTE")
    if library == "pandas":
        frame.attrs["note"] = "CANARY"
        frame.index = pd.Index([f"CANARY{row}" for row in range(len(frame))], name="CANARY")
    result = ENGINES[engine](frame, 1)
    outputs = (result, result.pmx.release(), result.pmx.privacy_report(), spx.ledger())
    assert b"CANARY" not in pickle.dumps(outputs)
    assert set(to_polars(result)["SEX"]) <= {"F", "M"}
    assert open_confidential(frame).fingerprint().encode() not in pickle.dumps(outputs)


@engines
def test_6_covariates_cannot_be_copied_from_the_data(make, engine):
    assert not set(to_polars(ENGINES[engine](make(STUDY), 100))["WT"]) & set(STUDY["WT"]) - {
        40,
        120,
    }
    for copied in (["WT"], {"WT": "auto"}, {"WT": STUDY["WT"]}):
        with pytest.raises(spx.OptionError, match="Covariate"):
            make(STUDY).pmx.empirical(DESIGN, ENDPOINTS, 1, covariates=copied)


@engines
@given(st.floats(0.05, 1e6))
def test_8_the_queries_use_epsilon_and_no_more(engine, epsilon):
    queries = ENGINES[engine](STUDY, epsilon, n_subjects=1).pmx.privacy_report().queries
    assert epsilon * (1 - 1e-9) < sum(map(Fraction, queries["epsilon"])) <= Fraction(epsilon)


@engines
def test_8_spending_is_recorded_before_the_first_draw(engine, monkeypatch):
    monkeypatch.setattr(mechanisms, "build_measurement", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ENGINES[engine](STUDY, 0.7)
    assert spx.ledger()["epsilon"].tolist() == [0.7]


@engines
def test_8_a_release_survives_a_failure_to_generate(engine, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError) as caught:
        patch.setattr(release, "mark_synthetic", lambda *_, **__: 1 / 0)
        ENGINES[engine](STUDY, 1)
    assert caught.value.release.generate().pmx.release().id == spx.ledger()["release_id"].item()


def test_8_a_release_survives_a_warning_that_is_made_an_error():
    far_off = simulated(oral({"cl": 900}), three_arms())
    with warnings.catch_warnings(action="error"), pytest.raises(spx.PmxWarning) as caught:
        far_off.pmx.calibrated(oral(), three_arms(), PK_PRIOR, 10)
    assert caught.value.release.id == spx.ledger()["release_id"].item()


@engines
def test_9_the_seed_does_not_fix_the_noise(engine):
    releases = [ENGINES[engine](STUDY, 0.1, seed=1).pmx.release() for _ in range(3)]
    assert len({json.dumps(each.values) for each in releases}) == 3


@engines
def test_10_without_the_gate_or_opendp_nothing_is_read(engine, monkeypatch):
    reads = []
    lazy = STUDY.lazy().map_batches(lambda table: reads.append(1) or table)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "opendp", None)
        patch.delattr(mechanisms, "mod")
        exec("lazy from opendp import mod", vars(mechanisms))  # as before its first use
        assert spx.dp_backend_status().to_dict() == {
            **{"backend": "opendp", "available": False, "version": None, "production": False}
        }
        with pytest.raises(spx.PrivacyError, match="OpenDP cannot be loaded"):
            ENGINES[engine](lazy, 1)
    with monkeypatch.context() as patch:
        patch.setattr("opendp.measurements.lib", None)  # as without its native library
        with pytest.raises(spx.PrivacyError, match="OpenDP cannot be loaded"):
            ENGINES[engine](lazy, 1)
    spx.disable_dp_engines()
    with pytest.raises(spx.PrivacyError, match="enable_dp_engines"):
        ENGINES[engine](lazy, 1)
    with pytest.raises(spx.PrivacyError, match="public_source=True"):
        ENGINES[engine](lazy, 1, backend="public")
    assert not reads and spx.ledger().empty
    ENGINES[engine](lazy, 1, backend="public", public_source=True)
    assert reads


@engines
def test_11_regeneration_needs_no_source_and_costs_nothing(make, engine):
    source = make(STUDY.clone())
    first, alive = ENGINES[engine](source, 1, seed=5), weakref.ref(source)
    del source
    gc.collect()
    spx.disable_dp_engines()
    again, other = first.pmx.regenerate(seed=5), first.pmx.regenerate(seed=6)
    assert alive() is None and len(spx.ledger()) == 1
    assert again.equals(first) and not other.equals(first)
    assert other.pmx.release() == first.pmx.release()


@engines
def test_12_a_person_with_several_ids_counts_once(make, engine):
    study = STUDY.with_columns(WHO="ID")
    returning = study.with_columns(WHO=99.0, DV=pl.col("DV") * 3)  # even under others' IDs
    nobody = pl.concat([study.with_columns(pl.lit(None, float).alias(c)) for c in ("ID", "WHO")])
    tables = (study, pl.concat([study, returning]), pl.concat([nobody, study]))
    runs = [rigged(engine, make(table).pmx.with_roles(person="WHO")) for table in tables]
    assert_one_person_apart(runs[0][0], runs[1][0])
    np.testing.assert_equal(runs[0][0], runs[2][0])
    assert "Each ID is a different person" not in str(runs[0][1])
    assert "Each ID is a different person" in str(rigged(engine, make(study))[1])


@pytest.mark.parametrize("engine", ["clearance", "calibrated"])
def test_13_people_without_usable_samples_leave_the_corrections_alone(make, engine):
    one = STUDY.filter(pl.col("DVID").ne_missing("pd"), ID=6)
    unusable = [
        one.filter(EVID=1),
        one.filter(EVID=0),
        one.head(3),
        one.with_columns(AMT=0.0),
        one.with_columns(MDV=1.0),
        one.with_columns(CENS=1.0),
        one.with_columns(ADDL=1e9, II=1e-3),
    ]
    added = [table.with_columns(ID=100.0 + index) for index, table in enumerate(unusable)]
    before, after = (rigged(engine, make(t))[0] for t in (STUDY, pl.concat([STUDY, *added])))
    assert after[0][2][0] == before[0][2][0] + len(unusable)
    assert before[1][2][0].max() > 3
    np.testing.assert_equal(before[1:-2], after[1:-2])  # between the count and the covariates
