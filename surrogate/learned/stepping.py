"""Chains the steps of a scheme: as a `Program` for native code and exports, and as a scan in plain JAX."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..model.arguments import ELAPSED, argument_nodes
from ..model.system import System
from ..support.errors import InputError
from ..symbolic.graph import ONE, ZERO, Function, Node, constant, if_less, minimum, substitute, variable, variables
from ..symbolic.jax_operations import JAX
from ..symbolic.program import Program
from .scheme import Scheme

LENGTH, FRACTION = variable("@h"), variable("@s")


class Stepper:
    def __init__(self, system: System, scheme: Scheme, horizon: float) -> None:
        self.system, self.scheme, self.horizon = system, scheme, horizon
        self.mesh = np.array(scheme.mesh(horizon))
        self.starts = np.cumsum(self.mesh) - self.mesh
        self.centres = np.array(scheme.centres or [0.0] * len(system.x))
        if len(self.centres) != len(system.x):
            raise InputError("Its centres do not fit its equations.")
        self.length = LENGTH if np.ptp(self.mesh) else constant(self.mesh[0])
        # No step follows one that ends after this. The middle of the last step is safe from rounding.
        self._until = minimum(ELAPSED, self.starts[-1] + self.mesh[-1] / 2)

    @cached_property
    def expansion(self) -> list[Node]:
        return self.scheme.expand(self.system, self.length)

    @cached_property
    def terms(self) -> list[Node]:
        """Stand-ins for the expansion, where it is kept for several times. Its constants need none."""
        pairs = zip(self.expansion, variables("term", len(self.expansion)), strict=True)
        return [node if node.op == "const" else term for node, term in pairs]

    @cached_property
    def expand(self) -> Function:
        """From x, p and the length of the step to its terms."""
        varying = [node for node in self.expansion if node.op != "const"]
        return Function([*self.system.x, *self.system.p, LENGTH], varying)

    @cached_property
    def evaluate(self) -> Function:
        """From the terms, p and the fraction of the step to x."""
        inputs = [*(term for term in self.terms if term.op != "const"), *self.system.p, FRACTION]
        return Function(inputs, self.at(self.terms, FRACTION))

    def at(self, expansion: Sequence[Node], s: Node) -> list[Node]:
        return self.scheme.evaluate(self.system, expansion, s)

    @cached_property
    def program(self) -> Program:
        system, h = self.system, self.length
        if len(self.mesh) == 1:
            return self._program(self.at(self.expansion, ELAPSED / h))
        x, (begin, more) = variables("x", len(system.x)), variables("loop", 2)
        # The last step takes what time is left, so the derivative in t is right at both of its ends.
        continues = if_less(begin + h, self._until, 1, 0)
        s = if_less(0, continues, 1, (ELAPSED - begin) / h)
        stepped = substitute(self.at(self.expansion, s), dict(zip(system.x, x, strict=True)))
        loop = [*zip(x, system.x, stepped, strict=True), (begin, ZERO, begin + h), (more, ONE, continues)]
        return self._program(x, loop, more)

    @cached_property
    def resumable_program(self) -> Program:
        """Keeps the terms of the current step, so that further times within it cost one polynomial each."""
        system, h = self.system, self.length
        x, (begin, end, rate) = variables("x", len(system.x)), variables("loop", 3)
        moved = dict(zip(system.x, x, strict=True))
        terms, count = self.evaluate.inputs[: len(self.expand.outputs)], len(x)
        stepped = substitute([*self.at(self.expansion, ONE), *self.expand.outputs], moved)
        loop = [*zip(x, system.x, stepped[:count], strict=True)]
        loop += [(term, ZERO, value) for term, value in zip(terms, stepped[count:], strict=True)]
        loop += [(begin, ZERO, end), (end, ZERO, end + h), (rate, ZERO, 1 / h)]
        again = if_less(0, rate, if_less(end, self._until, 1, 0), 1)
        return self._program(self.at(self.terms, (ELAPSED - begin) * rate), loop, again, resumable=True)

    def _program(
        self,
        x: Sequence[Node],
        loop: Sequence[tuple[Node, Node, Node]] = (),
        again: Node = ZERO,
        resumable: bool = False,
    ) -> Program:
        if self.length is LENGTH:
            loop = [*loop, (LENGTH, constant(self.mesh[0]), minimum(LENGTH * self.scheme.growth, self.scheme.step))]
        carry, start, update = ([row[i] for row in loop] for i in range(3))
        centres = self.centres.tolist()
        centred = {node: node - centre for node, centre in zip(self.system.x, centres, strict=True)}
        start, x = substitute(start, centred), substitute(x, centred)
        outputs = {"x": [x[i] + centres[i] for i in range(len(self.system.states))]}
        passes = len(self.mesh) if loop else 0
        return Program(argument_nodes(self.system), outputs, carry, start, update, again, passes, resumable)

    def advance(self, x: Array, p: Array, t: Array) -> Array:
        if not self.centres.any():
            return self._scan(x, p, t)
        centres = jnp.asarray(self.centres, x.dtype)
        return self._scan(x - centres, p, t) + centres

    def _scan(self, x: Array, p: Array, t: Array) -> Array:
        """Each variable is an array of its own, which XLA fuses best."""
        shape, dtype = x.shape[:-1], x.dtype
        states, fixed = tuple(jnp.moveaxis(x, -1, 0)), tuple(jnp.moveaxis(p, -1, 0))
        starts, mesh = jnp.asarray(self.starts, dtype), jnp.asarray(self.mesh, dtype)

        def run(function: Function, *values: Any) -> tuple[Array, ...]:
            return tuple(jnp.asarray(value, dtype) for value in function(values, JAX))

        def step(states: tuple[Array, ...], h: Array, s: Any) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
            terms = tuple(jnp.broadcast_to(term, shape) for term in run(self.expand, *states, *fixed, h))
            return tuple(jnp.broadcast_to(value, shape) for value in run(self.evaluate, *terms, *fixed, s)), terms

        def scan(body: Any, rows: tuple[Array, ...]) -> Any:
            if len(self.mesh) > 1:
                return lax.scan(lambda carry, row: body(carry, *row), states, rows)
            last, kept = body(states, *(row[0] for row in rows))
            return last, [term[None] for term in kept]

        last = jnp.sum(t[..., None] > starts[1:], axis=-1)
        fraction = (t - starts[last]) / mesh[last]
        if t.ndim == 0:
            index = jnp.arange(len(mesh))
            fractions = jnp.where(index == last, fraction, index < last)
            final, _ = scan(lambda states, h, s: (step(states, h, s)[0], ()), (mesh, fractions))
            return jnp.stack(final, axis=-1)
        _, terms = scan(lambda states, h: step(states, h, 1.0), (mesh,))
        at_times = run(self.evaluate, *(term[last] for term in terms), *fixed, fraction.reshape(-1, *[1] * len(shape)))
        return jnp.moveaxis(jnp.stack([jnp.broadcast_to(v, (len(t), *shape)) for v in at_times], axis=-1), 0, -2)
