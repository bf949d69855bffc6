"""Seeded studies with any mix of designs, doses, endpoints and flaws, for tests by the thousand."""

import numpy as np
import polars as pl

ENDPOINTS = ["conc", "marker", "score", "flag", "count", "total", "death", "bleed", "noise"]


def random_study(seed):
    """A Polars frame with standard names, and its roles declared."""
    rng = np.random.default_rng(seed)

    def maybe(chance):
        return bool(rng.random() < chance)

    n = int(rng.choice([3, 4, 6, 9, 14, 25, 50]))
    n_doses, every = int(rng.choice([0, 1, 1, 2, 5, 12])), float(rng.choice([8, 24, 168]))
    offsets = np.sort(rng.choice([0, 0.5, 1, 2, 3, 4, 6, 7.5], rng.integers(1, 7), replace=False))
    style = {
        "scatter": rng.choice([0, 0, 0.03, 0.2]),
        "is_individual": maybe(0.25),
        "missed": rng.choice([0, 0, 0.05, 0.4]),
        "leaves": rng.choice([0, 0, 0.1, 0.7]),
        "addl": maybe(0.2),
        "ss": maybe(0.15),
        "infused": maybe(0.3),
        "per_kg": maybe(0.3),
        "second_drug": maybe(0.15),
        "changes": rng.choice([0, 0, 0.2]),
        "periods": 1 + maybe(0.15),
    }
    endpoints = [str(name) for name in rng.choice(ENDPOINTS, rng.integers(1, 4), replace=False)]
    levels = rng.choice([0, 10, 100, 250], rng.integers(1, 4), replace=False)
    rows = []
    for subject in range(n):
        level, weight = levels[subject % len(levels)], round(rng.lognormal(4.2, 0.2), 1)
        own = _record(rng, style, n_doses, every, offsets, endpoints, level, weight)
        fixed = {"ID": subject + 1, "WT": weight, "SEX": str(rng.choice(["F", "M"])), "ARM": level}
        rows += [fixed | row for row in own]
    table = pl.DataFrame(rows, infer_schema_length=None)
    numbers = ["AMT", "RATE", "ADDL", "II", "SS"]
    table = table.with_columns(pl.col(c).fill_null(0) for c in numbers if c in table)
    table = table.with_columns(
        pl.col("DV").cast(pl.Float64) if "DV" in table else pl.lit(None, float).alias("DV")
    )
    is_sample, row = pl.col("EVID") == 0, pl.int_range(pl.len())
    if maybe(0.3):
        table = table.with_columns(DV=pl.when(row % 9 > 0).then("DV"))
    if maybe(0.4):
        is_low = (pl.col("DVID") == "conc") & (pl.col("DV") < 0.5)
        table = table.with_columns(
            CENS=is_low.fill_null(False).cast(int), DV=pl.when(is_low).then(0.5).otherwise("DV")
        )
    if maybe(0.5):
        table = table.with_columns(MDV=(~is_sample | pl.col("DV").is_null()).cast(int))
    if maybe(0.2):
        table = table.with_columns(pl.col("WT") + (pl.col("TIME") > every))
    if maybe(0.2):
        table = table.with_columns(
            LAB=pl.when(is_sample).then(pl.Series(rng.normal(40, 5, len(table)).round(1)))
        )
    table = table.drop("NTIME") if maybe(0.6) else table
    table = table.pmx.with_tad() if maybe(0.2) and "AMT" in table else table
    varying = ["WT"] * (table.group_by("ID").agg(pl.n_unique("WT"))["WT"].max() > 1)
    roles = {
        "covariates": ["SEX"] + ["WT"] * (not varying),
        "time_varying": varying,
        "dvid": "DVID",
    }
    return table.pmx.with_roles(**roles, strata=["ARM"] * maybe(0.5))


