"""Conditions as scalar graphs.

A condition is a decision tree of comparisons whose leaves are 1 and 0, so every place where a formula can
jump shows in its graph as a "less" node.
"""

from collections.abc import Callable, Mapping

from .graph import ONE, ZERO, Node, Scalar, constant, if_less

COMPARISONS: Mapping[str, Callable[[Node, Node], Node]] = {
    "<": lambda a, b: if_less(a, b, 1, 0),
    ">": lambda a, b: if_less(b, a, 1, 0),
    "<=": lambda a, b: if_less(b, a, 0, 1),
    ">=": lambda a, b: if_less(a, b, 0, 1),
    "==": lambda a, b: if_less(a, b, 0, if_less(b, a, 0, 1)),
    "!=": lambda a, b: if_less(a, b, 1, if_less(b, a, 1, 0)),
}


def where(condition: Node, then: Scalar, otherwise: Scalar) -> Node:
    """`then` if the condition is not 0, and else `otherwise`."""
    chosen: dict[Node, Node] = {}
    pending = [condition]
    while pending:
        node = pending[-1]
        if node.op == "const":
            chosen[node] = constant(then if node.label else otherwise)
        elif node.op != "less":
            chosen[node] = if_less(0, node, then, if_less(node, 0, then, otherwise))
        elif branches := [branch for branch in node.args[2:] if branch not in chosen]:
            pending += branches
            continue
        else:
            chosen[node] = if_less(node.args[0], node.args[1], chosen[node.args[2]], chosen[node.args[3]])
        pending.pop()
    return chosen[condition]


def is_condition(node: Node) -> bool:
    """Whether the node is a decision tree with no leaves but 1 and 0."""
    return where(node, ONE, ZERO) is node


def both(first: Node, second: Node) -> Node:
    return where(first, where(second, 1, 0), 0)


def either(first: Node, second: Node) -> Node:
    return where(first, 1, where(second, 1, 0))


def negation(condition: Node) -> Node:
    return where(condition, 0, 1)


def sign(x: Node) -> Node:
    return if_less(x, 0, -1, if_less(0, x, 1, 0))
