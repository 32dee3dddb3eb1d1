"""Expands a plan into its linear-quadratic model."""

from ...surrogate.model.arguments import ELAPSED
from ...surrogate.symbolic.graph import ZERO, Node, if_less, variables
from ...surrogate.symbolic.procedure import Array, loop, procedure, run, scratch, smallest, table, total, when
from ...surrogate.symbolic.program import Program
from ..plant.cost import expansion
from .budget import Budget
from .problem import Problem
from .riccati import Quadratic
from .trajectory import Plan

# A peak between samples that is further from its limit than this, in typical sizes, borrows the slopes of the end.
_NEAR = 0.25


class Linearisation:
    def __init__(self, problem: Problem, plan: Plan, model: Quadratic, budget: Budget) -> None:
        self._problem, self._plan, self._model, self._budget = problem, plan, model, budget
        self._form = form = problem.form
        plant, groups, arriving, size = form.plant, problem.groups, form.arriving(), model.size
        # Nothing depends on these variables, so the model's first column and its padding are filled with zeros.
        constant, *padding = variables("unused", model.width - size)
        columns = [constant, *form.point, *padding]
        self._motion = plant.flow_call(groups, form.motion, columns, whole=True, bound=arriving)
        if form.watched:
            groups_in_time = groups | {"time": [ELAPSED]}
            self._peak = plant.flow_call(
                groups_in_time, form.watched_values, form.point, bound=arriving, by_columns=True
            )
        cost, *entries = expansion(form.cost(), form.point)
        rows = [[*entries[i * (size + 1) :][: size + 1], *[ZERO] * len(padding)] for i in range(size)]
        self._cost = Program(groups, {"cost": [cost], "hessian": [entry for row in rows for entry in row]})

    @procedure
    def expand(self, damping: Node | float, ends: Array) -> None:
        """`ends` receives the state and the inequalities to which each point leads."""
        problem, model, path = self._problem, self._model, self._plan.path
        stages, n = model.stages, model.states
        costs = scratch(stages + 1, 1)
        rows = problem.rows(path.points[:stages], problem.signals[:stages])
        outside = self._motion(rows, ends, model.jacobians[:, : ends.shape[1]])
        self._budget.charge_linearisation(outside / stages)
        run(self._cost, problem.rows(path.points, problem.signals), {"cost": costs, "hessian": model.hessians})
        self._plan.variation.value = total(costs[:stages, 0]) - stages * smallest(costs[:stages, 0])
        inverse_squares = table(self._form.widths**-2.0)
        with loop(stages) as k, loop(model.inputs) as i:
            model.hessians[k, n + i, 1 + n + i] += damping * inverse_squares[i]
            low, high, command = problem.lower[k, i], problem.upper[k, i], path.points[k, n + i]
            model.room[k, :, i] = [low - command, high - command]
            if model.inequalities:
                # A pinned command is eliminated exactly, so its bounds are made slack.
                distances = (low - command, command - high)
                model.values.bounds[k, :, i] = [if_less(low, high, d * model.bound_slopes[i], -1) for d in distances]
        if model.inequalities:
            model.values.general.reshape(-1)[:] = path.excess.reshape(-1)
        if self._form.watched:
            self._expand_peaks()

    def _expand_peaks(self) -> None:
        """A peak's own shift in time changes its height only to second order, so its time is held fixed."""
        form, problem, model, path = self._form, self._problem, self._model, self._plan.path
        n, count = model.states, len(form.inequalities)
        time, values, slopes = scratch(1), scratch(form.watched), scratch(form.watched, model.size)
        with loop(model.stages) as k, loop(form.watched) as r:
            row = model.jacobians[k, n + count + r]
            row[:] = model.jacobians[k, n + r]
            with when((path.excess[k, count + r] > -_NEAR) & (path.peak_times[k, r] < 1)):
                time[0] = path.peak_times[k, r] * form.task.period
                self._peak(problem.rows(path.points[k], problem.signals[k]) | {"time": time}, values, slopes)
                row[1 : 1 + model.size] = slopes[r]
