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

from ..support.devices import float64, require_agreement
from ..support.errors import TrainingError
from ..support.progress import progress_bar

Tree = Any
# From the weights and one sample, a vector that the exact solution makes zero.
Residual = Callable[[Tree, Tree], Array]
# Runs one of the compiled steps at these flattened weights.
Runner = Callable[[Callable[..., Any], np.ndarray], Any]
_HIGHEST = "highest"  # GPUs otherwise round the factors of a product to 10 bits


def _linearised(residual: Residual, weights: Tree, samples: Tree) -> tuple[Array, Array]:
    """Each sample's residuals, and a row of slopes for each residual, in the order of the flattened weights."""

    def linearise(sample: Tree) -> tuple[Array, Array]:
        slopes, values = jax.jacrev(lambda w: (residual(w, sample),) * 2, has_aux=True)(weights)
        return values, jnp.concatenate([leaf.reshape(len(values), -1) for leaf in jax.tree.leaves(slopes)], axis=1)

    values, slopes = jax.vmap(linearise)(samples)
    return values, slopes.reshape(values.size, -1)


@functools.partial(jax.jit, static_argnums=0)
def gauss_newton_step(residual: Residual, weights: Tree, samples: Tree) -> tuple[Array, Array, Array]:
    """The loss, and half its gradient and its Gauss-Newton matrix, in the order of the flattened weights."""
    with jax.default_matmul_precision(_HIGHEST):
        values, slopes = _linearised(residual, weights, samples)
        count, values = len(values), values.ravel()
        return jnp.sum(values * values) / count, values @ slopes / count, slopes.T @ slopes / count


@functools.partial(jax.jit, static_argnums=0)
def jacobian_step(residual: Residual, weights: Tree, samples: Tree) -> Array:
    with jax.default_matmul_precision(_HIGHEST):
        return _linearised(residual, weights, samples)[1]


@functools.partial(jax.jit, static_argnums=0)
def residual_step(residual: Residual, weights: Tree, samples: Tree) -> Array:
    with jax.default_matmul_precision(_HIGHEST):
        return jax.vmap(residual, (None, 0))(weights, samples)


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


class _DeviceSteps:
    """Damped steps from the normal equations that the device forms."""

    least_damping = 1e-12

    def __init__(self, run: Runner, flat: np.ndarray) -> None:
        self._run, self.flat = run, flat
        self.loss, self._gradient, self._curvature = self._linearise(flat)

    def _linearise(self, flat: np.ndarray) -> list[np.ndarray]:
        return [np.asarray(part, float) for part in self._run(gauss_newton_step, flat)]

    def attempt(self, damping: float) -> float:
        """Takes the step if it lowers the loss, and returns the share of the promised gain that it brought."""
        # Damping in proportion to the diagonal covers the rounding of a float32 product.
        diagonal = np.diagonal(self._curvature) + 1e-30
        brake = damping * diagonal.mean() + 1e-7 * diagonal
        move = np.linalg.solve(self._curvature + np.diag(brake), -self._gradient)
        trial = self._linearise(self.flat + move)
        gain = (self.loss - trial[0]) / max(move @ (brake * move - self._gradient), 1e-300)
        if not (gain > 0 and np.isfinite(trial[2]).all()):
            return 0.0
        self.flat, (self.loss, self._gradient, self._curvature) = self.flat + move, trial
        return gain


