"""Adds the derivatives in the unknowns to the program of a pass."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....surrogate.symbolic.calculus import jacobian
from ....surrogate.symbolic.graph import ONE, ZERO, Node, free_variables, ordered, substitute, variable, variables
from ....surrogate.symbolic.program import Program
from .layout import Derivatives
from .row import Pass

# The operations of one solver step, times the sensitivities that one lane carries. More would slow the compiler.
_MOST_UNROLLED = 3_000
# Lanes of one trajectory take the same steps, so whole registers of them never wait for each other.
_LANES_OF_A_REGISTER = 4
_CHEAP = ("add", "sub", "mul", "neg", "less")
_COST_OF_OTHERS = 10


@dataclass(frozen=True)
class Sensitivities:
    """A trajectory takes `len(columns)` lanes. Lane c carries the derivatives in the slots `columns[c]`.

    A column of -1 is padding. Besides the groups of a pass, `program` has these:

    - the inputs "tangents" and "seeds", and the output "following_tangents";
    - "scores" and "information", by channel, and "slopes", by channel and column;
    - "direct", by channel: its derivatives in the static slots `direct_slots[channel]`;
    - "work", a measure of time that is the same on every run, so that a budget in it keeps a fit reproducible.
    """

    program: Program
    columns: np.ndarray
    direct_slots: np.ndarray
    seeds: np.ndarray


def with_sensitivities(row: Pass, derivatives: Derivatives) -> Sensitivities:
    layout, program = row.layout, row.program
    moving, channels = layout.moving_slots(derivatives), row.channels if derivatives != "none" else []
    columns = _spread_over_lanes(moving, program)
    slots, smooth = program.inputs["values"], row.state.smooth()
    tangents = [variables(f"tangent{i}/", len(smooth)) for i in range(columns.shape[1])]
    if len(columns) == 1:
        seed_nodes, seeds = [], [{slots[slot]: ONE} for slot in columns[0]]
    else:
        # Each column of a lane is one of a few slots, and an input says which.
        choices = [(i, slot) for i, column in enumerate(columns.T) for slot in column if slot >= 0]
        seed_nodes, seeds = variables("seed", len(choices)), [{} for _ in tangents]
        for (i, slot), node in zip(choices, seed_nodes, strict=True):
            seeds[i][slots[slot]] = node
    seed_values = [columns[:, i] == slot for i, slot in choices] if seed_nodes else np.empty((0, 1))

    slopes: list[list[Node]] = []
    if tangents:
        wanted = [*row.following.smooth(), *(channel.node for channel in channels)]
        directions = [seed | dict(zip(smooth, own, strict=True)) for seed, own in zip(seeds, tangents, strict=True)]
        differentiated, slopes = replace(program, outputs={"all": wanted}).with_tangents("all", directions)
        program = replace(differentiated, outputs=program.outputs)
    direct_slots, direct = _direct_slopes(row, layout.static_slots(derivatives) if channels else [], len(channels))
    outputs = {
        "following_tangents": [node for column in slopes for node in column[: len(smooth)]],
        "scores": [channel.score for channel in channels],
        "information": [channel.information for channel in channels],
        "slopes": [column[len(smooth) + i] for i in range(len(channels)) for column in slopes],
        "direct": direct,
    }
    inputs = {"tangents": [node for own in tangents for node in own], "seeds": seed_nodes}
    program = replace(program, inputs={**program.inputs, **inputs}, outputs={**program.outputs, **outputs})
    return Sensitivities(_with_work(program, len(columns)), columns, direct_slots, np.array(seed_values, float))


def _spread_over_lanes(slots: Sequence[int], program: Program) -> np.ndarray:
    """All in one lane for a small model. A large one repeats the states in several lanes, with a few columns each."""
    if not slots:
        return np.empty((1, 0), int)
    plain = program.for_evaluation()
    widest = max(1, _MOST_UNROLLED // len(ordered(plain.update or plain.roots())))
    lanes = 1 if len(slots) <= widest else _LANES_OF_A_REGISTER * math.ceil(len(slots) / widest / _LANES_OF_A_REGISTER)
    lanes = min(lanes, len(slots))
    width = math.ceil(len(slots) / lanes)
    return np.reshape([*slots, *[-1] * (lanes * width - len(slots))], (width, lanes)).T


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
