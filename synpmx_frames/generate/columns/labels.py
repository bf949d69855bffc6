"""Which labels may leave. The others are replaced before any relation or model is fitted."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.generate.columns import names
from synpmx_frames.generate.columns.history import KIND
from synpmx_frames.generate.columns.identifiers import is_sample_number
from synpmx_frames.generate.columns.lookups import best, find_band, find_lookup
from synpmx_frames.generate.columns.sheet import Column, Sheet
from synpmx_frames.generate.columns.spelling import LIKE_A_DATE
from synpmx_frames.generate.identifiers import first_above
from synpmx_frames.generate.sharing import holders
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import numbers

PLACEHOLDER = "text withheld"
YES_OR_NO = ["Y", "N", "YES", "NO", "TRUE", "FALSE"]
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
WITH_MONTH = (  # 2021-05, 03MAY21 or May 2021
    r"(?i)\b(19|20)\d\d[-/](0[1-9]|1[0-2])\b"
    rf"|(\b|\d){MONTH}[-/ ]?\d\d"
)
# Stricter than LIKE_A_DATE, since it is for labels that may leave, such as "1 dose 2000".
WHOLE_DATE = (  # 2021-05-03, 3/5/2021, 03MAY2021 or May 3, 2021; a study's 2021-05-003 is none
    r"(?i)\b(19|20)\d\d[-/.]\d\d?[-/.]\d\d?(\b|T)"
    r"|\b(\d\d?[-/.]\d\d?[-/.]|\d\d?[- ]?MONTH[- ]?|MONTH \d\d?, )(19|20)\d\d\b"
).replace("MONTH", MONTH + "[a-z]*")
NUMBER = r"(?:\B-)?\d+\.?\d*(?:e[-+]\d+)?"
TITLE = r"(?i)^(dr|prof|mr|mrs|ms)\.? \p{L}"
WORD = r"(?:^|\s)\p{L}{2}"
WORDS_IN_A_REMARK = 3
YEAR_2000 = 10_957  # days since 1970


def replace_labels(
    sheet: Sheet, declared: Collection[str], hidden: Collection[str], strata: Collection[str] = ()
) -> bool:
    """Apply the rules in `docs/columns.md`, in their order. True if any column changed."""
    undecided, withheld = [], []
    for variable in (v for v in sheet.columns if v.labels == "real"):
        name, is_text = variable.name, variable.is_text
        if name in hidden:
            withheld.append(variable)
        elif variable.is_date or (name in sheet.structural and name in declared):
            continue
        elif name in sheet.structural:  # a rater can split DV, and is still a person
            is_private = name in sheet.rows.roles.dvid and names.is_private(name, is_text)
            withheld += [variable] * (is_private and names.words_of(name) != "NAME")
        elif is_text and (_is_free_text(variable) or _has_dates(variable)):
            withheld.append(variable)
        elif name in declared:
            continue
        elif _states_extremes(variable) if is_text else is_sample_number(variable):
            withheld.append(variable)
        elif names.is_private(name, is_text):
            withheld += [variable] * (not _names_endpoints(variable))
        elif is_text and not (names.suggests(names.HARMLESS, name) or _is_flag(variable)):
            undecided.append(variable)
    if undecided:
        known = [v for v in sheet.columns if v not in withheld + undecided and v.labels == "real"]
        known = [v for v in known if v.name in (*declared, *sheet.structural) or _is_harmless(v)]
        withheld += [variable for variable in undecided if not _follows(variable, known)]

    for variable in withheld:
        if sheet[variable.name] is variable and variable.series.count():
            stand_ins = _stand_ins(variable)
            # The same codes under another name, as in SITEID and SITEIDN, must not give them away.
            twins = [v for v in sheet.others if v.name not in declared and _is_twin(v, variable)]
            twins = [v for v in twins if variable.name in hidden or not _is_coded_term(v)]
            for twin in dict.fromkeys([variable, *twins]):
                sheet.variables[twin.name] = replace(twin, **stand_ins)
    texts = [v for v in sheet.others if v.is_text and v.labels == "real" and v.name not in strata]
    remarks = {v: own for v in texts if (own := _remarks_of_two(v) | _dated_cells(v)).any()}
    for variable, is_remark in remarks.items():
        text = variable.series.set(is_remark, PLACEHOLDER)
        sheet.variables[variable.name] = replace(variable, series=text)
    return bool(withheld or remarks)


def _is_harmless(variable: Column) -> bool:
    return any(names.suggests(known, variable.name) for known in (names.HARMLESS, names.COVARIATE))


def _is_free_text(variable: Column) -> bool:
    """Most of its cells are one person's own. Comments are often on ignored rows alone."""
    rows = np.flatnonzero(variable.is_filled)
    own = holders(variable.sheet.person[rows], variable.codes[rows]) < 2
    return own.sum() > len(rows) / 2


def _remarks_of_two(variable: Column) -> pl.Series:
    """Per row, whether it has free text that two people share, and that would pass for a level."""
    name, text = variable.name, variable.series
    is_open = names.suggests(names.REASON, name) or names.words_of(name) == "C"  # as in NONMEM
    if (_is_harmless(variable) and not is_open) or _is_flag(variable):
        return pl.Series([False])  # its words are a protocol's or a dictionary's
    is_of_two = pl.Series((variable.holders == 2) & variable.is_filled)
    if not is_of_two.any() or names.is_verbatim(name) or _is_open_ended(variable):
        return is_of_two
    return is_of_two & (text.str.count_matches(WORD) >= WORDS_IN_A_REMARK)


