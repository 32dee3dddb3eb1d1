"""The linear-quadratic model of a plan, and the step that minimises it.

A stage's variables are `v = (z, u)`: the state and the input. Stage 0 has a fixed state.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiled import compiled

# The price of breaking a constraint by its typical size, in typical stage costs.
PENALTY = 1e3
_FINAL_GAP = 1e-9


class Quadratic(NamedTuple):
    dynamics: np.ndarray  # (stages, z, v)
    gradient: np.ndarray  # (stages + 1, v)
    hessian: np.ndarray  # (stages + 1, v, v)
    low: np.ndarray  # (stages, u): limits on the step of the input
    high: np.ndarray
    feedforward: np.ndarray  # (stages, u)
    step: np.ndarray  # (stages + 1, v)
    scratch: np.ndarray  # (2 v + 3, v + 1)


class Inequalities(NamedTuple):
    """`values + slopes @ step <= excess`, where each unit of excess costs PENALTY."""

    values: np.ndarray  # (stages, rows)
    slopes: np.ndarray  # (stages, rows, v)
    multipliers: np.ndarray  # (stages, rows)
    interior: np.ndarray  # (stages, rows, 5): slack, excess, and the changes of both and of the multiplier


def allocate(stages: int, states: int, inputs: int, rows: int) -> tuple[Quadratic, Inequalities]:
    size = states + inputs
    quadratic = Quadratic(
        np.zeros((stages, states, size)),
        np.zeros((stages + 1, size)),
        np.zeros((stages + 1, size, size)),
        *np.zeros((3, stages, inputs)),
        np.zeros((stages + 1, size)),
        np.zeros((2 * size + 3, size + 1)),
    )
    shapes = (stages, rows), (stages, rows, size), (stages, rows), (stages, rows, 5)
    return quadratic, Inequalities(*map(np.zeros, shapes))


@compiled
def riccati(model: Quadratic, rows: Inequalities, gains: np.ndarray, barrier: float) -> None:
    """Fills the step and the feedback gains.

    With `barrier` zero, inputs keep their limits and `rows` is ignored. Otherwise this is one Newton step of
    the interior-point method towards that duality gap.
    """
    dynamics, gradient, hessian, low, high, feedforward, step, work = model
    values, slopes, multipliers, interior = rows
    stages, nz, nv = dynamics.shape
    # Rows of `work`: the stage's matrix, with its gradient as the last column; then the products with the dynamics.
    for i in range(nz):
        for j in range(nz):
            work[i, j] = hessian[stages, i, j]
        work[i, nv] = gradient[stages, i]
    for k in range(stages - 1, -1, -1):
        for i in range(nz):
            for j in range(nv):
                total = 0.0
                for a in range(nz):
                    total += work[min(i, a), max(i, a)] * dynamics[k, a, j]
                work[nv + i, j] = total
            work[nv + i, nv] = work[i, nv]
        for i in range(nv):
            for j in range(i, nv + 1):
                total = hessian[k, i, j] if j < nv else gradient[k, i]
                for a in range(nz):
                    total += dynamics[k, a, i] * work[nv + a, j]
                work[i, j] = total
        if barrier > 0:
            for r in range(values.shape[1]):
                price = multipliers[k, r]
                below, above = 1 / price, 1 / (PENALTY - price)
                weight = 1 / (interior[k, r, 0] * below + interior[k, r, 1] * above)
                force = weight * (values[k, r] + barrier * (below - above))
                interior[k, r, 2], interior[k, r, 4] = weight, force
                for i in range(nv):
                    slope = slopes[k, r, i]
                    if slope != 0:
                        for j in range(i, nv):
                            work[i, j] += weight * slope * slopes[k, r, j]
                        work[i, nv] += (price + force) * slope
        _eliminate_inputs(work, low, high, feedforward, gains, k, barrier == 0)
    for i in range(nz):
        step[0, i] = 0.0
    for k in range(stages):
        for i in range(nv - nz):
            total = feedforward[k, i]
            for j in range(nz):
                total += gains[k, i, j] * step[k, j]
            step[k, nz + i] = total
        for i in range(nz):
            total = 0.0
            for j in range(nv):
                total += dynamics[k, i, j] * step[k, j]
            step[k + 1, i] = total


@compiled(inline=True)
def _eliminate_inputs(
    work: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    feedforward: np.ndarray,
    gains: np.ndarray,
    k: int,
    limited: bool,
) -> None:
    """Minimises the stage's quadratic (upper triangle of `work`) over the inputs, leaving the cost to go."""
    _, m, nz = gains.shape
    nv = nz + m
    free, pivots = 2 * nv, 2 * nv + 1
    for i in range(m):
        feedforward[k, i], work[free, i] = 0.0, 1.0
    if limited:
        # Coordinate descent finds which inputs sit at a limit.
        for _ in range(1 if m == 1 else 12):
            for i in range(m):
                slope = work[nz + i, nv]
                for j in range(m):
                    slope += work[nz + min(i, j), nz + max(i, j)] * feedforward[k, j]
                wanted = feedforward[k, i] - slope / work[nz + i, nz + i]
                feedforward[k, i] = min(max(wanted, low[k, i]), high[k, i])
                work[free, i] = feedforward[k, i] == wanted
    for i in range(m - 1, -1, -1):
        p = nz + i
        if work[free, i]:
            work[pivots, i] = inverse = 1 / max(work[p, p], 1e-300)
            for a in range(p):
                factor = work[a, p] * inverse
                for b in range(a, p):
                    work[a, b] -= factor * work[b, p]
                work[a, nv] -= factor * work[p, nv]
        else:
            for a in range(p):
                work[a, nv] += work[a, p] * feedforward[k, i]
    for i in range(m):
        p = nz + i
        factor = -work[pivots, i] if work[free, i] else 0.0
        for a in range(nz):
            total = work[a, p]
            for j in range(i):
                total += work[nz + j, p] * gains[k, j, a]
            gains[k, i, a] = factor * total
        if work[free, i]:
            total = work[p, nv]
            for j in range(i):
                total += work[nz + j, p] * feedforward[k, j]
            feedforward[k, i] = factor * total


