"""The paper's flow maps: one step over the whole horizon, with the time as an input of the network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from ..support.document import Record
from ..support.errors import InputError
from ..symbolic.calculus import taylor_coefficients
from ..symbolic.graph import Function, Node, Scalar, apply
from .dynamics import Dynamics
from .paper_network import Weights, horner, network_series, timeless_sums
from .scheme import MAX_ORDER, Scheme

if TYPE_CHECKING:
    from jax import Array

Method = Literal["pinn", "ho-pinn", "tm-pinn", "tm-pinn-nq"]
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

    def expand(self, dynamics: Dynamics, h: Node) -> list[Node]:
        nodes = self._coefficients(dynamics, h)
        if self.network:
            nodes += timeless_sums(self.network.weights(), np.array([*dynamics.x, *dynamics.p])).ravel().tolist()
        return nodes

    def evaluate(self, dynamics: Dynamics, expansion: Sequence[Node], s: Node) -> list[Node]:
        size, learned = len(dynamics.x) * (self.order + 1), []
        if self.network:
            weights = self.network.weights()
            (learned,) = network_series(weights, np.array(expansion[size:]).reshape(weights.bias.shape), s, 0, _tanh)
        return self._states(expansion[:size], learned, s)

    def advance(self, dynamics: Dynamics, x: Array, p: Array, t: Array) -> Array:
        """The flow with the network as arrays. As thousands of scalars, XLA takes minutes to compile it."""
        import jax
        import jax.numpy as jnp

        from ..symbolic.jax_operations import JAX

        s, inputs = t / self.step, jnp.concatenate([x, p], axis=-1)
        learned: Sequence[Array] = ()
        inputs = inputs[..., None, :] if t.ndim else inputs
        if self.network:
            weights = Weights(*(jnp.asarray(array, x.dtype) for array in self.network.weights()))
            with jax.default_matmul_precision("highest"):
                sums = timeless_sums(weights, inputs)
            (output,) = network_series(weights, sums, s[..., None, None], 0, jnp.tanh)
            learned = jnp.unstack(output, axis=-1)
        coefficients = Function([*dynamics.x, *dynamics.p], self._coefficients(dynamics, self.step))
        states = self._states(coefficients(jnp.unstack(inputs, axis=-1), JAX), learned, s)
        return jnp.stack(jnp.broadcast_arrays(*states), axis=-1)

    def _coefficients(self, dynamics: Dynamics, h: Scalar) -> list[Node]:
        return [node for vector in taylor_coefficients(dynamics.x, dynamics.rates, self.order, h) for node in vector]

    def _states(self, coefficients: Sequence[Any], learned: Sequence[Any], s: Any) -> list[Any]:
        """The clock, and every state where there is no network, is the bare polynomial."""
        count = len(coefficients) // (self.order + 1)
        series = [list(coefficients[i::count]) for i in range(count)]
        for i, value in enumerate(learned):
            series[i] = [*series[i], value] if self.method in TAYLOR_METHODS else [value]
        return [horner(terms, s) for terms in series]

    def without_network(self) -> Self:
        return self.model_copy(update={"network": None})

    def require_match(self, dynamics: Dynamics, horizon: float) -> None:
        if self.centres or self.first_step or self.stretches or self.step != horizon:
            raise InputError("the paper's methods take one step over the whole horizon.")
        if self.network is None:
            return
        n, units = dynamics.size, self.hidden_units
        nets = n if self.method in TAYLOR_METHODS else 1
        expected = [(len(dynamics.x) + len(dynamics.p), nets, units), (nets, units), (nets, units), (n, units), (n,)]
        try:
            shapes = [array.shape for array in self.network.weights()]
        except ValueError:
            shapes = []
        if shapes != expected:
            raise InputError("the network does not fit the equations.")

    def sizes(self) -> dict[str, Any]:
        return {"hidden_units": self.hidden_units}

    @property
    def hidden_units(self) -> int:
        return len(self.network.bias[0]) if self.network and self.network.bias else 0
