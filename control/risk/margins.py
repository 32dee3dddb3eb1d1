"""How uncertain each constraint will be along a plan, at the time when it can last be influenced."""

import math
from typing import NamedTuple

import numpy as np

from ..compiled import compiled
from ..estimation.kalman import (
    CURRENT,
    LEVEL,
    Filter,
    Setup,
    Window,
    linearise,
    process_noise,
    project,
    pull_back,
    sensor_noise,
    shrink,
    spread_forward,
)
from ..planning.plan import TOLERANCE, Plan, Problem

# Periods by which the reaction to an observation is taken to lag.
_DELAY = 1


class Outlook(NamedTuple):
    """The estimator's model along a plan. Row 1 is the present and lasts no time; row k + 2 is stage k."""

    window: Window
    points: np.ndarray  # (stages + 2, d)
    covariance: np.ndarray  # (d, d)
    spreads: np.ndarray  # (stages, start or end, constraints)
    ceiling: np.ndarray  # (checks * constraints,): on the margins of the first stage
    deviations: float  # standard deviations that the risk asks for


@compiled
def tighten(setup: Setup, state: Filter, row: int, outlook: Outlook, problem: Problem, plan: Plan, first: bool) -> bool:
    """Sets the margins for `plan`, unless they are nearly right where it matters. Returns whether it did."""
    _follow(setup, state, row, outlook, problem, plan)
    _forecast(setup, state, outlook)
    margins, times, spreads, ceiling = problem.margins, problem.times, outlook.spreads, outlook.ceiling
    each, per_check = len(times), spreads.shape[2]
    if first:
        # Early in the first period no input can win a margin back, so none is asked to.
        for r in range(len(ceiling)):
            slack = max(margins[0, r] - plan.constraints[0, r], 2 * TOLERANCE)
            ceiling[r] = slack if r < (each - 1) * per_check else math.inf
    for setting in range(first, 2):
        changed = False
        for k in range(len(margins) if setting else min(len(margins), _DELAY + 2)):
            for j in range(each):
                share = times[j] / times[-1]
                for c in range(per_check):
                    r = j * per_check + c
                    spread = (1 - share) * spreads[k, 0, c] + share * spreads[k, 1, c]
                    wanted = min(outlook.deviations * spread + 2 * TOLERANCE, math.inf if k else ceiling[r])
                    matters = plan.constraints[k, r] + max(wanted - margins[k, r], 0.0) > -10 * TOLERANCE
                    changed |= matters and abs(wanted - margins[k, r]) > 0.05 * wanted + TOLERANCE
                    if setting:
                        margins[k, r] = wanted
        if not (setting or changed):
            return False
    return True


@compiled
def _follow(setup: Setup, state: Filter, row: int, outlook: Outlook, problem: Problem, plan: Plan) -> None:
    """Linearises the outlook along the plan."""
    window, points, given = outlook.window, outlook.points, problem.given
    stages, m, _ = plan.gains.shape
    n, nz, held = len(state.work) - 2, plan.points.shape[1] - m, window.held
    for k in range(stages + 2):
        for i in range(points.shape[1]):
            points[k, i] = plan.points[max(k - 1, 0), i] if i < n else state.points[row, i]
        for i in range(m):
            window.inputs[k, n + i] = plan.points[max(k - 2, 0), nz + i]
        window.inputs[k, held - 1] = given[nz] + max(k - 2, 0) * problem.times[-1]
        for i in range(len(setup.low) - n, window.inputs.shape[1] - held):
            window.inputs[k, held + i] = given[nz + 1 + i]
    linearise(setup, window, points, n, 0, stages + 1)


@compiled
def present_covariance(state: Filter, covariance: np.ndarray) -> None:
    for i in range(len(covariance)):
        for j in range(len(covariance)):
            covariance[i, j] = state.covariances[CURRENT, i, j]


@compiled
def _forecast(setup: Setup, state: Filter, outlook: Outlook) -> None:
    """Each spread is given the observations up to `_DELAY` periods before its stage: later ones come too late."""
    covariance, spreads, work, level = outlook.covariance, outlook.spreads, state.work, state.numbers[CURRENT, LEVEL]
    stages, n, d, full = len(spreads), len(work) - 2, len(covariance), len(setup.low)
    transitions, sensors = outlook.window.transitions, outlook.window.sensors
    outputs, sensed = setup.noise.shape[1], sensors.shape[1] // (full + 1)
    present_covariance(state, covariance)
    for k in range(stages):
        known = max(k - _DELAY, 0) + 1
        if known > 1:
            spread_forward(setup, transitions, known, n, level, covariance, work)
            for j in range(outputs):
                variance = project(sensors, known, sensed + j * full, covariance, work)
                shrink(covariance, work, variance + sensor_noise(setup.noise, j, sensors[known, j]))
        for end in range(2):
            for c in range(spreads.shape[2]):
                variance = 0.0
                for a in range(d):
                    work[1, a] = sensors[k + end + 1, sensed + (outputs + c) * full + a]
                for row in range(k + end + 1, known, -1):
                    for i in range(n):
                        variance += work[1, i] ** 2 * process_noise(transitions, row, n, i, level)
                    pull_back(transitions, row, n, full, work[1], work[0])
                variance += project(work, 1, 0, covariance, work)
                spreads[k, end, c] = math.sqrt(variance) if variance < math.inf else 0.0
