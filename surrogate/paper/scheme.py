"""The paper's flow maps: one step over the whole horizon, with the time as an input of the network."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self, get_args

import numpy as np
from pydantic import Field

from ..errors import InputError
from ..scheme import MAX_ORDER, Record, Scheme
from ..symbolic.calculus import taylor_coefficients
from ..symbolic.graph import Node, apply, constant
from ..system import System
from .network import Weights, horner, network_series, timeless_sums

Method = Literal["pinn", "ho-pinn", "tm-pinn", "tm-pinn-nq"]
METHODS: tuple[str, ...] = get_args(Method)
TAYLOR_METHODS = ("tm-pinn", "tm-pinn-nq")
Units = Annotated[list[float], Field(min_length=1, max_length=256)]

_tanh = np.frompyfunc(lambda z: apply("tanh", z), 1, 1)


class PaperNetwork(Record):
    """`Weights`, for inputs and outputs in the model's own units and for time as a fraction of the horizon."""

    inputs: list[list[Units]]
    time: list[Units]
    bias: list[Units]
    output: list[Units]
    offset: list[float]

    def weights(self) -> Weights:
        return Weights(*(np.array(getattr(self, name)) for name in Weights._fields))


class PaperScheme(Scheme):
    """With s = t / horizon, `pinn` and `ho-pinn` are x = net(s). The other two are

    x = c_0 + c_1 s + ... + c_m s^m + net(s) s^(m+1).
    """

    method: Method
    order: int = Field(ge=1, le=MAX_ORDER)
    network: PaperNetwork | None = None

    def expand(self, system: System, h: Node) -> list[Node]:
        terms = taylor_coefficients(system.x, system.rates, self.order, h)
        nodes = [node for vector in terms for node in vector]
        if self.network:
            nodes += timeless_sums(self.network.weights(), np.array([*system.x, *system.p])).ravel().tolist()
        return nodes

    def evaluate(self, system: System, expansion: Sequence[Node], s: Node) -> list[Node]:
        size = len(system.x) * (self.order + 1)
        series = [list(expansion[i : size : len(system.x)]) for i in range(len(system.x))]
        if self.network:
            weights = self.network.weights()
            sums = np.array(expansion[size:]).reshape(weights.bias.shape)
            (learned,) = network_series(weights, sums, s, 0, _tanh)
            for i, value in enumerate(learned):
                series[i] = [*series[i], value] if self.method in TAYLOR_METHODS else [value]
        return [constant(horner(terms, s)) for terms in series]

    def without_network(self) -> Self:
        return self.model_copy(update={"network": None})

    def require_match(self, system: System) -> None:
        if self.network is None:
            return
        n, units = len(system.states), self.hidden_units
        nets = n if self.method in TAYLOR_METHODS else 1
        expected = [(len(system.x) + len(system.p), nets, units), (nets, units), (nets, units), (n, units), (n,)]
        try:
            shapes = [array.shape for array in self.network.weights()]
        except ValueError:
            shapes = []
        if shapes != expected:
            raise InputError("the network does not fit the equations.")

    @property
    def hidden_units(self) -> int:
        return len(self.network.bias[0]) if self.network and self.network.bias else 0