@compiled
def interior_point(model: Quadratic, rows: Inequalities, gains: np.ndarray) -> None:
    """Minimises the model under `rows`. The excess makes every problem feasible."""
    values, slopes, multipliers, interior = rows
    step = model.step
    stages, count, nv = slopes.shape
    gap = 1e-2
    for k in range(stages):
        for r in range(count):
            slack = max(-values[k, r], 0.05)
            multipliers[k, r], interior[k, r, 0], interior[k, r, 1] = gap / slack, slack, gap / PENALTY
    shrink = 0.2
    for _ in range(60):
        barrier = max(shrink * gap, _FINAL_GAP)
        riccati(model, rows, gains, barrier)
        # Both are the inverse of a step length.
        primal = dual = 0.995
        for k in range(stages):
            for r in range(count):
                moved = 0.0
                for j in range(nv):
                    moved += slopes[k, r, j] * step[k, j]
                price, slack, excess = multipliers[k, r], interior[k, r, 0], interior[k, r, 1]
                below, above = 1 / price, 1 / (PENALTY - price)
                change = interior[k, r, 4] + interior[k, r, 2] * moved
                interior[k, r, 2] = (barrier - slack * change) * below - slack
                interior[k, r, 3] = (barrier + excess * change) * above - excess
                interior[k, r, 4] = change
                primal = max(primal, max(-interior[k, r, 2] / slack, -interior[k, r, 3] / excess))
                dual = max(dual, max(-change * below, change * above))
        primal, dual = 0.995 / primal, 0.995 / dual
        gap = 0.0
        for k in range(stages):
            for r in range(count):
                interior[k, r, 0] += primal * interior[k, r, 2]
                interior[k, r, 1] += primal * interior[k, r, 3]
                multipliers[k, r] += dual * interior[k, r, 4]
                gap += interior[k, r, 0] * multipliers[k, r] + interior[k, r, 1] * (PENALTY - multipliers[k, r])
        gap /= 2 * stages * count
        length = min(primal, dual)
        if not math.isfinite(gap) or (gap < 10 * _FINAL_GAP and length > 0.9):
            return
        shrink = min(max((1 - length) ** 2, 0.005), 0.3)
