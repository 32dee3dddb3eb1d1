"""Sparse matrices of scalar graphs. A matrix is a list of rows, each a map from column to entry."""

from collections.abc import Callable, Mapping, Sequence

from ..symbolic.calculus import partial_derivatives
from ..symbolic.graph import ONE, ZERO, Node, if_less, ordered

Row = Mapping[int, Node]


def sparse_jacobian(roots: Sequence[Node], wrt: Sequence[Node]) -> list[Row]:
    """The derivatives that are not zero by their structure, in one pass over the graph."""
    rows: dict[Node, Row] = {node: {j: ONE} for j, node in enumerate(wrt)}
    for node in ordered(roots):
        operands = [rows.get(arg, {}) for arg in node.args]
        if any(operands):
            rows[node] = {j: entry for j, entry in _chain_rule(node, operands).items() if entry is not ZERO}
    return [rows.get(root, {}) for root in roots]


def _chain_rule(node: Node, operands: Sequence[Row]) -> Row:
    if node.op == "less":
        then, otherwise = operands[2:]
        a, b = node.args[:2]
        return {j: if_less(a, b, then.get(j, 0), otherwise.get(j, 0)) for j in {**then, **otherwise}}
    if node.op == "div":
        top, bottom = operands
        return {j: (top.get(j, ZERO) - node * bottom.get(j, ZERO)) * (1 / node.args[1]) for j in {**top, **bottom}}
    row: dict[int, Node] = {}
    for slope, operand in zip(partial_derivatives(node), operands, strict=True):
        if slope is ONE and not row:
            row = dict(operand)
        else:
            for j, entry in operand.items():
                row[j] = row.get(j, ZERO) + slope * entry
    return row


def factorised(matrix: Sequence[Row]) -> Callable[[Sequence[Node]], list[Node]]:
    """A solver by sparse LU. Pivots lie on the diagonal, in Markowitz's order, which makes little fill-in."""
    rows = {i: dict(row) for i, row in enumerate(matrix)}
    columns: dict[int, set[int]] = {j: set() for j in rows}
    for i, row in rows.items():
        for j in row:
            columns[j].add(i)
    eliminations = []
    while rows:
        pivot = min(rows, key=lambda k: (len(columns[k]) - 1) * (len(rows[k]) - 1))
        upper = rows.pop(pivot)
        reciprocal = 1 / upper.pop(pivot)
        lower = {i: rows[i].pop(pivot) * reciprocal for i in sorted(columns.pop(pivot) - {pivot})}
        for j, entry in upper.items():
            columns[j] = (columns[j] - {pivot}) | lower.keys()
            for i, factor in lower.items():
                rows[i][j] = rows[i].get(j, ZERO) - factor * entry
        eliminations.append((pivot, reciprocal, lower, upper))

    def solve(right: Sequence[Node]) -> list[Node]:
        values = list(right)
        for pivot, _, lower, _ in eliminations:
            for i, factor in lower.items():
                values[i] = values[i] - factor * values[pivot]
        for pivot, reciprocal, _, upper in reversed(eliminations):
            for j, entry in upper.items():
                values[pivot] = values[pivot] - entry * values[j]
            values[pivot] = values[pivot] * reciprocal
        return values

    return solve
