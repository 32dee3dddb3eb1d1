"""Fills an `Expansion` from the task's equations."""

from collections.abc import Sequence

import numpy as np

from ...surrogate.model.arguments import ELAPSED
from ...surrogate.model.scope import CLOCK
from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import ONE, Node, apply, dot, free_variables, if_less, substitute, variables
from ...surrogate.symbolic.procedure import Array, Index, Workspace, each, loop, procedure, run, table
from ...surrogate.symbolic.program import Program
from ..plant.plant import Plant
from .expansion import Expansion, Sizes
from .model_error import ModelError, step_size

# The share of a step by which even a correct model's flow map may be off.
_FLOW_ERROR = 1e-3
# A state that moves much in a period errs more: this share of its move is added to its typical step.
_MOVE_SHARE = 0.3


def remembered(plant: Plant) -> dict[Node, Node]:
    """The memories of change(...) that outputs and constraints read. They are estimated as further states."""
    used = set(free_variables([*plant.system.output_nodes.values(), *plant.constraints]))
    for memory, formula in reversed(plant.task.previous.items()):
        used.update(free_variables([formula]) if memory in used else ())
    return {memory: formula for memory, formula in plant.task.previous.items() if memory in used}


class Linearisation(Expansion):
    """Set `path` and `point`, and each row's `inputs`, `setpoints` and `clock` (at its start), before evaluating.

    A parameter that is marked `logarithmic` stands in z by its logarithm. `values` is z with that undone.
    """

    def __init__(self, work: Workspace, plant: Plant, error: ModelError, rows: int) -> None:
        self.plant, self._error, task = plant, error, plant.task
        self.memories = remembered(plant)
        self._states = [*task.states, *self.memories]
        self._modelled = [*self._states, *task.parameters]
        estimated = [*self._modelled, *error.weights]
        sizes = Sizes(*map(len, (self._states, self._modelled, estimated, task.inputs, plant.system.outputs)))
        super().__init__(work, sizes, rows)
        self._held = [*task.inputs, *task.setpoints, CLOCK]
        self._arguments = work.array("arguments", rows, sizes.estimated + len(self._held))
        self.held = self._arguments[:, sizes.estimated :]
        self.inputs, self.setpoints = self.held[:, : sizes.inputs], self.held[:, sizes.inputs : -1]
        self.clock = self.held[:, -1]
        self.logarithmic, self.values, self.value_slopes = (
            work.array(name, sizes.estimated) for name in ("logarithmic", "values", "value_slopes")
        )
        self._flow = plant.flow_call(
            [*estimated, *self._held], self._ends, [*estimated, *task.inputs], whole=True, lanes=1
        )
        self._sensors = self.at_end_of_period(list(plant.system.output_nodes.values()))
        names = [*plant.system.states, *[None] * len(self.memories), *plant.system.parameters]
        self.drift = np.array([task.spec.drift.get(name or "", 0.0) for name in names])

    @procedure
    def take_point(self) -> None:
        """Call after `point` has changed beyond its states."""
        self.values[:] = each(lambda z, is_log: if_less(0, is_log, apply("exp", z), z), self.point, self.logarithmic)
        self.value_slopes[:] = each(lambda value, is_log: if_less(0, is_log, value, 1), self.values, self.logarithmic)

    @procedure
    def propagate(self, first: Index, last: Index) -> Node:
        """The transitions from row `first` to row `last`. Gives how many lay outside the flow map's domain."""
        n, modelled, estimated = self.sizes.states, self.sizes.modelled, self.sizes.estimated
        with loop(first + 1, last + 1) as k:
            self._arguments[k, :n] = self.path[k - 1]
            self._arguments[k, n:estimated] = self.values[n:]
        rows, scales, own = slice(first + 1, last + 1), self.plant.scales, len(self.plant.task.states)
        outside = self._flow(self._arguments[rows], self.following[rows], self.slopes[rows])
        with loop(first + 1, last + 1) as k:
            end = self.following[k, :own]
            sizes = each(step_size, end, scales.steps, scales.positive)
            self.step_sizes[k, :own] = sizes + _MOVE_SHARE * abs(end - self.path[k - 1, :own])
            self.transition[k, :, n:modelled] *= self.value_slopes[n:modelled]
            self.process_noise[k] = (table(self.drift) / self.value_slopes[:modelled]) ** 2 if self.drift.any() else 0
            self.process_noise[k, :n] += (_FLOW_ERROR * self.step_sizes[k]) ** 2
        return outside

    def stand_still(self, k: Index) -> None:
        """Makes row k a period of no length, such as the one that ends with an episode's first observation."""
        self.slopes[k], self.process_noise[k], self.step_sizes[k] = 0, 0, 0
        self.transition[k, :, : self.sizes.states].diagonal()[:] = 1
        self.following[k] = self.path[k - 1]
        self.clock[k] -= self.plant.task.period

    def remember(self, k: Index) -> None:
        """Sets the memories at the end of row k, from the path at its start."""
        n, modelled = self.sizes.states, self.sizes.modelled
        if self.memories:
            given = [*self.path[k - 1], *self.values[n:modelled], *self.held[k]]
            values = dict(zip([*self._modelled, *self._held], given, strict=True))
            self.path[k, n - len(self.memories) :] = substitute(list(self.memories.values()), values)

    @procedure
    def sense(self, first: Index, last: Index) -> None:
        """The outputs of the rows after `first`, up to `last`."""
        self.evaluate(self._sensors, slice(first + 1, last + 1), self.outputs, self.output_slopes)

    def evaluate(self, program: Program, rows: slice, values: Array, slopes: Array) -> None:
        """Runs a program of `at_end_of_period` on the path."""
        parameters = slice(self.sizes.states, self.sizes.modelled)
        given = {"x": self.path[rows], "held": self.held[rows]}
        given |= {"theta": self.values[parameters], "scale": self.value_slopes[parameters]}
        run(program, given, {"values": values[rows], "slopes": slopes[rows]}, lanes=1)

    def at_end_of_period(self, formulas: Sequence[Node]) -> Program:
        """Their values, and their slopes in the states and the parameters as these stand in z."""
        task = self.plant.task
        formulas = substitute(formulas, {CLOCK: CLOCK + task.period})
        scales = variables("scale", len(task.parameters))
        factors = [*[ONE] * len(self._states), *scales]
        slopes = [
            dot([a], [b]) for row in jacobian(formulas, self._modelled) for a, b in zip(factors, row, strict=True)
        ]
        inputs = {"x": self._states, "held": self._held, "theta": task.parameters, "scale": scales}
        return Program(inputs, {"values": formulas, "slopes": slopes})

    def _ends(self, end: Sequence[Node]) -> list[Node]:
        following = substitute(self._error.corrected(end), {ELAPSED: self.plant.task.period})
        return [*following, *self.memories.values()]
