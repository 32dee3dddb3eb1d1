"""How uncertain each constraint will be along a plan, at the time when it can last be influenced."""

import math

import numpy as np

from ..compiled import compiled
from .kalman import Setup, Window, linearise, process_noise, project, pull_back, sensor_noise, shrink, spread_forward


@compiled
def forecast_spreads(
    setup: Setup,
    ahead: Window,
    points: np.ndarray,
    covariance: np.ndarray,
    work: np.ndarray,
    level: float,
    delay: int,
    spreads: np.ndarray,
) -> None:
    """Fills `spreads[stage, start or end, constraint]` with standard deviations, and uses up `covariance`.

    Each is given the observations up to `delay` periods before its stage: later ones come too late to act on.
    """
    stages, n, d, full = len(spreads), len(work) - 2, len(covariance), len(setup.low)
    transitions, sensors = ahead.transitions, ahead.sensors
    outputs, sensed = setup.noise.shape[1], sensors.shape[1] // (full + 1)
    # Row 1 lasts no time: it is there for the constraints' slopes at the present state.
    linearise(setup, ahead, points, n, 0, stages + 1)
    for k in range(stages):
        known = max(k - delay, 0) + 1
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
