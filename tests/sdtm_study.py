"""A simulated study in SDTM tables, with known rates, profiles and rare cells."""

import numpy as np
import polars as pl

col = pl.col
DOSES = {"Placebo": 0, "Low": 10, "High": 40}
VISITS = {"SCREENING": -7, "WEEK 2": 14, "WEEK 4": 28, "WEEK 8": 56}
HOURS = [-0.5, 1, 4, 24]
TERMS = {"NAUSEA": "GUT", "VOMITING": "GUT", "RASH": "SKIN", "PRURITUS": "SKIN"}
RARE_TERM = "PEMPHIGUS"


def text(days, timed=False):
    stamps = (pl.Series(days, dtype=pl.Float64, nan_to_null=True) * 1440).round() * 60_000
    stamps = stamps.cast(pl.Int64).cast(pl.Datetime("ms"))
    return stamps.dt.to_string("%Y-%m-%dT%H:%M" if timed else "%Y-%m-%d")


def numbered(rows, name):
    return rows.with_columns((pl.int_range(pl.len()).over("USUBJID") + 1).alias(name))


def sdtm_study(n=80, seed=0):
    rng = np.random.default_rng(seed)
    arm = np.resize([*DOSES, "Screen Failure"], n)
    site, is_dosed = rng.choice(["701", "702", "703"], n), arm != "Screen Failure"
    key = np.array([f"AB-{own}-{1001 + i}" for i, own in enumerate(site)])
    first = 19_000.0 + rng.integers(0, 500, n)
    last = first + np.where(rng.random(n) < 0.6, 60, rng.integers(5, 55, n))
    dose, weight = np.array([DOSES.get(own, 0) for own in arm]), rng.normal(75, 12, n)
    dm = pl.DataFrame(
        {
            "STUDYID": "AB",
            "USUBJID": key,
            "SITEID": site,
            "ARM": arm,
            "SEX": rng.choice(["F", "M"], n),
            "RFICDTC": text(first - rng.integers(8, 20, n)),
            "RFXSTDTC": text(np.where(is_dosed, first, np.nan)),
            "RFXENDTC": text(np.where(is_dosed, last, np.nan)),
        }
    )
    dosed, clock = np.flatnonzero(is_dosed), rng.integers(420, 600, n) / 1440
    ex = pl.DataFrame(
        {
            "USUBJID": key,
            "EXDOSE": dose,
            "EXSTDTC": text(first + clock, True),
            "EXENDTC": text(last),
        }
    )[dosed]

    who = np.flatnonzero(dose).repeat(len(HOURS))
    hours = np.resize(HOURS, len(who))
    level = dose[who] * 75 / weight[who] * np.exp(-0.15 * hours + rng.normal(0, 0.1, len(who)))
    level = pl.Series(
        np.where((hours > 0) & (level > 0.3), level.round(2), np.nan), nan_to_null=True
    )
    pc = pl.DataFrame(
        {
            "USUBJID": key[who],
            "PCTESTCD": "DRUG",
            "PCSTRESC": level.cast(pl.String).fill_null("<BLQ"),
            "PCSTRESN": level,
            "PCTPTNUM": hours,
            "PCDTC": text(first[who] + clock[who] + hours / 24, True),
        }
    )

    who = dosed.repeat(len(VISITS))
    days = np.resize([*VISITS.values()], len(who)) + rng.integers(-2, 3, len(who))
    visits = pl.DataFrame(
        {
            "USUBJID": key[who],
            "ARM": arm[who],
            "VISIT": np.resize([*VISITS], len(who)),
            "VSDTC": text(first[who] + days),
            "VSDY": days + (days >= 0),
            "WEIGHT": (weight[who] + rng.normal(0, 1, len(who))).round(1),
            "PULSE": rng.normal(70, 8, len(who)).round(),
        }
    ).filter(first[who] + days <= last[who])
    vs = visits.unpivot(
        ["PULSE", "WEIGHT"],
        index=visits.columns[:5],
        variable_name="VSTESTCD",
        value_name="VSSTRESN",
    ).sort("USUBJID", "VSTESTCD", "VSDY")

    who = dosed.repeat(rng.poisson(1 + dose[dosed] / 10))
    terms = [RARE_TERM, *rng.choice([*TERMS], len(who) - 1)]
    onset = first[who] + np.floor(rng.random(len(who)) * (last - first)[who])
    ae = pl.DataFrame(
        {
            "USUBJID": key[who],
            "AETERM": [f"{term.lower()} after meal {i}" for i, term in enumerate(terms)],
            "AEDECOD": terms,
            "AEBODSYS": [TERMS.get(term, "SKIN") for term in terms],
            "AESTDTC": text(onset),
            "AEENDTC": text(
                onset + np.where(rng.random(len(who)) < 0.7, rng.integers(0, 9, len(who)), np.nan)
            ),
        }
    )
    ae = numbered(ae, "AESEQ")
    suppae = ae.filter(col("AEBODSYS") == "SKIN").select(
        "USUBJID",
        RDOMAIN=pl.lit("AE"),
        IDVAR=pl.lit("AESEQ"),
        IDVARVAL=col("AESEQ").cast(pl.String),
        QNAM=pl.lit("PHOTO"),
        QVAL=pl.lit("Y"),
    )
    tables = {"dm": dm, "ex": ex, "pc": numbered(pc, "PCSEQ"), "vs": numbered(vs, "VSSEQ")}
    return tables | {"ae": ae, "suppae": suppae}
