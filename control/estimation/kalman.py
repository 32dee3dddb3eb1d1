"""An iterated Kalman smoother over a window of recent observations: moving-horizon estimation.

A belief is about `(x, parameters, error weights)`, with positive parameters in logarithms. A filter that trusts the
model has no error weights, so its arrays are narrower than the kernels' rows.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiled import compiled
from ..plant.native import evaluate, evaluate_flow

# Beliefs: at the start of the window, before the newest observation, and after it.
ANCHOR, PREVIOUS, CURRENT = range(3)
# A belief's `numbers`: its log likelihood, what keeping to the bounds takes from that, the variance of its process
# noise in squared steps, and how many rows were outside the flow map's domain.
EVIDENCE, STRAIN, LEVEL, OUTSIDE = range(4)
# Squared standard deviations beyond which an observation is an outlier or a jump of the state.
GATE = 25.0
# The share of a step's motion by which even a correct model's flow map may be off.
_FLOW_ERROR = 1e-3


class Setup(NamedTuple):
    kernels: np.ndarray  # (2, 2): transition and sensors; on the flow map and on the solver
    noise: np.ndarray  # (3, outputs): additive, log-normal, and the floor of both
    low: np.ndarray  # (d,) bounds of a belief
    high: np.ndarray
    spread: np.ndarray  # (d,) a state's typical step; the prior standard deviation of the others
    drift: np.ndarray  # (d,) variance gained each period by the error weights, for each unit of process noise
    logarithmic: np.ndarray  # (d,)


class Window(NamedTuple):
    """Row k holds an observation, and the period that led to it. Row 0 is the anchor."""

    observations: np.ndarray
    inputs: np.ndarray  # rows of the kernels: x, u, elapsed time, clock, parameters, error weights, set-points
    transitions: np.ndarray  # inside, x, local size of a step, dx / d belief, then dx / du
    sensors: np.ndarray  # outputs and constraints, then their slopes
    held: int  # the column of `inputs` where the parameters begin


class Filter(NamedTuple):
    means: np.ndarray  # (3, d)
    covariances: np.ndarray  # (3, d, d)
    numbers: np.ndarray  # (3, 4)
    points: np.ndarray  # (window, d): where each row is linearised
    predicted: np.ndarray  # (window, x, d + 1): the states' rows of the covariance, and their means
    gains: np.ndarray  # (window, outputs, d + 1): the gain, and the weighted innovation
    work: np.ndarray  # (x + 2, d)


@compiled
def linearise(setup: Setup, window: Window, points: np.ndarray, n: int, first: int, last: int) -> int:
    """Evaluates rows `first + 1` to `last` at the points. Returns how many lie outside the flow map's domain."""
    inputs, d, full = window.inputs, points.shape[1], len(setup.low)
    held = window.held
    outside = 0
    for sensing in range(2):
        for k in range(first + 1, last + 1):
            for i in range(n):
                inputs[k, i] = points[k - 1 + sensing, i]
            for i in range(n, full):
                value = points[k, i] if i < d else 0.0
                inputs[k, held + i - n] = math.exp(value) if setup.logarithmic[i] else value
        if sensing:
            evaluate(setup.kernels[1, 0], inputs, window.sensors, first + 1, last - first)
        else:
            kernels = setup.kernels
            outside = evaluate_flow(kernels[0, 0], kernels[0, 1], inputs, window.transitions, first + 1, last - first)
    sensed = window.sensors.shape[1] // (full + 1)
    for i in range(n, d):
        if setup.logarithmic[i]:
            for k in range(first + 1, last + 1):
                value = inputs[k, held + i - n]
                for j in range(n):
                    window.transitions[k, 1 + 2 * n + j * full + i] *= value
                for j in range(sensed):
                    window.sensors[k, sensed + j * full + i] *= value
    return outside


@compiled(inline=True)
def process_noise(transitions: np.ndarray, k: int, n: int, i: int, level: float) -> float:
    return (level + _FLOW_ERROR**2) * transitions[k, 1 + n + i] ** 2


@compiled
def spread_forward(
    setup: Setup, transitions: np.ndarray, k: int, n: int, level: float, covariance: np.ndarray, work: np.ndarray
) -> None:
    """Carries the covariance over the period of row k."""
    d, full = len(covariance), len(setup.low)
    for i in range(n):
        for j in range(d):
            work[i, j] = 0.0
        for a in range(d):
            slope = transitions[k, 1 + 2 * n + i * full + a]
            if slope != 0:
                for j in range(d):
                    work[i, j] += slope * covariance[a, j]
    for i in range(n):
        for j in range(i + 1):
            total = 0.0
            for a in range(d):
                total += work[i, a] * transitions[k, 1 + 2 * n + j * full + a]
            covariance[i, j] = covariance[j, i] = total
        for j in range(n, d):
            covariance[i, j] = covariance[j, i] = work[i, j]
        covariance[i, i] += process_noise(transitions, k, n, i, level)
    for i in range(n, d):
        covariance[i, i] += setup.drift[i] * level


