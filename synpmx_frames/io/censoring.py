"""Values beyond a limit of quantification, however marked, as CENS with the limit in DV."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
import polars as pl

from synpmx_frames.errors import FileError, OptionError, suggestion
from synpmx_frames.io.draft import Draft
from synpmx_frames.io.settings import Limit, Settings
from synpmx_frames.io.values import to_numbers
from synpmx_frames.table.cells import label_of, numbers
from synpmx_frames.table.recognise import bare_name
from synpmx_frames.table.study import Study

SIDES = {
    1: ("lloq", "<≤", r"<?=?\s*(BLQ|BQL|BLOQ|BLLOQ|L?LOQ)", ("LLOQ", "ALLOQ", "LOQ")),
    -1: ("uloq", ">≥", r">?=?\s*(ALQ|AQL|ALOQ|ULOQ)|>\s*LOQ", ("ULOQ", "AULOQ")),
}
FLAG_NAMES = ("BLQ", "BQL", "BLOQ", "BLQFL", "BLQFN")


def convert_censoring(draft: Draft, study: Study, settings: Settings) -> str | None:
    """Returns the name of the CENS column, if any value was censored."""
    written = draft.table[study.roles.dv]
    text, dv, events = written.cast(pl.String), numbers(written), study.events
    cens = pl.zeros(len(dv), pl.Int64, eager=True)
    is_sample, blq = pl.Series(events.is_sample), settings.blq
    for side, (option, signs, words, limit_names) in SIDES.items():
        stated = to_numbers(text.str.extract(rf"^[{signs}]=?\s*([-+]?[\d.,].*)$"), draft.decimal)
        is_marked = text.str.contains(f"(?i)^({words})$").fill_null(False) | stated.is_not_null()
        has_flags = side == 1 and blq is not None
        if blq and has_flags:
            is_marked |= _flags(draft, draft.column(blq, "blq")) & is_sample
        given = getattr(settings, option)
        column = next((c for c in draft.table.columns if bare_name(c) in limit_names), None)
        limit = stated.fill_null(_limits(draft, study, option, column if given is None else given))
        needs_limit = is_marked & stated.is_null()
        if given is not None and not has_flags and (settings.by_subject or not is_marked.any()):
            is_beyond = ((limit - dv) * side > 0).fill_null(False)
            is_marked |= is_beyond & pl.Series(events.is_observation)
            needs_limit = is_sample
        endpoints = np.unique(events.endpoint[(needs_limit & is_sample).to_numpy()])
        if isinstance(given, Real) and len(endpoints) > 1:
            raise FileError(
                f"One {option} cannot suit every endpoint. Give it by endpoint, as in "
                f"{option}={{{events.endpoints[endpoints[0]]!r}: {given}}}."
            )
        draft.refuse(
            written,
            is_marked & limit.is_null(),
            "has values beyond a limit of quantification that the file does not give",
            f"Pass {option}= as a number, a number for each endpoint, or the name of a column.",
        )
        dv, cens = limit.zip_with(is_marked, dv), cens + side * is_marked.cast(pl.Int64)
    if not (is_censored := cens != 0).any():
        return None
    name = study.roles.cens or ("CENS" if "CENS" not in draft.table.columns else "CENS_LOQ")
    if study.roles.cens:
        cens = cens.zip_with(is_censored, pl.Series(events.cens))
    is_other_text = dv.is_null() & text.is_not_null()  # left for the reader to refuse
    dv = text.zip_with(is_other_text, dv.cast(pl.String)) if is_other_text.any() else dv
    draft.put(dv.alias(written.name), cens.alias(name))
    draft.notes.append(
        f"Censored {is_censored.sum():,} of the values in {written.name!r}: it now holds their "
        f"limit, and {name!r} marks them."
    )
    return name


def note_unused_flags(draft: Draft) -> None:
    for column in draft.table:
        if bare_name(column.name) in FLAG_NAMES and _truth(column).any():
            draft.notes.append(
                f"Column {column.name!r} seems to flag values below a limit, and is not used. "
                f"To censor them, pass blq={column.name!r}."
            )
            return


def _truth(column: pl.Series) -> pl.Series:
    words = column.cast(pl.String).str.to_uppercase()
    said = words.replace_strict(
        dict.fromkeys(("Y", "YES", "TRUE", "T", *FLAG_NAMES), True)
        | dict.fromkeys(("N", "NO", "FALSE", "F"), False),
        default=None,
    )
    return (numbers(column) != 0).fill_null(said)


def _flags(draft: Draft, column: pl.Series) -> pl.Series:
    flags = _truth(column)
    is_unclear = flags.is_null() & column.is_not_null()
    draft.refuse(column, is_unclear, "is not a flag", "Write 1 or Y below the limit, else 0 or N.")
    return flags.fill_null(False)


def _limits(draft: Draft, study: Study, option: str, given: Limit) -> pl.Series:
    if isinstance(given, str):
        return numbers(draft.column(given, option))
    endpoints = study.events.endpoints
    if isinstance(given, Mapping):
        by_name = {label_of(key): limit for key, limit in given.items()}
    else:
        by_name = {} if given is None else dict.fromkeys(endpoints, given)
    for name, limit in by_name.items():
        if name not in endpoints:
            raise OptionError(
                f"{option} names {name!r}, which is no endpoint. {suggestion(name, endpoints)}"
            )
        if isinstance(limit, bool) or not isinstance(limit, Real) or not np.isfinite(float(limit)):
            raise OptionError(f"{option} must be a number or a column name, not {limit!r}.")
    lookup = np.array([*(by_name.get(name, np.nan) for name in endpoints), np.nan], float)
    return pl.Series(lookup[study.events.endpoint], nan_to_null=True)
