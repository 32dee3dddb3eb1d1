"""The operations of the scalar graph, rewritten in the few that both Metal plugins are known to have."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from .jax_operations import JAX
from .operations import Operations


def _atan2(y: Any, x: Any) -> Array:
    """Each pass adds the tangent of the angle that is still missing, which cubes the error."""
    sideways = jnp.where(x < 0, jnp.where(y < 0, -np.pi, np.pi), 0.0)
    angle = jnp.where(abs(y) > abs(x), jnp.where(y < 0, -np.pi / 2, np.pi / 2), sideways)
    for _ in range(4):
        sine, cosine = jnp.sin(angle), jnp.cos(angle)
        angle = angle + (y * cosine - x * sine) * JAX["inv0"](x * cosine + y * sine)
    return angle


def _erf(x: Array) -> Array:
    """Gauss quadrature of the definition. Beyond 4, erf is 1 in float32."""
    end = jnp.minimum(jnp.maximum(x, -4), 4)
    nodes, weights = (array.astype(end.dtype) for array in np.polynomial.legendre.leggauss(14))
    points = end[..., None] * (nodes + 1) / 2
    return end * np.pi**-0.5 * jnp.sum(weights * jnp.exp(-points * points), axis=-1)


def _floor(x: Array) -> Array:
    whole = x.astype(jnp.int32).astype(x.dtype)
    return jnp.where(whole > x, whole - 1, whole)


def _cosh(x: Array) -> Array:
    return (jnp.exp(x) + jnp.exp(-x)) / 2


def _asinh(x: Array) -> Array:
    sign = jnp.where(x < 0, -1, 1).astype(x.dtype)
    return sign * jnp.log(sign * x + jnp.sqrt(x * x + 1))


PORTABLE: Operations = {
    **JAX,
    "tan": lambda x: jnp.sin(x) / jnp.cos(x),
    "cosh": _cosh,
    "sinh": lambda x: jnp.tanh(x) * _cosh(x),
    "asin": lambda x: _atan2(x, JAX["sqrt"](1 - x * x)),
    "acos": lambda x: _atan2(JAX["sqrt"](1 - x * x), x),
    "atan": lambda x: _atan2(x, 1.0),
    "atan2": _atan2,
    "asinh": _asinh,
    "acosh": lambda x: jnp.log(x + JAX["sqrt"](x * x - 1)),
    "atanh": lambda x: jnp.log((1 + x) / (1 - x)) / 2,
    "erf": _erf,
    "floor": _floor,
    "pow": lambda base, power: jnp.where(base == 0, power == 0, jnp.where(base == 0, 1, base) ** power),
}
