"""A primal-dual interior-point method for the linear-quadratic model of a plan.

Each inequality is elastic: `reached + slack - excess = 0`, with the slack and the excess positive and a price on the
excess. So the problem is always feasible, and each multiplier lies between zero and its price.
"""

import math

from ...surrogate.symbolic.graph import Condition, Node, condition, if_less, maximum, minimum
from ...surrogate.symbolic.procedure import (
    Array,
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

# A cold solve takes about 15 Newton steps, and a warm one 10. However short the budget, it may take the fewer.
_FEWEST_NEWTON_STEPS, _MOST_NEWTON_STEPS = 12, 40
# The gap is the mean product of a variable and its multiplier, in typical stage costs. It starts at one of these,
# and rounding lets it fall to the last.
_COLD_GAP, _WARM_GAP, _LEAST_GAP = 1e-2, 3e-5, 1e-9
# An inequality that is broken by more than this starts with an excess. Without, its first Newton steps are short.
_FAR_BROKEN = 0.1
# The share of the way to the nearest boundary that a step may go.
_TO_BOUNDARY = 0.995


@procedure
def solve_interior_point(
    model: Quadratic, gains: Array, warm: Condition | float, tolerance: Node | float, affordable: Node | float
) -> Node:
    """Leaves the step and the multipliers in the model, with a cost within `tolerance` of the least.

    With `warm`, it starts from the model's multipliers. Returns the number of Newton steps, which stops soon
    after those that are `affordable`.
    """
    iterate = _Iterate(model)
    final_gap = maximum(tolerance / (2 * iterate.count.real), _LEAST_GAP)
    gap, centring, steps = local(iterate.start(condition(warm))), local(0.2), local()
    with loop(_MOST_NEWTON_STEPS):
        barrier = maximum(centring.value * gap.value, 0.1 * final_gap)
        iterate.condense(barrier)
        model.solve(gains, 1.0)
        length, gap.value = iterate.advance(barrier)
        steps.value += 1
        solved, spent = (
            (gap.value < final_gap) & (length > 0.9),
            steps.value > maximum(affordable, _FEWEST_NEWTON_STEPS),
        )
        with when(solved | spent | ~(gap.value < math.inf)):
            leave()
        # After a short step the iterate is badly centred, and the barrier must fall more slowly.
        centring.value = minimum(maximum((1 - length) ** 2, 0.005), 0.3)
    return steps.value


class _Iterate:
    def __init__(self, model: Quadratic) -> None:
        self.rows, self.count = model.rows, model.count()
        self.slacks, self.excesses = scratch(model.capacity), scratch(model.capacity)
        self.slack_steps, self.excess_steps, self.multiplier_steps = (scratch(model.capacity) for _ in range(3))

    def start(self, warm: Condition) -> Node:
        """A point near the central path, however close an inequality is to its boundary. Returns its gap."""
        gap, least_distance = warm.choose(_WARM_GAP, _COLD_GAP), warm.choose(0.01, 0.05)
        with vector_loop(self.count) as r:
            value, price, old = self.rows.values[r], self.rows.prices[r], self.rows.multipliers[r]
            centred = minimum(gap / maximum(-value, least_distance), 0.5 * price)
            self.rows.multipliers[r] = multiplier = maximum(warm.choose(minimum(old, 0.99 * price), 0), centred)
            broken = if_less(0.5 * price, multiplier, value, value - _FAR_BROKEN)
            self.slacks[r] = maximum(abs(value), maximum(gap / multiplier, 1e-3))
            self.excesses[r] = maximum(gap / (price - multiplier), broken)
        return gap

    def condense(self, barrier: Node) -> None:
        """Eliminates the slack, the excess and the multiplier of each inequality from the Newton system."""
        rows = self.rows
        with vector_loop(self.count) as r:
            multiplier = rows.multipliers[r]
            below, above = 1 / multiplier, 1 / (rows.prices[r] - multiplier)
            rows.weights[r] = weight = 1 / (self.slacks[r] * below + self.excesses[r] * above)
            rows.forces[r] = multiplier + weight * (rows.values[r] + barrier * (below - above))

    def advance(self, barrier: Node) -> tuple[Node, Node]:
        """Moves as far along the Newton step as keeps everything positive. Returns that length and the new gap."""
        rows = self.rows
        # The largest share by which any primal variable, and any dual one, would fall in a whole step.
        primal_fall, dual_fall = local(_TO_BOUNDARY), local(_TO_BOUNDARY)
        with vector_loop(self.count) as r:
            slack, excess, multiplier = self.slacks[r], self.excesses[r], rows.multipliers[r]
            below, above = 1 / multiplier, 1 / (rows.prices[r] - multiplier)
            self.multiplier_steps[r] = rise = rows.weights[r] * (rows.reached[r] + barrier * (below - above))
            self.slack_steps[r] = slack_step = (barrier - slack * rise) * below - slack
            self.excess_steps[r] = excess_step = (barrier + excess * rise) * above - excess
            accumulate(primal_fall, "max", maximum(-slack_step / slack, -excess_step / excess))
            accumulate(dual_fall, "max", maximum(-rise * below, rise * above))
        primal, dual, products = _TO_BOUNDARY / primal_fall.value, _TO_BOUNDARY / dual_fall.value, local()
        with vector_loop(self.count) as r:
            self.slacks[r] = slack = self.slacks[r] + primal * self.slack_steps[r]
            self.excesses[r] = excess = self.excesses[r] + primal * self.excess_steps[r]
            rows.multipliers[r] = multiplier = rows.multipliers[r] + dual * self.multiplier_steps[r]
            accumulate(products, "sum", slack * multiplier + excess * (rows.prices[r] - multiplier))
        return minimum(primal, dual), products.value / (2 * self.count.real)