@compiled
def pull_back(transitions: np.ndarray, k: int, n: int, full: int, slope: np.ndarray, scratch: np.ndarray) -> None:
    """Turns a slope in the belief at row k into one in the belief a period earlier."""
    for i in range(n):
        scratch[i], slope[i] = slope[i], 0.0
    for i in range(n):
        for a in range(len(slope)):
            slope[a] += scratch[i] * transitions[k, 1 + 2 * n + i * full + a]


@compiled
def project(sensors: np.ndarray, k: int, start: int, covariance: np.ndarray, work: np.ndarray) -> float:
    """Puts `covariance @ slope` in row 0 of `work`, for the slope at `sensors[k, start:]`; returns its variance."""
    for j in range(len(covariance)):
        work[0, j] = 0.0
    for a in range(len(covariance)):
        slope = sensors[k, start + a]
        if slope != 0:
            for j in range(len(covariance)):
                work[0, j] += slope * covariance[a, j]
    variance = 0.0
    for a in range(len(covariance)):
        variance += work[0, a] * sensors[k, start + a]
    return max(variance, 0.0)


@compiled
def shrink(covariance: np.ndarray, work: np.ndarray, variance: float) -> None:
    """Conditions on the output last projected into row 0 of `work`, whose innovation has this variance."""
    inverse = 1 / variance
    for i in range(len(covariance)):
        for j in range(len(covariance)):
            covariance[i, j] -= work[0, i] * work[0, j] * inverse


@compiled(inline=True)
def sensor_noise(noise: np.ndarray, j: int, output: float) -> float:
    # The last term is the rounding of an observation in float32.
    return noise[0, j] ** 2 + noise[2, j] ** 2 + (noise[1, j] ** 2 + 1e-13) * output * output


@compiled
def _filter(setup: Setup, window: Window, state: Filter, origin: int, first: int, last: int) -> None:
    """From the belief `origin`, at row `first`, to the current belief, at row `last`."""
    copy_belief(state, origin, CURRENT)
    mean, covariance, numbers = state.means[CURRENT], state.covariances[CURRENT], state.numbers[CURRENT]
    points, work, transitions = state.points, state.work, window.transitions
    n, d, full = state.predicted.shape[1], len(mean), len(setup.low)
    for k in range(first + 1, last + 1):
        for i in range(n):
            total = transitions[k, 1 + i]
            for a in range(d):
                total += transitions[k, 1 + 2 * n + i * full + a] * (mean[a] - points[k - 1 if a < n else k, a])
            state.predicted[k, i, d] = total
        for i in range(n):
            mean[i] = state.predicted[k, i, d]
        spread_forward(setup, transitions, k, n, numbers[LEVEL], covariance, work)
        _observe(setup, window, state, k)


@compiled
def _observe(setup: Setup, window: Window, state: Filter, k: int) -> None:
    """A surprise is a jump of the state if the model is in doubt, or at the start, and else a faulty reading."""
    mean, covariance, numbers = state.means[CURRENT], state.covariances[CURRENT], state.numbers[CURRENT]
    sensors, work, gains = window.sensors, state.work, state.gains
    n, d, full = state.predicted.shape[1], len(mean), len(setup.low)
    sensed = sensors.shape[1] // (full + 1)
    jumps = d == full or window.inputs[k, window.held - 2] == 0
    jump, surprise, seen = 0.0, 0.0, 0
    for absorbing in range(2):
        if absorbing:
            for i in range(n):
                covariance[i, i] += jump * setup.spread[i] ** 2
                for j in range(d):
                    state.predicted[k, i, j] = covariance[i, j]
        for j in range(gains.shape[1]):
            observed, output, start = window.observations[k, j], sensors[k, j], sensed + j * full
            doubt = gains[k, j, d] if absorbing else 0.0
            for a in range(d + 1):
                gains[k, j, a] = 0.0
            relative = setup.noise[1, j] * output > setup.noise[0, j] and observed > 0
            innovation = output * math.log(observed / output) if relative else observed - output
            for a in range(d):
                innovation -= sensors[k, start + a] * (mean[a] - state.points[k, a])
            variance = project(sensors, k, start, covariance, work) + sensor_noise(setup.noise, j, output)
            square = innovation * innovation
            if not math.isfinite(square + variance):
                continue
            if absorbing:
                unit = output * output if relative else 1.0
                numbers[EVIDENCE] -= 0.5 * (min(square / variance, GATE) + math.log(variance / unit))
                variance += doubt
                for a in range(d):
                    gains[k, j, a] = work[0, a] / variance
                    mean[a] += gains[k, j, a] * innovation
                gains[k, j, d] = innovation / variance
                shrink(covariance, work, variance)
                continue
            surprise, seen = max(surprise, square / variance), 1
            if square > GATE * variance and not jumps:
                gains[k, j, d] = square
            elif square > GATE * variance:
                reach = variance
                for i in range(n):
                    reach += (sensors[k, start + i] * setup.spread[i]) ** 2
                jump = max(jump, min(square / reach, 1e6))
    if jump > 0:
        numbers[EVIDENCE] -= 0.5 * GATE
    if d == full and seen:
        # The process noise settles where surprises are about as large as it predicts.
        numbers[LEVEL] = min(max(numbers[LEVEL] * math.exp(0.2 * (min(surprise, 8.0) - 2)), 1e-6), 1.0)


