"""The linear-quadratic model of a plan, and the step that minimises it.

A stage's variables are `v = (1, z, u)`: the state and the input, after a constant one that carries gradients and
feedforward terms through the same products. Stage 0 has a fixed state. Last axes are `padded`.
"""

from typing import NamedTuple

import numpy as np

from ..compiled import compiled
from .products import multiply, padded

# The price of breaking a constraint by its typical size, in typical stage costs.
PENALTY = 1e3
_COLD_GAP, _WARM_GAP, _FINAL_GAP = 1e-2, 1e-4, 1e-9
# Planes of `Inequalities.interior`. The last three are the changes of the slack, the excess and the price.
_SLACK, _EXCESS, _WEIGHT, _FORCE, _SLACK_STEP, _EXCESS_STEP, _PRICE_STEP = range(7)


class Quadratic(NamedTuple):
    dynamics: np.ndarray  # (stages, 1 + z, v)
    hessian: np.ndarray  # (stages + 1, v, v), with the gradient as column 0
    room: np.ndarray  # (stages, 2, u): the lowest and the highest step of the input
    step: np.ndarray  # (stages + 1, v)
    scratch: np.ndarray  # (3, v, v)


class Inequalities(NamedTuple):
    """`slopes @ step <= excess`, where each unit of excess costs PENALTY. The limits on the inputs come last."""

    slopes: np.ndarray  # (stages, rows, v); column 0 belongs to the solver
    columns: np.ndarray  # (stages, v, rows): the transpose, with the present values as row 0
    reached: np.ndarray  # (stages, rows): the values after the step
    interior: np.ndarray  # (7, stages, rows)


def allocate(stages: int, states: int, inputs: int, rows: int) -> tuple[Quadratic, Inequalities]:
    size = 1 + states + inputs
    width, count = padded(size), padded(rows)
    shapes = (stages, 1 + states, width), (stages + 1, size, width), (stages, 2, inputs), (stages + 1, width)
    model = Quadratic(*map(np.zeros, (*shapes, (3, size, width))))
    model.dynamics[:, 0, 0] = model.step[:, 0] = 1
    limits = Inequalities(
        *map(np.zeros, [(stages, rows, width), (stages, size, count), (stages, count), (7, stages, count)])
    )
    limits.columns[:, 0] = -1
    return model, limits


@compiled
def riccati(model: Quadratic, rows: Inequalities, gains: np.ndarray, barrier: bool) -> None:
    """Fills the step, and the gains with which each input follows the variables before it.

    With `barrier`, this is one Newton step of the interior-point method. Without, only the inputs keep their limits.
    """
    dynamics, hessian, room, step, scratch = model
    slopes, columns, reached, interior = rows
    stages, m, _ = gains.shape
    given, size, count = dynamics.shape[1], hessian.shape[1], slopes.shape[1]
    stage, pulled, chosen = scratch[0], scratch[1], scratch[2]
    multiply(stage, hessian[stages], stage, None, stage, (1, given), (0, 0))
    for k in range(stages - 1, -1, -1):
        multiply(pulled, None, stage, None, dynamics[k], (1, given), (0, given))
        multiply(stage, hessian[k], dynamics[k].T, None, pulled, (1, size), (1, given))
        if barrier:
            for r in range(count):
                slopes[k, r, 0] = interior[_FORCE, k, r]
            multiply(stage, stage, columns[k], interior[_WEIGHT, k], slopes[k], (1, size), (0, count))
        else:
            _find_saturated(stage, room[k], given, chosen)
        for i in range(m - 1, -1, -1):
            p = given + i
            if barrier or chosen[1, i]:
                factor = -1 / max(stage[p, p], 1e-300)
                for a in range(p):
                    gains[k, i, a] = factor * stage[p, a]
                pulled[0, p] = factor
                multiply(stage, stage, stage, pulled[0], stage, (1, p), (p, p + 1))
            else:
                gains[k, i, 0] = chosen[0, i]
                for a in range(1, p):
                    gains[k, i, a] = 0.0
                    stage[a, 0] += stage[a, p] * chosen[0, i]
    for k in range(stages):
        for i in range(m):
            total = 0.0
            for a in range(given + i):
                total += gains[k, i, a] * step[k, a]
            step[k, given + i] = total
        for i in range(1, given):
            total = 0.0
            for a in range(1, size):
                total += dynamics[k, i, a] * step[k, a]
            step[k + 1, i] = total
        if count > 2 * m:
            multiply(reached, None, step, None, columns[k], (k, k + 1), (0, size))


