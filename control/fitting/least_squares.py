"""Bounded Levenberg-Marquardt for a batch of problems at once, given their normal equations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .unknowns import Unknowns

NormalEquations = tuple[np.ndarray, np.ndarray, np.ndarray]
Evaluate = Callable[[np.ndarray, np.ndarray], NormalEquations]

# In a race, a start is trusted to gain this many times what its next step promises.
_HOPE = 2


def normal_equations(residuals: np.ndarray, jacobian: np.ndarray) -> NormalEquations:
    """`r'r`, `J'r` and `J'J`, from residuals `(B, N)` and their Jacobian `(B, N, q)`."""
    residuals, jacobian = np.asarray(residuals, float), np.asarray(jacobian, float)
    transposed = jacobian.swapaxes(1, 2)
    return (residuals**2).sum(axis=1), (transposed @ residuals[..., None])[..., 0], transposed @ jacobian


@dataclass
class Solution:
    """One row a start. `gradient` is `J'r` and `curvature` is `J'J`, in the units of `values`."""

    values: np.ndarray
    cost: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    converged: np.ndarray

    def take(self, rows: Any) -> Solution:
        return Solution(*(getattr(self, field.name)[rows] for field in fields(self)))

    def put(self, rows: Any, other: Solution) -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)

    def joined(self, other: Solution) -> Solution:
        return Solution(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))


def minimize(
    evaluate: Evaluate,
    starts: np.ndarray,
    unknowns: Unknowns,
    *,
    tolerance: float = 1e-9,
    iterations: int = 200,
    damping: float = 1e-2,
    held: np.ndarray | bool = False,
    shared: np.ndarray | None = None,
    blocks: int = 1,
    race: np.ndarray | None = None,
) -> Solution:
    """Descends from each row of `starts` until a step promises less than `tolerance` times the cost.

    `evaluate(values, rows)` gives the normal equations at `values`, which stand for those `rows` of `starts`;
    a cost that is not finite marks a point to avoid. Entries marked in `held` stay as they start. With `blocks`,
    that many consecutive rows are one problem: their costs add, and they agree in the columns marked `shared`.
    Starts with the same number in `race` compete, and one that falls far behind is given up.
    """
    size = len(unknowns.names)
    shape = (len(starts) // blocks, blocks, size)
    held = np.broadcast_to(held | ~unknowns.free, starts.shape).reshape(shape)
    shared = np.zeros(size, bool) if shared is None else shared

    def measure(unit: np.ndarray, problems: np.ndarray) -> NormalEquations:
        values = unknowns.from_unit(unit).reshape(-1, size)
        cost, gradient, curvature = evaluate(values, (problems[:, None] * blocks + np.arange(blocks)).ravel())
        slope = unknowns.slope(values)
        gradient, curvature = gradient * slope, curvature * slope[:, :, None] * slope[:, None, :]
        usable = np.isfinite(cost + gradient.sum(axis=1) + np.einsum("bii->b", curvature))
        cost = np.where(usable, cost, np.inf).reshape(-1, blocks)
        return cost, gradient.reshape(-1, blocks, size), curvature.reshape(-1, blocks, size, size)

    with np.errstate(all="ignore"):
        unit = unknowns.to_unit(starts).reshape(shape)
        cost, gradient, curvature = measure(unit, np.arange(len(unit)))
        dampings, growth = np.full(len(unit), damping), np.full(len(unit), 2.0)
        converged = np.zeros(len(unit), bool)
        live = np.flatnonzero(np.isfinite(cost.sum(axis=1)))
        for iteration in range(iterations):
            if not len(live):
                break
            here, slope, bend, total = unit[live], gradient[live], curvature[live], cost[live].sum(axis=1)
            step = _bounded_step(here, (cost[live], slope, bend), dampings[live], held[live], shared)
            promise = -(step * (2 * slope + np.einsum("bgij,bgj->bgi", bend, step))).sum(axis=(1, 2))
            # A heavily damped step promises little wherever it is, so that alone does not show a minimum.
            small = np.abs(promise) <= tolerance * total * np.where(growth[live] > 2, 1, 1e-3 / (1e-3 + dampings[live]))
            done = small | (np.abs(step).max(axis=(1, 2)) < 1e-15) | (dampings[live] > 1e12)
            converged[live[done]] = True
            if race is not None and iteration >= 2:
                leader = np.full(race.max() + 1, np.inf)
                np.minimum.at(leader, race, cost[:, 0])
                done |= total - _HOPE * promise > 2 * leader[race[live]]
            live, trial, promise, total = live[~done], np.clip(here + step, 0, 1)[~done], promise[~done], total[~done]
            if not len(live):
                break
            new_cost, new_gradient, new_curvature = measure(trial, live)
            gain = total - new_cost.sum(axis=1)
            better = gain > 0
            moved = live[better]
            unit[moved], cost[moved] = trial[better], new_cost[better]
            gradient[moved], curvature[moved] = new_gradient[better], new_curvature[better]
            relief = np.clip(1 - (2 * gain / np.abs(promise) - 1) ** 3, 0.1, 2)
            dampings[live] = np.where(
                better, dampings[live] * relief, np.maximum(dampings[live], 1e-7) * growth[live] * 2
            )
            dampings[live] = np.maximum(dampings[live], 1e-13)
            growth[live] = np.where(better, 2, 2 * growth[live])
        values = unknowns.from_unit(unit).reshape(-1, size)
        slope = unknowns.slope(values)
        curvature = curvature.reshape(-1, size, size) / (slope[:, :, None] * slope[:, None, :])
        return Solution(values, cost.ravel(), gradient.reshape(-1, size) / slope, curvature, converged.repeat(blocks))


def _pooled(values: np.ndarray, shared: np.ndarray) -> np.ndarray:
    return np.where(shared, values.sum(axis=1, keepdims=True), values) if shared.any() else values


def _bounded_step(
    unit: np.ndarray, equations: NormalEquations, damping: np.ndarray, held: np.ndarray, shared: np.ndarray
) -> np.ndarray:
    """Unknowns that press on a bound stay there. Those that would cross one stop at it, and the rest adapt."""
    cost, gradient, curvature = equations
    pull = _pooled(gradient, shared)
    stopped = held | ((unit <= 0) & (pull > 0)) | ((unit >= 1) & (pull < 0))
    diagonal = np.einsum("bgii->bgi", curvature)
    # Marquardt's scaling, with the cost as a floor, so that an unknown of little effect is not flung to a bound.
    matrix = curvature.copy()
    np.einsum("bgii->bgi", matrix)[...] += damping[:, None, None] * (diagonal + cost[..., None]) + 1e-200
    step = _solve(matrix, -gradient, stopped, shared)
    bounded = np.clip(unit + step, 0, 1) - unit
    crossing = np.abs(bounded - step) > 1e-15
    again = np.flatnonzero(crossing.any(axis=(1, 2)))
    if len(again):
        forced = np.where(crossing, bounded, 0)[again]
        right = -gradient[again] - np.einsum("bgij,bgj->bgi", matrix[again], forced)
        step = forced + _solve(matrix[again], right, (stopped | crossing)[again], shared)
        bounded[again] = np.clip(unit[again] + step, 0, 1) - unit[again]
    return bounded


def _solve(matrix: np.ndarray, right: np.ndarray, stopped: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Blocks are coupled only through the shared unknowns, so a Schur complement keeps the work linear in them."""
    moving = ~(stopped | shared)
    own = _masked(matrix, moving)
    if not shared.any():
        return np.linalg.solve(own, (right * moving)[..., None])[..., 0]
    columns = np.concatenate([matrix[..., shared], right[..., None]], axis=-1)
    solved = np.linalg.solve(own, columns * moving[..., None])
    reduced = (columns[:, :, shared] - matrix[:, :, shared] @ solved).sum(axis=1)
    free = ~stopped[:, 0, shared]
    common = np.linalg.solve(_masked(reduced[..., :-1], free), reduced[..., -1:] * free[..., None])
    step = solved[..., -1] - (solved[..., :-1] @ common[:, None])[..., 0]
    step[..., shared] = common[:, None, :, 0]
    return step


def _masked(matrix: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return np.where(kept[..., :, None] & kept[..., None, :], matrix, np.eye(kept.shape[-1]))
