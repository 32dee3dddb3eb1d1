"""Finds the readings that should not be believed: missing, frozen and wild ones."""

import enum
import math

import numpy as np

from ...surrogate.symbolic.graph import Condition, Node, apply, maximum, minimum
from ...surrogate.symbolic.procedure import Index, Workspace, is_finite, loop, next_pass, table, total, when
from .filter import GATE, KalmanFilter

# A run of equal readings is frozen once noise would give it with less than this chance.
_LEAST_CHANCE = 1e-6
# Or once the model has the output move meanwhile by ten standard deviations and a tenth of a typical step.
_MISSED_DEVIATIONS, _MISSED_STEPS = 10.0, 0.1
# A true surprise shows again in the next reading, and has then grown by up to this factor.
_GROWTH = 3.0
# A reading this many gates and typical sizes away is believed only after so many like it, and any other after one.
_ABSURD, _PATIENCE = 100.0, 4
# Periods without a usable reading after which none is expected.
_LONG_SILENCE = 8


class Fault(enum.IntEnum):
    NONE = 0
    MISSING = 1
    FROZEN = 2
    WILD = 3


class SensorCheck:
    """`faults` holds a `Fault` for each output. `is_exact` marks those with no stated noise; `sizes` are typical."""

    def __init__(self, work: Workspace, kalman: KalmanFilter, is_exact: np.ndarray, sizes: np.ndarray) -> None:
        self._kalman, self._is_exact, self._sizes = kalman, is_exact, sizes
        self._all = work.array("sensor_check", 9, kalman.sizes.outputs)
        self.faults = self._all[0]
        self._has_read, self._last_reading, self._last_innovation = self._all[1], self._all[2], self._all[3]
        self._resolution = self._all[4]  # the smallest change so far, or 0 before the first
        self._chance = self._all[5]  # that noise gives the present run of equal readings
        self._missed = self._all[6]  # how far the output should have moved during that run
        self._surprises = self._all[7]  # readings in a row that were beyond the gate, and agreed
        self._silence = self._all[8]  # periods since a reading was used

    def reset(self) -> None:
        self._all[...] = 0

    def will_read(self, j: Index) -> Condition:
        """A forecast counts on no sensor that is frozen, or has been missing for long."""
        return self._silence[j] < _LONG_SILENCE

    def screen(self, k: Index) -> None:
        """Takes the faulty readings out of row k, which the filter has just predicted and compared."""
        kalman = self._kalman
        with loop(kalman.sizes.outputs) as j:
            reading, innovation = kalman.observations[k, j], kalman.innovations[k, j]
            self._silence[j] += 1
            with when(~is_finite(reading)):
                self.faults[j] = int(Fault.MISSING)
                next_pass()
            is_exact, size = table(self._is_exact)[j] > 0, table(self._sizes)[j]
            # Where an output is flat, as a cosine is at its top, it still moves by a share of its size.
            step = abs(kalman.model.output_slopes[k, j, : kalman.sizes.states]) @ table(kalman.noise.steps)
            step = maximum(step, 0.05 * size)
            # With no noise to blame, a surprise that the plant could make in one period is the plant's.
            gate = apply("sqrt", GATE * kalman.variances[k, j]) + is_exact.choose(step, 0)
            is_absurd = abs(innovation) > _ABSURD * (gate + size)
            repeats = (self._has_read[j] > 0) & ~(abs(reading - self._last_reading[j]) > 0)
            was_refused = self.faults[j] > Fault.MISSING + 0.5
            is_frozen = self._is_frozen(k, j, repeats, step) | (repeats & was_refused & (is_absurd | ~is_exact))
            is_wild = self._is_wild(j, innovation, gate, is_absurd)
            self.faults[j] = fault = is_frozen.choose(int(Fault.FROZEN), is_wild.choose(int(Fault.WILD), 0))
            self._has_read[j], self._last_reading[j], self._last_innovation[j] = 1, reading, innovation
            self._silence[j] = (fault > 0).choose(self._silence[j], 0)
            kalman.observations[k, j] = (fault > 0).choose(math.nan, reading)

    def _is_frozen(self, k: Index, j: Index, repeats: Condition, step: Node) -> Condition:
        kalman, model = self._kalman, self._kalman.model
        deviation = apply("sqrt", kalman.sensor_variance(k, j))
        change, resolution = abs(kalman.observations[k, j] - self._last_reading[j]), self._resolution[j]
        is_finer = (self._has_read[j] > 0) & (change > 0) & ((change < resolution) | ~(resolution > 0))
        self._resolution[j] = resolution = is_finer.choose(change, resolution)
        # Two normal draws round to the same step with about this chance, which is 1 for a coarse or an exact sensor.
        chance = minimum((resolution > 0).choose(resolution / deviation, 1) / (2 * math.sqrt(math.pi)), 1)
        chance = (table(self._is_exact)[j] > 0).choose(1, (chance < 0.5).choose(chance, 1))
        motion = total(model.output_slopes[k, j, : model.sizes.states] * (model.path[k] - model.path[k - 1]))
        self._chance[j] = chance = repeats.choose(self._chance[j] * chance, 1)
        self._missed[j] = missed = repeats.choose(self._missed[j] + motion, 0)
        return (chance < _LEAST_CHANCE) | (abs(missed) > _MISSED_DEVIATIONS * deviation + _MISSED_STEPS * step)

    def _is_wild(self, j: Index, innovation: Node, gate: Node, is_absurd: Condition) -> Condition:
        """The first reading has nothing to agree with, and corrects a start that the model file has wrong."""
        grown = _GROWTH * self._last_innovation[j]
        agrees = (minimum(grown, 0) - gate < innovation) & (innovation < maximum(grown, 0) + gate)
        is_surprise = abs(innovation) > gate
        earlier = (agrees & is_surprise).choose(self._surprises[j], 0)
        self._surprises[j] = is_surprise.choose(earlier + 1, 0)
        return (is_absurd & (earlier < _PATIENCE)) | (is_surprise & ~agrees & (self._has_read[j] > 0))
