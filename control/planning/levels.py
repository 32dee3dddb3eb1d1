"""Inputs that take only a few levels. The plan is relaxed, and its first commands are chosen by branching."""

from itertools import pairwise

from ...surrogate.model.task import Task
from ...surrogate.symbolic.graph import Node, constant, if_less
from ...surrogate.symbolic.procedure import Index, Workspace, as_index, local, loop, procedure, when
from .sqp import SQP
from .trajectory import Plan, copy_plan

# A branch starts next to the relaxed optimum, and needs few iterations.
_ITERATIONS = 3


def iterations_per_branch(task: Task) -> int:
    """With none, a branch is judged by the relaxed plan's feedback alone."""
    if task.spec.iterations is None or not task.levels:
        return _ITERATIONS
    return min(_ITERATIONS, (task.spec.iterations - 1) // (2 * len(task.levels)))


class Rounding:
    def __init__(self, work: Workspace, sqp: SQP, spare: Plan) -> None:
        self._sqp, self._relaxed, self._best = sqp, spare, sqp.new_plan(work, "best branch")
        self._levels = {i: levels.tolist() for i, levels in sqp.form.task.levels.items()}

    def neighbours(self, i: int, value: Node) -> tuple[Node, Node]:
        """The levels below and above. They are the same if the value is all but a level."""
        levels, slack = self._levels[i], 1e-3 * self._sqp.form.widths[i] / len(self._levels[i])
        below, above = constant(levels[0]), constant(levels[0])
        for lower, higher in pairwise(levels):
            below, above = if_less(higher - slack, value, higher, below), if_less(lower + slack, value, higher, above)
        return below, above

    def away_from(self, i: int, planned: Node, value: Node) -> Node:
        """`value`, rounded to the side on which it lies from `planned`."""
        return if_less(value, planned, *self.neighbours(i, value)) if i in self._levels else value

    def round_action(self) -> None:
        problem, n = self._sqp.problem, self._sqp.model.states
        for i in self._levels:
            stage = as_index(problem.arrival[i])
            self._branch(stage, as_index(float(i)), *self.neighbours(i, self._sqp.plan.path.points[stage, n + i]))

    @procedure
    def _branch(self, stage: Index, i: Index, below: Node, above: Node) -> None:
        """Plans again with the command at either level, and leaves it pinned at the better one."""
        sqp, problem = self._sqp, self._sqp.problem
        iterations = if_less(below, above, iterations_per_branch(sqp.form.task), 0)
        lowest, chosen = local(), local()
        copy_plan(sqp.plan, self._relaxed)
        with loop(as_index(if_less(below, above, 2, 1))) as side:
            problem.lower[stage, i] = problem.upper[stage, i] = level = side.equals(0).choose(below, above)
            copy_plan(self._relaxed, sqp.plan)
            sqp.rollout.follow()
            sqp.improve(iterations, 0.0, 0.0)
            cost = sqp.penalised_cost(sqp.plan.path)
            with when(side.equals(0) | (cost < lowest.value)):
                lowest.value, chosen.value = cost, level
                copy_plan(sqp.plan, self._best)
        copy_plan(self._best, sqp.plan)
        problem.lower[stage, i] = problem.upper[stage, i] = chosen.value
