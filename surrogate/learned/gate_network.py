"""The small network whose outputs, the gates, weigh the terms of a step's remainder."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from ..model.system import System
from ..support.errors import InputError
from ..symbolic.graph import Node, apply, dependents, dot, ordered
from .scheme import Record

Kind = Literal["state", "parameter", "rate", "slope", "step"]
Feature = tuple[Kind, Annotated[int, Field(ge=0)]]
Layer = Annotated[list[Annotated[list[float], Field(max_length=256)]], Field(min_length=1, max_length=255)]


def activation(z: Any, rsqrt: Callable[[Any], Any]) -> Any:
    return z * rsqrt(1 + z * z)


def feature_nodes(system: System, h: Node) -> dict[Kind, Sequence[Node]]:
    """What a network may read: x, p, f, df/dx row by row, and log h."""
    return {
        "state": system.x,
        "parameter": system.p,
        "rate": system.rates,
        "slope": system.field_jacobian.outputs,
        "step": [apply("log", h)],
    }


class Network(Record):
    """One hidden layer. Each row of a layer holds a bias and then its weights."""

    features: list[Feature]
    hidden: Layer
    output: Layer

    def gates(self, system: System, h: Node) -> list[Node]:
        nodes = feature_nodes(system, h)
        inputs = [nodes[kind][i] for kind, i in self.features]
        moving = dependents(ordered(inputs), system.x)
        # Parameters are summed first, so that their share is computed once for all steps.
        order = sorted(range(len(inputs)), key=lambda i: inputs[i] in moving)
        sums = [dot((row[i + 1] for i in order), (inputs[i] for i in order), row[0]) for row in self.hidden]
        units = [activation(z, lambda v: apply("rsqrt", v)) for z in sums]
        return [dot(row[1:], units, row[0]) for row in self.output]

    def require_match(self, system: System, h: Node, gates: int) -> None:
        nodes = feature_nodes(system, h)
        if not (
            all(i < len(nodes[kind]) for kind, i in self.features)
            and all(len(row) == 1 + len(self.features) for row in self.hidden)
            and all(len(row) == 1 + len(self.hidden) for row in self.output)
            and len(self.output) == gates
        ):
            raise InputError("the network does not fit the equations.")
