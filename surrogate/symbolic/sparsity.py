"""Which results of a program can change with which inputs, and which inputs may therefore share a derivative."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from .graph import Node, ordered


def dependencies(roots: Sequence[Node], sources: Sequence[Node]) -> list[int]:
    """For each root, a number whose bit j says that its derivative in `sources[j]` is not zero by its structure."""
    masks = {node: 1 << j for j, node in enumerate(sources)}
    for node in ordered(roots):
        if node not in masks:
            read = () if node.op in ("stop", "floor") else node.args[2:] if node.op == "less" else node.args
            masks[node] = reduce(or_, [masks[arg] for arg in read], 0)
    return [masks[root] for root in roots]


def propagated(direct: Sequence[int], carry: Sequence[int]) -> list[int]:
    """The masks of `direct` have the carry in their low bits. Puts the masks of `carry` in the place of those."""
    count = len(carry)
    return [reduce(or_, [carry[i] for i in bits(mask & ~(-1 << count))], mask >> count) for mask in direct]


def closure(first: Sequence[int], later: Sequence[int]) -> list[int]:
    """What a carry depends on after any number of passes. `later` has the carry in its low bits."""
    reached = list(first)
    while (grown := list(map(or_, reached, propagated(later, reached)))) != reached:
        reached = grown
    return reached


def bits(mask: int) -> list[int]:
    found = []
    while mask:
        found.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return found


def colours(rows: Sequence[int], columns: int) -> list[int]:
    """A colour for each column of a Jacobian, such that no row has two of one colour (Curtis, Powell and Reid)."""
    rows = list(set(rows))
    taken: list[int] = []
    chosen = []
    for j in range(columns):
        neighbours = reduce(or_, [row for row in rows if row >> j & 1], 0)
        colour = next((c for c, members in enumerate(taken) if not members & neighbours), len(taken))
        taken[colour : colour + 1] = [sum(taken[colour : colour + 1]) | 1 << j]
        chosen.append(colour)
    return chosen
