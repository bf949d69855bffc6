"""Checks that every public input shares."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from synpmx_frames.errors import OptionError

LARGEST = 1e15


def store(frozen: Any, **values: Any) -> None:
    """Store the normalised fields of a frozen dataclass."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)


def require_source(public_input: Any) -> None:
    if not isinstance(public_input.source, str) or not public_input.source.strip():
        raise OptionError(
            f"{type(public_input).__name__} needs source=..., saying where its numbers came from: "
            "a paper, a label or the protocol. They must not come from the confidential data."
        )


def number(name: str, value: Any, least: float = -LARGEST, *, positive: bool = False) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not least <= value <= LARGEST or (positive and value <= 0):
        bound = " above 0" if positive else f" of at least {least:g}" if least > -LARGEST else ""
        raise OptionError(f"{name} must be a finite number{bound}, not {value!r}.")
    return float(value)


def is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def number_list(name: str, values: Any, least: float = -LARGEST) -> tuple[float, ...]:
    """A list of numbers; a lone number is a list of one."""
    items = values if is_list(values) else [values]
    return tuple(number(f"Each of {name}", value, least) for value in items)


def interval(name: str, ends: Any, *, positive: bool = False) -> tuple[float, float]:
    pair = number_list(name, ends)
    if len(pair) != 2 or pair[0] >= pair[1] or (positive and pair[0] <= 0):
        order = "0 < lower < upper" if positive else "lower < upper"
        raise OptionError(f"{name} must be (lower, upper) with {order}, not {ends!r}.")
    return pair[0], pair[1]


def instance[Input](name: str, value: Any, kind: type[Input]) -> Input:
    """`value` as a `kind`, which may also be given as its `to_dict()`."""
    if isinstance(value, kind):
        return value
    if isinstance(value, Mapping):
        try:
            return kind(**value)
        except TypeError as error:
            raise OptionError(f"{name} does not describe a {kind.__name__}: {error}") from error
    raise OptionError(f"{name} must be a spx.{kind.__name__}, not {type(value).__name__}.")


def named[Input](name: str, values: Any, kind: type[Input]) -> dict[str, Input]:
    """A mapping from names to inputs of one kind."""
    if values is not None and not isinstance(values, Mapping):
        raise OptionError(f"{name} maps each name to a spx.{kind.__name__}(...).")
    return {str(k): instance(f"{name}[{k!r}]", v, kind) for k, v in (values or {}).items()}
