"""Closed-loop episodes on Gymnasium environments, in batches and across processes."""

import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..envs.options import read_schedule
from ..surrogate.flow.interface import FlowMap
from ..surrogate.model.system import System
from ..surrogate.model.task import task_of
from ..surrogate.support.errors import InputError, shorten
from ..surrogate.support.processes import across_processes
from ..surrogate.support.progress import progress_bar
from ..surrogate.symbolic.graph import Function, Node
from .agent import Agent
from .batches import Batch, PlantChoice, open_batch
from .estimation.belief import fitted_draws
from .plant.plant import plant_of
from .prior import load_prior

MAX_STEPS = 20_000_000
# Plants that are simulated together, each with an agent of its own.
_BATCH = 16
# An excess below this share of the two sides of its constraint may be the simulation's own error, and is no breach.
_ROUNDING = 1e-7


@dataclass(frozen=True)
class Episode:
    """Arrays have a row for each step; those of observations, states and estimates have one more, for the end.

    What only the model's own environment can tell (`states`, `parameters`, `excess`) is NaN on any other.
    """

    seed: int
    observations: np.ndarray
    actions: np.ndarray
    signals: np.ndarray  # the disturbances and then the set-points
    rewards: np.ndarray
    seconds: np.ndarray  # of each call of `act`
    estimates: np.ndarray  # the states and then the parameters
    standard_errors: np.ndarray
    states: np.ndarray
    parameter_path: np.ndarray  # the plant's parameters at each sample; they change only with `drift`
    excess_path: np.ndarray  # each constraint's worst excess at the start, and then within each period
    breached: bool
    success: bool  # whether the task's `goal` holds at the end
    model_fits: bool
    dead_time: float  # that the agent found and the model lacks
    lag: float
    not_ok: int  # steps with that status
    unconverged: int
    infeasible: int
    left_domain: int
    sensor_faults: int

    @property
    def total_reward(self) -> float:
        return float(self.rewards.sum())

    @property
    def parameters(self) -> np.ndarray:
        """The plant's, at the end."""
        return self.parameter_path[-1]

    @property
    def excess(self) -> np.ndarray:
        """The most by which each constraint was broken, in its own units, also between samples."""
        return self.excess_path.max(axis=0)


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
    setpoints: Mapping[str, Any] | None = None,
    disturbances: Mapping[str, Any] | None = None,
    steps: int | None = None,
    on_frame: Callable[[np.ndarray], None] | None = None,
    progress: bool = False,
) -> list[Episode]:
    """Runs an `Agent` on the plants of the seeds `seed`, `seed + 1`, ..., shared among a job's processes.

    The plants are the model's own, or those of the Gymnasium id `env`. The model's own draw their parameters from
    `prior` if there is one, and have those that are `known`. `parameters` and `state` fix what they would draw.
    A set-point or a disturbance is a number, or a value for each period, which the agent sees coming. `on_frame`
    is given each picture of the first episode.

        returns = [episode.total_reward for episode in run_episodes(phi, 100)]
    """
    plant = plant_of(flow)
    system, task = plant.system, plant.task
    for name, value, least in ("episodes", episodes, 1), ("seed", seed, 0), ("steps", 1 if steps is None else steps, 1):
        if not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name} must be a whole number from {least} up, not {shorten(value)}.")
    if episodes * (steps or task.spec.steps) > MAX_STEPS:
        raise InputError(f"One run may have {MAX_STEPS:,} steps in all; ask for fewer episodes or steps.")
    if prior is not None:
        prior = load_prior(prior, with_starts=False)
        # Sampling a fit shows its own progress, which is best done before that of the episodes.
        fitted_draws(system, prior, 1, np.random.default_rng(0))
    schedule = _Schedule(system, disturbances, setpoints)
    draw = functools.partial(_draw_plant, system, prior, known or {})
    choice = PlantChoice(env, steps, draw, parameters, state, schedule.disturbances | schedule.setpoints)

    def compute(rows: range) -> Iterator[Episode]:
        with progress_bar("Compiling the controller (slow only the first time)", min(len(rows), _BATCH), progress):
            agents = [Agent(flow, known, prior, risk=risk) for _ in rows[:_BATCH]]
        with progress_bar("Episodes", len(rows), progress and len(rows) > _BATCH) as bar:
            for first in range(0, len(rows), _BATCH):
                seeds = [int(seed) + row for row in rows[first : first + _BATCH]]
                logs = [_Log(agent, seed, schedule) for agent, seed in zip(agents, seeds, strict=False)]
                with open_batch(system, choice, seeds, on_frame if seeds[0] == seed else None) as batch:
                    yield from _run_batch(batch, logs)
                bar.update(len(seeds))

    return [Episode(**fields) for fields in across_processes(lambda rows: list(map(vars, compute(rows))), episodes)]


