"""The loop over the rows: runs the program of a pass on many trajectories at once, and sums the normal equations."""

from __future__ import annotations

import functools

import numpy as np

from ....surrogate.native.executable import Executable
from ....surrogate.symbolic.graph import ZERO, Node, apply, minimum
from ....surrogate.symbolic.procedure import (
    Array,
    Entry,
    Index,
    Module,
    Workspace,
    as_index,
    is_finite,
    leave,
    local,
    loop,
    outer,
    run,
    scratch,
    table,
    when,
)
from .layout import Derivatives, Layout
from .packing import Change
from .row import Pass
from .sensitivities import with_sensitivities
from .stages import Stage

# Trajectories that run side by side, if each takes one lane and if it takes several. They fit the first cache.
_BLOCK, _BLOCK_OF_WIDE = 32, 8
# Up to this many channels times unknowns, each has code of its own, with no table of indices to look up.
_MOST_WRITTEN_OUT = 48
# More passes than any table within the limits needs.
_MOST_PASSES = 2**40


@functools.lru_cache(maxsize=64)
def compiled(layout: Layout, stage: Stage, derivatives: Derivatives, pulls: bool) -> Executable:
    """Its entry "shoot" takes the arguments of `Shooting.shoot`."""
    shooting = Shooting(layout, stage, derivatives, pulls)
    q = layout.unknowns if derivatives != "none" else 0
    entry = Entry(
        shooting.shoot,
        rows=(None, sum(layout.row_fields.values())),
        courses=(None, 2 + len(layout.system.delays)),
        changes=(None, len(Change._fields)),
        pull=(shooting.sizes["pull"],),
        work=(None,),
        members=float,
        values=(None, layout.unknowns),
        groups=(None,),
        gains=(None,),
        sums=(None, 2 + q + q * q),
        places=(None,),
        seen=(None, shooting.sizes["seen"]),
        slopes=(None, len(layout.outputs) * q),
    )
    return Executable(Module(Workspace(), shoot=entry))


