"""One episode on each of several plants, the model's own or any Gymnasium environment's, behind one interface."""

import abc
import contextlib
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ..envs.plants import Draw
from ..envs.vector import ModelVectorEnv
from ..surrogate.model.system import System
from ..surrogate.model.task import task_of
from ..surrogate.support.errors import InputError, shorten

Film = Callable[[np.ndarray], None] | None


class PlantChoice(NamedTuple):
    """Which plants to run: the model's own, or those of a Gymnasium id. The last four are for the model's own."""

    env: str | None
    steps: int | None
    draw: Draw
    parameters: Mapping[str, float] | None
    state: Mapping[str, float] | None
    schedule: Mapping[str, np.ndarray]


class Batch(abc.ABC):
    """Arrays have a row for each plant, and are NaN where the environment does not tell."""

    def __init__(self, system: System, count: int) -> None:
        sizes = system.outputs, system.states, system.parameters, task_of(system).constraints
        self.observations, self.states, self.parameters, self.excess = (np.full((count, len(s)), np.nan) for s in sizes)
        self.sides = self.excess.copy()  # the largest size so far of the two sides of each constraint
        self.running = np.ones(count, bool)

    @abc.abstractmethod
    def step(self, actions: np.ndarray) -> np.ndarray:
        """Moves the plants that are running, and returns the rewards."""


@contextlib.contextmanager
def open_batch(system: System, choice: PlantChoice, seeds: Sequence[int], film: Film) -> Iterator[Batch]:
    env, steps, mode = choice.env, choice.steps, "rgb_array" if film else None
    try:
        spec = _spec(env) if env else None
        plant = System.load(spec.kwargs["model"]) if spec and spec.namespace == "tmpinn" else system
        if spec is None or (spec.namespace == "tmpinn" and _has_same_names(plant, system)):
            options = {"parameters": choice.parameters, "state": choice.state, "schedule": choice.schedule}
            yield _OwnBatch(ModelVectorEnv(plant, len(seeds), mode, steps, draw=choice.draw), seeds, options, film)
            return
        if choice.parameters or choice.state:
            raise InputError(f"{env} draws its own plants; its parameters and start cannot be set from here.")
        steps = steps or spec.max_episode_steps or task_of(system).spec.steps
        with contextlib.ExitStack() as stack:
            modes: list[dict[str, Any]] = [{"render_mode": mode} if film and not i else {} for i in range(len(seeds))]
            envs = [stack.enter_context(gymnasium.make(spec, steps, **chosen)) for chosen in modes]
            yield _ForeignBatch(system, envs, seeds, film)
    except gymnasium.error.Error as error:
        raise InputError(f"Gymnasium cannot run {shorten(env)}: {error}") from None


def _spec(env: str) -> EnvSpec:
    """As for `gymnasium.make`, `module:Id` first imports the module that registers the id."""
    module, _, name = env.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
    except (ImportError, TypeError) as error:
        raise InputError(f"Cannot import {shorten(module)} for the environment: {error}. Install it.") from None
    return gymnasium.spec(name)


def _has_same_names(plant: System, model: System) -> bool:
    names = [(s.states, s.parameters, s.inputs, s.outputs, task_of(s).constraint_names) for s in (plant, model)]
    return names[0] == names[1]


class _OwnBatch(Batch):
    def __init__(self, env: ModelVectorEnv, seeds: Sequence[int], options: dict[str, Any], film: Film) -> None:
        super().__init__(env.system, len(seeds))
        self._env, self._film = env, film
        self.observations = env.reset(seed=seeds, options=options)[0]
        self._look()

    def step(self, actions: np.ndarray) -> np.ndarray:
        self.observations, rewards, _, truncated, _ = self._env.step(actions)
        self.running = ~truncated
        self._look()
        return rewards

    def _look(self) -> None:
        plants = self._env.plants
        self.states, self.parameters, self.excess = plants.x, plants.theta, plants.excess
        self.sides = np.fmax(self.sides, plants.sides)
        if self._film:
            self._film(self._env.frame(0))


class _ForeignBatch(Batch):
    def __init__(self, system: System, envs: list[gymnasium.Env], seeds: Sequence[int], film: Film) -> None:
        super().__init__(system, len(seeds))
        self._envs, self._film = envs, film
        needs = (
            ("observation", envs[0].observation_space, system.outputs),
            ("action", envs[0].action_space, system.controls),
        )
        for kind, space, names in needs:
            if not isinstance(space, gymnasium.spaces.Box) or space.low.size != len(names):
                raise InputError(
                    f"The environment's {kind} is a {type(space).__name__} of shape {space.shape}, but {system.name} "
                    f"needs a real number for each of [{', '.join(names)}]. Choose the environment of this model."
                )
        actions: Any = needs[1][1]
        task = task_of(system)
        slack = 1e-6 * (task.input_high - task.input_low)
        if (task.input_low + slack < actions.low.ravel()).any() or (
            task.input_high - slack > actions.high.ravel()
        ).any():
            raise InputError(f"The environment takes actions in {shorten(actions)}; narrow [inputs] to match.")
        for i, (env, seed) in enumerate(zip(envs, seeds, strict=True)):
            self._look(i, env.reset(seed=seed)[0])

    def step(self, actions: np.ndarray) -> np.ndarray:
        rewards = np.zeros(len(actions))
        for i in np.flatnonzero(self.running).tolist():
            space = self._envs[i].action_space
            observation, reward, ended, truncated, _ = self._envs[i].step(
                actions[i].reshape(space.shape or ()).astype(space.dtype)
            )
            rewards[i], self.running[i] = float(reward), not (ended or truncated)
            self._look(i, observation)
        return rewards

    def _look(self, row: int, observation: Any) -> None:
        self.observations[row] = np.ravel(observation)
        if self._film and row == 0:
            self._film(np.asarray(self._envs[0].render()))
