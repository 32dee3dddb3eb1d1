"""Constraint tightening: the chance constraint `P(g <= 0) >= 1 - risk` becomes `g + z * sd(g) <= 0`.

The standard deviation is that of the closed loop: given the observations that will come in time to act on.
"""

import math

from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import Condition, Node, maximum, minimum
from ...surrogate.symbolic.procedure import (
    Index,
    Workspace,
    as_index,
    each,
    largest,
    local,
    loop,
    procedure,
    scratch,
    smallest,
    table,
    total,
    when,
)
from ..estimation.bank import NOMINAL
from ..estimation.smoother import pull_back
from ..plant.plant import TOLERANCE
from .outlook import Outlook

# Periods by which the reaction to an observation is taken to lag, besides any dead time.
_REACTION = 1
# A margin is worth planning again for if it has changed by this share, where the plan is this near to it.
_NOTABLE, _NEAR = 0.05, 10 * TOLERANCE
# The noise level of a wrong model overshoots, and would drive the plant far from its set-point. Its margins are
# therefore at most this many typical sizes, unless they were already wider while the model fitted.
_WIDEST_IF_WRONG = 1.0
# Margins are left as they are while the plan keeps this many of the widest from every constraint ...
_FAR = 4.0
# ... and neither that distance nor the variance of the state has changed for the worse by this factor.
_WORSE = 2.0
# So are margins below this share of their constraint's typical size, which cover little but the flow map's error.
_SLIGHT = 0.02


