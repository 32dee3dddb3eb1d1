"""Walks blocks of trajectories down their rows, one pass of the row's program at a time. This is procedure code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ....surrogate.symbolic.graph import Condition, Node, apply, minimum
from ....surrogate.symbolic.procedure import Array, Index, as_index, local, loop, run, scratch
from ....surrogate.symbolic.program import Program
from .packing import Change
from .row import Pass

# Trajectories that run side by side, if each takes one lane and if it takes several. They fit the first cache.
_BLOCK, _BLOCK_OF_WIDE = 32, 8
# Idle lanes fill up the last register, since a kernel moves a part of one far more slowly than a whole one.
_REGISTER = 4


class Batch(NamedTuple):
    """Point i has the unknowns `values[i]`. It is run on `members` consecutive groups, from `groups[i]` on.

    Each such run is a trajectory. The first three are those of `Packed`, and operations are added to `work[groups[i]]`.
    """

    rows: Array
    courses: Array
    changes: Array
    pull: Array
    work: Array
    members: Node
    values: Array
    groups: Array
    gains: Array


def batch_shapes(row: Pass) -> dict[str, Any]:
    """The arguments of an `Entry` that make a `Batch`."""
    return {
        "rows": (None, len(row.program.inputs["row"])),
        "courses": (None, 2 + len(row.changes)),
        "changes": (None, len(Change._fields)),
        "pull": (len(row.program.inputs["pull"]),),
        "work": (None,),
        "members": float,
        "values": (None, row.layout.unknowns),
        "groups": (None,),
        "gains": (None,),
    }


def block_size(width: int) -> int:
    return _BLOCK if width == 1 else _BLOCK_OF_WIDE


class Walk:
    """A trajectory takes `width` lanes. `lanes` has an array `(size, lanes)` for each group of the `programs`."""

    def __init__(self, row: Pass, programs: Sequence[Program], width: int, batch: Batch) -> None:
        self.layout, self.state, self.width, self.batch, self.size = (
            row.layout,
            row.state,
            width,
            batch,
            block_size(width),
        )
        groups = {name: nodes for each in programs for name, nodes in {**each.inputs, **each.outputs}.items()}
        self.lanes = {name: scratch(len(nodes), self.size * width) for name, nodes in groups.items() if nodes}
        self._points, self._firsts, self._ends, self._cursors = (scratch(self.size) for _ in range(4))
        self._sources = scratch(len(self.layout.slots)).assign(np.array(self.layout.sources, float))
        columns = [row.program.inputs["row"].index(node) for node in row.row["links"]]
        self._links = list(zip(self.layout.linked, columns, strict=True))
        self._idle = (batch.rows.shape[0] - 1).real

    @contextmanager
    def blocks(self) -> Iterator[Index]:
        """A loop over the blocks, which gives the first trajectory of each and sets their `count`."""
        batch = self.batch
        total = batch.members * batch.values.shape[0].real
        with loop(as_index((total + self.size - 1) / self.size)) as block:
            self.count = as_index(minimum(total - self.size * block.real, self.size))
            for name in ("state", "tangents", "values", "row", "changes", "gain"):
                if name in self.lanes:
                    self.lanes[name][:] = 0
            with loop(self.count) as i:
                trajectory = (self.size * block + i).real
                self._points[i] = point = apply("floor", (trajectory + 0.5) / batch.members)
                self._begin(
                    i, batch.courses[as_index(batch.groups[self.point(i)] + trajectory - point * batch.members)]
                )
            yield self.size * block

    def point(self, i: Index) -> Index:
        return as_index(self._points[i])

    def is_running(self, i: Index) -> Condition:
        return self._cursors[i] < self._idle

    def is_at_row(self, i: Index) -> Condition | bool:
        return ~(self._read(i, self.state.between[0]) > 0) if self.state.between else True

    def rows_done(self, i: Index) -> Node:
        return self._cursors[i] - self._firsts[i]

    def load(self, is_wanted: Any = lambda point: True) -> Node:
        """Gives the lanes the data of their next pass, and counts the trajectories that have one."""
        batch, running, size = self.batch, local(0.0), len(Change._fields)
        with loop(self.count) as i:
            cursor = self._read(i, self.state.row_cursor[0])
            goes_on = (cursor < self._ends[i]) & is_wanted(self.point(i))
            running.value += goes_on.choose(1, 0)
            self._cursors[i] = goes_on.choose(cursor, self._idle)
            row = batch.rows[as_index(self._cursors[i])]
            self._own("row", i)[:] = row[:, None]
            for j, entry in enumerate(self.state.change_cursors):
                self._own("changes", i)[j * size : (j + 1) * size] = batch.changes[as_index(self._read(i, entry))][
                    :, None
                ]
            for slot, column in self._links:
                self._own("values", i)[slot] = batch.values[self.point(i), as_index(row[column])]
        return running.value

    def run(self, program: Program) -> None:
        count = _REGISTER * as_index((self.width * self.count.real + _REGISTER - 0.5) / _REGISTER)
        by_lane = {name: array.T[:count] for name, array in self.lanes.items()} | {"pull": self.batch.pull}
        run(program, by_lane, {name: array for name, array in by_lane.items() if name in program.outputs})

    def charge(self, i: Index, factor: float = 1) -> None:
        """Adds the operations of this pass to the work of the trajectory's group."""
        self.batch.work[as_index(self.batch.groups[self.point(i)])] += factor * self.lanes["work"][0, self.width * i]

    def advance(self) -> None:
        self.lanes["state"][:] = self.lanes["following"]
        if "tangents" in self.lanes:
            self.lanes["tangents"][:] = self.lanes["following_tangents"]

    def follow_links(self, i: Index) -> None:
        """Makes `unknown` true for the row of this trajectory."""
        for slot, column in self._links:
            self._sources[slot] = self.lanes["row"][column, self.width * i]

    def unknown(self, slot: Node) -> Index:
        """The one that a slot holds."""
        return as_index(self._sources[as_index(slot)])

    def _own(self, group: str, i: Index) -> Array:
        """The lanes of one trajectory, as `(size, width)`."""
        return self.lanes[group][:, self.width * i : self.width * i + self.width]

    def _read(self, i: Index, entry: Node) -> Node:
        return self.lanes["state"][self.state.nodes().index(entry), self.width * i]

    def _begin(self, i: Index, course: Array) -> None:
        first, end, *first_changes = course.nodes()
        self._firsts[i], self._ends[i] = first, end
        cursors = [*self.state.row_cursor, *self.state.change_cursors]
        for entry, cursor in zip(cursors, [first, *first_changes], strict=True):
            self._own("state", i)[self.state.nodes().index(entry)] = cursor
        self._own("gain", i)[0] = self.batch.gains[self.point(i)]
        if len(self._sources):
            with loop(len(self._sources)) as slot:
                self._own("values", i)[slot] = self.batch.values[self.point(i), self.unknown(slot.real)]
