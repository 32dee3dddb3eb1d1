"""Pulls the state towards a measurement, as an observer does. That turns single shooting into multiple shooting."""

from collections.abc import Sequence
from typing import NamedTuple

from ....surrogate.symbolic.calculus import jacobian
from ....surrogate.symbolic.graph import (
    Node,
    absolute,
    apply,
    dependents,
    dot,
    if_less,
    maximum,
    minimum,
    ordered,
    substitute,
)

# One pull takes a state that cannot be negative no nearer to zero than this share, since zero may absorb it.
_LEAST_SHARE = 0.01


class Target(NamedTuple):
    """An output is to move `gain` of the way to `measured`."""

    output: Node
    measured: Node
    gain: Node


def pulled(
    x: Sequence[Node], targets: Sequence[Target], scales: Sequence[Node], positive: Sequence[Node]
) -> list[Node]:
    """The state variables `x` after each target in turn. `positive` flags the states that cannot be negative."""
    state = list(x)
    for target in targets:
        moved = substitute(_moved(x, target, scales, positive), dict(zip(x, state, strict=True)))
        state = [if_less(0, target.gain, new, old) for new, old in zip(moved, state, strict=True)]
    return state


def _moved(x: Sequence[Node], target: Target, scales: Sequence[Node], positive: Sequence[Node]) -> list[Node]:
    """The least change, in units of `scales`, that meets the target to first order."""
    (slopes,) = jacobian([target.output], x)
    shortfall = target.gain * (target.measured - target.output)
    if target.output in x:
        changes = [slope * shortfall for slope in slopes]
    else:
        directions = [slope * scale**2 for slope, scale in zip(slopes, scales, strict=True)]
        length = shortfall * apply("inv0", dot(slopes, directions))
        changes = [direction * length for direction in directions]
    is_nonlinear = not dependents(ordered(slopes), x).isdisjoint(slopes)
    if is_nonlinear:
        reaches = [absolute(state) + scale for state, scale in zip(x, scales, strict=True)]
        changes = [
            minimum(maximum(change, -reach), reach) if change.args else change
            for change, reach in zip(changes, reaches, strict=True)
        ]
    return [
        if_less(0, flag, maximum(state + change, _LEAST_SHARE * state), state + change) if change.args else state
        for state, change, flag in zip(x, changes, positive, strict=True)
    ]