class Margins:
    """`widest` holds each constraint's largest margin at the last forecast. The backup check may raise it."""

    def __init__(self, work: Workspace, outlook: Outlook) -> None:
        self._outlook, self._planner, self._kalman = outlook, outlook.planner, outlook.bank.kalman
        self.widest, self._slack_then = work.array("widest", outlook.count), work.array("slack_then", outlook.count)
        self._widest_if_right = work.array("widest_if_right", outlook.count)
        self._variance_then, self._certain_then = work.array("variance_then"), work.array("certain_then")
        # The margin of a curved constraint changes along the path with its slope, and so goes out of date.
        plant = outlook.model.plant
        slopes = jacobian(plant.constraints, plant.task.states)
        self._slight = [_SLIGHT * all(slope.op == "const" for slope in row) for row in slopes]
        self._wanted = work.array("wanted_margins", outlook.stages, 2, outlook.count)

    def reset(self) -> None:
        self.widest[:], self._widest_if_right[:], self._variance_then.value = math.inf, 0, -1

    @procedure
    def may_matter(self) -> Condition:
        """False where a new forecast would be wasted: the plan is far from every constraint, or all is certain."""
        variance, then = self._state_variance(), self._variance_then.value
        matters = local(variance > _WORSE * then)
        is_certain = self._is_certain() & (self._certain_then.value > 0) & (_WORSE * variance >= then)
        with loop(self._outlook.count) as c, when(~(is_certain & (self._widest_if_right[c] < table(self._slight)[c]))):
            slack = self._slack(c)
            is_far = (slack > _FAR * self.widest[c] + _NEAR) & (_WORSE * slack > self._slack_then[c])
            matters.value = is_far.choose(matters.value, 1)
        return matters.value > 0

    def apply(self) -> None:
        """Gives the planner the margins of the last forecast."""
        self._planner.margins[...] = self._wanted

    def have_changed(self) -> Condition:
        """Whether the last forecast differs from the planner's margins where that bears on today's action."""
        changed = local()
        with loop(as_index(self._lag() + 2, self._outlook.stages + 1)) as k, loop(self._outlook.count) as c:
            wanted = self._wanted[k, 1, c]
            growth = wanted - self._planner.margins[k, 1, c]
            is_near = self._planner.excess(k, c) + maximum(growth, 0) > -_NEAR
            changed.value = (is_near & (abs(growth) > _NOTABLE * wanted + TOLERANCE)).choose(1, changed.value)
        return changed.value > 0

    @procedure
    def forecast(self) -> None:
        """Works out the margins for the planner's present plan."""
        self._outlook.follow_plan()
        self._follow_covariance()
        self._variance_then.value, self._certain_then.value = self._state_variance(), self._is_certain()
        with loop(self._outlook.count) as c:
            self.widest[c], self._slack_then[c] = largest(self._wanted[:, :, c]), self._slack(c)
        with when(self._outlook.bank.choice.equals(NOMINAL)):
            self._widest_if_right[:] = self.widest

    def _follow_covariance(self) -> None:
        """Runs the filter's covariance along the plan, `lag` rows behind the stage whose margins it gives."""
        outlook, kalman, width = self._outlook, self._kalman, self._outlook.bank.width
        lag, first_arrival = self._lag(), smallest(self._planner.arrival)
        model_fits = outlook.bank.choice.equals(NOMINAL)
        # No input is asked to win a margin back before today's action arrives. Nor in the period after that, whose
        # margin the last step set aside, if its forecast could be trusted: so late, it would take a violent move.
        settled = first_arrival + (model_fits & (self._planner.steps.value > 0)).choose(_REACTION, 0)
        gain = scratch(kalman.sizes.estimated)
        outlook.rewind()
        with loop(outlook.stages) as k:
            observed = as_index(k - lag, outlook.stages)
            with when(observed > 0):
                kalman.predict_covariance(observed, width)
                with loop(kalman.sizes.outputs) as j, when(outlook.bank.sensors.will_read(j)):
                    kalman.condition(observed, j, width, 0.0, gain)
            with loop(2) as end, loop(outlook.count) as c:
                margin = outlook.margin(self._variance(k + end, c, observed, width))
                margin = model_fits.choose(margin, minimum(margin, maximum(self._widest_if_right[c], _WIDEST_IF_WRONG)))
                slack = maximum(-outlook.excess[k + end, c] - 2 * TOLERANCE, 0)
                self._wanted[k, end, c] = (k + end > settled).choose(margin, minimum(margin, slack))

    def _variance(self, row: Index, c: Index, observed: Index, width: Index) -> Node:
        """Of constraint c at `row`, given the observations up to the row `observed`, where the covariance stands."""
        outlook, model, sizes = self._outlook, self._outlook.model, self._kalman.sizes
        slopes, variance = scratch(sizes.estimated), local()
        outlook.load_slopes(row, c, slopes)
        with loop(observed + 1, row + 1, reverse=True) as k:
            variance.value += total(slopes[: sizes.modelled] ** 2 * model.process_noise[k])
            variance.value += self._kalman.belief.level.value * total(
                (slopes[: sizes.states] * model.step_sizes[k]) ** 2
            )
            pull_back(model, k, width, slopes)
        return variance.value + outlook.variance(slopes, width)

    def _is_certain(self) -> Condition:
        """While a parameter is unknown, even a slight margin may grow at once with a plan that depends on it."""
        bank, variances = self._outlook.bank, self._outlook.start_covariance.diagonal()
        unknown = each(lambda variance, settled: variance > settled, variances, bank.filters.settled)
        return bank.choice.equals(NOMINAL) & (largest(unknown) < 0.5)

    def _lag(self) -> Node:
        return _REACTION + smallest(self._planner.arrival) + self._outlook.bank.delay("look_ahead")

    @procedure
    def _slack(self, c: Index) -> Node:
        worst = local(-math.inf)
        with loop(self._outlook.stages) as k:
            worst.value = maximum(self._planner.excess(k, c), worst.value)
        return -worst.value

    @procedure
    def _state_variance(self) -> Node:
        """Summed over the states, in typical steps."""
        steps = self._outlook.model.plant.scales.steps
        return total(self._outlook.start_covariance.diagonal()[: len(steps)] * table(steps**-2.0))
