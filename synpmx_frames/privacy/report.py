"""What a release guarantees, set out for whoever has to approve it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from synpmx_frames.privacy.declarations import Endpoint
from synpmx_frames.privacy.gate import NOT_AUDITED
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.results import Result

STANDING_ASSUMPTIONS = (
    NOT_AUDITED,
    "The names, types and roles of the columns are public, and nothing done to the table "
    "beforehand, reading its file included, let one person's values alter another's rows.",
    "Other releases about the same people add their epsilons to this one.",
    "Running time and memory use are not protected.",
    "Differential privacy is a mathematical bound. It is not a finding of legal anonymity.",
)
QUERY_COLUMNS = {
    "query": pl.String,
    "mechanism": pl.String,
    "sensitivity": pl.Int64,
    "epsilon": pl.Float64,
}


@dataclass(frozen=True, repr=False)
class PrivacyReport(Result):
    """`unchanged` is false if the frame that was asked no longer holds the generated rows."""

    release_id: str
    time: str
    engine: str
    formal_dp: bool
    privacy_unit: str
    adjacency: str
    epsilon: float
    spent: float
    delta: float
    backend: str
    backend_version: str | None
    queries: Frame
    released: Mapping[str, Any]
    sources: Mapping[str, str]
    assumptions: tuple[str, ...]
    unchanged: bool | None = None

    def title(self) -> str:
        if not self.formal_dp:
            return "NOT differentially private: no noise was added"
        if self.unchanged is False:
            return "This frame was changed after generation: the guarantee covers only its release"
        return f"Differentially private release at epsilon {self.epsilon:g}, delta 0"

    def shown(self) -> dict[str, Any]:
        shown = super().shown() | {
            "released": "\n".join(_lines(self.released)),
            "sources": "\n".join(_lines(self.sources)),
            "assumptions": "\n".join(self.assumptions),
        }
        hidden = () if self.formal_dp else ("epsilon", "spent", "delta", "adjacency", "queries")
        return {name: value for name, value in shown.items() if name not in hidden}


def report_of(stored: Mapping[str, Any], library: str) -> PrivacyReport:
    copied = ("time", "engine", "formal_dp", "epsilon", "spent", "backend", "backend_version")
    return PrivacyReport(
        release_id=stored["id"],
        privacy_unit="one person, with all of their rows",
        adjacency="one person added or removed; replacing one costs twice epsilon",
        delta=0.0,
        queries=frames.to_library(pl.DataFrame(stored["queries"], QUERY_COLUMNS), library),
        released=stored["values"],
        sources=dict(_sources(stored["inputs"])),
        assumptions=(*stored["assumptions"], *STANDING_ASSUMPTIONS),
        **{name: stored[name] for name in copied},
    )


def _sources(inputs: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for kind, given in inputs.items():
        if kind in ("model", "design"):
            yield kind, given["source"]
        else:
            for name, one in given.items():
                if one:
                    yield f"{kind} {name}", one.get("source", Endpoint.source)


def _lines(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _lines(value, f"{prefix}{name} ")
        else:
            yield f"{prefix}{name}: {_rounded(value)}"


def _rounded(value: Any) -> Any:
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.4g}") if isinstance(value, float) else value
