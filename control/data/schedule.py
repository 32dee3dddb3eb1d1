"""Values over time from a table, such as set-points and disturbances."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...surrogate.support.errors import InputError
from .records import filled
from .table import read_table
from .times import Reading, date_ticks, read_times


@dataclass(frozen=True)
class Schedule:
    """Each value holds from its time to the next. The first also holds before, and the last for ever."""

    times: np.ndarray
    values: dict[str, np.ndarray]
    reading: Reading

    def at(self, times: Any) -> dict[str, np.ndarray]:
        # A time that is a sum of periods may fall short of its row by rounding.
        rows = np.searchsorted(self.times, times + 1e-12 * np.abs(times), side="right") - 1
        return {name: values[np.maximum(rows, 0)] for name, values in self.values.items()}


def read_schedule(data: Any, names: Sequence[str], t0: float | str | None = None, **reading: Any) -> Schedule:
    """The columns that the table has of `names`. Dates count from `t0` if that is a date, and else from the first."""
    table = read_table(data, ["t", *names], **reading)
    times = read_times(table)
    if not any(map(table.has, names)):
        table.widen(names)
    values = {name: table.numbers(column) for name in names if (column := table.find(name)) is not None}
    values = {name: column for name, column in values.items() if np.isfinite(column).any()}
    if not values:
        raise table.lacks(names[0], "any value, such as ")
    used = np.logical_or.reduce(np.isfinite(list(values.values())))
    for row in np.flatnonzero(used & ~np.isfinite(times.ticks))[:1]:
        raise InputError(f"{table.place(row)} has values and no time; fill it in or remove the row.")
    table.leave_out(~used, "no value")
    rows = np.flatnonzero(used)[np.argsort(times.ticks[used], kind="stable")]
    origin = 0.0 if times.kind != "date" else date_ticks(t0) if isinstance(t0, str) else times.ticks[rows[0]]
    clock = (times.ticks[rows] - origin) / times.ticks_per_unit
    held = {name: filled(column[rows], clock, np.zeros(len(rows))) for name, column in values.items()}
    return Schedule(clock, held, times.describe(table, origin if times.kind == "date" else clock[0], len(rows)))
