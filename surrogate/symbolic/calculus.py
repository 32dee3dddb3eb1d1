"""Derivatives and Taylor coefficients of scalar graphs, from one table of rules."""

import math
from collections.abc import Callable, Mapping, Sequence

from .algebra import conserved_divisors, with_shared_products
from .graph import ONE, ZERO, Node, Scalar, absolute, apply, constant, dependents, dot, if_less, ordered

# The partial derivatives of y = op(x, ...), given y and the operands.
_PARTIALS: dict[str, Callable[..., tuple[Node, ...]]] = {
    "add": lambda y, a, b: (ONE, ONE),
    "sub": lambda y, a, b: (ONE, -ONE),
    "neg": lambda y, x: (-ONE,),
    "mul": lambda y, a, b: (b, a),
    "sqrt": lambda y, x: (0.5 * apply("inv0", y),),
    "rsqrt": lambda y, x: (-0.5 * (y * y * y),),
    "inv0": lambda y, x: (-(y * y),),
    "exp": lambda y, x: (y,),
    "log": lambda y, x: (1 / x,),
    "sin": lambda y, x: (apply("cos", x),),
    "cos": lambda y, x: (-apply("sin", x),),
    "tan": lambda y, x: (1 + y * y,),
    "sinh": lambda y, x: (apply("cosh", x),),
    "cosh": lambda y, x: (apply("sinh", x),),
    "tanh": lambda y, x: (1 - y * y,),
    "asin": lambda y, x: (apply("rsqrt", 1 - x * x),),
    "acos": lambda y, x: (-apply("rsqrt", 1 - x * x),),
    "atan": lambda y, x: (1 / (1 + x * x),),
    "asinh": lambda y, x: (apply("rsqrt", 1 + x * x),),
    "acosh": lambda y, x: (apply("rsqrt", x * x - 1),),
    "atanh": lambda y, x: (1 / (1 - x * x),),
    "erf": lambda y, x: (2 / math.sqrt(math.pi) * apply("exp", -(x * x)),),
    "floor": lambda y, x: (ZERO,),
    "stop": lambda y, x: (ZERO,),
    "switch": lambda y, differentiated, plain: (ONE, ZERO),
    "atan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "pow": lambda y, x, p: (p * y * apply("inv0", x), y * apply("log", if_less(0, x, x, 1))),
}
_LINEAR = ("add", "sub", "neg", "less")


def partial_derivatives(node: Node) -> tuple[Node, ...]:
    """One for each operand, of any operation but "div" and "less"."""
    return _PARTIALS[node.op](node, *node.args)


def _linear(node: Node, changes: Sequence[Node]) -> Node:
    """A kink keeps the branch that it is on, which makes its derivative one-sided."""
    if node.op == "less":
        return if_less(node.args[0], node.args[1], changes[2], changes[3])
    return apply(node.op, *changes)


def push_forward(roots: Sequence[Node], seeds: Sequence[Mapping[Node, Scalar]]) -> list[list[Node]]:
    """The directional derivative of the roots for each seed, a map of variables to tangents."""
    order = [node for node in ordered(roots) if node.args]
    partials: dict[Node, tuple[Node, ...]] = {}
    columns = []
    for seed in seeds:
        tangent = {node: constant(value) for node, value in seed.items() if constant(value) is not ZERO}
        moving = tangent.keys()
        for node in order:
            if moving.isdisjoint(node.args):
                continue
            changes = [tangent.get(arg, ZERO) for arg in node.args]
            if node.op in _LINEAR:
                change = _linear(node, changes)
            elif node.op == "div":
                change = (changes[0] - node * changes[1]) * (1 / node.args[1])
            else:
                if node not in partials:
                    partials[node] = partial_derivatives(node)
                change = dot(partials[node], changes)
            if change is not ZERO:
                tangent[node] = change
        columns.append([tangent.get(root, ZERO) for root in roots])
    return columns


def jacobian(roots: Sequence[Node], wrt: Sequence[Node]) -> list[list[Node]]:
    """`result[i][j]` is the derivative of `roots[i]` in `wrt[j]`."""
    columns = push_forward(roots, [{node: ONE} for node in wrt])
    return [[column[i] for column in columns] for i in range(len(roots))]


