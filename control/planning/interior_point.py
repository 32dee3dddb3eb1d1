"""A primal-dual interior-point method for the linear-quadratic model of a plan.

Each inequality is elastic: `reached + slack - excess = 0`, with the slack and the excess positive and a price on the
excess. So the problem is always feasible, and each multiplier lies between zero and its price.
"""

import math

from ...surrogate.symbolic.graph import Condition, Node, condition, if_less, maximum, minimum
from ...surrogate.symbolic.procedure import (
    Array,
    Workspace,
    accumulate,
    leave,
    local,
    loop,
    procedure,
    scratch,
    vector_loop,
    when,
)
from .riccati import Quadratic

# A cold solve takes about 15 Newton steps, and a warm one 6.
MOST_NEWTON_STEPS = 40
# Mean products of a variable and its multiplier, in typical stage costs: at either kind of start, and at the end.
_COLD_GAP, _WARM_GAP, _FINAL_GAP = 1e-2, 1e-4, 1e-8
# The share of the way to the nearest boundary that a step may go.
_TO_BOUNDARY = 0.995


class InteriorPoint:
    def __init__(self, work: Workspace, model: Quadratic) -> None:
        self.model, self.prices = model, model.rows(work, "prices")
        self._count = count = len(self.prices.flat)
        self._slacks, self._excesses = work.array("slacks", count), work.array("excesses", count)

    @procedure
    def solve(self, gains: Array, multipliers: Array, warm: Condition | float) -> Node:
        """Leaves the step in the model, and updates the `multipliers`. Returns the number of Newton steps."""
        gap, centring, steps = local(self._start(multipliers, condition(warm))), local(0.2), local()
        with loop(MOST_NEWTON_STEPS):
            barrier = maximum(centring.value * gap.value, 0.1 * _FINAL_GAP)
            self._condense(multipliers, barrier)
            self.model.solve(gains, 1.0)
            length, gap.value = self._advance(multipliers, barrier)
            steps.value += 1
            with when(~(gap.value < math.inf) | ((gap.value < _FINAL_GAP) & (length > 0.9))):
                leave()
            # After a short step the iterate is badly centred, and the barrier must fall more slowly.
            centring.value = minimum(maximum((1 - length) ** 2, 0.005), 0.3)
        return steps.value

    def _start(self, multipliers: Array, warm: Condition) -> Node:
        """A point near the central path, however close an inequality is to its boundary. Returns its gap."""
        gap, least_distance = warm.choose(_WARM_GAP, _COLD_GAP), warm.choose(0.02, 0.05)
        with vector_loop(self._count) as r:
            value, price = self.model.values.flat[r], self.prices.flat[r]
            centred = minimum(gap / maximum(-value, least_distance), 0.5 * price)
            multipliers[r] = multiplier = maximum(warm.choose(minimum(multipliers[r], 0.99 * price), 0), centred)
            was_broken = if_less(0.5 * price, multiplier, value, 0)
            self._slacks[r] = maximum(-value, maximum(gap / multiplier, 1e-3))
            self._excesses[r] = maximum(gap / (price - multiplier), was_broken)
        return gap

    def _condense(self, multipliers: Array, barrier: Node) -> None:
        """Eliminates the slack, the excess and the multiplier of each inequality from the Newton system."""
        model = self.model
        with vector_loop(self._count) as r:
            multiplier = multipliers[r]
            below, above = 1 / multiplier, 1 / (self.prices.flat[r] - multiplier)
            model.weights.flat[r] = weight = 1 / (self._slacks[r] * below + self._excesses[r] * above)
            model.forces.flat[r] = multiplier + weight * (model.values.flat[r] + barrier * (below - above))

    def _advance(self, multipliers: Array, barrier: Node) -> tuple[Node, Node]:
        """Moves as far along the Newton step as keeps everything positive. Returns that length and the new gap."""
        model, count = self.model, self._count
        slack_steps, excess_steps, multiplier_steps = scratch(count), scratch(count), scratch(count)
        # The largest share by which any primal variable, and any dual one, would fall in a whole step.
        primal_fall, dual_fall = local(_TO_BOUNDARY), local(_TO_BOUNDARY)
        with vector_loop(count) as r:
            slack, excess, multiplier = self._slacks[r], self._excesses[r], multipliers[r]
            below, above = 1 / multiplier, 1 / (self.prices.flat[r] - multiplier)
            multiplier_steps[r] = rise = model.weights.flat[r] * (model.reached.flat[r] + barrier * (below - above))
            slack_steps[r] = slack_step = (barrier - slack * rise) * below - slack
            excess_steps[r] = excess_step = (barrier + excess * rise) * above - excess
            accumulate(primal_fall, "max", maximum(-slack_step / slack, -excess_step / excess))
            accumulate(dual_fall, "max", maximum(-rise * below, rise * above))
        primal, dual, products = _TO_BOUNDARY / primal_fall.value, _TO_BOUNDARY / dual_fall.value, local()
        with vector_loop(count) as r:
            self._slacks[r] = slack = self._slacks[r] + primal * slack_steps[r]
            self._excesses[r] = excess = self._excesses[r] + primal * excess_steps[r]
            multipliers[r] = multiplier = multipliers[r] + dual * multiplier_steps[r]
            accumulate(products, "sum", slack * multiplier + excess * (self.prices.flat[r] - multiplier))
        return minimum(primal, dual), products.value / (2 * count)
