"""Model predictive control from a known state: warm starts, restarts, and what to report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...surrogate.flow.interface import FlowMap
from ...surrogate.model.task import named_numbers
from ...surrogate.support.errors import InputError
from ..compiled import entry
from ..estimation.estimator import Estimator
from ..plant.checks import vector
from ..plant.kernels import model_of
from ..risk.risk import Guard
from .plan import (
    CONVERGED,
    COST,
    ITERATIONS,
    OUTSIDE,
    SWEEPS,
    TOLERANCE,
    VARIATION,
    WORTH,
    Buffers,
    Plan,
    Problem,
    shift,
)
from .quadratic import allocate
from .shooting import optimise, regulate

_ITERATIONS = 25
# An episode begins with this many random starts, or with the fewer if all of those end alike.
_FEWEST_STARTS, _MOST_STARTS = 4, 12
# The pause between later random starts doubles each time that one fails, up to this many steps.
_LONGEST_PAUSE = 32
_PAUSE, _HOLDING = 2, 0.2


@dataclass(frozen=True)
class Status:
    """How the last step went.

    `unmet` names the constraints that the best plan breaks, and `at_risk` also those that it keeps by less than the
    stated risk asks for. With `left_domain`, the part outside the flow map's ranges was computed by `Solver`.
    """

    converged: bool
    unmet: tuple[str, ...]
    at_risk: tuple[str, ...]
    left_domain: bool
    iterations: int
    cost: float


class MPC:
    """Plans on a flow map, for the `[control]` table of its model.

    mpc = MPC(phi)
    u = mpc.solve(x, theta)
    """

    def __init__(self, flow: FlowMap, seed: int = 0) -> None:
        self._model = model = model_of(flow)
        self._task = task = model.task
        self._seed, self._nz = seed, len(model.stage) - len(task.inputs)
        n, nz, m, stages = len(task.states), self._nz, len(task.inputs), task.spec.lookahead
        nv, checks, constraints = nz + m, len(model.times), len(model.constraints)
        rates = np.array([task.spec.rate_limits.get(name, np.inf) for name in model.system.inputs])
        self._limits = limits = np.array([[task.input_low, task.input_high, rates]] * 2)
        slopes, offsets = _limit_rows(limits[0], nz)
        self._offsets = np.array([offsets, offsets])
        self._given = given = np.zeros(nz + 1 + len(task.parameters) + len(model.weights) + len(task.setpoints))
        ends = np.cumsum([n, nz - n, 1, len(task.parameters), len(model.weights)])
        self._x, self._previous, self._clock, self._theta, self._weights, self._setpoints = np.split(given, ends)
        self._setpoints[:] = list(task.spec.setpoints.values())
        self._margins = np.zeros((stages, checks * constraints))
        problem = Problem(model.planning_kernels, given, limits, model.times.copy(), self._margins, self._offsets)
        width, moving = len(given) + m + 1, nz + constraints
        shapes: list[tuple[int, ...]] = [(stages * checks, size) for size in (width, 1 + moving, 1 + moving * nv)]
        shapes += [(stages + 1, width), (stages + 1, 1 + nv + nv * nv), self._margins.shape, (stages, constraints, 2)]
        buffers = Buffers(*map(np.zeros, shapes))
        buffers.checks[:, nv], buffers.stages[-1, nv] = np.tile(model.times, stages), 1
        quadratic, rows = allocate(stages, nz, m, checks * constraints + len(offsets))
        rows.slopes[:, checks * constraints :, 1 : 1 + nv] = slopes
        rows.columns[:, 1:, checks * constraints : rows.slopes.shape[1]] = slopes.T
        shapes = [(stages + 1, nv), (stages, m, 1 + nv), self._margins.shape, rows.reached.shape, (SWEEPS + 1,)]
        self._plan, self._rival, self._trial = (Plan(*map(np.zeros, shapes)) for _ in range(3))
        self._workspace = problem, buffers, quadratic, rows
        self._optimise = entry(optimise, *self._workspace, self._plan, self._trial, 0)
        self._regulate = entry(regulate, *self._workspace, self._plan, self._trial)
        self._shift = entry(shift, self._plan)
        self._guard: Guard | None = None
        self.reset()

    def heed(self, estimator: Estimator, risk: float) -> None:
        """From now on, plans against what `estimator` is unsure of."""
        self._guard = Guard(estimator, self._workspace[0], self._plan, risk)

    def reset(self, seed: int | None = None) -> None:
        """Forgets the plan and restarts the clock. The set-points stay."""
        self._rng = np.random.default_rng(self._seed if seed is None else seed)
        self._steps, self._pause, self._next_rival = 0, 1, 1
        self._action = self._task.rest
        self._margins[:] = 2 * TOLERANCE
        self._iterations = 0.0

    @property
    def setpoints(self) -> dict[str, float]:
        return dict(zip(self._task.spec.setpoints, self._setpoints.tolist(), strict=True))

    def set(self, setpoints: Mapping[str, float] | None = None, /, **named: float) -> None:
        """Changes set-points, from the next step on."""
        names = list(self._task.spec.setpoints)
        for i, value in named_numbers("setpoints", {**(setpoints or {}), **named}, names, "set-point").items():
            if self._setpoints[i] != value[0]:
                self._setpoints[i] = value[0]
                self._pause, self._next_rival = 1, self._steps

    def solve(self, x: Any, theta: Any = None, *, applied: Any = None, t: float | None = None) -> np.ndarray:
        """The next input. Calls are a period apart; `t` sets the clock, and `applied` the input before this one."""
        system = self._model.system
        x, theta = vector("x", x, system.states), vector("theta", theta, system.parameters)
        if applied is not None:
            applied = vector("applied", applied, system.inputs)
        clock = system.t0 + self._steps * self._task.period if t is None else vector("t", t, ("t",))[0]
        if self._steps:
            # An angle that was wrapped since the last call must not look like a jump.
            for i, period in self._model.periods.items():
                self._plan.points[:, i] += period * np.round((x[i] - self._plan.points[1, i]) / period)
        return self.replan(x, np.concatenate([theta, np.zeros_like(self._weights)]), applied, clock)

    def replan(self, x: np.ndarray, unknowns: np.ndarray, applied: Any, clock: float) -> np.ndarray:
        """`solve` without its checks. `unknowns` are the parameters and then the weights of the model's error."""
        nz, given = self._nz, self._given
        self._x[:], given[nz], given[nz + 1 : nz + 1 + len(unknowns)] = x, clock, unknowns
        if len(self._previous):
            self._previous[:] = np.clip(self._action if applied is None else applied, *self._limits[1, :2])
        self._iterations = 0.0
        if self._steps:
            self._shift(self._plan)
        else:
            self._start_from(self._plan, self._task.rest)
            self._search()
        if self._guard:
            self._improve(self._plan, 0)
            self._guard.tighten(self._plan, True)
        self._improve(self._plan)
        if self._plan.summary[COST] == np.inf:
            self._search()
        elif self._steps >= self._next_rival:
            outcome = self._challenge(hold=self._rng.random() < _HOLDING)
            in_transit = outcome and self._plan.summary[VARIATION] > 1
            self._pause = _PAUSE if in_transit else min(2 * self._pause, _LONGEST_PAUSE)
            self._next_rival = self._steps + self._pause
        if self._guard:
            self._take_care(self._guard)
        self._steps += 1
        self._action = self._plan.points[0, nz:].copy()
        return self._action.copy()

    @property
    def plan(self) -> tuple[np.ndarray, np.ndarray]:
        """The predicted states `(lookahead + 1, n)` and the planned inputs `(lookahead, m)`."""
        points = self._plan.points
        return points[:, : len(self._x)].copy(), points[:-1, self._nz :].copy()

    @property
    def status(self) -> Status:
        if not self._steps:
            raise InputError("There is no status before the first step.")
        summary, names = self._plan.summary, self._task.constraint_names

        def broken(values: np.ndarray) -> tuple[str, ...]:
            kept = values.reshape(-1, len(names)).max(axis=0) <= TOLERANCE if names else ()
            return tuple(dict.fromkeys(name for name, ok in zip(names, kept, strict=True) if not ok))

        return Status(
            bool(summary[CONVERGED]),
            broken(self._plan.constraints - self._margins),
            broken(self._plan.constraints),
            bool(summary[OUTSIDE]),
            int(self._iterations),
            float(summary[COST]) * self._model.scales.cost,
        )

    def _improve(self, plan: Plan, iterations: int = _ITERATIONS) -> None:
        self._optimise(*self._workspace, plan, self._trial, iterations)
        self._iterations += plan.summary[ITERATIONS]

    def _take_care(self, guard: Guard) -> None:
        for rounds_left in range(3, -1, -1):
            if not guard.tighten(self._plan, False):
                break
            self._improve(self._plan, _ITERATIONS if rounds_left else 0)
        safer = guard.safer_input(self._plan)
        if safer is None:
            return
        for source, target in zip(self._plan, self._rival, strict=True):
            target[:] = source
        self._limit_first_input(safer, safer)
        self._improve(self._rival)
        self._limit_first_input(*self._limits[1, :2])
        # Caution about one constraint must not break another.
        if np.max(self._rival.constraints - self._margins) <= max(
            np.max(self._plan.constraints - self._margins), TOLERANCE
        ):
            self._plan, self._rival = self._rival, self._plan

    def _limit_first_input(self, low: np.ndarray, high: np.ndarray) -> None:
        self._limits[0, :2] = low, high
        unit = _unit(*self._limits[1, :2])
        self._offsets[0, -2 * len(unit) :] = np.concatenate([-high / unit, low / unit])

    def _start_from(self, plan: Plan, inputs: np.ndarray) -> None:
        plan.points[:], plan.gains[:], plan.summary[:] = 0, 0, 0
        plan.points[:-1, self._nz :] = inputs

    def _search(self) -> None:
        self._improve(self._plan)
        alike = True
        for start in range(1, _MOST_STARTS + 1):
            alike &= self._challenge(hold=start == 1) == 0
            if alike and start == _FEWEST_STARTS:
                return

    def _challenge(self, hold: bool) -> int:
        """Optimises random inputs, and keeps the better plan. 1 if that is the new one, -1 if not, 0 for a tie."""
        task, rng = self._task, self._rng
        stages, m = task.spec.lookahead, len(task.inputs)
        # Levels are held for a random time, and half of them are at a limit.
        pieces = np.cumsum(rng.random(stages) * stages < rng.uniform(1, 6))
        levels = np.clip(rng.uniform(-0.5, 1.5, (stages + 1, m)), 0, 1)
        self._start_from(self._rival, task.input_low + (task.input_high - task.input_low) * levels[pieces])
        if hold:
            self._rival.points[:] = np.concatenate([self._given[: self._nz], task.rest])
            self._regulate(*self._workspace, self._rival, self._trial)
        self._improve(self._rival)
        old, new = float(self._plan.summary[WORTH]), float(self._rival.summary[WORTH])
        if new < old:
            self._plan, self._rival = self._rival, self._plan
        return 0 if abs(new - old) < 1e-3 + 2e-3 * min(abs(old), abs(new), stages) else 1 if new < old else -1


def _limit_rows(limits: np.ndarray, nz: int) -> tuple[np.ndarray, np.ndarray]:
    """The limits on rates and then on inputs, as `slopes @ v + offsets <= 0`."""
    low, high, rates = limits
    m = len(low)
    unit = _unit(low, high)
    inputs = np.eye(nz + m)[nz:]
    limited = np.isfinite(rates)
    changes = ((inputs - np.roll(inputs, -m, axis=1)) / unit[:, None])[limited]
    slopes = np.concatenate([changes, -changes, inputs / unit[:, None], -inputs / unit[:, None]])
    return slopes, np.concatenate([*[-(rates / unit)[limited]] * 2, -high / unit, low / unit])


def _unit(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """In these units, no plan gains by breaking a limit on an input in order to keep a constraint."""
    return np.maximum(high - low, 1e-100) / 100
