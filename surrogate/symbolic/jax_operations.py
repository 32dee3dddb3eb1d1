"""The operations of the scalar graph in JAX."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from .operations import ARITHMETIC, ELEMENTARY, Operations


def _zero_at_zero(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The inner `where` keeps the infinite slope at 0 out of reverse-mode derivatives."""
    return lambda x: jnp.where(x == 0, 0, function(jnp.where(x == 0, 1, x)))


def _power(base: Any, exponent: Any) -> Array:
    flat = (base == 0) & (exponent > 0)
    return jnp.where(flat, 0, jnp.where(flat, 1, base) ** exponent)


JAX: Operations = {
    **ARITHMETIC,
    **{name: getattr(jnp, name) for name in ELEMENTARY},
    "erf": lax.erf,
    "rsqrt": lax.rsqrt,
    "sqrt": _zero_at_zero(jnp.sqrt),
    "inv0": _zero_at_zero(lambda x: 1 / x),
    "pow": _power,
    "stop": lax.stop_gradient,
    "switch": lambda differentiated, plain: differentiated,
    "less": lambda a, b, then, otherwise: jnp.where(a < b, then, otherwise),
}
