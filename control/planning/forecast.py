"""What the caller tells of disturbances and set-points, now and over the coming periods."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...surrogate.model.system import System
from ...surrogate.model.task import task_of
from ...surrogate.support.errors import InputError, shorten, suggest

Previews = Mapping[str, Any] | None


class Forecast:
    """Fills a planner's window, `given.forecast`: a row for each period, of the disturbances and then the set-points.

    The planner moves the window on after each step. What reaches beyond it waits here.
    """

    def __init__(self, system: System) -> None:
        names = [*system.disturbances, *task_of(system).spec.setpoints]
        columns = list(zip(names, range(len(names)), strict=True))
        self._disturbances = dict(columns[: len(system.disturbances)])
        self._setpoints = dict(columns[len(system.disturbances) :])
        self._untold = set(self._disturbances)
        self._waiting: dict[int, np.ndarray] = {}

    def tell(self, window: np.ndarray, disturbances: Previews = None, setpoints: Previews = None) -> None:
        """Each value is a number, or an array that starts at the present period and whose last value is held."""
        previews = _checked("disturbances", disturbances, self._disturbances, "disturbance")
        previews |= _checked("setpoints", setpoints, self._setpoints, "set-point")
        self._untold.difference_update(disturbances or ())
        for column, values in previews.items():
            window[:, column] = values[-1]
            window[: len(values), column] = values[: len(window)]
            self._waiting.pop(column, None)
            if len(values) > len(window):
                self._waiting[column] = values[len(window) :]

    def require_told(self) -> None:
        """Call before a step: no guess stands in for a disturbance that was never given."""
        if self._untold:
            name = min(self._untold)
            raise InputError(f"{name} is a measured disturbance; give its value, as disturbances={{{name!r}: ...}}.")

    def advance(self, window: np.ndarray) -> None:
        """Call after a step, to fill the row that has come into view."""
        if self._waiting:
            for column, values in self._waiting.items():
                window[-1, column] = values[0]
            self._waiting = {column: values[1:] for column, values in self._waiting.items() if len(values) > 1}

    def setpoints(self, window: np.ndarray) -> dict[str, float]:
        """Those of the coming step."""
        return {name: float(window[0, column]) for name, column in self._setpoints.items()}


def _checked(place: str, given: Previews, columns: Mapping[str, int], kind: str) -> dict[int, np.ndarray]:
    if given is None:
        return {}
    if not hasattr(given, "items"):
        raise InputError(f"{place} must map names to numbers, such as {dict.fromkeys(list(columns)[:1], 1.0)}.")
    previews = {}
    for name, value in given.items():
        if name not in columns:
            raise InputError(f"{place}: there is no {kind} {shorten(name)}. {suggest(str(name), columns)}")
        try:
            values = np.array(value, float, ndmin=1)
        except (TypeError, ValueError):
            values = np.empty(0)
        if not (len(values) == values.size > 0 and np.isfinite(values).all()):
            raise InputError(
                f"{place}: {name} must be a finite number, or one for each coming period, not {shorten(value)}."
            )
        previews[columns[name]] = values.ravel()
    return previews
