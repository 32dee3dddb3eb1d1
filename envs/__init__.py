"""Gymnasium environments whose plant is the true ODE of a model file. Importing this registers them."""

import gymnasium

from ..surrogate.model.system import System
from ..surrogate.model.task import task_of
from .single import ModelEnv
from .vector import ModelVectorEnv

__all__ = ["ModelEnv", "ModelVectorEnv"]


def _register(name: str, model: str) -> None:
    gymnasium.register(
        f"tmpinn/{name}",
        entry_point=f"{__name__}.single:EndlessEnv",
        vector_entry_point=f"{__name__}:ModelVectorEnv",
        max_episode_steps=task_of(System.load(model)).spec.steps,
        kwargs={"model": model},
    )


_register("Pendulum-v0", "swingup")
_register("SEIR-v0", "epidemic")
