"""What a picture can tell from a task's formulas: references, plain limits, and a plane worth drawing the path in."""

from typing import NamedTuple

from ...surrogate.model.system import System
from ...surrogate.model.task import task_of
from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import ZERO, Node, absolute, free_variables, ordered, substitute, variable


class Plane(NamedTuple):
    names: tuple[str, str]
    coordinates: tuple[Node, Node]
    is_space: bool  # both are lengths, so that a circle should look round


def reference(system: System, quantity: Node) -> Node | None:
    """The value that the cost pulls a quantity to, by a term such as `(quantity - r)^2` or `abs(quantity - r)`."""
    task, stand_in = task_of(system), variable("@quantity")
    for node in ordered(substitute([task.cost], {quantity: stand_in})):
        is_square = node.op == "mul" and node.args[0] is node.args[1]
        if is_square or (node.op == "less" and node is absolute(node.args[0])):
            ((slope,),) = jacobian(node.args[:1], [stand_in])
            (offset,) = substitute(node.args[:1], {stand_in: 0})
            is_linear = slope.op == "const" and not any(part.op == "floor" for part in ordered(node.args[:1]))
            if is_linear and slope is not ZERO and _is_given(system, offset):
                return -offset / slope
    return None


def limits(system: System, quantity: Node) -> list[Node]:
    """What the hard constraints compare a quantity, or its size, with."""
    found = []
    for pair in task_of(system).constraints:
        for side, limit in pair, pair[::-1]:
            if _is_given(system, limit):
                found += [limit] if side is quantity else [limit, -limit] if side is absolute(quantity) else []
    return found


def plane(system: System) -> Plane | None:
    """States named x and y; else the two that a constraint couples; else the last point of the `drawing`."""
    task = task_of(system)
    if {"x", "y"} <= set(system.states):
        return Plane(("x", "y"), (variable("x"), variable("y")), True)
    for excess in task.excesses:
        used = set(free_variables([excess]))
        if len(states := [state for state in task.states if state in used]) == 2 and not task.drawing:
            return Plane((states[0].label, states[1].label), (states[0], states[1]), False)
    if task.drawing:
        return Plane(task.spec.drawing[-1], (task.drawing[-2], task.drawing[-1]), True)
    return None


def _is_given(system: System, node: Node) -> bool:
    """Whether the controller has no say in it."""
    task = task_of(system)
    return {*task.states, *task.controls, *task.previous}.isdisjoint(free_variables([node]))