def _is_open_ended(variable: Column) -> bool:
    """Most of its cells are empty, or most of its different texts are one person's own."""
    rows = variable.filled_rows
    texts = rows[ragged.first_of_each(variable.codes[rows])]
    return len(rows) < len(variable.rows) / 2 or np.mean(variable.holders[texts] < 2) >= 0.5


def _dated_cells(variable: Column) -> pl.Series:
    """A visit's name may leave, but not one such as "Unscheduled 2021-05-03"."""
    levels = variable.levels
    if not len(dated := levels.filter(levels.str.contains(WHOLE_DATE))):
        return pl.Series([False])
    return variable.series.is_in(dated.implode()).fill_null(False)


def _is_coded_term(variable: Column) -> bool:
    """AEDECOD is a dictionary's term, even where the verbatim AETERM agrees with it."""
    return variable.is_text and _is_harmless(variable)


def _is_flag(variable: Column) -> bool:
    return variable.levels.str.strip_chars().str.to_uppercase().is_in(YES_OR_NO).all()


def _has_dates(variable: Column) -> bool:
    """Dates that we cannot read, as in "seen on 3 May 2021", must not leave as labels."""
    levels = variable.levels
    if _is_harmless(variable) or not levels.str.contains(r"\d\d").any():
        return False
    is_dated = levels.str.contains(LIKE_A_DATE) & levels.str.contains(r"\b(19|20)\d\d\b")
    is_dated |= levels.str.contains(WITH_MONTH)
    return bool(is_dated.any())


def _states_extremes(y: Column) -> bool:
    """Bands cut from the data, as in "(76.1, 187.3]", end at two people's own values."""
    stated = y.levels.str.extract_all(NUMBER)
    if len(stated := stated.filter(stated.list.len() >= 2)) < 2:
        return False
    low, high = (numbers(stated.list.get(end)).to_numpy() for end in (-2, -1))
    ends = np.array([low.min(), high.max()])
    measured = (x for x in y.sheet.columns if x.is_number and not x.is_label and x.series.count())
    # Ends that many share, as the times of urine collections do, are nobody's own.
    measured = (
        x
        for x in measured
        if x.holders[[np.nanargmin(x.x), np.nanargmax(x.x)]].min() < y.sheet.floor
    )
    # Limits that a protocol sets, such as 18 to 65, end at a round number.
    return bool(ends[1] % 5) and any(
        np.abs(ends - (x.series.min(), x.series.max())).max() <= 0.01 * np.ptp(ends)
        for x in measured
    )


def _is_twin(first: Column, second: Column) -> bool:
    is_varied = second.n_levels > 2 or second.is_text
    return is_varied and first.is_date == second.is_date and first.series.equals(second.series)


def _names_endpoints(variable: Column) -> bool:
    """A NAME that follows the endpoint is the endpoint's, and not a person's."""
    sheet = variable.sheet
    if "NAME" not in variable.name.upper() or variable.is_fixed or not sheet.rows.roles.time:
        return False
    return bool(best([find_lookup(variable, [sheet.history(KIND)], variable.rows, 1)]))


def _follows(y: Column, known: list[Column]) -> bool:
    """Whether the text varies as a look-up of a real label, or as a band of a real measurement."""
    levels = y.levels
    # A cohort or a country may well have one investigator.
    if len(levels) < 2 or names.suggests(names.STAFF, y.name) or levels.str.contains(TITLE).any():
        return False
    inputs = [x for x in known if x.n_levels > 1 and (x.is_fixed or not y.is_fixed)]
    rows, n = y.filled_rows, len(inputs)
    found = [find_lookup(y, [x], rows, n) for x in inputs if x.is_key and _is_grouping(x)]
    found += [
        find_band(y, x, rows, n)
        for x in inputs
        if x.is_number and not x.is_date and x.n_levels >= 2 * y.n_levels
    ]
    return bool(best(found))


def _is_grouping(x: Column) -> bool:
    """A name that goes with one age or weight is a person's, however many rows they have."""
    return x.is_text or x.n_levels <= 3 or not names.suggests(names.COVARIATE, x.name)


def _stand_ins(variable: Column) -> dict[str, Any]:
    """The fields of a `Column` whose values are unrelated to the source's."""
    real, rng = variable.series, variable.sheet.rows.rng
    if variable.is_text and _is_free_text(variable):
        text = pl.repeat(PLACEHOLDER, len(real), eager=True).set(real.is_null(), None)
        return {"series": text, "labels": "placeholder", "kind": "free text"}
    codes = ragged.codes_of(real)
    ranks = pl.Series(rng.permutation(codes.max() + 1)[codes]).set(real.is_null(), None)
    is_coded = variable.share_held_by(2) >= 0.5 and (variable.is_label or variable.is_whole)
    if variable.spelling and variable.spelling.holds == "clock":
        made = ranks / (codes.max() + 1)
    elif variable.is_date:
        made = (ranks + YEAR_2000).cast(pl.Float64)
    elif not variable.is_text:
        made = (ranks + first_above(real)).cast(pl.Float64)
    else:
        is_digits = real.drop_nulls().str.contains(r"^\d+$").all()
        prefix = "" if is_digits else re.sub(r"\W+", "_", variable.name) + "-"
        first = first_above(numbers(real.str.strip_prefix(prefix)))
        width = int(np.median(real.drop_nulls().str.len_chars())) if is_digits else 0
        made = prefix + (ranks + first).cast(pl.String).str.zfill(width)
    return {"series": made, "labels": "stand-ins", "is_coded": is_coded and not variable.is_date}
