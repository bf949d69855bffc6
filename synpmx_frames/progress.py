"""One line of progress, on a terminal or in a notebook, for any call that keeps its user waiting.

A timer draws the line, so it also shows while a library is imported or a picture is drawn.
"""

import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from operator import length_hint
from typing import Any

lazy from tqdm import tqdm

QUIET_SECONDS = 0.8  # so that a call either returns within a second or shows that it is running
REFRESH_SECONDS = 0.2
UNCOUNTED, COUNTED = "{desc} [{elapsed}]", "{l_bar}{bar:20}| {n_fmt}/{total_fmt} [{elapsed}]"


@dataclass(eq=False)
class _Loop:
    label: str
    total: int
    done: int = 0


@dataclass
class _Line:
    """There is one for the process, which belongs to the outermost call."""

    in_use: threading.Lock = field(default_factory=threading.Lock)
    loops: list[_Loop] = field(default_factory=list)  # those under way, outermost first
    bar: Any = None


_line = _Line()


@contextmanager
def working(name: str) -> Iterator[None]:
    """Show the line if this block runs long."""
    if not (_is_watched() and _line.in_use.acquire(blocking=False)):
        yield
        return
    is_over, _line.loops = threading.Event(), []
    timer = threading.Thread(target=_keep_drawing, args=(name, is_over), daemon=True)
    with ExitStack() as after:
        after.callback(_line.in_use.release)
        timer.start()
        after.callback(timer.join)
        after.callback(is_over.set)
        yield


def shows_progress[**Options, Item](function: Callable[Options, Item]) -> Callable[Options, Item]:
    """The same for a public call. The accessor's methods need no such mark."""

    @functools.wraps(function)
    def call(*args: Options.args, **kwargs: Options.kwargs) -> Item:
        with working(function.__qualname__):
            return function(*args, **kwargs)

    return call


def progress[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, and count them on the line."""
    loop, loops = _Loop(label, total or length_hint(items)), _line.loops
    loops.append(loop)
    try:
        for item in items:
            yield item
            loop.done += 1
    finally:
        loops.remove(loop)


def erase() -> None:
    """Clear the line, before something else is printed."""
    if (bar := _line.bar) is not None:
        bar.clear()


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def _keep_drawing(name: str, is_over: threading.Event) -> None:
    if is_over.wait(QUIET_SECONDS):
        return
    with tqdm(desc=name, leave=False, bar_format=UNCOUNTED) as bar:
        _line.bar = bar
        while not is_over.wait(REFRESH_SECONDS):
            loop = next((loop for loop in _line.loops if loop.total > 1), None)
            bar.desc, bar.bar_format = name, COUNTED if loop else UNCOUNTED
            if loop:
                bar.desc, bar.n, bar.total = f"{name}: {loop.label}", loop.done, loop.total
            bar.refresh()
    _line.bar = None
