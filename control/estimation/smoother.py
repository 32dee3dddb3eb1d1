"""The backward pass that follows the filter: the modified Bryson-Frazier smoother, within bounds on z.

A filter and a smoother on one linearisation are one Gauss-Newton step of moving-horizon estimation.
"""

import numpy as np

from ...surrogate.symbolic.graph import Node, maximum, minimum
from ...surrogate.symbolic.procedure import Array, Index, Workspace, each, leave, local, loop, procedure, table, when
from .expansion import Expansion
from .filter import KalmanFilter

# Hildreth's method ends when no entry moves by a thousandth of its standard deviation, or after so many sweeps.
_SWEEPS, _SETTLED = 30, 1e-6
# One step takes a positive state at most this far towards zero, since the equations may not hold beyond it.
NEAREST_TO_ZERO = 0.2


@procedure
def pull_back(model: Expansion, k: Index, width: Index, slopes: Array) -> None:
    """Turns slopes in z at row k into slopes in z a period earlier: `slopes = F' slopes`."""
    n = model.sizes.states
    in_states = slopes[:n].copy()
    slopes[:n] = 0
    slopes[:width] += in_states @ model.transition[k, :, :width]


class Smoother:
    """`low` and `high` bound the parameters and the error weights. `positive` marks the states that stay so."""

    def __init__(self, work: Workspace, kalman: KalmanFilter, positive: np.ndarray) -> None:
        self._kalman, self._model, self._positive = kalman, kalman.model, positive
        d = kalman.sizes.estimated
        self.low, self.high, self._adjoint = (work.array(name, d) for name in ("low", "high", "adjoint"))

    @procedure
    def run(self, first: Index, last: Index, width: Index) -> tuple[Node, Node]:
        """Sets the belief's mean, and moves the expansion's path and point to the smoothed estimate.

        Gives the path's largest move in typical steps, and the log-likelihood that keeping to the bounds costs.
        """
        kalman, model, n = self._kalman, self._model, self._model.sizes.states
        mean, adjoint = kalman.belief.mean, self._adjoint
        model.point[:n] = model.path[last]
        mean[:] = model.point + kalman.deviation
        bound_cost = self._project(width)
        largest_move = local()
        with loop(first, last + 1, reverse=True) as k:
            with when(k > first), loop(model.sizes.outputs, reverse=True) as j:
                weight = kalman.innovations[k, j] / kalman.variances[k, j]
                weight -= kalman.gains[k, j, :width] @ adjoint[:width]
                adjoint[: model.sizes.modelled] += weight * model.output_slopes[k, j]
            with loop(n) as i:
                old, step, is_positive = model.path[k, i], table(kalman.noise.steps)[i], table(self._positive)[i] > 0
                new = old + kalman.predicted[k, i] + kalman.predicted_covariance[k, i, :width] @ adjoint[:width]
                model.path[k, i] = new = is_positive.choose(maximum(new, NEAREST_TO_ZERO * maximum(old, 0)), new)
                size = is_positive.choose(minimum(abs(old) + 1e-3 * step, step), step)
                largest_move.value = (size > 0).choose(
                    maximum(largest_move.value, abs(new - old) / size), largest_move.value
                )
            with when(k > first):
                pull_back(model, k, width, adjoint)
        model.point[:n] = model.path[last]
        model.point[n:] = each(minimum, each(maximum, mean[n:], self.low[n:]), self.high[n:])
        return largest_move.value, bound_cost

    def _project(self, width: Index) -> Node:
        """Moves the mean to the likeliest point within the bounds, by Hildreth's coordinate ascent on the dual.

        The multipliers start the adjoint, so that the whole path moves along.
        """
        belief, multipliers = self._kalman.belief, self._adjoint
        mean, covariance, unbounded = belief.mean, belief.covariance, belief.mean.copy()
        multipliers[:] = 0
        with loop(_SWEEPS):
            largest_move = local()
            with loop(self._model.sizes.states, width) as i:
                variance = covariance[i, i]
                free = mean[i] - variance * multipliers[i]
                change = (minimum(maximum(free, self.low[i]), self.high[i]) - free) / variance - multipliers[i]
                with when((variance > 0) & (abs(change) > 0)):
                    multipliers[i] += change
                    mean[:] += change * covariance[i]
                    largest_move.value = maximum(largest_move.value, change * change * variance)
            with when(largest_move.value < _SETTLED):
                leave()
        return 0.5 * (multipliers @ (mean - unbounded))
