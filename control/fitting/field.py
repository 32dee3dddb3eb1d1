"""Evolution equations as a problem for the common fit: a table of t, x and the fields, and the network's values there.

Only the search is their own. Weights, errors, profiles and the result come from the same steps as for ODEs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.interpolate import RectBivariateSpline

from ...surrogate.api import train
from ...surrogate.model.system import System
from ...surrogate.pde import validation
from ...surrogate.pde.field import Field, first_outside
from ...surrogate.pde.model import Evolution
from ...surrogate.support.errors import InputError, shorten
from ..data.dataset import Dataset
from ..data.records import Records
from ..data.table import read_table
from ..data.times import read_times
from ..uncertainty.assessment import assess
from ..uncertainty.conclusion import result_of
from .least_squares import Solution, minimize, normal_equations
from .optimum import Optimum
from .options import FitOptions
from .problem import Problem, Trace
from .study import from_dataset

if TYPE_CHECKING:
    from .result import FitResult

_OPTIONS = ("fixed", "classical", "profile", "seed", "progress", "reading")
# The search runs on at most this many rows. For each parameter it tries so many values, and descends from the best few.
_SEARCH_ROWS, _TRIALS, _STARTS = 1_000, 32, 4
# The most corrections by the reference solution, and the times on which that is solved.
_CORRECTIONS, _REFERENCE_TIMES = 4, 121
_ONLY = np.zeros(1, int)


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldProblem(Problem):
    """The records are one group, whose column "x" is the place. `defect` is the reference less the network there."""

    network: Field
    defect: np.ndarray | float = 0.0

    @property
    def points(self) -> np.ndarray:
        return np.array([self.records.columns["x"], self.records.clock])

    @property
    def measured_fields(self) -> list[int]:
        return [self.system.states.index(name) for name in self.outputs]

    def initial(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return np.zeros((len(values), len(self.system.states)))

    def _trace(self, values: np.ndarray, groups: np.ndarray, gain: float, derivatives: Any, with_slopes: bool) -> Trace:
        model, points = self.network.system, self.points
        arguments = np.vstack([np.tile(points, len(values)), values.T.repeat(points.shape[1], axis=1)])
        streams = self.network.network.evaluate(model, arguments, model.theta if with_slopes else ())
        states = (streams[0].reshape(len(values), points.shape[1], -1) + self.defect).reshape(streams[0].shape)
        return Trace(states[:, self.measured_fields], np.moveaxis(streams[1:, :, self.measured_fields], 0, -1), states)

    def _sums(self, values: np.ndarray, firsts: Any, gains: Any, released: float, derivatives: Any) -> np.ndarray:
        measured, sums = self.records.measured, []
        seen = np.isfinite(measured)
        weights = np.broadcast_to(self.records.weights, measured.shape)[seen]
        for point in values:
            fitted, slopes, _ = self._trace(point[None], _ONLY, 0, derivatives, derivatives != "none")
            residuals, jacobian = (fitted - measured)[seen] * weights, slopes[seen] * weights[:, None]
            cost, gradient, curvature, misfit = normal_equations(residuals[None], jacobian[None])
            sums.append(np.concatenate([cost, misfit, gradient[0], curvature.ravel()]))
        return np.array(sums)

    def corrected_at(self, theta: np.ndarray) -> FieldProblem:
        """The defect is small and smooth, so a spline carries it from the reference's grid to the data."""
        model, network = self.network.system, self.network.network
        exact = validation.reference(model, theta, self.network.report.tol, _REFERENCE_TIMES)
        defects = exact.values - validation.on_grid(model, network, exact)
        splines = (RectBivariateSpline(exact.x, exact.t, defect.T) for defect in defects)
        return replace(self, defect=np.column_stack([spline.ev(*self.points) for spline in splines]))

    def descend(self, starts: np.ndarray) -> Solution:
        """The best of the minima below these starts."""
        ends = minimize(self.evaluator(np.zeros(len(starts), int)), starts, self.unknowns)
        return ends.take([ends.cost.argmin()])

    def search(self, seed: int) -> Solution:
        rows = np.sort(np.random.default_rng(seed).permutation(len(self.records.clock))[:_SEARCH_ROWS])
        some = replace(self, records=self.records.select(rows, np.array([0, len(rows)])), defect=0.0)
        free = self.unknowns.free.sum()
        trials = self.unknowns.starts(_TRIALS * free, seed)
        best = trials[np.argsort(some.cost(trials, np.zeros(len(trials), int)))[: _STARTS * free]]
        return self.descend(some.descend(best).values)


class FieldOptimum(Optimum):
    def refit(self, problem: Problem, rows: np.ndarray | None = None, search: bool = False) -> Optimum:
        """Descends on the network, corrected by the reference solution, until the correction no longer moves it."""
        assert isinstance(problem, FieldProblem)
        values, unknowns = self.solution.values, problem.unknowns
        solution = problem.search(self.study.options.seed) if search else problem.descend(values)
        for _ in range(_CORRECTIONS):
            before, problem = solution.values, problem.corrected_at(solution.values[0])
            solution = problem.descend(before)
            if np.abs(unknowns.to_unit(solution.values) - unknowns.to_unit(before)).max() < 1e-4:
                break
        return replace(self, problem=problem, solution=solution, finish=self.finish + solution.values - values)


