"""Improves one plan by sequential quadratic programming, simulating each trial step under feedback (iLQR)."""

import math
from typing import NamedTuple

import numpy as np

from ..compiled import compiled
from .native import evaluate, evaluate_flow
from .quadratic import PENALTY, Inequalities, Quadratic, interior_point, riccati

# Entries of `Plan.summary`.
COST, WORTH, OUTSIDE, CONVERGED, ITERATIONS, DAMPING, VARIATION = range(7)
# A constraint is met within this share of its typical size, and plans keep twice as far from it.
TOLERANCE = 1e-4
_LEAST_DAMPING = 1e-9


class Plan(NamedTuple):
    points: np.ndarray  # (stages + 1, v)
    gains: np.ndarray  # (stages, u, z)
    constraints: np.ndarray  # (stages, checks * constraints), with their margins; met if not positive
    summary: np.ndarray


class Problem(NamedTuple):
    kernels: np.ndarray  # (3, 2): motion, its slopes and the cost; on the flow map and on the solver
    given: np.ndarray  # the state z, then the clock, parameters, error weights and set-points
    limits: np.ndarray  # (3, u): low, high and rate
    times: np.ndarray  # (checks,): the last is the period
    margins: np.ndarray  # like Plan.constraints
    offsets: np.ndarray  # of the limits on rates and then on inputs, which are the last rows of Inequalities


class Buffers(NamedTuple):
    """Rows of the kernels. Inputs are v, the elapsed time (for the cost: whether the stage is the last), the rest."""

    checks: np.ndarray
    motion: np.ndarray
    slopes: np.ndarray
    stages: np.ndarray
    costs: np.ndarray
    weights: np.ndarray  # of each constraint in the line search


@compiled
def simulate(
    problem: Problem, buffers: Buffers, plan: Plan, feedforward: np.ndarray, length: float, result: Plan
) -> None:
    """Follows `plan` from the given state, with its feedback and `length` times the step."""
    kernels, given, limits, times, margins, _ = problem
    checks, motion, _, stages, costs, _ = buffers
    old, gains, points = plan.points, plan.gains, result.points
    count, m, nz = gains.shape
    nv, each = nz + m, len(times)
    per_check = margins.shape[1] // each
    outside = 0.0
    for i in range(nz):
        points[0, i] = given[i]
    for k in range(count):
        for i in range(m):
            u = old[k, nz + i] + length * feedforward[k, i]
            for j in range(nz):
                u += gains[k, i, j] * (points[k, j] - old[k, j])
            if not math.isfinite(u):
                u = old[k, nz + i]
            if limits[2, i] < math.inf:
                before = points[k, nz - m + i]
                u = min(max(u, before - limits[2, i]), before + limits[2, i])
            points[k, nz + i] = min(max(u, limits[0, i]), limits[1, i])
        for row in range(k * each, (k + 1) * each):
            for i in range(nv):
                checks[row, i] = points[k, i]
        outside += evaluate_flow(kernels[0, 0], kernels[0, 1], checks, motion, k * each, each)
        for i in range(nz):
            points[k + 1, i] = motion[(k + 1) * each - 1, 1 + i]
    excess = 0.0
    for k in range(count + 1):
        for i in range(nv):
            stages[k, i] = points[k, i]
    for k in range(count):
        for j in range(each):
            for c in range(per_check):
                r = j * per_check + c
                result.constraints[k, r] = value = motion[k * each + j, 1 + nz + c] + margins[k, r]
                excess += 0.0 if value <= TOLERANCE else value - TOLERANCE
    evaluate(kernels[2, 0], stages, costs, 0, count + 1)
    cost = 0.0
    for k in range(count + 1):
        cost += costs[k, 0]
    if not math.isfinite(cost + excess + points[count, 0]):
        cost, excess = math.inf, 0.0
    result.summary[COST], result.summary[WORTH], result.summary[OUTSIDE] = cost, cost + PENALTY * excess, outside


@compiled
def optimise(
    problem: Problem, buffers: Buffers, model: Quadratic, rows: Inequalities, plan: Plan, trial: Plan, iterations: int
) -> None:
    """Moves `plan` to the given state, and improves it in place. `plan.summary` tells how that went."""
    _fill_rows(problem, buffers, plan.gains.shape[2])
    summary, weights = plan.summary, buffers.weights
    simulate(problem, buffers, plan, model.feedforward, 0.0, trial)
    _adopt(trial, plan)
    summary[CONVERGED] = summary[ITERATIONS] = 0
    damping = summary[DAMPING]
    if summary[COST] == math.inf:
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
            simulate(problem, buffers, plan, model.feedforward, length, trial)
            if merit - _merit(trial, weights) > 0.05 * length * max(expected, 0.0):
                _adopt(trial, plan)
                break
            length *= 0.0 if settled else 0.4
        if settled and damping < 1:
            summary[CONVERGED] = 1
            break
        if length <= 0.01:
            if damping > 1e3:
                break
            simulate(problem, buffers, plan, model.feedforward, 0.0, trial)
        damping = damping / 5 if length == 1 or settled else max(damping * 2 / max(length, 0.05) ** 0.5, 1e-3)
    summary[DAMPING] = min(damping / 5, 0.1)


