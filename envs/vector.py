"""Many plants, integrated as one batch, as a Gymnasium vector environment."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ..surrogate.model.system import System
from ..surrogate.support.errors import InputError
from ..surrogate.support.files import PathLike
from .plants import Draw, Plants
from .rendering import Camera, rendering_metadata


class ModelVectorEnv(VectorEnv):
    """With `reset(seed=s)`, plant i is the one that `ModelEnv` draws from the seed `s + i`.

    A value in `options` is one number for all plants, or one for each. With `max_episode_steps=-1` an episode never
    ends. `draw(rng)` gives values of parameters, by name, in place of those drawn from their ranges.
    """

    metadata = rendering_metadata() | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        model: System | PathLike,
        num_envs: int = 1,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        *,
        draw: Draw | None = None,
    ) -> None:
        if num_envs < 1:
            raise InputError(f"num_envs must be at least 1, not {num_envs}.")
        if max_episode_steps is not None and max_episode_steps < 1 and max_episode_steps != -1:
            raise InputError(f"max_episode_steps is at least 1, or -1 for no limit, not {max_episode_steps}.")
        self.plants = plants = Plants(model, num_envs, draw)
        self.system, self.num_envs, self.render_mode = plants.system, num_envs, render_mode
        self.single_action_space, self.single_observation_space = plants.action_space, plants.observation_space
        self.action_space = batch_space(plants.action_space, num_envs)
        self.observation_space = batch_space(plants.observation_space, num_envs)
        self.metadata = self.metadata | rendering_metadata(plants.task.period)
        self._last_step = np.inf if max_episode_steps == -1 else max_episode_steps or plants.task.spec.steps
        self._camera = Camera(plants, render_mode)
        self._rngs: list[np.random.Generator] = []

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        count = self.num_envs
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seed = range(seed, seed + count)
        seeds = [None] * count if seed is None else list(seed)
        options = dict(options or {})
        chosen = np.asarray(options.pop("reset_mask", np.ones(count, bool)))
        if len(seeds) != count or chosen.shape != (count,):
            raise InputError(f"A list of seeds and a reset_mask need one entry for each of the {count} plants.")
        if not self._rngs:
            if not chosen.all():
                raise gymnasium.error.ResetNeeded("The first reset must include every plant.")
            self._rngs = [seeding.np_random()[0] for _ in seeds]
            self._observations = np.empty(self.observation_space.shape or ())
        rows = np.flatnonzero(chosen).tolist()
        for row in rows:
            if seeds[row] is not None:
                self._rngs[row] = seeding.np_random(seeds[row])[0]
        self.plants.reset(rows, self._rngs, options)
        self._observations[rows] = self.plants.observe(self._rngs, rows)[rows]
        return self._observations.copy(), self._info()

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        if not self._rngs:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        plants = self.plants
        ended = np.flatnonzero(plants.steps >= self._last_step).tolist()
        rewards = plants.step(actions, self._rngs)
        if ended:
            plants.reset(ended, self._rngs, None)
            rewards[ended] = 0.0
        self._observations = plants.observe(self._rngs)
        truncated = plants.steps >= self._last_step
        return self._observations.copy(), rewards, np.zeros_like(truncated), truncated, self._info()

    def frame(self, row: int) -> Any:
        """One plant's part of `render`."""
        return self._camera.frame(row)

    def render(self) -> Any:
        return tuple(self.frame(row) for row in range(self.num_envs)) if self.render_mode else None

    def _info(self) -> dict[str, Any]:
        self._camera.record()
        return self._masked(self.plants.info())

    def _masked(self, info: dict[str, Any]) -> dict[str, Any]:
        """Gymnasium pairs each key with a mask, `_key`, of the plants that have it."""
        values = {key: self._masked(value) if isinstance(value, dict) else value for key, value in info.items()}
        return {f"_{key}": np.ones(self.num_envs, bool) for key in info} | values