def rounding_bounds(roots: Sequence[Node], sources: Sequence[Node]) -> list[Node]:
    """How far rounding the sources can move each root, in units of the machine epsilon, to first order."""
    bound = {node: absolute(node) for node in sources}
    for node in ordered(roots):
        bounds = [bound.get(arg, ZERO) for arg in node.args]
        if all(item is ZERO for item in bounds):
            continue
        if node.op == "less":
            bound[node] = _linear(node, bounds)
        elif node.op in _LINEAR:
            bound[node] = sum(bounds, ZERO)
        elif node.op == "div":
            bound[node] = dot([1, absolute(node)], bounds) / absolute(node.args[1])
        else:
            own = ZERO if node.op in ("mul", "floor") else absolute(node)
            bound[node] = dot(map(absolute, partial_derivatives(node)), bounds, own)
    return [bound.get(root, ZERO) for root in roots]


def taylor_coefficients(
    states: Sequence[Node], rates: Sequence[Node], order: int, step: Scalar = 1.0
) -> list[list[Node]]:
    """`result[k]` is `step**k / k!` times the k-th Lie derivative of the states, k <= order.

    Each order is written in the nodes of the lower ones, so the graph grows as order**2.
    """
    rates = with_shared_products(states, rates)
    nodes, partials = _with_partials(states, rates)
    series = {node: [node] for node in [*states, *nodes]}

    def term(node: Node, k: int) -> Node:
        return series[node][k] if node in series else (ZERO if k else node)

    def product(a: Node, b: Node, k: int) -> Node:
        if a is not b:
            every = _oldest_first(range(k + 1), k)
            return dot((term(a, j) for j in every), (term(b, k - j) for j in every))
        half = _oldest_first(range((k + 1) // 2), k)
        once = dot((term(a, j) for j in half), (term(a, k - j) for j in half))
        return once + (once if k % 2 else once + term(a, k // 2) * term(a, k // 2))

    def coefficient(node: Node, k: int) -> Node:
        lower = _oldest_first(range(1, k + 1), k)
        if node.op in _LINEAR:
            return _linear(node, [term(arg, k) for arg in node.args])
        if node.op == "mul":
            return product(node.args[0], node.args[1], k)
        if node.op == "div":
            top, bottom = node.args
            known = dot((term(bottom, j) for j in lower), (term(node, k - j) for j in lower))
            return (term(top, k) - known) * (1 / bottom)
        total = ZERO
        for arg, slope in partials[node]:
            total = dot((j * term(arg, j) for j in lower), (term(slope, k - j) for j in lower), total)
        return total / k

    for k in range(1, order + 1):
        following = [constant(step) / k * term(rate, k - 1) for rate in rates]
        for state, value in zip(states, following, strict=True):
            series[state].append(value)
        if k < order:
            for node in nodes:
                series[node].append(coefficient(node, k))
    return [[series[state][k] for state in states] for k in range(order + 1)]


def _oldest_first(indices: range, k: int) -> list[int]:
    """The order for a sum over terms j and k - j in which the processor waits least for the newest."""
    return sorted(indices, key=lambda j: max(j, k - j))


def _with_partials(
    states: Sequence[Node], rates: Sequence[Node]
) -> tuple[list[Node], dict[Node, list[tuple[Node, Node]]]]:
    """The operations that move with the states, closed under taking partial derivatives."""
    partials: dict[Node, list[tuple[Node, Node]]] = {}
    conserved = conserved_divisors(states, rates)
    while True:
        order = ordered([*rates, *(slope for pairs in partials.values() for _, slope in pairs)], conserved)
        moving = dependents(order, states)
        nodes = [node for node in order if node.args and node in moving]
        new = [n for n in nodes if n.op not in (*_LINEAR, "mul", "div") and n not in partials]
        if not new:
            return nodes, partials
        for node in new:
            pairs = zip(node.args, partial_derivatives(node), strict=True)
            partials[node] = [(arg, slope) for arg, slope in pairs if arg in moving]
