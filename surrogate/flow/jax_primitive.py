"""A surrogate as one operation of JAX: its native kernel on the CPU, and plain JAX elsewhere and in exports.

XLA compiles thousands of scalar operations slowly, and their derivatives more slowly still. Here a derivative
of any order is the same operation again, with one more direction to differentiate along.
"""

import functools
import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from ..learned.stepping import Stepper
from ..model.arguments import ELAPSED
from ..native.kernel import Kernel
from ..native.xla import call_from_xla, is_callable_from_xla
from ..symbolic.graph import variables

# For each order of derivative, the argument that it is taken in: 0 for x, 1 for p and 2 for t.
Along = tuple[int, ...]

# The operands are x, p, t and a direction for each order. Each has its values on the last axis, and their
# equally many leading axes broadcast. The result is `(..., times, states)`.
_FLOW = Primitive("tmpinn_flow")


def advance(stepper: Stepper, x: Array, p: Array, t: Array) -> Array:
    states = _derivative(stepper, (), x, p, t.reshape(*[1] * (x.ndim - 1), t.size), ())
    return states if t.ndim else states[..., 0, :]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _derivative(stepper: Stepper, along: Along, x: Array, p: Array, t: Array, directions: tuple[Array, ...]) -> Array:
    return _FLOW.bind(x, p, t, *directions, stepper=stepper, along=along)


@functools.partial(_derivative.defjvp, symbolic_zeros=True)
def _derivative_jvp(stepper: Stepper, along: Along, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Whole columns of the Jacobian, which reverse mode can transpose. Directions are always constants."""
    value = _derivative(stepper, along, *primals)
    x, p, t, directions = jax.tree.map(lambda array: array[None], primals)
    change = jnp.zeros_like(value)
    for place, tangent in enumerate(tangents[:3]):
        if isinstance(tangent, SymbolicZero) or not tangent.shape[-1]:
            continue
        # Each time moves only its own state, so one column serves them all.
        size = 1 if place == 2 else tangent.shape[-1]
        basis = np.eye(size, dtype=x.dtype).reshape(size, *[1] * (x.ndim - 2), size)
        columns = _derivative(stepper, (*along, place), x, p, t, (*directions, basis))
        weights = tangent[..., None] if place == 2 else jnp.moveaxis(tangent, -1, 0)[..., None, None]
        change += (columns * weights).sum(axis=0)
    return value, change


def _batch(arrays: tuple[Any, ...]) -> tuple[int, ...]:
    return jnp.broadcast_shapes(*(array.shape[:-1] for array in arrays))


def _shape(*arrays: Any, stepper: Stepper, along: Along) -> Any:
    return arrays[0].update(shape=(*_batch(arrays), arrays[2].shape[-1], len(stepper.system.states)), weak_type=False)


def _batched(arrays: tuple[Array, ...], axes: tuple[int | None, ...], **settings: Any) -> tuple[Array, int]:
    moved = (
        array[None] if axis is None else jnp.moveaxis(array, axis, 0) for array, axis in zip(arrays, axes, strict=True)
    )
    return _FLOW.bind(*moved, **settings), 0


def _in_jax(*arrays: Array, stepper: Stepper, along: Along) -> Array:
    def row(x: Array, p: Array, t: Array, *directions: Array) -> Array:
        if not directions:
            with_clock = stepper.advance(x, p, t[0] if len(t) == 1 else t).reshape(len(t), -1)
            return with_clock[:, : len(stepper.system.states)]
        place, point = along[len(directions) - 1], [x, p, t]

        def lower_order(moved: Array) -> Array:
            return row(*point[:place], moved, *point[place + 1 :], *directions[:-1])

        return jax.jvp(lower_order, [point[place]], [jnp.broadcast_to(directions[-1], point[place].shape)])[1]

    operands = ",".join(f"(a{i})" for i in range(len(arrays)))
    return jnp.vectorize(row, signature=f"{operands}->(a2,n)")(*arrays)


@functools.lru_cache(maxsize=64)
def _kernel(stepper: Stepper, along: Along, dtype: np.dtype, resumable: bool, single: bool) -> Kernel:
    program = stepper.resumable_program if resumable else stepper.program
    arguments = [stepper.system.x, stepper.system.p, [ELAPSED]]
    inputs = dict(zip(("x", "p", "t"), arguments, strict=True))
    for order, place in enumerate(along):
        inputs[f"direction{order}"] = direction = variables(f"direction{order}/", len(arguments[place]))
        program, (derivative,) = program.with_tangents("x", [dict(zip(arguments[place], direction, strict=True))])
        program = replace(program, outputs={"x": derivative})
    return Kernel(replace(program, inputs=inputs), dtype, lanes=1 if single else None)


def _natively(*arrays: Array, stepper: Stepper, along: Along) -> Array:
    batch, times = _batch(arrays), arrays[2].shape[-1]
    rows, shape = math.prod(batch), (*batch, times, len(stepper.system.states))
    if 0 in shape:
        return jnp.zeros(shape, arrays[0].dtype)
    kernel = _kernel(stepper, along, arrays[0].dtype, times > 1, rows == 1)

    def flat(array: Array) -> Array:
        if math.prod(array.shape[:-1]) == 1:
            return array.reshape(1, 1, array.shape[-1])
        return jnp.broadcast_to(array, (*batch, array.shape[-1])).reshape(rows, 1, array.shape[-1])

    x, p, t, *directions = map(flat, arrays)

    def rising(t: Array) -> Array:
        return call_from_xla(kernel, [x, p, t, *directions])

    def in_any_order(t: Array) -> Array:
        order = jnp.argsort(t, axis=1)
        return jnp.take_along_axis(rising(jnp.take_along_axis(t, order, 1)), jnp.argsort(order, axis=1), 1)

    t = t.swapaxes(1, 2)
    states = lax.cond((t[:, 1:] >= t[:, :-1]).all(), rising, in_any_order, t) if times > 1 else rising(t)
    return states.reshape(shape)


def _lowered(context: Any, *arrays: Any, **settings: Any) -> Any:
    module = context.module_context
    native = tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export
    function = _natively if native and is_callable_from_xla() else _in_jax
    return mlir.lower_fun(function, multiple_results=False)(context, *arrays, **settings)


_FLOW.def_impl(_in_jax)
_FLOW.def_abstract_eval(_shape)
batching.primitive_batchers[_FLOW] = _batched
mlir.register_lowering(_FLOW, _lowered)
