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

    def work(self, outside: Node | float = 0.0) -> Node | float:
        stages, checks = self._form.stages, len(self.trial.checks)
        between = checks * self._check.work(stages, outside) if self._form.watched else 0.0
        return self._step.work(stages, outside) + between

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
        self._budget.charge(self.work(outside.value))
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
        form, margins = self._form, self._problem.margins
        path.excess[:, : len(form.inequalities)] = path.ends
        if not form.hard:
            return
        constraints = table([item.constraint for item in form.inequalities[: form.hard]])
        with loop(form.hard) as r:
            c = as_index(constraints[r])
            path.excess[:, r] += margins[:, 1, c] + _BACK_OFF
            if form.watched:
                with when(r < form.watched), loop(form.stages) as k:
                    self._watch(path, k, r, margins[k, :, c])

    def _watch(self, path: Trajectory, k: Index, r: Index, margins: Array) -> None:
        """A constraint may peak between two checks. The nearer one then takes the top of a parabola through three."""
        checks, rows = len(path.checks), self._form.between_samples(path.excess[k])[:, r]
        heights, top, highest = scratch(checks + 1), local(checks), local(path.excess[k, r])
        heights[checks], early, late = highest.value, margins[0] + _BACK_OFF, margins[1] + _BACK_OFF
        with loop(checks) as j:
            heights[j] = rows[j] = height = path.checks[j, k, r] + early + (late - early) * (j / checks)
            top.value = if_less(highest.value, height, j.real, top.value)
            highest.value = maximum(height, highest.value)
        # The present cannot be changed, and so needs no room for error.
        rows[0] -= k.equals(0).choose(_BACK_OFF, 0)
        middle = as_index(minimum(maximum(top.value, 1), checks - 1))
        before, height, after = (heights[middle + offset] for offset in (-1, 0, 1))
        slope, curvature = 0.5 * (after - before), 2 * height - before - after
        vertex = middle.real + slope / curvature
        path.peak_times[k, r] = checks // 2 / checks
        with when((curvature > 1e-9) & (vertex > 0) & (vertex < checks)):
            path.peak_times[k, r] = vertex / checks
            rows[nearest_check(vertex / checks, checks)] = height + 0.5 * slope * slope / curvature


def nearest_check(share: Node, checks: int) -> Index:
    return as_index(share * checks + 0.5, checks)


@procedure
def weighted_excess(path: Trajectory, weights: Array, allowed: Node | float) -> Node:
    """The path's cost, plus the `weights` times what each inequality exceeds `allowed` by."""
    if 0 in path.excess.shape:
        return path.cost.value
    excess = total(weights.reshape(-1) * each(maximum, path.excess.reshape(-1) - allowed, 0))
    return if_less(path.cost.value, math.inf, path.cost.value + excess, math.inf)
