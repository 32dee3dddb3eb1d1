"""Model predictive control from a known state."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ...surrogate.flow.interface import FlowMap
from ...surrogate.native.executable import Executable
from ...surrogate.support.errors import InputError, shorten
from ...surrogate.symbolic.procedure import Entry, Memory, Module, Workspace
from ..plant.checks import vector
from ..plant.plant import Plant, plant_of
from ..stored import stored
from .forecast import Forecast, Previews
from .generator import MODULUS
from .planner import Planner


@dataclass(frozen=True)
class Status:
    """How the last step went.

    A plan that has not `converged` is improved further in the next steps; one that has `stalled` could not be improved
    or simulated. `unmet` names the constraints that the plan breaks, and `at_risk` also those that it keeps by less
    than the stated risk asks for. With `left_domain`, the part outside the flow map's ranges was computed by `Solver`.
    """

    converged: bool
    unmet: tuple[str, ...]
    at_risk: tuple[str, ...]
    left_domain: bool
    iterations: int
    cost: float
    stalled: bool

    @property
    def ok(self) -> bool:
        return not (self.stalled or self.unmet or self.left_domain)


def seed_value(seed: Any) -> float:
    """A seed as the planner's generator takes it."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number from 0 up, not {shorten(seed)}.")
    return float(int(seed) % MODULUS)


class PlanView:
    """A planner's set-points, plan and status, as they lie in one memory."""

    def __init__(self, planner: Planner, memory: Memory, forecast: Forecast) -> None:
        self._planner, self._memory, self._forecast = planner, memory, forecast

    @property
    def setpoints(self) -> dict[str, float]:
        return self._forecast.setpoints(self._memory[self._planner.given.forecast])

    def set(self, setpoints: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Changes set-points from the next step on. Each is a number, or an array over the coming periods."""
        self._forecast.tell(self._memory[self._planner.given.forecast], None, {**(setpoints or {}), **named})

    @property
    def plan(self) -> tuple[np.ndarray, np.ndarray]:
        """The predicted states `(stages + 1, n)`, and the planned inputs `(stages, m)` as they start to arrive."""
        points, form = self._memory[self._planner.points], self._planner.form
        return points[:, : len(form.task.states)].copy(), points[:-1, len(form.state) :].copy()

    @property
    def status(self) -> Status:
        memory, planner = self._memory, self._planner
        if not memory[planner.steps]:
            raise InputError("There is no status before the first step.")
        report = planner.status

        def named(flags: np.ndarray) -> tuple[str, ...]:
            return tuple(dict.fromkeys(name for name, on in zip(planner.constraint_names, flags, strict=True) if on))

        return Status(
            converged=bool(memory[report.converged]),
            unmet=named(memory[report.unmet]),
            at_risk=named(memory[report.at_risk]),
            left_domain=bool(memory[report.left_domain]),
            iterations=int(memory[report.iterations]),
            cost=float(memory[report.cost]),
            stalled=bool(memory[report.stalled]),
        )


class MPC(PlanView):
    """Plans on a flow map, for the `[control]` table of its model.

    mpc = MPC(phi)
    u = mpc.solve(x, theta)
    """

    def __init__(self, flow: FlowMap, seed: int = 0) -> None:
        memory = _compiled(plant_of(flow)).code.memory()
        self.__setstate__((flow, seed, memory, Forecast(flow.system)))
        self.reset()

    def __getstate__(self) -> tuple[Any, ...]:
        return self._planner.plant.flow, self._seed, self._memory, self._forecast

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        flow, self._seed, memory, forecast = state
        planner, self._code = _compiled(plant_of(flow))
        super().__init__(planner, memory, forecast)
        # Kept, since finding the views would take a third of a small task's step.
        self._given = SimpleNamespace(**{name: memory[array] for name, array in planner.given._asdict().items()})
        self._action, self._steps = memory[planner.action], memory[planner.steps]

    def reset(self, seed: int | None = None) -> None:
        """Forgets the plan and restarts the clock. Set-points and disturbances stay."""
        task = self._planner.plant.task
        if self._planner.prepares:
            self._given.parameters[:] = theta = task.parameter_ranges.mean(axis=1)
            self._given.x[:] = task.draw_starts(np.random.default_rng(0), np.tile(theta, (256, 1))).mean(axis=0)
        self._code.call("reset", self._memory, seed_value(self._seed if seed is None else seed))

    def solve(
        self,
        x: Any,
        theta: Any = None,
        *,
        applied: Any = None,
        t: float | None = None,
        disturbances: Previews = None,
        setpoints: Previews = None,
    ) -> np.ndarray:
        """The next input. Calls are a period apart; `t` sets the clock, and `applied` the input before this one.

        A disturbance or a set-point is a number, or an array over the coming periods whose last value is held.
        """
        given, plant, forecast = self._given, self._planner.plant, self._forecast
        system = plant.system
        given.x[:], given.parameters[:] = vector("x", x, system.states), vector("theta", theta, system.parameters)
        given.applied[:] = self._action if applied is None else vector("applied", applied, system.controls)
        clock = system.t0 + self._steps.item() * plant.task.period
        given.clock[()] = clock if t is None else vector("t", t, ("t",))[0]
        if disturbances is not None or setpoints is not None:
            forecast.tell(given.forecast, disturbances, setpoints)
        forecast.require_told()
        self._code.call("step", self._memory)
        forecast.advance(given.forecast)
        return self._action.copy()


class _Compiled(NamedTuple):
    planner: Planner
    code: Executable


@functools.lru_cache(maxsize=8)
def _compiled(plant: Plant) -> _Compiled:
    work = Workspace()
    planner = Planner(plant, work)

    def step() -> None:
        planner.begin()
        planner.improve()
        planner.explore()
        planner.finish()

    content, entries = plant.flow.content, {"reset": Entry(planner.reset, seed=float), "step": Entry(step)}
    return _Compiled(planner, stored(content and f"planner {content}", lambda: Module(work, **entries)))
