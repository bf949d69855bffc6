"""Several threads for blocks of rows, and one for linear algebra on small matrices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import polars as pl

Item = TypeVar("Item")
Done = TypeVar("Done")


def in_parallel(work: Callable[[Item], Done], items: Sequence[Item]) -> Iterator[Done]:
    """`map` on as many threads as Polars uses, for work that stays inside NumPy."""
    if len(items) < 2:
        yield from map(work, items)
        return
    with single_threaded(), ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        yield from pool.map(work, items)


@contextmanager
def single_threaded() -> Iterator[None]:
    """On a busy machine BLAS threads wait for each other, which made generating 6 times slower."""
    with _controller().limit(limits=1, user_api="blas"):
        yield


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
