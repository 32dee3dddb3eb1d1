"""What `fit` returns."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...surrogate.support.errors import InputError
from ..uncertainty.linear import Estimate
from .problem import Problem

_CURVE_POINTS = 400


class Source(NamedTuple):
    """Where a result came from, so that it can draw its curves."""

    problem: Problem
    group: int
    values: np.ndarray


@dataclass
class FitResult(Estimate):
    """With groups, `groups` holds a result for each, `sse` their total, and `estimates` what they share.

    The data last for `duration` from the clock `t0`. With dates, `start_date` is the day from which that counts.
    `search` says what the search ran on, and how many standard errors the true equations then moved it.
    """

    initial_state: dict[str, float] = field(default_factory=dict)
    t0: float = 0.0
    duration: float = 0.0
    start_date: str | None = None
    noise: str = "additive"
    objective: float | None = None
    search: dict[str, Any] = field(default_factory=dict)
    groups: dict[str, FitResult] = field(default_factory=dict, repr=False)
    source: Source | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        report = {
            key: value
            for key, value in super().to_dict().items()
            if key not in ("source", "groups") and value is not None
        }
        return report | (
            {"groups": {label: fit.to_dict() for label, fit in self.groups.items()}} if self.groups else {}
        )

    def residuals(self) -> pd.DataFrame:
        """A row for each measurement: `t`, `output`, `measured`, `fitted`, and `residual` on the noise's scale."""
        if self.groups:
            frames = {label: fit.residuals() for label, fit in self.groups.items() if fit.source}
            return pd.concat(frames, names=["group", None]).reset_index("group").reset_index(drop=True)
        problem, values = self._own()
        records, fitted = problem.records, problem.trace(values, np.zeros(1, int)).fitted
        with np.errstate(all="ignore"):
            residuals = problem.noise.residuals(fitted, records.measured) * records.weights
        cells = rows, outputs = np.nonzero(np.isfinite(records.measured))
        columns = {"measured": records.measured[cells], "fitted": fitted[cells], "residual": residuals[cells]}
        return pd.DataFrame({"t": records.clock[rows], "output": np.array(problem.outputs)[outputs], **columns})

    def curves(self) -> pd.DataFrame:
        """Each measured output on a fine grid: `t`, `output`, `fitted`, and two linearised 95% bands.

        `low` and `high` bound the true curve. `new_low` and `new_high` bound a new measurement.
        """
        problem, values = self._own()
        records = problem.records.refined(np.ptp(problem.records.clock) / _CURVE_POINTS or 1.0)
        everywhere = replace(problem, records=replace(records, measured=np.ones_like(records.measured)))
        fitted, slopes, _ = everywhere.trace(values, np.zeros(1, int))
        slopes = slopes[..., problem.unknowns.free]
        doubt = np.maximum(np.einsum("rij,jk,rik->ri", slopes, self.spread, slopes), 0)
        scatter = np.nan if self.objective is not None else (self.residual_scale / records.weights) ** 2
        columns = {"fitted": fitted}
        for prefix, variance in (("", 0.0), ("new_", scatter)):
            with np.errstate(all="ignore"):
                columns[f"{prefix}low"], columns[f"{prefix}high"] = problem.noise.band(
                    fitted, doubt, variance, self.quantile
                )
        grid = {"t": np.tile(records.clock, fitted.shape[1]), "output": np.repeat(problem.outputs, len(fitted))}
        return pd.DataFrame(grid | {name: column.T.ravel() for name, column in columns.items()})

    def _own(self) -> tuple[Problem, np.ndarray]:
        if self.source is None:
            raise InputError("Only a fit of one group that succeeded has curves; take one from result.groups.")
        problem, group, values = self.source
        return replace(problem, records=problem.records.take(np.array([group]))), values[None]
