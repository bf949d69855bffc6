"""From the generator's free columns to the whole table."""

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError
from synpmx_frames.generate.columns.history import Rows
from synpmx_frames.generate.columns.plan import BELOW_LIMIT, ColumnPlan, Step
from synpmx_frames.generate.columns.rules import Drawn, Identifier, plain
from synpmx_frames.generate.columns.spelling import DAY
from synpmx_frames.generate.columns.stored import as_series
from synpmx_frames.table.study import Study

col = pl.col


def rebuild(
    plan: ColumnPlan, drawn: pl.DataFrame, rng: np.random.Generator, opened: Study | None = None
) -> pl.DataFrame:
    """The whole table, in the source's header order and the core's dtypes.

    `drawn` has the columns of the reduced table, with its rows in their final order. If it was
    `opened` already, that event model is used.
    """
    try:
        return _rebuilt(plan, drawn, rng, opened)
    except (pl.exceptions.PolarsError, TypeError, OverflowError) as error:
        raise GenerationError(
            f"The column plan does not fit the drawn columns ({type(error).__name__}). If it comes "
            "from a file that was edited, use the file as it was saved; else check `derived`."
        ) from error


def _rebuilt(
    plan: ColumnPlan, drawn: pl.DataFrame, rng: np.random.Generator, opened: Study | None
) -> pl.DataFrame:
    roles = plan.structure
    if censoring := plan.censoring:
        is_below = col(BELOW_LIMIT).fill_null(0) != 0
        cells = {roles.dv: None} | ({roles.mdv: censoring.mdv} if roles.mdv else {})
        drawn = drawn.with_columns(
            is_below.cast(pl.Float64),
            *(pl.when(is_below).then(v).otherwise(col(n)).alias(n) for n, v in cells.items()),
        )
    rows = Rows(drawn.to_dict(), roles, drawn.height, rng)
    if opened:
        opened.share_events(rows, rows.columns, roles)
    rows, reason = _with_ignored(plan, rows)
    days = {
        h.name for h in plan.header if h.spelling.holds == "date" and h.spelling.resolution == DAY
    }
    for step in plan.steps:
        values = made(step, rows)
        # A day that is held to a date-time must not pass its hours on to other columns.
        is_held = step.name in days and (step.not_below or step.not_above)
        rows.columns[step.name] = (values + 1e-6).floor() if is_held else values

    for index, ignored in enumerate(plan.ignored):
        for name, cell in ignored.cells:
            values, mark = rows[name], as_series([cell])
            values = values.cast(pl.String) if isinstance(cell, str) else plain(values)
            rows.columns[name] = values.clone().scatter(np.flatnonzero(reason == index), mark[0])

    structural = roles.columns()
    fresh = {step.name for step in plan.steps if isinstance(step.rule, Identifier)}
    return pl.DataFrame(
        {
            h.written: rows[h.name]
            if h.name in structural and h.name not in fresh
            else h.spelling.write(rows[h.name], rows.lots(h.is_fixed))
            for h in plan.header
        }
    )


def made(step: Step, rows: Rows) -> pl.Series:
    values = step.rule.values(rows, step.name)
    if isinstance(step.rule, Drawn) and step.name not in rows.roles.columns():
        values = plain(values)
    if step.filled:
        is_filled = step.filled.values(rows, step.name)
        if isinstance(step.rule, Drawn) and not step.keeps_gaps:
            values = _completed(values, rows)
        values = values.set((is_filled != 1).fill_null(True), None)
    for name in step.not_below:
        values = values.zip_with((values >= rows[name]).fill_null(True), plain(rows[name]))
    for name in step.not_above:
        values = values.zip_with((values <= rows[name]).fill_null(True), plain(rows[name]))
    if step.rises:
        table = pl.DataFrame({"value": values, "subject": rows.subject})
        values = table.select(col("value").cum_max().over("subject")).to_series()
    return values if step.filler is None else values.fill_null(step.filler)


def _completed(values: pl.Series, rows: Rows) -> pl.Series:
    """Gaps take the avatar's nearest value or, where it has none, another avatar's."""
    if not values.count() or not values.has_nulls():
        return values
    table = pl.DataFrame({"value": values, "subject": rows.subject})
    own = table.select(col("value").forward_fill().backward_fill().over("subject")).to_series()
    others = values.drop_nulls()
    return own.fill_null(others[(rows.lots(is_fixed=True) * len(others)).astype(int)])


def _with_ignored(plan: ColumnPlan, rows: Rows) -> tuple[Rows, np.ndarray]:
    """The rows with the ignored ones added, and per row its entry in `plan.ignored`, or -1."""
    origin, reason = np.arange(rows.height), np.full(rows.height, -1)
    for index, ignored in enumerate(plan.ignored):
        if ignored.kind is None:
            subjects = np.unique(rows.subject[reason[: rows.height] < 0])
            count = int(ignored.share * (rows.subject.max() + 1) + rows.rng.random())
            reason[np.isin(rows.subject[origin], rows.rng.permutation(subjects)[:count])] = index
            continue
        of_kind = np.flatnonzero((rows.kind == ignored.kind).to_numpy())
        count = int(ignored.share * len(of_kind) + rows.rng.random())
        if ignored.is_added:
            chosen = np.resize(rows.rng.permutation(of_kind), count)
            origin, reason = np.append(origin, chosen), np.append(reason, np.full(count, index))
        else:
            is_open = (reason[of_kind] < 0) & rows.events.is_observation[of_kind]
            reason[rows.rng.permutation(of_kind[is_open])[:count]] = index
    if len(origin) == rows.height:
        return rows, reason
    order = np.argsort(origin, kind="stable")
    columns = {name: values[origin[order]] for name, values in rows.columns.items()}
    return Rows(columns, rows.roles, len(order), rows.rng), reason[order]
