"""A batch of true plants: what the single and the vector environment share."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ..surrogate.model.system import System
from ..surrogate.model.task import MAX_DELAY_PERIODS, task_of
from ..surrogate.support.errors import InputError, SolverError, shorten
from ..surrogate.support.files import PathLike
from ..surrogate.symbolic.graph import Function, Node, absolute, maximum
from .dead_time import DelayLine
from .options import Columns, read_options

# Constraints are watched at this many instants a period, far more than a controller checks.
WATCHED = 64
_UNBOUNDED = float(np.finfo(np.float32).max)

Draw = Callable[[np.random.Generator], Mapping[str, float]]


class Plants:
    """Arrays have a row for each plant. `draw` gives values of parameters in place of those drawn from the ranges."""

    def __init__(self, model: System | PathLike, count: int, draw: Draw | None = None) -> None:
        from ..surrogate.solver.solver import Solver  # registering the environments need not import JAX

        self.system = system = model if isinstance(model, System) else System.load(model)
        self.task = task = task_of(system)
        self._draw = draw
        self._flow = Solver(system, rtol=1e-9, atol=1e-12).compile()
        self._times = np.linspace(0, task.period, (WATCHED if task.constraints else 1) + 1)
        self._outputs, self._cost, self._soft_cost, self._goal, self._remembered = (
            Function(task.variables, list(nodes))
            for nodes in (
                system.output_nodes.values(),
                [task.cost],
                [task.soft_cost],
                task.goal,
                task.previous.values(),
            )
        )
        sides = [maximum(absolute(smaller), absolute(larger)) for smaller, larger in task.constraints]
        self._constraints = Function(task.variables, [*task.excesses, *sides])
        self._delays = Function(task.parameters, task.delays)
        self._noisy = task.additive_noise.any() or task.log_noise.any()
        self.x, self.theta = np.zeros((count, len(task.states))), np.zeros((count, len(task.parameters)))
        self.u = np.zeros((count, len(task.inputs)))  # as they arrived in the last period, on average
        self.signals = np.zeros((count, len(task.disturbances) + len(task.setpoints)))  # those of the coming period
        self.steps = np.zeros(count, int)
        # Over the last period: each constraint's worst excess, and the size of the two sides that it compares.
        self.excess, self.sides = np.zeros((2, count, len(task.constraints)))
        self._schedules: list[Columns] = [{} for _ in range(count)]
        self._line = DelayLine(count, len(task.inputs), task.longest_delays.max() / task.period)
        self._drift = np.zeros((count, len(task.states) + len(task.parameters)))
        # For each change(...), its formula at the watched instants of the last period, and at that period's start.
        self._memory = np.zeros((len(task.previous), count, len(self._times)))
        self._memory_now = np.zeros((len(task.previous), count))
        self.action_space = Box(task.input_low, task.input_high, dtype=np.float64)
        exact = task.additive_noise + task.log_noise == 0
        bound = np.where(exact & [_is_unit(node) for node in system.output_nodes.values()], 1.0, _UNBOUNDED)
        self.observation_space = Box(-bound, bound, dtype=np.float64)

    @property
    def clock(self) -> np.ndarray:
        return self.system.t0 + self.task.period * self.steps

    @property
    def disturbances(self) -> np.ndarray:
        return self.signals[:, : len(self.task.disturbances)]

    @property
    def setpoints(self) -> np.ndarray:
        return self.signals[:, len(self.task.disturbances) :]

    def reset(self, rows: Sequence[int], rngs: Sequence[np.random.Generator], options: Mapping | None) -> None:
        task, system = self.task, self.system
        given = read_options(system, options, len(self.x))

        def overridden(drawn: Any, columns: Columns, row: int) -> np.ndarray:
            return np.array([columns[i][row] if i in columns else value for i, value in enumerate(drawn)])

        for row in rows:
            drawn = dict(zip(system.parameters, task.draw_parameters(rngs[row], 1)[0], strict=True))
            drawn |= self._draw(rngs[row]) if self._draw else {}
            self.theta[row] = overridden(drawn.values(), given.parameters, row)
            self.x[row] = overridden(task.draw_starts(rngs[row], self.theta[row, None])[0], given.state, row)
            self.signals[row] = overridden([*task.disturbance_rest, *task.spec.setpoints.values()], given.signals, row)
            self.steps[row], self._schedules[row] = 0, given.schedule
            self._follow_schedule(row)
            self.u[row] = [*task.rest, *self.disturbances[row]]
            self._line.fill(row, self.u[row], self._delay_periods(self.theta[row]))
            # A parameter that the caller has fixed stays where it was put.
            self._drift[row] = [task.spec.drift.get(name, 0.0) for name in (*system.states, *system.parameters)]
            self._drift[row, [len(task.states) + i for i in given.parameters]] = 0.0
        self._memory_now[:, rows] = 0.0
        for _ in task.previous:  # a change of a change needs the inner one first
            self._memory_now[:, rows] = self.evaluate(self._remembered)[rows].T
        self._memory[:, rows] = self._memory_now[:, rows, None]
        self.excess[rows], self.sides[rows] = np.split(self.evaluate(self._constraints)[rows], 2, axis=1)

    def step(self, actions: Any, rngs: Sequence[np.random.Generator]) -> np.ndarray:
        """Holds the nearest allowed actions for one period. Returns the rewards."""
        early, late = self._line.send(np.hstack([self._accepted(actions), self.disturbances]))
        self.u = late + self._line.shares * (early - late)
        self._memory_now = self._memory[..., 0]
        costs = self.evaluate(self._cost)[:, 0]
        path = self._path(early, late)
        if not np.isfinite(path).all():
            raise SolverError("The plant's state is no longer finite; check the equations and the input limits.")
        self._memory_now = self._memory[..., -1]
        if self.task.constraints:
            self.excess, self.sides = np.split(self._along(path, self._constraints).max(axis=-1).T, 2, axis=1)
        if self.task.previous:
            self._memory = self._along(path, self._remembered)
        self.x = path[:, -1].copy()
        self.steps += 1
        if self.task.soft:
            costs += self.evaluate(self._soft_cost)[:, 0]
        if self.task.spec.drift:
            self._wander(rngs)
        for row in range(len(self.x)):
            self._follow_schedule(row)
        return -costs

    def observe(self, rngs: Sequence[np.random.Generator], rows: Sequence[int] | None = None) -> np.ndarray:
        """The outputs, with fresh noise in `rows` (default: all)."""
        outputs = self.evaluate(self._outputs)
        if self._noisy:
            for row in range(len(outputs)) if rows is None else rows:
                relative, additive = rngs[row].standard_normal((2, outputs.shape[1]))
                outputs[row] *= np.exp(self.task.log_noise * relative)
                outputs[row] += self.task.additive_noise * additive
        return outputs

    def info(self) -> dict[str, Any]:
        """Copies, with one entry a plant."""

        def by_name(names: Sequence[str], values: np.ndarray) -> dict[str, np.ndarray]:
            return dict(zip(names, values.T.copy(), strict=True))

        info: dict[str, Any] = {
            "parameters": by_name(self.system.parameters, self.theta),
            "state": by_name(self.system.states, self.x),
            "excess": self.excess.copy(),
        }
        if self.task.disturbances:
            info["disturbances"] = by_name(self.system.disturbances, self.disturbances)
        if self.task.setpoints:
            info["setpoints"] = by_name(list(self.task.spec.setpoints), self.setpoints)
        if self.task.goal:
            info["is_success"] = (self.evaluate(self._goal) <= 0).all(axis=1)
        return info

    def evaluate(self, function: Function) -> np.ndarray:
        """A function of `task.variables` now, with one row a plant."""
        values = function.on_arrays(self.x.T, [self.clock], self.theta.T, self.u.T, self.setpoints.T, self._memory_now)
        return np.ascontiguousarray(values.T)

    def _along(self, path: np.ndarray, function: Function) -> np.ndarray:
        """A function of `task.variables` over the coming period: `(outputs, plants, watched instants)`."""
        held = np.hstack([self.theta, self.u, self.setpoints]).T[..., None]
        return function.on_arrays(np.moveaxis(path, -1, 0), [self.clock[:, None] + self._times], held, self._memory)

    def _path(self, early: np.ndarray, late: np.ndarray) -> np.ndarray:
        """The states at the watched instants of a period, in which a delayed input changes from `early` to `late`."""
        times, shares = self._times, self._line.shares
        if not shares.any():
            return self._flow(self.x, self.theta, times, late, start=self.clock)
        path = np.empty((len(self.x), len(times), self.x.shape[1]))
        for row, (x, changes) in enumerate(zip(self.x, shares * self.task.period, strict=True)):
            for begin, end in pairwise(np.unique([0.0, *changes, times[-1]])):
                within = (begin <= times) & (times <= end)
                inputs = np.where(begin < changes, early[row], late[row])
                piece = self._flow(
                    x, self.theta[row], np.r_[times[within], end] - begin, inputs, start=self.clock[row] + begin
                )
                path[row, within], x = piece[:-1], piece[-1]
        return path

    def _delay_periods(self, theta: np.ndarray) -> np.ndarray:
        periods = self._delays.on_arrays(theta) / self.task.period
        if not ((periods >= 0) & (periods <= MAX_DELAY_PERIODS)).all():
            raise InputError(f"[delays] must lie between 0 and {MAX_DELAY_PERIODS:,} periods; check the parameters.")
        return periods

    def _follow_schedule(self, row: int) -> None:
        for i, values in self._schedules[row].items():
            self.signals[row, i] = values[min(self.steps[row], len(values) - 1)]

    def _wander(self, rngs: Sequence[np.random.Generator]) -> None:
        """The random walk that `drift` declares. It takes no parameter out of its range, and no amount below zero."""
        n = self.x.shape[1]
        moves = self._drift * [rng.standard_normal(self._drift.shape[1]) for rng in rngs]
        amounts = [self.system.spec.states.get(name, (-np.inf,))[0] >= 0 for name in self.system.states]
        self.x = np.maximum(self.x + moves[:, :n], np.where(amounts, np.minimum(self.x, 0), -np.inf))
        low, high = self.task.parameter_ranges.T
        self.theta = np.clip(self.theta + moves[:, n:], np.minimum(low, self.theta), np.maximum(high, self.theta))

    def _accepted(self, actions: Any) -> np.ndarray:
        shape = len(self.x), len(self.task.controls)
        try:
            values = np.asarray(actions, float)
        except (TypeError, ValueError):
            values = np.empty(0)
        fits = values.shape == shape or (1 in shape and values.size == shape[0] * shape[1])
        if not (fits and np.isfinite(values).all()):
            names = ", ".join(self.system.controls)
            raise InputError(f"An action is one finite number for each of: {names}. Got {shorten(actions)}.")
        values = np.clip(values.reshape(shape), self.task.input_low, self.task.input_high)
        for i, levels in self.task.levels.items():
            values[:, i] = levels[np.abs(values[:, i, None] - levels).argmin(axis=1)]
        return values


def _is_unit(node: Node) -> bool:
    return node.op in ("sin", "cos", "tanh")
