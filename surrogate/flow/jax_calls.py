"""The calls of a flow map that give JAX arrays. An eager one runs native code at once, and compiles nothing in XLA."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..model.arguments import arrange, joined
from ..model.domain import Domain
from ..support.devices import cpu, float64
from ..support.errors import InputError
from .compiled import is_fastest_time, is_single
from .derivatives import Derivative
from .interface import NEEDS_FLOAT64
from .jax_primitive import advance

if TYPE_CHECKING:
    from .interface import FlowMap


def call(flow: FlowMap, checked: bool, *given: Any) -> Array:
    """`given` is x0, theta, t, u and start."""
    x0, t, start = given[0], given[2], given[4]
    dtype, is_traced = _float_type(x0), _is_traced(given)
    if not is_traced:
        native = flow.compile()
        arrays = arrange(flow.system, np, np.float64 if native.is_wide else dtype, *given)
        if checked:
            flow.domain.require(arrays)
        # Arrays that JAX holds elsewhere keep their device and sharding. Others need not travel to an accelerator.
        if not (isinstance(x0, Array) and x0.devices() != {cpu()}) and not flow.array_form:
            states = native.step(np.asarray(x0) if is_single(x0) else arrays["x0"], *given[1:4], start=start)
            if checked and not np.isfinite(states).all():
                flow.explain_failure(arrays, states)
            with jax.default_device(cpu()), float64(dtype == np.float64 or not flow.fits_float32):
                return jax.device_put(states.astype(dtype, copy=False) if flow.fits_float32 else states)
    if dtype != np.float64 and not flow.fits_float32:
        raise InputError(NEEDS_FLOAT64)
    # This places only what JAX has not placed for good, and only outside `jit`.
    with jax.default_device(cpu()):
        arrays = arrange(flow.system, jnp, dtype, *given)
        whole = not _is_traced(t) and is_fastest_time(flow, np.asarray(t, dtype))
        clock = _clock(flow, arrays["start"], start)
        return _advance(Derivative(flow, whole), checked and is_traced, arrays, clock)


def inside(flow: FlowMap, *given: Any) -> Array:
    with jax.default_device(cpu()):
        xp = jnp if _is_traced(given) else np
        return jnp.asarray(_inside(flow.domain, arrange(flow.system, xp, _float_type(given[0]), *given)))


def _is_traced(values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def _float_type(x0: Any) -> np.dtype:
    return jax.dtypes.canonicalize_dtype(np.float32 if is_single(x0) else np.float64)


def _clock(flow: FlowMap, rounded: Array, start: Any) -> Any:
    """Two numbers that add up to the time since `t0`, since one float32 would round a Unix clock to minutes."""
    t0, dtype = flow.system.t0, rounded.dtype
    if _is_traced(start) or not flow.system.uses_time:
        return jnp.concatenate([rounded - dtype.type(t0), jnp.zeros_like(rounded)], axis=-1)
    exact = np.asarray(t0 if start is None else start, float)
    leading = (exact - t0).astype(dtype)
    return np.stack([leading, exact - (t0 + leading.astype(float))], axis=-1).astype(dtype)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _advance(value: Derivative, checked: bool, arrays: dict[str, Array], clock: Array) -> Array:
    flow = value.flow
    if flow.array_form:
        x = flow.array_form(*joined(jnp, arrays))[..., : len(flow.system.states)]
    else:
        x = advance(value, arrays | {"start": clock})
    # A product, so that derivatives outside the domain are NaN as well.
    return x * jnp.where(_inside(flow.domain, arrays), 1, jnp.nan).astype(x.dtype)[..., None] if checked else x


def _inside(domain: Domain, arrays: dict[str, Any]) -> Any:
    rows = functools.reduce(lambda a, b: a & b, [domain.contains(g, v) for g, v in arrays.items() if g != "t"])
    times = domain.contains("t", arrays["t"])
    return rows[..., None] & times if times.ndim else rows & times
