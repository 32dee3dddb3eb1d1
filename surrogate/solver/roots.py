"""Roots and fractional powers whose argument reaches zero.

A step may overshoot zero by its error, where the root is undefined. So a slightly negative argument counts as zero.
A state that is under a root in its own equation, like the level of a draining tank, is held at zero for as long as
its rate is negative.
"""

from collections.abc import Mapping, Sequence

from ..symbolic.calculus import rounding_bounds
from ..symbolic.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    dependents,
    free_variables,
    if_less,
    maximum,
    ordered,
    substitute,
)
from .sparse import sparse_jacobian

# The share of an argument's size by which it may be negative. Beyond that the root is NaN, and the step is shortened.
_OVERSHOOT = 1e-7


class Roots:
    """The roots in `rates`. `sizes` gives each variable that moves its typical size.

    `held[state]` is 1 if that state is held at zero. It is a graph of the parameters, since `x^n` is a root only
    if n is not whole.
    """

    def __init__(self, states: Sequence[Node], rates: Sequence[Node], sizes: Mapping[Node, float]) -> None:
        self._sizes, self._moving = sizes, dependents(ordered(rates), sizes)
        self.held: dict[Node, Node] = {}
        self._of_held: set[Node] = set()
        # The search ends at conditions: a root in a branch says nothing about the sign of its argument.
        branches = {node for node in self._moving if node.op == "less"}
        has_root = dependents(ordered(rates), [node for node in self._moving if node.op in ("sqrt", "pow")])
        for state, rate in zip(states, rates, strict=True):
            for node in ordered([rate], branches) if rate in has_root else ():
                if node.op in ("sqrt", "pow") and self._moving.isdisjoint(node.args[1:]):
                    holds = if_less(0, self._factor(node.args[0], state), _is_fractional(node), 0)
                    if holds is not ZERO:
                        self.held[state] = maximum(self.held.get(state, ZERO), holds)
                        self._of_held.add(node)

    def clamped(self, formulas: list[Node]) -> list[Node]:
        """The formulas, with arguments of roots that are slightly negative taken as zero."""
        order = ordered(formulas)
        moving, new, never_negative = dependents(order, self._sizes), dict[Node, Node](), set[Node]()
        for node in order:
            args = [new[arg] for arg in node.args]
            if node.op in ("sqrt", "pow") and node.args[0] in moving and node.args[0] not in never_negative:
                base = args[0]
                lifted = maximum(base, 0)
                if node not in self._of_held:
                    lifted = if_less(base, -self._margin(base), base, lifted)
                args[0] = if_less(0, _is_fractional(node), lifted, base)
            new[node] = node if tuple(args) == node.args else apply(node.op, *args)
            if _keeps_sign(node, never_negative):
                never_negative.add(node)
        return [new[node] for node in formulas]

    def holding(self, state: Node, rate: Node) -> Node:
        """The rate, but never negative for a held state that is at zero."""
        return if_less(0, self.held.get(state, ZERO), if_less(0, state, rate, maximum(rate, 0)), rate)

    def lifted(self, state: Node, value: Node) -> Node:
        """A new value of the state, but never negative if it is held."""
        return if_less(0, self.held.get(state, ZERO), maximum(value, 0), value)

    def _factor(self, base: Node, state: Node) -> Node:
        """c if `base` is c times the state and c does not move, and else 0."""
        slope = sparse_jacobian([base], [state])[0].get(0, ZERO)
        is_multiple = self._sizes.keys().isdisjoint(free_variables([slope])) and substitute([base], {state: 0}) == [
            ZERO
        ]
        return slope if is_multiple else ZERO

    def _margin(self, base: Node) -> Node:
        moving = [node for node in free_variables([base]) if node in self._sizes]
        (size,) = rounding_bounds([base], moving)
        (typical,) = substitute([size], {node: self._sizes[node] for node in moving})
        return _OVERSHOOT * (typical if base in moving else size + typical)


def _is_fractional(root: Node) -> Node:
    return ONE if root.op == "sqrt" else if_less(apply("floor", root.args[1]), root.args[1], 1, 0)


def _keeps_sign(node: Node, never_negative: set[Node]) -> bool:
    """Whether the node's form shows that it is never negative."""
    if node.op == "const":
        return bool(node.label >= 0)
    if node.op in ("exp", "sqrt", "cosh") or (node.op == "mul" and node.args[0] is node.args[1]):
        return True
    return node.op in ("add", "mul", "div") and never_negative.issuperset(node.args)
