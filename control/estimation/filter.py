"""An extended Kalman filter on an `Expansion`, which takes one output at a time and adapts its process noise."""

import math
from typing import NamedTuple

import numpy as np

from ...surrogate.symbolic.graph import Condition, Node, Scalar, apply, condition, maximum, minimum
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Workspace,
    is_finite,
    local,
    loop,
    next_pass,
    outer,
    procedure,
    scratch,
    table,
    total,
    when,
)
from .expansion import Belief, Expansion

# Beyond five standard deviations, an innovation is not noise.
GATE = 25.0
# The process noise level of a filter that allows for model error: from that of the flow map to a whole typical step.
LEAST_LEVEL, MOST_LEVEL = 1e-6, 1.0
# The level changes by a factor of up to exp(_ADAPTATION * (_MOST_SURPRISE - usual surprise)), about 3, in a period.
_ADAPTATION, _MOST_SURPRISE = 0.2, 8.0
# A trend is a mean over about five periods. On white innovations its variance is 1/9.
_TREND_RATE = 0.2
_TREND_VARIANCE = _TREND_RATE / (2 - _TREND_RATE)
# A state jumps by at most a thousand typical steps at once.
_LARGEST_JUMP = 1e6
# A jump may be the first period of a lasting push, so the level rises to this share of its variance.
_JUMP_SHARE = 0.1
# The variance of rounding to float32, in which environments often give their observations.
_FLOAT32 = 1e-13


class NoiseModel(NamedTuple):
    additive: np.ndarray  # standard deviations of the outputs, all positive
    relative: np.ndarray  # log-normal
    steps: np.ndarray  # a typical step of each state
    wander: np.ndarray  # variance that each error weight gains in a period, for each unit of the level


