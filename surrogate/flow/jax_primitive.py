"""A flow map as one operation of JAX, whose derivatives are the same operation again.

XLA compiles thousands of scalar operations slowly, and cannot reverse a loop of unknown length. So forward mode adds a
direction to the `Derivative`, and transposing swaps one of its directions with the cotangent.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .derivatives import Derivative
from .jax_lowering import GROUPS, TIME, lowered, result_shape

# The operands are the `GROUPS`, a direction for each order, and for a gradient the cotangent. Each is
# `(..., times or 1, size)`, and their equally many leading axes broadcast.
_FLOW = Primitive("tmpinn_flow")


def advance(value: Derivative, arrays: dict[str, Array]) -> Array:
    t = arrays["t"]
    operands = [jnp.atleast_2d(t) if group == "t" else arrays[group][..., None, :] for group in GROUPS]
    rank = max(operand.ndim for operand in operands)
    states = _FLOW.bind(*(operand[(None,) * (rank - operand.ndim)] for operand in operands), derivative=value)
    return states if t.ndim > 1 else states[..., 0, :]


def _jvp(primals: Any, tangents: Any, *, derivative: Derivative) -> tuple[Array, Array]:
    result, terms = _FLOW.bind(*primals, derivative=derivative), []
    moving = {i: tangent for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero) and tangent.size}
    places = [i for i in moving if i < len(GROUPS) and i != TIME]
    if places:
        shape = jnp.broadcast_shapes(*(moving[i].shape[:-1] for i in places))
        direction = jnp.concatenate([jnp.broadcast_to(moving[i], (*shape, moving[i].shape[-1])) for i in places], -1)
        higher = replace(derivative, directions=(tuple(GROUPS[i] for i in places), *derivative.directions))
        terms.append(_FLOW.bind(*primals[: len(GROUPS)], direction, *primals[len(GROUPS) :], derivative=higher))
    if TIME in moving:
        # Each time moves only its own state, so one derivative serves them all.
        later = replace(derivative, time_order=derivative.time_order + 1)
        if derivative.gradient_in:
            terms.append(_FLOW.bind(*primals[:-1], primals[-1] * moving[TIME], derivative=later))
        else:
            terms.append(_FLOW.bind(*primals, derivative=later) * moving[TIME])
    # It is linear in each direction, and in the cotangent.
    for i in [i for i in moving if i >= len(GROUPS)]:
        terms.append(_FLOW.bind(*primals[:i], moving[i], *primals[i + 1 :], derivative=derivative))
    return result, sum(terms[1:], terms[0]) if terms else jnp.zeros_like(result)


def _transpose(cotangent: Any, *operands: Any, derivative: Derivative) -> list[Any]:
    (place,) = (i for i, operand in enumerate(operands) if ad.is_undefined_primal(operand))
    results: list[Any] = [None] * len(operands)
    if isinstance(cotangent, ad.Zero):
        return results
    others, directions, order = list(operands), list(derivative.directions), place - len(GROUPS)
    if not derivative.gradient_in:
        del others[place]
        others.append(cotangent)
        gradient_in = directions.pop(order)
    else:
        others[place] = cotangent
        gradient_in = directions[order] if order < len(directions) else ()
        directions[order : order + 1] = [derivative.gradient_in]
    spread = _FLOW.bind(*others, derivative=replace(derivative, directions=tuple(directions), gradient_in=gradient_in))
    shape = operands[place].aval.shape
    shared = tuple(axis for axis, size in enumerate(shape) if size == 1 != spread.shape[axis])
    results[place] = jnp.broadcast_to(spread.sum(shared, keepdims=True), shape)
    return results


def _batched(arrays: tuple[Array, ...], axes: tuple[int | None, ...], **settings: Any) -> tuple[Array, int]:
    moved = (
        array[None] if axis is None else jnp.moveaxis(array, axis, 0) for array, axis in zip(arrays, axes, strict=True)
    )
    return _FLOW.bind(*moved, **settings), 0


def _shape(*arrays: Any, derivative: Derivative) -> Any:
    return arrays[0].update(shape=result_shape(derivative, arrays), weak_type=False)


@jax.disable_jit(False)
def _eagerly(*arrays: np.ndarray, derivative: Derivative) -> Array:
    return _compiled(*arrays, derivative=derivative)


_compiled = jax.jit(_FLOW.bind, static_argnames="derivative")
_FLOW.def_impl(_eagerly)
_FLOW.def_abstract_eval(_shape)
ad.primitive_jvps[_FLOW] = _jvp
ad.primitive_transposes[_FLOW] = _transpose
batching.primitive_batchers[_FLOW] = _batched
mlir.register_lowering(_FLOW, lowered)
