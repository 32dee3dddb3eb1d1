"""Looks for better local optima: a candidate plan from random commands is improved beside the plan in use."""

from ...surrogate.symbolic.graph import Condition, Node, maximum, minimum
from ...surrogate.symbolic.procedure import (
    Index,
    Workspace,
    as_index,
    is_finite,
    leave,
    loop,
    otherwise,
    procedure,
    table,
    when,
)
from .budget import DEFAULT_ITERATIONS
from .generator import Generator
from .sqp import SQP
from .trajectory import Plan, copy_plan

# An episode begins with this many starts, or with the fewer if all of those end alike.
_FEWEST_STARTS, _MOST_STARTS = 4, 12
# Steps between later starts. The pause is short in a transient with several optima, and else doubles up to a limit,
# which is far higher as long as no start has ever ended differently.
_SHORT_PAUSE, _LONGEST_PAUSE, _LONGEST_PAUSE_IF_ALIKE = 2, 32, 256
# The share of later starts that come from the linear regulator.
_REGULATED = 0.2
# New choices come into view at the far end of the horizon, so this share of the others draws only the plan's tail.
_KEEPING_HEAD = 0.5


class Restarts:
    def __init__(self, work: Workspace, sqp: SQP, spare: Plan, generator: Generator) -> None:
        self._sqp, self._spare, self._generator = sqp, spare, generator
        self.candidate = sqp.new_plan(work, "candidate")
        self.running, self._age = work.array("candidate running"), work.array("candidate's iterations")
        self._pause, self._waited = work.array("pause"), work.array("steps waited")
        self._several_optima = work.array("several optima")

    def reset(self) -> None:
        self.running.value = self._waited.value = self._several_optima.value = 0
        self._pause.value = _SHORT_PAUSE

    def wants_work(self) -> Condition:
        return (self.running.value > 0) | (self._waited.value + 0.5 > self._pause.value)

    def count_step(self, surprised: Condition) -> None:
        """A plan that has become dearer than expected may no longer be the best."""
        self._waited.value += surprised.choose(_LONGEST_PAUSE, 1)

    @procedure
    def search(self) -> None:
        """A whole multistart at once, outside the budget."""
        sqp = self._sqp
        sqp.start_from_regulator()
        sqp.improve(float(DEFAULT_ITERATIONS), 0.0, 0.0)
        self.reset()
        with loop(_MOST_STARTS) as start:
            self.running.value = 0
            self._contest(float(DEFAULT_ITERATIONS), 0.0, start.equals(0).choose(1, 0))
            with when((start + 1 >= _FEWEST_STARTS) & ~(self._several_optima.value > 0)):
                leave()
        self.running.value, self._pause.value = 0, (self._several_optima.value > 0).choose(1, _LONGEST_PAUSE)

    def explore(self, share: float) -> None:
        """Works on the candidate while this `share` of the step's budget lasts."""
        with when(self.wants_work() & self._sqp.budget.allows(share)):
            self._contest(0.0, share, 0.0)

    @procedure
    def _contest(self, least: Node | float, share: Node | float, from_rest: Condition | float) -> None:
        """Improves the candidate, or a new one, and lets it replace the plan as soon as it is clearly better."""
        sqp, plan, budget = self._sqp, self._sqp.plan, self._sqp.budget
        incumbent = sqp.penalised_cost(plan.path)
        copy_plan(plan, self._spare)
        with when(self.running.value):
            copy_plan(self.candidate, plan)
            sqp.rollout.follow()
        with otherwise():
            self._start(least, from_rest)
        before = budget.iterations.value
        sqp.improve(least, DEFAULT_ITERATIONS - self._age.value, share)
        self._age.value += budget.iterations.value - before
        cost = sqp.penalised_cost(plan.path)
        alike = abs(cost - incumbent) < 1e-3 + 2e-3 * minimum(minimum(abs(cost), abs(incumbent)), sqp.model.stages)
        ended = (plan.converged.value > 0) | (self._age.value + 0.5 > DEFAULT_ITERATIONS) | ~is_finite(cost)
        wins = (cost < incumbent) & ((plan.converged.value > 0) | ~alike)
        differs = ~alike & (wins | (plan.converged.value > 0))
        self.running.value = ~(ended | wins)
        with when(~wins):
            copy_plan(plan, self.candidate)
            copy_plan(self._spare, plan)
        with when(ended | wins):
            self._schedule(differs)

    def _schedule(self, differs: Condition) -> None:
        self._several_optima.value = several = differs | (self._several_optima.value > 0)
        doubled = minimum(2 * self._pause.value, several.choose(_LONGEST_PAUSE, _LONGEST_PAUSE_IF_ALIKE))
        self._pause.value = (differs & (self._sqp.plan.variation.value > 1)).choose(_SHORT_PAUSE, doubled)
        self._waited.value = 0

    def _start(self, searching: Node | float, from_rest: Condition | float) -> None:
        sqp, uniform = self._sqp, self._generator.uniform
        self._age.value = 0
        with when((uniform() < _REGULATED) & ~(searching > 0)):
            sqp.start_from_regulator()
        with otherwise():
            keeps_head = (uniform() < _KEEPING_HEAD) & ~(searching > 0)
            first = as_index(keeps_head.choose(uniform() * sqp.model.stages, 0), sqp.model.stages)
            self._draw_commands(first)
            with when(from_rest):
                sqp.plan.path.points[:, sqp.model.states :] = sqp.form.task.rest
            sqp.start_afresh(first)
            sqp.rollout.follow()

    def _draw_commands(self, first: Index) -> None:
        """One to six pieces on average, each constant, and half of their values at a bound."""
        form, uniform = self._sqp.form, self._generator.uniform
        commands = self._sqp.plan.path.points[:, len(form.state) :]
        chance = (1 + 5 * uniform()) / form.stages
        with loop(first, form.stages) as k:
            with when((uniform() < chance) | k.equals(first)), loop(len(form.commands)) as i:
                share = minimum(maximum(2 * uniform() - 0.5, 0), 1)
                commands[k, i] = table(form.low)[i] + share * table(form.widths)[i]
            with otherwise():
                commands[k] = commands[k - 1]
