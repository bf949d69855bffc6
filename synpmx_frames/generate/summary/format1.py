"""Draw a cohort from a trial summary of format 1, so that today's model can be fitted to it.

Format 1 holds planned rows per arm, and a Gaussian copula over covariates and the principal
components of each endpoint. A value is a penalised curve plus a residual, whose quantiles depend
on a leaf of a regression tree. Every constant here is part of that format and must not change.
"""

from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import polars as pl
lazy from scipy.signal import lfilter
lazy from scipy.special import ndtr, ndtri

from synpmx_frames.generate.distribution import folded
from synpmx_frames.generate.kinetics import Structure, concentration_rows, dose_rows, predict
from synpmx_frames.generate.precision import Precision
from synpmx_frames.numeric import square_root
from synpmx_frames.table import ragged
from synpmx_frames.table.cells import as_columns, numbers
from synpmx_frames.table.events import TIME_DECIMALS
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.study import Study, roles_from

Saved = dict[str, Any]
DTYPES = {"integer": pl.Float64, "number": pl.Float64, "text": pl.String, "boolean": pl.Boolean}
SCORES = np.linspace(-4, 4, 97)  # at which quantiles are stored
ROOM = 0.45  # the share of the distance to a neighbouring time that a row may move
MAX_GROUPS = 12  # arms, or routes and formulations, with terms of their own
DOSE_SCALE = "(dose scale)"  # the log of a subject's own dose factor, drawn like a covariate


@dataclass(frozen=True)
class CurveInputs(ragged.Aligned):
    subject: np.ndarray
    clock: np.ndarray
    tad: np.ndarray  # -1 before any drug
    exposure: np.ndarray  # a column for each rate: the log of the drug left, had it decayed so
    arm: np.ndarray
    setting: np.ndarray  # the route and formulation


def draw_cohort(
    saved: Saved, metadata: Metadata, sizes: list[int], rng: np.random.Generator
) -> pl.DataFrame:
    """So many subjects of each arm, with IDs from 0 and floats for integers."""
    roles, population, n = roles_from(metadata), saved["population"], sum(sizes)
    arms, firsts = saved["arms"], np.cumsum([0, *sizes])
    parts = [
        _rows(saved, arm, np.arange(first, first + size), rng)
        for arm, first, size in zip(arms, firsts, sizes, strict=False)
    ]
    table, facts = (pl.concat(part) for part in zip(*parts, strict=True))
    subject, setting, share, delay, is_measured, is_blank = (c.to_numpy() for c in facts)
    ids = (pl.Series(name, subject) for name in {roles.id, roles.person} if name)
    study = Study(None, table.with_columns(ids), roles, metadata)

    arm = np.repeat([own["design_arm"] for own in arms], sizes)
    covariate_scores, *scores = _scores(population, study, arm, rng)
    covariates = _covariates(population["columns"], covariate_scores)
    basis, scale = (
        numbers(covariates[name]).fill_null(0).to_numpy() if name in covariates else np.zeros(n)
        for name in (saved["dose_covariate"], DOSE_SCALE)
    )
    basis = np.where(basis > 0, basis, saved["usual_dose_covariate"])
    factor, doses = (basis * np.exp(scale))[subject] * share, {}
    for name in filter(None, (roles.amt, roles.rate)):
        planned, precision = study.floats(name), Precision(**saved["precisions"][name])
        # A negative amount ends a classic infusion, but a negative rate is a code.
        is_size = (factor != 1) & ((planned > 0) | (study.zero_filled("amt") < 0))
        sized = np.sign(planned) * precision.positive(np.abs(planned) * factor)
        doses[name] = np.where(is_size, sized, planned)
    study = study.with_columns(as_columns(doses))

    events = study.events
    tad, exposure = _exposure(study, _floats(population["rates"]), basis)
    inputs = CurveInputs(subject, events.clock, tad, exposure, arm[subject], setting)
    blanks = {roles.dv: np.nan, roles.cens: 0, roles.limit: np.nan, roles.mdv: 1}
    cells = {c: np.where(is_blank, blanks[c], study.floats(c)) for c in blanks if c}
    for position, (name, series) in enumerate(population["endpoints"].items()):
        is_own = _is_of(name, study, list(population["endpoints"]))
        is_own |= (events.endpoint < 0) & (position == 0)  # a value on a dose row
        rows = events.in_order(is_own & is_measured & ~is_blank)
        dv, cens = _series(series, inputs[rows], scores[position], rng)
        cens, conventions = cens * (events.endpoint[rows] >= 0), saved["conventions"]
        limit = _floats(conventions["limits"].get(name, [None] * 3))[cens + 1]
        limit[(cens != 0) & (cens * (dv - limit) <= 0)] = np.nan
        flag = np.where(cens, cens, float(conventions["uncensored"]))
        for column, values in ((roles.dv, dv), (roles.cens, flag), (roles.limit, limit)):
            if column:
                cells[column][rows] = values
    if roles.tad and roles.tad != roles.time:
        stated = study.values("tad")
        moved = np.round(stated + delay * (stated != 0), TIME_DECIMALS)
        cells[roles.tad] = np.where((stated > 0) & ~np.isnan(events.tad), events.tad, moved)
    is_new = ragged.opens(events.key[events.order])  # rows at one time share a covariate's value
    moving = population["trajectories"].items()
    for (name, series), own in zip(moving, scores[len(population["endpoints"]) :], strict=True):
        values = _series(series, inputs[events.order[is_new]], own, rng)[0]
        cells[name] = values[np.cumsum(is_new) - 1][np.argsort(events.order)]

    table = study.data.with_columns(
        *as_columns(cells), *(column.gather(subject) for column in covariates.values())
    )
    return table.select(
        (pl.col(name) if name in table else pl.lit(None)).cast(DTYPES[kind]).alias(name)
        if name not in (roles.id, roles.person)
        else name
        for name, kind in saved["dtypes"].items()
    )


