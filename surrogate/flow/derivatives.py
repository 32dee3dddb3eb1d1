"""A derivative of a flow map, of any order and in either mode, as a program."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..model.arguments import ELAPSED
from ..model.scope import CLOCK
from ..native.jacobians import nan_with
from ..symbolic.adjoint import adjoint
from ..symbolic.graph import ONE, Node, variables
from ..symbolic.program import Program

if TYPE_CHECKING:
    from .interface import FlowMap

# Some of the groups x0, theta, u and start. A direction, or a gradient, holds their entries end to end.
Groups = tuple[str, ...]


@dataclass(frozen=True)
class Derivative:
    """The flow map, differentiated `time_order` times in t, and once along a direction in each of `directions`.

    With `gradient_in`, it is the gradient of that, weighted by a cotangent and summed over the times.
    `whole` says that t is the map's `fastest_time`.
    """

    flow: FlowMap
    whole: bool = False
    time_order: int = 0
    directions: tuple[Groups, ...] = ()
    gradient_in: Groups = ()

    def attempts(self) -> int:
        return 1 if self.whole else len(self.flow.attempts(np.dtype(float)))


@functools.lru_cache(maxsize=16)
def derivative_program(derivative: Derivative, attempt: int, several_times: bool, dtype: np.dtype) -> Program:
    """From x0, theta, t, u, the two parts of start, each direction and the cotangent, to the one output."""
    flow = derivative.flow
    if derivative.whole:
        assert flow.fastest_time is not None
        program = flow.program_at(flow.fastest_time)
    else:
        program = flow.attempts(dtype)[attempt](several_times)
    inputs = dict(program.inputs)
    if inputs["start"]:
        inputs["start"] = leading, trailing = variables("since t0/", 2)
        program = program.substituted({CLOCK: flow.system.t0 + leading + trailing})

    def nodes_of(groups: Groups) -> list[Node]:
        return [node for group in groups for node in inputs[group]]

    seeds = [{ELAPSED: ONE}] * derivative.time_order
    for order, groups in enumerate(derivative.directions):
        inputs[f"direction{order}"] = direction = variables(f"direction{order}/", len(nodes_of(groups)))
        seeds.append(dict(zip(nodes_of(groups), direction, strict=True)))
    first = program.outputs["x"][0]
    for seed in seeds:
        program, (slopes,) = program.with_tangents("x", [seed])
        program = replace(program, outputs={"x": [nan_with(first, slope) for slope in slopes]})
    program = replace(program, inputs=inputs, outputs={"x": program.outputs["x"]})
    if derivative.gradient_in:
        return adjoint(program, "x", {"x": nodes_of(derivative.gradient_in)}, one_time=not several_times)
    return program
