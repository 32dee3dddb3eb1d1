"""What a fit of ordinary equations keeps, so that it can give its curves and residuals and be saved."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .measuring import Measuring, along_rows, is_never_negative
from .scatter import Scatter

if TYPE_CHECKING:
    import pandas as pd

    from ..data.dataset import Dataset
    from ..fitting.problem import Problem
    from ..fitting.result import FitResult

_CURVE_POINTS = 400
_ONLY = np.zeros(1, int)


@dataclass(frozen=True)
class Setting:
    """What all the fits of one table have in common. `problem` has the weights that the user gave."""

    problem: Problem
    dataset: Dataset
    scatter: Scatter | None


@dataclass(frozen=True)
class Trajectory:
    """The fit of one group, which is `row` of the setting's scatter. `freedom` says how well that is known."""

    setting: Setting
    row: int
    group: int
    values: np.ndarray
    freedom: float

    def residuals(self, result: FitResult) -> pd.DataFrame:
        import pandas as pd

        problem = self._alone()
        records, trace = problem.records, problem.trace(self.values[None], _ONLY, slopes=False)
        fitted, known = along_rows(problem, self.values[None], _ONLY, trace)
        measuring, scaled = self._measuring(), np.empty_like(records.measured)
        with np.errstate(all="ignore"):
            for i, output in enumerate(problem.outputs):
                distribution, shape = measuring.distribution(output, fitted, known)
                scaled[:, i] = distribution.residuals(fitted[output], records.measured[:, i], shape)
            plain = problem.noise.residuals(trace.fitted, records.measured, problem.outputs) * records.weights
        # A limit that the curve respects is no misfit.
        respected = records.censoring * plain < 0
        cells = rows, outputs = np.nonzero(np.isfinite(records.measured))
        columns = {
            "t": records.clock[rows],
            "output": np.array(problem.outputs)[outputs],
            "measured": records.measured[cells],
            "fitted": trace.fitted[cells],
            "residual": np.where(respected, 0, scaled if problem.noise.declared else plain)[cells],
            "standardised": np.where(respected, 0, scaled)[cells],
        }
        return pd.DataFrame(columns | ({"censored": records.censoring[cells]} if records.censoring.any() else {}))

    def curves(self, result: FitResult) -> pd.DataFrame:
        import pandas as pd

        problem = self._alone()
        # A change from the previous row has its meaning only at the rows of the data.
        if not problem.system.previous:
            problem = replace(problem, records=problem.records.refined(result.duration / _CURVE_POINTS or 1.0))
        records, trace = problem.records, problem.trace(self.values[None], _ONLY)
        slopes = trace.slopes[..., problem.unknowns.free]
        reach = result.quantile * np.sqrt(np.maximum(((slopes @ result.spread) * slopes).sum(axis=2), 0))
        fitted, known = along_rows(problem, self.values[None], _ONLY, trace)
        measuring, frames = self._measuring(), []
        shown = np.isfinite(records.clock) & ((records.source >= 0) | (not problem.system.previous))
        for i, (output, curve) in enumerate(fitted.items()):
            with np.errstate(all="ignore"):
                noise = measuring.interval(output, fitted, known)
                logarithmic = problem.noise.of(output).distribution.support == "positive"
                bands = _bands(curve, reach[:, i], noise if result.objective is None else [np.nan] * 2, logarithmic)
            if is_never_negative(curve, records.measured[:, i]):
                bands = {name: np.maximum(edge, 0) for name, edge in bands.items()}
            columns = {"t": records.clock, "output": np.full(len(curve), output), "fitted": curve, **bands}
            frames.append({name: column[shown] for name, column in columns.items()})
        return pd.DataFrame({name: np.concatenate([frame[name] for frame in frames]) for name in frames[0]})

    def saved(self, result: FitResult) -> dict[str, Any]:
        problem, unknowns = self.setting.problem, self.setting.problem.unknowns
        records, bounds = (
            problem.records,
            zip(unknowns.names, unknowns.low.tolist(), unknowns.high.tolist(), strict=True),
        )
        linked = {
            name: int(records.columns[column][records.offsets[self.group]]) for name, column in problem.links.items()
        }
        saved = {
            "table": self.setting.dataset.table(self.group),
            "outputs": list(problem.outputs),
            "linear_inputs": records.linear,
            "ranges": {name: [low, high] for name, low, high in bounds if low < high},
            "aliases": {name: unknowns.names[index] for name, index in linked.items()},
            "scatter": {output: scatter._asdict() for output, scatter in self._measuring().scatter.items()},
            "noise_freedom": self.freedom if np.isfinite(self.freedom) else None,
        }
        return saved | ({"precision": result.by_names(result.precision)} if result.unidentified else {})

    def _alone(self) -> Problem:
        problem = self.setting.problem
        return replace(problem, records=problem.records.take(np.array([self.group])))

    def _measuring(self) -> Measuring:
        problem, table = self.setting.problem, self.setting.scatter
        own = (
            zip(problem.outputs, np.array([field[self.row] for field in table]).T.tolist(), strict=True)
            if table
            else ()
        )
        return Measuring(problem.noise, {output: Scatter(*fields) for output, fields in own}, self.freedom)


def _bands(curve: np.ndarray, reach: np.ndarray, noise: list[Any], logarithmic: bool) -> dict[str, np.ndarray]:
    """The curve's own doubt and the noise's range add in squares, on the log scale for noise that multiplies."""
    if logarithmic:
        edges = _bands(np.log(curve), reach / curve, [np.log(edge) for edge in noise], False)
        return {name: np.where(curve > 0, np.exp(edge), curve) for name, edge in edges.items()}
    below, above = (np.hypot(reach, edge - curve) for edge in noise)
    return {"low": curve - reach, "high": curve + reach, "new_low": curve - below, "new_high": curve + above}
