"""The column plan as a frame for the user to read."""

from collections.abc import Mapping, Sequence

import polars as pl

from synpmx_frames.generate.columns.plan import Step
from synpmx_frames.generate.columns.reduction import Reduction, reduce_study, reduce_table
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.provenance import derived as derived_from
from synpmx_frames.table.recognise import MissingRoleError
from synpmx_frames.table.roles import Roles, roles_by_column
from synpmx_frames.table.study import open_study, with_roles

KINDS = {
    "covariates": ("covariate", "drawn once for each subject"),
    "time_varying": ("changing", "drawn over time, as an endpoint is"),
    "strata": ("arm", "sets the design; its groups keep their sizes"),
    "keep": ("design", "carried with the planned rows"),
}


def column_plan(
    frame: Frame,
    *,
    keep: str | Sequence[str] = (),
    hide: str | Sequence[str] = (),
    derived: Mapping[str, str] | None = None,
) -> Frame:
    """How the generators make each column, and whether its real labels leave.

    A table without the roles of an event table is read as `spx.synthesize_table()` reads it.

    Parameters
    ----------
    keep, hide : str or list of str, optional
        Columns whose real labels may leave, and columns whose values must not.
    derived : dict, optional
        An SQL expression for each column that is to be worked out from others. Each of the three
        options, where given, replaces the frame's role of that name.

    Returns
    -------
    DataFrame
        A row for each column: its `kind`, its `inputs`, its `rule` in words, and its `labels`
        (real, stand-ins, fresh, placeholder, or none for a measurement or a date).

    Examples
    --------
    >>> plan = spx.example(30, full=True).pmx.column_plan().set_index("column")
    >>> plan.loc["BMI", "inputs"], plan.loc["SITEID", "labels"]
    ('WT, HT', 'stand-ins')
    """
    given = {"keep": keep, "hide": hide, "derived": derived}
    options = {role: value for role, value in given.items() if value}
    frame = frames.collected(frame)
    try:
        reduction = reduce_study(open_study(with_roles(frame, **options) if options else frame))
    except MissingRoleError:
        reduction = reduce_table(frame, flat_roles(frame, Roles(**given)))  # type: ignore[arg-type]
    return derived_from(described(reduction), frame)


def flat_roles(frame: Frame, given: Roles) -> Roles:
    """A flat table's `keep`, `hide` and `derived`: the options, or else what the frame declares."""
    declared = frames.metadata_of(frame).declared
    present = [name for name in roles_by_column(declared) if name in frames.column_names(frame)]
    return Roles(
        keep=given.keep or tuple(present),
        hide=given.hide or declared.get("hide", ()),
        derived=given.derived or declared.get("derived", {}),
    )


def described(reduction: Reduction) -> pl.DataFrame:
    plan, held = reduction.plan, roles_by_column(vars(reduction.roles))
    steps, header = {step.name: step for step in plan.steps}, [h.name for h in plan.header]

    def inputs(step: Step) -> list[str]:
        """The source's columns, also those behind a helper."""
        return [
            x for name in step.inputs for x in ([name] if name in header else inputs(steps[name]))
        ]

    rows = []
    for heading in plan.header:
        step, kind = steps[heading.name], heading.kind
        words = step.rule.words()
        if step.rule.kind == "copy" and steps[step.inputs[0]].rule.kind == "history":
            words = steps[step.inputs[0]].rule.words()
        if kind == "drawn":
            role = held[heading.name][-1]
            kind, words = KINDS.get(role, ("structure", f"made by the generator, as its {role}"))
        if step.filled:
            where = " and ".join(step.filled.inputs)
            words += f"; filled where {where} says so" if where else "; filled about as often"
        words += "".join(f"; never below {name}" for name in step.not_below)
        words += "".join(f"; never above {name}" for name in step.not_above)
        names = ", ".join(dict.fromkeys(inputs(step)))
        rows.append((heading.written, kind, names, words, heading.labels))
    return pl.DataFrame(rows, ["column", "kind", "inputs", "rule", "labels"], orient="row")
