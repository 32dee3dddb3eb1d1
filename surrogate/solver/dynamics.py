"""A system as the solver integrates it: smooth rates that depend on modes, and the switches that change those."""

import functools
from collections.abc import Sequence

from ..model.schedule import timers_of
from ..model.surfaces import freeze, slopes_along
from ..model.system import System
from ..symbolic.algebra import with_bounded_sigmoids, without_false_poles
from ..symbolic.calculus import rounding_bounds
from ..symbolic.graph import ONE, ZERO, Node, dependents, ordered, substitute
from ..symbolic.program import stop_gradient
from .roots import Roots
from .sliding import Sliding
from .sparse import Row, sparse_jacobian

_PARTIAL_FUNCTIONS = ("log", "sqrt", "pow", "asin", "acos", "acosh", "atanh")


class Dynamics:
    """Every formula here is a graph of `system.x`, `system.p` and the modes."""

    def __init__(self, system: System) -> None:
        self.system, self.x = system, system.x
        self.states = states = system.x[: len(system.states)]
        flowing = [state for state, rate in zip(states, system.written_rates, strict=True) if rate is not ZERO]
        frozen = freeze([*system.written_rates, *(event.condition or ZERO for event in system.events)], flowing)
        # As written, but for the modes. The rewrites that follow only make it safer to evaluate.
        self.written = frozen
        for rewrite in (without_false_poles, with_bounded_sigmoids):
            frozen = frozen.rewritten(functools.partial(rewrite, self.x))
        self.roots = Roots(states, frozen.formulas[: len(states)], {x: self.typical_size(x) for x in self.x})
        unclamped = frozen.formulas
        frozen = frozen.rewritten(self.roots.clamped)
        self.has_roots = frozen.formulas != unclamped
        # Under a root, as in `sign(x)*sqrt(abs(x))`, the state arrives in finite time, and must then slide.
        self.frozen = frozen = frozen if self.has_roots else frozen.with_hidden_kinks()
        self.conditions = frozen.formulas[len(states) :]
        held = [*map(self.roots.holding, states, frozen.formulas), *[ONE] * system.uses_time]
        self.sliding = Sliding(self.x, held, frozen)
        self.rates = self.sliding.rates
        self.timers = [timers_of(event) for event in system.events]
        self.has_schedule = bool(frozen.time_switches) or any(self.timers)
        self.has_switches = bool(frozen.rules or system.events)

    @functools.cached_property
    def jacobian(self) -> list[Row]:
        return sparse_jacobian(self.rates, self.x)

    @functools.cached_property
    def rate_noise(self) -> list[Node]:
        """The rounding error of each rate, in units of the machine epsilon."""
        return [bound + size for bound, size in zip(self.noise(self.rates), self.sliding.jump_sizes, strict=True)]

    @functools.cached_property
    def may_be_undefined(self) -> bool:
        """Whether the rates of a mode may be NaN past its switch, as those of `log(max(x, 1e-9))` are."""
        moving = dependents(ordered(self.rates), self.x)
        return bool(self.frozen.rules) and any(node.op in _PARTIAL_FUNCTIONS for node in moving)

    def typical_size(self, node: Node) -> float:
        """The largest size in a variable's declared range, or else 1."""
        return max(map(abs, self.system.ranges.get(node.label, (1.0,)))) or 1.0

    def noise(self, formulas: Sequence[Node]) -> list[Node]:
        """How far the rounding of the state moves each formula, in units of the machine epsilon."""
        return rounding_bounds(formulas, self.x)

    def speeds(self, formulas: Sequence[Node]) -> list[Node]:
        """The time derivative of each formula along the trajectory."""
        return slopes_along(formulas, dict(zip(self.x, self.rates, strict=True)))

    def at(self, point: Sequence[Node], formulas: Sequence[Node]) -> list[Node]:
        """The formulas at another value of `x`."""
        return substitute(formulas, dict(zip(self.x, point, strict=True)))

    def advanced(self, time: Node) -> list[Node]:
        """`x` after an infinitesimal time, with the right first and second derivatives."""
        terms = zip(self.x, self.rates, self._accelerations, strict=True)
        return [x + time * (rate + time / 2 * acceleration) for x, rate, acceleration in terms]

    @functools.cached_property
    def _accelerations(self) -> list[Node]:
        return self.speeds(self.rates)


def infinitesimal(node: Node) -> Node:
    """Zero, but with the derivatives of the node. It costs nothing in a program that is not differentiated."""
    return node - stop_gradient(node)


dynamics_of = functools.lru_cache(maxsize=16)(Dynamics)
