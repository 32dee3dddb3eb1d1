"""Runs the procedure of `forward.compiled` on a batch of points, on all cores if the batch is worth it."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

import numpy as np

from ....surrogate.native.executable import Executable
from ....surrogate.support.threads import in_threads, usable_cores
from .packing import Packed
from .walk import block_size

# Waking a thread and waiting for it take about a fifth of this.
_THREADED_SECONDS = 1e-3
# The first batch has no forecast of its time, but one of this many blocks is long for any model.
_MANY_BLOCKS = 32


class Tracing(NamedTuple):
    """The last three arguments of the procedure. `places` has an entry for each trajectory."""

    places: np.ndarray
    seen: np.ndarray
    slopes: np.ndarray


class Runner:
    """No trajectory depends on its neighbours in a batch, so the results are the same however the batch is cut."""

    def __init__(
        self, code: Executable, packed: Packed, pull: np.ndarray, work: np.ndarray, members: int, no_trace: Tracing
    ) -> None:
        self._code, self._table, self._work, self._members = code, (*packed, pull), work, members
        self._shoot = code.bind("shoot", code.memory(), *self._table, work, members)
        self._no_trace, self._cores, self._seconds_a_point = no_trace, usable_cores(), 0.0

    def __call__(
        self, values: np.ndarray, groups: np.ndarray, gains: np.ndarray, sums: np.ndarray, trace: Tracing | None
    ) -> None:
        count, trace, began = len(values), trace or self._no_trace, time.perf_counter()
        is_long = count * self._seconds_a_point > _THREADED_SECONDS or count > _MANY_BLOCKS * block_size(1)
        threads = min(self._cores, count) if is_long else 1
        if threads > 1:
            self._in_threads(values, groups, gains, sums, trace)
        else:
            self._shoot(values, groups, gains, sums, *trace)
        self._seconds_a_point = (time.perf_counter() - began) * threads / max(count, 1)

    def _in_threads(
        self, values: np.ndarray, groups: np.ndarray, gains: np.ndarray, sums: np.ndarray, trace: Tracing
    ) -> None:
        code, members, works = self._code, self._members, []

        def run(first: int, count: int) -> None:
            own, work = slice(first, first + count), np.zeros_like(self._work)
            points = values[own], groups[own], gains[own], sums[own]
            own_trace = trace._replace(places=trace.places[first * members : (first + count) * members])
            code.call("shoot", code.memory(), *self._table, work, members, *points, *own_trace)
            works.append(work)

        in_threads(run, len(values), min(math.ceil(block_size(1) / members), math.ceil(len(values) / self._cores)))
        self._work += sum(works)
