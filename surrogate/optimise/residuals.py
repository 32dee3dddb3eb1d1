"""Residuals that are functions of JAX arrays, and the compiled steps that give their values and their Jacobian.

The device runs one float32 step of plain arithmetic, which suits Metal. Loops, batches and solves stay on the host.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

Tree = Any
# From the weights and one sample, a vector that the exact solution makes zero.
Residual = Callable[[Tree, Tree], Array]
HIGHEST = "highest"  # GPUs otherwise round the factors of a product to 10 bits


@functools.partial(jax.jit, static_argnums=0)
def residual_step(residual: Residual, weights: Tree, samples: Tree) -> Array:
    with jax.default_matmul_precision(HIGHEST):
        return jax.vmap(residual, (None, 0))(weights, samples)


@functools.partial(jax.jit, static_argnums=0)
def jacobian_step(residual: Residual, weights: Tree, samples: Tree) -> Array:
    """A row for each residual of each sample, in the order of the flattened weights."""

    def of_sample(sample: Tree) -> Array:
        leaves = jax.tree.leaves(jax.jacrev(residual)(weights, sample))
        return jnp.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], axis=1)

    with jax.default_matmul_precision(HIGHEST):
        slopes = jax.vmap(of_sample)(samples)
    return slopes.reshape(-1, slopes.shape[-1])
