"""How XLA runs a flow map: as its native kernel on the CPU, and as plain JAX on other devices and in exports."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import mlir

from ..native.kernel import Kernel
from ..native.xla import call_from_xla, is_callable_from_xla, on_first_call
from ..symbolic.jax_program import run_in_jax
from .derivatives import Derivative, derivative_program

GROUPS = ("x0", "theta", "t", "u", "start")
TIME = GROUPS.index("t")

# From the attempt's number and the operands, `(rows or 1, times or 1, size)`, to the result.
Runner = Callable[[int, Sequence[Array]], Array]


def result_shape(derivative: Derivative, arrays: Sequence[Any]) -> tuple[int, ...]:
    *batch, times = jnp.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    if derivative.gradient_in:
        return *batch, 1, sum(arrays[GROUPS.index(group)].shape[-1] for group in derivative.gradient_in)
    return *batch, times, arrays[0].shape[-1]


def lowered(context: Any, *arrays: Any, derivative: Derivative) -> Any:
    module = context.module_context
    native = tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export
    function = _natively if native and is_callable_from_xla() else _in_jax
    return mlir.lower_fun(function, multiple_results=False)(context, *arrays, derivative=derivative)


@functools.lru_cache(maxsize=64)
def _address(derivative: Derivative, attempt: int, several_times: bool, dtype: np.dtype, one_row: bool) -> int:
    return Kernel(derivative_program(derivative, attempt, several_times, dtype), dtype, 1 if one_row else None).address


def _natively(*arrays: Array, derivative: Derivative) -> Array:
    def run(attempt: int, operands: Sequence[Array]) -> Array:
        shape, dtype = result_shape(derivative, operands), operands[0].dtype
        compiled = functools.partial(_address, derivative, attempt, operands[TIME].shape[1] > 1, dtype, shape[0] == 1)
        # Later attempts are rarely needed, and so are compiled only when they are.
        address = on_first_call(compiled, len(operands), math.prod(shape) * dtype.itemsize) if attempt else compiled()
        return call_from_xla(address, operands, shape)

    return _on_rows(run, derivative, arrays)


def _in_jax(*arrays: Array, derivative: Derivative) -> Array:
    dtype = arrays[0].dtype
    if derivative.gradient_in:
        return _gradient_by_columns(derivative, arrays)
    if derivative.flow.compile().is_wide and dtype != np.float64:
        if jax.dtypes.canonicalize_dtype(np.float64) == np.float64:
            arrays = tuple(array.astype(np.float64) for array in arrays)
        else:
            derivative = replace(derivative, flow=derivative.flow.in_float32())

    def run(attempt: int, operands: Sequence[Array]) -> Array:
        return run_in_jax(derivative_program(derivative, attempt, operands[TIME].shape[1] > 1, dtype), operands)

    return _on_rows(run, derivative, arrays).astype(dtype)


def _gradient_by_columns(derivative: Derivative, arrays: Sequence[Array]) -> Array:
    """XLA has no tape that grows, so this goes forward along every axis."""
    forward = replace(derivative, directions=(*derivative.directions, derivative.gradient_in), gradient_in=())
    *operands, cotangent = (array[None] for array in arrays)
    size = result_shape(derivative, arrays)[-1]
    basis = jnp.eye(size, dtype=cotangent.dtype).reshape(size, *[1] * (cotangent.ndim - 2), size)
    columns = _in_jax(*operands, basis, derivative=forward)
    return jnp.moveaxis((columns * cotangent).sum((-2, -1)), 0, -1)[..., None, :]


def _on_rows(run: Runner, derivative: Derivative, arrays: Sequence[Array]) -> Array:
    shape = result_shape(derivative, arrays)
    if 0 in shape or not arrays[TIME].shape[-2]:
        return jnp.zeros(shape, arrays[0].dtype)

    def flat(array: Array) -> Array:
        if math.prod(array.shape[:-2]) == 1:
            return array.reshape(1, *array.shape[-2:])
        return jnp.broadcast_to(array, (*shape[:-2], *array.shape[-2:])).reshape(
            math.prod(shape[:-2]), *array.shape[-2:]
        )

    def rising(*operands: Array) -> Array:
        result = run(0, operands)
        for attempt in range(1, derivative.attempts()):
            again = functools.partial(_tried_again, functools.partial(run, attempt), operands)
            result = lax.cond(jnp.isnan(result).any(), again, lambda result: result, result)
        return result

    def in_any_order(*operands: Array) -> Array:
        order = jnp.argsort(operands[TIME], axis=1)
        result = rising(*(jnp.take_along_axis(array, order, 1) if array.shape[1] > 1 else array for array in operands))
        return result if derivative.gradient_in else jnp.take_along_axis(result, jnp.argsort(order, axis=1), 1)

    operands = list(map(flat, arrays))
    t = operands[TIME]
    if t.shape[1] == 1:
        return rising(*operands).reshape(shape)
    return lax.cond((t[:, 1:] >= t[:, :-1]).all(), rising, in_any_order, *operands).reshape(shape)


def _tried_again(run: Callable[[Sequence[Array]], Array], operands: Sequence[Array], result: Array) -> Array:
    """The rows that did not fail get no time to run."""
    failed = jnp.isnan(result).any((1, 2), keepdims=True)
    t = jnp.where(failed, operands[TIME], 0)
    return jnp.where(failed, run([*operands[:TIME], t, *operands[TIME + 1 :]]), result)
