"""How much work one control step may do. It is counted in operations and never in time, so that runs repeat."""

import math

from ...surrogate.model.task import Task
from ...surrogate.symbolic.graph import Condition, Node, minimum
from ...surrogate.symbolic.procedure import Workspace, when

# Without `iterations`, a step stops after this many, at this multiple of the mean work of the steps before it, or at
# this many operations, which take about 20 ms.
DEFAULT_ITERATIONS, _MEANS, _MOST_OPERATIONS = 25, 6.0, 6e7
# The mean starts as if this share of an episode had passed in steps of the least work, since most of the rest may.
_QUIET_SHARE = 0.25


class Budget:
    """`reserved` iterations of each step are set aside, and `allows` never grants them."""

    def __init__(self, work: Workspace, task: Task, reserved: int) -> None:
        self._steps, self.is_fixed = task.spec.steps, task.spec.iterations is not None
        self.most_iterations = DEFAULT_ITERATIONS if task.spec.iterations is None else task.spec.iterations - reserved
        self.iterations, self._allowed = work.array("iterations"), work.array("work allowed")
        self._spent, self._last_iteration = work.array("work spent"), work.array("work of the last iteration")
        self._mean, self._counted = work.array("mean work"), work.array("steps in the mean")

    def reset(self, least_work: float) -> None:
        self._mean.value, self._counted.value = least_work, _QUIET_SHARE * self._steps
        self._allowed.value = math.inf

    def begin_step(self, is_first: Condition) -> None:
        """Only `iterations` bounds the first step of an episode."""
        self.iterations.value = self._spent.value = self._last_iteration.value = 0
        if not self.is_fixed:
            self._allowed.value = is_first.choose(math.inf, minimum(_MEANS * self._mean.value, _MOST_OPERATIONS))

    def end_step(self) -> None:
        with when(self._allowed.value < math.inf):
            self._counted.value = counted = minimum(self._counted.value + 1, self._steps)
            self._mean.value += (self._spent.value - self._mean.value) / counted

    def left(self) -> Node:
        return self._allowed.value - self._spent.value

    def allows(self, share: Node | float = 1.0) -> Condition:
        """Whether one more iteration, as dear as the last, would stay within this share of the step's budget."""
        counted = self.iterations.value + 0.5 < share * self.most_iterations
        return counted & (self._spent.value + self._last_iteration.value < share * self._allowed.value)

    def begin_iteration(self) -> Node:
        self.iterations.value += 1
        return self._spent.value

    def end_iteration(self, begun: Node) -> None:
        self._last_iteration.value = self._spent.value - begun

    def charge(self, operations: Node | float) -> None:
        self._spent.value += operations
