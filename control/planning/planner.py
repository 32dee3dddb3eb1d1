"""One step of model predictive control, as procedures on a workspace."""

import functools
from typing import NamedTuple

import numpy as np

from ...surrogate.model.arguments import ELAPSED
from ...surrogate.symbolic.graph import Condition, Node, apply, constant, if_less, maximum, minimum, substitute
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Workspace,
    as_index,
    each,
    is_finite,
    largest,
    loop,
    otherwise,
    procedure,
    table,
    total,
    when,
)
from ..plant.plant import TOLERANCE, Plant
from .budget import DEFAULT_ITERATIONS, Budget
from .formulation import Correction, Formulation
from .generator import Generator
from .levels import Rounding, iterations_per_branch
from .problem import Problem
from .restarts import Restarts
from .sqp import SQP
from .trajectory import Plan, copy_plan, shift

# Shares of a step's budget: for the plan while a candidate waits, and for both while new margins may still need some.
_PLAN_SHARE, _EXPLORING_SHARE = 0.5, 0.8
# Fewer iterations a step than this leave none for a candidate.
_FEWEST_TO_EXPLORE = 4
# A plan's end is blocked this deep into an obstacle, in typical sizes. It steps aside by this share of its commands.
_BLOCKED, _SIDESTEP = 0.01, 0.25


class Report(NamedTuple):
    """The status of the last step. See `mpc.Status`."""

    converged: Array
    stalled: Array
    left_domain: Array
    iterations: Array
    cost: Array
    unmet: Array
    at_risk: Array