@compiled
def regulate(problem: Problem, buffers: Buffers, model: Quadratic, rows: Inequalities, plan: Plan) -> None:
    """Turns `plan`, which need not obey the equations, into the linear regulator about its points."""
    points, each, nz = plan.points, len(problem.times), plan.gains.shape[2]
    _fill_rows(problem, buffers, nz)
    for k in range(len(points)):
        for i in range(points.shape[1]):
            buffers.stages[k, i] = points[k, i]
            for row in range(k * each, min((k + 1) * each, len(buffers.checks))):
                buffers.checks[row, i] = points[k, i]
    evaluate(problem.kernels[2, 0], buffers.stages, buffers.costs, 0, len(points))
    _linearise(problem, buffers, model, rows, plan, 1e-3)
    model.low.fill(-math.inf)
    model.high.fill(math.inf)
    riccati(model, rows, plan.gains, 0.0)
    for k in range(len(points) - 1):
        for i in range(points.shape[1] - nz):
            points[k, nz + i] += model.feedforward[k, i]


@compiled
def _fill_rows(problem: Problem, buffers: Buffers, nz: int) -> None:
    given, times, checks, stages = problem.given, problem.times, buffers.checks, buffers.stages
    m = problem.limits.shape[1]
    nv = nz + m
    for k in range(len(stages)):
        for i in range(nz, len(given)):
            stages[k, i + m + 1] = given[i]
        stages[k, nv + 1] += k * times[-1]
    for row in range(len(checks)):
        for i in range(nv + 1, checks.shape[1]):
            checks[row, i] = stages[row // len(times), i]


@compiled
def _adopt(trial: Plan, plan: Plan) -> None:
    for k in range(len(plan.points)):
        for i in range(plan.points.shape[1]):
            plan.points[k, i] = trial.points[k, i]
    for k in range(len(plan.constraints)):
        for r in range(plan.constraints.shape[1]):
            plan.constraints[k, r] = trial.constraints[k, r]
    for i in range(OUTSIDE + 1):
        plan.summary[i] = trial.summary[i]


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
    count, nz, nv = model.dynamics.shape
    m, each, checked = nv - nz, len(problem.times), plan.constraints.shape[1]
    per_check = checked // each
    evaluate_flow(problem.kernels[1, 0], problem.kernels[1, 1], buffers.checks, slopes, 0, count * each)
    cheapest, total = math.inf, 0.0
    for k in range(count + 1):
        for i in range(nv):
            model.gradient[k, i] = costs[k, 1 + i]
            for j in range(nv):
                model.hessian[k, i, j] = costs[k, 1 + (i + 1) * nv + j]
    for k in range(count):
        cheapest, total = min(cheapest, costs[k, 0]), total + costs[k, 0]
        for i in range(nz):
            for j in range(nv):
                model.dynamics[k, i, j] = slopes[(k + 1) * each - 1, 1 + i * nv + j]
        for check in range(each):
            for c in range(per_check):
                r = check * per_check + c
                rows.values[k, r] = plan.constraints[k, r]
                for j in range(nv):
                    rows.slopes[k, r, j] = slopes[k * each + check, 1 + (nz + c) * nv + j]
        for i in range(m):
            width = max(limits[1, i] - limits[0, i], 1e-100)
            model.hessian[k, nz + i, nz + i] += damping / (width * width)
            model.low[k, i], model.high[k, i] = limits[0, i] - points[k, nz + i], limits[1, i] - points[k, nz + i]
        for r in range(checked, rows.values.shape[1]):
            value = problem.offsets[r - checked]
            for j in range(nv):
                value += rows.slopes[k, r, j] * points[k, j]
            rows.values[k, r] = value
    return total - count * cheapest


@compiled
def _choose_step(model: Quadratic, rows: Inequalities, plan: Plan, weights: np.ndarray) -> float:
    """Solves the quadratic model, and returns the fall in merit that it promises."""
    values, slopes, multipliers, _ = rows
    step = model.step
    count, nz, nv = model.dynamics.shape
    checked = weights.shape[1]
    # Most steps meet no constraint but the input limits, and those need only one sweep.
    riccati(model, rows, plan.gains, 0.0)
    constrained = False
    for k in range(count):
        for r in range(values.shape[1] - 2 * (nv - nz)):
            constrained |= _linear_value(values, slopes, step, k, r) > 1e-9
    if constrained:
        interior_point(model, rows, plan.gains)
    expected = 0.0
    for k in range(count + 1):
        for i in range(nv if k < count else nz):
            slope = model.gradient[k, i]
            for j in range(nv if k < count else nz):
                slope += 0.5 * model.hessian[k, i, j] * step[k, j]
            expected -= slope * step[k, i]
    for k in range(count):
        for r in range(checked):
            # Powell's rule: a weight above the multiplier, which comes down only slowly.
            wanted = 1.0 + (2 * multipliers[k, r] if constrained else 0.0)
            weights[k, r] = min(max(wanted, 0.5 * (wanted + weights[k, r])), PENALTY)
            expected += weights[k, r] * (max(values[k, r], 0.0) - max(_linear_value(values, slopes, step, k, r), 0.0))
    return expected


@compiled(inline=True)
def _linear_value(values: np.ndarray, slopes: np.ndarray, step: np.ndarray, k: int, r: int) -> float:
    value = values[k, r]
    for j in range(step.shape[1]):
        value += slopes[k, r, j] * step[k, j]
    return value
