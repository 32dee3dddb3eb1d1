"""The gradient of the cost by the discrete adjoint method: about five plain runs for any number of unknowns.

The way forward records the state before each pass. The way back runs each pass again, in reverse mode.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from ....surrogate.native.executable import Executable
from ....surrogate.symbolic.adjoint import COTANGENT, adjoint
from ....surrogate.symbolic.calculus import jacobian
from ....surrogate.symbolic.graph import ZERO, Node, dot, free_variables, if_less, substitute, variable
from ....surrogate.symbolic.procedure import Array, Entry, Module, Workspace, as_index, leave, local, loop, table, when
from ....surrogate.symbolic.program import Program, stop_gradient
from .layout import Layout
from .row import Pass
from .sensitivities import with_sensitivities
from .stages import Stage
from .walk import Batch, Walk, batch_shapes, block_size

_COST_IN_RUNS = 5


@functools.lru_cache(maxsize=16)
def compiled_gradient(layout: Layout, stage: Stage) -> tuple[Executable, tuple[int, int]]:
    """Its entry "shoot" takes a `Batch`, `sums` and a `tape`, which has a row of the given shape for each pass.

    The cost, the misfit and the gradient of point i are added to `sums[i]`.
    """
    row = Pass(layout, stage.flow(layout), pulls=False)
    free = [slot for slot, is_free in enumerate(layout.free) if is_free]
    forward, backward = with_sensitivities(row, "none", False).program, _reversed(row, free)
    smooth = len(row.state.smooth())

    def shoot(sums: Array, tape: Array, **batch: Any) -> None:
        walk = Walk(row, [forward, backward], 1, Batch(**batch))
        lanes = walk.lanes
        with walk.blocks():
            passes = local(0.0)
            with loop(tape.shape[0]) as k:
                with when(walk.load() < 1):
                    leave()
                tape[k], passes.value = lanes["state"], passes.value + 1
                walk.run(forward)
                with loop(walk.count) as i, when(walk.is_running(i)):
                    walk.charge(i, _COST_IN_RUNS)
                    sums[walk.point(i), :2] += lanes["totals"][:, i]
                walk.advance()
            lanes[COTANGENT][:smooth], lanes[COTANGENT][smooth] = 0, 1
            with loop(as_index(passes.value), reverse=True) as k:
                lanes["state"][:] = tape[k]
                walk.load()
                walk.run(backward)
                with loop(walk.count) as i, when(walk.is_running(i)):
                    lanes[COTANGENT][:smooth, i] = lanes["of_state"][:, i]
                    walk.follow_links(i)
                    with loop(len(free)) as j:
                        sums[walk.point(i), 2 + walk.unknown(table(free)[j])] += lanes["of_values"][j, i]

    shape = len(row.state.nodes()), block_size(1)
    entry = Entry(shoot, **batch_shapes(row), sums=(None, 2 + layout.unknowns), tape=(None, *shape))
    return Executable(Module(Workspace(), shoot=entry)), shape


def _reversed(row: Pass, free: list[int]) -> Program:
    """From the cotangent of the following state, and 1 for the row's own cost, to those of the state and the slots."""
    program = replace(row.program, outputs={"all": [*row.following.smooth(), _linearised_cost(row)]})
    return adjoint(
        program, "all", {"of_state": row.state.smooth(), "of_values": [program.inputs["values"][i] for i in free]}
    )


def _linearised_cost(row: Pass) -> Node:
    """Has half the slope of the row's cost. An output that is not measured adds nothing, even where it is undefined."""
    slopes: dict[Node, Node] = {}
    sources = {*row.here, *map(variable, row.layout.slots)} - set(map(variable, row.layout.columns))
    by_channel = []
    for node in row.local_channels:
        used = [each for each in free_variables([node]) if each in sources]
        by_channel.append(dict(zip(used, jacobian([node], used)[0], strict=True)))
    found = iter(substitute([slope for own in by_channel for slope in own.values()], row.here))
    for channel, own in zip(row.channels, by_channel, strict=True):
        for source in own:
            slopes[source] = slopes.get(source, ZERO) + if_less(0, abs(channel.score), channel.score * next(found), 0)
    return dot(map(stop_gradient, slopes.values()), [row.here.get(source, source) for source in slopes])
