"""The numbers that define one step's problem: the start, the signals along the horizon and the commands' bounds."""

from typing import NamedTuple

import numpy as np

from ...surrogate.symbolic.graph import ZERO, Condition, Node, maximum, minimum, substitute
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Workspace,
    as_index,
    each,
    local,
    loop,
    otherwise,
    procedure,
    when,
)
from .formulation import Formulation
from .trajectory import shift_rows


class Given(NamedTuple):
    """What the caller writes before each step."""

    x: Array
    parameters: Array
    weights: Array  # of the model's learnt error
    clock: Array
    applied: Array  # the command that was really sent a period ago
    forecast: Array  # (stages + 1, disturbances and set-points): row k is k periods from now


class Problem:
    def __init__(self, work: Workspace, form: Formulation) -> None:
        self.form, task = form, form.task
        stages, m = form.stages, len(form.commands)
        self.given = Given(
            x=work.array("x", len(task.states)),
            parameters=work.array("parameters", len(task.parameters)),
            weights=work.array("error weights", len(form.weights)),
            clock=work.array("clock"),
            applied=work.array("applied", m),
            forecast=work.array("forecast", stages + 1, len(task.disturbances) + len(task.setpoints)),
        )
        self.start = work.array("start", len(form.state))
        self.signals = work.array("signals", stages + 1, len(form.signals))
        self.lower, self.upper = work.array("lower", stages, m), work.array("upper", stages, m)
        # By how much each hard constraint is tightened, at the start and at the end of each stage.
        self.margins = work.array("margins", stages, 2, len(task.constraints))
        # The stage in which a command that is sent now starts to arrive, and the command that precedes stage 0.
        self.arrival, self.previous = work.array("arrival", m), work.array("previous commands", m)
        # Row a holds the commands and the disturbances of a + 1 periods ago.
        self._history = work.array("history", int(form.longest_delays.max()) + 1, len(task.inputs))
        self.groups = {
            "point": form.point,
            "signals": form.signals,
            "parameters": task.parameters,
            "weights": form.weights,
        }

    def rows(self, points: Array, signals: Array) -> dict[str, Array]:
        """The arrays for `groups`."""
        return {"point": points, "signals": signals, "parameters": self.given.parameters, "weights": self.given.weights}

    def at_parameters(self, formulas: list[Node]) -> list[Node]:
        return substitute(formulas, dict(zip(self.form.task.parameters, self.given.parameters, strict=True)))

    @procedure
    def load(self, first: Condition | float) -> None:
        """From what is given. Before the `first` step, the inputs are taken to have been constant."""
        form, task, given, history = self.form, self.form.task, self.given, self._history
        m, measured = len(form.commands), len(task.disturbances)
        history[0, :m] = each(minimum, each(maximum, given.applied, task.input_low), task.input_high)
        with when(first):
            history[0, m:] = given.forecast[0, :measured]
            history[1:] = history[0]
        self.lower[:], self.upper[:] = form.low, form.high
        self.previous[:] = history[0, :m]
        with loop(form.stages + 1) as k:
            self.signals[k, :2] = [given.clock.value + k * task.period, form.stages - k.real]
            self.signals[k, 2:] = given.forecast[k]
        delays = zip(self.at_parameters(form.whole_delays), self.at_parameters(form.fractions), strict=True)
        for i, (whole, fraction) in enumerate(delays):
            if task.delays[i] is ZERO:
                continue
            if i < m:
                self._delay_command(i, as_index(whole))
            else:
                self._delay_disturbance(i, as_index(whole), fraction)
        self._load_start(first)

    def _delay_command(self, i: int, whole: Index) -> None:
        """The commands that are on their way cannot be changed."""
        self.arrival[i], self.previous[i] = whole, self._history[whole, i]
        with loop(whole) as k:
            self.lower[k, i] = self.upper[k, i] = self._history[whole - 1 - k, i]

    def _delay_disturbance(self, i: int, whole: Index, fraction: Node) -> None:
        column = i - len(self.form.commands)
        before, now = local(self._history[whole, i]), local()
        with loop(self.form.stages + 1) as k:
            with when(k < whole):
                now.value = self._history[whole - 1 - k, i]
            with otherwise():
                now.value = self.given.forecast[k - whole, column]
            self.signals[k, 2 + column] = now.value + fraction * (before.value - now.value)
            before.value = now.value

    def _load_start(self, first: Condition | float) -> None:
        form, n = self.form, len(self.given.x)
        self.start[:n] = self.given.x
        if form.memories:
            with when(first):
                names = [*form.task.states, *form.commands, *form.signals]
                values = dict(zip(names, [*self.given.x, *self.previous, *self.signals[0]], strict=True))
                self.start[n:] = self.at_parameters(substitute(list(form.memories.values()), values))
        for i, memory in form.previous_commands.items():
            self.start[form.state.index(memory)] = self.previous[i]

    def advance(self, next_state: Array) -> None:
        """Moves on by a period. Of `next_state`, only the memories are kept."""
        task, history, n = self.form.task, self._history, len(self.given.x)
        self.start[n:] = next_state[n:]
        with loop(len(history) - 1, reverse=True) as age:
            history[age + 1] = history[age]
        history[0, len(task.controls) :] = self.given.forecast[0, : len(task.disturbances)]
        shift_rows(self.given.forecast)

    def fill_defaults(self) -> None:
        task = self.form.task
        self.given.forecast[:] = np.array([*task.disturbance_rest, *task.spec.setpoints.values()])