class Shooting:
    """Each group of the program is an array `(size, lanes)`, so that neighbouring lanes are neighbours in memory."""

    def __init__(self, layout: Layout, stage: Stage, derivatives: Derivatives, pulls: bool) -> None:
        row = Pass(layout, stage.flow(layout), pulls)
        self.layout, self.state = layout, row.state
        self.sensitivities = with_sensitivities(row, derivatives, stage.is_rough)
        self.program = program = self.sensitivities.program
        self.sizes = {name: len(nodes) for name, nodes in {**program.inputs, **program.outputs}.items()}
        self.width = len(self.sensitivities.columns)
        self.block = _BLOCK if self.width == 1 else _BLOCK_OF_WIDE
        self.is_small = not layout.linked and self.sizes["scores"] * layout.unknowns <= _MOST_WRITTEN_OUT
        self.link_columns = [program.inputs["row"].index(node) for node in row.row["links"]]

    def shoot(
        self,
        rows: Array,
        courses: Array,
        changes: Array,
        pull: Array,
        work: Array,
        members: Node,
        values: Array,
        groups: Array,
        gains: Array,
        sums: Array,
        places: Array,
        seen: Array,
        slopes: Array,
    ) -> None:
        """Point i has the unknowns `values[i]`. It is run on `members` consecutive groups, from `groups[i]` on.

        Its cost, misfit, gradient and curvature are added to `sums[i]`, and its operations to `work[groups[i]]`.
        Unless they are empty, `seen` takes the outputs and the states and `slopes` the derivatives of the outputs, with
        the rows of trajectory j from `places[j]` on.
        """
        self.lanes = {name: scratch(size, self.block * self.width) for name, size in self.sizes.items() if size}
        self.points, self.firsts, self.ends, self.cursors = (scratch(self.block) for _ in range(4))
        self.sources, idle, tracing = scratch(len(self.layout.slots)), rows.shape[0] - 1, seen.shape[0] > 0
        self.sources[:] = np.array(self.layout.sources, float)
        if "seeds" in self.lanes:
            self.lanes["seeds"][:] = table(np.tile(self.sensitivities.seeds, self.block))
        total = members * values.shape[0].real
        with loop(as_index((total + self.block - 1) / self.block)) as block:
            count = as_index(minimum(total - self.block * block.real, self.block))
            for name in ("state", "tangents"):
                if name in self.lanes:
                    self.lanes[name][:] = 0
            with loop(count) as i:
                trajectory = (self.block * block + i).real
                self.points[i] = point = apply("floor", (trajectory + 0.5) / members)
                course = courses[as_index(groups[as_index(point)] + trajectory - point * members)]
                self._begin(i, course, values[as_index(point)], gains[as_index(point)])
            with loop(_MOST_PASSES):
                running = local(0.0)
                with loop(count) as i:
                    point, cursor = as_index(self.points[i]), self._read(i, self.state.row_cursor[0])
                    goes_on = (cursor < self.ends[i]) & (tracing | is_finite(sums[point, 0]))
                    running.value += goes_on.choose(1, 0)
                    self.cursors[i] = goes_on.choose(cursor, idle.real)
                    self._load(i, rows[as_index(self.cursors[i])], changes, values[point])
                with when(running.value < 1):
                    leave()
                self._pass(count, pull)
                with loop(count) as i, when(self.cursors[i] < idle.real):
                    point = as_index(self.points[i])
                    work[as_index(groups[point])] += self.lanes["work"][0, self.width * i]
                    with when(~(self._read(i, self.state.between[0]) > 0) if self.state.between else 1):
                        place = local(-1.0)
                        with when(tracing):
                            place.value = places[self.block * block + i] + self.cursors[i] - self.firsts[i]
                        self._collect(self.width * i, sums[point], seen, slopes, place.value)
                self.lanes["state"][:] = self.lanes["following"]
                if "tangents" in self.lanes:
                    self.lanes["tangents"][:] = self.lanes["following_tangents"]

    def _own(self, group: str, trajectory: Index) -> Array:
        """The lanes of one trajectory, as `(size, width)`."""
        return self.lanes[group][:, self.width * trajectory : self.width * trajectory + self.width]

    def _read(self, trajectory: Index, entry: Node) -> Node:
        return self.lanes["state"][self.state.nodes().index(entry), self.width * trajectory]

    def _begin(self, i: Index, course: Array, values: Array, gain: Node) -> None:
        first, end, *first_changes = course.nodes()
        self.firsts[i], self.ends[i] = first, end
        cursors = [*self.state.row_cursor, *self.state.change_cursors]
        for entry, cursor in zip(cursors, [first, *first_changes], strict=True):
            self._own("state", i)[self.state.nodes().index(entry)] = cursor
        self._own("gain", i)[0] = gain
        with loop(len(self.sources)) as slot:
            self._own("values", i)[slot] = values[as_index(self.sources[slot])]

    def _load(self, i: Index, row: Array, changes: Array, values: Array) -> None:
        """Gives a trajectory's lanes the data of its next pass."""
        self._own("row", i)[:] = row[:, None]
        size = len(Change._fields)
        for j, cursor in enumerate(self.state.change_cursors):
            change = changes[as_index(self._read(i, cursor))]
            self._own("changes", i)[j * size : (j + 1) * size] = change[:, None]
        for slot, column in zip(self.layout.linked, self.link_columns, strict=True):
            self._own("values", i)[slot] = values[as_index(row[column])]

    def _pass(self, count: Index, pull: Array) -> None:
        by_lane = {name: array.T[: self.width * count] for name, array in self.lanes.items()} | {"pull": pull}
        run(self.program, by_lane, {name: array for name, array in by_lane.items() if name in self.program.outputs})

    def _collect(self, lane: Index, sums: Array, seen: Array, slopes: Array, place: Node) -> None:
        """Adds one trajectory's row to its sums. With a `place` of 0 or more, also writes its trace."""
        lanes, q = self.lanes, self.layout.unknowns
        sums[:2] += lanes["totals"][:, lane]
        with when(place > -1):
            seen[as_index(place)] = lanes["seen"][:, lane]
        if not self.sizes["scores"]:
            return
        gradient, curvature = sums[2 : 2 + q], sums[2 + q :].reshape(q, q)
        for slot, column in zip(self.layout.linked, self.link_columns, strict=True):
            self.sources[slot] = lanes["row"][column, lane]
        if self.is_small:
            for channel in range(self.sizes["scores"]):
                self._add_channel(channel, lane, gradient, curvature, slopes, place)
        else:
            with loop(self.sizes["scores"]) as index:
                self._add_channel(index, lane, gradient, curvature, slopes, place)

    def _add_channel(
        self, channel: Index | int, lane: Index, gradient: Array, curvature: Array, slopes: Array, place: Node
    ) -> None:
        q, outputs = self.layout.unknowns, len(self.layout.outputs)
        score, information = self.lanes["scores"][channel, lane], self.lanes["information"][channel, lane]
        counts, traced = information + abs(score) > 0, (slopes.shape[0] > 0) & (channel < outputs)
        with when(counts | traced):
            slope = self._slope(channel, lane)
            with when(traced):
                slopes[as_index(place)].reshape(outputs, q)[as_index(Index.of(channel).real, outputs)] = slope
            with when(counts):
                gradient += score * slope
                if self.is_small:
                    curvature += outer(information * slope, slope)
                else:
                    with loop(q) as j, when(abs(slope[j]) > 0):
                        curvature[j] += (information * slope[j]) * slope

    def _slope(self, channel: Index | int, lane: Index) -> Array:
        """The derivatives of a channel in all unknowns. Padding has a slope of 0, and so may go to any slot."""
        slope, q = scratch(self.layout.unknowns), self.layout.unknowns
        columns, direct_slots = np.maximum(self.sensitivities.columns, 0), self.sensitivities.direct_slots
        count, direct_count = columns.shape[1], direct_slots.shape[1]
        if isinstance(channel, int):
            entries = [ZERO] * q
            for (part, i), slot in np.ndenumerate(columns):
                entries[slot] += self._carried_slope(count * channel + i, lane, part)
            for i, slot in enumerate(direct_slots[channel]):
                entries[slot] += self.lanes["direct"][direct_count * channel + i, lane]
            return slope.assign(entries)

        def add(slot: Node, value: Node) -> None:
            slope[as_index(self.sources[as_index(slot)])] += value

        slope[:] = 0
        if count:
            with loop(self.width) as part, loop(count) as j:
                add(table(columns)[part, j], self._carried_slope(count * channel + j, lane, part))
        if direct_count:
            with loop(direct_count) as j:
                add(table(direct_slots)[channel, j], self.lanes["direct"][direct_count * channel + j, lane])
        return slope

    def _carried_slope(self, entry: Index | int, lane: Index, part: Index | int) -> Node:
        slopes = self.lanes["slopes"][entry]
        if "reciprocal" in self.lanes:
            return (slopes[lane + part] - slopes[lane]) * self.lanes["reciprocal"][0, lane + part]
        return slopes[lane + part]
