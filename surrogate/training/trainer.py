"""The one trainer: it minimises the mean over samples of a squared residual, by Adam or Levenberg-Marquardt.

The device runs one float32 step of plain arithmetic, which suits Metal. Loops, batches and the small
damped solve stay on the host.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..devices import require_agreement
from ..errors import TrainingError
from ..progress import progress_bar

Tree = Any
# From the weights and one sample, a vector that the exact solution makes zero.
Residual = Callable[[Tree, Tree], Array]
_HIGHEST = "highest"  # GPUs otherwise round the factors of a product to 10 bits


@functools.partial(jax.jit, static_argnums=0)
def gauss_newton_step(residual: Residual, weights: Tree, samples: Tree) -> tuple[Array, Array, Array]:
    """The loss, and half its gradient and its Gauss-Newton matrix, in the order of the flattened weights."""

    def linearise(sample: Tree) -> tuple[Array, Array]:
        slopes, values = jax.jacrev(lambda w: (residual(w, sample),) * 2, has_aux=True)(weights)
        return values, jnp.concatenate([leaf.reshape(len(values), -1) for leaf in jax.tree.leaves(slopes)], axis=1)

    with jax.default_matmul_precision(_HIGHEST):
        values, slopes = jax.vmap(linearise)(samples)
        count, values, slopes = len(values), values.ravel(), slopes.reshape(values.size, -1)
        return jnp.sum(values * values) / count, values @ slopes / count, slopes.T @ slopes / count


@functools.partial(jax.jit, static_argnums=0)
def adam_step(residual: Residual, weights: Tree, samples: Tree, moments: Tree, rate: Array) -> tuple[Array, Tree, Tree]:
    """The loss, the next weights and the next moments."""
    import optax

    def loss(weights: Tree) -> Array:
        values = jax.vmap(residual, (None, 0))(weights, samples)
        return jnp.sum(values * values) / len(values)

    with jax.default_matmul_precision(_HIGHEST):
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


@dataclass(frozen=True)
class LevenbergMarquardt:
    """Stops early at the loss `goal`, or once ten iterations have gained less than the fraction `stall`."""

    iterations: int
    stall: float = 0.0
    goal: float = 0.0
    damping: float = 1e-2

    def run(self, residual: Residual, weights: Tree, samples: Tree, device: jax.Device) -> Iterator[tuple[Any, Tree]]:
        require_agreement(functools.partial(gauss_newton_step, residual), (weights, samples), device)
        samples = jax.device_put(samples, device)
        leaves, structure = jax.tree.flatten(weights)
        edges = np.cumsum([leaf.size for leaf in leaves])[:-1]

        def shaped(flat: np.ndarray) -> Tree:
            parts = zip(np.split(flat.astype(np.float32), edges), leaves, strict=True)
            return structure.unflatten([part.reshape(leaf.shape) for part, leaf in parts])

        def linearise(flat: np.ndarray) -> list[np.ndarray]:
            return [np.asarray(part, float) for part in gauss_newton_step(residual, shaped(flat), samples)]

        flat = np.concatenate([leaf.ravel() for leaf in leaves])
        loss, gradient, curvature = linearise(flat)
        damping, growth, history = self.damping, 2.0, [loss]
        for _ in range(self.iterations):
            # Damping in proportion to the diagonal covers the rounding of a float32 product.
            diagonal = np.diagonal(curvature) + 1e-30
            brake = damping * diagonal.mean() + 1e-7 * diagonal
            move = np.linalg.solve(curvature + np.diag(brake), -gradient)
            trial = linearise(flat + move)
            gain = (loss - trial[0]) / max(move @ (brake * move - gradient), 1e-300)
            if gain > 0 and np.isfinite(trial[2]).all():
                flat, (loss, gradient, curvature) = flat + move, trial
                damping, growth = max(damping * max(0.2, 1 - (2 * min(gain, 1) - 1) ** 3), 1e-12), 2.0
            else:
                damping, growth = damping * growth, 2 * growth
            yield loss, shaped(flat)
            history.append(loss)
            if not loss > self.goal or (len(history) > 10 and loss >= (1 - self.stall) * history[-11]):
                return


def optimise(
    residual: Residual,
    weights: Tree,
    samples: Tree,
    optimiser: Adam | LevenbergMarquardt,
    device: jax.Device,
    label: str | None = None,
) -> tuple[Tree, float]:
    """The trained weights, in NumPy, and their loss. A `label` turns the progress bar on.

    Samples lie along the first axis of every leaf. The step is compiled once for each `residual` and shape.
    """
    weights, samples = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), (weights, samples))
    loss, trained = 0.0, weights
    with progress_bar(label or "", optimiser.iterations, shown=bool(label)) as bar:
        for state in optimiser.run(residual, weights, samples, device):
            loss, trained = state
            bar.update()
    if not math.isfinite(loss):
        raise TrainingError("The training loss is not finite; narrow the ranges to where the formulas are defined.")
    return jax.tree.map(np.asarray, trained), float(loss)
