"""An integrator with step-size control, as a `Program`."""

import math
from collections.abc import Sequence
from functools import reduce

from .arguments import ELAPSED, argument_nodes
from .integrators import dopri5_step, rodas4_step
from .symbolic.calculus import push_forward, taylor_coefficients
from .symbolic.graph import ZERO, Node, absolute, apply, constant, if_less, maximum, minimum, substitute, variables
from .symbolic.program import Program, if_differentiated, stop_gradient
from .system import System
from .tolerance import declared_size, floors, longest_step, rounding

_EPSILON = 2.0**-52
# Sensitivities may be this much less accurate than states.
_SENSITIVITY_SLACK = 10


def adaptive_program(system: System, rtol: float, atol: Sequence[float] | None, stiff: bool, max_steps: int) -> Program:
    """Steps end exactly at `t`. The output is NaN if they shrink to nothing or run out before.

    At an equilibrium every step is exact for the state but not for its derivatives. So a program with
    Jacobians also follows a probe, a perturbation of all arguments, and controls its error as well.
    """
    count, size = len(system.states), len(system.x)
    x, probe = variables("state", size), variables("probe", size)
    now, proposed = variables("timing", 2)
    at_carry = dict(zip(system.x, x, strict=True))
    t = stop_gradient(ELAPSED)

    (h,) = variables("length", 1)
    new, error, *_ = (rodas4_step if stiff else dopri5_step)(system.x, system.rates, h)
    noise = rounding(system, new, now, h, _EPSILON, stiff)
    directions = _perturbation(system)
    (moved,) = push_forward([*new, *error], [directions | dict(zip(system.x, probe, strict=True))])
    length = minimum(minimum(proposed, longest_step(system, t)), t - now)
    new, error, noise, moved = (substitute(nodes, at_carry | {h: length}) for nodes in (new, error, noise, moved))

    small = floors(system) if atol is None else [constant(value / rtol) for value in atol]
    allowed = [rtol * (_larger(x[i], new[i]) + small[i]) + noise[i] for i in range(count)]
    probe_allowed = [
        _SENSITIVITY_SLACK
        * max(rtol, 1e-11)
        * (_larger(probe[i], moved[i]) + 1e-3 * directions[system.x[i]] + 1e-3 * absolute(new[i]))
        for i in range(count)
    ]
    excess = _squared_norm(error, allowed)
    excess = stop_gradient(if_differentiated(excess + _squared_norm(moved[size:], probe_allowed), excess))

    def if_accepted(then: Node, otherwise: Node) -> Node:
        return if_less(excess, 1, then, otherwise)

    resized = length * _growth(excess, 4 if stiff else 5)
    # A step that was cut short to land on `t` says nothing against a longer one.
    following = if_accepted(if_less(length, proposed, maximum(proposed, resized), resized), resized)
    arrival = if_less(length, t - now, now + length, t)
    first = _first_step(system, small, rtol)
    return Program(
        argument_nodes(system),
        {"x": [value * if_less(now, t, math.nan, 1) for value in _with_time_derivatives(system, at_carry)]},
        carry=[*x, *probe, now, proposed],
        start=[*system.x, *(directions[node] for node in system.x), ZERO, first],
        update=[
            *map(if_accepted, new, x),
            *(if_accepted(stop_gradient(after), before) for after, before in zip(moved, probe, strict=False)),
            if_accepted(arrival, now),
            following,
        ],
        again=if_less(now, t, proposed - (_EPSILON * now + 1e-200), 0),
        passes=max_steps,
        resumable=True,
        needs_float64=True,
    )


def _larger(a: Node, b: Node) -> Node:
    return maximum(absolute(b), absolute(a))


def _squared_norm(errors: Sequence[Node], allowed: Sequence[Node]) -> Node:
    return sum(((error / limit) ** 2 for error, limit in zip(errors, allowed, strict=False)), ZERO)


def _growth(excess: Node, power: int) -> Node:
    """The factor for the next step. NaN shrinks it, since a shorter step may stay where the rates are defined."""
    eighth_root = apply("rsqrt", apply("sqrt", apply("sqrt", excess + 1e-12)))
    factor = eighth_root if power == 4 else eighth_root / apply("sqrt", apply("sqrt", eighth_root))
    return minimum(if_less(0.1, 0.85 * factor, 0.85 * factor, 0.1), 6)


def _perturbation(system: System) -> dict[Node, Node]:
    """Unequal weights, so that no symmetry of the system hides a mode from the probe."""
    return {
        node: stop_gradient(
            (0.5 + (0.618 * i) % 1) * if_less(0, absolute(node), absolute(node), declared_size(system, node.label))
        )
        if node.label in (*system.states, *system.parameters, *system.inputs)
        else ZERO
        for i, node in enumerate([*system.x, *system.p])
    }


def _first_step(system: System, small: Sequence[Node], rtol: float) -> Node:
    """A fraction of the time in which the state would change by its own size."""
    sizes = reduce(maximum, [absolute(x) + floor for x, floor in zip(system.x, small, strict=False)])
    speeds = reduce(maximum, map(absolute, system.rates[: len(small)]))
    return stop_gradient(rtol**0.2 * sizes / (speeds + 1e-100))


def _with_time_derivatives(system: System, at_carry: dict[Node, Node]) -> list[Node]:
    """The states, plus terms that are zero but give the exact first and second derivatives in `t`."""
    offset = ELAPSED - stop_gradient(ELAPSED)
    terms = [substitute(row, at_carry) for row in taylor_coefficients(system.x, system.rates, 2)]
    rows = list(zip(*terms, strict=True))[: len(system.states)]
    return [if_differentiated(x + offset * (slope + offset * bend), x) for x, slope, bend in rows]
