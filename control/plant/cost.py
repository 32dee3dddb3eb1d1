"""A stage's cost in the form that the planner needs: with a gradient and a convex Hessian."""

import functools
from collections.abc import Iterator, Sequence

from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import (
    ONE,
    ZERO,
    Node,
    absolute,
    apply,
    if_less,
    maximum,
    ordered,
    substitute,
    variable,
)

# Kinks are rounded off over this share of a typical stage cost.
_ROUNDING = 1e-3


def expansion(cost: Node, stage: Sequence[Node]) -> list[Node]:
    """The cost, and then for each variable its slope and its row of the Hessian."""
    bends = [[ZERO for _ in stage] for _ in stage]
    for strength, gap in list(_kinks(cost)):
        # Newton's method cannot see a kink. It is shown the lowest parabola that lies above it.
        height, slopes = strength * absolute(gap), jacobian([gap], stage)[0]
        cost = cost + maximum(_ROUNDING - height, 0) ** 2 / (2 * _ROUNDING)
        bend = if_less(height, _ROUNDING, 0, strength * strength / maximum(height, _ROUNDING))
        bends = [
            [old + bend * a * b for old, b in zip(row, slopes, strict=True)]
            for row, a in zip(bends, slopes, strict=True)
        ]
    gradient = jacobian([cost], stage)[0]
    hessian = [
        [a + b for a, b in zip(*rows, strict=True)] for rows in zip(jacobian(gradient, stage), bends, strict=True)
    ]
    return [cost, *(node for slope, row in zip(gradient, _convex(hessian), strict=True) for node in (slope, *row))]


def _kinks(cost: Node) -> Iterator[tuple[Node, Node]]:
    """Near each `abs`, `min` or `max` that makes a valley, the cost is a smooth part plus `strength * abs(gap)`."""
    free = variable("@kink")
    for node in ordered([cost]):
        if node.op != "less":
            continue
        a, b, then, otherwise = node.args
        if node is absolute(a):
            gap, bottom, share = a, ZERO, 1.0
        elif {a, b} == {then, otherwise}:
            gap, bottom, share = a - b, a if a.op == "const" else b, 0.5 if then is b else -0.5
        else:
            continue
        strength = share * substitute(jacobian(substitute([cost], {node: free}), [free])[0], {free: bottom})[0]
        if strength is not ZERO:
            yield maximum(strength, 0), gap


def _convex(matrix: list[list[Node]]) -> list[list[Node]]:
    """Raises the diagonal where the matrix is not positive semidefinite: Gill and Murray's modified Cholesky."""
    size = len(matrix)
    result, rest = [list(row) for row in matrix], [list(row) for row in matrix]
    bound = functools.reduce(maximum, (absolute(node) for row in matrix for node in row), ONE * 1e-100)
    for j in range(size):
        pivot = absolute(rest[j][j])
        for i in range(j + 1, size):
            if rest[i][j] is not ZERO:
                pivot = maximum(pivot, rest[i][j] * rest[i][j] / bound)
        result[j][j] = result[j][j] + (pivot - rest[j][j])
        for i in range(j + 1, size):
            for k in range(j + 1, i + 1):
                rest[i][k] = rest[i][k] - rest[i][j] * rest[k][j] * apply("inv0", pivot)
    return result
