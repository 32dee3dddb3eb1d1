"""The rules by which `Solver` sizes its steps, as scalar graphs shared by its native and JAX sides.

States come in any unit, so the tolerance is relative. Two floors keep that attainable: a tiny one for
states that start at zero or die out, and the rounding error that a step cannot avoid.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ..model.system import System
from ..symbolic.calculus import jacobian, rounding_bounds
from ..symbolic.graph import ZERO, Node, absolute, apply, constant, dot, if_less, maximum, minimum

# An explicit method hands over to the implicit one after this many steps that stability has limited.
STIFF_STEPS = 300
# Derivatives may be this much less accurate than states.
SENSITIVITY_SLACK = 10
_FLOOR = 1e-6


@dataclass(frozen=True)
class StepControl:
    """For one attempt at a solution. A `wary` one is explicit, and gives up if the system turns out stiff."""

    system: System
    rtol: float
    atol: tuple[float, ...] | None
    max_steps: int
    stiff: bool
    wary: bool = False
    epsilon: float = 2.0**-52

    def floors(self) -> list[Node]:
        """For each state, the size below which its error is absolute, as a graph of the starting state."""
        if self.atol is not None:
            return [constant(value / self.rtol) for value in self.atol]
        sizes = [absolute(x) for x in self._states]
        smallest = reduce(minimum, [if_less(0, size, size, 1) for size in sizes], constant(1))
        smallest = if_less(0, reduce(maximum, sizes), maximum(smallest, self.epsilon**4), _FLOOR)
        return [_FLOOR * minimum(smallest, self._declared_size(x)) for x in self._states]

    def sizes(self) -> list[Node]:
        """A perturbation of natural size for each of `system.x` and `system.p`, as a graph of the start."""
        return [if_less(0, absolute(v), absolute(v), self._declared_size(v)) for v in self.system.field.inputs]

    def first_step(self) -> Node:
        """A fraction of the time in which the starting state would change by its own size."""
        size = reduce(maximum, [absolute(x) + floor for x, floor in zip(self._states, self.floors(), strict=True)])
        speed = reduce(maximum, map(absolute, self.system.rates[: len(self._states)]))
        return self.rtol**0.2 * size / (speed + 1e-20 * size)

    def longest_step(self, t: Node) -> Node:
        """A system at rest gives no warning of a pulse in its forcing, so its steps must not grow freely."""
        return maximum(t, self.system.horizon or 0) / 50 if self.system.uses_time else constant(1e38)

    def allowed(
        self, new: Sequence[Node], now: Node, h: Node, floors: Sequence[Node], sizes: Sequence[Node]
    ) -> tuple[list[Node], list[Node]]:
        """The error allowed in each state on a step from `system.x` to `new`.

        Also the part of the error allowed in a perturbation that does not grow with that perturbation.
        """
        system, states, perturbations = self.system, [], []
        bounds, slopes = rounding_bounds(system.rates, system.x), jacobian(system.rates, system.x)
        for i, x in enumerate(self._states):
            # An implicit step damps the noise of a fast state.
            noise = h * bounds[i] / (1 + h * absolute(slopes[i][i]) if self.stiff else 1)
            # The time of a jump in the rates is known no better than the clock.
            rounding = self.epsilon * (4 * noise + absolute(new[i] - x) * (16 * now / h))
            size = larger(x, new[i])
            states.append(self.rtol * (size + floors[i]) + rounding)
            perturbations.append(SENSITIVITY_SLACK * (1e-3 * self.rtol * (size + sizes[i]) + rounding))
        return states, perturbations

    def growth(self, excess: Node) -> Node:
        """The factor for the next step, from the squared ratio of error to allowance.

        NaN shrinks the step, since a shorter one may stay where the rates are defined.
        """
        root = apply("rsqrt", apply("sqrt", apply("sqrt", excess + 1e-12)))
        factor = 0.85 * (root if self.stiff else root / apply("sqrt", apply("sqrt", root)))
        return minimum(if_less(0.1, factor, factor, 0.1), 6)

    def is_limited(self, h: Node) -> Node:
        """1 if a wary step outlasts the fastest time constant, which accuracy alone would not allow, and else 0.

        Products of opposite entries of the Jacobian do not depend on the units of the states.
        """
        if not self.wary:
            return ZERO
        slopes = jacobian(self.system.rates, self.system.x)
        products = [[absolute(d * slopes[j][i]) for j, d in enumerate(row)] for i, row in enumerate(slopes)]
        return if_less(1, h * h * reduce(maximum, [dot([1] * len(row), row) for row in products]), 1, 0)

    @property
    def _states(self) -> list[Node]:
        return self.system.x[: len(self.system.states)]

    def _declared_size(self, node: Node) -> float:
        return max(map(abs, self.system.ranges.get(node.label, (1.0,)))) or 1.0


def larger(a: Node, b: Node) -> Node:
    return maximum(absolute(b), absolute(a))