def _record(rng, style, n_doses, every, offsets, endpoints, level, weight):
    rows, rate, size = [], rng.lognormal(-2, 0.4), rng.lognormal(0, 0.3)
    for period in range(style["periods"]):
        turns = rng.integers(1, n_doses + 2) if style["is_individual"] else max(n_doses, 1)
        turns = rng.integers(1, turns + 1) if rng.random() < style["leaves"] else turns
        time, amount = 0.0, level * (weight / 50 if style["per_kg"] else 1)
        for turn in range(turns):
            base = {"OCC": period + 1, "NTIME": turn * every, "TIME": round(time, 2)}
            if n_doses:
                amount *= rng.choice([0.5, 2]) if turn and rng.random() < style["changes"] else 1
                dose = base | {
                    "EVID": 4 if period and not turn else 1,
                    "AMT": round(float(amount), 1),
                    "CMT": 1,
                    "DVID": None,
                }
                dose |= {"RATE": dose["AMT"] * 4} if style["infused"] else {}
                dose |= (
                    {"ADDL": int(rng.integers(0, 2) + 2), "II": every / 4} if style["addl"] else {}
                )
                dose |= {"SS": 1, "II": every / 4} if style["ss"] and not turn else {}
                rows += [dose] + [dose | {"CMT": 3, "AMT": 5.0, "EVID": 1}] * style["second_drug"]
            elif period and not turn:
                rows.append(base | {"EVID": 3, "DVID": None})
            own = (
                np.sort(rng.uniform(0, 7.5, rng.integers(0, 3)))
                if style["is_individual"]
                else offsets
            )
            total = 0.0
            for offset in own if turn in (0, turns - 1) or style["is_individual"] else own[:1]:
                if rng.random() < style["missed"]:
                    continue
                delay = offset * (1 + style["scatter"] * rng.uniform(-0.3, 0.3))
                conc = (
                    size
                    * max(amount, 1)
                    / 20
                    * (np.exp(-rate * delay) - np.exp(-2 * delay))
                    * rng.lognormal(0, 0.15)
                )
                total += rng.exponential()
                values = {
                    "conc": round(conc, 3),
                    "marker": round(50 * size + 0.01 * time + rng.normal(0, 3), 1),
                    "score": int(np.clip(2 * size + rng.normal(), 0, 4)),
                    "flag": int(rng.random() < 0.3),
                    "count": int(rng.poisson(8 * size)),
                    "total": round(10 * turn + total, 2),
                    "noise": rng.standard_cauchy(),
                }
                at = base | {
                    "TIME": round(time + delay, 2),
                    "NTIME": turn * every + round(offset, 1),
                    "EVID": 0,
                    "CMT": 2,
                }
                rows += [
                    at | {"DVID": name, "DV": float(values[name])}
                    for name in endpoints
                    if name in values
                ]
            time += every * (
                rng.uniform(1, 2)
                if style["is_individual"]
                else 1 + style["scatter"] * rng.uniform(0, 0.2)
            )
    end = float(np.ceil(time + rng.exponential(100)))
    for name in (name for name in ("bleed", "death") if name in endpoints):
        times = np.sort(rng.uniform(1, end, rng.poisson(1) * (name == "bleed"))).round()
        events = [*((at, 1) for at in times), (end, int(name == "death" and rng.random() < 0.4))]
        rows += [
            {
                "OCC": period + 1,
                "NTIME": at,
                "TIME": at,
                "EVID": 0,
                "CMT": 2,
                "DVID": name,
                "DV": float(value),
            }
            for at, value in events
        ]
    rows = rows or [
        {"OCC": 1, "NTIME": 0.0, "TIME": 0.0, "EVID": 0, "CMT": 2, "DVID": endpoints[0], "DV": 0.0}
    ]
    return sorted(rows, key=lambda row: (row["OCC"], row["TIME"]))


def scrambled_study(seed):
    """A valid table with no design at all: ties, repeats, steady states and resets at random."""
    rng, rows = np.random.default_rng(seed), []
    for subject in range(1, rng.integers(4, 16)):
        time = 0.0
        for _ in range(rng.integers(1, rng.choice([2, 4, 15]))):
            time += rng.choice([0, 0.1, 6, 12, 12, 12])
            evid = int(rng.choice([0, 0, 0, 1, 1, 1, 1, 2, 3, 4]))
            time = 0.0 if evid == 4 and rng.random() < 0.5 else time
            amt = addl = ss = ii = 0
            if evid in (1, 4):
                amt, addl, ss = (
                    int(rng.choice([50, 100])),
                    3 * (rng.random() < 0.25),
                    int(rng.random() < 0.25),
                )
                ii = int(rng.choice([6, 12])) if addl or ss else 0
            dv = float(rng.choice([0, 1, rng.uniform(-1e6, 1e6)])) if evid == 0 else None
            rows.append((subject, float(time), dv, amt, evid, int(evid != 0), int(addl), ii, ss))
    names = ["ID", "TIME", "DV", "AMT", "EVID", "MDV", "ADDL", "II", "SS"]
    return pl.DataFrame(rows, names, orient="row", schema_overrides={"DV": pl.Float64})
