"""The rule table. The findings, the Pandera schemas and `docs/rules.md` all come from it.

Each expression is true on the rows that break the rule. It reads the columns of `terms.py`, and
says what a missing value means: no rule may evaluate to null.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import polars as pl

from synpmx_frames.table.roles import NUMERIC_ROLES

TAD_TOLERANCE = 0.011  # TIME and TAD are often each rounded to two decimals


@dataclass(frozen=True)
class Rule:
    """`roles` are those whose columns a finding names; a table with none of them is not judged.

    `broken` is a function of the column where the rule applies to several. `rows` is "table" if
    the rule needs doses and observations together. A `blocking` rule also stops a generator.
    """

    name: str
    severity: Literal["error", "warning"]
    roles: tuple[str, ...]
    rows: Literal["any", "doses", "observations", "table"]
    broken: pl.Expr | Callable[[str], pl.Expr]
    message: str
    remedy: str
    blocking: bool = False


def value(column: str) -> pl.Expr:
    return pl.col(f"value:{column}")


def text(column: str) -> pl.Expr:
    return pl.col(f"text:{column}")


def holds(condition: pl.Expr) -> pl.Expr:
    """The condition, with a missing value counting against it."""
    return condition.fill_null(False)


def among(column: pl.Expr, *codes: int) -> pl.Expr:
    return holds(column.is_in([float(code) for code in codes]))


def is_fraction(column: pl.Expr) -> pl.Expr:
    return holds(column != column.round())


def varies(column: str) -> pl.Expr:
    return holds(value(column) != value(column).first(ignore_nulls=True).over("subject"))


time, dv, evid, amt, cmt = map(pl.col, ("time", "dv", "evid", "amt", "cmt"))
# NONMEM and Monolix both read a gap in these as zero.
mdv, rate, dur, ss, addl, ii, cens = (
    pl.col(role).fill_null(0) for role in ("mdv", "rate", "dur", "ss", "addl", "ii", "cens")
)
is_dose, is_sample, is_observation = map(pl.col, ("is_dose", "is_sample", "is_observation"))

known_subject = pl.when(~pl.col("lacks_id")).then("subject").forward_fill()
returns = holds(known_subject != known_subject.shift()) & holds(
    known_subject <= known_subject.cum_max().shift()
)
opens_subject = pl.col("subject").is_first_distinct()
time_falls = holds(time < time.forward_fill().shift()) & (
    pl.col("subject") == pl.col("subject").shift()
).fill_null(False)
unreset_fall = time_falls & ~pl.col("is_reset")
is_classic = (
    holds(evid > 100) & among(evid % 100, 1, 10, 20, 30, 40) & ~among(evid // 10_000 % 10, 3)
)
is_rxode2_code = among(evid, 5, 6, 7) | is_classic
gives_no_dose = among(evid, 0, 2, 3) | (evid.is_null() & ~is_dose)
is_constant_infusion = (
    (ss > 0) & (amt.fill_null(0) == 0) & ((rate > 0) | (rate == -1)) & (ii == 0) & (addl == 0)
)
is_censored = is_sample & among(cens, -1, 1)
lowest_measured = pl.when(is_observation & (cens == 0)).then(dv).min().over("endpoint")
tad_error = (pl.col("tad") - pl.col("true_tad")).abs()

# fmt: off
RULES = (
    Rule(
        "not_a_number", "error", NUMERIC_ROLES, "any", lambda column: text(column).is_not_null(),
        "A cell that must hold a number holds something else.",
        "Correct it, or open the file with spx.read(), which converts clock times and, given "
        "blq= or lloq=, entries such as '<0.1' and 'BLQ'. Turn a date or a duration into a number "
        "of hours.", blocking=True,
    ),
    Rule(
        "infinite_value", "error", tuple(role for role in NUMERIC_ROLES if role != "limit"), "any",
        lambda column: holds(value(column).is_infinite()),
        "A value is infinite, which only LIMIT may be.",
        "Replace it with a number, or leave it empty.", blocking=True,
    ),
    Rule(
        "id_missing", "error", ("id",), "any", pl.col("lacks_id"),
        "The row has no ID.", "Fill in the ID, or drop the row.", blocking=True,
    ),
    Rule(
        "id_returns", "error", ("id",), "any", returns,
        "An ID comes back after another subject's rows. NONMEM sees a new person; Monolix and "
        "rxode2 see the same one.",
        'Call df.pmx.resolve_ids("merge") if it is one person, or "split" if it is not. '
        "Merging also puts that person's rows in order of time, as df.pmx.sort_events() does.",
        blocking=True,
    ),
    Rule(
        "time_missing", "error", ("time",), "any", time.is_null(),
        "The row has no TIME.", "Fill in the time, or drop the row.", blocking=True,
    ),
    Rule(
        "time_falls", "error", ("time",), "table", unreset_fall & ~pl.col("opens_occasion"),
        "TIME goes back within a subject, with no reset (EVID 3 or 4) and no new occasion.",
        "Call df.pmx.sort_events() if rows are out of order. If the clock starts again, add a "
        "reset or declare occasion=.",
    ),
    Rule(
        "occasion_without_reset", "warning", ("time",), "table",
        unreset_fall & pl.col("opens_occasion"),
        "TIME starts again with a new occasion but without a reset, which NONMEM refuses.",
        "Open the occasion with EVID 3 or 4.",
    ),
    Rule(
        "time_negative", "warning", ("time",), "any", holds(time < 0),
        "TIME is negative, which NONMEM accepts only from version 7.4.",
        "Shift the subject's times if your tool needs it.",
    ),
    Rule(
        "evid_missing", "error", ("evid",), "any", evid.is_null(),
        "The row has no EVID.", "Write 0 for an observation and 1 for a dose.", blocking=True,
    ),
    Rule(
        "evid_unknown", "error", ("evid",), "any",
        evid.is_not_null() & ~among(evid, 0, 1, 2, 3, 4) & ~is_rxode2_code,
        "EVID is neither 0 to 4 nor one of rxode2's codes.",
        "Recode it: 0 observation, 1 dose, 2 other, 3 reset, 4 reset and dose.", blocking=True,
    ),
    Rule(
        "evid_not_portable", "warning", ("evid",), "any", is_rxode2_code,
        "EVID is a code that only rxode2 knows (5 to 7, or a classic code such as 101).",
        'For other tools, df.pmx.write("file.csv") recodes classic boluses and infusions.',
    ),
    Rule(
        "mdv_unknown", "error", ("mdv",), "any", ~among(mdv, 0, 1, 100, 101),
        "MDV is not 0 or 1.", "Write 0 on rows with a measurement and 1 elsewhere.",
    ),
    Rule(
        "mdv_not_portable", "warning", ("mdv",), "any", among(mdv, 100, 101),
        "MDV is 100 or 101, which only NONMEM knows.", "Use 0 or 1 for other tools.",
    ),
    Rule(
        "mdv_on_event", "error", ("mdv",), "any", ~is_sample & among(mdv, 0, 100),
        "A dose, reset or other event has MDV 0.", "Set MDV to 1 on the row.",
    ),
    Rule(
        "dv_missing", "error", ("dv",), "observations",
        is_sample & pl.col("has_mdv") & among(mdv, 0, 100) & dv.is_null(),
        "An observation has MDV 0 but no value. NONMEM would fit it as zero.",
        "Set MDV to 1, or fill in the value.",
    ),
    Rule(
        "dv_on_dose", "warning", ("dv",), "doses", is_dose & ~is_sample & holds(dv != 0),
        "A dose row has a value in DV, which modelling tools ignore.",
        "Move the measurement to a row of its own, or clear it.",
    ),
    Rule(
        "dose_and_sample", "warning", ("dv",), "any", is_dose & is_sample,
        "With no EVID, one row has both an amount and a value. Tools disagree on which counts.",
        'It is taken as both here; df.pmx.write("file.csv") gives each a row, the sample first.',
    ),
    Rule(
        "dose_item_off_dose", "error", ("amt", "rate", "dur", "ii", "addl", "ss"), "observations",
        lambda column: gives_no_dose & holds(value(column) != 0),
        "A row that is not a dose has a nonzero AMT, RATE, DUR, II, ADDL or SS.",
        "Clear the cell, or give the dose a row of its own.",
    ),
    Rule(
        "amt_undeclared", "error", ("evid",), "doses", is_dose & ~pl.col("has_amt"),
        "EVID marks a dose, but no column has the role amt.",
        "Name the column with df.pmx.with_roles(amt=...).",
    ),
    Rule(
        "amt_missing", "error", ("amt",), "doses", is_dose & amt.is_null() & ~is_constant_infusion,
        "A dose has no amount.", "Fill in AMT, with 0 for placebo, or drop the row.",
    ),
    Rule(
        "amt_negative", "error", ("amt",), "doses", is_dose & holds(amt < 0),
        "A dose has a negative amount.", "Correct AMT. Use RATE or DUR to end an infusion.",
    ),
    Rule(
        "amt_zero", "warning", ("amt",), "doses", is_dose & holds(amt == 0) & ~is_constant_infusion,
        "A dose has an amount of 0, which NONMEM refuses.",
        "For placebo in NONMEM, make the row EVID 2.",
    ),
    Rule(
        "infusion_unended", "error", ("amt",), "table",
        is_dose & pl.col("is_classic_infusion") & (pl.col("stop_row") < 0),
        "A classic rxode2 infusion starts and never ends.",
        "Add the row that stops it, with the same EVID and the negative of AMT.",
    ),
    Rule(
        "rate_unknown", "error", ("rate",), "doses", is_dose & (rate < 0) & ~among(rate, -1, -2),
        "RATE is negative, and neither -1 (modelled rate) nor -2 (modelled duration).",
        "Write 0 for a bolus, or the infusion's rate.",
    ),
    Rule(
        "dur_negative", "error", ("dur",), "doses", is_dose & (dur < 0),
        "DUR is negative.", "Write the infusion's length, or 0 for a bolus.",
    ),
    Rule(
        "dur_with_rate", "error", ("dur",), "doses", is_dose & (dur != 0) & (rate != 0),
        "A dose has both DUR and RATE.", "Keep one. If DUR is only a note, declare dur=None.",
    ),
    Rule(
        "ss_unknown", "error", ("ss",), "doses", ~among(ss, 0, 1, 2, 3),
        "SS is not 0, 1, 2 or 3.", "Write 1 for a steady-state dose and 0 for any other.",
    ),
    Rule(
        "ss_not_portable", "warning", ("ss",), "doses", ss == 3,
        "SS is 3, which only NONMEM knows.", "Use 1 for other tools.",
    ),
    Rule(
        "ss_without_ii", "error", ("ss",), "doses",
        is_dose & (ss > 0) & (ii <= 0) & ~is_constant_infusion,
        "A steady-state dose has no interval, and is not a constant infusion.", "Fill in II.",
    ),
    Rule(
        "addl_unknown", "error", ("addl",), "doses", (addl < 0) | is_fraction(addl),
        "ADDL is negative or fractional. NONMEM's empirical steady state is not supported.",
        "Write the number of further doses, or use SS.", blocking=True,
    ),
    Rule(
        "addl_without_ii", "error", ("addl",), "doses", is_dose & (addl > 0) & (ii <= 0),
        "A dose has ADDL repeats but no interval, so the repeats are not given.", "Fill in II.",
    ),
    Rule(
        "addl_cancelled", "warning", ("addl",), "table",
        is_dose & (ii > 0) & (pl.col("repeats") < addl.floor()),
        "A reset or an SS=1 dose comes before the last ADDL repeat is due. NONMEM cancels the "
        "rest, as this library does; rxode2 still gives them.",
        "Lower ADDL to the repeats that were given, or call df.pmx.expand_doses().",
    ),
    Rule(
        "ii_negative", "error", ("ii",), "doses", ii < 0,
        "II is negative.", "Write the time between doses.",
    ),
    Rule(
        "ii_unused", "warning", ("ii",), "doses", is_dose & (ii > 0) & (addl == 0) & (ss == 0),
        "A dose has an interval but neither ADDL nor SS, so it is given once.",
        "Add ADDL or SS, or clear II.",
    ),
    Rule(
        "cmt_fractional", "error", ("cmt",), "any", is_fraction(cmt),
        "CMT is neither a whole number nor a name.", "Write the compartment's number or name.",
    ),
    Rule(
        "cmt_negative", "warning", ("cmt",), "doses", is_dose & holds(cmt < 0),
        "A dose goes into a negative compartment, which means switching it off.",
        "Correct CMT, or make the row EVID 2.",
    ),
    Rule(
        "duplicate_row", "warning", ("time",), "table",
        pl.struct("key", "is_dose", "evid", "place", "endpoint").is_duplicated()
        & time.is_not_null(),
        "Rows share subject, reset segment, time, EVID, compartment and endpoint.",
        "Keep true replicates, and drop rows that were entered twice.",
    ),
    Rule(
        "tied_with_dose", "warning", ("time",), "table",
        is_observation & ~is_dose & pl.col("at_dose") & ~pl.col("before_first_dose"),
        "An observation has the time of a dose. NONMEM follows row order; rxode2 doses first.",
        "Move the sample slightly, to the side of the dose on which it was taken.",
    ),
    Rule(
        "cens_unknown", "error", ("cens",), "observations", ~among(cens, -1, 0, 1),
        "CENS is not -1, 0 or 1.", "Write 1 below a limit, -1 above one, and 0 otherwise.",
    ),
    Rule(
        "cens_off_observation", "error", ("cens",), "any", ~is_sample & (cens != 0),
        "A row that is not an observation is censored.", "Set CENS to 0 on the row.",
    ),
    Rule(
        "cens_without_dv", "error", ("cens",), "observations", is_censored & dv.is_null(),
        "A censored observation has no value.", "Put the limit of quantification in DV.",
    ),
    Rule(
        "limit_wrong_side", "error", ("limit",), "observations",
        is_censored & holds((dv - pl.col("limit")) * cens <= 0),
        "LIMIT is not below DV where CENS is 1, or not above it where CENS is -1.",
        "Put the assay's limit in DV, and the far end of the interval in LIMIT.",
    ),
    Rule(
        "cens_above_measured", "warning", ("cens",), "observations",
        is_observation & (cens == 1) & holds(dv > lowest_measured),
        "A lower limit is higher than a measured value of the same endpoint.",
        "Check the flag. Pooled assays can have different limits.",
    ),
    Rule(
        "endpoint_missing", "error", ("dvid",), "observations",
        lambda column: is_observation & value(column).is_null(),
        "An observation does not name its endpoint.", "Fill in the endpoint.",
    ),
    Rule(
        "subject_without_doses", "warning", ("id",), "table",
        opens_subject & ~is_dose.any().over("subject"),
        "The subject that starts on this row has no dose.",
        "Check for lost rows, unless the subject is on placebo.",
    ),
    Rule(
        "subject_without_observations", "warning", ("id",), "table",
        opens_subject & ~is_observation.any().over("subject"),
        "The subject that starts on this row has no observation, and some tools drop them.",
        "Check for lost rows, or drop the subject.",
    ),
    Rule(
        "covariate_varies", "error", ("covariates",), "any", varies,
        "A baseline covariate changes within a subject.",
        "Correct it, or declare the column in time_varying=.",
    ),
    Rule(
        "stratum_varies", "warning", ("strata",), "any", varies,
        "A stratum changes within a subject, who counts towards the first.",
        "For a crossover, declare the column in keep= or time_varying=.",
    ),
    Rule(
        "tad_disagrees", "warning", ("tad",), "table",
        is_observation & holds(tad_error > TAD_TOLERANCE + 1e-4 * time.abs())
        & ~(pl.col("at_dose") & holds(pl.col("tad") == 0)),
        "The declared time after dose differs from the time since the latest dose.",
        "Check the dose rows, or derive it again with df.pmx.with_tad().",
    ),
)
# fmt: on

# Faults of the table as a whole, with message and remedy. No row can be judged while one stands.
TABLE_RULES = {
    "column_repeated": ("Two columns have the same name.", "Rename or drop one."),
    "column_missing": (
        "No column has the role id, time or dv.",
        "Name the column with df.pmx.with_roles().",
    ),
    "table_empty": ("The table has no rows.", "Check the filter or file that it came from."),
}
