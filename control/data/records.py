"""The rows of each group in time order, from the start of its trajectory, in flat arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Records:
    """Group `g` has the rows `offsets[g]:offsets[g + 1]`. At each row the outputs are measured, and then doses given.

    A group's first row is at its `t0`, or at -inf for a start at rest. Rows at +inf are measured at rest.

    - `measured` is NaN where nothing was. `censoring` is -1 or 1 where it is a limit that the value lay below or above.
    - `weights` are 1/sigma, for each output or for each row and output.
    - `source` is each row's place in the table, or -1 for an added row.
    - `columns` holds, by name, what formulas read from the table besides the inputs.
    - `dosed` says which entries of `[doses]` a row applies, at `infusion_rate`, or at once where that is 0.
    """

    offsets: np.ndarray
    clock: np.ndarray
    measured: np.ndarray
    censoring: np.ndarray
    weights: np.ndarray
    inputs: np.ndarray
    linear: bool
    source: np.ndarray
    columns: Mapping[str, np.ndarray]
    dosed: np.ndarray
    infusion_rate: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def group(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @cached_property
    def duration(self) -> np.ndarray:
        """The time to the next row of the group."""
        following = np.append(self.clock[1:], 0)
        following[self.offsets[1:] - 1] = self.clock[self.offsets[1:] - 1]
        return np.subtract(following, self.clock, out=np.zeros(len(self.clock)), where=following != self.clock)

    @cached_property
    def slopes(self) -> np.ndarray:
        if not self.linear:
            return np.zeros_like(self.inputs)
        return np.diff(self.inputs, axis=0, append=0) / np.where(self.duration > 0, self.duration, np.inf)[:, None]

    @cached_property
    def observations(self) -> np.ndarray:
        return np.add.reduceat(np.isfinite(self.measured).sum(axis=1), self.offsets[:-1])

    def rows(self, groups: np.ndarray) -> np.ndarray:
        lengths = np.diff(self.offsets)[groups]
        return np.arange(lengths.sum()) + np.repeat(self.offsets[groups] - (np.cumsum(lengths) - lengths), lengths)

    def take(self, groups: np.ndarray) -> Records:
        return self.select(self.rows(groups), np.append(0, np.cumsum(np.diff(self.offsets)[groups])))

    def select(self, rows: np.ndarray, offsets: np.ndarray) -> Records:
        """These rows, in the groups that `offsets` mark."""
        by_row = ["clock", "measured", "censoring", "inputs", "source", "dosed", "infusion_rate"]
        by_row += ["weights"] * (self.weights.ndim == 2 and len(self.weights) == len(self.clock))
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, offsets=offsets, columns=columns, **{name: getattr(self, name)[rows] for name in by_row})

    def without(self, rows: np.ndarray, outputs: np.ndarray) -> Records:
        """With these measurements left out."""
        measured = self.measured.copy()
        measured[rows, outputs] = np.nan
        return replace(self, measured=measured)

    def pieces(self, longest: float | np.ndarray) -> np.ndarray:
        """Into how many parts of at most `longest` each row's duration falls. The way to rest is one part."""
        return np.maximum(np.ceil(np.where(np.isinf(self.duration), 0, self.duration) / longest - 1e-9), 1)

    def refined(self, longest: float | np.ndarray) -> Records:
        """Adds rows without measurements, so that none lasts more than `longest`."""
        pieces = self.pieces(longest).astype(int)
        if pieces.max() == 1:
            return self
        after = np.repeat(np.arange(len(pieces)), pieces - 1)
        share = (np.arange(len(after)) - np.searchsorted(after, after) + 1) / pieces[after]
        return self.inserted(after, self.clock[after] + share * self.duration[after])[0]

    def with_times(self, times: np.ndarray) -> tuple[Records, np.ndarray]:
        """Adds a row without measurements at each of `times`, in every group, after the doses of that time.

        Also returns the added rows, as `(groups, times)`. No time may lie before a group's start.
        """
        times = np.asarray(times, float)
        records, rows = self.inserted_at(np.arange(len(self)).repeat(len(times)), np.tile(times, len(self)))
        return records, rows.reshape(len(self), len(times))

    def inserted_at(self, groups: np.ndarray, times: np.ndarray) -> tuple[Records, np.ndarray]:
        """Like `inserted`, with each new row after all those of its group up to its time."""
        count = len(self.clock)
        order = np.lexsort((np.append(self.clock, times), np.append(self.group, groups)))
        last_old = np.maximum.accumulate(np.where(order < count, order, 0))
        after = np.empty(len(times), int)
        after[order[order >= count] - count] = last_old[order >= count]
        return self.inserted(np.maximum(after, self.offsets[groups]), times)

    def inserted(self, after: np.ndarray, times: np.ndarray) -> tuple[Records, np.ndarray]:
        """With a row at each of `times`, which has no measurement and no dose, and where those rows are.

        Each carries on the inputs and columns of the row that it comes `after`.
        """
        count = len(self.clock)
        parent, clock = np.append(np.arange(count), after), np.append(self.clock, times)
        order = np.lexsort((clock, np.arange(len(parent)) >= count, parent))
        records = self.select(parent[order], np.searchsorted(parent[order], self.offsets))
        rows = np.argsort(order)[count:]
        records.clock[rows], records.source[rows] = times, -1
        records.measured[rows], records.censoring[rows] = np.nan, 0
        records.dosed[rows], records.infusion_rate[rows] = False, 0
        if self.linear:
            elapsed = np.nan_to_num(times - self.clock[after], posinf=0)
            records.inputs[rows] += elapsed[:, None] * self.slopes[after]
        return records, rows


def filled(values: np.ndarray, clock: np.ndarray, groups: np.ndarray, linear: bool = False) -> np.ndarray:
    """A gap takes a value given for the same time, and is else held or interpolated within its group.

    Before a group's first value, that value stands. Rows are in order of `groups` and then of `clock`.
    """
    if not np.isnan(values).any():
        return values
    instants = np.append(0, np.cumsum((clock[1:] != clock[:-1]) | (groups[1:] != groups[:-1])))
    values = values[_neighbours(values, instants)[0]]
    before, after = _neighbours(values, groups)
    between = linear & np.isfinite(clock[before]) & np.isfinite(clock[after]) & (clock[after] > clock[before])
    with np.errstate(invalid="ignore", divide="ignore"):
        share = np.where(between, (clock - clock[before]) / (clock[after] - clock[before]), 0)
    return values[before] + share * (values[after] - values[before])


def _neighbours(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest rows of each row's group that have a value, before and after it. One stands in for the other."""
    rows, known = np.arange(len(values)), np.isfinite(values)
    before = np.maximum.accumulate(np.where(known, rows, 0))
    after = np.minimum.accumulate(np.where(known, rows, len(rows) - 1)[::-1])[::-1]
    has_before, has_after = (known[near] & (groups[near] == groups) for near in (before, after))
    before = np.where(has_before, before, np.where(has_after, after, rows))
    return before, np.where(has_after, after, before)
