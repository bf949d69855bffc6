"""Fill in the roles that were not declared, from the names that modelling tools define."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import polars as pl

from synpmx_frames.errors import RoleError, listing, suggestion, warn
from synpmx_frames.table.cells import blanks, is_numeric_text, numbers, unreadable
from synpmx_frames.table.roles import (
    LIST_ROLES,
    NUMERIC_ROLES,
    REQUIRED_ROLES,
    require_compatible,
    roles_by_column,
)

Reader = Callable[[str], pl.Series]

# Per role, tiers of names. A later tier is used only where no earlier one has a column.
STANDARD_NAMES: dict[str, tuple[str, ...]] = {
    "id": ("ID", "USUBJID", "SUBJID SUBJECT SUBJ SUBJECT_ID PATIENT", "CID L1", "PATIENT_ID PATID"),
    "time": ("TIME", "AFRLT ATFD", "TAFD TSFD"),
    "dv": ("DV", "CONC Y OBS OBSERVATION LIDV COBS", "AVAL", "OUT", "CONCENTRATION", "CP"),
    "evid": ("EVID", "EVENT_ID"),
    "amt": ("AMT", "AMOUNT", "DOSE"),
    "cmt": ("CMT", "COMPARTMENT", "INPUT"),
    "dvid": ("DVID YTYPE", "OBSID", "PARAMCD", "OUTEQ OBSERVATION_ID"),
    "mdv": ("MDV", "IGNORED_OBSERVATION"),
    "rate": ("RATE", "INFUSION_RATE"),
    "dur": ("DUR TINF", "INFUSION_DURATION"),
    "adm": ("ADM", "ADMID ADMINISTRATION_ID"),
    "ss": ("SS", "STEADY_STATE"),
    "addl": ("ADDL", "ADDITIONAL_DOSES"),
    "ii": ("II", "INTERDOSE_INTERVAL"),
    "cens": ("CENS", "CENSORING"),
    "limit": ("LIMIT",),
    "nominal_time": ("NTIME NOMTIME NFRLT NTFD", "NOMINAL_TIME"),
    "tad": ("TAD", "APRLT ATLD"),
    "occasion": ("OCC", "OCCASION"),
    "ignored": ("EXCLF", "EXCLFL", "IGNORED_LINE"),
}
WELL_KNOWN_COVARIATES = (
    "WT WGT WEIGHT BW WTBL WEIGHTB HT HGT HEIGHT HTBL AGE SEX GENDER RACE ETHNIC "
    "BMI BMIBL BSA BSABL LBM FFM CRCL CLCR CRCLBL EGFR EGFRBL"
)
ALLOWED_CODES = {"mdv": [0, 1, 100, 101], "cens": [-1, 0, 1]}
MAX_SLIPS = 2


class UnsettledRoleError(RoleError):
    def __init__(self, message: str, role: str = "") -> None:
        super().__init__(message)
        self.role = role


class MissingRoleError(UnsettledRoleError):
    """No column has a role that every event table needs."""


class AmbiguousRoleError(UnsettledRoleError):
    """Two columns could each have the role."""


def recognise(
    columns: Sequence[str],
    declared: Mapping[str, Any],
    earlier: Mapping[str, Any],
    read: Reader | None,
) -> dict[str, Any]:
    """The roles that `declared` leaves open. `earlier` is what was found before any renaming.

    Without `read`, only names are consulted, so that no value can sway the outcome.
    """
    _require_present(columns, declared)
    require_compatible(declared)
    taken = roles_by_column(declared)
    free = [column for column in columns if column not in taken]
    found: dict[str, Any] = {}
    for role in STANDARD_NAMES:
        if role in declared:
            continue
        before = earlier.get(role)
        before = before[0] if before and role in LIST_ROLES else before
        is_settled = before in free or (role in earlier and not before)
        column = before if is_settled else _standard_column(role, free, {**declared, **found}, read)
        if column and read and not is_settled:
            column = _adopted(role, column, {**declared, **found}, read)
            found[role] = () if role in LIST_ROLES else None
        if column:
            free.remove(column)
            found[role] = (column,) if role in LIST_ROLES else column
        elif is_settled:
            found[role] = earlier[role]
    return found | _covariates(free, {**declared, **found}, earlier, read)


def standard_name(role: str) -> str:
    return STANDARD_NAMES[role][0].split()[0]


def require_core_roles(
    roles: Mapping[str, Any], columns: Sequence[str], index_names: Sequence[Any] = ()
) -> None:
    if lacking := [role for role in REQUIRED_ROLES if not roles.get(role)]:
        index = [name for name in index_names if name is not None]
        hint = f" If it is in the index ({listing(index)}), call reset_index()." if index else ""
        named = " or ".join(f"{role!r} (usually {role.upper()})" for role in lacking)
        raise MissingRoleError(
            f"No column has the role {named}. Name {'each' if lacking[1:] else 'it'} with "
            f"df.pmx.with_roles({listing(f'{role}=...' for role in lacking)}). "
            f"The columns are: {listing(columns, 30)}.{hint}",
            lacking[0],
        )


def is_pmetrics(roles: Mapping[str, Any]) -> bool:
    """Only Pmetrics calls its measurements OUT."""
    return bare_name(roles.get("dv") or "") == "OUT"


def _require_present(columns: Sequence[str], declared: Mapping[str, Any]) -> None:
    for column, (role, *_) in roles_by_column(declared).items():
        if column not in columns:
            off = "" if role in REQUIRED_ROLES else f", or switch it off with {role}=None"
            raise RoleError(
                f"Column {column!r}, declared as {role}, is not in the table. "
                f"{suggestion(column, columns)} Keep the column, or declare the role again with "
                f"df.pmx.with_roles({role}=...){off}."
            )


@lru_cache(maxsize=4096)
def bare_name(column: str) -> str:
    """A heading without what people add to a name: "#id" is ID, and "Time (h)" is TIME.

    R turns that heading into "Time..h.", and "Subject ID" into "Subject.ID".
    """
    name = unicodedata.normalize("NFKC", column).strip()
    name = re.sub(r"\s*[(\[].*[)\]]$|\.\..*\.$", "", name)
    return "_".join(re.sub(r"(?<=\w)[-.](?=\w)", " ", name).lstrip("#@").upper().split())


def _named(columns: Sequence[str], names: str) -> list[str]:
    known = [*names.split(), *names.replace("_", "").split()]
    return [column for column in columns if bare_name(column) in known]


def _standard_column(
    role: str, free: Sequence[str], roles: Mapping[str, Any], read: Reader | None
) -> str | None:
    for names in STANDARD_NAMES[role]:
        candidates = _named(free, names)
        # Elsewhere than in Pmetrics, INPUT could be anything, and DOSE may name the arm.
        if names == "INPUT" and not is_pmetrics(roles):
            continue
        if names == "DOSE" and not is_pmetrics(roles):
            candidates = [c for c in candidates if read and _is_amount(c, roles, read)]
        if len(candidates) > 1:
            raise AmbiguousRoleError(
                f"Columns {' and '.join(map(repr, candidates))} could each be the {role}. "
                f"Choose one with df.pmx.with_roles({role}={candidates[0]!r}).",
                role,
            )
        if candidates:
            return candidates[0]
    return None


def _is_amount(column: str, roles: Mapping[str, Any], read: Reader) -> bool:
    """A DOSE that fills a subject's sample rows names the arm; otherwise it is the amount."""
    filled = numbers(read(column)).fill_null(0) != 0
    if not roles.get("dv") or not filled.any():
        return False
    measured = numbers(read(roles["dv"])).fill_null(0) != 0
    return (filled & measured).sum() <= measured.sum() / 4


