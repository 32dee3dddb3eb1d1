"""Adds the derivatives in the unknowns to the program of a pass.

A small model carries all its sensitivities in one lane of a vector. A large one would be slow to compile that way, so
its trajectory is repeated in several lanes, each with a few sensitivities. For a rough search each of those lanes may
instead run with one unknown nudged, which takes a third of the work. The lanes then take nearly the same steps, so
their differences are smooth, although the tolerance is far larger than the nudge.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....surrogate.symbolic.calculus import jacobian
from ....surrogate.symbolic.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    dot,
    free_variables,
    if_less,
    ordered,
    substitute,
    variable,
    variables,
)
from ....surrogate.symbolic.program import Program
from .layout import Derivatives, Layout
from .row import Pass

# The operations of one solver step, times the sensitivities that one lane carries. More would slow the compiler.
_MOST_UNROLLED = 3_000
# Lanes of one trajectory take the same steps, so whole registers of them never wait for each other.
_LANES_OF_A_REGISTER = 4
# A nudge is this share of the value, and where the value may be zero, also this share of its range.
_NUDGE, _NUDGE_AT_ZERO = 1e-6, 1e-10
_CHEAP = ("add", "sub", "mul", "neg", "less")
_COST_OF_OTHERS = 10


@dataclass(frozen=True)
class Sensitivities:
    """A trajectory takes `len(columns)` lanes. Lane c gives the derivatives in the slots `columns[c]`, or -1 for none.

    Besides the groups of a pass, `program` has these:

    - the inputs "tangents" and "seeds", and the output "following_tangents". `seeds` holds the latter by lane;
    - "scores" and "information", by channel, and "slopes", by channel and column;
    - "reciprocal", if the lanes are nudged. "slopes" then holds the channels themselves, and the difference from the
      first lane times this is the derivative;
    - "direct", by channel: its derivatives in the static slots `direct_slots[channel]`;
    - "work", a measure of time that is the same on every run, so that a budget in it keeps a fit reproducible.
    """

    program: Program
    columns: np.ndarray
    seeds: np.ndarray
    direct_slots: np.ndarray


def with_sensitivities(row: Pass, derivatives: Derivatives, may_nudge: bool) -> Sensitivities:
    layout, channels = row.layout, row.channels if derivatives != "none" else []
    moving, static = layout.moving_slots(derivatives), layout.static_slots(derivatives)
    direct_slots, direct = _direct_slopes(row, static, len(channels))
    outputs = {
        "scores": [channel.score for channel in channels],
        "information": [channel.information for channel in channels],
        "direct": direct,
    }
    program = replace(row.program, outputs={**row.program.outputs, **outputs})
    columns, nodes = _spread_over_lanes(moving, program), [channel.node for channel in channels]
    # Nudged lanes could pass the changes of their inputs in different orders.
    if len(columns) > 1 and may_nudge and not layout.splits_rows:
        columns = np.array([-1, *moving, *[-1] * (-(len(moving) + 1) % _LANES_OF_A_REGISTER)])[:, None]
        program, seeds = _nudged(layout, program, nodes, moving), np.array(moving)[:, None] == columns.T
    else:
        program, seeds = _with_tangents(row, program, nodes, columns)
    return Sensitivities(_with_work(program, len(columns)), columns, seeds.astype(float), direct_slots)


def _spread_over_lanes(slots: Sequence[int], program: Program) -> np.ndarray:
    if not slots:
        return np.empty((1, 0), int)
    plain = program.for_evaluation()
    widest = max(1, _MOST_UNROLLED // len(ordered(plain.update or plain.roots())))
    lanes = 1 if len(slots) <= widest else _LANES_OF_A_REGISTER * math.ceil(len(slots) / widest / _LANES_OF_A_REGISTER)
    lanes = min(lanes, len(slots))
    width = math.ceil(len(slots) / lanes)
    return np.reshape([*slots, *[-1] * (lanes * width - len(slots))], (width, lanes)).T


def _with_tangents(
    row: Pass, program: Program, channels: list[Node], columns: np.ndarray
) -> tuple[Program, np.ndarray]:
    """With several lanes, each column is one of a few slots, and a seed for each says which."""
    slots, smooth = program.inputs["values"], row.state.smooth()
    tangents = [variables(f"tangent{i}/", len(smooth)) for i in range(columns.shape[1])]
    choices = [(i, slot) for i, column in enumerate(columns.T) for slot in column if slot >= 0]
    seeds = variables("seed", len(choices)) if len(columns) > 1 else []
    directions = [dict(zip(smooth, own, strict=True)) for own in tangents]
    for (i, slot), seed in zip(choices, seeds or [ONE] * len(choices), strict=True):
        directions[i][slots[slot]] = seed
    slopes: list[list[Node]] = []
    if directions:
        wanted = replace(program, outputs={"all": [*row.following.smooth(), *channels]})
        differentiated, slopes = wanted.with_tangents("all", directions)
        program = replace(differentiated, outputs=program.outputs)
    inputs = {"tangents": [node for own in tangents for node in own], "seeds": seeds}
    outputs = {
        "following_tangents": [node for column in slopes for node in column[: len(smooth)]],
        "slopes": [column[len(smooth) + i] for i in range(len(channels)) for column in slopes],
    }
    program = replace(program, inputs={**program.inputs, **inputs}, outputs={**program.outputs, **outputs})
    return program, np.array([columns[:, i] == slot for i, slot in choices])


def _nudged(layout: Layout, program: Program, channels: list[Node], moving: Sequence[int]) -> Program:
    """Each nudge is towards the middle of the declared range, outside which a formula may be undefined."""
    values, seeds, nudges = [program.inputs["values"][slot] for slot in moving], variables("seed", len(moving)), []
    for value in values:
        low, high = layout.system.ranges.get(value.label.removesuffix("(0)"), (0, 1))
        size = _NUDGE * abs(value) + _NUDGE_AT_ZERO * (high - low) * (low <= 0)
        nudges.append(if_less(value, (low + high) / 2, size, -size))
    moved = {value: value + seed * nudge for value, seed, nudge in zip(values, seeds, nudges, strict=True)}
    nudged = replace(program, outputs={**program.outputs, "slopes": channels}).substituted(moved)
    outputs = {**nudged.outputs, "reciprocal": [apply("inv0", dot(seeds, nudges))]}
    return replace(nudged, inputs={**program.inputs, "seeds": seeds}, outputs=outputs)


def _direct_slopes(row: Pass, static: Sequence[int], channels: int) -> tuple[np.ndarray, list[Node]]:
    """Each channel reads few of the static slots, so each gets a short list of its own, padded with zeros."""
    slot_of = {variable(row.layout.slots[slot]): slot for slot in static}
    nodes = row.local_channels[:channels]
    read = [[used for used in free_variables([node]) if used in slot_of] for node in nodes]
    slots, slopes = np.zeros((channels, max(map(len, read), default=0)), int), []
    for channel, (node, used) in enumerate(zip(nodes, read, strict=True)):
        slots[channel, : len(used)] = [slot_of[each] for each in used]
        slopes += [*jacobian([node], used)[0], *[ZERO] * (slots.shape[1] - len(used))]
    return slots, substitute(slopes, row.here)


def _with_work(program: Program, lanes: int) -> Program:
    program = program.for_evaluation()
    once = _operations([node for nodes in program.outputs.values() for node in nodes])
    if not program.carry:
        return replace(program, outputs={**program.outputs, "work": [ZERO + lanes * once]})
    passes = variable("@fit/passes")
    return replace(
        program,
        outputs={**program.outputs, "work": [lanes * (passes * _operations(program.update) + once)]},
        carry=[*program.carry, passes],
        start=[*program.start, ZERO],
        update=[*program.update, passes + 1],
    )


def _operations(nodes: Sequence[Node]) -> int:
    return sum(1 if node.op in _CHEAP else _COST_OF_OTHERS for node in ordered(nodes) if node.args)
