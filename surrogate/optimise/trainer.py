"""Minimises the mean over samples of a squared residual that JAX computes, by Adam or Levenberg-Marquardt."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ..support.devices import float64, require_agreement
from ..support.errors import TrainingError
from ..support.progress import progress_bar
from .adam import Adam
from .levenberg_marquardt import LeastSquares
from .residuals import Residual, Tree, jacobian_step, residual_step


@dataclass(frozen=True)
class LevenbergMarquardt:
    """Stops early once ten iterations have gained nothing. `corrections` is as for `LeastSquares`."""

    iterations: int
    damping: float = 1e-2
    corrections: int = 1

    def run(self, residual: Residual, weights: Tree, samples: Tree, device: jax.Device) -> Iterator[tuple[Any, Tree]]:
        for step in residual_step, jacobian_step:
            require_agreement(functools.partial(step, residual), (weights, samples), device)
        count, samples = len(jax.tree.leaves(samples)[0]), jax.device_put(samples, device)
        leaves, structure = jax.tree.flatten(weights)
        edges = np.cumsum([leaf.size for leaf in leaves])[:-1]

        def shaped(flat: np.ndarray) -> Tree:
            parts = zip(np.split(flat.astype(leaves[0].dtype), edges), leaves, strict=True)
            return jax.tree.unflatten(structure, [part.reshape(leaf.shape) for part, leaf in parts])

        problem = LeastSquares(
            lambda flat: np.asarray(residual_step(residual, shaped(flat), samples), float).ravel(),
            lambda flat: np.asarray(jacobian_step(residual, shaped(flat), samples), float),
            np.concatenate([leaf.ravel() for leaf in leaves]),
            self.damping,
            self.corrections,
        )
        history = [problem.loss]
        for _ in range(self.iterations):
            problem.step()
            yield problem.loss / count, shaped(problem.weights)
            history.append(problem.loss)
            if not problem.loss > 0 or (len(history) > 10 and problem.loss >= history[-11]):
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
