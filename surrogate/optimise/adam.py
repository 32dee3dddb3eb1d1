"""Adam, with its whole step on the device."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..support.devices import require_agreement
from .residuals import HIGHEST, Residual, Tree


@functools.partial(jax.jit, static_argnums=0)
def adam_step(residual: Residual, weights: Tree, samples: Tree, moments: Tree, rate: Array) -> tuple[Array, Tree, Tree]:
    """The loss, the next weights and the next moments."""
    import optax

    def loss(weights: Tree) -> Array:
        values = jax.vmap(residual, (None, 0))(weights, samples)
        return jnp.sum(values * values) / len(values)

    with jax.default_matmul_precision(HIGHEST):
        value, gradient = jax.value_and_grad(loss)(weights)
    direction, moments = optax.scale_by_adam().update(gradient, moments)
    return value, jax.tree.map(lambda w, d: w - rate * d.astype(w.dtype), weights, direction), moments


@dataclass(frozen=True)
class Adam:
    """The rate decays along a cosine. `batch` samples, drawn with `seed`, make one step; by default, all."""

    iterations: int
    rate: float = 1e-2
    final_rate: float = 1e-4
    batch: int | None = None
    seed: int = 0

    def run(self, residual: Residual, weights: Tree, samples: Tree, device: jax.Device) -> Iterator[tuple[Any, Tree]]:
        import optax

        rng = np.random.default_rng(self.seed)
        count = len(jax.tree.leaves(samples)[0])
        weights, batch, moments = jax.device_put((weights, samples, optax.scale_by_adam().init(weights)), device)
        for i in range(self.iterations):
            if self.batch:
                rows = rng.integers(count, size=self.batch)
                batch = jax.tree.map(functools.partial(np.take, indices=rows, axis=0), samples)
            decay = (1 + math.cos(math.pi * i / self.iterations)) / 2
            arguments = weights, batch, moments, np.float32(self.final_rate + (self.rate - self.final_rate) * decay)
            if i == 0:
                require_agreement(functools.partial(adam_step, residual), arguments, device)
            loss, weights, moments = adam_step(residual, *arguments)
            yield loss, weights
