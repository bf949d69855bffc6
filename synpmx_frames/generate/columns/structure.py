"""Roles found in the values: endpoints, nominal time, occasions, censoring and the design."""

from typing import Any

import numpy as np
import polars as pl

from synpmx_frames.generate.columns import names
from synpmx_frames.generate.columns.lookups import cells
from synpmx_frames.generate.columns.plan import BELOW_LIMIT, Censoring
from synpmx_frames.generate.columns.sheet import Column, Sheet, needed, surprise
from synpmx_frames.generate.precision import significant
from synpmx_frames.generate.sharing import fingerprints, holders
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import flags

MAX_ENDPOINTS = 200
MIN_STRATUM = 5  # people
MIN_TIED = 0.2  # the share of observations that share a moment with another of their endpoint
MOSTLY = 0.9


def find_roles(sheet: Sheet, declared: set[str]) -> dict[str, Any]:
    """Structural roles that no name gave. A column that the user gave a role keeps it."""
    roles, found = sheet.rows.roles, dict[str, Any]()
    changing = [v for v in sheet.others if not (v.is_fixed or v.is_date or v.name in declared)]
    if not roles.time or not (changing or (roles.dvid and roles.cmt)):
        return found
    shared = [v for v in changing if v.share_held_by(sheet.floor) >= MOSTLY]
    if splitting := _splitting(sheet, [v for v in shared if v.n_levels <= MAX_ENDPOINTS]):
        is_by_cmt = not roles.dvid and len(sheet.rows.events.endpoints) > 1
        found["dvid"] = (*([roles.cmt] if is_by_cmt else roles.dvid), *splitting)
    numbers = [v for v in shared if v.is_number and v.name not in splitting]
    if not roles.nominal_time and (name := _nominal_time(sheet, numbers)):
        found["nominal_time"] = name
    occasions = [v for v in shared if v.name not in splitting and _is_occasion(v)]
    if not roles.occasion and occasions:
        found["occasion"] = occasions[0].name
    return found


def _splitting(sheet: Sheet, labels: list[Column]) -> list[str]:
    """Columns that split DV: they tell apart values at one moment, or name unlike quantities."""
    events, found = sheet.rows.events, []
    rows = sheet.used[events.is_observation[sheet.used]]
    endpoint = events.endpoint[rows]
    labels = [v for v in labels if len(rows) and v.is_label and v.is_filled[rows].mean() >= MOSTLY]
    labels.sort(key=lambda v: (not names.suggests(names.ENDPOINT, v.name), v.n_levels))
    # Without a `dvid`, compartments are endpoints already; -3 is compartment 3.
    cmt = sheet.rows.roles.cmt if sheet.rows.roles.dvid else None
    cmt = None if not cmt or cmt in sheet.rows.roles.dvid or _has_negative(sheet[cmt]) else cmt
    for variable in [sheet[cmt]] * bool(len(rows)) + labels if cmt else labels:
        split, dv = ragged.codes_of(endpoint, variable.codes[rows]), events.dv[rows]
        if _n_quantities(dv, split) <= _n_quantities(dv, endpoint):
            continue
        before, after = (len(ragged.first_of_each(events.key[rows], e)) for e in (endpoint, split))
        is_named = names.suggests(names.ENDPOINT, variable.name) or variable.name == cmt
        tells_apart = after - before >= max(MIN_TIED * len(rows), 0.6 * (len(rows) - before))
        if tells_apart or (is_named and _differ(dv, endpoint, split)):
            endpoint = split
            found.append(variable.name)
    return found


def _has_negative(variable: Column) -> bool:
    return variable.is_number and bool((variable.x < 0).any())


def _n_quantities(dv: np.ndarray, group: np.ndarray) -> int:
    """The groups in which DV varies. One that holds a limit alone is a flag's, and no quantity."""
    n = group.max() + 1
    return int(np.sum(ragged.group_max(dv, group, n) > ragged.group_min(dv, group, n)))


def _differ(dv: np.ndarray, endpoint: np.ndarray, split: np.ndarray) -> bool:
    """Whether the split explains a good part of the variance of the ranks."""
    ranks = pl.Series(dv).rank().to_numpy()
    left = [np.var(ranks - ragged.group_mean(ranks, g, g.max() + 1)[g]) for g in (endpoint, split)]
    return bool(left[1] < 0.85 * left[0])