@compiled(inline=True)
def _find_saturated(stage: np.ndarray, room: np.ndarray, given: int, chosen: np.ndarray) -> None:
    """Coordinate descent on the inputs. Row 0 of `chosen` gets their steps, and row 1 whether each is free."""
    m = room.shape[1]
    for i in range(m):
        chosen[0, i] = 0.0
    for _ in range(1 if m == 1 else 12):
        for i in range(m):
            slope = stage[given + i, 0]
            for j in range(m):
                slope += stage[given + i, given + j] * chosen[0, j]
            wanted = chosen[0, i] - slope / stage[given + i, given + i]
            chosen[0, i] = min(max(wanted, room[0, i]), room[1, i])
            chosen[1, i] = chosen[0, i] == wanted


@compiled
def interior_point(model: Quadratic, rows: Inequalities, gains: np.ndarray, prices: np.ndarray, warm: bool) -> int:
    """Minimises the model under `rows`, and leaves the multipliers in `prices`. The excess makes all feasible."""
    interior, (stages, count) = rows.interior, prices.shape
    gap = _WARM_GAP if warm else _COLD_GAP
    for k in range(stages):
        for r in range(count):
            value = rows.columns[k, 0, r]
            price = min(prices[k, r], 0.99 * PENALTY) if warm else 0.0
            price = max(price, gap / max(-value, 0.02 if warm else 0.05))
            interior[_SLACK, k, r] = max(-value, max(gap / price, 1e-3))
            interior[_EXCESS, k, r] = gap / (PENALTY - price)
            prices[k, r] = price
    shrink = 0.2
    for iteration in range(60):
        barrier = max(shrink * gap, _FINAL_GAP)
        _weigh(rows, prices, barrier)
        riccati(model, rows, gains, True)
        length, gap = _advance(rows, prices, barrier)
        if not gap < np.inf or (gap < 10 * _FINAL_GAP and length > 0.9):
            break
        shrink = min(max((1 - length) ** 2, 0.005), 0.3)
    return iteration + 1


@compiled(fast=True)
def _weigh(rows: Inequalities, prices: np.ndarray, barrier: float) -> None:
    """Each row becomes the cost `weight / 2 * (force + slopes @ step)^2`."""
    interior, columns = rows.interior, rows.columns
    for k in range(len(prices)):
        for r in range(prices.shape[1]):
            price = prices[k, r]
            below, above = 1 / price, 1 / (PENALTY - price)
            give = interior[_SLACK, k, r] * below + interior[_EXCESS, k, r] * above
            interior[_WEIGHT, k, r] = 1 / give
            interior[_FORCE, k, r] = columns[k, 0, r] + barrier * (below - above) + price * give


@compiled(fast=True)
def _advance(rows: Inequalities, prices: np.ndarray, barrier: float) -> tuple[float, float]:
    """Moves as far along the Newton step as keeps all positive. Returns that length and the new duality gap."""
    size = prices.size
    interior, reached, price = rows.interior.reshape((7, size)), rows.reached.reshape(size), prices.reshape(size)
    # Both are the inverse of a step length.
    primal = dual = 0.995
    for r in range(size):
        slack, excess = interior[_SLACK, r], interior[_EXCESS, r]
        below, above = 1 / price[r], 1 / (PENALTY - price[r])
        change = interior[_WEIGHT, r] * (reached[r] + barrier * (below - above))
        interior[_SLACK_STEP, r] = tighter = (barrier - slack * change) * below - slack
        interior[_EXCESS_STEP, r] = less = (barrier + excess * change) * above - excess
        interior[_PRICE_STEP, r] = change
        primal = max(primal, max(-tighter / slack, -less / excess))
        dual = max(dual, max(-change * below, change * above))
    primal, dual = 0.995 / primal, 0.995 / dual
    gap = 0.0
    for r in range(size):
        interior[_SLACK, r] += primal * interior[_SLACK_STEP, r]
        interior[_EXCESS, r] += primal * interior[_EXCESS_STEP, r]
        price[r] += dual * interior[_PRICE_STEP, r]
        gap += interior[_SLACK, r] * price[r] + interior[_EXCESS, r] * (PENALTY - price[r])
    return min(primal, dual), gap / (2 * size)