class KalmanFilter:
    """While it runs, `deviation` holds the mean less the expansion's point. What it records is for the smoother."""

    def __init__(self, work: Workspace, model: Expansion, noise: NoiseModel, rows: int) -> None:
        self.model, self.noise, self.sizes = model, noise, model.sizes
        n, d, outputs = self.sizes.states, self.sizes.estimated, self.sizes.outputs
        self.belief = Belief(work.array("belief", Belief.length(self.sizes)), self.sizes)
        self.deviation = work.array("deviation", d)
        self.observations = work.array("observations", rows, outputs)  # NaN where there is none
        # Of each row: the states before its observations, and what each of those did.
        self.predicted = work.array("predicted", rows, n)
        self.predicted_covariance = work.array("predicted_covariance", rows, n, d)
        self.gains = work.array("gains", rows, outputs, d)
        self.innovations = work.array("innovations", rows, outputs)
        self.variances = work.array("variances", rows, outputs)
        # Of the last row, before any jump: each output's squared normalised innovation, and the innovation itself.
        self.surprises, self.surprising_innovations = (
            work.array("surprises", outputs),
            work.array("surprising", outputs),
        )
        self._jump = work.array("jump")

    @procedure
    def run(self, first: Index, last: Index, width: Index) -> None:
        """Carries `belief` from row `first` to row `last`. It leaves the mean in `deviation`."""
        self.start(first)
        self._record(first)
        with loop(first + 1, last + 1) as k:
            self.predict(k, width)
            self.compare(k)
            self._allow_for_surprises(k, width)
            self._record(k)
            self._correct(k, width)

    def start(self, row: Index) -> None:
        model, n = self.model, self.sizes.states
        model.point[:n] = model.path[row]
        self.deviation[:] = self.belief.mean - model.point

    @procedure
    def predict(self, k: Index, width: Index) -> None:
        model = self.model
        carried = (model.transition[k, :, :width] @ self.deviation[:width]).copy()
        self.deviation[: self.sizes.states] = carried + (model.following[k] - model.path[k])
        self.predict_covariance(k, width)

    @procedure
    def predict_covariance(self, k: Index, width: Index) -> None:
        """`P = F P F' + Q`. Only the states move, so only their rows of F differ from the identity."""
        n, modelled = self.sizes.states, self.sizes.modelled
        covariance, transition = self.belief.covariance, self.model.transition[k, :, :width]
        rows = scratch(n, self.sizes.estimated)[:, :width]
        rows[...] = transition @ covariance[:width, :width]
        covariance[:n, :width] = rows
        covariance[:width, :n] = rows.T
        corner = (transition @ covariance[:width, :n]).copy()
        covariance[:n, :n] = 0.5 * (corner + corner.T)
        variances, level = covariance.diagonal(), self.belief.level.value
        variances[:modelled] += self.model.process_noise[k]
        variances[:n] += level * self.model.step_sizes[k] ** 2
        variances[modelled:width] += level * table(self.noise.wander)[: width - modelled]

    @procedure
    def compare(self, k: Index) -> None:
        """Sets the innovation of each output of row k, and its variance, as if it were the only one."""
        modelled = self.sizes.modelled
        with loop(self.sizes.outputs) as j:
            slopes = self.model.output_slopes[k, j]
            variance = total(slopes * (slopes @ self.belief.covariance[:modelled, :modelled]).copy())
            self.innovations[k, j] = self._innovation(k, j)
            self.variances[k, j] = maximum(variance, 0) + self.sensor_variance(k, j)

    @procedure
    def condition(self, k: Index, j: Index, width: Index, least_variance: Scalar, gain: Array) -> Node:
        """Conditions the covariance on output j of row k. Fills the gain, and gives the innovation's variance."""
        modelled, covariance, slopes = self.sizes.modelled, self.belief.covariance, self.model.output_slopes[k, j]
        gain[:width] = slopes @ covariance[:modelled, :width]
        variance = maximum(maximum(slopes @ gain[:modelled], 0) + self.sensor_variance(k, j), least_variance)
        covariance[:width, :width] -= outer(gain[:width], gain[:width]) * (1 / variance)
        gain[:width] *= 1 / variance
        return variance

    def sensor_variance(self, k: Index, j: Index) -> Node:
        additive, relative = table(self.noise.additive**2)[j], table(self.noise.relative**2 + _FLOAT32)[j]
        return additive + relative * self.model.outputs[k, j] ** 2

    def log_likelihood(self, k: Index) -> Node:
        """Of the last row that was run, given those before it. A jump counts as one innovation at the gate."""
        result = local((self._jump.value > 0).choose(-0.5 * GATE, 0))
        with loop(self.sizes.outputs) as j:
            variance, output = self.variances[k, j], self.model.outputs[k, j]
            # A relative error is in proportion to each filter's own output, so only as a ratio do filters compare.
            unit = self._is_relative(k, j).choose(output * output, 1)
            result.value -= 0.5 * (
                minimum(self.innovations[k, j] ** 2 / variance, GATE) + apply("log", variance / unit)
            )
        return result.value

    def _is_relative(self, k: Index, j: Index) -> Condition:
        if not self.noise.relative.any():
            return condition(0)
        dominates = table(self.noise.relative)[j] * self.model.outputs[k, j] > table(self.noise.additive)[j]
        return dominates & (self.observations[k, j] > 0)

    @procedure
    def _innovation(self, k: Index, j: Index) -> Node:
        observed, output = self.observations[k, j], self.model.outputs[k, j]
        residual = self._is_relative(k, j).choose(output * apply("log", observed / output), observed - output)
        return residual - self.model.output_slopes[k, j] @ self.deviation[: self.sizes.modelled]

    def _allow_for_surprises(self, k: Index, width: Index) -> None:
        """An innovation beyond the gate is a jump of the state, and large or one-sided ones raise the noise level."""
        n, belief, steps = self.sizes.states, self.belief, table(self.noise.steps)
        jump, surprise, seen = local(), local(), local()
        with loop(self.sizes.outputs) as j:
            innovation, variance = self.innovations[k, j], self.variances[k, j]
            self.surprises[j] = square = innovation * innovation / variance
            self.surprising_innovations[j] = innovation
            with when(~is_finite(square + variance)):
                self.surprises[j] = 0
                next_pass()
            bounded, trend = minimum(maximum(innovation * apply("rsqrt", variance), -3), 3), belief.trends[j]
            belief.trends[j] = trend + _TREND_RATE * (bounded - trend)
            surprise.value = maximum(surprise.value, maximum(square, bounded * trend / _TREND_VARIANCE))
            seen.value += 1
            with when(square > GATE):
                reach = variance + self._reach(k, j)
                jump.value = maximum(jump.value, minimum(innovation * innovation / reach, _LARGEST_JUMP))
        self._jump.value = jump.value
        belief.covariance.diagonal()[:n] += jump.value * steps**2
        with when((width > self.sizes.modelled) & (seen.value > 0)):
            # A little above the mean surprise on white noise, so that the level then falls.
            usual = 2.0 + 1.25 * math.log(self.sizes.outputs)
            level = belief.level.value * apply("exp", _ADAPTATION * (minimum(surprise.value, _MOST_SURPRISE) - usual))
            belief.level.value = minimum(maximum(maximum(level, _JUMP_SHARE * jump.value), LEAST_LEVEL), MOST_LEVEL)

    def _reach(self, k: Index, j: Index) -> Node:
        """The variance that an output gains if each state jumps by its typical step."""
        return total((self.model.output_slopes[k, j, : self.sizes.states] * table(self.noise.steps)) ** 2)

    @procedure
    def _record(self, k: Index) -> None:
        n = self.sizes.states
        self.predicted[k] = self.deviation[:n]
        self.predicted_covariance[k] = self.belief.covariance[:n]

    def _correct(self, k: Index, width: Index) -> None:
        with loop(self.sizes.outputs) as j:
            innovation, gain = self._innovation(k, j), self.gains[k, j]
            with when(~is_finite(innovation * innovation + self.variances[k, j])):
                gain[:] = 0
                self.model.output_slopes[k, j] = 0
                self.innovations[k, j], self.variances[k, j] = 0, 1
                next_pass()
            # What even a jump cannot explain counts as if it lay on the gate.
            on_gate = self.innovations[k, j] ** 2 / GATE
            is_explained = on_gate < self.variances[k, j] + self._jump.value * self._reach(k, j)
            self.variances[k, j] = self.condition(k, j, width, is_explained.choose(0, on_gate), gain)
            self.innovations[k, j] = innovation
            self.deviation[:width] += innovation * gain[:width]
