"""Shares rows among the cores, for work that releases the interpreter lock."""

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def sparing_blas() -> AbstractContextManager[Any]:
    """Leaves half of the cores to others. BLAS's idle threads spin, which slowed training threefold beside XLA's."""
    import scipy.linalg  # noqa: F401  (it brings a second BLAS, which must be loaded to be limited)
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    return blas.limit(limits=min([max(usable_cores() // 2, 1), *(own["num_threads"] for own in blas.info())]))


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "tmpinn")


def in_threads(work: Callable[[int, int], None], rows: int, lanes: int) -> None:
    """Calls `work(first, count)` on slices that cover the rows, each but the last a multiple of `lanes`."""
    cores = usable_cores()
    chunk = lanes * math.ceil(rows / (8 * cores * lanes))
    starts = iter(range(0, rows, chunk))

    def drain() -> None:
        for first in starts:
            work(first, min(chunk, rows - first))

    helpers = [_pool(os.getpid()).submit(drain) for _ in range(min(cores, math.ceil(rows / chunk)) - 1)]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
