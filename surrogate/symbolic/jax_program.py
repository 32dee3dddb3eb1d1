"""A `Program` in plain JAX operations, for devices and exports that cannot call native code."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from .graph import Function, Node, free_variables, ordered
from .jax_operations import JAX
from .program import Program
from .stages import Stages

# XLA's time to compile one fused loop grows steeply with the depth of its graph. A deeper one is cut into bands.
_BAND_DEPTH = 32


def run_in_jax(program: Program, operands: Sequence[Array]) -> Array:
    """Its outputs, end to end. Each operand is `(rows or 1, 1, size)`, but "t" may have several rising times.

    Each variable is an array of its own, which XLA fuses best.
    """
    program = program.for_evaluation()
    stages, groups = Stages.of(program), dict(zip(program.inputs, operands, strict=True))
    dtype, count = operands[0].dtype, len(program.carry)
    rows, times = jnp.broadcast_shapes(*(operand.shape[:2] for operand in operands))
    resumes = program.resumable and times > 1 and set(program.inputs["t"]).isdisjoint(free_variables(program.start))
    shape = (rows, 1 if resumes else times)

    # XLA cannot fold these, since a float times 0 may be NaN.
    zeros = 0 * (lax.broadcasted_iota(dtype, shape, 0) + lax.broadcasted_iota(dtype, shape, 1))
    never = zeros.max() > 0

    def evaluate(function: Function, values: Iterable[Any]) -> list[Array]:
        return _in_bands(function, values, dtype, never)

    def head(t: Array) -> tuple[list[Array], list[Array]]:
        inputs = [array[..., i] for array in (groups | {"t": t}).values() for i in range(array.shape[-1])]
        # XLA takes exponential time on a deep chain that mixes shapes, and would move a plain broadcast into it.
        values = evaluate(stages.head, [value + zeros for value in inputs])
        return [jnp.broadcast_to(value, shape) for value in values[:count]], values[count:]

    def until(carry: list[Array], t: Array) -> tuple[list[Array], Array]:
        fixed = head(t)[1]

        def going(carry: list[Array]) -> Array:
            return evaluate(stages.again, [*carry, *fixed])[0] > 0

        def one_pass(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            passes, carry = state
            mask, updated = going(carry), evaluate(stages.update, [*carry, *fixed])
            return passes + 1, [jnp.where(mask, new, old) for new, old in zip(updated, carry, strict=True)]

        if count:
            first = jnp.zeros((), jnp.int32), carry
            _, carry = lax.while_loop(
                lambda state: (state[0] < program.passes) & going(state[1]).any(), one_pass, first
            )
        return carry, jnp.stack([jnp.broadcast_to(v, shape) for v in evaluate(stages.tail, [*carry, *fixed])], axis=-1)

    t = groups["t"]
    if not resumes:
        return until(head(t)[0], t)[1]
    _, results = lax.scan(until, head(t[:, :1])[0], t.swapaxes(0, 1)[:, :, None])
    return results[:, :, 0].swapaxes(0, 1)


def _in_bands(function: Function, values: Iterable[Any], dtype: Any, never: Array) -> list[Array]:
    """Between bands, the live values pass through a loop that never runs, across which XLA does not fuse."""
    known: dict[Node, Any] = dict(zip(function.inputs, values, strict=True))
    depths, bands = dict[Node, int](), dict[int, list[Node]]()
    last_band = dict.fromkeys(function.outputs, len(ordered(function.outputs)))
    for node in ordered(function.outputs):
        if node.op == "const":
            known[node] = node.label
        elif node.args:
            depths[node] = 1 + max(depths.get(arg, 0) for arg in node.args)
            bands.setdefault(band := depths[node] // _BAND_DEPTH, []).append(node)
            last_band |= {arg: max(band, last_band.get(arg, 0)) for arg in node.args}
    for band, nodes in sorted(bands.items()):
        for node in nodes:
            known[node] = JAX[node.op](*[known[arg] for arg in node.args])
        if band < len(bands) - 1:
            live = [node for node in nodes if last_band[node] > band]
            state = never, [jnp.asarray(known[node], dtype) for node in live]
            _, kept = lax.while_loop(lambda state: state[0], lambda state: (~state[0], [-v for v in state[1]]), state)
            known.update(zip(live, kept, strict=True))
    return [jnp.asarray(known[node], dtype) for node in function.outputs]
