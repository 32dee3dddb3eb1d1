"""Keeps a way out: after the next input, later ones must still be able to save each constraint from bad news.

Margins take it that the controller can react to what it learns. With its inputs at their limits it cannot.
"""

import math

import numpy as np

from ..compiled import compiled
from ..estimation.kalman import CURRENT, LEVEL, Filter, Setup, linearise, project, pull_back, spread_forward
from ..planning.plan import TOLERANCE, Plan, Problem
from .margins import Outlook, present_covariance

_HORIZON = 64
_HALVINGS = 6


@compiled
def find_caution(
    setup: Setup, state: Filter, outlook: Outlook, problem: Problem, plan: Plan, watched: np.ndarray, escape: np.ndarray
) -> float:
    """The share of the way by which the first input must move towards `escape[0]`, which this fills.

    The outlook must be linearised along the plan, and is used up.
    """
    covariance, work, window = outlook.covariance, state.work, outlook.window
    n, full, outputs = len(work) - 2, len(setup.low), setup.noise.shape[1]
    sensed = window.sensors.shape[1] // (full + 1)
    share, stage, constraint = 0.0, 0, 0
    present_covariance(state, covariance)
    for k in range(min(len(escape), _HORIZON)):
        spread_forward(setup, window.transitions, k + 2, n, state.numbers[CURRENT, LEVEL], covariance, work)
        for c in range(len(watched)):
            start, value = sensed + (outputs + c) * full, window.sensors[k + 2, outputs + c]
            if k and watched[c] and value <= TOLERANCE:
                worst = value + outlook.deviations * math.sqrt(project(window.sensors, k + 2, start, covariance, work))
                needed = _share_needed(setup, state, outlook, problem, plan, k, start, worst, escape)
                if needed > share:
                    share, stage, constraint = needed, k, outputs + c
    if share == 0:
        return 0.0
    # That was linear in both the news and the inputs. The equations have the last word.
    _share_needed(setup, state, outlook, problem, plan, stage, sensed + constraint * full, math.inf, escape)
    present_covariance(state, covariance)
    scale = outlook.deviations / math.sqrt(project(work, 1, 0, covariance, work) + 1e-300)
    for i in range(len(covariance)):
        least = 0.2 * outlook.points[1, i] if i < n and setup.low[i] == 0 else setup.low[i]
        value = min(max(outlook.points[1, i] + scale * work[0, i], least), setup.high[i])
        for k in range(1, stage + 3):
            outlook.points[k, i] = value
    if _escapes(setup, outlook, problem, plan, n, stage, constraint, escape, 0.0):
        return 0.0
    if not _escapes(setup, outlook, problem, plan, n, stage, constraint, escape, 1.0):
        return share
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = 0.5 * (low + high)
        if _escapes(setup, outlook, problem, plan, n, stage, constraint, escape, middle):
            high = middle
        else:
            low = middle
    return high


@compiled
def _share_needed(
    setup: Setup,
    state: Filter,
    outlook: Outlook,
    problem: Problem,
    plan: Plan,
    stage: int,
    start: int,
    excess: float,
    escape: np.ndarray,
) -> float:
    """The share of its reach that the first input must add, when all later ones do their utmost against `excess`.

    Leaves those inputs in `escape`, and in row 1 of `state.work` the constraint's slope in the present belief.
    """
    transitions, limits, slope = outlook.window.transitions, problem.limits, state.work[1]
    n, m, full = len(state.work) - 2, escape.shape[1], len(setup.low)
    nz = plan.points.shape[1] - m
    for a in range(len(slope)):
        slope[a] = outlook.window.sensors[stage + 2, start + a]
    reach = 0.0
    for k in range(stage, -1, -1):
        excess -= reach
        if not excess > TOLERANCE:
            return 0.0
        reach = 0.0
        for j in range(m):
            effect = 0.0
            for i in range(n):
                effect += slope[i] * transitions[k + 2, 1 + n * (2 + full) + i * m + j]
            planned = plan.points[k, nz + j]
            low, high = limits[1, 0, j], limits[1, 1, j]
            if limits[1, 2, j] < math.inf:
                before, travel = plan.points[0, nz - m + j], (k + 1) * limits[1, 2, j]
                low, high = max(low, before - travel), min(high, before + travel)
            escape[k, j] = low if effect > 0 else high if effect < 0 else planned
            reach += effect * (planned - escape[k, j])
        pull_back(transitions, k + 2, n, full, slope, state.work[0])
    return min(excess / reach, 1.0) if reach > TOLERANCE else 0.0


@compiled
def _escapes(
    setup: Setup,
    outlook: Outlook,
    problem: Problem,
    plan: Plan,
    n: int,
    stage: int,
    constraint: int,
    escape: np.ndarray,
    share: float,
) -> bool:
    """Whether the constraint holds up to `stage`, from the belief in row 1 of the outlook."""
    window, points, m = outlook.window, outlook.points, escape.shape[1]
    for k in range(stage + 1):
        for j in range(m):
            before = window.inputs[k + 1, n + j] if k else plan.points[0, plan.points.shape[1] - m + j]
            change, rate = escape[k, j] - before, problem.limits[1, 2, j]
            window.inputs[k + 2, n + j] = before + (min(max(change, -rate), rate) if k else share * change)
        linearise(setup, window, points, n, k + 1, k + 2)
        for i in range(n):
            points[k + 2, i] = window.transitions[k + 2, 1 + i]
    linearise(setup, window, points, n, 2, stage + 2)
    for k in range(3, stage + 3):
        if not window.sensors[k, constraint] <= TOLERANCE:
            return False
    return True
