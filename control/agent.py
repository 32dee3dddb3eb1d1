"""Observations in, actions out: the estimator and the planner together."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..surrogate.flow.interface import FlowMap
from ..surrogate.support.errors import InputError
from .estimation.estimator import Estimator
from .planning.planner import MPC, Status
from .plant.checks import vector


class Agent:
    """Controls any plant whose model has a `[control]` table.

    `known` fixes parameters, `prior` is the result of a fit (or its JSON file), and the other parameters may lie
    anywhere in their ranges. `risk` replaces the model file's.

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
        self.estimator, self.mpc = Estimator(flow, known, prior), MPC(flow, seed)
        self.system, self._task = flow.system, self.estimator.model.task
        risk = self._task.spec.risk if risk is None else risk
        if not 0 < risk <= 0.5:
            raise InputError(f"risk is a probability above 0 and at most 0.5, not {risk}.")
        if self._task.constraints:
            self.mpc.heed(self.estimator, risk)
        self._action = self._task.rest

    def reset(self, seed: int | None = None) -> None:
        """Begins an episode on a new plant: what was learnt is forgotten."""
        self.estimator.reset()
        self.mpc.reset(seed)
        self._action = self._task.rest

    def act(self, observation: Any, applied: Any = None, *, setpoints: Mapping[str, float] | None = None) -> np.ndarray:
        """The input for the next period, given the outputs (NaN where missing).

        Give `applied` if the plant got another input than the last one returned. `setpoints` hold until changed.
        """
        system, estimator = self.system, self.estimator
        observation = vector("observation", observation, system.outputs, finite=False)
        applied = self._action if applied is None else vector("applied", applied, system.inputs)
        if setpoints:
            self.mpc.set(setpoints)
        estimator.absorb(observation, applied)
        values, n = estimator.values(), len(system.states)
        self._action = self.mpc.replan(values[:n], values[n:], applied, estimator.clock)
        return self._action.copy()

    @property
    def status(self) -> Status:
        status = self.mpc.status
        return replace(status, left_domain=True) if self.estimator.left_domain else status
