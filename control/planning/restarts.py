"""Looks for better local optima: a candidate plan from random commands is improved beside the plan in use."""

import enum

from ...surrogate.symbolic.graph import Condition, Node, condition, maximum, minimum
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

# After the regulator's start, an episode tries this many more, or the fewer if all of those end alike.
_FEWEST_STARTS, _MOST_STARTS = 4, 12
# Steps between later starts. The pause is short in a transient with several optima, and else doubles up to a limit,
# which is far higher as long as no start has ever ended differently.
_SHORT_PAUSE, _LONGEST_PAUSE, _LONGEST_PAUSE_IF_ALIKE = 2, 32, 256
# The share of later starts that come from the linear regulator.
_REGULATED = 0.2
# New choices come into view at the far end of the horizon, so this share of the others draws only the plan's tail.
_KEEPING_HEAD = 0.5
# Steps for which a candidate that is due gives way to the plan in use, and its iterations before it may be given up.
_PATIENCE, _TRIAL_ITERATIONS = 3, 4
# Two plans are alike if their costs differ by less than this share.
_TIE = 2e-3
# The range of the mean number of changes in a random start: from a single push to several swings.
_CHANGES = 2, 10
# A candidate is dropped if it leaves the flow map's ranges for this share of its stages more than the plan in use.
_STRAYING = 0.25


class _Start(enum.IntEnum):
    REGULATOR = enum.auto()
    REST = enum.auto()
    RANDOM = enum.auto()
    TAIL = enum.auto()


def _is(kind: Node, start: _Start) -> Condition:
    return abs(kind - int(start)) < 0.5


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

    def is_starved(self) -> Condition:
        """Whether the plan in use has long left no work for a candidate that is due."""
        return self._waited.value > self._pause.value + _PATIENCE

    @procedure
    def search(self) -> None:
        """A whole multistart at once, outside the budget."""
        sqp = self._sqp
        sqp.start_from_regulator()
        sqp.improve(float(DEFAULT_ITERATIONS), 0.0, 0.0)
        self.reset()
        with loop(_MOST_STARTS) as start:
            self.running.value = 0
            self._contest(0.0, start.equals(0).choose(_Start.REST, _Start.RANDOM))
            with when((start + 1 >= _FEWEST_STARTS) & ~(self._several_optima.value > 0)):
                leave()
        self.running.value, self._pause.value = 0, (self._several_optima.value > 0).choose(1, _LONGEST_PAUSE)

    def explore(self, share: float, surprised: Condition) -> None:
        """Works on the candidate while this `share` of the step's budget lasts.

        A plan that has become dearer than expected may no longer be the best, so that shortens the pause.
        """
        waited, pause, uniform = self._waited.value, self._pause.value, self._generator.uniform
        self._waited.value = maximum(waited + 1, surprised.choose(minimum(waited + _LONGEST_PAUSE, pause), 0))
        with when((self._waited.value + 0.5 > pause) & self._sqp.budget.allows(share)):
            drawn = (uniform() < _KEEPING_HEAD).choose(_Start.TAIL, _Start.RANDOM)
            self._contest(share, (uniform() < _REGULATED).choose(_Start.REGULATOR, drawn))

    @procedure
    def _contest(self, share: Node | float, kind: Node) -> None:
        """Improves the candidate, or a new one of this kind. It replaces the plan as soon as it is clearly better.

        With no `share` of the budget, it is improved to the end.
        """
        sqp, plan, iterations = self._sqp, self._sqp.plan, self._sqp.budget.iterations
        incumbent, counted = plan.merit.value, iterations.value
        copy_plan(plan, self._spare)
        with when(self.running.value):
            copy_plan(self.candidate, plan)
            sqp.rollout.follow()
        with otherwise():
            self._start(kind)
        before = sqp.penalised_cost(plan.path)
        # A start that runs out of the flow map's ranges would be iterated on the solver, at many times the work.
        strays = plan.path.outside.value > self._spare.path.outside.value + _STRAYING * sqp.model.stages
        with when(~strays):
            sqp.improve(condition(share).choose(1, DEFAULT_ITERATIONS), DEFAULT_ITERATIONS - self._age.value, share)
        cost, done, converged = sqp.penalised_cost(plan.path), iterations.value - counted, plan.converged.value > 0
        self._age.value = age = self._age.value + done
        alike = abs(cost - incumbent) < _TIE * (0.5 + minimum(minimum(abs(cost), abs(incumbent)), sqp.model.stages))
        wins = (cost < incumbent) & (converged | ~alike)
        # At its present pace, it would not catch up in the iterations that it has left.
        pace, behind = (before - plan.merit.value) / done, plan.merit.value - incumbent
        lags = (age > _TRIAL_ITERATIONS) & (pace * (DEFAULT_ITERATIONS - age) < behind)
        ended = wins | converged | lags | strays | (age + 0.5 > DEFAULT_ITERATIONS) | ~is_finite(cost)
        self.running.value, self._waited.value = ~ended, self._pause.value
        with when(~wins):
            copy_plan(plan, self.candidate)
            copy_plan(self._spare, plan)
        with when(ended):
            self._schedule(~alike & (wins | converged), alike)

    def _schedule(self, differs: Condition, alike: Condition) -> None:
        self._several_optima.value = several = differs | (self._several_optima.value > 0)
        doubled = minimum(2 * self._pause.value, several.choose(_LONGEST_PAUSE, _LONGEST_PAUSE_IF_ALIKE))
        self._pause.value = (several & ~alike & (self._sqp.plan.variation.value > 1)).choose(_SHORT_PAUSE, doubled)
        self._waited.value = 0

    def _start(self, kind: Node) -> None:
        sqp, stages = self._sqp, self._sqp.model.stages
        self._age.value = 0
        with when(_is(kind, _Start.REGULATOR)):
            sqp.start_from_regulator()
        with otherwise():
            first = as_index(_is(kind, _Start.TAIL).choose(self._generator.uniform() * stages, 0), stages)
            self._draw_commands(first)
            with when(_is(kind, _Start.REST)):
                sqp.plan.path.points[:, sqp.model.states :] = sqp.form.task.rest
            sqp.start_afresh(first)
            sqp.rollout.follow()

    def _draw_commands(self, first: Index) -> None:
        """Piecewise constant, with half of the values at a bound."""
        form, uniform = self._sqp.form, self._generator.uniform
        commands = self._sqp.plan.path.points[:, len(form.state) :]
        chance = (_CHANGES[0] + (_CHANGES[1] - _CHANGES[0]) * uniform()) / form.stages
        with loop(first, form.stages) as k:
            with when((uniform() < chance) | k.equals(first)), loop(len(form.commands)) as i:
                share = minimum(maximum(2 * uniform() - 0.5, 0), 1)
                commands[k, i] = table(form.low)[i] + share * table(form.widths)[i]
            with otherwise():
                commands[k] = commands[k - 1]