def evaluate_along(system: System, episode: Episode, nodes: Sequence[Node]) -> np.ndarray:
    """Formulas of the task at each sample, `(nodes, steps + 1)`: of the plant if it shows, else of the estimate."""
    task, n = task_of(system), len(system.states)
    truth = np.hstack([episode.states, episode.parameter_path])
    values = np.where(np.isnan(truth), episode.estimates, truth).T
    held = np.pad(np.hstack([episode.actions, episode.signals]), [(0, 1), (0, 0)], "edge").T
    given = [*values[:n], system.t0 + task.period * np.arange(len(truth)), *values[n:], *held]
    memory = np.zeros((len(task.previous), len(truth)))
    for _ in task.previous:
        present = Function(task.variables, list(task.previous.values())).on_arrays(given, memory)
        memory = np.hstack([present[:, :1], present[:, :-1]])
    return Function(task.variables, nodes).on_arrays(given, memory)


def _draw_plant(system: System, prior: Any, known: Mapping[str, float], rng: np.random.Generator) -> dict[str, float]:
    fitted = {} if prior is None else fitted_draws(system, prior, 1, rng)
    return {name: float(value) for name, (value,) in fitted.items()} | dict(known)


class _Schedule:
    """Each set-point and disturbance over the periods of an episode. Its last value is held."""

    def __init__(self, system: System, disturbances: Any, setpoints: Any) -> None:
        task = task_of(system)
        names = [*system.disturbances, *task.spec.setpoints]
        given = read_schedule(system, disturbances, "disturbances") | read_schedule(system, setpoints, "setpoints")
        defaults = [*task.disturbance_rest, *task.spec.setpoints.values()]
        self._columns = {name: given.get(i, np.array([defaults[i]])) for i, name in enumerate(names)}
        self.disturbances = {name: self._columns[name] for name in system.disturbances}
        self.setpoints = {name: self._columns[name] for name in task.spec.setpoints}

    def table(self, steps: int) -> np.ndarray:
        columns = [values.take(np.arange(steps), mode="clip") for values in self._columns.values()]
        return np.reshape(columns, (-1, steps)).T


def _run_batch(batch: Batch, logs: list["_Log"]) -> list[Episode]:
    actions = np.zeros((len(logs), len(logs[0].system.controls)))
    while len(running := np.flatnonzero(batch.running).tolist()):
        for i in running:
            actions[i] = logs[i].act(batch, i)
        rewards = batch.step(actions)
        for i in running:
            logs[i].rewards.append(rewards[i])
    return [log.finish(batch, i) for i, log in enumerate(logs)]


class _Log:
    """Drives one agent through an episode, and records it."""

    def __init__(self, agent: Agent, seed: int, schedule: _Schedule) -> None:
        agent.reset(seed)
        self.system, self._agent, self._seed, self._schedule = agent.system, agent, seed, schedule
        self.rewards: list[float] = []
        self._actions: list[np.ndarray] = []
        self._seconds: list[float] = []
        self._samples: list[dict[str, np.ndarray]] = []
        counted = "not_ok", "unconverged", "infeasible", "left_domain", "sensor_faults"
        self._counts: dict[str, Any] = dict.fromkeys(counted, 0)

    def act(self, batch: Batch, row: int) -> np.ndarray:
        schedule = self._schedule
        told = {} if self._actions else {"disturbances": schedule.disturbances, "setpoints": schedule.setpoints}
        began = time.perf_counter()
        action = self._agent.act(batch.observations[row], **told)
        self._seconds.append(time.perf_counter() - began)
        self._actions.append(action)
        self._sample(batch, row)
        status = self._agent.status
        self._counts["not_ok"] += not status.ok
        self._counts["unconverged"] += not status.converged
        self._counts["infeasible"] += bool(status.unmet)
        self._counts["left_domain"] += status.left_domain
        self._counts["sensor_faults"] += bool(status.missing or status.frozen or status.wild)
        return action

    def finish(self, batch: Batch, row: int) -> Episode:
        estimator = self._agent.estimator
        estimator.update(batch.observations[row], self._actions[-1])
        self._sample(batch, row)
        traces: dict[str, Any] = {key: np.array([s[key] for s in self._samples]) for key in self._samples[0]}
        for i, period in plant_of(self._agent.flow).periods.items():
            # No sensor tells whole turns apart, so the estimate is put on the plant's.
            turns = np.nan_to_num(np.round((traces["states"][-1, i] - traces["estimates"][-1, i]) / period))
            traces["estimates"][:, i] += period * turns
        episode = Episode(
            self._seed,
            actions=np.array(self._actions),
            signals=self._schedule.table(len(self._actions)),
            rewards=np.array(self.rewards),
            seconds=np.array(self._seconds),
            breached=bool((traces["excess_path"] > _ROUNDING * batch.sides[row]).any()),
            success=False,
            model_fits=estimator.model_fits,
            dead_time=estimator.dead_time,
            lag=estimator.lag,
            **traces,
            **self._counts,
        )
        goal = evaluate_along(self.system, episode, task_of(self.system).goal)[:, -1]
        return replace(episode, success=bool((goal <= 0).all()))

    def _sample(self, batch: Batch, row: int) -> None:
        estimates, standard_errors = self._agent.estimator.moments()
        sample = {
            "observations": batch.observations[row].copy(),
            "states": batch.states[row].copy(),
            "parameter_path": batch.parameters[row].copy(),
            "excess_path": batch.excess[row].copy(),
            "estimates": estimates,
            "standard_errors": standard_errors,
        }
        self._samples.append(sample)