class Planner:
    """A step writes `given`, and calls `begin`, `improve`, `explore` and `finish`. The result is in `action`.

    After `begin` the caller may write `margins`, as often as it likes, each time before `improve`.
    """

    def __init__(self, plant: Plant, work: Workspace, correction: Correction | None = None) -> None:
        self.plant, self.form = plant, Formulation(plant, correction)
        form, task = self.form, plant.task
        self._problem = problem = Problem(work, form)
        self._budget = Budget(work, task, reserved=2 * len(task.levels) * iterations_per_branch(task))
        self._sqp = sqp = SQP(work, problem, self._budget)
        self._generator, self._spare = Generator(work), sqp.new_plan(work, "spare")
        self._restarts = Restarts(work, sqp, self._spare, self._generator)
        self._rounding = Rounding(work, sqp, self._spare) if task.levels else None
        self._explores = self._budget.most_iterations >= _FEWEST_TO_EXPLORE
        # The first step's search can be done beforehand if the start is known, and must be if the work is fixed.
        rng = np.random.default_rng(0)
        starts = task.draw_starts(rng, task.draw_parameters(rng, 8))
        self.prepares = self._budget.is_fixed or not np.ptp(starts, axis=0).any()

        self.stages, self.constraint_names = form.stages, form.constraint_names
        self.given, self.margins, self.arrival = problem.given, problem.margins, problem.arrival
        self.lower, self.upper, self.points = problem.lower, problem.upper, sqp.plan.path.points
        self.action, self.steps = work.array("action", len(form.commands)), work.array("steps planned")
        count = len(form.constraint_names)
        self.status = Report(
            converged=work.array("converged"),
            stalled=work.array("stalled"),
            left_domain=work.array("left domain"),
            iterations=work.array("iterations done"),
            cost=work.array("cost"),
            unmet=work.array("unmet", count),
            at_risk=work.array("at risk", count),
        )
        self._worst = work.array("worst excess", form.stages, count)
        self._was_surprised = work.array("was surprised")
        self._has_defaults, self._last_cost = work.array("has defaults"), work.array("last merit")

    def state(self, k: Index | int) -> Array:
        return self.points[k, : len(self.given.x)]

    def commands(self, k: Index | int) -> Array:
        return self.points[k, len(self.form.state) :]

    def inputs(self, k: Index | int) -> list[Node]:
        """The controls and the disturbances, as they arrive in stage k."""
        form = self.form
        values = dict(zip(form.point, self.points[k], strict=True)) | {ELAPSED: constant(form.task.period)}
        controls = self._problem.at_parameters(substitute(list(form.arriving().values()), values))
        return [*controls, *self._problem.signals[k, 2 : 2 + len(form.task.disturbances)]]

    def setpoints(self, k: Index | int) -> Array:
        return self.given.forecast[k, len(self.form.task.disturbances) :]

    def excess(self, k: Index | int, constraint: Index | int) -> Node:
        """The constraint's worst value in stage k, in typical sizes and with its margin."""
        return self._worst[k, constraint]

    def can_iterate(self) -> Condition:
        return self._budget.allows()

    @procedure
    def reset(self, seed: Node | float) -> None:
        """Forgets the plan. The forecast stays. With `prepares`, plans from the given state and parameters."""
        with when(~(self._has_defaults.value > 0)):
            self._problem.fill_defaults()
            self._sqp.fill_constants()
            self._has_defaults.value = 1
        self._generator.reset(seed)
        self._budget.reset(self._sqp.least_work())
        self._restarts.reset()
        self.margins[:] = self.steps.value = self._was_surprised.value = 0
        self.action[:] = self.given.applied[:] = self.plant.task.rest
        self.given.clock.value = self.plant.system.t0
        if self.prepares:
            self._problem.load(1.0)
            self._restarts.search()

    @procedure
    def begin(self) -> None:
        """Moves the plan on to the given state."""
        sqp, restarts, first = self._sqp, self._restarts, self.steps.value < 1
        self._problem.load(first)
        self._budget.begin_step(first)
        sqp.successes.value = 0
        with when(first):
            self._begin_episode()
        with otherwise():
            self._move_on(sqp.plan)
            with when(restarts.running.value):
                self._move_on(restarts.candidate)
            # The damping that one step's problem needed should not cripple the next.
            sqp.plan.damping.value = minimum(sqp.plan.damping.value, (sqp.plan.converged.value > 0).choose(0.1, 10))
            sqp.rollout.follow()
        with when(~is_finite(sqp.plan.path.cost.value)):
            sqp.start_from_regulator()
        self._publish()
        self._sidestep()

    def _move_on(self, plan: Plan) -> None:
        shift(plan, self._sqp.model)
        self._unwrap(plan.path.points)

    def _begin_episode(self) -> None:
        """A prepared plan is kept if the start is about the one that it was made for."""
        sqp = self._sqp
        if not self.prepares:
            self._restarts.search()
            return
        self._unwrap(self.points)
        distance = largest(abs(self.given.x - self.state(0)) / self.plant.scales.steps)
        prepared = sqp.plan.path.cost.value
        sqp.rollout.follow()
        if not self._budget.is_fixed:
            with when(~((distance < 0.5) & (abs(sqp.plan.path.cost.value - prepared) < 1 + 0.1 * abs(prepared)))):
                self._restarts.search()

    @procedure
    def _unwrap(self, points: Array) -> None:
        """An angle that the caller has wrapped must not look like a jump."""
        for i, period in self.plant.periods.items():
            turns = apply("floor", (self.given.x[i] - points[0, i]) / period + 0.5)
            with when(abs(turns) > 0):
                points[:, i] += period * turns

    def _sidestep(self) -> None:
        """Nudges the second half of a plan whose end has run into an obstacle.

        Head-on, the constraint's slopes favour neither side, and the only way out that they show is to stop short.
        """
        form, plan, half = self.form, self._sqp.plan, self.stages // 2
        obstacles = form.obstacles()
        if not obstacles:
            return
        blocked = functools.reduce(maximum, (self.excess(self.stages - 1, c) for c in obstacles)) > _BLOCKED
        with when(blocked & ~((plan.constrained.value > 0) & (self._was_surprised.value < 1))):
            with loop(len(form.commands)) as i:
                nudge = (self._generator.uniform() < 0.5).choose(_SIDESTEP, -_SIDESTEP) * table(form.widths)[i]
                self.points[half:, len(form.state) + i] += nudge
            self._sqp.rollout.follow()
            self._publish()

    @procedure
    def improve(self) -> None:
        """With the present margins. All the calls of a step share its budget, and the first iterates at least once."""
        sqp, is_first = self._sqp, self._budget.iterations.value < 1
        if self.form.inequalities:
            sqp.rollout.add_margins(sqp.plan.path)
        share = (is_first & self._restarts.is_starved()).choose(_PLAN_SHARE, 1) if self._explores else 1.0
        least = is_first.choose(1, 0)
        if not self._budget.is_fixed:
            # The first step of an episode is free to converge.
            least = if_less(self.steps.value, 1, DEFAULT_ITERATIONS, least)
        sqp.improve(least, float(self._budget.most_iterations), share)
        self._publish()

    @procedure
    def explore(self) -> None:
        """Gives what is left of the budget to a restart, if one is due."""
        sqp = self._sqp
        surprised = sqp.is_dearer(sqp.plan.merit.value, self._last_cost.value) & (self.steps.value > 0)
        self._was_surprised.value = surprised
        if self._explores:
            self._restarts.explore(_EXPLORING_SHARE if self.form.hard else 1.0, surprised)
            self._publish()
        self._last_cost.value = sqp.plan.merit.value

    @procedure
    def try_action(self, action: Array) -> None:
        """Plans again with the action fixed, and keeps that plan unless it breaks a constraint more."""
        sqp, broken = self._sqp, maximum(self._largest_breach(), TOLERANCE)
        copy_plan(sqp.plan, self._spare)
        for i in range(len(self.action)):
            stage = as_index(self.arrival[i])
            value = self._rounding.away_from(i, self.commands(stage)[i], action[i]) if self._rounding else action[i]
            self.lower[stage, i] = self.upper[stage, i] = value
        sqp.rollout.follow()
        sqp.improve(0.0 if self._budget.is_fixed else 2.0, float(DEFAULT_ITERATIONS), 1.0)
        with when(~(is_finite(sqp.plan.path.cost.value) & (self._largest_breach() <= broken))):
            copy_plan(self._spare, sqp.plan)
            for i in range(len(self.action)):
                stage = as_index(self.arrival[i])
                self.lower[stage, i], self.upper[stage, i] = self.form.low[i], self.form.high[i]
        self._publish()

    def _largest_breach(self) -> Node:
        self._breaches(self.status.unmet)
        return largest(self.status.unmet)

    @procedure
    def _breaches(self, worst: Array) -> None:
        """Each constraint's worst value along the plan, without its margin."""
        path, form = self._sqp.plan.path, self.form
        worst[:] = -np.inf
        for r, item in enumerate(form.inequalities):
            if item.constraint is not None:
                value = largest(path.ends[:, r])
                if r < form.watched:
                    value = maximum(value, largest(path.checks[:, :, r]))
                worst[item.constraint] = maximum(worst[item.constraint], value)

    @procedure
    def _publish(self) -> None:
        path, form = self._sqp.plan.path, self.form
        self._worst[:] = -np.inf
        for r, item in enumerate(form.inequalities):
            if item.constraint is not None:
                self._worst[:, item.constraint] = each(maximum, self._worst[:, item.constraint], path.excess[:, r])
            if r < form.watched:
                with loop(form.stages) as k:
                    within = largest(form.between_samples(path.excess[k])[:, r])
                    self._worst[k, item.constraint] = maximum(self._worst[k, item.constraint], within)

    @procedure
    def finish(self) -> None:
        """Fills `action` and `status`, and moves the clock's data on."""
        form, sqp, status, path = self.form, self._sqp, self.status, self._sqp.plan.path
        status.converged.value = sqp.plan.converged.value
        if self._rounding:
            self._rounding.round_action()
            self._publish()
        for i in range(len(self.action)):
            self.action[i] = self.commands(as_index(self.arrival[i]))[i]
        is_valid = is_finite(path.cost.value)
        status.stalled.value = ~(is_valid & (sqp.successes.value > 0))
        status.left_domain.value, status.iterations.value = path.outside.value > 0, self._budget.iterations.value
        soft = [total(each(maximum, path.ends[:, r], 0)) * form.inequalities[r].price for r in form.soft]
        status.cost.value = is_valid.choose(sum(soft, path.cost.value) * self.plant.scales.cost, np.inf)
        self._breaches(status.unmet)
        with loop(len(status.unmet)) as c:
            status.unmet[c] = unmet = ~is_valid | (status.unmet[c] > TOLERANCE)
            status.at_risk[c] = unmet | (largest(self._worst[:, c]) > TOLERANCE)
        self._budget.end_step()
        self._problem.advance(self.points[1, : len(form.state)])
        self.steps.value += 1
