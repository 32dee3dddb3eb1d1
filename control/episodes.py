"""Closed-loop episodes on Gymnasium environments, in batches and across processes."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..surrogate.flow.interface import FlowMap
from ..surrogate.support.errors import InputError, shorten
from ..surrogate.support.processes import across_processes
from ..surrogate.support.progress import progress_bar
from .agent import Agent
from .batches import Batch, open_batch
from .planning.plan import TOLERANCE
from .plant.kernels import model_of

MAX_STEPS = 20_000_000
# Plants that are simulated together, each with an agent of its own.
_BATCH = 16


@dataclass(frozen=True)
class Episode:
    """Arrays have a row for each step; those of observations and states have one more, for the end.

    What only the model's own environment can tell (`states`, `parameters`, `excess`) is NaN on any other.
    """

    seed: int
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    seconds: np.ndarray  # of each call of `act`
    estimates: np.ndarray  # the states and then the parameters
    standard_errors: np.ndarray
    states: np.ndarray
    parameters: np.ndarray
    excess: np.ndarray  # the most by which each constraint was broken, also between samples
    breached: bool
    success: bool  # whether the task's `goal` holds at the end
    model_fits: bool
    unconverged: int  # steps with that status
    infeasible: int
    left_domain: int

    @property
    def total_reward(self) -> float:
        return float(self.rewards.sum())


def run_episodes(
    flow: FlowMap,
    episodes: int = 1,
    seed: int = 0,
    *,
    env: str | None = None,
    known: Mapping[str, float] | None = None,
    prior: Any = None,
    risk: float | None = None,
    parameters: Mapping[str, float] | None = None,
    state: Mapping[str, float] | None = None,
    setpoints: Mapping[str, float] | None = None,
    steps: int | None = None,
    on_frame: Callable[[np.ndarray], None] | None = None,
    progress: bool = False,
) -> list[Episode]:
    """Runs an `Agent` on the plants of the seeds `seed`, `seed + 1`, ..., shared among a job's processes.

    The plants are the model's own, or those of the Gymnasium id `env`. `parameters` and `state` fix what they would
    draw; what is `known` is also true of the model's plants unless `parameters` says otherwise. `on_frame` is given
    each picture of the first episode.

        returns = [episode.total_reward for episode in run_episodes(phi, 100)]
    """
    task = model_of(flow).task
    for name, value, least in ("episodes", episodes, 1), ("seed", seed, 0), ("steps", 1 if steps is None else steps, 1):
        if not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name} must be a whole number from {least} up, not {shorten(value)}.")
    if episodes * (steps or task.spec.steps) > MAX_STEPS:
        raise InputError(f"One run may have {MAX_STEPS:,} steps in all; ask for fewer episodes or steps.")
    options = {"parameters": parameters, "state": state, "setpoints": setpoints}

    def compute(rows: range) -> Iterator[dict[str, Any]]:
        with progress_bar("Compiling the controller (slow only the first time)", min(len(rows), _BATCH), progress):
            agents = [Agent(flow, known, prior, risk=risk) for _ in rows[:_BATCH]]
        for agent in agents:
            agent.mpc.set(setpoints)
        with progress_bar("Episodes", len(rows), progress and len(rows) > _BATCH) as bar:
            for first in range(0, len(rows), _BATCH):
                seeds = [int(seed) + row for row in rows[first : first + _BATCH]]
                film = on_frame if seeds[0] == seed else None
                with open_batch(flow.system, env, seeds, steps, known, options, film) as batch:
                    yield from _run_batch(batch, agents[: len(seeds)], seeds)
                bar.update(len(seeds))

    return [Episode(**record) for record in across_processes(lambda rows: list(compute(rows)), episodes)]


def _run_batch(batch: Batch, agents: list[Agent], seeds: list[int]) -> list[dict[str, Any]]:
    logs = [_Log(agent, seed) for agent, seed in zip(agents, seeds, strict=True)]
    actions = np.zeros((len(agents), len(agents[0].system.inputs)))
    while len(running := np.flatnonzero(batch.running)):
        for i in running:
            actions[i] = logs[i].act(batch.observations[i], batch.states[i])
        rewards = batch.step(actions)
        for i in running:
            logs[i].rewards.append(rewards[i])
    return [log.finish(batch, i) for i, log in enumerate(logs)]


class _Log:
    def __init__(self, agent: Agent, seed: int) -> None:
        agent.reset(seed)
        self._agent, self._seed = agent, seed
        self.rewards: list[float] = []
        self._actions: list[np.ndarray] = []
        self._seconds: list[float] = []
        self._seen: list[tuple[np.ndarray, ...]] = []
        self._counts = {"unconverged": 0, "infeasible": 0, "left_domain": 0}

    def act(self, observation: np.ndarray, state: np.ndarray) -> np.ndarray:
        began = time.perf_counter()
        action = self._agent.act(observation)
        self._seconds.append(time.perf_counter() - began)
        self._actions.append(action)
        self._note(observation, state)
        status = self._agent.status
        self._counts["unconverged"] += not status.converged
        self._counts["infeasible"] += bool(status.unmet)
        self._counts["left_domain"] += status.left_domain
        return action

    def finish(self, batch: Batch, row: int) -> dict[str, Any]:
        estimator, action = self._agent.estimator, self._actions[-1]
        model = estimator.model
        estimator.update(batch.observations[row], action)
        self._note(batch.observations[row], batch.states[row])
        names = "observations", "states", "estimates", "standard_errors"
        traces = dict(zip(names, map(np.array, zip(*self._seen, strict=True)), strict=True))
        for i, period in model.periods.items():
            # No sensor tells whole turns apart, so the estimate is put on the plant's.
            turns = np.nan_to_num(np.round((traces["states"][-1, i] - traces["estimates"][-1, i]) / period))
            traces["estimates"][:, i] += period * turns
        truth = np.concatenate([batch.states[row], batch.parameters[row]])
        x, theta = np.split(np.where(np.isnan(truth), traces["estimates"][-1], truth), [len(estimator.state)])
        setpoints = list(self._agent.mpc.setpoints.values())
        return {
            "seed": self._seed,
            **traces,
            "actions": np.array(self._actions),
            "rewards": np.array(self.rewards),
            "seconds": np.array(self._seconds),
            "parameters": batch.parameters[row],
            "excess": batch.excess[row],
            "breached": bool((batch.excess[row] > 10 * TOLERANCE * model.scales.constraints).any()),
            "success": model.task.reaches_goal([*x, estimator.clock, *theta, *action, *setpoints]),
            "model_fits": estimator.model_fits,
            **self._counts,
        }

    def _note(self, observation: np.ndarray, state: np.ndarray) -> None:
        self._seen.append((observation.copy(), state.copy(), *self._agent.estimator.moments()))