@dataclass(frozen=True)
class FieldSource:
    """What a result keeps of a field's fit. `theta` holds every parameter, fixed ones too."""

    problem: FieldProblem
    theta: np.ndarray

    def residuals(self, result: FitResult) -> pd.DataFrame:
        problem, records = self.problem, self.problem.records
        fitted = problem.simulate(self.theta[None], _ONLY).fitted
        cells = rows, outputs = np.nonzero(np.isfinite(records.measured))
        weighted = ((records.measured - fitted) * records.weights)[cells]
        columns = {
            "t": records.clock[rows],
            "x": records.columns["x"][rows],
            "output": np.array(problem.outputs)[outputs],
            "measured": records.measured[cells],
            "fitted": fitted[cells],
            "residual": (records.measured - fitted)[cells],
            "standardised": weighted / (np.sqrt(weighted @ weighted / max(result.degrees_of_freedom, 1)) or 1),
        }
        return pd.DataFrame(columns)

    def curves(self, result: FitResult) -> pd.DataFrame:
        raise InputError("A field has no curves in time alone; call the trained field at the estimates.")

    def saved(self, result: FitResult) -> None:
        return None


def fit_field(model: Any, data: Any, options: FitOptions) -> FitResult:
    """The part of `fit` for a model with a [space] table."""
    equations = model.system if isinstance(model, Field) else model
    if not isinstance(equations, Evolution):
        raise InputError(f"fit takes a System, a surrogate or a model file, not {shorten(model)}.")
    for name in set(options.changed()).difference(_OPTIONS):
        raise InputError(f"A model with a [space] table does not take the option {name}; leave it out.")
    # The common steps ask a model only for its names and ranges.
    zeros = dict.fromkeys(equations.states, "0")
    outline = System(zeros, name=equations.name, parameters=equations.spec.parameters, initial=zeros)
    dataset, notes = _read(equations, outline, data, options)
    study = from_dataset(outline, dataset, options)
    study.problem.unknowns.require_free()
    field = model if isinstance(model, Field) else train(equations, progress=options.progress)
    problem = FieldProblem(**study.problem.__getstate__(), network=field)
    if outside := first_outside(equations, np.append(problem.points[:, 0], problem.unknowns.low)[:, None]):
        raise InputError(outside[1])

    solution = problem.search(options.seed)
    on_network = dict(zip(equations.parameters, solution.values[0].tolist(), strict=True))
    search = {"flow": "field", "network_estimates": on_network}
    first = FieldOptimum(study, problem, problem, problem, _ONLY, solution, 0 * solution.values, [], search, notes)
    assessment = assess(first.refit(problem))
    result, optimum = result_of(assessment), assessment.optimum
    assert isinstance(optimum.problem, FieldProblem)
    source = FieldSource(optimum.problem, optimum.solution.values[0])
    return replace(result, initial_state={}, model=equations.to_dict(), options=None, source=source)


def _read(model: Evolution, outline: System, data: Any, options: FitOptions) -> tuple[Dataset, list[str]]:
    table = read_table(data, ["t", model.coordinate, *model.states], **options.reading)
    places, times = table.numbers(table.require(model.coordinate, "the coordinate ")), read_times(table)
    if times.kind == "date":
        raise InputError(f"{table.source}: a model with a [space] table takes times as numbers, not as dates.")
    values = {name: table.numbers(column) for name in model.states if (column := table.find(name)) is not None}
    if not values:
        table.require(model.states[0], "the field ")
    values = {name: column for name, column in values.items() if np.isfinite(column).any()}
    if not values:
        raise InputError(f"{table.source} holds no measurement of {' or '.join(model.states)}.")
    points, measured = np.array([places, times.values]), np.column_stack(list(values.values()))
    used = np.isfinite(measured).any(axis=1)
    table.leave_out(~used, "no measurement")
    for row in np.flatnonzero(used & np.isnan(points).any(axis=0))[:1]:
        raise InputError(f"{table.place(row)}: t or {model.coordinate} is missing; fill it in or remove the row.")
    rows = np.flatnonzero(used)[np.lexsort(points[:, used])]
    if outside := first_outside(model, points[:, rows]):
        raise InputError(f"{table.place(rows[outside[0]])}: {outside[1]}")
    nothing = np.empty((len(rows), 0))
    records = Records(
        offsets=np.array([0, len(rows)]),
        clock=points[1, rows],
        measured=measured[rows],
        censoring=np.zeros(measured[rows].shape, np.int8),
        weights=np.ones(len(values)),
        inputs=nothing,
        linear=False,
        source=rows,
        columns={"x": points[0, rows]},
        dosed=nothing.astype(bool),
        infusion_rate=np.zeros(len(rows)),
    )
    reading = times.describe(table, model.period[0], len(rows))
    dataset = Dataset(outline, records, tuple(values), [""], [""], reading, places=table.places)
    unmeasured = [name for name in model.states if name not in values]
    note = f"No data for {', '.join(unmeasured)}. Columns not used: {', '.join(table.unused()[:8])}."
    return dataset, [note] * bool(unmeasured and table.unused())
