"""Improves a plan by sequential quadratic programming, simulating each trial step under feedback (iterative LQR)."""

import math

from ...surrogate.symbolic.graph import Condition, Node, apply, maximum, minimum
from ...surrogate.symbolic.procedure import (
    Index,
    Workspace,
    as_index,
    each,
    is_finite,
    largest,
    leave,
    local,
    loop,
    otherwise,
    procedure,
    when,
)
from ..plant.plant import TOLERANCE
from .budget import DEFAULT_ITERATIONS, Budget
from .interior_point import solve_interior_point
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
        rows = len(form.rows)
        self.model = model = Quadratic(work, form.stages, len(form.state), len(form.commands), rows)
        self.plan = self.new_plan(work, "plan")
        self.rollout = Rollout(work, problem, self.plan, budget)
        self._linearisation = Linearisation(work, problem, self.plan, model, budget)
        self._ends = work.array("ends", form.stages, len(form.state) + len(form.inequalities))
        # Of each inequality in the merit function.
        self._weights = work.array("merit weights", form.stages, rows)
        # The excess of each that the last step could not avoid, by its linearisation.
        self._unavoidable = work.array("unavoidable excess", form.stages, rows)
        # Counts the iterations that took a step, or found that none was needed.
        self.successes = work.array("successes")

    def new_plan(self, work: Workspace, name: str) -> Plan:
        return new_plan(work, name, self.form, self.model)

    def least_work(self) -> float:
        """Of a step with one iteration that meets no inequality."""
        return 2 * self.rollout.least_work() + self._linearisation.least_work() + self.model.work

    def fill_constants(self) -> None:
        self._linearisation.fill_constants()

    def penalised_cost(self, path: Trajectory) -> Node:
        """The measure by which plans are compared: the cost, with each excess at its full price."""
        return weighted_excess(path, self._linearisation.prices, TOLERANCE)

    @procedure
    def improve(self, least: Node | float, most: Node | float, share: Node | float) -> None:
        """Iterates until the plan converges: up to `least` times anyway, then within this `share` of the budget."""
        if self.model.general:
            self._weights.reshape(-1)[:] = each(minimum, self._linearisation.prices.reshape(-1), 1)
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
        self.plan.merit.value = weighted_excess(self.plan.path, self._weights, TOLERANCE)

    def _iterate(self) -> Condition:
        """Returns whether more iterations would be in vain."""
        plan = self.plan
        damping = maximum(plan.damping.value, _LEAST_DAMPING)
        self._linearisation.expand(damping, self._ends)
        tolerance = _RELATIVE_GAIN * plan.variation.value + _ABSOLUTE_GAIN
        promised = self._solve_model(tolerance)
        settled = abs(promised) < tolerance
        length = self._search_line(promised, settled)
        # The shorter the step had to be, the more the damping grows.
        raised = maximum(2 * damping / apply("sqrt", maximum(length, 0.05)), _DAMPING_AFTER_FAILURE)
        plan.damping.value = ((length > 0.99) | settled).choose(damping / 5, minimum(raised, 10 * _HOPELESS_DAMPING))
        converged = settled & (damping < 1)
        if self.model.general:
            # The constraints' curvature may have left an excess that one more step removes.
            removable = largest(plan.path.excess.reshape(-1) - self._unavoidable.reshape(-1))
            converged &= ~((length > 0) & (removable > TOLERANCE))
        plan.converged.value = converged
        self.successes.value += ((length > 0) | settled).choose(1, 0)
        return converged | (~(length > 0) & (damping > _HOPELESS_DAMPING))

    def _solve_model(self, tolerance: Node) -> Node:
        """Returns the fall in merit that the step promises."""
        model, plan = self.model, self.plan
        # Most steps meet no inequality but the inputs' bounds, and those need only one sweep.
        model.solve(plan.gains, 0.0)
        self.budget.charge(model.work)
        if not model.general:
            return -model.cost_of_step()
        count = model.count()
        constrained = largest(model.rows.reached[model.bounds : count]) > 1e-9
        with when(constrained):
            work = model.barrier_work()
            sweeps = solve_interior_point(
                model, plan.gains, plan.constrained.value > 0, 0.3 * tolerance, self.budget.left() / work
            )
            self.budget.charge(sweeps * work)
        with otherwise():
            model.rows.multipliers[:count] = 0
        promised = self._weigh_inequalities() - model.cost_of_step()
        plan.constrained.value = constrained & is_finite(promised)
        return promised

    def _weigh_inequalities(self) -> Node:
        """Takes the model's multipliers into the plan and the merit. Returns the fall that their part promises."""
        model, rows, plan = self.model, self.model.rows, self.plan
        weights, unavoidable, promised = self._weights.reshape(-1), self._unavoidable.reshape(-1), local()
        plan.multipliers[: model.bounds] = rows.multipliers[: model.bounds]
        plan.multipliers[model.bounds :] = unavoidable[:] = 0
        with loop(model.bounds, model.count()) as r:
            source, multiplier, price = as_index(self._linearisation.sources[r]), rows.multipliers[r], rows.prices[r]
            plan.multipliers[model.bounds + source] = multiplier
            unavoidable[source] = left = maximum(rows.reached[r], 0)
            # Powell's rule: a weight above the multiplier, which comes down only slowly.
            wanted = 1 + 2 * is_finite(multiplier).choose(multiplier, 0)
            weights[source] = weight = minimum(maximum(wanted, 0.5 * (wanted + weights[source])), price)
            promised.value += weight * (maximum(rows.values[r], 0) - left)
        return promised.value

    def _search_line(self, promised: Node, settled: Condition) -> Node:
        """Armijo's rule on the l1 merit function. Returns the length of the step taken, or 0."""
        rollout, weights, path = self.rollout, self._weights, self.plan.path
        merit, length, taken, best = weighted_excess(path, weights, 0.0), local(1.0), local(), local()
        with loop(_TRIALS):
            rollout.simulate(length.value)
            gained = merit - weighted_excess(rollout.trial, weights, 0.0)
            is_best = gained > maximum(_SUFFICIENT * length.value * promised, best.value)
            with when(is_best):
                taken.value, best.value = length.value, gained
            # A constraint with little slope asks for a wild step, where a far shorter one often meets it as well.
            is_dear = is_best & self.is_dearer(rollout.trial.cost.value, path.cost.value)
            with when(((taken.value > 0) & ~is_dear) | settled | ~is_finite(promised)):
                leave()
            length.value *= _BACKTRACK
        with when(taken.value > 0):
            with when(length.value < taken.value):
                rollout.simulate(taken.value)
            rollout.accept()
        return taken.value

    def is_dearer(self, cost: Node, before: Node) -> Condition:
        """By more than the plan's ordinary changes: a typical stage cost, and a tenth of its variation."""
        return ~(cost < before + 1 + 0.1 * self.plan.variation.value)

    @procedure
    def start_afresh(self, first: Index) -> None:
        """Forgets the plan's feedback from this stage on, and what its iterations have learnt."""
        plan = self.plan
        plan.gains[first:] = 0
        plan.constrained.value = plan.damping.value = plan.converged.value = 0

    @procedure
    def start_from_regulator(self) -> None:
        """Replaces the plan by the run of the linear regulator about the present state, which suits unstable plants."""
        model, points, n = self.model, self.plan.path.points, self.model.states
        points[:, :n], points[:, n:] = self.problem.start, self.problem.previous
        self.start_afresh(Index())
        self._linearisation.expand(_DAMPING_AFTER_FAILURE, self._ends)
        # The points do not obey the equations. Their defects are the constant terms of the dynamics.
        with loop(model.stages) as k:
            model.jacobians[k, :n, 0] = self._ends[k, :n] - self.problem.start
            with loop(model.inputs) as i, when(model.room[k, 0, i] < model.room[k, 1, i]):
                model.room[k, :, i] = [-math.inf, math.inf]
        model.solve(self.plan.gains, 0.0)
        self.rollout.simulate(1.0)
        self.rollout.accept()
