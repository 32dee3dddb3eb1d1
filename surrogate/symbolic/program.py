"""A scalar graph with one loop: the form in which a flow map reaches every back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .calculus import push_forward
from .graph import ONE, ZERO, Node, dependents, if_less, ordered, substitute, variable

Groups = Mapping[str, Sequence[Node]]


@dataclass(frozen=True, eq=False)
class Program:
    """For one row of inputs:

        carry = start(inputs)
        while again(carry, inputs) > 0:     # at most `passes` times
            carry = update(carry, inputs)
        return outputs(carry, inputs)

    A program that is `resumable` may be asked for rising values of its input "t" in turn,
    keeping the carry from one to the next.
    """

    inputs: Groups
    outputs: Groups
    carry: Sequence[Node] = ()
    start: Sequence[Node] = ()
    update: Sequence[Node] = ()
    again: Node = ZERO
    passes: int = 0
    resumable: bool = False

    def with_jacobians(self, output: str, wrt: Mapping[str, Sequence[Node]]) -> Program:
        """Adds an output for each key of `wrt`: d output / d those input variables, row by row."""
        seeds = [{node: ONE} for nodes in wrt.values() for node in nodes]
        order = ordered([*self.start, *self.update])
        tangents = []
        for column, seed in enumerate(seeds):
            moving: list[Node] = []
            while True:
                reached = dependents(order, [*seed, *moving])
                rows = zip(self.carry, self.start, self.update, strict=True)
                grown = [node for node, first, later in rows if first in reached or later in reached]
                if len(grown) == len(moving):
                    break
                moving = grown
            tangents.append({node: variable(f"@d{column}/{len(self.carry)}/{node.label}") for node in moving})
        both = [seed | tangent for seed, tangent in zip(seeds, tangents, strict=True)]

        def extended(values: Sequence[Node], directions: Sequence[Mapping[Node, Node]]) -> list[Node]:
            pairs = zip(tangents, push_forward(values, directions), strict=True)
            return [*values, *(d for kept, ds in pairs for c, d in zip(self.carry, ds, strict=True) if c in kept)]

        columns = iter(push_forward(self.outputs[output], both))
        blocks = {name: [next(columns) for _ in nodes] for name, nodes in wrt.items()}
        jacobians = {name: [d for row in zip(*block, strict=True) for d in row] for name, block in blocks.items()}
        return Program(
            self.inputs,
            {**self.outputs, **jacobians},
            [*self.carry, *(node for tangent in tangents for node in tangent.values())],
            extended(self.start, seeds),
            extended(self.update, both),
            self.again,
            self.passes,
            self.resumable,
        )

    def unrolled(self) -> Program:
        """The same outputs with no loop, for programs of few passes."""
        values = list(self.start)
        for _ in range(self.passes):
            again, *updated = substitute([self.again, *self.update], dict(zip(self.carry, values, strict=True)))
            values = [if_less(0, again, new, old) for new, old in zip(updated, values, strict=True)]
        last = dict(zip(self.carry, values, strict=True))
        return Program(self.inputs, {name: substitute(nodes, last) for name, nodes in self.outputs.items()})