class _CorrectedSteps:
    """Damped steps that bend with the valley, from normal equations that the host forms in float64.

    A correction cancels what the residuals gained beyond their linear prediction. The first is the geodesic
    acceleration of Transtrum and Sethna. Each costs one evaluation, as the factors of the matrix are kept.
    """

    least_damping = 1e-16

    def __init__(self, run: Runner, flat: np.ndarray, corrections: int) -> None:
        self._run, self.flat, self._corrections = run, flat, corrections
        self._values, self.loss = self._evaluate(flat)
        self._linearised: tuple[np.ndarray, np.ndarray] | None = None

    def _evaluate(self, flat: np.ndarray) -> tuple[np.ndarray, float]:
        values = np.asarray(self._run(residual_step, flat), float)
        return values.ravel(), float(np.vdot(values, values)) / len(values)

    def attempt(self, damping: float) -> float:
        from scipy.linalg import lu_factor, lu_solve

        if self._linearised is None:
            slopes = np.asarray(self._run(jacobian_step, self.flat), float)
            self._linearised = slopes, slopes.T @ slopes
        slopes, curvature = self._linearised
        damped = curvature.copy()
        damped.flat[:: len(damped) + 1] += damping * np.diagonal(curvature).mean() + 1e-300
        factors = lu_factor(damped.T, overwrite_a=True, check_finite=False)
        move = -lu_solve(factors, self._values @ slopes, check_finite=False)
        predicted = self._values + slopes @ move
        values, loss = self._evaluate(self.flat + move)
        for _ in range(self._corrections):
            bent = move - lu_solve(factors, (values - predicted) @ slopes, check_finite=False)
            trial = self._evaluate(self.flat + bent)
            if not trial[1] < loss:
                break
            move, (values, loss) = bent, trial
        if not loss < self.loss:
            return 0.0
        promised = 1 - (predicted @ predicted) / (self._values @ self._values)
        gain = (1 - loss / self.loss) / max(promised, 1e-300)
        self.flat, self._values, self.loss, self._linearised = self.flat + move, values, loss, None
        return gain


@dataclass(frozen=True)
class LevenbergMarquardt:
    """Stops early at the loss `goal`, or once ten iterations have gained less than the fraction `stall`.

    Up to `corrections` second-order terms follow each step. They repay their cost on deep networks.
    """

    iterations: int
    stall: float = 0.0
    goal: float = 0.0
    damping: float = 1e-2
    corrections: int = 0

    def run(self, residual: Residual, weights: Tree, samples: Tree, device: jax.Device) -> Iterator[tuple[Any, Tree]]:
        for step in (residual_step, jacobian_step) if self.corrections else (gauss_newton_step,):
            require_agreement(functools.partial(step, residual), (weights, samples), device)
        samples = jax.device_put(samples, device)
        leaves, structure = jax.tree.flatten(weights)
        edges = np.cumsum([leaf.size for leaf in leaves])[:-1]

        def shaped(flat: np.ndarray) -> Tree:
            parts = zip(np.split(flat.astype(leaves[0].dtype), edges), leaves, strict=True)
            return jax.tree.unflatten(structure, [part.reshape(leaf.shape) for part, leaf in parts])

        def run(step: Callable[..., Any], flat: np.ndarray) -> Any:
            return step(residual, shaped(flat), samples)

        flat = np.concatenate([leaf.ravel() for leaf in leaves])
        steps = _CorrectedSteps(run, flat, self.corrections) if self.corrections else _DeviceSteps(run, flat)
        damping, growth, history = self.damping, 2.0, [steps.loss]
        for _ in range(self.iterations):
            if gain := steps.attempt(damping):
                damping, growth = max(damping * max(0.2, 1 - (2 * min(gain, 1) - 1) ** 3), steps.least_damping), 2.0
            else:
                damping, growth = damping * growth, 2 * growth
            loss = steps.loss
            yield loss, shaped(steps.flat)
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
    dtype: Any = np.float32,
) -> tuple[Tree, float]:
    """The trained weights, in NumPy, and their loss. A `label` turns the progress bar on.

    Samples lie along the first axis of every leaf. The step is compiled once for each `residual` and shape.
    A `dtype` of float64 needs a CPU.
    """
    weights, samples = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), (weights, samples))
    loss, trained = 0.0, weights
    with float64(dtype is np.float64), progress_bar(label or "", optimiser.iterations, shown=bool(label)) as bar:
        for state in optimiser.run(residual, weights, samples, device):
            loss, trained = state
            bar.update()
    if not math.isfinite(loss):
        raise TrainingError("The training loss is not finite; narrow the ranges to where the formulas are defined.")
    return jax.tree.map(np.asarray, trained), float(loss)
