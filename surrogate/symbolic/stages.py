"""A program cut into loop-free functions, for back ends that bring a loop of their own."""

from __future__ import annotations

from dataclasses import dataclass

from .graph import Function, Node, dependents, ordered, substitute, variables
from .program import Groups, Program


def flat(groups: Groups) -> list[Node]:
    return [member for group in groups.values() for member in group]


@dataclass(frozen=True)
class Stages:
    """A program as `head(inputs) -> [*carry, *fixed]` and three functions of `[*carry, *fixed]`.

    `fixed` holds whatever does not change in the loop, so that it is computed once.
    """

    head: Function
    again: Function
    update: Function
    tail: Function

    @classmethod
    def of(cls, program: Program) -> Stages:
        parts = [[program.again], program.update, flat(program.outputs)]
        roots = [node for part in parts for node in part]
        order = ordered(roots)
        moving = dependents(order, program.carry)
        used = dict.fromkeys([*(arg for node in order if node in moving for arg in node.args), *roots])
        fixed = [node for node in used if node not in moving and node.op != "const"]
        holders = dict(zip(fixed, variables("fixed", len(fixed)), strict=True))
        known = [*program.carry, *holders.values()]
        head = Function(flat(program.inputs), [*program.start, *fixed])
        return cls(head, *(Function(known, substitute(part, holders)) for part in parts))
