"""Several threads for blocks of rows, and one for linear algebra on small matrices."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import polars as pl
lazy from threadpoolctl import ThreadpoolController

_lock, _limits, _users = threading.Lock(), ExitStack(), 0


def in_parallel[Item, Done](work: Callable[[Item], Done], items: Sequence[Item]) -> Iterator[Done]:
    """`map` on as many threads as Polars uses, for work that stays inside NumPy."""
    if len(items) < 2:
        yield from map(work, items)
        return
    with single_threaded(), ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        yield from pool.map(work, items)


@contextmanager
def single_threaded() -> Iterator[None]:
    """On a busy machine BLAS threads wait for each other, which made generating 6 times slower.

    The limit is the whole process's. Of calls that overlap, the first sets it and the last lifts
    it: each restoring what it found would leave the limit of 1 in place.
    """
    global _users
    with _lock:
        if not _users:
            _limits.enter_context(_controller(len(sys.modules)).limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limits.close()


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> Any:
    """Finding the BLAS libraries takes milliseconds, and only an import can add one."""
    return ThreadpoolController()
