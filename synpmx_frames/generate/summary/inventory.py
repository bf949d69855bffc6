"""What a trial summary holds, for the data owner who must decide whether it may leave."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import polars as pl

from synpmx_frames.generate.endpoints.series import Series
from synpmx_frames.generate.model import StudyModel
from synpmx_frames.generate.protocol.plan import Protocol
from synpmx_frames.generate.regression import Ramp
from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.generate.summary.stored import Contents

SCHEMA = {"part": str, "quantity": str, "numbers": int, "fewest_subjects": int}
Entry = tuple[str, Any, int]  # a quantity, what holds it, and the fewest people behind a number


def inventory(contents: Contents) -> pl.DataFrame:
    lines = [
        (part, quantity, numbers_in(held), people)
        for part, entries in _parts(contents.model)
        for quantity, held, people in entries
    ]
    lines += [(f"column {name}", *rest) for name, *rest in contents.columns.inventory()]  # type: ignore[misc]
    return pl.DataFrame([line for line in lines if line[2]], SCHEMA, orient="row")


def numbers_in(held: Any) -> int:
    """The measured numbers: not counts of people, positions, switches or defaults."""
    if is_dataclass(held):
        return numbers_in(_all_but(held))
    if isinstance(held, dict):
        return numbers_in(tuple(held.values()))
    if isinstance(held, Ramp) and held[1:] == (0, 1):  # an indicator
        return 0
    return sum(map(numbers_in, held)) if isinstance(held, tuple | list) else isinstance(held, float)


def _all_but(held: Any, *listed: str) -> list[Any]:
    """The stored fields that are not listed elsewhere, so that a new one is never missed."""
    values = ((f, getattr(held, f.name)) for f in fields(held) if f.name not in listed)
    return [value for field, value in values if value != field.default]


def _parts(model: StudyModel) -> Iterator[tuple[str, list[Entry]]]:
    arms = [(float(arm.subjects), arm) for arm in model.arms]
    yield "arms", [("sizes and dose levels", arms, min(arm.subjects for arm in model.arms))]
    for number, protocol in enumerate(model.protocols, 1):
        yield f"protocol {number}", _of_protocol(protocol)
    for number, line in enumerate(model.lines, 1):
        changes = [("rule for changes, pauses and stops", own, own.people) for own in line.changes]
        yield f"dosing {number}", [("levels or range of amounts", line.rule, MIN_PEOPLE), *changes]
    for category in model.covariates.categories:
        yield f"covariate {category.name}", [("shares of levels", category, category.people)]
    for own in model.covariates.numbers:
        alone, related = (
            (own.distribution, own.precision),
            _all_but(own, "distribution", "precision"),
        )
        yield (
            f"covariate {own.column}",
            [
                ("quantiles and bounds", alone, own.people),
                ("dependence on other covariates", related, own.people),
            ],
        )
    for drift in model.drifts:
        yield f"covariate {drift.column}", [("changes over time", drift, drift.people)]
    for series in model.series:
        yield (
            f"endpoint {series.name}",
            [(*own, series.people) for own in _of_series(series, model)],
        )
    fewest = min((series.people for series in model.series), default=0)
    yield "random effects", [("correlations", _all_but(model.random_effects, "effects"), fewest)]
    yield "drop-out", [("rule for leaving", rule, rule.people) for rule in model.drop_out]
    for outcome in model.outcomes:
        causes = [(f"hazard of {own.value:g}", own, own.events) for own in outcome.causes]
        yield (
            f"endpoint {outcome.name}",
            [*causes, ("cells of its rows", _all_but(outcome, "causes"), outcome.people)],
        )
    yield "follow-up", [("quantiles and bounds", model.follow_up, model.people)]
    encoding = (model.encoding, model.time_precision)
    yield "encoding", [("nominal times, precisions and fillers", encoding, MIN_PEOPLE)]


def _of_protocol(protocol: Protocol) -> list[Entry]:
    doses, visits = ([r for r in protocol.rows if (r.visit < 0) == dose] for dose in (True, False))
    dosed, seen = (
        min((r.people for r in rows), default=protocol.people) for rows in (doses, visits)
    )
    return [
        ("planned doses", doses, dosed),
        ("visit times and attendance", visits, seen),
        ("times of cycles", protocol.cycles, dosed),
        (
            "length and regularity of a record",
            _all_but(protocol, "rows", "cycles"),
            protocol.people,
        ),
    ]


def _of_series(series: Series, model: StudyModel) -> Iterator[tuple[str, Any]]:
    if kinetics := series.compartments:
        yield f"typical values of {kinetics.structure.label}", kinetics.typical
        yield "variability between occasions", _all_but(kinetics, "typical", "misfit")
    if curve := (kinetics.misfit if kinetics else series.curve):
        yield "misfit" if kinetics else "typical curve", (curve.scale, curve.terms, curve.basis)
        yield "residual error", _all_but(curve, "scale", "terms", "basis")
    yield "transitions", series.transitions
    yield "limits and bounds", _all_but(series, "compartments", "curve", "transitions")
    effects = [effect for effect in model.random_effects.effects if effect.series == series.name]
    yield "between-subject variability", [_all_but(effect, "terms") for effect in effects]
    yield "covariate effects", [effect.terms for effect in effects]
