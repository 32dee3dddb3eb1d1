"""A task as a discrete optimal control problem: the variables of a stage, and its motion, cost and inequalities."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ...surrogate.model.arguments import ELAPSED
from ...surrogate.model.scope import CLOCK
from ...surrogate.support.errors import InputError
from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import (
    ZERO,
    Node,
    absolute,
    apply,
    free_variables,
    if_less,
    maximum,
    minimum,
    ordered,
    substitute,
    variable,
    variables,
)
from ...surrogate.symbolic.procedure import Array
from ..plant.plant import Plant

# The price of breaking a constraint by its typical size, in typical stage costs: above any multiplier of a sound task.
PENALTY = 1e4
# A terminal constraint that cannot be met gives way to the others.
_TERMINAL_SHARE = 0.1
# Limits on inputs and rates are measured in hundredths of the range, so that breaking one never pays.
_INPUT_UNIT = 0.01
# Far above what MPC is used for. The planner's memory grows with this number.
MAX_SLOPES = 20_000_000
STAGES_LEFT = variable("@stages_left")


class Correction(Protocol):
    """A learnt error of the model."""

    weights: list[Node]

    def corrected(self, end: Sequence[Node]) -> list[Node]: ...


class Inequality(NamedTuple):
    excess: Node  # in typical sizes; met where it is not positive
    price: float
    constraint: int | None = None  # its place in `constraint_names`, if the status reports it


class Formulation:
    """Stage k has the point `(state, commands)`. The state is the plant's, and then memories of one period ago.

    A command belongs to the stage in which it starts to arrive, so dead time adds stages and no states.
    """

    def __init__(self, plant: Plant, correction: Correction | None) -> None:
        self.plant, self.task, self._correction = plant, plant.task, correction
        task = plant.task
        self.commands = variables("command", len(task.controls))
        self._commanded = dict(zip(task.controls, self.commands, strict=True))
        self.low, self.high = task.input_low.copy(), task.input_high.copy()
        for i, levels in task.levels.items():
            self.low[i], self.high[i] = levels[0], levels[-1]
        self.widths = np.maximum(self.high - self.low, 1e-100)
        self.input_units = _INPUT_UNIT * self.widths
        self._split_delays()
        self.stages = task.spec.lookahead + int(self.longest_delays[: len(self.commands)].max())
        self._choose_memories()
        self.state = [*task.states, *self.memories]
        self.point = [*self.state, *self.commands]
        self.signals = [CLOCK, STAGES_LEFT, *task.disturbances, *task.setpoints]
        self.weights = correction.weights if correction else []
        self.constraint_names = [*task.constraint_names, *(limit.name for limit in task.terminal)]
        self._gather_inequalities()
        # The inequalities at the end of a stage, and then the watched ones at each check within it.
        self.rows = [*self.inequalities, *self.inequalities[: self.watched] * task.spec.checks]
        if self.stages * (len(self.state) + len(self.rows) + len(self.point)) * len(self.point) > MAX_SLOPES:
            raise InputError(f"A plan may have {MAX_SLOPES:,} derivatives; lower [control] lookahead or checks.")

    def _split_delays(self) -> None:
        """Each input's dead time, as whole periods and the fraction of one more."""
        task, rounding = self.task, 1e-9
        self.longest_delays = np.floor(task.longest_delays / task.period + rounding).astype(int)
        self.whole_delays, self.fractions = [], []
        for delay, longest in zip(task.delays, task.longest_delays.tolist(), strict=True):
            # A dead time that is not a number becomes none, since it chooses an index.
            periods = if_less(0, delay, minimum(delay, longest), 0) / task.period
            whole = apply("floor", periods + rounding)
            self.whole_delays.append(whole)
            self.fractions.append(if_less(periods - whole, rounding, 0, periods - whole))

    def _choose_memories(self) -> None:
        task = self.task
        limits = [limit.excess for limit in (*task.soft, *task.terminal)]
        used = set(free_variables([task.cost, task.terminal_cost, *task.excesses, *limits]))
        self.memories = {name: self._planned(formula) for name, formula in task.previous.items() if name in used}
        held_by = {formula: name for name, formula in self.memories.items()}
        at_end = free_variables([task.terminal_cost])
        # For each command that needs it, the memory that holds the command before.
        self.previous_commands: dict[int, Node] = {}
        for i, command in enumerate(self.commands):
            wanted = task.rate_limits[i] < np.inf or self.fractions[i] is not ZERO or task.controls[i] in at_end
            if wanted or command in held_by:
                self.previous_commands[i] = held_by.get(command, variable(f"@command_before{i}"))
                self.memories[self.previous_commands[i]] = command

    def _gather_inequalities(self) -> None:
        """Those that can break between samples come first; `watched` counts them."""
        task, scales = self.task, self.plant.scales
        soft = [
            Inequality(limit.excess / unit, limit.price * unit / scales.cost)
            for limit, unit in zip(task.soft, scales.soft.tolist(), strict=True)
        ]
        self.penalty = penalty = max([PENALTY, *(100 * item.price for item in soft)])
        hard = [Inequality(excess, penalty, c) for c, excess in enumerate(self.plant.constraints)]
        terminal = [
            Inequality(limit.excess / unit, _TERMINAL_SHARE * penalty, len(hard) + c)
            for c, (limit, unit) in enumerate(zip(task.terminal, scales.terminal.tolist(), strict=True))
        ]
        hard, soft, terminal = (
            [item._replace(excess=piece) for item in items for piece in _smooth_pieces(self._planned(item.excess))]
            for items in (hard, soft, terminal)
        )
        terminal = [item._replace(excess=if_less(STAGES_LEFT, 1.5, item.excess, -1)) for item in terminal]
        rates = [
            Inequality((sign * (self.commands[i] - before) - task.rate_limits[i]) / self.input_units[i], penalty)
            for i, before in self.previous_commands.items()
            if task.rate_limits[i] < np.inf
            for sign in (1, -1)
        ]
        watched = [item for item in hard if self._moves_within_period(item.excess)]
        self.inequalities = [*watched, *(item for item in hard if item not in watched), *terminal, *soft, *rates]
        self.watched, self.hard = len(watched), len(hard)
        self.soft = range(len(hard) + len(terminal), len(hard) + len(terminal) + len(soft))

    def _planned(self, formula: Node) -> Node:
        return substitute([formula], self._commanded)[0]

    def _sampled_memories(self) -> dict[Node, Node]:
        """The memories of states. A change of a state has a meaning only from one sample to the next."""
        states = set(self.task.states)
        return {name: held for name, held in self.memories.items() if not states.isdisjoint(free_variables([held]))}

    def _moves_within_period(self, excess: Node) -> bool:
        used = set(free_variables([excess]))
        moves = not used.isdisjoint([*self.task.states, CLOCK])
        return moves and self.task.spec.checks > 1 and used.isdisjoint(self._sampled_memories())

    def arriving(self) -> dict[Node, Node]:
        """Each control as the flow map takes it: the mean of what has arrived since the stage began."""
        inputs = dict(self._commanded)
        for i, before in self.previous_commands.items():
            wait = self.fractions[i] * self.task.period
            share = minimum(wait / maximum(ELAPSED, 1e-300), 1)
            inputs[self.task.controls[i]] += share * (before - self.commands[i])
        return inputs

    def motion(self, end: Sequence[Node]) -> list[Node]:
        """The next state and then the inequalities, from the plant's state `end` at the time ELAPSED into the stage."""
        end = self._correction.corrected(end) if self._correction else list(end)
        later = dict(zip(self.task.states, end, strict=True)) | self._sampled_memories() | {CLOCK: CLOCK + ELAPSED}
        return [*end, *self.memories.values(), *substitute([item.excess for item in self.inequalities], later)]

    def watched_values(self, end: Sequence[Node]) -> list[Node]:
        return self.motion(end)[len(self.state) :][: self.watched]

    def between_samples(self, rows: Array) -> Array:
        """Of an array whose first axis follows `rows`, the part within the stage: `(checks, watched, ...)`."""
        return rows[len(self.inequalities) :].reshape(self.task.spec.checks, self.watched, *rows.shape[1:])

    def cost(self) -> Node:
        """Of a stage, or of the plan's end, in typical stage costs."""
        task = self.task
        last_commands = {task.controls[i]: before for i, before in self.previous_commands.items()}
        (terminal,) = substitute([task.terminal_cost], last_commands)
        return if_less(STAGES_LEFT, 0.5, terminal, self._planned(task.cost)) / self.plant.scales.cost

    def obstacles(self) -> list[int]:
        """The hard constraints that are curved in several states, so that a plan may pass them on either side."""
        states = self.task.states
        slopes = jacobian(self.task.excesses, states)
        return [c for c, row in enumerate(slopes) if len(set(states).intersection(free_variables(row))) > 1]


def _smooth_pieces(excess: Node) -> list[Node]:
    """`abs(a) <= b` as `a <= b` and `-a <= b`, since a linearisation of the first sees only one side."""
    stand_in = variable("@kink")
    kinks = []
    for node in ordered([excess]):
        if node.op == "less" and node is absolute(node.args[0]):
            ((slope,),) = jacobian(substitute([excess], {node: stand_in}), [stand_in])
            if slope.op == "const" and slope.label > 0:
                kinks.append(node)
    # Each further kink doubles the pieces.
    sides = [(kink.args[0], -kink.args[0]) for kink in kinks[:2]]
    return [substitute([excess], dict(zip(kinks, chosen, strict=False)))[0] for chosen in itertools.product(*sides)]
