"""Keeps steps from jumping over a narrow, smooth pulse in time.

Error control cannot see a pulse such as `exp(-((t - 48)/0.01)^2)` from afar, where it is exactly zero. But the
argument of the exponential is a tame polynomial, which shows where the pulse is. So each step may cover only part of
the way to where such an argument becomes small, or to where it peaks.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

from ..model.surfaces import NEVER, slopes_along
from ..symbolic.graph import ZERO, Node, absolute, apply, constant, dependents, if_less, maximum, ordered
from .dynamics import Dynamics

# These are flat to rounding once their argument is large.
_SATURATING = ("exp", "tanh", "erf", "atan", "cosh", "sinh")
# A step covers this share of the way, plus a width in which those functions still bend.
_SHARE, _WIDTH = 0.75, 2.0
# An argument that moves away is watched too, since it may turn back or end a pulse such as `t*exp(-t/0.01)`.
# But steps may be this much longer.
_LEAVING = 4
# A sine that shapes a pulse advances by at most this angle in a step, so that a parabola can stand for it.
_ANGLE = 1.5
# Ratios of high powers of time, such as Hill functions, give no warning at all. They get at least so many steps.
_LEAST_STEPS = 50


def longest_step(dynamics: Dynamics, duration: Node) -> Node:
    """As a graph of the state at the start of the step."""
    shaping = [surface.guard for surface in dynamics.written.surfaces]
    order = ordered([*dynamics.written.formulas, *shaping])
    moving = dependents(ordered(dynamics.rates), dynamics.x)
    # A state with a constant rate is as good as the clock.
    clocks = {x: rate for x, rate in zip(dynamics.x, dynamics.rates, strict=True) if rate not in moving}
    clocks = {x: rate for x, rate in clocks.items() if rate is not ZERO}
    timed = dependents(order, clocks)
    on_state = dependents(order, [x for x in dynamics.x if x not in clocks])
    saturated = dependents(order, [node for node in timed if node.op in _SATURATING])

    def motion(argument: Node) -> tuple[Node, Node, Node]:
        (slope,) = slopes_along([argument], clocks)
        return argument, slope, slopes_along([slope], clocks)[0]

    # Each is the inverse of a longest step.
    frequencies: list[Node] = []
    has_ratio = False
    for node in (node for node in order if node in timed and node.args):
        first, last = node.args[0], node.args[-1]
        if node.op in _SATURATING:
            frequencies += _approach(*motion(first), _WIDTH)
        elif node.op == "div" and last in timed and last not in saturated and last not in on_state:
            frequencies += _approach(*motion(last), 0)
            shaping.append(last)
            has_ratio = True
        if node.op == "exp":
            frequencies += _climb(*motion(first)[1:])
        elif node.op == "pow" and first not in on_state and motion(first)[2] is not ZERO:
            frequencies += _climb(*motion(last * apply("log", absolute(first)))[1:])
        if node.op in (*_SATURATING, "pow") or (node.op == "mul" and first is last and first.op == "mul"):
            shaping.append(first)
    frequencies += [absolute(motion(angle)[1]) / _ANGLE for angle in _angles(shaping, timed)]
    if has_ratio:
        frequencies.append(_LEAST_STEPS / maximum(duration, dynamics.system.horizon or 0))
    # In this order `maximum` skips NaN, which comes of an argument that has overflowed.
    return 1 / reduce(maximum, frequencies, constant(1 / NEVER))


def _angles(formulas: Sequence[Node], timed: set[Node]) -> Iterator[Node]:
    return (node.args[0] for node in ordered(formulas) if node.op in ("sin", "cos") and node in timed)


def _approach(value: Node, slope: Node, curvature: Node, width: float) -> list[Node]:
    """For an argument on its way to zero."""
    room = _SHARE * absolute(value) + width
    inward_slope, inward_curvature = (if_less(value, 0, rate, -rate) for rate in (slope, curvature))
    slope = maximum(inward_slope, -inward_slope / _LEAVING)
    curvature = maximum(inward_curvature, -inward_curvature / _LEAVING**2)
    return [slope / room + apply("sqrt", curvature / (2 * room))]


def _climb(slope: Node, curvature: Node) -> list[Node]:
    """For an exponent on its way up to a peak, whatever its height. The peak is about slope/|curvature| ahead."""
    if curvature is ZERO:
        return []
    sharpness = maximum(-curvature, 0)
    return [if_less(0, slope, sharpness / (_SHARE * slope + _WIDTH * apply("sqrt", sharpness)), 0)]
