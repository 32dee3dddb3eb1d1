"""Observations in, actions out: the estimator and the planner together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..surrogate.flow.interface import FlowMap
from ..surrogate.support.errors import InputError, shorten
from .estimation.estimator import Estimator
from .planning.forecast import Forecast, Previews
from .planning.mpc import PlanView, Status, seed_value
from .plant.checks import vector
from .plant.plant import plant_of
from .step import Controller, controller_of


@dataclass(frozen=True)
class AgentStatus(Status):
    """The plan's status, with the outputs whose readings were left out, and whether the equations explain the rest."""

    missing: tuple[str, ...]
    frozen: tuple[str, ...]
    wild: tuple[str, ...]
    model_fits: bool

    @property
    def ok(self) -> bool:
        """True only if nothing is amiss: the plan, the limits, the sensors and the model."""
        return super().ok and self.model_fits and not (self.at_risk or self.missing or self.frozen or self.wild)


class _SharedEstimator(Estimator):
    """Its memory is that of the whole controller."""

    def _compile(self) -> Controller:
        return controller_of(self._plant)


class Agent:
    """Controls any plant whose model has a `[control]` table.

    `known` fixes parameters, `prior` is the result of a fit or of `sample` (or its JSON file), and the other
    parameters may lie anywhere in their ranges. `risk` replaces the model file's.

        agent = Agent(train(System.load("swingup")), known={"damping": 0})
        agent.reset()
        action = agent.act(observation)
    """

    def __init__(
        self,
        flow: FlowMap,
        known: Mapping[str, float] | None = None,
        prior: Any = None,
        *,
        risk: float | None = None,
        seed: int = 0,
    ) -> None:
        plant = plant_of(flow)
        risk = plant.task.spec.risk if risk is None else risk
        if not (isinstance(risk, float | np.floating) and 0 < risk <= 0.5):
            raise InputError(f"risk is a probability above 0 and at most 0.5, not {shorten(risk)}.")
        self.flow, self.system, self._seed = flow, flow.system, seed
        self.estimator: Estimator = _SharedEstimator(flow, known, prior)
        self._forecast = Forecast(flow.system)
        self._attach()
        self._controller.set_risk(self._memory, risk)
        self.reset()

    def _attach(self) -> None:
        self._controller = controller = controller_of(plant_of(self.flow))
        self._memory = memory = self.estimator.memory
        self.mpc = PlanView(controller.planner, memory, self._forecast)
        self._step = controller.code.bind("step", memory)
        # Kept, since finding a view takes as long as a small plant's whole estimate.
        self._observation, self._applied = (
            memory[controller.estimation.observation],
            memory[controller.estimation.applied],
        )
        self._window, self._action = memory[controller.planner.given.forecast], memory[controller.planner.action]

    def __getstate__(self) -> tuple[Any, ...]:
        return self.flow, self._seed, self.estimator, self._forecast

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.flow, self._seed, self.estimator, self._forecast = state
        self.system = self.flow.system
        self._attach()

    def reset(self, seed: int | None = None) -> None:
        """Begins an episode on a new plant: what was learnt is forgotten. Set-points and disturbances stay."""
        self._controller.code.call("reset", self._memory, seed_value(self._seed if seed is None else seed))

    def act(
        self, observation: Any, applied: Any = None, *, disturbances: Previews = None, setpoints: Previews = None
    ) -> np.ndarray:
        """The input for the next period, given the outputs (NaN where missing).

        Give `applied` if the plant got another input than the last one returned. Each of `disturbances` and
        `setpoints` is a number, or an array over the coming periods. Its last value holds until it is changed.
        """
        system, forecast = self.system, self._forecast
        observation = vector("observation", observation, system.outputs, finite=False)
        applied = self._action if applied is None else vector("applied", applied, system.controls)
        if disturbances is not None or setpoints is not None:
            forecast.tell(self._window, disturbances, setpoints)
        forecast.require_told()
        self._observation[:], self._applied[:] = observation, applied
        self._step()
        forecast.advance(self._window)
        return self._action.copy()

    @property
    def status(self) -> AgentStatus:
        plan, estimator = self.mpc.status, self.estimator
        faults = estimator.faults
        missing, frozen, wild = (
            tuple(name for name, fault in faults.items() if fault == kind) for kind in ("missing", "frozen", "wild")
        )
        fields: dict[str, Any] = vars(plan) | {"left_domain": plan.left_domain or estimator.left_domain}
        return AgentStatus(**fields, missing=missing, frozen=frozen, wild=wild, model_fits=estimator.model_fits)
