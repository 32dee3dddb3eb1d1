"""A plan, and its simulation under feedback."""

import math
from typing import NamedTuple

import numpy as np

from ..compiled import compiled
from ..plant.native import evaluate, evaluate_flow
from .quadratic import PENALTY

# Entries of `Plan.summary`. WORTH is the cost plus the penalty, and PRICED tells whether the prices are a guide.
COST, WORTH, OUTSIDE, CONVERGED, ITERATIONS, DAMPING, VARIATION, PRICED, SWEEPS = range(9)
# A constraint is met within this share of its typical size, and plans keep twice as far from it.
TOLERANCE = 1e-4


class Plan(NamedTuple):
    points: np.ndarray  # (stages + 1, z + u)
    gains: np.ndarray  # (stages, u, 1 + z + u): the step, then the feedback on the state and on earlier inputs
    constraints: np.ndarray  # (stages, checks * constraints), with their margins; met if not positive
    prices: np.ndarray  # like Inequalities.reached
    summary: np.ndarray


class Problem(NamedTuple):
    kernels: np.ndarray  # (3, 2): motion, its slopes and the cost; on the flow map and on the solver
    given: np.ndarray  # the state z, then the clock, parameters, error weights and set-points
    limits: np.ndarray  # (2, 3, u): low, high and rate, for the first stage and for the others
    times: np.ndarray  # (checks,): evenly spaced, and the last is the period
    margins: np.ndarray  # like Plan.constraints
    offsets: np.ndarray  # (2, rows) of the limits on rates and then on inputs, the last rows of Inequalities


class Buffers(NamedTuple):
    """Rows of the kernels. Inputs are z, u, the elapsed time (for the cost: whether the stage is last), the rest."""

    checks: np.ndarray
    motion: np.ndarray
    slopes: np.ndarray
    stages: np.ndarray
    costs: np.ndarray
    weights: np.ndarray  # of each constraint in the line search
    peaks: np.ndarray  # (stages, constraints, 2): the highest check, and where near it the true peak lies


@compiled
def fill_rows(problem: Problem, buffers: Buffers, nz: int) -> None:
    given, times, checks, stages = problem.given, problem.times, buffers.checks, buffers.stages
    m = problem.limits.shape[2]
    nv = nz + m
    for k in range(len(stages)):
        for i in range(nz, len(given)):
            stages[k, i + m + 1] = given[i]
        stages[k, nv + 1] += k * times[-1]
    for k in range(len(stages) - 1):
        for row in range(k * len(times), (k + 1) * len(times)):
            for i in range(nv + 1, checks.shape[1]):
                checks[row, i] = stages[k, i]


@compiled
def simulate(problem: Problem, buffers: Buffers, plan: Plan, length: float, result: Plan) -> None:
    """Follows `plan` from the given state, with its feedback and `length` times the step."""
    kernels, given, limits, times, margins, _ = problem
    checks, motion, _, stages, costs, _, peaks = buffers
    old, gains, points, constraints = plan.points, plan.gains, result.points, result.constraints
    count, m, _ = gains.shape
    nv, each, per_check = points.shape[1], len(times), peaks.shape[1]
    nz = nv - m
    outside = excess = cost = 0.0
    for i in range(nz):
        points[0, i] = given[i]
    for k in range(count):
        later = min(k, 1)
        for i in range(m):
            u = old[k, nz + i] + length * gains[k, i, 0]
            for j in range(nz + i):
                u += gains[k, i, 1 + j] * (points[k, j] - old[k, j])
            if not math.isfinite(u):
                u = old[k, nz + i]
            if limits[1, 2, i] < math.inf:
                before = points[k, nz - m + i]
                u = min(max(u, before - limits[1, 2, i]), before + limits[1, 2, i])
            points[k, nz + i] = min(max(u, limits[later, 0, i]), limits[later, 1, i])
        for row in range(k * each, (k + 1) * each):
            for i in range(nv):
                checks[row, i] = points[k, i]
        outside += evaluate_flow(kernels[0, 0], kernels[0, 1], checks, motion, k * each, each)
        for i in range(nz):
            points[k + 1, i] = motion[(k + 1) * each - 1, 1 + i]
        for c in range(per_check):
            _raise_to_peak(motion, k * each, 1 + nz + c, times, peaks[k, c])
            for j in range(each):
                r = j * per_check + c
                constraints[k, r] = value = motion[k * each + j, 1 + nz + c] + margins[k, r]
                excess += 0.0 if value <= TOLERANCE else value - TOLERANCE
    for k in range(count + 1):
        for i in range(nv):
            stages[k, i] = points[k, i]
    evaluate(kernels[2, 0], stages, costs, 0, count + 1)
    for k in range(count + 1):
        cost += costs[k, 0]
    if not math.isfinite(cost + excess + points[count, 0]):
        cost, excess = math.inf, 0.0
    result.summary[COST], result.summary[WORTH], result.summary[OUTSIDE] = cost, cost + PENALTY * excess, outside


@compiled(inline=True)
def _raise_to_peak(motion: np.ndarray, first: int, column: int, times: np.ndarray, peak: np.ndarray) -> None:
    """A constraint may peak between checks. The highest check then takes the top of the parabola through three."""
    each, top = len(times), 0
    for j in range(1, each):
        if motion[first + j, column] > motion[first + top, column]:
            top = j
    peak[0] = peak[1] = top
    if each >= 3:
        middle = min(max(top, 1), each - 2)
        rise = 0.5 * (motion[first + middle + 1, column] - motion[first + middle - 1, column])
        bend = 2 * (motion[first + middle, column] - motion[first + middle - 1, column] - rise)
        if bend > 1e-9 and -(times[0] > 0) < middle + rise / bend < each - 1:
            peak[1] = middle + rise / bend
            motion[first + top, column] = motion[first + middle, column] + 0.5 * rise * rise / bend


@compiled(inline=True)
def move_slopes_to_peak(slopes: np.ndarray, first: int, start: int, size: int, each: int, peak: np.ndarray) -> None:
    """The counterpart of `_raise_to_peak` for the slopes at `slopes[first : first + each, start : start + size]`."""
    top = int(peak[0])
    if peak[1] != top:
        middle = min(max(top, 1), each - 2)
        s, row = peak[1] - middle, first + middle
        for j in range(start, start + size):
            sides = (s - 1) * slopes[row - 1, j] + (s + 1) * slopes[row + 1, j]
            slopes[first + top, j] = (1 - s * s) * slopes[row, j] + 0.5 * s * sides


@compiled
def adopt(trial: Plan, plan: Plan) -> None:
    for k in range(len(plan.points)):
        for i in range(plan.points.shape[1]):
            plan.points[k, i] = trial.points[k, i]
    for k in range(len(plan.constraints)):
        for r in range(plan.constraints.shape[1]):
            plan.constraints[k, r] = trial.constraints[k, r]
    for i in range(OUTSIDE + 1):
        plan.summary[i] = trial.summary[i]


@compiled
def shift(plan: Plan) -> None:
    """Drops the first stage, and repeats the last input."""
    points, gains, prices = plan.points, plan.gains, plan.prices
    count, m, _ = gains.shape
    for i in range(points.shape[1] - m, points.shape[1]):
        points[count, i] = points[count - 1, i]
    for k in range(count):
        for i in range(points.shape[1]):
            points[k, i] = points[k + 1, i]
    for k in range(count - 1):
        for i in range(m):
            for j in range(gains.shape[2]):
                gains[k, i, j] = gains[k + 1, i, j]
        for r in range(prices.shape[1]):
            prices[k, r] = prices[k + 1, r]
