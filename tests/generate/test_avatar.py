"""What AVATAR's output keeps of its source."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import shapes
from event_tables import studies
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import synpmx_frames as spx
from synpmx_frames.generate.distribution import fit_distribution
from synpmx_frames.schema.findings import broken_rules
from synpmx_frames.table.frames import to_polars
from synpmx_frames.table.study import open_study

SHAPES = [
    *(shapes.protocol, shapes.individual, shapes.long_courses, shapes.five_endpoints),
    *(shapes.many_covariates, shapes.crossover, shapes.classic_infusions),
]


def avatar(frame, *args, **options):
    return to_polars(frame.pmx.avatar(*args, **{"seed": 1} | options))


def per_subject(table, *expressions):
    return table.group_by("ID", maintain_order=True).agg(*expressions)


@pytest.mark.parametrize("shape", SHAPES)
def test_output_has_the_columns_dtypes_size_and_rules_of_its_source(make, shape):
    source = make(shape())
    syn = source.pmx.avatar(seed=1)
    assert list(syn.columns) == list(source.columns)
    assert all(syn[name].dtype == source[name].dtype for name in syn.columns)
    assert to_polars(syn)["ID"].n_unique() == 40
    assert len(syn) == pytest.approx(len(source), rel=0.1)
    assert broken_rules(open_study(syn)) <= broken_rules(open_study(source))
    assert syn.pmx.roles == source.pmx.roles
    assert syn.pmx.provenance.unchanged


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.refits
def test_libraries_agree_and_the_seed_decides(shape):
    source = shape()
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    syn = avatar(source)
    assert syn.equals(avatar(source.to_pandas()))
    assert syn.equals(avatar(source.lazy()))
    assert not syn.equals(avatar(source, seed=2))
    assert source.equals(shape())
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


@pytest.mark.refits
def test_a_run_without_a_seed_records_one_that_repeats_it(make):
    source = make(shapes.protocol())
    first, second = source.pmx.avatar(), source.pmx.avatar()
    assert first.pmx.provenance.seed != second.pmx.provenance.seed
    assert avatar(source, seed=first.pmx.provenance.seed).equals(to_polars(first))


@settings(max_examples=40, phases=[Phase.generate])
@given(st.lists(studies(), min_size=3, max_size=6), st.integers(0, 9))
def test_any_valid_table_gives_a_valid_one_or_a_reason(parts, seed):
    source = pl.concat(p.with_columns(pl.col("ID") + 10 * i) for i, p in enumerate(parts))
    try:
        syn = source.pmx.avatar(seed=seed)
    except spx.GenerationError as error:
        assert "subjects" in str(error)
        return
    assert broken_rules(open_study(syn)) <= broken_rules(open_study(source))
    assert syn["ID"].n_unique() == source["ID"].n_unique()


@pytest.mark.parametrize("n", [1, 7, 500])
def test_any_number_of_subjects_get_fresh_contiguous_ids(make, n):
    ids = avatar(make(shapes.protocol()), n)["ID"]
    assert ids.rle().len() == ids.n_unique() == n
    assert ids.unique().sort().to_list() == list(range(101, 101 + n))


def test_strata_keep_their_sizes_and_placebo_gets_no_drug(make):
    source = shapes.protocol()
    syn = avatar(make(source))
    sizes = [
        t.group_by("ARM").agg(pl.col("ID").n_unique(), pl.col("AMT").max()) for t in (source, syn)
    ]
    assert sizes[0].sort("ARM").equals(sizes[1].sort("ARM"))


def test_variability_between_and_within_subjects_is_kept(make):
    def spreads(table):
        rows = table.filter(DVID=1).with_columns(pl.col("DV").log() + 0.1 * pl.col("TIME"))
        own = per_subject(rows, pl.col("DV").mean().alias("level"), pl.col("DV").var())
        return own["level"].mean(), own["level"].std(), own["DV"].mean() ** 0.5

    source = shapes.five_endpoints(200)
    assert spreads(avatar(make(source))) == pytest.approx(spreads(source), rel=0.1)


def test_discrete_endpoints_keep_their_levels_and_follow_the_concentration(make):
    source = shapes.five_endpoints(200)
    syn = avatar(make(source))
    assert set(syn.filter(DVID=4)["DV"]) == {0, 1, 2, 3}
    assert set(syn.filter(DVID=5)["DV"]) == {0, 1}
    counts = syn.filter(DVID=3)["DV"]
    assert (counts == counts.round()).all() and counts.min() >= 0

    def link(table):
        means = per_subject(
            table, *(pl.col("DV").filter(DVID=k).mean().alias(str(k)) for k in (1, 4))
        )
        return np.corrcoef(means["1"], means["4"])[0, 1]

    assert link(syn) == pytest.approx(link(source), abs=0.12)


def test_a_value_that_rounding_makes_common_is_not_taken_for_a_limit():
    values = np.r_[np.arange(1, 120).repeat(2), np.full(7, 60), np.zeros(9), np.full(3, -999)]
    assert fit_distribution(values, np.arange(len(values))).levels == (-999, 0)


def test_censored_rows_hold_the_limit_and_others_stay_above_it(make):
    source = shapes.protocol(120).with_columns(LIMIT=pl.when(CENS=1).then(0.0))
    syn = avatar(make(source))
    real, made = (t.filter(CENS=1) for t in (source, syn))
    assert set(made["DV"]) == set(real["DV"]) and set(made["LIMIT"]) == {0}
    assert len(made) == pytest.approx(len(real), rel=0.15)
    assert syn.filter(CENS=0, DVID="cp")["DV"].min() >= real["DV"].max()
    assert syn.filter(CENS=0)["LIMIT"].count() == 0


def test_values_keep_the_recorded_precision(make):
    source = shapes.individual().with_columns(pl.col("DV").round_sig_figs(3))
    syn = avatar(make(source))
    assert syn["DV"].equals(syn["DV"].round_sig_figs(3)) and syn["DV"].n_unique() > 50
    assert syn["WT"].equals(syn["WT"].round(1)) and syn["TIME"].equals(syn["TIME"].round(1))


def test_covariates_keep_their_correlations_codes_and_gaps(make):
    source = shapes.protocol(200).with_columns(
        HT=(100 + pl.col("WT") + pl.col("ID") % 7).round(),
        STAGE=pl.col("ID") % 3 * 10,
        ALB=pl.when(pl.col("ID") % 4 > 0).then(
            pl.when(pl.col("ID") % 10 == 1).then(-99).otherwise(pl.col("AGE") / 10)
        ),
    )
    syn = avatar(make(source).pmx.with_roles(covariates=["WT", "HT", "STAGE", "ALB"])).unique("ID")
    assert np.corrcoef(syn["WT"], syn["HT"])[0, 1] > 0.93
    assert syn["STAGE"].value_counts().sort("STAGE")["count"].to_list() == pytest.approx(
        [66, 67, 67], abs=15
    )
    assert syn["ALB"].null_count() == pytest.approx(50, abs=15)
    assert set(syn.filter(pl.col("ALB") < 0)["ALB"]) == {-99}


@pytest.mark.parametrize("declared", [{}, {"dose_covariate": "WT"}])
def test_weight_based_doses_follow_the_new_weight_and_keep_their_duration(make, declared):
    weight = 50 + pl.col("ID") * 1.3
    source = shapes.five_endpoints().with_columns(WT=weight.round(1))
    amount = (pl.col("EVID") * 1.5 * pl.col("WT")).round(1)
    source = source.with_columns(AMT=amount, RATE=2 * amount)
    doses = avatar(make(source).pmx.with_roles(**declared)).filter(EVID=1)
    assert (doses["AMT"] / doses["WT"]).to_list() == pytest.approx([1.5] * 40, abs=0.002)
    assert (doses["AMT"] / doses["RATE"]).to_list() == pytest.approx([0.5] * 40, abs=0.002)


def test_individual_dosing_keeps_its_length_and_its_spacing(make):
    def courses(table):
        own = per_subject(table.filter(EVID=1), pl.len(), pl.col("TIME").diff().mean())
        return own["len"].mean(), own["len"].std(), own["TIME"].mean()

    source = shapes.individual(120)
    assert courses(avatar(make(source))) == pytest.approx(courses(source), rel=0.12)


def test_a_crossover_keeps_its_resets_tie_order_and_changing_covariates(make):
    source = shapes.crossover()
    syn = avatar(make(source))
    assert syn.select("TIME", "OCC", "EVID").equals(source.select("TIME", "OCC", "EVID"))
    own = per_subject(syn, pl.col("FOOD").n_unique(), pl.col("WT").last() - pl.col("WT").first())
    assert set(own["FOOD"]) == {2}
    assert 0.5 < own["WT"].abs().mean() < 2
    peaks = dict(syn.filter(TIME=2).group_by("FOOD").agg(pl.col("DV").mean()).rows())
    assert peaks["fed"] / peaks["fasted"] == pytest.approx(0.6, abs=0.1)
    assert set(syn.filter(TIME=0, EVID=0)["DV"]) == {0}


def test_a_classic_infusion_is_stopped_at_the_rate_that_it_started_at(make):
    rows = avatar(make(shapes.classic_infusions())).filter(EVID=10101)
    own = per_subject(rows, pl.len(), pl.col("AMT").sum(), pl.col("TIME").max())
    assert set(own["len"]) == {2} and set(own["AMT"]) == {0}
    assert own["TIME"].is_between(2, 4).all()


def test_missing_values_and_unequal_lengths_are_reproduced(make):
    source = shapes.protocol(120)
    gaps = (pl.int_range(pl.len()) % 11 == 0) & (pl.col("EVID") == 0) & (pl.col("CENS") == 0)
    source = source.with_columns(
        DV=pl.when(~gaps).then("DV"), MDV=pl.when(gaps).then(1).otherwise("MDV")
    )
    real, made = (
        per_subject(t.filter(EVID=0), pl.len(), pl.col("DV").null_count())
        for t in (source, avatar(make(source)))
    )
    assert made["DV"].mean() == pytest.approx(real["DV"].mean(), rel=0.2)
    assert made["len"].mean() == pytest.approx(real["len"].mean(), rel=0.05)
    assert made["len"].n_unique() > 3


def test_rows_that_run_endpoint_by_endpoint_come_back_that_way(make):
    source = shapes.five_endpoints().sort("ID", "DVID", "TIME")
    assert avatar(make(source)).select("TIME", "DVID").equals(source.select("TIME", "DVID"))


def test_numbers_kept_as_text_come_back_as_text():
    source = shapes.individual().with_columns(pl.col("DV").cast(pl.String).fill_null("."))
    syn = source.to_pandas().pmx.avatar(seed=1)
    assert set(syn.DV[syn.EVID == 1]) == {"."}
    assert pd.to_numeric(syn.DV[syn.EVID == 0]).gt(0).all()


def test_lower_closeness_moves_further_from_the_same_draw(make):
    source = make(shapes.five_endpoints())
    exact, near, far = (
        avatar(source, closeness=c).filter(DVID=1)["DV"].log() for c in (1, 0.9, 0.3)
    )
    assert 0 < (near - exact).abs().mean() < (far - exact).abs().mean() / 2


def test_the_masking_report_counts_what_was_done(make):
    source = make(shapes.individual())
    report = dict(
        to_polars(source.pmx.avatar(seed=1).pmx.masking_report()).select("quantity", "value").rows()
    )
    assert report["dose_schedules_spliced"] == "40" and report["identifying_dose_schedules"] == "0"
    assert (report["grid"], report["amounts"]) == ("none", "individual")
    with pytest.raises(spx.PmxError, match="no record of an AVATAR run"):
        source.pmx.masking_report()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.drop("DV"), {}, "role 'dv'.*with_roles"),
        (lambda t: t.with_columns(DV=pl.lit("high")), {}, "'DV'.*'high'.*rows 0, 1"),
        (lambda t: t.clear(), {}, "no rows"),
        (lambda t: t.filter(pl.col("ID") < 3), {}, "2 subject.*at least 3"),
        (lambda t: t.with_columns(pl.col("ADDL") * 10**7), {}, "'ADDL'.*limit"),
        (lambda t: t.sort("TIME"), {}, "resolve_ids"),
        (lambda t: t, {"n_subject": 5}, "Did you mean 'n_subjects'"),
        (lambda t: t, {"n_subjects": 0}, "n_subjects must be a whole number"),
        (lambda t: t, {"n_subjects": 10**9}, "over the limit"),
        (lambda t: t, {"k": 3, "max_donor_weight": 0.2}, "Raise k or max_donor_weight"),
        (lambda t: t, {"seed": -1}, "seed must be"),
        (lambda t: t, {"closeness": 2}, "closeness must be a number from 0 to 1"),
    ],
)
def test_bad_input_is_refused_with_the_cause_and_the_fix(make, change, options, message):
    with pytest.raises(spx.PmxError, match=message):
        make(change(shapes.long_courses())).pmx.avatar(**options)
