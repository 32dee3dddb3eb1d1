"""Runs the real training steps on each device: whether they agree with the CPU, and how fast they are."""

import functools
import platform
import timeit
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from .model.domain import Domain
from .model.system import System
from .optimise.trainer import adam_step, gauss_newton_step
from .paper.methods import BATCH, Problem
from .support.cache import cache_folder
from .support.devices import AGREEMENT, available_devices, disagreement, float64, installed_version, training_device
from .support.errors import shorten
from .training.gates import SAMPLES, gate_residual

_PACKAGES = ("jax", "jaxlib", "jax-metal", "jax-mps", "casadi", "onnx", "onnxruntime", "flatbuffers")
Step = tuple[Callable[..., Any], tuple[Any, ...]]


def checkup() -> dict[str, Any]:
    """Versions, the cache, the device that training would use, and the outcome of each step on each device."""
    devices, steps = available_devices(), _steps()
    with float64(False):
        checks = [
            {"device": name, "kind": device.device_kind, "method": method, **_check(step, device)}
            for name, device in devices.items()
            for method, step in steps.items()
        ]
    return {
        "versions": {"python": platform.python_version(), **{name: installed_version(name) for name in _PACKAGES}},
        "cache": str(cache_folder()),
        "training_device": next(name for name, device in devices.items() if device == training_device()),
        "checks": checks,
        "ok": not any(check["fault"] for check in checks),
    }


def _steps() -> dict[str, Step]:
    """The default method's step sees no equations, so random numbers of a typical size stand in for them."""
    rng, features, units, gates = np.random.default_rng(0), 7, 6, 8
    system = System.load("pendulum")
    paper = Problem(system, Domain.declared(system), "tm-pinn", 3, rng)
    shapes = [(units, features), (gates, units + 1), (SAMPLES, features), (SAMPLES, gates, gates), (SAMPLES, gates)]
    hidden, output, *samples = (rng.standard_normal(shape, np.float32) for shape in shapes)
    weights = jax.tree.map(np.float32, paper.weights)
    batch = jax.tree.map(lambda leaf: np.float32(leaf[:BATCH]), paper.samples)
    moments = optax.ScaleByAdamState(np.int32(0), *[jax.tree.map(np.zeros_like, weights)] * 2)
    return {
        "default": (functools.partial(gauss_newton_step, gate_residual), ((hidden, output), tuple(samples))),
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
