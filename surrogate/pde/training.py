"""Training on collocation points, in rounds, until the network agrees with the reference solution."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ..optimise.adam import Adam
from ..optimise.residuals import residual_step
from ..optimise.trainer import LevenbergMarquardt, optimise
from ..support.devices import float64
from ..support.errors import TrainingError
from ..support.progress import progress_bar
from . import validation
from .field import Field
from .loss import Loss
from .model import Evolution
from .network import Layers, Network
from .reference import Solution

# Units in each of the hidden layers, and the samples of one round.
_LADDER = ((12, 1500), (18, 3000), (26, 5000))
_DEPTH = 3
_ITERATIONS, _MOST_ROUNDS = 20, 24
_CORRECTIONS, _EVEN_ODDS = 3, 1
# Room for the parameters that validation does not try.
_MARGIN = 0.7
_PLAIN_WIDTHS, _PLAIN_SAMPLES = (64, 64), 16_384
_PLAIN_ADAM = Adam(10_000, rate=3e-3, final_rate=1e-5, batch=256)


def train_and_validate(model: Evolution, device: jax.Device, progress: bool, tol: float | None, seed: int) -> Field:
    """Without a `tol`, the plain PINN."""
    rng = np.random.default_rng(seed)

    def solved(thetas: np.ndarray) -> list[Solution]:
        return [validation.reference(model, theta, tol) for theta in thetas]

    known = solved(np.vstack([validation.corners(model, rng), validation.inner_points(model, 2, rng)]))
    loss = Loss(model, _blank_network(model, known, "default" if tol else "pinn"), known)
    if tol is None:
        plain = _plain_pinn(loss, rng, device, progress)
        found = validation.errors(model, plain, known + solved(validation.inner_points(model, 8, rng)))
        return Field(model, plain, validation.report(found, tol, seed))
    rounding = np.finfo(np.float32).eps * (1 + np.max(np.abs(loss.network.centre) / loss.network.scale))
    double = device.platform == "cpu" and 1e3 * rounding > tol
    search = _Search(loss, rng, device, np.float64 if double else np.float32)
    with float64(double), progress_bar(f"Training {model.name}", shown=progress) as bar:
        while network := search.advance():
            found = validation.errors(model, network, known)
            if found[:, 0].max() <= _MARGIN * tol:
                fresh = solved(validation.inner_points(model, 8, rng))
                found = np.vstack([found, *(validation.errors(model, network, [solution]) for solution in fresh)])
                if found[:, 0].max() <= tol:
                    return Field(model, network, validation.report(found, tol, seed))
                known.append([*known, *fresh][found[:, 0].argmax()])
            search.record(found[:, 0].max(), known[min(int(found[:, 0].argmax()), len(known) - 1)].theta)
            bar.set_postfix_str(f"error {search.best[0]:.1e}, tol {tol:g}", refresh=False)
            bar.update()
    error, theta = search.best
    raise TrainingError(
        f"Training reached an error of {error:.1e}{model.describe(theta)}, and needs {_MARGIN * tol:.1e} to promise "
        f"tol = {tol:g}. Raise tol, narrow the ranges of the parameters, shorten the horizon or smooth the start."
    )


class _Search:
    """Rounds of Gauss-Newton steps, each on fresh samples. The network widens when its rounds stop paying."""

    def __init__(self, loss: Loss, rng: np.random.Generator, device: jax.Device, dtype: Any) -> None:
        self._loss, self._rng, self._device, self._dtype = loss, rng, device, dtype
        self._ladder, self._layers = iter(_LADDER), list[tuple[Any, Any]]()
        self._count, self._level, self._history = 0, 1e-2, list[float]()
        self.best = math.inf, loss.model.bounds[:, 0]

    def record(self, error: float, theta: np.ndarray) -> None:
        self._history.append(error)
        self.best = min(self.best, (error, theta), key=lambda entry: entry[0])

    def advance(self) -> Network | None:
        """The network after one more round, or None when the widest has stalled."""
        errors = self._history
        stalled = len(errors) > 4 and min(errors[-4:]) > 0.7 * min(errors[:-4])
        if not self._layers or stalled or len(errors) == _MOST_ROUNDS:
            width, self._count = next(self._ladder, (0, 0))
            if not width:
                return None
            self._layers = _widened(self._loss, self._layers, [width] * _DEPTH, self._rng)
            errors.clear()
        optimiser = LevenbergMarquardt(_ITERATIONS, damping=min(self._level, 1e-2), corrections=_CORRECTIONS)
        arguments = self._loss, self._layers, self._samples(), optimiser, self._device
        self._layers, self._level = optimise(*arguments, dtype=self._dtype)
        return self._loss.network.with_weights(self._layers)

    def _samples(self) -> dict[str, np.ndarray]:
        """One in four of a random pool, with better odds where the residual is large."""
        count, layers = self._count, jax.tree.map(self._dtype, self._layers)
        guess = self._loss.network.with_weights(self._layers)
        pool = [jax.tree.map(self._dtype, self._loss.draw(count, self._rng, guess)) for _ in range(4)]
        values = [residual_step(self._loss, *jax.device_put((layers, part), self._device)) for part in pool]
        misses = np.nan_to_num(np.abs(np.concatenate(values, dtype=float)).max(axis=1), posinf=0)
        odds = misses + _EVEN_ODDS * misses.mean() + 1e-300
        rows = self._rng.choice(len(odds), count, replace=False, p=odds / odds.sum())
        return jax.tree.map(lambda *parts: np.concatenate(parts)[rows], *pool)


def _plain_pinn(loss: Loss, rng: np.random.Generator, device: jax.Device, progress: bool) -> Network:
    layers, samples = _widened(loss, [], _PLAIN_WIDTHS, rng), loss.draw(_PLAIN_SAMPLES, rng)
    label = f"Training {loss.model.name}" if progress else None
    layers, _ = optimise(loss, layers, samples, _PLAIN_ADAM, device, label)
    return loss.network.with_weights(layers)


def _blank_network(model: Evolution, solutions: Sequence[Solution], method: Any) -> Network:
    """The reference sets the scales of the fields and of time, and nothing else."""
    means = np.array([s.mean(s.values) for s in solutions])
    spread = np.maximum(np.max([s.spread for s in solutions], axis=0), means.std(axis=0))
    spread[~np.any([s.values.any(axis=(1, 2)) for s in solutions], axis=0)] = 1
    pace = 0.0
    for s in solutions:
        moved = np.sqrt(np.trapezoid((s.values[:, 1:] - s.values[:, :1]) ** 2, s.x) / np.ptp(s.x))
        pace = max(pace, (moved / spread[:, None] / (s.t[1:] - s.t[0])).max())
    onset = model.horizon / np.clip(pace * model.horizon, 1, 1e4)
    return Network(method=method, onset=onset, centre=means.mean(axis=0).tolist(), spread=spread.tolist())


def _widened(loss: Loss, layers: Layers, widths: Sequence[int], rng: np.random.Generator) -> list[tuple[Any, Any]]:
    """Random layers of these widths. They hold any given `layers`, and at first compute the same."""
    sizes = [len(loss.network.features(loss.model)), *widths, len(loss.model.states)]
    grown = []
    for depth, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
        gain = 0.1 if depth == len(widths) else 1 if depth else 1.5
        weights = rng.normal(0, gain / math.sqrt(inputs), (inputs, outputs))
        bias = rng.normal(0, 0 if depth else 0.5, outputs)
        if layers:
            rows, columns = layers[depth][0].shape
            weights[:, :columns] = 0
            weights[:rows, :columns], bias[:columns] = layers[depth]
        grown.append((weights, bias))
    return grown
