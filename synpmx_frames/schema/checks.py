"""`check()`, `validate()` and `schema()`: three views of the one rule table."""

from collections.abc import Iterable
from typing import Any

from synpmx_frames.errors import ValidationError, counted
from synpmx_frames.options import as_list, require_choice
from synpmx_frames.schema.findings import described, findings, table_finding
from synpmx_frames.schema.rules import RULES, Rule
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived
from synpmx_frames.table.recognise import MissingRoleError
from synpmx_frames.table.study import open_study
lazy from synpmx_frames.schema.pandera_schemas import build_schema

ROW_KINDS = ("all", "doses", "observations")


def check(frame: Frame, *, ignore: str | Iterable[str] = ()) -> Frame:
    """List the rules that the table breaks.

    Parameters
    ----------
    ignore : str or list of str, optional
        The names of rules to leave out.

    Returns
    -------
    DataFrame
        One line per rule and offending row, errors first, and no lines for a sound table. The
        columns are `rule`, `severity`, `column`, `row` (a position, from 0), `count`, `message`
        and `remedy`.

    Examples
    --------
    >>> rows = {"ID": 1, "TIME": [0, 4, 2], "AMT": [100, 0, 0], "DV": [None, 2.5, 4.1]}
    >>> found = pd.DataFrame(rows).pmx.check()
    >>> list(zip(found["rule"], found["row"]))
    [('time_falls', 2)]
    """
    frame, rules = frames.collected(frame), _chosen(ignore)
    if repeated := frames.repeated_names(frame):
        found = table_finding("column_repeated", repeated[0])
    else:
        try:
            found = findings(open_study(frame, strict=False), rules)
        except MissingRoleError as error:
            found = table_finding("column_missing", error.role.upper())
    return derived(found, frame)


def validate(frame: Frame, *, strict: bool = False, ignore: str | Iterable[str] = ()) -> Frame:
    """Return the frame if it breaks no error-level rule, so that a chain can go on.

    Parameters
    ----------
    strict : bool, default False
        Whether warnings count as failures too.
    ignore : str or list of str, optional
        The names of rules to leave out.

    Returns
    -------
    DataFrame
        The frame itself, collected if it was lazy.

    Raises
    ------
    ValidationError
        If a rule is broken. Its `findings` has the same form as the result of `check()`.

    Examples
    --------
    >>> spx.example().pmx.validate().pmx.summary().subjects
    60
    """
    study = open_study(frame, strict=False)
    if (found := findings(study, _chosen(ignore, strict))).height:
        rules = counted(found["rule"].n_unique(), "rule")
        raise ValidationError(
            f"The table breaks {rules}.\n{described(found)}",
            derived(found, study.frame),
        )
    return study.frame


def schema(
    frame: Frame, rows: str = "all", *, strict: bool = False, ignore: str | Iterable[str] = ()
) -> Any:
    """The rules as a Pandera schema, for tables laid out like this one.

    Parameters
    ----------
    rows : {"all", "doses", "observations"}, default "all"
        The kind of table that the schema is for. It has only the rules that apply to such rows.
    strict : bool, default False
        Whether warnings count as failures too.
    ignore : str or list of str, optional
        The names of rules to leave out.

    Returns
    -------
    pandera.DataFrameSchema
        For this frame's library, column names and roles.

    Examples
    --------
    >>> schema = spx.example().pmx.schema("doses")
    >>> checked = schema.validate(spx.example(8, seed=2).pmx.doses(), lazy=True)
    """
    require_choice("rows", rows, ROW_KINDS)
    rules = [
        rule for rule in _chosen(ignore, strict) if rows == "all" or rule.rows in ("any", rows)
    ]
    return build_schema(open_study(frame, strict=False), rules, rows)


def _chosen(ignore: str | Iterable[str], with_warnings: bool = True) -> list[Rule]:
    ignored = as_list(ignore)
    for name in ignored:
        require_choice("ignore", name, [rule.name for rule in RULES])
    return [
        rule
        for rule in RULES
        if rule.name not in ignored and (with_warnings or rule.severity == "error")
    ]
