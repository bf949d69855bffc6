"""An event table in the one form that NONMEM, Monolix and nlmixr2 all read alike."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.errors import listing
from synpmx_frames.io.coded import Keys, coded, free_name, text_columns
from synpmx_frames.io.control import DROPS
from synpmx_frames.io.dates import NONMEM_ORDERS
from synpmx_frames.io.values import is_whole
from synpmx_frames.schema.findings import require_unambiguous
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.conventions import parameter_doses
from synpmx_frames.table.event_codes import classic_compartment
from synpmx_frames.table.events import TIME_DECIMALS
from synpmx_frames.table.recognise import STANDARD_NAMES, standard_name
from synpmx_frames.table.roles import DOSE_ROLES, NUMERIC_ROLES, Roles
from synpmx_frames.table.study import Study

LONG_ID = 1e13  # NM-TRAN warns from 14 digits
STANDARD = {role: standard_name(role) for role in STANDARD_NAMES if role != "ignored"}
# Names that a tool acts on, and that have no such meaning here unless they hold the role. A date
# item beside elapsed TIME has NONMEM add the days a second time.
RESERVED = {
    *(STANDARD[role] for role in (*DOSE_ROLES, "evid", "mdv", "cens", "limit", "cmt")),
    *NONMEM_ORDERS,
    *DROPS,
    *("L1", "CONT", "RAW_", "MRG_", "RPT_", "REPL_"),
}
# NONMEM's items that we have no role for. A column of whole numbers is taken to be one.
CODE_ITEMS = ("L2", "PCMT", "CALL")


def standardised(study: Study, codes: bool | Keys) -> tuple[pl.DataFrame, list[str]]:
    """The table with standard names and codes and explicit EVID and MDV, and notes on it."""
    require_unambiguous(study)
    notes: list[str] = []
    table = frames.to_polars(study.frame)
    parsed = [getattr(study.roles, role) for role in NUMERIC_ROLES]
    table = table.with_columns(study.data[name] for name in dict.fromkeys(parsed) if name)
    table, roles = _renamed(table, study.roles, notes)
    names = dict(zip(frames.column_names(study.frame), table.columns, strict=True))
    table, roles = _with_nonmem_items(table, roles, study)
    table, roles = _with_evid_and_mdv(table, roles, study, notes)
    if "limit" in roles:  # an open interval has no LIMIT
        table = table.with_columns(pl.when(pl.col(roles["limit"]).is_finite()).then(roles["limit"]))
    if (ids := table[roles["id"]]).dtype.is_numeric() and (ids >= LONG_ID).any():
        notes.append("NONMEM may confuse IDs of 14 digits or more.")
    covariates = (*study.roles.covariates, *study.roles.time_varying)
    if gaps := [name for name in covariates if study.data[name].has_nulls()]:
        notes.append(f"NONMEM will read the missing values of {listing(gaps)} as 0.")
    if codes is False:
        return table, notes + _left_for_codes(table, roles)
    stored, given = (
        {names.get(name, name): key for name, key in keys.items()}
        for keys in (study.metadata.codes, {} if codes is True else codes)
    )
    return coded(table, roles, stored, given, notes), notes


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
    no_codes = (c.name.upper() for c in table if not c.dtype.is_numeric() or not is_whole(c))
    reserved = {*names.values(), *RESERVED, *set(CODE_ITEMS).intersection(no_codes)}
    for column in [c for c in table.columns if c not in names and c.upper() in reserved]:
        names[column] = name = free_name(column, [*table.columns, *reserved, *names.values()])
        notes.append(f"Column {column!r} would be misread under that name, so it is {name!r}.")
    return table.rename(names), {role: names[columns[role]] for role in STANDARD if columns[role]}


def _with_nonmem_items(
    table: pl.DataFrame, roles: dict[str, str], study: Study
) -> tuple[pl.DataFrame, dict[str, str]]:
    """ADPC's amounts move from DV to AMT, and Pmetrics' -99 becomes a gap."""
    events = study.events
    table = table.with_columns(table["DV"].set(pl.Series(np.isnan(events.dv)), None))
    if not parameter_doses(study.data, study.roles).any():
        return table, roles
    if "dvid" in roles:
        table = table.with_columns(table[roles["dvid"]].set(pl.Series(events.is_dose), None))
    return table.with_columns(AMT=pl.Series(events.amount, nan_to_null=True)), roles | {
        "amt": "AMT"
    }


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


def _left_for_codes(table: pl.DataFrame, roles: Mapping[str, str]) -> list[str]:
    """What nlmixr2 and Monolix read, and NONMEM does not."""
    found = []
    if textual := text_columns(table):
        found.append(f"the text in {listing(column.name for column in textual)}")
    if "dur" in roles:
        found.append("DUR, which Monolix calls TINF")
    if "amt" in roles and "ss" not in roles and ((table["EVID"] == 1) & (table["AMT"] == 0)).any():
        found.append("doses of 0")
    return [f"NONMEM cannot read {', nor '.join(found)}. For it, pass codes=True."] * bool(found)
