"""What each column of an event table is for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from synpmx_frames.errors import RoleError, suggestion
from synpmx_frames.options import as_list, require_choice
from synpmx_frames.table.results import Result

REQUIRED_ROLES = ("id", "time", "dv")
LIST_ROLES = ("dvid", "covariates", "time_varying", "strata", "keep", "hide")
# These say something more about a column or an endpoint, beside any role that it has.
ADDED_ROLES = ("endpoint_types", "hide", "derived")
# A reader may add this column: on each row that a control stream drops, the column that drops it.
IGNORED_BY = "(ignored by)"
# In SQL: a quoted text, a quoted name, or a bare name that is not a function's.
SQL_WORD = re.compile(r"""'[^']*'|"(?:[^"]|"")*"|\b[^\W\d]\w*\b(?!\s*\()""")
DOSE_ROLES = ("amt", "rate", "dur", "ss", "addl", "ii")
NUMERIC_ROLES = ("time", "dv", "evid", "mdv", *DOSE_ROLES, "cens", "limit", "nominal_time", "tad")
ENDPOINT_TYPES = ("continuous", "binary", "ordinal", "count", "integer")
# Groups of roles that one column may hold together.
COMPATIBLE_ROLES = (
    {"cmt", "dvid", "adm"},
    {"id", "person"},
    {"time", "nominal_time", "tad"},
    {"dose_covariate", "covariates", "strata"},
    {"dose_covariate", "time_varying"},
)


@dataclass(frozen=True, repr=False)
class Roles(Result):
    """The column, or columns, that hold each role. `docs/roles.md` explains them.

    Parameters
    ----------
    id, time, dv : str
        The subject, elapsed time and the measurement. An event table needs these three.
    evid, mdv, ignored : str, optional
        The kind of row, whether its DV is left out, and whether the whole row is.
    amt, rate, dur, ss, addl, ii, cmt, adm : str, optional
        A dose's amount, rate, duration, steady state, repeats, interval, compartment and route.
    cens, limit : str, optional
        Whether DV is a limit of quantification, and the far end of the interval.
    nominal_time, tad, occasion : str, optional
        Protocol time, time after dose, and the period or visit.
    dose_covariate, person : str, optional
        What doses are scaled by; and the person, where one has several IDs.
    dvid, covariates, time_varying, strata : list of str
        The endpoint, covariates that are fixed and that change, and groups whose sizes are kept.
    keep, hide : list of str
        Columns whose real labels may leave, and columns whose values must not.
    endpoint_types, derived : dict
        The type of each endpoint, and an SQL expression for each column that others give.

    Examples
    --------
    >>> spx.Roles(id="ID", time="TIME", dv="CONC", covariates="WT").columns()
    ['ID', 'TIME', 'CONC', 'WT']
    """

    id: str = ""
    time: str = ""
    dv: str = ""
    evid: str | None = None
    amt: str | None = None
    cmt: str | None = None
    mdv: str | None = None
    rate: str | None = None
    dur: str | None = None
    adm: str | None = None
    ss: str | None = None
    addl: str | None = None
    ii: str | None = None
    cens: str | None = None
    limit: str | None = None
    nominal_time: str | None = None
    tad: str | None = None
    occasion: str | None = None
    dose_covariate: str | None = None
    person: str | None = None
    ignored: str | None = None
    dvid: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    time_varying: tuple[str, ...] = ()
    strata: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    endpoint_types: Mapping[str, str] = field(default_factory=dict)
    hide: tuple[str, ...] = ()
    derived: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for role, value in normalised(vars(self)).items():
            object.__setattr__(self, role, value or ("" if role in REQUIRED_ROLES else value))

    def columns(self) -> list[str]:
        """Every column that has a role, once each."""
        return list(roles_by_column(vars(self)))


ROLE_NAMES = tuple(f.name for f in fields(Roles))


def normalised(declared: Mapping[str, Any]) -> dict[str, Any]:
    """Declarations in one shape: a name or None, a tuple of names, or a dict of types."""
    for role in declared:
        if role not in ROLE_NAMES:
            raise RoleError(f"There is no role called {role!r}. {suggestion(role, ROLE_NAMES)}")
    return {role: _normalised_value(role, value) for role, value in declared.items()}


def _normalised_value(role: str, value: Any) -> Any:
    if role == "endpoint_types":
        if not isinstance(value or {}, Mapping):
            raise RoleError("endpoint_types maps endpoints to types, as in {'pain': 'ordinal'}.")
        for kind in (value or {}).values():
            require_choice("endpoint type", kind, ENDPOINT_TYPES)
        return {str(key).removesuffix(".0"): kind for key, kind in (value or {}).items()}
    if role == "derived":
        given = value or {}
        if not isinstance(given, Mapping) or not all(isinstance(v, str) for v in given.values()):
            raise RoleError("derived maps columns to SQL expressions, as in {'CHG': 'DV - BASE'}.")
        return {str(column): expression for column, expression in given.items()}
    if role in LIST_ROLES:
        return tuple(dict.fromkeys(map(str, as_list(value))))
    if isinstance(value, Iterable) and not isinstance(value, str):
        raise RoleError(f"The role {role!r} takes one column name, not {value!r}.")
    return None if value is None else str(value)


def roles_by_column(declared: Mapping[str, Any]) -> dict[str, list[str]]:
    held: dict[str, list[str]] = {}
    for role, value in declared.items():
        if value and role not in ADDED_ROLES:
            for column in value if role in LIST_ROLES else [value]:
                held.setdefault(column, []).append(role)
    return held


def require_compatible(declared: Mapping[str, Any]) -> None:
    for column, roles in roles_by_column(declared).items():
        if len(roles) > 1 and not any(set(roles) <= group for group in COMPATIBLE_ROLES):
            raise RoleError(
                f"Column {column!r} is declared as {' and as '.join(roles)}. Give it one role."
            )


def sql_name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def renamed(declared: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """The same declarations after columns were renamed."""

    def follow_word(word: re.Match[str]) -> str:
        old = word[0][1:-1].replace('""', '"') if word[0].startswith('"') else word[0]
        return word[0] if names.get(old, old) == old else sql_name(names[old])

    def follow(role: str, value: Any) -> Any:
        if role == "derived":
            return {names.get(c, c): SQL_WORD.sub(follow_word, sql) for c, sql in value.items()}
        if role in LIST_ROLES:
            return tuple(names.get(column, column) for column in value)
        return value if role == "endpoint_types" else names.get(value, value)

    return {role: follow(role, value) for role, value in declared.items()}


def limited_to(declared: Mapping[str, Any], columns: Sequence[str]) -> dict[str, Any]:
    """The same declarations, less the columns that a table does not have."""

    def present(role: str, value: Any) -> Any:
        if role == "derived":
            return {column: sql for column, sql in value.items() if column in columns}
        if role in LIST_ROLES:
            return tuple(column for column in value if column in columns)
        return value if role == "endpoint_types" or value in columns else None

    return {role: present(role, value) for role, value in declared.items()}
