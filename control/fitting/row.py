"""What happens at one row of data, as a native kernel: compare, pull the state towards the data, and flow on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...surrogate.flow.interface import FlowMap
from ...surrogate.model.scope import CLOCK
from ...surrogate.model.system import System
from ...surrogate.native.kernel import Kernel
from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import (
    ZERO,
    Node,
    absolute,
    apply,
    dependents,
    dot,
    if_less,
    maximum,
    minimum,
    ordered,
    substitute,
    variable,
    variables,
)
from .noise import Noise

# One pull takes a state that cannot be negative no nearer to zero than this share, since zero may absorb it.
_LEAST_SHARE = 0.01


def with_ramps(system: System) -> System:
    """Each input becomes a state, driven by its slope."""
    slopes = {}
    for name in system.inputs:
        slopes[name] = f"{name}_slope"
        while slopes[name] in (*system.names, *slopes.keys()):
            slopes[name] += "_"
    tables = system.spec
    return system.replace(
        equations=tables.equations | slopes,
        states=tables.states | tables.inputs,
        inputs=dict.fromkeys(slopes.values(), (-1, 1)),
        initial={},
    )


def row_kernel(flow: FlowMap, system: System, outputs: Sequence[str], noise: Noise) -> Kernel:
    """`flow` is that of `system`, or of `with_ramps(system)`. `recursion.shoot` reads and writes these groups."""
    n, m, k = len(system.states), len(outputs), len(system.inputs)
    x, theta = variables("at", n), system.p[: len(system.parameters)]
    clock, duration, gain = variable("@clock"), variable("@duration"), variable("@gain")
    levels, slopes = variables("level", k), variables("slope", k)
    measured, weights = variables("measured", m), variables("weight", m)
    scales, positive = variables("scale", n), variables("positive", n)
    here = dict(zip([*system.x[:n], *system.p[len(theta) :], CLOCK], [*x, *levels, clock], strict=True))
    fitted = substitute([system.output_nodes[name] for name in outputs], here)

    pulled = list(x)
    for output, target, weight in zip(fitted, measured, weights, strict=True):
        moved = _pulled(output, x, target, gain, scales, positive)
        moved = substitute(moved, dict(zip(x, pulled, strict=True)))
        pulled = [if_less(0, gain * weight, new, old) for new, old in zip(moved, pulled, strict=True)]

    ramped = len(flow.system.states) > n
    arguments = {
        "x0": [*pulled, *levels] if ramped else pulled,
        "theta": theta,
        "t": [duration],
        "u": slopes if ramped else levels,
        "start": [clock] * flow.system.uses_time,
    }
    program = flow.program()
    values = {
        old: new for group, nodes in arguments.items() for old, new in zip(program.inputs[group], nodes, strict=True)
    }
    start, update, (again,), after = (
        substitute(nodes, values)
        for nodes in (program.start, program.update, [program.again], program.outputs["x"][:n])
    )
    terms = [
        [if_less(0, weight, weight * term, 0) for term in noise.terms(output, target)]
        for output, target, weight in zip(fitted, measured, weights, strict=True)
    ]
    costs, pulls, bends = zip(*terms, strict=True)
    inside = if_less(0, duration, flow.domain.indicator(arguments), 1)
    passes = variable("@passes") if program.carry else ZERO
    program = replace(
        program,
        inputs={
            "x": x,
            "theta": theta,
            "row": [clock, duration, *levels, *slopes, *measured, *weights, gain],
            "pull": [*scales, *positive],
        },
        outputs={
            "next": [
                *(if_less(0, duration, new, old) for new, old in zip(after, pulled, strict=True)),
                *(if_less(0, weight, output, 0) for output, weight in zip(fitted, weights, strict=True)),
            ],
            "terms": [if_less(0, inside, dot([1] * m, costs), float("nan")), *pulls, *bends],
        },
        carry=[*program.carry, passes] if program.carry else [],
        start=[*start, ZERO] if program.carry else [],
        update=[*update, passes + 1] if program.carry else [],
        again=again,
        resumable=False,
    )
    program = program.with_jacobians("next", {"jacobian": [*x, *theta]})
    once = _operations(program.outputs["jacobian"]) + 4 * (n + m) * (n + len(theta)) ** 2
    work = if_less(0, duration, passes * _operations(program.update) + once, 0)
    return Kernel(replace(program, outputs={**program.outputs, "terms": [*program.outputs["terms"], work]}))


def _operations(nodes: Sequence[Node]) -> int:
    """A measure of time that is the same on every run, so that a budget in it keeps the fit reproducible."""
    return sum(1 if node.op in ("add", "sub", "mul", "neg", "less") else 10 for node in ordered(nodes) if node.args)


def _pulled(
    output: Node, x: Sequence[Node], target: Node, gain: Node, scales: Sequence[Node], positive: Sequence[Node]
) -> list[Node]:
    """The least change, in units of `scales`, that takes the output `gain` of the way to `target`."""
    (slopes,) = jacobian([output], x)
    if output in x:
        changes = [slope * gain * (target - output) for slope in slopes]
    else:
        directions = [slope * scale**2 for slope, scale in zip(slopes, scales, strict=True)]
        length = gain * (target - output) * apply("inv0", dot(slopes, directions))
        changes = [direction * length for direction in directions]
    if not dependents(ordered(slopes), x).isdisjoint(slopes):
        reaches = [absolute(state) + scale for state, scale in zip(x, scales, strict=True)]
        changes = [
            minimum(maximum(c, -reach), reach) if c.args else c for c, reach in zip(changes, reaches, strict=True)
        ]
    return [
        if_less(0, flag, maximum(state + change, _LEAST_SHARE * state), state + change) if change.args else state
        for state, change, flag in zip(x, changes, positive, strict=True)
    ]
