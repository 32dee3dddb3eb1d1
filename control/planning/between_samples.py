"""The constraints within each period: their values at the checks, and their peaks between those."""

import functools

import numpy as np

from ...surrogate.model.arguments import ELAPSED
from ...surrogate.model.scope import CLOCK
from ...surrogate.symbolic.graph import Node, if_less, maximum, minimum, ordered, substitute, variables
from ...surrogate.symbolic.procedure import Index, as_index, largest, local, loop, next_pass, run, scratch, table, when
from ...surrogate.symbolic.program import Program
from .budget import Budget
from .problem import Problem
from .trajectory import Trajectory

# A stage needs no flow map between its samples if an estimate puts it this far from every limit, in typical sizes.
_FAR = 0.2
# Over this many time constants a cubic errs by 1% of an oscillation, and its error grows with the fourth power.
_SMOOTH_PACE = 1.4


class Checks:
    def __init__(self, problem: Problem, budget: Budget) -> None:
        self._problem, self._budget, self._form = problem, budget, problem.form
        form = problem.form
        self._count = form.task.spec.checks
        groups = problem.groups | {"time": [ELAPSED]}
        self._flow = form.plant.flow_call(groups, form.watched_values, bound=form.arriving())
        self._estimate: Program | None = None
        system = form.plant.system
        # A pulse in time or a switch could hide between the ends of a stage.
        can_jump = system.events or any(node.op in ("less", "floor") for node in ordered(system.rates))
        if form.plant.scales.pace < _SMOOTH_PACE and not can_jump and not system.uses_time:
            estimate = self._interpolated()
            # It must save more than it costs.
            if len(ordered(estimate.roots())) < self._flow.work * self._count:
                self._estimate = estimate

    def _interpolated(self) -> Program:
        """The checks along a cubic Hermite curve through a stage's ends, and a likely bound on each constraint.

        The bound adds twice what the curve changes beside a straight line, which is far more than its own error.
        """
        form, task = self._form, self._form.task
        ends = variables("end", len(task.states))
        arriving = substitute(list(form.arriving().values()), {ELAPSED: task.period})
        rates = substitute(form.plant.system.rates[: len(ends)], dict(zip(task.controls, arriving, strict=True)))
        end_rates = substitute(rates, dict(zip(task.states, ends, strict=True)))
        excesses = [item.excess for item in form.inequalities[: form.watched]]
        values, bounds = [], []
        for share in (np.arange(self._count) / self._count).tolist():
            line, curve = {}, {}
            for x, end, rate, end_rate in zip(task.states, ends, rates, end_rates, strict=True):
                bulge = (1 - share) * (task.period * rate - (end - x)) - share * (task.period * end_rate - (end - x))
                line[x] = x + share * (end - x)
                curve[x] = line[x] + share * (1 - share) * bulge
            clock = {CLOCK: CLOCK + share * task.period}
            on_line, on_curve = substitute(excesses, line | clock), substitute(excesses, curve | clock)
            values += on_curve
            bounds.append([value + 2 * abs(value - other) for value, other in zip(on_curve, on_line, strict=True)])
        highest = functools.reduce(maximum, (bound for row in bounds for bound in row))
        return Program(self._problem.groups | {"end": ends}, {"values": values, "highest": [highest]})

    def least_work(self) -> float:
        stages = self._form.stages
        return self._flow.work * self._count * (1 if self._estimate else stages)

    def evaluate(self, path: Trajectory) -> None:
        """Fills the path's `checks`."""
        problem, stages, n = self._problem, self._form.stages, len(self._form.task.states)
        times, highest = (
            table(np.arange(self._count)[:, None] * self._form.task.period / self._count),
            scratch(stages, 1),
        )
        if self._estimate:
            rows = problem.rows(path.points[:stages], problem.signals[:stages]) | {"end": path.points[1:, :n]}
            run(self._estimate, rows, {"values": path.checks, "highest": highest})
        with loop(stages) as k:
            if self._estimate:
                # The first stage is the one that is applied, so it is always checked.
                with when((highest[k, 0] + largest(problem.margins[k]) < -_FAR) & (k > 0)):
                    next_pass()
            outside = self._flow(problem.rows(path.points[k], problem.signals[k]) | {"time": times}, path.checks[k])
            self._budget.charge(self._flow.work_done(self._count, outside))

    def add_margins(self, path: Trajectory, k: Index, r: Index, early: Node, late: Node) -> None:
        """To constraint r in stage k. Where it peaks between two checks, the nearer takes the top of a parabola."""
        count, rows = self._count, self._form.between_samples(path.excess[k])[:, r]
        heights, top, highest = scratch(count + 1), local(count), local(path.excess[k, r])
        heights[count] = highest.value
        with loop(count) as j:
            heights[j] = rows[j] = height = path.checks[k, j, r] + early + (late - early) * (j / count)
            top.value = if_less(highest.value, height, j.real, top.value)
            highest.value = maximum(height, highest.value)
        middle = as_index(minimum(maximum(top.value, 1), count - 1))
        before, height, after = (heights[middle + offset] for offset in (-1, 0, 1))
        slope, curvature = 0.5 * (after - before), 2 * height - before - after
        vertex = middle.real + slope / curvature
        path.peak_times[k, r] = count // 2 / count
        with when((curvature > 1e-9) & (vertex > 0) & (vertex < count)):
            path.peak_times[k, r] = vertex / count
            rows[nearest_check(vertex / count, count)] = height + 0.5 * slope * slope / curvature


def nearest_check(share: Node, checks: int) -> Index:
    return as_index(share * checks + 0.5, checks)
