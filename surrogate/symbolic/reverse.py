"""Reverse-mode derivatives of scalar graphs.

A branch that is not taken may hold NaN, and zero times its partial derivative would spoil the whole gradient. So a
cotangent enters a branch unchanged, together with the conditions under which it counts. They are applied by selection,
where it leaves the branch. That also costs less than a selection at every entry.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .calculus import partial_derivatives
from .graph import ONE, ZERO, Node, Scalar, constant, dependents, if_less, ordered


class _Side(NamedTuple):
    """Whether `a < b` is to hold."""

    a: Node
    b: Node
    holds: bool


_Guard = tuple[_Side, ...]


def pull_back(roots: Sequence[Node], cotangents: Sequence[Scalar], wrt: Sequence[Node]) -> list[Node]:
    """The derivative of `sum(cotangent * root)` in each variable of `wrt`, at a few times the cost of the roots."""
    order = ordered(roots)
    moving = dependents([node for node in order if node.op not in ("stop", "floor")], wrt)
    shares: dict[Node, dict[_Guard, Node]] = {}

    def send(node: Node, guard: _Guard, share: Node) -> None:
        if node in moving and share is not ZERO:
            parts = shares.setdefault(node, {})
            parts[guard] = parts.get(guard, ZERO) + share

    for root, cotangent in zip(roots, cotangents, strict=True):
        send(root, (), constant(cotangent))
    for node in reversed(order):
        if not node.args or node not in shares:
            continue
        guard, cotangent = _merged(shares.pop(node))
        if node.op == "less":
            a, b, *branches = node.args
            for branch, holds in zip(branches, (True, False), strict=True):
                if _Side(a, b, not holds) not in guard:
                    send(branch, tuple(dict.fromkeys([*guard, _Side(a, b, holds)])), cotangent)
        elif node.op == "div":
            share = cotangent * (1 / node.args[1])
            send(node.args[0], guard, share)
            send(node.args[1], guard, -(share * node))
        else:
            for arg, slope in zip(node.args, partial_derivatives(node), strict=True):
                if arg in moving:
                    send(arg, guard, slope * cotangent)
    return [_applied(shares.get(node, {}), 0) for node in wrt]


def _selected(guard: _Guard, value: Node, otherwise: Node = ZERO) -> Node:
    for a, b, holds in reversed(guard):
        value = if_less(a, b, value, otherwise) if holds else if_less(a, b, otherwise, value)
    return value


def _applied(parts: Mapping[_Guard, Node], shared: int) -> Node:
    """The sum, with all but the first `shared` conditions of each part applied."""
    return sum((_selected(guard[shared:], share) for guard, share in parts.items()), ZERO)


def _merged(parts: Mapping[_Guard, Node]) -> tuple[_Guard, Node]:
    """One cotangent, which counts wherever any of the parts does."""
    first = min(parts, key=len)
    shared = next((i for i, side in enumerate(first) if any(guard[i] != side for guard in parts)), len(first))
    guard, rests = first[:shared], [guard[shared:] for guard in parts]
    always = () in rests or any(
        (rest[0]._replace(holds=not rest[0].holds),) in rests for rest in rests if len(rest) == 1
    )
    if not always:
        counts = ZERO
        for rest in sorted(rests, key=lambda rest: [(a.rank, b.rank, holds) for a, b, holds in rest]):
            counts = _selected(rest, ONE, counts)
        guard = (*guard, _Side(ZERO, counts, True))
    return guard, _applied(parts, shared)
