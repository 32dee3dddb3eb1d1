"""Gates that vary with the state, by a small network. Stored files hold these; training now gives constant gates."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from ..support.document import Record
from ..support.errors import InputError
from ..symbolic.graph import ZERO, Node, apply, dependents, dot, ordered
from .dynamics import Dynamics

Kind = Literal["state", "parameter", "rate", "slope", "step"]
Feature = tuple[Kind, Annotated[int, Field(ge=0)]]
Layer = Annotated[list[Annotated[list[float], Field(max_length=256)]], Field(min_length=1, max_length=255)]


def feature_nodes(dynamics: Dynamics, h: Node) -> dict[Kind, Sequence[Node]]:
    """What a network may read: x, p, f, df/dx row by row, and log h."""
    return {
        "state": dynamics.x,
        "parameter": dynamics.p,
        "rate": dynamics.rates,
        "slope": [row.get(j, ZERO) for row in dynamics.slopes for j in range(len(dynamics.x))],
        "step": [apply("log", h)],
    }


class Network(Record):
    """One hidden layer. Each row of a layer holds a bias and then its weights."""

    features: list[Feature]
    hidden: Layer
    output: Layer

    def gates(self, dynamics: Dynamics, h: Node) -> list[Node]:
        nodes = feature_nodes(dynamics, h)
        inputs = [nodes[kind][i] for kind, i in self.features]
        moving = dependents(ordered(inputs), dynamics.x)
        # Parameters are summed first, so that their share is computed once for all steps.
        order = sorted(range(len(inputs)), key=lambda i: inputs[i] in moving)
        sums = [dot((row[i + 1] for i in order), (inputs[i] for i in order), row[0]) for row in self.hidden]
        units = [z * apply("rsqrt", 1 + z * z) for z in sums]
        return [dot(row[1:], units, row[0]) for row in self.output]

    def require_match(self, dynamics: Dynamics, h: Node, gates: int) -> None:
        nodes = feature_nodes(dynamics, h)
        if not (
            all(i < len(nodes[kind]) for kind, i in self.features)
            and all(len(row) == 1 + len(self.features) for row in self.hidden)
            and all(len(row) == 1 + len(self.hidden) for row in self.output)
            and len(self.output) == gates
        ):
            raise InputError("the network does not fit the equations.")
