"""The gradient of a program by reverse mode: run its loop, record what each pass read, and sweep back over that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from .graph import ZERO, Node, dependents, ordered, substitute, variables
from .program import Groups, Program
from .reverse import pull_back
from .stages import flat

COTANGENT = "cotangent"


@dataclass(frozen=True)
class Reversal:
    """Undoes one part of a program. The way forward records a value for each variable of `saved`.

    The way back then sets each variable of `updated`, from those, the other adjoints and the inputs.
    """

    saved: Mapping[Node, Node] = field(default_factory=dict)
    updated: Mapping[Node, Node] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Adjoint(Program):
    """A program whose outputs are functions of `adjoints`, which start at zero and go through the reversals.

    With several times, "t" and the cotangent have a row for each, and the outputs one row for all. Only `Kernel`
    runs it, since its record needs memory that grows.
    """

    adjoints: Sequence[Node] = ()
    of_start: Reversal = field(default_factory=Reversal)
    of_pass: Reversal = field(default_factory=Reversal)
    of_output: Reversal = field(default_factory=Reversal)

    def roots(self) -> list[Node]:
        parts = (self.of_start, self.of_pass, self.of_output)
        return [*super().roots(), *(node for part in parts for node in (*part.saved.values(), *part.updated.values()))]

    def for_evaluation(self) -> Program:
        return self


def adjoint(program: Program, output: str, wrt: Groups, one_time: bool = True) -> Program:
    """Takes one more input, "cotangent". Each key of `wrt` is an output: the derivative of `cotangent @ output` in it.

    Unless it is for `one_time`, it sums that over all the times of a call.
    """
    program = program.resolved({"switch": 0})
    results, sources = program.outputs[output], flat(wrt)
    cotangent = variables(COTANGENT, len(results))
    inputs = {**program.inputs, COTANGENT: cotangent}

    def grouped(gradient: Sequence[Node]) -> Groups:
        remaining = iter(gradient)
        return {group: [next(remaining) for _ in nodes] for group, nodes in wrt.items()}

    if one_time and not program.carry:
        return Program(inputs, grouped(pull_back(results, cotangent, sources)), needs_float64=program.needs_float64)
    moving = program.moving_carry(sources)
    of_carry, of_sources = variables("adjoint/carry", len(moving)), variables("adjoint/input", len(sources))
    adjoints, timed = [*of_carry, *of_sources], [*program.carry, *program.inputs.get("t", ()), *cotangent]

    def reversal(name: str, roots: Sequence[Node], seeds: Sequence[Node], kept: Sequence[Node]) -> Reversal:
        shares = pull_back(roots, seeds, [*moving, *sources])
        updated = [old + share for old, share in zip([*kept, *of_sources], shares, strict=True)]
        return _recorded(name, {a: new for a, new in zip(adjoints, updated, strict=True) if new is not a}, timed)

    def of_moving(nodes: Sequence[Node]) -> list[Node]:
        by_carry = dict(zip(program.carry, nodes, strict=True))
        return [by_carry[node] for node in moving]

    cleared = [ZERO] * len(moving)
    of_start = reversal("start", of_moving(program.start), of_carry, cleared)
    of_pass = reversal("pass", of_moving(program.update), of_carry, cleared)
    of_output = reversal("output", results, cotangent, of_carry)
    needed = [node for part in (of_pass, of_output) for node in part.saved.values()]
    forward = replace(program, outputs={"needed": needed}).pruned()
    return Adjoint(
        **vars(replace(forward, inputs=inputs, outputs=grouped(of_sources))),
        adjoints=adjoints,
        of_start=of_start,
        of_pass=of_pass,
        of_output=of_output,
    )


def _recorded(name: str, updated: Mapping[Node, Node], timed: Sequence[Node]) -> Reversal:
    """Records the carry, and what has no derivative, such as a solver's step control. The rest is computed again."""
    roots = list(updated.values())
    changing = dependents(ordered(roots), timed)
    cuts = {node for node in changing if node.op in ("var", "stop")}
    read = [*roots, *(arg for node in ordered(roots, cuts) for arg in node.args)]
    saved = [node for node in dict.fromkeys(read) if node in cuts]
    holders = variables(f"saved/{name}", len(saved))
    renewed = substitute(roots, dict(zip(saved, holders, strict=True)))
    return Reversal(dict(zip(holders, saved, strict=True)), dict(zip(updated, renewed, strict=True)))