def _nominal_time(sheet: Sheet, shared: list[Column]) -> str | None:
    """The shared grid that lies nearest to times that are mostly people's own."""
    time, rows = sheet[sheet.rows.roles.time], sheet.used
    if time.share_held_by(sheet.floor) >= MOSTLY:
        return None
    near = {
        v.name: np.nanmean(np.abs(v.x - time.x)[rows])
        for v in shared
        if v.is_filled[rows].all() and 3 < v.n_levels < time.n_levels / 2
        if np.mean(np.abs(v.x - time.x)[rows] <= 0.25 * np.abs(v.x[rows]) + 0.25) >= MOSTLY
    }
    return min(near, key=near.__getitem__) if near else None


def _is_occasion(variable: Column) -> bool:
    """Each level is one run of a subject's rows, with a dose; it is so named, or time restarts."""
    sheet, events = variable.sheet, variable.sheet.rows.events
    if not variable.is_label or not variable.is_filled[sheet.used].all():
        return False
    run = ragged.codes_of(events.subject, variable.codes)
    is_dosed = np.bincount(run, events.is_dose) > 0
    if (np.diff(run) < 0).any() or is_dosed.mean() < 0.5:
        return False
    restarts = np.diff(events.time)[(np.diff(run) > 0) & (np.diff(events.subject) == 0)] < 0
    return names.suggests(names.OCCASION, variable.name) or restarts.mean() >= MOSTLY


def blq_flag(sheet: Sheet) -> tuple[Column, np.ndarray] | None:
    """A column that flags samples below the limit, and the rows that it flags."""
    for variable in (v for v in sheet.others if names.suggests(names.BLQ, v.name)):
        is_set = flags(variable.series).to_numpy() & sheet.rows.events.is_sample
        if is_set.any() and len(np.unique(variable.codes[is_set])) == 1:
            return variable, is_set
    return None


def find_censoring(sheet: Sheet) -> tuple[Censoring, list[pl.Series]] | None:
    """Where BLQ samples have no DV, the generator is told that they lie below the limit.

    It then has them where concentrations are low, and makes no measured value under the limit.
    Returns the columns that the generator sees in place of the source's.
    """
    roles = sheet.rows.roles
    if not roles.time or roles.cens or not (found := blq_flag(sheet)):
        return None
    (flag, is_below), events = found, sheet.rows.events
    rows = sheet.used[is_below[sheet.used]]
    if flag.labels != "real" or np.isfinite(events.dv[rows]).any():
        return None
    seen, n = sheet.used[events.is_observation[sheet.used]], len(events.endpoints)
    lowest = ragged.group_min(events.dv[seen], events.endpoint[seen], n)
    if sheet.n_people(rows) < sheet.floor or np.isnan(lowest[events.endpoint[rows]]).any():
        return None
    # One digit of the lowest measured value, rounded down, unless a column states the limit.
    step = significant(1).step_at(np.nan_to_num(lowest))
    limit = np.round(np.floor(lowest / step + 1e-9) * step, 12)[events.endpoint]
    for stated in (v for v in sheet.others if names.suggests(names.LLOQ, v.name) and v.is_number):
        limit = np.where(stated.is_filled & (stated.holders >= sheet.floor), stated.x, limit)
    seen_as = {roles.dv: np.where(is_below, limit, sheet[roles.dv].x)}
    mdv = None
    if roles.mdv:
        mdv = cells(sheet[roles.mdv], rows[:1])[0]
        seen_as[roles.mdv] = np.where(is_below, 0, sheet[roles.mdv].x)
    sheet.add(BELOW_LIMIT, is_below.astype(float))
    censoring = Censoring(flag=flag.name, label=cells(flag, rows[:1])[0], mdv=mdv)
    return censoring, [pl.Series(name, x, nan_to_null=True) for name, x in seen_as.items()]


