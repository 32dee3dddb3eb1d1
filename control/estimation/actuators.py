"""The search for a dead time or a lag of the controls that the model does not declare."""

import numpy as np

from ...surrogate.symbolic.graph import maximum, minimum
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Workspace,
    as_index,
    each,
    is_finite,
    largest,
    local,
    loop,
    outer,
    procedure,
    scratch,
    when,
)
from .filter import GATE
from .inputs import ACTUATORS
from .window import Window

CANDIDATES = len(ACTUATORS)
# The misfit of each candidate is a sum over about the last fifty periods.
_MEMORY = 0.98
# In chi-square: the lead with which another candidate takes over, and the price of each period that it delays.
_EVIDENCE, _PRICE = 16.0, 0.25
# That lead shrinks with the present misfit, down to this share.
_LEAST_SCALE = 0.25
# A control that moves by this share of its range would have shown any delay.
_NOTABLE_MOVE = 0.01


class ActuatorSearch:
    """A generalised likelihood ratio test, after Willsky and Jones, among `ACTUATORS`, for all the controls alike.

    Each candidate is the same filter with the same gains, but given other inputs. It differs from the real one only
    by an offset of its mean, which obeys a linear recursion.
    """

    def __init__(self, work: Workspace, window: Window, width: int) -> None:
        self._window, self._kalman, self._history, self._width = window, window.kalman, window.history, width
        self.offsets = work.array("candidate_offsets", width, CANDIDATES)
        self._misfits = work.array("candidate_misfits", CANDIDATES)
        self._count = work.array("misfit_count")  # of the observations in each misfit, discounted alike

    def reset(self) -> None:
        self.offsets[...] = 0
        self._misfits[:] = self._count.value = 0

    def favour(self, candidate: Index) -> None:
        """Starts afresh, with a lead for a candidate that is known to be good. One surprise cannot undo it."""
        self.reset()
        self._misfits[:] = 2 * GATE
        self._misfits[candidate] = 0

    def skip(self) -> None:
        """In place of `update`, for a period that the model alone predicted exactly, with no actuator."""
        task, sent = self._window.model.plant.task, self._history.sent[:, 0]
        moves = abs(sent[1, : len(task.controls)] - sent[2, : len(task.controls)])
        has_moved = largest(moves - _NOTABLE_MOVE * (task.input_high - task.input_low)) > 0
        self.offsets[...] = 0
        self._misfits[:] *= _MEMORY
        self._misfits[1:] += has_moved.choose(GATE, 0)

    @procedure
    def update(self, present: Index) -> Index:
        """Follows the filter's newest row, which it ran with the candidate `present`. Gives the one to go on with."""
        model, k = self._window.model, self._window.newest
        kalman, offsets, misfits, n = self._kalman, self.offsets, self._misfits, model.sizes.states
        carried = (model.transition[k, :, : self._width] @ offsets).copy()
        controls = len(model.plant.task.controls)
        changes = scratch(controls, CANDIDATES)
        with loop(CANDIDATES) as other:
            changes[:, other] = [self._history.arriving(j, 1, other.real) - model.inputs[k, j] for j in range(controls)]
        offsets[:n] = carried + model.input_slopes[k, :, :controls] @ changes
        misfits[:] *= _MEMORY
        self._count.value *= _MEMORY
        differences = scratch(CANDIDATES)
        # A jump widens the variances so much that they would hide which candidates had no need of it.
        with loop(model.sizes.outputs) as j, when(kalman.surprises[j] > GATE):
            differences[:] = model.output_slopes[k, j] @ offsets[: model.sizes.modelled]
            shares = 1 - differences * (1 / kalman.surprising_innovations[j])
            misfits[:] += each(minimum, shares**2 * kalman.surprises[j], GATE)
        with loop(model.sizes.outputs) as j:
            differences[:] = model.output_slopes[k, j] @ offsets[: model.sizes.modelled]
            squares = (kalman.innovations[k, j] - differences) ** 2 * (1 / kalman.variances[k, j])
            self._count.value += is_finite(kalman.observations[k, j]).choose(1, 0)
            misfits[:] += each(minimum, squares, GATE)
            offsets[...] -= outer(kalman.gains[k, j, : self._width], differences)
        return self._best(present)

    def _best(self, present: Index) -> Index:
        """A candidate pays for each period that it delays, and for parameters that it needs outside their bounds."""
        belief, smoother, misfits = self._kalman.belief, self._window.smoother, self._misfits
        costs = (misfits + _PRICE * np.array([item.dead_time + item.lag for item in ACTUATORS])).copy()
        with loop(self._kalman.sizes.states, self._width) as i, when(belief.covariance[i, i] > 0):
            values = belief.mean[i] + self.offsets[i]
            excess = each(maximum, each(maximum, smoother.low[i] - values, values - smoother.high[i]), 0)
            costs[:] += excess**2 * (1 / belief.covariance[i, i])
        # A wrong actuator raises the noise level until every misfit looks small, so they count relative to its own.
        scale = minimum(misfits[present] / maximum(self._count.value, 1) + _LEAST_SCALE, 1)
        best, least = local(present), local(costs[present] - _EVIDENCE * scale)
        with loop(CANDIDATES) as candidate, when(costs[candidate] < least.value):
            best.value, least.value = candidate, costs[candidate]
        return as_index(best.value, CANDIDATES)

    def adopt(self, candidate: Index, mean: Array) -> None:
        """Moves the filter's mean to that of the candidate."""
        offset = self.offsets[:, candidate].copy()
        mean[: self._width] += offset
        self.offsets[...] -= offset[:, None]
