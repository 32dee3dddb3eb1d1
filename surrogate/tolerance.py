"""The error that one step of `Solver` may make, as scalar graphs shared by its native and JAX sides.

States come in any unit, so the tolerance is relative. Two floors keep that attainable: a tiny one for
states that start at zero or die out, and the rounding error that the step cannot avoid.
"""

from functools import reduce

from .symbolic.calculus import jacobian, rounding_bounds
from .symbolic.graph import Node, Scalar, absolute, constant, if_less, maximum, minimum
from .system import System

_FLOOR = 1e-6
_ROUNDINGS = 16


def declared_size(system: System, name: str) -> float:
    """The largest magnitude in the range of a variable, or 1 if it has none."""
    spec = system.spec
    return max(map(abs, (spec.states | spec.parameters | spec.inputs).get(name, (1.0,)))) or 1.0


def floors(system: System) -> list[Node]:
    """For each state, the size below which its error is absolute, as a graph of the starting state."""
    sizes = [absolute(x) for x in system.x[: len(system.states)]]
    smallest = reduce(minimum, [if_less(0, size, size, 1) for size in sizes], constant(1))
    smallest = if_less(0, reduce(maximum, sizes), maximum(smallest, 1e-200), _FLOOR)
    return [_FLOOR * minimum(smallest, declared_size(system, name)) for name in system.states]


def rounding(system: System, new: list[Node], now: Node, h: Node, epsilon: Scalar, stiff: bool) -> list[Node]:
    """The error of each state that rounding alone may cause in a step from `system.x` to `new`."""
    count = len(system.states)
    noise = [h * bound for bound in rounding_bounds(system.rates[:count], system.x)]
    if stiff:
        # An implicit step damps the noise of a fast state.
        noise = [
            e / (1 + h * absolute(row[i]))
            for i, (e, row) in enumerate(zip(noise, jacobian(system.rates, system.x), strict=False))
        ]
    # The time of a jump in the rates is known no better than the clock.
    jumps = [absolute(after - before) * (now / h) for before, after in zip(system.x, new, strict=True)]
    return [_ROUNDINGS * epsilon * (e + jump) for e, jump in zip(noise, jumps, strict=False)]


def longest_step(system: System, t: Node) -> Node:
    """A system at rest gives no warning of a pulse in its forcing, so steps must not grow freely."""
    return maximum(t, system.horizon or 0) / 50 if system.uses_time else constant(1e300)