def _adopted(role: str, column: str, roles: Mapping[str, Any], read: Reader) -> str | None:
    if not (reason := _objection(role, column, roles, read)):
        return column
    warn(
        f"Column {column!r} is not used as {role}, because {reason}. To use it all the same, "
        f"declare df.pmx.with_roles({role}={column!r}); {role}=None silences this warning."
    )
    return None


def _objection(role: str, column: str, roles: Mapping[str, Any], read: Reader) -> str | None:
    if role not in NUMERIC_ROLES or role in (*REQUIRED_ROLES, "evid", "amt"):
        return None
    values = read(column)
    # A few wrong cells are slips for the rules to report, not a sign that the name misleads.
    is_text, values = unreadable(values), numbers(values)
    if is_text.sum() > values.count():
        return "it holds text"
    if role in ALLOWED_CODES:
        wrong = (~values.is_in(list(map(float, ALLOWED_CODES[role])))).sum()
        if wrong > max(MAX_SLIPS, len(values) / 20):
            return f"it holds values other than {listing(ALLOWED_CODES[role])}"
    if role == "cens" and roles.get("dv") and not _marks_limits(values, roles, read):
        return "the values that it flags are not limits of quantification"
    return None


def _marks_limits(cens: pl.Series, roles: Mapping[str, Any], read: Reader) -> bool:
    """Whether flagged values are limits: few, and at the edge of a continuous endpoint."""
    keys = roles.get("dvid") or ([roles["cmt"]] if roles.get("cmt") else [])
    table = pl.DataFrame({"dv": numbers(read(roles["dv"])), "cens": cens.fill_null(0)})
    table = table.with_columns(read(key).alias(f"key{i}") for i, key in enumerate(keys))
    dv, flagged = pl.col("dv"), pl.col("cens") != 0
    is_score = (dv == dv.round()).all() & (dv.n_unique() <= 12) & (pl.len() >= 30)
    is_scattered = dv.filter(flagged).n_unique() > pl.max_horizontal(6, flagged.sum() / 2)
    wrong = table.drop_nulls("dv").group_by(pl.lit(0), *table.columns[2:])
    return not wrong.agg(wrong=flagged.any() & (is_score | is_scattered))["wrong"].any()


def _covariates(
    free: Sequence[str], roles: Mapping[str, Any], earlier: Mapping[str, Any], read: Reader | None
) -> dict[str, Any]:
    """Well-known covariates, as time-varying where they change within a subject."""
    if "covariates" in roles:
        return {}
    before = (*earlier.get("covariates", ()), *earlier.get("time_varying", ()))
    known = [c for c in free if c in before or _named([c], WELL_KNOWN_COVARIATES)]
    varying = []
    if read and known and roles.get("id") and "time_varying" not in roles:
        ids = read(roles["id"])
        table = pl.DataFrame(list(map(read, known)))
        differs = pl.all().ne_missing(pl.all().shift()) & (ids == ids.shift())
        suspects = [column.name for column in table.select(differs.any()) if column[0]]
        varying = [column for column in suspects if _changes(table[column], ids)]
    found = {"covariates": tuple(c for c in known if c not in varying)}
    return found | ({"time_varying": tuple(varying)} if varying else {})


def _changes(values: pl.Series, ids: pl.Series) -> bool:
    """Whether a value differs from the one before it in the same block of a subject's rows."""
    if is_numeric_text(values):
        values = numbers(values)
    if values.has_nulls() or values.dtype == pl.String:
        is_filled = ~blanks(values)
        values, ids = values.filter(is_filled), ids.filter(is_filled)
    return bool(((values[1:] != values[:-1]) & (ids[1:] == ids[:-1])).any())
