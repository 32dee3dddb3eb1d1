"""Runs the real training steps on each device: whether they agree with the CPU, and how fast they are."""

import datetime
import functools
import json
import os
import platform
import timeit
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .model.domain import Domain
from .model.system import System
from .support.cache import cache_folder, cached
from .support.devices import AGREEMENT, available_devices, disagreement, float64, installed_version, training_device
from .support.errors import shorten

_PACKAGES = (
    *("jax", "jaxlib", "jax-metal", "jax-mps", "llvmlite"),
    *("casadi", "onnx", "onnxruntime", "flatbuffers", "python-libsbml", "petab"),
)
# Environment variables that start like this may change what a device computes.
_SETTINGS = ("JAX_", "XLA_", "MLX_", "CUDA_", "NVIDIA_", "ENABLE_PJRT")
Step = tuple[Callable[..., Any], tuple[Any, ...]]


def checkup(again: bool = False) -> dict[str, Any]:
    """Versions, the cache, the device that training would use, and the outcome of each step on each device.

    Unless `again`, checks that passed on the same devices, software and settings are not repeated.
    """
    devices = available_devices()
    versions = {"python": platform.python_version(), **{name: installed_version(name) for name in _PACKAGES}}
    measure = functools.cache(lambda: json.dumps(_measure(devices)).encode())
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS))
    kinds = [[device.device_kind, device.client.platform_version] for device in devices.values()]
    found = json.loads(cached("checkups", json.dumps([platform.uname(), versions, settings, kinds]), measure))
    if again or not found["ok"]:
        found = json.loads(measure())
    return {
        "versions": versions,
        "cache": str(cache_folder()),
        "training_device": next(name for name, device in devices.items() if device == training_device()),
        **found,
    }


def _measure(devices: dict[str, jax.Device]) -> dict[str, Any]:
    steps = _steps()
    with float64(False):
        checks = [
            {"device": name, "kind": device.device_kind, "method": method, **_check(step, device)}
            for name, device in devices.items()
            for method, step in steps.items()
        ]
    now = datetime.datetime.now().isoformat(" ", "minutes")
    return {"checks": checks, "checked": now, "ok": not any(check["fault"] for check in checks)}


def _steps() -> dict[str, Step]:
    """The steps of both kinds of training, for the pendulum."""
    import optax

    from .optimise.adam import adam_step
    from .paper.methods import BATCH, Problem
    from .training.layers import example_step

    system = System.load("pendulum")
    paper = Problem(system, Domain.declared(system), "tm-pinn", 3, np.random.default_rng(0))
    weights = jax.tree.map(np.float32, paper.weights)
    batch = jax.tree.map(lambda leaf: np.float32(leaf[:BATCH]), paper.samples)
    moments = optax.ScaleByAdamState(np.int32(0), *[jax.tree.map(np.zeros_like, weights)] * 2)
    return {
        "default": example_step(),
        "tm-pinn": (functools.partial(adam_step, paper.residual), (weights, batch, moments, np.float32(0.01))),
    }


def _check(step: Step, device: jax.Device) -> dict[str, Any]:
    function, arguments = step
    try:
        difference = disagreement(function, arguments, device)
        placed = jax.device_put(arguments, device)
        seconds = min(timeit.repeat(lambda: jax.device_get(function(*placed)), number=1, repeat=20))
    except jax.errors.JaxRuntimeError as error:
        return {"difference": None, "seconds": None, "fault": f"cannot run: {shorten(str(error), 200)}"}
    fault = "differs from the CPU" if difference > AGREEMENT else None
    return {"difference": difference, "seconds": seconds, "fault": fault}