def _rows(
    saved: Saved, arm: Saved, subjects: np.ndarray, rng: np.random.Generator
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The planned rows that take place, and what else is known of each.

    Rows at one time share a *moment*, and move with the moment of a dose, their *pivot*.
    """
    schema = {name: DTYPES[saved["dtypes"][name]] for name in arm["rows"]}
    planned, clock = pl.DataFrame(arm["rows"], schema, strict=False), saved["roles"]["time"]
    moment, pivot, is_dose = (
        np.array(arm["moment"]),
        np.array(arm["pivot"]),
        np.array(arm["is_dose"]),
    )
    lead = np.flatnonzero(ragged.opens(moment))
    index, has_dose = np.arange(len(lead)), np.logical_or.reduceat(is_dose, lead)
    is_pivot, time = pivot[lead] == index, planned[clock].to_numpy()[lead]
    is_later_dose = has_dose & (np.cumsum(has_dose) > 1) & is_pivot

    def happens(name: str, is_possible: np.ndarray) -> np.ndarray:
        return (rng.random((len(subjects), len(lead))) < _floats(arm[name])) & is_possible

    is_on = happens("stopping", index > has_dose.argmax() + 1).cumsum(axis=1) == 0
    is_given = happens("discontinuation", is_later_dose).cumsum(axis=1) == 0
    is_given &= ~happens("interruption", is_later_dose)
    is_reduced = happens("reduction", is_later_dose).cumsum(axis=1) > 0
    attends = rng.random(is_on.shape)[:, moment] < _floats(arm["attendance"])
    is_kept = np.where(is_dose, (is_on & is_given)[:, pivot], is_on[:, moment] & attends)
    is_kept[:, 0] |= ~is_kept.any(axis=1)
    who, row = np.nonzero(is_kept)

    # A dose's delay carries its samples along, and no row passes its neighbour.
    own, rooms = pivot[lead], []
    gaps = ragged.gaps(time, np.cumsum(time <= ragged.previous(time)))
    for gap, is_end in zip(gaps, (ragged.opens(own), ragged.closes(own)), strict=True):
        free = ragged.group_min(np.where(is_end, gap, np.inf), own, len(lead))
        free = np.nan_to_num(free, nan=np.inf)
        rooms.append(ROOM * np.where(is_pivot, free / 2, np.where(is_end, gap / 2, gap)))
    delay = _floats(arm["scatter"])[lead] * rng.standard_normal(is_on.shape)
    delay = np.where((delay < -rooms[0]) | (delay > rooms[1]), delay / 3, delay)
    delay = Precision(**saved["precisions"][clock]).round(delay)
    delay = np.where((delay < -rooms[0]) | (delay > rooms[1]), 0, delay)
    delay = (delay + np.where(is_pivot, 0, delay[:, own]))[who, moment[row]]
    time = np.round(time[moment[row]] + delay, TIME_DECIMALS)
    facts = {
        "subject": subjects[who],
        "setting": np.array(arm["setting"], int)[row],
        "share": np.where(is_reduced[who, pivot[row]], float(arm["reduced_to"]), 1.0),
        "delay": delay,
        "is_measured": np.array(arm["is_measured"], bool)[row],
        "is_blank": rng.random(len(row)) < _floats(arm["blank"])[row],
    }
    return planned[row].with_columns(pl.Series(clock, time)), pl.DataFrame(facts)


def _scores(
    population: Saved, study: Study, arm: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Normal scores for the covariates and then for each series, given the arm and regimen."""
    events, n = study.events, len(arm)
    dosed = events.is_dose & (events.amount > 0)
    who, ends = events.subject[dosed], events.clock + events.repeats * events.interval
    lengths = (
        np.bincount(who, events.repeats[dosed] + 1, n),
        ragged.group_max((ends + events.duration)[dosed], who, n, 0).clip(0),
        ragged.group_max(events.time, events.subject, n) - events.time[events.first_rows],
    )
    dose = ragged.group_mean(np.log(events.amount[dosed]), who, n)
    regimens = np.column_stack(
        [
            _indicators(arm, population["n_arms"]),
            *(np.round(np.log1p(length.clip(0)) / 0.15) for length in lengths),
            np.nan_to_num(dose, nan=np.nanmin(dose) if dosed.any() else 0),
        ]
    )
    centre, scale = _floats(population["given_moments"])
    series = [*population["endpoints"].values(), *population["trajectories"].values()]
    widths = [len(population["columns"]), *(own["variation"]["n_blended"] for own in series)]
    covariance = _floats(population["copula"]["covariance"]).reshape(sum(widths), sum(widths))
    scores = ((regimens - centre) / scale).clip(-5, 5) @ _floats(population["copula"]["slopes"])
    scores += rng.standard_normal(scores.shape) @ square_root(covariance)
    # Evenly spread, so that each level has exactly its share.
    scores = ndtri((scores.argsort(axis=0).argsort(axis=0) + 0.5) / n)
    return np.split(scores, np.cumsum(widths)[:-1], axis=1)


def _covariates(columns: list[Saved], scores: np.ndarray) -> dict[str, pl.Series]:
    drawn: dict[str, pl.Series] = {}
    for column, score in zip(columns, scores.T, strict=True):
        name, (level, values) = column["name"], _at(column["margin"], 0 * score.astype(int), score)
        cells = pl.Series(column["levels"], strict=False).gather(level)
        if column["precision"]:
            values = _recorded(values, column)
            for value, low, high in column["heaps"]:
                values[(ndtr(score) >= low) & (ndtr(score) < high)] = value
            cells = cells.cast(pl.Float64).fill_null(pl.Series(values))
        drawn[name] = (drawn[name].set(cells, None) if column["marks_missing"] else cells).alias(
            name
        )
    # What was drawn for a column with a formula is the formula's residual.
    formulas = {column["name"]: column["formula"] for column in columns if column["formula"]}
    order = TopologicalSorter({name: own["inputs"] for name, own in formulas.items()})
    for name in filter(formulas.__contains__, order.static_order()):
        formula = formulas[name]
        inputs = np.array([drawn[other].to_numpy() for other in formula["inputs"]])
        intercept, *slopes = _floats(formula["coefficients"])
        values = intercept + np.dot(slopes, np.log(inputs) if formula["is_log"] else inputs)
        values += drawn[name].to_numpy()
        drawn[name] = pl.Series(
            name, _recorded(np.exp(values) if formula["is_log"] else values, formula)
        )
    return drawn


def _exposure(study: Study, rates: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per row, the time after dose, and the exposure per unit of the subject's dose covariate."""
    events, n = study.events, len(basis)
    doses, rows = dose_rows(study, events.is_dose), concentration_rows(study, events.subject >= 0)
    is_steady = (doses.ss > 0) if study.roles.ss else (doses.repeats == 0) & (doses.interval > 0)
    # All routes count as one bolus or infusion, and a steady state adds to earlier doses.
    doses = replace(doses, route=0 * doses.route, ss=2 * is_steady)
    last = ragged.latest(
        (events.is_dose & (events.amount > 0))[events.order], events.segment[events.order]
    )
    last = ragged.pick(events.amount[events.order], last)[np.argsort(events.order)]
    exposure, is_dosed = np.zeros((len(last), len(rates))), (last > 0) & (events.tad >= 0)
    for column, rate in enumerate(rates):
        parameters = np.tile(np.log([rate, 1]), (n, 1))
        left = predict(
            Structure(1, (0,), ()), parameters, doses, rows.profile, rows.time, rows.follows
        )
        exposure[is_dosed, column] = np.log((left + 1e-3 * last) / basis[events.subject])[is_dosed]
    stated = study.zero_filled("tad")
    unlisted = np.where(np.isnan(events.tad) & (stated > 0), stated, -1)
    return np.where(is_dosed, events.tad, unlisted), exposure


def _is_of(name: str, study: Study, names: list[str]) -> np.ndarray:
    """The samples of a stored endpoint. Format 1 told CMT -3 from CMT 3."""
    events, (column, *_) = study.events, (*study.roles.dvid, study.roles.cmt)
    if len(names) == 1 == len(events.endpoints):
        return events.endpoint == 0
    if name in events.endpoints and f"-{name}" not in names:
        return events.is_endpoint(name)
    is_negative = study.floats(column) < 0 if column else False
    return events.is_endpoint(name.removeprefix("-")) & (is_negative == name.startswith("-"))


def _series(
    series: Saved, at: CurveInputs, leading: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The values and CENS of an endpoint or a changing covariate, at rows in time order."""
    if not len(at.clock):
        return np.zeros(0), np.zeros(0, int)
    curve, variation = series["curve"], series["variation"]
    fitted = _design(curve["terms"], at) @ _floats(curve["coefficients"])
    typical, root_of_spread = fitted.clip(*_floats(curve["limits"])).T

    basis = [_hats(at.clock, variation["clock_knots"]), _hats(at.tad, variation["tad_knots"])]
    shapes = np.hstack(basis) @ _floats(variation["loadings"])
    others = rng.standard_normal((len(leading), shapes.shape[1] - leading.shape[1]))
    phase = np.searchsorted(
        variation["phase_edges"], np.where(at.tad >= 0, at.tad, at.clock), "right"
    )
    variance, serial = _floats(variation["noise"])[phase], float(variation["persistence"])
    noise = lfilter([np.sqrt(1 - serial**2)], [1, -serial], rng.standard_normal(len(phase)))
    score = (shapes * np.hstack([leading, others])[at.subject]).sum(axis=1) + np.sqrt(
        variance
    ) * noise
    score /= np.sqrt((shapes**2).sum(axis=1) + variance)

    leaf, margin = _leaves(series["cells"], typical, at), series["margin"]
    level, residual = _at(margin, leaf, score)
    values, bend = typical + root_of_spread**2 * residual, float(curve["bend"])
    values = _recorded(np.sinh(values) * bend if bend else values, series)
    levels, ordinary = _floats(series["levels"]), margin["ordinary"]
    if ordinary > 0:  # in a leaf with a few troughs below the limit, a peak stays a peak
        is_peak = (level < ordinary) & (levels[level] > 0) & (values > 2 * levels[level])
        level[is_peak & (_floats(margin["bounds"])[leaf, ordinary] < 0.2)] = ordinary
    return np.where(level == ordinary, values, levels[level]), np.array(series["censoring"])[level]


def _design(terms: Saved, at: CurveInputs) -> np.ndarray:
    def smooth(basis: np.ndarray) -> np.ndarray:
        index = np.arange(basis.shape[1])
        return basis @ np.exp(-np.abs(index[:, None] - index) / 1.5)

    def by_group(basis: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
        return (_indicators(group, n_groups)[:, :, None] * basis[:, None]).reshape(len(basis), -1)

    dosed, knots = (at.tad >= 0)[:, None], _floats(terms["clock_knots"])
    low, mean, high = _floats(terms["exposure_range"])
    exposure = (at.exposure.clip(low - 0.5, high + 0.5) - mean) * dosed
    tad = smooth(_hats(at.tad, terms["tad_knots"])) * dosed
    coarse = _hats(at.clock, np.unique(knots[np.linspace(0, len(knots) - 1, 5).astype(int)]))
    blocks = [np.full(dosed.shape, 1e3), 10 * dosed, 3 * exposure, smooth(_hats(at.clock, knots))]
    blocks += [
        tad,
        0.7 * coarse * dosed,
        0.5 * coarse * exposure[:, -1:].sum(axis=1, keepdims=True),
    ]
    if terms["n_arms"] > 1:
        blocks.append(0.5 * by_group(coarse, at.arm, terms["n_arms"]))
    if terms["n_settings"] > 1:
        blocks.append(
            0.7 * by_group(np.hstack([tad, dosed]), at.setting - 1, terms["n_settings"] - 1)
        )
    return np.hstack(blocks)


def _leaves(tree: Saved, typical: np.ndarray, at: CurveInputs) -> np.ndarray:
    feature, children, leaf = (np.array(tree[key]) for key in ("feature", "children", "cell"))
    features = np.column_stack([typical, at.clock, at.tad]) / _floats(tree["grain"])
    features[:, 1:] = np.arcsinh(features[:, 1:]) / 0.2
    node, rows, threshold = (
        np.zeros(len(typical), int),
        np.arange(len(typical)),
        _floats(tree["threshold"]),
    )
    for _ in leaf:  # no path is longer than the tree has nodes
        is_above = np.rint(features[rows, feature[node]]) > threshold[node]
        node = np.where(leaf[node] < 0, children[node, is_above.astype(int)], node)
    return leaf[node]


def _at(margin: Saved, leaf: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each score's level, and its value should that be the one level that is continuous."""
    share, edges = ndtr(score).clip(1e-9, 1 - 1e-9), _floats(margin["bounds"])[leaf]
    level, values = (edges[:, 1:-1] < share[:, None]).sum(axis=1), np.zeros(len(score))
    if (ordinary := margin["ordinary"]) >= 0:
        low, high = edges[:, ordinary], edges[:, ordinary + 1]
        within = ndtri(((share - low) / (high - low).clip(1e-9)).clip(1e-9, 1 - 1e-9))
        for code, quantiles in enumerate(_floats(margin["quantiles"])):
            values[leaf == code] = np.interp(within[leaf == code], SCORES, quantiles)
    return level, values


def _hats(values: np.ndarray, knots: Any) -> np.ndarray:
    """The basis of functions that are linear between the knots and flat beyond them."""
    hats = [np.interp(values, knots, unit) for unit in np.eye(len(knots))]
    return np.reshape(hats, (len(knots), len(values))).T


def _indicators(group: np.ndarray, n_groups: int) -> np.ndarray:
    return group[:, None] == np.arange(min(n_groups, MAX_GROUPS))


def _recorded(values: np.ndarray, quantity: Saved) -> np.ndarray:
    return Precision(**quantity["precision"]).round(folded(values, *_floats(quantity["bounds"])))


def _floats(saved: Any) -> np.ndarray:
    """Format 1 writes NaN and infinity as text."""
    return np.array(saved, float)
