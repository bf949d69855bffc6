"""`check()`, `validate()` and `schema()`: three views of the one rule table."""

from __future__ import annotations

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

ROW_KINDS = ("all", "doses", "observations")


def check(frame: Frame, *, ignore: str | Iterable[str] = ()) -> Frame:
    """List what the table does wrong, one line per rule and offending row, errors first.

    The columns are `rule`, `severity`, `column`, `row` (a position, from 0), `count`, `message`
    and `remedy`. A sound table gives no lines. `ignore` names rules to leave out.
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
    """Return the frame if it breaks no error-level rule, and raise `ValidationError` if it does.

    With `strict`, warnings count too. `ignore` names rules to leave out. The error's `findings`
    has the same form as the result of `check()`.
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
    """The rules as a Pandera `DataFrameSchema` for this frame's library and column roles.

    `rows` is "all", "doses" or "observations". `strict` and `ignore` are as in `validate()`.

        df.pmx.schema("doses").validate(other.pmx.doses(), lazy=True)
    """
    from synpmx_frames.schema.pandera_schemas import build_schema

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
