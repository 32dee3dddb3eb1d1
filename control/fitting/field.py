"""Fits the parameters of evolution equations to a table of t, x and the fields."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from scipy.interpolate import RectBivariateSpline

from ...surrogate.api import train
from ...surrogate.pde import validation
from ...surrogate.pde.field import Field, first_outside
from ...surrogate.pde.model import Evolution
from ...surrogate.support.errors import InputError
from ..data.table import read_table
from ..uncertainty.linear import Estimate, summarize
from .least_squares import NormalEquations, minimize, normal_equations
from .unknowns import Unknowns

_SEARCH_ROWS = 1_000
_TRIALS, _STARTS = 32, 4  # for each parameter
_FINISHES, _FINISH_TIMES = 4, 121


@dataclasses.dataclass
class FieldFit(Estimate):
    """`network_estimates` is the optimum on the network alone, before the reference solution corrected it."""

    network_estimates: dict[str, float] = dataclasses.field(default_factory=dict)
    source: Any = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def field(self) -> Field:
        return self.source[0]

    def residuals(self) -> pd.DataFrame:
        """A row for each measurement: `t`, `x`, `output`, `measured`, `fitted` and `residual`."""
        _, data, fitted = self.source
        cells = rows, outputs = np.nonzero(np.isfinite(data.measured))
        place = {"t": data.points[1, rows], "x": data.points[0, rows]}
        values = {
            "measured": data.measured[cells],
            "fitted": fitted[cells],
            "residual": (data.measured - fitted)[cells],
        }
        return pd.DataFrame(place | {"output": np.array(self.field.system.states)[outputs]} | values)

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_dict().items() if key != "source"}


@dataclasses.dataclass(frozen=True)
class _Data:
    """`points` has the rows x and t. `measured` is point by field, with NaN for a gap."""

    points: np.ndarray
    measured: np.ndarray

    def predict(self, field: Field, theta: np.ndarray, slopes: bool = False) -> np.ndarray:
        points = np.vstack([self.points, np.repeat(theta[:, None], self.points.shape[1], axis=1)])
        return field.network.evaluate(field.system, points, field.system.theta if slopes else ())

    def equations(self, field: Field, thetas: np.ndarray) -> NormalEquations:
        seen = np.isfinite(self.measured)
        streams = np.array([self.predict(field, theta, slopes=True)[:, seen] for theta in thetas])
        return normal_equations(streams[:, 0] - self.measured[seen], streams[:, 1:].swapaxes(1, 2))


def fit_field(model: Evolution | Field, data: Any, *, seed: int = 0, progress: bool = True, **reading: Any) -> FieldFit:
    """The part of `fit` for a model with a [space] table: least squares within the ranges of the parameters.

    The search runs on the network. The reference solution then removes the network's error at the optimum.
    """
    system = model.system if isinstance(model, Field) else model
    unknowns = Unknowns(system.parameters, *system.bounds.T)
    if not unknowns.free.any():
        raise InputError("There is nothing to fit; give a parameter a range under [parameters].")
    table, notes = _read(system, data, reading)
    field = model if isinstance(model, Field) else train(system, progress=progress)

    def descend(data: _Data, starts: np.ndarray) -> Any:
        return minimize(lambda thetas, _: data.equations(field, thetas), starts, unknowns)

    rows = np.random.default_rng(seed).permutation(len(table.measured))[:_SEARCH_ROWS]
    some, free = _Data(table.points[:, rows], table.measured[rows]), unknowns.free.sum()
    trials = unknowns.starts(_TRIALS * free, seed)
    costs = [np.nansum((some.predict(field, theta)[0] - some.measured) ** 2) for theta in trials]
    ends = descend(some, trials[np.argsort(costs)[: _STARTS * free]])
    optimum = on_network = descend(table, ends.values[[ends.cost.argmin()]])
    for _ in range(_FINISHES):
        before, defect = optimum.values, _defect(field, optimum.values[0], table.points)
        optimum = descend(_Data(table.points, table.measured - defect), before)
        if np.abs(unknowns.to_unit(optimum.values) - unknowns.to_unit(before)).max() < 1e-4:
            break
    [estimate] = summarize(unknowns, optimum, [int(np.isfinite(table.measured).sum())])
    estimate.notes += notes
    first = dict(zip(estimate.estimates, on_network.values[0, unknowns.free].tolist(), strict=True))
    fitted = table.predict(field, optimum.values[0])[0] + defect
    return FieldFit(**vars(estimate), network_estimates=first, source=(field, table, fitted))


def _defect(field: Field, theta: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The reference less the network, point by field. It is small and smooth, so a spline carries it off the grid."""
    exact = validation.reference(field.system, theta, field.report.tol, _FINISH_TIMES)
    defects = exact.values - validation.on_grid(field.system, field.network, exact)
    return np.column_stack([RectBivariateSpline(exact.x, exact.t, defect.T).ev(*points) for defect in defects])


def _read(model: Evolution, data: Any, reading: dict[str, Any]) -> tuple[_Data, list[str]]:
    table = read_table(data, ["t", model.coordinate, *model.states], **reading)
    places = [table.require(model.coordinate, "the coordinate "), table.time_column()]
    columns = [table.find(name) for name in model.states]
    if all(column is None for column in columns):
        table.require(model.states[0], "the field ")
    if table.holds_dates(places[1]):
        raise InputError(f"{table.source}: a model with a [space] table takes times as numbers, not as dates.")
    points = np.array([table.numbers(column) for column in places])
    measured = np.column_stack([np.full(table.rows, np.nan) if c is None else table.numbers(c) for c in columns])
    rows = np.flatnonzero(np.isfinite(measured).any(axis=1))
    if not len(rows):
        raise InputError(f"{table.source} holds no measurement of {' or '.join(model.states)}.")
    for row in rows[np.isnan(points[:, rows]).any(axis=0)][:1]:
        raise InputError(f"{table.place(row)}: t or {model.coordinate} is missing; fill it in or remove the row.")
    if outside := first_outside(model, points[:, rows]):
        raise InputError(f"{table.place(rows[outside[0]])}: {outside[1]}")
    unmeasured = [name for name, column in zip(model.states, columns, strict=True) if column is None]
    note = f"No data for {', '.join(unmeasured)}. Columns not used: {', '.join(table.unused()[:8])}."
    return _Data(points[:, rows], measured[rows]), [note] * bool(unmeasured and table.unused())
