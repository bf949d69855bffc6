"""An event table in the one form that NONMEM, Monolix and nlmixr2 all read alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import listing
from synpmx_frames.schema.findings import require_unambiguous
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.cells import as_text, is_numeric_text, numbers
from synpmx_frames.table.event_codes import classic_compartment
from synpmx_frames.table.events import TIME_DECIMALS
from synpmx_frames.table.recognise import STANDARD_NAMES, standard_name
from synpmx_frames.table.roles import DOSE_ROLES, NUMERIC_ROLES, Roles
from synpmx_frames.table.study import Study

LONG_ID = 1e13  # NM-TRAN warns from 14 digits
STANDARD = {role: standard_name(role) for role in STANDARD_NAMES if role != "ignored"}


def standardised(study: Study, codes: bool) -> tuple[pl.DataFrame, list[str]]:
    """The table with standard names and codes and explicit EVID and MDV, and notes on it."""
    require_unambiguous(study)
    notes: list[str] = []
    table = frames.to_polars(study.frame)
    parsed = [getattr(study.roles, role) for role in NUMERIC_ROLES]
    table = table.with_columns(study.data[name] for name in dict.fromkeys(parsed) if name)
    table, roles = _renamed(table, study.roles, notes)
    table, roles = _with_evid_and_mdv(table, roles, study, notes)
    if "limit" in roles:  # an open interval has no LIMIT
        table = table.with_columns(pl.when(pl.col(roles["limit"]).is_finite()).then(roles["limit"]))
    if "dur" in roles:
        notes.append("NONMEM has no DUR item, and Monolix calls it TINF.")
    if (ids := table[roles["id"]]).dtype.is_numeric() and (ids >= LONG_ID).any():
        notes.append("NONMEM may confuse IDs of 14 digits or more.")
    covariates = (*study.roles.covariates, *study.roles.time_varying)
    if gaps := [name for name in covariates if study.data[name].has_nulls()]:
        notes.append(f"NONMEM will read the missing values of {listing(gaps)} as 0.")
    return _labels(table, roles["id"], codes, notes), notes


def split_shared_rows(
    table: pl.DataFrame, roles: Mapping[str, Any], is_shared: np.ndarray
) -> pl.DataFrame:
    """Give the sample and the dose of a shared row a row each, the sample first."""
    row, copy = ragged.spread(is_shared + 1)
    is_dose, is_sample = pl.Series(copy == 1), pl.Series(is_shared[row] & (copy == 0))
    changes = dict.fromkeys(DOSE_ROLES, (is_sample, None)) | {
        "dv": (is_dose, None),
        "limit": (is_dose, None),
        "cens": (is_dose, 0),
        "mdv": (is_dose, 1),
        "evid": (is_sample, 0),
    }
    table = table[row]
    return table.with_columns(
        table[roles[role]].set(rows, value)
        for role, (rows, value) in changes.items()
        if roles.get(role)
    )


def _renamed(
    table: pl.DataFrame, roles: Roles, notes: list[str]
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Role columns under their standard names. Others give way, or a tool would take them up."""
    names: dict[str, str] = {}
    columns: dict[str, Any] = vars(roles) | {
        "dvid": roles.dvid[0] if len(roles.dvid) == 1 else None
    }
    for role, name in STANDARD.items():
        if column := columns[role]:
            names.setdefault(column, column.upper() if role == "nominal_time" else name)
    reserved = {
        *names.values(),
        *(STANDARD[r] for r in (*DOSE_ROLES, "evid", "mdv", "cens", "cmt")),
    }
    taken = {name.upper() for name in table.columns} | reserved
    for column in [c for c in table.columns if c not in names and c.upper() in reserved]:
        name = f"{column}_"
        while name.upper() in taken:
            name += "_"
        names[column] = name
        taken.add(name.upper())
        notes.append(f"Column {column!r} does not have that role, and is written as {name!r}.")
    return table.rename(names), {role: names[columns[role]] for role in STANDARD if columns[role]}


