"""The measurements of each group in time order, from the start of its trajectory, in flat arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ...surrogate.model.scope import CLOCK, require_known
from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError, suggest
from ...surrogate.symbolic.graph import Node, free_variables
from ..data.cells import days
from ..data.table import Table
from .noise import Noise


@dataclass(frozen=True)
class Records:
    """Group `g` has the rows `offsets[g]:offsets[g + 1]`, and the first of them is at its `t0`.

    `measured` is NaN where nothing was. `source` is each row's place in the table, or -1 for an added row.
    `given` holds, for each group, the values that `[initial]` takes from the data.
    """

    offsets: np.ndarray
    clock: np.ndarray
    measured: np.ndarray
    inputs: np.ndarray
    source: np.ndarray
    given: np.ndarray
    weights: np.ndarray
    linear: bool

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def group(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @cached_property
    def duration(self) -> np.ndarray:
        """The time to the next row of the group."""
        duration = np.diff(self.clock, append=0)
        duration[self.offsets[1:] - 1] = 0
        return duration

    @cached_property
    def slopes(self) -> np.ndarray:
        if not self.linear:
            return np.zeros_like(self.inputs)
        return np.diff(self.inputs, axis=0, append=0) / np.where(self.duration > 0, self.duration, np.inf)[:, None]

    @cached_property
    def observations(self) -> np.ndarray:
        return np.add.reduceat(np.isfinite(self.measured).sum(axis=1), self.offsets[:-1])

    @cached_property
    def packed(self) -> np.ndarray:
        """Each row as the kernels read it: clock, duration, inputs, slopes, measurements, weights."""
        present = np.isfinite(self.measured)
        parts = self.clock, self.duration, self.inputs, self.slopes, np.where(present, self.measured, 1)
        return np.ascontiguousarray(np.column_stack([*parts, present * self.weights**2]))

    def rows(self, groups: np.ndarray) -> np.ndarray:
        lengths = np.diff(self.offsets)[groups]
        return np.arange(lengths.sum()) + np.repeat(self.offsets[groups] - (np.cumsum(lengths) - lengths), lengths)

    def take(self, groups: np.ndarray) -> Records:
        rows = self.rows(groups)
        offsets = np.append(0, np.cumsum(np.diff(self.offsets)[groups]))
        clock, measured, inputs, source = (
            array[rows] for array in (self.clock, self.measured, self.inputs, self.source)
        )
        return Records(offsets, clock, measured, inputs, source, self.given[groups], self.weights, self.linear)

    def pieces(self, longest: float | np.ndarray) -> np.ndarray:
        return np.maximum(np.ceil(self.duration / longest - 1e-9), 1)

    def refined(self, longest: float | np.ndarray) -> Records:
        """Adds rows without measurements, so that none lasts more than `longest`."""
        pieces = self.pieces(longest).astype(int)
        if pieces.max() == 1:
            return self
        firsts = np.append(0, np.cumsum(pieces))
        parent = np.repeat(np.arange(len(pieces)), pieces)
        elapsed = (np.arange(len(parent)) - firsts[parent]) * (self.duration / pieces)[parent]
        return replace(
            self,
            offsets=firsts[self.offsets],
            clock=self.clock[parent] + elapsed,
            measured=np.where(elapsed[:, None] > 0, np.nan, self.measured[parent]),
            inputs=self.inputs[parent] + elapsed[:, None] * self.slopes[parent],
            source=np.where(elapsed > 0, -1, self.source[parent]),
        )


@dataclass(frozen=True)
class Dataset:
    """`records` has one group for each of `labels`. `rejected` says why each of the other groups cannot be fitted."""

    records: Records
    outputs: tuple[str, ...]
    labels: list[str]
    rejected: dict[str, str]
    order: list[str]
    origins: np.ndarray | None


def given_nodes(system: System) -> list[Node]:
    """What `[initial]` reads besides parameters: columns, inputs and the clock."""
    return [node for node in free_variables(system.initial.values()) if node.label not in system.parameters]


def column_names(system: System) -> list[str]:
    given = [node.label for node in given_nodes(system) if node is not CLOCK]
    return list(dict.fromkeys(["t", *system.outputs, *system.inputs, *given]))


def arrange(
    system: System, table: Table, group: str | None, noise: Noise, sigma: Mapping[str, float], linear: bool
) -> Dataset:
    codes, labels = (np.zeros(table.rows, int), [""]) if group is None else table.labels(_group_column(table, group))
    time_column = table.time_column()
    found = {name: column for name in system.outputs if (column := table.find(name)) is not None}
    if not found:
        table.require(system.outputs[0], "any output, such as ")
    needed = {name: table.require(name, "the input ") for name in system.inputs}
    for node in given_nodes(system):
        if node is not CLOCK:
            needed[node.label] = table.require(node.label, "the name in [initial], ")
    times = table.times(time_column)
    values = {name: table.numbers(column) for name, column in (found | needed).items()}
    outputs = tuple(name for name in found if np.isfinite(values[name]).any())
    if not outputs:
        raise InputError(f"{table.source} has no measurements: every cell of {', '.join(found)} is empty.")
    filled = np.any([np.isfinite(column) for column in values.values()], axis=0)
    for absent, what in ((np.isnan(times), "time"), (codes < 0, group)):
        for row in np.flatnonzero(absent & filled)[:1]:
            raise InputError(f"{table.place(row)} has values and no {what}; fill it in or remove the row.")
    source = np.flatnonzero(np.isfinite(times) & (codes >= 0))
    source = source[np.lexsort((times[source], codes[source]))]
    present, firsts, codes = np.unique(codes[source], return_index=True, return_inverse=True)
    labels = [labels[code] for code in present]
    clock, starts, origins = _clock(system, table, time_column, times[source], codes, firsts)

    added = np.flatnonzero(clock[firsts] > starts)
    clock = np.insert(clock, firsts[added], starts[added])
    source, codes = np.insert(source, firsts[added], -1), np.insert(codes, firsts[added], added)
    offsets = np.searchsorted(codes, np.arange(len(labels) + 1))
    values = {name: np.append(column, np.nan)[source] for name, column in values.items()}
    measured = np.column_stack([values[name] for name in outputs])
    values |= {name: _filled(values[name], clock, offsets, codes, linear) for name in needed}
    values[CLOCK.label] = clock

    problems: dict[int, str] = {}
    for row in np.flatnonzero(clock < starts[codes])[::-1]:
        problems[codes[row]] = f"{table.place(source[row])} is earlier than t0; set an earlier t0 or remove the row."
    for row, i in np.argwhere(np.isfinite(measured) & ~noise.allows(measured))[::-1]:
        problems[codes[row]] = (
            f"{table.place(source[row])}: {outputs[i]} is {measured[row, i]:g}, but {noise.requirement}."
        )
    for name in needed:
        empty = np.flatnonzero(np.isnan(values[name][offsets[:-1]]))
        problems |= dict.fromkeys(empty, f"{name} has no value; fill in its column of {table.source}.")
    inputs = np.reshape([values[name] for name in system.inputs], (-1, len(clock))).T
    given = np.reshape([values[node.label][offsets[:-1]] for node in given_nodes(system)], (-1, len(labels))).T
    records = Records(offsets, clock, measured, inputs, source, given, _weights(system, outputs, sigma), linear)
    problems |= dict.fromkeys(np.flatnonzero(records.observations == 0), "There are no measurements.")
    if len(problems) == len(labels):
        raise InputError(problems[0])
    kept = np.setdiff1d(np.arange(len(labels)), list(problems))
    rejected = {labels[code]: problem for code, problem in problems.items()}
    origins = None if origins is None else origins[kept]
    return Dataset(records.take(kept), outputs, [labels[code] for code in kept], rejected, labels, origins)


def _group_column(table: Table, group: str) -> int:
    if (column := table.find(group)) is None:
        raise InputError(f"--group: {table.source} has no column {group!r}. {suggest(group, table.header)}")
    return column


def _clock(
    system: System, table: Table, column: int, times: np.ndarray, codes: np.ndarray, firsts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each row's clock, each group's clock at its start, and with dates the day from which each group counts."""
    t0, heading = system.spec.t0, f"the column {table.header[column]} of {table.source}"
    if table.holds_dates(column):
        if isinstance(t0, float):
            raise InputError(f"t0 is a number, but {heading} holds dates; give a date, as in --t0 1978-01-21.")
        origins = times[firsts] if t0 is None else days(pd.Series([t0])).repeat(len(firsts))
        return times - origins[codes], np.zeros(len(firsts)), origins
    if isinstance(t0, str):
        raise InputError(f"t0 is a date, but {heading} holds numbers; write dates there, or give a number as --t0.")
    return times, times[firsts] if t0 is None else np.full(len(firsts), t0), None


def _filled(values: np.ndarray, clock: np.ndarray, offsets: np.ndarray, codes: np.ndarray, linear: bool) -> np.ndarray:
    """Gaps are held or interpolated within each group. Before its first value, that value stands."""
    rows, known = np.arange(len(values)), np.isfinite(values)
    before = np.maximum.accumulate(np.where(known, rows, -1))
    after = np.minimum.accumulate(np.where(known, rows, len(rows))[::-1])[::-1]
    has_before, has_after = before >= offsets[codes], after < offsets[codes + 1]
    before = np.where(has_before, before, np.where(has_after, after, rows))
    after = np.where(has_after & linear, after, before)
    gap = clock[after] - clock[before]
    return values[before] + (values[after] - values[before]) * (clock - clock[before]) / np.where(gap > 0, gap, np.inf)


def _weights(system: System, outputs: tuple[str, ...], sigma: Mapping[str, float]) -> np.ndarray:
    require_known("--sigma", sigma, system.outputs, "output")
    for name in outputs if sigma else ():
        if not 1e-150 < sigma.get(name, 0) < 1e150:
            raise InputError(f"--sigma: give a positive number for every measured output, and so for {name}.")
    return np.array([1 / sigma.get(name, 1) for name in outputs])
