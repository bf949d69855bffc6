"""Checks on the arguments that callers give."""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

from synpmx_frames.errors import OptionError, suggestion


def as_list(given: Any) -> list[Any]:
    """An argument that takes one item or several. None is no item."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def require_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if value not in choices:
        raise OptionError(f"{name}={value!r} is not known. {suggestion(value, choices)}")


def require_whole(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def require_between(name: str, value: Any, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or value < low or not value <= high:
        raise OptionError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")


def known_names(option: str, names: Any, known: Sequence[str]) -> list[str]:
    """The names that an option gives, once each, if all are among `known`."""
    listed = list(dict.fromkeys(map(str, as_list(names))))
    present = set(known)
    for name in (name for name in listed if name not in present):
        require_choice(option, name, known)
    return listed
