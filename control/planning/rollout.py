"""Simulates a plan under its feedback, and finds each constraint's worst value within each period."""

import math

import numpy as np

from ...surrogate.model.arguments import ELAPSED
from ...surrogate.symbolic.graph import Node, if_less, maximum, minimum
from ...surrogate.symbolic.procedure import (
    Array,
    Index,
    Workspace,
    as_index,
    each,
    finish,
    is_finite,
    local,
    loop,
    procedure,
    run,
    scratch,
    table,
    total,
    when,
)
from ...surrogate.symbolic.program import Program
from ..plant.plant import TOLERANCE
from .budget import Budget
from .problem import Problem
from .trajectory import Plan, Trajectory, copy_trajectory, new_trajectory

# Plans keep this far from a hard constraint, so that an error of TOLERANCE does not break it.
_BACK_OFF = 2 * TOLERANCE


class Rollout:
    """Simulates `plan` into `trial`."""

    def __init__(self, work: Workspace, problem: Problem, plan: Plan, budget: Budget) -> None:
        self._problem, self._plan, self._budget = problem, plan, budget
        self._form = form = problem.form
        self.trial = new_trajectory(work, "trial", form)
        plant, groups, arriving = form.plant, problem.groups, form.arriving()
        self._step = plant.flow_call(groups, form.motion, whole=True, lanes=1, bound=arriving)
        self._cost = Program(groups, {"cost": [form.cost()]})
        if form.watched:
            self._check = plant.flow_call(groups | {"time": [ELAPSED]}, form.watched_values, bound=arriving)

    @procedure
    def follow(self) -> None:
        """Moves the plan itself to the present start."""
        self.simulate(0.0)
        self.accept()

    def accept(self) -> None:
        copy_trajectory(self.trial, self._plan.path)

    @procedure
    def simulate(self, length: Node | float) -> None:
        """With the plan's feedback, and `length` times its step."""
        form, problem, trial = self._form, self._problem, self.trial
        stages, n = form.stages, len(form.state)
        motion, costs = scratch(n + len(form.inequalities)), scratch(stages + 1, 1)
        outside = local()
        trial.points[0, :n] = problem.start
        trial.points[stages, n:] = problem.previous
        with loop(stages) as k:
            self._choose_commands(k, length)
            outside.value += self._step(problem.rows(trial.points[k], problem.signals[k]), motion)
            trial.points[k + 1, :n] = motion[:n]
            trial.ends[k] = motion[n:]
        trial.outside.value = outside.value
        self._budget.charge_rollout(outside.value / stages)
        with when(~is_finite(total(trial.points[stages, :n]))):
            trial.cost.value = math.inf
            finish()
        run(self._cost, problem.rows(trial.points, problem.signals), {"cost": costs})
        if form.watched:
            rows, checks = problem.rows(trial.points[:stages], problem.signals[:stages]), len(trial.checks)
            times = table(np.arange(checks)[:, None] * form.task.period / checks)
            with loop(checks) as j:
                self._check(rows | {"time": times[j]}, trial.checks[j])
        cost, excess = total(costs[:, 0]), 0.0
        if form.inequalities:
            self.add_margins(trial)
            excess = total(trial.excess.reshape(-1))
        trial.cost.value = is_finite(cost + excess).choose(cost, math.inf)

    def _choose_commands(self, k: Index, length: Node | float) -> None:
        form, problem, n = self._form, self._problem, len(self._form.state)
        old, new, gains = self._plan.path.points[k], self.trial.points[k], self._plan.gains[k]
        # The last point has no commands of its own, so it keeps the latest ones.
        latest = self.trial.points[form.stages, n:]
        with loop(len(form.commands)) as i:
            change = length * gains[i, 0] + gains[i, 1 : 1 + n] @ (new[:n] - old[:n])
            if len(form.commands) > 1:
                change += gains[i, 1 + n :][:i] @ (new[n:][:i] - old[n:][:i])
            command = old[n + i] + is_finite(change).choose(change, 0)
            if np.isfinite(form.task.rate_limits).any():
                rate = table(form.task.rate_limits)[i]
                command = minimum(maximum(command, latest[i] - rate), latest[i] + rate)
            new[n + i] = latest[i] = minimum(maximum(command, problem.lower[k, i]), problem.upper[k, i])

    @procedure
    def add_margins(self, path: Trajectory) -> None:
        """Fills the path's `excess` and `peak_times`."""
        form, margins, count = self._form, self._problem.margins, len(self._form.inequalities)
        path.excess[:, :count] = path.ends
        if not form.hard:
            return
        constraints = table([item.constraint for item in form.inequalities[: form.hard]])
        with loop(form.hard) as r:
            c = as_index(constraints[r])
            path.excess[:, r] += margins[:, 1, c] + _BACK_OFF
            if form.watched:
                with when(r < form.watched), loop(form.stages) as k:
                    heights, checks = scratch(len(path.checks) + 1), len(path.checks)
                    early, late = margins[k, 0, c] + _BACK_OFF, margins[k, 1, c] + _BACK_OFF
                    heights[:checks] = path.checks[:, k, r] + early + (late - early) * table(np.arange(checks) / checks)
                    heights[checks] = path.excess[k, r]
                    # The present cannot be changed, and so needs no room for error.
                    heights[0] -= k.equals(0).choose(_BACK_OFF, 0)
                    path.excess[k, count + r], path.peak_times[k, r] = _peak(heights)


def _peak(heights: Array) -> tuple[Node, Node]:
    """The highest value of a curve through evenly spaced heights, and its place between 0 and 1."""
    last, top, highest = len(heights) - 1, local(), local(heights[0])
    with loop(1, last + 1) as j:
        top.value = if_less(highest.value, heights[j], j.real, top.value)
        highest.value = maximum(heights[j], highest.value)
    # The parabola through the highest and its neighbours.
    middle = minimum(maximum(top.value, 1), last - 1)
    j = as_index(middle)
    slope, curvature = 0.5 * (heights[j + 1] - heights[j - 1]), 2 * heights[j] - heights[j - 1] - heights[j + 1]
    vertex = middle + slope / curvature
    inside = (curvature > 1e-9) & (vertex > 0) & (vertex < last)
    height = inside.choose(heights[j] + 0.5 * slope * slope / curvature, highest.value)
    return height, inside.choose(vertex, top.value) / last


@procedure
def weighted_excess(path: Trajectory, weights: Array, allowed: Node | float) -> Node:
    """The path's cost, plus the `weights` times what each inequality exceeds `allowed` by."""
    if 0 in path.excess.shape:
        return path.cost.value
    excess = total(weights.reshape(-1) * each(maximum, path.excess.reshape(-1) - allowed, 0))
    return if_less(path.cost.value, math.inf, path.cost.value + excess, math.inf)
