"""The `options` of `reset`: what a caller fixes of the plants that would be drawn."""

from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from ..surrogate.model.system import System
from ..surrogate.model.task import named_numbers, task_of
from ..surrogate.support.errors import InputError, shorten, suggest

Columns = dict[int, np.ndarray]


class ResetOptions(NamedTuple):
    """Each is keyed by position. Signals are the disturbances and then the set-points."""

    parameters: Columns  # a value for each plant
    state: Columns
    signals: Columns
    schedule: Columns  # of a signal, a value for each period


def read_options(system: System, options: Mapping[str, Any] | None, count: int) -> ResetOptions:
    tables = {
        "parameters": system.parameters,
        "state": system.states,
        "disturbances": system.disturbances,
        "setpoints": list(task_of(system).spec.setpoints),
    }
    given, keys = dict(options or {}), [*tables, "schedule"]
    # A parameter may be given by its bare name.
    bare = {name: given.pop(name) for name in system.parameters if name in given and name not in keys}
    for key in given.keys() - keys:
        raise InputError(f"options: unknown key {shorten(key)}. {suggest(str(key), [*keys, *system.parameters])}")
    parameters, state, disturbances, setpoints = (
        named_numbers(f"options[{key!r}]", given.get(key), names, key.rstrip("s"), count)
        for key, names in tables.items()
    )
    return ResetOptions(
        parameters | named_numbers("options", bare, system.parameters, "parameter", count),
        state,
        disturbances | {len(system.disturbances) + i: column for i, column in setpoints.items()},
        read_schedule(system, given.get("schedule")),
    )


def read_schedule(system: System, schedule: Any, place: str = "schedule") -> Columns:
    """`{name: a number, or one for each period}`, for disturbances and set-points."""
    names = [*system.disturbances, *task_of(system).spec.setpoints]
    if not isinstance(schedule, Mapping | None):
        raise InputError(f"{place} must map names to numbers, or to a number for each period.")
    columns: Columns = {}
    for name, values in (schedule or {}).items():
        periods = max(len(values), 1) if isinstance(values, Sized) and np.iterable(values) else 1
        columns |= named_numbers(place, {name: values}, names, "set-point or disturbance", periods)
    return columns
