"""What a frame carries beside its cells: roles and provenance, as versioned JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from synpmx_frames.errors import FileError, OptionError
from synpmx_frames.options import require_choice, require_whole
from synpmx_frames.table import roles
from synpmx_frames.table.results import Result, plain

METADATA_KEY = "synpmx_frames"
FORMAT_VERSION = 1
BY_COLUMN = ("labels", "codes")
OPEN_RESULT = ""  # the mark of a result that rests on no real data, and so has nothing to store


@dataclass(frozen=True, repr=False)
class Provenance(Result):
    """Where a frame's rows came from.

    `unchanged` is worked out on request for a synthetic frame and is never stored. `run` holds
    the generator's counts for `masking_report()`, and `release` a private release, as plain values.
    """

    kind: Literal["source", "synthetic", "restricted"] = "source"
    method: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    seed: int | None = None
    version: str | None = None
    release: Mapping[str, Any] | None = None
    run: Mapping[str, Any] | None = None
    digest: str | None = None
    unchanged: bool | None = None

    def title(self) -> str:
        if self.kind == "source":
            return "Source data: not releasable"
        if self.kind == "restricted":
            return "Restricted result, derived from real data: not releasable"
        if self.unchanged is False:
            return "Synthetic data, changed since it was generated"
        if self.options.get("model", {}).get("fitted"):
            return "Synthetic data from a model fitted to real data, with no privacy guarantee"
        return "Synthetic data"

    def shown(self) -> dict[str, Any]:
        return {k: v for k, v in super().shown().items() if k not in ("kind", "release", "run")}


@dataclass(frozen=True)
class Metadata:
    """`declared` roles must have their columns; `found` ones lapse when their columns go.

    `labels` are SAS's descriptions of columns. `codes` are, per text column of a synthetic frame,
    the numbers that its labels have in the source. Each is stored only where there is any.
    """

    declared: Mapping[str, Any] = field(default_factory=dict)
    found: Mapping[str, Any] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=Provenance)
    labels: Mapping[str, str] = field(default_factory=dict)
    codes: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    def to_json(self) -> str:
        stored = replace(self, provenance=replace(self.provenance, unchanged=None))
        parts = {key: part for key, part in plain(stored).items() if part or key not in BY_COLUMN}
        return json.dumps({"format": FORMAT_VERSION, **parts})

    @classmethod
    def from_json(cls, text: str) -> Metadata:
        stored = load_versioned(text, "frame's metadata", FORMAT_VERSION)
        try:
            declared, found = (roles.normalised(stored[part]) for part in ("declared", "found"))
            by_column = {key: {**stored.get(key, {})} for key in BY_COLUMN}
            provenance = Provenance(**stored["provenance"])
            provenance = replace(provenance, options={**provenance.options})
            require_choice("kind", provenance.kind, ("source", "synthetic", "restricted"))
            return cls(declared, found, provenance, **by_column)
        except (KeyError, TypeError, AttributeError, OptionError) as error:
            raise FileError("This frame's metadata is damaged.") from error


def is_result(text: str | None) -> bool:
    """Whether a frame with this stored metadata is a table of results, and no study."""
    return text == OPEN_RESULT or _is_restricted(text)


def footnote(text: str | None, template: str) -> str:
    """What such a frame prints under itself."""
    return template.format(Provenance("restricted").title()) if _is_restricted(text) else ""


def _is_restricted(text: str | None) -> bool:
    return '"kind": "restricted"' in (text or "")


def after_rename(text: str, before: Sequence[Any], after: Sequence[Any]) -> str:
    """Stored metadata whose roles follow their columns to their new names."""
    names = {str(old): str(new) for old, new in zip(before, after, strict=True)}
    metadata = Metadata.from_json(text)
    declared, found = (roles.renamed(part, names) for part in (metadata.declared, metadata.found))
    labels = {names.get(name, name): text for name, text in metadata.labels.items()}
    codes = {names.get(name, name): key for name, key in metadata.codes.items()}
    return replace(metadata, declared=declared, found=found, labels=labels, codes=codes).to_json()


def load_versioned(text: str, what: str, newest: int) -> dict[str, Any]:
    """Parse one of our JSON formats, refusing any that a later release wrote."""
    try:
        stored = json.loads(text)
        require_whole("format", stored["format"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise FileError(f"This {what} is damaged, or was not written by synpmx_frames.") from error
    if stored["format"] > newest:
        raise FileError(
            f"This {what} has format {stored['format']}, and this release reads up to {newest}. "
            "Upgrade synpmx_frames."
        )
    return stored
