"""The options of `spx.read`, checked and in one shape."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

from synpmx_frames.errors import OptionError, suggestion
from synpmx_frames.options import as_list, require_choice
from synpmx_frames.table.roles import LIST_ROLES, ROLE_NAMES, normalised
from synpmx_frames.wrangle.rows import ID_CHOICES

type PathLike = str | os.PathLike[str]
# A number, the name of a column, or a number for each endpoint.
type Limit = float | str | Mapping[object, float] | None
NOT_SETTINGS = ("path", "library", "output", "other_outputs", "standard", "codes")
CHOICES = {
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy", "ymd", "ydm"),
    "ids": ID_CHOICES,
    "dose_with_dv": ("split", "dose", "observation", "both"),
}


@dataclass(frozen=True)
class Settings:
    names: Sequence[str] | None = None
    control: PathLike | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    comment: str | None = None
    sheet: str | None = None
    missing: Sequence[str] = ()
    date: str | bool | None = None
    date_order: str | None = None
    lloq: Limit = None
    uloq: Limit = None
    blq: str | None = None
    ids: str | None = None
    dose_with_dv: str | None = None
    declared: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, **given: Any) -> Settings:
        """From keywords that are options or roles."""
        known = [option.name for option in fields(cls) if option.name != "declared"]
        for name, value in given.items():
            if name not in known and name not in ROLE_NAMES:
                hint = suggestion(name, [*known, *ROLE_NAMES])
                raise OptionError(f"read() has no option or role {name!r}. {hint}")
            if name in CHOICES and value is not None:
                require_choice(name, value, CHOICES[name])
        options = {name: given.pop(name) for name in known if name in given}
        if (separator := options.get("separator")) is not None and len(str(separator)) != 1:
            raise OptionError(f"separator must be one character, not {separator!r}.")
        if (names := options.get("names")) is not None:
            names = names.replace(",", " ").split() if isinstance(names, str) else as_list(names)
            options["names"] = list(map(str, names))
        options["missing"] = tuple(map(str, as_list(options.get("missing"))))
        return cls(**options, declared=normalised(given))

    @property
    def by_subject(self) -> bool:
        """Whether one subject's cells may not change how another's are read.

        The private engines need that. A caller who states the decimal mark is not leaving the
        file's conventions to be inferred, so none is then taken from the file as a whole.
        """
        return self.decimal is not None

    @property
    def censors(self) -> bool:
        return bool(self.blq) or self.lloq is not None or self.uloq is not None

    @property
    def converts(self) -> bool:
        """Whether an option asks for cells to be changed, whatever the format."""
        asked = (self.date, self.date_order, self.ids, self.dose_with_dv)
        return self.censors or bool(self.missing) or any(option is not None for option in asked)


def parse_settings(pairs: Sequence[str]) -> dict[str, Any]:
    """Keywords for `Settings.of`, from NAME=VALUE. A list or mapping that is set again grows."""
    options: dict[str, Any] = {}
    for pair in pairs:
        name, is_pair, text = pair.partition("=")
        if not is_pair or (name := name.strip().replace("-", "_")) in NOT_SETTINGS:
            raise OptionError(f"{pair!r} is no role or reading option as NAME=VALUE.")
        value = _value(name, text)
        before = options.setdefault(name, value)
        if isinstance(before, list) and isinstance(value, list):
            options[name] = list(dict.fromkeys(before + value))
        elif (
            isinstance(before, dict)
            and isinstance(value, dict)
            and before | value == value | before
        ):
            options[name] = before | value
        elif before != value:
            raise OptionError(f"{name} is set twice, to {before!r} and to {value!r}. Keep one.")
    return options


def _value(name: str, text: str) -> Any:
    if text.lower() in ("none", "false") and name != "missing":
        return False if name == "date" and text.lower() == "false" else None
    if name in (*LIST_ROLES, "missing"):
        return [item.strip() for item in text.split(",")]
    if name in ("lloq", "uloq") or text.startswith("{"):
        with suppress(ValueError):
            return json.loads(text) if text.startswith("{") else float(text)
    return "\t" if text == r"\t" else text
