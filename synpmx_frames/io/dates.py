"""Dates and day numbers, as counts of days. The order of day and month is never guessed."""

import polars as pl

from synpmx_frames.io.draft import Draft
from synpmx_frames.table.cells import as_text, numbers
from synpmx_frames.table.recognise import bare_name

NONMEM_ORDERS = {"DATE": "mdy", "DAT1": "dmy", "DAT2": "ymd", "DAT3": "ydm"}
# A date that starts with its year, or names its month, reads alike under any order.
PLAIN_FORMATS = ("%Y-%m-%d", "%d-%b-%y", "%d-%b-%Y", "%b-%d-%y", "%b-%d-%Y", "%Y-%b-%d")
MONTH_NAME = r"(?i)\b([a-z]{3})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)\b"
# For dates without a year. NONMEM takes their year to be a common one.
COMMON_YEAR, LEAP_YEAR = 2001, 2004


def day_numbers(
    draft: Draft, dates: pl.Series, subject: pl.Series, order: str | None, is_named: bool
) -> tuple[pl.Series, bool]:
    """Each row's day, and whether the days are of the calendar, counted from 1970."""
    text = as_text(dates).str.replace(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", "${1}-${2}-${3}")
    days = numbers(text)
    fields = text.str.extract_all(r"\d+|[A-Za-z]+").list
    size = fields.len().set(days.is_not_null(), 1)
    mixed = "mixes day numbers, dates, and dates without a year"
    draft.refuse(dates, changes(size, subject), mixed, "Write a subject's dates in one form.")
    draft.refuse(dates, days != days.round(), "has days that are not whole", "Correct them.")
    days = _study_days(draft, days, subject, is_named)
    if days.count() == text.count():
        return days, False

    label = bare_name(dates.name)[:4]
    order = order or (NONMEM_ORDERS.get(label) if label != "DATE" else None)
    # 1/3/24 does not start with its year, unless the caller says so.
    orders = (
        [order] if order else ["dmy", "mdy", *["ymd"] * (not text.str.contains(r"^\d\D").any())]
    )
    years = [COMMON_YEAR, *[LEAP_YEAR] * ((size == 2).any() and not draft.is_nonmem_input)]
    cells = fields.join("-").str.replace(MONTH_NAME, "${1}")
    readings = [
        days.fill_null(_read_as(cells, each, year, bool(order)))
        for each in orders
        for year in years
    ]
    best = max(readings, key=pl.Series.count)
    remedy = "Give the order of day, month and year with date_order='dmy', 'mdy' or 'ymd'."
    draft.refuse(dates, best.is_null() & text.is_not_null(), "has cells that are no date", remedy)
    remedy += " Give every date its year." * (size == 2).any()
    for other in readings:
        if other is not best and other.count() == best.count():
            differs = since_first(other, subject) != since_first(best, subject)
            draft.refuse(dates, differs, "can be read as different dates", remedy)
    goes_back = (size == 2) & (best < best.shift()) & (subject == subject.shift())
    draft.refuse(dates, goes_back, "has dates without a year that go back", "Add the year.")
    return best, True


def since_first(values: pl.Series, group: pl.Series) -> pl.Series:
    value = pl.col("value")
    table = pl.DataFrame({"value": values, "group": group})
    return table.select(value - value.first(ignore_nulls=True).over("group")).to_series()


def changes(values: pl.Series, group: pl.Series) -> pl.Series:
    """The rows whose value differs from the one before it in their group."""
    return ((values != values.forward_fill().shift()) & (group == group.shift())).fill_null(False)


def _study_days(draft: Draft, days: pl.Series, subject: pl.Series, is_named: bool) -> pl.Series:
    """CDISC's study days go from -1 to 1. NONMEM's days, like any integers, have a 0."""
    if bare_name(days.name).endswith("DY"):
        return days + (days < 0)
    if not is_named and not (days == 0).any():
        draft.refuse(
            days,
            changes(days > 0, subject),
            "goes from negative days to positive ones, and may or may not have a day 0",
            f"Pass date={days.name!r} if it has. If not, add 1 to the negative days.",
        )
    return days


def _read_as(cells: pl.Series, order: str, year: int, is_given: bool) -> pl.Series:
    """Days from 1970, for cells whose fields are joined by hyphens."""
    levels = cells.drop_nulls().unique()
    own = "-".join(f"%{field}" for field in order)
    formats = [own, own.replace("%y", "%Y"), *[own.replace("%m", "%b")] * is_given, *PLAIN_FORMATS]
    attempts = [levels.str.to_date(form, strict=False) for form in formats]
    short = own.replace("%y-", "").replace("-%y", "")
    for form in (short, "%d-%b", "%b-%d"):
        attempts.append((levels + f"/{year}").str.to_date(f"{form}/%Y", strict=False))
    # %Y would take 24 for the year 24.
    parsed = pl.coalesce(pl.when(date.dt.year() > 1000).then(date) for date in attempts)
    days = pl.select(parsed.cast(pl.Int64)).to_series()
    return cells.replace_strict(levels, days, default=None)
