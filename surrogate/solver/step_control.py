"""The rules by which `Solver` sizes its steps, as scalar graphs.

States come in any unit, so the tolerance is relative. Two floors keep that attainable: a tiny one for
states that start at zero or die out, and the rounding error that a step cannot avoid.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ..model.schedule import DOUBLE_EPSILON, SINGLE_EPSILON, clock_slack
from ..model.scope import CLOCK
from ..model.system import System
from ..symbolic.graph import ZERO, Node, absolute, apply, constant, if_less, maximum, minimum, substitute, variable
from ..symbolic.program import stop_gradient
from .dynamics import Dynamics, dynamics_of

# The clock at the start of the call, and the time since then.
START, NOW = variable("@start"), variable("@now")
# An explicit method hands over to the implicit one after this many steps that stability has limited.
STIFF_STEPS = 300
# Derivatives may be this much less accurate than states.
SENSITIVITY_SLACK = 10
# Errors are absolute below this share of the smallest starting state.
_FLOOR = 1e-6


@dataclass(frozen=True)
class StepControl:
    """The settings of one attempt at a solution.

    wary: the method is explicit, and gives up if the system turns out stiff.
    settles: `t` may be infinite, which means until the state is steady. This needs `stiff`.
    resumed: the call goes on from another. The program takes the `floors` as its input "floor", and has an input and
        an output "step", the length of the next step to try. 0 lets it choose.
    probe: a program with derivatives controls their error too.
    epsilon, argument_epsilon: the precision of the arithmetic, and that to which the caller has rounded times.
    """

    system: System
    rtol: float
    atol: tuple[float, ...] | None
    max_steps: int
    stiff: bool
    wary: bool = False
    settles: bool = False
    resumed: bool = False
    probe: bool = True
    epsilon: float = DOUBLE_EPSILON
    argument_epsilon: float = DOUBLE_EPSILON

    @property
    def dynamics(self) -> Dynamics:
        return dynamics_of(self.system)

    @property
    def tiny(self) -> float:
        """Next to nothing, but well clear of underflow."""
        return 1e-200 if self.epsilon < SINGLE_EPSILON else 1e-30

    @property
    def precision(self) -> float:
        """The share of a step within which a switch on the state is located."""
        return max(self.rtol / 1000, 4 * self.epsilon)

    def look_ahead(self, now: Node) -> Node:
        """How far the solver's clock runs ahead, so that a time which rounding leaves just short counts as reached."""
        return clock_slack(self.system, [START, START + now], self.epsilon) if self.dynamics.has_schedule else ZERO

    def clock(self, now: Node) -> Node:
        return START + now + self.look_ahead(now)

    def first_clock(self) -> Node:
        """As a graph of the call's arguments."""
        return substitute([self.clock(ZERO)], {START: CLOCK})[0]

    def for_timers(self, clock: Node) -> Node:
        """The clock as events see it. In float32, 0.7 is a little less than an event's `at = 0.7`."""
        rounding = 2 * self.argument_epsilon if self.argument_epsilon > self.epsilon else 0
        return clock + stop_gradient(rounding * absolute(clock - self.system.t0))

    def floors(self) -> list[Node]:
        """For each state, the size below which its error is absolute, as a graph of the starting state."""
        if self.atol is not None:
            return [constant(value / self.rtol) for value in self.atol]
        states = self.dynamics.states
        sizes = [absolute(x) for x in states]
        smallest = reduce(minimum, [if_less(0, size, size, 1) for size in sizes], constant(1))
        least = max(self.epsilon**4, self.tiny / _FLOOR / self.rtol)
        smallest = if_less(0, reduce(maximum, sizes), maximum(smallest, least), _FLOOR)
        return [_FLOOR * minimum(smallest, self.dynamics.typical_size(x)) for x in states]

    def sizes(self) -> list[Node]:
        """A perturbation of natural size for each of `system.x` and `system.p`, as a graph of the start."""
        return [
            if_less(self.tiny, absolute(v), absolute(v), self.dynamics.typical_size(v))
            for v in self.system.field.inputs
        ]

    def first_step(self, floors: Sequence[Node]) -> Node:
        """A fraction of the time in which the starting state would change by its own size."""
        states = self.dynamics.states
        size = reduce(maximum, [absolute(x) + floor for x, floor in zip(states, floors, strict=True)])
        speed = reduce(maximum, map(absolute, self.dynamics.rates[: len(states)]))
        return self.rtol**0.2 / (speed / size + 1e-20)

    def allowed(
        self, new: Sequence[Node], h: Node, floors: Sequence[Node], sizes: Sequence[Node]
    ) -> tuple[list[Node], list[Node]]:
        """The error allowed in each state on a step from `system.x` to `new`.

        Also the part of the error allowed in a perturbation that does not grow with that perturbation.
        """
        dynamics, states, perturbations = self.dynamics, [], []
        for i, x in enumerate(dynamics.states):
            # An implicit step damps the noise of a fast state.
            damping = 1 + h * absolute(dynamics.jacobian[i].get(i, ZERO)) if self.stiff else 1
            # The time of a jump in the rates is known no better than the clock.
            timing = absolute(new[i] - x) * (16 * NOW / h)
            rounding = self.epsilon * (4 * h * dynamics.rate_noise[i] / damping + timing)
            size = larger(x, new[i])
            states.append(self.rtol * (size + floors[i]) + rounding)
            perturbations.append(SENSITIVITY_SLACK * (1e-3 * self.rtol * (size + sizes[i]) + rounding))
        return states, perturbations

    def growth(self, excess: Node) -> Node:
        """The factor for the next step, from the squared ratio of error to allowance.

        NaN shrinks the step, since a shorter one may stay where the rates are defined.
        """
        # The error of both methods grows as h^5, which calls for the power -1/10. That is the eighth root to the power
        # -0.8, and two of its tangents, at 0.2 and at 1, are near enough and much quicker.
        root = apply("sqrt", apply("sqrt", apply("sqrt", excess)))
        factor = 0.85 / minimum(0.2 + 0.8 * root, 0.055 + 1.1 * root)
        return minimum(if_less(0.1, factor, factor, 0.1), 6)

    def is_limited(self, h: Node) -> Node:
        """1 if a wary step outlasts the fastest time constant, which accuracy alone would not allow, and else 0.

        Products of opposite entries of the Jacobian do not depend on the units of the states.
        """
        if not self.wary:
            return ZERO
        rows = self.dynamics.jacobian
        sums = [sum((absolute(d * rows[j].get(i, ZERO)) for j, d in row.items()), ZERO) for i, row in enumerate(rows)]
        return if_less(1, h * h * reduce(maximum, sums), 1, 0)


def larger(a: Node, b: Node) -> Node:
    return maximum(absolute(b), absolute(a))
