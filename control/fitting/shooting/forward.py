"""The procedure that sums the normal equations along the rows, from sensitivities that are carried forward."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ....surrogate.native.executable import Executable
from ....surrogate.symbolic.graph import ZERO, Node
from ....surrogate.symbolic.procedure import (
    Array,
    Entry,
    Index,
    Module,
    Workspace,
    as_index,
    is_finite,
    leave,
    loop,
    outer,
    scratch,
    table,
    when,
)
from ...stored import stored
from .layout import Derivatives, Layout
from .row import Pass
from .sensitivities import Sensitivities, with_sensitivities
from .stages import Stage
from .walk import Batch, Walk, batch_shapes

# Up to this many channels times unknowns, each has code of its own, with no table of indices to look up.
_MOST_WRITTEN_OUT = 48
# More passes than any table within the limits needs.
_MOST_PASSES = 2**40


@functools.lru_cache(maxsize=64)
def compiled(layout: Layout, stage: Stage, derivatives: Derivatives, pulls: bool) -> Executable:
    """Its entry "shoot" takes a `Batch`, and then four arrays.

    The cost, misfit, gradient and curvature of point i are added to `sums[i]`. Unless they are empty, `seen` takes the
    outputs and the states and `slopes` the derivatives of the outputs, with trajectory j from the row `places[j]` on.
    """
    build = functools.partial(_module, layout, stage, derivatives, pulls)
    return stored(stage.content and f"{layout.key} {stage.content} {derivatives} {pulls}", build)


def _module(layout: Layout, stage: Stage, derivatives: Derivatives, pulls: bool) -> Module:
    row = Pass(layout, stage.flow(layout), pulls)
    sensitivities = with_sensitivities(row, derivatives, stage.is_rough)

    def shoot(sums: Array, places: Array, seen: Array, slopes: Array, **batch: Any) -> None:
        walk = Walk(row, [sensitivities.program], len(sensitivities.columns), Batch(**batch))
        _Summation(walk, sensitivities, sums, places, seen, slopes).run()

    q = layout.unknowns if derivatives != "none" else 0
    results = {"sums": (None, 2 + q + q * q), "places": (None,), "seen": (None, len(row.program.outputs["seen"]))}
    entry = Entry(shoot, **batch_shapes(row), **results, slopes=(None, len(layout.outputs) * q))
    return Module(Workspace(), shoot=entry)


class _Summation:
    def __init__(
        self, walk: Walk, sensitivities: Sensitivities, sums: Array, places: Array, seen: Array, slopes: Array
    ) -> None:
        self.walk, self.lanes, self.sensitivities, self.q = walk, walk.lanes, sensitivities, walk.layout.unknowns
        self.sums, self.places, self.seen, self.slopes = sums, places, seen, slopes
        self.channels = len(sensitivities.program.outputs["scores"])
        self.is_small = not walk.layout.linked and self.channels * self.q <= _MOST_WRITTEN_OUT

    def run(self) -> None:
        walk, tracing = self.walk, self.seen.shape[0] > 0
        if "seeds" in self.lanes:
            self.lanes["seeds"][:] = table(np.tile(self.sensitivities.seeds, walk.size))
        with walk.blocks() as first, loop(_MOST_PASSES):
            with when(walk.load(lambda point: tracing | is_finite(self.sums[point, 0])) < 1):
                leave()
            walk.run(self.sensitivities.program)
            with loop(walk.count) as i, when(walk.is_running(i)):
                walk.charge(i)
                with when(walk.is_at_row(i)):
                    self._collect(first, i)
                    with when(tracing):
                        self.seen[self._place(first, i)] = self.lanes["seen"][:, walk.width * i]
            walk.advance()

    def _place(self, first: Index, i: Index) -> Index:
        return as_index(self.places[first + i] + self.walk.rows_done(i))

    def _collect(self, first: Index, i: Index) -> None:
        self.sums[self.walk.point(i), :2] += self.lanes["totals"][:, self.walk.width * i]
        self.walk.follow_links(i)
        if self.is_small:
            for channel in range(self.channels):
                self._add_channel(channel, first, i)
        elif self.channels:
            with loop(self.channels) as index:
                self._add_channel(index, first, i)

    def _add_channel(self, channel: Index | int, first: Index, i: Index) -> None:
        q, outputs, lane = self.q, len(self.walk.layout.outputs), self.walk.width * i
        sums = self.sums[self.walk.point(i)]
        gradient, curvature = sums[2 : 2 + q], sums[2 + q :].reshape(q, q)
        score, information = self.lanes["scores"][channel, lane], self.lanes["information"][channel, lane]
        counts, traced = information + abs(score) > 0, (self.slopes.shape[0] > 0) & (channel < outputs)
        with when(counts | traced):
            slope = self._slope(channel, lane)
            with when(traced):
                output = as_index(Index.of(channel).real, outputs)
                self.slopes[self._place(first, i)].reshape(outputs, q)[output] = slope
            with when(counts):
                gradient += score * slope
                if self.is_small:
                    curvature += outer(information * slope, slope)
                else:
                    with loop(q) as j, when(abs(slope[j]) > 0):
                        curvature[j] += (information * slope[j]) * slope

    def _slope(self, channel: Index | int, lane: Index) -> Array:
        """The derivatives of a channel in all unknowns. Padding has a slope of 0, and so may go to any slot."""
        slope, unknown = scratch(self.q), self.walk.unknown
        columns, direct_slots = np.maximum(self.sensitivities.columns, 0), self.sensitivities.direct_slots
        carried, direct = columns.shape[1], direct_slots.shape[1]
        if isinstance(channel, int):
            entries = [ZERO] * self.q
            for (part, i), slot in np.ndenumerate(columns):
                entries[slot] += self._carried_slope(carried * channel + i, lane, part)
            for i, slot in enumerate(direct_slots[channel]):
                entries[slot] += self.lanes["direct"][direct * channel + i, lane]
            return slope.assign(entries)
        slope[:] = 0
        if carried:
            with loop(len(columns)) as own, loop(carried) as j:
                slope[unknown(table(columns)[own, j])] += self._carried_slope(carried * channel + j, lane, own)
        if direct:
            with loop(direct) as j:
                slope[unknown(table(direct_slots)[channel, j])] += self.lanes["direct"][direct * channel + j, lane]
        return slope

    def _carried_slope(self, entry: Index | int, lane: Index, part: Index | int) -> Node:
        slopes = self.lanes["slopes"][entry]
        if "reciprocal" in self.lanes:
            return (slopes[lane + part] - slopes[lane]) * self.lanes["reciprocal"][0, lane + part]
        return slopes[lane + part]
