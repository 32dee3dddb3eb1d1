"""Bounded Levenberg-Marquardt for a batch of problems at once, given their normal equations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from .descent import Ranges, Settings, Status, compiled_iteration, room_shape
from .unknowns import Unknowns


class NormalEquations(NamedTuple):
    """For least squares these are `r'r`, `J'r`, `J'J`, and `r'r` again, with one row for each point.

    In general `cost` is -2 log likelihood, `gradient` half its slope, and `curvature` Fisher's information. Such a cost
    has no natural zero, so changes in it are judged against `misfit`, its part that is like a sum of squares.
    """

    cost: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    misfit: np.ndarray

    @staticmethod
    def of_sums(sums: np.ndarray) -> NormalEquations:
        """Views of rows that hold the cost, the misfit, the gradient and the curvature, as native code has them."""
        q = math.isqrt(sums.shape[1] - 2)
        return NormalEquations(sums[:, 0], sums[:, 2 : 2 + q], sums[:, 2 + q :].reshape(len(sums), q, q), sums[:, 1])


Evaluate = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray] | np.ndarray]


def normal_equations(residuals: np.ndarray, jacobian: np.ndarray) -> NormalEquations:
    """From residuals `(B, N)` and their Jacobian `(B, N, q)`."""
    residuals, jacobian = np.asarray(residuals, float), np.asarray(jacobian, float)
    transposed, cost = jacobian.swapaxes(1, 2), (residuals**2).sum(axis=1)
    return NormalEquations(cost, (transposed @ residuals[..., None])[..., 0], transposed @ jacobian, cost)


@dataclass
class Solution:
    """One row a start, with the parts of `NormalEquations` in the units of `values`."""

    values: np.ndarray
    cost: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    converged: np.ndarray
    misfit: np.ndarray

    def take(self, rows: Any) -> Solution:
        return Solution(*[part[rows] for part in vars(self).values()])

    def put(self, rows: Any, other: Solution) -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)

    def joined(self, other: Solution) -> Solution:
        return Solution(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


def minimize(
    evaluate: Evaluate,
    starts: np.ndarray,
    unknowns: Unknowns,
    *,
    tolerance: float = 1e-9,
    iterations: int = 200,
    damping: float = 1e-2,
    scaling: float = 1.0,
    held: np.ndarray | bool = False,
    shared: np.ndarray | None = None,
    blocks: int = 1,
    race: np.ndarray | None = None,
    watch: Callable[[np.ndarray], bool] | None = None,
) -> Solution:
    """Descends from each row of `starts` until a step promises less than `tolerance` times the misfit.

    `evaluate(values, rows)` gives the normal equations at `values`, which stand for those `rows` of `starts`. It may
    leave out the misfit, give them as the rows of `NormalEquations.of_sums`, and improve `values` in place. A cost that
    is not finite marks a point to avoid.

    Entries marked in `held` stay as they start. With `blocks`, that many consecutive rows are one problem: their costs
    add, and they agree in the columns marked `shared`. Starts with the same `race`, unless -1, compete, and one that
    falls far behind is given up. `watch` sees the costs after each iteration, and ends the descent by returning True.
    `damping` and `scaling` are explained at `Settings`.
    """
    shared = np.zeros(len(unknowns.names), bool) if shared is None or blocks == 1 else shared
    descent = _Descent(starts, unknowns, held, shared, race, Settings(tolerance, damping, scaling, blocks))
    with np.errstate(all="ignore"):
        for iteration in range(iterations + 1):
            values, rows = descent.trials()
            if not len(values):
                break
            descent.advance(_as_sums(evaluate(values, rows)), iteration)
            if watch is not None and watch(descent.sums[:, 0]):
                break
    cost, gradient, curvature, misfit = NormalEquations.of_sums(descent.sums)
    return Solution(descent.values, cost, gradient, curvature, descent.converged().repeat(blocks), misfit)


class _Descent:
    """The arrays of the procedure. `values` and `sums` are those of each row's best point so far."""

    def __init__(
        self,
        starts: np.ndarray,
        unknowns: Unknowns,
        held: np.ndarray | bool,
        shared: np.ndarray,
        race: np.ndarray | None,
        settings: Settings,
    ) -> None:
        (rows, q), blocks = starts.shape, settings.blocks
        self.values, self.sums = np.ascontiguousarray(unknowns.clip(starts)), np.zeros((rows, 2 + q + q * q))
        self.sums[:, :2] = np.inf
        self._trials, self._rows, self._count = self.values.copy(), np.arange(rows, dtype=float), rows
        self._status = np.zeros((rows // blocks, len(Status._fields)))
        Status(*self._status.T).race[:] = -1 if race is None else race
        thresholds = np.full(1 if race is None or not rows else max(race.max(), 0) + 1, np.inf)
        locked = np.empty((rows, q))
        locked[:] = held | ~unknowns.free
        ranges = Ranges(unknowns.low, unknowns.high, unknowns.origin, unknowns.span, unknowns.logarithmic, shared)
        room = np.empty((blocks, *room_shape(q)))
        fixed = np.array(settings, float), np.array(ranges, float), locked, room
        state, code = (
            (thresholds, self._status, self.values, self.sums, self._trials, self._rows),
            compiled_iteration(q),
        )
        self._advance = code.bind("advance", code.memory(), *fixed, *state)

    def trials(self) -> tuple[np.ndarray, np.ndarray]:
        """The points to evaluate next, and their rows."""
        return self._trials[: self._count], self._rows[: self._count].astype(np.intp)

    def advance(self, found: np.ndarray, iteration: int) -> None:
        """Takes the sums at `trials()`."""
        self._count = int(self._advance(found, iteration)[0])

    def converged(self) -> np.ndarray:
        return Status(*self._status.T).converged > 0


def _as_sums(equations: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    if isinstance(equations, np.ndarray):
        return equations
    cost, gradient, curvature, *misfit = equations
    parts = [cost, *(misfit or [cost]), gradient, curvature.reshape(len(cost), -1)]
    return np.ascontiguousarray(np.column_stack(parts), float)
