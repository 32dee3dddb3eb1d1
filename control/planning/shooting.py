"""Improves one plan by sequential quadratic programming, simulating each trial step under feedback (iLQR)."""

import math

import numpy as np

from ..compiled import compiled
from ..plant.native import evaluate, evaluate_flow
from .plan import (
    CONVERGED,
    COST,
    DAMPING,
    ITERATIONS,
    PRICED,
    SWEEPS,
    VARIATION,
    Buffers,
    Plan,
    Problem,
    adopt,
    fill_rows,
    move_slopes_to_peak,
    simulate,
)
from .quadratic import PENALTY, Inequalities, Quadratic, interior_point, riccati

_LEAST_DAMPING = 1e-9


@compiled
def optimise(
    problem: Problem, buffers: Buffers, model: Quadratic, rows: Inequalities, plan: Plan, trial: Plan, iterations: int
) -> None:
    """Moves `plan` to the given state, and improves it in place. `plan.summary` tells how that went."""
    fill_rows(problem, buffers, model.dynamics.shape[1] - 1)
    summary, weights = plan.summary, buffers.weights
    simulate(problem, buffers, plan, 0.0, trial)
    adopt(trial, plan)
    summary[CONVERGED] = summary[ITERATIONS] = summary[SWEEPS] = 0
    damping = summary[DAMPING]
    if summary[COST] == math.inf or not iterations:
        return
    weights.fill(0.0)
    for _ in range(iterations):
        summary[ITERATIONS] += 1
        damping = max(damping, _LEAST_DAMPING)
        summary[VARIATION] = variation = _linearise(problem, buffers, model, rows, plan, damping)
        expected = _choose_step(model, rows, plan, weights)
        settled = abs(expected) < 1e-4 * variation + 1e-6
        merit, length = _merit(plan, weights), 1.0
        while length > 0.01:
            simulate(problem, buffers, plan, length, trial)
            if merit - _merit(trial, weights) > 0.05 * length * max(expected, 0.0):
                adopt(trial, plan)
                break
            length *= 0.0 if settled else 0.4
        if settled and damping < 1:
            summary[CONVERGED] = 1
            break
        if length <= 0.01:
            if damping > 1e3:
                break
            simulate(problem, buffers, plan, 0.0, trial)
        damping = damping / 5 if length == 1 or settled else max(damping * 2 / max(length, 0.05) ** 0.5, 1e-3)
    summary[DAMPING] = min(damping / 5, 0.1)


@compiled
def regulate(problem: Problem, buffers: Buffers, model: Quadratic, rows: Inequalities, plan: Plan, trial: Plan) -> None:
    """Turns `plan`, which need not obey the equations, into the run of the linear regulator about its points."""
    points, each = plan.points, len(problem.times)
    fill_rows(problem, buffers, model.dynamics.shape[1] - 1)
    for k in range(len(points)):
        for i in range(points.shape[1]):
            buffers.stages[k, i] = points[k, i]
            for row in range(k * each, min((k + 1) * each, len(buffers.checks))):
                buffers.checks[row, i] = points[k, i]
    evaluate(problem.kernels[2, 0], buffers.stages, buffers.costs, 0, len(points))
    _linearise(problem, buffers, model, rows, plan, 1e-3)
    for k in range(len(model.room)):
        for i in range(model.room.shape[2]):
            model.room[k, 0, i], model.room[k, 1, i] = -math.inf, math.inf
    riccati(model, rows, plan.gains, False)
    simulate(problem, buffers, plan, 1.0, trial)
    adopt(trial, plan)


@compiled
def _merit(plan: Plan, weights: np.ndarray) -> float:
    merit = plan.summary[COST]
    for k in range(len(weights)):
        for r in range(weights.shape[1]):
            merit += weights[k, r] * max(plan.constraints[k, r], 0.0)
    return merit


@compiled
def _linearise(
    problem: Problem, buffers: Buffers, model: Quadratic, rows: Inequalities, plan: Plan, damping: float
) -> float:
    """Expands the plan, which was the last one simulated. Returns how much its stage costs vary."""
    limits, slopes, costs, points = problem.limits, buffers.slopes, buffers.costs, plan.points
    count, m, _ = plan.gains.shape
    nv, each, per_check = points.shape[1], len(problem.times), buffers.peaks.shape[1]
    nz, checked = nv - m, each * per_check
    evaluate_flow(problem.kernels[1, 0], problem.kernels[1, 1], buffers.checks, slopes, 0, count * each)
    cheapest, total = math.inf, 0.0
    for k in range(count + 1):
        for i in range(nv):
            for j in range(nv + 1):
                model.hessian[k, 1 + i, j] = costs[k, 1 + i * (nv + 1) + j]
    for k in range(count):
        later = min(k, 1)
        cheapest, total = min(cheapest, costs[k, 0]), total + costs[k, 0]
        for i in range(nz):
            for j in range(nv):
                model.dynamics[k, 1 + i, 1 + j] = slopes[(k + 1) * each - 1, 1 + i * nv + j]
        for c in range(per_check):
            start = 1 + (nz + c) * nv
            move_slopes_to_peak(slopes, k * each, start, nv, each, buffers.peaks[k, c])
            for check in range(each):
                r = check * per_check + c
                rows.columns[k, 0, r] = plan.constraints[k, r]
                for j in range(nv):
                    rows.slopes[k, r, 1 + j] = rows.columns[k, 1 + j, r] = slopes[k * each + check, start + j]
        for i in range(m):
            width = max(limits[1, 1, i] - limits[1, 0, i], 1e-100)
            model.hessian[k, 1 + nz + i, 1 + nz + i] += damping / (width * width)
            for side in range(2):
                model.room[k, side, i] = limits[later, side, i] - points[k, nz + i]
        if rows.slopes.shape[1] > 2 * m:
            for r in range(checked, rows.slopes.shape[1]):
                value = problem.offsets[later, r - checked]
                for j in range(nz - m if nz > m else 0, nv):
                    value += rows.slopes[k, r, 1 + j] * points[k, j]
                rows.columns[k, 0, r] = value
    return total - count * cheapest


@compiled
def _choose_step(model: Quadratic, rows: Inequalities, plan: Plan, weights: np.ndarray) -> float:
    """Solves the quadratic model, and returns the fall in merit that it promises."""
    step, reached = model.step, rows.reached
    count, m, _ = plan.gains.shape
    # Most steps meet no constraint but the input limits, and those need only one sweep.
    riccati(model, rows, plan.gains, False)
    constrained = False
    for k in range(count):
        for r in range(rows.slopes.shape[1] - 2 * m):
            constrained |= reached[k, r] > 1e-9
    if constrained:
        plan.summary[SWEEPS] += interior_point(model, rows, plan.gains, plan.prices, plan.summary[PRICED] > 0)
    expected = 0.0
    for k in range(count + 1):
        size = model.hessian.shape[1] - (m if k == count else 0)
        for i in range(1, size):
            slope = model.hessian[k, i, 0]
            for j in range(1, size):
                slope += 0.5 * model.hessian[k, i, j] * step[k, j]
            expected -= slope * step[k, i]
    for k in range(count):
        for r in range(weights.shape[1]):
            # Powell's rule: a weight above the multiplier, which comes down only slowly.
            wanted = 1.0 + (2 * plan.prices[k, r] if constrained else 0.0)
            weights[k, r] = min(max(wanted, 0.5 * (wanted + weights[k, r])), PENALTY)
            expected += weights[k, r] * (max(plan.constraints[k, r], 0.0) - max(reached[k, r], 0.0))
    plan.summary[PRICED] = constrained and math.isfinite(expected)
    return expected