@compiled
def _smooth(setup: Setup, window: Window, state: Filter, origin: int, first: int, last: int) -> float:
    """Moves the points to the smoothed belief, within its bounds. Returns the largest move, in typical sizes."""
    mean, covariance, work, points = state.means[CURRENT], state.covariances[CURRENT], state.work, state.points
    n, d, full = state.predicted.shape[1], len(mean), len(setup.low)
    sensed = window.sensors.shape[1] // (full + 1)
    adjoint, bounded = work[0], work[1]
    for i in range(d):
        adjoint[i], bounded[i] = 0.0, mean[i]
    # Hildreth's method: the nearest belief with its parameters in range. Its multipliers start the adjoint.
    for _ in range(100):
        moved = 0.0
        for i in range(n, d):
            if covariance[i, i] > 0:
                free = bounded[i] - covariance[i, i] * adjoint[i]
                change = (min(max(free, setup.low[i]), setup.high[i]) - free) / covariance[i, i] - adjoint[i]
                if change != 0:
                    adjoint[i] += change
                    moved = max(moved, change * change * covariance[i, i])
                    for j in range(d):
                        bounded[j] += change * covariance[i, j]
        if moved < 1e-6:
            break
    largest, strain = 0.0, 0.0
    for i in range(n, d):
        strain += adjoint[i] * (bounded[i] - mean[i])
        value = min(max(bounded[i], setup.low[i]), setup.high[i])
        if setup.drift[i] == 0 and setup.spread[i] > 0:
            largest = max(largest, abs(value - points[last, i]) / setup.spread[i])
        for k in range(first + 1, last + 1):
            points[k, i] = value
    state.numbers[CURRENT, STRAIN] = 0.5 * strain
    for k in range(last, first - 1, -1):
        for j in range(state.gains.shape[1] - 1 if k > first else -1, -1, -1):
            weight = state.gains[k, j, d]
            for a in range(d):
                weight -= state.gains[k, j, a] * adjoint[a]
            if weight != 0:
                for a in range(d):
                    adjoint[a] += weight * window.sensors[k, sensed + j * full + a]
        for i in range(n):
            value = state.predicted[k, i, d] if k > first else state.means[origin, i]
            for a in range(d):
                value += (state.predicted[k, i, a] if k > first else state.covariances[origin, i, a]) * adjoint[a]
            if setup.low[i] == 0:
                value = max(value, 0.2 * max(points[k, i], 0.0))
            size = window.transitions[max(k, first + 1), 1 + n + i] + 1e-3 * setup.spread[i]
            largest = max(largest, abs(value - points[k, i]) / size)
            points[k, i] = value
        if k > first:
            pull_back(window.transitions, k, n, full, adjoint, bounded)
    return largest


@compiled
def copy_belief(state: Filter, source: int, target: int) -> None:
    for i in range(state.means.shape[1]):
        state.means[target, i] = state.means[source, i]
        for j in range(state.means.shape[1]):
            state.covariances[target, i, j] = state.covariances[source, i, j]
    for i in range(state.numbers.shape[1]):
        state.numbers[target, i] = state.numbers[source, i]


@compiled
def update(setup: Setup, window: Window, state: Filter, last: int) -> None:
    """Takes in row `last`, and the whole window again if the parameters have moved since it was linearised."""
    points, n = state.points, state.predicted.shape[1]
    d = points.shape[1]
    copy_belief(state, CURRENT, PREVIOUS)
    if last == 1:
        copy_belief(state, CURRENT, ANCHOR)
    for i in range(d):
        points[last, i] = points[last - 1, i]
    linearise(setup, window, points, n, last - 1, last)
    for i in range(n):
        points[last, i] = window.transitions[last, 1 + i]
    origin, first = PREVIOUS, last - 1
    for _ in range(30):
        outside = linearise(setup, window, points, n, first, last)
        _filter(setup, window, state, origin, first, last)
        state.numbers[CURRENT, OUTSIDE] = outside
        moved = _smooth(setup, window, state, origin, first, last)
        stale = False
        for i in range(n, d):
            stale |= setup.drift[i] == 0 and abs(points[last, i] - points[1, i]) > 0.1 * setup.spread[i]
        if stale:
            origin, first = ANCHOR, 0
            for k in range(1, last):
                for i in range(n, d):
                    points[k, i] = points[last, i]
        elif not moved > (0.05 if first < last - 1 else 0.01):
            return
