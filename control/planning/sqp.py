"""Improves a plan by sequential quadratic programming, simulating each trial step under feedback (iterative LQR)."""

import math

import numpy as np

from ...surrogate.symbolic.graph import Condition, Node, apply, maximum, minimum
from ...surrogate.symbolic.procedure import (
    Workspace,
    accumulate,
    is_finite,
    largest,
    leave,
    local,
    loop,
    procedure,
    vector_loop,
    when,
)
from ..plant.plant import TOLERANCE
from .budget import DEFAULT_ITERATIONS, Budget
from .interior_point import InteriorPoint
from .linearisation import Linearisation
from .problem import Problem
from .riccati import Quadratic
from .rollout import Rollout, weighted_excess
from .trajectory import Plan, Trajectory, new_plan

# Levenberg-Marquardt damping, in typical stage costs for a step across an input's whole range.
_LEAST_DAMPING, _DAMPING_AFTER_FAILURE, _HOPELESS_DAMPING = 1e-9, 1e-3, 1e3
# The line search tries this many lengths, each this share of the last, until one brings this share of its promise.
_TRIALS, _BACKTRACK, _SUFFICIENT = 6, 0.4, 0.05
# A plan has converged if a step promises less than this share of its variation, plus this much.
_RELATIVE_GAIN, _ABSOLUTE_GAIN = 1e-4, 1e-6


class SQP:
    """Everything here works on `plan`. To improve another plan, exchange the two."""

    def __init__(self, work: Workspace, problem: Problem, budget: Budget) -> None:
        self.form = form = problem.form
        self.problem, self.budget = problem, budget
        rows = len(form.inequalities) + form.watched
        self.model = model = Quadratic(work, form.stages, len(form.state), len(form.commands), rows)
        self.plan = self.new_plan(work, "plan")
        self.rollout = Rollout(work, problem, self.plan, budget)
        self._linearisation = Linearisation(problem, self.plan, model, budget)
        self._interior_point = InteriorPoint(work, model)
        self._ends = work.array("ends", form.stages, len(form.state) + len(form.inequalities))
        # Of each inequality in the merit function.
        self._weights = work.array("merit weights", form.stages, rows)
        # Counts the iterations that took a step, or found that none was needed.
        self.successes = work.array("successes")

    def new_plan(self, work: Workspace, name: str) -> Plan:
        return new_plan(work, name, self.form, self.model)

    def fill_constants(self) -> None:
        form, prices = self.form, self._interior_point.prices
        if form.inequalities:
            prices.general[:] = np.array(
                [item.price for item in [*form.inequalities, *form.inequalities[: form.watched]]]
            )
            prices.bounds.reshape(-1)[:] = form.penalty
            self.model.bound_slopes[:] = 1 / form.input_units

    def penalised_cost(self, path: Trajectory) -> Node:
        """The measure by which plans are compared: the cost, with each excess at its full price."""
        return weighted_excess(path, self._interior_point.prices.general, TOLERANCE)

    @procedure
    def improve(self, least: Node | float, most: Node | float, share: Node | float) -> None:
        """Iterates until the plan converges: up to `least` times anyway, then within this `share` of the budget."""
        self._weights[:] = 0
        self.plan.converged.value = 0
        with loop(max(self.budget.most_iterations, DEFAULT_ITERATIONS)) as i:
            wanted = (i < least) | ((i < most) & self.budget.allows(share))
            with when(~(wanted & is_finite(self.plan.path.cost.value))):
                leave()
            begun = self.budget.begin_iteration()
            done = self._iterate()
            self.budget.end_iteration(begun)
            with when(done):
                leave()

    def _iterate(self) -> Condition:
        """Returns whether more iterations would be in vain."""
        plan = self.plan
        damping = maximum(plan.damping.value, _LEAST_DAMPING)
        self._linearisation.expand(damping, self._ends)
        promised = self._solve_model()
        settled = abs(promised) < _RELATIVE_GAIN * plan.variation.value + _ABSOLUTE_GAIN
        length = self._search_line(promised, settled)
        # The shorter the step had to be, the more the damping grows.
        raised = maximum(2 * damping / apply("sqrt", maximum(length, 0.05)), _DAMPING_AFTER_FAILURE)
        plan.damping.value = ((length > 0.99) | settled).choose(damping / 5, minimum(raised, 10 * _HOPELESS_DAMPING))
        plan.converged.value = converged = settled & (damping < 1)
        self.successes.value += ((length > 0) | settled).choose(1, 0)
        return converged | (~(length > 0) & (damping > _HOPELESS_DAMPING))

    def _solve_model(self) -> Node:
        """Returns the fall in merit that the step promises."""
        model, plan = self.model, self.plan
        # Most steps meet no inequality but the inputs' bounds, and those need only one sweep.
        model.solve(plan.gains, 0.0)
        self.budget.charge_sweeps(1.0)
        if not model.inequalities:
            return -model.cost_of_step()
        values, reached = model.values.general.reshape(-1), model.reached.general.reshape(-1)
        constrained = largest(reached) > 1e-9
        with when(constrained):
            self.budget.charge_sweeps(self._interior_point.solve(plan.gains, plan.multipliers, plan.constrained.value))
        promised, weights = local(-model.cost_of_step()), self._weights.reshape(-1)
        with vector_loop(len(weights)) as r:
            # Powell's rule: a weight above the multiplier, which comes down only slowly.
            wanted = 1 + constrained.choose(2 * plan.multipliers[r], 0)
            weight = minimum(maximum(wanted, 0.5 * (wanted + weights[r])), self._interior_point.prices.flat[r])
            weights[r] = weight = is_finite(weight).choose(weight, 1)
            accumulate(promised, "sum", weight * (maximum(values[r], 0) - maximum(reached[r], 0)))
        plan.constrained.value = constrained & is_finite(promised.value)
        return promised.value

    def _search_line(self, promised: Node, settled: Condition) -> Node:
        """Armijo's rule on the l1 merit function. Returns the length of the step taken, or 0."""
        rollout, weights = self.rollout, self._weights
        merit, length, taken = weighted_excess(self.plan.path, weights, 0.0), local(1.0), local()
        with loop(_TRIALS):
            rollout.simulate(length.value)
            gained = merit - weighted_excess(rollout.trial, weights, 0.0)
            with when(gained > _SUFFICIENT * length.value * maximum(promised, 0)):
                rollout.accept()
                taken.value = length.value
            with when((taken.value > 0) | settled | ~is_finite(promised)):
                leave()
            length.value *= _BACKTRACK
        return taken.value

    @procedure
    def start_afresh(self) -> None:
        """Forgets all of the plan but its commands."""
        plan = self.plan
        plan.gains.reshape(-1)[:] = 0
        plan.constrained.value = plan.damping.value = plan.converged.value = 0

    @procedure
    def start_from_regulator(self) -> None:
        """Replaces the plan by the run of the linear regulator about the present state, which suits unstable plants."""
        model, points, n = self.model, self.plan.path.points, self.model.states
        points[:, :n], points[:, n:] = self.problem.start, self.problem.previous
        self.start_afresh()
        self._linearisation.expand(_DAMPING_AFTER_FAILURE, self._ends)
        # The points do not obey the equations. Their defects are the constant terms of the dynamics.
        with loop(model.stages) as k:
            model.jacobians[k, :n, 0] = self._ends[k, :n] - self.problem.start
            with loop(model.inputs) as i, when(model.room[k, 0, i] < model.room[k, 1, i]):
                model.room[k, :, i] = [-math.inf, math.inf]
        model.solve(self.plan.gains, 0.0)
        self.rollout.simulate(1.0)
        self.rollout.accept()