def find_arms(sheet: Sheet, strata: tuple[str, ...], skipped: set[str]) -> dict[str, str]:
    """The fixed labels that set the design: strata where all are large enough, else `keep`."""
    labels = [v for v in sheet.others if v.is_fixed and v.is_label and v.n_levels > 1]
    labels = [v for v in labels if v.name not in skipped and v.is_filled[sheet.heads].all()]
    if not labels or not sheet.rows.roles.time:
        return {}
    heads, events = sheet.heads, sheet.rows.events
    first_dose = ragged.first_rows(events.is_dose, events.subject, events.n_subjects)
    samples = np.bincount(events.subject, events.is_sample)
    features = (ragged.pick(events.amount, first_dose), events.n_doses, samples)
    design = [ragged.codes_of(values[events.subject[heads]]) for values in features]
    # Individual doses and counts say nothing of a design.
    design = [np.where(np.bincount(codes)[codes] >= sheet.floor, codes + 1, 0) for codes in design]
    stratum = ragged.codes_of(np.zeros(len(heads)), *(sheet[name].codes[heads] for name in strata))
    found, least = dict[str, str](), needed(len(design) * len(labels))
    while labels:
        evidence = {v: max(_evidence(d, stratum, v.codes[heads]) for d in design) for v in labels}
        is_named = {v: names.suggests(names.ARM, v.name) for v in labels}
        chosen = max(labels, key=lambda v: (evidence[v] > least, is_named[v], evidence[v]))
        labels.remove(chosen)
        sets_design = evidence[chosen] > least
        if not sets_design and (found or strata or not is_named[chosen]):
            break
        finer = ragged.codes_of(stratum, chosen.codes[heads])
        if holders(sheet.person[heads], finer).min() >= max(MIN_STRATUM, sheet.floor):
            found[chosen.name], stratum = "strata", finer
        elif sets_design:
            found[chosen.name], stratum = "keep", finer
    return found


def _evidence(design: np.ndarray, stratum: np.ndarray, label: np.ndarray) -> float:
    """How much better the label predicts a feature of the design than the strata alone (BIC)."""

    def misfit(group: np.ndarray) -> tuple[float, float]:
        pair = ragged.codes_of(group, design)
        return (surprise(pair) - surprise(group)).sum(), (pair.max() + 1) * np.log(len(pair)) / 2

    (before, cost), (after, more) = misfit(stratum), misfit(ragged.codes_of(stratum, label))
    return before - after - (more - cost) if after < 0.7 * before else 0.0


def is_design_label(variable: Column) -> bool:
    """Whether a changing column follows the protocol, as a visit name or a period's treatment does.

    Either the planned row and the last value tell the next, or people share their whole course.
    A grade or a measurement changes at times, and to values, that are each person's own.
    """
    sheet, roles = variable.sheet, variable.sheet.rows.roles
    if not roles.time or variable.share_held_by(sheet.floor) < MOSTLY:
        return False
    rows = variable.filled_rows
    rows = rows[np.argsort(sheet.rows.subject[rows], kind="stable")]
    subject, level, person = sheet.rows.subject[rows], variable.codes[rows], sheet.person[rows]
    before = np.where(ragged.opens(subject), -1, ragged.previous(level))
    changes = (before != level) & (before >= 0)
    if not changes.any():
        return False
    kind = sheet.rows.kind_codes[rows]
    places = [sheet[name] for name in (roles.nominal_time, roles.time, roles.occasion) if name]
    places += [sheet.history("dose number"), sheet.history("row number within the subject")]
    for place in (x.codes[rows] for x in places):
        is_new = ragged.opens(subject) | ragged.opens(place)
        cell = ragged.codes_of(place, before, kind, is_new)
        outcome = ragged.keys_of(cell, level)[0]
        is_told = np.bincount(outcome)[outcome] >= 0.8 * np.bincount(cell)[cell]
        is_told &= holders(person, outcome) >= sheet.floor
        if is_told[changes].mean() >= MOSTLY:
            return True
        # With few visits or levels, chance makes courses shared; a plan changes all at one place.
        at = before != level
        rate = ragged.group_mean(at.astype(float), cell, cell.max() + 1)[cell]
        if np.mean(rate[changes] >= MOSTLY) >= 0.8:
            course = fingerprints(subject[at], subject.max() + 1, place[at], level[at])[subject]
            if np.mean(holders(person, course)[changes] >= sheet.floor) >= 0.8:
                return True
    return False