def _with_evid_and_mdv(
    table: pl.DataFrame, roles: dict[str, str], study: Study, notes: list[str]
) -> tuple[pl.DataFrame, dict[str, str]]:
    events, stated = study.events, study.values("mdv")
    evid = study.values("evid") if "evid" in roles else events.is_dose.astype(float)
    mdv = np.where(np.isin(stated, (100, 101)), 100, 0) + ~events.is_observation
    if (wrong := np.flatnonzero(stated != mdv)).size and "mdv" in roles:
        notes.append(f"MDV is corrected in rows {listing(wrong)}.")
    table, roles = table.with_columns(EVID=evid, MDV=mdv), roles | {"evid": "EVID", "mdv": "MDV"}
    if (evid > 4).any():
        return _without_classic_codes(table, roles, study, notes), roles
    if (is_shared := events.is_dose & events.is_observation).any():
        notes.append(f"{is_shared.sum():,} rows with a dose and a sample are written as two each.")
        table = split_shared_rows(table, roles, is_shared)
    return table, roles


def _without_classic_codes(
    table: pl.DataFrame, roles: Mapping[str, str], study: Study, notes: list[str]
) -> pl.DataFrame:
    """rxode2's classic bolus and paired infusion rows, as EVID 1 with CMT, AMT and RATE."""
    events, evid = study.events, study.values("evid").astype(int)
    is_infusion = (events.stop_row >= 0) & (evid % 100 == 1)
    is_recoded = is_infusion | ((evid > 100) & (evid < 10_000) & (evid % 100 == 1))
    compartment = classic_compartment(evid)

    def recoded(name: str, rows: np.ndarray, values: Any) -> pl.Expr:
        before = pl.col(name) if name in table.columns else pl.lit(0)
        return pl.when(pl.Series(rows)).then(pl.lit(values)).otherwise(before).alias(name)

    changes = [recoded("EVID", is_recoded, 1)]
    if ("cmt" in roles and table["CMT"].dtype.is_numeric()) or (
        "cmt" not in roles and (compartment[is_recoded] != 1).any()
    ):
        changes.append(recoded("CMT", is_recoded, pl.Series(compartment)))
    if is_infusion.any():
        amount, rate = pl.Series(events.amount.round(TIME_DECIMALS)), pl.Series(study.values("amt"))
        changes += [recoded("AMT", is_infusion, amount), recoded("RATE", is_infusion, rate)]
    is_kept = np.ones(table.height, bool)
    is_kept[events.stop_row[is_infusion]] = False
    if is_recoded.any():
        notes.append(f"{is_recoded.sum():,} doses in rxode2's classic codes are written as EVID 1.")
    if (left := np.flatnonzero((evid > 4) & is_kept & ~is_recoded)).size:
        notes.append(f"Only rxode2 knows the EVID of rows {listing(left)}.")
    return table.with_columns(changes).filter(is_kept)


def _labels(table: pl.DataFrame, id_column: str, codes: bool, notes: list[str]) -> pl.DataFrame:
    """NONMEM reads no text: number the labels, or say which columns it must drop."""
    textual = [
        column
        for column in table
        if (column.dtype == pl.String or column.dtype.is_temporal())
        and numbers(column).count() < column.count()
        and not is_numeric_text(column)
    ]
    if textual and not codes:
        notes.append(
            f"NONMEM cannot read the text in {listing(c.name for c in textual)}: drop it in "
            "$INPUT, or pass codes=True."
        )
    for column in textual if codes else ():
        levels = as_text(column).drop_nulls().unique(maintain_order=True)
        if column.name == id_column:
            notes.append("IDs are numbered in their order.")
        else:
            levels = levels.sort()
            key = listing((f"{i}={level!r}" for i, level in enumerate(levels, 1)), 20)
            notes.append(f"{column.name} is coded in sorted order: {key}.")
        coded = as_text(column).cast(pl.Enum(levels)).to_physical().cast(pl.Int64) + 1
        table = table.with_columns(coded)
    return table
