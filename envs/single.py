"""One plant as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from ..surrogate.model.system import System
from ..surrogate.support.files import PathLike
from .plants import Plants
from .rendering import Camera, rendering_metadata


class ModelEnv(gymnasium.Env):
    """Any model with a `[control]` table. The reward is minus its cost; an episode is truncated after its `steps`.

    `reset(options=...)` takes "parameters", "state", "setpoints" and "disturbances", each as `{name: number}`, and
    a "schedule" that gives set-points and disturbances a value for each period.
    """

    metadata = rendering_metadata()

    def __init__(self, model: System | PathLike, render_mode: str | None = None) -> None:
        self._plants = plants = Plants(model, 1)
        self.system, self.render_mode = plants.system, render_mode
        self.action_space, self.observation_space = plants.action_space, plants.observation_space
        self.metadata = rendering_metadata(plants.task.period)
        self._camera = Camera(plants, render_mode)
        self._started = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._plants.reset([0], [self.np_random], options)
        self._started = True
        return self._look()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self._started:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        reward = float(self._plants.step(action, [self.np_random])[0])
        observation, info = self._look()
        return observation, reward, False, self._is_over(), info

    def render(self) -> Any:
        return self._camera.frame(0)

    def _is_over(self) -> bool:
        return bool(self._plants.steps[0] >= self._plants.task.spec.steps)

    def _look(self) -> tuple[np.ndarray, dict]:
        self._camera.record()
        return self._plants.observe([self.np_random])[0], _first(self._plants.info())


class EndlessEnv(ModelEnv):
    """Leaves the end of an episode to the time limit of `gymnasium.make`, which its caller can change."""

    def _is_over(self) -> bool:
        return False


def _first(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _first(item) for key, item in value.items()}
    return value[0] if value.ndim > 1 else value[0].item()
