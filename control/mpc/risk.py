"""Turns the estimator's uncertainty into margins on the planner's constraints."""

from statistics import NormalDist

import numpy as np

from ..compiled import entry
from .estimator import Estimator
from .kalman import CURRENT, LEVEL
from .margins import forecast_spreads
from .planner import MPC
from .shooting import TOLERANCE, Plan

# Periods by which the reaction to an observation is taken to lag.
_DELAY = 1
MODE = 1


class Margins:
    def __init__(self, estimator: Estimator, mpc: MPC, risk: float) -> None:
        self._estimator, self._mpc = estimator, mpc
        model = estimator.model
        task, stages = model.task, model.task.spec.lookahead
        self._deviations = -NormalDist().inv_cdf(risk / task.spec.steps)
        self._ahead = ahead = estimator.window(stages + 2)
        ahead.inputs[2:, ahead.held - 2] = task.period
        self._offsets = task.period * np.maximum(np.arange(stages + 2) - 2, 0)
        self._spreads = np.zeros((stages, 2, len(task.constraints)))
        self._fractions = model.times / task.period
        self._blend = self._deviations * np.stack([1 - self._fractions, self._fractions], axis=1)
        matrix = np.zeros((1, 1))
        self._forecast = entry(forecast_spreads, estimator.setup, ahead, matrix, matrix, matrix, 0.0, 0, self._spreads)

    def __call__(self, plan: Plan, margins: np.ndarray, first: bool) -> bool:
        estimator, ahead = self._estimator, self._ahead
        state, task = estimator.chosen, estimator.model.task
        n, m = len(task.states), len(task.inputs)
        points = np.empty((len(ahead.inputs), len(estimator.point)))
        points[:] = estimator.point
        points[1:, :n] = plan.points[:, :n]
        ahead.inputs[1, n : n + m], ahead.inputs[2:, n : n + m] = plan.points[0, -m:], plan.points[:-1, -m:]
        ahead.inputs[:, ahead.held - 1] = estimator.clock + self._offsets
        if task.setpoints:
            ahead.inputs[:, -len(task.setpoints) :] = list(self._mpc.setpoints.values())
        covariance, level = state.covariances[CURRENT].copy(), state.numbers[CURRENT, LEVEL]
        self._forecast(estimator.setup, ahead, points, covariance, state.work, level, _DELAY, self._spreads)
        wanted = (self._blend @ self._spreads).reshape(margins.shape) + 2 * TOLERANCE
        values = plan.constraints - margins
        if first:
            self._ceiling = np.full(margins.shape[1], np.inf)
            c = len(task.constraints)
            if MODE:
                self._ceiling[:-c] = np.maximum(-values[0, :-c], 2 * TOLERANCE)
        wanted[0] = np.minimum(wanted[0], self._ceiling)
        matters = np.maximum(values + wanted, plan.constraints)[: _DELAY + 2] > -10 * TOLERANCE
        changed = (np.abs(wanted - margins) > 0.05 * wanted + TOLERANCE)[: _DELAY + 2]
        if not (first or (matters & changed).any()):
            return False
        margins[:] = wanted
        return True
