"""The arguments of a flow map: their variables in the scalar graph, their defaults and their shapes."""

from typing import Any

import numpy as np

from ..support.errors import InputError
from ..symbolic.graph import Node, variable
from .scope import CLOCK
from .system import System

ELAPSED = variable("@elapsed")


def argument_names(system: System) -> dict[str, tuple[str, ...]]:
    return {
        "x0": system.states,
        "theta": system.parameters,
        "t": ("t",),
        "u": system.inputs,
        "start": ("start",) * system.uses_time,
    }


def argument_nodes(system: System) -> dict[str, list[Node]]:
    """The inputs of every flow map's `Program`. A group that the system lacks is empty."""
    nodes = {group: [variable(name) for name in names] for group, names in argument_names(system).items()}
    return nodes | {"t": [ELAPSED], "start": [CLOCK] * system.uses_time}


def arrange(system: System, xp: Any, dtype: Any, x0: Any, theta: Any, t: Any, u: Any, start: Any) -> dict[str, Any]:
    """The arguments as arrays of `xp` (NumPy or jax.numpy), with their variables on the last axis.

    `t` gets the shape `(1,)` or `(k, 1)`. The leading axes of the others are known to broadcast.
    """
    if t is None:
        raise InputError("The time is missing: call phi(x0, theta, t), with theta=None if there are no parameters.")
    given = {"x0": x0, "theta": theta, "t": t, "u": u, "start": system.t0 if start is None else start}
    arrays = {}
    for group, names in argument_names(system).items():
        if given[group] is None and names:
            raise InputError(f"{group} is missing: give {group}=[{', '.join(names)}].")
        try:
            value = xp.asarray(() if given[group] is None else given[group], dtype)
        except (TypeError, ValueError):
            raise InputError(f"{group} must be an array of real numbers.") from None
        if group == "t" and value.ndim > 1:
            raise InputError(f"t has the shape {value.shape}; give a number or a vector of times.")
        if group in ("t", "start") or (value.ndim == 0 and len(names) == 1):
            value = value[..., None][..., : len(names)]
        if value.shape[-1:] != (len(names),):
            listed = ", ".join(names) or "the model has none"
            raise InputError(f"{group} has the shape {value.shape}; expected (..., {len(names)}): {listed}.")
        arrays[group] = value
    batch_shape(arrays)
    return arrays


def batch_shape(arrays: dict[str, Any]) -> tuple[int, ...]:
    shapes = {group: value.shape[:-1] for group, value in arrays.items() if group != "t" and value.ndim > 1}
    distinct = set(shapes.values())
    try:
        return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)
    except ValueError:
        listed = ", ".join(f"{group} {shape}" for group, shape in shapes.items())
        raise InputError(f"The leading axes do not broadcast: {listed}. Give each the same rows, or one.") from None


def joined(xp: Any, arrays: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The arguments of `FlowMap.advance`."""
    shape = batch_shape(arrays)
    x, p = (
        xp.concatenate([xp.broadcast_to(arrays[g], (*shape, arrays[g].shape[-1])) for g in groups], axis=-1)
        for groups in (("x0", "start"), ("theta", "u"))
    )
    return x, p, arrays["t"][..., 0]
