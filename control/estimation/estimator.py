"""States, parameters and the model's own error, from one observation at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...surrogate.flow.interface import FlowMap
from ..compiled import entry
from ..plant.checks import vector
from ..plant.kernels import model_of
from .belief import first_belief
from .kalman import CURRENT, EVIDENCE, LEVEL, OUTSIDE, STRAIN, Filter, Setup, Window, update

WINDOW = 64
# Log odds for the model being right: at the start, and at most, so that a change is soon noticed.
_TRUST, _MOST_TRUST = 5.0, 15.0
_LOST = -200.0


class Estimator:
    """Two filters run side by side: one takes the model to be right, and the other also learns its error.

    The one that has predicted better gives the estimate.

        estimator = Estimator(phi)
        estimator.update(y0)
        estimator.update(y1, u0)
    """

    def __init__(self, flow: FlowMap, known: Mapping[str, float] | None = None, prior: Any = None) -> None:
        self.model = model = model_of(flow)
        self._first = first = first_belief(model, known, prior)
        task, weights = model.task, model.weight_spreads
        self._n, self._known_part = len(task.states), len(first.mean)
        spread = np.concatenate([model.scales.steps, np.sqrt(first.covariance.diagonal()[self._n :]), weights])
        self.setup = Setup(
            model.estimation_kernels,
            np.array([task.additive_noise, task.log_noise, 1e-5 * model.scales.outputs]),
            np.concatenate([first.low, -10 * weights]),
            np.concatenate([first.high, 10 * weights]),
            spread,
            np.concatenate([0 * first.mean, np.full(len(weights), 0.02)]),
            np.concatenate([first.logarithmic, np.zeros(len(weights), bool)]),
        )
        self._logarithmic = np.flatnonzero(first.logarithmic)
        self._window = self.window(WINDOW + 1)
        self.filters = self._exact, self._flexible = self._filter(self._known_part), self._filter(len(spread))
        self._update = entry(update, self.setup, self._window, self._exact, 1)
        self.reset()

    def reset(self) -> None:
        """Returns to the prior, for a new episode on a new plant."""
        first, n, d = self._first, self._n, self._known_part
        for state in self.filters:
            state.means[:], state.covariances[:], state.numbers[:], state.points[0] = 0, 0, 0, 0
            state.points[0, :d] = state.means[CURRENT, :d] = first.mean
            state.covariances[CURRENT, :d, :d] = first.covariance
        doubt = self.setup.spread**2
        doubt[n:d] = 0
        doubt[:n] = np.where(self.model.scales.positive, np.minimum(doubt[:n], first.mean[:n] ** 2), doubt[:n])
        self._flexible.covariances[CURRENT] += np.diag(doubt)
        self._flexible.numbers[CURRENT, LEVEL] = 1e-4
        self.chosen, self.row, self._offset, self._odds = self._exact, 0, _TRUST, _TRUST
        self.clock, self._steps = self.model.system.t0, 0

    def update(self, observation: Any, applied: Any = None) -> np.ndarray:
        """Takes the outputs, NaN where missing, and the input held since the last call. Returns the state."""
        system = self.model.system
        observation = vector("observation", observation, system.outputs, finite=False)
        if self._steps or applied is not None:
            applied = vector("applied", applied, system.inputs)
        self.absorb(observation, self.model.task.rest if applied is None else applied)
        return self.state

    def absorb(self, observation: np.ndarray, applied: np.ndarray) -> None:
        """`update` without its checks."""
        window, exact, flexible = self._window, self._exact, self._flexible
        if self.row == WINDOW:
            exact.points[0], flexible.points[0], self.row = exact.points[-1], flexible.points[-1], 0
        self.row = row = self.row + 1
        # The first observation ends a period of no length.
        elapsed = self.model.task.period if self._steps else 0.0
        inputs, held = window.inputs[row], window.held
        inputs[self._n : held - 2], inputs[held - 2], inputs[held - 1] = applied, elapsed, self.clock
        window.observations[row] = observation
        self.clock = self.model.system.t0 + self._steps * self.model.task.period
        self._steps += 1
        self._update(self.setup, window, flexible, row)
        if self._odds > _LOST:
            self._update(self.setup, window, exact, row)
            self._odds = self._offset + _evidence(exact) - _evidence(flexible)
            if self._odds > _MOST_TRUST:
                self._offset -= self._odds - _MOST_TRUST
        self.chosen = exact if self._odds > 0 else flexible

    def values(self) -> np.ndarray:
        """The states, the parameters and the weights of the model's error."""
        values = np.zeros(len(self.setup.low))
        values[: len(self.point)] = self.point
        if len(self._logarithmic):
            values[self._logarithmic] = np.exp(values[self._logarithmic])
        return values

    @property
    def point(self) -> np.ndarray:
        return self.chosen.points[self.row]

    @property
    def state(self) -> np.ndarray:
        return self.point[: self._n].copy()

    @property
    def parameters(self) -> dict[str, float]:
        return dict(zip(self.model.system.parameters, self.values()[self._n :].tolist(), strict=False))

    @property
    def covariance(self) -> np.ndarray:
        """Of the states and then the parameters."""
        d = self._known_part
        slopes = np.where(self._first.logarithmic, self.values()[:d], 1.0)
        return self.chosen.covariances[CURRENT, :d, :d] * slopes * slopes[:, None]

    @property
    def standard_errors(self) -> dict[str, float]:
        system = self.model.system
        return dict(zip((*system.states, *system.parameters), self.moments()[1].tolist(), strict=True))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The estimates of the states and then the parameters, and their standard errors."""
        d = self._known_part
        values, errors = self.values()[:d], np.sqrt(np.abs(self.chosen.covariances[CURRENT].diagonal()[:d]))
        errors[self._logarithmic] *= values[self._logarithmic]
        return values, errors

    @property
    def model_fits(self) -> bool:
        """False once the observations are explained better with a learnt error than by the equations alone."""
        return self.chosen is self._exact

    @property
    def left_domain(self) -> bool:
        return bool(self.chosen.numbers[CURRENT, OUTSIDE])

    def window(self, rows: int) -> Window:
        task, full = self.model.task, len(self.setup.low)
        n, outputs, held = self._n, len(task.log_noise), self._n + len(task.inputs) + 2
        inputs = np.zeros((rows, held + full - n + len(task.setpoints)))
        sensors = np.zeros((rows, (outputs + len(task.constraints)) * (full + 1)))
        transitions = np.zeros((rows, 1 + n * (2 + full + len(task.inputs))))
        return Window(np.zeros((rows, outputs)), inputs, transitions, sensors, held)

    def _filter(self, d: int) -> Filter:
        n, rows, outputs = self._n, WINDOW + 1, len(self.model.system.outputs)
        shapes = (3, d), (3, d, d), (3, 4), (rows, d), (rows, n, d + 1), (rows, outputs, d + 1), (n + 2, d)
        return Filter(*map(np.zeros, shapes))


def _evidence(state: Filter) -> float:
    return state.numbers.item(CURRENT, EVIDENCE) - state.numbers.item(CURRENT, STRAIN)
