"""Expands a plan into its linear-quadratic model."""

import numpy as np

from ...surrogate.model.arguments import ELAPSED
from ...surrogate.symbolic.calculus import jacobian
from ...surrogate.symbolic.graph import ZERO, Node, if_less, maximum, variables
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Workspace,
    as_index,
    largest,
    loop,
    otherwise,
    procedure,
    run,
    scratch,
    smallest,
    table,
    total,
    when,
)
from ...surrogate.symbolic.program import Program
from ..plant.cost import expansion
from .between_samples import nearest_check
from .budget import Budget
from .problem import Problem
from .riccati import Quadratic
from .trajectory import Plan

# A check that is further from its limit than this, in typical sizes, is left out of the model.
_NEAR, _NEAR_AT_FIRST = 0.05, 1.0


class Linearisation:
    def __init__(self, work: Workspace, problem: Problem, plan: Plan, model: Quadratic, budget: Budget) -> None:
        self._problem, self._plan, self._model, self._budget = problem, plan, model, budget
        self._form = form = problem.form
        self.prices = work.array("prices of the plan's rows", model.stages, model.general)
        # For each general inequality of the model, its place in the flattened `path.excess`.
        self.sources = work.array("sources", model.capacity)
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
            slopes = jacobian([item.excess for item in form.inequalities[: form.watched]], columns)
            self._at_start = Program(groups, {"slopes": [slope for row in slopes for slope in row]})
        cost, *entries = expansion(form.cost(), form.point)
        rows = [[*entries[i * (size + 1) :][: size + 1], *[ZERO] * len(padding)] for i in range(size)]
        self._cost = Program(groups, {"cost": [cost], "hessian": [entry for row in rows for entry in row]})

    def fill_constants(self) -> None:
        form, model = self._form, self._model
        if model.general:
            self.prices[:] = np.array([item.price for item in form.rows])
            model.rows.prices[: model.bounds] = form.penalty
            model.bound_slopes[:] = 1 / form.input_units

    def least_work(self) -> float:
        return self._motion.work * self._model.stages

    @procedure
    def expand(self, damping: Node | float, ends: Array) -> None:
        """`ends` receives the state and the inequalities to which each point leads."""
        problem, model, path = self._problem, self._model, self._plan.path
        stages, n = model.stages, model.states
        costs = scratch(stages + 1, 1)
        rows = problem.rows(path.points[:stages], problem.signals[:stages])
        outside = self._motion(rows, ends, model.jacobians[:, : ends.shape[1]])
        self._budget.charge(self._motion.work_done(stages, outside))
        run(self._cost, problem.rows(path.points, problem.signals), {"cost": costs, "hessian": model.hessians})
        self._plan.variation.value = total(costs[:stages, 0]) - stages * smallest(costs[:stages, 0])
        inverse_squares = table(self._form.widths**-2.0)
        with loop(stages) as k, loop(model.inputs) as i:
            model.hessians[k, n + i, 1 + n + i] += damping * inverse_squares[i]
            low, high, command = problem.lower[k, i], problem.upper[k, i], path.points[k, n + i]
            model.room[k, :, i] = [low - command, high - command]
            if model.general:
                # A pinned command is eliminated exactly, so its bounds are made slack.
                distances = [distance * model.bound_slopes[i] for distance in (low - command, command - high)]
                model.of_bounds(model.rows.values)[k, :, i] = [if_less(low, high, d, -1) for d in distances]
        if model.general:
            self._choose_inequalities()

    def _choose_inequalities(self) -> None:
        """Those at the end of each stage, and those between samples that are near their limits."""
        form, model, plan = self._form, self._model, self._plan
        model.rows.multipliers[: model.bounds] = plan.multipliers[: model.bounds]
        model.first[0] = model.bounds
        with loop(model.stages) as k:
            model.first[k + 1] = model.first[k]
            with loop(len(form.inequalities)) as r:
                self._include(k, r)
            if form.watched:
                with loop(form.watched) as r:
                    # What the first stage does is applied, so no step may overlook its constraints.
                    threshold = k.equals(0).choose(-_NEAR_AT_FIRST, -_NEAR)
                    with when(largest(form.between_samples(plan.path.excess[k])[:, r]) > threshold):
                        self._include_checks(k, r, threshold)

    def _include(self, k: Index, row: Index) -> Array:
        """Appends a row of `Formulation.rows` to the model's stage k, and gives the place for its slopes."""
        model, rows = self._model, self._model.rows
        place, source = as_index(model.first[k + 1]), k * model.general + row
        self.sources[place], rows.multipliers[place] = source, self._plan.multipliers[model.bounds + source]
        rows.values[place], rows.prices[place] = self._plan.path.excess[k, row], self.prices[k, row]
        model.first[k + 1] += 1
        return model.jacobians[k, model.states + place - as_index(model.first[k])]

    def _include_checks(self, k: Index, r: Index, threshold: Node) -> None:
        """Their slopes are interpolated in time, through those at the stage's start, its end and its peak.

        So they are exact wherever a constraint can touch its limit. That the peak moves in time as the plan changes
        alters its height only to second order.
        """
        form, problem, model, path = self._form, self._problem, self._model, self._plan.path
        checks, peak = form.task.spec.checks, path.peak_times[k, r]
        time, values = scratch(1), scratch(form.watched)
        at_start, at_peak = scratch(form.watched, model.width), scratch(form.watched, model.width)
        rows = problem.rows(path.points[k], problem.signals[k])
        run(self._at_start, rows, {"slopes": at_start[None]})
        time[0], at_peak[r] = peak * form.task.period, 0
        outside = self._peak(rows | {"time": time}, values, at_peak[:, 1 : 1 + model.size])
        self._budget.charge(self._peak.work_done(1, outside))
        first, rise = at_start[r], (model.jacobians[k, model.states + r] - at_start[r]).copy()
        # A peak next to the start or the end says little about the middle.
        bulge = ((at_peak[r] - first - peak * rise) / maximum(peak * (1 - peak), 0.5 / checks)).copy()
        with loop(checks) as j:
            row = len(form.inequalities) + j * form.watched + r
            with when(path.excess[k, row] > threshold):
                slopes, share = self._include(k, row), j / checks
                with when(j.equals(nearest_check(peak, checks))):
                    slopes[:] = at_peak[r]
                with otherwise():
                    slopes[:] = first + share * (rise + (1 - share) * bulge)
