"""The device on which training runs, and the check that it computes what the CPU does.

JAX is imported only when it is needed, since a warm command has no use for it.
"""

from __future__ import annotations

import functools
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

from .errors import DeviceError, InputError, install_command, shorten, suggest

if TYPE_CHECKING:
    import jax

# Each device's name in JAX, in the order in which "auto" tries them.
PLATFORMS = {"mps": "mps", "metal": "METAL", "cuda": "cuda", "cpu": "cpu"}
AGREEMENT = 1e-3

_REMEDIES = {
    "mps": f"On a Mac with Apple silicon, {install_command('mps')}.",
    "metal": f"On a Mac, {install_command('metal')}.",
    "cuda": 'On a machine with an NVIDIA GPU, run `pip install "jax[cuda12]"`.',
    "cpu": "Add cpu to the environment variable JAX_PLATFORMS.",
}
_PLUGIN_ENVIRONMENT = {
    "jax-metal": {"ENABLE_PJRT_COMPATIBILITY": "1"},
    # Otherwise M5 chips keep four digits of a float32 product.
    "jax-mps": {"MLX_ENABLE_TF32": "0"},
}

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def installed_version(package: str) -> str | None:
    return next((found.version for found in importlib.metadata.distributions(name=package)), None)


def prepare_plugins() -> None:
    """Sets what an installed plugin reads when JAX starts its back ends. The user's own values stay."""
    for package, settings in _PLUGIN_ENVIRONMENT.items():
        if installed_version(package):
            for name, value in settings.items():
                os.environ.setdefault(name, value)


def may_have_accelerator() -> bool:
    """False only if there is no plugin in any of the places where JAX looks for one. This does not import JAX."""
    return bool(
        "jax" in sys.modules
        or os.environ.get("PJRT_NAMES_AND_LIBRARY_PATHS")
        or importlib.util.find_spec("jax_plugins")
        or importlib.metadata.entry_points(group="jax_plugins")
    )


def available_devices() -> dict[str, jax.Device]:
    """This process's first device of each kind, the preferred one first."""
    import jax

    try:
        jax.devices()
    except RuntimeError as error:
        # A plugin that cannot load takes every back end with it.
        raise InputError(
            f"JAX {jax.__version__} cannot start: {shorten(str(error), 200)}. "
            "Install the JAX that the plugin needs, as the extras metal and mps do, or set JAX_PLATFORMS=cpu."
        ) from None
    found = {}
    for name, platform in PLATFORMS.items():
        try:
            found[name] = jax.local_devices(backend=platform)[0]
        except RuntimeError:
            continue
    return found


def training_device(name: str | None = None) -> jax.Device:
    """The named device, or for None and "auto" an accelerator if there is one and else the CPU."""
    wanted = (name or "auto").lower()
    choices = {"auto": list(PLATFORMS), "gpu": ["cuda", "mps", "metal"], "metal": ["metal", "mps"]}
    if wanted not in choices | PLATFORMS:
        raise InputError(f"Unknown device {shorten(name)}. {suggest(wanted, choices | PLATFORMS)}")
    candidates, found = choices.get(wanted, [wanted]), available_devices()
    for candidate in candidates:
        if candidate in found:
            return found[candidate]
    raise InputError(f"No {wanted} device was found; JAX sees {', '.join(found)}. {_REMEDIES[candidates[0]]}")


@functools.cache
def cpu() -> jax.Device:
    return training_device("cpu")


def on_cpu(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keeps a function's JAX work off an accelerator, which makes itself the default device."""

    @functools.wraps(function)
    def placed(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        import jax

        with jax.default_device(cpu()):
            return function(*arguments, **keywords)

    return placed


def float64(enabled: bool = True) -> AbstractContextManager[Any]:
    """Turns JAX's float64 on, or off, within a `with` block, for this thread only."""
    import jax.experimental

    # JAX 0.5 has the switch only in `experimental`, and the newest only outside it.
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental
    return home.enable_x64(bool(enabled))


def disagreement(step: Callable[..., Any], arguments: Sequence[Any], device: jax.Device) -> float:
    """The largest difference between a step's results on the device and on the CPU, relative to each array's norm.

    The first argument holds the weights.
    """
    import jax

    host_arguments, results = _generic(*jax.device_get(tuple(arguments))), []
    for place in (cpu(), device):
        with jax.default_device(place):
            results.append(jax.tree.leaves(jax.device_get(step(*jax.device_put(host_arguments, place)))))
    return max(_relative_difference(*pair) for pair in zip(*results, strict=True))


def _generic(weights: Any, *others: Any) -> tuple[Any, ...]:
    """Arguments near these. Zero weights would hide a faulty backward pass, and at an optimum all is rounding."""
    import jax

    rng = np.random.default_rng(0)

    def moved(leaf: Any, share: float) -> Any:
        leaf = np.asarray(leaf)
        if leaf.dtype.kind != "f":
            return leaf
        noise = rng.uniform(0.5, 1.5, leaf.shape)
        return np.asarray(leaf * (1 + share * (noise - 1)) if leaf.any() else 0.01 * noise, leaf.dtype)

    return jax.tree.map(lambda leaf: moved(leaf, 0.3), weights), *jax.tree.map(lambda leaf: moved(leaf, 0), others)


def _relative_difference(expected: Any, got: Any) -> float:
    expected, got = np.asarray(expected, float), np.asarray(got, float)
    finite = np.isfinite(expected)
    if (finite != np.isfinite(got)).any():
        return np.inf
    return float(np.linalg.norm(got[finite] - expected[finite]) / (np.linalg.norm(expected[finite]) + 1e-30))


def require_agreement(step: Callable[..., Any], arguments: Sequence[Any], device: jax.Device) -> None:
    """Raises `DeviceError` unless `step(*arguments)` gives on the device what it gives on the CPU."""
    import jax

    if device == cpu():
        return
    remedy = "Train with --device cpu, or update the plugin."
    try:
        difference = disagreement(step, arguments, device)
    except jax.errors.JaxRuntimeError as error:
        raise DeviceError(f"{device} cannot run the training step: {shorten(str(error), 200)}. {remedy}") from None
    if difference > AGREEMENT:
        raise DeviceError(f"A training step on {device} differs from the CPU's by {difference:.2%}. {remedy}")


prepare_plugins()
