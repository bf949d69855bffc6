"""A simulated study that stands in for real data in the documentation."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl

from synpmx_frames.progress import shows_progress
from synpmx_frames.simulate import protocol
from synpmx_frames.simulate.covariates import Covariate, Effect, draw_covariates
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.simulate.model import Residual, StructuralModel
from synpmx_frames.simulate.trial import observe
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.provenance import chosen_seed
from synpmx_frames.table.roles import normalised

INVENTED = "invented for this example"
ARMS = ("Placebo", "50 mg", "100 mg", "200 mg")
LLOQ = 0.02
COUNTRIES = {"101": "USA", "102": "USA", "201": "DEU", "301": "JPN"}  # by site


@shows_progress
def example(
    n_subjects: int = 60, *, full: bool = False, seed: int | None = 1, library: str = "pandas"
) -> Frame:
    """A multiple-dose study of an invented oral drug, to try the library on.

    Placebo and three dose arms take three daily doses. `cp` (mg/L, censored at 0.02) and a
    biomarker `pd` are sampled on days 1 and 3, with missed visits and drop-out. Weight, age and
    sex affect the PK.

    Parameters
    ----------
    n_subjects : int, default 60
        The size of the study, shared equally between the arms.
    full : bool, default False
        Give the whole analysis data set. The event table stays as it is, and gains columns with
        no declared role: identifiers (ROW, STUDYID, USUBJID, SITEID), COUNTRY, RACE, HT, CREAT,
        the date and time (ADTM), VISIT, DOSE, UNIT, LLOQ, BLQFL, and the derived SEXN, BMI, CRCL
        and LNDV.
    seed : int or None, default 1
        The same seed gives the same study. None gives a new one.
    library : {"pandas", "polars"}, default "pandas"
        The kind of frame to return.

    Returns
    -------
    DataFrame
        The study, with its roles, marked as source data.

    Examples
    --------
    >>> spx.example().pmx.summary().subjects
    60
    >>> {"USUBJID", "ADTM", "BMI"} <= set(spx.example(full=True).columns)
    True
    """
    frames.require_library(library)
    model, design, covariates = _study()
    protocol.require_size(design, model.endpoints, n_subjects)
    rng = np.random.default_rng(chosen_seed(seed))
    drawn = draw_covariates(covariates, n_subjects, rng)
    weight = drawn["WT"] * np.where(drawn["SEX"] == "F", 0.92, 1.08)
    drawn |= {"WT": weight.round(1), "AGE": drawn["AGE"].round().cast(pl.Int64)}
    cohort = rng.permutation(protocol.assign_cohorts(design, n_subjects))
    drawn = {"ARM": pl.Series(ARMS)[cohort], **drawn}

    layout = protocol.lay_out(design, model.endpoints, cohort, drawn, rng)
    layout = replace(layout, time=layout.time.round(2))
    dv = observe(model, model.draw_parameters(drawn, n_subjects, rng), layout, rng)
    dv = np.where(layout.endpoint == 0, _three_figures(dv), dv.round(1))
    # Troughs are drawn some minutes before the dose that is due with them.
    is_trough = (layout.endpoint != protocol.DOSE_ROW) & np.isin(layout.time, design.times[1:])
    early = rng.uniform(0.05, 0.3, n_subjects)[layout.subject] * is_trough
    layout = replace(layout, time=(layout.time - early).round(2))
    table = layout.table(dv, design.limits).drop("OCC", "RATE", "DOSE")
    if full:
        table = _as_analysis_data_set(table, pl.DataFrame(drawn), rng)
    roles = normalised({"covariates": list(covariates), "strata": "ARM"})
    return frames.marked(frames.to_library(table, library), Metadata(roles))


def _as_analysis_data_set(
    table: pl.DataFrame, subjects: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    """The event table, with the other columns that a programmer would deliver in it."""
    n, is_male = subjects.height, (subjects["SEX"] == "M").to_numpy()
    site = rng.choice(list(COUNTRIES), n, p=[0.35, 0.25, 0.25, 0.15])
    race = rng.choice(["WHITE", "BLACK OR AFRICAN AMERICAN", "ASIAN"], n, p=[0.7, 0.2, 0.1])
    height = 163 + 12 * is_male + 0.25 * (subjects["WT"].to_numpy() - 74) + rng.normal(0, 5.5, n)
    # Subjects enrol in order of ID over six months, and take their first dose from 08:00 to 10:00.
    first_dose = np.sort(rng.integers(0, 180, n)) * 1440 + 5 * rng.integers(96, 120, n)
    baseline = pl.DataFrame(
        {
            "SITEID": site,
            "RACE": np.where(site == "301", "ASIAN", race),
            "HT": height.round(),
            "CREAT": ((0.76 + 0.2 * is_male) * rng.lognormal(0, 0.16, n)).round(2),
            "minute": first_dose,
        }
    ).with_columns(number=pl.int_range(1, pl.len() + 1).over("SITEID"))

    time, dv, weight = pl.col("TIME"), pl.col("DV"), pl.col("WT")
    is_cp, is_pd = (pl.col("DVID") == name for name in ("cp", "pd"))
    minutes = pl.col("minute") + (time * 60).round().cast(pl.Int64)
    number = pl.col("number").cast(pl.String).str.zfill(3)
    is_female = pl.col("SEX") == "F"
    cockcroft_gault = (140 - pl.col("AGE")) * weight / (72 * pl.col("CREAT"))
    return table.hstack(baseline[table["ID"] - 1]).select(
        pl.int_range(1, pl.len() + 1).alias("ROW"),
        pl.lit("EX-101").alias("STUDYID"),
        pl.format("EX-101-{}-{}", "SITEID", number).alias("USUBJID"),
        *table.columns,
        "SITEID",
        COUNTRY=pl.col("SITEID").replace_strict(COUNTRIES),
        RACE="RACE",
        SEXN=is_female.cast(pl.Int64),
        HT="HT",
        BMI=(weight / (pl.col("HT") / 100) ** 2).round(1),
        CREAT="CREAT",
        CRCL=(cockcroft_gault * (1 - 0.15 * is_female)).round(1),
        DOSE=pl.col("AMT").max().over("ID"),
        VISIT=pl.format("Day {}", (pl.col("NTIME") // 24 + 1).cast(pl.Int64)),
        ADTM=pl.lit(datetime(2024, 3, 4)) + pl.duration(minutes=minutes),
        UNIT=pl.when(is_cp).then(pl.lit("mg/L")).when(is_pd).then(pl.lit("U/L")),
        LNDV=dv.log().round(4),
        LLOQ=pl.when(is_cp).then(LLOQ),
        BLQFL=pl.when(is_cp).then(pl.col("CENS").replace_strict({0: "N", 1: "Y"})),
    )


def _three_figures(values: np.ndarray) -> np.ndarray:
    scale = 10.0 ** (2 - np.floor(np.log10(np.fmax(values, 1e-3))))
    return np.rint(values * scale) / scale


def _study() -> tuple[StructuralModel, TrialDesign, dict[str, Covariate]]:
    model = StructuralModel(
        "1cmt_oral",
        {"cl": 9, "v": 70, "ka": 1.1, "baseline": 100, "emax": -45, "ec50": 0.6},
        pd="emax",
        iiv={"cl": 0.3, "v": 0.2, "ka": 0.45, "baseline": 0.1, "ec50": 0.4},
        correlation={("cl", "v"): 0.4},
        residual={"cp": Residual(cv=0.15), "pd": Residual(cv=0.06)},
        effects=[
            Effect("cl", "WT", power=0.75, reference=70),
            Effect("v", "WT", power=1, reference=70),
            Effect("cl", "AGE", slope=-0.008, reference=45),
            Effect("cl", "SEX", multipliers={"F": 0.85}),
        ],
        source=INVENTED,
    )
    design = TrialDesign(
        dose_levels=[0, 50, 100, 200],
        n_doses=3,
        sampling={
            "cp": [[0, 0.5, 1, 2, 4, 8, 12], [0], [0, 1, 2, 4, 8, 24, 36]],
            "pd": [[0, 2, 8], [0], [0, 2, 8, 24]],
        },
        lloq=LLOQ,
        missed_visits=0.04,
        dropout=0.1,
        source=INVENTED,
    )
    covariates = {
        "WT": Covariate((42, 130), centre=74, sd=12, source=INVENTED),
        "AGE": Covariate((18, 80), centre=46, sd=12, source=INVENTED),
        "SEX": Covariate(levels=["F", "M"], source=INVENTED),
    }
    return model, design, covariates
