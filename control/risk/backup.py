"""A safety filter on the first input: after it, some backup inputs must still save each constraint from bad news.

The margins take it that the controller can react to what it learns. With its inputs at their limits it cannot.
"""

import math
from typing import NamedTuple

import numpy as np

from ...surrogate.symbolic.graph import Condition, Node, Scalar, apply, free_variables, maximum, minimum
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Workspace,
    as_index,
    each,
    finish,
    largest,
    local,
    loop,
    procedure,
    scratch,
    smallest,
    table,
    when,
)
from ..estimation.smoother import NEAREST_TO_ZERO, pull_back
from ..plant.plant import TOLERANCE
from .margins import Margins
from .outlook import Outlook

# The check costs the square of the stages that it covers.
_MOST_STAGES = 64
# Bisections of the share, which is then known to a sixty-fourth.
_HALVINGS = 6


class Threat(NamedTuple):
    """A constraint at the end of a stage."""

    stage: Index
    constraint: Index


class Backup:
    """After `find_share`, `action` is the planned action moved by that share of the way to the backup's first input."""

    def __init__(self, work: Workspace, outlook: Outlook, margins: Margins) -> None:
        self._outlook, self._margins, self._planner, self._model = outlook, margins, outlook.planner, outlook.model
        self._task = task = outlook.model.plant.task
        self.action = work.array("safer_action", len(task.controls))
        self._stages = min(outlook.stages, _MOST_STAGES)
        self._inputs = work.array("backup_inputs", self._stages, len(task.controls))
        self._slopes = work.array("threat_slopes", outlook.bank.sizes.estimated)  # in z at the plan's start
        # An input that appears in a constraint can save it at the last moment.
        self._watched = np.array([set(task.controls).isdisjoint(free_variables([node])) for node in task.excesses])

    @procedure
    def find_share(self) -> Node:
        """The outlook must be that of the plan, and is used up."""
        share, threat = self._worst_threat()
        with when(~(share > 0)):
            finish(0)
        # That was linear in both the news and the inputs. The equations have the last word.
        self._linear_share(threat, math.inf)
        self._assume_bad_news()
        with when(self._is_saved(threat, 0.0)):
            finish(0)
        low, high = local(0.0), local(share)
        with when(self._is_saved(threat, 1.0)):
            high.value = 1
            with loop(_HALVINGS):
                middle = 0.5 * (low.value + high.value)
                is_saved = self._is_saved(threat, middle)
                low.value, high.value = is_saved.choose(low.value, middle), is_saved.choose(middle, high.value)
        with loop(len(self.action)) as j:
            arrival = as_index(self._planner.arrival[j], self._stages)
            planned = self._planner.commands(arrival)[j]
            is_covered = self._planner.arrival[j] <= threat.stage.real
            self.action[j] = is_covered.choose(planned + high.value * (self._inputs[arrival, j] - planned), planned)
        return high.value

    def _worst_threat(self) -> tuple[Node, Threat]:
        """Bad news is an error of `quantile` standard deviations of the open loop, with no further observation."""
        outlook, width = self._outlook, self._outlook.bank.width
        share, stage, constraint = local(), local(), local()
        slopes, first_arrival = scratch(len(self._slopes)), smallest(self._planner.arrival)
        outlook.rewind()
        with loop(self._stages) as k:
            outlook.bank.kalman.predict_covariance(k + 1, width)
            with loop(outlook.count) as c, when((k > first_arrival) & (table(self._watched)[c] > 0)):
                outlook.load_slopes(k + 1, c, slopes)
                margin, planned = outlook.margin(outlook.variance(slopes, width)), outlook.excess[k + 1, c]
                self._margins.widest[c] = maximum(self._margins.widest[c], margin)
                with when((planned < TOLERANCE) & (planned + margin > TOLERANCE)):
                    needed = self._linear_share(Threat(k, c), planned + margin)
                    with when(needed > share.value):
                        share.value, stage.value, constraint.value = needed, k, c
        return share.value, Threat(as_index(stage.value), as_index(constraint.value))

    @procedure
    def _linear_share(self, threat: Threat, excess: Scalar) -> Node:
        """The share of its reach that today's action must add, when all later inputs do their utmost against `excess`.

        Unless those are enough, it leaves them in `_inputs`, and fills `_slopes`.
        """
        planner, model, slopes, width = self._planner, self._model, self._slopes, self._outlook.bank.width
        left, reach = local(excess), local()
        self._outlook.load_slopes(threat.stage + 1, threat.constraint, slopes)
        with loop(threat.stage + 1, reverse=True) as k:
            with loop(len(self.action)) as j:
                effect = slopes[: model.sizes.states] @ model.input_slopes[k + 1, :, j]
                planned, periods = planner.commands(k)[j], k - planner.arrival[j]
                travel = (periods + 1) * table(self._task.rate_limits)[j]
                low = maximum(planner.lower[k, j], planner.given.applied[j] - travel)
                high = minimum(planner.upper[k, j], planner.given.applied[j] + travel)
                utmost = (effect > 0).choose(low, (effect < 0).choose(high, planned))
                self._inputs[k, j] = utmost = (periods < 0).choose(planned, utmost)
                relief = effect * (planned - utmost)
                left.value -= (periods > 0).choose(relief, 0)
                reach.value += (periods > 0).choose(0, relief)
            with when(~(left.value > TOLERANCE)):
                finish(0)
            pull_back(model, k + 1, width, slopes)
        return (reach.value > TOLERANCE).choose(minimum(left.value / reach.value, 1), 0)

    def _assume_bad_news(self) -> None:
        """Moves the model to the point of the belief's `quantile` ellipsoid that is worst for the threat."""
        outlook, model, n = self._outlook, self._model, self._model.sizes.states
        smoother = outlook.bank.window.smoother
        direction = (self._slopes @ outlook.start_covariance).copy()
        scale = outlook.quantile.value * apply("rsqrt", direction @ self._slopes + 1e-300)
        model.point[:n] = outlook.start_state
        least = smoother.low.copy()
        least[:n] = each(lambda low, x: (low < 0).choose(low, NEAREST_TO_ZERO * x), least[:n], outlook.start_state)
        model.point[:] = each(minimum, each(maximum, model.point + scale * direction, least), smoother.high)
        model.path[0] = model.point[:n]
        model.take_point()

    @procedure
    def _is_saved(self, threat: Threat, share: Scalar) -> Condition:
        """Whether the constraint holds up to its stage, if today's action goes `share` of the way to the backup."""
        planner, model, outlook = self._planner, self._model, self._outlook
        with loop(threat.stage + 1) as k:
            with loop(len(self.action)) as j, when(k >= planner.arrival[j]):
                model.inputs[k + 1, j] = self._backup_input(k, j, share)
            model.propagate(k, k + 1)
            model.path[k + 1] = model.following[k + 1]
        first = as_index(smallest(planner.arrival)) + 2
        outlook.evaluate(first, threat.stage + 1)
        excesses: Array = outlook.excess[first : threat.stage + 2, threat.constraint]
        return largest(each(lambda excess: (excess < TOLERANCE).choose(0, 1), excesses)) < 0.5

    def _backup_input(self, k: Index, j: Index, share: Scalar) -> Node:
        planned, before = self._planner.commands(k)[j], self._model.inputs[k, j]
        rate = table(self._task.rate_limits)[j]
        later = before + minimum(maximum(self._inputs[k, j] - before, -rate), rate)
        return (k > self._planner.arrival[j]).choose(later, planned + share * (self._inputs[k, j] - planned))
