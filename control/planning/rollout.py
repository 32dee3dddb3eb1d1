"""Simulates a plan under its feedback."""

import math

import numpy as np

from ...surrogate.symbolic.graph import ZERO, Node, if_less, maximum, minimum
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
from .between_samples import Checks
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
        self._checks = Checks(problem, budget) if form.watched else None

    def least_work(self) -> float:
        return self._step.work * self._form.stages + (self._checks.least_work() if self._checks else 0)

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
        self._budget.charge(self._step.work_done(stages, outside.value))
        with when(~is_finite(total(trial.points[stages, :n]))):
            trial.cost.value = math.inf
            finish()
        run(self._cost, problem.rows(trial.points, problem.signals), {"cost": costs})
        if self._checks:
            self._checks.evaluate(trial)
        cost, excess = total(costs[:, 0]), ZERO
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
            if self._checks:
                with when(r < form.watched), loop(form.stages) as k:
                    # The present cannot be changed, and so needs no room for error.
                    early = margins[k, 0, c] + (k > 0).choose(_BACK_OFF, 0)
                    self._checks.add_margins(path, k, r, early, margins[k, 1, c] + _BACK_OFF)


@procedure
def weighted_excess(path: Trajectory, weights: Array, allowed: Node | float) -> Node:
    """The path's cost, plus the `weights` times what each inequality exceeds `allowed` by."""
    if 0 in path.excess.shape:
        return path.cost.value
    excess = total(weights.reshape(-1) * each(maximum, path.excess.reshape(-1) - allowed, 0))
    return if_less(path.cost.value, math.inf, path.cost.value + excess, math.inf)
