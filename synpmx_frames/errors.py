"""The library's errors and its warning, with helpers that word them alike."""

import contextlib
import difflib
import functools
import inspect
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from synpmx_frames.progress import erase

SHOWN = 5
# The decorators of the last two stand between our own calls.
WITHIN_LIBRARY = (str(Path(__file__).parent), contextlib.__file__, functools.__file__)


class PmxError(ValueError):
    """Base class of every error that this library raises on purpose."""


class RoleError(PmxError):
    """A role is missing, ambiguous, or names a column that is not there."""


class ValidationError(PmxError):
    """The table's values break a rule. `findings` holds the details, where there are any."""

    def __init__(self, message: str, findings: Any = None) -> None:
        super().__init__(message)
        self.findings = findings


class OptionError(PmxError):
    """An argument is unknown or has an impossible value."""


class LimitError(PmxError):
    """The input is past a documented size limit."""


class GenerationError(PmxError):
    """The table is valid, but nothing can be generated from it safely."""


class FileError(PmxError):
    """A file or stored object cannot be read or written as it stands."""


class PrivacyError(PmxError):
    """A differentially private engine refuses to run, or a release is missing."""


class PmxWarning(UserWarning):
    """Something was left out or assumed."""


def warn(message: str) -> None:
    """Warn at the caller's own line, however deep in the library we are."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(WITHIN_LIBRARY):
        frame, level = frame.f_back, level + 1
    erase()
    warnings.warn(message, PmxWarning, stacklevel=level)


def listing(items: Iterable[Any], shown: int = SHOWN) -> str:
    """The first few items, then how many more there are."""
    items = list(items)
    more = f" and {len(items) - shown:,} more" if len(items) > shown else ""
    return ", ".join(map(str, items[:shown])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def suggestion(word: Any, known: Iterable[str]) -> str:
    """A sentence offering the nearest known word, or else all of them."""
    by_lower = {name.lower(): name for name in known}
    if near := difflib.get_close_matches(str(word).lower(), by_lower, n=1):
        return f"Did you mean {by_lower[near[0]]!r}?"
    return f"Choose from: {listing(by_lower.values(), 30)}."
