"""A scalar graph with one loop: the form in which a flow map reaches every back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from .calculus import push_forward
from .graph import ONE, ZERO, Node, Scalar, apply, if_less, ordered, substitute, variable
from .sparsity import closure, dependencies, propagated

Groups = Mapping[str, Sequence[Node]]


def stop_gradient(node: Node) -> Node:
    """The same value, with no derivative."""
    return apply("stop", node)


def if_differentiated(then: Node, otherwise: Node) -> Node:
    """`then` in a program that has Jacobians, and `otherwise` in one that has none."""
    return apply("switch", then, otherwise)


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
    needs_float64: bool = False

    def roots(self) -> list[Node]:
        return [*self.start, self.again, *self.update, *(node for nodes in self.outputs.values() for node in nodes)]

    def substituted(self, values: Mapping[Node, Scalar]) -> Program:
        """With these in place of its variables. `inputs` stays as it is, for the caller to replace."""
        return self._with_roots(substitute(self.roots(), values))

    def _with_roots(self, roots: Sequence[Node]) -> Program:
        remaining = iter(roots)
        start, (again,), update = (
            [next(remaining) for _ in nodes] for nodes in (self.start, [self.again], self.update)
        )
        outputs = {name: [next(remaining) for _ in nodes] for name, nodes in self.outputs.items()}
        return replace(self, outputs=outputs, start=start, update=update, again=again)

    def for_evaluation(self) -> Program:
        """The same outputs with no markers, and with only the carry that they depend on."""
        return self.resolved({"switch": 1, "stop": 0}).pruned()

    def pruned(self) -> Program:
        """With only the carry that the outputs depend on."""
        updates = dict(zip(self.carry, self.update, strict=True))
        needed: set[Node] = set()
        wanted = [self.again, *(node for nodes in self.outputs.values() for node in nodes)]
        while found := ordered(wanted, needed):
            needed.update(found)
            wanted = [updates[node] for node in found if node in updates]
        kept = [i for i, node in enumerate(self.carry) if node in needed]
        carry, start, update = ([nodes[i] for i in kept] for nodes in (self.carry, self.start, self.update))
        return replace(self, carry=carry, start=start, update=update)

    def resolved(self, operands: Mapping[str, int]) -> Program:
        """Puts the given operand in the place of each marker."""
        new: dict[Node, Node] = {}
        for node in ordered(self.roots()):
            if node.op in operands:
                chosen = node.args[operands[node.op]]
                new[node] = new.get(chosen, chosen)
            elif not new.keys().isdisjoint(node.args):
                new[node] = apply(node.op, *[new.get(arg, arg) for arg in node.args])
        return self._with_roots([new.get(node, node) for node in self.roots()])

    def pattern(self, output: str, sources: Sequence[Node]) -> list[int]:
        """The sparsity of the Jacobian of `output`: a bit mask over `sources` for each of its rows."""
        return propagated(dependencies(self.outputs[output], [*self.carry, *sources]), self._carry_pattern(sources))

    def moving_carry(self, sources: Sequence[Node]) -> list[Node]:
        """The part of the carry that has a derivative in any of `sources`."""
        return [node for node, mask in zip(self.carry, self._carry_pattern(sources), strict=True) if mask]

    def _carry_pattern(self, sources: Sequence[Node]) -> list[int]:
        return closure(dependencies(self.start, sources), dependencies(self.update, [*self.carry, *sources]))

    def with_jacobians(self, output: str, wrt: Mapping[str, Sequence[Node]]) -> Program:
        """Adds an output for each key of `wrt`: d output / d those input variables, row by row."""
        columns = [node for nodes in wrt.values() for node in nodes]
        program, derivatives = self.with_tangents(output, [{node: ONE} for node in columns])
        remaining = iter(derivatives)
        blocks = {name: [next(remaining) for _ in nodes] for name, nodes in wrt.items()}
        jacobians = {name: [d for row in zip(*block, strict=True) for d in row] for name, block in blocks.items()}
        return replace(program, outputs={**program.outputs, **jacobians})

    def with_tangents(self, output: str, seeds: Sequence[Mapping[Node, Node]]) -> tuple[Program, list[list[Node]]]:
        """A program that also carries derivatives along each seed, and those of `output` in its terms."""
        program = self.resolved({"switch": 0})
        sources = list(dict.fromkeys(node for seed in seeds for node in seed))
        bit, reached = {node: 1 << j for j, node in enumerate(sources)}, program._carry_pattern(sources)
        tangents = []
        for column, seed in enumerate(seeds):
            seeded = sum(bit[node] for node in seed)
            moving = [node for node, mask in zip(program.carry, reached, strict=True) if mask & seeded]
            tangents.append({node: variable(f"@d{column}/{len(program.carry)}/{node.label}") for node in moving})
        both = [{**seed, **tangent} for seed, tangent in zip(seeds, tangents, strict=True)]

        def extended(values: Sequence[Node], directions: Sequence[Mapping[Node, Node]]) -> list[Node]:
            pairs = zip(tangents, push_forward(values, directions), strict=True)
            return [*values, *(d for kept, ds in pairs for c, d in zip(self.carry, ds, strict=True) if c in kept)]

        carry = [*self.carry, *(node for tangent in tangents for node in tangent.values())]
        start, update = extended(program.start, seeds), extended(program.update, both)
        return replace(program, carry=carry, start=start, update=update), push_forward(program.outputs[output], both)

    def unrolled(self) -> Program:
        """The same outputs with no loop, for programs of few passes."""
        values = list(self.start)
        for _ in range(self.passes):
            again, *updated = substitute([self.again, *self.update], dict(zip(self.carry, values, strict=True)))
            values = [if_less(0, again, new, old) for new, old in zip(updated, values, strict=True)]
        last = dict(zip(self.carry, values, strict=True))
        outputs = {name: substitute(nodes, last) for name, nodes in self.outputs.items()}
        return Program(self.inputs, outputs, needs_float64=self.needs_float64)
