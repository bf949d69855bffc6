"""What a trial summary holds, for the data owner who must decide whether it may leave."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import polars as pl

from synpmx_frames.generate.endpoints.curve import Curve
from synpmx_frames.generate.model import StudyModel
from synpmx_frames.generate.regression import Ramp
from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.generate.summary.stored import Contents

SCHEMA = {"part": str, "quantity": str, "numbers": int, "fewest_subjects": int}
Entry = tuple[str, str, Any, int]  # a part, a quantity, what holds it, and the people behind it


def inventory(contents: Contents) -> pl.DataFrame:
    lines = [
        (part, quantity, numbers_in(held), people)
        for part, quantity, held, people in _entries(contents.model)
    ]
    lines += [(f"column {name}", *rest) for name, *rest in contents.columns.inventory()]  # type: ignore[misc]
    return pl.DataFrame([line for line in lines if line[2]], SCHEMA, orient="row")


def numbers_in(held: Any) -> int:
    """The measured numbers: not counts of people, positions, switches or defaults."""
    if is_dataclass(held):
        return sum(
            numbers_in(getattr(held, f.name))
            for f in fields(held)
            if getattr(held, f.name) != f.default
        )
    if isinstance(held, dict):
        return numbers_in(tuple(held.values()))
    if isinstance(held, Ramp) and held[1:] == (0, 1):  # an indicator
        return 0
    return sum(map(numbers_in, held)) if isinstance(held, tuple | list) else isinstance(held, float)


def _entries(model: StudyModel) -> Iterator[Entry]:
    yield (
        "arms",
        "sizes and dose levels",
        [(float(arm.subjects), arm.strata) for arm in model.arms],
        min(arm.subjects for arm in model.arms),
    )
    for number, protocol in enumerate(model.protocols, 1):
        part = f"protocol {number}"
        for quantity, is_dose in (("planned doses", True), ("visit times and attendance", False)):
            rows = [row for row in protocol.rows if (row.visit < 0) == is_dose]
            yield part, quantity, rows, min((row.people for row in rows), default=0)
        dosed = min((row.people for row in protocol.rows if row.visit < 0), default=protocol.people)
        yield part, "times of cycles", (protocol.cycles, protocol.cycle_correlation or None), dosed
        yield (
            part,
            "length of a record",
            (protocol.length, protocol.sample_correlation or None),
            protocol.people,
        )
    for number, line in enumerate(model.lines, 1):
        yield (
            f"dosing {number}",
            "levels or range of amounts",
            line.rule,
            min(MIN_PEOPLE, model.people),
        )
        for change in line.changes:
            yield f"dosing {number}", "rule for changes, pauses and stops", change, change.people
    for category in model.covariates.categories:
        yield f"covariate {category.name}", "shares of levels", category, category.people
    for own in model.covariates.numbers:
        part = f"covariate {own.column}"
        yield part, "quantiles and bounds", (own.distribution, own.precision), own.people
        yield (
            part,
            "dependence on other covariates",
            (own.mean, own.log_sd, own.residuals),
            own.people,
        )
    for drift in model.drifts:
        yield f"covariate {drift.column}", "changes over time", drift, drift.people
    for series in model.series:
        part, people = f"endpoint {series.name}", series.people
        if kinetics := series.compartments:
            yield part, f"typical values of {kinetics.structure.label}", kinetics.typical, people
            yield part, "variability between occasions", kinetics.between_occasions, people
            yield from _of_curve(part, "misfit", kinetics.misfit, people)
        if series.curve:
            yield from _of_curve(part, "typical curve", series.curve, people)
        yield part, "transitions", series.transitions, people
        yield (
            part,
            "limits and bounds",
            (series.assay, series.total, model.encoding.limits.get(series.name)),
            people,
        )
        effects = [
            effect for effect in model.random_effects.effects if effect.series == series.name
        ]
        yield (
            part,
            "between-subject variability",
            [(effect.sd, effect.shape) for effect in effects],
            people,
        )
        yield part, "covariate effects", [effect.terms for effect in effects], people
    yield (
        "random effects",
        "correlations",
        model.random_effects.correlations,
        min((s.people for s in model.series), default=0),
    )
    for rule in model.drop_out:
        yield "drop-out", "rule for leaving", rule, rule.people
    for outcome in model.outcomes:
        yield f"endpoint {outcome.name}", "cells of its rows", outcome.cells, outcome.people
        for cause in outcome.causes:
            yield f"endpoint {outcome.name}", f"hazard of {cause.value:g}", cause, cause.events
    yield "follow-up", "quantiles and bounds", model.follow_up, model.people
    encoding = model.encoding
    yield (
        "encoding",
        "nominal times, precisions and fillers",
        (
            encoding.nominal_times,
            encoding.occasions,
            encoding.amount_precision,
            encoding.rate_precision,
            encoding.measured,
            encoding.blank,
            model.time_precision,
        ),
        min(MIN_PEOPLE, model.people),
    )


def _of_curve(part: str, name: str, curve: Curve, people: int) -> Iterator[Entry]:
    yield part, name, (curve.scale, curve.terms, curve.basis), people
    yield (
        part,
        "residual error",
        (curve.log_sd, curve.residuals, curve.serial_correlation, curve.spread),
        people,
    )
